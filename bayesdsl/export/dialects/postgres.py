"""The dialect of PostgreSQL."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.export.dialects.base import Chain, SubqueryDialect, join_with_commas
from bayesdsl.export.steps import Step

# A product whose logarithm is outside these rounds to 0 or to infinity, which PostgreSQL takes for an error.
_UNDERFLOW, _OVERFLOW = -745.1332191, 709.78271289
# PostgreSQL would read these zones as abbreviations, which have no summer time and depend on a setting.
_UNAMBIGUOUS_ZONES = {
    **{"CET": "Europe/Brussels", "MET": "Europe/Brussels", "EET": "Europe/Athens", "WET": "Europe/Lisbon"},
    **{"EST": "America/Panama", "MST": "America/Phoenix", "HST": "Pacific/Honolulu"},
}


class Postgres(SubqueryDialect):
    """PostgreSQL, in which each row is scored by a lateral subquery."""

    name = "PostgreSQL"
    notes = ("It needs PostgreSQL 13 or later with ICU, and a UTF-8 database.",)
    max_columns, max_name_bytes = 1_501, 63
    case_sensitive_names = True
    longest_match = True
    fence = " OFFSET 0"

    def number(self, value: float) -> str:
        return f"{float(value)!r}::float8"

    def _quote(self, text: str) -> str:
        # An E string means the same whatever standard_conforming_strings is.
        return "E" + super()._quote(text.replace("\\", "\\\\")) if "\\" in text else super()._quote(text)

    def can_hold(self, text: str) -> bool:
        return "\0" not in text

    def escape_code_point(self, number: int) -> str:
        return f"\\u{number:04x}" if number <= 0xFFFF else f"\\U{number:08x}"

    def _normalize(self, name: str) -> str:
        return f"normalize({name}, NFC)"

    def lower_ascii(self, text: str) -> str:
        return f"lower({self.collate_binary(text)})"

    def _lower_by_database(self, text: str) -> str:
        return f'lower({text} COLLATE "und-x-icu")'

    def matches(self, text: str, pattern: str) -> str:
        return f"{text} ~ {self.string(pattern)}"

    def tokenise(self, table: str, text: str, pattern: str) -> str:
        matches = f"regexp_matches({text} COLLATE \"C\", {self.string(pattern)}, 'g')"
        return f"SELECT id, u.m[1] AS w, u.n FROM {table}, {matches} WITH ORDINALITY AS u(m, n)"

    def is_list(self, column: str) -> str:
        return f"right(pg_typeof(coalesce({column}, NULL))::text, 1) = ']'"

    def is_float(self, column: str) -> str:
        return _has_type(column, "float8", "float4")

    def is_integer(self, column: str) -> str:
        return _has_type(column, "int2", "int4", "int8")

    def is_nan(self, column: str) -> str:
        return f"{self.cast_text(column)} = 'NaN' AND {_has_type(column, 'float8', 'float4', 'numeric')}"

    def is_decimal(self, column: str) -> str:
        return _has_type(column, "numeric")

    def is_interval(self, column: str) -> str:
        return _has_type(column, "interval")

    def is_real(self, column: str) -> str:
        return _has_type(column, "float4")

    def _cast_double(self, column: str) -> str:
        # Text is the one type to which every other can be cast.
        return f"CASE WHEN {self.is_real(column)} THEN {column}::text::float4 ELSE {column}::text::float8 END"

    def check_settings(self, columns: Sequence[str]) -> str:
        setting = "current_setting('extra_float_digits')"
        floats = " OR ".join(["FALSE", *map(self.is_float, columns)])
        advice = "bayesdsl: floats would be read rounded; run SET extra_float_digits = 1, since it is "
        return f"CASE WHEN {setting}::int < 1 AND ({floats}) THEN {self.fail(advice, setting)} ELSE 0 END"

    def format_temporal(self, column: str) -> str:
        utc = _format_iso(f"{_format_iso(column)}::timestamptz AT TIME ZONE 'UTC'")
        zoned, plain = (f"replace({text}, 'T', ' ')" for text in (utc, _format_iso(column)))
        return (
            f"CASE WHEN {_has_type(column, 'timestamptz')} THEN {self._tidy_timestamp(zoned)} "
            f"WHEN {_has_type(column, 'timestamp', 'date')} THEN {self._tidy_timestamp(plain)} "
            f"WHEN {_has_type(column, 'time')} THEN left({self.cast_text(column)}, 8) "
            f"ELSE {self.cast_text(column)} END"
        )

    def format_decimal(self, column: str, text: str) -> str:
        return text

    def encode_double(self, number: str) -> str:
        return f"encode(float8send({number}), 'hex')"

    def write_float_key(self, kind: str, value: float) -> str:
        return self.string(f" {kind} {struct.pack('>d', value).hex()}")

    def count_microseconds(self, column: str) -> str:
        return f"(extract(epoch FROM {self._cast_interval(column)}) * 1000000)::bigint"

    def _cast_interval(self, column: str) -> str:
        return f"{column}::text::interval"

    def read_typed_number(self, column: str) -> str:
        return (
            f"CASE WHEN {self.is_real(column)} THEN nullif({column}::text::float4::float8, 'NaN') "
            f"WHEN {_has_type(column, 'timestamptz')} "
            f"THEN extract(epoch FROM {_format_iso(column)}::timestamptz) "
            f"WHEN {_has_type(column, 'timestamp', 'date')} "
            f"THEN extract(epoch FROM {_format_iso(column)}::timestamp) "
            f"WHEN {self.is_interval(column)} THEN CASE WHEN {self.has_fixed_length(column)} "
            f"THEN extract(epoch FROM {self._cast_interval(column)}) END END"
        )

    def clean_numeric_text(self, column: str) -> str:
        return self.lower_ascii(f"trim(coalesce({self.cast_text(column)}, ''))")

    def is_dated(self, column: str) -> str:
        return _has_type(column, "timestamptz", "timestamp", "date")

    def _to_timestamp(self, seconds: str, zone: str | None) -> str:
        zone = zone or "UTC"
        return f"to_timestamp({seconds}) AT TIME ZONE {self.string(_UNAMBIGUOUS_ZONES.get(zone, zone))}"

    def calculate(self, symbol: str, left: str, right: str) -> str:
        """Apply an operation, giving 0 or infinity where PostgreSQL would raise an error for * or /."""
        plain = super().calculate(symbol, left, right)
        if symbol in "+-":
            return plain
        log_size = f"ln(abs(nullif({left}, 0))) {'+' if symbol == '*' else '-'} ln(abs(nullif({right}, 0)))"
        infinite = f"sign({left}) * sign({right}) * {self.exact_number(math.inf)}"
        return (
            f"CASE WHEN {log_size} < {_UNDERFLOW} THEN 0 "
            f"WHEN {self.nan_to_null(log_size)} > {_OVERFLOW} THEN {infinite} ELSE {plain} END"
        )

    def look_up(self, values: Floats | Ints, index: str) -> str:
        return f"('{{{join_with_commas(values)}}}'::float8[])[{index} + 1]"

    def chain_steps(self, steps: Sequence[Step], results: Sequence[str], rows: str) -> Chain:
        # Above a certain estimated cost PostgreSQL compiles a query, which for a wide model takes minutes
        # and cannot be cancelled. The first row of a long series is estimated to cost next to nothing.
        scoring = self._write_row_subquery(
            steps, "*", "\nFROM (SELECT generate_series(1, 1000000)) AS series"
        )
        source = f"{rows}CROSS JOIN LATERAL ({scoring}LIMIT 1) AS nb"
        return Chain([], "t.*", [f"nb.{name}" for name in results], source)

    def square(self, number: str, times: float) -> str:
        # Below this size the square would underflow, which is an error here, and could not change a sum.
        return super().square(f"greatest(abs({number}), {self.number(1e-100 / times)})", times)

    def fail(self, message: str, cell: str) -> str:
        """Stop the query by casting the message to a number, which fails with an error that quotes it."""
        return f"CAST({self.string(message)} || {cell} AS DOUBLE PRECISION)"


def _has_type(column: str, *types: str) -> str:
    """Return whether a column has one of these types."""
    # coalesce gives the type beneath a domain.
    return f"pg_typeof(coalesce({column}, NULL)) = ANY ('{{{','.join(types)}}}'::regtype[])"


def _format_iso(value: str) -> str:
    """Return a date or timestamp as ISO text, by way of JSON, whose form does not depend on DateStyle."""
    return f"(to_jsonb({value}) #>> '{{}}')"
