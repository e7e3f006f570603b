"""The exact reference: a second, slow Naive Bayes in plain Python, with which the laws compare the engine.

`exact` multiplies the prior by each feature's likelihood, `formulas` and `densities` define those
likelihoods, and `cells` reads the table one cell at a time. None of them imports the engine, so a mistake
there is not repeated here.
"""
