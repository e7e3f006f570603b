"""Time `predict_record` beside river, which must be installed: python benchmarks/record.py."""

import time

import numpy as np
from river.naive_bayes import GaussianNB, MultinomialNB
from scipy.special import softmax
from workloads import spec_of, table

import bayesdsl

TRAINING_ROWS, RECORDS, TURNS = 20_000, 2_000, 7
CLASSES = (0, 1)


def for_river(record):
    """The numbers, and each level or flag as one token."""
    numbers = {name: value for name, value in record.items() if name[0] == "g"}
    return numbers, {f"{name}={value}": 1 for name, value in record.items() if name[0] in "cb"}


def trained_river(frame):
    """Unsmoothed, because river would smooth all the columns as one."""
    gaussians, tokens = GaussianNB(), MultinomialNB(alpha=1e-300)
    for record in frame.iter_rows(named=True):
        numbers, levels = for_river(record)
        gaussians.learn_one(numbers, record["y"])
        tokens.learn_one(levels, record["y"])
    for by_feature in gaussians.gaussians.values():
        for density in by_feature.values():
            # One more value at the mean turns a variance over n - 1 into the one over n.
            density.update(density.mu)
    return gaussians, tokens


def microseconds(work, items):
    start = time.perf_counter()
    for item in items:
        work(item)
    return (time.perf_counter() - start) / len(items) * 1e6


if __name__ == "__main__":
    frame = table(TRAINING_ROWS, len(CLASSES))
    spec = spec_of(frame)
    for options in spec["features"].values():
        options["smoothing"] = 0
    model, (gaussians, tokens) = bayesdsl.compile(spec).fit(frame), trained_river(frame)
    records = frame.drop("y").head(RECORDS).to_dicts()
    prepared = list(map(for_river, records))

    def river(pair):
        return gaussians.joint_log_likelihood(pair[0]), tokens.joint_log_likelihood(pair[1])

    first = microseconds(model.predict_record, records[:1])
    unwarmed = microseconds(model.predict_record, records[1:])
    log_prior = np.log(model.parameters()["prior"].to_numpy())
    joint = np.array([[one[c] + other[c] for c in CLASSES] for one, other in map(river, prepared)])
    found = [list(model.predict_record(record).probabilities.values()) for record in records]
    # river adds 1e-9 to each density.
    np.testing.assert_allclose(found, softmax(joint - log_prior, axis=1), rtol=0, atol=1e-4)
    np.testing.assert_allclose(found, model.predict_proba(records).to_numpy(), rtol=0, atol=1e-12)

    turns = [
        (microseconds(model.predict_record, records), microseconds(river, prepared)) for _ in range(TURNS)
    ]
    ours, theirs = np.min(turns, axis=0)
    print(f"predict_record {ours:.1f} µs, river {theirs:.1f} µs: {ours / theirs:.2f} times its time")
    print(
        f"the first record takes {first / 1000:.0f} ms, and the next {RECORDS - 1:,} {unwarmed:.1f} µs each"
    )
    print(f"predict_proba of one record takes {microseconds(model.predict_proba, records):.0f} µs")
