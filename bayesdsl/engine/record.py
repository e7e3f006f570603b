"""Scoring one record, for which the fixed cost of making and reading a table would be nearly all the time.

Tables of levels and normal densities are scored here, from the Plan's own numbers. Other features go
through the one scoring driver, and so does the whole of a record with a cell that needs a closer look.
The law `records_match_batches` holds the two ways together.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayesdsl.arrays import Floats
from bayesdsl.engine.cells import Cells, NotPlainError, is_plain
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.scoring import Job, open_for_scoring, score_jobs, scoring_columns
from bayesdsl.engine.training import reader_for
from bayesdsl.errors import DataError, did_you_mean, listed
from bayesdsl.inputs.notation import quantities_in
from bayesdsl.tables.batch import AbsentColumnsError
from bayesdsl.terms.kernel import posterior_of
from bayesdsl.terms.plan import Factor, Label, Plan
from bayesdsl.terms.records import Axis, Parabola

Record = Mapping[str, Any]

# For each feature, the weighted rows of its table are kept up to this many numbers.
_KEPT_SCORES = 1 << 14


class Prediction(NamedTuple):
    """`prediction` is None if the model abstains. All is None if no class can produce the record."""

    prediction: Label | None
    probabilities: dict[Label, float | None]


class RecordScorer:
    """Threads may share one."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted, self._plan = fitted, fitted.plan
        cells, classes = Cells(fitted.spec), len(fitted.classes)
        self._tables: list[_Table] = []
        normals, others, quantities = [], [], quantities_in(fitted.summary.habits)
        for factor in self._plan.active:
            plain = all(is_plain(wanted, quantities) for wanted in factor.inputs)
            if plain and (axes := factor.term.axes()):
                self._tables.append(_Table(factor, axes, cells, classes))
            elif plain and (parabola := factor.term.parabola()):
                normals.append((factor, parabola))
            else:
                others.append(factor)
        self._normals = _Normals(normals, cells) if normals else None
        self._others = replace(self._plan, factors=tuple(others)) if others else None
        self._keys = frozenset(wanted.column for wanted in self._plan.sources)

    def predict(self, record: Record) -> Prediction:
        if not isinstance(record, Mapping):
            raise DataError(
                f"a record is a mapping from column names to values, not a {type(record).__name__}; "
                "pass a dict, or give a table to predict"
            )
        joint = self._quickly(record)
        if joint is None:
            joint = self._as_table(self._plan, record)
        posterior, classes = posterior_of(joint[:, None]), self._plan.classes
        chances, chosen = posterior[:, 0].tolist(), self._plan.predicted(posterior).item()
        if math.isnan(chances[0]):
            return Prediction(None, dict.fromkeys(classes))
        return Prediction(None if chosen < 0 else classes[chosen], dict(zip(classes, chances, strict=True)))

    def _quickly(self, record: Record) -> Floats | None:
        """Joint scores, up to an amount that all classes share; None if there may be something to report."""
        if not self._keys <= record.keys():
            return None
        try:
            parts = [table.scores(record) for table in self._tables]
            if self._normals:
                parts.append(self._normals.scores(record))
        except NotPlainError:
            return None
        parts.append(self._as_table(self._others, record) if self._others else self._plan.log_prior)
        joint: Floats = np.add.reduce(parts)
        return None if joint[joint.argmax()] == -math.inf else joint

    def _as_table(self, plan: Plan, record: Record) -> Floats:
        """The log-posteriors under some or all of the factors, with every check and warning of `predict`."""
        table = open_for_scoring(self._fitted, [record])
        wanted = replace(scoring_columns(self._fitted), required=tuple(own.column for own in plan.sources))
        try:
            (scores,) = score_jobs(
                [plan],
                reader_for(self._fitted.spec, table),
                lambda doing: map(Job, table.batches(wanted, doing)),
                lambda _, results: results[0].scores,
                "log_posterior",
            )
        except AbsentColumnsError as error:
            raise DataError(_absence(error.columns, record, self._keys)) from None
        return scores[:, 0]


def _absence(absent: Sequence[str], record: Record, read: frozenset[str]) -> str:
    spare = [str(key) for key in record if key not in read]
    advice = did_you_mean(absent[0], spare) or "give None for a value that is missing"
    return f"the record has no {'key' if len(absent) == 1 else 'keys'} {listed(absent)}; {advice}"


class _Table:
    """A feature whose scores are a row of a table."""

    def __init__(self, factor: Factor, axes: Sequence[Axis], cells: Cells, classes: int) -> None:
        self._factor = factor
        self._axes = [
            (wanted.column, cells.row_finder(wanted, axis.alone), axis.stride)
            for wanted, axis in zip(factor.inputs, axes, strict=True)
        ]
        self._row = lru_cache(max(16, _KEPT_SCORES // classes))(self._weighted_row)

    def scores(self, record: Record) -> Floats:
        row = 0
        for column, find, stride in self._axes:
            row += find(record[column]) * stride
        return self._row(row)

    def _weighted_row(self, row: int) -> Floats:
        factor, encoded = self._factor, np.array([row])
        scores: Floats = factor.weight * factor.term.log_likelihoods(encoded)[0]
        if factor.offsets is None:
            return scores
        return scores + factor.offsets * factor.term.evidence(encoded)


class _Normals:
    """The sum of  weight × (peak - ((u - centre) × scale)²) + offsets  over the numbers that are present."""

    def __init__(self, members: Sequence[tuple[Factor, Parabola]], cells: Cells) -> None:
        self._readers = [
            (wanted.column, cells.number_reader(wanted, own.reach, logarithmic=own.logarithmic))
            for factor, own in members
            for wanted in factor.inputs
        ]
        self._centre = np.array([own.centre for _, own in members])
        self._scale = np.array([math.sqrt(factor.weight) * own.scale for factor, own in members])
        self._peak = np.array([factor.weight * own.peak for factor, own in members])
        for peak, (factor, _) in zip(self._peak, members, strict=True):
            if factor.offsets is not None:
                peak += factor.offsets

    def scores(self, record: Record) -> Floats:
        numbers = [read(record[column]) for column, read in self._readers]
        z = (np.array(numbers)[:, None] - self._centre) * self._scale
        logs = self._peak - z * z
        if math.isnan(sum(numbers)):
            logs[np.isnan(logs)] = 0.0
        total: Floats = np.add.reduce(logs)
        return total
