"""Computing the joined columns of related tables in the database.

A *snapshot* is a distinct pair of a key and an `as_of` in the main table. Each related table adds these
tables, whose names start with a `prefix` of its own. Times are microseconds since 1970 UTC.

    prefix_snapshots(id, k, stamp, moment)   each snapshot, with its `as_of` as text and as a time
    prefix_keys(k, moment)                   each key of the main table, with its latest moment
    prefix_rows(k, time, c0, ...)            each related row, with its key, its time and its cells
    prefix_seen                              those of them that some snapshot sees
    prefix_values(k, time, v0, ...)          what the aggregates need of each of those
    prefix_totals                            one grouped join of the snapshots with the values
    prefix(id, k, stamp, j0, ...)            the joined columns of each snapshot

A missing key or `as_of` is '' in a snapshot, which then sees nothing. So every main row finds exactly one
snapshot, and features read a joined column as they would any other. Cells are read only in `prefix_seen`, so
a faulty one in the future stops nothing, as in Python.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.cell_formats import FormatField, ObservedFormat
from bayesdsl.columns.expressions import Node
from bayesdsl.columns.levels import LevelReading
from bayesdsl.columns.numbers import Numbers
from bayesdsl.columns.related import Aggregate, RelatedColumn, Relations
from bayesdsl.errors import SpecError, quoted
from bayesdsl.export.columns import ColumnReader
from bayesdsl.export.derived import DerivedTranslator
from bayesdsl.export.dialects.base import Dialect
from bayesdsl.export.query import Query
from bayesdsl.io.related.join import MANY_KEYS
from bayesdsl.io.related.scan import as_time_input
from bayesdsl.io.related.snapshots import MICROSECONDS_PER_DAY, to_span
from bayesdsl.spec.definition import Spec

# Whether the snapshot or key `s` sees the related row `r`.
_SEES = "r.k = s.k AND r.time < s.moment"


class RelatedTable:
    """Writes the join of one related table.

    Attributes:
        name: The table's name in the spec.
        main_columns: The columns of the main table that the join reads.
        own_columns: The related table's columns that it reads.
    """

    def __init__(
        self, name: str, sources: Sequence[ColumnInput], relations: Relations, spec: Spec, position: int
    ) -> None:
        """Make the writer for the table at `position`, of which the model reads these joined columns."""
        self.name, self._sources, self._spec, self._prefix = name, sources, spec, f"bayesdsl_r{position}"
        self._link = link = relations.links[name]
        self._as_of = relations.as_of if link.time else None
        wanted = dict.fromkeys(source.column for source in sources)
        self._aggregates = [relations.aggregates[name] for name in wanted if name in relations.aggregates]
        self._columns = {name: relations.columns[name] for name in wanted if name in relations.columns}
        nodes = (
            node for aggregate in self._aggregates for node in (aggregate.value, aggregate.where) if node
        )
        cells = [source.column for node in nodes for source in node.sources()]
        self._cells = list(dict.fromkeys([*cells, *(column.column for column in self._columns.values())]))
        self.main_columns = [*link.keys, *filter(None, [self._as_of])]
        self.own_columns = [*link.keys.values(), *filter(None, [link.time]), *self._cells]

    def join(self, query: Query, related_table: str) -> None:
        """Add the joined columns to the rows of a query. `related_table` is the table's quoted name."""
        prefix = self._prefix
        identity = self._add_snapshots(query)
        self._add_seen_rows(query, related_table)
        self._check_that_keys_match(query)

        cells = {column: f"t.c{index}" for index, column in enumerate(self._cells)}
        seen = Query(query.sql, f"{prefix}_seen", cells=cells)
        grouping = _Grouping(query, seen, self._spec, self.name, prefix)
        for aggregate in self._aggregates:
            query.cells[aggregate.name] = grouping.add_aggregate(aggregate)
        for name, column in self._columns.items():
            readers = [source for source in self._sources if source.column == name]
            query.cells[name] = grouping.add_column(name, column, readers)
        grouping.write_tables(self._cells)

        matches = " AND ".join(f"{prefix}.{column} = {value}" for column, value in identity.items())
        query.related_joins.append(f"LEFT JOIN {prefix} ON {matches}\n")

    def _add_snapshots(self, query: Query) -> dict[str, str]:
        """Add `prefix_snapshots` and `prefix_keys`, and return how a main row finds its snapshot."""
        sql, prefix, main = query.sql, self._prefix, Query(query.sql, query.source_table)
        reader = ColumnReader(main, self._spec, frozenset())
        stamp, moment = "''", sql.number(1)
        if self._as_of:
            stamp = f"coalesce({sql.format_temporal(main.quote_column(self._as_of))}, '')"
            moment = reader.read_microseconds(as_time_input(self._as_of, "'as_of'"))
        identity = {"k": _read_key(sql, reader, self._link.keys), "stamp": sql.collate_binary(stamp)}
        moment = f"{moment} + {main.run_checks(self.main_columns)}"
        rows = main.select_into(query, f"{prefix}_main", {**identity, "moment": moment})
        query.tables += [
            f"{prefix}_snapshots AS MATERIALIZED (SELECT row_number() OVER () AS id, d.* "
            f"FROM (SELECT DISTINCT * FROM ({rows}) AS m) AS d)",
            f"{prefix}_keys AS MATERIALIZED (SELECT k, max(moment) AS moment FROM {prefix}_snapshots "
            "WHERE k <> '' GROUP BY k)",
        ]
        return identity

    def _add_seen_rows(self, query: Query, related_table: str) -> None:
        """Add `prefix_rows` and `prefix_seen`. Without times, every row is at 0 and every snapshot at 1."""
        prefix, link, related = self._prefix, self._link, Query(query.sql, related_table)
        reader = ColumnReader(related, self._spec, frozenset(), self.name)
        results = {"k": _read_key(query.sql, reader, link.keys.values())}
        time = reader.read_microseconds(as_time_input(link.time, "'time'")) if link.time else "0"
        results["time"] = f"{time} + {related.run_checks(link.keys.values())}"
        results |= {f"c{index}": related.quote_column(column) for index, column in enumerate(self._cells)}
        rows = related.select_into(query, f"{prefix}_rows", results)
        query.tables += [
            f"{prefix}_rows AS MATERIALIZED ({rows})",
            f"{prefix}_seen AS MATERIALIZED (SELECT r.* FROM {prefix}_rows AS r JOIN {prefix}_keys AS s "
            f"ON {_SEES})",
        ]

    def _check_that_keys_match(self, query: Query) -> None:
        """Stop the query if the main table has many keys, and the related table has only others."""
        prefix = self._prefix
        # For EXISTS, PostgreSQL would count on an early match and compare every row with every key.
        matches = f"SELECT count(*) FROM {prefix}_rows AS r JOIN {prefix}_keys AS s ON r.k = s.k"
        fault = (
            f"count(*) >= {MANY_KEYS} AND NOT EXISTS (SELECT 1 FROM {prefix}_seen) AND ({matches}) = 0 "
            f"AND EXISTS (SELECT 1 FROM {prefix}_rows WHERE k <> '')"
        )
        stop = query.sql.fail(
            f"bayesdsl: no key of the related table {self.name!r} is in the main table, which has ", "min(k)"
        )
        query.tables.append(
            f"{prefix}_check AS MATERIALIZED (SELECT CASE WHEN {fault} THEN {stop} ELSE 0 END AS zero "
            f"FROM {prefix}_keys)"
        )
        query.checked.append(query.steps.define(f"(SELECT zero FROM {prefix}_check)"))


