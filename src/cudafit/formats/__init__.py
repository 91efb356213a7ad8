"""Parsers that turn bytes into records. None opens a file, trusts a length, or gives a verdict."""
