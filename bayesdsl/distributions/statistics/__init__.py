"""The sufficient statistics that training collects. Each can be added up, stored and restored.

`base` has their contract. `counts` serves levels and words, `histogram` serves binned numbers, and `moments`
serves means, variances, covariances and sums. `subtraction` has the contract for taking rows out again, and
`precise_moments` does that for moments.
"""
