"""Token patterns for a database, with every character class spelled out as Polars understands it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bayesdsl.export.dialect import Dialect
from bayesdsl.export.unicode import ranges_matching

# Whatever matches one character: an escaped class or mark, a class in brackets, or a plain character.
_ATOM = (
    r"\\[pP]\{[^}]*\}|\\[pP][A-Z]|\\x\{\w+\}|\\[wWdDsSnrt]|\\[^\w<>]"
    r"|\[\^?\]?(?:\\.|\[:\w+:\]|[^\[\]\\])*\]"
    r"|[^\\\[()|*+?{}^$]"
)
# RE2 reads a count with a leading zero as plain characters.
_COUNT = "(?:[1-9]?[0-9])"
_REPEAT = rf"[*+?]|\{{{_COUNT}(?:,{_COUNT}?)?\}}"
_PIECE = re.compile(rf"(?P<atom>{_ATOM})|(?P<repeat>(?:{_REPEAT})\??)|\(\?:|\((?!\?)|[)|]")
# A run of word characters that is matched greedily already starts and ends at word boundaries.
_WHOLE_WORDS = re.compile(r"\\b((?:\\w)+(?:\+|\{[1-9][0-9]?,\}))\\b")
# PostgreSQL takes the longest match and Polars the first; they agree if only the last piece repeats.
_ONE_WAY = re.compile(rf"(?:{_ATOM})+(?:{_REPEAT})?")
# RE2 rejects nested counts whose product is over the first limit, and programs of about twice the second.
_MOST_COPIES, _MOST_RANGES = 1_000, 150_000


def translated(pattern: str, sql: Dialect, *, unambiguous: bool = False) -> str | None:
    """The pattern in the dialect's regex language, or None if it might fail or match differently there.

    It is `unambiguous` if its first match is known to be its longest.
    """
    pattern = pattern.removeprefix("(?u)")
    if words := _WHOLE_WORDS.fullmatch(pattern):
        pattern = words[1]
    pieces = list(_PIECE.finditer(pattern))
    if "".join(piece[0] for piece in pieces) != pattern or not _is_portable(pieces):
        return None
    if sql.longest_match and not unambiguous and not _ONE_WAY.fullmatch(pattern):
        return None
    return "".join(
        sql.character_class(ranges_matching(piece[0])) if piece["atom"] else piece[0] for piece in pieces
    )


@dataclass
class _Part:
    """A piece or group of a pattern: how often counts copy it, its size, and whether it can match nothing."""

    copies: int = 1
    ranges: int = 0
    optional: bool = False


def _is_portable(pieces: Sequence[re.Match[str]]) -> bool:
    """Return False for a repeat of a repeat or of an empty match, an empty class, or too large a pattern."""
    # Each open group is a list of alternatives, and each of those a list of parts.
    groups: list[list[list[_Part]]] = [[[]]]
    for before, piece in zip([None, *pieces], pieces, strict=False):
        parts = groups[-1][-1]
        if piece["atom"]:
            parts.append(_Part(ranges=len(ranges_matching(piece[0]))))
            if not parts[-1].ranges:
                return False
        elif piece["repeat"]:
            if not parts or parts[-1].optional or (before and before["repeat"]):
                return False
            counts = [int(count) for count in re.findall("[0-9]+", piece[0])]
            copies, optional = max([1, *counts]), piece[0][0] in "*?" or counts[:1] == [0]
            parts[-1] = _Part(parts[-1].copies * copies, parts[-1].ranges * copies, optional)
        elif piece[0] == "|":
            groups[-1].append([])
        elif piece[0] == ")":
            closed = _combine(groups.pop())
            groups[-1][-1].append(closed)
        else:
            groups.append([[]])
    whole = _combine(groups[0])
    return whole.copies <= _MOST_COPIES and whole.ranges <= _MOST_RANGES


def _combine(alternatives: Sequence[Sequence[_Part]]) -> _Part:
    parts = [part for alternative in alternatives for part in alternative]
    return _Part(
        max((part.copies for part in parts), default=1),
        sum(part.ranges for part in parts),
        any(all(part.optional for part in alternative) for alternative in alternatives),
    )
