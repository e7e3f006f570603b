"""Translating the expression of a derived column into SQL."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bayesdsl.columns.base import Derivation
from bayesdsl.columns.expressions import (
    Arithmetic,
    Column,
    Constant,
    DerivedColumn,
    Length,
    NullIf,
    TimePart,
    UnaryFunction,
)
from bayesdsl.errors import SpecError, quoted
from bayesdsl.export.query import Query

if TYPE_CHECKING:
    from bayesdsl.export.columns import ColumnReader


class DerivedTranslator:
    """Translates the nodes of `bayesdsl.columns.expressions`. Messages call the expression `name`."""

    def __init__(self, query: Query, columns: ColumnReader, name: str) -> None:
        self._sql, self._define, self._columns, self._name = query.sql, query.steps.define, columns, name

    def translate(self, node: Derivation) -> str:
        """Return the name of a double that holds the node's value, and is NULL where that is missing."""
        match node:
            case Constant(value):
                # With a name, a constant is not worked out, and refused, in a branch that no row takes.
                return self._define(self._sql.exact_number(value))
            case DerivedColumn(_, expression):
                return self.translate(expression)
            case Length():
                return self._columns.read_length(node.source)
            case TimePart():
                return self._translate_time_part(node)
            case Column():
                return self._columns.read_number(node.source)
            case Arithmetic(symbol, left, right):
                return self._define(self._sql.calculate(symbol, self.translate(left), self.translate(right)))
            case UnaryFunction("abs", operand):
                return self._define(f"abs({self.translate(operand)})")
            case UnaryFunction("ln", operand):
                x = self.translate(operand)
                return self._define(f"ln(CASE WHEN {x} > 0 THEN {x} END)")
            case NullIf(operand, marker):
                return self._define(f"nullif({self.translate(operand)}, {self.translate(marker)})")
        raise NotImplementedError(f"no SQL is written for {node!r}")

    def _translate_time_part(self, node: TimePart) -> str:
        """Return the name of a part of a date or time, such as its hour or weekday, as a double."""
        if node.zone is not None and not self._sql.has_zones:
            raise SpecError(
                f"{self._sql.name} cannot compute the derived column {quoted(self._name)}: it has no time "
                f"zones, such as {quoted(node.zone)}; leave the zone out, or use duckdb or postgres"
            )
        seconds = self._columns.read_seconds(node.source, dated=node.dated)
        return self._define(
            f"CAST({self._sql.extract_time_part(node.part, seconds, node.zone)} AS DOUBLE PRECISION)"
        )
