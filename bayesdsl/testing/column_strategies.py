"""Strategies for the cells of one column, invented from what the spec's features accept.

Hypothesis mixes the literals of whichever modules are imported into the integers and floats that it draws,
and has no setting against that, so one seed could give different tables. It leaves out integers below 100,
so `integers`, `floats` and `elements` are built from those, and everything else from them.
"""

from __future__ import annotations

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

import polars as pl
from hypothesis import strategies as st

from bayesdsl import limits
from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.expressions import SECONDS_PER_DAY
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.testing.reference.cells import ReferenceReader
from bayesdsl.verify.domains import parse_levels_as_numbers

Element = TypeVar("Element")

# A large integer is drawn as digits in this base.
_BASE = 100
_FLOAT_STEPS = _BASE**3 - 1

# The first few levels and words are simple. The rest try case, spaces, Unicode forms, scripts and quoting.
_LEVELS = ("a", "b", "c", "A", " b ", "1", "1.0", "01", "NA", "é", "e\u0301", "서울", "it's", '"q\\', "--")
_WORDS = (
    *("a", "b", "c", "the", "A", "x1", "_", "it's", "42"),
    *("É", "e\u0301", "좋은", "영화", "हिन्दी", "中文", "🙂", "\\", "--"),
)
_WORD_SEPARATORS = (" ", " ", ", ", "\n", "\u00a0", "")
# Levels and words that only a table to predict may have.
_UNSEEN = ("new", "새로운")


@dataclass(frozen=True)
class ColumnStrategy:
    """One way to fill a column: its Polars type, or None to infer one, and a strategy for each cell."""

    dtype: Any
    cells: st.SearchStrategy[Any]