class _Grouping:
    """Collects the values of each seen row `r`, and their totals for each snapshot `s`.

    SQL has no aggregate that picks a cell of any type. So the rows are numbered in some order, a snapshot
    takes the greatest number that it sees, and a join on that number fetches the cell.
    """

    def __init__(self, query: Query, seen: Query, spec: Spec, table: str, prefix: str) -> None:
        self._query, self._seen, self._sql, self._spec = query, seen, query.sql, spec
        self._table, self._prefix = table, prefix
        self._reader = ColumnReader(seen, spec, frozenset(), table)
        self._time = seen.steps.define("t.time")
        # The column that holds each value, each order's numbers, each total and each joined column.
        self._values: dict[str, str] = {}
        self._ranks: dict[str, str] = {}
        self._totals: dict[str, str] = {}
        self._joined: dict[str, str] = {}
        self._fetches: list[str] = []
        self._lists: list[str] = []

    def add_aggregate(self, aggregate: Aggregate) -> str:
        """Return the SQL by which a main row reads an aggregate."""
        sql, function = self._sql, aggregate.function
        translator = DerivedTranslator(self._seen, self._reader, aggregate.name)
        conditions = ["r.time IS NOT NULL"]
        if aggregate.days is not None:
            conditions.append(f"r.time >= s.moment - {sql.exact_number(to_span(aggregate.days))}")
        if aggregate.where is not None:
            conditions.append(f"r.{self._add_value(translator.translate_truth(aggregate.where))}")
        value = "time"
        if aggregate.value is not None:
            value = self._add_value(self._translate_value(translator, aggregate.value, function))
            conditions.append(f"r.{value} IS NOT NULL")

        def select(column: str) -> str:
            return f"CASE WHEN {' AND '.join(conditions)} THEN r.{column} END"

        if function == "last":
            rank = self._add_rank(value, is_text=aggregate.is_text)
            return self._fetch(value, rank, f"max({select(rank)})")
        x = select(value)
        count = f"CAST(count({x}) AS DOUBLE PRECISION)"
        totals = {
            "count": count,
            "distinct": f"CAST(count(DISTINCT {x}) AS DOUBLE PRECISION)",
            "sum": f"CASE WHEN count({x}) = 0 THEN 0 ELSE sum({x}) END",
            "mean": f"sum({x}) / nullif({count}, 0)",
            "min": f"nullif(min({x}), {sql.exact_number(math.inf)})",
            "max": f"nullif(max({x}), {sql.exact_number(-math.inf)})",
            "days_since": f"(s.moment - max({x})) / {sql.exact_number(MICROSECONDS_PER_DAY)}",
        }
        return self._add_joined(self._add_total(totals[function]))

    def _translate_value(self, translator: DerivedTranslator, value: Node, function: str) -> str:
        """Return what an aggregate takes from a row, or NULL: a number, or text in the form that it needs."""
        sql = self._sql
        if not value.is_text:
            return sql.nan_to_null(translator.translate(value))
        text = translator.translate_text(value, exact=function == "last")
        if function == "count":
            return f"CASE WHEN {sql.trim(text)} <> '' THEN 1 END"
        return f"nullif({sql.make_key(text, function == 'last' or self._spec.case_sensitive, None)}, '')"

    def add_column(self, name: str, column: RelatedColumn, readers: Sequence[ColumnInput]) -> str:
        """Return the SQL by which a main row reads a dotted column, for the inputs in `readers`."""
        sql, source = self._sql, ColumnInput(column.column, LevelReading())
        if any(reader.accepts.kind == "numbers" for reader in readers):
            return self._fetch_only(name, self._read_numeric_cell(name, column.column, readers))
        if sql.has_lists:
            self._reader.refuse(source, sql.is_list(self._seen.quote_column(column.column)))
        text = self._seen.steps.define(self._reader.read_spelling(source, exact=True))
        if column.shape == "single":
            return self._fetch_only(name, text)
        if column.shape == "list":
            return self._gather(name, self._add_value(text))
        value = self._add_value(f"CASE WHEN {sql.trim(text)} <> '' THEN {text} END")
        order = f"ORDER BY r.{self._add_rank(value, is_text=True)}"
        return self._add_joined(self._add_total(f"string_agg(r.{value}, chr(10) {order})"))

    def _read_numeric_cell(self, name: str, column: str, readers: Sequence[ColumnInput]) -> str:
        """Return the cell of a column that is read as numbers, which Python parses before it joins them."""
        numeric = [reader for reader in readers if reader.accepts.kind == "numbers"]
        markers = tuple(dict.fromkeys(marker for reader in numeric for marker in reader.markers))
        source = ColumnInput(column, Numbers(), markers=markers)
        if len(numeric) == len(readers):
            # The cell itself tells a date from a time or a number.
            cell = self._seen.steps.define(self._seen.quote_column(column))
            return f"CASE WHEN {self._reader.read_number(source)} IS NOT NULL THEN {cell} END"
        if any(reader.accepts.domain == "time" for reader in numeric):
            raise SpecError(
                f"{quoted(name)} cannot be exported: it is read both as times and as text; read it in one way"
            )
        # Its level is that of the parsed number, which would not do for a date, so a date stops the query.
        plain = frozenset([ObservedFormat(column, FormatField.QUANTITY, "numbers")])
        return ColumnReader(self._seen, self._spec, plain, self._table).read_number(source)

    def _gather(self, name: str, value: str) -> str:
        """Add a table of how often each snapshot sees each text, and return a main row's `id` in it."""
        table = self._query.gathered[name] = f"{self._prefix}_list{len(self._lists)}"
        self._lists.append(
            f"{table} AS MATERIALIZED (SELECT s.id, r.{value} AS k, count(*) AS amount "
            f"FROM {self._prefix}_snapshots AS s JOIN {self._prefix}_values AS r ON {_SEES} "
            f"GROUP BY s.id, r.{value})"
        )
        return f"{self._prefix}.id"

    def _fetch_only(self, name: str, cell: str) -> str:
        """Return the cell of the only row that a snapshot sees. Several rows stop the query."""
        rank = self._ranks.setdefault("time", f"n{len(self._ranks)}")
        message = f"bayesdsl: {name!r} needs at most one row of {self._table!r}, but there are several for "
        stop = self._sql.fail(f"{message}the key ", "s.k")
        chosen = f"CASE WHEN count(r.time) > 1 THEN {stop} ELSE max(r.{rank}) END"
        return self._fetch(self._add_value(cell), rank, chosen)

    def _fetch(self, value: str, rank: str, chosen: str) -> str:
        """Return the value in the row whose `rank` is the total `chosen`."""
        match = f"{rank} = {self._add_total(chosen)}"
        if match not in self._fetches:
            self._fetches.append(match)
        return self._add_joined(f"f{self._fetches.index(match)}.{value}")

    def _add_rank(self, value: str, *, is_text: bool) -> str:
        """Return a column that numbers the rows by time and then by value, with numeric text as numbers."""
        order = value
        if is_text:
            is_nan = f"CASE WHEN {self._sql.spells_nan(value)} THEN 1 ELSE 0 END"
            order = (
                f"{is_nan}, {self._sql.parse_decimal(value)} NULLS FIRST, {self._sql.collate_binary(value)}"
            )
        return self._ranks.setdefault(f"time, {order}", f"n{len(self._ranks)}")

    def _add_value(self, expression: str) -> str:
        return self._values.setdefault(expression, f"v{len(self._values)}")

    def _add_total(self, expression: str) -> str:
        return f"g.{self._totals.setdefault(expression, f'a{len(self._totals)}')}"

    def _add_joined(self, expression: str) -> str:
        return f"{self._prefix}.{self._joined.setdefault(expression, f'j{len(self._joined)}')}"

    def write_tables(self, columns: Sequence[str]) -> None:
        """Add the tables from `prefix_values` on. `columns` has those whose cells were read."""
        prefix, seen = self._prefix, self._seen
        results = {"k": "t.k", "time": f"{self._time} + {seen.run_checks(columns)}"}
        results |= {column: expression for expression, column in self._values.items()}
        rows = seen.select_into(self._query, f"{prefix}_values", results)
        ranks = {f"row_number() OVER (ORDER BY {order})": column for order, column in self._ranks.items()}
        identity = ["id", "k", "stamp"]
        groups = [f"s.{column}" for column in identity]
        fetches = (
            f"\nLEFT JOIN {prefix}_values AS f{index} ON f{index}.{match}"
            for index, match in enumerate(self._fetches)
        )
        self._query.tables += [
            f"{prefix}_values AS MATERIALIZED ({_select(['v.*'], ranks)}\nFROM ({rows}) AS v)",
            f"{prefix}_totals AS MATERIALIZED ({_select(groups, self._totals)}\n"
            f"FROM {prefix}_snapshots AS s LEFT JOIN {prefix}_values AS r ON {_SEES}\n"
            f"GROUP BY {', '.join(groups)}, s.moment)",
            f"{prefix} AS MATERIALIZED ({_select([f'g.{column}' for column in identity], self._joined)}\n"
            f"FROM {prefix}_totals AS g{''.join(fetches)})",
            *self._lists,
        ]


