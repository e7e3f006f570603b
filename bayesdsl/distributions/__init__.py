"""The distributions that a feature can have, and the contract that they share.

A distribution has three parts. Its `Feature` (in `feature`) holds the options from the spec, and summarises
training rows into a `Statistic` (in `statistics`). From the statistic it estimates a `Term` (in `term`),
which gives ln P(value | class). Each distribution's feature and term share a module, and `registry` finds a
distribution by the name that a spec gives it.
"""
