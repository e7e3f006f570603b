"""Domains: the values that a claim covers in one column.

A `Domain` is a list of single values, and perhaps also a range of numbers or a set of texts. `DomainBuilder`
derives one from what training saw, as recorded by all the features that read the column. A marker is a value
that a feature's `missing_values` lists, such as -999. It needs care throughout, because it is missing to that
feature and an ordinary value to any other.
"""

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
from bayesdsl.columns.base import ColumnInput, Values, WrittenAs
from bayesdsl.columns.cell_formats import find_quantities
from bayesdsl.columns.expressions import Column
from bayesdsl.columns.number_parser import find_numeric_markers, parse_numbers
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.columns.unreadable import UnreadableError
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.term_protocols import ArrayValued, Discrete, SumOfPieces, Tabular, find_step_edges
from bayesdsl.errors import counted, listed
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.table import Batch, InvalidValuesError
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor
from bayesdsl.model.summary import ColumnProfile
from bayesdsl.verify.comparisons import Comparisons

# A text or a list has at most so many words besides those that `given` requires.
MAX_WORDS = 8
# This level stands for every level that a feature does not know.
UNSEEN_LEVEL = "(an unseen level)"
# Where training kept no range for a column, a search tries these numbers and a proof cuts at them.
MAGNITUDES = sorted(
    [0.0, *(sign * float(f"{10 ** (step / 2):.1g}") for sign in (1, -1) for step in range(-8, 21))]
)
# From the year 1 to the year 9999, in seconds since 1970.
_ALL_DATES = (-62e9, 253e9)
# Asking a term for this many levels gives all of them.
_ALL_LEVELS = 10**9
# A search tries so many evenly spaced numbers of a span.
_GRID_POINTS = 17
# A range that training kept as logarithms may miss its own ends by this share.
_ROUNDING = 1e-13
_EPOCH = datetime.datetime(1970, 1, 1)


class ColumnUse(NamedTuple):
    """One column as one feature reads it. `position` is the column's index among the factor's inputs."""

    factor: Factor
    position: int

    @property
    def input(self) -> ColumnInput:
        """How the feature reads the column."""
        return self.factor.inputs[self.position]

    @property
    def observed(self) -> Observed:
        """What the term recorded about the column in training."""
        return self.factor.observed[self.position]

    @property
    def trained_span(self) -> tuple[float, float] | None:
        """The range that training saw, or None. It is widened for rounding if it was kept as logarithms."""
        span = self.observed.span
        if span is None or self.input.accepts.domain != "positive":
            return span
        return span[0] * (1 - _ROUNDING), min(span[1] * (1 + _ROUNDING), limits.NUMBER)

    @property
    def edges(self) -> Sequence[float] | None:
        """The bin edges between which the term is constant: () for levels, and None if it has no steps."""
        return find_step_edges(self.factor.term, self.position)

    def slots(self, values: Values) -> Ints | None:
        """Return the index of each value's level or bin, or None if the term is not a lookup table."""
        term = self.factor.term
        return term.encode_column(self.position, values) if isinstance(term, Tabular) else None

    def list_known_values(self, most: int) -> Sequence[Any]:
        """Return about `most` of the levels, words or bin edges that the term knows in this column."""
        term = self.factor.term
        return term.landmarks(self.position, most) if isinstance(term, Discrete) else ()

    def read(self, cells: pl.Series, case_sensitive: bool, *, markers: bool = True) -> Values:
        """Read values as the feature would. With `markers=False`, its markers count as ordinary values."""
        return read_column(self.input if markers else replace(self.input, markers=()), cells, case_sensitive)


