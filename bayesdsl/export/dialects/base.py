"""The base class of the SQL dialects, with what the databases share.

A dialect writes literals, cleans text, reads numbers and dates, and chains the steps of a row. A cell's "key"
is the form in which it is compared with levels; `bayesdsl.export.columns` explains it.
"""

from __future__ import annotations

import math
import re
import string
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.spelling import WHOLE_DECIMAL
from bayesdsl.distributions.synonyms import TIME_OF_DAY_PATTERN, TIMESTAMP_PATTERN
from bayesdsl.export import unicode
from bayesdsl.export.steps import Step
from bayesdsl.model.plan import Label

# The code points that Unicode counts as white space.
_WIDE_SPACES = (0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000)
SPACES = (*range(9, 14), 32, 0x85, 0xA0, *_WIDE_SPACES)
_NUMBER = r"^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)(e[+-]?[0-9]+)?$"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
# A date, a time or both. The groups are the date, hours, minutes, seconds, AM or PM, and an offset's three.
_TIMESTAMP = (
    rf"^(?:({_DATE})(?:$|t| +))?(?:([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9](?:[.][0-9]+)?))?"
    r" ?([ap]m)? ?(?:z|utc|gmt|([+-])([01][0-9])(?::?([0-5][0-9]))?)?)?$"
)
_TIME = r"^[0-9]{1,2}:"
# A cast that fails stops the query, so a pattern must tell 30 February from a date.
_MULTIPLE_OF_FOUR = "(0[48]|[2468][048]|[13579][26])"
_IN_THE_CALENDAR = (
    "^(....-((0[1-9]|1[0-2])-(0[1-9]|1.|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    f"|(..{_MULTIPLE_OF_FOUR}|{_MULTIPLE_OF_FOUR}00)-02-29)"
)
# The replacement for a capital sigma that ends a word, between the groups on either side of it.
_FINAL_SIGMA = r"\1ς\2"
# A second's decimals, of which the first group has as many whole threes as there are.
_DIGITS_IN_THREES = "([.]([0-9]{3})+)[0-9]*$"
_ZONED = r":[0-9.]+([zZ]|[+-][0-9:]+)$"
# A whole float is spelled as an integer if 64 bits can hold it.
_INTEGER_RANGE = f"{2**63}e0"
# Expressions are nested in groups of this size, since databases limit both depth and arguments.
MAX_ARGUMENTS = 50
# A long sum is as deep as it is long, and planners go over the whole of it at each depth.
_MAX_ADDENDS = 4
# Past this many choices, a CASE gives way to a join, an array or a search.
MAX_CASES = 32

# A function that adds a table of constants to the query, given its columns and rows, and returns its name.
AddTable = Callable[[Sequence[str], Iterable[Iterable[str]]], str]


class Chain(NamedTuple):
    """The parts of `WITH tables SELECT table_columns, results FROM from_clause`, which scores each row."""

    tables: Sequence[str]
    table_columns: str
    results: Sequence[str]
    from_clause: str


