"""Counterfactuals of generated models, against predicting every change that the documentation allows.

The allowed values and the sizes of moves are worked out here from the training rows, not from the model.
"""

import warnings
from collections import Counter
from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm
from verify.generated_models import columns_of, generate

import bayesdsl

ROWS = 150
NUMBERS = ("a", "b", "c")
COLUMNS = (*NUMBERS, "level", "flag")
EXPRESSIONS = [
    "a + b",
    "a - 2 * c",
    "b / (c - 2)",
    "abs(a - 3)",
    "a * b - c",
    'if(level == "p" or a > 3, b, c)',
    "if(b >= c, a, 1)",
]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def draw_table(random):
    y = random.integers(pick(random, [2, 2, 3]), size=ROWS)

    def draw(size):
        centres = random.uniform(0, size, 3)
        return np.round(random.normal(centres[y], size * random.uniform(0.3, 0.8))).astype(int) % size

    table = pl.DataFrame(
        {
            **{name: draw(pick(random, [4, 7, 11])) * pick(random, [1, 1, 2]) for name in NUMBERS},
            "level": np.array([*"pqrs"])[draw(4)],
            "flag": draw(2) == 1,
            "y": np.array(["u", "v", "w"])[y],
        }
    )
    gaps = pl.Series(random.random(ROWS) < 0.15)
    return table.with_columns(pl.when(~gaps).then(name).alias(name) for name in [pick(random, COLUMNS)])


def draw_spec(random, table):
    features = {"level": {"distribution": "categorical"}, "flag": {"distribution": "bernoulli"}}
    for name in NUMBERS:
        edges = sorted({float(x) for x in random.integers(-2, 2 * table[name].max() + 4, 4) / 2})
        kind = pick(random, ["edges", "edges", "binned", "gaussian", "poisson", "kernel-density"])
        features[name] = (
            {"distribution": "binned", "edges": edges} if kind == "edges" else {"distribution": kind}
        )
        if kind == "binned":
            features[name]["bins"] = 3
    spec = {"target": "y", "features": features, "derived": {}}
    tabular = ["level", "flag", *(name for name in NUMBERS if "edges" in features[name])]
    if random.random() < 0.6:
        spec["derived"]["d"] = pick(random, EXPRESSIONS)
        features["d"] = pick(
            random, [{"distribution": "gaussian"}, {"distribution": "binned", "edges": [0, 2, 5.5]}]
        )
        tabular += ["d"] * ("edges" in features["d"])
        if random.random() < 0.5:
            spec["derived"]["e"] = pick(random, ["d > 2", "d + a > 6"])
            features["e"] = {"distribution": "bernoulli"}
            tabular.append("e")
    for index in range(random.integers(3)):
        child, *parents = random.permutation(tabular)[: random.integers(2, 4)].tolist()
        features[f"given_{index}"] = {**features[child], "column": child, "parents": parents}
    for name in random.choice(COLUMNS, random.integers(3), replace=False).tolist():
        features[name]["weight"] = pick(random, [0, 0.5, 2])
    classes = table["y"].unique().sort().to_list()
    if random.random() < 0.4:
        spec["costs"] = {
            actual: {other: float(random.integers(1, 6)) for other in classes if other != actual}
            for actual in classes
        }
    if random.random() < 0.4:
        spec["abstain_below"] = pick(random, [0.6, 0.75, 0.9])
    return spec


def list_moves(spec, table, record, name):
    """Return the size of the move to each value that a column may take."""
    seen = table[name].drop_nulls().to_numpy()
    if name not in NUMBERS:
        return {level.item() if name == "flag" else level: 1 - np.mean(seen == level) for level in set(seen)}
    feature, values = spec["features"][name], np.arange(seen.min(), seen.max() + 1)
    if "edges" in feature:
        edges = np.array(feature["edges"])
        bins = np.searchsorted(edges, seen)
        is_operand = any(
            name in text.replace("abs", "").replace("level", "") for text in spec["derived"].values()
        )
        is_linked = any(
            name in (other["column"], *other["parents"])
            for other in spec["features"].values()
            if "parents" in other
        )
        if not (has_range := is_operand or is_linked):
            ends = [np.append(edges, np.inf)[bins.min()], np.append(-np.inf, edges)[bins.max()] + 1]
            ends = [int(np.floor(end)) for end in ends if np.isfinite(end)]
            values = np.arange(min(ends), max(ends) + 1)
        knots = [edge for edge in edges if values[0] <= edge < values[-1]]
        xs = [values[0] - 1, *knots, values[-1]]
        shares = [0, *(np.mean(seen <= edge) for edge in knots), 1]

        def percentile(x):
            return np.interp(x, xs, shares)

        allowed = values if has_range else values[np.isin(np.searchsorted(edges, values), bins)]
    else:
        is_counted, allowed = feature["distribution"] in ("binned", "kernel-density"), values

        def percentile(x):
            return np.mean(seen <= x) if is_counted else norm.cdf(x, seen.mean(), seen.std())

    if (origin := record[name]) is None:
        fine = np.linspace(values[0], values[-1], 400 * (len(values) - 1) + 1)
        origin = np.round(next((x for x in fine if percentile(x) >= 0.5), values[-1]))
    return {int(x): abs(percentile(x) - percentile(origin)) for x in allowed}


