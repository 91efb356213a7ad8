"""Turns requirements into a Change: wheels through uv, and conda's packages through rattler."""