class Dialect(ABC):
    """How one database spells the parts of a query.

    The methods take and return SQL, so "return whether" means "return a condition that tells whether". A
    query is written without seeing its table, so an expression of a `column` must compile for any type.
    """

    # What messages call the database, and what the comment at the top of a query says of it.
    name: str
    notes: tuple[str, ...] = ()
    # The limits on the columns of a step, the joins of a query and the length of a name.
    max_columns, max_joins, max_name_bytes = 100_000, 500, 1 << 20
    case_sensitive_names = False
    # Whether it has regular expressions, and a type for lists.
    has_regex = True
    has_lists = True
    # Whether it has types for booleans, decimals, dates and times.
    has_types = True
    # Whether its regular expressions take the longest match, where Polars takes the first.
    longest_match = False
    # Whether it knows time zones by name.
    has_zones = True
    # Whether every step can read the table's row and what is joined to it, or only the first.
    steps_see_the_row = False
    # Ends a subquery, and keeps the planner from pasting its expressions into every use of them.
    fence = ""
    # A condition that never holds.
    never = "FALSE"
    # What the database calls the collation by code point, and some functions.
    _binary_collation = '"C"'
    _greatest_and_least = ("greatest", "least")
    _char_function = "chr"

    # What every dialect writes. A test for a type that the database lacks returns `never`.

    @abstractmethod
    def let(self, name: str, value: str, body: str) -> str:
        """Return `body`, in which `name` stands for a value that is computed once."""

    @abstractmethod
    def lower_ascii(self, text: str) -> str:
        """Lower-case text so that it can be compared with words of ASCII."""

    @abstractmethod
    def is_float(self, column: str) -> str:
        """Return whether a cell is a float of either width."""

    @abstractmethod
    def is_integer(self, column: str) -> str:
        """Return whether a cell has one of the usual types of integers."""

    @abstractmethod
    def is_nan(self, column: str) -> str:
        """Return whether a cell is NaN."""

    @abstractmethod
    def is_decimal(self, column: str) -> str:
        """Return whether a cell has a decimal type."""

    @abstractmethod
    def is_interval(self, column: str) -> str:
        """Return whether a cell is a duration."""

    @abstractmethod
    def is_real(self, column: str) -> str:
        """Return whether a cell is a 32-bit float."""

    @abstractmethod
    def is_dated(self, column: str) -> str:
        """Return whether a cell has the type of a date or a timestamp."""

    @abstractmethod
    def format_temporal(self, column: str) -> str:
        """Return a cell as text, with dates and times as Python spells them, and zoned timestamps in UTC."""

    @abstractmethod
    def format_decimal(self, column: str, text: str) -> str:
        """Return a decimal cell as Python spells it, and `text` for a cell of any other type."""

    @abstractmethod
    def write_float_key(self, kind: str, value: float) -> str:
        """Return the literal that `make_float_key` gives for a fraction. `kind` is "real" or "double"."""

    @abstractmethod
    def read_typed_number(self, column: str) -> str:
        """Return the number in a cell that would not survive being written as text, else NULL."""

    @abstractmethod
    def is_marker(self, cell: str, markers: Sequence[str]) -> str:
        """Return whether a cell is one of some markers of missing values."""

    @abstractmethod
    def fail(self, message: str, cell: str) -> str:
        """Return a numeric expression that stops the query with a message that ends in the cell."""

    @abstractmethod
    def look_up(self, values: Floats | Ints, index: str) -> str:
        """Return the one of some constants that has this index, counting from 0."""

    @abstractmethod
    def squared_length(self, matrix: Floats, vector: Sequence[str], add_table: AddTable) -> str:
        """Return |matrix × vector|², where no element is NULL."""

    @abstractmethod
    def chain_steps(self, steps: Sequence[Step], results: Sequence[str], rows: str) -> Chain:
        """Take each row of the FROM clause `rows` through the steps that compute `results`."""

    # What a dialect writes if it `has_regex`.

    def matches(self, text: str, pattern: str) -> str:
        """Return whether text matches a regular expression."""
        raise NotImplementedError

    def tokenise(self, table: str, text: str, pattern: str) -> str:
        """Return a query of `id`, each match `w` of the pattern in that row's text, and its position `n`."""
        raise NotImplementedError

    def _normalize(self, name: str) -> str:
        """Return the text that has this name in NFC."""
        raise NotImplementedError

    def _lower_by_database(self, text: str) -> str:
        """Lower-case text by the database's own Unicode tables."""
        raise NotImplementedError

    # What a dialect writes if it `has_types`.

    def _cast_double(self, column: str) -> str:
        """Return a float of either width as a double, with every bit."""
        raise NotImplementedError

    def encode_double(self, number: str) -> str:
        """Return text that tells a double from every other."""
        raise NotImplementedError

    def _cast_interval(self, column: str) -> str:
        """Return a cell as the database's type for durations."""
        raise NotImplementedError

    def count_microseconds(self, column: str) -> str:
        """Return the length of a duration, as an integer."""
        raise NotImplementedError

    def _to_timestamp(self, seconds: str, zone: str | None) -> str:
        """Return the timestamp that clocks show so many seconds after 1970, in a zone or else in UTC."""
        raise NotImplementedError

    # What a dialect writes if it `has_lists`.

    def is_list(self, column: str) -> str:
        """Return whether a cell is a list."""
        raise NotImplementedError

    # What most databases share. A dialect overrides whatever its own does differently.

    def number(self, value: float) -> str:
        """Return the literal of a finite double."""
        # Without an exponent DuckDB reads a DECIMAL.
        text = repr(float(value))
        return text if "e" in text else f"{text}e0"

    def string(self, text: str) -> str:
        """Return the literal of any text. Control characters are written by their code points."""
        pieces = re.split(r"([\x00-\x1f\x7f-\x9f])", text)
        spelled = [
            f"{self._char_function}({ord(piece)})" if index % 2 else self._quote(piece)
            for index, piece in enumerate(pieces)
            if piece
        ]
        return _combine_in_groups(spelled or ["''"], MAX_ARGUMENTS, lambda group: f"({' || '.join(group)})")

    def _quote(self, text: str) -> str:
        """Return text that has no control characters in quotes."""
        return "'" + text.replace("'", "''") + "'"

    def can_hold(self, text: str) -> bool:
        """Return True if the database can store this text. The answer is Python's, and not SQL."""
        return True

    def label(self, label: Label) -> str:
        """Return the literal of a class label, which is text, an integer or a boolean."""
        return self.string(label) if isinstance(label, str) else str(label).upper()

    def greatest(self, parts: Sequence[str]) -> str:
        """Return the largest of one or more numbers."""
        return _combine_in_groups(
            parts, MAX_ARGUMENTS, lambda group: f"{self._greatest_and_least[0]}({', '.join(group)})"
        )

    def least(self, parts: Sequence[str]) -> str:
        """Return the smallest of one or more numbers."""
        return _combine_in_groups(
            parts, MAX_ARGUMENTS, lambda group: f"{self._greatest_and_least[1]}({', '.join(group)})"
        )

    def escape_code_point(self, number: int) -> str:
        """Return the escape that stands for one character in a regular expression."""
        return f"\\x{{{number:x}}}"

    def write_character_class(self, ranges: unicode.Ranges) -> str:
        """Return a regular expression for any character in these ranges of code points."""
        escape = self.escape_code_point
        spelled = (f"{escape(low)}-{escape(high)}" if high > low else escape(low) for low, high in ranges)
        return f"[{''.join(spelled)}]"

    def collate_binary(self, text: str) -> str:
        """Make text compare by its characters, whatever the collation of its column or of the session."""
        return f"({text} COLLATE {self._binary_collation})"

    def fold(self, text: str, case_sensitive: bool, keys: Collection[str] | None = None) -> str:
        """Return text in NFC and perhaps in lower case, exactly as Polars has it.

        With `keys`, only a result that is one of them need be exact, which keeps most queries short.
        """
        alphabet = None if keys is None else set("".join(keys))
        composed = self._normalize("raw")
        recent = unicode.find_recent_combining()
        if alphabet is None or alphabet & recent:
            stop = self.fail("bayesdsl: the database may be too old to normalise the characters of ", "raw")
            composed = (
                f"CASE WHEN {self._has_any('raw', recent)} THEN CAST({stop} AS TEXT) ELSE {composed} END"
            )
        text = self.let("raw", text, composed)
        return self.collate_binary(text if case_sensitive else self._lower(text, alphabet))

    def _lower(self, text: str, alphabet: set[str] | None) -> str:
        """Lower-case text, translating first the capitals that a database may get wrong.

        Only capitals whose lower case is in `alphabet` are translated, or all of them if that is None.
        """
        capitals = {**unicode.find_recent_capitals(), "Σ": "σ"}
        if alphabet is not None:
            letters = alphabet | unicode.SIGMAS if alphabet & unicode.SIGMAS else alphabet
            capitals = {capital: small for capital, small in capitals.items() if small in letters}
        if capitals:
            spelled = self._lower_final_sigmas("cased") if "Σ" in capitals else "cased"
            before, after = (self.string("".join(side)) for side in (capitals, capitals.values()))
            replaced = f"translate({spelled}, {before}, {after})"
            text = self.let(
                "cased", text, f"CASE WHEN {self._has_any('cased', capitals)} THEN {replaced} ELSE cased END"
            )
        return self._lower_by_database(text)

    def _lower_final_sigmas(self, text: str) -> str:
        """Replace each capital sigma that ends a word by ς, as Unicode's rule for lower-casing does."""
        cased, ignorable, neither = (
            self.write_character_class(unicode.find_matching_ranges(atom))
            for atom in (unicode.CASED, unicode.IGNORABLE, unicode.NEITHER)
        )
        final = self.string(f"({cased}{ignorable}*)Σ({ignorable}*(?:{neither}|$))")
        return f"regexp_replace({text}, {final}, {self.string(_FINAL_SIGMA)}, 'g')"

    def _has_any(self, text: str, characters: Iterable[str]) -> str:
        """Return whether text has any of these characters."""
        return self.matches(text, self.write_character_class(unicode.group_into_ranges("".join(characters))))

    def is_cut_short(self, column: str) -> str:
        """Return whether the database's functions of text would see only part of a cell."""
        return self.never

    def split(self, name: str, table: str, separator: str) -> str:
        """Return the definition of a table `name(id, element)`, which splits each text `k` of `table`."""
        elements = f"unnest(string_to_array(k, {self.string(separator)}))"
        return f"{name} AS (SELECT id, {elements} AS element FROM {table})"

    def hint_many_rows(self, select: str, width: int) -> str:
        """Return a query of `width` columns in a form that the planner will not join by nested scans."""
        return select

    def exact_number(self, value: float) -> str:
        """Return a literal that the database reads to the last bit, for comparisons. It may be infinite."""
        return self.number(value) if math.isfinite(value) else f"CAST('{value}' AS DOUBLE PRECISION)"

    def check_settings(self, columns: Sequence[str]) -> str:
        """Return a number that is 0, or stops the query if a setting would make it misread these columns."""
        return "0"

    def cast_text(self, column: str) -> str:
        """Return a cell of any type as text that compares by its characters, whatever its collation."""
        return self.collate_binary(f"CAST({column} AS TEXT)")

    def _tidy_timestamp(self, text: str) -> str:
        """Respell a timestamp as Python does: with a second's decimals in threes, and without midnight."""
        text = self._replace(self._replace(text, "([.][0-9]+)$", r"\100"), _DIGITS_IN_THREES, r"\1")
        return self._replace(text, " 00:00:00$", "")

    def _replace(self, text: str, pattern: str, replacement: str) -> str:
        """Replace the first match of a regular expression in text."""
        return f"regexp_replace({text}, {self.string(pattern)}, {self.string(replacement)})"

    def trim(self, text: str) -> str:
        """Return text without Unicode white space at either end."""
        spaces = "".join(map(self.escape_code_point, SPACES))
        return f"regexp_replace({text}, {self.string(f'^[{spaces}]+|[{spaces}]+$')}, '', 'g')"

    def spell_as_python(self, column: str) -> str:
        """Return a cell as Python's `as_text` spells it, unless it `has_other_spelling`."""
        floats = f"ltrim(CAST({self.make_float_key(column, fractions=False)} AS TEXT))"
        others = self.format_decimal(column, self.format_temporal(column))
        missing = f"WHEN {column} IS NULL OR {self.is_nan(column)} THEN NULL"
        return self.collate_binary(
            f"CASE {missing} WHEN {self.is_float(column)} THEN {floats} ELSE {others} END"
        )

    def has_other_spelling(self, column: str) -> str:
        """Return whether a cell is an interval, or a float that the database writes with an exponent."""
        exponent = self.matches(self.make_float_key(column, fractions=False), "^ .*(e|Inf)")
        return (
            f"CASE WHEN {self.is_float(column)} THEN {exponent} "
            f"ELSE {self.is_interval(column)} AND {column} IS NOT NULL END"
        )

    def spell_by_value(self, column: str) -> str:
        """Return a cell as `spell_as_python` does, but any float in some form that keeps its value."""
        return self.spell_as_python(column)

    def make_key(self, text: str, case_sensitive: bool, keys: Collection[str] | None) -> str:
        """Return the key by which text is compared with the `keys` of levels, or '' if the text is NULL.

        The text is trimmed, a decimal such as 2.0 becomes 2, and the result is normalised by `fold`. If
        `keys` is None, the result can be compared with any other key.
        """
        trimmed = self.trim(f"coalesce({text}, '')")
        return self.fold(self._replace(trimmed, WHOLE_DECIMAL, r"\1"), case_sensitive, keys)

    def make_float_key(self, column: str, *, fractions: bool) -> str:
        """Return the key of a float. That of a whole number is its digits, and that of NULL is ''.

        With `fractions`, any other float gets the key that `write_float_key` writes for it. Without, it gets
        a space and its text, which matches no level.
        """
        other = f"' ' || {self.cast_text(column)}"
        if fractions:
            kind = f"CASE WHEN {self.is_real(column)} THEN ' real ' ELSE ' double ' END"
            other = f"{kind} || {self.encode_double('x')}"
        is_whole = f"x = floor(x) AND x >= -{_INTEGER_RANGE} AND x < {_INTEGER_RANGE}"
        key = f"CASE WHEN {is_whole} THEN CAST(CAST(x AS BIGINT) AS TEXT) ELSE {other} END"
        return self.let("x", self._cast_double(column), f"CASE WHEN x IS NULL THEN '' ELSE {key} END")

    def has_fixed_length(self, column: str) -> str:
        """Return whether an interval is without months and years, whose length is a matter of convention."""
        interval = self._cast_interval(column)
        return f"extract(year FROM {interval}) = 0 AND extract(month FROM {interval}) = 0"

    def is_time(self, key: str) -> str:
        """Return whether a key spells a time of day, such as 18:30:00."""
        return self.matches(key, TIME_OF_DAY_PATTERN)

    def is_moment(self, key: str) -> str:
        """Return whether a key spells a valid ISO date or timestamp."""
        return f"{self.matches(key, TIMESTAMP_PATTERN)} AND {self._is_in_calendar(key)}"

    def _is_in_calendar(self, text: str) -> str:
        """Return whether text that starts in the form YYYY-MM-DD names a day that exists."""
        return f"{self.matches(text, _IN_THE_CALENDAR)} AND left({text}, 4) <> '0000'"

    def make_moment_key(self, key: str) -> str:
        """Return an ISO date or timestamp as its whole seconds since 1970 UTC, a point, and its decimals.

        This is what `canonicalize_timestamp` computes in Python.
        """
        seconds = self._parse_epoch(self._replace(key, "[.][0-9]+", ""))
        decimals = self._replace(key, "^[^.]*[.]?([0-9]*).*$", r"\1")
        return f"CAST({seconds} AS BIGINT) || '.' || rtrim({decimals}, '0')"

    def clean_numeric_text(self, column: str) -> str:
        """Return a cell's trimmed, lower-case text, to be parsed where `read_typed_number` gives NULL."""
        lowered = self.lower_ascii(f"trim(coalesce({self.cast_text(column)}, ''))")
        return self.collate_binary(f"CASE WHEN {self.is_float(column)} THEN '' ELSE {lowered} END")

    def spells_date(self, cell: str) -> str:
        """Return whether text starts like an ISO date."""
        return self.matches(cell, f"^{_DATE}")

    def spells_time(self, cell: str) -> str:
        """Return whether text starts like a time of day."""
        return self.matches(cell, _TIME)

    def spells_decimal(self, text: str) -> str:
        """Return whether lower-case text is a decimal number, with nothing around it."""
        return self.matches(text, _NUMBER)

    def parse_decimal(self, text: str) -> str:
        """Return the decimal or infinite number that text spells in any letter case, or else NULL."""
        return self.let(
            "digits",
            self.lower_ascii(text),
            f"CASE WHEN {self.spells_decimal('digits')} THEN CAST(digits AS DOUBLE PRECISION) "
            f"WHEN digits IN ('inf', '+inf', 'infinity', '+infinity') THEN {self.exact_number(math.inf)} "
            f"WHEN digits IN ('-inf', '-infinity') THEN {self.exact_number(-math.inf)} END",
        )

    def spells_nan(self, text: str) -> str:
        """Return whether Polars casts text to NaN, which it takes as equal to itself and above any number."""
        return f"{self.lower_ascii(text)} IN ('nan', '+nan', '-nan')"

    def parse_number(self, cell: str) -> str:
        """Return the number that a result of `clean_numeric_text` spells, or NULL if it spells none.

        True is 1 and false is 0. A date is its seconds since 1970 UTC, and a time its seconds since midnight.
        """
        return (
            f"CASE WHEN {self.spells_decimal(cell)} THEN CAST({cell} AS DOUBLE PRECISION) "
            f"WHEN {cell} = 'true' THEN 1 WHEN {cell} = 'false' THEN 0 "
            f"WHEN {cell} <> '' AND {self.matches(cell, _TIMESTAMP)} THEN {self._parse_seconds(cell)} END"
        )

    def _parse_seconds(self, stamp: str) -> str:
        """Return the seconds that a date, a time or both spell, or NULL if there is no such day or hour.

        The parts are added up one by one, because a cast would drop PM and depend on the session's settings.
        """
        fields = self._replace(stamp, _TIMESTAMP, r"\1|0\2|0\3|0\4|\5|\6|0\7|0\8")
        minutes, seconds, offset_hours, offset_minutes = (
            f"CAST(f[{index}] AS DOUBLE PRECISION)" for index in (3, 4, 7, 8)
        )
        days = (
            f"CASE WHEN f[1] = '' THEN 0 WHEN {self._is_in_calendar('f[1]')} "
            "THEN CAST(CAST(f[1] AS DATE) - DATE '1970-01-01' AS DOUBLE PRECISION) END"
        )
        offset = f"CASE f[6] WHEN '-' THEN -1 ELSE 1 END * (60 * {offset_hours} + {offset_minutes})"
        total_seconds = (
            f"86400 * {days} + 3600 * {parse_hour('f[2]', 'f[5]')} + 60 * ({minutes} - {offset}) + {seconds}"
        )
        return self.let("f", f"string_to_array({fields}, '|')", total_seconds)

    def _parse_epoch(self, text: str) -> str:
        """Return the seconds since 1970 of an ISO date or timestamp, which is in UTC unless it has a zone."""
        return (
            f"CASE WHEN {self.matches(text, _ZONED)} "
            f"THEN extract(epoch FROM CAST(upper({text}) AS TIMESTAMPTZ)) "
            f"ELSE extract(epoch FROM CAST(upper({text}) AS TIMESTAMP)) END"
        )

    def truncate_nanoseconds(self, column: str) -> str:
        """Return the whole microseconds since 1970 of a timestamp whose type is finer, and otherwise NULL."""
        return "CAST(NULL AS DOUBLE PRECISION)"

    def extract_time_part(self, part: str, seconds: str, zone: str | None) -> str:
        """Return a part, such as the hour, of whole seconds since 1970, in a zone or else in UTC."""
        return f"extract({'isodow' if part == 'weekday' else part} FROM {self._to_timestamp(seconds, zone)})"

    def calculate(self, symbol: str, left: str, right: str) -> str:
        """Apply +, -, * or / to two named values as floats do, except that dividing by 0 gives NULL."""
        return f"{left} / nullif({right}, 0)" if symbol == "/" else f"{left} {symbol} {right}"

    def square(self, number: str, times: float) -> str:
        """Return (number × times)²."""
        return f"power(({number}) * {self.number(times)}, 2)"

    def nan_to_null(self, number: str) -> str:
        """Return a number, or NULL if it is NaN."""
        return f"nullif({number}, {self.exact_number(math.nan)})"

    def pack(self, position: str, number: str) -> str:
        """Aggregate the numbers of many rows into one value, by positions that count from 0."""
        return f"array_agg({number} ORDER BY {position})"

    def unpack(self, packed: str, position: int) -> str:
        """Return the number at a position in a result of `pack`."""
        return f"{packed}[{position + 1}]"


