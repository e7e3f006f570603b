"""Free text, as a bag of words or characters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl import limits
from bayesdsl.arrays import Floats
from bayesdsl.families.base import WHOLE, Conflict, Context, Feature, Word
from bayesdsl.inputs.readings import Text
from bayesdsl.inputs.tokens import Bag
from bayesdsl.stats.counts import Counts
from bayesdsl.stats.statistic import Rows
from bayesdsl.terms.term import Tokens

_Size = Annotated[int, Field(ge=1, le=limits.NGRAM)]


class MultinomialText(Feature):
    """Text: P(token) = (count + a) / (tokens + a × vocabulary)."""

    statistic = Counts
    counting = (*("tokenizer", "pattern", "lowercase", "ngrams", "stop_words", "binary", "normalize"),)

    distribution: Literal["multinomial-text"] = "multinomial-text"
    missing: Literal["skip", "error"] = "skip"
    """Missing or empty text adds nothing (skip) or is refused (error)."""
    tokenizer: Literal["word", "whitespace", "char"] = "word"
    """Tokens are runs of word characters (word), runs between spaces (whitespace) or characters (char)."""
    pattern: Annotated[Word, Field(min_length=1)] | None = None
    """A Rust regular expression whose matches are the tokens."""
    lowercase: bool = True
    """Lower-case the text before tokenising."""
    ngrams: tuple[_Size, _Size] = (1, 1)
    """[shortest, longest] run of neighbouring tokens to count."""
    stop_words: tuple[Word, ...] = ()
    """Tokens to drop, before n-grams are formed."""
    min_count: Annotated[int, Field(ge=1, le=10**15), WHOLE] = 1
    """Leave out tokens that training counted fewer times than this."""
    max_vocabulary: Annotated[int, Field(ge=1), WHOLE] | None = None
    """Keep only this many of the commonest tokens."""
    binary: bool = False
    """Count a token once for each document that has it."""
    normalize: Literal["none", "l1", "l2"] = "none"
    """Divide a document's counts by their sum (l1) or their Euclidean length (l2)."""
    complement: bool = False
    """Score a class by how badly the text fits all the other classes (Rennie et al., 2003)."""

    def reading(self) -> Text:
        return Text(**{option: getattr(self, option) for option in self.counting})

    def summarise(self, values: Bag, rows: Rows) -> Counts:
        amount, unscaled = values.amount, values.occurrences if self.normalize != "none" else None
        if rows.weight is not None:
            weight = rows.weight[values.document]
            amount = weight if amount is None else amount * weight
            unscaled = None if unscaled is None else unscaled * weight
        label = rows.label[values.document]
        counts = Counts.added(values.tokens, values.token, label, rows.groups, amount, unscaled)
        return counts.only(counts.by_item(counts.count) > 0) if self.stop_words else counts

    def compacted(self, statistic: Counts) -> Counts:
        most = self.max_vocabulary or len(statistic.items)
        if self.min_count == 1 and most >= len(statistic.items):
            return statistic
        # Rounding keeps the order in which fractional weights were added from deciding a tie.
        frequency = pl.Series(statistic.by_item(statistic.occurrences)).round_sig_figs(12)
        words = pl.DataFrame({"frequency": frequency, "word": statistic.items}).with_row_index()
        if self.min_count > 1:
            words = words.filter(pl.col("frequency") >= self.min_count)
        if len(words) > most:
            words = words.top_k(most, by=["frequency", "word"], reverse=[False, True])
        kept = np.zeros(len(frequency), bool)
        kept[words["index"].to_numpy()] = True
        return statistic.only(kept)

    def estimate(self, statistic: Counts, context: Context) -> Tokens:
        counts = self.compacted(statistic)
        with np.errstate(divide="ignore", invalid="ignore"):
            table = (_complement if self.complement else _multinomial)(
                counts, context.classes, self.smoothing
            )
        cells = (counts.item, counts.label, counts.count)
        return Tokens(counts.items, counts.by_item(counts.occurrences), cells, table, self.complement)

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        if self.ngrams[0] > self.ngrams[1]:
            yield Conflict("ngrams", "'ngrams' is [shortest, longest]", f"write {list(self.ngrams[::-1])}")
        if self.complement and self.smoothing == 0:
            reason = "a word of one class alone would be infinite evidence"
            yield Conflict("smoothing", f"'complement' needs smoothing above 0: {reason}")
        if self.pattern is None:
            return
        if self.tokenizer != "word":
            yield Conflict(
                "pattern", f"'pattern' replaces the {self.tokenizer} tokenizer", "keep one of them"
            )
        try:
            pl.Series([""]).str.extract_all(self.pattern)
        except pl.exceptions.PolarsError as error:
            lines = str(error).splitlines()
            reason = next((line for line in lines if line.startswith("error: ")), lines[0])
            yield Conflict(
                "pattern", "'pattern' does not compile as a Rust regex", reason.removeprefix("error: ")
            )


# Most cells of either table have a count of 0, so they are filled first and the rest written over.
def _multinomial(counts: Counts, classes: int, smoothing: float) -> Floats:
    totals = np.bincount(counts.label, counts.count, classes)
    each = np.where(totals > 0, smoothing, 1.0)
    denominator = np.log(totals + each * len(counts.items))
    table = np.empty((len(counts.items), classes))
    table[:] = np.log(each) - denominator
    table[counts.item, counts.label] = np.log(counts.count + smoothing) - denominator[counts.label]
    return table


def _complement(counts: Counts, classes: int, smoothing: float) -> Floats:
    totals, overall = np.bincount(counts.label, counts.count, classes), counts.by_item(counts.count)
    denominator = np.log(totals.sum() - totals + smoothing * len(counts.items))
    table: Floats = denominator - np.log(overall + smoothing)[:, None]
    elsewhere = overall[counts.item] - counts.count
    table[counts.item, counts.label] = denominator[counts.label] - np.log(elsewhere + smoothing)
    return table