def list_column_strategies(
    inputs: Sequence[ColumnInput], reader: ReferenceReader, training: bool, *, dates: bool | None = False
) -> list[ColumnStrategy]:
    """Return the ways to fill a column that satisfy every feature that reads it. A table uses one of them.

    `inputs` says how each feature reads the column. Unless the table is for `training`, it may have unseen
    values. Where either plain numbers or dates would do, `dates` says which to give, and None gives both.
    """
    allows_missing = not any(column_input.refuse_missing for column_input in inputs)
    if not allows_missing:
        reader = reader.with_markers(marker for column_input in inputs for marker in column_input.markers)
    as_numbers, as_flags, as_levels, as_text, as_lists = (
        [column_input.accepts for column_input in inputs if column_input.accepts.kind == kind]
        for kind in ("numbers", "flags", "levels", "text", "lists")
    )
    domains: set[str] = {accepts.domain for accepts in as_numbers}
    # The lists of declared values outside which a feature refuses a cell.
    closed_lists = [
        column_input.accepts.declared
        for column_input in inputs
        if column_input.refuse_unseen and column_input.accepts.declared
    ]
    if any(column_input.accepts.kind == "arrays" for column_input in inputs):
        return _list_array_strategies(reader, allows_missing=allows_missing)
    if "time" in domains:
        choices = _list_time_strategies()
    elif len(as_lists) == len(inputs):
        choices = _list_element_strategies({accepts.separator for accepts in as_lists}, training)
    elif closed_lists or (as_flags and (as_flags[0].declared or len(inputs) > 1)):
        digits = ("1",) if "positive" in domains else ("0", "1")
        values = closed_lists[0] if closed_lists else as_flags[0].declared or digits
        choices = [ColumnStrategy(pl.String, non_missing_elements(values, reader))]
    elif as_flags:
        spellings = ["no", "yes", "N", "y", "FALSE", " True ", "t", "0", "1.0"]
        choices = [
            ColumnStrategy(pl.Boolean, st.booleans()),
            ColumnStrategy(pl.Int64, st.sampled_from([0, 1])),
            ColumnStrategy(pl.String, non_missing_elements(spellings, reader)),
        ]
    elif as_numbers:
        thresholds = [threshold for accepts in as_numbers for threshold in accepts.thresholds[:8]]
        choices = _list_number_strategies(domains, thresholds, whole=bool(as_levels or as_text or as_lists))
        # Thresholds for plain numbers would put all dates, which are about 1e9 seconds, on one side.
        suits_dates = domains <= {"any", "positive"} and all(1e8 < x < 1e10 for x in thresholds)
        if suits_dates and len(as_numbers) == len(inputs) and dates is not False:
            of_dates = [ColumnStrategy(pl.Date, _dates(2000, 2030))]
            # Dates get a quarter of the draws, however many ways there are to draw plain numbers.
            choices = of_dates if dates else choices + of_dates * max(1, len(choices) // 3)
    elif as_levels:
        declared = as_levels[0].declared
        unseen = [] if training or any(column_input.refuse_unseen for column_input in inputs) else _UNSEEN
        levels = [*declared[:12], "other"] if declared else _LEVELS
        choices = [
            ColumnStrategy(dtype, non_missing_elements([*seen, *unseen], reader))
            for dtype, seen in ((pl.String, levels[:3]), (pl.String, levels), (pl.Categorical, levels))
        ]
        if not declared and len(inputs) == 1:
            choices.append(ColumnStrategy(pl.Int64, st.integers(0, 3)))
    else:
        choices = _list_text_strategies([word for accepts in as_text for word in accepts.words[:3]], training)
    if not allows_missing:
        read = reader.number if as_numbers else reader.read_level
        return [
            ColumnStrategy(choice.dtype, choice.cells.filter(lambda cell: read(cell) is not None))
            for choice in choices
        ]
    with_missing = (
        ColumnStrategy(choice.dtype, choice.cells | _missing_cells(choice.dtype)) for choice in choices
    )
    return [*choices, *with_missing]


def _list_number_strategies(
    domains: set[str], thresholds: Sequence[float], *, whole: bool
) -> list[ColumnStrategy]:
    """Return ways to fill a column with numbers that lie in all the domains, such as "positive" or "count".

    Some are on or beside the `thresholds`. A column that is also read as text needs `whole` numbers.
    """
    positive = "positive" in domains
    lowest = 1 if positive else 0
    small = ColumnStrategy(pl.Int64, st.integers(lowest, 9))
    if "count" in domains or whole:
        return [
            small,
            ColumnStrategy(pl.Int64, st.integers(lowest, 1)),
            ColumnStrategy(pl.Int64, integers(lowest, 999) | integers(lowest, 10**12)),
        ]
    if "amount" in domains:
        amounts = st.sampled_from([float(lowest), 0.1, 2.5, 1e-9, 1e15, 1e100])
        return [small, ColumnStrategy(pl.Int64, st.just(lowest)), ColumnStrategy(pl.Float64, amounts)]
    extremes = [1e100, 1e-100, 1e-300, 5e-324, 1e15, 0.1]
    not_positive = [] if positive else [0.0, -0.0, -1e100, -1.0]
    near_thresholds = [
        x
        for threshold in thresholds
        for x in (threshold, math.nextafter(threshold, 0), threshold + 1, threshold - 1)
        if abs(x) <= 1e100 and (x > 0 or not positive)
    ]
    quarters = integers(lowest, 400).map(lambda n: n / 4)
    moderate = floats(1e-3 if positive else 0.0, 1e3)
    powers = _signed(integers(0, 99))
    any_size = st.builds(lambda digits, power: digits * 10.0**power, floats(1.0, 9.9), powers)
    if not positive:
        quarters, moderate, any_size = _signed(quarters), _signed(moderate), _signed(any_size)
    return [
        small,
        ColumnStrategy(pl.Float64, quarters | elements(near_thresholds or [1.0])),
        ColumnStrategy(pl.Float64, moderate),
        # A constant, a small spread around a large mean, and tiny numbers all strain a variance.
        ColumnStrategy(pl.Float64, st.just(5.0)),
        ColumnStrategy(pl.Float64, integers(0, 999).map(lambda n: 1.7e9 + n)),
        ColumnStrategy(pl.Float64, st.integers(1, 9).map(lambda n: n * 1e-30)),
        ColumnStrategy(pl.Float64, st.sampled_from([1.0, *extremes, *not_positive]) | any_size),
    ]


def _list_array_strategies(reader: ReferenceReader, *, allows_missing: bool) -> list[ColumnStrategy]:
    """Return ways to fill a column with short arrays of numbers, and perhaps with gaps and missing arrays."""
    numbers = [choice.cells.map(float) for choice in _list_number_strategies({"any"}, (), whole=False)]
    if allows_missing:
        numbers += [cells | _missing_cells(pl.Float64) for cells in numbers]
    else:
        numbers = [cells.filter(lambda cell: reader.number(cell) is not None) for cells in numbers]
    arrays = [st.lists(cells, min_size=limits.LAW_ARRAY, max_size=limits.LAW_ARRAY) for cells in numbers]
    with_missing = [cells | st.none() for cells in arrays[:3] if allows_missing]
    return [ColumnStrategy(pl.List(pl.Float64), cells) for cells in (*arrays, *with_missing)]


def _list_element_strategies(separators: set[str | None], training: bool) -> list[ColumnStrategy]:
    """Return ways to fill a column with lists, or with separated text if every feature has a separator."""
    unseen = () if training else _UNSEEN
    simple, awkward = (
        st.lists(st.sampled_from([*seen, *unseen]), max_size=5)
        for seen in (_LEVELS[:3], (*_LEVELS, "", None))
    )
    if None in separators:
        return [
            ColumnStrategy(pl.List(pl.String), simple),
            ColumnStrategy(pl.List(pl.String), awkward),
            ColumnStrategy(pl.List(pl.Int64), st.lists(st.integers(0, 3), max_size=5)),
        ]
    separator = min(map(str, separators))
    return [
        ColumnStrategy(pl.String, lists.map(lambda drawn: separator.join(element or "" for element in drawn)))
        for lists in (simple, awkward)
    ]


def _list_time_strategies() -> list[ColumnStrategy]:
    """Return ways to fill a column from which an hour, a weekday or the like is derived."""
    times = st.builds(datetime.time, st.integers(0, 23), st.integers(0, 59), st.integers(0, 59))
    dates = _dates(1960, 2037)
    return [
        ColumnStrategy(pl.Datetime, st.builds(datetime.datetime.combine, dates, times)),
        ColumnStrategy(pl.Date, dates),
    ]


def _list_text_strategies(stop_words: Sequence[str], training: bool) -> list[ColumnStrategy]:
    """Return ways to fill a column with simple texts, with awkward ones too, or with long ones too."""
    unseen = () if training else _UNSEEN
    simple = st.lists(st.sampled_from([*_WORDS[:4], *stop_words, *unseen[:1]]), max_size=6).map(" ".join)
    pieces = [word + separator for separator in _WORD_SEPARATORS for word in (*_WORDS, *stop_words, *unseen)]
    awkward = st.lists(elements(pieces), max_size=6).map("".join)
    return [
        ColumnStrategy(pl.String, simple),
        ColumnStrategy(pl.String, simple | awkward),
        ColumnStrategy(pl.String, simple | simple.map(lambda text: f"{text} " * 40)),
    ]


# Giving values the type of a column


def parse_levels(levels: list[str], dtype: pl.DataType) -> list[Any]:
    """Return the levels as cells of this type, without those that it cannot hold."""
    if dtype == pl.String or not levels:
        return levels
    if dtype.is_integer():
        # A float would round a long identifier.
        exact = to_string_series(levels).cast(dtype, strict=False)
        if not exact.has_nulls():
            return exact.to_list()
    return cast_numbers([x for x in parse_levels_as_numbers(levels).tolist() if not math.isnan(x)], dtype)


def cast_numbers(numbers: list[float], dtype: pl.DataType) -> list[Any]:
    """Return numbers as cells of this type, without those that it cannot hold. Times count in seconds."""
    values = pl.Series(numbers, dtype=pl.Float64)
    if dtype == pl.Date:
        values = (values // SECONDS_PER_DAY).cast(pl.Int32, strict=False)
    elif dtype == pl.Time:
        values = (values.filter((values >= 0) & (values < SECONDS_PER_DAY)) * 1e9).round().cast(pl.Int64)
    elif dtype.is_temporal():
        values = (values * 1e6).round().cast(pl.Int64, strict=False)
    cells = values.cast(dtype, strict=False).drop_nulls()
    if dtype in (pl.Date, pl.Datetime):
        # Python has no other years, and 9999-12-31 is a common stand-in for "never".
        cells = cells.filter(cells.dt.year().is_between(1, 9999))
    return cells.to_list()


# Strategies for single values, which are named for what they draw, as Hypothesis's are


def integers(low: int, high: int) -> st.SearchStrategy[int]:
    """Draw a whole number from `low` to `high`, both included. It shrinks toward `low`."""
    size, places = high - low + 1, 0
    while size > _BASE ** (places + 1):
        places += 1
    digits = st.tuples(st.integers(0, (size - 1) // _BASE**places), *[st.integers(0, _BASE - 1)] * places)
    return digits.map(lambda drawn: low + reduce(lambda total, digit: total * _BASE + digit, drawn) % size)


def floats(low: float, high: float) -> st.SearchStrategy[float]:
    """Draw one of a million evenly spaced numbers from `low` to `high`. It shrinks toward `low`."""
    return integers(0, _FLOAT_STEPS).map(lambda step: low + (high - low) * (step / _FLOAT_STEPS))


def elements(values: Sequence[Element]) -> st.SearchStrategy[Element]:
    """Draw one of the values, however many there are. It shrinks toward the first."""
    if len(values) <= _BASE:
        return st.sampled_from(values)
    return integers(0, len(values) - 1).map(lambda index: values[index])


def non_missing_elements(values: Sequence[Any], reader: ReferenceReader) -> st.SearchStrategy[Any]:
    """Draw one of the values that the spec does not treat as missing, or any of them if it treats all so."""
    return elements([value for value in values if reader.read_level(value) is not None] or list(values))


def _signed(magnitudes: st.SearchStrategy[float]) -> st.SearchStrategy[float]:
    """Draw one of the magnitudes with either sign. It shrinks toward the positive one."""
    return st.builds(lambda size, negative: -size if negative else size, magnitudes, st.booleans())


def _dates(first_year: int, last_year: int) -> st.SearchStrategy[datetime.date]:
    """Draw a date from the first of January in one year to the first of January in the other."""
    first, last = (datetime.date(year, 1, 1).toordinal() for year in (first_year, last_year))
    return integers(first, last).map(datetime.date.fromordinal)


def _missing_cells(dtype: Any) -> st.SearchStrategy[Any]:
    """Draw a null, or NaN or empty text if the type has those."""
    return st.sampled_from(
        [None, math.nan] if dtype == pl.Float64 else [None, ""] if dtype == pl.String else [None]
    )
