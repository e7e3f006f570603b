"""The values of a column at which its effect is given: its levels, or steps through its numbers."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints, find_roundest
from bayesdsl.columns.base import ColumnInput, Values
from bayesdsl.columns.expressions import Node
from bayesdsl.columns.number_parser import find_numeric_markers
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.distributions.binned import name_bins
from bayesdsl.distributions.lookup import MISSING
from bayesdsl.distributions.term_protocols import Tabular
from bayesdsl.errors import SpecError, did_you_mean, listed, quoted
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.table import Batch
from bayesdsl.model.attribution import ColumnTerm, as_number_input, list_column_terms
from bayesdsl.model.fitted import FittedModel

# A smooth curve is given in about so many steps, unless bins already cut its column at so many edges.
_SMOOTH_STEPS, _ENOUGH_EDGES = 24, 8
# Steps grow by a constant factor in a positive range whose ends are further apart than this factor.
_WIDE_RANGE = 100
# The edges of a derived number's bins are traced back on such a grid, and given to so many digits.
_GRID_POINTS, _BISECTIONS, _EDGE_DIGITS = 2049, 40, 9


class _Use(NamedTuple):
    """One input that a column owns, with its term and its position there."""

    term: ColumnTerm
    position: int
    source: ColumnInput


class _Range(NamedTuple):
    """A column's least and greatest training value, which are infinite if unknown, and their kind."""

    low: float
    high: float
    is_whole: bool
    dates: bool

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.high))


@dataclass(frozen=True)
class Steps:
    """A column's steps or levels, of which the last is a missing value.

    Attributes:
        column: The column's name.
        labels: The name of each.
        cells: A value in each, as a table would have it.
        edges: For a number, the edges between the steps, and otherwise None.
        counts: The training rows in each, or None if the model does not hold them.
        guide: The input by which a row's step is found.
        known: For a number, what the model keeps of its range, and otherwise None.
    """

    column: str
    labels: pl.Series
    cells: pl.Series
    edges: Floats | None
    counts: Floats | None
    guide: _Use
    known: _Range | None = None

    @property
    def numbers(self) -> pl.Series:
        """A number inside each step, or null for a level."""
        return self.cells if self.edges is not None else pl.Series(dtype=pl.Float64).clear(len(self.cells))

    def read(self, term: ColumnTerm) -> dict[int, Values]:
        """Return the steps as the values of each of the term's inputs that the column owns."""
        inputs = term.factor.inputs
        return {
            index: _read_cells(inputs[index], self.column, self.cells) for index in term.inputs[self.column]
        }

    def find(self, fitted: FittedModel, reader: BatchReader, batch: Batch) -> Ints:
        """Return the step of each row of a batch, or -1 for a level that the model does not know."""
        term, position, source = self.guide
        if self.edges is not None:
            source = source if source.column == self.column else replace(source, markers=())
            numbers = reader.read(
                replace(as_number_input(fitted, self.column), markers=source.markers), batch
            )
            return np.searchsorted(np.append(self.edges, np.inf), cast("Floats", numbers.as_numbers()))
        table, step_of_code = cast("Tabular", term.factor.term), np.full(len(self.cells) + 1, -1)
        step_of_code[table.encode_column(position, self.read(term)[position])] = np.arange(len(self.cells))
        return step_of_code[table.encode_column(position, reader.read(source, batch))]


def _read_cells(source: ColumnInput, column: str, cells: pl.Series) -> Values:
    """Return the values of an input when the column that owns it has these cells."""
    derivation = None
    if source.column != column:
        derivation = cast("Node", source.derivation).replace_with_columns([column])
    source = replace(source, derivation=derivation, markers=(), refuse_missing=False)
    return BatchReader((), False).read(source, Batch({column: cells}, range(len(cells))))


def find_terms(fitted: FittedModel, column: str) -> list[ColumnTerm]:
    """Return the terms that read a column. A column that the model does not read is refused."""
    terms = list_column_terms(fitted)
    read = list(dict.fromkeys(name for term in terms for name in term.inputs))
    if column not in read:
        hint = did_you_mean(str(column), read) or f"it reads {listed(read)}"
        raise SpecError(f"the model does not read a column {quoted(column)}; {hint}")
    return [term for term in terms if column in term.inputs]


def has_steps(fitted: FittedModel, column: str) -> bool:
    """Tell whether a column that the model reads holds single values, and not text, lists or arrays."""
    return not any(
        use.source.accepts.kind in ("text", "lists", "arrays") for use in _list_uses(fitted, column)
    )


