"""How the exact reference reads single cells and derived columns, in plain Python."""

from __future__ import annotations

import ctypes
import datetime
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import groupby
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from bayesdsl.distributions.formula import Training

# Unicode's White_Space. Python's own idea of a space also takes in four control characters.
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_RUN_OF_SPACES = re.compile(f"[{_SPACES}]+")
_EMOJI_STYLES = dict.fromkeys([0xFE0E, 0xFE0F, *range(0x1F3FB, 0x1F400)])
_JOINER, _KEYCAP = "\u200d", "\u20e3"
_TRUE, _FALSE = ("1", "true", "t", "yes", "y"), ("0", "false", "f", "no", "n")


def spelling(cell: Any) -> str:
    """The cell as trimmed text; '' if it is missing."""
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.datetime) and cell.tzinfo is not None:
        return str(cell.astimezone(datetime.UTC))
    text = unicodedata.normalize("NFC", str(cell).strip(_SPACES))
    whole = re.fullmatch(r"(0|-?[1-9][0-9]*)\.0+", text)
    return whole[1] if whole else text


def local_clock(cell: Any) -> Any:
    """A timestamp without its zone; at midnight, its date."""
    if not isinstance(cell, datetime.datetime) or cell.tzinfo is None:
        return cell
    return cell.date() if cell.time() == datetime.time() else cell.replace(tzinfo=None)


def trimmed(cell: Any) -> str:
    return cell.strip(_SPACES) if isinstance(cell, str) else spelling(cell)


class Cells:
    """Reads cells under one spec. Each method gives None for a missing cell."""

    def __init__(self, spec: dict[str, Any], markers: Iterable[str] = ()) -> None:
        self._spec = spec
        self._markers = {self.fold(marker) for marker in (*spec["data"]["missing"], *markers)}
        self._aliases = {self.fold(alias): label for alias, label in spec["aliases"].items()}

    def also_missing(self, markers: Iterable[str]) -> Cells:
        """The same, with a feature's own markers of missing values beside the table's."""
        return Cells(self._spec, markers)

    def fold(self, cell: Any) -> str:
        return spelling(cell) if self._spec["case_sensitive"] else spelling(cell).lower()

    def level(self, cell: Any) -> str | None:
        key = self.fold(cell)
        return key if key and self._markers.isdisjoint({key, self.fold(local_clock(cell))}) else None

    def label(self, cell: Any, boolean: bool) -> str:
        """The key of a label, which is taken not to be missing."""
        key = self.fold(self._aliases.get(self.fold(cell), cell))
        if boolean:
            return str(key.lower() in _TRUE)
        return str(int(key)) if self._spec["target_type"] == "integer" else key

    def named_label(self, label: str, example: object) -> str:
        """The key of a label that a spec names, or '' if it cannot be of the same type as the example."""
        if isinstance(example, bool):
            return self.label(label, True) if self.fold(label).lower() in _TRUE + _FALSE else ""
        try:
            return self.label(label, False)
        except ValueError:
            return ""

    def number(self, cell: Any) -> float | None:
        if self.level(cell) is None:
            return None
        if isinstance(cell, datetime.date):
            moment = (
                cell
                if isinstance(cell, datetime.datetime)
                else datetime.datetime.combine(cell, datetime.time())
            )
            cell = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
        number = float(cell)
        markers = [marker for marker in map(_as_number, self._markers) if marker is not None]
        return None if math.isnan(number) or number in (*markers, *map(_in_32_bits, markers)) else number

    def flag(self, cell: Any, options: dict[str, Any]) -> bool | None:
        if options["threshold"] is not None:
            return None if (number := self.number(cell)) is None else number > options["threshold"]
        if (key := self.level(cell)) is None:
            return None
        if options["values"]:
            meaning = {self.fold(value): bool(at) for at, value in enumerate(options["values"])}
            return meaning.get(self.fold(local_clock(cell)), meaning.get(key))
        return True if key.lower() in _TRUE else False if key.lower() in _FALSE else None

    def tokens(self, cell: Any, options: dict[str, Any]) -> Counter[str]:
        """How often each token counts, before any scaling by length."""

        def prepared(text: str) -> str:
            text = unicodedata.normalize("NFC", text)
            text = text.lower() if options["lowercase"] else text
            return text.translate(_EMOJI_STYLES) if options["emoji"] else text

        if cell is None or self.fold(cell) in self._markers:
            return Counter()
        stop_words = set(map(prepared, options["stop_words"]))
        words = [word for word in _split(prepared(str(cell)), options) if word and word not in stop_words]
        glue, (shortest, longest) = "" if options["tokenizer"] == "char" else " ", options["ngrams"]
        grams = [
            glue.join(words[at : at + n])
            for n in range(shortest, longest + 1)
            for at in range(len(words) - n + 1)
        ]
        return Counter(set(grams) if options["binary"] else grams)


