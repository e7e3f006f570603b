"""Counting every fold of a table in one pass, without holding the table in memory.

Each row's label is paired with its block (see `splits`), and training counts those pairs as if they were
classes. The statistics of a fold's model are then a sum over the pairs of the blocks that it may learn from.

Rows are assigned to blocks within fixed windows, so a split depends on the seed and on the order of the rows,
but not on the file format.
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
from bayesdsl._utils.parallel import map_in_threads
from bayesdsl.columns.base import sum_text_column_costs
from bayesdsl.columns.spelling import to_spelling_keys
from bayesdsl.distributions.sparse import CELLS_PER_PAIR
from bayesdsl.errors import DataError
from bayesdsl.evaluation.splits import Split, Splitter
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.sources import Table
from bayesdsl.io.table import BATCH_ROWS, Batch, ExtraColumns
from bayesdsl.model.labels import LabelledBatch, read_labelled_rows, refuse_too_many_classes, resolve_aliases
from bayesdsl.model.summary import Summary
from bayesdsl.model.training import (
    counting_invalid_values,
    make_column_reader,
    merge_within_limits,
    select_training_columns,
    summarise_batch,
)
from bayesdsl.spec.definition import Spec, collect_inputs

# Rows are assigned so many at a time. Changing this would change every seeded split of a larger table.
_WINDOW = 1 << 17
# Roughly what a fold's model costs: for a count, beside its share of a table, and for a feature.
_NUMBERS_PER_COUNT, _NUMBERS_PER_FEATURE = 12, 2_000


@dataclass(frozen=True)
class FoldAssigner:
    """Reads a table's labelled rows, as often as it is asked to, and assigns each to a block of a split.

    `beside` names columns to read besides those of the spec and of the splitting.
    """

    spec: Spec
    table: Table
    splitting: Splitter
    beside: ExtraColumns

    @cached_property
    def _extra_columns(self) -> ExtraColumns:
        return self.beside._replace(inputs=(*self.beside.inputs, *self.splitting.inputs))

    @cached_property
    def reader(self) -> BatchReader:
        return make_column_reader(self.spec, self.table)

    def keys(self) -> Iterator[pl.Series]:
        """Yield, batch by batch, the key by which each labelled row is split, such as its group."""

        def read(batch: Batch) -> pl.Series:
            return self.splitting.keys(self.reader, read_labelled_rows(self.spec, self.reader, batch).batch)

        with counting_invalid_values(
            partial(self._read_batches, "Checking"), lambda batch: [partial(read, batch)]
        ):
            yield from map(read, self._read_batches("Splitting"))

    def assign_blocks(
        self, split: Split, max_rows: int, activity: str
    ) -> Iterator[tuple[LabelledBatch, Ints]]:
        """Yield the labelled rows in pieces of at most `max_rows`, with the block of each row.

        `activity` names the pass in the progress display.
        """
        spec, texts = self.spec, sum_text_column_costs(collect_inputs(self.spec))
        start, seen = 0, set[str]()
        for window in _group_into_windows(self._read_batches(activity)):
            pieces = [
                read_labelled_rows(spec, self.reader, piece)
                for batch in window
                for piece in batch.split_evenly(max_rows, texts)
            ]
            seen.update(*(piece.spellings for piece in pieces))
            refuse_too_many_classes(spec, seen)
            keys = pl.concat([self.splitting.keys(self.reader, piece.batch) for piece in pieces])
            blocks = split.assign_blocks(_encode_classes(spec, pieces), keys, start)
            start += len(blocks)
            ends = np.cumsum([len(piece.batch) for piece in pieces])
            yield from zip(pieces, np.split(blocks, ends[:-1]), strict=True)

    def _read_batches(self, activity: str) -> Iterator[Batch]:
        return self.table.batches(self._extra_columns.add_to(select_training_columns(self.spec)), activity)


def _encode_classes(spec: Spec, pieces: Sequence[LabelledBatch]) -> Ints:
    """Return a class number for each row of the pieces. Spellings of the same class share a number."""
    keys = [to_spelling_keys(resolve_aliases(spec, piece.spellings), spec.case_sensitive) for piece in pieces]
    rank = {key: index for index, key in enumerate(sorted(set().union(*keys)))}
    pairs = zip(pieces, keys, strict=True)
    return np.concatenate(
        [np.array([rank[k] for k in piece_keys], np.intp)[piece.label] for piece, piece_keys in pairs]
    )


def _group_into_windows(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    """Regroup batches into windows of exactly `_WINDOW` rows, apart from the last."""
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
class FoldLabels:
    """Labels that are each paired with a fold, so that one pass counts for every fold.

    `names` spells each pair as its fold's number, a space and its label, which is how a Summary carries it.
    """

    names: tuple[str, ...]

    @classmethod
    def from_rows(
        cls, label: Ints, spellings: Sequence[str], fold: Ints, folds: int
    ) -> tuple[Ints, FoldLabels]:
        """Return the index of each row's pair, and the pairs that occur. `label` indexes `spellings`."""
        pair = label * folds + fold
        occurs = np.bincount(pair) > 0
        names = tuple(
            f"{code % folds} {spellings[code // folds]}" for code in np.flatnonzero(occurs).tolist()
        )
        return (np.cumsum(occurs) - 1)[pair], cls(names)

    @cached_property
    def folds(self) -> list[int]:
        """The fold of each pair."""
        return [int(name.partition(" ")[0]) for name in self.names]

    @cached_property
    def labels(self) -> list[str]:
        """The label of each pair."""
        return [name.partition(" ")[2] for name in self.names]

    def map_to_labels(self, withheld: Collection[int], labels: Sequence[str]) -> Ints:
        """Return each pair's index in `labels`, or -1 if its fold is withheld, as `Statistic.total` needs."""
        place = {label: index for index, label in enumerate(labels)}
        pairs = zip(self.folds, self.labels, strict=True)
        return np.array([-1 if fold in withheld else place[label] for fold, label in pairs], np.intp)


