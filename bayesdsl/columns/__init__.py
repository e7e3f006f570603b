"""Reading cells as typed values (numbers, dates, flags, levels and tokens), and derived columns.

`base` defines the interfaces. `numbers`, `levels`, `lists` and `text` each implement them for one kind of
value. `number_parser` and `dates` parse text under the formats of `cell_formats`, and `spelling` decides when
two cells are the same value. `expressions` computes derived columns, and `intervals` bounds them.
"""
