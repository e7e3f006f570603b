"""Explaining 100,000 rows of tuned adult by column and by term: python benchmarks/explain.py."""

import sys
import timeit
import warnings

import public_data

import bayesdsl

ROWS, RUNS = 100_000, 7

if __name__ == "__main__":
    if public_data.folder() is None:
        sys.exit("set BAYESDSL_DATA to the folder of public data sets")
    warnings.simplefilter("ignore", bayesdsl.BayesDSLWarning)
    train, test, target = public_data.load("adult")
    model = bayesdsl.compile(bayesdsl.tune(bayesdsl.infer_spec(train, target), train).spec).fit(train)
    rows = test.sample(ROWS, with_replacement=True, seed=0)
    by_term, by_column = (
        min(timeit.repeat(lambda by=by: model.explain(rows, by=by), number=1, repeat=RUNS))
        for by in ("term", "column")
    )
    print("| By term | By column | Ratio |\n|---|---|---|")
    print(f"| {by_term:.2f} s | {by_column:.2f} s | {by_column / by_term:.2f} |")
