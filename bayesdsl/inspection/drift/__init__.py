"""Test whether new rows still look like the training rows, from the model's statistics alone.

`base` defines a drift test. `levels`, `numbers` and `tokens` implement one for each kind of column, and
`associations` those of several columns together. `features` chooses the tests for each distribution, and
`detection` runs them. `shares` estimates the class shares from the `moments` that the tests offer,
`stability` gives the PSI, and `result` puts the outcome into words.
"""
