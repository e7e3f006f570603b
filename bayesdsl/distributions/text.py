"""The multinomial-text distribution: multinomial or complement Naive Bayes over a bag of tokens.

This module has the options, the counting, the estimate and the settings that tuning tries. Tokenising is in
`columns.text`, and the fitted term is in `tokens`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.text import TextReading, TextValues, TokenizerOptions
from bayesdsl.distributions.feature import Conflict, Context, Feature
from bayesdsl.distributions.feature_mixins import OptionChanges, TuningRound
from bayesdsl.distributions.feature_protocols import (
    ColumnView,
    MultiView,
    Prunable,
    Pruning,
    Simulated,
    Simulation,
    Validated,
    refuse_large_table,
    round_counts,
)
from bayesdsl.distributions.options import ALLOW_EXPONENT, MinCount, Word
from bayesdsl.distributions.sparse import ClassTable, TableEntries, build_class_table
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.distributions.statistics.counts import Counts, is_hash
from bayesdsl.distributions.tokens import (
    MIN_SIMULATION_SMOOTHING,
    DocumentMatrix,
    TextTerm,
    estimate_log_probabilities,
    simulate_documents,
)
from bayesdsl.errors import DataError, listed, quoted

_NgramSize = Annotated[int, Field(ge=1, le=limits.NGRAM)]
# Tuning tries character n-grams only up to this many characters of text, as there are several for each.
_MAX_TUNED_CHARACTERS = 4_000_000


class MultinomialText(Feature, Validated, Prunable, Simulated, MultiView):
    """Text: P(token) = (count + a) / (tokens + a × vocabulary)."""

    statistic = Counts
    counting = ("tokenizer", "pattern", "emoji", "lowercase", "ngrams", "stop_words", "binary", "normalize")
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {
        "tokenizer": ["whitespace", "char"],
        "pattern": [r"\b\w\w+\b", r"[a-z]*", r"\w \w|\w"],
        "emoji": [True],
        "lowercase": [False],
        "ngrams": [[1, 2], [2, 3]],
        "stop_words": [["the", "A"]],
        "min_count": [2],
        "max_vocabulary": [1, 3],
        "binary": [True],
        "normalize": ["l1", "l2"],
        "complement": [True],
    }

    distribution: Literal["multinomial-text"] = "multinomial-text"
    missing: Literal["skip", "error"] = "skip"
    """Missing or empty text adds nothing (skip) or is refused (error)."""
    tokenizer: Literal["word", "whitespace", "char"] = "word"
    """Tokens are runs of word characters (word), runs between spaces (whitespace) or characters (char)."""
    pattern: Annotated[Word, Field(min_length=1)] | None = None
    """A Rust regular expression whose matches are the tokens."""
    emoji: bool = False
    """Count each emoji as a token of its own, whatever its skin tone."""
    lowercase: bool = True
    """Lower-case the text before tokenising."""
    ngrams: tuple[_NgramSize, _NgramSize] = (1, 1)
    """[shortest, longest] run of neighbouring tokens to count."""
    stop_words: tuple[Word, ...] = ()
    """Tokens to drop, before n-grams are formed."""
    min_count: MinCount = 1
    """Leave out tokens that training counted fewer times than this."""
    max_vocabulary: Annotated[int, Field(ge=1), ALLOW_EXPONENT] | None = None
    """Keep only this many of the commonest tokens."""
    binary: bool = False
    """Count a token once for each document that has it."""
    normalize: Literal["none", "l1", "l2"] = "none"
    """Divide a document's counts by their sum (l1) or their Euclidean length (l2)."""
    complement: bool = False
    """Score a class by how badly the text fits all the other classes (Rennie et al., 2003)."""

    def reading(self) -> TextReading:
        tokenising = TokenizerOptions(
            self.tokenizer, self.pattern, self.lowercase, self.ngrams, self.stop_words, self.emoji
        )
        return TextReading(tokenising, self.binary, self.normalize)

    def summarise(self, values: TextValues, rows: Rows) -> Counts:
        """Count each token by label. With `normalize`, the unscaled counts are kept too, for pruning."""
        bag = values.bag
        amount, unscaled = bag.amount, None if self.normalize == "none" else bag.occurrences
        if rows.weight is not None:
            weight = rows.weight[bag.document]
            amount = weight if amount is None else amount * weight
            unscaled = None if unscaled is None else unscaled * weight
        counts = Counts.from_entries(
            bag.tokens, bag.token, rows.label[bag.document], rows.groups, amount, unscaled
        )
        counts = counts.with_present_weight(values.missing(), rows)
        return counts.select_items(counts.sum_by_item(counts.count) > 0) if self.stop_words else counts

    def prune(self, items: pl.Series, totals: Floats, case_sensitive: bool) -> Pruning:
        """Mark the tokens below `min_count`, and then all but the `max_vocabulary` commonest."""
        pruned = round_counts(totals) < self.min_count if self.min_count > 1 else np.zeros(len(items), bool)
        if self.max_vocabulary is not None and np.count_nonzero(~pruned) > self.max_vocabulary:
            # A hash has no place in sorted order, so it loses a tie. Saving then changes no vocabulary.
            tokens = pl.DataFrame({"count": round_counts(totals), "hashed": is_hash(items), "token": items})
            kept = tokens.with_row_index().top_k(
                self.max_vocabulary, by=tokens.columns, reverse=[False, True, True]
            )
            pruned[:] = True
            pruned[kept["index"].to_numpy()] = False
        return Pruning(items, pruned)

    def compact_statistic(self, statistic: Counts) -> Counts:
        if self.min_count == 1 and self.max_vocabulary is None:
            return statistic
        totals = statistic.sum_by_item(statistic.occurrences)
        return statistic.select_items(~self.prune(statistic.items, totals, case_sensitive=True).pruned)

    def estimate(self, statistic: Counts, context: Context) -> TextTerm:
        return self._build_term(self.compact_statistic(statistic), context.classes, self.smoothing)

    def _build_term(self, counts: Counts, classes: int, smoothing: float) -> TextTerm:
        formula = _estimate_complement_weights if self.complement else estimate_log_probabilities
        with np.errstate(divide="ignore", invalid="ignore"):
            return TextTerm(counts, formula(counts, classes, smoothing), self.reading(), self.complement)

    def refuse_oversized(self, name: str, statistic: Counts, classes: int) -> None:
        if len(statistic.items) > limits.VOCABULARY:
            raise DataError(
                f"the feature {quoted(name)} is over the limit of {limits.VOCABULARY:,} different tokens; "
                "use shorter n-grams"
            )
        if len(statistic.items) * classes > limits.TABLE_CELLS:
            refuse_large_table(self, len(self.compact_statistic(statistic).items), classes)

    def warnings(self, name: str, statistic: Counts, case_sensitive: bool) -> Iterable[str]:
        if not self.compact_statistic(statistic).size:
            advice = "check its column and options"
            yield f"the feature {quoted(name)} has no tokens, so it adds nothing; {advice}"
        if self.stop_words and (unmatched := self.reading().tokenising.find_unmatched_stop_words()):
            advice = "list the parts that it cuts them into, or change 'tokenizer' or 'pattern'"
            yield f"in {quoted(name)}, the tokenizer never gives the stop words {listed(unmatched)}; {advice}"

    def simulate_held_out(self, statistic: Counts, class_weight: Floats, draws: int) -> Simulation | None:
        counts = self.compact_statistic(statistic)
        if not counts.size:
            return None
        kept, documents, truth = simulate_documents(counts, class_weight, draws)
        term = self._build_term(kept, len(class_weight), self.smoothing or MIN_SIMULATION_SMOOTHING)
        return Simulation(term, DocumentMatrix.all_known(documents), truth)

    def tuning_rounds(self) -> Sequence[TuningRound]:
        return [
            MultinomialText._propose_weightings,
            MultinomialText._propose_complement,
            MultinomialText._propose_smoothings,
        ]

    def _scale_smoothing(self, *factors: float) -> list[dict[str, Any]]:
        """Propose the smoothing times each factor, to two significant digits. 0 is scaled as 0.01."""
        return [{"smoothing": float(f"{(self.smoothing or 0.01) * factor:.2g}")} for factor in factors]

    def _propose_weightings(self, values: TextValues) -> Iterator[OptionChanges]:
        """Propose binary counts at a few smoothings, with and without L2 scaling and the complement."""
        for normalize, smoothings in (("l2", (0.001, 0.01, 0.1)), ("none", (0.03, 0.3))):
            for complement, smoothing in product((False, True), smoothings):
                changes = {"binary": True, "normalize": normalize, "smoothing": smoothing}
                unpinned = {option: value for option, value in changes.items() if option not in self.pin}
                yield unpinned | {"complement": complement}

    def views(self, values: TextValues) -> Sequence[ColumnView]:
        """Offer words beside characters, or pairs of words and characters beside words, or longer n-grams."""
        short = int(values.text.str.len_chars().cast(pl.Int64).sum()) <= _MAX_TUNED_CHARACTERS
        alternatives: list[tuple[str, str, OptionChanges]] = []
        if self.tokenizer == "char":
            alternatives.append(("words", "words", {"tokenizer": "word", "ngrams": (1, 1)}))
            if short and self.ngrams[1] < 4:
                alternatives.append(("runs", "longer runs of characters", {"ngrams": (self.ngrams[0], 4)}))
        else:
            if self.ngrams == (1, 1):
                alternatives.append(("pairs", "words and pairs of words", {"ngrams": (1, 2)}))
            if short and not self.stop_words:
                characters = {"tokenizer": "char", "pattern": None, "ngrams": (2, 5)}
                alternatives.append(("characters", "runs of characters", characters))
        rounds = [MultinomialText._propose_complement, MultinomialText._propose_smoothings]
        return [ColumnView(*alternative, rounds) for alternative in alternatives]

    def _propose_complement(self, values: TextValues) -> list[OptionChanges]:
        """Propose other smoothings, and switching `complement` with or without a change of smoothing."""
        flipped = {"complement": not self.complement}
        return [
            *self._scale_smoothing(0.3, 3),
            flipped,
            *(flipped | change for change in self._scale_smoothing(0.1, 10)),
        ]

    def _propose_smoothings(self, values: TextValues) -> Sequence[OptionChanges]:
        """Propose smoothings near the present one."""
        return self._scale_smoothing(0.3, 0.5, 2, 3)

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        if self.ngrams[0] > self.ngrams[1]:
            yield Conflict("ngrams", "'ngrams' is [shortest, longest]", f"write {list(self.ngrams[::-1])}")
        if self.complement and self.smoothing == 0:
            reason = "a word of one class alone would be infinite evidence"
            yield Conflict("smoothing", f"'complement' needs smoothing above 0: {reason}")
        if self.emoji and self.pattern is not None:
            yield Conflict("emoji", "'pattern' alone says what a token is", "keep one of them")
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


def _estimate_complement_weights(counts: Counts, classes: int, smoothing: float) -> ClassTable:
    """Return the weights of complement Naive Bayes, -ln θ, by token and class.

    With a the smoothing, θ is the token's share of the text of all the other classes:

        θ = (its count in other classes + a) / (all counts in other classes + a × vocabulary)
    """
    totals, overall = np.bincount(counts.label, counts.count, classes), counts.sum_by_item(counts.count)
    denominator = np.log(totals.sum() - totals + smoothing * len(counts.items))
    in_other_classes = overall[counts.item] - counts.count
    logs = denominator[counts.label] - np.log(in_other_classes + smoothing)
    entries = TableEntries(counts.item, counts.label, logs)
    return build_class_table(len(counts.items), -np.log(overall + smoothing), denominator, entries)
