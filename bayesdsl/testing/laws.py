"""The laws that every model obeys, which `LAWS` lists.

A law takes a `Case`, returns nothing if it holds, and raises AssertionError if it is broken. The first line
of its docstring is the claim that `check` shows to users. The laws here are about a model's own results.
Those in `invariance_laws` compare them before and after a change, `change_laws` has those of forgetting
and fading, `column_laws` reads a model by column, and `related_laws` has those of related tables.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions.term_protocols import Tabular
from bayesdsl.model.plan import compute_posterior
from bayesdsl.spec.parse import as_spec
from bayesdsl.testing import change_laws, column_laws, invariance_laws, related_laws
from bayesdsl.testing.case import Case, LawSkipped, assert_close, dump_without_expectations
from bayesdsl.testing.reference.exact import ExactScores, build_cost_matrix

Law = Callable[[Case], None]

_SUM_TOLERANCE = 1e-12
# The law of wide tables copies the features until there are about this many, and multiplies their weights.
_WIDE_FEATURES = 30
_WIDE_WEIGHT = 80


def posteriors_are_normalised(case: Case) -> None:
    """Posteriors are finite, within [0, 1] and sum to 1.

    A row that is impossible under every class must have nulls instead.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If a row's posteriors are no distribution, or disagree with `predict_log_proba`.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.posteriors_are_normalised(case) is None
        True
    """
    posteriors, logs, joint = case.posteriors, case.model.predict_log_proba(case.query), case.joint
    assert len(posteriors) == len(case.query), f"{len(posteriors)} results for {len(case.query)} rows"
    rows = zip(posteriors.rows(), logs.rows(), joint.rows(), strict=True)
    for index, (row, log_row, joint_row) in enumerate(rows):
        if set(joint_row) == {-math.inf}:
            assert {*row, *log_row} == {None}, f"row {index} is impossible under every class, but has {row}"
            continue
        assert all(p is not None and 0 <= p <= 1 for p in row), f"row {index} has the posteriors {row}"
        total = math.fsum(row)
        assert abs(total - 1) <= _SUM_TOLERANCE, f"the posteriors of row {index} sum to {total}"
        assert all(abs(math.exp(log) - p) <= _SUM_TOLERANCE for log, p in zip(log_row, row, strict=True)), (
            f"row {index} has the posteriors {row} but their logarithms are {log_row}"
        )


def likelihoods_are_normalised(case: Case) -> None:
    """The priors, and each learned table of likelihoods, sum to 1.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If the priors, or a feature's probabilities given a class and its parents, have
            another sum.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "categorical"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.likelihoods_are_normalised(case) is None
        True
    """
    total = math.fsum(case.model.parameters()["prior"])
    assert abs(total - 1) <= _SUM_TOLERANCE, f"the priors sum to {total}"
    for name in case.spec.features:
        if "probability" in (learned := case.model.parameters(name)).columns:
            by_condition = learned.group_by(pl.selectors.by_name("class", "given", require_all=False))
            for label, *_, total in by_condition.agg(pl.col("probability").sum()).iter_rows():
                assert abs(total - 1) <= 1e-9, f"the likelihoods of {name!r} under {label!r} sum to {total}"


def log_space_matches_linear_space(case: Case) -> None:
    """Log-space results agree with the exact linear-space reference.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If a joint log-probability or a posterior is further off than rounding can explain.
        LawSkipped: If the reference lacks a feature's formula, or cannot read a numeric column.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.log_space_matches_linear_space(case) is None
        True
    """
    _assert_matches_exact(case, case.exact)


def wide_tables_do_not_underflow(case: Case) -> None:
    """Results still match the reference when features are repeated until a product would underflow.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If the model with many heavily weighted copies of each feature differs from the
            reference.
        LawSkipped: If a weight or offset is too large to multiply, or the reference does not apply.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.wide_tables_do_not_underflow(case) is None
        True
    """
    spec_dict, features = dump_without_expectations(case.spec), case.spec.features.values()
    copies = max(2, _WIDE_FEATURES // len(features))
    sizes = [(feature.weight, *map(abs, (feature.offsets or {}).values())) for feature in features]
    if max(map(max, sizes)) * _WIDE_WEIGHT > min(limits.FEATURE_WEIGHT, limits.OFFSET):
        case.skip("a feature's weight or offset is too near its limit to be multiplied")
    if any(feature.monotone_option() for feature in features):
        # A monotone feature must be alone on its column, so its weight does all the repeating.
        copies = 1
    spec_dict["features"] = {
        f"{copy} {name}": _copy_feature(options, copy, _WIDE_WEIGHT)
        for copy in range(copies)
        for name, options in spec_dict["features"].items()
    }
    exact = [case.reference.score_row(row, copies * _WIDE_WEIGHT) for row in case.query.to_dicts()]
    _assert_matches_exact(replace(case, spec=as_spec(spec_dict)), exact)


def _copy_feature(options: dict[str, Any], copy: int, times: int) -> dict[str, Any]:
    """Return the options for one numbered copy of a feature, which counts `times` as much.

    Its parents are their own copies of the same number.
    """
    offsets = {label: offset * times for label, offset in (options["offsets"] or {}).items()}
    copied = options | {"weight": options["weight"] * times, "offsets": offsets}
    if options.get("parents"):
        copied["parents"] = [f"{copy} {parent}" for parent in options["parents"]]
    return copied


def _assert_matches_exact(case: Case, exact: list[ExactScores]) -> None:
    """Assert that the model's joint scores and posteriors are within the reference's bounds on each row."""
    classes, errors = case.model.classes, [row.error for row in exact]
    assert_close(case.joint.rows(), [row.joint for row in exact], errors, classes, "the joint log P")
    nulls: Sequence[float | None] = [None] * len(classes)
    expected = [row.posterior or nulls for row in exact]
    assert_close(case.posteriors.rows(), expected, [row.tolerance() for row in exact], classes, "P")


def predict_is_the_best_class(case: Case) -> None:
    """`predict` gives the most probable class, or with costs the least costly, and the first on a tie.

    Under `abstain_below`, it gives a null instead where that class's posterior is below the threshold.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If a prediction does not follow from the posteriors, or the classes are not sorted.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.predict_is_the_best_class(case) is None
        True
    """
    classes = case.model.classes
    costs = build_cost_matrix(case.spec.to_dict(defaults=True), classes)
    assert classes == sorted(classes), f"the classes {classes} are not sorted"
    posteriors, choices = case.posteriors.rows(), case.model.predict(case.query)
    if case.spec.abstain_below:
        answers = choices
        choices = case.fit(case.train, case.spec.to_dict() | {"abstain_below": None}).predict(case.query)
        _assert_abstains(case, answers, choices, case.spec.abstain_below)
    for index, (chosen, row) in enumerate(zip(choices, posteriors, strict=True)):
        if row[0] is None or case.spec.costs is None:
            best = None if row[0] is None else classes[row.index(max(row))]
            assert chosen == best, f"row {index} has the posteriors {row}, but {chosen!r} is predicted"
            continue
        expected_costs = [
            math.fsum(p * cost_row[choice] for p, cost_row in zip(row, costs, strict=True))
            for choice in range(len(row))
        ]
        chosen_cost = expected_costs[classes.index(chosen)]
        margin = 1e-10 * max(abs(cost) for cost_row in costs for cost in cost_row)
        earlier_tie = chosen_cost != 0 and chosen_cost in expected_costs[: classes.index(chosen)]
        assert chosen_cost <= min(expected_costs) + margin and not earlier_tie, (
            f"row {index} has the expected costs {expected_costs}, but {chosen!r} is predicted"
        )


def _assert_abstains(case: Case, answers: pl.Series, choices: pl.Series, threshold: float) -> None:
    """Assert that `answers` are the `choices` made without abstaining, but null below the threshold."""
    for index, (answer, chosen, row) in enumerate(zip(answers, choices, case.posteriors.rows(), strict=True)):
        posterior = 0 if chosen is None else row[case.model.classes.index(chosen)]
        is_confident = posterior >= threshold or math.isclose(posterior, threshold, rel_tol=1e-11)
        expected = chosen if is_confident else None
        assert answer == expected, f"row {index} has {chosen!r} at {posterior}, but {answer!r} is predicted"


def predicting_changes_nothing(case: Case) -> None:
    """Predicting changes neither the model nor the table.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If the parameters, the query or the posteriors differ after a prediction.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.predicting_changes_nothing(case) is None
        True
    """

    def take_snapshot() -> list[pl.DataFrame]:
        return [
            pl.DataFrame(case.query.to_dict(as_series=False), case.query.schema),
            *map(case.model.parameters, [None, *case.spec.features]),
        ]

    before, first = take_snapshot(), case.model.predict_proba(case.query)
    case.model.predict(case.query.reverse())
    assert case.model.predict_proba(case.query).equals(first), "a second prediction differs from the first"
    after = take_snapshot()
    assert all(map(pl.DataFrame.equals, before, after)), "predicting changed the parameters or the table"


def contributions_add_up(case: Case) -> None:
    """The contributions in `explain` add up to the joint log-probability, by feature, word and column.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If the sum for a row and class is further off than rounding can explain.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.contributions_add_up(case) is None
        True
    """
    joint, classes = case.joint.rows(), case.model.classes
    try:
        allowed = [[2 * error for error in row.error] for row in case.exact]
    except LawSkipped:
        allowed = [[1e-9 * (1 + abs(score)) for score in row] for row in joint]
    explain = partial(case.model.explain, case.query)
    for explanation in (explain(), explain(words=True), explain(by="column")):
        sums = [dict.fromkeys(classes, 0.0) for _ in joint]
        for index, label, contribution in explanation.select("row", "class", "contribution").rows():
            sums[index][label] += contribution
        found = [list(row.values()) for row in sums]
        assert_close(found, joint, allowed, classes, "the sum of contributions to log P")


def monotone_features_move_one_way(case: Case) -> None:
    """Under `raises` or `lowers`, the class's probability moves one way as the feature's value rises.

    Each bin of the feature is scored in turn, with every other feature held at what a query row gives it.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If the class's posterior moves the wrong way from one bin to the next.
        LawSkipped: If no feature is monotone for a class with rows and has more than one bin.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> feature = {"distribution": "binned", "edges": [3], "raises": "b"}
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": feature}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.monotone_features_move_one_way(case) is None
        True
    """
    compared = False
    for name, feature in case.spec.features.items():
        if (direction := feature.monotone_option()) is None or not feature.weight:
            continue
        (label,), fitted = feature.named_classes()[direction], case.model._fitted
        if (class_index := int(fitted.classes.find(case.spec, [label])[0])) < 0:
            continue
        factor, sign = fitted.get_factor(name), 1 if direction == "raises" else -1
        assert isinstance(factor.term, Tabular), "only a binned feature is monotone"
        values = Measured(np.array([0.0, *factor.term.landmarks(0, limits.BINS)], float))
        ascending = factor.term.encode(values.take(values.numbers.argsort()))
        # The feature's scores have the shape (classes, values).
        feature_scores = factor.scores(ascending, len(values.numbers), len(fitted.classes))
        others = case.model.explain(case.query).filter(pl.col("feature") != name)
        other_sums = others.group_by("row", "class", maintain_order=True).agg(pl.sum("contribution"))
        for row_sums in other_sums.partition_by("row"):
            posteriors = compute_posterior(feature_scores + row_sums["contribution"].to_numpy()[:, None])[
                class_index
            ]
            steps = sign * np.diff(posteriors[~np.isnan(posteriors)])
            assert (steps >= -1e-9).all(), f"over the bins of {name!r}, P({label}) is {posteriors.tolist()}"
            compared = compared or bool(len(steps))
    if not compared:
        case.skip("no feature has 'raises' or 'lowers' for a class with rows, and more than one bin")


LAWS: tuple[Law, ...] = (
    posteriors_are_normalised,
    likelihoods_are_normalised,
    log_space_matches_linear_space,
    wide_tables_do_not_underflow,
    predict_is_the_best_class,
    invariance_laws.row_order_does_not_matter,
    invariance_laws.column_order_does_not_matter,
    invariance_laws.label_names_do_not_matter,
    invariance_laws.units_do_not_matter,
    invariance_laws.missing_equals_left_out,
    invariance_laws.weights_equal_copies,
    invariance_laws.merged_shards_equal_one_fit,
    change_laws.forgetting_equals_leaving_out,
    change_laws.decay_equals_row_weights,
    change_laws.new_spec_equals_new_fit,
    invariance_laws.batches_do_not_matter,
    invariance_laws.saving_changes_nothing,
    predicting_changes_nothing,
    contributions_add_up,
    column_laws.columns_match_brute_force,
    monotone_features_move_one_way,
    invariance_laws.records_match_batches,
    related_laws.future_rows_change_nothing,
    related_laws.nested_rows_match_keyed_tables,
)
