"""The values over which a search may vary a column: what `given` allows, within what training saw."""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from hypothesis import strategies as st

from bayesdsl.engine.fitted import Fitted
from bayesdsl.errors import DataError, did_you_mean, listed, quoted
from bayesdsl.inputs.numbers import numbers_in
from bayesdsl.inputs.spelling import strings
from bayesdsl.inputs.unreadable import UnreadableError
from bayesdsl.inputs.values import Values
from bayesdsl.insight.indicators import indicators
from bayesdsl.spec.expectation import Within
from bayesdsl.tables.batch import Batch
from bayesdsl.tables.columns import Reader
from bayesdsl.tables.invalid import InvalidValuesError
from bayesdsl.terms.plan import Factor

Condition = str | tuple[str, ...] | Within | None

_MOST_CHOICES = 300
_MOST_COMPARED = 5_000
_EPOCH = datetime.datetime(1970, 1, 1)


@dataclass(frozen=True)
class Domain:
    """The values that a column may take. `landmarks` are those most likely to be extreme."""

    values: st.SearchStrategy[Any]
    landmarks: Sequence[Any]
    ordered: Sequence[Any] | None = None


def domain_of(fitted: Fitted, factor: Factor, at: int, condition: Condition, *, gaps: bool) -> Domain:
    """The domain of a factor's `at`-th column."""
    wanted = factor.inputs[at]
    if condition is None:
        return _choices([None])
    if wanted.accepts.kind == "lists":
        return _lists(fitted, factor, condition)
    if not isinstance(condition, Within):
        return _listed(fitted, factor, at, [condition] if isinstance(condition, str) else list(condition))
    if wanted.accepts.kind == "text":
        return _bags(fitted, factor, at, condition.contains, " ".join)
    if wanted.accepts.kind == "numbers":
        if wanted.column in condition.contains:
            condition = Within(min="1")
        domain = _numbers(factor, at, condition)
    else:
        levels = factor.term.landmarks(at, _MOST_CHOICES)
        domain = _choices(levels or [None], ordered=levels)
    always_present = factor.observed[at].count.sum() >= fitted.class_weight.sum() * (1 - 1e-9)
    if gaps and not wanted.refuse_missing and not always_present:
        return Domain(domain.values | st.none(), [*domain.landmarks, None], domain.ordered)
    return domain


def _choices(values: Sequence[Any], ordered: Sequence[Any] | None = None) -> Domain:
    return Domain(st.sampled_from(values), values, ordered)


def _listed(fitted: Fitted, factor: Factor, at: int, written: Sequence[str]) -> Domain:
    """Written values, checked as a table's would be. A level that training never saw is surely a slip."""
    wanted = factor.inputs[at]
    batch = Batch({wanted.column: strings(written)}, range(len(written)))
    try:
        values = Reader((), fitted.spec.case_sensitive).read(wanted, batch)
    except InvalidValuesError as error:
        raise DataError(f"'given' has a value for {quoted(factor.name)} {error.invalid.fault}") from None
    if (numbers := values.as_numbers()) is not None:
        return _choices([_shown(x, values.dates) for x in numbers])
    if wanted.accepts.kind == "levels" and len(factor.inputs) == 1:
        _refuse_unseen(factor, at, values, written)
    return _choices(written, ordered=written)


def _shown(number: float, dates: bool) -> Any:
    return _EPOCH + datetime.timedelta(seconds=number) if dates else float(number)