@dataclass(frozen=True)
class TrainingCells(Training):
    """What a built-in formula is given. Its reader of cells also knows levels, flags and tokens."""

    cells: Cells


def scaled(tokens: Counter[str], normalize: str) -> dict[str, Decimal]:
    length = Decimal(1)
    if normalize == "l1":
        length = Decimal(tokens.total())
    elif normalize == "l2":
        length = Decimal(sum(count * count for count in tokens.values())).sqrt()
    return {token: count / length for token, count in tokens.items()}


def _in_32_bits(marker: float) -> float:
    """Return a marker as a 32-bit float holds it, unless that is a whole number that could be a value."""
    narrow = ctypes.c_float(marker).value
    return narrow if math.isfinite(narrow) and (not narrow.is_integer() or abs(narrow) > 1e15) else marker


def _as_number(text: str) -> float | None:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def _split(text: str, options: dict[str, Any]) -> list[str]:
    if options["pattern"] is not None:
        # A pattern means whatever Polars makes of it.
        return list(pl.Series([text]).str.extract_all(options["pattern"])[0])
    if options["tokenizer"] == "char":
        text = _RUN_OF_SPACES.sub(" ", text).strip(" ")
    if options["emoji"]:
        return _split_with_emoji(text, options["tokenizer"])
    if options["tokenizer"] == "char":
        return list(text)
    if options["tokenizer"] == "whitespace":
        return _RUN_OF_SPACES.split(text)
    return ["".join(run) for in_word, run in groupby(text, _in_word) if in_word]


def _split_with_emoji(text: str, tokenizer: str) -> list[str]:
    def in_run(character: str) -> bool:
        if tokenizer == "char" or character == _KEYCAP or _is_picture(character) or _in_flag(character):
            return False
        return _in_word(character) if tokenizer == "word" else character not in _SPACES

    tokens, start = [], 0
    while start < len(text):
        stop = _end_of_emoji(text, start)
        if stop == start:
            while stop < len(text) and in_run(text[stop]):
                stop += 1
        if stop == start and tokenizer == "char":
            stop += 1
        tokens.append(text[start:stop])
        start = max(stop, start + 1)
    return tokens


def _end_of_emoji(text: str, start: int) -> int:
    """Where the emoji at `start` ends, or `start` if there is none."""
    first, second = text[start], text[start + 1 : start + 2]
    if _in_flag(first):
        return start + (2 if _in_flag(second) else 1)
    if first in "0123456789#*" and second == _KEYCAP:
        return start + 2
    if not _is_picture(first):
        return start
    stop = start + 1
    while text[stop : stop + 1] == _JOINER and _is_picture(text[stop + 1 : stop + 2]):
        stop += 2
    while "\U000e0020" <= text[stop : stop + 1] <= "\U000e007f":
        stop += 1
    return stop


def _in_flag(character: str) -> bool:
    return "\U0001f1e6" <= character <= "\U0001f1ff"


@lru_cache(maxsize=4096)
def _is_picture(character: str) -> bool:
    # Python's tables do not have this property.
    return bool(pl.Series([character]).str.contains(r"\p{Extended_Pictographic}")[0])


@lru_cache(maxsize=4096)
def _in_word(character: str) -> bool:
    category = unicodedata.category(character)
    if category in ("So", "Cn"):
        # Python's tables cannot say which symbols are alphabetic, nor know characters newer than they are.
        return bool(pl.Series([character]).str.contains(r"\w")[0])
    return category[0] in "LM" or category in ("Nd", "Nl", "Pc") or character in "\u200c\u200d"


_TRUTHS = ({"true", "1"}, {"false", "0"})
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d"
_MOMENT = re.compile(
    rf"(\d{{4}}-\d\d-\d\d)(?:[ Tt]({_CLOCK})(\.\d+)?([Zz]|[+-](?:0\d|1[0-4]):[0-5]\d)?)?", re.ASCII
)
_FRACTION = re.compile(r"-?(0|[1-9]\d*)(\.\d*[1-9]\d*|(\.\d+)?e[+-]\d+)", re.ASCII)


