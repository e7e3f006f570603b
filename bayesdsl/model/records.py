"""Scoring one record, for which making and reading a table would take nearly all the time.

An `Interpreter` scores the terms whose expression trees it knows: so far, table lookups and parabolas. Other
features go through the one scoring driver, and so does the whole of a record with a cell that needs a closer
look. To interpret another node, write a subclass and list it in `_INTERPRETERS`.

The law `records_match_batches` holds the two ways together.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import Input, Values
from bayesdsl.columns.cell_formats import Locale, quantities_in
from bayesdsl.columns.expressions import Applied
from bayesdsl.columns.number_parser import numeric_markers
from bayesdsl.distributions import expression_tree as tree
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


class Cells:
    """Makes a function for each column of a spec. It takes a cell, and may raise NotPlainError."""

    def __init__(self, spec: Spec, quantities: Mapping[str, Collection[str]]) -> None:
        """`quantities` says what each numeric column held in training: numbers, dates or times."""
        self._quantities = quantities
        settings = spec.data.portable()
        self._reader = Reader(settings.missing, spec.case_sensitive)
        self._locale = Locale(settings.decimal, settings.date_order)

    def can_read(self, wanted: Input) -> bool:
        """Tell whether a column's cells can be read one at a time."""
        if wanted.derivation is not None:
            return False
        if wanted.accepts.kind == "numbers":
            is_number = "numbers" in self._quantities.get(wanted.column, ["numbers"])
            return is_number and wanted.accepts.domain in ("any", "positive")
        return wanted.accepts.kind in ("levels", "flags")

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

    def row_finder(self, index: tree.Index) -> tuple[str, Callable[[Any], int]] | None:
        """Return the column of an index and a function that evaluates it on a cell, or None if none can."""
        match index:
            case tree.BinIndex(tree.InputColumn(column, wanted), edges) if self.can_read(wanted):
                return column, self._step_finder(wanted, edges)
            case tree.FlagIndex(wanted, values) if self.can_read(wanted):
                spellings = list(values or ("false", "true"))
                return wanted.column, self._level_finder(wanted, spellings, attrgetter("codes"))
            case tree.LevelIndex(wanted, known, find, frequency) if self.can_read(wanted):
                commonest = known.levels.gather(np.argsort(-frequency)[:_KNOWN]).to_list()
                refused = len(known.levels) + 1 if wanted.refuse_unseen else None
                return wanted.column, self._level_finder(wanted, commonest, find, refused)
        return None

    def _step_finder(self, wanted: Input, edges: Sequence[float]) -> Callable[[Any], int]:
        read, missing = self.number_reader(wanted), len(edges) + 1

        def find(cell: Any) -> int:
            number = read(cell)
            return missing if math.isnan(number) else bisect_left(edges, number)

        return find

    def _level_finder(
        self, wanted: Input, expected: list[str], encode: Callable[[Any], Ints], refused: int | None = None
    ) -> Callable[[Any], int]:
        """Read each spelling once, as a column is read, and the `expected` ones in advance.

        `encode` turns Values into rows of the table. A cell that lands on the row `refused` is not plain.
        """

        def rows_of(cells: list[Any]) -> list[int]:
            rows: list[int] = encode(self._read(wanted, cells)).tolist()
            if refused in rows:
                raise NotPlainError
            return rows

        def read(cell: Any) -> int:
            return rows_of([cell])[0]

        known: dict[str, int] = {}
        if expected:
            with suppress(NotPlainError):
                known = dict(zip(expected, rows_of(expected), strict=True))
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

    def _read(self, wanted: Input, cells: list[Any]) -> Values:
        try:
            batch = Batch({wanted.column: column_of(cells).cells}, range(len(cells)), locale=self._locale)
            return self._reader.read(wanted, batch)
        except (DataError, UnicodeError):
            raise NotPlainError from None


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
        cells = Cells(fitted.spec, quantities_in(fitted.summary.formats))
        self._interpreters: list[Interpreter] = []
        others = list(self._plan.active)
        for kind in _INTERPRETERS:
            interpreter = kind(cells)
            left = [factor for factor in others if not interpreter.take(factor)]
            if len(left) < len(others):
                self._interpreters.append(interpreter)
            others = left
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
        parts: list[Floats] = []
        try:
            for interpreter in self._interpreters:
                parts += interpreter.scores(record)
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


