"""How a cell finds its level in SQL: an expression for the cell's key, and the row of every key.

The query cannot know a column's type, so it asks, but only about types whose values could be one of the
levels. No two engines spell a float alike, so some values are found by what they are instead. Such a key
begins with a space, which no trimmed text does.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

import polars as pl

from bayesdsl.export.dialect import Dialect
from bayesdsl.inputs.spelling import as_text, strings
from bayesdsl.terms.synonyms import FRACTIONAL, TIME, Synonyms, moment_of

# Anything that some engine or setting might write for a number, or for a date or time.
_NUMERIC = re.compile(r"^-?([0-9.]+(e[+-][0-9]+)?|inf|infinity)$", re.IGNORECASE)
_TEMPORAL = re.compile(r"[0-9][-/.:][0-9]+[-/.:][0-9]|^-?[0-9]+ days?$")
_DURATION = re.compile(r"^(-?)p(?=.)(?:([0-9]+)d)?(?:t(?:([0-9]+)h)?(?:([0-9]+)m)?(?:([0-9]+\.?[0-9]*)s)?)?$")
_UNIT_SECONDS = (86_400, 3_600, 60, 1)


class Keys(NamedTuple):
    """`cell` gives a cell's key, and `rows` has the row for each key's literal."""

    cell: str
    rows: dict[str, int]


def keys_for(
    sql: Dialect, column: str, rows: Mapping[str, int], synonyms: Synonyms, case_sensitive: bool
) -> Keys:
    """`rows` has the row of each spelling, markers of missing values included."""
    rows = {**synonyms.truths, **rows}
    moments = {f" moment {moment}": row for moment, row in synonyms.moments.items()}
    texts = {**rows, **moments, **_durations(rows)}
    literals = {sql.string(key): row for key, row in texts.items() if sql.can_hold(key)}
    doubles, reals = (_floats(rows, synonyms, dtype) for dtype in (pl.Float64(), pl.Float32()))
    # A long decimal may round to a whole double, which no float's key would be.
    doubles = {**synonyms.numbers, **doubles}
    for kind, floats in (("real", reals), ("double", doubles)):
        literals |= {sql.float_literal(kind, value): row for value, row in floats.items()}

    text, numeric = sql.text(column), any(map(_NUMERIC.match, rows))
    if any(map(_TEMPORAL.search, rows)):
        text = sql.temporal_text(column)
    if numeric:
        text = sql.decimal_text(column, text)
    apart = [key for key, row in rows.items() if _means_another(key, row, synonyms, doubles)]
    key = _by_meaning(sql, column, sql.key(text, case_sensitive, rows), synonyms, apart)

    typed = {sql.is_nan(column): "''"}
    if numeric:
        typed[sql.is_float(column)] = sql.float_key(column, fractions=bool(doubles or reals))
    if any(_DURATION.match(key.lower()) or _TEMPORAL.search(key) for key in rows):
        typed[sql.is_interval(column)] = f"coalesce(' duration ' || {sql.microseconds(column)}, '')"
    typed.pop(sql.never, None)
    return Keys(sql.binary(_first_of(typed, key)), literals)


def rows_of_numbers(rows: Mapping[str, int], synonyms: Synonyms) -> dict[float, int]:
    """The row that Python finds for each double that has one, given the row of each spelling."""
    rows = {**synonyms.truths, **rows}
    near = strings(rows).cast(pl.Float64, strict=False).drop_nulls().drop_nans()
    found = {}
    for value, key in zip(near, as_text(near), strict=True):
        if (row := rows.get(key, synonyms.row(key, numeric=True))) is not None:
            found[value] = row
    return found


def _first_of(branches: Mapping[str, str], otherwise: str) -> str:
    cases = [f"WHEN {test} THEN {result}" for test, result in branches.items()]
    return f"CASE {' '.join(cases)} ELSE {otherwise} END" if cases else otherwise


def _by_meaning(sql: Dialect, column: str, key: str, synonyms: Synonyms, apart: Sequence[str]) -> str:
    """The key of what a timestamp, time or decimal means, unless its spelling is kept `apart`."""
    branches = {}
    if synonyms.moments:
        branches[sql.is_moment("c")] = f"' moment ' || {sql.moment('c')}"
    if synonyms.times:
        branches[sql.is_time("c")] = "substr(c, 1, 8)"
    if synonyms.numbers and sql.has_types:
        fractional = f"{sql.is_decimal(column)} AND {sql.matches('c', FRACTIONAL)}"
        branches[fractional] = f"' double ' || {sql.digits('CAST(c AS DOUBLE PRECISION)')}"
    if not branches:
        return key
    if apart:
        branches = {f"c IN ({', '.join(map(sql.string, apart))})": "c"} | branches
    return sql.let("c", key, _first_of(branches, "c"))


def _means_another(key: str, row: int, synonyms: Synonyms, doubles: Mapping[float, int]) -> bool:
    if re.match(FRACTIONAL, key):
        return doubles.get(float(key)) != row
    return bool(re.match(TIME, key) or moment_of(key)) and synonyms.row(key, numeric=False) != row


def _floats(rows: Mapping[str, int], synonyms: Synonyms, dtype: pl.DataType) -> dict[float, int]:
    """The row that Python finds for each float that is near a level and is not spelled as an integer."""
    near = pl.Series([float(key) for key in rows if re.match(FRACTIONAL, key)], dtype=pl.Float64).cast(dtype)
    found = {}
    for value, key in zip(near, as_text(near), strict=True):
        row = rows.get(key, synonyms.row(key, numeric=True))
        if row is not None and re.match(FRACTIONAL, key):
            found[value] = row
    return found


def _durations(rows: Mapping[str, int]) -> dict[str, int]:
    keys = {}
    for key, row in rows.items():
        if found := _DURATION.match(key.lower()):
            sign, *amounts = found.groups()
            microseconds = _seconds(amounts) * (-1_000_000 if sign else 1_000_000)
            # Text such as PT60M is no spelling that a duration has.
            if abs(microseconds) < 2**63:
                (own,) = as_text(pl.Series([int(microseconds)]).cast(pl.Duration("us")))
                if key in (own, own.lower()):
                    keys[f" duration {int(microseconds)}"] = row
    return keys


def _seconds(amounts: Iterable[str | None]) -> Decimal:
    return sum((Decimal(n or 0) * unit for n, unit in zip(amounts, _UNIT_SECONDS, strict=True)), Decimal(0))
