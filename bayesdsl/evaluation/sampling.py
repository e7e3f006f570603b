"""Drawing a bounded, seeded sample of a table, for work that must hold its rows in memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints, factorize
from bayesdsl.columns.base import Values
from bayesdsl.columns.spelling import strings
from bayesdsl.errors import SpecError
from bayesdsl.evaluation.splits import Split, Splitting
from bayesdsl.io.sources import Table
from bayesdsl.model.fitted import Fitted, fitted_from
from bayesdsl.model.labels import Classes, check_classes, labelled
from bayesdsl.model.summary import Summary, merged
from bayesdsl.model.training import reader_for, reporting_invalid_values, summary_of, training_batches
from bayesdsl.spec.definition import Spec, inputs_of, linked

TEXT_BYTES = 40_000_000
_CELLS, _LEAST_ROWS = 20_000_000, 2_000


@dataclass(frozen=True)
class Held:
    """Some rows in table order: each feature's values, and any other `columns`."""

    values: Mapping[str, Values]
    columns: pl.DataFrame

    def plus(self, more: Held) -> Held:
        values = {name: own.joined([own, more.values[name]]) for name, own in self.values.items()}
        return Held(values, pl.concat([self.columns, more.columns]))

    def take(self, rows: Ints) -> Held:
        return Held({name: own.take(rows) for name, own in self.values.items()}, self.columns[rows])


class Reservoir:
    """Gives each row a random key and keeps the least. Rows of `width` columns or long texts leave fewer."""

    def __init__(self, most_rows: int, width: int, seed: int, text_bytes: int = TEXT_BYTES) -> None:
        self._most_rows = min(most_rows, max(_LEAST_ROWS, _CELLS // max(1, width)))
        self._text_bytes, self._random = text_bytes, np.random.default_rng(seed % (1 << 64))
        self._held: Held | None = None
        self._keys: Floats = np.empty(0)
        self._bar = 1.0

    @property
    def held(self) -> Held:
        assert self._held is not None, "a table gives at least one batch"
        return self._held

    def add(self, more: Held) -> None:
        keys = self._random.random(len(more.columns))
        (running,) = (keys < self._bar).nonzero()
        held = (self._held or more.take(running[:0])).plus(more.take(running))
        keys = np.append(self._keys, keys[running])
        text = sum(values.text_bytes() for values in held.values.values())
        if (room := min(self._most_rows, max(1, len(keys) * self._text_bytes // max(text, 1)))) < len(keys):
            self._bar = float(np.partition(keys, room)[room])
            (running,) = (keys < self._bar).nonzero()
            held, keys = held.take(running), keys[running]
        self._held, self._keys = held, keys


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


def sample_of(
    spec: Spec, table: Table, most_rows: int, seed: int, splitting: Splitting = _AT_RANDOM
) -> Sample:
    if most_rows < 1:
        raise SpecError(f"the sample needs at least one row, not {most_rows}")
    reader = reader_for(spec, table)
    reservoir = Reservoir(most_rows, len(inputs_of(spec)), seed)
    labels_alone = spec.model_copy(update={"features": {}})
    summaries: list[Summary] = []
    with reporting_invalid_values(spec, table):
        for batch in training_batches(spec, table, "Sampling", splitting.inputs):
            rows = labelled(spec, reader, batch)
            summaries = [merged([*summaries, summary_of(labels_alone, reader, rows)])]
            check_classes(spec, summaries[0].labels)
            columns = {
                "label": strings(rows.spellings).gather(rows.label),
                "weight": np.ones(len(rows.batch)) if rows.weight is None else rows.weight,
                "key": splitting.keys(reader, rows.batch),
            }
            values = {name: reader.values(link.inputs, rows.batch) for name, link in linked(spec).items()}
            reservoir.add(Held(values, pl.DataFrame(columns)))
    held, classes = reservoir.held, fitted_from(spec, summaries[0]).classes
    code, spellings = factorize(held.columns["label"])
    weight = None if spec.sample_weight is None else held.columns["weight"].to_numpy(writable=True)
    truth = classes.find(spec, spellings.to_list())[code]
    return Sample(
        spec, dict(held.values), classes, truth, weight, summaries[0], splitting, held.columns["key"]
    )