def list_related_tables(
    relations: Relations | None, spec: Spec, sources: Sequence[ColumnInput]
) -> list[RelatedTable]:
    """Return a writer for each related table from which some of these inputs come."""
    if relations is None:
        return []
    by_table: dict[str, list[ColumnInput]] = {}
    for source in sources:
        if table := relations.find_table(source.column):
            by_table.setdefault(table, []).append(source)
    return [
        RelatedTable(table, joined, relations, spec, position)
        for position, (table, joined) in enumerate(by_table.items())
    ]


def _select(kept: Sequence[str], named: Mapping[str, str]) -> str:
    """Return a SELECT list of some columns, followed by expressions that each have a name."""
    return "SELECT " + ",\n  ".join(
        [", ".join(kept), *(f"{value} AS {name}" for value, name in named.items())]
    )


def _read_key(sql: Dialect, reader: ColumnReader, columns: Iterable[str]) -> str:
    """Return an expression for a row's key as one text, which is '' if any part of it is missing.

    A planner takes a join on several columns for one of very few rows, and would then compare all pairs.
    """
    parts = [reader.read_join_key(ColumnInput(column, LevelReading())) for column in columns]
    if len(parts) == 1:
        return parts[0]
    # A part's own commas are doubled, so that different keys get different texts.
    whole = " || ', ' || ".join(f"replace(nullif({part}, ''), ',', ',,')" for part in parts)
    return sql.collate_binary(f"coalesce({whole}, '')")
