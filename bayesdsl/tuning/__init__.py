"""Searching for a better spec."""
