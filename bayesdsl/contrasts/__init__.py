"""What training saw of a column, held against new rows."""
