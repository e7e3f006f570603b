"""Infer a spec, tune it, and compare the two on rows that neither saw."""

import polars as pl

import bayesdsl

customers = pl.read_csv("examples/customers.csv")
train, test = customers.head(400), customers.tail(200)

first = bayesdsl.infer_spec(train, "churned")
tuned = bayesdsl.tune(first, train).spec
print(tuned.to_yaml())
for name, spec in (("inferred", first), ("tuned", tuned)):
    result = bayesdsl.evaluate(spec, train, test=test)
    print(f"{name}: accuracy {result.accuracy:.3f}, log loss {result.log_loss:.3f}")
