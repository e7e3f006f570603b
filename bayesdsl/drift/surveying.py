"""A sample of the new rows, held against what each feature saw in training."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats
from bayesdsl.contrasts.contrast import Contrast, Mix, Survey
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.invalid import counting_invalid_values
from bayesdsl.engine.reservoir import TEXT_BYTES, Held, Reservoir
from bayesdsl.engine.scoring import open_for_scoring, scoring_columns
from bayesdsl.engine.training import reader_for
from bayesdsl.errors import DataError
from bayesdsl.inputs.values import Input, text_columns
from bayesdsl.progress import announce
from bayesdsl.spec.model import linked, with_parents
from bayesdsl.tables.batch import BATCH_ROWS, Batch
from bayesdsl.tables.sources import TableLike

_SAMPLE_ROWS = 50_000
# Weights make rows worth fewer. Training did not keep by how much, so they are taken to be worth this share.
_WORTH_OF_WEIGHTED = 0.5


class Surveyed(NamedTuple):
    """`mixes` are the ways in which training may be meant. With weights, it may be with or without them."""

    rows: int
    sampled: int
    survey: Survey
    contrasts: Mapping[str, Sequence[Contrast]]
    mixes: Sequence[Mix]


def surveyed(fitted: Fitted, data: TableLike) -> Surveyed:
    """Of the features that scoring reads: those with a weight, and their parents."""
    spec, links = fitted.spec, linked(fitted.spec)
    read = {(wanted.column, wanted.reading) for wanted in fitted.plan.inputs}
    inputs = {
        name: [replace(wanted, refuse_missing=False) for wanted in links[name].inputs]
        for name in with_parents(spec, (factor.name for factor in fitted.plan.active))
        if all((wanted.column, wanted.reading) in read for wanted in links[name].inputs)
    }
    rows, held = _sample(fitted, data, inputs)
    weighted, given = spec.sample_weight is not None, held.columns["weight"]
    weight = given.fill_null(1.0).to_numpy()
    survey = Survey(
        _effective(weight / weight.max()), fitted.class_weight, spec.case_sensitive, weighted, fitted.compact
    )
    factors, contrasts = {factor.name: factor for factor in fitted.plan.factors}, {}
    for at, (name, values) in enumerate(held.values.items()):
        announce("Comparing", at / len(held.values))
        statistic = fitted.by_class.statistics[name]
        contrasts[name] = links[name].feature.contrasts(statistic, factors[name].term, values, survey)
    class_rows = fitted.by_class.rows * (_WORTH_OF_WEIGHTED if weighted else 1)
    bases = [fitted.class_weight, class_rows] if weighted and given.has_nulls() else [fitted.class_weight]
    mixes = [Mix(own / own.sum(), fitted.class_weight, class_rows) for own in bases]
    return Surveyed(rows, len(weight), survey, contrasts, mixes)


def _effective(weight: Floats) -> Floats:
    """Weights that sum to Kish's effective number of rows, (Σ w)² / Σ w²."""
    return np.asarray(weight * weight.sum() / (weight @ weight))


def _sample(fitted: Fitted, data: TableLike, inputs: Mapping[str, Sequence[Input]]) -> tuple[int, Held]:
    """The number of rows, and a sample of them with their weights, which are null if the table has none."""
    table, column = open_for_scoring(fitted, data), fitted.spec.sample_weight
    reader, texts = reader_for(fitted.spec, table), text_columns(fitted.plan.inputs)
    wanted = replace(scoring_columns(fitted), optional=() if column is None else (column,))
    cost = max((own.accepts.cost for own in fitted.plan.inputs), default=0) or 1
    reservoir, rows = Reservoir(_SAMPLE_ROWS, len(fitted.plan.inputs), 0, TEXT_BYTES // cost), 0

    def batches(doing: str) -> Iterator[Batch]:
        for batch in table.batches(wanted, doing):
            yield from batch.pieces(BATCH_ROWS, texts)

    def checks(batch: Batch) -> Iterator[Callable[[], object]]:
        return (partial(reader.values, own, batch) for own in inputs.values())

    with counting_invalid_values(partial(batches, "Checking"), checks):
        for batch in batches("Reading"):
            weight = pl.Series("weight", dtype=pl.Float64).clear(len(batch))
            if column is not None and column in batch.columns:
                weight = pl.Series("weight", reader.weights(batch, column))
            values = {name: reader.values(own, batch) for name, own in inputs.items()}
            held, rows = Held(values, weight.to_frame()), rows + len(batch)
            reservoir.add(held.take(np.flatnonzero(weight != 0)) if (weight == 0).any() else held)
    if not len(reservoir.held.columns):
        raise DataError(
            f"there is nothing to compare: {table.name} has no rows{' with a weight' if rows else ''}"
        )
    return rows, reservoir.held
