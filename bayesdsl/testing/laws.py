"""The laws that every model obeys. Each takes a Case and raises AssertionError if it is broken."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.inputs.measured import Measured
from bayesdsl.reference.exact import Exact, cost_table
from bayesdsl.spec.parse import as_spec
from bayesdsl.terms.kernel import posterior_of
from bayesdsl.testing.case import Case, Suspended, assert_close
from bayesdsl.testing.invariances import (
    batches_do_not_matter,
    column_order_does_not_matter,
    label_names_do_not_matter,
    merged_shards_equal_one_fit,
    missing_equals_left_out,
    records_match_batches,
    row_order_does_not_matter,
    saving_changes_nothing,
    units_do_not_matter,
    weights_equal_copies,
)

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


def _assert_exact(case: Case, exact: list[Exact]) -> None:
    classes, errors = case.model.classes, [row.error for row in exact]
    assert_close(case._joint.rows(), [row.joint for row in exact], errors, classes, "the joint log P")
    nothing: Sequence[float | None] = [None] * len(classes)
    expected = [row.posterior or nothing for row in exact]
    assert_close(case.posteriors.rows(), expected, [row.tolerance() for row in exact], classes, "P")


def predict_is_the_best_class(case: Case) -> None:
    """`predict` gives the most probable class, or with costs the least costly, and the first on a tie."""
    classes, costs = case.model.classes, cost_table(case.spec.to_dict(defaults=True), case.model.classes)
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
