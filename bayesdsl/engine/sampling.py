"""A bounded, seeded sample of a table, for the work that must hold its rows in memory."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints, factorize
from bayesdsl.engine.fitted import Fitted, fitted_from
from bayesdsl.engine.labels import Classes, check_classes, labelled
from bayesdsl.engine.reservoir import Held, Reservoir
from bayesdsl.engine.splits import Split
from bayesdsl.engine.splitting import Splitting
from bayesdsl.engine.training import reader_for, reporting_invalid_values, summary_of, training_batches
from bayesdsl.errors import SpecError
from bayesdsl.inputs.spelling import strings
from bayesdsl.inputs.values import Values
from bayesdsl.spec.model import Spec, inputs_of, linked
from bayesdsl.stats.summary import Summary, merged
from bayesdsl.tables.sources import Table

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
    reader = reader_for(spec, table, splitting.inputs)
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
