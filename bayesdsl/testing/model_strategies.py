"""Drawing rows from what a trained model knows: its levels, words, ranges and bin edges."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, zip_longest
from random import Random
from typing import Any

import numpy as np
import polars as pl
from hypothesis import assume
from hypothesis import strategies as st

from bayesdsl._utils.progress import listening
from bayesdsl.columns.base import Input, sources_of
from bayesdsl.columns.cell_formats import FormatField, find_formats, quantities_in
from bayesdsl.columns.expressions import DAY
from bayesdsl.columns.spelling import strings
from bayesdsl.distributions.statistics.counts import POOLED, is_hash
from bayesdsl.errors import DataError, SpecError, collected_warnings, listed
from bayesdsl.io.table import Wanted, lists_among, numeric_columns
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.plan import Plan
from bayesdsl.model.scoring import Job, open_for_scoring, score
from bayesdsl.model.summary import ColumnProfile, Span
from bayesdsl.model.training import reader_for
from bayesdsl.testing.column_strategies import elements, integers
from bayesdsl.verify.domains import UNSEEN_LEVEL, Use, known_levels, number_levels

_UNSEEN_WORD = "unseenword"
_GRID = 99
_COMMON_WORDS = 40
_MOST_WORDS = 8
_LONGEST_TEXT = 10_000
# What stands in for a range that the model did not keep. The dates are those of 2000 to 2029.
_USUAL_SPANS = {"numbers": (0.0, 100.0), "dates": (10_957 * DAY, 21_914 * DAY), "times": (0.0, DAY - 1)}


@dataclass(frozen=True)
class ColumnCells:
    """The cells to draw in one column. The first of the `usual` ones is the column's plain cell."""

    dtype: Any
    usual: Sequence[Any]
    # The ends of a range, and both sides of each bin edge.
    boundaries: Sequence[Any] = ()
    # Gaps, unseen levels and numbers outside the range.
    unusual: Sequence[Any] = ()
    # The words of a text or the elements of a list, commonest first, and what joins them in a text.
    words: Sequence[str] = ()
    separator: str | None = None

    @cached_property
    def every_cell(self) -> list[Any]:
        return [*self.usual, *self.boundaries, *self.unusual]

    def strategy(self) -> st.SearchStrategy[Any]:
        """Return a strategy that mostly draws what the model knows, and shrinks to the plain cell."""
        usual = elements(self.usual)
        varied = elements(self.boundaries) if self.boundaries else usual
        if self.words:
            word = elements(self.words[:_COMMON_WORDS]) | elements(self.words)
            words = st.lists(word, min_size=1, max_size=_MOST_WORDS)
            varied = words.map(lambda drawn: _join(drawn, self.separator))
        unusual = elements(self.unusual) if self.unusual else usual
        return st.sampled_from([usual, usual, varied, usual, varied, varied, unusual]).flatmap(lambda s: s)


def find_cells(fitted: Fitted) -> dict[str, ColumnCells]:
    """Return the cells for each column that the model's features read, directly or through derived ones."""
    readers: dict[str, _Readers] = {}
    for factor in fitted.plan.factors:
        for index, wanted in enumerate(factor.inputs):
            for source in sources_of([wanted]):
                column = readers.setdefault(source.column, _Readers(fitted, source.column, [], []))
                column.inputs.append(source)
                if wanted.derivation is None:
                    column.uses.append(Use(factor, index))
    return {name: column.cells() for name, column in readers.items()}