def enumerate_changes(model, schema, record, to, moves, max_changes):
    """Return the size of every change that works with the fewest columns, by its items."""
    for count in range(max_changes + 1):
        changes = [
            dict(zip(names, values, strict=True))
            for names in combinations(moves, count)
            for values in product(*(moves[name] for name in names))
        ]
        if changes:
            predicted = model.predict(pl.DataFrame([record | change for change in changes], schema=schema))
            sizes = {
                frozenset(change.items()): sum(moves[name][value] for name, value in change.items())
                for change, label in zip(changes, predicted, strict=True)
                if label == to
            }
            if sizes:
                return sizes
    return None


def compare_with_enumeration(seed):
    """Compare some counterfactuals of one generated model, and yield how many columns each changes."""
    random = np.random.default_rng(seed)
    table = draw_table(random)
    spec = draw_spec(random, table)
    model = bayesdsl.compile(spec).fit(table)
    for record in table.sample(4, seed=seed).to_dicts():
        if random.random() < 0.2:
            record |= pick(random, [{"a": 40}, {"level": "never seen"}, {"b": None}])
        chances = model.predict_record(record).probabilities
        to = min(chances, key=chances.get) if random.random() < 0.7 else pick(random, model.classes)
        change = random.permutation(COLUMNS)[: random.integers(2, 6)].tolist()
        max_changes = pick(random, [1, 2, 3, 3, 4])
        moves = {name: list_moves(spec, table, record, name) for name in change}
        expected = enumerate_changes(model, table.schema, record, to, moves, max_changes)
        found = model.counterfactual(record, to, change=change, max_changes=max_changes)
        case = (seed, spec, record, to, change, max_changes, found)
        assert (found is None) == (expected is None), case
        if found is not None:
            assert frozenset(found.items()) in expected, case
            assert expected[frozenset(found.items())] == pytest.approx(min(expected.values()), abs=1e-9), case
        yield None if found is None else len(found)


@pytest.mark.slow
def test_counterfactuals_equal_enumeration():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bayesdsl.BayesDSLWarning)
        # In the last two, the answer depends on the range that is kept of a binned parent.
        seeds = (*range(60), 5030, 5084)
        counts = Counter(size for seed in seeds for size in compare_with_enumeration(seed))
    assert counts.total() == 4 * len(seeds)
    assert min(counts[size] for size in (None, 0, 1, 2, 3)) >= 5


def draw_changed_rows(random, generated, record, columns, max_changes):
    """Return copies of a record with some values from other training rows, which every feature accepts."""
    table, markers = generated.table.drop(generated.spec["derived"]), {name: [] for name in columns}
    for feature in generated.spec["features"].values():
        for name in markers.keys() & columns_of(None, feature):
            markers[name] += feature.get("missing_values", [])
    values = {name: [x for x in table[name].drop_nulls() if x not in markers[name]] for name in columns}
    rows = [
        record | {name: pick(random, values[name]) for name in random.permutation(columns)[:count].tolist()}
        for count in random.integers(1, max_changes + 1, 200)
    ]
    changed = pl.DataFrame(rows, schema=table.schema)
    return changed.filter(generated.is_accepted(generated.derive(changed)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_no_sampled_change_has_fewer_columns_in_models_of_fractions_and_dates():
    counts = Counter()
    for seed in range(70, 110):
        generated = generate(random := np.random.default_rng(seed))
        try:
            model = generated.fit()
        except bayesdsl.BayesDSLError:
            continue
        table = generated.table.drop(generated.spec["derived"])
        read = {source.column for source in model._fitted.plan.sources}
        columns = [
            name for name in table.columns if name in read and not name.startswith(("text", "list", "level"))
        ]
        for record in table.sample(2, seed=seed).to_dicts() if columns else ():
            chances = model.predict_record(record).probabilities
            to = min(chances, key=lambda label: chances[label] or 0)
            found = model.counterfactual(record, to, change=columns)
            assert found is None or model.predict([record | found]).item() == to, seed
            if (fewer := 3 if found is None else len(found) - 1) > 0:
                changed = draw_changed_rows(random, generated, record, columns, fewer)
                assert to not in model.predict(changed), seed
            counts[None if found is None else len(found)] += 1
    assert counts[None] >= 5
    assert counts[1] >= 5
    assert counts[2] + counts[3] >= 2
