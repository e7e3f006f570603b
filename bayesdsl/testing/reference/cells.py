"""How the exact reference reads a table, one cell at a time.

`ReferenceReader` reads a cell as a level, a label, a number, a flag or tokens. The functions after it split
text, and match different spellings of one value.

The *key* of a cell is the text by which it is compared: trimmed, in Unicode's NFC form, and in lower case
unless the spec is case-sensitive. A *marker* is a value that stands for a missing one, such as "NA".
"""

from __future__ import annotations

import ctypes
import datetime
import math
import re
import struct
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import ROUND_HALF_EVEN, ROUND_UP, Context, Decimal
from functools import lru_cache
from itertools import groupby
from typing import Any

import polars as pl

from bayesdsl.distributions.formula import Training

# Unicode's White_Space. Python's own idea of a space also takes in four control characters.
SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_RUN_OF_SPACES = re.compile(f"[{SPACES}]+")
# A table for `str.translate` that deletes variation selectors and skin tones.
_EMOJI_MODIFIERS = dict.fromkeys([0xFE0E, 0xFE0F, *range(0x1F3FB, 0x1F400)])
_ZERO_WIDTH_JOINER, _KEYCAP = "\u200d", "\u20e3"

_TRUE, _FALSE = ("1", "true", "t", "yes", "y"), ("0", "false", "f", "no", "n")
_BOOLEAN_SYNONYMS = ({"true", "1"}, {"false", "0"})

_TIME_OF_DAY = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d"
# The groups are the date, the time of day, the fraction of a second and the time zone.
_TIMESTAMP = re.compile(
    rf"(\d{{4}}-\d\d-\d\d)(?:[ Tt]({_TIME_OF_DAY})(\.\d+)?([Zz]|[+-](?:0\d|1[0-4]):[0-5]\d)?)?", re.ASCII
)
# A number with a fraction that is not zero, or with an exponent.
_FLOAT_TEXT = re.compile(r"-?(0|[1-9]\d*)(\.\d*[1-9]\d*|(\.\d+)?e[+-]\d+)", re.ASCII)


class _ComputedNumber(float):
    """A number that an expression gave."""


class _ComputedText(str):
    """A text that an expression gave."""


def mark_as_computed(value: float | str | None) -> Any:
    """Return the same value, in a type by which a reader knows that it is no cell of the table."""
    if value is None:
        return None
    return _ComputedText(value) if isinstance(value, str) else _ComputedNumber(value)


