"""Drawing the related rows that a main row holds, as a list of records under the name of their table.

A record is drawn with an age in place of its time, since its row's `as_of` is drawn on its own. The ages lie
on and just beside `as_of` and the edge of each window. Invented numbers are quarters, which add up exactly.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl
from hypothesis import strategies as st

from bayesdsl.columns.base import ColumnInput, iter_source_inputs
from bayesdsl.columns.related import Aggregate
from bayesdsl.io.related.scan import as_time_input
from bayesdsl.spec.definition import Spec, collect_inputs
from bayesdsl.spec.relations import find_relations
from bayesdsl.testing.column_strategies import elements
from bayesdsl.testing.patches import AGE, Patch, convert_patch, list_condition_patches
from bayesdsl.testing.reference.cells import ReferenceReader
from bayesdsl.testing.reference.related import (
    MICROSECOND,
    MICROSECONDS_PER_DAY,
    count_microseconds,
    read_microseconds,
)

Record = dict[str, Any]

_MAX_RECORDS = 4
_NUMBERS = (1.0, 2.0, 3.0, 5.0, 0.0, 2.5, 0.25, 100.0, -1.0)
_LEVELS = ("a", "b", "c", "A", " b ", "10", "9", "서울")
_TEXTS = ("a", "b c", "the a", "A, b", "좋은 영화", " ")
_MOMENTS = tuple(datetime.datetime(2020 + n, 1 + 2 * n, 1 + 5 * n, 4 * n) for n in range(6))


class Cells(NamedTuple):
    """The type of a related column and the values to draw for it, of which the first is the simplest."""

    dtype: Any
    values: Sequence[Any]


@dataclass(frozen=True)
class RelatedRows:
    """What a spec reads of one related table, and how to draw that table's records.

    Attributes:
        name: The table's name.
        spec: The spec.
        aggregates: The aggregates of the table that features read.
        inputs: The ways in which each of its columns is read, with or without an aggregate.
        is_single: Whether a main row may see only one of its rows.
        known: The cells that a trained model knows for some of its columns.
        overrides: The user's strategies, by dotted name, or by the table's name for whole lists.
    """

    name: str
    spec: Spec
    aggregates: Sequence[Aggregate]
    inputs: Mapping[str, Sequence[ColumnInput]]
    is_single: bool
    known: Mapping[str, Cells]
    overrides: Mapping[str, st.SearchStrategy[Any]]

    @property
    def time(self) -> str | None:
        """The table's column of times, if it has one."""
        return self.spec.related[self.name].time

    @property
    def main_columns(self) -> list[str]:
        """The columns of a drawn table on which the joined columns of this one depend."""
        return [self.name, *([self.spec.as_of] if self.time and self.spec.as_of else [])]

    @property
    def is_overridden(self) -> bool:
        """Whether the user gave a strategy for the table, or for any of its columns."""
        return self.name in self.overrides or bool(self._overridden)

    @cached_property
    def _cells(self) -> dict[str, Cells]:
        """The cells of each column but the time. A record needs some field, so it may be given its key."""
        invented = {column: _invent_cells(inputs) for column, inputs in self.inputs.items()}
        cells = {
            column: self.known.get(column, invented[column]) for column in invented if column != self.time
        }
        key = next(iter(self.spec.related[self.name].to_link().keys.values()))
        return cells if cells or self.time else {key: Cells(pl.Int64, [1])}

    @cached_property
    def _overridden(self) -> dict[str, st.SearchStrategy[Any]]:
        dotted = {column: f"{self.name}.{column}" for column in filter(None, (*self.inputs, self.time))}
        return {column: self.overrides[name] for column, name in dotted.items() if name in self.overrides}

    @cached_property
    def default_record(self) -> Record:
        """A record that its row sees, with the simplest cell in each column."""
        return {AGE: 1} | {column: cells.values[0] for column, cells in self._cells.items()}

    def lists(self) -> st.SearchStrategy[list[Record]]:
        """Draw the records of one main row. The list shrinks toward an empty one."""
        if self.name in self.overrides:
            return self.overrides[self.name]
        return st.lists(self._records, max_size=1 if self.is_single else _MAX_RECORDS)

    @cached_property
    def _records(self) -> st.SearchStrategy[Record]:
        """A strategy for one record, which often meets or just misses a condition of some aggregate."""
        day, windows = MICROSECONDS_PER_DAY, sorted({each.days for each in self.aggregates if each.days})
        edges = [count_microseconds(days) + shift for days in windows for shift in (0, 1, -1)]
        ages = [day, 1, 0, *edges, -1, *edges, 2 * day, day // 3, 400 * day, -day, None]
        cells = {column: elements(cells.values) for column, cells in self._cells.items()}
        records = st.fixed_dictionaries(
            {AGE: elements(ages if self.time else [0])} | cells | self._overridden
        )
        inner = [each.value.to_tuples() for each in self.aggregates if each.value]
        inner += [("not", each.where.to_tuples()) for each in self.aggregates if each.where]
        patches = [self._convert(patch) for patch in list_condition_patches(inner)]
        return st.builds(dict.__or__, records, elements([{}] * (1 + len(patches) // 2) + patches))

    def _convert(self, patch: Patch) -> Record:
        """Return a patch of one record in the types of the columns, without those that are overridden."""
        dtypes = {column: cells.dtype for column, cells in self._cells.items()}
        dtypes |= {self.time: pl.Datetime("us")} if self.time else {}
        free = {column: dtype for column, dtype in dtypes.items() if column not in self._overridden}
        return convert_patch(patch, free) | ({AGE: patch[AGE]} if AGE in patch else {})

    def apply_patch(self, patch: Patch, drawn: list[Record]) -> list[Record]:
        """Return the records that a patch of the main row asks for, with other cells from the drawn ones."""
        prefix = f"{self.name}."
        only = {name.removeprefix(prefix): patch[name] for name in patch if name.startswith(prefix)}
        wanted = [{AGE: 1} | only] if only else patch.get(self.name)
        if wanted is None or self.name in self.overrides or (self._overridden and not drawn):
            return drawn
        bases = drawn or [self.default_record]
        records = [bases[index % len(bases)] | self._convert(record) for index, record in enumerate(wanted)]
        return records[:1] if self.is_single else records

    def build_column(self, rows: Sequence[Mapping[str, Any]]) -> pl.Series:
        """Return the records of some drawn rows as a column, with times in place of their ages."""
        if self.name in self.overrides:
            return pl.Series(self.name, [row[self.name] for row in rows], strict=False)
        lists = [[self._add_time(record, row) for record in row[self.name]] for row in rows]
        dtypes = {column: cells.dtype for column, cells in self._cells.items()}
        dtypes |= {self.time: pl.Datetime("us")} if self.time else {}
        return build_record_lists(self.name, lists, dtypes | dict.fromkeys(self._overridden))

    def _add_time(self, record: Record, row: Mapping[str, Any]) -> Record:
        if self.time is None or self.time in record:
            return record
        try:
            as_of = read_microseconds(row[self.spec.as_of or ""], self.reader)
        except ValueError:
            as_of = None
        return record | {self.time: None if record[AGE] is None else to_timestamp((as_of or 0) - record[AGE])}

    @cached_property
    def reader(self) -> ReferenceReader:
        """The reference's reader of cells under the spec."""
        return ReferenceReader(self.spec.to_dict(defaults=True))


def find_related_rows(spec: Spec, overrides: Mapping[str, st.SearchStrategy[Any]]) -> list[RelatedRows]:
    """Return a `RelatedRows` for each related table that some feature reads."""
    if (relations := find_relations(spec)) is None:
        return []
    sources, found = list(iter_source_inputs(collect_inputs(spec))), []
    for table in spec.related:
        joined = [source for source in sources if relations.find_table(source.column) == table]
        names = dict.fromkeys(source.column for source in joined)
        aggregates = [relations.aggregates[name] for name in names if name in relations.aggregates]
        read = [
            replace(source, column=relations.columns[source.column].column)
            for source in joined
            if source.column in relations.columns
        ]
        nodes = [node for each in aggregates for node in (each.value, each.where) if node]
        inputs = _group_by_column([*read, *(source for node in nodes for source in node.sources())])
        is_single = any(
            relations.columns[name].shape == "single" for name in names.keys() & relations.columns
        )
        found += [RelatedRows(table, spec, aggregates, inputs, is_single, {}, overrides)] if joined else []
    return found


def group_main_inputs(spec: Spec) -> dict[str, list[ColumnInput]]:
    """Return the ways in which each column of the main table is read, including `as_of` by the join."""
    relations, sources = find_relations(spec), []
    for source in iter_source_inputs(collect_inputs(spec)):
        if relations is None or (table := relations.find_table(source.column)) is None:
            sources.append(source)
        elif relations.links[table].time and relations.as_of:
            sources.append(as_time_input(relations.as_of, "'as_of'"))
    return _group_by_column(sources)


def _group_by_column(sources: Iterable[ColumnInput]) -> dict[str, list[ColumnInput]]:
    inputs: dict[str, list[ColumnInput]] = {}
    for source in sources:
        inputs.setdefault(source.column, []).append(source)
    return inputs


def _invent_cells(inputs: Sequence[ColumnInput]) -> Cells:
    """Return cells for a related column that is read in these ways, and a null unless one refuses it."""
    accepted = [source.accepts for source in inputs]
    kinds, domains = {each.kind for each in accepted}, {each.domain for each in accepted}
    cells: Cells
    if "time" in domains:
        cells = Cells(pl.Datetime("us"), _MOMENTS)
    elif declared := next((each.declared for each in accepted if each.declared), None):
        cells = Cells(pl.String, declared)
    elif "flags" in kinds:
        cells = Cells(pl.Int64, [1, 0])
    elif "numbers" in kinds:
        beside = [x + shift for each in accepted for x in each.thresholds[:8] for shift in (0, 1)]
        cells = Cells(pl.Float64, [*_NUMBERS, *beside])
    elif "text" in kinds:
        cells = Cells(pl.String, _TEXTS)
    else:
        joined = [each.separator.join("aba") for each in accepted if each.separator]
        cells = Cells(pl.String, [*_LEVELS, *joined])
    return Cells(cells.dtype, [*cells.values, *[None] * (not any(each.refuse_missing for each in inputs))])


def to_timestamp(microseconds: int) -> datetime.datetime | None:
    """Return a moment since 1970 as a timestamp without a zone, or None if Python has no such year."""
    try:
        return datetime.datetime(1970, 1, 1) + microseconds * MICROSECOND
    except OverflowError:
        return None


def build_record_frame(records: Sequence[Mapping[str, Any]], dtypes: Mapping[str, Any]) -> pl.DataFrame:
    """Return records as a table that has these columns. A type of None is inferred."""
    return pl.DataFrame(
        pl.Series(name, [record[name] for record in records], dtype, strict=False)
        for name, dtype in dtypes.items()
    )


def build_record_lists(
    name: str, lists: Sequence[Sequence[Mapping[str, Any]]], dtypes: Mapping[str, Any]
) -> pl.Series:
    """Return a column in which each cell is a list of records that have these fields."""
    records = build_record_frame([record for cell in lists for record in cell], dtypes).to_struct()
    cells, start = [], 0
    for cell in lists:
        cells.append(records.slice(start, len(cell)).implode())
        start += len(cell)
    return pl.concat(cells).alias(name)


def build_frame(
    rows: Sequence[Mapping[str, Any]], dtypes: Mapping[str, Any], related: Sequence[RelatedRows]
) -> pl.DataFrame:
    """Return drawn rows as a table of these columns, followed by the records of each related table."""
    return pl.DataFrame([*build_record_frame(rows, dtypes), *(table.build_column(rows) for table in related)])


def patched_rows(
    rows: st.SearchStrategy[Record],
    patches: Sequence[Patch],
    dtypes: Mapping[str, Any],
    related: Sequence[RelatedRows],
) -> st.SearchStrategy[Record]:
    """Draw a row and apply up to two of the patches, to its records and to the columns that `dtypes` has."""

    def apply(row: Record, chosen: Sequence[Patch]) -> Record:
        for patch in chosen:
            records = {table.name: table.apply_patch(patch, row[table.name]) for table in related}
            row = row | convert_patch(patch, dtypes) | records
        return row

    return st.builds(apply, rows, st.lists(elements(patches), max_size=2)) if patches else rows
