"""Joining related tables to the main one, so that no row sees its own future.

The main table is read in blocks, and for each block every related table is streamed past it once. No pair of
a main row and a related row is ever formed, so one busy key does not make the work grow with the square.

`join.py` reads the tables, `snapshots.py` says which main rows see a related row, and `reducers.py` sums up
what each one sees.
"""
