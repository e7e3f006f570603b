"""Moment conditions: statistics of a row whose mean in the new rows tells the shares of the classes.

If only the class shares have changed, the mean of any statistic is the mean of the classes' own means,
weighted by those shares. That holds for each column alone, so it needs no independence between columns.

A column of many levels or words has too many counts to match one by one. Each is noisy, and a fit to noisy
means is drawn toward no change. So they are summed into one score for each class. A training row helped to
set the scores of its own items, and looks more typical of its class than a new row does. So the training
means are taken with each row left out of the counts, which includes the Good-Turing correction.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats

# The covariance of the statistics is measured on at most this many of the new rows.
_COVARIANCE_ROWS = 5_000
# Up to this many items, or two for each class, are matched one by one, if this many rows have them.
_FEW_ITEMS, _COMMON_ROWS = 12, 5
# At most this many of the commonest items have a score.
_MOST_SCORED_ITEMS = 20_000
# An item has half of its full score once this many training rows had it.
_HALF_SCORE_ROWS = 3.0
# With weights, what one row added to a count is only roughly known. That matters less for commoner items, so
# those of up to this many rows have no score, and of up to this many more if the weights are very uneven.
_UNSCORED_WEIGHTED_ROWS, _UNSCORED_UNEVEN_ROWS = 4.0, 12.0
# If a row may weigh this many times as much as a typical one, it cannot be left out of the counts at all.
_HEAVY_ROW = 3.0
# The count at this quantile is taken for the weight of a light row.
_LIGHT_ROW_QUANTILE = 0.1
# A direction with less than this share of the largest variance is rounding error.
_NO_VARIANCE = 1e-9


class MomentConditions(NamedTuple):
    """Some statistics of a row, in training and in the new rows.

    Attributes:
        residuals: Each class's training mean less the new mean, with the shape (statistics, classes).
            Weighted by the true shares of the new rows, each statistic's residuals add up to about 0.
        variances: The training variance within each class, in the same shape.
        deviations: The distance from the new mean in some of the new rows, with the shape (rows,
            statistics). It is scaled so that `deviations.T @ deviations` is the covariance.
        are_scores: Whether they sum up many items, which the drift tests can still compare one by one.
    """

    residuals: Floats
    variances: Floats
    deviations: Floats
    are_scores: bool = False


class RowWeights(NamedTuple):
    """What the rows on both sides weigh.

    Attributes:
        new: The weight of each new row, scaled so that the sum is the effective number of rows.
        by_class: The total training weight of each class.
        unit: What a typical training row of each class weighs.
        weighted: Whether the training rows had a `sample_weight`.
        heaviest: The greatest of those weights, or infinity if it is not known.
    """

    new: Floats
    by_class: Floats
    unit: Floats
    weighted: bool
    heaviest: float

    def pick_rows(self) -> tuple[slice, Floats]:
        """Return the new rows that the covariance is measured on, and a factor for each one's deviation."""
        rows = slice(None, None, -(-len(self.new) // _COVARIANCE_ROWS))
        return rows, self.new[rows] / np.linalg.norm(self.new[rows])


def match_mean(
    x: Floats, present: Floats, means: Floats, variances: Floats, weights: RowWeights
) -> MomentConditions:
    """Return the condition on the mean of the new numbers `x`, among the rows where they are not NaN.

    By class, `present` is the share of the training rows with a value, which had these means and variances.
    """
    kept = ~np.isnan(x)
    mean, new_present = np.average(x[kept], weights=weights.new[kept]), np.average(kept, weights=weights.new)
    rows, factor = weights.pick_rows()
    # Rows with a value may be rarer than in training, and their mean is then less certain.
    scale = max(1.0, present[weights.by_class > 0].min() / new_present)
    deviations = np.where(kept[rows], x[rows] - mean, 0.0) * factor * scale
    return MomentConditions(
        (present * (means - mean))[None], (present * variances)[None], deviations[:, None]
    )


def match_items(
    trained: Any, new: Any, weights: RowWeights, pruned_up_to: float = 0
) -> MomentConditions | None:
    """Return the conditions on the mix of some items, or None if they cannot tell the classes' shares.

    `trained` and `new` are SciPy matrices of counts, with the shapes (items, classes) and (new rows, items).
    The last item has no score. It stands for all that training never saw or pruned, which it may have done to
    those with a count of up to `pruned_up_to`.

    The statistics are the sums of the scores of a row's items, less the new rows' mean score for each item.
    """
    from scipy.sparse import diags_array

    amounts, new_totals = trained.sum(axis=0), weights.new @ new
    has_items = amounts > 0
    if has_items.sum() < 2 or not new_totals.any():
        return None
    shares = (trained @ diags_array(1 / np.where(has_items, amounts, 1))).tocsr()
    repeats = _estimate_repeats(new)
    unevenness = _estimate_unevenness(trained, repeats, weights.unit) if weights.weighted else 0.0
    has_heavy_rows = weights.weighted and weights.heaviest > _HEAVY_ROW * weights.unit[has_items].max()
    # The row behind a typical count is heavier than a typical row, by the factor 1 + variance / mean².
    weights = weights._replace(unit=weights.unit * (1 + unevenness))
    row_counts = trained @ (1 / weights.unit) / repeats
    whole_rows = not weights.weighted and np.array_equal(weights.by_class, weights.by_class.round())
    unscored = np.maximum(
        pruned_up_to / weights.unit[has_items].min() / repeats,
        0 if whole_rows else _UNSCORED_WEIGHTED_ROWS + _UNSCORED_UNEVEN_ROWS * unevenness,
    )
    if len(row_counts) > _MOST_SCORED_ITEMS:
        unscored = np.maximum(unscored, np.sort(row_counts)[-_MOST_SCORED_ITEMS - 1])
    unscored[-1] = np.inf
    (scored,) = (row_counts > unscored).nonzero()
    if are_scores := len(scored) > max(_FEW_ITEMS, 2 * int(has_items.sum())):
        if has_heavy_rows:
            return None
        scores, means = _score_by_class(shares, amounts, row_counts - unscored, repeats, weights)
        unseen_variance = np.zeros(len(amounts))
    else:
        # Few items are matched one by one. Both sides choose which, so that the choice favours neither.
        scored = scored[(row_counts + new_totals / repeats)[scored] >= _COMMON_ROWS]
        scores, means = np.eye(len(scored)), shares[scored].toarray()
        # A class may have an item that its training rows happened to lack.
        unseen_variance = np.divide(weights.unit, amounts, out=np.zeros(len(amounts)), where=has_items)
    if not len(scored):
        return None

    # Scores and shares have a fixed sum, so not every direction varies. Keep those that do, uncorrelated.
    shares, new_shares = shares[scored], new_totals[scored] / new_totals.sum()
    pooled = (shares.sum(axis=1) + new_shares) / (has_items.sum() + 1)
    centre = pooled @ scores
    spread, directions = np.linalg.eigh((scores.T * pooled) @ scores - np.outer(centre, centre))
    varies = spread > max(_NO_VARIANCE * spread[-1], _NO_VARIANCE**1.5)
    basis = directions[:, varies] / np.sqrt(spread[varies])
    scores, means = scores @ basis, basis.T @ means

    lengths = np.divide(amounts, weights.by_class, out=np.zeros(len(amounts)), where=has_items)
    mean = new_shares @ scores
    variances = (shares.T @ scores**2 - (shares.T @ scores) ** 2).T
    variances += np.outer(((scores - pooled @ scores) ** 2).sum(axis=0), unseen_variance)
    rows, factor = weights.pick_rows()
    deviations = new[rows][:, scored] @ scores - np.outer(new[rows].sum(axis=1), mean)
    # Items may be rarer in the new rows than in training, and their mix is then less certain.
    usual = np.clip(new_totals.sum() / weights.new.sum(), lengths[has_items].min(), lengths.max())
    scale = usual * weights.new.sum() / new_totals.sum()
    return MomentConditions(
        lengths * (means - mean[:, None]),
        lengths * variances,
        deviations * factor[:, None] * scale,
        are_scores,
    )


def _score_by_class(
    shares: Any, amounts: Floats, spare_rows: Floats, repeats: Floats, weights: RowWeights
) -> tuple[Floats, Floats]:
    """Return a score for each item and class, and the mean of each score over held-out items of each class.

    `shares` has the share p[j, c] of item j among the `amounts` items of class c. `spare_rows` says by how
    many training rows n[j] each item is above the least that has a score. Only those above it are returned.

        score[j, c] = n[j] / (n[j] + 3) × (p[j, c] / Σ p[j, ·] - 1 / classes)
    """
    from scipy.sparse import coo_array

    def trust(rows: Floats) -> Floats:
        return np.asarray(np.maximum(rows, 0) / (np.maximum(rows, 0) + _HALF_SCORE_ROWS))

    scored, even, share_sums = spare_rows > 0, (amounts > 0) / np.count_nonzero(amounts), shares.sum(axis=1)
    scores = trust(spare_rows[scored, None]) * (shares[scored].toarray() / share_sums[scored, None] - even)

    # The same formula for each cell of the counts, with what one row added to it taken out.
    cells = shares.tocoo()
    (item, label), share = cells.coords, cells.data
    unit = weights.unit[label]
    own = np.minimum(share, repeats[item] * unit / np.where(amounts > 0, amounts, 1)[label])
    rows_left = np.maximum(1 - unit / np.maximum(weights.by_class[label], unit), 0.5)
    lost = share - (share - own) / rows_left
    trusted = share * trust(spare_rows[item] - own * amounts[label] / unit / repeats[item])
    sums_left = share_sums[item] - lost
    ratio = np.divide(trusted, sums_left, out=np.zeros(len(item)), where=sums_left > 1e-9 * share)
    means = (shares.T @ coo_array((ratio, (item, label)), cells.shape)).toarray()
    means -= np.diag(np.bincount(label, ratio * lost, len(even)))
    return scores, means - np.outer(even, np.bincount(label, trusted, len(even)))


def _estimate_unevenness(trained: Any, repeats: Floats, unit: Floats) -> float:
    """Return roughly the variance of the training weights within a class, over the square of their mean.

    Training did not record it. But the smallest counts are the weights of single rows, so they show how far
    below the mean `unit` a light row is. The result is from 0 to 1.
    """
    cells = trained.tocoo()
    (item, label), counted = cells.coords, cells.data > 0
    rows = (cells.data / unit[label] / np.minimum(repeats[item], 1))[counted]
    return float(max(0.0, 1 - np.quantile(rows, _LIGHT_ROW_QUANTILE))) ** 2


def _estimate_repeats(new: Any) -> Floats:
    """Return how often each item occurs in the row of a typical occurrence, Σ count² / Σ count.

    Training did not record that, so it comes from the new rows. An item that few of them have is drawn toward
    the figure of the rare items together.
    """
    totals, squares, rows = new.sum(axis=0), new.power(2).sum(axis=0), (new > 0).sum(axis=0)
    repeats = np.divide(squares, totals, out=np.zeros(len(totals)), where=totals > 0)
    rare = (rows > 0) & (rows <= np.median(rows[rows > 0]))
    rare[-1] &= rare.sum() == 1
    usual = np.average(repeats[rare], weights=np.sqrt(totals[rare]))
    return np.asarray((rows * repeats + usual) / (rows + 1))
