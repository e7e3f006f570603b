"""The dialect of DuckDB."""

from __future__ import annotations

from collections.abc import Sequence

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.export.dialects.base import (
    AddTable,
    Chain,
    Dialect,
    join_with_commas,
    pack_fixed_width,
    write_sum,
)
from bayesdsl.export.steps import Step

# DuckDB plans a long constant list slowly, so more numbers than this are cut out of a string.
_MAX_LIST_LENGTH = 100


class DuckDB(Dialect):
    """DuckDB, in which each step is a common table expression over all the rows."""

    name = "DuckDB"

    def _normalize(self, name: str) -> str:
        # nfc_normalize drops whatever follows a NUL.
        parts = f"list_transform(string_split({name}, chr(0)), lambda part: nfc_normalize(part))"
        joined = f"list_reduce({parts}, lambda head, part: head || chr(0) || part)"
        return f"CASE WHEN contains({name}, chr(0)) THEN {joined} ELSE nfc_normalize({name}) END"

    def lower_ascii(self, text: str) -> str:
        return self.collate_binary(self._lower_by_database(text))

    def _lower_by_database(self, text: str) -> str:
        # DuckDB would drop the dot.
        return f"lower(replace({text}, 'İ', 'i\u0307'))"

    def matches(self, text: str, pattern: str) -> str:
        return f"regexp_matches({text}, {self.string(pattern)})"

    def tokenise(self, table: str, text: str, pattern: str) -> str:
        lists = f"SELECT id, regexp_extract_all({text}, {self.string(pattern)}) AS m FROM {table}"
        tokens = f"SELECT id, unnest(m) AS w, generate_subscripts(m, 1) AS n FROM ({lists})"
        return f"SELECT id, {self.collate_binary('w')} AS w, n FROM ({tokens})"

    def is_list(self, column: str) -> str:
        return f"typeof({column}) LIKE '%]'"

    def let(self, name: str, value: str, body: str) -> str:
        return f"list_transform([{value}], lambda {name}: {body})[1]"

    def is_float(self, column: str) -> str:
        return f"typeof({column}) IN ('DOUBLE', 'FLOAT')"

    def is_integer(self, column: str) -> str:
        return f"typeof({column}) IN ('SMALLINT', 'INTEGER', 'BIGINT')"

    def is_nan(self, column: str) -> str:
        return f"{self.is_float(column)} AND isnan({self._cast_double(column)})"

    def is_decimal(self, column: str) -> str:
        return f"typeof({column}) LIKE 'DECIMAL%'"

    def is_interval(self, column: str) -> str:
        return f"typeof({column}) = 'INTERVAL'"

    def is_real(self, column: str) -> str:
        return f"typeof({column}) = 'FLOAT'"

    def _cast_double(self, column: str) -> str:
        return f"TRY_CAST({column} AS DOUBLE)"

    def format_temporal(self, column: str) -> str:
        utc = f"CAST(make_timestamp(epoch_us(TRY_CAST({column} AS TIMESTAMPTZ))) AS TEXT)"
        return (
            f"CASE WHEN typeof({column}) = 'TIMESTAMP WITH TIME ZONE' THEN {self._tidy_timestamp(utc)} "
            f"WHEN typeof({column}) LIKE 'TIMESTAMP%' THEN {self._tidy_timestamp(self.cast_text(column))} "
            f"WHEN typeof({column}) IN ('TIME', 'TIME_NS') THEN left({self.cast_text(column)}, 8) "
            f"ELSE {self.cast_text(column)} END"
        )

    def format_decimal(self, column: str, text: str) -> str:
        # A type without whole digits is written as .5.
        padded = self._replace(self.cast_text(column), "^(-?)[.]", r"\10.")
        return f"CASE WHEN {self.is_decimal(column)} THEN {padded} ELSE {text} END"

    def encode_double(self, number: str) -> str:
        return f"printf('%.16e', {number})"

    def write_float_key(self, kind: str, value: float) -> str:
        return self.string(f" {kind} {value:.16e}")

    def count_microseconds(self, column: str) -> str:
        return f"epoch_us({self._cast_interval(column)})"

    def _cast_interval(self, column: str) -> str:
        return f"TRY_CAST({column} AS INTERVAL)"

    def read_typed_number(self, column: str) -> str:
        # Ticks go through text so that they are rounded only once.
        ticks = (
            f"CASE WHEN typeof({column}) = 'TIMESTAMP_NS' "
            f"THEN epoch_ns(TRY_CAST({column} AS TIMESTAMP_NS)) || 'e-9' "
            f"WHEN typeof({column}) = 'TIMESTAMP WITH TIME ZONE' "
            f"THEN epoch_us(TRY_CAST({column} AS TIMESTAMPTZ)) || 'e-6' "
            f"WHEN {self.is_dated(column)} "
            f"THEN epoch_us(TRY_CAST({column} AS TIMESTAMP)) || 'e-6' "
            f"WHEN {self.is_interval(column)} AND {self.has_fixed_length(column)} "
            f"THEN {self.count_microseconds(column)} || 'e-6' END"
        )
        floats = f"nullif({self._cast_double(column)}, 'nan')"
        return f"CASE WHEN {self.is_float(column)} THEN {floats} ELSE CAST({ticks} AS DOUBLE) END"

    def truncate_nanoseconds(self, column: str) -> str:
        ticks = f"epoch_ns(TRY_CAST({column} AS TIMESTAMP_NS))"
        # Division rounds towards 0, which before 1970 is up.
        whole = f"{ticks} // 1000 - CAST({ticks} % 1000 < 0 AS INTEGER)"
        return f"CASE WHEN typeof({column}) = 'TIMESTAMP_NS' THEN CAST({whole} AS DOUBLE) END"

    def is_marker(self, cell: str, markers: Sequence[str]) -> str:
        # DuckDB plans each constant of each column on its own, so these are given as one.
        return f"list_contains(string_split({self.string('|'.join(markers))}, '|'), {cell})"

    def is_dated(self, column: str) -> str:
        return f"typeof({column}) SIMILAR TO 'DATE|TIMESTAMP.*'"

    def fail(self, message: str, cell: str) -> str:
        return f"error({self.string(message)} || {cell})"

    def _to_timestamp(self, seconds: str, zone: str | None) -> str:
        utc = f"make_timestamp(CAST({seconds} AS BIGINT) * 1000000)"
        if zone is None:
            return utc
        # Under any other calendar DuckDB converts to dates of that calendar.
        calendar = "current_setting('Calendar')"
        stop = self.fail("bayesdsl: run SET Calendar = 'gregorian', since it is ", calendar)
        local = f"timezone({self.string(zone)}, timezone('UTC', {utc}))"
        return f"CASE WHEN lower({calendar}) = 'gregorian' THEN {local} ELSE {stop} END"

    def look_up(self, values: Floats | Ints, index: str) -> str:
        if len(values) <= _MAX_LIST_LENGTH:
            return f"{self._write_array(values)}[{index} + 1]"
        packed, width = pack_fixed_width(values)
        return f"CAST(substr('{packed}', {index} * {width} + 1, {width}) AS DOUBLE)"

    def _write_array(self, values: Floats | Ints) -> str:
        """Return a constant list of doubles."""
        return f"CAST('[{join_with_commas(values)}]' AS DOUBLE[])"

    def squared_length(self, matrix: Floats, vector: Sequence[str], add_table: AddTable) -> str:
        squares = [f"power(list_dot_product(vector, {self._write_array(row)}), 2)" for row in matrix]
        return self.let("vector", f"[{', '.join(vector)}]", write_sum(squares))

    def chain_steps(self, steps: Sequence[Step], results: Sequence[str], rows: str) -> Chain:
        # A lateral join would group by every column that is read, so the steps carry the row along instead.
        tables, carried = [], "t.*"
        for index, step in enumerate(steps):
            if index:
                carried = f"* EXCLUDE ({', '.join(step.dropped)})" if step.dropped else "*"
            columns = ",\n  ".join([carried, *step.computed])
            tables.append(f"bayesdsl_step_{index} AS (SELECT\n  {columns}\nFROM {rows})")
            rows = f"bayesdsl_step_{index}"
        return Chain(tables, f"* EXCLUDE ({', '.join(dict.fromkeys(results))})", results, rows)
