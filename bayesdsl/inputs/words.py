"""Character n-grams, shared out among the words that they lie in."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools, Ints
from bayesdsl.inputs.tokens import Bag, Tokenising, bag_of, ngram_spans

# A longer run of characters is no word if it is the whole text, nor is one in a script that has no spaces.
_LONGEST_WORD = 30
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"


def distinct_by_row(row: Ints, names: pl.Series, name: Ints) -> tuple[Ints, pl.Series, Ints]:
    """The different pairs of a row and `names[name]`, sorted by both, and the place of each given pair."""
    rank, width = names.rank("dense").to_numpy().astype(np.intp), len(names) + 1
    _, first, place = np.unique(row * width + rank[name], return_index=True, return_inverse=True)
    return row[first], names.gather(name[first]), place


def words_over(text: pl.Series, options: Tokenising) -> tuple[Ints, pl.Series, Any]:
    """The different words of each row, and their shares of its different n-grams, as words by n-grams.

    An n-gram is shared by its characters that are not spaces. Outside any word, it stands for itself.
    """
    from scipy.sparse import csr_array

    characters, grams = bag_of(text, replace(options, ngrams=(1, 1))), bag_of(text, options)
    is_space = (characters.tokens == " ").to_numpy()[characters.token]
    run, runs = _runs(characters, is_space)
    row_of_run = characters.document[np.diff(run, prepend=-1) != 0]
    long = (runs.str.len_chars() > _LONGEST_WORD).to_numpy()
    is_word = ~(long & (np.bincount(row_of_run)[row_of_run] == 1)) & ~runs.str.contains(_UNSPACED).to_numpy()
    runs = (runs.str.head(_LONGEST_WORD) + "...").zip_with(pl.Series(long), runs)
    start, size = ngram_spans(characters.document, options)
    # One entry for each character of each n-gram. A lone space counts for the word before it.
    gram = np.arange(len(start)).repeat(size)
    character = np.arange(len(gram)) + (start - np.cumsum(size) + size).repeat(size)
    counts = ~is_space[character] | (np.bincount(gram, ~is_space[character]) == 0)[gram]
    gram, within = gram[counts], run[character[counts]]
    name = np.where(is_word[within], within, len(runs) + grams.token[gram])
    row, names, word = distinct_by_row(grams.document[gram], pl.concat([runs, grams.tokens.alias("")]), name)
    pieces, _, piece = distinct_by_row(grams.document, grams.tokens, grams.token)
    share = 1 / (np.bincount(gram)[gram] * np.bincount(piece)[piece[gram]])
    return row, names, csr_array((share, (word, piece[gram])), shape=(len(row), len(pieces)))


def _runs(characters: Bag, is_space: Bools) -> tuple[Ints, pl.Series]:
    """The run between spaces that each character is in or follows, and each without punctuation around it."""
    starts = np.diff(characters.document, prepend=-1) != 0
    starts[1:] |= is_space[:-1]
    run = np.cumsum(starts) - 1
    frame = pl.DataFrame({"run": run, "character": characters.tokens.gather(characters.token)})
    whole = pl.col("character").str.join("").str.strip_chars()
    runs = frame.group_by("run", maintain_order=True).agg(whole)["character"].alias("")
    bare = runs.str.replace_all(r"^\p{P}+|\p{P}+$", "")
    return run, bare.zip_with(bare != "", runs)