def _numbers(factor: Factor, at: int, within: Within) -> Domain:
    training, marks = factor.observed[at], factor.term.landmarks(at, _MOST_CHOICES)
    (low, high), dates = training.span or (1.0, 1.0), training.dates
    try:
        bounds = numbers_in(strings([within.min, within.max]), None, ()).numbers
    except UnreadableError as error:
        raise DataError(f"'given' has a bound for {quoted(factor.name)} {error.unreadable.fault}") from None
    low, high = (float(np.fmin(low, bounds[1])), float(np.fmax(high, bounds[0])))
    low, high = (
        own if math.isnan(bound) else float(bound) for own, bound in zip((low, high), bounds, strict=True)
    )
    domain = factor.inputs[at].accepts.domain
    if domain == "amount":
        low = max(low, 0.0)
    elif domain != "any":
        low, high = (
            (math.ceil(max(low, 0)), math.floor(high))
            if domain == "count"
            else (low if low > 0 else min(high, 1e-9), high)
        )
    if low > high or (domain == "positive" and high <= 0):
        raise DataError(f"'given' leaves {quoted(factor.name)} no value that it can take")
    grid = (
        [float(f"{x:.3g}") for x in np.linspace(low, high, 33)]
        if not dates
        else list(np.linspace(low, high, 33).round())
    )
    landmarks = [x for x in (low, high, *grid, *marks) if low <= x <= high]
    if domain == "count":
        return Domain(
            st.integers(int(low), int(high)).map(float),
            list(dict.fromkeys(float(round(x)) for x in landmarks)),
        )
    values = st.floats(low + 0.0, high + 0.0) | st.sampled_from(landmarks)
    return Domain(
        values.map(lambda x: _shown(x, dates)), [_shown(x, dates) for x in dict.fromkeys(landmarks)]
    )


def _lists(fitted: Fitted, factor: Factor, condition: str | tuple[str, ...] | Within) -> Domain:
    """A written value is a cell: one element, or as many as the feature's separator makes of it."""
    separator = factor.inputs[0].accepts.separator
    if isinstance(condition, Within):
        _refuse_unseen_elements(factor, fitted, condition.contains)
        return _bags(fitted, factor, 0, condition.contains, list if separator is None else separator.join)
    written = [condition] if isinstance(condition, str) else list(condition)
    if separator is not None:
        _refuse_unseen_elements(factor, fitted, [own for cell in written for own in cell.split(separator)])
        return _choices(written, ordered=written)
    _refuse_unseen_elements(factor, fitted, written)
    cells = [[element] for element in written]
    return _choices(cells, ordered=cells)


def _refuse_unseen_elements(factor: Factor, fitted: Fitted, elements: Sequence[str]) -> None:
    wanted, cells = factor.inputs[0], pl.Series([[own] for own in elements], dtype=pl.List(pl.String))
    values = Reader((), fitted.spec.case_sensitive).read(
        wanted, Batch({wanted.column: cells}, range(len(cells)))
    )
    _refuse_unseen(factor, 0, values, elements)


def _refuse_unseen(factor: Factor, at: int, values: Values, written: Sequence[str]) -> None:
    unseen = factor.term.unseen(values, factor.term.encode(values))
    if unseen is not None and unseen.any():
        slip, levels = written[int(unseen.argmax())], factor.term.landmarks(at, _MOST_COMPARED)
        hint = did_you_mean(slip, levels) or f"it saw {listed(levels)}"
        raise DataError(f"training never saw {quoted(slip)} in {quoted(factor.name)}; {hint}")


def _bags(
    fitted: Fitted, factor: Factor, at: int, contains: Sequence[str], joined: Callable[[list[str]], Any]
) -> Domain:
    """Up to eight of the commonest and the most informative items, after whatever a cell must contain."""
    common = factor.term.landmarks(at, _MOST_CHOICES)
    informative = indicators(fitted, factor.name, max(8, _MOST_CHOICES // len(fitted.classes)))
    words = st.sampled_from(
        sorted({*common, *informative["value"]}, key=lambda word: (len(word), word)) or ["a"]
    )
    least = int(factor.inputs[at].refuse_missing and not contains)

    def text(more: Sequence[str]) -> Any:
        return joined([*contains, *more])

    groups = [group["value"].to_list() for group in informative.partition_by("class")[:20]]
    landmarks = [text(["a"] * least), *(text(group[:size]) for size in (1, 8) for group in groups)]
    return Domain(st.lists(words, min_size=least, max_size=8).map(text), landmarks)
