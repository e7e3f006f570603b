"""The dialect of SQLite, which holds booleans as integers, and dates and times as text."""

from __future__ import annotations

import math
import string
from collections.abc import Collection, Mapping, Sequence
from itertools import count

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.export import unicode
from bayesdsl.export.dialects.base import GROUP, MOST_CASES, SPACES, Chain, RowByRow, ascii_lower, hour_of_day
from bayesdsl.export.steps import Step, in_equal_widths
from bayesdsl.model.plan import Label

_FLOAT_BITS, _LEAST_EXPONENT = 53, -1074
_CLOCK = "[0-2][0-9]:[0-5][0-9]:[0-5][0-9]"
# So many single characters are replaced one after another. More need a pass over the cell.
_MOST_REPLACED = 2
_PRIVATE_USE = (0xE000, 0xF0000)
_TIME_FORMATS = {"hour": "%H", "weekday": "%w", "day": "%d", "month": "%m", "year": "%Y"}


def _has_fraction(timestamp: str) -> str:
    return f"substr({timestamp}, 20, 1) = '.'"


def _zone(timestamp: str) -> str:
    """What follows the fraction of a second."""
    return f"ltrim(substr({timestamp}, 21), '0123456789')"


def _past_space(text: str) -> str:
    return f"substr({text}, 1 + ({text} GLOB ' *'))"


