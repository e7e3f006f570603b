"""Reading one cell in plain Python, for a record, where a call into Polars would take longer than the work.

The modules beside this package define what a cell means. The functions here give the same result for ordinary
cells, and raise `UnusualCellError` for the others, which include every cell that is invalid.
"""
