"""False alarms and detection by `drift`: python benchmarks/drift.py [SEEDS] [NAME...]."""

import sys
import warnings
from collections import Counter

import numpy as np
import polars as pl
import public_data

import bayesdsl

SIZES = (30, 100, 300, None)
ENOUGH = 1000
# Of each table, so many columns of a kind are spoilt under each seed.
SPOILT = 3


def halves(frame, seed):
    shuffled = frame.sample(fraction=1, shuffle=True, seed=seed)
    return shuffled[: len(frame) // 2], shuffled[len(frame) // 2 :]


def faults(model, train, new, random):
    """Each kind of fault, a column, and that column with the fault."""
    features = {own.column or name: own.distribution for name, own in model.spec.features.items()}
    columns = [name for name in features if name in new.columns]
    numbers = [
        name
        for name in columns
        if new[name].dtype.is_numeric()
        and train[name].min() >= 0
        and features[name] not in ("bernoulli", "categorical")
    ]
    levels = [name for name in columns if features[name] == "categorical"]
    fifth = pl.Series(random.random(len(new)) < 0.2)
    for name in random.permutation(numbers)[:SPOILT]:
        dearer = new[name] * 1.4
        sparse = ", mostly zero or missing" if (train[name].fill_null(0) == 0).mean() > 0.5 else ""
        yield f"up by 40%{sparse}", name, dearer.round() if features[name] == "poisson" else dearer
        yield f"times 30{sparse}", name, new[name] * 30
    for name in random.permutation(levels)[:SPOILT]:
        yield "a new level in a fifth", name, new[name].cast(pl.String).set(fifth, "Flex")
    for name in random.permutation(columns)[:SPOILT]:
        if train[name].null_count() < len(train) / 2:
            yield "blank", name, new[name].clear(len(new))


def other_topics(name, texts, frame, target, seed):
    """Models, each with text on another topic: that of other data sets, and of classes that it never saw."""
    train, _ = halves(frame, seed)
    for other, text in texts.items():
        if other != name:
            yield "text of another data set", train, text.sample(ENOUGH, seed=seed)
    if len(labels := frame[target].unique().sort()) >= 10:
        known = pl.col(target).is_in(labels.shuffle(seed)[: len(labels) // 2].to_list())
        yield (
            "text of other classes",
            train.filter(known),
            frame.filter(~known)["text"].sample(ENOUGH, seed=seed),
        )


def textbook(spec, train):
    """The spec with a gaussian for every column of numbers, however little that suits it."""
    plain = spec.to_dict()
    for name, feature in spec.features.items():
        if name in train.columns and train[name].dtype.is_numeric() and feature.distribution != "categorical":
            plain["features"][name] = "gaussian"
    return bayesdsl.validate(plain)


def blamed(model, new):
    return model.drift(new).features.filter("drifted")["feature"].to_list()


def estimate_of_half(model, train, new, target):
    """The estimated share of the second commonest class, in a batch of which it makes up half."""
    label = train[target].value_counts().sort("count", target, descending=True)[target][1]
    own, others = new.filter(pl.col(target) == label), new.filter(pl.col(target) != label)
    each = min(ENOUGH // 2, len(own), len(others))
    shares = model.drift(pl.concat([own[:each], others[:each]])).class_shares
    return shares.filter(pl.col("class").cast(pl.String) == str(label))["estimated"].max()


def run(name, frame, target, seeds, texts, counts, estimates):
    def record(key, success, note):
        counts[key, "tried"] += 1
        counts[key, "right"] += success
        if not success:
            print(f"  {name}, seed {seed}, {key}: {note}", file=sys.stderr)

    for seed in range(seeds):
        train, new = halves(frame, seed)
        spec = bayesdsl.infer_spec(train, target)
        if seed % 2:
            spec = textbook(spec, train)
        model = bayesdsl.compile(spec).fit(train)
        for size in SIZES:
            if size is None or size < len(new):
                drifted = model.drift(new[:size]).features.filter("drifted")
                record(f"honest, {size or 'all'} rows", drifted.is_empty(), drifted.rows())
        if len(new) < ENOUGH:
            continue
        estimates.append(estimate_of_half(model, train, new, target))
        new = new[:ENOUGH]
        for kind, column, cells in faults(model, train, new, np.random.default_rng(seed)):
            found = blamed(model, new.with_columns(cells.alias(column)))
            record(kind, found == [column], f"{column} ({spec.features[column].distribution}): {found}")
        if name in texts:
            for kind, own, text in other_topics(name, texts, frame, target, seed):
                trained = model if len(own) == len(train) else bayesdsl.compile(spec).fit(own)
                record(kind, blamed(trained, text.to_frame("text")) == ["text"], "not found")


if __name__ == "__main__":
    if public_data.folder() is None:
        sys.exit("skipped: BAYESDSL_DATA is not set")
    warnings.simplefilter("ignore", bayesdsl.BayesDSLWarning)
    seeds, chosen, counts = int(sys.argv[1]) if sys.argv[1:] else 10, sys.argv[2:], Counter()
    texts = {name: public_data.whole(name)[0]["text"] for name in public_data.TEXTS}
    estimates = []
    for name in chosen or (*public_data.TABLES, *public_data.OTHERS, *public_data.TEXTS):
        run(name, *public_data.whole(name), seeds, texts, counts, estimates)
    print("| Batch | Tried | Right | Share |\n|---|---|---|---|")
    for key in sorted({key for key, _ in counts}):
        tried, right = counts[key, "tried"], counts[key, "right"]
        print(f"| {key} | {tried} | {right} | {right / tried:.1%} |")
    made = [share for share in estimates if share is not None]
    low, middle, high = np.quantile(made, [0.05, 0.5, 0.95])
    print(f"\nA share of 50% was estimated in {len(made)} of {len(estimates)} batches.")
    print(f"The median is {middle:.0%}, and nine in ten are from {low:.0%} to {high:.0%}.")