class Interpreter(ABC):
    """Scores one record under all of a model's terms whose expression trees have one form."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells

    @abstractmethod
    def take(self, factor: Factor) -> bool:
        """Take a factor on if its tree has this form and its cells can be read, and tell whether it did."""

    @abstractmethod
    def scores(self, record: Record) -> list[Floats]:
        """Return arrays by class that add up to the factors' weighted scores and offsets.

        Raise NotPlainError if the record must be read as a table.
        """


class _Axis(NamedTuple):
    """One index of a table: its column, the function from a cell to the index, and its step in rows."""

    column: str
    find: Callable[[Any], int]
    stride: int


class _TableLookups(Interpreter):
    """Interprets `TableLookup`. The weighted rows that were used last are kept."""

    def __init__(self, cells: Cells) -> None:
        super().__init__(cells)
        self._tables: list[tuple[list[_Axis], Callable[[int], Floats]]] = []

    def take(self, factor: Factor) -> bool:
        match factor.expression:
            case tree.TableLookup(indices, sizes, table), tree.IndexBelow(index, limit) if (
                index is indices[0]
            ):
                finders = [finder for node in indices if (finder := self._cells.row_finder(node))]
            case _:
                return False
        if len(finders) < len(indices):
            return False
        axes = [_Axis(*finder, math.prod(sizes[position + 1 :])) for position, finder in enumerate(finders)]

        @lru_cache(max(16, _KEPT_SCORES // table.shape[1]))
        def weighted_row(row: int) -> Floats:
            scores: Floats = factor.weight * table.take(np.array([row]), axis=0)[0]
            has_evidence = row // axes[0].stride < limit
            return scores + factor.offsets if has_evidence and factor.offsets is not None else scores

        self._tables.append((axes, weighted_row))
        return True

    def scores(self, record: Record) -> list[Floats]:
        parts = []
        for axes, weighted_row in self._tables:
            row = 0
            for column, find, stride in axes:
                row += find(record[column]) * stride
            parts.append(weighted_row(row))
        return parts


class _Parabolas(Interpreter):
    """Interprets a `Parabola` in a column or in its logarithm, for all such terms in one NumPy expression.

    It adds up  weight × (peak - ((x - centre) × scale)²) + offsets  over the numbers that are present.
    """

    def __init__(self, cells: Cells) -> None:
        super().__init__(cells)
        self._readers: list[tuple[str, Callable[[Any], float]]] = []
        # The peak, centre and scale of each term, with its weight and offsets worked in.
        self._weighted: list[tuple[Floats, Floats, Floats]] = []

    def take(self, factor: Factor) -> bool:
        match factor.expression.scores:
            case tree.IfPresent(
                tree.InputColumn(column, wanted) as number,
                tree.Parabola(tree.Clip(x, low, high), peak, centre, scale),
            ) if x in (number, Applied("ln", number)) and self._cells.can_read(wanted):
                self._readers.append(
                    (column, self._cells.number_reader(wanted, (low, high), logarithmic=x != number))
                )
                offsets = 0.0 if factor.offsets is None else factor.offsets
                self._weighted.append(
                    (factor.weight * peak + offsets, centre, math.sqrt(factor.weight) * scale)
                )
                return True
        return False

    @cached_property
    def _stacked(self) -> tuple[Floats, ...]:
        """The peaks, centres and scales, each as terms by classes."""
        return tuple(map(np.array, zip(*self._weighted, strict=True)))

    def scores(self, record: Record) -> list[Floats]:
        peak, centre, scale = self._stacked
        numbers = [read(record[column]) for column, read in self._readers]
        z = (np.array(numbers)[:, None] - centre) * scale
        logs = peak - z * z
        if math.isnan(sum(numbers)):
            logs[np.isnan(logs)] = 0.0
        return [np.add.reduce(logs)]


_INTERPRETERS: Sequence[type[Interpreter]] = (_TableLookups, _Parabolas)
