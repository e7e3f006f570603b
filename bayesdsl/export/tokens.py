"""Tokenising text and lists in SQL, and the tables that score their tokens.

Each different text is tokenised once and joined to the vocabulary.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bayesdsl.columns.spelling import strings
from bayesdsl.columns.text import EMOJI_STYLES, Text, prepared
from bayesdsl.errors import SpecError, quoted
from bayesdsl.export.dialects.base import Dialect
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


# An element, in the table `name`_elements.
ELEMENT = "u.element"


def listed_tables(sql: Dialect, feature: str, name: str, column: str, source: str) -> list[str]:
    """Tables that end in `name`_elements(id, element), from a column of lists."""
    if not sql.has_lists:
        raise SpecError(
            f"{sql.name} cannot score the multinomial feature {quoted(feature)}: it has no lists; "
            "give the feature a 'separator' and store text, or use duckdb or postgres"
        )
    text = sql.text(column)
    lists = f"SELECT DISTINCT ON ({text}) {text} AS k, {column} AS list FROM {source} AS t"
    return [
        numbered(name, lists),
        f"{name}_elements AS (SELECT id, unnest(list) AS element FROM {name}_texts)",
    ]


def separated_tables(sql: Dialect, name: str, texts: str, separator: str) -> list[str]:
    """The same from a query of texts `k`."""
    return [numbered(name, texts), sql.split(f"{name}_elements", f"{name}_texts", separator)]


def element_bags(name: str, key: str, blank: str) -> str:
    """The table `name`_bags. `key` is that of an ELEMENT, and `blank` tests for a missing one."""
    keyed = f"SELECT u.id, {key} AS w FROM {name}_elements AS u"
    return (
        f"{name}_bags AS (SELECT id, w, CAST(count(*) AS DOUBLE PRECISION) AS amount "
        f"FROM ({keyed}) AS g GROUP BY id, w HAVING NOT w {blank})"
    )


def numbered(name: str, cells: str) -> str:
    """The table `name`_texts: an `id` for each row of a query of different cells `k`."""
    return f"{name}_texts AS MATERIALIZED (SELECT row_number() OVER () AS id, d.* FROM ({cells}) AS d)"


def scored_bags(name: str, classes: int) -> str:
    """The table `name`(k, known, c0, c1, ...), from `name`_bags(id, w, amount) and `name`_words."""
    sums = ", ".join(f"sum(b.amount * v.c{c}) AS c{c}" for c in range(classes))
    known = "sum(CASE WHEN v.k IS NULL THEN 0 ELSE b.amount END) / sum(b.amount) AS known"
    return (
        f"{name} AS (SELECT d.k, s.* FROM {name}_texts AS d JOIN (SELECT b.id, {known}, {sums} "
        f"FROM {name}_bags AS b LEFT JOIN {name}_words AS v ON v.k = b.w GROUP BY b.id) AS s ON s.id = d.id)"
    )


def text_tables(sql: Dialect, feature: str, reading: Text, name: str, texts: str) -> list[str]:
    """Tables that end in `name`_bags(id, w, amount), from a query of texts `k`."""
    if not sql.has_regex:
        raise SpecError(
            f"{sql.name} cannot score the multinomial-text feature {quoted(feature)}: "
            "it has no regular expressions; use duckdb or postgres"
        )
    cutting = reading.tokenising
    pattern = (
        "."
        if cutting.tokenizer == "char" and not cutting.emoji
        else translated(cutting.regex, sql, unambiguous=cutting.pattern is None)
    )
    if pattern is None:
        raise SpecError(
            f"{sql.name} cannot reproduce the 'pattern' of {quoted(feature)}; "
            r"use a built-in tokenizer or a simpler pattern, such as [a-z]+ or \b\w\w+\b"
        )
    text = sql.fold("k", case_sensitive=not cutting.lowercase)
    if cutting.emoji:
        text = f"regexp_replace({text}, {sql.string(str(translated(EMOJI_STYLES, sql)))}, '', 'g')"
    if cutting.tokenizer == "char":
        spaces = sql.string(str(translated(r"\s+", sql)))
        text = f"trim(regexp_replace({text}, {spaces}, ' ', 'g'), ' ')"
    tokens = sql.tokens(f"{name}_texts", text, pattern)
    dropped = ", ".join(map(sql.string, ["", *prepared(strings(cutting.stop_words), cutting)]))
    runs = [
        ["w", *(f"lead(w, {ahead}) OVER (PARTITION BY id ORDER BY n)" for ahead in range(1, size))]
        for size in range(cutting.ngrams[0], cutting.ngrams[1] + 1)
    ]
    glue = f" || {sql.string(cutting.joiner)} || "
    grams = [f"SELECT id, {glue.join(run)} AS w FROM {name}_tokens" for run in runs]
    length = {
        "none": "1",
        "l1": "sum(n) OVER (PARTITION BY id)",
        "l2": "sqrt(sum(n * n) OVER (PARTITION BY id))",
    }
    return [
        numbered(name, texts),
        f"{name}_tokens AS (SELECT * FROM ({tokens}) AS m WHERE w NOT IN ({dropped}))",
        f"{name}_counts AS (SELECT id, w, "
        f"CAST({'1' if reading.binary else 'count(*)'} AS DOUBLE PRECISION) AS n "
        f"FROM ({' UNION ALL '.join(grams)}) AS g WHERE w IS NOT NULL GROUP BY id, w)",
        f"{name}_bags AS (SELECT id, w, n / {length[reading.normalize]} AS amount FROM {name}_counts)",
    ]