@dataclass(frozen=True)
class _Readers:
    """A column with the features that `uses` lists, and the `inputs` of those and of derived columns."""

    fitted: Fitted
    name: str
    inputs: list[Input]
    uses: list[Use]

    @property
    def profile(self) -> ColumnProfile:
        # A model of an earlier format has no profiles, so its numbers may have fractions.
        return self.fitted.summary.profiles.get(self.name, ColumnProfile(fractional=True))

    def cells(self) -> ColumnCells:
        kinds = {wanted.accepts.kind for wanted in self.inputs}
        levels = self.levels()
        if kinds & {"levels", "flags"} and (levels or "numbers" not in kinds):
            return self.level_cells(levels, numeric="numbers" in kinds)
        return self.number_cells() if "numbers" in kinds else self.word_cells()

    def uses_of(self, *kinds: str) -> list[Use]:
        return [use for use in self.uses if use.wanted.accepts.kind in kinds]

    def gaps(self) -> list[Any]:
        return [] if any(wanted.refuse_missing for wanted in self.inputs) else [None]

    def levels(self) -> list[str]:
        return _spelled(level for use in self.uses_of("levels", "flags") for level in known_levels(use))

    def level_cells(self, levels: list[str], *, numeric: bool) -> ColumnCells:
        dtype = self.profile.dtype or _infer_type(levels)
        if not (usual := _parse(levels, dtype)):
            dtype, usual = pl.String(), levels
        closed = self.uses_of("flags") or any(wanted.refuse_unseen for wanted in self.inputs)
        unseen = [] if closed else _unseen_levels(levels, dtype)
        boundaries: Sequence[Any] = ()
        if numeric and not closed:
            numbers = self.number_cells(dtype)
            boundaries, unseen = [*numbers.boundaries, *numbers.usual], list(filter(None, numbers.unusual))
        unusual = [*self.gaps(), *unseen]
        return ColumnCells(dtype, usual or unusual or [None], boundaries, unusual)

    def word_cells(self) -> ColumnCells:
        bags = sorted(self.uses_of("text", "lists"), key=lambda use: use.wanted.accepts.cost)
        # The readers take turns, so that the commonest words of each come early.
        turns = zip_longest(*map(known_levels, bags))
        words = _spelled(word for word in chain.from_iterable(turns) if word is not None) or [_UNSEEN_WORD]
        lists = [wanted.accepts for wanted in self.inputs if wanted.accepts.kind == "lists"]
        separator = lists[0].separator if lists else " "
        usual = [_join([word], separator) for word in words[:_COMMON_WORDS]]
        unusual = [_join(some, separator) for some in ([_UNSEEN_WORD], [words[0], _UNSEEN_WORD])]
        if self.gaps():
            unusual = [None, _join([], separator), *unusual]
        if separator is None:
            return ColumnCells(pl.List(pl.String), usual, (), unusual, words)
        if lengths := self.profile.lengths:
            text = (separator.join(words[:_COMMON_WORDS]) + separator) * _LONGEST_TEXT
            sizes = np.linspace(lengths[0], lengths[1] + 1, 20).clip(1, _LONGEST_TEXT).astype(int)
            usual += [text[:size] for size in sizes]
        return ColumnCells(pl.String, usual, (), unusual, words, separator)

    def quantity(self) -> str:
        """Return whether the column holds "numbers", "dates" or "times"."""
        recorded = quantities_in(self.fitted.summary.formats).get(self.name)
        if recorded:
            return min(recorded)
        if any(use.observed.dates for use in self.uses):
            return "dates"
        if not any(wanted.accepts.domain == "time" for wanted in self.inputs):
            return "numbers"
        span = self.profile.span
        within_a_day = span is not None and 0 <= span[0] <= span[1] < DAY
        return "times" if within_a_day and self.profile.dtype not in (pl.Date, pl.Datetime) else "dates"

    def span(self) -> Span:
        """Return the range of training or, where none was kept, one that reaches every bin."""
        observed = [use.observed for use in self.uses_of("numbers")]
        kept = [seen.span for seen in observed if seen.span and not seen.assumed]
        kept += [self.profile.span] if self.profile.span else []
        spans = kept or [seen.span for seen in observed if seen.span] or [_USUAL_SPANS[self.quantity()]]
        return min(low for low, _ in spans), max(high for _, high in spans)

    def number_type(self) -> pl.DataType:
        """Return the type of training or, for a text file, the plainest one that holds its values."""
        quantity, (low, high) = self.quantity(), self.span()
        if self.profile.dtype is not None:
            return self.profile.dtype
        if quantity == "dates":
            timed = low % DAY or high % DAY or (self.profile.span is None and not self.uses)
            return pl.Datetime() if timed else pl.Date()
        if quantity == "times":
            return pl.Time() if 0 <= low <= high < DAY else pl.Duration()
        counts = any(wanted.accepts.domain == "count" for wanted in self.inputs)
        whole = (counts or not self.profile.fractional) and max(-low, high) < 2**53
        return pl.Int64() if whole else pl.Float64()

    def number_cells(self, dtype: pl.DataType | None = None) -> ColumnCells:
        dtype, (low, high) = dtype or self.number_type(), self.span()
        domains = {wanted.accepts.domain for wanted in self.inputs}
        # The least difference between two cells, or 0 if they may have any fraction.
        step = 0.0 if self.profile.fractional else 1.0
        if dtype == pl.Date:
            step = DAY
        elif dtype.is_integer() or "count" in domains or self.quantity() != "numbers":
            step = 1.0
        width = high - low or abs(high) or 1.0
        # Many columns are skewed, with most of their values near the low end.
        shares = [0.5, *np.linspace(0, 1, _GRID - 20), *np.geomspace(1e-4, 0.1, 19)]
        inside = [low + share * (high - low) for share in map(float, shares)]
        digits = 3 - math.floor(math.log10(width))
        inside = [step * round(x / step) if step else min(max(round(x, digits), low), high) for x in inside]
        boundaries = [low, high]
        for edge in (edge for use in self.uses_of("numbers") for edge in use.edges or ()):
            below = step * math.floor(edge / step) if step else edge
            boundaries += [below, below + step if step else _next_above(edge, dtype)]
        margin = max(step, step * round(width / 20 / step)) if step else width / 20
        outside = [low - margin, high + margin, *([low - step, high + step] if step else [])]

        def cells(numbers: list[float]) -> list[Any]:
            if domains & {"positive", "count", "amount"}:
                numbers = [x for x in numbers if x > 0 or (x == 0 and "positive" not in domains)]
            numbers = list(dict.fromkeys(step * round(x / step) if step else x for x in numbers))
            return self.write(numbers) if dtype == pl.String else _convert(numbers, dtype)

        usual = cells(inside) or cells([high + margin, 1.0])
        return ColumnCells(dtype, usual, cells(boundaries), [*self.gaps(), *cells(outside)])

    def write(self, numbers: list[float]) -> list[str]:
        """Spell numbers for a column that training had as text, so that no cell can be read in two ways."""
        if self.quantity() == "dates":
            return [str(x).removesuffix(" 00:00:00") for x in _convert(numbers, pl.Datetime())]
        if self.quantity() == "times":
            clocks = [("-" * (x < 0), *divmod(int(abs(x)), 3600)) for x in numbers]
            return [f"{sign}{hours:02}:{rest // 60:02}:{rest % 60:02}" for sign, hours, rest in clocks]
        marks = find_formats(self.fitted.summary.formats, self.name, FormatField.DECIMAL)
        mark = self.fitted.spec.data.decimal or max(marks or {"."})
        cells = [repr(x).removesuffix(".0") for x in numbers]
        # Three decimals could be taken for a group of thousands.
        return [(cell + "0" * (cell[-4:-3] == "." and "e" not in cell)).replace(".", mark) for cell in cells]


