"""One pass over a related table, which computes its joined columns for a block of main rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints, factorize
from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.conditions import compute_truth, spell_levels
from bayesdsl.columns.expressions import Node
from bayesdsl.columns.levels import LevelReading
from bayesdsl.columns.lists import ListReading, ListValues
from bayesdsl.columns.numbers import Numbers, TimeReading
from bayesdsl.columns.related import Aggregate, Link, RelatedColumn
from bayesdsl.columns.spelling import as_text, fold_case, normalize_spelling
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.related.reducers import Cells, Joined, Latest, Tally, Total, join_texts, take_last
from bayesdsl.io.related.snapshots import MICROSECONDS_PER_DAY, UNSEEN_BUCKET, Runs, Snapshots, Window
from bayesdsl.io.table import (
    Batch,
    ColumnRequest,
    NumericColumn,
    find_number_only_columns,
    find_numeric_columns,
)


class SeveralRowsError(Exception):
    """Some snapshots see several rows of a table from which `column` needs one. `rows` counts them."""

    def __init__(self, column: str, rows: Ints) -> None:
        self.column, self.rows = column, rows


def as_time_input(column: str, role: str) -> ColumnInput:
    """Return an input that reads a column of dates or timestamps. `role` names it in messages."""
    return ColumnInput(column, TimeReading(needed_by=role))


def read_times(reader: BatchReader, source: ColumnInput, batch: Batch) -> Floats:
    """Return a column of times as microseconds since 1970 UTC, with NaN for a missing one."""
    times = reader.read_operand(source, batch)
    if times.dtype.is_temporal():
        return times.dt.epoch("us").cast(pl.Float64).to_numpy()
    return np.asarray(np.round(times.to_numpy() * 1e6))


@dataclass
class _SeenRows:
    """The rows of one related batch that some snapshot may see, with a cache of what was computed on them."""

    batch: Batch
    runs: Runs
    snapshots: Snapshots
    reader: BatchReader
    _cache: dict[object, Any] = field(default_factory=dict)

    def _remember(self, key: object, compute: Callable[[], Any]) -> Any:
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def compute(self, node: Node) -> pl.Series:
        """Return the value of an expression in each row."""
        operands = self.reader.read_operands(node, self.batch)
        return cast("pl.Series", self._remember(node, lambda: node.compute(operands, len(self.batch))))

    def compute_numbers(self, node: Node) -> Floats:
        """Return the value of a numeric expression in each row, with NaN for a missing one."""
        return cast("Floats", self._remember(("numbers", node), lambda: self.compute(node).to_numpy()))

    def find_buckets(self, days: float | None, where: Node | None = None, value: Node | None = None) -> Ints:
        """Return each row's bucket, or the unseen one if it fails `where` or has no `value`."""

        def find() -> Ints:
            if value is not None:
                kept, buckets = self._find_present(value), self.find_buckets(days, where)
            elif where is not None:
                holds = compute_truth(where, self.reader.read_operands(where, self.batch), len(self.batch))
                kept, buckets = holds.fill_null(False).to_numpy(), self.find_buckets(days)
            else:
                return self.snapshots.find_buckets(self.runs, days)
            return buckets if kept.all() else np.where(kept, buckets, UNSEEN_BUCKET)

        return cast("Ints", self._remember(("buckets", days, where, value), find))

    def _find_present(self, node: Node) -> Bools:
        if not node.is_text:
            return ~np.isnan(self.compute_numbers(node))
        codes, spellings = self.factorize(node)
        return np.asarray((spellings != "").to_numpy()[codes])

    def factorize(self, node: Node) -> tuple[Ints, pl.Series]:
        """Return a code for each row's value of an expression, and the spellings that the codes index."""

        def find() -> tuple[Ints, pl.Series]:
            codes, distinct = factorize(self.compute(node))
            return codes, normalize_spelling(distinct)

        return cast("tuple[Ints, pl.Series]", self._remember(("codes", node), find))


# What a reducer takes from one batch, as the arguments of its `add`.
_Feed = Callable[[_SeenRows], tuple[Any, ...]]


