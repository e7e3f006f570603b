"""The values that a claim covers in one column: what `given` allows, within what training saw."""

from __future__ import annotations

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl.engine.fitted import Fitted
from bayesdsl.errors import counted, listed
from bayesdsl.inputs.numbers import numeric_markers
from bayesdsl.inputs.spelling import strings
from bayesdsl.inputs.values import Input, Values
from bayesdsl.stats.statistic import Observed
from bayesdsl.tables.batch import Batch
from bayesdsl.tables.columns import Reader
from bayesdsl.terms.plan import Factor

MOST_WORDS = 8
_EVERY = 10**9
_GRID = 17
_EPOCH = datetime.datetime(1970, 1, 1)


class Use(NamedTuple):
    """A factor, and which of its columns."""

    factor: Factor
    at: int

    @property
    def wanted(self) -> Input:
        return self.factor.inputs[self.at]

    @property
    def observed(self) -> Observed:
        return self.factor.observed[self.at]

    @property
    def edges(self) -> Sequence[float] | None:
        return self.factor.term.edges(self.at)

    def read(self, cells: pl.Series, case_sensitive: bool, *, markers: bool = True) -> Values:
        """Cells of the column itself, even if it is a derived one."""
        wanted = replace(self.wanted, derivation=None, refuse_missing=False)
        wanted = wanted if markers else replace(wanted, markers=())
        return Reader((), case_sensitive).read(wanted, Batch({wanted.column: cells}, range(len(cells))))


@dataclass(frozen=True)
class Words:
    """A text or a list: what it `contains`, and then up to eight words of a vocabulary."""

    contains: Sequence[str]
    vocabulary: pl.Series
    # What joins the words of a cell, or None for a list.
    separator: str | None

    def cell(self, more: Sequence[str]) -> Any:
        words = [*self.contains, *more]
        return words if self.separator is None else self.separator.join(words)


@dataclass(frozen=True)
class Domain:
    """The `choices`, of which None is a missing value, and also any number in `span` or any of `words`.

    Numbers are floats, and dates are whole seconds. `tried` are other values that a search should try.
    """

    description: str
    dtype: Any
    choices: Sequence[Any]
    span: tuple[float, float] | None = None
    whole: bool = False
    dates: bool = False
    words: Words | None = None
    tried: Sequence[Any] = ()
    # Whether the span reaches every bin, and so stands for all numbers.
    unbounded: bool = False
    # Numbers that some feature takes for a missing value.
    markers: Sequence[float] = ()

    @cached_property
    def landmarks(self) -> list[Any]:
        """Values to try. Those that have an order are in it, and a missing value is last."""
        if self.span is None:
            return [*self.choices, *self.tried]
        low, high = self.span
        grid = [float(f"{x:.3g}") if not self.dates else x for x in np.linspace(low, high, _GRID).tolist()]
        numbers = {float(round(x)) if self.whole else x for x in (low, high, *grid, *self.tried)}
        numbers = numbers - ({*self.markers} - {*self.tried}) or numbers
        return [*sorted(x for x in numbers if low <= x <= high), *self.choices]

    def series(self, values: Sequence[Any]) -> pl.Series:
        return pl.Series(values, dtype=self.dtype)

    def shown(self, values: Sequence[Any]) -> pl.Series:
        """As a table would have them."""
        if not self.dates:
            return self.series(values)
        return pl.Series([None if x is None else moment(x) for x in values], dtype=pl.Datetime)

    def with_markers(self, uses: Sequence[Use], gaps: bool) -> Domain:
        """With the markers in the span or, given `gaps`, with all; but not with those of `uses`."""
        low, high = self.span or (math.inf, -math.inf)
        own = {x for use in uses for x in numeric_markers(use.wanted.markers)}
        more = [x for x in self.markers if x not in own and (gaps or low <= x <= high)]
        return replace(self, choices=[*more, *self.choices])

    def or_missing(self) -> Domain:
        return replace(self, description=f"{self.description}, or missing", choices=[*self.choices, None])


def moment(seconds: float) -> datetime.datetime:
    return _EPOCH + datetime.timedelta(seconds=seconds)


def trained_domain(uses: Sequence[Use], label: int) -> Domain:
    """All that training saw in a column, without its gaps. Where one feature reads levels, it saw no more."""
    discrete = [use for use in uses if use.wanted.accepts.kind in ("levels", "flags")]
    if discrete:
        seen = (level for use in discrete for level in use.factor.term.landmarks(use.at, _EVERY))
        levels = list(dict.fromkeys(map(str, seen)))
        return Domain(listed(levels, 6), pl.String, levels) if levels else missing_domain(uses[0])
    if uses[0].wanted.accepts.kind == "numbers":
        return number_domain(uses, math.nan, math.nan)
    return word_domain(uses, (), label)