class Sqlite(RowByRow):
    name = "SQLite"
    notes = ("It needs SQLite 3.38 or later, with the math functions.",)
    most_columns, most_joins = 1_901, 60
    has_regex = False
    has_lists = False
    has_types = False
    has_zones = False
    fence = " LIMIT -1 OFFSET 0"
    # TRUE and FALSE would mean the table's columns, if it has any of those names.
    never = "0"
    _binary_collation = "BINARY"
    _extremes = ("max", "min")
    _character = "char"

    def label(self, label: Label) -> str:
        return self.string(label) if isinstance(label, str) else str(int(label))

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
        return self.never

    def is_interval(self, column: str) -> str:
        return self.never

    def is_real(self, column: str) -> str:
        return self.never

    def is_decimal(self, column: str) -> str:
        return self.never

    def is_cut_short(self, column: str) -> str:
        return f"instr({self.text(column)}, char(0)) > 0"

    def has_other_spelling(self, column: str) -> str:
        # A float is written with 15 digits.
        text = self.text(column)
        rounded = f"({text} GLOB '*[eI]*' OR CAST({text} AS REAL) <> {column})"
        return f"{self.is_float(column)} AND {column} <> CAST({column} AS INTEGER) AND {rounded}"

    def temporal_text(self, column: str) -> str:
        return self.text(column)

    def decimal_text(self, column: str, text: str) -> str:
        return text

    def trimmed(self, text: str) -> str:
        return f"trim({text}, char({', '.join(map(str, SPACES))}))"

    def key(self, text: str, case_sensitive: bool, keys: Collection[str]) -> str:
        trimmed = self.trimmed(f"coalesce({text}, '')")
        point = "rtrim(c, '0')"
        whole = f"substr(c, 1, length({point}) - 1)"
        starts = "(c GLOB '0.*' OR c GLOB '[1-9]*' OR c GLOB '-[1-9]*') AND c NOT GLOB '0?*.*'"
        zeros = f"c GLOB '*.*0' AND {point} GLOB '*.' AND {starts} AND substr({whole}, 2) NOT GLOB '*[^0-9]*'"
        folded = self._cases_of_folding(keys, case_sensitive)
        return self.let("c", trimmed, f"CASE WHEN {zeros} THEN {whole} {folded} END")

    def _cases_of_folding(self, keys: Collection[str], case_sensitive: bool) -> str:
        """Return the end of a CASE that gives the key of the text c, if that is one of `keys`.

        SQLite lower-cases only ASCII and cannot normalise, so the query lists the other ways to write
        each letter of the keys.
        """
        ways = unicode.respellings(keys, case_sensitive)
        alphabet = set("".join([*keys, *ways]))
        sigma = not case_sensitive and bool(alphabet & unicode.SIGMAS)
        lowered = "c" if case_sensitive else "lower(c)"
        if not sigma and len(ways) <= _MOST_REPLACED and all(len(way) == 1 for way in ways):
            for way, key in ways.items():
                lowered = f"replace({lowered}, {self.string(way)}, {self.string(key)})"
            return f"ELSE {lowered}"
        changed = (way for way, key in ways.items() if key != (way if case_sensitive else ascii_lower(way)))
        signs = "".join(sorted({max(way) for way in changed} | set("Σ" * sigma)))
        # No character grows to more than four, so a longer cell is no level.
        plain = f"c NOT GLOB '*[{signs}]*' OR length(c) > {4 * max(map(len, keys))}"
        stop = self.failure("bayesdsl: SQLite cannot read past a NUL in ", "c")
        with_nul = stop if "\0" in alphabet else "c"
        respelled = self._respell(ways, alphabet if sigma else None, case_sensitive)
        return f"WHEN instr(c, char(0)) THEN {with_nul} WHEN {plain} THEN {lowered} ELSE {respelled}"

    def _respell(self, ways: Mapping[str, str], greek: set[str] | None, case_sensitive: bool) -> str:
        """Go through c, and replace the longest of the `ways` at each place by its key.

        `greek` has the letters that may stand around a capital sigma, if a key has a sigma.
        """
        # The entries are all as wide, and are marked with characters that none of them has.
        used = set("".join([*ways, *ways.values()]))
        opening, padding = (
            next(c for c in map(chr, count(start)) if c not in used) for start in _PRIVATE_USE
        )
        width = max(map(len, [" ", *ways, *ways.values()]))
        entries = "".join(
            f"{opening}{way.ljust(width, padding)}{key.ljust(width, padding)}" for way, key in ways.items()
        )
        found = {
            size: f"instr(ways, '{opening}' || substr(rest, 1, {size}) || '{padding * (width - size)}')"
            for size in sorted({1, *map(len, ways)}, reverse=True)
        }
        # At the end of the cell, a shorter rest would match the start of a longer entry.
        fits = {size: f"length(rest) >= {size} AND {place}" for size, place in found.items()}
        taken = " ".join(f"WHEN {fits[size]} THEN {size}" for size in found)
        keys = [
            f"WHEN {fits[size]} THEN rtrim(substr(ways, {place} + {width + 1}, {width}), '{padding}')"
            for size, place in found.items()
        ]
        if greek is not None:
            letters = {*greek, *string.ascii_letters, "Σ"}
            cased, ignorable = (
                self.string(unicode.matching(letters, atom)) for atom in (unicode.CASED, unicode.IGNORABLE)
            )
            before = f"substr(rtrim(' ' || done, {ignorable}), -1)"
            after = f"substr(ltrim(substr(rest, 2), {ignorable}) || ' ', 1, 1)"
            final = f"instr({cased}, {before}) AND NOT instr({cased}, {after})"
            keys += [f"WHEN rest GLOB 'Σ*' AND {final} THEN 'ς'", "WHEN rest GLOB 'Σ*' THEN 'σ'"]
        kept = "substr(rest, 1, 1)" if case_sensitive else "lower(substr(rest, 1, 1))"
        done = f"done || CASE {' '.join(keys)} ELSE {kept} END"
        return (
            f"(WITH RECURSIVE known(ways) AS (SELECT {self.string(entries)}), "
            f"pass(done, rest) AS (SELECT '', c UNION ALL SELECT {done}, "
            f"substr(rest, 1 + CASE {taken} ELSE 1 END) FROM pass, known WHERE rest <> '') "
            "SELECT done FROM pass WHERE rest = '')"
        )

    def float_key(self, column: str, *, fractions: bool) -> str:
        # A key may have any type here, so a fraction is its own.
        whole = f"CAST({column} AS INTEGER)"
        return f"CASE WHEN {column} = {whole} THEN CAST({whole} AS TEXT) ELSE {column} END"

    def float_literal(self, kind: str, value: float) -> str:
        return self.exactly(value)

    def is_time(self, key: str) -> str:
        fraction = f"substr({key}, 9) GLOB '.?*' AND substr({key}, 10) NOT GLOB '*[^0-9]*'"
        return f"{key} GLOB '{_CLOCK}*' AND {key} < '24' AND {fraction} AND NOT instr({key}, char(0))"

    def is_moment(self, key: str) -> str:
        zone = f"CASE WHEN {_has_fraction(key)} THEN {_zone(key)} ELSE substr({key}, 20) END"
        zoned = f"({zone} IN ('', 'z', 'Z') OR {zone} GLOB '[+-][01][0-9]:[0-5][0-9]')"
        timed = f"substr({key}, 11) GLOB '[ tT]{_CLOCK}*' AND substr({key}, 12, 2) < '24' AND {zoned}"
        shaped = f"(length({key}) = 10 OR {timed}) AND NOT instr({key}, char(0))"
        return f"{self._is_in_calendar(key)} AND {shaped} AND unixepoch(upper({key})) IS NOT NULL"

    def _is_in_calendar(self, text: str) -> str:
        day = f"substr({text}, 1, 10)"
        return f"date({day}, '+0 days') = {day} AND {day} >= '0001'"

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
        return self.never

    def spells_date(self, cell: str) -> str:
        return f"{cell} GLOB '[0-9][0-9][0-9][0-9]-*'"

    def spells_time(self, cell: str) -> str:
        return f"({cell} GLOB '[0-9][0-9]:*' OR {cell} GLOB '[0-9]:*')"

    def lower_ascii(self, text: str) -> str:
        return f"lower({text})"

    def as_number(self, cell: str) -> str:
        return (
            f"CASE WHEN instr({cell}, char(0)) THEN NULL "
            f"WHEN CAST({cell} AS REAL) = {cell} THEN CAST({cell} AS REAL) "
            f"WHEN {cell} = 'true' THEN 1.0 WHEN {cell} = 'false' THEN 0.0 "
            f"WHEN {self.spells_date(cell)} OR {self.spells_time(cell)} THEN {self._seconds(cell)} END"
        )

    def _seconds(self, stamp: str) -> str:
        """Take a date or time apart from the left. SQLite's own functions accept 30 February, but not +01."""
        dated, after = self.spells_date(stamp), f"substr({stamp}, 11)"
        time = (
            f"CASE WHEN NOT {dated} THEN {stamp} WHEN {after} = '' THEN '0:00' "
            f"WHEN {after} GLOB 't*' THEN substr({stamp}, 12) WHEN {after} GLOB ' *' THEN ltrim({after}) END"
        )
        midnight = f"CASE WHEN {self._is_in_calendar(stamp)} THEN unixepoch(substr({stamp}, 1, 10)) END"
        days = f"CASE WHEN {dated} THEN {midnight} ELSE 0 END"
        rest = "ltrim(time, '0123456789:.')"
        padding = "CASE WHEN time GLOB '?:*' THEN '0' ELSE '' END"
        clock = f"{padding} || substr(time, 1, length(time) - length({rest}))"
        half = "CASE WHEN rest GLOB '[ap]m*' THEN substr(rest, 1, 2) ELSE '' END"
        zone = _past_space(f"substr(rest, length({half}) + 1)")
        offset = (
            "CASE WHEN zone IN ('', 'z', 'utc', 'gmt') THEN 0 "
            "WHEN zone GLOB '[+-][01][0-9]' OR zone GLOB '[+-][01][0-9][0-5][0-9]' "
            "OR zone GLOB '[+-][01][0-9]:[0-5][0-9]' THEN (substr(zone, 1, 1) || '1') * "
            "(60 * substr(zone, 2, 2) + ltrim(substr(zone, 4), ':')) END"
        )
        fraction = "substr(clock, 9) GLOB '.?*' AND substr(clock, 10) NOT GLOB '*[^0-9]*'"
        shaped = (
            f"clock < '24' AND (clock GLOB '[0-2][0-9]:[0-5][0-9]' OR clock GLOB '{_CLOCK}' "
            f"OR clock GLOB '{_CLOCK}*' AND {fraction})"
        )
        hours = hour_of_day("substr(clock, 1, 2)", "half")
        total = (
            f"day + 3600 * {hours} + 60 * (substr(clock, 4, 2) - {offset}) + CAST(substr(clock, 7) AS REAL)"
        )
        return (
            f"(WITH a AS (SELECT {days} AS day, {time} AS time{self.fence}), "
            f"b AS (SELECT day, {clock} AS clock, {_past_space(rest)} AS rest FROM a{self.fence}), "
            f"c AS (SELECT day, clock, {half} AS half, {zone} AS zone "
            f"FROM b{self.fence}) SELECT {total} FROM c WHERE {shaped})"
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

    def gather(self, position: str, number: str) -> str:
        # A number in JSON would keep only 15 digits.
        return f"json_group_object('n' || ({position}), printf('%!.18e', {number}))"

    def pick(self, gathered: str, position: int) -> str:
        return f"CAST(json_extract({gathered}, '$.n{position}') AS REAL)"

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
