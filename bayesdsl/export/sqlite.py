"""Where SQLite differs from DuckDB. It holds booleans as integers, and dates and times as text."""

from __future__ import annotations

import math
from collections.abc import Sequence

from bayesdsl.arrays import Floats, Ints
from bayesdsl.export.by_row import RowByRow
from bayesdsl.export.dialect import GROUP, MOST_CASES, SPACES, Chain
from bayesdsl.export.packing import in_equal_widths
from bayesdsl.export.steps import Step

_FLOAT_BITS, _LEAST_EXPONENT = 53, -1074
_CLOCK = "[0-2][0-9]:[0-5][0-9]:[0-5][0-9]"
_TIME_FORMATS = {"hour": "%H", "weekday": "%w", "day": "%d", "month": "%m", "year": "%Y"}


def _has_fraction(timestamp: str) -> str:
    return f"substr({timestamp}, 20, 1) = '.'"


def _zone(timestamp: str) -> str:
    """What follows the fraction of a second."""
    return f"ltrim(substr({timestamp}, 21), '0123456789')"


class Sqlite(RowByRow):
    name = "SQLite"
    notes = (
        "SQLite matches the spellings seen in training, up to ASCII case and trimming.",
        "It needs SQLite 3.38 or later, with the math functions.",
    )
    most_columns, most_joins = 1_901, 60
    has_regex = False
    has_lists = False
    folds_unicode = False
    has_types = False
    has_zones = False
    fence = " LIMIT -1 OFFSET 0"
    _extremes = ("max", "min")
    _character = "char"

    def exactly(self, value: float) -> str:
        # SQLite can misread the last bit of a decimal literal, but not of an integer or a power of two.
        if math.isinf(value):
            return "9e999" if value > 0 else "-9e999"
        if value.is_integer() and abs(value) < 2**_FLOAT_BITS:
            return self.number(value)
        exponent = max(math.frexp(value)[1] - _FLOAT_BITS, _LEAST_EXPONENT)
        return f"({int(math.ldexp(value, -exponent))} * pow(2, {exponent}))"

    def split(self, name: str, table: str, separator: str) -> str:
        # Each step takes one element off the front. A seed row has none, which counts as missing.
        at = f"instr(rest, {self.string(separator)})"
        first = f"CASE WHEN {at} > 0 THEN substr(rest, 1, {at} - 1) ELSE rest END"
        others = f"CASE WHEN {at} > 0 THEN substr(rest, {at} + {len(separator)}) END"
        return (
            f"{name}(id, element, rest) AS (SELECT id, NULL, k FROM {table} "
            f"UNION ALL SELECT id, {first}, {others} FROM {name} WHERE rest IS NOT NULL)"
        )

    def is_float(self, column: str) -> str:
        return f"typeof({column}) = 'real'"

    def is_nan(self, column: str) -> str:
        return "FALSE"

    def is_interval(self, column: str) -> str:
        return "FALSE"

    def text(self, column: str) -> str:
        return f"CAST({column} AS TEXT)"

    def temporal_text(self, column: str) -> str:
        return self.text(column)

    def decimal_text(self, column: str, text: str) -> str:
        return text

    def trimmed(self, text: str) -> str:
        return f"trim({text}, char({', '.join(map(str, SPACES))}))"

    def key(self, text: str, case_sensitive: bool) -> str:
        trimmed = self.trimmed(f"coalesce({text}, '')")
        whole = "CAST(CAST(c AS INTEGER) AS TEXT)"
        zeros = f"c GLOB '*.*0' AND rtrim(c, '0') = {whole} || '.'"
        key = f"CASE WHEN {zeros} THEN {whole} ELSE {'c' if case_sensitive else self.lower('c')} END"
        return self.let("c", trimmed, key)

    def float_key(self, column: str, *, fractions: bool) -> str:
        # A key may have any type here, so a fraction is its own.
        whole = f"CAST({column} AS INTEGER)"
        return f"CASE WHEN {column} = {whole} THEN CAST({whole} AS TEXT) ELSE {column} END"

    def float_literal(self, kind: str, value: float) -> str:
        return self.exactly(value)

    def is_time(self, key: str) -> str:
        fraction = f"substr({key}, 9) GLOB '.?*' AND substr({key}, 10) NOT GLOB '*[^0-9]*'"
        return f"{key} GLOB '{_CLOCK}*' AND {fraction}"

    def is_moment(self, key: str) -> str:
        day = f"substr({key}, 1, 10)"
        shaped = f"(length({key}) = 10 OR substr({key}, 11) GLOB '[ tT]{_CLOCK}*')"
        return f"date({day}, '+0 days') = {day} AND {shaped} AND unixepoch(upper({key})) IS NOT NULL"

    def moment(self, key: str) -> str:
        digits = f"substr({key}, 21, length({key}) - 20 - length({_zone(key)}))"
        fraction = f"CASE WHEN {_has_fraction(key)} THEN rtrim({digits}, '0') ELSE '' END"
        return f"{self._epoch(key)} || '.' || {fraction}"

    def _epoch(self, text: str) -> str:
        """Whole seconds. SQLite would round a fraction to milliseconds, at times up to the next second."""
        whole = f"CASE WHEN {_has_fraction(text)} THEN substr({text}, 1, 19) || {_zone(text)} ELSE {text} END"
        return f"unixepoch(upper({whole}))"

    def typed_number(self, column: str) -> str:
        return f"CASE WHEN typeof({column}) IN ('integer', 'real') THEN CAST({column} AS REAL) END"

    def is_dated(self, column: str) -> str:
        return "FALSE"

    def spells_date(self, cell: str) -> str:
        return f"{cell} GLOB '[0-9][0-9][0-9][0-9]-*'"

    def spells_time(self, cell: str) -> str:
        return f"{cell} GLOB '[0-9][0-9]:*' AND {cell} NOT GLOB '*[^0-9:.]*'"

    def as_number(self, cell: str) -> str:
        fraction = f"CASE WHEN {_has_fraction(cell)} THEN CAST(substr({cell}, 20) AS REAL) ELSE 0.0 END"
        clock = f"unixepoch('1970-01-01 ' || substr({cell}, 1, 8)) + CAST(substr({cell}, 9) AS REAL)"
        return (
            f"CASE WHEN CAST({cell} AS REAL) = {cell} THEN CAST({cell} AS REAL) "
            f"WHEN {self.spells_date(cell)} THEN {self._epoch(cell)} + {fraction} "
            f"WHEN {self.spells_time(cell)} THEN {clock} "
            f"WHEN {cell} = 'true' THEN 1.0 WHEN {cell} = 'false' THEN 0.0 END"
        )

    def failure(self, message: str, cell: str) -> str:
        # SQLite can raise an error only by making one, and it quotes a bad JSON path in full.
        return f"json_extract('{{}}', {self.string(message)} || {cell})"

    def time_part(self, part: str, seconds: str, zone: str | None) -> str:
        found = f"strftime('{_TIME_FORMATS[part]}', {seconds}, 'unixepoch')"
        # SQLite's Sunday is 0.
        return f"({found} + 6) % 7 + 1" if part == "weekday" else found

    def without_nan(self, number: str) -> str:
        return number

    def element(self, values: Floats | Ints, at: str) -> str:
        if len(values) <= MOST_CASES:
            cases = (f"WHEN {row} THEN {self.number(own)}" for row, own in enumerate(values.tolist()))
            return f"CASE {at} {' '.join(cases)} END"
        # There are no arrays, but a slice of a blob is found at once, where one of text is searched for.
        packed, width = in_equal_widths(values)
        size = f"{width} * length(CAST(' ' AS BLOB))"  # A database in UTF-16 has two bytes for a digit.
        return f"CAST(substr(CAST('{packed}' AS BLOB), {at} * ({size}) + 1, {size}) AS REAL)"

    def chained(self, steps: Sequence[Step], results: Sequence[str], rows: str) -> Chain:
        # There is no LATERAL, but the argument of a table-valued function may refer to the row.
        groups = (
            f"json_array({', '.join(results[at : at + GROUP])})" for at in range(0, len(results), GROUP)
        )
        packed = f"json_array(json_array({', '.join(groups)}))"
        values = [f"json_extract(nb.value, '$[{at // GROUP}][{at % GROUP}]')" for at in range(len(results))]
        return Chain(
            [], "t.*", values, f"{rows}CROSS JOIN json_each(({self._of_one_row(steps, packed)})) AS nb"
        )
