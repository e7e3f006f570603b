"""What a spec reads from related tables: aggregates, and columns such as `orders.product`.

Each is a *joined column*, which `io/related/` appends to the batches of the main table under the text that
the spec wrote, such as "count(orders, days=90)". To all later code it is one more column of the table.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.expressions import Column, Node
from bayesdsl.columns.levels import LevelReading
from bayesdsl.columns.numbers import Numbers

AGGREGATES = ("count", "sum", "mean", "min", "max", "distinct", "last", "days_since")

_WORDS = {
    "count": "{table} with {value}",
    "sum": "total {value} of {table}",
    "mean": "mean {value} of {table}",
    "min": "least {value} of {table}",
    "max": "greatest {value} of {table}",
    "distinct": "different values of {value} in {table}",
    "last": "latest {value} in {table}",
    "days_since": "days since the latest of {table}",
}


class Link(NamedTuple):
    """How a related table is joined to the main one.

    Attributes:
        keys: The table's own column for each key column of the main table.
        time: Its column of times, or None if all its rows are always seen.
    """

    keys: Mapping[str, str]
    time: str | None


@dataclass(frozen=True)
class Aggregate(Column):
    """A leaf that sums up the related rows that a main row sees. Its `name` is its text in the spec.

    Attributes:
        function: One of the `AGGREGATES`.
        table: The related table.
        value: What it sums up, over that table's own column names, or None if it needs only the rows.
        where: The condition that a row must meet, if any.
        days: How many days back it looks, or None for all time.
        main_columns: The key and `as_of` columns of the main table, on which its value depends.
        value_text: `value` as the spec wrote it.
        where_text: `where` as the spec wrote it.
    """

    function: str
    table: str
    value: Node | None = None
    where: Node | None = None
    days: float | None = None
    main_columns: tuple[str, ...] = ()
    value_text: str = ""
    where_text: str = ""

    @property
    def is_text(self) -> bool:
        return self.function == "last" and self.value is not None and self.value.is_text

    def to_text(self) -> Node | None:
        if self.is_text:
            return self
        text = self.value.to_text() if self.function == "last" and self.value else None
        # One spec may read both the number and the text, so they are two joined columns.
        return text and replace(self, name=f"{self.name} as text", value=text)

    def to_levels(self) -> Node:
        return self.to_text() or self

    @property
    def source(self) -> ColumnInput:
        return ColumnInput(self.name, LevelReading() if self.is_text else Numbers(), is_aggregate=True)

    def names(self) -> Iterator[str]:
        yield self.name
        yield from self.main_columns
        for inner in filter(None, (self.value, self.where)):
            yield from (f"{self.table}.{name}" for name in inner.names())

    def list_direct_operands(self) -> Iterator[str | None]:
        yield None

    def list_aggregates(self) -> Iterator[Aggregate]:
        yield self

    def to_tuples(self) -> tuple[Any, ...]:
        value, where = (inner and inner.to_tuples() for inner in (self.value, self.where))
        return ("aggregate", self.name, self.function, self.table, value, where, self.days)

    def describe(self) -> str:
        """Say what the aggregate is, as in "orders in the last 90 days"."""
        value, where = (text.replace(f"{self.table}.", "") for text in (self.value_text, self.where_text))
        template = _WORDS[self.function] if self.value or self.function != "count" else "{table}"
        if self.value and self.value.integer_range == (0, 1) and self.function in ("mean", "sum"):
            template = ("share of " if self.function == "mean" else "") + "{table} where {value}"
        words = template.format(table=self.table, value=value) + (f" where {where}" if where else "")
        if self.days is None:
            return words
        return f"{words} in the last " + ("day" if self.days == 1 else f"{self.days:g} days")


class RelatedColumn(NamedTuple):
    """A column of a related table that is read without an aggregate.

    Attributes:
        table: The related table.
        column: The table's own name for the column.
        shape: "list" gathers the cells of all the rows that are seen, and "text" joins them. With "single" a
            main row may see only one row.
        separator: For a list, what splits each cell.
    """

    table: str
    column: str
    shape: Literal["single", "list", "text"]
    separator: str | None = None


@dataclass(frozen=True)
class Relations:
    """Everything that a spec says of related tables.

    Attributes:
        links: How each table is joined, by its name.
        as_of: The main table's column of the moments at which its rows are judged.
        case_sensitive: Whether letter case tells levels apart. It always tells keys apart.
        aggregates: The aggregates, by the names of their joined columns.
        columns: The other joined columns, by their dotted names.
    """

    links: Mapping[str, Link]
    as_of: str | None
    case_sensitive: bool
    aggregates: Mapping[str, Aggregate]
    columns: Mapping[str, RelatedColumn]

    def find_table(self, name: str) -> str | None:
        """Return the table from which a joined column comes, or None for a column of the main table."""
        joined = self.aggregates.get(name) or self.columns.get(name)
        return joined.table if joined else None
