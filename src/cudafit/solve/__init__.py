"""Finds sets of packages that run: two backends solve, and two strategies choose among them."""
