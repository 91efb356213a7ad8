"""Emitters, each of which turns a plan into one tool's document."""
