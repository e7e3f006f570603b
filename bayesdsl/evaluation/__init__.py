"""Measuring a spec or a model on rows that training did not see.

`evaluate` and `compare` are the entry points. `splits` decides which rows are held out, `folds` counts a
table once for all its folds, and `cross_validation` scores each held-out row with the model of its fold.
`accumulator` and `ranking` add up those scores batch by batch, so the table need not fit in memory, and
`groups` compares segments. `thresholds` chooses a threshold for a goal, by the tests in `guarantee`.
`sampling` and `cross_fit` serve work on rows that are in memory, such as `tune`.
"""
