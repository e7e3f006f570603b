"""The term that scores a bag of tokens, for text and for lists."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import iadd
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints, Lexicon, tally
from bayesdsl.columns.base import Input
from bayesdsl.columns.spelling import as_text
from bayesdsl.columns.text import Bag, Documents, Text, bag_of, words_over
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.ranges import Range, margins
from bayesdsl.distributions.scorers import Fusable, Scorer, Weighted
from bayesdsl.distributions.sparse import (
    Entries,
    Table,
    blocks_of,
    counts_table,
    product,
    table_of,
)
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.statistics.counts import Counts, HashingLexicon
from bayesdsl.distributions.term import Typical
from bayesdsl.distributions.term_protocols import (
    Gathering,
    Items,
    Pieces,
    SumOfPieces,
    by_class_and_item,
    class_blocks,
)
from bayesdsl.errors import counted

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Amounts:
    """How much each word of a vocabulary counts in each document, and what share of it is known."""

    matrix: csr_array[np.float64]
    known: Floats

    @classmethod
    def all_known(cls, matrix: csr_array[np.float64]) -> Amounts:
        return cls(matrix, np.ones(matrix.shape[0]))

    def __getitem__(self, rows: Ints) -> Amounts:
        return Amounts(self.matrix[rows], self.known[rows])


@dataclass(frozen=True)
class Occurrences(SumOfPieces, Fusable):
    """What text, lists and columns of counts share. `counts` is what training saw of the vocabulary."""

    noun: ClassVar[str]

    counts: Counts
    table: Table

    @abstractmethod
    def bag_of(self, values: Any) -> Bag:
        """What each row holds, with known items spelled as in the vocabulary."""

    @property
    def vocabulary(self) -> pl.Series:
        return self.counts.items

    @cached_property
    def lexicon(self) -> Lexicon:
        return HashingLexicon(self.vocabulary)

    @cached_property
    def frequency(self) -> Floats:
        return self.counts.by_item(self.counts.occurrences)

    def encode(self, values: Any) -> Amounts:
        from scipy.sparse import csr_array

        bag = self.bag_of(values)
        word = self.lexicon.find(bag.tokens).take(bag.token)
        known = word >= 0
        starts = np.searchsorted(bag.document[known], np.arange(bag.size + 1))
        amount = np.ones(starts[-1]) if bag.amount is None else bag.amount[known]
        matrix: Any = csr_array((amount, word[known], starts), shape=(bag.size, len(self.vocabulary)))
        unknown = np.flatnonzero(~known)
        lost = np.bincount(
            bag.document[unknown], None if bag.amount is None else bag.amount[unknown], bag.size
        )
        kept = np.diff(starts) if bag.amount is None else matrix.sum(axis=1)
        return Amounts(matrix, kept / np.where(kept > 0, kept + lost, 1))

    def absent(self, values: Any, encoded: Amounts) -> Bools:
        absent = encoded.known == 0
        if absent.any():
            absent[absent] = values.take(np.flatnonzero(absent)).missing()
        return np.asarray(absent)

    def evidence(self, encoded: Amounts) -> Floats:
        return encoded.known

    def log_likelihoods(self, encoded: Amounts) -> Floats:
        return product(encoded.matrix, self.table)

    @classmethod
    def fused(cls, members: Sequence[Weighted], classes: int) -> Scorer:
        return _Products(members)

    def bounds_with_words(self, start: Any, words: pl.Series, most: int, against: int) -> Range | None:
        """A list gains one element for each word."""
        return self._with_more(start, most, against, once=False)

    def extreme_words(self, words: pl.Series, most: int, against: int) -> Sequence[Sequence[str]]:
        entries = self.lexicon.find(words)
        entries, sides = entries[entries >= 0], 2 * self.table.shape[1] + 1
        best, chosen = np.zeros((0, sides)), np.zeros((0, sides), np.intp)
        for place, logs in blocks_of(self.table, entries):
            own = margins(np.maximum(logs, -1e300), against)
            # For each rival, against each, and against all of them at once.
            best = np.vstack(
                [best, np.column_stack([own, -own, -np.delete(own, against, 1).max(1, initial=-np.inf)])]
            )
            chosen = np.vstack([chosen, entries[place, None].repeat(sides, axis=1)])
            order = np.argpartition(-best, min(most, len(best)) - 1, axis=0)[:most]
            best, chosen = (np.take_along_axis(kept, order, axis=0) for kept in (best, chosen))
        runs = [
            own[np.argsort(-gain)][: (gain > 0).sum()] for gain, own in zip(best.T, chosen.T, strict=True)
        ]
        return [self.vocabulary.gather(run).to_list() for run in runs if len(run)]

    def _with_more(self, start: Any, tokens: int, against: int, *, once: bool) -> Range:
        """With up to so many more tokens. If each counts only `once`, the best are all different."""
        encoded = self.encode(start)
        fixed, best = margins(self.log_likelihoods(encoded), against), self._best(tokens, against, encoded)
        if once:
            return Range(fixed + best.low.sum(axis=0), fixed + best.high.sum(axis=0))
        anew = self._best(1, against, encoded[np.arange(0)])
        return Range(fixed + tokens * anew.low, fixed + tokens * anew.high)

    def _best(self, tokens: int, against: int, besides: Amounts) -> Range:
        """So many of the lowest margins below 0 and of the highest above, as tokens by classes."""
        low = high = np.zeros((tokens, self.table.shape[1]))
        for _, logs in blocks_of(
            self.table, np.setdiff1d(np.arange(len(self.table)), besides.matrix.indices)
        ):
            own = margins(logs, against)
            low = np.partition(np.vstack([low, own]), tokens - 1, axis=0)[:tokens]
            high = np.partition(np.vstack([high, own]), -tokens, axis=0)[-tokens:]
        # Log-likelihoods of -inf leave NaN, which sorting hides but which must not pass for a bound.
        return Range(low + 0 * high, high)

    def encodes_like(self, other: Occurrences) -> bool:
        return self.vocabulary is other.vocabulary

    def parameters(self) -> Mapping[str, Any]:
        return next(self._parameters([np.arange(self.table.shape[1])]))

    def parameter_blocks(self) -> Iterator[Mapping[str, Any]]:
        return self._parameters(class_blocks(self.table))

    def _parameters(self, blocks: Sequence[Ints]) -> Iterator[Mapping[str, Any]]:
        entries = Entries(self.counts.item, self.counts.label, self.counts.count)
        counts = counts_table(len(self.table), self.table.shape[1], entries)
        logs = self._log_shares()
        order = self.vocabulary.arg_sort().to_numpy().astype(np.intp)
        for classes in blocks:
            yield by_class_and_item(self.noun, self.vocabulary, order, counts, logs, classes)

    def _log_shares(self) -> Table:
        return self.table

    def observed(self) -> Sequence[Observed]:
        tokens = np.bincount(self.counts.label, self.counts.occurrences, self.table.shape[1])
        return (Observed(tokens.astype(np.float64)),)

    def typical(self, share: Floats, draws: int) -> Typical:
        """Documents of one word."""
        from scipy.sparse import eye_array

        chance = self.counts.by_item(self.counts.count * share[self.counts.label])
        return Typical(
            Amounts.all_known(eye_array(len(chance), format="csr")), chance / (chance.sum() or 1.0)
        )

    def size(self) -> str:
        return counted(len(self.vocabulary), self.noun)

    def items(self) -> Items:
        item, count = self.counts.item, self.counts.count
        # Counts that were scaled by document length are brought back to the size of occurrences.
        count = count * (self.frequency[item] / self.counts.by_item(count)[item])
        entries = Entries(item, self.counts.label, count)
        return Items.plain(self.vocabulary, entries, self.table, float(self.counts.count.sum()))

    def piece_noun(self) -> str:
        return self.noun

    def pieces(self, values: Any) -> Pieces:
        """Each different token of each document."""
        bag = self.bag_of(values)
        width = max(1, len(bag.tokens))
        rank = bag.tokens.rank("ordinal").to_numpy().astype(np.intp) - 1
        pairs, (amount,) = tally(bag.document * width + rank[bag.token], bag.size * width, bag.amount)
        order = np.argsort(pairs)
        document, token = np.divmod(pairs[order], width)
        tokens = bag.tokens.sort()
        entry, amount = self.lexicon.find(tokens)[token], amount[order]
        evidence = (entry >= 0) * amount / np.bincount(document, amount)[document]
        return Pieces(document, tokens.gather(token), entry, amount, self.table, evidence)

    def landmarks(self, at: int, most: int) -> Sequence[Any]:
        return self.vocabulary.gather(np.argsort(-self.frequency)[:most]).to_list()


@dataclass(frozen=True)
class Tokens(Occurrences):
    """With `complement`, the table holds -ln θ of the other classes."""

    phrasing = (" has '", "'")
    noun = "token"

    reading: Text
    complement: bool

    def bag_of(self, values: Documents) -> Bag:
        return values.bag

    def unseen(self, values: Documents, encoded: Amounts) -> Bools:
        return np.asarray((encoded.known == 0) & ~self.absent(values, encoded))

    def bounds_with_words(self, start: Documents, words: pl.Series, most: int, against: int) -> Range | None:
        tokenising, (shortest, longest) = self.reading.tokenising, self.reading.tokenising.ngrams
        if tokenising.pattern is not None and (words.str.contains(r"\s").any() or not start.missing().all()):
            return None
        if tokenising.tokenizer == "char":
            each = int(words.str.len_chars().to_numpy().max(initial=0)) + 1
        else:
            alone = bag_of(words, replace(tokenising, ngrams=(1, 1)))
            each = int(np.bincount(alone.document).max(initial=1))
        tokens = most * each * (longest - shortest + 1)
        if self.reading.normalize == "none":
            return self._with_more(start, tokens, against, once=self.reading.binary)
        # The amounts have a sum, or a length, of at most 1.
        nothing = self.encode(start)[np.arange(0)]
        if self.reading.normalize == "l1":
            return self._best(1, against, nothing)
        best = self._best(tokens + len(start.bag.token), against, nothing)
        return Range(-np.linalg.norm(best.low, axis=0)[None], np.linalg.norm(best.high, axis=0)[None])

    def _log_shares(self) -> Table:
        return self.table * -1.0 if self.complement else self.table

    def piece_noun(self) -> str:
        return "character n-gram" if self.reading.tokenising.tokenizer == "char" else "word"

    def gathering(self, values: Documents) -> Gathering | None:
        if self.reading.tokenising.tokenizer != "char":
            return None
        return Gathering(*words_over(values.text, self.reading.tokenising))

    def in_words(self, cells: Sequence[pl.Series]) -> pl.Series:
        return as_text(cells[0])

    def expression(self, inputs: Sequence[Input]) -> tree.TermExpression:
        scores = tree.TokenSum(inputs[0], self.reading, self.vocabulary, self.table)
        return tree.TermExpression(scores, tree.KnownShare())


def smoothed_logs(counts: Counts, classes: int, smoothing: float) -> Table:
    """ln (count + a) / (the class's total + a × vocabulary), by item and class."""
    totals, words = np.bincount(counts.label, counts.count, classes), len(counts.items)
    each = np.where(totals > 0, smoothing, 1.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        denominator = np.log(totals + each * words)
        logs = np.log(counts.count + smoothing) - denominator[counts.label]
        absent = np.log(each) - denominator
    return table_of(words, np.zeros(words), absent, Entries(counts.item, counts.label, logs))


class _Products(Scorer):
    """One sparse product for each text. Its scores are never large enough to need `relative`."""

    def __init__(self, members: Sequence[Weighted]) -> None:
        self._members = members

    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        total = reduce(iadd, (self._product(member, encoded[member.at]) for member in self._members))
        for block in blocks:
            yield total[block]

    @staticmethod
    def _product(member: Weighted, encoded: Amounts) -> Floats:
        logs: Floats = member.term.log_likelihoods(encoded)
        if member.weight != 1:
            logs *= member.weight
        return logs


if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Stands in for a smoothing of 0 where a word that was set aside would otherwise rule a class out.
LEAST_SMOOTHING = 1e-3
_SET_ASIDE = 0.2
_LONGEST = 500


class SetAside(NamedTuple):
    kept: Counts
    documents: csr_array[np.float64]
    truth: Ints


def set_aside(counts: Counts, class_weight: Floats, draws: int) -> SetAside:
    """Set some of each count aside, and draw `draws` documents for each class from those words."""
    from scipy.sparse import csr_array

    random, classes, words = np.random.default_rng(0), len(class_weight), len(counts.items)
    # A fixed order makes the draws the same however the counts were put together.
    order = np.lexsort((counts.items.rank("ordinal").to_numpy()[counts.item], counts.label))
    word, label, count = counts.item[order], counts.label[order], counts.count[order]
    occurrences = np.clip(np.round(counts.occurrences[order]), 1, 1e15).astype(np.intp)
    aside = count * random.binomial(occurrences, _SET_ASIDE) / occurrences
    one_word = count.sum() / occurrences.sum()

    truth = np.arange(classes).repeat(draws)
    mass = np.bincount(label, aside, classes)
    length = np.bincount(label, count, classes) / one_word / np.where(class_weight > 0, class_weight, 1.0)
    sizes = random.poisson(np.where(mass > 0, np.minimum(length, _LONGEST), 0)[truth])
    owner = truth.repeat(sizes)
    points = (np.cumsum(mass) - mass)[owner] + mass[owner] * random.random(len(owner))
    drawn = word[np.minimum(np.searchsorted(np.cumsum(aside), points), len(word) - 1)]
    known = np.bincount(word, count - aside, words)[drawn] > 1e-9 * one_word
    documents = csr_array(
        (one_word * known, drawn, np.append(0, np.cumsum(sizes))), shape=(len(sizes), words)
    )
    return SetAside(Counts(counts.items, word, label, np.maximum(count - aside, 0)), documents, truth)