class ReferenceReader:
    """Reads single cells under one spec, which is plain data with every default written out.

    `markers` are markers of missing values to use as well as those in the spec's `data.missing`.
    """

    def __init__(self, spec: dict[str, Any], markers: Iterable[str] = ()) -> None:
        self._spec = spec
        self._own_markers = set(map(self.make_key, markers))
        self._markers = self._own_markers | set(map(self.make_key, spec["data"]["missing"]))
        self._aliases = {self.make_key(alias): label for alias, label in spec["aliases"].items()}

    def with_markers(self, markers: Iterable[str]) -> ReferenceReader:
        """Return a reader for one feature, which knows that feature's markers and the table's."""
        return ReferenceReader(self._spec, markers)

    def _get_markers(self, cell: Any) -> set[str]:
        """Return the keys that make a cell missing. Those of the whole table spare a computed one."""
        return self._own_markers if isinstance(cell, _ComputedNumber | _ComputedText) else self._markers

    def make_key(self, cell: Any) -> str:
        """Return the text by which a cell is compared, which is '' for a null or NaN."""
        return format_cell(cell) if self._spec["case_sensitive"] else format_cell(cell).lower()

    def read_level(self, cell: Any) -> str | None:
        """Return the key of a cell, or None if the cell is empty or a marker."""
        key = self.make_key(cell)
        return (
            key
            if key and self._get_markers(cell).isdisjoint({key, self.make_key(drop_time_zone(cell))})
            else None
        )

    def read_label(self, cell: Any, boolean: bool) -> str:
        """Return the key of the class in a target cell, after aliases. The cell must not be missing.

        If the target is `boolean`, the key is "True" or "False".
        """
        key = self.make_key(self._aliases.get(self.make_key(cell), cell))
        if boolean:
            return str(key.lower() in _TRUE)
        return str(int(key)) if self._spec["target_type"] == "integer" else key

    def read_spec_label(self, label: str, example: object) -> str:
        """Return the key of a class that the spec names, or '' if the target's type cannot hold it.

        `example` is any class of the model, and shows whether the target is boolean.
        """
        if isinstance(example, bool):
            return self.read_label(label, True) if self.make_key(label).lower() in _TRUE + _FALSE else ""
        try:
            return self.read_label(label, False)
        except ValueError:
            return ""

    def number(self, cell: Any) -> float | None:
        """Return the number in a cell, or None if it is missing. A date counts in seconds since 1970."""
        if self.read_level(cell) is None:
            return None
        if isinstance(cell, datetime.date):
            timestamp = (
                cell
                if isinstance(cell, datetime.datetime)
                else datetime.datetime.combine(cell, datetime.time())
            )
            cell = timestamp.replace(tzinfo=timestamp.tzinfo or datetime.UTC).timestamp()
        number = float(cell)
        markers = [marker for marker in map(_parse_number, self._get_markers(cell)) if marker is not None]
        is_missing = math.isnan(number) or number in (*markers, *map(_round_to_float32, markers))
        return None if is_missing else number

    def read_flag(self, cell: Any, options: dict[str, Any]) -> bool | None:
        """Return a cell as a bernoulli feature with these options reads it, or None if it has no flag."""
        if options["threshold"] is not None:
            return None if (number := self.number(cell)) is None else number > options["threshold"]
        if (key := self.read_level(cell)) is None:
            return None
        if options["values"]:
            flags = {self.make_key(value): bool(index) for index, value in enumerate(options["values"])}
            return flags.get(self.make_key(drop_time_zone(cell)), flags.get(key))
        return True if key.lower() in _TRUE else False if key.lower() in _FALSE else None

    def count_tokens(self, cell: Any, options: dict[str, Any]) -> Counter[str]:
        """Count the tokens and n-grams of a text, before `normalize`. A missing text has none."""

        def clean(text: str) -> str:
            text = unicodedata.normalize("NFC", text)
            text = text.lower() if options["lowercase"] else text
            return text.translate(_EMOJI_MODIFIERS) if options["emoji"] else text

        if cell is None or self.make_key(cell) in self._get_markers(cell):
            return Counter()
        stop_words = set(map(clean, options["stop_words"]))
        words = [word for word in _tokenize(clean(str(cell)), options) if word and word not in stop_words]
        separator = "" if options["tokenizer"] == "char" else " "
        shortest, longest = options["ngrams"]
        ngrams = [
            separator.join(words[start : start + length])
            for length in range(shortest, longest + 1)
            for start in range(len(words) - length + 1)
        ]
        return Counter(set(ngrams) if options["binary"] else ngrams)


@dataclass(frozen=True)
class BuiltInTraining(Training):
    """The `Training` that a built-in formula is given, whose `cells` also reads levels, flags and tokens."""

    cells: ReferenceReader


# Spelling and parsing one cell


def format_cell(cell: Any) -> str:
    """Return a cell as trimmed text, or '' for a null or NaN.

    A whole number has no ".0", a boolean is in lower case, and a timestamp with a zone is given in UTC.
    """
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.datetime) and cell.tzinfo is not None:
        return str(cell.astimezone(datetime.UTC))
    text = unicodedata.normalize("NFC", str(cell).strip(SPACES))
    whole_number = re.fullmatch(r"(0|-?[1-9][0-9]*)\.0+", text)
    return whole_number[1] if whole_number else text


