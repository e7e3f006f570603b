"""Reading CSV and other delimited text."""
