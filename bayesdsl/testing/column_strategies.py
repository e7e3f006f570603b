"""The ways in which a generated column may be typed and filled.

Hypothesis mixes the literals of whichever modules are imported into the integers and floats that it draws,
and has no setting against that. It leaves out integers below 100, so everything here is built from those.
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

from bayesdsl.columns.base import Input
from bayesdsl.testing.reference.cells import Cells

Element = TypeVar("Element")

_BASE = 100
_FRACTION_STEPS = _BASE**3 - 1


def integers(low: int, high: int) -> st.SearchStrategy[int]:
    """Draw a whole number from `low` to `high`, both included. It shrinks toward `low`."""
    size, places = high - low + 1, 0
    while size > _BASE ** (places + 1):
        places += 1
    digits = st.tuples(st.integers(0, (size - 1) // _BASE**places), *[st.integers(0, _BASE - 1)] * places)
    return digits.map(lambda drawn: low + reduce(lambda total, digit: total * _BASE + digit, drawn) % size)


def floats(low: float, high: float) -> st.SearchStrategy[float]:
    """Draw one of a million evenly spaced numbers from `low` to `high`. It shrinks toward `low`."""
    return integers(0, _FRACTION_STEPS).map(lambda step: low + (high - low) * (step / _FRACTION_STEPS))


def signed(magnitudes: st.SearchStrategy[float]) -> st.SearchStrategy[float]:
    """Draw one of the magnitudes with either sign. It shrinks toward the positive one."""
    return st.builds(lambda size, negative: -size if negative else size, magnitudes, st.booleans())


def elements(values: Sequence[Element]) -> st.SearchStrategy[Element]:
    """Draw one of the values, however many there are. It shrinks toward the first."""
    if len(values) <= _BASE:
        return st.sampled_from(values)
    return integers(0, len(values) - 1).map(lambda index: values[index])


_LEVELS = ("a", "b", "c", "A", " b ", "1", "1.0", "01", "NA", "é", "e\u0301", "서울", "it's", '"q\\', "--")
_WORDS = (
    "a",
    "b",
    "c",
    "the",
    "A",
    "x1",
    "_",
    "it's",
    "42",
    "É",
    "e\u0301",
    "좋은",
    "영화",
    "हिन्दी",
    "中文",
    "🙂",
    "\\",
    "--",
)
_GAPS = (" ", " ", ", ", "\n", "\u00a0", "")
_NEW = ("new", "새로운")


@dataclass(frozen=True)
class Filling:
    """One way in which a column may be typed and filled."""

    dtype: Any
    cells: st.SearchStrategy[Any]


def present(values: Sequence[Any], cells: Cells) -> st.SearchStrategy[Any]:
    return elements([value for value in values if cells.read_level(value) is not None] or list(values))


def fillings_for(
    inputs: Sequence[Input], cells: Cells, training: bool, *, dates: bool | None = False
) -> list[Filling]:
    """Return the ways to fill a column that satisfy every feature that reads it.

    Where either plain numbers or dates would do, `dates` says which to give, and None gives both.
    """
    gaps = not any(wanted.refuse_missing for wanted in inputs)
    if not gaps:
        cells = cells.with_markers(marker for wanted in inputs for marker in wanted.markers)
    numbers, flags, levels_read, texts, lists = (
        [wanted.accepts for wanted in inputs if wanted.accepts.kind == kind]
        for kind in ("numbers", "flags", "levels", "text", "lists")
    )
    domains: set[str] = {accepts.domain for accepts in numbers}
    closed = [
        wanted.accepts.declared for wanted in inputs if wanted.refuse_unseen and wanted.accepts.declared
    ]
    if "time" in domains:
        kinds = _times()
    elif len(lists) == len(inputs):
        kinds = _lists({accepts.separator for accepts in lists}, training)
    elif closed or (flags and (flags[0].declared or len(inputs) > 1)):
        digits = ("1",) if "positive" in domains else ("0", "1")
        values = closed[0] if closed else flags[0].declared or digits
        kinds = [Filling(pl.String, present(values, cells))]
    elif flags:
        kinds = [Filling(pl.Boolean, st.booleans()), Filling(pl.Int64, st.sampled_from([0, 1]))]
        kinds.append(
            Filling(pl.String, present(["no", "yes", "N", "y", "FALSE", " True ", "t", "0", "1.0"], cells))
        )
    elif numbers:
        marks = [mark for accepts in numbers for mark in accepts.thresholds[:8]]
        kinds = _numbers(domains, marks, as_text=bool(levels_read or texts or lists))
        # Thresholds for plain numbers would put all dates, which are about 1e9 seconds, on one side.
        datable = domains <= {"any", "positive"} and all(1e8 < mark < 1e10 for mark in marks)
        if datable and len(numbers) == len(inputs) and dates is not False:
            kinds = [*([] if dates else kinds), Filling(pl.Date, _dates(2000, 2030))]
    elif levels_read:
        declared = levels_read[0].declared
        fresh = [] if training or any(wanted.refuse_unseen for wanted in inputs) else _NEW
        levels = [*declared[:12], "other"] if declared else _LEVELS
        kinds = [
            Filling(dtype, present([*some, *fresh], cells))
            for dtype, some in ((pl.String, levels[:3]), (pl.String, levels), (pl.Categorical, levels))
        ]
        if not declared and len(inputs) == 1:
            kinds.append(Filling(pl.Int64, st.integers(0, 3)))
    else:
        kinds = _texts([word for accepts in texts for word in accepts.words[:3]], training)
    if not gaps:
        read = cells.number if numbers else cells.read_level
        return [Filling(kind.dtype, kind.cells.filter(lambda cell: read(cell) is not None)) for kind in kinds]
    return [*kinds, *(Filling(kind.dtype, kind.cells | _blanks(kind.dtype)) for kind in kinds)]


def _blanks(dtype: Any) -> st.SearchStrategy[Any]:
    return st.sampled_from(
        [None, math.nan] if dtype == pl.Float64 else [None, ""] if dtype == pl.String else [None]
    )


def _numbers(domains: set[str], marks: Sequence[float], *, as_text: bool) -> list[Filling]:
    least = 1 if "positive" in domains else 0
    small = Filling(pl.Int64, st.integers(least, 9))
    if "count" in domains or as_text:
        return [
            small,
            Filling(pl.Int64, st.integers(least, 1)),
            Filling(pl.Int64, integers(least, 999) | integers(least, 10**12)),
        ]
    if "amount" in domains:
        fractions = st.sampled_from([float(least), 0.1, 2.5, 1e-9, 1e15, 1e100])
        return [small, Filling(pl.Int64, st.just(least)), Filling(pl.Float64, fractions)]
    extremes = [1e100, 1e-100, 1e-300, 5e-324, 1e15, 0.1]
    others = [] if least else [0.0, -0.0, -1e100, -1.0]
    near = [
        x
        for mark in marks
        for x in (mark, math.nextafter(mark, 0), mark + 1, mark - 1)
        if abs(x) <= 1e100 and (x > 0 or not least)
    ]
    quarters = integers(least, 400).map(lambda n: n / 4)
    moderate = floats(1e-3 if least else 0.0, 1e3)
    powers = signed(integers(0, 99))
    any_size = st.builds(lambda digits, power: digits * 10.0**power, floats(1.0, 9.9), powers)
    if not least:
        quarters, moderate, any_size = signed(quarters), signed(moderate), signed(any_size)
    return [
        small,
        Filling(pl.Float64, quarters | elements(near or [1.0])),
        Filling(pl.Float64, moderate),
        Filling(pl.Float64, st.just(5.0)),
        Filling(pl.Float64, integers(0, 999).map(lambda n: 1.7e9 + n)),
        Filling(pl.Float64, st.integers(1, 9).map(lambda n: n * 1e-30)),
        Filling(pl.Float64, st.sampled_from([1.0, *extremes, *others]) | any_size),
    ]


def _lists(separators: set[str | None], training: bool) -> list[Filling]:
    fresh = () if training else _NEW
    few, many = (
        st.lists(st.sampled_from([*some, *fresh]), max_size=5) for some in (_LEVELS[:3], (*_LEVELS, "", None))
    )
    if None in separators:
        return [
            Filling(pl.List(pl.String), few),
            Filling(pl.List(pl.String), many),
            Filling(pl.List(pl.Int64), st.lists(st.integers(0, 3), max_size=5)),
        ]
    separator = min(map(str, separators))
    return [
        Filling(pl.String, cells.map(lambda own: separator.join(element or "" for element in own)))
        for cells in (few, many)
    ]


def _dates(first_year: int, last_year: int) -> st.SearchStrategy[datetime.date]:
    first, last = (datetime.date(year, 1, 1).toordinal() for year in (first_year, last_year))
    return integers(first, last).map(datetime.date.fromordinal)


def _times() -> list[Filling]:
    clocks = st.builds(datetime.time, st.integers(0, 23), st.integers(0, 59), st.integers(0, 59))
    dates = _dates(1960, 2037)
    return [
        Filling(pl.Datetime, st.builds(datetime.datetime.combine, dates, clocks)),
        Filling(pl.Date, dates),
    ]


def _texts(stop_words: Sequence[str], training: bool) -> list[Filling]:
    fresh = () if training else _NEW
    plain = st.lists(st.sampled_from([*_WORDS[:4], *stop_words, *fresh[:1]]), max_size=6).map(" ".join)
    piece = elements([word + gap for gap in _GAPS for word in (*_WORDS, *stop_words, *fresh)])
    mixed = st.lists(piece, max_size=6).map("".join)
    return [
        Filling(pl.String, plain),
        Filling(pl.String, plain | mixed),
        Filling(pl.String, plain | plain.map(lambda t: f"{t} " * 40)),
    ]
