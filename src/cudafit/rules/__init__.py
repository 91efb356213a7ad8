"""Pure functions from an artifact and a target to faults. One file per family of causes."""
