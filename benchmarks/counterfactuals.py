"""Counterfactuals of 60 rows of tuned adult, in CPU time: python benchmarks/counterfactuals.py."""

import statistics
import sys
import time
import warnings
from collections import Counter

import public_data

import bayesdsl

ROWS = 60
# Capital gain and loss. One of them alone nearly always turns a prediction, which makes the search short.
CAPITAL = ("column_10", "column_11")


def measure(model, records, columns):
    """Return the seconds that each record takes to reach its other class, and how many columns change."""
    seconds, sizes = [], Counter()
    for record in records:
        (other,) = set(model.classes) - {model.predict_record(record).prediction}
        start = time.process_time()
        found = model.counterfactual(record, other, change=columns)
        seconds.append(time.process_time() - start)
        sizes[None if found is None else len(found)] += 1
    return seconds, sizes


if __name__ == "__main__":
    if public_data.folder() is None:
        sys.exit("set BAYESDSL_DATA to the folder of public data sets")
    warnings.simplefilter("ignore", bayesdsl.BayesDSLWarning)
    train, test, target = public_data.load("adult")
    model = bayesdsl.compile(bayesdsl.tune(bayesdsl.infer_spec(train, target), train).spec).fit(train)
    records, every = test.sample(ROWS, seed=0).to_dicts(), test.drop(target).columns
    choices = {
        "All": every,
        "All but capital gain and loss": [name for name in every if name not in CAPITAL],
    }
    print("| Columns that may change | Median | Worst | Rows with 1, 2, 3 and no change |\n|---|---|---|---|")
    for name, columns in choices.items():
        seconds, sizes = measure(model, records, columns)
        counts = ", ".join(str(sizes[size]) for size in (1, 2, 3, None))
        print(f"| {name} | {statistics.median(seconds):.3f} s | {max(seconds):.3f} s | {counts} |")
