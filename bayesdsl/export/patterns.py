"""Token patterns for a database, with every character class spelled out as Polars understands it."""

from __future__ import annotations

import re
from functools import lru_cache

import numpy as np
import polars as pl

from bayesdsl.export.dialect import Dialect

# Whatever matches one character: an escaped class or mark, a class in brackets, or a plain character.
_ATOM = (
    r"\\[pP]\{[^}]*\}|\\[pP][A-Z]|\\x\{\w+\}|\\[wWdDsSnrt]|\\[^\w<>]"
    r"|\[\^?\]?(?:\\.|\[:\w+:\]|[^\[\]\\])*\]"
    r"|[^\\\[()|*+?{}^$]"
)
_REPEAT = r"[*+?]|\{\d{1,2}(?:,\d{0,2})?\}"
_PIECE = re.compile(rf"(?P<atom>{_ATOM})|(?P<other>{_REPEAT}|\(\?:|\((?!\?)|[)|])")
# A run of word characters that is matched greedily already starts and ends at word boundaries.
_WHOLE_WORDS = re.compile(r"\\b((?:\\w)+(?:\+|\{[1-9]\d?,\}))\\b")
# PostgreSQL takes the longest match and Polars the first; they agree if only the last piece repeats.
_ONE_WAY = re.compile(rf"(?:{_ATOM})+(?:{_REPEAT})?")


def translated(pattern: str, sql: Dialect, *, unambiguous: bool = False) -> str | None:
    """The pattern in the dialect's regex language, or None if it might match differently there.

    It is `unambiguous` if its first match is known to be its longest.
    """
    pattern = pattern.removeprefix("(?u)")
    if words := _WHOLE_WORDS.fullmatch(pattern):
        pattern = words[1]
    pieces = list(_PIECE.finditer(pattern))
    if "".join(piece[0] for piece in pieces) != pattern or (
        sql.longest_match and not unambiguous and not _ONE_WAY.fullmatch(pattern)
    ):
        return None
    return "".join(piece["other"] or _spelled(piece["atom"], sql) for piece in pieces)


def _spelled(atom: str, sql: Dialect) -> str:
    point = sql.code_point
    ranges = (f"{point(low)}-{point(high)}" if high > low else point(low) for low, high in _ranges(atom))
    return f"[{''.join(ranges)}]"


@lru_cache(maxsize=64)
def _ranges(atom: str) -> list[tuple[int, int]]:
    points = np.r_[0:0xD800, 0xE000:0x110000].astype("<u4")
    characters = pl.Series([points.tobytes().decode("utf-32-le")]).str.split("")[0]
    inside = points[characters.str.contains(atom).to_numpy()].astype(np.intp)
    breaks = np.flatnonzero(np.diff(inside) > 1)
    return list(zip(inside[np.r_[0, breaks + 1]].tolist(), inside[np.r_[breaks, -1]].tolist(), strict=True))
