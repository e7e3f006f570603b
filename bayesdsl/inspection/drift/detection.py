"""Deciding from a sample of new rows which features have drifted, and estimating the class shares.

Whatever the shares, the mean of any figure of a row is the classes' own means in those shares. That holds
for each column alone, so unlike a mean of posteriors it does not lean on the features being independent.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats
from bayesdsl._utils.progress import announce
from bayesdsl.columns.base import Input, text_columns
from bayesdsl.errors import DataError
from bayesdsl.evaluation.sampling import TEXT_BYTES, Held, Reservoir
from bayesdsl.inspection.drift.base import Change, Contrast, Mix, Survey
from bayesdsl.inspection.drift.features import contrasts_for
from bayesdsl.io.sources import TableLike
from bayesdsl.io.table import BATCH_ROWS, Batch
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.scoring import open_for_scoring, scoring_columns
from bayesdsl.model.training import counting_invalid_values, reader_for
from bayesdsl.spec.definition import linked, with_parents

# Where the columns say little, a share is taken to stay within about this much of what it was.
_LOOSE = 0.25
# How much more than the figures the sum of the shares counts.
_FIRM = 1e4


def estimated_shares(residuals: Sequence[Floats], before: Floats, noise: float) -> Floats:
    """Minimise |residuals × shares|² + noise × |shares - before|² / loose², over shares that sum to 1."""
    from scipy.optimize import nnls

    (trained,) = before.nonzero()
    pull, classes = math.sqrt(noise) / _LOOSE, len(trained)
    figures = np.concatenate([np.zeros((1, len(before))), *residuals])[:, trained]
    # The triangular factor has the same squares, in no more rows than there are classes.
    figures = np.asarray(np.linalg.qr(np.clip(np.nan_to_num(figures), -_FIRM, _FIRM), mode="r"))
    firm = _FIRM * max(1.0, float(np.abs(figures).max()))
    matrix = np.vstack([figures, pull * np.eye(classes), np.full(classes, firm)])
    target = np.concatenate([np.zeros(len(figures)), pull * before[trained], [firm]])
    shares = np.zeros(len(before))
    shares[trained] = nnls(matrix, target, maxiter=100 * classes)[0]
    return np.asarray(shares / shares.sum())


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
        contrasts[name] = contrasts_for(links[name].feature, statistic, factors[name].term, values, survey)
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


# The chance of a false alarm, which all the tests of all the features share.
_FALSE_ALARMS = 0.01
# Shares are estimated again without the worst feature, so many times at most.
_TRIMS = 3
# The surprise by which steady features speak against some shares: a likelihood ratio of 20.
_AGAINST = 3.0
# Shares explain nothing until this share of the rows has changed class.
_SHARES_MOVED = 0.03
# They explain a change if they leave this share of its surprise, which is half of its size.
_LEFT_OVER = 0.25


@dataclass(frozen=True)
class Verdicts:
    """The changes in each feature, from training under a `mix` of its classes."""

    mix: Mix
    changes: Mapping[str, Sequence[Change]]

    @classmethod
    def under(cls, mix: Mix, surveyed: Surveyed) -> Verdicts:
        contrasts = surveyed.contrasts.items()
        return cls(mix, {name: [c for side in own for c in side.changes(mix)] for name, own in contrasts})

    @cached_property
    def _bar(self) -> float:
        """The least surprise that is beyond chance, by Bonferroni's correction."""
        return math.log(max(1, sum(map(len, self.changes.values()))) / _FALSE_ALARMS)

    def beyond_chance(self, name: str) -> list[Change]:
        return [change for change in self.changes[name] if change.surprise >= self._bar]

    def surprise(self, names: Collection[str]) -> float:
        """The greatest of each of these features, added up."""
        return sum(max((change.surprise for change in self.changes[name]), default=0.0) for name in names)

    def size(self, name: str) -> float:
        """That of the largest change which chance does not explain."""
        return max((float(change.size) for change in self.beyond_chance(name)), default=0.0)

    @cached_property
    def drifted(self) -> list[str]:
        """The largest first."""
        return sorted((name for name in self.changes if self.size(name) >= 1), key=self.size, reverse=True)


def under_new_shares(surveyed: Surveyed, plain: Verdicts) -> Verdicts | None:
    """Under the class shares that leave the fewest features drifted. None if there are too many classes.

    A feature that drifted for another reason would bend the shares, so those of the others come first.
    """
    if len(plain.mix.share) > limits.ESTIMATED_CLASSES:
        return None
    residuals: dict[str, list[Floats]] = {
        name: [side.residuals() for side in own] for name, own in surveyed.contrasts.items()
    }
    noise = 1 / surveyed.survey.size + 1 / plain.mix.size

    def without(names: Collection[str]) -> Verdicts:
        kept = [own for name, sides in residuals.items() if name not in names for own in sides]
        return Verdicts.under(
            replace(plain.mix, share=estimated_shares(kept, plain.mix.share, noise)), surveyed
        )

    steady = [name for name in plain.changes if name not in plain.drifted]
    best, trimmed = without(plain.drifted), list[str]()
    for _ in range(min(_TRIMS, len(plain.drifted))):
        verdicts = without(trimmed)
        # Shares that account for one feature are wrong if the steady ones speak against them.
        contradicted = verdicts.surprise(steady) > best.surprise(steady) + _AGAINST
        as_good = len(verdicts.drifted) == len(best.drifted) and (len(trimmed) > 0 or not best.drifted)
        if (as_good or len(verdicts.drifted) < len(best.drifted)) and not contradicted:
            best = verdicts
        if not (others := [name for name in verdicts.drifted if name not in trimmed]):
            break
        trimmed.append(others[0])
    return best


def explained_by(shifted: Verdicts, plain: Verdicts) -> list[str]:
    """The features that drifted only because the class shares changed."""
    moved = abs(shifted.mix.share - plain.mix.share).sum() / 2
    if moved < _SHARES_MOVED or len(shifted.drifted) >= len(plain.drifted):
        return []
    return [
        name
        for name in plain.drifted
        if name not in shifted.drifted and shifted.surprise([name]) <= _LEFT_OVER * plain.surprise([name])
    ]
