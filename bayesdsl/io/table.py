"""The interface between the readers of tables and the code that uses their rows.

A table consists of parts, each of which is one file or one frame. The caller says which columns it needs in a
`ColumnRequest`, and each `Part` answers with a stream of `Batch` objects. A batch remembers where its rows
came from, so that an error about an invalid value can name the file and the line.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Ints
from bayesdsl.columns.base import AcceptedCells, ColumnInput, ParsedNumbers, iter_source_inputs
from bayesdsl.columns.cell_formats import BatchFormats, ColumnFormat, Locale
from bayesdsl.columns.unreadable import UnreadableCause, UnreadableCells
from bayesdsl.errors import DataError, did_you_mean, listed, quoted, warn

if TYPE_CHECKING:
    from bayesdsl.columns.related import Relations

# The most rows that are counted or scored at once.
BATCH_ROWS = 1 << 18
# The most rows that are requested at once from a source that streams.
STREAM_ROWS = 1 << 17
_KEEP_ADVICE = "--keep takes one column; repeat it for more."
# The amount of text, weighted by its cost, that is tokenised at once.
_MAX_TEXT_BYTES = 1 << 22
# The most elements of arrays that are counted or scored at once.
_MAX_ARRAY_ELEMENTS = 1 << 23

# Text columns that were parsed as numbers, keyed by name and by the missing-value markers that were used.
ParsedColumns = dict[tuple[str, tuple[str, ...]], ParsedNumbers]


class Part(Protocol):
    """One file or frame. It can be read again, and always gives at least one batch, even an empty one."""

    @property
    def name(self) -> str:
        """The name of the part in messages, or "" for a frame."""

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        """Yield the batches in order, each with the fraction of the part read so far, or None if unknown."""


@dataclass(frozen=True)
class Batch:
    """Some rows of the requested columns, with the location of each row in its source."""

    # The Series themselves are nameless, because Polars takes a name such as ^a.*$ for a pattern.
    columns: dict[str, pl.Series]
    # The position of each row in its part, counting from 0.
    rows: range | Ints
    # The name of the part in messages, or "" for a frame.
    source: str = ""
    # The line number of each row, counting from 1. None unless the part is a text file or a sheet.
    lines: Ints | None = None
    locale: Locale = field(default=Locale())
    # For a text column, a mask of the cells that the source stores as numbers, as a workbook does. Their
    # text has a decimal point, whichever decimal mark the other cells use.
    stored_as_number: Mapping[str, Bools] = field(default_factory=dict)
    # The index of its file or frame among the table's parts.
    part: int = 0
    formats: BatchFormats = field(default=BatchFormats())
    # The columns that were computed from related tables, and are not the table's own.
    joined: frozenset[str] = frozenset()
    # A cache of what format detection parsed. `replace` drops it, since the copy may have other cells.
    parsed: ParsedColumns = field(default_factory=dict, init=False, repr=False)
    # A cache of derived columns. Each has a separate batch, since the table may have a column of that name.
    derived: dict[str, Batch] = field(default_factory=dict, init=False, repr=False)
    # A cache of the source columns that were read to compute the derived ones.
    operands: dict[ColumnInput, pl.Series] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_untyped(self) -> bool:
        """Whether the rows come from a text file or a sheet, where a column may be text for lack of types."""
        return self.lines is not None

    def with_formats(self, part: int, formats: BatchFormats, parsed: ParsedColumns) -> Batch:
        """Return the same rows with their part, their formats and the columns that are already parsed."""
        batch = replace(self, part=part, formats=formats)
        batch.parsed.update(parsed)
        return batch

    def with_joined(self, columns: Mapping[str, pl.Series], quantities: Mapping[str, str]) -> Batch:
        """Return the same rows with columns from related tables, and the quantities of their sources."""
        batch = replace(
            self,
            columns={**self.columns, **columns},
            joined=frozenset(columns),
            formats=replace(self.formats, quantities={**self.formats.quantities, **quantities}),
            stored_as_number={
                name: mask for name, mask in self.stored_as_number.items() if name not in columns
            },
        )
        batch.parsed.update({key: parsed for key, parsed in self.parsed.items() if key[0] not in columns})
        return batch

    def get_format(self, column: str) -> ColumnFormat:
        """Return the format of a numeric column of text. If none was detected, only the locale is known."""
        return self.formats.columns.get(column) or ColumnFormat.from_locale(self.locale)

    def get_batch_for(self, column_input: ColumnInput) -> Batch:
        """Return the batch that holds an input's column.

        That is this batch, unless the column is derived. A derived column must already have been read.
        """
        return self if column_input.derivation is None else self.derived[column_input.column]

    def describe_location(self, index: int) -> str:
        """Describe the location of the row at `index` for a message, as in "in row 3 (counting from 0)"."""
        if self.lines is not None:
            return f"on line {self.lines[index]} (row {self.rows[index]}, counting from 0)"
        return f"in row {self.rows[index]} (counting from 0)"

    def slice(self, start: int, stop: int) -> Batch:
        """Return the rows from `start` up to but not including `stop`."""
        if start == 0 and stop >= len(self):
            return self
        columns = {name: values.slice(start, stop - start) for name, values in self.columns.items()}
        lines = None if self.lines is None else self.lines[start:stop]
        typed = {name: mask[start:stop] for name, mask in self.stored_as_number.items()}
        batch = replace(
            self, columns=columns, rows=self.rows[start:stop], lines=lines, stored_as_number=typed
        )
        batch.parsed.update({key: parsed.take(slice(start, stop)) for key, parsed in self.parsed.items()})
        return batch

    def take(self, positions: Ints) -> Batch:
        """Return the rows at these positions in the batch."""
        rows = np.arange(self.rows.start, self.rows.stop) if isinstance(self.rows, range) else self.rows
        columns = {name: values[positions] for name, values in self.columns.items()}
        lines = None if self.lines is None else self.lines[positions]
        typed = {name: mask[positions] for name, mask in self.stored_as_number.items()}
        batch = replace(self, columns=columns, rows=rows[positions], lines=lines, stored_as_number=typed)
        batch.parsed.update({key: parsed.take(positions) for key, parsed in self.parsed.items()})
        return batch

    def split_evenly(self, max_rows: int, text_costs: Mapping[str, int] | None = None) -> Iterator[Batch]:
        """Split the batch into slices of about equal size, with at most `max_rows` rows in each.

        `text_costs` gives the relative cost of tokenising one byte of each text column. With it, a slice that
        holds much text is split further, as is one of wide arrays. An empty batch yields one empty slice.
        """
        if width := sum(self.formats.widths.values()):
            max_rows = min(max_rows, max(1, _MAX_ARRAY_ELEMENTS // width))
        count = max(1, -(-len(self) // max_rows))
        for index in range(count):
            rows = self.slice(len(self) * index // count, len(self) * (index + 1) // count)
            yield from rows._split_by_text_size(text_costs) if text_costs and len(rows) > 1 else [rows]

    def _split_by_text_size(self, costs: Mapping[str, int]) -> Iterator[Batch]:
        """Yield slices that each hold about `_MAX_TEXT_BYTES` of cost-weighted text, or less."""
        text_columns = (
            name for name in costs if self.columns[name].dtype in (pl.String, pl.Categorical, pl.Enum)
        )
        texts = {name: self.columns[name].cast(pl.String) for name in text_columns}
        if sum(costs[name] * text.estimated_size() for name, text in texts.items()) < _MAX_TEXT_BYTES:
            yield self
            return
        row_costs = np.zeros(len(self))
        for name, text in texts.items():
            row_costs += float(costs[name]) * text.str.len_bytes().fill_null(0).to_numpy()
        cumulative = np.cumsum(row_costs)
        count = int(cumulative[-1] // _MAX_TEXT_BYTES) + 1
        cuts = np.searchsorted(cumulative, cumulative[-1] * np.arange(1, count) / count)
        for start, stop in pairwise(sorted({0, *cuts.tolist(), len(self)})):
            yield self.slice(start, stop)


@dataclass(frozen=True)
class ColumnRequest:
    """A request that says which columns to read from a table, and how they will be used."""

    required: tuple[str, ...]
    # Columns that are read if the table has them.
    optional: tuple[str, ...] = ()
    # The target column. Even if it is not read, its name helps to find the header.
    target: str | None = None
    # Whether all other named columns are read too, in the table's order.
    all_columns: bool = False
    # Columns to copy to the output. They are looked up separately, so a feature may also read one.
    copied: tuple[str, ...] = ()
    # The columns that are read as lists, each with any separator that splits a cell of text.
    lists: Mapping[str, str | None] = field(default_factory=dict)
    # Columns that are used only as numbers, or only as flags, which the CSV reader may thus parse directly.
    numbers: frozenset[str] = frozenset()
    flags: frozenset[str] = frozenset()
    # The columns whose number or date format is detected and attached to each batch.
    numeric: Mapping[str, NumericColumn] = field(default_factory=dict)
    # The related tables, from which some of the named columns may have to be joined.
    relations: Relations | None = None
    # The columns that may hold a list of related records in each row.
    nested: tuple[str, ...] = ()

    @cached_property
    def names(self) -> Collection[str]:
        """The required and optional columns in order, as dict keys so that membership tests are fast."""
        return dict.fromkeys(self.required + self.optional)

    @property
    def inferring(self) -> bool:
        """Whether the table is being read to infer a spec.

        The columns that are not named are then only candidates for features, so a reader may leave out a
        faulty one with a warning.
        """
        return self.all_columns and self.target in self.names

    def as_text(self, names: Collection[str]) -> ColumnRequest:
        """Return the same request, but with these columns as the file spells them."""
        return replace(self, numbers=self.numbers.difference(names), flags=self.flags.difference(names))

    def copies_to_output(self, name: str) -> bool:
        """Return whether a column is copied to the output, in which case its cells must stay unchanged."""
        return name in self.copied or (self.all_columns and not self.inferring)

    def find_positions(self, header: Sequence[str], source: str, advice: str = "") -> dict[str, int]:
        """Return the index in `header` of each requested column.

        A name is matched exactly if possible, and otherwise ignoring case and spacing. A required column that
        is absent raises AbsentColumnsError, which may end with `advice`. A name that occurs twice raises
        DataError. `source` names the table in messages.
        """
        exact: dict[str, list[int]] = {}
        for index, name in enumerate(header):
            exact.setdefault(name, []).append(index)
        found = {name: exact[name] for name in self.names if name in exact}
        if len(found) < len(self.names):
            loose: dict[str, list[int]] = {}
            for index, name in enumerate(header):
                if name not in found and (name != self.target or self.target in self.names):
                    loose.setdefault(normalize_column_name(name), []).append(index)
            found |= {
                name: loose.pop(normalize_column_name(name))
                for name in self.names
                if name not in found and normalize_column_name(name) in loose
            }
        if absent := [name for name in dict.fromkeys(self.required) if name not in found]:
            raise AbsentColumnsError(_describe_absent_columns(absent, header, source, advice), absent)
        if self.all_columns:
            taken = {index for indices in found.values() for index in indices}
            found |= {name: indices for name, indices in exact.items() if name and indices[0] not in taken}
            found = dict(sorted(found.items(), key=lambda pair: pair[1]))
        for name, indices in found.items():
            if len(indices) > 1:
                message = (
                    f"{source}: columns {indices[0] + 1} and {indices[1] + 1} are both named {quoted(name)}"
                )
                if name in self.names or not self.inferring:
                    raise DataError(f"{message}; rename one")
                warn(f"{message}, and were left out; rename one to use them")
        copies = (
            ColumnRequest(self.copied).find_positions(header, source, _KEEP_ADVICE) if self.copied else {}
        )
        return copies | {name: indices[0] for name, indices in found.items() if len(indices) == 1}


class NumericColumn(NamedTuple):
    """A column that is read as numbers, dates or times, and so has a format to detect."""

    # The missing-value markers of the features that read it, in addition to those of the table.
    markers: tuple[str, ...] = ()
    # Whether a mix of numbers, dates and times is refused. It is allowed if only time parts are read.
    has_one_quantity: bool = True
    # Whether each cell is an array of numbers, so that what is detected is their length.
    holds_arrays: bool = False


class ExtraColumns(NamedTuple):
    """Columns to read in addition to those of a spec: more inputs, and columns to copy to the output."""

    inputs: tuple[ColumnInput, ...] = ()
    copied: tuple[str, ...] = ()

    def add_to(self, wanted: ColumnRequest) -> ColumnRequest:
        """Return a request for the columns of `wanted` and these extra ones."""
        columns = (source.column for source in iter_source_inputs(self.inputs))
        numeric = find_numeric_columns(self.inputs, wanted.numeric)
        return replace(wanted, required=(*wanted.required, *columns), copied=self.copied, numeric=numeric)


@dataclass(frozen=True)
class KeyMatches:
    """The related tables that are known to share a key with a main table.

    Attributes:
        tables: Their names, which a join adds to.
        has_other_shards: Whether the main table is one file of several, whose keys may match instead.
    """

    tables: set[str] = field(default_factory=set)
    has_other_shards: bool = False


class AbsentColumnsError(DataError):
    """The table lacks some required columns, whose names are in `columns`."""

    def __init__(self, message: str, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.columns = columns


def find_numeric_columns(
    inputs: Iterable[ColumnInput], existing: Mapping[str, NumericColumn] | None = None
) -> dict[str, NumericColumn]:
    """Return the columns that these inputs read as numbers, dates or times, merged with `existing` ones.

    The result is a value for `ColumnRequest.numeric`. A column that is read several times gets the markers of
    all its readers.
    """
    columns = dict(existing or {})
    for source in iter_source_inputs(inputs):
        if source.accepts.kind == "arrays":
            columns[source.column] = NumericColumn(has_one_quantity=False, holds_arrays=True)
        elif source.accepts.kind == "numbers":
            column = NumericColumn(source.markers, source.accepts.domain != "time")
            if (other := columns.get(source.column, column)) != column:
                markers = tuple(dict.fromkeys(other.markers + column.markers))
                column = NumericColumn(markers, other.has_one_quantity or column.has_one_quantity)
            columns[source.column] = column
    return columns


def find_list_columns(inputs: Iterable[ColumnInput]) -> dict[str, str | None]:
    """Return the columns that these inputs read as lists or arrays, each with its separator."""
    return {
        column_input.column: column_input.accepts.separator
        for column_input in inputs
        if column_input.accepts.kind in ("lists", "arrays")
    }


def find_number_only_columns(inputs: Iterable[ColumnInput], excluded: Iterable[str] = ()) -> frozenset[str]:
    """Return the columns that these inputs read only as numbers, apart from the `excluded` ones."""
    return _find_columns_read_only_as(
        lambda accepts: accepts.kind == "numbers" and accepts.domain != "time", inputs, excluded
    )


def find_flag_only_columns(inputs: Iterable[ColumnInput], excluded: Iterable[str] = ()) -> frozenset[str]:
    """Return the columns that these inputs read only as flags in the usual words, but for the `excluded`."""
    return _find_columns_read_only_as(
        lambda accepts: accepts.kind == "flags" and not accepts.declared, inputs, excluded
    )


def _find_columns_read_only_as(
    matches: Callable[[AcceptedCells], bool], inputs: Iterable[ColumnInput], excluded: Iterable[str]
) -> frozenset[str]:
    """Return the columns for which every input that reads them accepts cells of a matching kind."""
    found, others = set[str](), set(excluded)
    for source in iter_source_inputs(inputs):
        (found if matches(source.accepts) else others).add(source.column)
    return frozenset(found - others)


def normalize_column_name(name: str) -> str:
    """Return a column name in the form in which names are compared, without regard to case or spacing."""
    return " ".join(unicodedata.normalize("NFC", name).lstrip("\ufeff").lower().split())


def _describe_absent_columns(absent: Sequence[str], header: Sequence[str], source: str, advice: str) -> str:
    """Return the error message for absent columns, suggesting a similar name where the header has one."""
    hints = {name: did_you_mean(name, header) for name in absent[:20] if "," not in name}
    lines = [f"{source}: no column {quoted(name)}; {hint}" for name, hint in hints.items() if hint]
    if without_hint := [name for name in absent if not hints.get(name)]:
        present = f"its columns are {listed(header, 12)}" if header else "it has no columns"
        noun = "column" if len(without_hint) == 1 else "columns"
        lines.append(f"{source}: no {noun} {listed(without_hint)}; {present}")
        if advice:
            lines.append(advice)
    return "\n".join(lines)


@dataclass(frozen=True)
class InvalidValues:
    """A report of the invalid values in one column: the first of them, and how many there are."""

    column: str
    source: str
    # The first invalid value and its location, as the message shows them.
    first: str
    # What is wrong with it, such as "which is not a number".
    fault: str
    advice: str
    count: int
    cause: UnreadableCause = UnreadableCause.OTHER

    def add_count(self, other: InvalidValues) -> InvalidValues:
        """Return this report with the count of a later one added."""
        return replace(self, count=self.count + other.count)

    def __str__(self) -> str:
        source = f"{self.source}: " if self.source else ""
        total = "1 such value" if self.count == 1 else f"{self.count:,} such values"
        return f"{source}column {quoted(self.column)} has {self.first}, {self.fault} ({total}); {self.advice}"


class InvalidValuesError(DataError):
    """One batch has invalid values. A caller that reads the whole table can add those of later batches."""

    def __init__(self, invalid: InvalidValues) -> None:
        super().__init__(invalid)
        self.invalid = invalid


def make_invalid_values_error(batch: Batch, column: str, unreadable: UnreadableCells) -> InvalidValuesError:
    """Return the error for the cells that `unreadable` marks, quoting the first one and its location."""
    index = int(np.argmax(unreadable.at_fault))
    value = batch.columns[column].slice(index, 1).to_list()[0]
    shown = "no value" if value is None else quoted(value.strip() if isinstance(value, str) else value)
    count = int(unreadable.at_fault.sum())
    return InvalidValuesError(
        InvalidValues(
            column,
            batch.source,
            f"{shown} {batch.describe_location(index)}",
            unreadable.fault,
            unreadable.advice,
            count,
            unreadable.cause,
        )
    )