def drop_time_zone(cell: Any) -> Any:
    """Return the local time of a timestamp with a zone, or its date at midnight. Keep any other cell."""
    if not isinstance(cell, datetime.datetime) or cell.tzinfo is None:
        return cell
    return cell.date() if cell.time() == datetime.time() else cell.replace(tzinfo=None)


def _round_to_float32(marker: float) -> float:
    """Return a marker as a 32-bit float holds it, unless that is a whole number that could be a value."""
    rounded = ctypes.c_float(marker).value
    return rounded if math.isfinite(rounded) and (not rounded.is_integer() or abs(rounded) > 1e15) else marker


def _parse_number(text: str) -> float | None:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


# Splitting text into tokens


def normalize_counts(tokens: Counter[str], norm: str) -> dict[str, Decimal]:
    """Divide a text's token counts by their "l1" or "l2" norm. Any other `norm` leaves them as they are."""
    length = Decimal(1)
    if norm == "l1":
        length = Decimal(tokens.total())
    elif norm == "l2":
        length = Decimal(sum(count * count for count in tokens.values())).sqrt()
    return {token: count / length for token, count in tokens.items()}


def _tokenize(text: str, options: dict[str, Any]) -> list[str]:
    """Split a text by the feature's pattern or tokenizer. The result may include empty tokens."""
    if options["pattern"] is not None:
        # A pattern means whatever Polars makes of it.
        return list(pl.Series([text]).str.extract_all(options["pattern"])[0])
    if options["tokenizer"] == "char":
        text = _RUN_OF_SPACES.sub(" ", text).strip(" ")
    if options["emoji"]:
        return _tokenize_with_emoji(text, options["tokenizer"])
    if options["tokenizer"] == "char":
        return list(text)
    if options["tokenizer"] == "whitespace":
        return _RUN_OF_SPACES.split(text)
    return ["".join(run) for is_word, run in groupby(text, _is_word_character) if is_word]


def _tokenize_with_emoji(text: str, tokenizer: str) -> list[str]:
    """Split a text so that each emoji is one token, however many code points it has."""

    def continues_token(character: str) -> bool:
        if (
            tokenizer == "char"
            or character == _KEYCAP
            or _is_pictograph(character)
            or _is_regional_indicator(character)
        ):
            return False
        return _is_word_character(character) if tokenizer == "word" else character not in SPACES

    tokens, start = [], 0
    while start < len(text):
        stop = _find_emoji_end(text, start)
        if stop == start:
            while stop < len(text) and continues_token(text[stop]):
                stop += 1
        if stop == start and tokenizer == "char":
            stop += 1
        tokens.append(text[start:stop])
        start = max(stop, start + 1)
    return tokens


def _find_emoji_end(text: str, start: int) -> int:
    """Return the index just after the emoji that begins at `start`, or `start` if none begins there."""
    first, second = text[start], text[start + 1 : start + 2]
    if _is_regional_indicator(first):
        return start + (2 if _is_regional_indicator(second) else 1)
    if first in "0123456789#*" and second == _KEYCAP:
        return start + 2
    if not _is_pictograph(first):
        return start
    stop = start + 1
    while text[stop : stop + 1] == _ZERO_WIDTH_JOINER and _is_pictograph(text[stop + 1 : stop + 2]):
        stop += 2
    # Tag characters follow the pictograph in a flag such as Scotland's.
    while "\U000e0020" <= text[stop : stop + 1] <= "\U000e007f":
        stop += 1
    return stop


def _is_regional_indicator(character: str) -> bool:
    """Tell whether a character is one of the letters of which two make a country's flag."""
    return "\U0001f1e6" <= character <= "\U0001f1ff"


@lru_cache(maxsize=4096)
def _is_pictograph(character: str) -> bool:
    # Python's Unicode tables do not have this property.
    return bool(pl.Series([character]).str.contains(r"\p{Extended_Pictographic}")[0])


