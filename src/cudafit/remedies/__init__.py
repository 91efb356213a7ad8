"""Renders remedies as commands or as edits, and makes the public findings."""
