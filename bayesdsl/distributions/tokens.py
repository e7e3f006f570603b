"""The fitted terms of the multinomial model, which score a bag of tokens.

A row's log-likelihood is the sum over its tokens of amount × ln P(token | class). For a table, that is the
product of a sparse `DocumentMatrix` and a table of tokens by classes. Tokens outside the vocabulary add
nothing. `BagTerm` does this for text, lists and columns of counts, and `TextTerm` is its form for text.

A margin, in the methods that serve proofs, is a class's log-likelihood less that of the class `against`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import iadd
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints, StringIndex, sum_by_key
from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.spelling import as_text
from bayesdsl.columns.text import (
    TextReading,
    TextValues,
    TokenBag,
    share_ngrams_among_words,
    tokenise_documents,
)
from bayesdsl.distributions.ranges import Range, compute_margins
from bayesdsl.distributions.scorers import Fusable, Scorer, ScorerEntry
from bayesdsl.distributions.sparse import (
    ClassTable,
    TableEntries,
    build_class_table,
    build_count_table,
    iter_dense_blocks,
    multiply_by_table,
)
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.statistics.counts import Counts, HashingLexicon
from bayesdsl.distributions.term import Typical
from bayesdsl.distributions.term_protocols import (
    ItemCounts,
    Pieces,
    SumOfPieces,
    WordAssignment,
    build_item_parameters,
    split_classes_into_blocks,
)
from bayesdsl.errors import counted

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from bayesdsl.distributions import expression_tree as tree

# Up to this many entries times classes, NumPy adds up a product in about a millisecond.
_MAX_SMALL_PRODUCT = 100_000
# Replaces a smoothing of 0 in a simulation, where a held-out token would otherwise rule a class out.
MIN_SIMULATION_SMOOTHING = 1e-3
# The chance that a simulation holds out each occurrence of a token.
_HELD_OUT_SHARE = 0.2
# Simulated documents have at most this many tokens on average.
_MAX_MEAN_LENGTH = 500


@dataclass(frozen=True)
class BagTerm(SumOfPieces, Fusable):
    """The base of the terms for text, lists and columns of counts.

    `counts` has the training counts of the vocabulary, and `table` has what one occurrence of each token adds
    to each class's log-likelihood, as tokens by classes.
    """

    # What a reader calls one entry of the vocabulary.
    noun: ClassVar[str]

    counts: Counts
    table: ClassTable

    @abstractmethod
    def to_bag(self, values: Any) -> TokenBag:
        """Return the tokens of each row, with the known ones spelled as in the vocabulary."""

    @property
    def vocabulary(self) -> pl.Series:
        return self.counts.items

    @cached_property
    def lexicon(self) -> StringIndex:
        """Finds each token's position in the vocabulary, which is -1 for an unknown token."""
        return HashingLexicon(self.vocabulary)

    @cached_property
    def frequency(self) -> Floats:
        """How often training saw each token over all classes, before any scaling by document length."""
        return self.counts.sum_by_item(self.counts.occurrences)

    def encode(self, values: Any) -> DocumentMatrix:
        bag = self.to_bag(values)
        word = self.lexicon.find(bag.tokens).take(bag.token)
        known = word >= 0
        document = bag.document[known]
        starts = np.searchsorted(document, np.arange(bag.size + 1))
        amount = np.ones(starts[-1]) if bag.amount is None else bag.amount[known]
        unknown = np.flatnonzero(~known)
        unknown_amount = np.bincount(
            bag.document[unknown], None if bag.amount is None else bag.amount[unknown], bag.size
        )
        known_amount = np.diff(starts) if bag.amount is None else np.bincount(document, amount, bag.size)
        share = known_amount / np.where(known_amount > 0, known_amount + unknown_amount, 1)
        return DocumentMatrix(amount, word[known], starts, len(self.vocabulary), share)

    def missing_from_encoded(self, values: Any, encoded: DocumentMatrix) -> Bools:
        """Tell which rows are missing. Only a row without known tokens can be, so only those are examined."""
        absent = encoded.known == 0
        if absent.any():
            absent[absent] = values.take(np.flatnonzero(absent)).missing()
        return np.asarray(absent)

    def evidence(self, encoded: DocumentMatrix) -> Floats:
        return encoded.known

    def log_likelihoods(self, encoded: DocumentMatrix) -> Floats:
        return encoded.multiply(self.table)

    @classmethod
    def build_scorer(cls, members: Sequence[ScorerEntry], classes: int) -> Scorer:
        return _BagScorer(members)

    def bounds_with_words(self, start: Any, words: pl.Series, most: int, against: int) -> Range | None:
        """Bound the margins of a list that gains up to `most` elements, one for each added word."""
        return self._bound_with_more_tokens(start, most, against, distinct=False)

    def find_extreme_words(self, words: pl.Series, most: int, against: int) -> Sequence[Sequence[str]]:
        entries = self.lexicon.find(words)
        entries, directions = entries[entries >= 0], 2 * self.table.shape[1] + 1
        best, chosen = np.zeros((0, directions)), np.zeros((0, directions), np.intp)
        for block, logs in iter_dense_blocks(self.table, entries):
            token_margins = compute_margins(np.maximum(logs, -1e300), against)
            # The directions are: toward each class, away from each, and away from all rivals at once.
            from_all = -np.delete(token_margins, against, 1).max(1, initial=-np.inf)
            best = np.vstack([best, np.column_stack([token_margins, -token_margins, from_all])])
            chosen = np.vstack([chosen, entries[block, None].repeat(directions, axis=1)])
            order = np.argpartition(-best, min(most, len(best)) - 1, axis=0)[:most]
            best, chosen = (np.take_along_axis(kept, order, axis=0) for kept in (best, chosen))
        runs = [
            run[np.argsort(-gain)][: (gain > 0).sum()] for gain, run in zip(best.T, chosen.T, strict=True)
        ]
        return [self.vocabulary.gather(run).to_list() for run in runs if len(run)]

    def _bound_with_more_tokens(self, start: Any, tokens: int, against: int, *, distinct: bool) -> Range:
        """Bound the margins of the row `start` once up to `tokens` tokens are added to it.

        With `distinct`, a token counts only once in a row, so the added ones must all be new. Otherwise the
        strongest token may be repeated.
        """
        encoded = self.encode(start)
        fixed, extremes = (
            compute_margins(self.log_likelihoods(encoded), against),
            self._find_extreme_margins(tokens, against, encoded),
        )
        if distinct:
            return Range(fixed + extremes.low.sum(axis=0), fixed + extremes.high.sum(axis=0))
        single = self._find_extreme_margins(1, against, encoded[np.arange(0)])
        return Range(fixed + tokens * single.low, fixed + tokens * single.high)

    def _find_extreme_margins(self, tokens: int, against: int, excluded: DocumentMatrix) -> Range:
        """Return the `tokens` lowest and highest margins of single tokens, each as tokens by classes.

        Both are padded with 0, since a token need not be added. Tokens that occur in `excluded` are left out.
        """
        low = high = np.zeros((tokens, self.table.shape[1]))
        for _, logs in iter_dense_blocks(
            self.table, np.setdiff1d(np.arange(len(self.table)), excluded.matrix.indices)
        ):
            token_margins = compute_margins(logs, against)
            low = np.partition(np.vstack([low, token_margins]), tokens - 1, axis=0)[:tokens]
            high = np.partition(np.vstack([high, token_margins]), -tokens, axis=0)[-tokens:]
        # Log-likelihoods of -inf leave NaN, which sorting hides but which must not pass for a bound.
        return Range(low + 0 * high, high)

    def encodes_like(self, other: BagTerm) -> bool:
        return self.vocabulary is other.vocabulary

    def parameters(self) -> Mapping[str, Any]:
        return next(self._list_parameters([np.arange(self.table.shape[1])]))

    def parameter_blocks(self) -> Iterator[Mapping[str, Any]]:
        return self._list_parameters(split_classes_into_blocks(self.table))

    def _list_parameters(self, blocks: Sequence[Ints]) -> Iterator[Mapping[str, Any]]:
        """Yield the columns of `parameters` for each block of class numbers."""
        entries = TableEntries(self.counts.item, self.counts.label, self.counts.count)
        counts = build_count_table(len(self.table), self.table.shape[1], entries)
        logs = self._log_probabilities()
        order = self.vocabulary.arg_sort().to_numpy().astype(np.intp)
        for classes in blocks:
            yield build_item_parameters(self.noun, self.vocabulary, order, counts, logs, classes)

    def _log_probabilities(self) -> ClassTable:
        """Return the logarithm of the probability that `parameters` reports, by token and class."""
        return self.table

    def observed(self) -> Sequence[Observed]:
        tokens = np.bincount(self.counts.label, self.counts.occurrences, self.table.shape[1])
        return (Observed(tokens.astype(np.float64)),)

    def typical(self, share: Floats, draws: int) -> Typical:
        """Return a document of one token for each token, with its probability over all classes."""
        from scipy.sparse import eye_array

        chance = self.counts.sum_by_item(self.counts.count * share[self.counts.label])
        return Typical(
            DocumentMatrix.all_known(eye_array(len(chance), format="csr")), chance / (chance.sum() or 1.0)
        )

    def size(self) -> str:
        return counted(len(self.vocabulary), self.noun)

    def items(self) -> ItemCounts:
        item, count = self.counts.item, self.counts.count
        # Counts that were scaled by document length are brought back to the size of occurrences.
        count = count * (self.frequency[item] / self.counts.sum_by_item(count)[item])
        entries = TableEntries(item, self.counts.label, count)
        return ItemCounts.without_parents(
            self.vocabulary, entries, self.table, float(self.counts.count.sum())
        )

    def piece_noun(self) -> str:
        return self.noun

    def pieces(self, values: Any) -> Pieces:
        """Return a piece for each distinct token of each document, with its total amount there."""
        bag = self.to_bag(values)
        width = max(1, len(bag.tokens))
        rank = bag.tokens.rank("ordinal").to_numpy().astype(np.intp) - 1
        pairs, (amount,) = sum_by_key(bag.document * width + rank[bag.token], bag.size * width, bag.amount)
        order = np.argsort(pairs)
        document, token = np.divmod(pairs[order], width)
        tokens = bag.tokens.sort()
        entry, amount = self.lexicon.find(tokens)[token], amount[order]
        evidence = (entry >= 0) * amount / np.bincount(document, amount)[document]
        return Pieces(document, tokens.gather(token), entry, amount, self.table, evidence)

    def landmarks(self, column: int, most: int) -> Sequence[Any]:
        """Return the commonest tokens."""
        return self.vocabulary.gather(np.argsort(-self.frequency)[:most]).to_list()


