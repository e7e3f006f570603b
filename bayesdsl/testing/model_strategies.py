"""Drawing rows from what a trained model knows: its levels, words, ranges and bin edges.

`_ColumnInspector` lists the cells that are worth trying in one column, as a `_CellPool`. `RowGenerator` draws
a row from the pools, and repairs it if the model refuses it, as it may when a derived column is invalid.

Each column has a *default cell*, which is a typical known value. Rows shrink toward those, and are repaired
with them.
"""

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

from bayesdsl._utils.progress import listen_to_progress
from bayesdsl.columns.base import ColumnInput, iter_source_inputs
from bayesdsl.columns.cell_formats import FormatField, find_formats, find_quantities
from bayesdsl.columns.expressions import SECONDS_PER_DAY
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.distributions.statistics.counts import POOLED_ITEM, is_hash
from bayesdsl.distributions.term_protocols import ArrayValued
from bayesdsl.errors import DataError, SpecError, collect_warnings, listed
from bayesdsl.io.table import ColumnRequest, find_list_columns, find_numeric_columns
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Plan
from bayesdsl.model.scoring import ScoringJob, open_for_scoring, score_one_job
from bayesdsl.model.summary import ColumnProfile, Span
from bayesdsl.model.training import make_column_reader
from bayesdsl.spec.definition import parse_derived_columns, serialise_derived_inputs
from bayesdsl.testing.column_strategies import cast_numbers, elements, integers, parse_levels
from bayesdsl.testing.patches import Patch, list_condition_patches, solve
from bayesdsl.testing.related_strategies import (
    Cells,
    RelatedRows,
    build_frame,
    find_related_rows,
    group_main_inputs,
    patched_rows,
)
from bayesdsl.verify.domains import UNSEEN_LEVEL, ColumnUse, list_known_levels, parse_levels_as_numbers

Row = dict[str, Any]

# Hypothesis has a budget for each example, so it chooses at most so many cells of a row one by one.
_MAX_DRAWN_CELLS = 60
_DEFAULT_ROW_TRIES = 500
# How many numbers are listed within a column's range.
_GRID_POINTS = 99
# So many of the commonest words are drawn more often than the rest.
_COMMON_WORDS = 40
_MAX_WORDS_PER_CELL = 8
_MAX_TEXT_LENGTH = 10_000
# Records are made to order for at most so many values of a column that is derived from aggregates.
_MAX_AGGREGATE_GOALS = 40
_UNSEEN_WORD = "unseenword"
# What stands in for a range that the model did not keep. The dates are those of 2000 to 2029.
_FALLBACK_SPANS = {
    "numbers": (0.0, 100.0),
    "dates": (10_957 * SECONDS_PER_DAY, 21_914 * SECONDS_PER_DAY),
    "times": (0.0, SECONDS_PER_DAY - 1),
}


