"""The base class of the SQL dialects, with what the databases share.

A dialect writes literals, cleans text, reads numbers and dates, and chains the steps of a row.
"""

from __future__ import annotations

import math
import re
import string
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.spelling import WHOLE_DECIMAL
from bayesdsl.distributions.synonyms import MOMENT, TIME
from bayesdsl.export import unicode
from bayesdsl.export.steps import Step
from bayesdsl.model.plan import Label

_WIDE_SPACES = (0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000)
SPACES = (*range(9, 14), 32, 0x85, 0xA0, *_WIDE_SPACES)
_NUMBER = r"^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)(e[+-]?[0-9]+)?$"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
# A date, a time or both. The groups are the date, hours, minutes, seconds, AM or PM, and an offset's three.
_STAMP = (
    rf"^(?:({_DATE})(?:$|t| +))?(?:([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9](?:[.][0-9]+)?))?"
    r" ?([ap]m)? ?(?:z|utc|gmt|([+-])([01][0-9])(?::?([0-5][0-9]))?)?)?$"
)
_TIME = r"^[0-9]{1,2}:"
# A cast that fails stops the query, so a pattern must tell 30 February from a date.
_FOURS = "(0[48]|[2468][048]|[13579][26])"
_IN_THE_CALENDAR = (
    "^(....-((0[1-9]|1[0-2])-(0[1-9]|1.|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    f"|(..{_FOURS}|{_FOURS}00)-02-29)"
)
_FINAL_SIGMA = r"\1ς\2"
_IN_THREES = "([.]([0-9]{3})+)[0-9]*$"
_ZONED = r":[0-9.]+([zZ]|[+-][0-9:]+)$"
# A whole float is spelled as an integer if 64 bits can hold it.
INTEGER_RANGE = f"{2**63}e0"
# Expressions are nested in groups of this size, since databases limit both depth and arguments.
GROUP = 50
# A long sum is as deep as it is long, and planners go over the whole of it at each depth.
_ADDENDS = 4
# Past this many choices, a CASE gives way to a join, an array or a search.
MOST_CASES = 32

# Takes the columns and rows of a table of constants, and gives its name.
NewTable = Callable[[Sequence[str], Iterable[Iterable[str]]], str]


class Chain(NamedTuple):
    """After the `tables`, SELECT `own_columns`, `results` FROM `source` gives each row with its results."""

    tables: Sequence[str]
    own_columns: str
    results: Sequence[str]
    source: str


def ascii_lower(text: str) -> str:
    """Lower-case A to Z alone, as DuckDB and SQLite do to compare names."""
    return text.translate(str.maketrans(string.ascii_uppercase, string.ascii_lowercase))


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _nested(parts: Sequence[str], size: int, combine: Callable[[Sequence[str]], str]) -> str:
    while len(parts) > 1:
        groups = [parts[at : at + size] for at in range(0, len(parts), size)]
        parts = [combine(group) if len(group) > 1 else group[0] for group in groups]
    return parts[0]


def total(parts: Sequence[str]) -> str:
    return _nested(parts, _ADDENDS, lambda group: "(" + "\n    + ".join(group) + ")")


def hour_of_day(hours: str, half: str) -> str:
    """Return the hour, given its digits and 'am', 'pm' or ''. One past 12 with either is NULL."""
    hour = f"CAST({hours} AS INTEGER)"
    afternoon = f"CASE {half} WHEN 'pm' THEN 12 ELSE 0 END"
    return f"CASE WHEN {half} = '' THEN {hour} WHEN {hour} <= 12 THEN mod({hour}, 12) + {afternoon} END"


