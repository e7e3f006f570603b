"""Translating the expression of a derived column into SQL."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bayesdsl.columns.base import Derivation
from bayesdsl.columns.expressions import (
    Applied,
    Arithmetic,
    Column,
    Constant,
    Derived,
    Length,
    NullIf,
    TimePart,
)
from bayesdsl.errors import SpecError, quoted
from bayesdsl.export.query import Query

if TYPE_CHECKING:
    from bayesdsl.export.columns import Columns


class DerivedTranslator:
    """Translates the nodes of `bayesdsl.columns.expressions`. Messages call the expression `name`."""

    def __init__(self, query: Query, columns: Columns, name: str) -> None:
        self._sql, self._named, self._columns, self._name = query.sql, query.steps.named, columns, name

    def translate(self, node: Derivation) -> str:
        """Return the name of a double that holds the node's value, and is NULL where that is missing."""
        match node:
            case Constant(value):
                # With a name, a constant is not worked out, and refused, in a branch that no row takes.
                return self._named(self._sql.exactly(value))
            case Derived(_, expression):
                return self.translate(expression)
            case Length():
                return self._columns.length(node.source)
            case TimePart():
                return self._time_part(node)
            case Column():
                return self._columns.number(node.source)
            case Arithmetic(symbol, left, right):
                return self._named(self._sql.arithmetic(symbol, self.translate(left), self.translate(right)))
            case Applied("abs", operand):
                return self._named(f"abs({self.translate(operand)})")
            case Applied("ln", operand):
                x = self.translate(operand)
                return self._named(f"ln(CASE WHEN {x} > 0 THEN {x} END)")
            case NullIf(operand, marker):
                return self._named(f"nullif({self.translate(operand)}, {self.translate(marker)})")
        raise NotImplementedError(f"no SQL is written for {node!r}")

    def _time_part(self, node: TimePart) -> str:
        if node.zone is not None and not self._sql.has_zones:
            raise SpecError(
                f"{self._sql.name} cannot compute the derived column {quoted(self._name)}: it has no time "
                f"zones, such as {quoted(node.zone)}; leave the zone out, or use duckdb or postgres"
            )
        seconds = self._columns.seconds(node.source, dated=node.dated)
        return self._named(f"CAST({self._sql.time_part(node.part, seconds, node.zone)} AS DOUBLE PRECISION)")