def holds_arrays(fitted: FittedModel, column: str) -> bool:
    """Tell whether the model reads a column as arrays of numbers."""
    return any(use.source.accepts.kind == "arrays" for use in _list_uses(fitted, column))


def list_steps(fitted: FittedModel, column: str) -> Steps:
    """Return a column's levels if any term reads it so, and otherwise steps through its numbers."""
    if holds_arrays(fitted, column):
        raise SpecError(
            f"{quoted(column)} holds arrays, so it has no steps; "
            "parameters(FEATURE), or `show --feature`, gives each position's mean by class"
        )
    if not has_steps(fitted, column):
        raise SpecError(
            f"{quoted(column)} holds text or lists, so it has words and no steps; "
            "importance(FEATURE) lists those that tell most"
        )
    uses = sorted(_list_uses(fitted, column), key=lambda use: use.source.column != column)
    tables = [
        (use, use.term.factor.term)
        for use in uses
        if use.source.column == column and isinstance(use.term.factor.term, Tabular)
    ]
    # Training keeps a range for what it reads as numbers, even if that ends in a single bin.
    by_level = [(use, table) for use, table in tables if use.term.factor.observed[use.position].span is None]
    if not by_level:
        return _list_number_steps(fitted, column, uses, tables)
    counted = [(use, *table.count_levels(use.position)) for use, table in by_level]
    guide, levels, counts = max(counted, key=lambda option: len(option[1]))
    numbers = levels.cast(pl.Float64, strict=False)
    order = (levels if numbers.has_nulls() else numbers).arg_sort().to_numpy()
    cells = levels[order].extend_constant(None, 1)
    return Steps(column, cells.fill_null(MISSING), cells, None, np.append(counts[order], counts[-1]), guide)


def _list_uses(fitted: FittedModel, column: str) -> list[_Use]:
    terms = find_terms(fitted, column)
    return [_Use(term, index, term.factor.inputs[index]) for term in terms for index in term.inputs[column]]


def _list_number_steps(
    fitted: FittedModel, column: str, uses: Sequence[_Use], tables: Sequence[tuple[_Use, Tabular]]
) -> Steps:
    """Return the steps between the edges of all bins, and further ones if a smooth term needs them."""
    known = _find_range(fitted, column, uses)
    cuts: list[Sequence[float] | Floats] = [table.edges(use.position) for use, table in tables]
    cuts += [found for use in uses if (found := _trace_derived_edges(use, column, known)) is not None]
    edges = np.unique([edge for found in cuts for edge in found])
    if len(cuts) < len(uses) and known.is_finite and len(edges) < _ENOUGH_EDGES:
        edges = np.union1d(edges, _choose_smooth_edges(known))
    domains = {use.source.accepts.domain for use in uses if use.source.column == column}
    least = 0.0 if domains & {"positive", "count", "amount"} else -np.inf
    numbers = _pick_inside(edges, known._replace(low=max(known.low, least)))
    markers = (*fitted.spec.data.missing, *(marker for use in uses for marker in use.source.markers))
    numbers = _avoid_markers(numbers, edges, find_numeric_markers(markers))
    # A step may lie wholly outside what another term accepts. It is left out, and joins the next one.
    is_valid = numbers > 0 if "positive" in domains else numbers >= least
    is_valid &= (numbers == np.floor(numbers)) | ("count" not in domains)
    names = to_string_series(name_bins(edges, known.dates, edges))
    alike = (
        table.count_levels(use.position)[1]
        for use, table in tables
        if np.array_equal(table.edges(use.position), edges)
    )
    counts = next(alike, None)
    return Steps(
        column,
        names.filter(is_valid).extend_constant(MISSING, 1),
        pl.Series(numbers[is_valid]).extend_constant(None, 1),
        edges[is_valid[:-1]][: max(0, int(is_valid.sum()) - 1)],
        None if counts is None else counts[np.append(is_valid, True)],
        uses[0],
        known,
    )


