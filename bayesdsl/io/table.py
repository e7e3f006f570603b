"""The contract of a table: which columns are requested of it, and the batches in which it gives them."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Ints
from bayesdsl.columns.base import Input, Parsed, sources_of
from bayesdsl.columns.cell_formats import BatchFormats, ColumnFormat, Locale
from bayesdsl.columns.unreadable import Cause, Unreadable
from bayesdsl.errors import DataError, did_you_mean, listed, quoted, warn

# The most rows that are worked on at once, and that are asked of a stream at once.
BATCH_ROWS = 1 << 18
STREAM_ROWS = 1 << 17
_ONE_EACH = "--keep takes one column; repeat it for more."
_TEXT_BYTES = 1 << 22


class AbsentColumnsError(DataError):
    def __init__(self, message: str, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.columns = columns


class NumericColumn(NamedTuple):
    """A column that is read as numbers, dates or times, and so has a format to detect."""

    # What means "missing" to the features that read it, beside the table's own markers.
    markers: tuple[str, ...] = ()
    # Whether a mix of numbers, dates and times is refused. A column that only gives its hour may have one.
    has_one_quantity: bool = True


@dataclass(frozen=True)
class Wanted:
    """The columns to read. With `everything`, the table's other named columns come too, in its order."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    target: str | None = None
    everything: bool = False
    # Columns to pass through. Each is found on its own, so it may be one that a feature reads.
    copied: tuple[str, ...] = ()
    # The columns that are read as lists, each with any separator that splits a cell of text.
    lists: Mapping[str, str | None] = field(default_factory=dict)
    # Columns whose spelling nobody needs, so that a text file may give them as numbers.
    numbers: frozenset[str] = frozenset()
    # The columns whose formats each batch is given, if it has them.
    numeric: Mapping[str, NumericColumn] = field(default_factory=dict)

    @cached_property
    def names(self) -> Collection[str]:
        """In order, and quick to search: a wide table asks once for each of its columns."""
        return dict.fromkeys(self.required + self.optional)

    @property
    def inferring(self) -> bool:
        """Whether the other columns are only candidates for a first spec, so that one may be left out."""
        return self.everything and self.target in self.names

    def keeps(self, name: str) -> bool:
        """Whether a column goes on to the output."""
        return name in self.copied or (self.everything and not self.inferring)

    def positions(self, header: Sequence[str], source: str, advice: str = "") -> dict[str, int]:
        """Where each wanted column is: by its exact name, or else ignoring case and spacing."""
        exact: dict[str, list[int]] = {}
        for at, name in enumerate(header):
            exact.setdefault(name, []).append(at)
        found = {name: exact[name] for name in self.names if name in exact}
        if len(found) < len(self.names):
            loose: dict[str, list[int]] = {}
            for at, name in enumerate(header):
                if name not in found and (name != self.target or self.target in self.names):
                    loose.setdefault(name_key(name), []).append(at)
            found |= {
                n: loose.pop(name_key(n)) for n in self.names if n not in found and name_key(n) in loose
            }
        if absent := [name for name in dict.fromkeys(self.required) if name not in found]:
            raise AbsentColumnsError(_absence(absent, header, source, advice), absent)
        if self.everything:
            taken = {at for places in found.values() for at in places}
            found |= {name: places for name, places in exact.items() if name and places[0] not in taken}
            found = dict(sorted(found.items(), key=lambda pair: pair[1]))
        for name, places in found.items():
            if len(places) > 1:
                clash = f"{source}: columns {places[0] + 1} and {places[1] + 1} are both named {quoted(name)}"
                if name in self.names or not self.inferring:
                    raise DataError(f"{clash}; rename one")
                warn(f"{clash}, and were left out; rename one to use them")
        copies = Wanted(self.copied).positions(header, source, _ONE_EACH) if self.copied else {}
        return copies | {name: places[0] for name, places in found.items() if len(places) == 1}


class Beside(NamedTuple):
    """What to read besides a spec's own columns, and the columns to pass through."""

    inputs: tuple[Input, ...] = ()
    copied: tuple[str, ...] = ()

    def added_to(self, wanted: Wanted) -> Wanted:
        columns = (source.column for source in sources_of(self.inputs))
        numeric = numeric_columns(self.inputs, wanted.numeric)
        return replace(wanted, required=(*wanted.required, *columns), copied=self.copied, numeric=numeric)