class SubqueryDialect(Dialect):
    """A database that scores a row in a correlated subquery, and not in a chain of whole tables."""

    steps_see_the_row = True

    def let(self, name: str, value: str, body: str) -> str:
        return f"(SELECT {body} FROM (SELECT {value} AS {name}{self.fence}) AS bound)"

    def squared_length(self, matrix: Floats, vector: Sequence[str], add_table: AddTable) -> str:
        table = add_table(
            [f"w{index}" for index in range(len(vector))], (map(self.number, row) for row in matrix)
        )
        product = write_sum([f"w{index} * ({x})" for index, x in enumerate(vector)])
        return f"(SELECT sum(power({product}, 2)) FROM {table})"

    def _write_row_subquery(self, steps: Sequence[Step], results: str, from_clause: str = "") -> str:
        """Return a query that takes the row `t` through the steps, and selects `results` from the last.

        `from_clause` is that of the first step, which needs none to read `t`.
        """
        queries = []
        for index, step in enumerate(steps):
            columns = ",\n  ".join([*step.kept, *step.computed])
            queries.append(f"step_{index} AS (SELECT\n  {columns}{from_clause}{self.fence})")
            from_clause = f"\nFROM step_{index}"
        return "".join(["\nWITH ", ",\n".join(queries), f"\nSELECT {results}{from_clause}\n"])

    def is_marker(self, cell: str, markers: Sequence[str]) -> str:
        return f"{cell} IN ({', '.join(map(self.string, markers))})"


