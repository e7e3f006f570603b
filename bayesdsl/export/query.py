"""The parts of a query that all its features add to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from bayesdsl.export.dialects.base import Dialect
from bayesdsl.export.steps import Budget, Steps


@dataclass
class Query:
    """The rows of `source` are called t. `tables` come before the SELECT, and `joins` after its FROM."""

    sql: Dialect
    source: str
    budget: Budget = field(default_factory=Budget)
    steps: Steps = field(default_factory=Steps)
    tables: list[str] = field(default_factory=list)
    joins: list[str] = field(default_factory=list)
    # Numbers that are computed for every row, read or not, because computing them may stop the query.
    checked: list[str] = field(default_factory=list)

    def table(self, columns: Sequence[str], rows: Iterable[Iterable[str]], name: str | None = None) -> str:
        """The name of a new table of constants."""
        name = name or f"bayesdsl_t{len(self.tables)}"
        lines = ",\n  ".join(f"({', '.join(row)})" for row in rows)
        self.tables.append(f"{name}({', '.join(columns)}) AS MATERIALIZED (VALUES\n  {lines})")
        return name

    def joined(self, expression: str) -> str:
        """An expression of joined tables, in a form that any step can read."""
        return expression if self.sql.steps_see_the_row else self.steps.named(expression)

    def unless(self, faulty: Sequence[str], message: str, cell: str, value: str) -> str:
        """A name for a number. A row for which any of `faulty` holds stops the query instead."""
        if not faulty:
            return value
        failure = self.sql.failure(f"bayesdsl: {message}", cell)
        name = self.steps.named(f"CASE WHEN {' OR '.join(faulty)} THEN {failure} ELSE {value} END")
        self.checked.append(name)
        return name
