"""How the exact reference computes a derived column, for one row at a time.

A value is a float, a text in the spelling of levels, or None if it is missing. A condition is 1, 0 or None.
"""

from __future__ import annotations

import datetime
import math
import operator
import re
from collections.abc import Mapping
from typing import Any
from zoneinfo import ZoneInfo

from bayesdsl.testing.reference.cells import SPACES, ReferenceReader, format_cell, mark_as_computed

# An operation and its arguments, as in ("/", ("column", "paid"), ("number", 12.0)).
Expression = tuple[Any, ...]
Row = Mapping[str, Any]

EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_DECIMAL = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.ASCII | re.IGNORECASE)


def add_derived_cells(row: Row, derived: Mapping[str, Expression], reader: ReferenceReader) -> dict[str, Any]:
    """Return a copy of the row that also has the value of each derived column."""
    values = {name: evaluate(expression, row, reader) for name, expression in derived.items()}
    return {**row, **{name: mark_as_computed(value) for name, value in values.items()}}


def evaluate(expression: Expression, row: Row, reader: ReferenceReader) -> Any:
    """Return the value of an expression for a row, which must already have its aggregates."""
    match expression:
        case ("number", number):
            return float(number)
        case ("text", text):
            return format_cell(text) or None
        case ("column", name):
            return reader.number(row[name])
        case ("level", name):
            return None if reader.read_level(row[name]) is None else format_cell(row[name])
        case ("aggregate", name, *_):
            kind = "level" if isinstance(row[name], str) else "column"
            return evaluate((kind, name), {name: mark_as_computed(row[name])}, reader)
        case ("length", name):
            return None if reader.read_level(row[name]) is None else float(len(_trim(row[name])))
        case ("hour" | "weekday" | "day" | "month" | "year" as part, name, zone):
            return _extract_time_part(part, reader.number(_avoid_rounding_up(row[name])), zone)
        case ("among numbers", operand, numbers):
            x = evaluate(operand, row, reader)
            return None if x is None else float(x in numbers)
        case ("among levels", operand, levels):
            key = reader.make_key(evaluate(operand, row, reader))
            return float(key in map(reader.make_key, levels)) if key else None
    operation, *operands = expression
    values = [evaluate(operand, row, reader) for operand in operands]
    match operation:
        case "if":
            return values[1] if values[0] else values[2]
        case "same":
            return _compare_keys(*map(reader.make_key, values))
        case "and" | "or":
            return _connect(values, decisive=operation == "or")
    result = _apply_operation(operation, *values)
    return None if result is None or math.isnan(result) else result


def parse_decimal(text: str) -> float | None:
    """Return the number that a text spells as a plain decimal, or None."""
    return float(text) if _DECIMAL.fullmatch(text) else None


def _compare_keys(left: str, right: str) -> float | None:
    """Return whether two keys are the same text or the same number, or None if either is empty."""
    if not left or not right:
        return None
    number = parse_decimal(left)
    is_exact = number is not None and not 1e15 <= abs(number) < math.inf
    return float(left == right or (is_exact and number == parse_decimal(right)))


def _connect(conditions: list[float | None], *, decisive: bool) -> float | None:
    """Join conditions, of which any that is `decisive` settles the result: true for "or", false for "and"."""
    if any(condition is not None and bool(condition) == decisive for condition in conditions):
        return float(decisive)
    return None if None in conditions else float(not decisive)


def _trim(cell: Any) -> str:
    """Return a cell as text without outer spaces. Text is not normalised, so that it keeps its length."""
    return cell.strip(SPACES) if isinstance(cell, str) else format_cell(cell)


def _avoid_rounding_up(cell: Any) -> Any:
    """Move a timestamp at the very end of a second to its middle, so that a float stays in that second."""
    if isinstance(cell, datetime.datetime) and cell.microsecond > 999_000:
        return cell.replace(microsecond=500_000)
    return cell


def _extract_time_part(part: str, seconds: float | None, zone: str | None) -> float | None:
    """Return the hour, weekday, day, month or year of a time since 1970, in `zone` or else in UTC."""
    if seconds is None:
        return None
    timestamp = EPOCH + datetime.timedelta(seconds=math.floor(seconds))
    local = timestamp.astimezone(ZoneInfo(zone)) if zone else timestamp
    return float(local.isoweekday() if part == "weekday" else getattr(local, part))


def _apply_operation(operation: str, x: float | None, y: float | None = None) -> float | None:
    """Apply an operator or function to one or two numbers. None is a missing or undefined value."""
    if x is None:
        return None
    match operation:
        case "abs":
            return abs(x)
        case "ln":
            return math.log(x) if x > 0 else None
        case "not":
            return float(not x)
        case "null_if":
            return None if x == y else x
    if y is None:
        return None
    if operation in COMPARISONS:
        return float(COMPARISONS[operation](x, y))
    if operation == "/":
        return x / y if y else None
    return {"+": x + y, "-": x - y, "*": x * y}[operation]
