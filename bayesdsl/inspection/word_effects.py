"""The words of a column of text, or the elements of a list, that move the model most.

A word's effect is the one that `effects` gives a level: the score of a cell that holds only that word, less
the mean of that over the other classes. It sums all the column's features, with their weights and smoothing.

A model that counts only character n-grams stores no words. They are pieced together from its telling n-grams,
by adding at each end the character that most often stands there in that class, until the word ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, cast

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.text import UNSPACED_SCRIPT
from bayesdsl.distributions.term_protocols import ItemCounts, SumOfPieces
from bayesdsl.inspection.importance import rank_indicators
from bayesdsl.inspection.steps import find_terms
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.table import Batch
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor
from bayesdsl.model.word_evidence import has_words

# For each word that is wanted, so many of a feature's words, or of its n-grams, are candidates.
_WORDS_PER_RESULT, _NGRAMS_PER_RESULT = 3, 40
# A pieced word is kept only if its characters are this likely to follow each other, all told.
_LEAST_CHANCE = 0.3
# An n-gram grows by at most this many characters at each end.
_MOST_GROWTH = 20
_SCORES_AT_ONCE = 1 << 21
# Smaller effects are rounding error.
_NEGLIGIBLE = 1e-9


def rank_words(fitted: FittedModel, column: str, top: int) -> pl.DataFrame:
    """Return the `top` words of a column for each `class`, with the `word` and its `effect`.

    They are chosen by effect × √count, so a rare word needs a far larger effect. The largest comes first.
    """
    factors = [term.factor for term in find_terms(fitted, column) if has_words(term.factor)]
    counting_words = [factor for factor in factors if not _counts_characters(factor)]
    found = [_list_candidates(fitted, factor, _WORDS_PER_RESULT * top) for factor in counting_words] or [
        _piece_words_together(fitted, factor, _NGRAMS_PER_RESULT * top) for factor in factors
    ]
    candidates = pl.concat(found).group_by("label", "word").agg(pl.col("count").max())
    blocks = candidates.iter_slices(max(1, _SCORES_AT_ONCE // len(fitted.classes)))
    effect = np.concatenate([np.zeros(0), *(_score_words(fitted, factors, block) for block in blocks)])
    best = (
        candidates.with_columns(effect=effect)
        .filter(pl.col("effect").is_not_nan(), pl.col("effect") > _NEGLIGIBLE)
        .sort("label", -pl.col("effect") * pl.col("count").sqrt(), "word")
        .group_by("label", maintain_order=True)
        .head(top)
        .sort("label", -pl.col("effect"), "word")
    )
    return best.select(fitted.classes.to_series("class").gather(best["label"]), "word", "effect")


def _counts_characters(factor: Factor) -> bool:
    """Tell whether a factor's pieces are too small to read, so that explanations assign them to words."""
    values = BatchReader((), False).read(factor.inputs[0], _make_batch(factor, pl.Series(["word"])))
    return cast("SumOfPieces", factor.term).assign_pieces_to_words(values) is not None


def _make_batch(factor: Factor, words: pl.Series) -> Batch:
    """Return a batch in which each cell of the factor's column holds one word."""
    source = factor.inputs[0]
    cells = (
        words.to_frame().select(pl.concat_list(pl.all())).to_series()
        if source.accepts.kind == "lists"
        else words
    )
    return Batch({source.column: cells}, range(len(words)))


def _score_words(fitted: FittedModel, factors: Sequence[Factor], candidates: pl.DataFrame) -> Floats:
    """Return the effect of each candidate's `word` on its class `label`."""
    reader, scores = (
        BatchReader((), fitted.spec.case_sensitive),
        np.zeros((len(candidates), len(fitted.classes))),
    )
    for factor in factors:
        source = replace(factor.inputs[0], refuse_missing=False, refuse_unseen=False)
        values = reader.read(source, _make_batch(factor, candidates["word"]))
        scores += factor.weight * factor.term.log_likelihoods(factor.term.encode(values))
    is_own = candidates["label"].to_numpy()[:, None] == np.arange(len(fitted.classes))
    others = np.where(is_own, 0.0, scores).sum(axis=1) / max(1, len(fitted.classes) - 1)
    with np.errstate(invalid="ignore"):
        return np.asarray(scores[is_own] - others)