class Scan:
    """The reducers of one related table for one block of main rows.

    `numeric` has those of the `columns` that are read as numbers. `quantities` says whether each numeric
    column that an aggregate read held "numbers", "dates" or "times".
    """

    def __init__(
        self,
        snapshots: Snapshots,
        aggregates: Mapping[str, Aggregate],
        columns: Mapping[str, RelatedColumn],
        numeric: Mapping[str, NumericColumn],
        reader: BatchReader,
    ) -> None:
        self._snapshots, self._reader = snapshots, reader
        self._reducers: dict[object, tuple[Any, _Feed]] = {}
        self.quantities: dict[str, str] = {}
        self._windows: dict[float | None, Window] = {}
        self._results = {name: self._plan_aggregate(aggregate) for name, aggregate in aggregates.items()}
        self._results |= {
            name: self._plan_column(name, column, numeric.get(name)) for name, column in columns.items()
        }

    def prepare(self, batch: Batch, keys: Ints, times: Floats | None) -> Callable[[], None]:
        """Read a batch of the related table, given the number of each row's key and its time.

        Threads may do this at once. The result adds the batch to the reducers, and is to be called in the
        order of the batches, so that sums round alike in every run. Only the rows that may be seen are read,
        so a faulty cell in the future changes nothing.
        """
        rows, runs = self._snapshots.find_runs(keys, np.zeros(len(keys)) if times is None else times)
        seen = _SeenRows(batch.take(rows), runs, self._snapshots, self._reader)
        fed = [(reducer, feed(seen)) for reducer, feed in self._reducers.values()]

        read = [source.column for source, cells in seen.batch.operands.items() if cells.count()]
        quantities = {name: kind for name, kind in batch.formats.quantities.items() if name in read}

        def add() -> None:
            self.quantities |= quantities
            for reducer, arguments in fed:
                reducer.add(*arguments)

        return add

    def finish(self) -> dict[str, Joined]:
        """Return the joined columns, by name."""
        return {name: result() for name, result in self._results.items()}

    def _share(self, key: object, build: Callable[[], Any], feed: _Feed) -> Any:
        """Return the reducer that `key` describes, so that a mean and a sum need only one sum."""
        if key not in self._reducers:
            self._reducers[key] = (build(), feed)
        return self._reducers[key][0]

    def _get_window(self, days: float | None) -> Window:
        if days not in self._windows:
            self._windows[days] = self._snapshots.find_window(days)
        return self._windows[days]

    def _plan_aggregate(self, aggregate: Aggregate) -> Callable[[], Joined]:
        """Set up the reducers of an aggregate, and return a function that gives its result at the end."""
        function, value, selection = aggregate.function, aggregate.value, (aggregate.days, aggregate.where)
        buckets, window = self._snapshots.buckets, self._get_window(aggregate.days)

        def select(seen: _SeenRows) -> Ints:
            return seen.find_buckets(*selection, value)

        def total(operation: np.ufunc, identity: float, of: str = "value") -> Total:
            def feed(seen: _SeenRows) -> tuple[Any, ...]:
                if of == "value" and value is not None:
                    return select(seen), seen.compute_numbers(value)
                return select(seen), seen.runs.times if of == "time" else 1.0

            key = (operation, of, value, selection)
            return cast("Total", self._share(key, lambda: Total(buckets, operation, identity), feed))

        def give(compute: Callable[[], Floats]) -> Callable[[], Joined]:
            def finish() -> Joined:
                with np.errstate(invalid="ignore"):
                    numbers = compute()
                return Joined(lambda snapshots: pl.Series(numbers[snapshots], nan_to_null=True))

            return finish

        if function == "days_since" or value is None:
            if function == "count":
                rows = total(np.add, 0.0, "rows")
                return give(lambda: rows.reduce(window))
            times, as_of = total(np.maximum, -np.inf, "time"), np.append(self._snapshots.as_of, np.nan)
            return give(lambda: _blank(as_of - times.reduce(window), np.inf) / MICROSECONDS_PER_DAY)
        if function in ("min", "max"):
            operation, identity = (np.minimum, np.inf) if function == "min" else (np.maximum, -np.inf)
            extreme = total(operation, identity)
            return give(lambda: _blank(extreme.reduce(window), identity))
        if function == "distinct":
            tally = self._share(aggregate, Tally, lambda seen: _feed_keys(seen, select(seen), value))
            return give(lambda: tally.count_distinct(window))
        if aggregate.is_text:
            cells = self._share(aggregate, Cells, lambda seen: _feed_cells(seen, select(seen), value))
            return lambda: take_last(*cells.sort(window))
        if function == "last":
            latest = self._share(
                aggregate,
                lambda: Latest(buckets),
                lambda seen: (select(seen), seen.runs.times, seen.compute_numbers(value)),
            )
            return give(lambda: latest.reduce(window))
        sums = total(np.add, 0.0, "rows" if function == "count" else "value")
        if function != "mean":
            return give(lambda: sums.reduce(window))
        counts = total(np.add, 0.0, "rows")
        return give(lambda: sums.reduce(window) / counts.reduce(window))

    def _plan_column(
        self, name: str, column: RelatedColumn, numeric: NumericColumn | None
    ) -> Callable[[], Joined]:
        """Set up the reducer of a dotted column, and return a function that gives its result at the end."""
        window = self._get_window(None)
        if column.shape == "list":
            tally = self._share(name, Tally, lambda seen: _feed_elements(seen, column))
            return lambda: tally.gather(window)

        def feed(seen: _SeenRows) -> tuple[Any, ...]:
            cells, buckets = _read_cells(seen, column.column, numeric), seen.find_buckets(None)
            if column.shape == "single":
                return buckets, seen.runs.times, cells
            rows = np.flatnonzero((cells.str.strip_chars() != "").fill_null(False).to_numpy())
            return buckets[rows], seen.runs.times[rows], cells.gather(rows)

        def take_only() -> Joined:
            ordered, start, stop = cells.sort(window)
            if (stop - start > 1).any():
                raise SeveralRowsError(name, stop - start)
            return take_last(ordered, start, stop)

        cells = self._share(name, Cells, feed)
        return take_only if column.shape == "single" else lambda: join_texts(*cells.sort(window))


