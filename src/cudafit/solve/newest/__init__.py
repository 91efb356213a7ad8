"""The strategy of `resolve`: from nothing, the newest releases that run."""
