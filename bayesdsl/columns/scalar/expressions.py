"""The value of a derived column's node for one record, as `Node.compute` gives it for a batch.

A number is a float, and NaN if it is missing. A text is a cell of any type, and None if it is missing.
"""

from __future__ import annotations

import datetime as dt
import math
import operator
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from bayesdsl.columns import conditions, expressions
from bayesdsl.columns.scalar.numbers import EPOCH, find_zone_offset
from bayesdsl.columns.scalar.spelling import UnusualCellError, tidy_text, to_key, write_cell

# The keys that Polars casts to a float, other than NaN, which equals nothing.
_FLOAT = re.compile(r"(?ai)[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)")


def find_scalar_function(node: expressions.Node) -> Callable[..., Any] | None:
    """Return the function from the values of a node's operands to its own, or None if there is none.

    The one operand of a leaf is what its `source` reads.
    """
    match node:
        case expressions.Constant(value) | conditions.TextConstant(value):
            return lambda: value
        case expressions.TimePart(_, part, zone):
            return partial(_extract_time_part, part, zone)
        case expressions.Arithmetic(symbol):
            return _ARITHMETIC[symbol]
        case expressions.UnaryFunction(function):
            return abs if function == "abs" else _take_logarithm
        case expressions.NullIf():
            return lambda x, marker: math.nan if x == marker else x
        case conditions.Comparison(symbol):
            return partial(_compare, conditions.COMPARISONS[symbol])
        case conditions.AmongNumbers(_, numbers):
            return partial(_is_among_numbers, frozenset(numbers))
        case conditions.AmongLevels():
            return partial(_is_among_levels, frozenset(node.keys), node.case_sensitive)
        case conditions.SameValue():
            return partial(_is_same_value, node.case_sensitive)
        case conditions.Not():
            return lambda x: x if x != x else float(x == 0)
        case conditions.Connective(word):
            return _conjoin if word == "and" else _disjoin
        case conditions.Choice():
            return _choose_text if node.is_text else _choose
    return None


def _divide(left: float, right: float) -> float:
    return left / right if right else math.nan


_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
}


def _take_logarithm(x: float) -> float:
    return math.log(x) if x > 0 else math.nan


def _extract_time_part(part: str, zone: str | None, seconds: float) -> float:
    if seconds != seconds:
        return math.nan
    whole = math.floor(seconds)
    try:
        clock = EPOCH + dt.timedelta(0, whole + find_zone_offset(whole, zone) if zone else whole)
    except OverflowError:
        raise UnusualCellError from None
    return float(clock.isoweekday() if part == "weekday" else getattr(clock, part))


def _compare(holds: Callable[[Any, Any], Any], left: float, right: float) -> float:
    return math.nan if left != left or right != right else float(holds(left, right))


def _is_among_numbers(numbers: frozenset[float], x: float) -> float:
    return x if x != x else float(x in numbers)


def _is_among_levels(keys: frozenset[str], case_sensitive: bool, cell: Any) -> float:
    key = to_key(write_cell(cell), case_sensitive)
    return float(key in keys) if key else math.nan


def _is_same_value(case_sensitive: bool, *cells: Any) -> float:
    """Compare two cells by their keys, or as numbers if both spell one that a float holds exactly enough."""
    left, right = (to_key(write_cell(cell), case_sensitive) for cell in cells)
    if not left or not right:
        return math.nan
    if left != right and _FLOAT.fullmatch(left) and _FLOAT.fullmatch(right):
        number = float(left)
        return float(number == float(right) and (abs(number) < conditions.EXACT_BELOW or math.isinf(number)))
    return float(left == right)


def _conjoin(left: float, right: float) -> float:
    if left == 0 or right == 0:
        return 0.0
    return math.nan if left != left or right != right else 1.0


def _disjoin(left: float, right: float) -> float:
    if abs(left) > 0 or abs(right) > 0:
        return 1.0
    return math.nan if left != left or right != right else 0.0


def _choose(condition: float, then: Any, otherwise: Any) -> Any:
    """Return `then` if the condition holds, and `otherwise` if it is 0 or missing."""
    return then if abs(condition) > 0 else otherwise


def _choose_text(condition: float, then: Any, otherwise: Any) -> str | None:
    return tidy_text(write_cell(_choose(condition, then, otherwise))) or None