def numeric_columns(
    inputs: Iterable[Input], beside: Mapping[str, NumericColumn] | None = None
) -> dict[str, NumericColumn]:
    """Return `Wanted.numeric` for these inputs, added to any columns that are read `beside` them."""
    columns = dict(beside or {})
    for source in sources_of(inputs):
        if source.accepts.kind == "numbers":
            column = NumericColumn(source.markers, source.accepts.domain != "time")
            if (other := columns.get(source.column, column)) != column:
                markers = tuple(dict.fromkeys(other.markers + column.markers))
                column = NumericColumn(markers, other.has_one_quantity or column.has_one_quantity)
            columns[source.column] = column
    return columns


def lists_among(inputs: Iterable[Input]) -> dict[str, str | None]:
    """`Wanted.lists` for these inputs."""
    return {own.column: own.accepts.separator for own in inputs if own.accepts.kind == "lists"}


def numbers_among(inputs: Iterable[Input], besides: Iterable[str] = ()) -> frozenset[str]:
    """`Wanted.numbers` for these inputs: the columns that are read only as numbers."""
    numbers, others = set(), set(besides)
    for own in sources_of(inputs):
        if own.accepts.kind == "numbers" and own.accepts.domain != "time":
            numbers.add(own.column)
        else:
            others.add(own.column)
    return frozenset(numbers - others)


def name_key(name: str) -> str:
    """Column names match when these do."""
    return " ".join(unicodedata.normalize("NFC", name).lstrip("\ufeff").lower().split())


def _absence(absent: Sequence[str], header: Sequence[str], source: str, advice: str) -> str:
    hints = {name: did_you_mean(name, header) for name in absent[:20] if "," not in name}
    lines = [f"{source}: no column {quoted(name)}; {hint}" for name, hint in hints.items() if hint]
    if unlike := [name for name in absent if not hints.get(name)]:
        present = f"its columns are {listed(header, 12)}" if header else "it has no columns"
        noun = "column" if len(unlike) == 1 else "columns"
        lines.append(f"{source}: no {noun} {listed(unlike)}; {present}")
        if advice:
            lines.append(advice)
    return "\n".join(lines)


# Columns of text as numbers, by name and by the markers of missing values that they were parsed under.
ParsedColumns = dict[tuple[str, tuple[str, ...]], Parsed]


