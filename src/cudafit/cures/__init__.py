"""Chooses the cures for a fault, from the tables alone. Every command takes them from here."""