def _blank(numbers: Floats, identity: float) -> Floats:
    """Return the numbers with NaN in place of the result of no rows."""
    return np.where(numbers == identity, np.nan, numbers)


def _feed_keys(seen: _SeenRows, buckets: Ints, value: Node) -> tuple[Any, ...]:
    """Return the arguments with which a `Tally` counts the values of an expression by their keys."""
    (codes, spellings), rows = seen.factorize(value), np.flatnonzero(buckets != UNSEEN_BUCKET)
    return buckets[rows], codes[rows], fold_case(spellings, seen.reader.case_sensitive)


def _feed_cells(seen: _SeenRows, buckets: Ints, value: Node) -> tuple[Any, ...]:
    """Return the arguments with which `Cells` keeps the values of an expression as text."""
    rows = np.flatnonzero(buckets != UNSEEN_BUCKET)
    return buckets[rows], seen.runs.times[rows], spell_levels(seen.compute(value).gather(rows))


def _feed_elements(seen: _SeenRows, column: RelatedColumn) -> tuple[Any, ...]:
    """Return the arguments with which a `Tally` counts a column's cells, or the elements of its lists."""
    buckets = seen.find_buckets(None)
    if column.separator is None and not seen.batch.columns[column.column].dtype.is_nested():
        codes, distinct = factorize(
            seen.reader.read_operand(ColumnInput(column.column, LevelReading()), seen.batch)
        )
        return buckets, codes, normalize_spelling(distinct)
    source = ColumnInput(column.column, ListReading(column.separator))
    lists = cast("ListValues", seen.reader.read(source, seen.batch))
    return buckets[lists.rows], lists.codes, normalize_spelling(lists.distinct)


def _read_cells(seen: _SeenRows, column: str, numeric: NumericColumn | None) -> pl.Series:
    """Return a column as text or, if it is `numeric`, in a type that needs no format of the related file."""
    if numeric is None:
        return as_text(seen.reader.read_operand(ColumnInput(column, LevelReading()), seen.batch))
    values = seen.reader.read(ColumnInput(column, Numbers(), markers=numeric.markers), seen.batch)
    numbers = pl.Series(values.as_numbers(), nan_to_null=True)
    if values.written_as not in ("dates", "times"):
        return numbers
    return (
        (numbers * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us") if values.dates else pl.Duration("us"))
    )


def select_related_columns(
    link: Link,
    aggregates: Mapping[str, Aggregate],
    columns: Mapping[str, RelatedColumn],
    numeric: Mapping[str, NumericColumn],
) -> ColumnRequest:
    """Return the columns of a related table that a `Scan` reads, apart from its keys."""

    def list_inputs() -> Iterator[ColumnInput]:
        if link.time is not None:
            yield as_time_input(link.time, "'time'")
        for aggregate in aggregates.values():
            for node in filter(None, (aggregate.value, aggregate.where)):
                yield from node.sources()
        for name, column in columns.items():
            if name in numeric:
                yield ColumnInput(column.column, Numbers(), markers=numeric[name].markers)
            else:
                yield ColumnInput(column.column, LevelReading())

    inputs = list(list_inputs())
    return ColumnRequest(
        tuple(source.column for source in inputs),
        numbers=find_number_only_columns(inputs),
        numeric=find_numeric_columns(inputs),
    )
