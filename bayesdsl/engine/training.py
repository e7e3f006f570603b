"""Spec and table to Summary, one batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.engine.invalid import counting_invalid_values
from bayesdsl.engine.labels import Labelled, check_classes, labelled
from bayesdsl.errors import DataError, quoted
from bayesdsl.inputs.readings import Reading, Text
from bayesdsl.inputs.tokens import bag_of
from bayesdsl.parallel import in_order
from bayesdsl.spec.model import Spec
from bayesdsl.stats.counts import Counts
from bayesdsl.stats.statistic import Rows, Statistic
from bayesdsl.stats.summary import Summary, accumulated
from bayesdsl.tables.batch import BATCH_ROWS, Batch, Wanted
from bayesdsl.tables.columns import Reader, Values
from bayesdsl.tables.invalid import InvalidValuesError
from bayesdsl.tables.sources import Table
from bayesdsl.terms.plan import Input


def reader_for(spec: Spec, table: Table) -> Reader:
    return Reader(table.settings.missing, spec.case_sensitive)


def training_columns(spec: Spec) -> Wanted:
    weights = () if spec.sample_weight is None else (spec.sample_weight,)
    columns = (feature.column for feature in spec.features.values())
    return Wanted((spec.target, *columns, *weights), target=spec.target)


def text_columns(inputs: Iterable[Input]) -> list[str]:
    return [wanted.column for wanted in inputs if isinstance(wanted.reading, Text)]


def training_batches(spec: Spec, table: Table, doing: str = "Counting") -> Iterator[Batch]:
    texts = text_columns(feature.input() for feature in spec.features.values())
    for batch in table.batches(training_columns(spec), doing):
        yield from batch.pieces(BATCH_ROWS, texts)


def summarise(spec: Spec, table: Table) -> Summary:
    """One pass over the table."""
    reader = reader_for(spec, table)

    def work(batch: Batch) -> Summary:
        return summary_of(spec, reader, labelled(spec, reader, batch))

    with reporting_invalid_values(spec, table):
        return total_of(spec, _few_classes(spec, in_order(work, training_batches(spec, table))))


def total_of(spec: Spec, summaries: Iterable[Summary]) -> Summary:
    """Merge a stream of summaries, and stop as soon as it outgrows a limit."""
    return accumulated(summaries, lambda summary: _check_sizes(spec, summary.statistics))


def summary_of(spec: Spec, reader: Reader, rows: Labelled) -> Summary:
    """The Summary of one batch."""
    coded = Rows(rows.label, len(rows.spellings), rows.weight)
    statistics = {
        name: feature.summarise(
            tokenised(_read(reader, feature.input(), rows.batch), feature.reading()), coded
        )
        for name, feature in spec.features.items()
    }
    sizes = coded.sizes.astype(np.float64)
    weight = sizes if rows.weight is None else np.bincount(rows.label, rows.weight).astype(np.float64)
    return Summary(rows.spellings, sizes, weight, statistics, rows.text_labels, rows.unlabelled)


def tokenised(values: Values, reading: Reading) -> Any:
    """Text as a Bag, and anything else as it is."""
    return bag_of(values, reading) if isinstance(reading, Text) and isinstance(values, pl.Series) else values


def training_checks(spec: Spec, reader: Reader, batch: Batch) -> Iterator[Callable[[], object]]:
    """One check for the labels and weights, and one for each feature whose column is in the batch."""
    if spec.target in batch.columns:
        yield partial(labelled, spec, reader, batch)
        with suppress(InvalidValuesError):
            batch = labelled(spec, reader, batch).batch
    for feature in spec.features.values():
        if feature.column in batch.columns:
            yield partial(_read, reader, feature.input(), batch)


def reporting_invalid_values(spec: Spec, table: Table) -> AbstractContextManager[None]:
    checks = partial(training_checks, spec, reader_for(spec, table))
    return counting_invalid_values(lambda: training_batches(spec, table, "Checking"), checks)


def _read(reader: Reader, wanted: Input, batch: Batch) -> Values:
    values = reader.read(wanted, batch)
    reader.refuse_undeclared(wanted, values, batch)
    return values


def _few_classes(spec: Spec, summaries: Iterable[Summary]) -> Iterator[Summary]:
    seen: set[str] = set()
    for summary in summaries:
        if not seen.issuperset(summary.labels):
            seen.update(summary.labels)
            check_classes(spec, seen)
        yield summary


def _check_sizes(spec: Spec, statistics: Mapping[str, Statistic]) -> None:
    for name, statistic in statistics.items():
        if isinstance(statistic, Counts) and len(statistic.items) > min(limits.LEVELS, limits.VOCABULARY):
            text = isinstance(spec.features[name].reading(), Text)
            most, noun = (limits.VOCABULARY, "tokens") if text else (limits.LEVELS, "levels")
            if len(statistic.items) > most:
                advice = "use shorter n-grams" if text else "if it is an id, leave it out"
                raise DataError(
                    f"the feature {quoted(name)} is over the limit of {most:,} different {noun}; {advice}"
                )