def synonym(cell: Any, key: str, levels: Collection[str]) -> str | None:
    """The first level that means what the cell does. `key` is the cell's own."""
    ranked = [(0, level) for level in levels if _same(cell, key, level)]
    if isinstance(cell, float | Decimal) and _FRACTION.fullmatch(key):
        # A number that a 32-bit float holds exactly may be a level in that float's shorter spelling.
        narrow = ctypes.c_float(float(key)).value
        if narrow == float(key):
            spelled = float(str(np.float32(narrow)))
            ranked += [
                (1, level) for level in levels if _FRACTION.fullmatch(level) and float(level) == spelled
            ]
    return min(ranked)[1] if ranked else None


def joined_levels(levels: set[str]) -> dict[str, str]:
    """Map each level that means the same as another to the one that stands for both."""
    joined = {min(pair): max(pair) for pair in _TRUTHS if pair <= levels}
    for level in filter(_moment, levels):
        alike = (other for other in levels if names_zone(other) == names_zone(level))
        if (first := min(other for other in alike if _moment(other) == _moment(level))) != level:
            joined[level] = first
    return joined


def names_zone(level: str) -> bool:
    return bool((found := _MOMENT.fullmatch(level)) and found[4])


def _same(cell: Any, key: str, level: str) -> bool:
    if {key, level} in _TRUTHS:
        return True
    if isinstance(cell, float | Decimal):
        return bool(_FRACTION.fullmatch(key) and _FRACTION.fullmatch(level)) and float(key) == float(level)
    if time := re.fullmatch(rf"({_CLOCK})\.\d+", key, re.ASCII):
        return time[1] == level
    return _moment(key) is not None and _moment(key) == _moment(level)


def _moment(text: str) -> tuple[datetime.datetime, Decimal] | None:
    """The second that ISO text names, and the fraction beyond it."""
    if not (found := _MOMENT.fullmatch(text)):
        return None
    day, clock, fraction, zone = found.groups()
    try:
        second = datetime.datetime.fromisoformat(f"{day} {clock or '00:00:00'}{(zone or 'Z').upper()}")
    except ValueError:
        return None
    return second, Decimal(fraction or 0)


_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

# An operation and its arguments, as in ("/", ("column", "paid"), ("number", 12.0)).
Expression = tuple[Any, ...]


def with_derived(row: Mapping[str, Any], derived: Mapping[str, Expression], cells: Cells) -> dict[str, Any]:
    return {**row, **{name: _value(expression, row, cells) for name, expression in derived.items()}}


def _value(expression: Expression, row: Mapping[str, Any], cells: Cells) -> float | None:
    match expression:
        case ("number", number):
            return float(number)
        case ("column", name):
            return cells.number(row[name])
        case ("length", name):
            return None if cells.level(row[name]) is None else float(len(trimmed(row[name])))
        case ("hour" | "weekday" | "day" | "month" | "year" as part, name, zone):
            return _time_part(part, cells.number(_mid_second(row[name])), zone)
    operation, *operands = expression
    return _applied(operation, *(_value(operand, row, cells) for operand in operands))


def _mid_second(cell: Any) -> Any:
    """A moment at the very end of a second, which a float could round up, moved to the middle of it."""
    if isinstance(cell, datetime.datetime) and cell.microsecond > 999_000:
        return cell.replace(microsecond=500_000)
    return cell


def _time_part(part: str, seconds: float | None, zone: str | None) -> float | None:
    if seconds is None:
        return None
    moment = _EPOCH + datetime.timedelta(seconds=math.floor(seconds))
    local = moment.astimezone(ZoneInfo(zone)) if zone else moment
    return float(local.isoweekday() if part == "weekday" else getattr(local, part))


def _applied(operation: str, x: float | None, y: float | None = None) -> float | None:
    if x is None:
        return None
    match operation:
        case "abs":
            return abs(x)
        case "ln":
            return math.log(x) if x > 0 else None
        case "null_if":
            return None if x == y else x
    if y is None:
        return None
    if operation == "/":
        return x / y if y else None
    return {"+": x + y, "-": x - y, "*": x * y}[operation]
