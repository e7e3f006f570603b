"""A Plan, spelled as SQL."""
