"""A bounded, seeded sample of a table, for the work that must hold its rows in memory."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints, factorize
from bayesdsl.engine.fitted import Fitted, fitted_from
from bayesdsl.engine.labels import Classes, check_classes, labelled
from bayesdsl.engine.splits import Split
from bayesdsl.engine.splitting import Splitting
from bayesdsl.engine.training import reader_for, reporting_invalid_values, summary_of, training_batches
from bayesdsl.errors import SpecError
from bayesdsl.inputs.spelling import strings
from bayesdsl.inputs.values import Values
from bayesdsl.spec.model import Spec, inputs_of, linked
from bayesdsl.stats.summary import Summary, merged
from bayesdsl.tables.sources import Table

_TEXT_BYTES = 40_000_000
_CELLS = 20_000_000
_AT_RANDOM = Splitting()


@dataclass(frozen=True)
class Sample:
    """Labelled rows in table order, with each feature's values already read and checked."""

    spec: Spec
    values: dict[str, Values]
    classes: Classes
    truth: Ints
    weight: Floats | None
    # The whole table's labels, without statistics.
    population: Summary
    # How rows are held out, and what that reads of each.
    splitting: Splitting
    keys: pl.Series

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def weights(self) -> Floats:
        return np.ones(len(self)) if self.weight is None else self.weight

    def take(self, rows: Ints) -> Sample:
        values = {name: column.take(rows) for name, column in self.values.items()}
        return replace(
            self,
            values=values,
            truth=self.truth[rows],
            keys=self.keys[rows],
            weight=None if self.weight is None else self.weight[rows],
        )

    def folds(self, seed: int, most: int) -> tuple[Split, Ints]:
        """A split, and the block of each row. Rows that are all of one group are split at random."""
        splitting = self.splitting if self.splitting.can_split(self.keys) else _AT_RANDOM
        split = splitting.split_held(self.keys, seed, most)
        return split, split.deal(self.truth, self.keys)

    def labels_only(self, spec: Spec) -> Fitted:
        """A model without statistics, which knows the prior and costs that `spec` gives the whole table."""
        return Fitted(spec, self.population, self.classes)


@dataclass(frozen=True)
class _Held:
    """Rows that are still in the running, each with its random key."""

    key: Floats
    label: pl.Series
    weight: Floats
    split_key: pl.Series
    values: dict[str, Values]

    def plus(self, more: _Held) -> _Held:
        return _Held(
            np.concatenate([self.key, more.key]),
            pl.concat([self.label, more.label]),
            np.concatenate([self.weight, more.weight]),
            pl.concat([self.split_key, more.split_key]),
            {name: own.joined([own, more.values[name]]) for name, own in self.values.items()},
        )

    def take(self, rows: Ints) -> _Held:
        values = {name: own.take(rows) for name, own in self.values.items()}
        return _Held(self.key[rows], self.label.gather(rows), self.weight[rows], self.split_key[rows], values)


def sample_of(
    spec: Spec, table: Table, most_rows: int, seed: int, splitting: Splitting = _AT_RANDOM
) -> Sample:
    """Give each row a random key and keep the least, so that every row has the same chance."""
    if most_rows < 1:
        raise SpecError(f"the sample needs at least one row, not {most_rows}")
    reader, random = reader_for(spec, table, splitting.inputs), np.random.default_rng(seed % (1 << 64))
    most_rows = min(most_rows, max(2_000, _CELLS // max(1, len(inputs_of(spec)))))
    labels_alone = spec.model_copy(update={"features": {}})
    held: _Held | None = None
    summaries: list[Summary] = []
    bar = 1.0
    with reporting_invalid_values(spec, table):
        for batch in training_batches(spec, table, "Sampling", splitting.inputs):
            rows = labelled(spec, reader, batch)
            summaries = [merged([*summaries, summary_of(labels_alone, reader, rows)])]
            check_classes(spec, summaries[0].labels)
            more = _Held(
                random.random(len(rows.batch)),
                strings(rows.spellings).gather(rows.label),
                np.ones(len(rows.batch)) if rows.weight is None else rows.weight,
                splitting.keys(reader, rows.batch),
                {name: reader.values(link.inputs, rows.batch) for name, link in linked(spec).items()},
            )
            held = (held or more.take(np.arange(0))).plus(more.take(np.flatnonzero(more.key < bar)))
            text = sum(values.text_bytes() for values in held.values.values())
            if (room := min(most_rows, max(1, len(held.key) * _TEXT_BYTES // max(text, 1)))) < len(held.key):
                bar = float(np.partition(held.key, room)[room])
                held = held.take(np.flatnonzero(held.key < bar))
    assert held is not None, "a table gives at least one batch"
    classes = fitted_from(spec, summaries[0]).classes
    code, spellings = factorize(held.label)
    weight = None if spec.sample_weight is None else held.weight
    truth = classes.find(spec, spellings.to_list())[code]
    return Sample(spec, held.values, classes, truth, weight, summaries[0], splitting, held.split_key)
