"""Writing a first spec for a table."""