def _join(words: Sequence[str], separator: str | None) -> Any:
    return list(words) if separator is None else separator.join(words)


def _spelled(items: Iterable[str]) -> list[str]:
    """Return the distinct items, without those that a stored model knows only by a hash or as a pool."""
    distinct = strings(item for item in dict.fromkeys(items) if item != POOLED)
    return distinct.filter(~is_hash(distinct)).to_list()


def _next_above(number: float, dtype: pl.DataType) -> float:
    if dtype == pl.Float32:
        return float(np.nextafter(np.float32(number), np.float32(np.inf)))
    return math.nextafter(number, math.inf)


def _infer_type(levels: list[str]) -> pl.DataType:
    """Return the type of levels from a text file: flags or whole numbers if all are spelled so, or text."""
    if levels and {level.lower() for level in levels} <= {"true", "false"}:
        return pl.Boolean()
    respelled = strings(levels).cast(pl.Int64, strict=False).cast(pl.String)
    return pl.Int64() if levels and respelled.to_list() == levels else pl.String()


def _parse(levels: list[str], dtype: pl.DataType) -> list[Any]:
    """Return those of the levels that a column of this type can hold."""
    if dtype == pl.String or not levels:
        return levels
    if dtype.is_integer():
        # A float would round a long identifier.
        exact = strings(levels).cast(dtype, strict=False)
        if not exact.has_nulls():
            return exact.to_list()
    return _convert([x for x in number_levels(levels).tolist() if not math.isnan(x)], dtype)


def _unseen_levels(levels: list[str], dtype: pl.DataType) -> list[Any]:
    if dtype == pl.String:
        return [UNSEEN_LEVEL]
    if dtype == pl.Boolean:
        return [flag for flag in (False, True) if flag not in _parse(levels, dtype)]
    greatest = float(np.fmax.reduce(number_levels(levels), initial=0))
    return _convert([greatest + (DAY if dtype == pl.Date else 1)], dtype)


