"""Train on each island apart. Each lacks a species, and the merged model still equals one fit."""

import polars as pl

import bayesdsl

penguins = pl.read_csv("examples/penguins.csv")
classifier = bayesdsl.compile("specs/penguins.yaml")
first, second, third = penguins.partition_by("island")

combined = classifier.fit(first).merge(classifier.fit(second)).update(third)
difference = combined.predict_proba(penguins) - classifier.fit(penguins).predict_proba(penguins)
print(combined, "differs from one fit by", abs(difference.to_numpy()).max())
