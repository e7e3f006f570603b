"""Working out cells that give an expression a chosen value, so that drawn rows meet and miss its conditions.

Chance would seldom draw a country of "FR" together with an age just under 25. A *patch* is a few such cells,
which replace those of a drawn row. It is found by undoing the expression's operations from the outside in.
That is a guess: a patch need not succeed, and a row that the spec then refuses is dropped or repaired.

A patch holds plain numbers, with dates as seconds, and texts. Under the name of a related table it holds a
list of patches, one for each record.
"""

from __future__ import annotations

import datetime
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import polars as pl

from bayesdsl.columns.expressions import SECONDS_PER_DAY
from bayesdsl.testing.column_strategies import cast_numbers, parse_levels
from bayesdsl.testing.reference.cells import format_cell
from bayesdsl.testing.reference.expressions import COMPARISONS, Expression
from bayesdsl.testing.reference.related import MICROSECONDS_PER_DAY, count_microseconds

Patch = dict[str, Any]

# A drawn record says under this name, which no column has, how many microseconds before `as_of` it is.
AGE = ""
_CONDITIONS = (*COMPARISONS, "among numbers", "among levels", "same", "not", "and", "or")
# A patch has at most so many records or characters, and a list or a joined condition so many patches.
_MAX_RECORDS, _MAX_LENGTH, _MAX_PATCHES = 300, 10_000, 12
# A constant beyond this many seconds may be a date.
_LEAST_DATE = 1e8
_OTHER_LEVEL = "other"


def list_condition_patches(expressions: Iterable[Expression]) -> list[Patch]:
    """Return patches that meet, and that just miss, every condition in the expressions."""
    conditions = dict.fromkeys(condition for each in expressions for condition in _find_conditions(each))
    patches = (patch for each in conditions for holds in (True, False) for patch in solve(each, float(holds)))
    return [patch for patch in patches if patch]


def _find_conditions(expression: Expression) -> Iterator[Expression]:
    """Yield the conditions in an expression, outermost first. Those inside an aggregate are left out."""
    operation, *operands = expression
    if operation in _CONDITIONS:
        yield expression
    if operation == "if":
        yield ("not", operands[0])
    if operation != "aggregate":
        for operand in operands[:1] if operation.startswith("among") else operands:
            yield from _find_conditions(operand) if isinstance(operand, tuple) else ()


def solve(expression: Expression, goal: float | str) -> list[Patch]:
    """Return patches under which an expression should have the value `goal`."""
    match expression:
        case ("column" | "level", name):
            return [{name: goal}]
        case ("aggregate", _, _, table, *_):
            return [{table: records} for records in _solve_aggregate(expression, goal)]
        case ("if", condition, then, otherwise):
            chosen = _merge(solve(condition, 1.0), solve(then, goal))
            return chosen + _merge(solve(condition, 0.0), solve(otherwise, goal))
        case ("number" | "text", constant):
            return [{}] if constant == goal else []
    if isinstance(goal, str) or not math.isfinite(goal):
        return []
    if expression[0] in _CONDITIONS:
        return _solve_condition(expression, bool(goal))
    return _solve_function(expression, goal)


def _solve_function(expression: Expression, goal: float) -> list[Patch]:
    """Solve arithmetic or a function. Of two operands that read columns, the second is made 1."""
    match expression:
        case ("length", name):
            return [{name: "a" * round(goal)}] if 1 <= goal <= _MAX_LENGTH else []
        case ("hour" | "weekday" | "day" | "month" | "year" as part, name, _):
            try:
                # This day is a Monday, so its first week numbers the weekdays.
                fields: dict[str, Any] = {"day" if part == "weekday" else part: round(goal)}
                return [
                    {name: datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC).replace(**fields).timestamp()}
                ]
            except (ValueError, OverflowError):
                return []
        case ("abs", operand) | ("null_if", operand, _):
            return solve(operand, goal)
        case ("ln", operand):
            return solve(operand, math.exp(min(goal, 200)))
        case (symbol, ("number", x), right):
            inverse = {"+": goal - x, "-": x - goal, "*": x and goal / x, "/": goal and x / goal}
            return solve(right, inverse[symbol])
    symbol, left, right = expression
    y = right[1] if right[0] == "number" else 1.0
    inverse = {"+": goal - y, "-": goal + y, "*": y and goal / y, "/": goal * y}
    return _merge(solve(right, y), solve(left, inverse[symbol]))


