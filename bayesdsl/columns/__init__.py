"""Reading cells as typed values (numbers, dates, flags, levels and tokens), and derived columns."""
