"""How the exact reference reads single cells, in plain Python and apart from the engine."""

from __future__ import annotations

import ctypes
import datetime
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from itertools import groupby
from typing import Any

import polars as pl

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