@dataclass(frozen=True)
class Domain:
    """The values that a claim covers in one column: the `choices`, any number in `span`, and any of `words`.

    Numbers are floats, and dates are whole seconds since 1970.

    Attributes:
        description: The domain in words, as the user sees it.
        dtype: The Polars type of its values.
        choices: Single values, of which None is a missing value.
        span: The least and the greatest number of a range, or None if there is no range.
        whole: Whether the span holds only whole numbers.
        quantity: Whether the numbers stand for plain numbers, dates or times.
        words: A set of texts or lists, or None.
        extra_candidates: Values that a search should be sure to try, such as bin edges.
        unbounded: Whether the span reaches every bin, and so stands for all numbers.
        markers: The numbers that some feature takes for a missing value.
        outlying_markers: The markers past an open end of the span, where training may have seen them.
        usually_whole: Whether training saw only whole numbers, so that a counterexample should prefer one.
        incomplete: Whether it leaves out values that training saw, in which case nothing is proved.
        cuts: The numbers of the span after which some condition changes, as a bin does after its edge.
    """

    description: str
    dtype: Any
    choices: Sequence[Any]
    span: tuple[float, float] | None = None
    whole: bool = False
    quantity: WrittenAs = "numbers"
    words: WordSet | None = None
    extra_candidates: Sequence[Any] = ()
    unbounded: bool = False
    markers: Sequence[float] = ()
    outlying_markers: Sequence[float] = ()
    usually_whole: bool = False
    incomplete: bool = False
    cuts: Sequence[float] = ()

    @property
    def dates(self) -> bool:
        return self.quantity == "dates"

    @cached_property
    def candidates(self) -> list[Any]:
        """The values that a search tries: rising numbers from across the span, and then the choices."""
        if self.span is None:
            return [*self.choices, *self.extra_candidates]
        low, high = self.span
        grid = [
            float(f"{x:.3g}") if not self.dates else x for x in np.linspace(low, high, _GRID_POINTS).tolist()
        ]
        grid = [float(round(x)) for x in grid] if self.usually_whole else grid
        numbers = {float(round(x)) if self.whole else x for x in (low, high, *grid, *self.extra_candidates)}
        numbers = numbers - ({*self.markers} - {*self.extra_candidates}) or numbers
        return [*sorted(x for x in numbers if low <= x <= high), *self.choices]

    def to_series(self, values: Sequence[Any]) -> pl.Series:
        return pl.Series(values, dtype=self.dtype)

    def to_column(self, values: Sequence[Any]) -> pl.Series:
        """Return the values as a table would hold them, with dates and times in their own types."""
        if self.quantity == "numbers":
            return self.to_series(values)
        if self.quantity == "times":
            return (self.to_series(values) * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
        return pl.Series([None if x is None else _to_datetime(x) for x in values], dtype=pl.Datetime)

    def rounds(self, value: Any) -> bool:
        """Tell whether `to_column` changes this value, as it does a time between two microseconds."""
        return self.quantity == "times" and isinstance(value, float) and round(value * 1e6) / 1e6 != value

    def with_markers(self, uses: Sequence[ColumnUse]) -> Domain:
        """Add to the choices the markers that are in the span or outlying, except those of `uses`."""
        low, high = self.span or (math.inf, -math.inf)
        excluded = {x for use in uses for x in find_numeric_markers(use.input.markers)}
        more = [
            x for x in self.markers if x not in excluded and (x in self.outlying_markers or low <= x <= high)
        ]
        return replace(self, choices=[*more, *self.choices])

    def or_missing(self) -> Domain:
        """Return the domain with a missing value added."""
        return replace(self, description=f"{self.description}, or missing", choices=[*self.choices, None])


@dataclass(frozen=True)
class WordSet:
    """The texts or lists made of the words in `contains` and up to `MAX_WORDS` more from the vocabulary."""

    contains: Sequence[str]
    vocabulary: pl.Series
    # What joins the words of a cell, or None for a list.
    separator: str | None

    def compose(self, more: Sequence[str]) -> Any:
        """Return the text or list that has the required words and then `more`."""
        words = [*self.contains, *more]
        return words if self.separator is None else self.separator.join(words)


@dataclass(frozen=True)
class DomainBuilder:
    """Builds domains for one column from everything that reads it.

    Attributes:
        name: The column's name.
        uses: The features that read the column.
        leaves: The places where the expressions of computed columns read it.
        computed: Whether the column is itself computed from sources that an example sets.
        comparisons: What the conditions in those expressions compare it with.
    """

    fitted: FittedModel
    name: str
    uses: Sequence[ColumnUse]
    leaves: Sequence[Column]
    computed: bool
    comparisons: Comparisons

    @property
    def profile(self) -> ColumnProfile | None:
        return self.fitted.summary.profiles.get(self.name)

    @property
    def quantity(self) -> WrittenAs:
        """Whether the column holds plain numbers, dates or times."""
        recorded = find_quantities(self.fitted.summary.formats).get(self.name)
        dates = any(use.observed.dates for use in self.uses)
        return cast("WrittenAs", min(recorded)) if recorded else "dates" if dates else "numbers"

    def _filter_uses(self, *kinds: str) -> list[ColumnUse]:
        """Return the uses that read the column as one of these kinds of value."""
        return [use for use in self.uses if use.input.accepts.kind in kinds]

    def build_from_training(self, label: int) -> Domain:
        """Return all that training saw in the column, apart from blanks. `label` is the goal's class.

        A feature that knows every level of training settles the domain, whatever else reads the column.
        """
        for use in self.uses:
            if isinstance(use.factor.term, ArrayValued):
                arrays: Sequence[Any] = use.factor.term.list_typical_arrays() or [None]
                return Domain("arrays like those of training", choose_dtype(use), arrays, incomplete=True)
        discrete = self._filter_uses("levels", "flags")
        levels = list(dict.fromkeys(level for use in discrete for level in list_known_levels(use)))
        if discrete and not all(map(self._saw_unseen_levels, discrete)):
            spellings = self._list_flag_spellings()
            if len(spellings) > 1:
                # A flag knows its values as true and false, which is not how every column spells them.
                named = (
                    use
                    for use in discrete
                    if use.input.accepts.kind == "levels" or use.input.accepts.declared
                )
                levels = [level for use in named for level in list_known_levels(use)]
            return self._build_categorical(list(dict.fromkeys([*levels, *spellings])))
        scored = [use for use in discrete if use.factor.weight]
        only_as_text = bool(self.leaves) and all(leaf.is_text for leaf in self.leaves)
        if self._filter_uses("numbers") or not (self.uses or only_as_text):
            return self.build_numeric(math.nan, math.nan, levels if scored else ())
        if self._filter_uses("text", "lists") and not scored:
            return build_word_domain(self.uses, (), label)
        if self.leaves and not only_as_text and all(leaf.label == self.name for leaf in self.leaves):
            return self.build_numeric(math.nan, math.nan, levels)
        domain = self._build_categorical(levels)
        # One unseen level stands for all, unless an expression measures it or compares it with a column.
        if (
            (self.leaves and not only_as_text)
            or self.comparisons.with_column
            or len(discrete) < len(self.uses)
        ):
            return replace(domain, incomplete=True)
        if any(use.input.refuse_unseen for use in scored):
            return domain
        quoted = [text for text in dict.fromkeys(self.comparisons.texts) if text not in levels]
        description = f"{listed([*levels, *quoted], 6)}, or " if levels or quoted else ""
        known = domain.choices if levels or not self.leaves else []
        return Domain(f"{description}an unseen level", pl.String, [*known, *quoted, UNSEEN_LEVEL])

    def add_conditions(self, domain: Domain) -> Domain:
        """Return a domain of this column with what the conditions on it need: cuts, or a mark of doubt."""
        thresholds = [x for x in self.comparisons.thresholds if math.isfinite(x)] if domain.span else []
        beside = [
            float(x)
            for threshold in thresholds
            for x in (math.ceil(threshold) - 1, math.floor(threshold) + 1)
        ]
        return replace(
            domain,
            cuts=[x for threshold in thresholds for x in (math.nextafter(threshold, -math.inf), threshold)],
            extra_candidates=[*domain.extra_candidates, *thresholds, *beside],
            incomplete=domain.incomplete or (domain.dtype == pl.Float64 and not self._is_spelled_plainly()),
        )

    def _is_spelled_plainly(self) -> bool:
        """Tell whether a number settles all that is read of the column as text. In a file, 7 may be "07"."""
        if not any(leaf.is_text for leaf in self.leaves):
            return True
        dtype = self.profile.dtype if self.profile else None
        if dtype is None or dtype == pl.String:
            return self.quantity == "numbers" and not self.comparisons.texts
        return dtype.is_integer() or dtype == pl.Float64

    def _list_flag_spellings(self) -> list[str]:
        """Return the spellings of a column of flags that its conditions tell apart, unlike its features."""
        if not self._filter_uses("flags") or not any(leaf.is_text for leaf in self.leaves):
            return []
        dtype = self.profile.dtype if self.profile else None
        spellings = [*self.comparisons.texts, "true", "false", "yes", "no", "1", "0"]
        if dtype is not None and dtype != pl.String:
            spellings = ["false", "true"] if dtype == pl.Boolean else ["0", "1"]
        return [*filter(self._is_readable, dict.fromkeys(spellings))]

    def build_missing(self, use: ColumnUse) -> Domain:
        """Return the domain of the values that are missing to one feature.

        Its markers count beside a blank if something else reads the column, or an expression may compute one.
        """
        markers_matter = len(self.uses) + len(self.leaves) > 1 or self.computed
        dtype, markers = (
            choose_dtype(use),
            [*filter(self._is_readable, use.input.markers if markers_matter else ())],
        )
        refused = any(other.input.refuse_missing for other in self.uses if other.factor.weight)
        blank = [] if refused else [None]
        if not markers or dtype == pl.List:
            return Domain("missing", dtype, blank, incomplete=use.input.accepts.kind == "arrays")
        if self._filter_uses("levels", "flags", "text", "lists"):
            return Domain("missing", pl.String, [*markers, *blank])
        return Domain("missing", dtype, [*sorted(map(float, find_numeric_markers(tuple(markers)))), *blank])

    def respell_flags(self, domain: Domain, use: ColumnUse) -> Domain:
        """Spell the choices of a flag as the levels that the column's other features know, such as 'yes'."""
        if use.input.accepts.kind != "flags":
            return domain
        known = dict.fromkeys(
            level for other in self._filter_uses("levels") for level in list_known_levels(other)
        )
        levels = [*filter(self._is_readable, known | dict.fromkeys(self._list_flag_spellings()))]
        cells = [*domain.choices, *levels]
        values = use.read(to_string_series(cells), self.fitted.spec.case_sensitive).columns()[0].to_list()
        flags, choices = dict(zip(cells, values, strict=True)), []
        for choice in domain.choices:
            choices += [level for level in levels if flags[level] == flags[choice]] or [choice]
        return replace(domain, choices=choices)

    def keep_flags(self, domain: Domain) -> Domain:
        """Narrow a range to the numbers that are flags or markers, if a feature refuses any others."""
        flags = [use for use in self._filter_uses("flags") if use.factor.weight]
        if not flags or domain.span is None or self.computed:
            return domain
        wanted = flags[0].input
        numbers = {
            *parse_levels_as_numbers(wanted.accepts.declared or ("0", "1")).tolist(),
            *find_numeric_markers(wanted.markers),
        }
        choices = sorted(x for x in numbers if domain.span[0] <= x <= domain.span[1])
        return replace(domain, span=None, choices=choices, extra_candidates=())

    def _build_categorical(self, levels: list[str]) -> Domain:
        """Return the domain of these levels, with any markers that are computed or that another use reads."""
        if (len(self.uses) + len(self.leaves) > 1 or self.computed) and self._saw_missing():
            markers = (marker for use in self._filter_uses("levels", "flags") for marker in use.input.markers)
            levels = list(dict.fromkeys([*levels, *filter(self._is_readable, markers)]))
        return (
            Domain(listed(levels, 6), pl.String, levels) if levels else Domain("missing", pl.String, [None])
        )

    def _is_readable(self, cell: str) -> bool:
        """Tell whether everything that reads the column accepts this text."""
        readings = [*(use.input for use in self.uses), *(leaf.source for leaf in self.leaves)]
        try:
            for wanted in readings:
                read_column(wanted, to_string_series([cell]), self.fitted.spec.case_sensitive)
        except InvalidValuesError:
            return False
        return True

    def _saw_unseen_levels(self, use: ColumnUse) -> bool:
        """Tell whether training had levels that this feature pruned, or that its `levels` leave out."""
        if use.input.accepts.kind == "flags":
            return False
        items, _ = self.fitted.summary.statistics[use.factor.name].item_totals()[use.position]
        cells = use.read(
            pl.concat([items.alias(""), to_string_series([UNSEEN_LEVEL])]), self.fitted.spec.case_sensitive
        )
        slots = use.slots(cells)
        return slots is None or slots[-1] in slots[:-1]

    def has_gaps(self) -> bool:
        """Tell whether the column may be blank: training saw a missing value, and no feature refuses one."""
        return not any(use.input.refuse_missing for use in self.uses) and self._saw_missing()

    def _saw_missing(self) -> bool:
        """Tell whether training saw a value that is missing to some reader: a blank, or a marker."""
        counting_uses = [
            use
            for use in self._filter_uses("numbers", "levels", "flags")
            if use.input.accepts.domain != "amount"
        ]
        if not counting_uses:
            # A missing count is 0. A count that is set can be 0 instead, but a computed one cannot.
            return self.computed or (bool(self.leaves) and (self.profile is None or self.profile.gaps))
        least_count = min(use.observed.count.sum() for use in counting_uses)
        return bool(least_count < self.fitted.class_weight.sum() * (1 - 1e-9))

    def _find_trained_spans(self, *, bins_suffice: bool) -> list[tuple[float, float]]:
        """Return the ranges that training recorded for the column, which together cover what it saw.

        A feature with declared edges records only an assumed range that reaches every bin. That is used if
        `bins_suffice`, which says that nothing tells apart two numbers in one bin.
        """
        uses = self._filter_uses("numbers")
        smooth = [use for use in uses if use.edges is None]
        chosen = smooth or [use for use in uses if bins_suffice or not use.observed.assumed]
        spans = [span for use in chosen if (span := use.trained_span)]
        if bins_suffice or any(len(use.factor.inputs) == 1 and not use.observed.assumed for use in chosen):
            return spans or [(1.0, 1.0)]
        # A term of several columns keeps only the range of its complete rows, or none.
        if self.profile is not None and self.profile.span is not None:
            spans.append(self.profile.span)
        return spans or [self._widest_span]

    @property
    def _widest_span(self) -> tuple[float, float]:
        return (-limits.NUMBER, limits.NUMBER) if self.quantity == "numbers" else _ALL_DATES

    def build_numeric(self, least: float, most: float, levels: Sequence[str] = ()) -> Domain:
        """Return the numbers from `least` to `most`, taking what training saw for either that is NaN.

        `levels` are those of features that read the same column as levels.
        """
        uses, parsed = self._filter_uses("numbers"), parse_levels_as_numbers(levels)
        level_numbers = parsed[~np.isnan(parsed)].tolist()
        is_read_otherwise = (
            self.leaves
            or levels
            or any(use.factor.weight for use in self._filter_uses("levels", "flags", "text", "lists"))
        )
        bins_suffice = not is_read_otherwise and bool(uses) and all(use.edges is not None for use in uses)
        ends = [*np.ravel(self._find_trained_spans(bins_suffice=bins_suffice)), *level_numbers]
        if self.computed and math.isnan(least) != math.isnan(most):
            # Its sources may be combined as they never were in training, which takes it past an open end.
            ends = [*self._widest_span]
        low = float(np.fmin(min(ends), most)) if math.isnan(least) else least
        high = float(np.fmax(max(ends), least)) if math.isnan(most) else most
        kinds, dates = {use.input.accepts.domain for use in uses} - {"any"}, self.quantity == "dates"
        if kinds:
            low = max(low, 0.0) if low > 0 or "positive" not in kinds else min(high, 1e-9)
        usually_whole = self.profile is not None and not self.profile.fractional
        is_count = "count" in kinds or (usually_whole and not self.uses and not dates)
        if whole := dates or is_count:
            low, high = float(math.ceil(low)), float(math.floor(high))
        if "positive" in kinds and high <= 0:
            low = math.inf

        shown = [
            str(_to_datetime(x)).removesuffix(" 00:00:00") if dates else f"{x:.7g}"
            for x in (min(low, high), high)
        ]
        description = f"{'whole numbers from ' if is_count else ''}{shown[0]} to {shown[1]}"
        unbounded = bins_suffice and math.isnan(least) and math.isnan(most)
        is_open = low <= self._widest_span[0], high >= self._widest_span[1]
        if unbounded or all(is_open):
            description = "any date" if dates else "any number"
        elif any(is_open):
            limit = f"up to {shown[1]}" if is_open[0] else f"from {shown[0]}"
            description = f"whole numbers {limit}" if is_count else limit
        edges = [edge for use in uses for edge in use.edges or ()]
        around_edges = [float(x) for edge in edges for x in (math.floor(edge), math.floor(edge) + 1)]
        markers = sorted({float(x) for use in self.uses for x in find_numeric_markers(use.input.markers)})
        seen_markers = [x for x in markers if self._is_readable(repr(x))] if self._saw_missing() else []
        return Domain(
            description,
            pl.Float64,
            [],
            (low, high),
            whole,
            self.quantity,
            extra_candidates=[
                *(around_edges if whole or usually_whole else edges),
                *level_numbers,
                *(MAGNITUDES if high - low > limits.NUMBER else ()),
            ],
            unbounded=unbounded,
            markers=markers,
            outlying_markers=[x for x in seen_markers if not (low <= x <= high or x < least or x > most)],
            usually_whole=usually_whole,
            incomplete=len(level_numbers) < len(levels),
        )


def build_leaf_domain(leaf: Column, profile: ColumnProfile | None) -> Domain:
    """Return the domain of a length or a part of a time, where no feature reads the column itself."""
    assert leaf.integer_range is not None, "a column's own number has a domain of numbers"
    low, high = leaf.integer_range
    if profile is not None and leaf.source.accepts.kind == "text":
        low, high = profile.lengths or (low, low)
    elif profile is not None and profile.span is not None and math.isinf(leaf.monotone_span):
        low, high = leaf.compute({leaf.source: pl.Series(profile.span)}, 2).to_list()
    domain = Domain(
        f"whole numbers from {low:g} to {high:g}",
        pl.Float64,
        [],
        (low, high),
        True,
        extra_candidates=MAGNITUDES,
    )
    return domain.or_missing() if profile is None or profile.gaps else domain


def list_known_levels(use: ColumnUse) -> list[str]:
    """Return every level or word that a feature knows in a column."""
    return [str(level) for level in use.list_known_values(_ALL_LEVELS)]


def parse_levels_as_numbers(levels: Sequence[str]) -> Floats:
    """Return the number or the date that each level spells, and NaN for one that spells neither."""
    with suppress(UnreadableError):
        return parse_numbers(to_string_series(levels), None, ()).numbers
    if len(levels) == 1:
        return np.full(1, np.nan)
    half = len(levels) // 2
    return np.append(parse_levels_as_numbers(levels[:half]), parse_levels_as_numbers(levels[half:]))


def build_word_domain(uses: Sequence[ColumnUse], contains: Sequence[str], label: int) -> Domain:
    """Return the domain of texts or lists that have the words in `contains`, and up to `MAX_WORDS` more.

    The vocabulary is that of the feature that reads the column most cheaply. The choices are the texts that
    give the most evidence for or against the class `label`.
    """
    bags = [use for use in uses if use.input.accepts.kind in ("text", "lists")]
    use = min(bags, key=lambda bag: bag.input.accepts.cost)
    accepts, term = use.input.accepts, use.factor.term
    vocabulary = term.items().names if isinstance(term, Discrete) else to_string_series([])
    if accepts.kind == "text" and (single := vocabulary.filter(~vocabulary.str.contains(" "))).len():
        vocabulary = single
    words = WordSet(contains, vocabulary, " " if accepts.kind == "text" else accepts.separator)

    runs: list[Sequence[str]] = [vocabulary.head(1).to_list()]
    for bag in bags:
        if not isinstance(bag.factor.term, SumOfPieces):
            continue
        for best in bag.factor.term.find_extreme_words(vocabulary, MAX_WORDS + len(contains), label):
            others = [word for word in best if word not in contains]
            runs += [best[:1], [best[0]] * MAX_WORDS, others[:MAX_WORDS]]
    runs = [run for run in dict.fromkeys(map(tuple, runs)) if run]
    if contains or not runs or not any(bag.input.refuse_missing for bag in uses):
        runs.insert(0, [])
    noun = term.piece_noun() if isinstance(term, SumOfPieces) else "word"
    description = f"up to {MAX_WORDS} of {counted(len(vocabulary), noun)}"
    if contains:
        description = f"{listed(contains)} and {description}"
    return Domain(description, choose_dtype(use), [words.compose(run) for run in runs], words=words)


def read_column(wanted: ColumnInput, cells: pl.Series, case_sensitive: bool) -> Values:
    """Read values of the input's column directly, even if it is derived, and allow missing ones."""
    wanted = replace(wanted, derivation=None, refuse_missing=False)
    return BatchReader((), case_sensitive).read(wanted, Batch({wanted.column: cells}, range(len(cells))))


def choose_dtype(use: ColumnUse) -> Any:
    """Return the Polars type in which to write values for a feature's column."""
    accepts = use.input.accepts
    if accepts.kind == "arrays":
        return pl.List(pl.Float64)
    if accepts.kind == "lists" and accepts.separator is None:
        return pl.List(pl.String)
    return pl.Float64 if accepts.kind == "numbers" else pl.String


def _to_datetime(seconds: float) -> datetime.datetime:
    return _EPOCH + datetime.timedelta(seconds=seconds)
