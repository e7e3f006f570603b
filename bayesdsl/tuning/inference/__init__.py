"""Writing a first spec for a table, which is the `init` command."""
