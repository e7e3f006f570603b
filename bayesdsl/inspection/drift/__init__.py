"""Test whether new rows still look like the training rows, from the model's statistics alone.

`base` defines a drift test, and `levels`, `numbers` and `tokens` implement one for each kind of column.
`features` chooses the tests for each distribution, `detection` runs them and estimates the class shares, and
`result` puts the outcome into words.
"""
