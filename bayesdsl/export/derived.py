"""Translating the expression of a derived column into SQL."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from bayesdsl.columns.base import Derivation
from bayesdsl.columns.conditions import (
    EXACT_BELOW,
    AmongLevels,
    AmongNumbers,
    Choice,
    Comparison,
    Connective,
    Not,
    SameValue,
    TextConstant,
)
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
from bayesdsl.columns.spelling import to_spelling_keys
from bayesdsl.errors import SpecError, quoted
from bayesdsl.export.query import Query

if TYPE_CHECKING:
    from bayesdsl.export.columns import ColumnReader


class DerivedTranslator:
    """Translates the nodes of `columns.expressions` and `columns.conditions`. Messages call them `name`."""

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
            case Choice():
                return self._choose(node, self.translate(node.then), self.translate(node.otherwise))
            case AmongLevels(operand):
                return self._translate_membership(operand, node)
        return self._define_flag(self._translate_condition(node))

    def translate_text(self, node: Derivation, *, exact: bool = True) -> str:
        """Return the name of a node's text, not yet trimmed or normalised. A missing one is NULL or blank.

        Unless it must be `exact`, a float may be spelled otherwise than in Python, but keeps its value.
        """
        sql = self._sql
        match node:
            case TextConstant(value):
                if not sql.can_hold(value):
                    raise SpecError(
                        f"{sql.name} cannot compute the derived column {quoted(self._name)}: it cannot hold "
                        f"the NUL in {quoted(value)}; remove that character"
                    )
                return self._define(sql.cast_text(sql.string(value)))
            case DerivedColumn(_, expression):
                return self.translate_text(expression, exact=exact)
            case Column():
                return self._define(self._columns.read_spelling(node.source, exact=exact))
            case Choice(_, then, otherwise):
                return self._choose(
                    node, *(self.translate_text(side, exact=exact) for side in (then, otherwise))
                )
        raise NotImplementedError(f"no SQL is written for {node!r}")

    def translate_truth(self, node: Derivation) -> str:
        """Return whether a node holds, which is NULL where its value is missing."""
        return f"{self._translate_operand(node)} <> 0"

    def _translate_operand(self, node: Derivation) -> str:
        """Return a number with NULL in place of NaN, which a database would compare like any other."""
        return self._sql.nan_to_null(self.translate(node))

    def _translate_condition(self, node: Derivation) -> str:
        """Return whether a condition holds, or NULL."""
        match node:
            case Comparison(symbol, left, right):
                symbol = {"==": "=", "!=": "<>"}.get(symbol, symbol)
                return f"{self._translate_operand(left)} {symbol} {self._translate_operand(right)}"
            case AmongNumbers(operand, numbers):
                literals = ", ".join(map(self._sql.exact_number, numbers))
                return f"{self._translate_operand(operand)} IN ({literals})"
            case SameValue():
                return self._translate_same_value(node)
            case Not(operand):
                return f"NOT ({self.translate_truth(operand)})"
            case Connective(word, left, right):
                return f"{self.translate_truth(left)} {word.upper()} {self.translate_truth(right)}"
        raise NotImplementedError(f"no SQL is written for {node!r}")

    def _define_flag(self, condition: str) -> str:
        """Return the name of a double that is 1 where a condition holds, 0 where it fails, or else NULL."""
        return self._define(f"CAST(CAST(({condition}) AS INTEGER) AS DOUBLE PRECISION)")

    def _choose(self, node: Choice, then: str, otherwise: str) -> str:
        """Return the name of one of two values. A missing condition takes the second."""
        return self._define(
            f"CASE WHEN {self.translate_truth(node.condition)} THEN {then} ELSE {otherwise} END"
        )

    def _translate_membership(self, operand: Derivation, among: AmongLevels) -> str:
        """Return the name of whether a text is among some levels.

        The question is put to each branch of a choice, so that a cell is matched in its own type.
        """
        match operand:
            case TextConstant(value):
                (key,) = to_spelling_keys([value], among.case_sensitive)
                return self._define_flag(f"1 = {int(key in among.keys) if key else 'NULL'}")
            case DerivedColumn(_, expression):
                return self._translate_membership(expression, among)
            case Column():
                return self._columns.read_membership(operand.source, among.keys)
            case Choice(_, then, otherwise):
                return self._choose(
                    operand, *(self._translate_membership(side, among) for side in (then, otherwise))
                )
        raise NotImplementedError(f"no SQL is written for {operand!r}")

    def _translate_same_value(self, node: SameValue) -> str:
        """Return whether two texts have the same key or spell the same number, or NULL if one is missing."""
        sql, define = self._sql, self._define
        texts = [self.translate_text(side, exact=False) for side in node.operands()]
        one, other = (define(f"nullif({sql.trim(text)}, '')") for text in texts)
        # Keys are slow to make, so they are made only where the texts differ.
        left, right = (
            define(f"CASE WHEN {one} <> {other} THEN {sql.make_key(text, node.case_sensitive, None)} END")
            for text in (one, other)
        )
        number = define(sql.parse_decimal(left))
        is_exact = f"abs({number}) < {EXACT_BELOW:g} OR abs({number}) = {sql.exact_number(math.inf)}"
        return (
            f"CASE WHEN {one} = {other} THEN 1 WHEN {left} = {right} THEN 1 "
            f"WHEN {number} = {sql.parse_decimal(right)} AND ({is_exact}) THEN 1 "
            f"WHEN {one} <> {other} THEN 0 END = 1"
        )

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
