"""Searching for a row, or a pair of rows, that breaks a user's claim about a trained model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from hypothesis import strategies as st

from bayesdsl.errors import SpecError, did_you_mean, listed, quoted
from bayesdsl.model import Model
from bayesdsl.spec.expectation import Expectation, Within
from bayesdsl.verify.display import as_lines
from bayesdsl.verify.domains import Domain, domain_of

Rows = Sequence[Mapping[str, Any]]

# A probability may miss its bound by this much through rounding alone.
_ROUNDING = 1e-9


class Claim:
    """One expectation about one model, ready to be searched."""

    def __init__(self, model: Model, expectation: Expectation) -> None:
        self._model, self._expectation, fitted = model, expectation, model._fitted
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
            table = self._table([base | {column: value} for value in domain.landmarks])
            joint = self._model.predict_joint_log_proba(table).to_numpy()
            with np.errstate(invalid="ignore"):
                margins = np.nan_to_num(joint[:, [self._class]] - joint[:, rivals])
            for row, best in zip(rows, [*margins.argmin(axis=0), *margins.argmax(axis=0)], strict=True):
                row[column] = domain.landmarks[best]
        return rows

    def _table(self, rows: Rows) -> pl.DataFrame:
        return pl.DataFrame(
            [pl.Series(name, [row[name] for row in rows], strict=False) for name in self._domains]
        )

    def verify(self, rows: Rows) -> None:
        """Raise AssertionError, showing the rows, if they break the claim."""
        claim, label = self._expectation, self._model.classes[self._class]
        table = self._table(rows)
        chances = self._model.predict_proba(table).to_series(self._class).to_list()

        def broken(reason: str, *shown: int) -> AssertionError:
            chance = pl.Series(
                f"P({label})", [None if chances[at] is None else float(f"{chances[at]:.9g}") for at in shown]
            )
            return AssertionError(f"{reason}\n{as_lines(pl.DataFrame([*table[list(shown)], chance]))}")

        if chances[0] is None:
            return  # No class can produce this row, so the claim is not about it.
        if claim.at_least is not None and chances[0] < claim.at_least - _ROUNDING:
            raise broken(f"P({label}) is below {claim.at_least:g} for this row", 0)
        if claim.at_most is not None and chances[0] > claim.at_most + _ROUNDING:
            raise broken(f"P({label}) is above {claim.at_most:g} for this row", 0)
        if (
            claim.predicted is not None
            and ((chosen := self._model.predict(table)[0]) == label) != claim.predicted
        ):
            raise broken(f"{chosen} is predicted for this row", 0)
        for at, (column, sign) in enumerate(self._slopes, 1):
            order = self._domains[column].ordered
            low, high = sorted(
                (0, at), key=lambda n: order.index(rows[n][column]) if order else rows[n][column]
            )
            if chances[at] is not None and sign * (chances[high] - chances[low]) < -_ROUNDING:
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
        try:
            self.verify(rows)
        except AssertionError:
            return True
        return False
