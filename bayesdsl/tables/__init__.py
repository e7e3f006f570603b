"""Files and frames to checked, typed columns, and results back to files."""
