"""The values that a claim covers in one column: what `given` allows, within what training saw."""

from __future__ import annotations

import datetime
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import Input, Values, WrittenAs
from bayesdsl.columns.cell_formats import quantities_in
from bayesdsl.columns.expressions import Column
from bayesdsl.columns.numbers import numbers_in, numeric_markers
from bayesdsl.columns.spelling import strings
from bayesdsl.columns.unreadable import UnreadableError
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.term_protocols import Discrete, SumOfPieces, Tabular, step_edges
from bayesdsl.errors import counted, listed
from bayesdsl.io.column_reader import Reader
from bayesdsl.io.table import Batch, InvalidValuesError
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.plan import Factor
from bayesdsl.model.summary import ColumnProfile

MOST_WORDS = 8
# It stands for every level that a feature does not know.
UNSEEN_LEVEL = "(an unseen level)"
# What is tried, and where a proof cuts, in a column whose range training did not keep.
MAGNITUDES = sorted(
    [0.0, *(sign * float(f"{10 ** (step / 2):.1g}") for sign in (1, -1) for step in range(-8, 21))]
)
# From the year 1 to the year 9999, in seconds since 1970.
_ALL_DATES = (-62e9, 253e9)
_EVERY = 10**9
_GRID = 17
# A range that training kept as logarithms may miss its own ends by this share.
_ROUNDING = 1e-13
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
    def trained_span(self) -> tuple[float, float] | None:
        """The range that training saw, widened where it was kept as logarithms."""
        span = self.observed.span
        if span is None or self.wanted.accepts.domain != "positive":
            return span
        return span[0] * (1 - _ROUNDING), min(span[1] * (1 + _ROUNDING), limits.NUMBER)

    @property
    def edges(self) -> Sequence[float] | None:
        return step_edges(self.factor.term, self.at)

    def slots(self, values: Values) -> Ints | None:
        """Number the values so that those in one level or bin are equal, if the term is a table."""
        term = self.factor.term
        return term.slots(self.at, values) if isinstance(term, Tabular) else None

    def landmarks(self, most: int) -> Sequence[Any]:
        """Return about `most` of the levels, words or bin edges that the term knows in this column."""
        term = self.factor.term
        return term.landmarks(self.at, most) if isinstance(term, Discrete) else ()

    def read(self, cells: pl.Series, case_sensitive: bool, *, markers: bool = True) -> Values:
        """Cells of the column itself, even if it is a derived one."""
        return read_cells(self.wanted if markers else replace(self.wanted, markers=()), cells, case_sensitive)


