"""What a query must be told of Unicode to normalise and lower-case text as Polars does.

A database has older Unicode tables than Polars or, like SQLite, none. The facts here are taken from Polars.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import islice, permutations

import numpy as np
import polars as pl

from bayesdsl.columns.spelling import strings

SIGMAS = frozenset("σς")
# A capital sigma is final if a cased letter comes before it and none after, skipping ignorable characters.
IGNORABLE, CASED = r"\p{Case_Ignorable}", r"[\p{Cased}--\p{Case_Ignorable}]"
NEITHER = r"[^\p{Cased}\p{Case_Ignorable}]"
# The oldest tables that a supported database may have, for lower-casing and for normalising.
_NEW_FOR_CASE, _NEW_FOR_NFC = r"\P{Age=10.0}", r"\P{Age=13.0}"
# A letter with its marks. The spellings of one with more marks than this are too many to list.
_CLUSTER, MOST_MARKS = r"\P{M}\p{M}*|\p{M}+", 6

Ranges = Sequence[tuple[int, int]]


class TooManyMarksError(Exception):
    """A letter has more than MOST_MARKS combining marks."""


@cache
def _every_character() -> pl.Series:
    points = np.r_[0:0xD800, 0xE000:0x110000].astype("<u4")
    return pl.Series([points.tobytes().decode("utf-32-le")]).str.split("").explode(empty_as_null=False)


def matching(characters: Iterable[str], atom: str) -> str:
    """Return those of the characters that a regular expression matches, in sorted order."""
    found = strings(sorted(set(characters)))
    return "".join(found.filter(found.str.contains(atom)))


@lru_cache(maxsize=64)
def ranges_matching(atom: str) -> Ranges:
    """Return the ranges of code points that a regular expression of one character matches."""
    characters = _every_character()
    return ranges_of(characters.filter(characters.str.contains(atom)).str.join("").item())


def ranges_of(characters: str) -> Ranges:
    """Return these characters as ranges of code points, each with its first and its last."""
    if not characters:
        return []
    points = np.unique(np.frombuffer(characters.encode("utf-32-le"), "<u4")).astype(np.intp)
    breaks = np.flatnonzero(np.diff(points) > 1)
    return list(zip(points[np.r_[0, breaks + 1]].tolist(), points[np.r_[breaks, -1]].tolist(), strict=True))


@cache
def _foldings() -> pl.DataFrame:
    """Return each `character` that lower-casing or NFD changes, with its `lower`, `nfd` and `folded` form."""
    character = pl.col("character")
    assigned = _every_character().filter(_every_character().str.contains(r"[^\p{Cn}\p{Co}]"))
    return (
        assigned.to_frame("character")
        .with_columns(lower=character.str.to_lowercase(), nfd=character.str.normalize("NFD"))
        .with_columns(folded=pl.col("nfd").str.to_lowercase())
        .filter(character != pl.col("folded"))
    )


@cache
def recent_capitals() -> Mapping[str, str]:
    """Return the lower case of each capital that a database may be too old to know."""
    capitals = _foldings().filter(pl.col("character") != pl.col("lower"))
    recent = (pl.col("character") + pl.col("lower")).str.contains(_NEW_FOR_CASE)
    return dict(capitals.filter(recent).select("character", "lower").rows())


@cache
def recent_combining() -> frozenset[str]:
    """Return the characters that NFC reorders or composes, and that a database may be too old to know."""
    marks = strings(_marks())
    # U+0345 has the highest combining class, so a mark of any other class is moved before it.
    reordered = marks.filter(("\u0345" + marks).str.normalize("NFD").str.ends_with("\u0345"))
    composed = _foldings().filter(pl.col("character") != pl.col("nfd"))
    parts = (composed["character"] + composed["nfd"]).str.join("").item()
    return frozenset(matching([*reordered, *parts], _NEW_FOR_NFC))


def respellings(keys: Iterable[str], case_sensitive: bool) -> dict[str, str]:
    """Return the other ways to write each letter of these keys with its marks, and the key of each way.

    Replacing the longest of these at each place in a cell, and lower-casing ASCII, gives the cell's key
    whenever that is one of `keys`. A capital sigma is left out, because its key depends on its neighbours.
    """
    clusters = strings(keys).str.extract_all(_CLUSTER).explode(empty_as_null=False).unique()
    if not case_sensitive:
        clusters = clusters.str.strip_chars_start("".join(SIGMAS))
    clusters = clusters.filter(clusters != "").str.normalize("NFD")
    if (clusters.str.count_matches(r"\p{M}") > MOST_MARKS).any():
        raise TooManyMarksError
    orders = pl.DataFrame(
        [(cluster, order) for cluster in clusters for order in _orders(cluster)],
        {"cluster": pl.String, "order": pl.String},
        orient="row",
    ).filter(pl.col("order").str.normalize("NFD") == pl.col("cluster").str.normalize("NFD"))
    characters = _characters_by_form(case_sensitive)
    ways = strings(sorted({way for order in orders["order"] for way in _spellings(order, characters)}))
    found = ways.str.normalize("NFC")
    found = found if case_sensitive else found.str.to_lowercase()
    return {
        way: key
        for way, key in zip(ways, found, strict=True)
        if len(way) > 1 or (way != key and not way.isascii())
    }


def _orders(cluster: str) -> Iterator[str]:
    """Yield a decomposed letter with its marks in each order, whether or not that means the same."""
    yield cluster
    if len(cluster) > 2 or cluster[0] in _marks():
        letter = "".join(part for part in cluster if part not in _marks())
        for marks in islice(permutations(cluster[len(letter) :]), 1, None):
            yield letter + "".join(marks)


@cache
def _marks() -> frozenset[str]:
    return frozenset(_every_character().filter(_every_character().str.contains(r"\p{M}")))


@cache
def _characters_by_form(case_sensitive: bool) -> Mapping[str, Sequence[str]]:
    """Return the other characters that each decomposed, and perhaps lower-cased, text can be written as."""
    characters = defaultdict(list)
    for character, form in _foldings().select("character", "nfd" if case_sensitive else "folded").rows():
        if character != form:
            characters[form].append(character)
    return dict(characters)


def _spellings(text: str, characters: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Yield each sequence of characters whose forms, one after another, make up the text."""
    if not text:
        yield ""
    for size in range(1, len(text) + 1):
        for first in [*characters.get(text[:size], ()), *(text[0] if size == 1 else ())]:
            yield from (first + rest for rest in _spellings(text[size:], characters))
