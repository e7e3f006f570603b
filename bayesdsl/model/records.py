"""Scoring one record, for which making and reading a table would take nearly all the time.

An `_Interpreter` scores the terms whose expression trees it knows, which are table lookups and parabolas,
straight from the record's Python values. Other features are scored as a table of one row. So is the whole
record if one of its cells needs parsing or may be invalid, or if reasons or points are wanted. To interpret
another node, write a subclass and list it in `_INTERPRETERS`.

The law `records_match_batches` checks that the two ways agree.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import ColumnInput, Values
from bayesdsl.columns.cell_formats import Locale, find_quantities
from bayesdsl.columns.expressions import UnaryFunction
from bayesdsl.columns.number_parser import find_numeric_markers
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.errors import DataError, did_you_mean, listed
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.objects import convert_to_column
from bayesdsl.io.table import AbsentColumnsError, Batch
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor, Label, Output, Plan, compute_posterior
from bayesdsl.model.reasons import ReasonFinder
from bayesdsl.model.scorecard import Points, build_scorecard
from bayesdsl.model.scoring import (
    ScoredBatch,
    ScoringJob,
    open_for_scoring,
    score_jobs,
    select_scoring_columns,
)
from bayesdsl.model.training import make_column_reader
from bayesdsl.spec.definition import Spec

_NUMBER_TYPES = frozenset({float, int, np.float64, np.int64})
# Two equal values of one of these types are the same level, which is not so of timestamps or decimals.
_LEVEL_TYPES = frozenset({str, bool, np.bool_, type(None), *_NUMBER_TYPES})
# For each column, this many of the commonest levels are looked up in advance.
_PRELOADED_LEVELS = 10_000
# The lookups of this many other cells are cached for each column, unless their text is over this length.
_CACHED_CELLS = 4_096
_MAX_CACHED_LENGTH = 200

# For each feature, the weighted rows of its table are cached up to this many numbers.
_CACHED_SCORES = 1 << 14
# This many of a model's scorecards are kept.
_CACHED_CARDS = 4

Record = Mapping[str, Any]


class Prediction(NamedTuple):
    """The result of `Model.predict_record`.

    Attributes:
        prediction: The predicted label. It is None if the model abstains, or no class can produce the record.
        probabilities: P(class | record), by label. Every value is None if no class can produce the record.
        reasons: The reasons that were asked for, the strongest first. Each is a pair of its words and its
            evidence in log-odds. There may be fewer than were asked for.
        points: The record's score on the scorecard, or None if none was asked for.
    """

    prediction: Label | None
    probabilities: dict[Label, float | None]
    reasons: tuple[tuple[str, float], ...] = ()
    points: float | None = None


class RecordScorer:
    """Scores one record at a time with a model. Threads may share one."""

    def __init__(self, fitted: FittedModel) -> None:
        self._fitted, self._plan = fitted, fitted.plan
        cell_readers = _CellReaders(fitted.spec, find_quantities(fitted.summary.formats))
        self._interpreters: list[_Interpreter] = []
        remaining = list(self._plan.active)
        for interpreter_type in _INTERPRETERS:
            interpreter = interpreter_type(cell_readers)
            declined = [factor for factor in remaining if not interpreter.accept(factor)]
            if len(declined) < len(remaining):
                self._interpreters.append(interpreter)
            remaining = declined
        self._uninterpreted = replace(self._plan, factors=tuple(remaining)) if remaining else None
        self._keys = frozenset(source.column for source in self._plan.sources)
        self._get_card = lru_cache(_CACHED_CARDS)(partial(build_scorecard, fitted))

    def predict(
        self, record: Record, finder: ReasonFinder | None = None, points: Points | None = None
    ) -> Prediction:
        """Return one record's prediction and class probabilities, any reasons of `finder`, and any points."""
        if not isinstance(record, Mapping):
            raise DataError(
                f"a record is a mapping from column names to values, not a {type(record).__name__}; "
                "pass a dict, or give a table to predict"
            )
        if finder is not None or points is not None:
            return self._predict_in_full(record, finder, points)
        joint = self._interpret(record)
        if joint is None:
            joint = self._score_as_table(self._plan, record)[0].scores[:, 0]
        return self._build_prediction(compute_posterior(joint[:, None]))

    def _predict_in_full(
        self, record: Record, finder: ReasonFinder | None, points: Points | None
    ) -> Prediction:
        """Score the record as a table of one row, so that it gets the reasons and points of a batch."""
        scored, reader = self._score_as_table(self._plan, record, "posterior")
        cells = [column[0] for column in finder.build_columns(scored, reader)] if finder else []
        reasons = tuple(pair for pair in zip(cells[::2], cells[1::2], strict=True) if pair[0] is not None)
        score = None if points is None else self._get_card(points).add_up(scored.encoded).item()
        return self._build_prediction(scored.scores)._replace(reasons=reasons, points=score)

    def _build_prediction(self, posterior: Floats) -> Prediction:
        classes = self._plan.classes
        probabilities, chosen = posterior[:, 0].tolist(), self._plan.predict_classes(posterior).item()
        if math.isnan(probabilities[0]):
            return Prediction(None, dict.fromkeys(classes))
        return Prediction(
            None if chosen < 0 else classes[chosen], dict(zip(classes, probabilities, strict=True))
        )

    def _interpret(self, record: Record) -> Floats | None:
        """Return the joint score of each class, up to an amount that all classes share.

        Return None if the whole record must be scored as a table, because a key is absent, a cell needs a
        closer look, or no class can produce it.
        """
        if not self._keys <= record.keys():
            return None
        parts: list[Floats] = []
        try:
            for interpreter in self._interpreters:
                parts += interpreter.score(record)
        except _NeedsTableError:
            return None
        if self._uninterpreted:
            parts.append(self._score_as_table(self._uninterpreted, record)[0].scores[:, 0])
        else:
            parts.append(self._plan.log_prior)
        joint: Floats = np.add.reduce(parts)
        return None if joint[joint.argmax()] == -math.inf else joint

    def _score_as_table(
        self, plan: Plan, record: Record, output: Output = "log_posterior"
    ) -> tuple[ScoredBatch, BatchReader]:
        """Score a record under `plan`, with every check and warning that a table gets.

        The plan has all of the model's factors, or only those that no interpreter accepted. The reader that
        read the record is returned too.
        """
        table = open_for_scoring(self._fitted, [record])
        reader = make_column_reader(self._fitted.spec, table)
        wanted = replace(
            select_scoring_columns(self._fitted), required=tuple(source.column for source in plan.sources)
        )
        try:
            (scored,) = score_jobs(
                [plan],
                reader,
                lambda doing: map(ScoringJob, table.batches(wanted, doing)),
                lambda _, results: results[0],
                output,
            )
        except AbsentColumnsError as error:
            raise DataError(_describe_absent_keys(error.columns, record, self._keys)) from None
        return scored, reader


