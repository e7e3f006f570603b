"""Appending joined columns to the batches of a main table.

The rows of a related table come from the first of these that exists:

1. A table that was given under its name, or that the main table's database has.
2. A column of that name in the main table, which holds a list of records in each row.
3. Nowhere, if the main table already has the joined columns, as the tables of property tests do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Protocol

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl._utils.parallel import map_in_threads
from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.cell_formats import ObservedFormats
from bayesdsl.columns.levels import LevelReading
from bayesdsl.columns.related import Aggregate, RelatedColumn, Relations
from bayesdsl.columns.spelling import as_text, concat_strings
from bayesdsl.errors import DataError, counted, did_you_mean, listed, quoted, warn
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.related.reducers import Joined
from bayesdsl.io.related.scan import Scan, SeveralRowsError, as_time_input, read_times, select_related_columns
from bayesdsl.io.related.snapshots import KeyIndex, Snapshots
from bayesdsl.io.table import (
    BATCH_ROWS,
    AbsentColumnsError,
    Batch,
    ColumnRequest,
    InvalidValuesError,
    KeyMatches,
    find_numeric_columns,
)
from bayesdsl.spec.definition import DataSettings

# A block of main rows ends once it has this many rows or bytes. Each block reads the related tables again.
_BLOCK_ROWS, _BLOCK_BYTES = 1 << 21, 1 << 28
# Joined lists and texts are handed on in batches of about this many bytes.
_BATCH_BYTES = 1 << 27
# In scoring, fewer keys than this may well all be new, so it is only a warning if none of them matches.
MANY_KEYS = 20


class OtherShardsNeededError(Exception):
    """No key of the related `table` is in this file, and the other files are with other workers."""

    def __init__(self, table: str) -> None:
        super().__init__(table)
        self.table = table


class OpenedTable(Protocol):
    """What a join needs of a `Table`."""

    @property
    def settings(self) -> DataSettings:
        """How its files are read."""

    @property
    def trained(self) -> ObservedFormats:
        """The formats of a model's training files."""

    @property
    def key_matches(self) -> KeyMatches:
        """What is known of whether its keys match."""

    def batches(self, wanted: ColumnRequest, activity: str = ...) -> Iterator[Batch]:
        """Yield its rows."""

    def find_related(self, name: str) -> OpenedTable | None:
        """Return the related table of that name, or None if there is none."""

    def list_related_names(self) -> list[str]:
        """Return the names of the related tables that there are."""

    def open_nested(self, rows: pl.DataFrame) -> OpenedTable:
        """Return the records that its cells hold as a related table."""


def join_related(main: OpenedTable, wanted: ColumnRequest, activity: str) -> Iterator[Batch]:
    """Yield the batches of a main table, with those joined columns of `wanted.relations` that it names."""
    joins, request = _plan_joins(main, wanted)
    if not joins:
        yield from main.batches(request, activity)
        return
    for index, block in enumerate(_split_into_blocks(main.batches(request, activity))):
        yield from _append_columns(block, [join.compute(block, is_first=not index) for join in joins])


def select_own_columns(main: OpenedTable, wanted: ColumnRequest) -> ColumnRequest:
    """Return what `join_related` asks of the main table itself, which is keys in place of joined columns."""
    return _plan_joins(main, wanted)[1]


def _plan_joins(main: OpenedTable, wanted: ColumnRequest) -> tuple[list[_Join], ColumnRequest]:
    """Return a join for each related table that is wanted, and the request to make of the main table."""
    relations, wanted = wanted.relations, replace(wanted, relations=None)
    if relations is None:
        return [], wanted
    names_by_table: dict[str, list[str]] = {}
    for name in wanted.names:
        if table := relations.find_table(name):
            names_by_table.setdefault(table, []).append(name)
    joins = [
        _Join(main, main.find_related(table), table, names, relations, wanted)
        for table, names in names_by_table.items()
    ]
    request = wanted
    for join in joins:
        request = join.adapt(request)
    return joins, request