class RowGenerator:
    """Draws rows for one model, and builds tables of them that the model accepts.

    `overrides` gives some columns a strategy for their cells. Those cells are never repaired.
    """

    def __init__(self, fitted: FittedModel, overrides: Mapping[str, st.SearchStrategy[Any]]) -> None:
        self._fitted = fitted
        inspectors = _build_inspectors(fitted)
        self._pools = {name: inspectors[name].build_pool() for name in group_main_inputs(fitted.spec)}
        self._related = [
            replace(table, known=_list_known_cells(table, inspectors))
            for table in find_related_rows(fitted.spec, overrides)
        ]
        self._patches = _list_patches(fitted)
        self._overrides = {name: cells for name, cells in overrides.items() if name in self._pools}
        # The tables whose records have overridden cells. Like those cells, they are never repaired.
        self._fixed_tables = {table.name for table in self._related if table.is_overridden}
        self._free_columns = [name for name in self._pools if name not in overrides]
        # A feature of weight 0 scores nothing, but training still reads its columns.
        factors = tuple(replace(factor, weight=1.0) for factor in fitted.plan.factors)
        self._plan = replace(fitted.plan, factors=factors)
        self._default_row = self._find_default_row()

    def rows(self) -> st.SearchStrategy[Row]:
        """Draw a row, which the model may refuse until `build_table` has repaired it."""
        cells = {name: self._pools[name].cells() for name in self._free_columns}
        if len(cells) <= _MAX_DRAWN_CELLS:
            free_cells = st.tuples(*cells.values()).map(lambda row: dict(zip(cells, row, strict=True)))
        else:
            # A wide row is made from a single seed, and then a few of its cells are drawn anew.
            change = elements(self._free_columns).flatmap(lambda name: st.tuples(st.just(name), cells[name]))
            changes = st.lists(change, max_size=_MAX_DRAWN_CELLS // 3).map(dict)
            free_cells = st.builds(dict.__or__, integers(0, 9999).map(self._build_seeded_row), changes)
        others = self._overrides | {table.name: table.lists() for table in self._related}
        rows = st.builds(dict.__or__, free_cells, st.fixed_dictionaries(others))
        dtypes = {name: self._pools[name].dtype for name in self._free_columns}
        return patched_rows(rows, self._patches, dtypes, self._related)

    def build_table(self, rows: Sequence[Row]) -> pl.DataFrame:
        """Return the rows as a table, with default cells in place of any that the model refuses.

        A row that cannot be repaired is dropped. If none is left, Hypothesis is told to draw again.
        """
        if self._accepts(self._plan, table := self._build_frame(rows)):
            return table
        kept: list[Row] = []
        for row in rows:
            if (repaired := self._repair_row(kept, row)) is not None:
                kept.append(repaired)
        assume(kept)
        return self._build_frame(kept)

    def _repair_row(self, earlier: list[Row], row: Row) -> Row | None:
        """Reset cells to their defaults until the model accepts the row after the earlier ones.

        Return None if that is not enough, unless overrides may be the cause.
        """
        while refusing := self._find_refusing_plans(self._build_frame([*earlier, row])):
            suspects = self._list_free_columns(refusing)
            to_reset = [name for name in suspects if row[name] != self._default_row[name]]
            if not to_reset:
                # An override may make a cell invalid on purpose.
                overridden = all(
                    any(column_input.column in self._overrides for column_input in plan.inputs)
                    for plan in refusing
                )
                return row if overridden else None
            row = row | {name: self._default_row[name] for name in to_reset}
        return row

    def _find_default_row(self) -> Row:
        """Return the default cell of each column, or others where the model refuses those together."""
        row, random = {name: pool.usual[0] for name, pool in self._pools.items()}, Random(0)
        choices = {name: pool.all_cells for name, pool in self._pools.items()}
        for related in self._related:
            row[related.name] = [related.default_record]
            choices[related.name] = [[], *(related.apply_patch(patch, []) for patch in self._patches)]
        for _ in range(_DEFAULT_ROW_TRIES):
            table = self._build_frame([row], overridden=False)
            refusing = [] if self._accepts(self._plan, table) else self._find_refusing_plans(table)
            # Whether a feature accepts a row cannot be told before its overridden cells are drawn.
            refusing = [
                plan for plan in refusing if self._list_columns([plan]) == self._list_free_columns([plan])
            ]
            if not refusing:
                return row
            suspects = self._list_free_columns(refusing)
            name = random.choice(suspects)
            row[name] = random.choice(choices[name])
        raise SpecError(
            f"found no values of {listed(suspects)} that the model accepts; give some with overrides"
        )

    def _build_seeded_row(self, seed: int) -> Row:
        """Return the default cells of the free columns for the seed 0, and random ones for any other."""
        random = Random(seed)
        return {
            name: random.choice(self._pools[name].all_cells) if seed else self._default_row[name]
            for name in self._free_columns
        }

    def _build_frame(self, rows: Sequence[Row], *, overridden: bool = True) -> pl.DataFrame:
        """Return the rows as they are. If they have `overridden` cells, those columns' types are inferred."""
        inferred = self._overrides if overridden else ()
        dtypes = {name: None if name in inferred else pool.dtype for name, pool in self._pools.items()}
        related = self._related if overridden else [replace(table, overrides={}) for table in self._related]
        return build_frame(rows, dtypes, related)

    @cached_property
    def _single_feature_plans(self) -> list[Plan]:
        return [replace(self._plan, factors=(factor,)) for factor in self._plan.factors]

    def _find_refusing_plans(self, table: pl.DataFrame) -> list[Plan]:
        """Return a plan of one feature for each feature that refuses the table."""
        return [plan for plan in self._single_feature_plans if not self._accepts(plan, table)]

    def _list_columns(self, plans: Sequence[Plan]) -> list[str]:
        """Return the drawn columns that the plans read. A joined column is read from its table's records."""
        relations, names = self._fitted.relations, []
        by_table = {table.name: table.main_columns for table in self._related}
        for source in (source for plan in plans for source in plan.sources):
            table = relations.find_table(source.column) if relations else None
            names += by_table[table] if table else [source.column]
        return list(dict.fromkeys(names))

    def _list_free_columns(self, plans: Sequence[Plan]) -> list[str]:
        """Return the drawn columns that the plans read, apart from the overridden ones."""
        fixed = {*self._overrides, *self._fixed_tables}
        return [name for name in self._list_columns(plans) if name not in fixed]

    def _accepts(self, plan: Plan, frame: pl.DataFrame) -> bool:
        """Tell whether a plan scores the frame without a DataError."""
        columns = tuple(source.column for source in plan.sources)
        request = ColumnRequest(
            columns,
            lists=find_list_columns(plan.sources),
            numeric=find_numeric_columns(plan.sources),
            relations=self._fitted.relations,
        )
        try:
            with collect_warnings(), listen_to_progress(None):
                table = open_for_scoring(self._fitted, frame)
                reader = make_column_reader(self._fitted.spec, table)
                for batch in table.batches(request):
                    score_one_job([plan], reader, ScoringJob(batch), "joint")
        except DataError:
            return False
        return True


@dataclass(frozen=True)
class _CellPool:
    """The cells to draw in one column.

    Attributes:
        dtype: The column's Polars type.
        usual: Values that the model knows. The first is the column's default cell.
        boundaries: The ends of the range, and both sides of each bin edge.
        unusual: Missing cells, unseen levels and numbers outside the range.
        words: The words of a text or the elements of a list, commonest first.
        separator: What joins the words in a cell, or None if a cell is a list.
    """

    dtype: Any
    usual: Sequence[Any]
    boundaries: Sequence[Any] = ()
    unusual: Sequence[Any] = ()
    words: Sequence[str] = ()
    separator: str | None = None

    @cached_property
    def all_cells(self) -> list[Any]:
        return [*self.usual, *self.boundaries, *self.unusual]

    def cells(self) -> st.SearchStrategy[Any]:
        """Draw a cell, which is mostly one that the model knows. It shrinks to the default cell."""
        usual = elements(self.usual)
        varied = elements(self.boundaries) if self.boundaries else usual
        if self.words:
            word = elements(self.words[:_COMMON_WORDS]) | elements(self.words)
            words = st.lists(word, min_size=1, max_size=_MAX_WORDS_PER_CELL)
            varied = words.map(lambda drawn: _join_words(drawn, self.separator))
        unusual = elements(self.unusual) if self.unusual else usual
        # Listing a strategy several times makes it likelier.
        weighted = [usual, usual, varied, usual, varied, varied, unusual]
        return st.sampled_from(weighted).flatmap(lambda strategy: strategy)


def _build_inspectors(fitted: FittedModel) -> dict[str, _ColumnInspector]:
    """Return an inspector for each column that the model reads: directly, through derived ones or to join."""
    inspectors = {
        name: _ColumnInspector(fitted, name, inputs, [])
        for name, inputs in group_main_inputs(fitted.spec).items()
    }
    for factor in fitted.plan.factors:
        for index, column_input in enumerate(factor.inputs):
            for source in iter_source_inputs([column_input]):
                inspector = inspectors.setdefault(
                    source.column, _ColumnInspector(fitted, source.column, [], [])
                )
                inspector.inputs.append(source)
                if column_input.derivation is None:
                    inspector.uses.append(ColumnUse(factor, index))
    return inspectors


def _list_known_cells(table: RelatedRows, inspectors: Mapping[str, _ColumnInspector]) -> dict[str, Cells]:
    """Return what the model knows of each column of a related table that it reads without an aggregate."""
    known = {}
    for column in table.inputs:
        if (inspector := inspectors.get(f"{table.name}.{column}")) is None:
            continue
        pool = inspector.build_pool()
        if pool.dtype == pl.List:
            # A list is gathered from records that each have one element.
            known[column] = Cells(pl.String, [*pool.words, _UNSEEN_WORD, None])
        else:
            known[column] = Cells(pool.dtype, pool.all_cells)
    return known


def _list_patches(fitted: FittedModel) -> list[Patch]:
    """Return patches for the model's conditions, and for the values that it knows of its aggregates.

    Training keeps nothing of the columns inside an aggregate, so only such patches reach its range.
    """
    patches = list_condition_patches(serialise_derived_inputs(fitted.spec).values())
    expressions = parse_derived_columns(fitted.spec)
    for factor in fitted.plan.factors:
        for index, column_input in enumerate(factor.inputs):
            expression = expressions.get(column_input.column)
            if expression is None or not any(expression.list_aggregates()):
                continue
            use = ColumnUse(factor, index)
            goals: list[Any] = _keep_readable(list_known_levels(use)) if expression.is_text else []
            if not expression.is_text:
                edges = [x for edge in use.edges or () for x in (edge, math.floor(edge) + 1.0)]
                levels = list_known_levels(use) if column_input.accepts.kind == "levels" else []
                span = np.linspace(*use.observed.span, 5).tolist() if use.observed.span else []
                goals = [*span, *edges, *parse_levels_as_numbers(levels).tolist()]
            for goal in goals[:: 1 + len(goals) // _MAX_AGGREGATE_GOALS]:
                patches += solve(expression.to_tuples(), goal)[:2]
    return patches


@dataclass(frozen=True)
class _ColumnInspector:
    """Finds out what a model knows about one column of the table.

    Attributes:
        fitted: The model.
        name: The column's name.
        inputs: Every way in which the column is read, whether by a feature or by a derived column.
        uses: The fitted features that read the column directly.
    """

    fitted: FittedModel
    name: str
    inputs: list[ColumnInput]
    uses: list[ColumnUse]

    @property
    def profile(self) -> ColumnProfile:
        """What training recorded about the column, such as its type and range."""
        # A model of an earlier format has no profiles, so its numbers may have fractions.
        return self.fitted.summary.profiles.get(self.name, ColumnProfile(fractional=True))

    def build_pool(self) -> _CellPool:
        """Return the cells to draw: levels if a feature reads the column so, or else numbers or words."""
        for use in self.uses:
            if isinstance(use.factor.term, ArrayValued):
                arrays = [*map(list, use.factor.term.list_typical_arrays())]
                return _CellPool(pl.List(pl.Float64), arrays or [None], (), self._list_missing_cells())
        kinds = {column_input.accepts.kind for column_input in self.inputs}
        levels = _keep_readable(
            level for use in self._select_uses("levels", "flags") for level in list_known_levels(use)
        )
        if kinds & {"levels", "flags"} and (levels or "numbers" not in kinds):
            return self._build_level_pool(levels, numeric="numbers" in kinds)
        return self._build_number_pool() if "numbers" in kinds else self._build_word_pool()

    def _select_uses(self, *kinds: str) -> list[ColumnUse]:
        """Return the features that read the column as one of these kinds, such as "numbers"."""
        return [use for use in self.uses if use.input.accepts.kind in kinds]

    def _list_missing_cells(self) -> list[Any]:
        """Return a null in a list, or an empty list if some feature refuses missing values."""
        return [] if any(column_input.refuse_missing for column_input in self.inputs) else [None]

    def _build_level_pool(self, levels: list[str], *, numeric: bool) -> _CellPool:
        """Return the known levels and an unseen one. A `numeric` column gets the cells of its range too."""
        dtype = self.profile.dtype or _infer_level_type(levels)
        if not (usual := parse_levels(levels, dtype)):
            dtype, usual = pl.String(), levels
        only_known = self._select_uses("flags") or any(
            column_input.refuse_unseen for column_input in self.inputs
        )
        unseen = [] if only_known else _invent_unseen_levels(levels, dtype)
        boundaries: Sequence[Any] = ()
        if numeric and not only_known:
            numbers = self._build_number_pool(dtype)
            boundaries, unseen = [*numbers.boundaries, *numbers.usual], list(filter(None, numbers.unusual))
        unusual = [*self._list_missing_cells(), *unseen]
        return _CellPool(dtype, usual or unusual or [None], boundaries, unusual)

    def _build_word_pool(self) -> _CellPool:
        """Return texts or lists that are made of the model's vocabulary."""
        uses = sorted(self._select_uses("text", "lists"), key=lambda use: use.input.accepts.cost)
        # The vocabularies are interleaved, so that the commonest words of each come early.
        interleaved = chain.from_iterable(zip_longest(*map(list_known_levels, uses)))
        words = _keep_readable(word for word in interleaved if word is not None) or [_UNSEEN_WORD]
        as_lists = [
            column_input.accepts for column_input in self.inputs if column_input.accepts.kind == "lists"
        ]
        separator = as_lists[0].separator if as_lists else " "
        usual = [_join_words([word], separator) for word in words[:_COMMON_WORDS]]
        unusual = [_join_words([_UNSEEN_WORD], separator), _join_words([words[0], _UNSEEN_WORD], separator)]
        if self._list_missing_cells():
            unusual = [None, _join_words([], separator), *unusual]
        if separator is None:
            return _CellPool(pl.List(pl.String), usual, (), unusual, words)
        if lengths := self.profile.lengths:
            # Texts of the lengths that training saw matter to a derived `length`.
            text = (separator.join(words[:_COMMON_WORDS]) + separator) * _MAX_TEXT_LENGTH
            sizes = np.linspace(lengths[0], lengths[1] + 1, 20).clip(1, _MAX_TEXT_LENGTH).astype(int)
            usual += [text[:size] for size in sizes]
        return _CellPool(pl.String, usual, (), unusual, words, separator)

    def _build_number_pool(self, dtype: pl.DataType | None = None) -> _CellPool:
        """Return numbers, dates or times that lie within the range, on its edges and just outside it.

        The cells are of the type `dtype`, or of the column's own if that is None.
        """
        dtype, (low, high) = dtype or self._choose_number_type(), self._find_span()
        domains = {column_input.accepts.domain for column_input in self.inputs}
        # The least difference between two cells, or 0 if they may have any fraction.
        step = 0.0 if self.profile.fractional else 1.0
        if dtype == pl.Date:
            step = SECONDS_PER_DAY
        elif dtype.is_integer() or "count" in domains or self._find_quantity() != "numbers":
            step = 1.0
        width = high - low or abs(high) or 1.0

        # The midpoint comes first, as the default. Many columns are skewed, so the low end gets more points.
        shares = [0.5, *np.linspace(0, 1, _GRID_POINTS - 20), *np.geomspace(1e-4, 0.1, 19)]
        inside = [low + share * (high - low) for share in map(float, shares)]
        digits = 3 - math.floor(math.log10(width))
        inside = [step * round(x / step) if step else min(max(round(x, digits), low), high) for x in inside]

        boundaries = [low, high]
        for edge in (edge for use in self._select_uses("numbers") for edge in use.edges or ()):
            below = step * math.floor(edge / step) if step else edge
            boundaries += [below, below + step if step else _find_next_float(edge, dtype)]

        margin = max(step, step * round(width / 20 / step)) if step else width / 20
        outside = [low - margin, high + margin, *([low - step, high + step] if step else [])]

        def make_cells(numbers: list[float]) -> list[Any]:
            """Drop the numbers that a feature refuses, round the rest to the step, and convert them."""
            if domains & {"positive", "count", "amount"}:
                numbers = [x for x in numbers if x > 0 or (x == 0 and "positive" not in domains)]
            numbers = list(dict.fromkeys(step * round(x / step) if step else x for x in numbers))
            return self._format_numbers(numbers) if dtype == pl.String else cast_numbers(numbers, dtype)

        usual = make_cells(inside) or make_cells([high + margin, 1.0])
        unusual = [*self._list_missing_cells(), *make_cells(outside)]
        return _CellPool(dtype, usual, make_cells(boundaries), unusual)

    def _find_quantity(self) -> str:
        """Return whether the column holds "numbers", "dates" or "times"."""
        recorded = find_quantities(self.fitted.summary.formats).get(self.name)
        if recorded:
            return min(recorded)
        if any(use.observed.dates for use in self.uses):
            return "dates"
        if not any(column_input.accepts.domain == "time" for column_input in self.inputs):
            return "numbers"
        span = self.profile.span
        within_a_day = span is not None and 0 <= span[0] <= span[1] < SECONDS_PER_DAY
        return "times" if within_a_day and self.profile.dtype not in (pl.Date, pl.Datetime) else "dates"

    def _find_span(self) -> Span:
        """Return the range of training or, where none was kept, one that reaches every bin."""
        observed = [use.observed for use in self._select_uses("numbers")]
        recorded = [seen.span for seen in observed if seen.span and not seen.assumed]
        recorded += [self.profile.span] if self.profile.span else []
        spans = (
            recorded
            or [seen.span for seen in observed if seen.span]
            or [_FALLBACK_SPANS[self._find_quantity()]]
        )
        return min(low for low, _ in spans), max(high for _, high in spans)

    def _choose_number_type(self) -> pl.DataType:
        """Return the type that training saw or, for a text file, the simplest one that holds its values."""
        quantity, (low, high) = self._find_quantity(), self._find_span()
        if self.profile.dtype is not None:
            return self.profile.dtype
        if quantity == "dates":
            has_time_of_day = (
                low % SECONDS_PER_DAY
                or high % SECONDS_PER_DAY
                or (self.profile.span is None and not self.uses)
            )
            return pl.Datetime() if has_time_of_day else pl.Date()
        if quantity == "times":
            return pl.Time() if 0 <= low <= high < SECONDS_PER_DAY else pl.Duration()
        is_count = any(column_input.accepts.domain == "count" for column_input in self.inputs)
        is_whole = (is_count or not self.profile.fractional) and max(-low, high) < 2**53
        return pl.Int64() if is_whole else pl.Float64()

    def _format_numbers(self, numbers: list[float]) -> list[str]:
        """Write numbers for a column that training had as text, so that no cell can be read in two ways."""
        if self._find_quantity() == "dates":
            return [str(x).removesuffix(" 00:00:00") for x in cast_numbers(numbers, pl.Datetime())]
        if self._find_quantity() == "times":
            parts = [("-" * (x < 0), *divmod(int(abs(x)), 3600)) for x in numbers]
            return [
                f"{sign}{hours:02}:{seconds // 60:02}:{seconds % 60:02}" for sign, hours, seconds in parts
            ]
        seen_marks = find_formats(self.fitted.summary.formats, self.name, FormatField.DECIMAL)
        decimal_mark = self.fitted.spec.data.decimal or max(seen_marks or {"."})
        texts = [repr(x).removesuffix(".0") for x in numbers]
        # Three decimals could be taken for a group of thousands, so they get a fourth.
        texts = [text + "0" if text[-4:-3] == "." and "e" not in text else text for text in texts]
        return [text.replace(".", decimal_mark) for text in texts]


def _join_words(words: Sequence[str], separator: str | None) -> Any:
    """Return the words as one cell: a text, or a list if there is no separator."""
    return list(words) if separator is None else separator.join(words)


def _keep_readable(items: Iterable[str]) -> list[str]:
    """Return the distinct levels or words, without any that a stored model has hashed or pooled."""
    distinct = to_string_series(item for item in dict.fromkeys(items) if item != POOLED_ITEM)
    return distinct.filter(~is_hash(distinct)).to_list()


def _find_next_float(number: float, dtype: pl.DataType) -> float:
    """Return the next greater float, in 32 bits if the type has 32 and otherwise in 64."""
    if dtype == pl.Float32:
        return float(np.nextafter(np.float32(number), np.float32(np.inf)))
    return math.nextafter(number, math.inf)


def _infer_level_type(levels: list[str]) -> pl.DataType:
    """Return the type of levels from a text file: boolean or integer if all are spelled so, or else text."""
    if levels and {level.lower() for level in levels} <= {"true", "false"}:
        return pl.Boolean()
    respelled = to_string_series(levels).cast(pl.Int64, strict=False).cast(pl.String)
    return pl.Int64() if levels and respelled.to_list() == levels else pl.String()


def _invent_unseen_levels(levels: list[str], dtype: pl.DataType) -> list[Any]:
    """Return cells of this type that are none of the levels. There may be no such cell, as for a boolean."""
    if dtype == pl.String:
        return [UNSEEN_LEVEL]
    if dtype == pl.Boolean:
        return [flag for flag in (False, True) if flag not in parse_levels(levels, dtype)]
    greatest = float(np.fmax.reduce(parse_levels_as_numbers(levels), initial=0))
    return cast_numbers([greatest + (SECONDS_PER_DAY if dtype == pl.Date else 1)], dtype)
