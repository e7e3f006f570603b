"""Scoring one record, for which making and reading a table would take nearly all the time.

Tables of levels and normal densities are scored here, from the Plan's own numbers. Other features go
through the one scoring driver, and so does the whole of a record with a cell that needs a closer look.
The law `records_match_batches` holds the two ways together.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.base import Input
from bayesdsl.columns.cell_formats import Locale, quantities_in
from bayesdsl.columns.numbers import numeric_markers
from bayesdsl.distributions.term_mixins import Axis, Parabola
from bayesdsl.distributions.term_protocols import Tabular
from bayesdsl.errors import DataError, did_you_mean, listed
from bayesdsl.io.column_reader import Reader
from bayesdsl.io.objects import column_of
from bayesdsl.io.table import AbsentColumnsError, Batch
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.plan import Factor, Label, Plan, posterior_of
from bayesdsl.model.scoring import Job, open_for_scoring, score_jobs, scoring_columns
from bayesdsl.model.training import reader_for
from bayesdsl.spec.definition import Spec

_NUMBERS = frozenset({float, int, np.float64, np.int64})
# Two equal values of one of these types are the same level, which is not so of timestamps or decimals.
_LEVELS = frozenset({str, bool, np.bool_, type(None), *_NUMBERS})
# For each column: the commonest levels that are found in advance, and other cells that are remembered.
_KNOWN, _REMEMBERED = 10_000, 4_096
_LONGEST_REMEMBERED = 200


class NotPlainError(Exception):
    """Only reading the record as a table can tell what a cell means, or what is wrong with it."""


def is_plain(wanted: Input, quantities: Mapping[str, Collection[str]]) -> bool:
    """Tell whether `Cells` can read a column, given what each numeric column held in training."""
    if wanted.derivation is not None:
        return False
    if wanted.accepts.kind == "numbers":
        is_number = "numbers" in quantities.get(wanted.column, ["numbers"])
        return is_number and wanted.accepts.domain in ("any", "positive")
    return wanted.accepts.kind in ("levels", "flags")


class Cells:
    """Makes a function for each column of a spec. It takes a cell, and may raise NotPlainError."""

    def __init__(self, spec: Spec) -> None:
        settings = spec.data.portable()
        self._reader = Reader(settings.missing, spec.case_sensitive)
        self._locale = Locale(settings.decimal, settings.date_order)

    def number_reader(
        self, wanted: Input, reach: tuple[float, float] = (-math.inf, math.inf), *, logarithmic: bool = False
    ) -> Callable[[Any], float]:
        """It gives the number or its logarithm, which must be within `reach`, and NaN for a missing one."""
        markers = frozenset(numeric_markers(self._reader.markers + wanted.markers))
        least = math.ulp(0) if wanted.accepts.domain == "positive" else -limits.NUMBER
        low, high = map(float, reach)

        def read(cell: Any) -> float:
            if cell is not None:
                if type(cell) not in _NUMBERS:
                    raise NotPlainError
                if least <= cell <= limits.NUMBER and (number := float(cell)) not in markers:
                    number = math.log(number) if logarithmic else number
                    if low <= number <= high:
                        return number
                if cell == cell and cell not in markers:
                    raise NotPlainError
            if wanted.refuse_missing:
                raise NotPlainError
            return math.nan

        return read

    def row_finder(self, wanted: Input, lookup: Tabular) -> Callable[[Any], int]:
        """It gives the cell's row in the lookup's table."""
        if wanted.accepts.kind == "numbers":
            return self._step_finder(wanted, lookup.edges(0) or ())
        return self._level_finder(wanted, lookup)

    def _step_finder(self, wanted: Input, edges: Sequence[float]) -> Callable[[Any], int]:
        read, missing = self.number_reader(wanted), len(edges) + 1

        def find(cell: Any) -> int:
            number = read(cell)
            return missing if math.isnan(number) else bisect_left(edges, number)

        return find

    def _level_finder(self, wanted: Input, lookup: Tabular) -> Callable[[Any], int]:
        """Each spelling is read as a column is, once."""
        known: dict[str, int] = {}
        if levels := list(lookup.landmarks(0, _KNOWN)):
            with suppress(NotPlainError):
                known = dict(zip(levels, self._rows(wanted, lookup, levels), strict=True))

        def read(cell: Any) -> int:
            return self._rows(wanted, lookup, [cell])[0]

        remembered = lru_cache(_REMEMBERED, typed=True)(read)

        def find(cell: Any) -> int:
            if type(cell) is str:
                if cell in known:
                    return known[cell]
                return remembered(cell) if len(cell) <= _LONGEST_REMEMBERED else read(cell)
            if type(cell) not in _LEVELS:
                raise NotPlainError
            return remembered(cell if cell == cell else None)

        return find

    def _rows(self, wanted: Input, lookup: Tabular, cells: list[Any]) -> list[int]:
        try:
            batch = Batch({wanted.column: column_of(cells).cells}, range(len(cells)), locale=self._locale)
            values = self._reader.read(wanted, batch)
        except (DataError, UnicodeError):
            raise NotPlainError from None
        rows = lookup.encode(values)
        if wanted.refuse_unseen and (unseen := lookup.unseen(values, rows)) is not None and unseen.any():
            raise NotPlainError
        found: list[int] = rows.tolist()
        return found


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
        normals, others, quantities = [], [], quantities_in(fitted.summary.formats)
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
