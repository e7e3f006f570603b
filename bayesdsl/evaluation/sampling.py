"""Drawing a bounded, seeded sample of a table, for work that must hold its rows in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints, factorize
from bayesdsl.columns.base import ColumnInput, Values
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.errors import SpecError
from bayesdsl.evaluation.splits import Split, Splitter
from bayesdsl.io.sources import Table
from bayesdsl.model.fitted import FittedModel, build_fitted_model
from bayesdsl.model.labels import Classes, read_labelled_rows, refuse_too_many_classes
from bayesdsl.model.summary import Summary, merge_summaries
from bayesdsl.model.training import (
    iter_training_batches,
    make_column_reader,
    reporting_invalid_values,
    summarise_batch,
)
from bayesdsl.spec.definition import Spec, collect_inputs, link_features

# A sample holds at most about so many bytes of text.
TEXT_BYTES = 40_000_000
# A wide table is sampled down to so many cells, but for that reason never below so many rows.
_MAX_CELLS, _MIN_ROWS = 20_000_000, 2_000
_AT_RANDOM = Splitter()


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
        splitter: How rows are held out.
        keys: The key by which each row is split, such as its group.
        extras: The values of any further columns that were asked for, by name.
    """

    spec: Spec
    values: dict[str, Values]
    classes: Classes
    truth: Ints
    weight: Floats | None
    population: Summary
    splitter: Splitter
    keys: pl.Series
    extras: dict[str, Values] = field(default_factory=dict)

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
            extras={name: column.take(rows) for name, column in self.extras.items()},
            weight=None if self.weight is None else self.weight[rows],
        )

    def make_folds(self, seed: int, max_folds: int) -> tuple[Split, Ints]:
        """Return a split into at most `max_folds` folds, and the block of each row.

        Rows that all have the same key are split at random.
        """
        splitting = self.splitter if self.splitter.can_split(self.keys) else _AT_RANDOM
        split = splitting.split_in_memory(self.keys, seed, max_folds)
        return split, split.assign_blocks(self.truth, self.keys)

    def build_prior_model(self, spec: Spec) -> FittedModel:
        """Return a model without features, with the prior and costs that `spec` gives the whole table."""
        return FittedModel(spec, self.population, self.classes)


def sample_table(
    spec: Spec,
    table: Table,
    max_rows: int,
    seed: int,
    splitting: Splitter = _AT_RANDOM,
    extras: Sequence[ColumnInput] = (),
) -> Sample:
    """Read the table once, and return a uniform sample of at most `max_rows` of its labelled rows.

    `extras` are columns to read besides those of the features.
    """
    if max_rows < 1:
        raise SpecError(f"the sample needs at least one row, not {max_rows}")
    reader = make_column_reader(spec, table)
    reservoir = Reservoir(max_rows, len(collect_inputs(spec)), seed)
    labels_alone = spec.model_copy(update={"features": {}})
    summaries: list[Summary] = []
    # A feature may have the name of an extra column, so these are held under keys that no name equals.
    extra_by_key = {f"\0{wanted.column}": wanted for wanted in extras}
    with reporting_invalid_values(spec, table):
        for batch in iter_training_batches(spec, table, "Sampling", (*splitting.inputs, *extras)):
            rows = read_labelled_rows(spec, reader, batch)
            summaries = [merge_summaries([*summaries, summarise_batch(labels_alone, reader, rows)])]
            refuse_too_many_classes(spec, summaries[0].labels)
            columns = {
                "label": to_string_series(rows.spellings).gather(rows.label),
                "weight": np.ones(len(rows.batch)) if rows.weight is None else rows.weight,
                "key": splitting.keys(reader, rows.batch),
            }
            values = {
                name: reader.read_inputs(link.inputs, rows.batch)
                for name, link in link_features(spec).items()
            }
            values |= {key: reader.read(wanted, rows.batch) for key, wanted in extra_by_key.items()}
            reservoir.add(SampledRows(values, pl.DataFrame(columns)))
    held, classes = reservoir.sampled_rows, build_fitted_model(spec, summaries[0]).classes
    code, spellings = factorize(held.columns["label"])
    weight = None if spec.sample_weight is None else held.columns["weight"].to_numpy(writable=True)
    truth = classes.find(spec, spellings.to_list())[code]
    values = dict(held.values)
    extra_values = {wanted.column: values.pop(key) for key, wanted in extra_by_key.items()}
    keys = held.columns["key"]
    return Sample(spec, values, classes, truth, weight, summaries[0], splitting, keys, extra_values)


def count_rows_that_fit(max_rows: int, width: int) -> int:
    """Return how many rows of `width` columns a sample of at most `max_rows` has room for."""
    return min(max_rows, max(_MIN_ROWS, _MAX_CELLS // max(1, width)))


@dataclass(frozen=True)
class SampledRows:
    """Rows held in memory, in table order: the values of each feature by name, and any other `columns`."""

    values: Mapping[str, Values]
    columns: pl.DataFrame

    def concat(self, more: SampledRows) -> SampledRows:
        """Return these rows followed by `more`."""
        values = {name: part.concatenate([part, more.values[name]]) for name, part in self.values.items()}
        return SampledRows(values, pl.concat([self.columns, more.columns]))

    def take(self, rows: Ints) -> SampledRows:
        return SampledRows({name: part.take(rows) for name, part in self.values.items()}, self.columns[rows])


class Reservoir:
    """Draws a uniform sample from a stream, by giving each row a random key and keeping the least keys.

    It keeps fewer than `max_rows` if that many rows of `width` columns would be too large, or if their texts
    would take more than about `count_text_bytes`.
    """

    def __init__(self, max_rows: int, width: int, seed: int, text_bytes: int = TEXT_BYTES) -> None:
        self._max_rows = count_rows_that_fit(max_rows, width)
        self._text_bytes, self._random = text_bytes, np.random.default_rng(seed % (1 << 64))
        self._held: SampledRows | None = None
        self._keys: Floats = np.empty(0)
        self._threshold = 1.0

    @property
    def sampled_rows(self) -> SampledRows:
        """The sample of the rows that have been added so far."""
        assert self._held is not None, "a table gives at least one batch"
        return self._held

    def add(self, more: SampledRows) -> None:
        """Offer more rows, and drop those with the greatest keys if the sample has grown too large."""
        keys = self._random.random(len(more.columns))
        (kept,) = (keys < self._threshold).nonzero()
        held = (self._held or more.take(kept[:0])).concat(more.take(kept))
        keys = np.append(self._keys, keys[kept])
        text = sum(values.count_text_bytes() for values in held.values.values())
        if (room := min(self._max_rows, max(1, len(keys) * self._text_bytes // max(text, 1)))) < len(keys):
            self._threshold = float(np.partition(keys, room)[room])
            (kept,) = (keys < self._threshold).nonzero()
            held, keys = held.take(kept), keys[kept]
        self._held, self._keys = held, keys
