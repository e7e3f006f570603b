"""Time `predict_record` beside river, which must be installed: python benchmarks/record.py [FOLDER].

The text and the business tables come from BAYESDSL_DATA. Each table is tuned first, unless FOLDER has its
tuned spec as TABLE.yaml.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import public_data
from river.feature_extraction import BagOfWords
from river.naive_bayes import GaussianNB, MultinomialNB
from scipy.special import softmax
from workloads import spec_of, table

import bayesdsl

TRAINING_ROWS, RECORDS, TURNS = 20_000, 2_000, 7
CLASSES = (0, 1)


def microseconds(work, items):
    start = time.perf_counter()
    for item in items:
        work(item)
    return (time.perf_counter() - start) / len(items) * 1e6


def race(*jobs):
    """The best time of each pair of a function and its items, which take turns."""
    return np.min([[microseconds(*job) for job in jobs] for _ in range(TURNS)], axis=0)


def checked_posteriors(model, records):
    """The posteriors of each record on its own, which must be those of a batch."""
    found = [list(model.predict_record(record).probabilities.values()) for record in records]
    np.testing.assert_allclose(found, model.predict_proba(records).to_numpy(), rtol=0, atol=1e-10)
    return found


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


def time_plain_model():
    """Print the times of a model of numbers, levels and flags, and return it with its records."""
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
    log_prior = np.log(model.parameters()["prior"].to_numpy())
    joint = np.array([[one[c] + other[c] for c in CLASSES] for one, other in map(river, prepared)])
    # river adds 1e-9 to each density.
    expected = softmax(joint - log_prior, axis=1)
    np.testing.assert_allclose(checked_posteriors(model, records), expected, rtol=0, atol=1e-4)

    ours, theirs = race((model.predict_record, records), (river, prepared))
    print(f"25 plain features: {ours:.1f} µs, river {theirs:.1f} µs: {ours / theirs:.2f} times its time")
    print(f"  the first record takes {first / 1000:.0f} ms")
    print(f"  predict_proba of one record takes {microseconds(model.predict_proba, records[:200]):.0f} µs")
    return model, records


def time_text(ngrams):
    """Print the times for text messages and their length, on which river spends no time."""
    train, test, target = public_data.load("sms_spam")
    # Outside ASCII the two libraries find different words.
    train, test = (rows.filter(~pl.col("text").str.contains(r"[^ -~]")) for rows in (train, test))
    text = {"distribution": "multinomial-text", "ngrams": ngrams}
    spec = {"target": target, "derived": {"size": "ln(length(text))"}}
    model = bayesdsl.compile(spec | {"features": {"text": text, "size": "gaussian"}}).fit(train)
    bag = BagOfWords(on="text", strip_accents=False, tokenizer_pattern=r"\w+", ngram_range=ngrams)
    tokens = MultinomialNB()
    for record in train.iter_rows(named=True):
        tokens.learn_one(bag.transform_one(record), record[target])
    records = test.drop(target).to_dicts()

    def river(record):
        return tokens.joint_log_likelihood(bag.transform_one(record))

    # river smooths a word that it never saw, where bayesdsl skips it.
    known = [
        {word: count for word, count in bag.transform_one(record).items() if word in tokens.feature_counts}
        for record in records
    ]
    joint = np.array(
        [[scores[c] for c in model.classes] for scores in map(tokens.joint_log_likelihood, known)]
    )
    by_size = bayesdsl.compile(spec | {"features": {"size": "gaussian"}, "prior": "uniform"}).fit(train)
    expected = softmax(joint + by_size.predict_log_proba(records).to_numpy(), axis=1)
    np.testing.assert_allclose(checked_posteriors(model, records), expected, rtol=0, atol=1e-9)

    ours, theirs = race((model.predict_record, records), (river, records))
    print(
        f"text with n-grams {list(ngrams)} and a derived column: {ours:.1f} µs, river {theirs:.1f} µs: "
        f"{ours / theirs:.2f} times its time"
    )


def time_tuned_model(name, plain, plain_records):
    """Print a tuned model's time for each term, over that of the plain model."""
    train, test, target = public_data.load(name)
    if len(sys.argv) > 1:
        spec = Path(sys.argv[1]) / f"{name}.yaml"
    else:
        spec = bayesdsl.tune(bayesdsl.infer_spec(train, target), train).spec
    model, records = bayesdsl.compile(spec).fit(train), test.drop(target).head(RECORDS).to_dicts()
    first = microseconds(model.predict_record, records[:1])
    checked_posteriors(model, records)
    terms = sum(feature.weight > 0 for feature in model.spec.features.values())
    ours, base = race((model.predict_record, records), (plain.predict_record, plain_records))
    ratio = ours / terms / (base / len(plain.spec.features))
    print(
        f"tuned {name}: {ours:.1f} µs for {terms} terms, the first record {first / 1000:.0f} ms: "
        f"{ratio:.2f} times the plain model's time for each term"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", bayesdsl.BayesDSLWarning)
    plain, plain_records = time_plain_model()
    if public_data.folder() is None:
        print("set BAYESDSL_DATA to time text and tuned models too")
    else:
        time_text((1, 1))
        time_text((1, 2))
        for name in public_data.BUSINESS:
            time_tuned_model(name, plain, plain_records)