@dataclass(frozen=True)
class TextTerm(BagTerm):
    """The fitted term of a text feature. `reading` is how its text is tokenised and normalised.

    With `complement`, the table holds -ln θ, where θ is the token's probability in all the other classes.
    """

    phrasing = (" has '", "'")
    noun = "token"

    reading: TextReading
    complement: bool

    def to_bag(self, values: TextValues) -> TokenBag:
        return values.bag

    def unseen(self, values: TextValues, encoded: DocumentMatrix) -> Bools:
        return np.asarray((encoded.known == 0) & ~self.missing_from_encoded(values, encoded))

    def bounds_with_words(self, start: TextValues, words: pl.Series, most: int, against: int) -> Range | None:
        """Bound the margins of a text that gains up to `most` words, from how many tokens they can add.

        Return None if a custom pattern could match across words, since that number is then unknown.
        """
        tokenising, (shortest, longest) = self.reading.tokenising, self.reading.tokenising.ngrams
        if tokenising.pattern is not None and (words.str.contains(r"\s").any() or not start.missing().all()):
            return None
        if tokenising.tokenizer == "char":
            tokens_per_word = int(words.str.len_chars().to_numpy().max(initial=0)) + 1
        else:
            word_tokens = tokenise_documents(words, replace(tokenising, ngrams=(1, 1)))
            tokens_per_word = int(np.bincount(word_tokens.document).max(initial=1))
        tokens = most * tokens_per_word * (longest - shortest + 1)
        if self.reading.normalize == "none":
            return self._bound_with_more_tokens(start, tokens, against, distinct=self.reading.binary)
        # Normalised amounts have a sum (l1) or a Euclidean length (l2) of at most 1.
        no_documents = self.encode(start)[np.arange(0)]
        if self.reading.normalize == "l1":
            return self._find_extreme_margins(1, against, no_documents)
        extremes = self._find_extreme_margins(tokens + len(start.bag.token), against, no_documents)
        return Range(-np.linalg.norm(extremes.low, axis=0)[None], np.linalg.norm(extremes.high, axis=0)[None])

    def _log_probabilities(self) -> ClassTable:
        return self.table * -1.0 if self.complement else self.table

    def piece_noun(self) -> str:
        return "character n-gram" if self.reading.tokenising.tokenizer == "char" else "word"

    def assign_pieces_to_words(self, values: TextValues) -> WordAssignment | None:
        if self.reading.tokenising.tokenizer != "char":
            return None
        return WordAssignment(*share_ngrams_among_words(values.text, self.reading.tokenising))

    def in_words(self, cells: Sequence[pl.Series]) -> pl.Series:
        return as_text(cells[0])

    def expression(self, inputs: Sequence[ColumnInput]) -> tree.TermExpression:
        from bayesdsl.distributions import expression_tree as tree

        scores = tree.TokenSum(inputs[0], self.reading, self.vocabulary, self.table)
        return tree.TermExpression(scores, tree.KnownShare())


