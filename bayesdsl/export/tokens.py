"""Tokenising text and lists in SQL, and scoring the resulting bags of tokens.

Each distinct text is tokenised once and joined to the vocabulary. A feature adds these tables, whose names
start with a `prefix` of its own:

    prefix_texts(id, k)             each distinct text k
    prefix_elements(id, element)    the elements of each list, if the feature reads lists
    prefix_tokens, prefix_counts    the tokens and the n-gram counts of each text, if it reads text
    prefix_bags(id, w, amount)      how much each token or element w counts in each text
    prefix_words(k, c0, c1, ...)    each known token's log-likelihood in each class, added by the writer
    prefix(k, known, c0, c1, ...)   each text's share of known tokens, and its score in each class

The second half of the module translates a tokeniser's regular expression for the database.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bayesdsl.columns.spelling import to_string_series
from bayesdsl.columns.text import EMOJI_STYLES, TextReading, preprocess_text
from bayesdsl.errors import SpecError, quoted
from bayesdsl.export.dialects.base import Dialect
from bayesdsl.export.unicode import find_matching_ranges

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
_UNAMBIGUOUS = re.compile(rf"(?:{_ATOM})+(?:{_REPEAT})?")
# RE2 rejects nested counts whose product is over the first limit, and programs of about twice the second.
_MAX_COPIES, _MAX_RANGES = 1_000, 150_000

# How `write_element_bags` refers to one element of a list.
ELEMENT = "u.element"


def write_text_tables(sql: Dialect, feature: str, reading: TextReading, prefix: str, texts: str) -> list[str]:
    """Return the tables from `prefix_texts` to `prefix_bags`, which tokenise each text `k` of a query.

    `reading` says how to tokenise and count. `feature` is the feature's name, for error messages.
    """
    if not sql.has_regex:
        raise SpecError(
            f"{sql.name} cannot score the multinomial-text feature {quoted(feature)}: "
            "it has no regular expressions; use duckdb or postgres"
        )
    tokenising = reading.tokenising
    pattern = (
        "."
        if tokenising.tokenizer == "char" and not tokenising.emoji
        else _translate_regex(tokenising.regex, sql, unambiguous=tokenising.pattern is None)
    )
    if pattern is None:
        raise SpecError(
            f"{sql.name} cannot reproduce the 'pattern' of {quoted(feature)}; "
            r"use a built-in tokenizer or a simpler pattern, such as [a-z]+ or \b\w\w+\b"
        )
    text = sql.fold("k", case_sensitive=not tokenising.lowercase)
    if tokenising.emoji:
        text = f"regexp_replace({text}, {sql.string(str(_translate_regex(EMOJI_STYLES, sql)))}, '', 'g')"
    if tokenising.tokenizer == "char":
        spaces = sql.string(str(_translate_regex(r"\s+", sql)))
        text = f"trim(regexp_replace({text}, {spaces}, ' ', 'g'), ' ')"
    tokens = sql.tokenise(f"{prefix}_texts", text, pattern)
    dropped = ", ".join(
        map(sql.string, ["", *preprocess_text(to_string_series(tokenising.stop_words), tokenising)])
    )
    # An n-gram is a token and those that follow it. One that runs past the end of its text is NULL.
    runs = [
        ["w", *(f"lead(w, {ahead}) OVER (PARTITION BY id ORDER BY n)" for ahead in range(1, size))]
        for size in range(tokenising.ngrams[0], tokenising.ngrams[1] + 1)
    ]
    glue = f" || {sql.string(tokenising.joiner)} || "
    ngrams = [f"SELECT id, {glue.join(run)} AS w FROM {prefix}_tokens" for run in runs]
    norms = {
        "none": "1",
        "l1": "sum(n) OVER (PARTITION BY id)",
        "l2": "sqrt(sum(n * n) OVER (PARTITION BY id))",
    }
    return [
        _write_texts_table(prefix, texts),
        f"{prefix}_tokens AS (SELECT * FROM ({tokens}) AS m WHERE w NOT IN ({dropped}))",
        f"{prefix}_counts AS (SELECT id, w, "
        f"CAST({'1' if reading.binary else 'count(*)'} AS DOUBLE PRECISION) AS n "
        f"FROM ({' UNION ALL '.join(ngrams)}) AS g WHERE w IS NOT NULL GROUP BY id, w)",
        f"{prefix}_bags AS (SELECT id, w, n / {norms[reading.normalize]} AS amount FROM {prefix}_counts)",
    ]


def write_list_tables(sql: Dialect, feature: str, prefix: str, column: str, source_table: str) -> list[str]:
    """Return the tables `prefix_texts` and `prefix_elements` for a column whose type is a list."""
    if not sql.has_lists:
        raise SpecError(
            f"{sql.name} cannot score the multinomial feature {quoted(feature)}: it has no lists; "
            "give the feature a 'separator' and store text, or use duckdb or postgres"
        )
    text = sql.cast_text(column)
    lists = f"SELECT DISTINCT ON ({text}) {text} AS k, {column} AS list FROM {source_table} AS t"
    return [
        _write_texts_table(prefix, lists),
        f"{prefix}_elements AS (SELECT id, unnest(list) AS element FROM {prefix}_texts)",
    ]


def write_split_tables(sql: Dialect, prefix: str, texts: str, separator: str | None) -> list[str]:
    """Return the tables `prefix_texts` and `prefix_elements`, by splitting each text `k` of a query.

    Without a separator, each text is one element.
    """
    elements = f"{prefix}_elements AS (SELECT id, k AS element FROM {prefix}_texts)"
    if separator is not None:
        elements = sql.split(f"{prefix}_elements", f"{prefix}_texts", separator)
    return [_write_texts_table(prefix, texts), elements]


def write_gathered_bags(prefix: str, gathered: str, cells: str) -> list[str]:
    """Return the tables `prefix_texts` and `prefix_bags` for lists that are gathered from related rows.

    `gathered` is one of `Query.gathered`, and `cells` is the prefix of the tables that count the elements of
    each of its texts. A list's `id` serves as its text.
    """
    return [
        f"{prefix}_texts AS MATERIALIZED (SELECT DISTINCT id, id AS k FROM {gathered})",
        f"{prefix}_bags AS (SELECT g.id, b.w, sum(g.amount * b.amount) AS amount FROM {gathered} AS g "
        f"JOIN {cells}_texts AS d ON d.k = g.k JOIN {cells}_bags AS b ON b.id = d.id GROUP BY g.id, b.w)",
    ]


def write_element_bags(prefix: str, key: str, blank_test: str) -> str:
    """Return the table `prefix_bags`, which counts the elements of each list.

    `key` is the SQL for the key of an `ELEMENT`. `blank_test`, such as `IN ('', 'na')`, holds for the keys of
    missing elements, which are left out.
    """
    keyed = f"SELECT u.id, {key} AS w FROM {prefix}_elements AS u"
    return (
        f"{prefix}_bags AS (SELECT id, w, CAST(count(*) AS DOUBLE PRECISION) AS amount "
        f"FROM ({keyed}) AS g GROUP BY id, w HAVING NOT w {blank_test})"
    )


def _write_texts_table(prefix: str, texts: str) -> str:
    """Return the table `prefix_texts`, which gives an `id` to each row of a query of distinct texts `k`."""
    return f"{prefix}_texts AS MATERIALIZED (SELECT row_number() OVER () AS id, d.* FROM ({texts}) AS d)"


def write_bag_scores(prefix: str, classes: int) -> str:
    """Return the table `prefix`, which sums amount × log-likelihood over each text's tokens, by class."""
    sums = ", ".join(f"sum(b.amount * v.c{c}) AS c{c}" for c in range(classes))
    known = "sum(CASE WHEN v.k IS NULL THEN 0 ELSE b.amount END) / sum(b.amount) AS known"
    return (
        f"{prefix} AS (SELECT d.k, s.* FROM {prefix}_texts AS d JOIN (SELECT b.id, {known}, {sums} "
        f"FROM {prefix}_bags AS b LEFT JOIN {prefix}_words AS v ON v.k = b.w "
        "GROUP BY b.id) AS s ON s.id = d.id)"
    )


