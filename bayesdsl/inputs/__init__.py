"""What a column means: numbers, flags, levels, tokens and their spellings."""
