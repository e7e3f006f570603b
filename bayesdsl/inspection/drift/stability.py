"""The population stability index (PSI) of each column, and of the model's score.

    PSI = Σ over bins of (q − p) × ln(q / p)

p is a bin's share of the reference rows, and q its share of the new rows. The reference is the model's own
counts, or a baseline table. A model keeps no histogram of a gaussian column, and none of its scores, which
depend on how the columns go together. Those have a PSI only against a baseline.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl._utils.binning import find_quantile_cuts
from bayesdsl.columns.base import Values
from bayesdsl.distributions.lookup import LookupTerm
from bayesdsl.distributions.sparse import find_nonzero_entries
from bayesdsl.inspection.drift.base import ClassMix
from bayesdsl.inspection.drift.detection import WeightedSample
from bayesdsl.inspection.drift.features import find_own_lookup
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import compute_log_odds

_SCHEMA = {"column": pl.String, "psi": pl.Float64, "by_chance": pl.Float64, "bins": pl.Int64}
# Numbers for which the model has no bins are cut at so many quantiles of the baseline.
_QUANTILE_BINS = 10
# Levels with less than this share of the reference rows are pooled with the unseen ones.
_LEAST_LEVEL_SHARE = 0.01
# A bin that is empty on one side is taken to hold so many rows there.
_EMPTY_BIN_ROWS = 0.5
# A share below this is what rounding left of nothing.
_NO_SHARE = 1e-9
# Log-odds are rounded to so many decimals, so that the order of a sum cannot part rows that tie.
_SCORE_DECIMALS = 9


class Stability(NamedTuple):
    """A PSI, about what sampling alone would give, and the number of bins that are not empty."""

    psi: float
    by_chance: float
    bins: int


class _Histogram(NamedTuple):
    """The share of one side's rows in each bin, and its effective number of rows."""

    shares: Floats
    rows: float

    @classmethod
    def from_rows(cls, bin_of_row: Ints, weight: Floats, bins: int) -> _Histogram:
        return cls(np.bincount(bin_of_row, weight, bins) / weight.sum(), float(weight.sum()))

    def pool(self, bin_of_bin: Ints) -> _Histogram:
        return self._replace(shares=np.bincount(bin_of_bin, self.shares).astype(np.float64))


def _compute_psi(reference: _Histogram, new: _Histogram) -> Stability:
    """Return the PSI of two histograms over the same bins.

    Without drift, it is about χ² × (1/n + 1/m) for n and m rows, with a mean of (bins − 1) × (1/n + 1/m).
    """
    used = np.maximum(reference.shares, new.shares) > _NO_SHARE
    p, q = reference.shares[used], new.shares[used]
    # An empty bin never gets more than the other side has, so it adds nothing where few rows were expected.
    p, q = (
        np.where(p > _NO_SHARE, p, np.minimum(_EMPTY_BIN_ROWS / reference.rows, q)),
        np.where(q > _NO_SHARE, q, np.minimum(_EMPTY_BIN_ROWS / new.rows, p)),
    )
    by_chance = (len(p) - 1) * (1 / reference.rows + 1 / new.rows)
    return Stability(float((q - p) @ np.log(q / p)), by_chance, len(p))