def _find_range(fitted: FittedModel, column: str, uses: Sequence[_Use]) -> _Range:
    """Return what the model keeps of a column's range. Declared edges alone keep none."""
    direct = [use for use in uses if use.source.column == column]
    observed = [use.term.factor.observed[use.position] for use in direct]
    spans = [seen.span for seen in observed if seen.span and not seen.assumed]
    is_whole = any(use.source.accepts.domain == "count" for use in direct)
    if profile := fitted.summary.profiles.get(column):
        spans += [profile.span] if profile.span else []
        is_whole |= not profile.fractional
    elif expression := cast("Node | None", as_number_input(fitted, column).derivation):
        is_whole |= expression.integer_range is not None
    low, high = (min(low for low, _ in spans), max(high for _, high in spans)) if spans else (-np.inf, np.inf)
    return _Range(low, high, is_whole, any(seen.dates for seen in observed))


def _trace_derived_edges(use: _Use, column: str, known: _Range) -> Floats | None:
    """Return the values of a column at which a number derived from it enters another bin.

    They are found on a grid, and then by bisection. The result is None if the input is no such bins.
    """
    term = use.term.factor.term
    if use.source.column == column or not known.is_finite or not isinstance(term, Tabular):
        return None
    if not len(term.edges(use.position)):
        return None

    def find_bins(numbers: Floats) -> Ints:
        return term.encode_column(use.position, _read_cells(use.source, column, pl.Series(numbers)))

    grid = np.linspace(known.low, known.high, _GRID_POINTS)
    if known.low > 0:
        grid = np.union1d(grid, np.geomspace(known.low, known.high, _GRID_POINTS))
    bins = find_bins(grid)
    changes = np.flatnonzero(bins[1:] != bins[:-1])
    below, above = grid[changes], grid[changes + 1]
    for _ in range(_BISECTIONS if len(changes) else 0):
        middle = below / 2 + above / 2
        stays = find_bins(middle) == bins[changes]
        below, above = np.where(stays, middle, below), np.where(stays, above, middle)
    edges = np.array([float(f"{edge:.{_EDGE_DIGITS}g}") for edge in below.tolist()])
    return np.floor(edges) if known.is_whole else edges


def _choose_smooth_edges(known: _Range) -> Floats:
    """Return round edges that cut a range into steps of equal width or, if it is very wide, equal ratio."""
    low, high = known.low, known.high
    space = np.geomspace if low > 0 and high > _WIDE_RANGE * low else np.linspace
    edges = [
        find_roundest(point - (point - before) / 4, point + (point - before) / 4, point)
        for before, point in pairwise(space(low, high, _SMOOTH_STEPS + 1)[:-1].tolist())
        if before < point
    ]
    return np.unique(np.floor(edges) if known.is_whole else edges)


def _pick_inside(edges: Floats, known: _Range) -> Floats:
    """Return a round number near the middle of each step.

    An outer step is taken to be as wide as its neighbour, or less if the range ends sooner. If the range is
    not known, the first step gets its own edge, since anything lower may be impossible.
    """
    if not len(edges):
        middle = np.array([known.low / 2 + known.high / 2 if known.is_finite else 1.0])
        return np.floor(middle) if known.is_whole else middle
    widths = np.diff(edges)[[0, -1]] if len(edges) > 1 else np.full(2, abs(edges[0]) or 1.0)
    first = min(edges[0], max(edges[0] - widths[0], known.low)) if known.is_finite else edges[0]
    last = min(edges[-1] + widths[1], known.high if known.high > edges[-1] else np.inf)
    lows, highs = np.append(first, edges), np.append(edges, last)
    middle = np.array(
        [
            find_roundest(0.6 * low + 0.4 * high, 0.4 * low + 0.6 * high, low / 2 + high / 2)
            for low, high in zip(lows.tolist(), highs.tolist(), strict=True)
        ]
    )
    if known.is_whole:
        whole = np.minimum(np.ceil(middle), np.append(np.floor(edges), np.inf))
        whole[-1] = whole[-1] if known.is_finite else np.floor(edges[-1]) + 1
        middle = np.where(whole > np.append(-np.inf, edges), whole, middle)
    return np.asarray(np.maximum(middle, np.append(-np.inf, np.nextafter(edges, np.inf))))


def _avoid_markers(numbers: Floats, edges: Floats, markers: Collection[float]) -> Floats:
    """Move each number that would be read as a missing value to another place in its step."""
    numbers = numbers.copy()
    for step, number in enumerate(numbers.tolist()):
        nearby = (number + shift for shift in (0, 1, -1, 2, -2, 0.5, -0.5, 1e-3, -1e-3))
        inside = (other for other in nearby if other not in markers and np.searchsorted(edges, other) == step)
        numbers[step] = next(inside, number)
    return numbers
