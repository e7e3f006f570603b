"""The law that holds explanations, effects and importance by column to their definitions.

The engine shares terms by weighted sums over sets of columns, and takes means over each term's own counts.
Here the exact reference is scored in every order of the columns, and in one row after another.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import permutations
from typing import Any

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats
from bayesdsl.distributions.lookup import MISSING
from bayesdsl.distributions.term_protocols import Tabular
from bayesdsl.inspection.steps import has_steps
from bayesdsl.model.attribution import find_owners
from bayesdsl.testing.case import Case
from bayesdsl.testing.reference.cells import mark_as_computed
from bayesdsl.testing.reference.exact import FittedFeature
from bayesdsl.testing.reference.expressions import Row

# Brute force is slow, so it takes only so many columns in a term, rows of a table and steps of a column.
_MOST_COLUMNS, _MOST_QUERY_ROWS, _MOST_TRAINING_ROWS, _MOST_STEPS = 5, 3, 12, 3
# The allowance for rounding in sums and means, beside the reference's own bound.
_TOLERANCE = 1e-9


def columns_match_brute_force(case: Case) -> None:
    """Explanations, effects and importance by column equal their definitions, worked out by brute force.

    Effects are compared for one column and one pair. Importance, and effects without a table, are compared
    where every term is a table of counts, since only then does the model hold the training rows' values.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If a result is further from the definition than rounding can explain.
        LawSkipped: If the reference does not apply, or a term has too many columns to try every order.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> features = {"x": "categorical", "z": {"distribution": "categorical", "parents": ["x"]}}
        >>> spec = bayesdsl.validate({"target": "y", "features": features})
        >>> train = pl.DataFrame({"x": [1, 1, 2, 2], "z": [1, 2, 2, 2], "y": ["a", "b", "a", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=train)
        >>> bayesdsl.testing.columns_match_brute_force(case) is None
        True
    """
    brute_force, query = _BruteForce(case, find_owners(case.model._fitted)), case.query.head(_MOST_QUERY_ROWS)
    widths = [len(brute_force.list_columns(feature)) for feature in case.reference.features]
    if not widths or max(widths) > _MOST_COLUMNS or query.is_empty():
        case.skip(f"it needs rows to predict, and terms of 1 to {_MOST_COLUMNS} columns")
    _compare_explanations(brute_force, query)
    columns = brute_force.list_settable_columns()
    chosen = case.random().sample(columns, min(2, len(columns)))
    for varied in [chosen[:size] for size in range(1, len(chosen) + 1)]:
        _compare_effects(brute_force, varied, query)
    is_tabular = all(isinstance(factor.term, Tabular) for factor in case.model._fitted.plan.active)
    if is_tabular and len(case.train) <= _MOST_TRAINING_ROWS:
        _compare_importance(brute_force)
        if chosen:
            _compare_effects(brute_force, chosen[:1], None)


@dataclass(frozen=True)
class _BruteForce:
    """The exact reference of a case, read by column. `owners` has the column of each derived column."""

    case: Case
    owners: Mapping[str, str]

    def get_owner(self, column: str) -> str:
        """Return the column that a column of the table, or a derived one, counts as."""
        return self.owners.get(column, column)

    def list_columns(self, feature: FittedFeature) -> list[str]:
        """Return the columns among which a feature is shared."""
        return list(dict.fromkeys(map(self.get_owner, feature.columns)))

    def list_settable_columns(self) -> list[str]:
        """Return the columns that have effects. The reference cannot set a derived one that owns others."""
        read = {column for feature in self.case.reference.features for column in self.list_columns(feature)}
        read -= {owner for name, owner in self.owners.items() if name != owner and owner in self.owners}
        return [column for column in sorted(read) if has_steps(self.case.model._fitted, column)]

    def score(self, feature: FittedFeature, row: Row, unknown: Collection[str]) -> tuple[Floats, float]:
        """Return a feature's score for each class when some columns are unknown, and its rounding error.

        A class that is ruled out gets NaN, since differences of infinite scores define nothing.
        """
        hidden = [column for column in feature.columns if self.get_owner(column) in unknown]
        scores, error = feature.score_without(row, hidden)
        return np.where(np.isfinite(scores), scores, np.nan), error

    def share(self, feature: FittedFeature, row: Row) -> tuple[dict[str, Floats], float]:
        """Return what each column adds as it becomes known, as a mean over all orders, and the error."""
        columns = self.list_columns(feature)
        score = cache(lambda unknown: self.score(feature, row, unknown))
        gains, orders = defaultdict(list), list(permutations(columns))
        for order in orders:
            for index, column in enumerate(order):
                (after, _), (before, _) = (
                    score(frozenset(order[index + 1 :])),
                    score(frozenset(order[index:])),
                )
                gains[column].append(after - before)
        error = max(score(frozenset(order[index:]))[1] for order in orders for index in range(len(order) + 1))
        return {column: np.mean(gains[column], axis=0) for column in columns}, 2 * error

    def set_cells(self, row: Row, cells: Mapping[str, Any]) -> dict[str, Any]:
        """Return a row with new cells. The derived columns that they own follow, and the others stay."""
        cells = {
            name: mark_as_computed(cell) if name in self.owners else cell for name, cell in cells.items()
        }
        moved = self.case.reference.add_derived({**row, **cells})
        following = {name: moved[name] for name in moved if self.get_owner(name) in cells}
        return {**self.case.reference.add_derived(row), **following, **cells}

    def compute_effect(self, row: Row, cells: Mapping[str, Any]) -> tuple[Floats, float]:
        """Return what one column adds in a row, or what two add beyond their sum, and the error."""
        row, (first, *others) = self.set_cells(row, cells), cells
        signs: dict[tuple[str, ...], int] = {(): 1, (first,): -1}
        for second in others:
            signs |= {(second,): -1, (first, second): 1}
        total, error = np.zeros(len(self.case.model.classes)), 0.0
        for feature in self.case.reference.features:
            for unknown, sign in signs.items() if set(cells) <= set(self.list_columns(feature)) else ():
                scores, rounding = self.score(feature, row, unknown)
                total, error = total + sign * scores, error + rounding
        others_mean = (total.sum() - total) / (len(total) - 1) if len(total) > 1 else total
        return total - others_mean, 4 * error


def _compare_explanations(brute_force: _BruteForce, query: pl.DataFrame) -> None:
    """Compare each column's contribution to each row with its Shapley values, summed over the terms."""
    case = brute_force.case
    explanation = case.model.explain(query, by="column")
    found = explanation.partition_by("row", "column", as_dict=True)
    for index, row in enumerate(map(case.reference.add_derived, query.to_dicts())):
        expected: dict[str, Any] = defaultdict(float)
        error = 0.0
        for feature in case.reference.features:
            shares, rounding = brute_force.share(feature, row)
            error += rounding
            for column, share in shares.items():
                expected[column] += share
        for column, share in expected.items():
            contributions = found[index, column]["contribution"].to_numpy()[-len(share) :]
            _assert_near(contributions, share, error, f"the contribution of {column!r} to row {index}")


def _compare_effects(brute_force: _BruteForce, columns: Sequence[str], table: pl.DataFrame | None) -> None:
    """Compare a few steps of a column or a pair. Without a table, the mean is over the training rows."""
    case, classes = brute_force.case, len(brute_force.case.model.classes)
    rows = case.reference.training_rows if table is None else [(Fraction(1), row) for row in table.to_dicts()]
    effects = case.model.effects(columns[0] if len(columns) == 1 else (columns[0], columns[1]), table)
    starts = range(0, len(effects), classes)
    for start in case.random().sample(starts, min(_MOST_STEPS, len(starts))):
        step, found = effects.row(start, named=True), effects.slice(start, classes)
        cells = {
            column: step[f"{prefix}level"] if step[f"{prefix}at"] is None else step[f"{prefix}at"]
            for column, prefix in zip(columns, ("", "other_"), strict=False)
        }
        cells = {column: None if cell == MISSING else cell for column, cell in cells.items()}
        each, errors = zip(*(brute_force.compute_effect(row, cells) for _, row in rows), strict=True)
        expected = {"effect": np.average(each, axis=0, weights=[float(weight) for weight, _ in rows])}
        if table is not None and len(columns) == 1:
            expected["low"], expected["high"] = np.percentile(each, [10, 90], axis=0)
        for name, values in expected.items():
            _assert_near(found[name].to_numpy(), values, max(errors), f"the {name} of {cells}")


def _compare_importance(brute_force: _BruteForce) -> None:
    """Compare each column's importance with a mean over the training rows."""
    case, train = brute_force.case, brute_force.case.reference.training_rows
    total = float(sum(weight for weight, _ in train))
    expected: dict[str, float] = defaultdict(float)
    error = 0.0
    for weight, row in train:
        for feature in case.reference.features:
            shares, rounding = brute_force.share(feature, case.reference.add_derived(row))
            error += rounding
            for column, share in shares.items():
                expected[column] += float(weight) / total * np.abs(share - share.mean()).mean()
    for column, importance, _ in case.model.importance(by="column").rows():
        _assert_near(
            np.array([importance]), np.array([expected[column]]), error, f"the importance of {column!r}"
        )


def _assert_near(found: Floats, expected: Floats, error: float, subject: str) -> None:
    """Assert that numbers agree wherever the definition gives one. It gives NaN for a ruled-out class."""
    allowed = error + _TOLERANCE * (1 + np.abs(expected))
    assert (np.isnan(expected) | (np.abs(found - expected) <= allowed)).all(), (
        f"{subject} is {found.tolist()}, but by its definition it is {expected.tolist()}"
    )