def _convert(numbers: list[float], dtype: pl.DataType) -> list[Any]:
    """Return the numbers that this type can hold as its cells. For dates and times they are seconds."""
    values = pl.Series(numbers, dtype=pl.Float64)
    if dtype == pl.Date:
        values = (values // DAY).cast(pl.Int32, strict=False)
    elif dtype == pl.Time:
        values = (values.filter((values >= 0) & (values < DAY)) * 1e9).round().cast(pl.Int64)
    elif dtype.is_temporal():
        values = (values * 1e6).round().cast(pl.Int64, strict=False)
    cells = values.cast(dtype, strict=False).drop_nulls()
    if dtype in (pl.Date, pl.Datetime):
        # Python has no other years, and 9999-12-31 is a common stand-in for "never".
        cells = cells.filter(cells.dt.year().is_between(1, 9999))
    return cells.to_list()


Row = dict[str, Any]

# Hypothesis has a budget for each example, so it chooses at most so many cells of a row one by one.
_CHOSEN_CELLS = 60
_PLAIN_ROW_TRIES = 500


class ModelRows:
    """Draws rows for one model. `overrides` has a strategy for some of its columns."""

    def __init__(self, fitted: Fitted, overrides: Mapping[str, st.SearchStrategy[Any]]) -> None:
        self._fitted = fitted
        self._columns = find_cells(fitted)
        self._overrides = {name: cells for name, cells in overrides.items() if name in self._columns}
        self._free = [name for name in self._columns if name not in overrides]
        # A feature of weight 0 scores nothing, but training still reads its columns.
        self._plan = replace(fitted.plan, factors=tuple(replace(f, weight=1.0) for f in fitted.plan.factors))
        self._plain = self._find_plain_row()

    def strategy(self) -> st.SearchStrategy[Row]:
        """Return a strategy for rows, which `table` then makes acceptable."""
        cells = {name: self._columns[name].strategy() for name in self._free}
        if len(cells) <= _CHOSEN_CELLS:
            free = st.tuples(*cells.values()).map(lambda row: dict(zip(cells, row, strict=True)))
        else:
            change = elements(self._free).flatmap(lambda name: st.tuples(st.just(name), cells[name]))
            changes = st.lists(change, max_size=_CHOSEN_CELLS // 3).map(dict)
            free = st.builds(dict.__or__, integers(0, 9999).map(self._seeded_row), changes)
        return st.builds(dict.__or__, free, st.fixed_dictionaries(self._overrides))

    def table(self, rows: Sequence[Row]) -> pl.DataFrame:
        """Return the rows as a table, with plain cells in place of any that the model refuses."""
        if self._accepts(self._plan, table := self._frame(rows)):
            return table
        kept: list[Row] = []
        for row in rows:
            if (mended := self._mend(kept, row)) is not None:
                kept.append(mended)
        assume(kept)
        return self._frame(kept)

    def _mend(self, earlier: list[Row], row: Row) -> Row | None:
        """Return the row as the model accepts it after the earlier ones, or None if it cannot."""
        while refusing := self._refusing(self._frame([*earlier, row])):
            changed = [name for name in self._blamed(refusing) if row[name] != self._plain[name]]
            if not changed:
                # An override may make a cell invalid on purpose.
                forced = all(any(w.column in self._overrides for w in plan.inputs) for plan in refusing)
                return row if forced else None
            row = row | {name: self._plain[name] for name in changed}
        return row

    def _find_plain_row(self) -> Row:
        """Return the first cell of each column, or others where the model refuses those together."""
        row, random = {name: cells.usual[0] for name, cells in self._columns.items()}, Random(0)
        for _ in range(_PLAIN_ROW_TRIES):
            table = self._frame([row], overridden=False)
            refusing = [] if self._accepts(self._plan, table) else self._refusing(table)
            # Whether a feature accepts a row cannot be told before the overrides are drawn.
            refusing = [p for p in refusing if not any(w.column in self._overrides for w in p.sources)]
            if not refusing:
                return row
            blamed = self._blamed(refusing)
            name = random.choice(blamed)
            row[name] = random.choice(self._columns[name].every_cell)
        raise SpecError(
            f"found no values of {listed(blamed)} that the model accepts; give some with overrides"
        )

    def _seeded_row(self, seed: int) -> Row:
        """Return the plain row for the seed 0, and any cells of the columns for another."""
        random = Random(seed)
        return {
            name: random.choice(self._columns[name].every_cell) if seed else self._plain[name]
            for name in self._free
        }

    def _frame(self, rows: Sequence[Row], *, overridden: bool = True) -> pl.DataFrame:
        inferred = self._overrides if overridden else ()
        return pl.DataFrame(
            [
                pl.Series(
                    name, [row[name] for row in rows], None if name in inferred else cells.dtype, strict=False
                )
                for name, cells in self._columns.items()
            ]
        )

    @cached_property
    def _feature_plans(self) -> list[Plan]:
        return [replace(self._plan, factors=(factor,)) for factor in self._plan.factors]

    def _refusing(self, table: pl.DataFrame) -> list[Plan]:
        """Return a plan for each feature that refuses the table."""
        return [plan for plan in self._feature_plans if not self._accepts(plan, table)]

    def _blamed(self, plans: Sequence[Plan]) -> list[str]:
        """Return the columns that the plans read, apart from the overridden ones."""
        names = dict.fromkeys(wanted.column for plan in plans for wanted in plan.sources)
        return [name for name in names if name not in self._overrides]

    def _accepts(self, plan: Plan, frame: pl.DataFrame) -> bool:
        columns = tuple(source.column for source in plan.sources)
        wanted = Wanted(columns, lists=lists_among(plan.sources), numeric=numeric_columns(plan.sources))
        try:
            with collected_warnings(), listening(None):
                table = open_for_scoring(self._fitted, frame)
                reader = reader_for(self._fitted.spec, table)
                for batch in table.batches(wanted):
                    score([plan], reader, Job(batch), "joint")
        except DataError:
            return False
        return True
