"""A bounded, seeded sample of a table, for the work that must hold its rows in memory."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.fitted import Fitted, fitted_from
from bayesdsl.engine.labels import Classes, check_classes, labelled
from bayesdsl.engine.training import reader_for, reporting_invalid_values, training_batches
from bayesdsl.errors import SpecError
from bayesdsl.inputs.readings import Flags, Measured, Numbers, Text
from bayesdsl.inputs.spelling import as_text, strings
from bayesdsl.spec.model import Spec
from bayesdsl.stats.summary import Summary
from bayesdsl.tables.columns import Values, subset
from bayesdsl.tables.sources import Table

_TEXT_BYTES = 40_000_000
_CELLS = 20_000_000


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

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def weights(self) -> Floats:
        return np.ones(len(self)) if self.weight is None else self.weight

    def take(self, rows: Ints) -> Sample:
        values = {name: subset(column, rows) for name, column in self.values.items()}
        return replace(
            self,
            values=values,
            truth=self.truth[rows],
            weight=None if self.weight is None else self.weight[rows],
        )

    def labels_only(self, spec: Spec) -> Fitted:
        """A model without statistics, which knows the prior and costs that `spec` gives the whole table."""
        return Fitted(spec, self.population, self.classes)


def sample_of(spec: Spec, table: Table, most_rows: int, seed: int) -> Sample:
    """Give each row a random key and keep the least, so that every row has the same chance."""
    if most_rows < 1:
        raise SpecError(f"the sample needs at least one row, not {most_rows}")
    reader, random = reader_for(spec, table), np.random.default_rng(seed % (1 << 64))
    names = {name: str(at) for at, name in enumerate(spec.features)}
    texts = [names[name] for name, feature in spec.features.items() if isinstance(feature.reading(), Text)]
    most_rows = min(most_rows, max(2_000, _CELLS // max(1, len(names))))
    held, bar, dates, textual, unlabelled = pl.DataFrame(), 1.0, set[str](), False, 0
    totals: dict[str, np.ndarray] = {}
    with reporting_invalid_values(spec, table):
        for batch in training_batches(spec, table, "Sampling"):
            rows = labelled(spec, reader, batch)
            textual, unlabelled = textual or rows.text_labels, unlabelled + rows.unlabelled
            for label, *sums in zip(
                rows.spellings, np.bincount(rows.label), np.bincount(rows.label, rows.weight), strict=True
            ):
                totals[label] = totals.get(label, 0.0) + np.array(sums, np.float64)
            check_classes(spec, totals)
            keys = random.random(len(rows.batch))
            chosen = np.flatnonzero(keys < bar)
            columns = {
                "key": pl.Series(keys[chosen]),
                "label": strings(rows.spellings).gather(rows.label[chosen]),
            }
            if rows.weight is not None:
                columns["weight"] = pl.Series(rows.weight[chosen])
            for name, feature in spec.features.items():
                values = subset(reader.read(feature.input(), rows.batch), chosen)
                dates |= {name} if isinstance(values, Measured) and values.dates else set()
                columns[names[name]] = _column(values)
            held = pl.concat([held, pl.DataFrame(columns)]) if held.width else pl.DataFrame(columns)
            size = sum(int(held[text].str.len_bytes().cast(pl.Int64).sum()) for text in texts)
            if (room := min(most_rows, len(held) * _TEXT_BYTES // max(size, 1))) < len(held):
                bar = float(held["key"].sort()[room])
                held = held.filter(pl.col("key") < bar).rechunk()
    counts, weight = np.array(list(totals.values())).reshape(-1, 2).T
    population = Summary(tuple(totals), counts, weight, {}, textual, unlabelled)
    classes = fitted_from(spec, population).classes
    spellings, code = np.unique(held["label"].to_numpy(), return_inverse=True)
    read: dict[str, Values] = {}
    for name, feature in spec.features.items():
        column, reading = held[names[name]].rechunk().alias(""), feature.reading()
        numbers = isinstance(reading, Numbers)
        read[name] = (
            Measured(column.to_numpy(), name in dates)
            if numbers
            else column.to_numpy()
            if isinstance(reading, Flags)
            else column
        )
    row_weight = held["weight"].to_numpy() if "weight" in held.columns else None
    return Sample(spec, read, classes, classes.find(spec, spellings.tolist())[code], row_weight, population)


def _column(values: Values) -> pl.Series:
    if isinstance(values, pl.Series):
        return as_text(values) + ""
    return pl.Series(values.numbers if isinstance(values, Measured) else values)
