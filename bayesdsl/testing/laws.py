"""The laws that every model obeys. Each takes a Case and raises AssertionError if it is broken."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.api import Model, load_model
from bayesdsl.columns.base import sources_of
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions.term_protocols import Tabular
from bayesdsl.errors import DataError
from bayesdsl.model.plan import posterior_of
from bayesdsl.model.scoring import predictions
from bayesdsl.spec.definition import inputs_of, linked
from bayesdsl.spec.parse import as_spec
from bayesdsl.testing.case import Case, Suspended, assert_close, with_column
from bayesdsl.testing.reference.cells import Cells
from bayesdsl.testing.reference.exact import ExactScores, build_cost_matrix


def row_order_does_not_matter(case: Case) -> None:
    """The order of the training rows does not matter."""
    order = case.random().sample(range(len(case.train)), len(case.train))
    if order == sorted(order):
        order.reverse()
    if len(order) < 2:
        case.skip("one row has no order")
    case.assert_same(case.fit(case.train[order]).predict_proba(case.query), "shuffling the rows")


def column_order_does_not_matter(case: Case) -> None:
    """The order of the columns and of the features does not matter."""
    plain = case.spec.to_dict()
    plain["features"] = dict(reversed(plain["features"].items()))
    train, query = (pl.DataFrame(table.get_columns()[::-1]) for table in (case.train, case.query))
    case.assert_same(case.fit(train, plain).predict_proba(query), "reversing the columns")


def label_names_do_not_matter(case: Case) -> None:
    """The names of the labels do not matter."""
    classes, plain = case.model.classes, case.spec.to_dict(defaults=True)
    cells, boolean = Cells(plain), isinstance(classes[0], bool)
    names = {
        cells.read_label(label, boolean): f"class {len(classes) - at:05}" for at, label in enumerate(classes)
    }

    def new_name(label: str) -> str:
        return names.get(cells.read_spec_label(label, classes[0]), f"absent {label}")

    def renamed(labels: Mapping[str, Any]) -> dict[str, Any]:
        return {new_name(label): value for label, value in labels.items()}

    plain |= {"aliases": {}, "target_type": None, "expectations": []}
    plain["classes"] = plain["classes"] and list(names.values())
    plain["prior"] = renamed(plain["prior"]) if isinstance(plain["prior"], dict) else plain["prior"]
    plain["costs"], plain["defaults"] = None, {}
    plain["features"] = {name: own.with_classes(new_name) for name, own in case.spec.features.items()}
    labels = [
        cells.read_level(cell) and names.get(cells.read_label(cell, boolean), "no rows")
        for cell in case.train[case.spec.target]
    ]
    if plain["classes"] and "no rows" in labels:
        labels = [None if label == "no rows" else label for label in labels]
    found = case.fit(with_column(case.train, case.spec.target, labels, pl.String), plain).predict_proba(
        case.query
    )
    back = [found[new].alias(str(old)) for old, new in zip(classes, names.values(), strict=True)]
    case.assert_same(pl.DataFrame(back), "renaming the labels")


def units_do_not_matter(case: Case) -> None:
    """The units of a column do not matter to a distribution that has none, such as a gaussian."""
    features, cells = case.spec.features.values(), Cells(case.spec.to_dict(defaults=True))
    scored = {column for feature in features if feature.weight for column in feature.column_names()}
    with_units = [feature for feature in features if feature.missing_values or not feature.unit_free()]
    bound = {column for feature in with_units for column in feature.column_names()}
    if not (columns := sorted(scored - bound - _in_derivations(case) - {case.spec.sample_weight})):
        case.skip("no column is read only by features that are free of units, such as gaussians")
    case.skip_unless_numbers_are_plain()
    scale, shift = case.random().choice([(2.54, 0), (1.8, 32), (-1000, 1), (1e-6, 0)])
    other = case
    for column in columns:
        train, query = ([cells.number(cell) for cell in table[column]] for table in (case.train, case.query))
        new = {x: x * scale + shift for x in (*train, *query) if x is not None}
        evidence = len(set(train) - {None}) > 1 and set(query) != {None}
        if evidence and _survives(new, cells):
            other = replace(
                other,
                train=with_column(other.train, column, [new.get(x) for x in train], pl.Float64),  # type: ignore[arg-type]
                query=with_column(other.query, column, [new.get(x) for x in query], pl.Float64),  # type: ignore[arg-type]
            )
    if other is case:
        case.skip("no column had values that count as evidence and could change their units")
    allowed = [
        [2 * (one + two) for one, two in zip(before, after, strict=True)]
        for before, after in zip(case.tolerances, other.tolerances, strict=True)
    ]
    found, own = other.model.predict_proba(other.query).rows(), case.posteriors.rows()
    assert_close(found, own, allowed, case.model.classes, f"with x as {scale:g}x + {shift:g}, P")


def _survives(converted: Mapping[float, float], cells: Cells) -> bool:
    """Whether new units pass no limit, hit no marker and round no two values together."""
    return len(set(converted.values())) == len(converted) and all(
        abs(new) <= limits.NUMBER and cells.number(new) is not None and not 0 < abs(old) < 1 / limits.NUMBER
        for old, new in converted.items()
    )


def missing_equals_left_out(case: Case) -> None:
    """A missing cell scores as if the feature were left out."""
    features = {name: link.feature for name, link in linked(case.spec).items()}
    # Blanking one column of several leaves the others as evidence, so only features of one column count.
    simple = {name for name, f in features.items() if f.missing == "skip" and len(f.inputs()) == 1}
    scored = {features[name].column_names()[0] for name in simple if features[name].weight}
    bound = {wanted.column for name in features.keys() - simple for wanted in features[name].inputs()}
    if not (columns := sorted(scored - bound - _in_derivations(case))):
        case.skip("no column is scored only by features that skip a missing value")
    column, plain = case.random().choice(columns), case.without_claims()
    others = {
        name: own for name, own in plain["features"].items() if column not in features[name].column_names()
    }
    # A spec needs a feature, and one of weight 0 is as good as none.
    plain["features"] = others or {
        name: options | {"weight": 0} for name, options in plain["features"].items()
    }
    blanked = with_column(case.query, column, [None] * len(case.query), case.query[column].dtype)
    fewer = replace(case, spec=as_spec(plain))
    fewer.assert_same(case.model.predict_proba(blanked), f"blanking {column!r} instead of leaving it out")


def weights_equal_copies(case: Case) -> None:
    """A row weight of k equals k copies of the row."""
    random, name = case.random(), case.spec.sample_weight
    copies = [random.randint(1, 3) for _ in range(len(case.train))]
    if set(copies) == {1}:
        copies[0] = 2
    copied = replace(case, train=case.train[[at for at, k in enumerate(copies) for _ in range(k)]])
    weights = (
        copies if name is None else [k * weight for k, weight in zip(copies, case.train[name], strict=True)]
    )
    column = "weight " + max(case.train.columns, key=len)
    weighted = pl.DataFrame([*case.train, pl.Series(column, weights, pl.Float64)])
    plain = case.spec.to_dict() | {"sample_weight": column}
    if any(Cells(case.spec.to_dict(defaults=True)).number(weight) is None for weight in weights):
        case.skip("the weights to try are declared as markers of missing values")
    copied.assert_same(
        case.fit(weighted, plain).predict_proba(case.query), f"weighting rows by {copies} instead of copying"
    )


def merged_shards_equal_one_fit(case: Case) -> None:
    """Shards, merged or added by `update`, equal one fit."""
    random = case.random()
    shard = [(at + case.seed) % 3 if case.seed < 3 else random.randrange(3) for at in range(len(case.train))]
    if len(set(shard)) < 2:
        case.skip("the rows make only one shard")
    models, leftovers = [], []
    for part in (case.train.filter(pl.Series(shard) == number) for number in range(3)):
        try:
            models.append((part, case.fit(part)))
        except DataError:
            # It has no labelled row, or only classes of prior 0, and cannot be a model alone.
            leftovers.append(part)
    merged = reduce(Model.update, leftovers, reduce(Model.merge, [model for _, model in models]))
    grown = reduce(Model.update, [*(part for part, _ in models[1:]), *leftovers], models[0][1])
    for model, change in ((merged, "merging"), (grown, "updating with")):
        found = model.predict_proba(case.query)
        if leftovers or model is grown:
            found = _respelled(found, case)
        case.assert_same(found, f"{change} the shards {shard}")


def _respelled(posteriors: pl.DataFrame, case: Case) -> pl.DataFrame:
    """`update` keeps the first spelling of a class, where one fit takes the commonest."""
    fold = Cells(case.spec.to_dict(defaults=True)).make_key
    columns = {fold(column.name): column for column in posteriors}
    labels = [str(label) for label in case.model.classes]
    same = sorted(columns) == sorted(map(fold, labels))
    return pl.DataFrame([columns[fold(label)].alias(label) for label in labels]) if same else posteriors


def batches_do_not_matter(case: Case) -> None:
    """A row scores the same alone, in a batch and in a lazy frame."""
    if len(case.query) < 2:
        case.skip("one row is always alone")
    alone = [case.model.predict_proba(case.query[[at]]) for at in range(len(case.query))]
    case.assert_same(pl.concat(alone), "scoring each row alone")
    case.assert_same(case.model.predict_proba(case.query.lazy()), "scoring lazily")


def records_match_batches(case: Case) -> None:
    """`predict_record` gives each row the probabilities and the prediction that it has in a batch."""
    answers, classes = list(map(case.model.predict_record, case.query.to_dicts())), case.model.classes
    found = [pl.Series(str(own), [a.probabilities[own] for a in answers], pl.Float64) for own in classes]
    case.assert_same(pl.DataFrame(found), "scoring each row as a record")
    for at, answer in enumerate(answers):
        # Rounding may settle a near tie either way, so the choice is made from the record's own numbers.
        posterior = np.array([[own[at]] for own in found], float)
        expected = predictions(case.model._fitted, posterior).item()
        assert answer.prediction == expected, f"record {at} gets {answer}, but {expected!r} is the best class"


def saving_changes_nothing(case: Case) -> None:
    """Saving and loading change nothing, in full or compact form."""
    fitted = case.model._fitted
    # Where nothing is pruned the two files differ only in a flag, and the cases take turns.
    forms = (
        (False, True) if fitted.compacted().summary.size != fitted.summary.size else (bool(case.seed % 2),)
    )
    with tempfile.TemporaryDirectory() as folder:
        for compact in forms:
            case.model.save(path := Path(folder, "model.bayes"), compact=compact)
            loaded = load_model(path)
            assert (loaded.spec, loaded.classes) == (case.spec, case.model.classes), (
                "the spec or the classes changed"
            )
            case.assert_same(loaded.predict_proba(case.query), f"saving with compact={compact}")


def _in_derivations(case: Case) -> set[str]:
    """The derived columns, and those that they read."""
    derived = [wanted for wanted in inputs_of(case.spec) if wanted.derivation is not None]
    return {wanted.column for wanted in (*derived, *sources_of(derived))}


Law = Callable[[Case], None]

_SUM = 1e-12
_WIDE = 30


def posteriors_are_normalised(case: Case) -> None:
    """Posteriors are finite, within [0, 1] and sum to 1."""
    linear, logs, joint = case.posteriors, case.model.predict_log_proba(case.query), case._joint
    assert len(linear) == len(case.query), f"{len(linear)} results for {len(case.query)} rows"
    for at, (row, log_row, joint_row) in enumerate(
        zip(linear.rows(), logs.rows(), joint.rows(), strict=True)
    ):
        if set(joint_row) == {-math.inf}:
            assert {*row, *log_row} == {None}, f"row {at} is impossible under every class, but has {row}"
            continue
        assert all(p is not None and 0 <= p <= 1 for p in row), f"row {at} has the posteriors {row}"
        assert abs(math.fsum(row) - 1) <= _SUM, f"the posteriors of row {at} sum to {math.fsum(row)}"
        assert all(abs(math.exp(log) - p) <= _SUM for log, p in zip(log_row, row, strict=True)), (
            f"row {at} has the posteriors {row} but their logarithms are {log_row}"
        )


def likelihoods_are_normalised(case: Case) -> None:
    """The priors, and each learned table of likelihoods, sum to 1."""
    assert abs((total := math.fsum(case.model.parameters()["prior"])) - 1) <= _SUM, (
        f"the priors sum to {total}"
    )
    for name in case.spec.features:
        if "probability" in (learned := case.model.parameters(name)).columns:
            each = learned.group_by(pl.selectors.by_name("class", "given", require_all=False))
            for label, *_, total in each.agg(pl.col("probability").sum()).iter_rows():
                assert abs(total - 1) <= 1e-9, f"the likelihoods of {name!r} under {label!r} sum to {total}"


def log_space_matches_linear_space(case: Case) -> None:
    """Log-space results agree with the exact linear-space reference."""
    _assert_exact(case, case.exact)


def wide_tables_do_not_underflow(case: Case) -> None:
    """They agree also when features are repeated until a product of floats would underflow."""
    plain = case.without_claims()
    copies, evidence = max(2, _WIDE // len(plain["features"])), 80
    sizes = [(own.weight, *map(abs, (own.offsets or {}).values())) for own in case.spec.features.values()]
    if max(map(max, sizes)) * evidence > min(limits.FEATURE_WEIGHT, limits.OFFSET):
        case.skip("a feature's weight or offset is too near its limit to be multiplied")
    if any(feature.monotone_in() for feature in case.spec.features.values()):
        # A monotone feature must be alone on its column, so its weight does all the repeating.
        copies = 1
    plain["features"] = {
        f"{copy} {name}": _copied(options, copy, evidence)
        for copy in range(copies)
        for name, options in plain["features"].items()
    }
    exact = [case.reference.answer(row, copies * evidence) for row in case.query.to_dicts()]
    _assert_exact(replace(case, spec=as_spec(plain)), exact)


def _copied(options: dict[str, Any], copy: int, times: int) -> dict[str, Any]:
    offsets = {label: offset * times for label, offset in (options["offsets"] or {}).items()}
    copied = options | {"weight": options["weight"] * times, "offsets": offsets}
    if options.get("parents"):
        copied["parents"] = [f"{copy} {parent}" for parent in options["parents"]]
    return copied


def _assert_exact(case: Case, exact: list[ExactScores]) -> None:
    classes, errors = case.model.classes, [row.error for row in exact]
    assert_close(case._joint.rows(), [row.joint for row in exact], errors, classes, "the joint log P")
    nothing: Sequence[float | None] = [None] * len(classes)
    expected = [row.posterior or nothing for row in exact]
    assert_close(case.posteriors.rows(), expected, [row.tolerance() for row in exact], classes, "P")


def predict_is_the_best_class(case: Case) -> None:
    """`predict` gives the most probable class, or with costs the least costly, and the first on a tie."""
    classes, costs = (
        case.model.classes,
        build_cost_matrix(case.spec.to_dict(defaults=True), case.model.classes),
    )
    assert classes == sorted(classes), f"the classes {classes} are not sorted"
    posteriors, choices = case.posteriors.rows(), case.model.predict(case.query)
    if case.spec.abstain_below:
        choices = _choices_before_abstaining(case, choices, case.spec.abstain_below)
    for at, (chosen, row) in enumerate(zip(choices, posteriors, strict=True)):
        if row[0] is None or case.spec.costs is None:
            best = None if row[0] is None else classes[row.index(max(row))]
            assert chosen == best, f"row {at} has the posteriors {row}, but {chosen!r} is predicted"
            continue
        expected = [
            math.fsum(p * cost[choice] for p, cost in zip(row, costs, strict=True))
            for choice in range(len(row))
        ]
        own, margin = (
            expected[classes.index(chosen)],
            1e-10 * max(abs(cost) for line in costs for cost in line),
        )
        earlier_tie = own != 0 and own in expected[: classes.index(chosen)]
        assert own <= min(expected) + margin and not earlier_tie, (
            f"row {at} has the expected costs {expected}, but {chosen!r} is predicted"
        )


def _choices_before_abstaining(case: Case, answers: pl.Series, threshold: float) -> pl.Series:
    """What the model predicts without `abstain_below`. Its answers must be the sure ones among those."""
    choices = case.fit(case.train, case.spec.to_dict() | {"abstain_below": None}).predict(case.query)
    for at, (answer, chosen, row) in enumerate(zip(answers, choices, case.posteriors.rows(), strict=True)):
        chance = 0 if chosen is None else row[case.model.classes.index(chosen)]
        expected = chosen if chance >= threshold or math.isclose(chance, threshold, rel_tol=1e-11) else None
        assert answer == expected, f"row {at} has {chosen!r} at {chance}, but {answer!r} is predicted"
    return choices


def predicting_changes_nothing(case: Case) -> None:
    """Predicting changes neither the model nor the table."""

    def state() -> list[pl.DataFrame]:
        return [
            pl.DataFrame(case.query.to_dict(as_series=False), case.query.schema),
            *map(case.model.parameters, [None, *case.spec.features]),
        ]

    before, first = state(), case.model.predict_proba(case.query)
    case.model.predict(case.query.reverse())
    assert case.model.predict_proba(case.query).equals(first), "a second prediction differs from the first"
    assert all(map(pl.DataFrame.equals, before, state())), "predicting changed the parameters or the table"


def contributions_add_up(case: Case) -> None:
    """The contributions in `explain` add up to the joint log-probability, by feature and by word."""
    joint = case._joint.rows()
    try:
        errors = [[2 * error for error in row.error] for row in case.exact]
    except Suspended:
        errors = [[1e-9 * (1 + abs(score)) for score in row] for row in joint]
    for words in (False, True):
        sums = [dict.fromkeys(case.model.classes, 0.0) for _ in joint]
        for row, label, amount in (
            case.model.explain(case.query, words=words).select("row", "class", "contribution").rows()
        ):
            sums[row][label] += amount
        assert_close(
            [list(row.values()) for row in sums],
            joint,
            errors,
            case.model.classes,
            "the sum of contributions to log P",
        )


def monotone_features_move_one_way(case: Case) -> None:
    """Under `raises` or `lowers`, the class's probability moves one way as the feature's value rises."""
    compared = False
    for name, feature in case.spec.features.items():
        if (option := feature.monotone_in()) is None or not feature.weight:
            continue
        (label,), model = feature.named_classes()[option], case.model._fitted
        if (chosen := int(model.classes.find(case.spec, [label])[0])) < 0:
            continue
        # Each bin is reached, with every other feature held at what a query row gives it.
        factor, sign = model.factor(name), 1 if option == "raises" else -1
        assert isinstance(factor.term, Tabular), "only a binned feature is monotone"
        values = Measured(np.array([0.0, *factor.term.landmarks(0, limits.BINS)], float))
        terms = factor.scores(
            factor.term.encode(values.take(values.numbers.argsort())), len(values.numbers), len(model.classes)
        )
        others = case.model.explain(case.query).filter(pl.col("feature") != name)
        for rest in (
            others.group_by("row", "class", maintain_order=True)
            .agg(pl.sum("contribution"))
            .partition_by("row")
        ):
            chances = posterior_of(terms + rest["contribution"].to_numpy()[:, None])[chosen]
            steps = sign * np.diff(chances[~np.isnan(chances)])
            assert (steps >= -1e-9).all(), f"over the bins of {name!r}, P({label}) is {chances.tolist()}"
            compared = compared or bool(len(steps))
    if not compared:
        case.skip("no feature has 'raises' or 'lowers' for a class with rows, and more than one bin")


LAWS: tuple[Law, ...] = (
    posteriors_are_normalised,
    likelihoods_are_normalised,
    log_space_matches_linear_space,
    wide_tables_do_not_underflow,
    predict_is_the_best_class,
    row_order_does_not_matter,
    column_order_does_not_matter,
    label_names_do_not_matter,
    units_do_not_matter,
    missing_equals_left_out,
    weights_equal_copies,
    merged_shards_equal_one_fit,
    batches_do_not_matter,
    saving_changes_nothing,
    predicting_changes_nothing,
    contributions_add_up,
    monotone_features_move_one_way,
    records_match_batches,
)
