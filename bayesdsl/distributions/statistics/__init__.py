"""Sufficient statistics that add up, each with its stored form."""
