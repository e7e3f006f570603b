"""Derived columns for one row at a time, in plain Python and apart from the engine."""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping
from typing import Any
from zoneinfo import ZoneInfo

from bayesdsl.reference.cells import Cells, trimmed

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

# An operation and its arguments, as in ("/", ("column", "paid"), ("number", 12.0)).
Expression = tuple[Any, ...]


def with_derived(row: Mapping[str, Any], derived: Mapping[str, Expression], cells: Cells) -> dict[str, Any]:
    return {**row, **{name: _value(expression, row, cells) for name, expression in derived.items()}}


def _value(expression: Expression, row: Mapping[str, Any], cells: Cells) -> float | None:
    match expression:
        case ("number", number):
            return float(number)
        case ("column", name):
            return cells.number(row[name])
        case ("length", name):
            return None if cells.level(row[name]) is None else float(len(trimmed(row[name])))
        case ("hour" | "weekday" | "day" | "month" | "year" as part, name, zone):
            return _time_part(part, cells.number(_mid_second(row[name])), zone)
    operation, *operands = expression
    return _applied(operation, *(_value(operand, row, cells) for operand in operands))


def _mid_second(cell: Any) -> Any:
    """A moment at the very end of a second, which a float could round up, moved to the middle of it."""
    if isinstance(cell, datetime.datetime) and cell.microsecond > 999_000:
        return cell.replace(microsecond=500_000)
    return cell


def _time_part(part: str, seconds: float | None, zone: str | None) -> float | None:
    if seconds is None:
        return None
    moment = _EPOCH + datetime.timedelta(seconds=math.floor(seconds))
    local = moment.astimezone(ZoneInfo(zone)) if zone else moment
    return float(local.isoweekday() if part == "weekday" else getattr(local, part))


def _applied(operation: str, x: float | None, y: float | None = None) -> float | None:
    if x is None:
        return None
    match operation:
        case "abs":
            return abs(x)
        case "ln":
            return math.log(x) if x > 0 else None
        case "null_if":
            return None if x == y else x
    if y is None:
        return None
    if operation == "/":
        return x / y if y else None
    return {"+": x + y, "-": x - y, "*": x * y}[operation]