def _translate_regex(pattern: str, sql: Dialect, *, unambiguous: bool = False) -> str | None:
    """Return a pattern in the dialect's regex language, or None if it might fail or match differently there.

    Every character class is spelled out as ranges of code points, so that the database's Unicode tables do
    not matter. The caller sets `unambiguous` if it knows that the pattern's first match is its longest.
    """
    pattern = pattern.removeprefix("(?u)")
    if words := _WHOLE_WORDS.fullmatch(pattern):
        pattern = words[1]
    pieces = list(_PIECE.finditer(pattern))
    if "".join(piece[0] for piece in pieces) != pattern or not _is_portable(pieces):
        return None
    if sql.longest_match and not unambiguous and not _UNAMBIGUOUS.fullmatch(pattern):
        return None
    return "".join(
        sql.write_character_class(find_matching_ranges(piece[0])) if piece["atom"] else piece[0]
        for piece in pieces
    )


@dataclass
class _PatternPart:
    """What decides whether a piece or group of a regular expression is portable.

    Attributes:
        copies: The largest product of nested repeat counts in it.
        ranges: How many ranges of code points it has once its repeats are expanded.
        optional: Whether it can match the empty string.
    """

    copies: int = 1
    ranges: int = 0
    optional: bool = False


def _is_portable(pieces: Sequence[re.Match[str]]) -> bool:
    """Return whether every database accepts the pattern with these pieces and matches it alike.

    That rules out a repeat of a repeat or of an empty match, an empty class, and too large a pattern.
    """
    # Each open group is a list of alternatives, and each of those a list of parts.
    groups: list[list[list[_PatternPart]]] = [[[]]]
    for previous, piece in zip([None, *pieces], pieces, strict=False):
        parts = groups[-1][-1]
        if piece["atom"]:
            parts.append(_PatternPart(ranges=len(find_matching_ranges(piece[0]))))
            if not parts[-1].ranges:
                return False
        elif piece["repeat"]:
            if not parts or parts[-1].optional or (previous and previous["repeat"]):
                return False
            counts = [int(count) for count in re.findall("[0-9]+", piece[0])]
            copies, optional = max([1, *counts]), piece[0][0] in "*?" or counts[:1] == [0]
            parts[-1] = _PatternPart(parts[-1].copies * copies, parts[-1].ranges * copies, optional)
        elif piece[0] == "|":
            groups[-1].append([])
        elif piece[0] == ")":
            closed = _combine(groups.pop())
            groups[-1][-1].append(closed)
        else:
            groups.append([[]])
    pattern = _combine(groups[0])
    return pattern.copies <= _MAX_COPIES and pattern.ranges <= _MAX_RANGES


def _combine(alternatives: Sequence[Sequence[_PatternPart]]) -> _PatternPart:
    """Return the part for a whole group, given the parts of each of its alternatives."""
    parts = [part for alternative in alternatives for part in alternative]
    return _PatternPart(
        max((part.copies for part in parts), default=1),
        sum(part.ranges for part in parts),
        any(all(part.optional for part in alternative) for alternative in alternatives),
    )