@dataclass(frozen=True)
class DocumentMatrix:
    """Encoded documents, as a matrix of documents by vocabulary in compressed sparse rows.

    Attributes:
        amount: For each entry, the amount of its token in its document.
        token: For each entry, the index of its token in the vocabulary.
        starts: Where each document's entries start, and then the number of entries.
        vocabulary_size: The number of columns.
        known: The share of each document's total amount that is in the vocabulary, or 0 if it is empty.
    """

    amount: Floats
    token: Ints
    starts: Ints
    vocabulary_size: int
    known: Floats

    @classmethod
    def of(cls, matrix: Any, known: Floats) -> DocumentMatrix:
        """Wrap a SciPy CSR matrix."""
        return cls(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1], known)

    @classmethod
    def all_known(cls, matrix: csr_array[np.float64]) -> DocumentMatrix:
        """Wrap a matrix of documents that have no tokens outside the vocabulary."""
        return cls.of(matrix, np.ones(matrix.shape[0]))

    @cached_property
    def matrix(self) -> csr_array[np.float64]:
        """The same entries as a SciPy matrix."""
        from scipy.sparse import csr_array

        return csr_array(
            (self.amount, self.token, self.starts), shape=(len(self.known), self.vocabulary_size)
        )

    def multiply(self, table: ClassTable) -> Floats:
        """Return matrix @ table. A small product is added up by NumPy, which saves importing SciPy."""
        documents, classes = len(self.known), table.shape[1]
        if len(self.token) * classes > _MAX_SMALL_PRODUCT:
            return multiply_by_table(self.matrix, table)
        parts = self.amount[:, None] * table.take(self.token.astype(np.intp), axis=0)
        cells = np.arange(documents).repeat(np.diff(self.starts))[:, None] * classes + np.arange(classes)
        sums = np.bincount(cells.ravel(), parts.ravel(), documents * classes)
        return sums.astype(np.float64, copy=False).reshape(documents, classes)

    def __getitem__(self, rows: Ints) -> DocumentMatrix:
        return self.of(self.matrix[rows], self.known[rows])