def missing_domain(use: Use) -> Domain:
    return Domain("missing", type_of(use), [None])


def type_of(use: Use) -> Any:
    accepts = use.wanted.accepts
    if accepts.kind == "lists" and accepts.separator is None:
        return pl.List(pl.String)
    return pl.Float64 if accepts.kind == "numbers" else pl.String


def has_gaps(fitted: Fitted, uses: Sequence[Use]) -> bool:
    """Whether training saw a missing value. To text, lists and counts, that is the same as an empty one."""
    if any(use.wanted.refuse_missing for use in uses):
        return False
    able = [use for use in uses if use.wanted.accepts.kind not in ("text", "lists")]
    counts = [use.observed.count.sum() for use in able if use.wanted.accepts.domain != "amount"]
    return bool(counts and min(counts) < fitted.class_weight.sum() * (1 - 1e-9))


def number_domain(uses: Sequence[Use], least: float, most: float) -> Domain:
    """From `least` to `most`. For either that is NaN, what training saw."""
    uses = [use for use in uses if use.wanted.accepts.kind == "numbers"]
    # Declared edges keep no range, only one about themselves that reaches every bin.
    smooth = [use for use in uses if use.edges is None]
    spans = [use.observed.span for use in smooth or uses if use.observed.span] or [(1.0, 1.0)]
    low = float(np.fmin(np.min(spans), most)) if math.isnan(least) else least
    high = float(np.fmax(np.max(spans), least)) if math.isnan(most) else most
    kinds, dates = {use.wanted.accepts.domain for use in uses}, any(use.observed.dates for use in uses)
    if kinds != {"any"}:
        low = max(low, 0.0) if low > 0 or "positive" not in kinds else min(high, 1e-9)
    whole = dates or "count" in kinds
    if whole:
        low, high = float(math.ceil(low)), float(math.floor(high))
    if "positive" in kinds and high <= 0:
        low = math.inf

    shown = [
        str(moment(x)).removesuffix(" 00:00:00") if dates else f"{x:.7g}" for x in (min(low, high), high)
    ]
    description = f"{'whole numbers from ' if 'count' in kinds else ''}{shown[0]} to {shown[1]}"
    if unbounded := not smooth and math.isnan(least) and math.isnan(most):
        description = "any date" if dates else "any number"
    markers = sorted({float(x) for use in uses for x in numeric_markers(use.wanted.markers)})
    edges = [edge for use in uses for edge in use.edges or ()]
    steps = [x for edge in edges for x in (math.floor(edge), math.floor(edge) + 1)] if whole else edges
    return Domain(
        description,
        pl.Float64,
        [],
        (low, high),
        whole,
        dates,
        tried=steps,
        unbounded=unbounded,
        markers=markers,
    )


def word_domain(uses: Sequence[Use], contains: Sequence[str], label: int) -> Domain:
    """The words are the tokens of the feature that reads the column in the plainest way.

    The choices are the cells that tell most for or against the class `label`.
    """
    bags = [use for use in uses if use.wanted.accepts.kind in ("text", "lists")]
    use = min(bags, key=lambda own: own.wanted.accepts.cost)
    accepts, items = use.wanted.accepts, use.factor.term.items()
    vocabulary = strings([]) if items is None else items.names
    if accepts.kind == "text" and (single := vocabulary.filter(~vocabulary.str.contains(" "))).len():
        vocabulary = single
    words = Words(contains, vocabulary, " " if accepts.kind == "text" else accepts.separator)

    runs: list[Sequence[str]] = [vocabulary.head(1).to_list()]
    for own in bags:
        for best in own.factor.term.extreme_words(vocabulary, MOST_WORDS + len(contains), label):
            others = [word for word in best if word not in contains]
            runs += [best[:1], [best[0]] * MOST_WORDS, others[:MOST_WORDS]]
    runs = [run for run in dict.fromkeys(map(tuple, runs)) if run]
    if contains or not runs or not any(own.wanted.refuse_missing for own in uses):
        runs.insert(0, [])
    noun = use.factor.term.piece_noun() or "word"
    description = f"up to {MOST_WORDS} of {counted(len(vocabulary), noun)}"
    if contains:
        description = f"{listed(contains)} and {description}"
    return Domain(description, type_of(use), [words.cell(run) for run in runs], words=words)
