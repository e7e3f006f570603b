"""Inferring a first spec from a table, as the `init` command does.

Start at `infer_spec`. `profiles` samples the table, `guessing` chooses a distribution for each column,
`structured_columns` does so for lists, sequences and dates, and `choice` has the `Guess` that they return.
For related tables, `links` says how they are joined, `survey` looks at them, and `aggregates` lists
their features.
"""