@lru_cache(maxsize=4096)
def _is_word_character(character: str) -> bool:
    """Tell whether a character is a letter, mark, digit, connector or joiner, as words consist of those."""
    category = unicodedata.category(character)
    if category in ("So", "Cn"):
        # Python's tables cannot say which symbols are alphabetic, nor know characters newer than they are.
        return bool(pl.Series([character]).str.contains(r"\w")[0])
    return category[0] in "LM" or category in ("Nd", "Nl", "Pc") or character in "\u200c\u200d"


# Matching different spellings of one value


def find_synonym(cell: Any, key: str, levels: Collection[str]) -> str | None:
    """Return a level that spells the cell's value in another way, such as "1" for true, or None.

    `key` is the key of the cell. An exact match comes before one in 32 bits, and then the order is by text.
    """
    ranked = [(0, level) for level in levels if _has_same_value(cell, key, level)]
    if isinstance(cell, float | Decimal) and _FLOAT_TEXT.fullmatch(key):
        # A number that a 32-bit float holds exactly may be a level in that float's shorter spelling.
        rounded = ctypes.c_float(float(key)).value
        if rounded == float(key):
            shortened = _shorten_float32(rounded)
            ranked += [
                (1, level) for level in levels if _FLOAT_TEXT.fullmatch(level) and float(level) == shortened
            ]
    return min(ranked)[1] if ranked else None


def _shorten_float32(number: float) -> float:
    """Return the decimal with the fewest digits that rounds to this 32-bit float, such as 0.1."""
    bits = struct.pack("<f", number)
    for digits in range(1, 10):
        # Floats lie further apart above a power of two, so the decimal that fits may not be the nearest.
        for rounding in (ROUND_HALF_EVEN, ROUND_UP):
            candidate = float(Context(digits, rounding).create_decimal_from_float(number))
            with suppress(OverflowError):
                if struct.pack("<f", candidate) == bits:
                    return candidate
    return number


def merge_synonyms(levels: set[str]) -> dict[str, str]:
    """Map each level that has the same value as another to the one that stands for both.

    "1" becomes "true" and "0" becomes "false". Spellings of one timestamp become the first in text order,
    but those with a time zone stay apart from those without.
    """
    merged = {min(pair): max(pair) for pair in _BOOLEAN_SYNONYMS if pair <= levels}
    for level in filter(_parse_timestamp, levels):
        comparable = (other for other in levels if has_time_zone(other) == has_time_zone(level))
        first = min(other for other in comparable if _parse_timestamp(other) == _parse_timestamp(level))
        if first != level:
            merged[level] = first
    return merged


def has_time_zone(level: str) -> bool:
    """Tell whether a level is an ISO timestamp that ends in "Z" or an offset."""
    return bool((match := _TIMESTAMP.fullmatch(level)) and match[4])


def _has_same_value(cell: Any, key: str, level: str) -> bool:
    """Tell whether a cell with this key is the same boolean, number, time or timestamp as a level."""
    if {key, level} in _BOOLEAN_SYNONYMS:
        return True
    if isinstance(cell, float | Decimal):
        both_floats = bool(_FLOAT_TEXT.fullmatch(key) and _FLOAT_TEXT.fullmatch(level))
        return both_floats and float(key) == float(level)
    if time := re.fullmatch(rf"({_TIME_OF_DAY})\.\d+", key, re.ASCII):
        return time[1] == level
    return _parse_timestamp(key) is not None and _parse_timestamp(key) == _parse_timestamp(level)


def _parse_timestamp(text: str) -> tuple[datetime.datetime, Decimal] | None:
    """Return the whole second and the fraction of an ISO date or timestamp, or None for other text.

    Text without a zone is taken to be in UTC.
    """
    if not (match := _TIMESTAMP.fullmatch(text)):
        return None
    day, time, fraction, zone = match.groups()
    try:
        second = datetime.datetime.fromisoformat(f"{day} {time or '00:00:00'}{(zone or 'Z').upper()}")
    except ValueError:
        return None
    return second, Decimal(fraction or 0)