class _BagScorer(Scorer):
    """Scores bags of tokens with one sparse product for each term.

    It ignores `relative`, since these scores are never large enough to round the other terms away.
    """

    def __init__(self, members: Sequence[ScorerEntry]) -> None:
        self._members = members

    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        total = reduce(iadd, (self._score_member(member, encoded[member.index]) for member in self._members))
        for block in blocks:
            yield total[block]

    @staticmethod
    def _score_member(member: ScorerEntry, encoded: DocumentMatrix) -> Floats:
        logs: Floats = member.term.log_likelihoods(encoded)
        if member.weight != 1:
            logs *= member.weight
        return logs


def estimate_log_probabilities(counts: Counts, classes: int, smoothing: float) -> ClassTable:
    """Return ln P(token | class) by token and class, with additive smoothing a.

        P(token | class) = (count + a) / (the class's total + a × vocabulary)

    A class without counts gets the uniform distribution, even if a is 0.
    """
    totals, vocabulary_size = np.bincount(counts.label, counts.count, classes), len(counts.items)
    class_smoothing = np.where(totals > 0, smoothing, 1.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        denominator = np.log(totals + class_smoothing * vocabulary_size)
        logs = np.log(counts.count + smoothing) - denominator[counts.label]
        zero_count_logs = np.log(class_smoothing) - denominator
    return build_class_table(
        vocabulary_size,
        np.zeros(vocabulary_size),
        zero_count_logs,
        TableEntries(counts.item, counts.label, logs),
    )


def simulate_documents(counts: Counts, class_weight: Floats, draws: int) -> HeldOutDocuments:
    """Hold out a random part of each count, and draw `draws` documents for each class from that part.

    A term that is estimated from the kept counts meets these documents as it would new ones. Their lengths
    are Poisson, with the class's mean length in training. `class_weight` has each class's training weight.
    """
    from scipy.sparse import csr_array

    random, classes, vocabulary_size = np.random.default_rng(0), len(class_weight), len(counts.items)
    # A fixed order makes the draws the same however the counts were put together.
    order = np.lexsort((counts.items.rank("ordinal").to_numpy()[counts.item], counts.label))
    word, label, count = counts.item[order], counts.label[order], counts.count[order]
    occurrences = np.clip(np.round(counts.occurrences[order]), 1, 1e15).astype(np.intp)
    held_out = count * random.binomial(occurrences, _HELD_OUT_SHARE) / occurrences
    # What one occurrence counts for on average, which is not 1 once documents are normalised.
    unit_amount = count.sum() / occurrences.sum()

    truth = np.arange(classes).repeat(draws)
    held_out_total = np.bincount(label, held_out, classes)
    mean_length = (
        np.bincount(label, count, classes) / unit_amount / np.where(class_weight > 0, class_weight, 1.0)
    )
    sizes = random.poisson(np.where(held_out_total > 0, np.minimum(mean_length, _MAX_MEAN_LENGTH), 0)[truth])
    # Draw each token by inverting the cumulative held-out counts, within its class's stretch of them.
    token_class = truth.repeat(sizes)
    points = (np.cumsum(held_out_total) - held_out_total)[token_class] + held_out_total[
        token_class
    ] * random.random(len(token_class))
    drawn = word[np.minimum(np.searchsorted(np.cumsum(held_out), points), len(word) - 1)]
    # A token that was held out entirely is unseen, and adds nothing.
    known = np.bincount(word, count - held_out, vocabulary_size)[drawn] > 1e-9 * unit_amount
    documents = csr_array(
        (unit_amount * known, drawn, np.append(0, np.cumsum(sizes))), shape=(len(sizes), vocabulary_size)
    )
    return HeldOutDocuments(
        Counts(counts.items, word, label, np.maximum(count - held_out, 0)), documents, truth
    )


class HeldOutDocuments(NamedTuple):
    """The counts `kept` for training, and `documents` of the classes `truth` drawn from the other counts."""

    kept: Counts
    documents: csr_array[np.float64]
    truth: Ints
