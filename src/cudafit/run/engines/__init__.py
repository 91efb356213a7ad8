"""Engines, each of which turns a plan into one program's command line."""