def _split_into_blocks(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    """Gather batches into blocks, each of which is held in memory while the related tables are read."""
    block: list[Batch] = []
    rows = size = 0.0
    for batch in batches:
        block.append(batch)
        rows, size = rows + len(batch), size + sum(cells.estimated_size() for cells in batch.columns.values())
        if rows >= _BLOCK_ROWS or size >= _BLOCK_BYTES:
            yield block
            block, rows, size = [], 0, 0
    if block:
        yield block


@dataclass(frozen=True)
class _JoinedBlock:
    """The joined columns of one table for a block, and the snapshot of each of the block's rows.

    `quantities` has those of the table's numeric columns by their dotted names, for a model to remember.
    """

    columns: Mapping[str, Joined]
    snapshots: Ints
    quantities: Mapping[str, str] = field(default_factory=dict)


def _append_columns(block: Sequence[Batch], joined: Sequence[_JoinedBlock]) -> Iterator[Batch]:
    """Yield the batches with their joined columns, in slices if those are large."""
    columns = {name: (cells, table.snapshots) for table in joined for name, cells in table.columns.items()}
    quantities = {name: kind for table in joined for name, kind in table.quantities.items()}
    offset = 0
    for batch in block:
        sizes = np.zeros(len(batch))
        for cells, snapshots in columns.values():
            if cells.sizes is not None:
                sizes += cells.sizes[snapshots[offset : offset + len(batch)]]
        cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // _BATCH_BYTES)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(batch)]):
            rows = slice(offset + start, offset + stop)
            taken = {
                name: cells.take(snapshots[rows]).alias("") for name, (cells, snapshots) in columns.items()
            }
            yield batch.slice(start, stop).with_joined(taken, quantities)
        offset += len(batch)


@dataclass(frozen=True)
class _Join:
    """The join of one related table.

    Attributes:
        main: The main table.
        related: The related table, or None if it was not given.
        table: Its name in the spec.
        names: The joined columns that are wanted from it.
        relations: What the spec says of related tables.
        wanted: The caller's request of the main table.
    """

    main: OpenedTable
    related: OpenedTable | None
    table: str
    names: Sequence[str]
    relations: Relations
    wanted: ColumnRequest

    @property
    def _as_of(self) -> ColumnInput | None:
        """The main table's moments, if this table has times."""
        is_needed = self.relations.links[self.table].time is not None
        return as_time_input(self.relations.as_of, "'as_of'") if is_needed and self.relations.as_of else None

    def adapt(self, wanted: ColumnRequest) -> ColumnRequest:
        """Return the request to make of the main table, which has no joined columns but their keys."""
        as_of = [self._as_of] if self._as_of else []
        needed = tuple(source.column for source in as_of)
        required, optional = (
            tuple(name for name in names if name not in self.names)
            for names in (wanted.required, wanted.optional)
        )
        if self.related is None:
            optional += (*needed, self.table, *self.names)
            wanted = replace(wanted, nested=(*wanted.nested, self.table))
        else:
            required += (needed := (*needed, *self.relations.links[self.table].keys))
        return replace(
            wanted.as_text(needed),
            required=required,
            optional=optional,
            numeric=find_numeric_columns(as_of, wanted.numeric),
        )

    def compute(self, block: Sequence[Batch], *, is_first: bool) -> _JoinedBlock:
        """Return the joined columns for a block of main rows."""
        if self.related is not None:
            return self._join_by_key(block, self.related, is_first=is_first)
        if all(self.table in batch.columns for batch in block):
            return self._join_nested(block)
        needed = set(self.names).intersection(self.wanted.required)
        if all(needed <= batch.columns.keys() for batch in block):
            return _JoinedBlock({}, np.zeros(0, np.intp))
        hint = did_you_mean(self.table, self.main.list_related_names())
        raise DataError(
            f"the spec reads the related table {quoted(self.table)}, which was not given; add --related "
            f"{self.table}=FILE, pass bayesdsl.Related(main, {self.table}=...), or give each row a list of "
            f"records under {quoted(self.table)}{hint and '; '}{hint}"
        )

    def _join_by_key(self, block: Sequence[Batch], related: OpenedTable, *, is_first: bool) -> _JoinedBlock:
        """Join a table of its own, and refuse it if none of its keys matches."""
        pairs, reader = self.relations.links[self.table].keys, self._make_reader(related)
        main_keys = [concatenate_keys(self._make_reader(self.main), name, block) for name in pairs]
        index, examples, matches = KeyIndex(main_keys), list[str](), list[bool]()

        def find_keys(batch: Batch) -> Ints:
            cells = [read_keys(reader, name, batch) for name in pairs.values()]
            keys = index.find(cells)
            examples.extend(as_text(cells[0].drop_nulls().head(0 if examples else 3)))
            matches.append(bool((keys >= 0).any()))
            return keys

        joined = self._scan(block, index, related, tuple(pairs.values()), find_keys)
        known = self.main.key_matches
        if any(matches):
            known.tables.add(self.table)
        if is_first and examples and (index.numbers >= 0).any() and self.table not in known.tables:
            if known.has_other_shards:
                raise OtherShardsNeededError(self.table)
            main_examples = as_text(main_keys[0].drop_nulls().unique(maintain_order=True).head(3)).to_list()
            message = (
                f"no key of the related table {quoted(self.table)} is in the main table: its "
                f"{listed(list(pairs.values()))} has {listed(list(dict.fromkeys(examples)))}, and the main "
                f"table's {listed(list(pairs))} has {listed(main_examples)}; keys match by their text, with "
                "letter case"
            )
            if self.wanted.target in self.wanted.names or index.size >= MANY_KEYS:
                raise DataError(f"{message}; if these rows truly have none, give a table without rows")
            warn(f"{message}, so these rows are scored as having none")
        return joined

    def _join_nested(self, block: Sequence[Batch]) -> _JoinedBlock:
        """Join the records that each main row holds. Their key is the number of that row."""
        frames, lengths = zip(*(unnest_records(batch, self.table) for batch in block), strict=True)
        index = KeyIndex([pl.int_range(sum(map(len, block)), eager=True)])
        keys = index.numbers.repeat(np.concatenate(lengths))
        if filled := [frame for frame in frames if len(frame)]:
            rows = pl.concat(filled, how="diagonal_relaxed")
        else:
            rows = pl.DataFrame(schema=dict.fromkeys(self._select(()).required, pl.Null))
        return self._scan(block, index, self.main.open_nested(rows), (), lambda batch: keys[batch.rows])

    def _scan(
        self,
        block: Sequence[Batch],
        index: KeyIndex,
        related: OpenedTable,
        key_columns: tuple[str, ...],
        find_keys: Callable[[Batch], Ints],
    ) -> _JoinedBlock:
        """Stream the related table past the block, and return the joined columns."""
        snapshots, prefix = Snapshots(index, self._read_as_of(block)), f"{self.table}."
        trained = frozenset(
            fact._replace(column=fact.column.removeprefix(prefix))
            for fact in self.main.trained
            if fact.column.startswith(prefix)
        )
        reader = replace(self._make_reader(related), trained=trained)
        scan = Scan(snapshots, *self._split_names(), self.wanted.numeric, reader)
        time, same_day = self.relations.links[self.table].time, list[bool]()

        def prepare(batch: Batch) -> Callable[[], None]:
            times = None if time is None else read_times(reader, as_time_input(time, "'time'"), batch)
            keys = find_keys(batch)
            if times is not None and self.wanted.target in self.wanted.names and not any(same_day):
                same_day.append(snapshots.sees_rest_of_day(keys, times))
            return scan.prepare(batch, keys, times)

        batches = related.batches(self._select(key_columns), f"Joining {self.table}:")
        try:
            parts = chain.from_iterable(batch.split_evenly(BATCH_ROWS) for batch in batches)
            for add in map_in_threads(prepare, parts):
                add()
            columns = scan.finish()
        except (AbsentColumnsError, InvalidValuesError) as error:
            # Callers would take these for faults of the main table.
            message = str(error).removeprefix("the table: ")
            raise DataError(f"in the related table {quoted(self.table)}: {message}") from None
        except SeveralRowsError as error:
            raise self._build_several_rows_error(error, block, snapshots) from None
        if any(same_day):
            warn(
                f"{quoted(time)} of the related table {quoted(self.table)} has only dates, and 'as_of' "
                "has times of day, so a row sees all of its own day, even what came later; to see only "
                "earlier days, give 'as_of' as a date"
            )
        for name, cells in columns.items():
            if (
                cells.sizes is not None
                and (size := cells.sizes[snapshots.of_row].sum()) > limits.JOINED_BYTES
            ):
                raise DataError(
                    f"the rows that {counted(len(snapshots.of_row), 'main row')} see of {quoted(name)} "
                    f"add up to {size:,.0f} bytes, over the limit of {limits.JOINED_BYTES:,}; "
                    "leave out the busiest keys, or use an aggregate"
                )
        quantities = {prefix + name: kind for name, kind in scan.quantities.items()}
        return _JoinedBlock(columns, snapshots.of_row, quantities)

    def _split_names(self) -> tuple[dict[str, Aggregate], dict[str, RelatedColumn]]:
        """Return the wanted aggregates and the other wanted columns."""
        aggregates, columns = self.relations.aggregates, self.relations.columns
        return (
            {name: aggregates[name] for name in self.names if name in aggregates},
            {name: columns[name] for name in self.names if name in columns},
        )

    def _select(self, key_columns: tuple[str, ...]) -> ColumnRequest:
        """Return the request to make of the related table."""
        link = self.relations.links[self.table]
        wanted = select_related_columns(link, *self._split_names(), self.wanted.numeric)
        return replace(wanted.as_text(key_columns), required=(*key_columns, *wanted.required))

    def _make_reader(self, table: OpenedTable) -> BatchReader:
        return BatchReader(table.settings.missing, self.relations.case_sensitive, table.trained)

    def _read_as_of(self, block: Sequence[Batch]) -> Floats | None:
        """Return the moment of each main row, or None if the related table has no times."""
        if (source := self._as_of) is None:
            return None
        if any(source.column not in batch.columns for batch in block):
            message = f"the table has no column {quoted(source.column)}, which 'as_of' names"
            raise AbsentColumnsError(f"{message}; give each row its moment", [source.column])
        try:
            return np.concatenate(
                [read_times(self._make_reader(self.main), source, batch) for batch in block]
            )
        except InvalidValuesError as error:
            raise DataError(str(error)) from None

    def _build_several_rows_error(
        self, error: SeveralRowsError, block: Sequence[Batch], snapshots: Snapshots
    ) -> DataError:
        """Return the error for a column that needs one related row, located at the first that sees more."""
        seen = error.rows[snapshots.of_row]
        row, starts = int(np.argmax(seen > 1)), np.cumsum([0, *map(len, block)])
        index = int(np.searchsorted(starts, row, "right")) - 1
        function = "last" if self._as_of else "max"
        return DataError(
            f"{quoted(error.column)} needs at most one row of {quoted(self.table)} for a key, but there are "
            f"{seen[row]:,} for the main row {block[index].describe_location(row - starts[index])}; "
            f"derive an aggregate such as {function}({error.column}), or use a multinomial"
        )


def read_keys(reader: BatchReader, column: str, batch: Batch) -> pl.Series:
    """Return a key column with null for each marker of a missing value."""
    return reader.read_operand(ColumnInput(column, LevelReading()), batch)


def concatenate_keys(reader: BatchReader, column: str, block: Sequence[Batch]) -> pl.Series:
    """Return a key column of a whole block, as text if its batches have different types."""
    parts = [read_keys(reader, column, batch) for batch in block]
    if len({part.dtype for part in parts}) == 1 and parts[0].dtype.is_integer():
        return pl.concat(parts, rechunk=True)
    return concat_strings([as_text(part) for part in parts])


def unnest_records(batch: Batch, table: str) -> tuple[pl.DataFrame, Ints]:
    """Return the records in a column as a frame, and how many each row holds. A cell may be one record."""
    cells = batch.columns[table]
    if cells.dtype in (pl.List, pl.Array):
        cells = cells.arr.to_list() if cells.dtype == pl.Array else cells
        cells = cells if cells.dtype == pl.List(pl.Null) else cells.list.drop_nulls()
        lengths, records = cells.list.len().fill_null(0), cells.explode(empty_as_null=False, keep_nulls=False)
    else:
        lengths, records = cells.is_not_null(), cells.drop_nulls()
    if not records.count():
        return pl.DataFrame(), np.zeros(len(cells), np.intp)
    if records.dtype != pl.Struct:
        raise DataError(
            f"column {quoted(table)} has the name of a related table, but does not hold records; give each "
            f"row a list of dicts there, or give the table itself with --related {table}=FILE or "
            "bayesdsl.Related"
        )
    return records.struct.unnest(), lengths.to_numpy().astype(np.intp)