def summarise_by_fold(assigner: FoldAssigner, split: Split) -> Summary:
    """Count the whole table into one Summary, whose labels are the names of `FoldLabels`."""
    spec, reader = assigner.spec, assigner.reader

    def summarise_piece(piece: tuple[LabelledBatch, Ints]) -> Summary:
        rows, fold = piece
        code, pairs = FoldLabels.from_rows(rows.label, rows.spellings, fold, split.blocks)
        return summarise_batch(spec, reader, replace(rows, label=code, spellings=pairs.names))

    return merge_within_limits(
        spec, map_in_threads(summarise_piece, assigner.assign_blocks(split, BATCH_ROWS, "Counting"))
    )


def leave_out_folds(paired: Summary, choices: Iterable[Collection[int]]) -> Iterator[Summary]:
    """Yield an ordinary Summary for each choice of folds to withhold, by adding up the other folds."""
    pairs = FoldLabels(paired.labels)
    labels = sorted(set(pairs.labels))
    label, fold = pairs.map_to_labels((), labels), np.array(pairs.folds, np.intp)
    for withheld in choices:
        kept = ~np.isin(fold, list(withheld))
        occurs = np.bincount(label[kept], minlength=len(labels)) > 0
        codes = np.where(kept, (np.cumsum(occurs) - 1)[label], -1)
        yield paired.relabel(codes, list(compress(labels, occurs)))


def refuse_many_folds(spec: Spec, paired: Summary, whole: Summary, folds: int) -> None:
    """Raise a DataError if the models of all the folds, which are held at once, would be too large."""
    per_count = _NUMBERS_PER_COUNT + min(len(whole.labels), CELLS_PER_PAIR)
    per_fold = whole.size * per_count + len(whole.statistics) * _NUMBERS_PER_FEATURE + paired.size // 4
    if spec.costs is not None:
        per_fold += len(whole.labels) ** 2
    if folds > (max_folds := max(limits.FEW_FOLDS, limits.FOLD_NUMBERS // max(per_fold, 1))):
        raise DataError(
            f"the models of {folds:,} folds would hold about {folds * per_fold:,} numbers, over the limit of "
            f"{limits.FOLD_NUMBERS:,}; use at most {max_folds:,} folds"
        )
