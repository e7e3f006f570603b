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

# A sample holds at most about so many bytes of text.
TEXT_BYTES = 40_000_000
# A wide table is sampled down to so many cells, but for that reason never below so many rows.
_MAX_CELLS, _MIN_ROWS = 20_000_000, 2_000
_AT_RANDOM = Splitting()


@dataclass(frozen=True)
class Sample:
    """A sample of labelled rows in table order, with each feature's values already read and checked.

    Attributes:
        spec: The spec by which the rows were read.
        values: The values of each feature, by name.
        classes: The classes of the whole table.
        truth: The class index of each row.
        weight: The weight of each row, or None if the spec has no `sample_weight`.
        population: The label counts of the whole table, without the statistics of any feature.
        splitting: How rows are held out.
        keys: The key by which each row is split, such as its group.
    """

    spec: Spec
    values: dict[str, Values]
    classes: Classes
    truth: Ints
    weight: Floats | None
    population: Summary
    splitting: Splitting
    keys: pl.Series

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def weights(self) -> Floats:
        """The weight of each row, which is 1 if the spec has no `sample_weight`."""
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

    def folds(self, seed: int, max_folds: int) -> tuple[Split, Ints]:
        """Return a split into at most `max_folds` folds, and the block of each row.

        Rows that all have the same key are split at random.
        """
        splitting = self.splitting if self.splitting.can_split(self.keys) else _AT_RANDOM
        split = splitting.split_in_memory(self.keys, seed, max_folds)
        return split, split.deal(self.truth, self.keys)

    def labels_only(self, spec: Spec) -> Fitted:
        """Return a model without features, with the prior and costs that `spec` gives the whole table."""
        return Fitted(spec, self.population, self.classes)


def sample_of(
    spec: Spec, table: Table, max_rows: int, seed: int, splitting: Splitting = _AT_RANDOM
) -> Sample:
    """Read the table once, and return a uniform sample of at most `max_rows` of its labelled rows."""
    if max_rows < 1:
        raise SpecError(f"the sample needs at least one row, not {max_rows}")
    reader = reader_for(spec, table)
    reservoir = Reservoir(max_rows, len(inputs_of(spec)), seed)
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


@dataclass(frozen=True)
class Held:
    """Rows held in memory, in table order: the values of each feature by name, and any other `columns`."""

    values: Mapping[str, Values]
    columns: pl.DataFrame

    def concat(self, more: Held) -> Held:
        """Return these rows followed by `more`."""
        values = {name: part.joined([part, more.values[name]]) for name, part in self.values.items()}
        return Held(values, pl.concat([self.columns, more.columns]))

    def take(self, rows: Ints) -> Held:
        return Held({name: part.take(rows) for name, part in self.values.items()}, self.columns[rows])


class Reservoir:
    """Draws a uniform sample from a stream, by giving each row a random key and keeping the least keys.

    It keeps fewer than `max_rows` if that many rows of `width` columns would be too large, or if their texts
    would take more than about `text_bytes`.
    """

    def __init__(self, max_rows: int, width: int, seed: int, text_bytes: int = TEXT_BYTES) -> None:
        self._max_rows = min(max_rows, max(_MIN_ROWS, _MAX_CELLS // max(1, width)))
        self._text_bytes, self._random = text_bytes, np.random.default_rng(seed % (1 << 64))
        self._held: Held | None = None
        self._keys: Floats = np.empty(0)
        self._threshold = 1.0

    @property
    def held(self) -> Held:
        """The sample of the rows that have been added so far."""
        assert self._held is not None, "a table gives at least one batch"
        return self._held

    def add(self, more: Held) -> None:
        """Offer more rows, and drop those with the greatest keys if the sample has grown too large."""
        keys = self._random.random(len(more.columns))
        (kept,) = (keys < self._threshold).nonzero()
        held = (self._held or more.take(kept[:0])).concat(more.take(kept))
        keys = np.append(self._keys, keys[kept])
        text = sum(values.text_bytes() for values in held.values.values())
        if (room := min(self._max_rows, max(1, len(keys) * self._text_bytes // max(text, 1)))) < len(keys):
            self._threshold = float(np.partition(keys, room)[room])
            (kept,) = (keys < self._threshold).nonzero()
            held, keys = held.take(kept), keys[kept]
        self._held, self._keys = held, keys