def read_cells(wanted: Input, cells: pl.Series, case_sensitive: bool) -> Values:
    wanted = replace(wanted, derivation=None, refuse_missing=False)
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
    quantity: WrittenAs = "numbers"
    words: Words | None = None
    tried: Sequence[Any] = ()
    # Whether the span reaches every bin, and so stands for all numbers.
    unbounded: bool = False
    # Numbers that some feature takes for a missing value.
    markers: Sequence[float] = ()
    # Those of them that lie past an open end of the span, where training may have seen them.
    outlying: Sequence[float] = ()
    # Whether training saw only whole numbers, so that a counterexample should have one if it can.
    usually_whole: bool = False
    # Whether it leaves out values that training saw, in which case nothing is proved.
    partial: bool = False

    @property
    def dates(self) -> bool:
        return self.quantity == "dates"

    @cached_property
    def landmarks(self) -> list[Any]:
        """Values to try. Those that have an order are in it, and a missing value is last."""
        if self.span is None:
            return [*self.choices, *self.tried]
        low, high = self.span
        grid = [float(f"{x:.3g}") if not self.dates else x for x in np.linspace(low, high, _GRID).tolist()]
        grid = [float(round(x)) for x in grid] if self.usually_whole else grid
        numbers = {float(round(x)) if self.whole else x for x in (low, high, *grid, *self.tried)}
        numbers = numbers - ({*self.markers} - {*self.tried}) or numbers
        return [*sorted(x for x in numbers if low <= x <= high), *self.choices]

    def series(self, values: Sequence[Any]) -> pl.Series:
        return pl.Series(values, dtype=self.dtype)

    def shown(self, values: Sequence[Any]) -> pl.Series:
        """As a table would have them."""
        if self.quantity == "numbers":
            return self.series(values)
        if self.quantity == "times":
            return (self.series(values) * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
        return pl.Series([None if x is None else moment(x) for x in values], dtype=pl.Datetime)

    def with_markers(self, uses: Sequence[Use]) -> Domain:
        """With the markers that are in the span or outlying, but not with those of `uses`."""
        low, high = self.span or (math.inf, -math.inf)
        own = {x for use in uses for x in numeric_markers(use.wanted.markers)}
        more = [x for x in self.markers if x not in own and (x in self.outlying or low <= x <= high)]
        return replace(self, choices=[*more, *self.choices])

    def or_missing(self) -> Domain:
        return replace(self, description=f"{self.description}, or missing", choices=[*self.choices, None])


def moment(seconds: float) -> datetime.datetime:
    return _EPOCH + datetime.timedelta(seconds=seconds)


def type_of(use: Use) -> Any:
    accepts = use.wanted.accepts
    if accepts.kind == "lists" and accepts.separator is None:
        return pl.List(pl.String)
    return pl.Float64 if accepts.kind == "numbers" else pl.String


@dataclass(frozen=True)
class ColumnReaders:
    """A column with everything that reads it: features, and the `leaves` of computed derived columns.

    The column is itself `computed` if an example sets its sources.
    """

    fitted: Fitted
    name: str
    uses: Sequence[Use]
    leaves: Sequence[Column]
    computed: bool

    @property
    def profile(self) -> ColumnProfile | None:
        return self.fitted.summary.profiles.get(self.name)

    @property
    def quantity(self) -> WrittenAs:
        """Whether the column holds plain numbers, dates or times."""
        recorded = quantities_in(self.fitted.summary.formats).get(self.name)
        dates = any(use.observed.dates for use in self.uses)
        return cast("WrittenAs", min(recorded)) if recorded else "dates" if dates else "numbers"

    def _uses_of(self, *kinds: str) -> list[Use]:
        return [use for use in self.uses if use.wanted.accepts.kind in kinds]

    def trained_domain(self, label: int) -> Domain:
        """Return all that training saw in the column, apart from its gaps.

        A feature that knows every level of training settles the domain, whatever else reads the column.
        """
        discrete = self._uses_of("levels", "flags")
        levels = list(dict.fromkeys(level for use in discrete for level in known_levels(use)))
        if discrete and not all(map(self._saw_unseen_levels, discrete)):
            return self._level_domain(levels)
        scored = [use for use in discrete if use.factor.weight]
        if self._uses_of("numbers") or not self.uses:
            return self.number_domain(math.nan, math.nan, levels if scored else ())
        if self._uses_of("text", "lists") and not scored:
            return word_domain(self.uses, (), label)
        if self.leaves and all(leaf.label == self.name for leaf in self.leaves):
            return self.number_domain(math.nan, math.nan, levels)
        domain = self._level_domain(levels)
        if self.leaves or len(discrete) < len(self.uses):
            return replace(domain, partial=True)
        if any(use.wanted.refuse_unseen for use in scored):
            return domain
        description = f"{listed(levels, 6)}, or an unseen level" if levels else "an unseen level"
        return Domain(description, pl.String, [*domain.choices, UNSEEN_LEVEL])

    def missing_domain(self, use: Use) -> Domain:
        """Return the cells that are missing to one feature.

        Its markers count too, if something else reads the column or an expression may compute one.
        """
        matter = len(self.uses) + len(self.leaves) > 1 or self.computed
        dtype, markers = type_of(use), [*filter(self._is_readable, use.wanted.markers if matter else ())]
        refused = any(other.wanted.refuse_missing for other in self.uses if other.factor.weight)
        blank = [] if refused else [None]
        if not markers or dtype == pl.List:
            return Domain("missing", dtype, blank)
        if self._uses_of("levels", "flags", "text", "lists"):
            return Domain("missing", pl.String, [*markers, *blank])
        return Domain("missing", dtype, [*sorted(map(float, numeric_markers(tuple(markers)))), *blank])

    def respell(self, domain: Domain, use: Use) -> Domain:
        """Spell the choices of a flag as the levels that the column's other features know, such as 'yes'."""
        if use.wanted.accepts.kind != "flags":
            return domain
        known = dict.fromkeys(level for other in self._uses_of("levels") for level in known_levels(other))
        levels = [*filter(self._is_readable, known)]
        cells = [*domain.choices, *levels]
        values = use.read(strings(cells), self.fitted.spec.case_sensitive).columns()[0].to_list()
        flags, choices = dict(zip(cells, values, strict=True)), []
        for choice in domain.choices:
            choices += [level for level in levels if flags[level] == flags[choice]] or [choice]
        return replace(domain, choices=choices)

    def _level_domain(self, levels: list[str]) -> Domain:
        """What one feature takes for missing may be a value to whatever else reads the column."""
        if len(self.uses) + len(self.leaves) > 1 and self._saw_missing():
            markers = (marker for use in self._uses_of("levels", "flags") for marker in use.wanted.markers)
            levels = list(dict.fromkeys([*levels, *filter(self._is_readable, markers)]))
        return (
            Domain(listed(levels, 6), pl.String, levels) if levels else Domain("missing", pl.String, [None])
        )

    def _is_readable(self, cell: str) -> bool:
        readings = [*(use.wanted for use in self.uses), *(leaf.source for leaf in self.leaves)]
        try:
            for wanted in readings:
                read_cells(wanted, strings([cell]), self.fitted.spec.case_sensitive)
        except InvalidValuesError:
            return False
        return True

    def _saw_unseen_levels(self, use: Use) -> bool:
        """Tell whether training had levels that this feature pruned, or that its `levels` leave out."""
        if use.wanted.accepts.kind == "flags":
            return False
        items, _ = self.fitted.summary.statistics[use.factor.name].item_totals()[use.at]
        cells = use.read(
            pl.concat([items.alias(""), strings([UNSEEN_LEVEL])]), self.fitted.spec.case_sensitive
        )
        slots = use.slots(cells)
        return slots is None or slots[-1] in slots[:-1]

    def has_gaps(self) -> bool:
        """Tell whether a cell may be blank. To text, lists and counts, that is an empty one."""
        return not any(use.wanted.refuse_missing for use in self.uses) and self._saw_missing()

    def _saw_missing(self) -> bool:
        """Tell whether training saw a value that is missing to some reader: a blank, or a marker."""
        able = [
            use
            for use in self._uses_of("numbers", "levels", "flags")
            if use.wanted.accepts.domain != "amount"
        ]
        if not able:
            return bool(self.leaves) and (self.profile is None or self.profile.gaps)
        least = min(use.observed.count.sum() for use in able)
        return bool(least < self.fitted.class_weight.sum() * (1 - 1e-9))

    def _trained_spans(self, *, bins_suffice: bool) -> list[tuple[float, float]]:
        """Declared edges keep no range, only one about themselves that reaches every bin."""
        uses = self._uses_of("numbers")
        smooth = [use for use in uses if use.edges is None]
        chosen = smooth or [use for use in uses if bins_suffice or not use.observed.assumed]
        spans = [span for use in chosen if (span := use.trained_span)]
        if bins_suffice or any(len(use.factor.inputs) == 1 and not use.observed.assumed for use in chosen):
            return spans or [(1.0, 1.0)]
        # A term of several columns keeps only the range of its complete rows, or none.
        if self.profile is not None and self.profile.span is not None:
            spans.append(self.profile.span)
        return spans or [(-limits.NUMBER, limits.NUMBER) if self.quantity == "numbers" else _ALL_DATES]

    def number_domain(self, least: float, most: float, levels: Sequence[str] = ()) -> Domain:
        """Return the numbers from `least` to `most`, taking what training saw for either that is NaN.

        `levels` are those of features that read the same column as levels.
        """
        uses, numbered = self._uses_of("numbers"), number_levels(levels)
        named = numbered[~np.isnan(numbered)].tolist()
        bins_suffice = (
            not (self.leaves or levels) and bool(uses) and all(use.edges is not None for use in uses)
        )
        # One number can stand for its bin only if it is set. An expression may go on past an open end.
        bins_suffice &= not self.computed or math.isnan(least) == math.isnan(most)
        ends = [*np.ravel(self._trained_spans(bins_suffice=bins_suffice)), *named]
        low = float(np.fmin(min(ends), most)) if math.isnan(least) else least
        high = float(np.fmax(max(ends), least)) if math.isnan(most) else most
        kinds, dates = {use.wanted.accepts.domain for use in uses} - {"any"}, self.quantity == "dates"
        if kinds:
            low = max(low, 0.0) if low > 0 or "positive" not in kinds else min(high, 1e-9)
        usually_whole = self.profile is not None and not self.profile.fractional
        counts = "count" in kinds or (usually_whole and not self.uses and not dates)
        if whole := dates or counts:
            low, high = float(math.ceil(low)), float(math.floor(high))
        if "positive" in kinds and high <= 0:
            low = math.inf

        shown = [
            str(moment(x)).removesuffix(" 00:00:00") if dates else f"{x:.7g}" for x in (min(low, high), high)
        ]
        description = f"{'whole numbers from ' if counts else ''}{shown[0]} to {shown[1]}"
        unbounded = bins_suffice and math.isnan(least) and math.isnan(most)
        if unbounded or high - low > limits.NUMBER:
            description = "any date" if dates else "any number"
        edges = [edge for use in uses for edge in use.edges or ()]
        steps = [float(x) for edge in edges for x in (math.floor(edge), math.floor(edge) + 1)]
        markers = sorted({float(x) for use in self.uses for x in numeric_markers(use.wanted.markers)})
        seen = [x for x in markers if self._is_readable(repr(x))] if self._saw_missing() else []
        return Domain(
            description,
            pl.Float64,
            [],
            (low, high),
            whole,
            self.quantity,
            tried=[
                *(steps if whole or usually_whole else edges),
                *named,
                *(MAGNITUDES if high - low > limits.NUMBER else ()),
            ],
            unbounded=unbounded,
            markers=markers,
            outlying=[x for x in seen if not (low <= x <= high or x < least or x > most)],
            usually_whole=usually_whole,
            partial=len(named) < len(levels),
        )


def leaf_domain(leaf: Column, profile: ColumnProfile | None) -> Domain:
    """Return the values of a length or a part of a time, where no feature reads the column itself."""
    assert leaf.whole_range is not None, "a column's own number has a domain of numbers"
    low, high = leaf.whole_range
    if profile is not None and leaf.source.accepts.kind == "text":
        low, high = profile.lengths or (low, low)
    elif profile is not None and profile.span is not None and math.isinf(leaf.rises_within):
        low, high = leaf.computed({leaf.source: pl.Series(profile.span)}, 2).to_list()
    domain = Domain(
        f"whole numbers from {low:g} to {high:g}", pl.Float64, [], (low, high), True, tried=MAGNITUDES
    )
    return domain.or_missing() if profile is None or profile.gaps else domain


def known_levels(use: Use) -> list[str]:
    return [str(level) for level in use.landmarks(_EVERY)]


def number_levels(levels: Sequence[str]) -> Floats:
    """Return the number or the date that each level spells, and NaN for one that spells neither."""
    with suppress(UnreadableError):
        return numbers_in(strings(levels), None, ()).numbers
    if len(levels) == 1:
        return np.full(1, np.nan)
    half = len(levels) // 2
    return np.append(number_levels(levels[:half]), number_levels(levels[half:]))


def word_domain(uses: Sequence[Use], contains: Sequence[str], label: int) -> Domain:
    """The words are the tokens of the feature that reads the column in the plainest way.

    The choices are the cells that tell most for or against the class `label`.
    """
    bags = [use for use in uses if use.wanted.accepts.kind in ("text", "lists")]
    use = min(bags, key=lambda own: own.wanted.accepts.cost)
    accepts, term = use.wanted.accepts, use.factor.term
    vocabulary = term.items().names if isinstance(term, Discrete) else strings([])
    if accepts.kind == "text" and (single := vocabulary.filter(~vocabulary.str.contains(" "))).len():
        vocabulary = single
    words = Words(contains, vocabulary, " " if accepts.kind == "text" else accepts.separator)

    runs: list[Sequence[str]] = [vocabulary.head(1).to_list()]
    for own in bags:
        if not isinstance(own.factor.term, SumOfPieces):
            continue
        for best in own.factor.term.extreme_words(vocabulary, MOST_WORDS + len(contains), label):
            others = [word for word in best if word not in contains]
            runs += [best[:1], [best[0]] * MOST_WORDS, others[:MOST_WORDS]]
    runs = [run for run in dict.fromkeys(map(tuple, runs)) if run]
    if contains or not runs or not any(own.wanted.refuse_missing for own in uses):
        runs.insert(0, [])
    noun = term.piece_noun() if isinstance(term, SumOfPieces) else "word"
    description = f"up to {MOST_WORDS} of {counted(len(vocabulary), noun)}"
    if contains:
        description = f"{listed(contains)} and {description}"
    return Domain(description, type_of(use), [words.cell(run) for run in runs], words=words)
