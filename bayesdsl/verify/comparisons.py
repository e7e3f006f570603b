"""What the conditions of derived columns compare a column with, which its domain has to tell apart.

Expressions are read here as nested tuples, in the form that `Node.to_tuples` gives.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from bayesdsl.columns.conditions import COMPARISONS
from bayesdsl.columns.expressions import Node

Expression = tuple[Any, ...]

_LOGICAL = ("if", "not", "and", "or")
_CONDITIONAL = (*COMPARISONS, *_LOGICAL, "among numbers", "among levels", "same")


@dataclass
class Comparisons:
    """What some expressions compare one column with.

    Attributes:
        thresholds: The numbers at which a condition on it changes.
        texts: The texts that it is told apart from all others by.
        with_column: Whether it is compared for equality with another column.
    """

    thresholds: list[float] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    with_column: bool = False


def find_comparisons(nodes: Iterable[Node], column: str) -> Comparisons:
    """Return what the conditions in some expressions compare a column with."""
    found = Comparisons()
    for expression in (part for node in nodes for part in _walk(node.to_tuples())):
        operation, *operands = expression
        if operation == "among levels" and column in list_passed_columns(operands[0]):
            found.texts += operands[1]
        elif operation == "same":
            found.with_column |= any(column in list_passed_columns(side) for side in operands)
        elif operation == "among numbers":
            found.thresholds += _find_thresholds(operands[0], column, operands[1])
        elif operation in COMPARISONS:
            for side, other in (operands, operands[::-1]):
                found.thresholds += _find_thresholds(side, column, _read_constant(other))
        elif operation in _LOGICAL:
            for operand in operands[:1] if operation == "if" else operands:
                found.thresholds += _find_thresholds(operand, column, [0.0])
    return found


def has_condition(node: Node) -> bool:
    """Tell whether an expression has a condition or an `if`, outside any aggregate."""
    return any(part[0] in _CONDITIONAL for part in _walk(node.to_tuples()))


def list_passed_columns(expression: Expression) -> list[str]:
    """Return the columns whose cells an expression of text may give as they are."""
    match expression:
        case ("level" | "aggregate", name, *_):
            return [name]
        case ("if", _, then, otherwise):
            return list_passed_columns(then) + list_passed_columns(otherwise)
    return []


def _walk(expression: Expression) -> Iterator[Expression]:
    """Yield an expression and all its parts. An aggregate is one part."""
    yield expression
    operation, *operands = expression
    if operation != "aggregate":
        for operand in operands[:1] if operation.startswith("among") else operands:
            yield from _walk(operand) if isinstance(operand, tuple) else ()


def _read_constant(expression: Expression) -> list[float]:
    """Return a list of the number that an expression is, with or without a sign, or else an empty list."""
    match expression:
        case ("number", x):
            return [x]
        case ("-", ("number", 0.0), ("number", x)):
            return [-x]
    return []


def _find_thresholds(expression: Expression, column: str, values: Iterable[float]) -> list[float]:
    """Return where an expression has these values, if it is the column or, as `days` is, a fraction of it."""
    match expression:
        case ("column" | "aggregate", name, *_) if name == column:
            return list(values)
        case ("/", inner, ("number", divisor)):
            return _find_thresholds(inner, column, [x * divisor for x in values])
    return []
