"""Searching for a row, or a pair of rows, that breaks a user's claim about a trained model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from hypothesis import strategies as st

from bayesdsl.arrays import Floats
from bayesdsl.engine.scoring import open_for_scoring, score_table
from bayesdsl.errors import SpecError, did_you_mean, listed, quoted
from bayesdsl.model import Model
from bayesdsl.spec.expectation import Expectation, Within
from bayesdsl.tables.batch import lists_among
from bayesdsl.terms.kernel import Output, decide
from bayesdsl.verify.display import as_lines
from bayesdsl.verify.domains import Domain, domain_of

Rows = Sequence[Mapping[str, Any]]

# A probability may miss its bound by this much through rounding alone.
_ROUNDING = 1e-9


class _Answer(NamedTuple):
    """A row's probability of the claim's class, NaN if it is impossible, and the class that is predicted."""

    chance: float
    chosen: int


class Claim:
    """One expectation about one model, ready to be searched."""

    def __init__(self, model: Model, expectation: Expectation) -> None:
        # The search sets each derived column directly, as if the table had it.
        fitted = replace(model._fitted, spec=model.spec.model_copy(update={"derived": {}}))
        self._model, self._expectation = Model(fitted), expectation
        self._class = int(fitted.classes.find(fitted.spec, [expectation.label])[0])
        if self._class < 0:
            names = [str(label) for label in model.classes]
            hint = did_you_mean(expectation.label, names) or f"its classes are {listed(names)}"
            raise SpecError(f"the model has no class {quoted(expectation.label)}; {hint}")
        factors = {factor.name: factor for factor in fitted.plan.factors}
        slopes = [(expectation.increases_with, 1), (expectation.decreases_with, -1)]
        named = [*expectation.given, *(name for name, _ in slopes if name is not None)]
        if absent := [name for name in named if name not in factors]:
            raise SpecError(f"the model has no feature {listed(absent)}")
        self._slopes = [(factors[name].inputs[0].column, sign) for name, sign in slopes if name is not None]
        self._domains: dict[str, Domain] = {}
        # An empty list does not show the type of its elements.
        lists = lists_among(wanted for factor in fitted.plan.factors for wanted in factor.inputs)
        self._types = {column: pl.List(pl.String) for column, separator in lists.items() if separator is None}
        # Of several features on one column, the named one decides its values, or else the most particular.
        rest = sorted(
            fitted.plan.active, key=lambda factor: factor.inputs[0].accepts.kind in ("text", "levels")
        )
        for factor in (*(factors[name] for name in named), *rest):
            condition, gaps = expectation.given.get(factor.name, Within()), factor.name not in named
            for at, wanted in enumerate(factor.inputs):
                if wanted.column not in self._domains:
                    self._domains[wanted.column] = domain_of(fitted, factor, at, condition, gaps=gaps)

    def examples(self) -> st.SearchStrategy[Rows]:
        """One row, then for each slope the same row with another value of that feature."""
        row = st.fixed_dictionaries({column: domain.values for column, domain in self._domains.items()})
        others = st.tuples(*(self._domains[column].values for column, _ in self._slopes))
        return st.builds(
            lambda r, more: [r, *(r | {c: v} for (c, _), v in zip(self._slopes, more, strict=True))],
            row,
            others,
        )

    def suspects(self) -> list[Rows]:
        """Examples worth trying first.

        The rows least and most in the class's favour, and steps between landmarks.
        """
        found: list[Rows] = []
        for row in [{c: d.landmarks[0] for c, d in self._domains.items()}, *self._extremes()]:
            found.append([row] * (1 + len(self._slopes)))
            for column, _ in self._slopes:
                steps = self._domains[column].ordered or sorted(self._domains[column].landmarks)
                for low, high in list(pairwise(steps))[:100]:
                    found.append(
                        [
                            row | {column: low},
                            *(row | {column: high if c == column else low} for c, _ in self._slopes),
                        ]
                    )
        return found

    def _extremes(self) -> list[dict[str, Any]]:
        """A score is a sum, so the worst row against one rival is the worst value of each column."""
        base = {column: domain.landmarks[0] for column, domain in self._domains.items()}
        rivals = [at for at in range(len(self._model.classes)) if at != self._class][:20]
        rows: list[dict[str, Any]] = [{} for _ in range(2 * len(rivals))]
        for column, domain in self._domains.items():
            varied = [base | {column: value} for value in domain.landmarks]
            joint = self._scored(varied, "joint", lambda scores: scores[[self._class, *rivals]]).T
            with np.errstate(invalid="ignore"):
                margins = np.nan_to_num(joint[:, :1] - joint[:, 1:])
            for row, best in zip(rows, [*margins.argmin(axis=0), *margins.argmax(axis=0)], strict=True):
                row[column] = domain.landmarks[best]
        return rows

    def _table(self, rows: Rows) -> pl.DataFrame:
        return pl.DataFrame(
            [
                pl.Series(name, [row[name] for row in rows], self._types.get(name), strict=False)
                for name in self._domains
            ]
        )

    def _scored(self, rows: Rows, output: Output, kept: Callable[[Floats], Floats]) -> Floats:
        """What is `kept` of the scores, with a column for each row. All classes' would be too many."""
        fitted = self._model._fitted
        table = open_for_scoring(fitted, self._table(rows))
        return np.hstack([*score_table(fitted, table, lambda scored: kept(scored.scores), output)])

    def _answers(self, rows: Rows) -> list[_Answer]:
        costs = self._model._fitted.costs
        scored = self._scored(rows, "posterior", lambda p: np.array([p[self._class], decide(p, costs)]))
        return [_Answer(chance, int(chosen)) for chance, chosen in scored.T.tolist()]

    def verify(self, rows: Rows) -> None:
        """Raise AssertionError, showing the rows, if they break the claim."""
        self._verify(rows, self._answers(rows))

    def broken_among(self, examples: Sequence[Rows]) -> Iterator[Rows]:
        """The examples that break the claim. All are scored at once."""
        answers = iter(self._answers([row for rows in examples for row in rows]))
        for rows in examples:
            try:
                self._verify(rows, [next(answers) for _ in rows])
            except AssertionError:
                yield rows

    def _verify(self, rows: Rows, answers: Sequence[_Answer]) -> None:
        claim, labels = self._expectation, self._model._fitted.classes.labels
        label, chances = labels[self._class], [answer.chance for answer in answers]

        def broken(reason: str, *shown: int) -> AssertionError:
            chance = pl.Series(f"P({label})", [float(f"{chances[at]:.9g}") for at in shown])
            table = self._table([rows[at] for at in shown])
            return AssertionError(f"{reason}\n{as_lines(pl.DataFrame([*table, chance]))}")

        if np.isnan(chances[0]):
            return  # No class can produce this row, so the claim is not about it.
        if claim.at_least is not None and chances[0] < claim.at_least - _ROUNDING:
            raise broken(f"P({label}) is below {claim.at_least:g} for this row", 0)
        if claim.at_most is not None and chances[0] > claim.at_most + _ROUNDING:
            raise broken(f"P({label}) is above {claim.at_most:g} for this row", 0)
        if claim.predicted is not None and (answers[0].chosen == self._class) != claim.predicted:
            raise broken(f"{labels[answers[0].chosen]} is predicted for this row", 0)
        for at, (column, sign) in enumerate(self._slopes, 1):
            order = self._domains[column].ordered
            low, high = sorted(
                (0, at), key=lambda n: order.index(rows[n][column]) if order else rows[n][column]
            )
            if sign * (chances[high] - chances[low]) < -_ROUNDING:
                raise broken(
                    f"P({label}) {'falls' if sign > 0 else 'rises'} as {column} rises between these rows",
                    low,
                    high,
                )

    def simplified(self, rows: Rows) -> Rows:
        """Rows that still break the claim, with every cell as simple as it can be."""
        varied = {column for column, _ in self._slopes}
        for column, domain in self._domains.items():
            if column not in varied and self.is_broken_by(
                simpler := [{**row, column: domain.landmarks[0]} for row in rows]
            ):
                rows = simpler
        return rows

    def is_broken_by(self, rows: Rows) -> bool:
        return any(self.broken_among([rows]))
