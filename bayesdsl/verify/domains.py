"""The values over which a search may vary a column: what `given` allows, within what training saw."""

from __future__ import annotations

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import strategies as st

from bayesdsl.engine.fitted import Fitted
from bayesdsl.errors import DataError, did_you_mean, listed, quoted
from bayesdsl.inputs.notation import Notation
from bayesdsl.inputs.numbers import measured
from bayesdsl.inputs.readings import Flags, Levels, Numbers
from bayesdsl.inputs.spelling import strings
from bayesdsl.inputs.unreadable import UnreadableError
from bayesdsl.insight.indicators import indicators
from bayesdsl.spec.expectation import Within
from bayesdsl.tables.batch import Batch
from bayesdsl.tables.columns import Reader
from bayesdsl.tables.invalid import InvalidValuesError
from bayesdsl.terms.plan import Factor
from bayesdsl.terms.term import Edges, Lookup, Normal, Rate, Tokens

Condition = str | tuple[str, ...] | Within | None

_MOST_CHOICES = 300
_EPOCH = datetime.datetime(1970, 1, 1)


@dataclass(frozen=True)
class Domain:
    """The values that a column may take. `landmarks` are those most likely to be extreme."""

    values: st.SearchStrategy[Any]
    landmarks: Sequence[Any]
    ordered: Sequence[Any] | None = None


def domain_of(fitted: Fitted, factor: Factor, condition: Condition, *, gaps: bool) -> Domain:
    term, reading = factor.term, factor.input.reading
    if condition is None:
        return _choices([None])
    if not isinstance(condition, Within):
        values = [condition] if isinstance(condition, str) else list(condition)
        read = _read(fitted, factor, values)
        return _choices(read, ordered=None if isinstance(reading, Numbers) else read)
    if isinstance(term, Tokens):
        return _texts(fitted, factor, term, condition.contains)
    if isinstance(reading, Numbers) or (isinstance(reading, Flags) and reading.threshold is not None):
        domain = _numbers(fitted, factor, condition)
    else:
        assert isinstance(term, Lookup)
        levels = term.levels.to_list()
        if isinstance(reading, Levels) and not reading.declared:
            favour = term.table[: len(levels)] - term.table[: len(levels)].max(axis=1, keepdims=True)
            common = np.argsort(-term.counts[:-1].sum(axis=1))[:_MOST_CHOICES]
            levels = sorted({levels[at] for at in (*common, *(favour.argmin(axis=0) if levels else ()))})
        domain = _choices(levels or [None], ordered=levels)
    seen = term.counts[:-1].sum() if isinstance(term, Lookup) else term.count.sum()
    if gaps and not factor.input.refuse_missing and seen < fitted.class_weight.sum() * (1 - 1e-9):
        return Domain(domain.values | st.none(), [*domain.landmarks, None], domain.ordered)
    return domain


def _choices(values: Sequence[Any], ordered: Sequence[Any] | None = None) -> Domain:
    return Domain(st.sampled_from(values), values, ordered)


def _read(fitted: Fitted, factor: Factor, values: Sequence[str]) -> list[Any]:
    """Written values, checked as a table's would be. A level that training never saw is surely a slip."""
    column, term = factor.input.column, factor.term
    try:
        read = Reader((), fitted.spec.case_sensitive).read(
            factor.input, Batch({column: strings(values)}, range(len(values)))
        )
    except InvalidValuesError as error:
        raise DataError(f"'given' has a value for {quoted(factor.name)} {error.invalid.fault}") from None
    if isinstance(factor.input.reading, Numbers):
        return [_shown(x, getattr(read, "dates", False)) for x in getattr(read, "numbers", ())]
    if isinstance(term, Lookup) and (unseen := np.flatnonzero(term.encode(read) == term.unseen_row)).size:
        hint = (
            did_you_mean(values[unseen[0]], term.levels.head(5000))
            or f"it saw {listed(term.levels.head(100).to_list())}"
        )
        raise DataError(f"training never saw {quoted(values[unseen[0]])} in {quoted(factor.name)}; {hint}")
    return list(values)


def _shown(number: float, dates: bool) -> Any:
    return _EPOCH + datetime.timedelta(seconds=number) if dates else float(number)


def _numbers(fitted: Fitted, factor: Factor, within: Within) -> Domain:
    term, reading = factor.term, factor.input.reading
    source = term.finder if isinstance(term, Lookup) else term
    if isinstance(source, Edges | Normal | Rate):
        low, high = source.span or (1.0, 1.0)
        marks = (
            [x for e in source.edges[:_MOST_CHOICES] for x in (e, math.nextafter(e, math.inf))]
            if isinstance(source, Edges)
            else []
        )
    else:
        middle = getattr(reading, "threshold", 0.0)
        low, high, marks = middle - 1 - abs(middle), middle + 1 + abs(middle), [middle]
    dates = getattr(source, "dates", False)
    try:
        bounds = measured(strings([within.min, within.max]), Notation(), ()).numbers
    except UnreadableError as error:
        raise DataError(f"'given' has a bound for {quoted(factor.name)} {error.unreadable.fault}") from None
    low, high = (float(np.fmin(low, bounds[1])), float(np.fmax(high, bounds[0])))
    low, high = (
        own if math.isnan(bound) else float(bound) for own, bound in zip((low, high), bounds, strict=True)
    )
    domain = getattr(reading, "domain", "any")
    if domain != "any":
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


def _texts(fitted: Fitted, factor: Factor, term: Tokens, contains: Sequence[str]) -> Domain:
    """Up to eight of the commonest and the most informative tokens, after whatever the text must contain."""
    common = term.vocabulary.gather(np.argsort(-term.frequency)[:_MOST_CHOICES]).to_list()
    informative = indicators(fitted, factor.name, max(8, _MOST_CHOICES // len(fitted.classes)))
    words = st.sampled_from(
        sorted({*common, *informative["value"]}, key=lambda word: (len(word), word)) or ["a"]
    )
    least = int(factor.input.refuse_missing and not contains)

    def text(more: Sequence[str]) -> str:
        return " ".join([*contains, *more])

    groups = [group["value"].to_list() for group in informative.partition_by("class")[:20]]
    landmarks = [text(["a"] * least), *(text(group[:size]) for size in (1, 8) for group in groups)]
    return Domain(st.lists(words, min_size=least, max_size=8).map(text), landmarks)