def _list_candidates(fitted: FittedModel, factor: Factor, top: int) -> pl.DataFrame:
    """Return the class `label`, the text `word` and the `count` of a feature's most telling items."""
    ranked = rank_indicators(fitted, factor.name, top)
    index = {label: index for index, label in enumerate(fitted.classes.labels)}
    return ranked.select(
        pl.Series("label", [index[label] for label in ranked["class"]], pl.Int64), word="value", count="count"
    )


def _piece_words_together(fitted: FittedModel, factor: Factor, top: int) -> pl.DataFrame:
    """Return the words that a feature's `top` n-grams are likeliest to be in, as `_list_candidates` does.

    A `count` is then an estimate. As in reasons, single characters and the n-grams of a script without spaces
    stand for themselves.
    """
    seeds, ngrams = (
        _list_candidates(fitted, factor, top),
        _tabulate_ngrams(cast("SumOfPieces", factor.term).items()),
    )
    size = cast("int | None", ngrams["ngram"].str.len_chars().max()) or 0
    if size < 2:
        return seeds.filter(pl.col("word").str.strip_chars() != "")
    is_unspaced = pl.col("word").str.contains(UNSPACED_SCRIPT)
    longest = ngrams.filter(pl.col("ngram").str.len_chars() == size)
    grown = seeds.filter(~is_unspaced, pl.col("word").str.len_chars() == size).with_columns(chance=1.0)
    for end in ("right", "left"):
        grown = _grow(grown, longest, size, end)
    words = grown.select(
        "label", pl.col("word").str.extract_all(r"\w+"), count=pl.col("count") * pl.col("chance")
    )
    unspaced = seeds.filter(is_unspaced).with_columns(pl.col("word").str.strip_chars())
    return pl.concat([words.explode("word", empty_as_null=False), unspaced])


def _tabulate_ngrams(items: ItemCounts) -> pl.DataFrame:
    label = pl.Series(items.label, dtype=pl.Int64)
    return pl.DataFrame({"label": label, "ngram": items.names.gather(items.item), "count": items.count})


def _grow(
    texts: pl.DataFrame, ngrams: pl.DataFrame, size: int, end: Literal["left", "right"]
) -> pl.DataFrame:
    """Add characters to one end of each `word` until a word ends there, and drop those that grow too unsure.

    The chance of a character is the share, among the class's n-grams that continue the last `size` - 1
    characters, of those that continue with it. All that end a word count as one, and so does the text's end.
    """

    def take_outer(column: str, length: int) -> pl.Expr:
        return pl.col(column).str.tail(length) if end == "right" else pl.col(column).str.head(length)

    inner = pl.col("ngram").str.head(-1) if end == "right" else pl.col("ngram").str.tail(-1)
    keys = ["label", "context"]
    continued = ngrams.select(
        "label", "count", context=inner, next=take_outer("ngram", 1).str.replace(r"\W", " ")
    )
    # A context that is reached more often than it is continued stands at the end of that many texts.
    reached = ngrams.select("label", "count", context=take_outer("ngram", size - 1), next=pl.lit(" "))
    at_end = (
        pl.concat([reached, continued.with_columns(-pl.col("count"), next=pl.lit(" "))])
        .group_by(*keys, "next")
        .agg(pl.col("count").sum().clip(0))
    )
    likeliest = (
        pl.concat([continued, at_end.select(continued.columns)])
        .group_by(*keys, "next")
        .agg(pl.col("count").sum().round_sig_figs(9))
        .with_columns(share=(pl.col("count") / pl.col("count").sum().over(keys)).fill_nan(0))
        .sort("share", "next", descending=[True, False])
        .unique(keys, keep="first")
        .drop("count")
    )
    finished, has_ended = [], take_outer("word", 1).str.contains(r"\W")
    longer = pl.col("word") + pl.col("next") if end == "right" else pl.col("next") + pl.col("word")
    for _ in range(_MOST_GROWTH):
        finished.append(texts.filter(has_ended))
        texts = (
            texts.filter(~has_ended)
            .with_columns(context=take_outer("word", size - 1))
            .join(likeliest, keys)
            .select("label", longer.alias("word"), "count", pl.col("chance") * pl.col("share"))
            .filter(pl.col("chance") >= _LEAST_CHANCE)
        )
        if texts.is_empty():
            break
    return pl.concat(finished)
