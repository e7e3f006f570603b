"""Folds for a table that may not fit in memory.

Rows are dealt to blocks within fixed windows, so a split depends on the seed and on the order of the
rows, but not on the file format.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Ints
from bayesdsl._utils.parallel import in_order
from bayesdsl.columns.base import text_columns
from bayesdsl.columns.spelling import keys_of
from bayesdsl.distributions.sparse import CELLS_PER_PAIR
from bayesdsl.errors import DataError
from bayesdsl.evaluation.splits import Split, Splitting
from bayesdsl.io.column_reader import Reader
from bayesdsl.io.sources import Table
from bayesdsl.io.table import BATCH_ROWS, Batch, Beside
from bayesdsl.model.labels import Labelled, check_classes, labelled, unaliased
from bayesdsl.model.summary import Summary
from bayesdsl.model.training import (
    counting_invalid_values,
    reader_for,
    summary_of,
    total_of,
    training_columns,
)
from bayesdsl.spec.definition import Spec, inputs_of

# Changing this would change every seeded split of a larger table.
_WINDOW = 1 << 17
# Roughly what a fold's model costs: for a count, beside its share of a table, and for a feature.
_NUMBERS_PER_COUNT, _NUMBERS_PER_FEATURE = 12, 2_000


@dataclass(frozen=True)
class Dealer:
    """Goes through a table's labelled rows, as often as asked. `more` is read beside the spec's columns."""

    spec: Spec
    table: Table
    splitting: Splitting
    more: Beside

    @cached_property
    def _beside(self) -> Beside:
        return self.more._replace(inputs=(*self.more.inputs, *self.splitting.inputs))

    @cached_property
    def reader(self) -> Reader:
        return reader_for(self.spec, self.table)

    def keys(self) -> Iterator[pl.Series]:
        """What the splitting reads of each labelled row."""

        def read(batch: Batch) -> pl.Series:
            return self.splitting.keys(self.reader, labelled(self.spec, self.reader, batch).batch)

        with counting_invalid_values(partial(self._batches, "Checking"), lambda own: [partial(read, own)]):
            yield from map(read, self._batches("Splitting"))

    def dealt(self, split: Split, most_rows: int, doing: str) -> Iterator[tuple[Labelled, Ints]]:
        """The labelled rows in pieces, with the block of each row."""
        spec, texts = self.spec, text_columns(inputs_of(self.spec))
        start, seen = 0, set[str]()
        for window in _windows(self._batches(doing)):
            pieces = [
                labelled(spec, self.reader, own) for batch in window for own in batch.pieces(most_rows, texts)
            ]
            seen.update(*(piece.spellings for piece in pieces))
            check_classes(spec, seen)
            keys = pl.concat([self.splitting.keys(self.reader, piece.batch) for piece in pieces])
            blocks = split.deal(_classes(spec, pieces), keys, start)
            start += len(blocks)
            ends = np.cumsum([len(piece.batch) for piece in pieces])
            yield from zip(pieces, np.split(blocks, ends[:-1]), strict=True)

    def _batches(self, doing: str) -> Iterator[Batch]:
        return self.table.batches(self._beside.added_to(training_columns(self.spec)), doing)


def _classes(spec: Spec, pieces: Sequence[Labelled]) -> Ints:
    """A number for the class of each row of the pieces."""
    keys = [keys_of(unaliased(spec, piece.spellings), spec.case_sensitive) for piece in pieces]
    rank = {key: at for at, key in enumerate(sorted(set().union(*keys)))}
    pairs = zip(pieces, keys, strict=True)
    return np.concatenate([np.array([rank[k] for k in own], np.intp)[piece.label] for piece, own in pairs])


def _windows(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    window: list[Batch] = []
    room = _WINDOW
    for batch in batches:
        while len(batch) > room:
            yield [*window, batch.slice(0, room)]
            window, batch, room = [], batch.slice(room, len(batch)), _WINDOW
        window.append(batch)
        if not (room := room - len(batch)):
            yield window
            window, room = [], _WINDOW
    if window:
        yield window


@dataclass(frozen=True)
class Pairs:
    """Labels that are each paired with a fold, so that one pass counts for every fold.

    A Summary carries a pair as the name "fold label".
    """

    names: tuple[str, ...]

    @classmethod
    def of(cls, label: Ints, spellings: Sequence[str], fold: Ints, folds: int) -> tuple[Ints, Pairs]:
        """A code for each row, and the pairs that the codes index."""
        pair = label * folds + fold
        occurs = np.bincount(pair) > 0
        names = tuple(f"{at % folds} {spellings[at // folds]}" for at in np.flatnonzero(occurs).tolist())
        return (np.cumsum(occurs) - 1)[pair], cls(names)

    @cached_property
    def folds(self) -> list[int]:
        return [int(name.partition(" ")[0]) for name in self.names]

    @cached_property
    def labels(self) -> list[str]:
        return [name.partition(" ")[2] for name in self.names]

    def leaving_out(self, withheld: Collection[int], labels: Sequence[str]) -> Ints:
        """For `Statistic.total`: each pair's place among `labels`, or -1 if its fold is withheld."""
        place = {label: at for at, label in enumerate(labels)}
        pairs = zip(self.folds, self.labels, strict=True)
        return np.array([-1 if fold in withheld else place[label] for fold, label in pairs], np.intp)


def by_fold(dealer: Dealer, split: Split) -> Summary:
    """One Summary whose labels are `Pairs`."""
    spec, reader = dealer.spec, dealer.reader

    def work(piece: tuple[Labelled, Ints]) -> Summary:
        rows, fold = piece
        code, pairs = Pairs.of(rows.label, rows.spellings, fold, split.blocks)
        return summary_of(spec, reader, replace(rows, label=code, spellings=pairs.names))

    return total_of(spec, in_order(work, dealer.dealt(split, BATCH_ROWS, "Counting")))


def leaving_out_each(paired: Summary, choices: Iterable[Collection[int]]) -> Iterator[Summary]:
    """For each choice of folds to withhold, the ordinary Summary of all the others."""
    pairs = Pairs(paired.labels)
    labels = sorted(set(pairs.labels))
    label, own = pairs.leaving_out((), labels), np.array(pairs.folds, np.intp)
    for withheld in choices:
        kept = ~np.isin(own, list(withheld))
        occurs = np.bincount(label[kept], minlength=len(labels)) > 0
        codes = np.where(kept, (np.cumsum(occurs) - 1)[label], -1)
        yield paired.relabelled(codes, list(compress(labels, occurs)))


def refuse_many_folds(spec: Spec, paired: Summary, whole: Summary, folds: int) -> None:
    """Refuse before the model of any fold is built, since all of them are held at once."""
    per_count = _NUMBERS_PER_COUNT + min(len(whole.labels), CELLS_PER_PAIR)
    each = whole.size * per_count + len(whole.statistics) * _NUMBERS_PER_FEATURE + paired.size // 4
    if spec.costs is not None:
        each += len(whole.labels) ** 2
    if folds > (most := max(limits.FEW_FOLDS, limits.FOLD_NUMBERS // max(each, 1))):
        raise DataError(
            f"the models of {folds:,} folds would hold about {folds * each:,} numbers, over the limit of "
            f"{limits.FOLD_NUMBERS:,}; use at most {most:,} folds"
        )
