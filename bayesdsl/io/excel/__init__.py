"""Reading and writing Excel and OpenDocument workbooks."""
