"""Train the churn model, look at one decision, and store the model."""

import tempfile
from pathlib import Path

import polars as pl

import bayesdsl

model = bayesdsl.compile("specs/churn.yaml").fit("examples/customers.csv")
print(model.importance())

new = pl.DataFrame(
    {"plan": ["basic"], "autopay": [False], "monthly_fee": [14.5], "last_ticket": ["I want a refund"]}
)
print(model.predict_proba(new))
print(model.explain(new).pivot("class", index=["feature", "value"], values="contribution"))

with tempfile.TemporaryDirectory() as folder:
    model.save(Path(folder, "churn.bayes"))
    print(bayesdsl.load_model(Path(folder, "churn.bayes")).predict(new).item())
