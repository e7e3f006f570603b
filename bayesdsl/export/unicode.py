"""The facts of Unicode that a query needs in order to normalise and lower-case text as Polars does.

A database has older Unicode tables than Polars or, like SQLite, none. The facts here are taken from Polars.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import islice, permutations

import numpy as np
import polars as pl

from bayesdsl.columns.spelling import to_string_series

SIGMAS = frozenset("σς")
# A capital sigma is final if a cased letter comes before it and none after, skipping ignorable characters.
IGNORABLE, CASED = r"\p{Case_Ignorable}", r"[\p{Cased}--\p{Case_Ignorable}]"
NEITHER = r"[^\p{Cased}\p{Case_Ignorable}]"
# Characters newer than the oldest tables that a supported database may have, for lower-casing and for NFC.
_NEW_FOR_CASE, _NEW_FOR_NFC = r"\P{Age=10.0}", r"\P{Age=13.0}"
# A letter with its marks. The spellings of one with more marks than this are too many to list.
_CLUSTER, MAX_MARKS = r"\P{M}\p{M}*|\p{M}+", 6

Ranges = Sequence[tuple[int, int]]


class TooManyMarksError(Exception):
    """A letter has more than `MAX_MARKS` combining marks."""


@cache
def _list_all_characters() -> pl.Series:
    """Return every code point but the surrogates, each as a string of one character."""
    points = np.r_[0:0xD800, 0xE000:0x110000].astype("<u4")
    return pl.Series([points.tobytes().decode("utf-32-le")]).str.split("").explode(empty_as_null=False)


def filter_characters(characters: Iterable[str], atom: str) -> str:
    """Return those of the characters that a regular expression matches, in sorted order."""
    found = to_string_series(sorted(set(characters)))
    return "".join(found.filter(found.str.contains(atom)))


@lru_cache(maxsize=64)
def find_matching_ranges(atom: str) -> Ranges:
    """Return the ranges of code points that a regular expression of one character matches."""
    characters = _list_all_characters()
    return group_into_ranges(characters.filter(characters.str.contains(atom)).str.join("").item())


def group_into_ranges(characters: str) -> Ranges:
    """Return these characters as ranges of code points, each with its first and its last."""
    if not characters:
        return []
    points = np.unique(np.frombuffer(characters.encode("utf-32-le"), "<u4")).astype(np.intp)
    breaks = np.flatnonzero(np.diff(points) > 1)
    return list(zip(points[np.r_[0, breaks + 1]].tolist(), points[np.r_[breaks, -1]].tolist(), strict=True))


@cache
def _tabulate_foldings() -> pl.DataFrame:
    """Return each `character` that lower-casing or NFD changes, with its `lower`, `nfd` and `folded` form.

    The folded form is the lower case of the NFD form.
    """
    character = pl.col("character")
    assigned = _list_all_characters().filter(_list_all_characters().str.contains(r"[^\p{Cn}\p{Co}]"))
    return (
        assigned.to_frame("character")
        .with_columns(lower=character.str.to_lowercase(), nfd=character.str.normalize("NFD"))
        .with_columns(folded=pl.col("nfd").str.to_lowercase())
        .filter(character != pl.col("folded"))
    )


@cache
def find_capitals() -> Mapping[str, str]:
    """Return the lower case of each capital."""
    capitals = _tabulate_foldings().filter(pl.col("character") != pl.col("lower"))
    return dict(capitals.select("character", "lower").rows())


@cache
def find_recent_capitals() -> Mapping[str, str]:
    """Return the lower case of each capital that a database may be too old to know."""
    pairs = to_string_series(capital + small for capital, small in find_capitals().items())
    return {pair[0]: pair[1:] for pair in pairs.filter(pairs.str.contains(_NEW_FOR_CASE))}


@cache
def find_recent_combining() -> frozenset[str]:
    """Return the characters that NFC reorders or composes, and that a database may be too old to know."""
    composed = _tabulate_foldings().filter(pl.col("character") != pl.col("nfd"))
    parts = (composed["character"] + composed["nfd"]).str.join("").item()
    return frozenset(filter_characters(_find_reordered_marks() + parts, _NEW_FOR_NFC))


@cache
def find_unstable_characters() -> tuple[str, str]:
    """Return the characters that NFC may replace or join to the one before, and the marks that it sorts.

    A text is in NFC if it has none of the first, and no two of the second side by side.
    """
    table = _tabulate_foldings()
    is_replaced = table["character"].str.normalize("NFC") != table["character"]
    joining = table.filter(~is_replaced)["nfd"].str.slice(1)
    return "".join([*table.filter(is_replaced)["character"], *joining]), _find_reordered_marks()


def _find_reordered_marks() -> str:
    """Return the marks that normalisation sorts by their combining classes."""
    marks = to_string_series(_list_marks())
    # U+0345 has the highest combining class, so a mark of any other class is moved before it.
    return "".join(marks.filter(("\u0345" + marks).str.normalize("NFD").str.ends_with("\u0345")))


def find_respellings(keys: Iterable[str], case_sensitive: bool) -> dict[str, str]:
    """Return the other spellings of each letter of these keys with its marks, and the key of each spelling.

    Replacing the longest of these at each place in a cell, and lower-casing ASCII, gives the cell's key
    whenever that is one of `keys`. A capital sigma is left out, because its key depends on its neighbours.
    TooManyMarksError is raised if a letter has too many spellings to list.
    """
    clusters = to_string_series(keys).str.extract_all(_CLUSTER).explode(empty_as_null=False).unique()
    if not case_sensitive:
        clusters = clusters.str.strip_chars_start("".join(SIGMAS))
    clusters = clusters.filter(clusters != "").str.normalize("NFD")
    if (clusters.str.count_matches(r"\p{M}") > MAX_MARKS).any():
        raise TooManyMarksError
    orders = pl.DataFrame(
        [(cluster, order) for cluster in clusters for order in _permute_marks(cluster)],
        {"cluster": pl.String, "order": pl.String},
        orient="row",
    ).filter(pl.col("order").str.normalize("NFD") == pl.col("cluster").str.normalize("NFD"))
    characters = _group_by_form(case_sensitive)
    spellings = to_string_series(
        sorted(
            {spelling for order in orders["order"] for spelling in _enumerate_spellings(order, characters)}
        )
    )
    folded = spellings.str.normalize("NFC")
    folded = folded if case_sensitive else folded.str.to_lowercase()
    return {
        spelling: key
        for spelling, key in zip(spellings, folded, strict=True)
        if len(spelling) > 1 or (spelling != key and not spelling.isascii())
    }


def _permute_marks(cluster: str) -> Iterator[str]:
    """Yield a decomposed letter with its marks in each order, whether or not that means the same."""
    yield cluster
    if len(cluster) > 2 or cluster[0] in _list_marks():
        letter = "".join(part for part in cluster if part not in _list_marks())
        for marks in islice(permutations(cluster[len(letter) :]), 1, None):
            yield letter + "".join(marks)


@cache
def _list_marks() -> frozenset[str]:
    """Return every combining mark."""
    return frozenset(_list_all_characters().filter(_list_all_characters().str.contains(r"\p{M}")))


@cache
def _group_by_form(case_sensitive: bool) -> Mapping[str, Sequence[str]]:
    """Return the other characters that each decomposed, and perhaps lower-cased, text can be written as."""
    characters = defaultdict(list)
    for character, form in (
        _tabulate_foldings().select("character", "nfd" if case_sensitive else "folded").rows()
    ):
        if character != form:
            characters[form].append(character)
    return dict(characters)


def _enumerate_spellings(text: str, characters: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Yield each sequence of characters whose forms, one after another, make up the text.

    `characters` has, for each decomposed form, the other characters that have that form.
    """
    if not text:
        yield ""
    for size in range(1, len(text) + 1):
        for first in [*characters.get(text[:size], ()), *(text[0] if size == 1 else ())]:
            yield from (first + rest for rest in _enumerate_spellings(text[size:], characters))