def _solve_condition(condition: Expression, holds: bool) -> list[Patch]:
    """Return patches that make a condition true or false, as narrowly as they can."""
    match condition:
        case ("not", operand):
            return solve(operand, float(not holds))
        case ("and" | "or" as word, left, right):
            goal, opposite = float(holds), float(not holds)
            if holds == (word == "and"):
                return _merge(solve(left, goal), solve(right, goal))
            by_left = _merge(solve(right, opposite), solve(left, goal))
            return (by_left[:2] + _merge(solve(left, opposite), solve(right, goal)))[:_MAX_PATCHES]
        case ("among levels" | "among numbers" as kind, operand, listed):
            others = [_OTHER_LEVEL] if kind == "among levels" else [max(listed) + 1]
            return [
                patch for x in (listed[:_MAX_PATCHES] if holds else others) for patch in solve(operand, x)
            ]
        case ("same", left, right):
            return _merge(solve(left, "1"), solve(right, "1" if holds else "2"))
    symbol, left, right = condition
    is_reversed = left[0] == "number"
    moved, fixed = (right, left) if is_reversed else (left, right)
    edge = fixed[1] if fixed[0] == "number" else 1.0
    step = SECONDS_PER_DAY if abs(edge) > _LEAST_DATE else 1.0
    near = [edge + shift * step for shift in (0, 1, -1, 1 / 1024, -1 / 1024)]
    chosen = [x for x in near if COMPARISONS[symbol](*((edge, x) if is_reversed else (x, edge))) == holds]
    return _merge(solve(fixed, edge), [patch for x in chosen for patch in solve(moved, x)])


def _solve_aggregate(aggregate: Expression, goal: float | str) -> list[list[Patch]]:
    """Return lists of records for which an aggregate should have the value `goal`."""
    _, _, function, _, value, where, days = aggregate
    age = min(count_microseconds(days or 1.0), MICROSECONDS_PER_DAY)
    seen = _merge([{AGE: age}], solve(where, 1.0) if where else [{}])
    if function not in ("count", "distinct", "days_since"):
        return [[record] for record in _merge(seen, solve(value, goal))]
    if isinstance(goal, str) or not seen or not 0 <= goal < math.inf:
        return []
    if function == "days_since":
        return [[record | {AGE: count_microseconds(goal)}] for record in seen]
    if goal > _MAX_RECORDS:
        return []
    if function == "count":
        return [[record] * round(goal) for record in seen]
    return [[record for x in range(round(goal)) for record in _merge(seen, solve(value, x + 1.0))[:1]]]


def _merge(first: list[Patch], second: list[Patch]) -> list[Patch]:
    """Pair off two lists of patches, repeating the shorter. The second wins where both set a cell."""
    merged = []
    for index in range(max(len(first), len(second)) if first and second else 0):
        one, other = first[index % len(first)], second[index % len(second)]
        shared = [name for name in one if isinstance(one[name], list) and name in other]
        merged.append(one | other | {name: _merge(one[name], other[name]) for name in shared})
    return merged


def convert_patch(patch: Patch, dtypes: Mapping[str, Any]) -> Patch:
    """Return those cells of a patch that columns of these types can hold, in those types."""
    converted = {name: _convert(value, dtypes[name]) for name, value in patch.items() if name in dtypes}
    return {name: cells[0] for name, cells in converted.items() if cells}


@lru_cache(maxsize=4096)
def _convert(value: float | str, dtype: Any) -> list[Any]:
    """Return a list of the value as a cell of this type, or an empty list if the type cannot hold it."""
    if dtype in (pl.String, pl.Categorical):
        return [format_cell(value)]
    if dtype.is_nested():
        return []
    return parse_levels([value], dtype) if isinstance(value, str) else cast_numbers([value], dtype)
