"""Stratified folds for a table that may not fit in memory.

Rows are shuffled within fixed windows and dealt to the folds class by class. The result depends on
the seed and on the order of the rows, but not on the file format.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from bayesdsl import limits
from bayesdsl.arrays import Ints
from bayesdsl.engine.labels import Labelled, check_classes, labelled, unaliased
from bayesdsl.engine.training import reader_for, summary_of, total_of, training_columns
from bayesdsl.errors import DataError
from bayesdsl.inputs.spelling import keys_of
from bayesdsl.inputs.values import text_columns
from bayesdsl.parallel import in_order
from bayesdsl.spec.model import Spec, inputs_of
from bayesdsl.stats.summary import Summary
from bayesdsl.tables.batch import BATCH_ROWS, Batch
from bayesdsl.tables.sources import Table
from bayesdsl.terms.sparse import CELLS_PER_PAIR

# Changing this would change every seeded split of a larger table.
_WINDOW = 1 << 17
# Roughly what a fold's model costs: for a count, beside its share of a table, and for a feature.
_NUMBERS_PER_COUNT, _NUMBERS_PER_FEATURE = 12, 2_000


@dataclass(frozen=True)
class Split:
    """Either `folds` equal folds, or a `share` of the rows in fold 0 and the rest in fold 1."""

    seed: int
    folds: int = 2
    share: float | None = None

    @property
    def tested(self) -> range:
        return range(self.folds if self.share is None else 1)

    def deal(self, classes: Ints, start: int = 0) -> Ints:
        """The fold of each row of a window that `start` rows came before."""
        shuffled = np.random.default_rng([self.seed, start]).permutation(len(classes))
        order = shuffled[np.argsort(classes[shuffled].astype(np.uint16), kind="stable")]
        turn, fold = start + np.arange(len(classes) + 1), np.empty(len(classes), np.intp)
        fold[order] = (
            turn[:-1] % self.folds if self.share is None else np.diff(np.floor(turn * self.share + 0.5)) == 0
        )
        return fold


def dealt(
    spec: Spec, table: Table, split: Split, most_rows: int, doing: str
) -> Iterator[tuple[Labelled, Ints]]:
    """The labelled rows in pieces, with the fold of each row."""
    reader, texts = reader_for(spec, table), text_columns(inputs_of(spec))
    start, seen = 0, set[str]()
    for window in _windows(table.batches(training_columns(spec), doing)):
        pieces = [
            labelled(spec, reader, piece) for batch in window for piece in batch.pieces(most_rows, texts)
        ]
        seen.update(*(piece.spellings for piece in pieces))
        check_classes(spec, seen)
        keys = [keys_of(unaliased(spec, piece.spellings), spec.case_sensitive) for piece in pieces]
        rank = {key: at for at, key in enumerate(sorted(set().union(*keys)))}
        classes = [
            np.array([rank[k] for k in own], np.intp)[piece.label]
            for piece, own in zip(pieces, keys, strict=True)
        ]
        folds = split.deal(np.concatenate(classes), start)
        start += len(folds)
        yield from zip(pieces, np.split(folds, np.cumsum([len(c) for c in classes])[:-1]), strict=True)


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

    def leaving_out(self, fold: int | None, labels: Sequence[str]) -> Ints:
        """For `Statistic.total`: each pair's place among `labels`, or -1 if it is in that fold."""
        place = {label: at for at, label in enumerate(labels)}
        codes = [
            -1 if own == fold else place[label] for own, label in zip(self.folds, self.labels, strict=True)
        ]
        return np.array(codes, np.intp)


def by_fold(spec: Spec, table: Table, split: Split) -> Summary:
    """One Summary whose labels are `Pairs`."""
    reader = reader_for(spec, table)

    def work(piece: tuple[Labelled, Ints]) -> Summary:
        rows, fold = piece
        code, pairs = Pairs.of(rows.label, rows.spellings, fold, split.folds)
        return summary_of(spec, reader, replace(rows, label=code, spellings=pairs.names))

    total = total_of(spec, in_order(work, dealt(spec, table, split, BATCH_ROWS, "Counting")))
    return replace(total, habits=reader.styles.habits())


def leaving_out_each(paired: Summary, folds: Iterable[int | None]) -> Iterator[Summary]:
    """For each of `folds`, the ordinary Summary of all the others. None leaves nothing out."""
    pairs = Pairs(paired.labels)
    labels = sorted(set(pairs.labels))
    label, own = pairs.leaving_out(None, labels), np.array(pairs.folds, np.intp)
    for fold in folds:
        kept = np.ones(len(own), bool) if fold is None else own != fold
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
