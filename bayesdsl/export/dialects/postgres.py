"""The dialect of PostgreSQL."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.export.dialects.base import Chain, RowByRow
from bayesdsl.export.steps import Step, with_commas

# A product whose logarithm is outside these rounds to 0 or to infinity, which PostgreSQL takes for an error.
_UNDERFLOW, _OVERFLOW = -745.1332191, 709.78271289
# PostgreSQL would read these zones as abbreviations, which have no summer time and depend on a setting.
_ZONES = {
    **{"CET": "Europe/Brussels", "MET": "Europe/Brussels", "EET": "Europe/Athens", "WET": "Europe/Lisbon"},
    **{"EST": "America/Panama", "MST": "America/Phoenix", "HST": "Pacific/Honolulu"},
}


def _is(column: str, *types: str) -> str:
    # coalesce gives the type beneath a domain.
    return f"pg_typeof(coalesce({column}, NULL)) = ANY ('{{{','.join(types)}}}'::regtype[])"


def _iso(value: str) -> str:
    """A date or timestamp as text. JSON has one form for them, whatever DateStyle is."""
    return f"(to_jsonb({value}) #>> '{{}}')"


class Postgres(RowByRow):
    name = "PostgreSQL"
    notes = ("It needs PostgreSQL 13 or later with ICU, and a UTF-8 database.",)
    most_columns, longest_name = 1_501, 63
    case_sensitive_names = True
    longest_match = True
    fence = " OFFSET 0"

    def number(self, value: float) -> str:
        return f"{float(value)!r}::float8"

    def _quoted(self, text: str) -> str:
        # An E string means the same whatever standard_conforming_strings is.
        return "E" + super()._quoted(text.replace("\\", "\\\\")) if "\\" in text else super()._quoted(text)

    def can_hold(self, text: str) -> bool:
        return "\0" not in text

    def code_point(self, number: int) -> str:
        return f"\\u{number:04x}" if number <= 0xFFFF else f"\\U{number:08x}"

    def _normalize(self, name: str) -> str:
        return f"normalize({name}, NFC)"

    def lower_ascii(self, text: str) -> str:
        return f"lower({self.binary(text)})"

    def _lower_by_database(self, text: str) -> str:
        return f'lower({text} COLLATE "und-x-icu")'

    def matches(self, text: str, pattern: str) -> str:
        return f"{text} ~ {self.string(pattern)}"

    def tokens(self, table: str, text: str, pattern: str) -> str:
        matches = f"regexp_matches({text} COLLATE \"C\", {self.string(pattern)}, 'g')"
        return f"SELECT id, u.m[1] AS w, u.n FROM {table}, {matches} WITH ORDINALITY AS u(m, n)"

    def is_list(self, column: str) -> str:
        return f"right(pg_typeof(coalesce({column}, NULL))::text, 1) = ']'"

    def is_float(self, column: str) -> str:
        return _is(column, "float8", "float4")

    def is_nan(self, column: str) -> str:
        return f"{self.text(column)} = 'NaN' AND {_is(column, 'float8', 'float4', 'numeric')}"

    def is_decimal(self, column: str) -> str:
        return _is(column, "numeric")

    def is_interval(self, column: str) -> str:
        return _is(column, "interval")

    def is_real(self, column: str) -> str:
        return _is(column, "float4")

    def _double(self, column: str) -> str:
        # Text is the one type to which every other can be cast.
        return f"CASE WHEN {self.is_real(column)} THEN {column}::text::float4 ELSE {column}::text::float8 END"

    def check_settings(self, columns: Sequence[str]) -> str:
        setting = "current_setting('extra_float_digits')"
        floats = " OR ".join(["FALSE", *map(self.is_float, columns)])
        advice = "bayesdsl: floats would be read rounded; run SET extra_float_digits = 1, since it is "
        return f"CASE WHEN {setting}::int < 1 AND ({floats}) THEN {self.failure(advice, setting)} ELSE 0 END"

    def temporal_text(self, column: str) -> str:
        utc = _iso(f"{_iso(column)}::timestamptz AT TIME ZONE 'UTC'")
        zoned, plain = (f"replace({text}, 'T', ' ')" for text in (utc, _iso(column)))
        return (
            f"CASE WHEN {_is(column, 'timestamptz')} THEN {self._stamp(zoned)} "
            f"WHEN {_is(column, 'timestamp', 'date')} THEN {self._stamp(plain)} "
            f"WHEN {_is(column, 'time')} THEN left({self.text(column)}, 8) "
            f"ELSE {self.text(column)} END"
        )

    def decimal_text(self, column: str, text: str) -> str:
        return text

    def digits(self, number: str) -> str:
        return f"encode(float8send({number}), 'hex')"

    def float_literal(self, kind: str, value: float) -> str:
        return self.string(f" {kind} {struct.pack('>d', value).hex()}")

    def microseconds(self, column: str) -> str:
        return f"(extract(epoch FROM {self._interval(column)}) * 1000000)::bigint"

    def _interval(self, column: str) -> str:
        return f"{column}::text::interval"

    def typed_number(self, column: str) -> str:
        return (
            f"CASE WHEN {self.is_real(column)} THEN nullif({column}::text::float4::float8, 'NaN') "
            f"WHEN {_is(column, 'timestamptz')} "
            f"THEN extract(epoch FROM {_iso(column)}::timestamptz) "
            f"WHEN {_is(column, 'timestamp', 'date')} "
            f"THEN extract(epoch FROM {_iso(column)}::timestamp) "
            f"WHEN {self.is_interval(column)} THEN CASE WHEN {self.has_fixed_length(column)} "
            f"THEN extract(epoch FROM {self._interval(column)}) END END"
        )

    def numeric_cell(self, column: str) -> str:
        return self.lower_ascii(f"trim(coalesce({self.text(column)}, ''))")

    def is_dated(self, column: str) -> str:
        return _is(column, "timestamptz", "timestamp", "date")

    def _clock(self, seconds: str, zone: str | None) -> str:
        zone = zone or "UTC"
        return f"to_timestamp({seconds}) AT TIME ZONE {self.string(_ZONES.get(zone, zone))}"

    def arithmetic(self, symbol: str, left: str, right: str) -> str:
        plain = super().arithmetic(symbol, left, right)
        if symbol in "+-":
            return plain
        size = f"ln(abs(nullif({left}, 0))) {'+' if symbol == '*' else '-'} ln(abs(nullif({right}, 0)))"
        infinite = f"sign({left}) * sign({right}) * {self.exactly(math.inf)}"
        return (
            f"CASE WHEN {size} < {_UNDERFLOW} THEN 0 "
            f"WHEN {self.without_nan(size)} > {_OVERFLOW} THEN {infinite} ELSE {plain} END"
        )

    def element(self, values: Floats | Ints, at: str) -> str:
        return f"('{{{with_commas(values)}}}'::float8[])[{at} + 1]"

    def chained(self, steps: Sequence[Step], results: Sequence[str], rows: str) -> Chain:
        # Above a certain estimated cost PostgreSQL compiles a query, which for a wide model takes minutes
        # and cannot be cancelled. The first row of a long series is estimated to cost next to nothing.
        scoring = self._of_one_row(steps, "*", "\nFROM (SELECT generate_series(1, 1000000)) AS series")
        source = f"{rows}CROSS JOIN LATERAL ({scoring}LIMIT 1) AS nb"
        return Chain([], "t.*", [f"nb.{name}" for name in results], source)

    def square(self, number: str, times: float) -> str:
        # Below this size the square would underflow, which is an error here, and could not change a sum.
        return super().square(f"greatest(abs({number}), {self.number(1e-100 / times)})", times)

    def failure(self, message: str, cell: str) -> str:
        return f"CAST({self.string(message)} || {cell} AS DOUBLE PRECISION)"