@dataclass(frozen=True)
class Batch:
    """Some rows of the wanted columns, and where they came from."""

    # The Series themselves are nameless, because Polars takes a name such as ^a.*$ for a pattern.
    columns: dict[str, pl.Series]
    # Positions in the source, from 0, and for a text file or a sheet the line of each.
    rows: range | Ints
    source: str = ""
    lines: Ints | None = None
    locale: Locale = field(default=Locale())
    # In a column of text, the cells that the file holds as numbers, which have a point whatever its mark.
    typed: Mapping[str, Bools] = field(default_factory=dict)
    # The index of its file or frame among the table's parts.
    part: int = 0
    formats: BatchFormats = field(default=BatchFormats())
    # What was parsed to detect the formats. `replace` drops it, since the copy may have other cells.
    parsed: ParsedColumns = field(default_factory=dict, init=False, repr=False)
    # Each derived column that was computed. It is a batch apart, since the table may have one so named.
    derived: dict[str, Batch] = field(default_factory=dict, init=False, repr=False)
    # What was read to compute them.
    operands: dict[Input, pl.Series] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def untyped(self) -> bool:
        """Whether columns are text only because the file has no types."""
        return self.lines is not None

    def with_formats(self, part: int, formats: BatchFormats, parsed: ParsedColumns) -> Batch:
        """Return the same rows with their part, their formats and the columns that are already parsed."""
        batch = replace(self, part=part, formats=formats)
        batch.parsed.update(parsed)
        return batch

    def format_of(self, column: str) -> ColumnFormat:
        """Return the format of a numeric column of text. If none was detected, only the locale is known."""
        return self.formats.columns.get(column) or ColumnFormat.from_locale(self.locale)

    def holding(self, wanted: Input) -> Batch:
        """This batch, or that of a derived column which has been read."""
        return self if wanted.derivation is None else self.derived[wanted.column]

    def place(self, at: int) -> str:
        """Where a row of this batch is, for a message."""
        if self.lines is not None:
            return f"on line {self.lines[at]} (row {self.rows[at]}, counting from 0)"
        return f"in row {self.rows[at]} (counting from 0)"

    def slice(self, start: int, stop: int) -> Batch:
        if start == 0 and stop >= len(self):
            return self
        columns = {name: values.slice(start, stop - start) for name, values in self.columns.items()}
        lines = None if self.lines is None else self.lines[start:stop]
        typed = {name: cells[start:stop] for name, cells in self.typed.items()}
        batch = replace(self, columns=columns, rows=self.rows[start:stop], lines=lines, typed=typed)
        batch.parsed.update({key: found.take(slice(start, stop)) for key, found in self.parsed.items()})
        return batch

    def take(self, positions: Ints) -> Batch:
        rows = np.arange(self.rows.start, self.rows.stop) if isinstance(self.rows, range) else self.rows
        columns = {name: values[positions] for name, values in self.columns.items()}
        lines = None if self.lines is None else self.lines[positions]
        typed = {name: cells[positions] for name, cells in self.typed.items()}
        batch = replace(self, columns=columns, rows=rows[positions], lines=lines, typed=typed)
        batch.parsed.update({key: found.take(positions) for key, found in self.parsed.items()})
        return batch

    def pieces(self, most_rows: int, text_costs: Mapping[str, int] | None = None) -> Iterator[Batch]:
        """Even slices that bound the rows, and the text to be tokenised. An empty batch is one piece."""
        count = max(1, -(-len(self) // most_rows))
        for piece in range(count):
            rows = self.slice(len(self) * piece // count, len(self) * (piece + 1) // count)
            yield from rows._by_text(text_costs) if text_costs and len(rows) > 1 else [rows]

    def _by_text(self, costs: Mapping[str, int]) -> Iterator[Batch]:
        textual = (name for name in costs if self.columns[name].dtype in (pl.String, pl.Categorical, pl.Enum))
        texts = {name: self.columns[name].cast(pl.String) for name in textual}
        if sum(costs[name] * text.estimated_size() for name, text in texts.items()) < _TEXT_BYTES:
            yield self
            return
        size = np.zeros(len(self))
        for name, text in texts.items():
            size += float(costs[name]) * text.str.len_bytes().fill_null(0).to_numpy()
        reached = np.cumsum(size)
        count = int(reached[-1] // _TEXT_BYTES) + 1
        cuts = np.searchsorted(reached, reached[-1] * np.arange(1, count) / count)
        for start, stop in pairwise(sorted({0, *cuts.tolist(), len(self)})):
            yield self.slice(start, stop)


class Part(Protocol):
    """One file or frame. It can be read again, and always gives at least one batch, even an empty one."""

    @property
    def name(self) -> str:
        """What messages call it; '' for a frame."""

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        """Batches in order, each with the share of the part read so far, if that is known."""


@dataclass(frozen=True)
class InvalidValues:
    """The first bad value of a column, and how many there are."""

    column: str
    source: str
    first: str
    fault: str
    advice: str
    count: int
    cause: Cause = Cause.OTHER

    def plus(self, other: InvalidValues) -> InvalidValues:
        return replace(self, count=self.count + other.count)

    def __str__(self) -> str:
        source = f"{self.source}: " if self.source else ""
        total = "1 such value" if self.count == 1 else f"{self.count:,} such values"
        return f"{source}column {quoted(self.column)} has {self.first}, {self.fault} ({total}); {self.advice}"


class InvalidValuesError(DataError):
    """Invalid values in one batch. Whoever holds the whole table counts the rest."""

    def __init__(self, invalid: InvalidValues) -> None:
        super().__init__(invalid)
        self.invalid = invalid


def invalid_values(batch: Batch, column: str, unreadable: Unreadable) -> InvalidValuesError:
    at = int(np.argmax(unreadable.where))
    value = batch.columns[column].slice(at, 1).to_list()[0]
    shown = "no value" if value is None else quoted(value.strip() if isinstance(value, str) else value)
    count = int(unreadable.where.sum())
    return InvalidValuesError(
        InvalidValues(
            column,
            batch.source,
            f"{shown} {batch.place(at)}",
            unreadable.fault,
            unreadable.advice,
            count,
            unreadable.cause,
        )
    )
