"""The dialect of SQLite, which holds booleans as integers, and dates and times as text."""

from __future__ import annotations

import math
import string
from collections.abc import Collection, Mapping, Sequence
from itertools import count

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.export import unicode
from bayesdsl.export.dialects.base import (
    MAX_ARGUMENTS,
    MAX_CASES,
    SPACES,
    Chain,
    SubqueryDialect,
    ascii_lower,
    pack_fixed_width,
    parse_hour,
)
from bayesdsl.export.steps import Step
from bayesdsl.model.plan import Label

_FLOAT_BITS, _MIN_EXPONENT = 53, -1074
_CLOCK = "[0-2][0-9]:[0-5][0-9]:[0-5][0-9]"
# So many single characters are replaced one after another. More need a pass over the cell.
_MAX_REPLACEMENTS = 2
# The first code points of two private-use areas, from which delimiters are taken.
_PRIVATE_USE = (0xE000, 0xF0000)
_TIME_FORMATS = {"hour": "%H", "weekday": "%w", "day": "%d", "month": "%m", "year": "%Y"}


class Sqlite(SubqueryDialect):
    """SQLite, which has no regular expressions, so that text is taken apart with GLOB and substr."""

    name = "SQLite"
    notes = ("It needs SQLite 3.38 or later, with the math functions.",)
    max_columns, max_joins = 1_901, 60
    has_regex = False
    has_lists = False
    has_types = False
    has_zones = False
    fence = " LIMIT -1 OFFSET 0"
    # TRUE and FALSE would mean the table's columns, if it has any of those names.
    never = "0"
    _binary_collation = "BINARY"
    _greatest_and_least = ("max", "min")
    _char_function = "char"

    def label(self, label: Label) -> str:
        return self.string(label) if isinstance(label, str) else str(int(label))

    def exact_number(self, value: float) -> str:
        # SQLite can misread the last bit of a decimal literal, but not of an integer or a power of two.
        if math.isinf(value):
            return "9e999" if value > 0 else "-9e999"
        if value.is_integer() and abs(value) < 2**_FLOAT_BITS:
            return self.number(value)
        exponent = max(math.frexp(value)[1] - _FLOAT_BITS, _MIN_EXPONENT)
        return f"({int(math.ldexp(value, -exponent))} * pow(2, {exponent}))"

    def split(self, name: str, table: str, separator: str) -> str:
        # Each step takes one element off the front. A seed row has none, which counts as missing.
        position = f"instr(rest, {self.string(separator)})"
        first = f"CASE WHEN {position} > 0 THEN substr(rest, 1, {position} - 1) ELSE rest END"
        others = f"CASE WHEN {position} > 0 THEN substr(rest, {position} + {len(separator)}) END"
        return (
            f"{name}(id, element, rest) AS (SELECT id, NULL, k FROM {table} "
            f"UNION ALL SELECT id, {first}, {others} FROM {name} WHERE rest IS NOT NULL)"
        )

    def hint_many_rows(self, select: str, width: int) -> str:
        # SQLite may expect fewer rows of each subquery than of the one before, and then builds no index for a
        # join. It expects billions of a recursive query, even of this one, which has none.
        empty = "WITH RECURSIVE many(n) AS (SELECT 0 WHERE 0 UNION ALL SELECT n FROM many) SELECT n FROM many"
        return f"{select} UNION ALL SELECT {', '.join(['NULL'] * width)} FROM ({empty})"

    def is_float(self, column: str) -> str:
        return f"typeof({column}) = 'real'"

    def is_integer(self, column: str) -> str:
        return f"typeof({column}) = 'integer'"

    def is_nan(self, column: str) -> str:
        return self.never

    def is_interval(self, column: str) -> str:
        return self.never

    def is_real(self, column: str) -> str:
        return self.never

    def is_decimal(self, column: str) -> str:
        return self.never

    def is_cut_short(self, column: str) -> str:
        return f"instr({self.cast_text(column)}, char(0)) > 0"

    def has_other_spelling(self, column: str) -> str:
        # A float is written with 15 digits.
        text = self.cast_text(column)
        rounded = f"({text} GLOB '*[eI]*' OR CAST({text} AS REAL) <> {column})"
        return f"{self.is_float(column)} AND {column} <> CAST({column} AS INTEGER) AND {rounded}"

    def spell_by_value(self, column: str) -> str:
        return self.collate_binary(
            f"CASE WHEN {self.has_other_spelling(column)} THEN printf('%!.18e', {column}) "
            f"ELSE {self.spell_as_python(column)} END"
        )

    def format_temporal(self, column: str) -> str:
        return self.cast_text(column)

    def format_decimal(self, column: str, text: str) -> str:
        return text

    def trim(self, text: str) -> str:
        return f"trim({text}, char({', '.join(map(str, SPACES))}))"

    def make_key(self, text: str, case_sensitive: bool, keys: Collection[str] | None) -> str:
        trimmed = self.trim(f"coalesce({text}, '')")
        # A decimal such as 2.00 is whole if only its point is left after its zeros, and then becomes 2.
        unpadded = "rtrim(c, '0')"
        integer = f"substr(c, 1, length({unpadded}) - 1)"
        starts_well = "(c GLOB '0.*' OR c GLOB '[1-9]*' OR c GLOB '-[1-9]*') AND c NOT GLOB '0?*.*'"
        only_digits = f"substr({integer}, 2) NOT GLOB '*[^0-9]*'"
        is_whole = f"c GLOB '*.*0' AND {unpadded} GLOB '*.' AND {starts_well} AND {only_digits}"
        folded = (
            self._write_cases_for_any_key(case_sensitive)
            if keys is None
            else self._write_folding_cases(keys, case_sensitive)
        )
        return self.let("c", trimmed, f"CASE WHEN {is_whole} THEN {integer} {folded} END")

    def _write_cases_for_any_key(self, case_sensitive: bool) -> str:
        """Return the end of a CASE that gives the key of any text `c`.

        The query stops on text that may not be in NFC, and on a capital sigma that may end a word.
        """
        unstable, marks = map(_write_glob_class, unicode.find_unstable_characters())
        stop = self.fail("bayesdsl: SQLite cannot normalise the characters of ", "c")
        plain = "c" if case_sensitive else "lower(c)"
        cases = (
            f"WHEN instr(c, char(0)) THEN {stop} WHEN c NOT GLOB '*[^ -~]*' THEN {plain} "
            f"WHEN c GLOB '*{unstable}*' OR c GLOB '*{marks}{marks}*' THEN {stop}"
        )
        if case_sensitive:
            return f"{cases} ELSE c"
        lower = {capital: small for capital, small in unicode.find_capitals().items() if len(small) == 1}
        position = "instr(capitals, substr(rest, 1, 1))"
        letter = f"CASE WHEN {position} THEN substr(smalls, {position}, 1) ELSE substr(rest, 1, 1) END"
        # The dotted capital I is the one letter that becomes two characters.
        lowered = (
            f"(WITH RECURSIVE known(capitals, smalls) AS (SELECT '{''.join(lower)}', "
            f"'{''.join(lower.values())}'), pass(done, rest) AS (SELECT '', replace(c, 'İ', 'i\u0307') "
            f"UNION ALL SELECT done || {letter}, substr(rest, 2) FROM pass, known WHERE rest <> '') "
            "SELECT done FROM pass WHERE rest = '')"
        )
        return f"{cases} WHEN c GLOB '*[^ ]Σ*' THEN {stop} ELSE {lowered}"

    def _write_folding_cases(self, keys: Collection[str], case_sensitive: bool) -> str:
        """Return the end of a CASE that gives the key of the text `c`, if that is one of `keys`.

        SQLite lower-cases only ASCII and cannot normalise, so the query lists the other spellings of each
        letter of the keys.
        """
        spellings = unicode.find_respellings(keys, case_sensitive)
        alphabet = set("".join([*keys, *spellings]))
        has_sigma = not case_sensitive and bool(alphabet & unicode.SIGMAS)
        lowered = "c" if case_sensitive else "lower(c)"
        if (
            not has_sigma
            and len(spellings) <= _MAX_REPLACEMENTS
            and all(len(spelling) == 1 for spelling in spellings)
        ):
            for spelling, key in spellings.items():
                lowered = f"replace({lowered}, {self.string(spelling)}, {self.string(key)})"
            return f"ELSE {lowered}"
        # Only a cell that has one of the telltale characters needs the slow pass over its text.
        changed = (
            spelling
            for spelling, key in spellings.items()
            if key != (spelling if case_sensitive else ascii_lower(spelling))
        )
        telltales = "".join(sorted({max(spelling) for spelling in changed} | set("Σ" * has_sigma)))
        # No character grows to more than four, so a longer cell is no level.
        is_plain = f"c NOT GLOB '*[{telltales}]*' OR length(c) > {4 * max(map(len, keys))}"
        stop = self.fail("bayesdsl: SQLite cannot read past a NUL in ", "c")
        with_nul = stop if "\0" in alphabet else "c"
        respelled = self._respell(spellings, alphabet if has_sigma else None, case_sensitive)
        return f"WHEN instr(c, char(0)) THEN {with_nul} WHEN {is_plain} THEN {lowered} ELSE {respelled}"

    def _respell(
        self, spellings: Mapping[str, str], sigma_context: set[str] | None, case_sensitive: bool
    ) -> str:
        """Return a recursive query that goes through `c`, replacing the longest of `spellings` at each place.

        `spellings` maps each spelling to its key. `sigma_context` has the letters that may stand around a
        capital sigma, or is None if no key has a sigma.
        """
        # The entries are all as wide, and are marked with characters that none of them has.
        used = set("".join([*spellings, *spellings.values()]))
        opening, padding = (
            next(c for c in map(chr, count(start)) if c not in used) for start in _PRIVATE_USE
        )
        width = max(map(len, [" ", *spellings, *spellings.values()]))
        entries = "".join(
            f"{opening}{spelling.ljust(width, padding)}{key.ljust(width, padding)}"
            for spelling, key in spellings.items()
        )
        positions = {
            size: f"instr(ways, '{opening}' || substr(rest, 1, {size}) || '{padding * (width - size)}')"
            for size in sorted({1, *map(len, spellings)}, reverse=True)
        }
        # At the end of the cell, a shorter rest would match the start of a longer entry.
        fits = {size: f"length(rest) >= {size} AND {position}" for size, position in positions.items()}
        taken = " ".join(f"WHEN {fits[size]} THEN {size}" for size in positions)
        keys = [
            f"WHEN {fits[size]} THEN rtrim(substr(ways, {position} + {width + 1}, {width}), '{padding}')"
            for size, position in positions.items()
        ]
        if sigma_context is not None:
            letters = {*sigma_context, *string.ascii_letters, "Σ"}
            cased, ignorable = (
                self.string(unicode.filter_characters(letters, atom))
                for atom in (unicode.CASED, unicode.IGNORABLE)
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

    def make_float_key(self, column: str, *, fractions: bool) -> str:
        # A key may have any type here, so a fraction is its own.
        whole = f"CAST({column} AS INTEGER)"
        return f"CASE WHEN {column} = {whole} THEN CAST({whole} AS TEXT) ELSE {column} END"

    def write_float_key(self, kind: str, value: float) -> str:
        return self.exact_number(value)

    def is_time(self, key: str) -> str:
        fraction = f"substr({key}, 9) GLOB '.?*' AND substr({key}, 10) NOT GLOB '*[^0-9]*'"
        return f"{key} GLOB '{_CLOCK}*' AND {key} < '24' AND {fraction} AND NOT instr({key}, char(0))"

    def is_moment(self, key: str) -> str:
        zone = f"CASE WHEN {_has_fraction(key)} THEN {_extract_zone(key)} ELSE substr({key}, 20) END"
        zoned = f"({zone} IN ('', 'z', 'Z') OR {zone} GLOB '[+-][01][0-9]:[0-5][0-9]')"
        timed = f"substr({key}, 11) GLOB '[ tT]{_CLOCK}*' AND substr({key}, 12, 2) < '24' AND {zoned}"
        shaped = f"(length({key}) = 10 OR {timed}) AND NOT instr({key}, char(0))"
        return f"{self._is_in_calendar(key)} AND {shaped} AND unixepoch(upper({key})) IS NOT NULL"

    def _is_in_calendar(self, text: str) -> str:
        day = f"substr({text}, 1, 10)"
        return f"date({day}, '+0 days') = {day} AND {day} >= '0001'"

    def make_moment_key(self, key: str) -> str:
        digits = f"substr({key}, 21, length({key}) - 20 - length({_extract_zone(key)}))"
        fraction = f"CASE WHEN {_has_fraction(key)} THEN rtrim({digits}, '0') ELSE '' END"
        return f"{self._parse_epoch(key)} || '.' || {fraction}"

    def _parse_epoch(self, text: str) -> str:
        """Return whole seconds since 1970. The decimals are cut off first, as SQLite might round them up."""
        truncated = f"substr({text}, 1, 19) || {_extract_zone(text)}"
        whole = f"CASE WHEN {_has_fraction(text)} THEN {truncated} ELSE {text} END"
        return f"unixepoch(upper({whole}))"

    def read_typed_number(self, column: str) -> str:
        return f"CASE WHEN typeof({column}) IN ('integer', 'real') THEN CAST({column} AS REAL) END"

    def is_dated(self, column: str) -> str:
        return self.never

    def spells_date(self, cell: str) -> str:
        return f"{cell} GLOB '[0-9][0-9][0-9][0-9]-*'"

    def spells_time(self, cell: str) -> str:
        return f"({cell} GLOB '[0-9][0-9]:*' OR {cell} GLOB '[0-9]:*')"

    def spells_decimal(self, text: str) -> str:
        return f"CAST({text} AS REAL) = {text} AND {text} NOT GLOB '*[^0-9.e+-]*'"

    def lower_ascii(self, text: str) -> str:
        return f"lower({text})"

    def parse_number(self, cell: str) -> str:
        return (
            f"CASE WHEN instr({cell}, char(0)) THEN NULL "
            f"WHEN CAST({cell} AS REAL) = {cell} THEN CAST({cell} AS REAL) "
            f"WHEN {cell} = 'true' THEN 1.0 WHEN {cell} = 'false' THEN 0.0 "
            f"WHEN {self.spells_date(cell)} OR {self.spells_time(cell)} THEN {self._parse_seconds(cell)} END"
        )

    def _parse_seconds(self, stamp: str) -> str:
        """Return the seconds that a date, a time or both spell, or NULL if they are not valid.

        The text is taken apart from the left, because SQLite's own functions accept 30 February but not +01.
        """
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
        am_pm = "CASE WHEN rest GLOB '[ap]m*' THEN substr(rest, 1, 2) ELSE '' END"
        zone = _skip_space(f"substr(rest, length({am_pm}) + 1)")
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
        hours = parse_hour("substr(clock, 1, 2)", "half")
        seconds = (
            f"day + 3600 * {hours} + 60 * (substr(clock, 4, 2) - {offset}) + CAST(substr(clock, 7) AS REAL)"
        )
        return (
            f"(WITH a AS (SELECT {days} AS day, {time} AS time{self.fence}), "
            f"b AS (SELECT day, {clock} AS clock, {_skip_space(rest)} AS rest FROM a{self.fence}), "
            f"c AS (SELECT day, clock, {am_pm} AS half, {zone} AS zone "
            f"FROM b{self.fence}) SELECT {seconds} FROM c WHERE {shaped})"
        )

    def fail(self, message: str, cell: str) -> str:
        # SQLite can raise an error only by making one, and it quotes a bad JSON path in full.
        return f"json_extract('{{}}', {self.string(message)} || {cell})"

    def extract_time_part(self, part: str, seconds: str, zone: str | None) -> str:
        found = f"strftime('{_TIME_FORMATS[part]}', {seconds}, 'unixepoch')"
        # SQLite's Sunday is 0.
        return f"({found} + 6) % 7 + 1" if part == "weekday" else found

    def nan_to_null(self, number: str) -> str:
        return number

    def look_up(self, values: Floats | Ints, index: str) -> str:
        if len(values) <= MAX_CASES:
            cases = (f"WHEN {row} THEN {self.number(value)}" for row, value in enumerate(values.tolist()))
            return f"CASE {index} {' '.join(cases)} END"
        # There are no arrays, but a slice of a blob is found at once, where one of text is searched for.
        packed, width = pack_fixed_width(values)
        size = f"{width} * length(CAST(' ' AS BLOB))"  # A database in UTF-16 has two bytes for a digit.
        return f"CAST(substr(CAST('{packed}' AS BLOB), {index} * ({size}) + 1, {size}) AS REAL)"

    def pack(self, position: str, number: str) -> str:
        # A number in JSON would keep only 15 digits.
        return f"json_group_object('n' || ({position}), printf('%!.18e', {number}))"

    def unpack(self, packed: str, position: int) -> str:
        return f"CAST(json_extract({packed}, '$.n{position}') AS REAL)"

    def chain_steps(self, steps: Sequence[Step], results: Sequence[str], rows: str) -> Chain:
        # There is no LATERAL, but the argument of a table-valued function may refer to the row.
        groups = (
            f"json_array({', '.join(results[index : index + MAX_ARGUMENTS])})"
            for index in range(0, len(results), MAX_ARGUMENTS)
        )
        packed = f"json_array(json_array({', '.join(groups)}))"
        values = [
            f"json_extract(nb.value, '$[{index // MAX_ARGUMENTS}][{index % MAX_ARGUMENTS}]')"
            for index in range(len(results))
        ]
        return Chain(
            [],
            "t.*",
            values,
            f"{rows}CROSS JOIN json_each(({self._write_row_subquery(steps, packed)})) AS nb",
        )


def _write_glob_class(characters: str) -> str:
    """Return a GLOB pattern for any one of some characters, none of which is ASCII."""
    ranges = unicode.group_into_ranges(characters)
    return f"[{''.join(f'{chr(low)}-{chr(high)}' if high > low else chr(low) for low, high in ranges)}]"


def _has_fraction(timestamp: str) -> str:
    """Return whether the seconds of an ISO timestamp have decimals."""
    return f"substr({timestamp}, 20, 1) = '.'"


def _extract_zone(timestamp: str) -> str:
    """Return what follows the decimals of an ISO timestamp that has some: its zone, or ''."""
    return f"ltrim(substr({timestamp}, 21), '0123456789')"


def _skip_space(text: str) -> str:
    """Return text without its first character, if that is a space."""
    return f"substr({text}, 1 + ({text} GLOB ' *'))"