class Dialect(ABC):
    """How one database spells the parts of a query. Every string that a method returns is SQL.

    A query does not know its table, so an expression of a `column` must compile for one of any type.
    """

    # What messages call the database, and what the comment at the top of a query says of it.
    name: str
    notes: tuple[str, ...] = ()
    most_columns, most_joins, longest_name = 100_000, 500, 1 << 20
    case_sensitive_names = False
    has_regex = True
    has_lists = True
    # Whether it has types for booleans, decimals, dates and times.
    has_types = True
    # Whether its regular expressions take the longest match, where Polars takes the first.
    longest_match = False
    has_zones = True
    # Whether every step can read the table's row and what is joined to it, or only the first.
    steps_see_the_row = False
    # A condition that never holds.
    never = "FALSE"
    _binary_collation = '"C"'
    _extremes = ("greatest", "least")
    _character = "chr"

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
    def temporal_text(self, column: str) -> str:
        """Return a cell's `text`, with dates and times as Python spells them, and zones as UTC."""

    @abstractmethod
    def decimal_text(self, column: str, text: str) -> str:
        """Return a cell's `text`, with a decimal as Python spells it."""

    @abstractmethod
    def float_literal(self, kind: str, value: float) -> str:
        """Return the `float_key` of a number that is not whole. `kind` is "real" or "double"."""

    @abstractmethod
    def typed_number(self, column: str) -> str:
        """Return the number in a cell that would not survive being written as text, else NULL."""

    @abstractmethod
    def is_marker(self, cell: str, markers: Sequence[str]) -> str:
        """Return whether a cell is one of some markers of missing values."""

    @abstractmethod
    def failure(self, message: str, cell: str) -> str:
        """Return a numeric expression that stops the query with a message that ends in the cell."""

    @abstractmethod
    def element(self, values: Floats | Ints, at: str) -> str:
        """Return the constant at a position, counting from 0."""

    @abstractmethod
    def squared_length(self, matrix: Floats, vector: Sequence[str], new_table: NewTable) -> str:
        """Return |matrix × vector|², where no element is NULL."""

    @abstractmethod
    def chained(self, steps: Sequence[Step], results: Sequence[str], rows: str) -> Chain:
        """Take each row of the FROM clause `rows` through the steps that compute `results`."""

    # What a dialect writes if it `has_regex`.

    def matches(self, text: str, pattern: str) -> str:
        """Return whether text matches a regular expression."""
        raise NotImplementedError

    def tokens(self, table: str, text: str, pattern: str) -> str:
        """Return a query of `id`, each match `w` of the pattern in that row's text, and its position `n`."""
        raise NotImplementedError

    def _normalize(self, name: str) -> str:
        """Return the text that has this name in NFC."""
        raise NotImplementedError

    def _lower_by_database(self, text: str) -> str:
        """Lower-case text by the database's own Unicode tables."""
        raise NotImplementedError

    # What a dialect writes if it `has_types`.

    def _double(self, column: str) -> str:
        """Return a float of either width as a double, with every bit."""
        raise NotImplementedError

    def digits(self, number: str) -> str:
        """Return text that tells a double from every other."""
        raise NotImplementedError

    def _interval(self, column: str) -> str:
        """Return a cell as the database's type for durations."""
        raise NotImplementedError

    def microseconds(self, column: str) -> str:
        """Return the length of a duration, as an integer."""
        raise NotImplementedError

    def _clock(self, seconds: str, zone: str | None) -> str:
        """Return the timestamp that clocks show so many seconds after 1970, in a zone or else in UTC."""
        raise NotImplementedError

    # What a dialect writes if it `has_lists`.

    def is_list(self, column: str) -> str:
        """Return whether a cell is a list."""
        raise NotImplementedError

    # What most databases share. A dialect overrides whatever its own does differently.

    def number(self, value: float) -> str:
        # Without an exponent DuckDB reads a DECIMAL.
        text = repr(float(value))
        return text if "e" in text else f"{text}e0"

    def string(self, text: str) -> str:
        pieces = re.split(r"([\x00-\x1f\x7f-\x9f])", text)
        spelled = [
            f"{self._character}({ord(p)})" if at % 2 else self._quoted(p) for at, p in enumerate(pieces) if p
        ]
        return _nested(spelled or ["''"], GROUP, lambda group: f"({' || '.join(group)})")

    def _quoted(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def can_hold(self, text: str) -> bool:
        return True

    def label(self, label: Label) -> str:
        return self.string(label) if isinstance(label, str) else str(label).upper()

    def greatest(self, parts: Sequence[str]) -> str:
        return _nested(parts, GROUP, lambda group: f"{self._extremes[0]}({', '.join(group)})")

    def least(self, parts: Sequence[str]) -> str:
        return _nested(parts, GROUP, lambda group: f"{self._extremes[1]}({', '.join(group)})")

    def code_point(self, number: int) -> str:
        """One character in a regular expression."""
        return f"\\x{{{number:x}}}"

    def character_class(self, ranges: unicode.Ranges) -> str:
        """Return a regular expression for any character in these ranges of code points."""
        point = self.code_point
        spelled = (f"{point(low)}-{point(high)}" if high > low else point(low) for low, high in ranges)
        return f"[{''.join(spelled)}]"

    def binary(self, text: str) -> str:
        """Make text compare by its characters, whatever the collation of its column or of the session."""
        return f"({text} COLLATE {self._binary_collation})"

    def fold(self, text: str, case_sensitive: bool, keys: Collection[str] | None = None) -> str:
        """Return text in NFC and perhaps in lower case, exactly as Polars has it.

        With `keys`, only a result that is one of them need be exact, which keeps most queries short.
        """
        alphabet = None if keys is None else set("".join(keys))
        composed = self._normalize("raw")
        recent = unicode.recent_combining()
        if alphabet is None or alphabet & recent:
            stop = self.failure(
                "bayesdsl: the database may be too old to normalise the characters of ", "raw"
            )
            composed = (
                f"CASE WHEN {self._has_any('raw', recent)} THEN CAST({stop} AS TEXT) ELSE {composed} END"
            )
        text = self.let("raw", text, composed)
        return self.binary(text if case_sensitive else self._lower(text, alphabet))

    def _lower(self, text: str, alphabet: set[str] | None) -> str:
        """Lower-case text, and first the capitals that a database may get wrong, if `alphabet` needs them."""
        capitals = {**unicode.recent_capitals(), "Σ": "σ"}
        if alphabet is not None:
            letters = alphabet | unicode.SIGMAS if alphabet & unicode.SIGMAS else alphabet
            capitals = {capital: small for capital, small in capitals.items() if small in letters}
        if capitals:
            spelled = self._with_final_sigmas("cased") if "Σ" in capitals else "cased"
            before, after = (self.string("".join(side)) for side in (capitals, capitals.values()))
            replaced = f"translate({spelled}, {before}, {after})"
            text = self.let(
                "cased", text, f"CASE WHEN {self._has_any('cased', capitals)} THEN {replaced} ELSE cased END"
            )
        return self._lower_by_database(text)

    def _with_final_sigmas(self, text: str) -> str:
        cased, ignorable, neither = (
            self.character_class(unicode.ranges_matching(atom))
            for atom in (unicode.CASED, unicode.IGNORABLE, unicode.NEITHER)
        )
        final = self.string(f"({cased}{ignorable}*)Σ({ignorable}*(?:{neither}|$))")
        return f"regexp_replace({text}, {final}, {self.string(_FINAL_SIGMA)}, 'g')"

    def _has_any(self, text: str, characters: Iterable[str]) -> str:
        return self.matches(text, self.character_class(unicode.ranges_of("".join(characters))))

    def is_cut_short(self, column: str) -> str:
        """Return whether the database's functions of text would see only part of a cell."""
        return self.never

    def split(self, name: str, table: str, separator: str) -> str:
        """The table `name` of `id` and each `element` between separators in the text `k` of that row."""
        elements = f"unnest(string_to_array(k, {self.string(separator)}))"
        return f"{name} AS (SELECT id, {elements} AS element FROM {table})"

    def exactly(self, value: float) -> str:
        """A number that cells are compared with, so that its last bit matters. It may be infinite."""
        return self.number(value) if math.isfinite(value) else f"CAST('{value}' AS DOUBLE PRECISION)"

    def check_settings(self, columns: Sequence[str]) -> str:
        """0, or a failure if a setting keeps the query from reading one of these columns."""
        return "0"

    def text(self, column: str) -> str:
        """A cell of any type as text that compares by its characters, whatever the column's collation."""
        return self.binary(f"CAST({column} AS TEXT)")

    def _stamp(self, text: str) -> str:
        """Python writes a second's digits in threes, and leaves out midnight."""
        text = self._replaced(self._replaced(text, "([.][0-9]+)$", r"\100"), _IN_THREES, r"\1")
        return self._replaced(text, " 00:00:00$", "")

    def _replaced(self, text: str, pattern: str, replacement: str) -> str:
        return f"regexp_replace({text}, {self.string(pattern)}, {self.string(replacement)})"

    def trimmed(self, text: str) -> str:
        spaces = "".join(map(self.code_point, SPACES))
        return f"regexp_replace({text}, {self.string(f'^[{spaces}]+|[{spaces}]+$')}, '', 'g')"

    def as_text(self, column: str) -> str:
        """Return a cell as Python's `as_text` spells it, unless it `has_other_spelling`."""
        floats = f"ltrim(CAST({self.float_key(column, fractions=False)} AS TEXT))"
        others = self.decimal_text(column, self.temporal_text(column))
        missing = f"WHEN {column} IS NULL OR {self.is_nan(column)} THEN NULL"
        return self.binary(f"CASE {missing} WHEN {self.is_float(column)} THEN {floats} ELSE {others} END")

    def has_other_spelling(self, column: str) -> str:
        """Return whether a cell is an interval, or a float that the database writes with an exponent."""
        exponent = self.matches(self.float_key(column, fractions=False), "^ .*(e|Inf)")
        return (
            f"CASE WHEN {self.is_float(column)} THEN {exponent} "
            f"ELSE {self.is_interval(column)} AND {column} IS NOT NULL END"
        )

    def key(self, text: str, case_sensitive: bool, keys: Collection[str]) -> str:
        """The key by which text is compared with the `keys` of levels; '' if it is null."""
        trimmed = self.trimmed(f"coalesce({text}, '')")
        return self.fold(self._replaced(trimmed, WHOLE_DECIMAL, r"\1"), case_sensitive, keys)

    def float_key(self, column: str, *, fractions: bool) -> str:
        """A whole float as an integer. Any other is its `float_literal`, or without `fractions` no level."""
        other = f"' ' || {self.text(column)}"
        if fractions:
            other = (
                f"CASE WHEN {self.is_real(column)} THEN ' real ' ELSE ' double ' END || {self.digits('x')}"
            )
        whole = f"x = floor(x) AND x >= -{INTEGER_RANGE} AND x < {INTEGER_RANGE}"
        key = f"CASE WHEN {whole} THEN CAST(CAST(x AS BIGINT) AS TEXT) ELSE {other} END"
        return self.let("x", self._double(column), f"CASE WHEN x IS NULL THEN '' ELSE {key} END")

    def has_fixed_length(self, column: str) -> str:
        """Return whether an interval is without months and years, whose length is a matter of convention."""
        interval = self._interval(column)
        return f"extract(year FROM {interval}) = 0 AND extract(month FROM {interval}) = 0"

    def is_time(self, key: str) -> str:
        return self.matches(key, TIME)

    def is_moment(self, key: str) -> str:
        return f"{self.matches(key, MOMENT)} AND {self._is_in_calendar(key)}"

    def _is_in_calendar(self, text: str) -> str:
        return f"{self.matches(text, _IN_THE_CALENDAR)} AND left({text}, 4) <> '0000'"

    def moment(self, key: str) -> str:
        """What `moment_of` makes of a key."""
        whole = self._epoch(self._replaced(key, "[.][0-9]+", ""))
        fraction = f"rtrim({self._replaced(key, '^[^.]*[.]?([0-9]*).*$', chr(92) + '1')}, '0')"
        return f"CAST({whole} AS BIGINT) || '.' || {fraction}"

    def numeric_cell(self, column: str) -> str:
        """The text of a cell in which `typed_number` may find no number."""
        lowered = self.lower_ascii(f"trim(coalesce({self.text(column)}, ''))")
        return self.binary(f"CASE WHEN {self.is_float(column)} THEN '' ELSE {lowered} END")

    def spells_date(self, cell: str) -> str:
        return self.matches(cell, f"^{_DATE}")

    def spells_time(self, cell: str) -> str:
        return self.matches(cell, _TIME)

    def as_number(self, cell: str) -> str:
        """The number that a `numeric_cell` spells, or NULL."""
        return (
            f"CASE WHEN {self.matches(cell, _NUMBER)} THEN CAST({cell} AS DOUBLE PRECISION) "
            f"WHEN {cell} = 'true' THEN 1 WHEN {cell} = 'false' THEN 0 "
            f"WHEN {cell} <> '' AND {self.matches(cell, _STAMP)} THEN {self._seconds(cell)} END"
        )

    def _seconds(self, stamp: str) -> str:
        """Add up the parts of a date or time. A cast of it all would drop PM, and depend on the session."""
        fields = self._replaced(stamp, _STAMP, r"\1|0\2|0\3|0\4|\5|\6|0\7|0\8")
        minutes, seconds, offset_hours, offset_minutes = (
            f"CAST(f[{index}] AS DOUBLE PRECISION)" for index in (3, 4, 7, 8)
        )
        days = (
            f"CASE WHEN f[1] = '' THEN 0 WHEN {self._is_in_calendar('f[1]')} "
            "THEN CAST(CAST(f[1] AS DATE) - DATE '1970-01-01' AS DOUBLE PRECISION) END"
        )
        offset = f"CASE f[6] WHEN '-' THEN -1 ELSE 1 END * (60 * {offset_hours} + {offset_minutes})"
        total = (
            f"86400 * {days} + 3600 * {hour_of_day('f[2]', 'f[5]')} + 60 * ({minutes} - {offset}) + {seconds}"
        )
        return self.let("f", f"string_to_array({fields}, '|')", total)

    def _epoch(self, text: str) -> str:
        return (
            f"CASE WHEN {self.matches(text, _ZONED)} "
            f"THEN extract(epoch FROM CAST(upper({text}) AS TIMESTAMPTZ)) "
            f"ELSE extract(epoch FROM CAST(upper({text}) AS TIMESTAMP)) END"
        )

    def time_part(self, part: str, seconds: str, zone: str | None) -> str:
        """A part of the moment that is a whole number of seconds after 1970, in a zone or else in UTC."""
        return f"extract({'isodow' if part == 'weekday' else part} FROM {self._clock(seconds, zone)})"

    def arithmetic(self, symbol: str, left: str, right: str) -> str:
        """An operation on two names, as floats do it, except that dividing by 0 gives NULL."""
        return f"{left} / nullif({right}, 0)" if symbol == "/" else f"{left} {symbol} {right}"

    def square(self, number: str, times: float) -> str:
        return f"power(({number}) * {self.number(times)}, 2)"

    def without_nan(self, number: str) -> str:
        return f"nullif({number}, {self.exactly(math.nan)})"

    def gather(self, position: str, number: str) -> str:
        """Aggregate numbers, whose positions count from 0, into one value from which to `pick`."""
        return f"array_agg({number} ORDER BY {position})"

    def pick(self, gathered: str, position: int) -> str:
        return f"{gathered}[{position + 1}]"


class RowByRow(Dialect):
    """A database that scores a row in a correlated subquery, and not in a chain of whole tables."""

    steps_see_the_row = True
    # Ends a subquery, and keeps the planner from pasting its expressions into every use of them.
    fence: str

    def let(self, name: str, value: str, body: str) -> str:
        return f"(SELECT {body} FROM (SELECT {value} AS {name}{self.fence}) AS bound)"

    def squared_length(self, matrix: Floats, vector: Sequence[str], new_table: NewTable) -> str:
        table = new_table([f"w{at}" for at in range(len(vector))], (map(self.number, row) for row in matrix))
        product = total([f"w{at} * ({x})" for at, x in enumerate(vector)])
        return f"(SELECT sum(power({product}, 2)) FROM {table})"

    def _of_one_row(self, steps: Sequence[Step], results: str, source: str = "") -> str:
        """A query that takes the row t through the steps. `source` is the FROM clause of the first."""
        queries = []
        for at, step in enumerate(steps):
            columns = ",\n  ".join([*step.kept, *step.computed])
            queries.append(f"step_{at} AS (SELECT\n  {columns}{source}{self.fence})")
            source = f"\nFROM step_{at}"
        return "".join(["\nWITH ", ",\n".join(queries), f"\nSELECT {results}{source}\n"])

    def is_marker(self, cell: str, markers: Sequence[str]) -> str:
        return f"{cell} IN ({', '.join(map(self.string, markers))})"
