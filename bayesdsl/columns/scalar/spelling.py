"""The text, the spelling and the key of one cell, as `bayesdsl.columns.spelling` gives them for a column.

Python and Polars may have different versions of Unicode, and define white space and word characters
differently. So classes of characters are taken from Polars, and Python normalises and lower-cases only the
characters that both are sure to know.
"""

from __future__ import annotations

import datetime as dt
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayesdsl.columns.spelling import WHOLE_DECIMAL, normalize_nfc, to_spelling_keys, to_string_series

# Unicode's White_Space. Python's own `strip` and `split` also take the controls U+001C to U+001F.
WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
# Python and Polars both write a fraction of this size or more without an exponent.
_LEAST_PLAIN_FRACTION = 1e-4
_INT64_LIMIT = 1 << 63
# Polars is asked about this many neighbouring characters at once.
_BLOCK = 256
# The answers are kept only below this code point, which bounds their memory. Few texts go beyond it.
_END_OF_KEPT_CHARACTERS = 0x20000
_WHOLE_DECIMAL = re.compile(WHOLE_DECIMAL)


class UnusualCellError(Exception):
    """Only reading the record as a table can tell what a cell means, or what is wrong with it."""


class CharacterMap(dict[int, int]):
    """A table for `str.translate` that replaces characters by their classes in Rust's regular expressions.

    `rules` has the replacement for each class, and the first class that fits is used. A character that is in
    none stays as it is. The table is filled in as it is used.
    """

    def __init__(self, rules: Mapping[str, str]) -> None:
        self._rules = rules

    def __missing__(self, code: int) -> int:
        first = code - code % _BLOCK
        codes = np.arange(first, first + _BLOCK) if code < _END_OF_KEPT_CHARACTERS else np.array([code])
        characters, replaced = to_string_series(map(chr, codes.tolist())), codes.copy()
        for pattern, replacement in reversed(list(self._rules.items())):
            replaced[characters.str.contains(pattern).to_numpy()] = ord(replacement)
        found: dict[int, int] = dict(zip(codes.tolist(), replaced.tolist(), strict=True))
        if code < _END_OF_KEPT_CHARACTERS:
            self.update(found)
        return found[code]


# Python 3.11 has Unicode 14, and later versions never change how its characters are normalised or paired by
# case. The lower case of Σ depends on properties of its neighbours, which do change.
_BLANK_UNSTABLE = CharacterMap({r"[\P{Age=14.0}Σ]": " "})


def write_cell(cell: Any) -> str:
    """Return a cell as the text that a file would hold, or '' for None and NaN."""
    kind = type(cell)
    if kind is str:
        if not cell.isascii():
            _refuse_surrogates(cell)
        return cell  # type: ignore[no-any-return]
    if kind is int and abs(cell) < _INT64_LIMIT:
        return str(cell)
    if kind is float:
        if cell != cell:
            return ""
        if cell.is_integer():
            return write_cell(int(cell))
        if abs(cell) >= _LEAST_PLAIN_FRACTION:
            return repr(cell)
    if cell is None:
        return ""
    if kind in (bool, dt.date):
        return str(cell).lower()
    if kind in (np.float64, np.int64, np.bool_):
        return write_cell(cell.item())
    raise UnusualCellError


def _refuse_surrogates(text: str) -> None:
    """Raise UnusualCellError if a text has half of a surrogate pair, which no table can hold."""
    try:
        text.encode()
    except UnicodeError:
        raise UnusualCellError from None


def to_nfc(text: str) -> str:
    """Return a text in Unicode's NFC form."""
    if text.isascii():
        return text
    if text.translate(_BLANK_UNSTABLE) == text:
        return unicodedata.normalize("NFC", text)
    return str(normalize_nfc(to_string_series([text])).item())


def to_lowercase(text: str) -> str:
    """Return a text in lower case."""
    if text.isascii() or text.translate(_BLANK_UNSTABLE) == text:
        return text.lower()
    return str(to_string_series([text]).str.to_lowercase().item())


def tidy_text(text: str) -> str:
    """Return the spelling that is shown: trimmed, in NFC, and with 1.0 as 1."""
    text = to_nfc(text.strip(WHITE_SPACE))
    whole = _WHOLE_DECIMAL.match(text) if "." in text else None
    return whole[1] if whole else text


def to_key(text: str, case_sensitive: bool) -> str:
    """Return the key by which a text is compared with others. That of a blank text is ''."""
    return tidy_text(text) if case_sensitive else to_lowercase(tidy_text(text))


def make_text_reader(
    markers: tuple[str, ...], case_sensitive: bool, *, refuse_missing: bool = False
) -> Callable[[Any], str]:
    """Return a function from a cell to its text, which is '' for a marker of a missing value."""
    if not markers and not refuse_missing:
        return write_cell
    keys = frozenset(to_spelling_keys(markers, case_sensitive))

    def read(cell: Any) -> str:
        text = write_cell(cell)
        key = to_key(text, case_sensitive)
        if refuse_missing and (not key or key in keys):
            raise UnusualCellError
        return "" if key in keys else text

    return read
