"""False alarms, detection and class shares of `drift`: python benchmarks/drift.py [SEEDS] [NAME...]."""

import sys
import warnings
from collections import Counter, defaultdict

import numpy as np
import polars as pl
import public_data

import bayesdsl

SIZES = (30, 100, 300, None)
ENOUGH = 1000
# Of each table, so many columns of a kind are spoilt under each seed.
SPOILT = 3
# The shares that the second commonest class is given.
SHARES = (0.05, 0.5, 0.8, 1.0)
# A column is shuffled only if its rank correlation with the other is at least this.
RELATED = 0.4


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


def faded(spec, train):
    """A model that was given the rows in six updates, each with a decay of 0.7."""
    first, *later = train.iter_slices(-(-len(train) // 6))
    model = bayesdsl.compile(spec).fit(first)
    for batch in later:
        model = model.update(batch, decay=0.7)
    return model


def blamed(model, new):
    return model.drift(new).features.filter("drifted")["feature"].to_list()


def rate_estimate(model, batch, target, label):
    """The error of a class's estimated share, whether its interval is right, and the width; or None."""
    shares, truth = model.drift(batch).class_shares, (batch[target] == label).mean()
    named = pl.col("class").cast(pl.String).str.to_lowercase() == str(label).strip().lower()
    estimated, low, high = shares.filter(named)["estimated", "low", "high"].row(0)
    return None if estimated is None else (estimated - truth, low <= truth <= high, high - low)


def shifted_shares(model, train, new, target):
    """Each of `SHARES`, and how well it is estimated in a batch that is as large as the rows allow."""
    label = train[target].value_counts().sort("count", target, descending=True)[target][1]
    own, others = new.filter(pl.col(target) == label), new.filter(pl.col(target) != label)
    for share in SHARES:
        rows = int(min(ENOUGH, len(own) / share, len(others) / (1 - share) if share < 1 else ENOUGH))
        batch = pl.concat([own[: round(rows * share)], others[: rows - round(rows * share)]])
        yield share, rate_estimate(model, batch, target, label)


def later_months():
    """How well shares are estimated where the features drift too: air_quality, in time order.

    A model of four columns is trained on 90 days, and given each later 30 days.
    """
    frame, _ = public_data.whole("air_quality")
    frame = frame.with_columns(polluted=pl.col("CO(GT)") > 2)
    columns, days = frame.drop("CO(GT)", "NMHC(GT)", "afternoon", "polluted").columns, 30 * 24
    random = np.random.default_rng(0)
    for target in ("afternoon", "polluted"):
        for start in range(0, len(frame) - 4 * days, days):
            features = dict.fromkeys(random.choice(columns, 4, replace=False).tolist(), "gaussian")
            train = frame[start : start + 3 * days].drop_nulls(target)
            model = bayesdsl.compile({"target": target, "features": features}).fit(train)
            for month in range(start + 3 * days, len(frame) - days, days):
                yield rate_estimate(model, frame[month : month + days].drop_nulls(target), target, True)


def discrete(column):
    """A feature that can be or have a parent: levels, or numbers cut at their deciles."""
    if not column.dtype.is_numeric():
        return {"distribution": "categorical"}
    return {
        "distribution": "binned",
        "edges": sorted({column.quantile(tenth / 10) for tenth in range(1, 10)}),
    }


def joint_models(train, target, random):
    """Models that hold the joint statistics of some columns, each with the column to shuffle, if any.

    The columns are drawn at random, and nothing is shuffled unless the first two are related.
    """
    columns = [name for name in train.columns if name != target and train[name].n_unique() > 1]
    numbers = [name for name in columns if train[name].dtype.is_numeric()]
    for kind, pool in (("parents", columns), ("multivariate gaussian", numbers)):
        for width in (2, 3, 4) if len(pool) >= 4 else ():
            chosen = random.choice(pool, width, replace=False).tolist()
            if kind == "parents":
                features = {name: discrete(train[name]) for name in chosen}
                features[chosen[0]]["parents"] = chosen[1:]
            else:
                features = {"all": {"distribution": "multivariate-gaussian", "columns": chosen}}
            related = (
                abs(train.select(pl.corr(*(pl.col(name).rank() for name in chosen[:2]))).item() or 0)
                >= RELATED
            )
            try:
                model = bayesdsl.compile({"target": target, "features": features}).fit(train)
            except bayesdsl.DataError:
                continue  # The columns have too many combinations of levels.
            yield kind, model, chosen[0] if related else None


def print_estimates(estimates):
    print(
        "\n| Batches | Tried | Estimated | Mean error | Mean absolute error | Worst | Covered | Mean width |"
    )
    print("|---" * 8 + "|")
    for key, rated in estimates.items():
        made = np.array([rating for rating in rated if rating is not None]).reshape(-1, 3)
        cells = ["", "", "", "", ""]
        if len(made):
            error, covered, width = 100 * made.T
            points = (f"{error.mean():+.1f}", f"{abs(error).mean():.1f}", f"{abs(error).max():.1f}")
            cells = [*points, f"{covered.mean():.0f}%", f"{width.mean():.0f}"]
        print(f"| {key} | {len(rated)} | {len(made)} | {' | '.join(cells)} |")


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
        group = (
            f"{'text' if name in texts else 'table'}, {'two' if len(model.classes) == 2 else 'more'} classes"
        )
        for share, rating in shifted_shares(model, train, new, target):
            for key in (
                group,
                f"all sets, {share:.0%}",
                *([f"{name}, {share:.0%}"] if name == "sms_spam" else []),
            ):
                estimates[key].append(rating)
        old = faded(spec, train)
        estimates["all sets, faded model"] += [
            rating for _, rating in shifted_shares(old, train, new, target)
        ]
        for size in (100, None):
            drifted = old.drift(new[:size]).features.filter("drifted")
            record("honest, faded model", drifted.is_empty(), drifted.rows())
        for kind, joint, column in joint_models(train, target, np.random.default_rng(seed)):
            for size in (100, None):
                drifted = joint.drift(new[:size]).features.filter("drifted")
                record(f"honest, with {kind}", drifted.is_empty(), drifted.rows())
            if column is not None and len(new) >= ENOUGH:
                found = blamed(joint, new[:ENOUGH].with_columns(pl.col(column).shuffle(seed)))
                record(f"one column shuffled, with {kind}", bool(found), f"{column}: not found")
        if len(new) < ENOUGH:
            continue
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
    seeds, chosen, counts = int(sys.argv[1]) if sys.argv[1:] else 6, sys.argv[2:], Counter()
    texts = {name: public_data.whole(name)[0]["text"] for name in public_data.TEXTS}
    estimates = defaultdict(list)
    for name in chosen or (*public_data.TABLES, *public_data.OTHERS, *public_data.TEXTS):
        run(name, *public_data.whole(name), seeds, texts, counts, estimates)
    print("| Batch | Tried | Right | Share |\n|---|---|---|---|")
    for key in sorted({key for key, _ in counts}):
        tried, right = counts[key, "tried"], counts[key, "right"]
        print(f"| {key} | {tried} | {right} | {right / tried:.1%} |")
    estimates["air_quality, later months"] = list(later_months())
    print_estimates(dict(sorted(estimates.items())))