def tabulate_column_psi(
    fitted: FittedModel, new: WeightedSample, mix: ClassMix, baseline: WeightedSample | None
) -> pl.DataFrame:
    """Return the PSI of each column that the model reads, the largest first, or null where it has none.

    The reference is the `baseline` or, without one, the training rows under `mix`.
    """
    found: dict[str, Stability] = {}
    factors = [factor for factor in fitted.plan.factors if factor.name in new.values]
    for factor in factors:
        column = factor.inputs[0].column
        if column not in found and (lookup := find_own_lookup(factor.term)) is not None:
            reference = (
                _read_training_counts(lookup, mix)
                if baseline is None
                else _count_levels(lookup, baseline.values[factor.name], baseline.weight)
            )
            found[column] = _compare_levels(
                lookup, reference, _count_levels(lookup, new.values[factor.name], new.weight)
            )
    if baseline is not None:
        for factor in factors:
            parts = (side.values[factor.name].parts() for side in (baseline, new))
            for source, before, after in zip(factor.inputs, *parts, strict=False):
                old_numbers, numbers = before.as_numbers(), after.as_numbers()
                if source.column not in found and old_numbers is not None and numbers is not None:
                    found[source.column] = _compare_numbers(old_numbers, baseline.weight, numbers, new.weight)
    columns = dict.fromkeys(source.column for source in fitted.plan.inputs)
    rows = [(column, *found.get(column, (None, None, None))) for column in columns]
    frame = pl.DataFrame(rows, _SCHEMA, orient="row")
    return frame.sort("psi", descending=True, nulls_last=True, maintain_order=True)


def measure_score_psi(fitted: FittedModel, new: WeightedSample, baseline: WeightedSample) -> float | None:
    """Return the PSI of the log-odds of the second of two classes or, of more, the largest of any class.

    It is None if there are too many classes.
    """
    plan, classes = fitted.plan, len(fitted.classes)
    if classes > limits.ESTIMATED_CLASSES:
        return None

    def iter_scores(side: WeightedSample) -> Iterator[Floats]:
        encoded = [factor.term.encode(side.values[factor.name]) for factor in plan.active]
        log_posterior = plan.kernel.score(encoded, len(side.weight), "log_posterior")
        for index in [1] if classes == 2 else range(classes):
            yield compute_log_odds(log_posterior, index).round(_SCORE_DECIMALS)

    return max(
        _compare_numbers(before, baseline.weight, after, new.weight).psi
        for before, after in zip(iter_scores(baseline), iter_scores(new), strict=True)
    )


def _read_training_counts(lookup: LookupTerm, mix: ClassMix) -> _Histogram:
    """Return the training share of each row of a lookup table. Levels that were pruned count as unseen."""
    entries = find_nonzero_entries(lookup.counts, lookup.unseen_row)
    shares = np.bincount(entries.row, entries.value * mix.row_share[entries.label], lookup.unseen_row)
    return _Histogram(np.append(shares, max(0.0, 1 - shares.sum())), mix.effective_rows)


def _count_levels(lookup: LookupTerm, values: Values, weight: Floats) -> _Histogram:
    """Return the share of a feature's own column, without its parents, in each row of its lookup table."""
    return _Histogram.from_rows(lookup.encode(values.parts()[0]), weight, lookup.unseen_row + 1)


def _compare_levels(lookup: LookupTerm, reference: _Histogram, new: _Histogram) -> Stability:
    """Return the PSI over a table's bins, or over its common levels and one bin for the rare and unseen."""
    bin_of_row = np.arange(lookup.unseen_row + 1)
    if lookup.encoder.allows_unseen:
        is_rare = reference.shares[: len(lookup.levels)] < _LEAST_LEVEL_SHARE - _NO_SHARE
        bin_of_row[np.flatnonzero(is_rare)] = lookup.unseen_row
    return _compute_psi(reference.pool(bin_of_row), new.pool(bin_of_row))


def _compare_numbers(before: Floats, before_weight: Floats, after: Floats, after_weight: Floats) -> Stability:
    """Return the PSI over the quantile bins of the numbers `before`, and one more bin for NaN."""
    present = ~np.isnan(before)
    distinct, code = np.unique(before[present], return_inverse=True)
    cuts = find_quantile_cuts(np.bincount(code, before_weight[present]), _QUANTILE_BINS)
    edges = distinct[np.array(cuts, np.intp) - 1]

    def count(numbers: Floats, weight: Floats) -> _Histogram:
        bin_of_row = np.where(np.isnan(numbers), len(edges) + 1, np.searchsorted(edges, numbers))
        return _Histogram.from_rows(bin_of_row, weight, len(edges) + 2)

    return _compute_psi(count(before, before_weight), count(after, after_weight))
