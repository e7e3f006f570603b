"""Reading files and frames as batches of checked columns, and writing results to files."""