def _describe_absent_keys(absent: Sequence[str], record: Record, needed: frozenset[str]) -> str:
    """Return the message for a record that lacks some of the `needed` keys, suggesting a misspelt one."""
    unused = [str(key) for key in record if key not in needed]
    advice = did_you_mean(absent[0], unused) or "give None for a value that is missing"
    return f"the record has no {'key' if len(absent) == 1 else 'keys'} {listed(absent)}; {advice}"


class _Interpreter(ABC):
    """Scores one record under all of a model's terms whose expression trees have one form."""

    def __init__(self, cell_readers: _CellReaders) -> None:
        self._cell_readers = cell_readers

    @abstractmethod
    def accept(self, factor: Factor) -> bool:
        """Add a factor to those scored here if its tree has this form and its cells can be read.

        Return whether it was added.
        """

    @abstractmethod
    def score(self, record: Record) -> list[Floats]:
        """Return arrays by class that add up to the factors' weighted scores and offsets.

        Raise _NeedsTableError if the record must be read as a table.
        """


class _Axis(NamedTuple):
    """One index of a table: its column, the function from a cell to the index, and its step in rows."""

    column: str
    find: Callable[[Any], int]
    stride: int


class _TableLookups(_Interpreter):
    """Interprets `TableLookup`, and caches the weighted rows that were used most recently."""

    def __init__(self, cell_readers: _CellReaders) -> None:
        super().__init__(cell_readers)
        self._tables: list[tuple[list[_Axis], Callable[[int], Floats]]] = []

    def accept(self, factor: Factor) -> bool:
        match factor.expression:
            case tree.TableLookup(indices, sizes, table), tree.IndexBelow(index, limit) if (
                index is indices[0]
            ):
                finders = [
                    finder for node in indices if (finder := self._cell_readers.make_index_finder(node))
                ]
            case _:
                return False
        if len(finders) < len(indices):
            return False
        axes = [_Axis(*finder, math.prod(sizes[position + 1 :])) for position, finder in enumerate(finders)]

        @lru_cache(max(16, _CACHED_SCORES // table.shape[1]))
        def weighted_row(row: int) -> Floats:
            scores: Floats = factor.weight * table.take(np.array([row]), axis=0)[0]
            has_evidence = row // axes[0].stride < limit
            return scores + factor.offsets if has_evidence and factor.offsets is not None else scores

        self._tables.append((axes, weighted_row))
        return True

    def score(self, record: Record) -> list[Floats]:
        parts = []
        for axes, weighted_row in self._tables:
            row = 0
            for column, find, stride in axes:
                row += find(record[column]) * stride
            parts.append(weighted_row(row))
        return parts


class _Parabolas(_Interpreter):
    """Interprets a `Parabola` in a column or in its logarithm, for all such terms in one NumPy expression.

    It adds up  weight × (peak - ((x - centre) × scale)²) + offsets  over the numbers that are present.
    """

    def __init__(self, cell_readers: _CellReaders) -> None:
        super().__init__(cell_readers)
        self._readers: list[tuple[str, Callable[[Any], float]]] = []
        # The peak, centre and scale of each term, with its weight and offsets worked in.
        self._weighted: list[tuple[Floats, Floats, Floats]] = []

    def accept(self, factor: Factor) -> bool:
        match factor.expression.scores:
            case tree.IfPresent(
                tree.InputColumn(column, wanted) as number,
                tree.Parabola(tree.Clip(x, low, high), peak, centre, scale),
            ) if x in (number, UnaryFunction("ln", number)) and self._cell_readers.can_read(wanted):
                self._readers.append(
                    (
                        column,
                        self._cell_readers.make_number_reader(wanted, (low, high), logarithmic=x != number),
                    )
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

    def score(self, record: Record) -> list[Floats]:
        peak, centre, scale = self._stacked
        numbers = [read(record[column]) for column, read in self._readers]
        z = (np.array(numbers)[:, None] - centre) * scale
        term_scores = peak - z * z
        if math.isnan(sum(numbers)):
            term_scores[np.isnan(term_scores)] = 0.0
        return [np.add.reduce(term_scores)]


_INTERPRETERS: Sequence[type[_Interpreter]] = (_TableLookups, _Parabolas)


class _NeedsTableError(Exception):
    """Only reading the record as a table can tell what a cell means, or what is wrong with it."""


class _CellReaders:
    """Makes, for each column of a spec, a function that reads one cell and may raise _NeedsTableError."""

    def __init__(self, spec: Spec, quantities: Mapping[str, Collection[str]]) -> None:
        """Prepare to read a spec's columns.

        `quantities` says what each numeric column held in training: numbers, dates or times.
        """
        self._quantities = quantities
        settings = spec.data.for_new_files()
        self._reader = BatchReader(settings.missing, spec.case_sensitive)
        self._locale = Locale(settings.decimal, settings.date_order)

    def can_read(self, column_input: ColumnInput) -> bool:
        """Tell whether a column's cells can be read one at a time."""
        if column_input.derivation is not None:
            return False
        if column_input.accepts.kind == "numbers":
            is_number = "numbers" in self._quantities.get(column_input.column, ["numbers"])
            return is_number and column_input.accepts.domain in ("any", "positive")
        return column_input.accepts.kind in ("levels", "flags")

    def make_number_reader(
        self,
        column_input: ColumnInput,
        bounds: tuple[float, float] = (-math.inf, math.inf),
        *,
        logarithmic: bool = False,
    ) -> Callable[[Any], float]:
        """Return a function from a cell to its number or that number's logarithm, or to NaN if it is missing.

        The function raises _NeedsTableError for any other cell, and for a result outside `bounds`.
        """
        markers = frozenset(find_numeric_markers(self._reader.markers + column_input.markers))
        least = math.ulp(0) if column_input.accepts.domain == "positive" else -limits.NUMBER
        low, high = map(float, bounds)

        def read(cell: Any) -> float:
            if cell is not None:
                if type(cell) not in _NUMBER_TYPES:
                    raise _NeedsTableError
                if least <= cell <= limits.NUMBER and (number := float(cell)) not in markers:
                    number = math.log(number) if logarithmic else number
                    if low <= number <= high:
                        return number
                # Only NaN differs from itself, and it is a missing value.
                if cell == cell and cell not in markers:
                    raise _NeedsTableError
            if column_input.refuse_missing:
                raise _NeedsTableError
            return math.nan

        return read

    def make_index_finder(self, index: tree.Index) -> tuple[str, Callable[[Any], int]] | None:
        """Return the column of an index and a function that evaluates it on a cell, or None if none can."""
        match index:
            case tree.BinIndex(tree.InputColumn(column, wanted), edges) if self.can_read(wanted):
                return column, self._make_bin_finder(wanted, edges)
            case tree.FlagIndex(wanted, values) if self.can_read(wanted):
                spellings = list(values or ("false", "true"))
                return wanted.column, self._make_level_finder(wanted, spellings, attrgetter("codes"))
            case tree.LevelIndex(wanted, known, find, frequency) if self.can_read(wanted):
                commonest = known.levels.gather(np.argsort(-frequency)[:_PRELOADED_LEVELS]).to_list()
                refused = len(known.levels) + 1 if wanted.refuse_unseen else None
                return wanted.column, self._make_level_finder(wanted, commonest, find, refused)
        return None

    def _make_bin_finder(self, column_input: ColumnInput, edges: Sequence[float]) -> Callable[[Any], int]:
        """Return a function from a cell to the index of its bin. Missing values follow the last bin."""
        read, missing_bin = self.make_number_reader(column_input), len(edges) + 1

        def find(cell: Any) -> int:
            number = read(cell)
            return missing_bin if math.isnan(number) else bisect_left(edges, number)

        return find

    def _make_level_finder(
        self,
        column_input: ColumnInput,
        expected: list[str],
        encode: Callable[[Any], Ints],
        refused: int | None = None,
    ) -> Callable[[Any], int]:
        """Return a function from a cell to its level's row in the lookup table.

        Each spelling is read as a column would be and then cached, and the `expected` ones are read in
        advance. `encode` turns Values into rows of the table. A cell that lands on the row `refused` raises
        _NeedsTableError.
        """

        def find_rows(cells: list[Any]) -> list[int]:
            rows: list[int] = encode(self._read_as_column(column_input, cells)).tolist()
            if refused in rows:
                raise _NeedsTableError
            return rows

        def read(cell: Any) -> int:
            return find_rows([cell])[0]

        known: dict[str, int] = {}
        if expected:
            with suppress(_NeedsTableError):
                known = dict(zip(expected, find_rows(expected), strict=True))
        read_cached = lru_cache(_CACHED_CELLS, typed=True)(read)

        def find(cell: Any) -> int:
            if type(cell) is str:
                if cell in known:
                    return known[cell]
                return read_cached(cell) if len(cell) <= _MAX_CACHED_LENGTH else read(cell)
            if type(cell) not in _LEVEL_TYPES:
                raise _NeedsTableError
            return read_cached(cell if cell == cell else None)

        return find

    def _read_as_column(self, column_input: ColumnInput, cells: list[Any]) -> Values:
        """Read some cells as a column of a table, and raise _NeedsTableError if any is invalid."""
        try:
            batch = Batch(
                {column_input.column: convert_to_column(cells).cells}, range(len(cells)), locale=self._locale
            )
            return self._reader.read(column_input, batch)
        except (DataError, UnicodeError):
            raise _NeedsTableError from None