def ascii_lower(text: str) -> str:
    """Lower-case A to Z alone, as DuckDB and SQLite do to compare names."""
    return text.translate(str.maketrans(string.ascii_uppercase, string.ascii_lowercase))


def quote_identifier(name: str) -> str:
    """Return the name of a table or column in double quotes."""
    return '"' + name.replace('"', '""') + '"'


def _combine_in_groups(parts: Sequence[str], size: int, combine: Callable[[Sequence[str]], str]) -> str:
    """Combine one or more parts into one, as a tree in which `combine` gets at most `size` at a time."""
    while len(parts) > 1:
        groups = [parts[start : start + size] for start in range(0, len(parts), size)]
        parts = [combine(group) if len(group) > 1 else group[0] for group in groups]
    return parts[0]


def write_sum(parts: Sequence[str]) -> str:
    """Return the sum of one or more expressions, nested so that it stays shallow."""
    return _combine_in_groups(parts, _MAX_ADDENDS, lambda group: "(" + "\n    + ".join(group) + ")")


def parse_hour(hours: str, am_pm: str) -> str:
    """Return the hour from 0 to 23, given its digits and 'am', 'pm' or ''. An hour such as 13 pm is NULL."""
    hour = f"CAST({hours} AS INTEGER)"
    afternoon = f"CASE {am_pm} WHEN 'pm' THEN 12 ELSE 0 END"
    return f"CASE WHEN {am_pm} = '' THEN {hour} WHEN {hour} <= 12 THEN mod({hour}, 12) + {afternoon} END"


def join_with_commas(values: Floats | Ints) -> str:
    """Return numbers as text, with commas between them."""
    return str(pl.Series(values).cast(pl.String).str.join(",").item())


def pack_fixed_width(values: Floats | Ints) -> tuple[str, int]:
    """Return numbers as one text in which each is padded to the same width, and that width."""
    digits = pl.Series(values).cast(pl.String)
    width = int(digits.str.len_bytes().to_numpy().max())
    return digits.str.pad_end(width).str.join("").item(), width
