"""Writing a first spec for a table, and searching for a better one."""
