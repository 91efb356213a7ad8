"""The dry import: follows a Python import through its source text, and runs none of it.

It works out what it can from constants, file names and versions. All else is unknown, and nothing
is ever said to fail on a path that depends on something unknown.
"""
