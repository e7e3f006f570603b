"""Estimate the class shares of the new rows, with an interval, or say why that cannot be done.

`_fit_shares` solves the features' moment conditions (see `moments`) by the generalised method of moments.
That is sound only if each class still looks as it did (label shift). So `estimate_shares` runs the drift
tests again under the fitted shares. It leaves out the few features that still differ, and gives no estimate
if many do.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.errors import listed
from bayesdsl.inspection.drift.base import ClassMix
from bayesdsl.inspection.drift.detection import DriftResults, DriftSuite
from bayesdsl.inspection.drift.moments import MomentConditions

# The interval is this many standard errors to either side, for 95%.
_INTERVAL_ERRORS = 1.96
# There is no estimate if an interval would reach further than this to either side.
_WIDEST_MARGIN = 0.25
# Nor is there one if this share of the features has moved in a way that no class shares explain. The cause
# has then probably reached the others too, by less than their tests can show.
_MOST_UNEXPLAINED = 0.25
# Classes with fewer training rows than this get no estimate, if together they had at most this share.
_LEAST_CLASS_ROWS, _MOST_IGNORED_SHARE = 5, 0.01
# At most this many statistics are matched, those that differ most between the classes.
_MOST_STATISTICS = 400
# Their covariance is shrunk toward its diagonal by at least this share, and by half if there are only this
# many rows for each statistic.
_LEAST_SHRINKAGE, _ROWS_PER_STATISTIC = 0.02, 3
# In least squares, the constraint that the shares sum to 1 weighs this many times the largest term.
_CONSTRAINT_WEIGHT = 1e4
# Features in conflict with the others are left out one by one at most this many times.
_MOST_REFITS = 6
# The chance of wrongly finding a feature in conflict with the others, and the most that are tried at a time.
_FALSE_CONFLICT_RATE, _MOST_SUSPECTS = 0.01, 8
# The rows of a class are taken to vary at least this share as much as the new rows do.
_LEAST_CLASS_VARIANCE = 0.1
# New class shares explain nothing unless this share of the rows has changed class.
_LEAST_SHARE_SHIFT = 0.03
# They explain a change if they leave at most this share of its `neg_log_p`, which is half of its size.
_UNEXPLAINED_SHARE = 0.25


@dataclass(frozen=True)
class ShareEstimate:
    """The class shares of the new rows.

    Attributes:
        note: What the estimate rests on, or why there is none, as a sentence.
        bounds: The estimate, and the low and high ends of its 95% interval, with the shape (3, classes). It
            is None if there is no estimate, and NaN for a class that has none.
        explained: The features that drifted only because the class shares changed.
    """

    note: str
    bounds: Floats | None = None
    explained: Sequence[str] = ()


class _ShareFit(NamedTuple):
    """Class shares that were fitted to some moment conditions.

    Attributes:
        share: The shares that fit best, of those that are not negative.
        unconstrained: The shares that would fit best if they could be negative.
        error: The standard errors of those.
        misfit: Hansen's J, which is about χ² if only the shares have changed.
        freedom: Its degrees of freedom.
        testable: Whether the features could have contradicted the shares.
    """

    share: Floats
    unconstrained: Floats
    error: Floats
    misfit: float = 0.0
    freedom: int = 0
    testable: bool = False


class _Candidate(NamedTuple):
    """A fit without some features, and the results of all the drift tests under its shares."""

    left_out: frozenset[str]
    fit: _ShareFit
    results: DriftResults


def estimate_shares(suite: DriftSuite, baseline: DriftResults) -> ShareEstimate:
    """Estimate the class shares of the new rows. `baseline` has the results under the training shares."""
    if len(baseline.mix.share) > limits.ESTIMATED_CLASSES:
        return _decline(f"there are over {limits.ESTIMATED_CLASSES} classes")
    if (fitted := _select_classes(baseline.mix)).sum() < 2:
        return _decline("only one class has enough training rows")
    expected = [name for name in suite.tests if suite.allowances.expects_drift(name)]
    if len(expected) == len(suite.tests):
        return _decline("the spec expects every feature to drift" if expected else "no feature has a weight")
    left_out, fit, shifted = _choose_fit(suite, baseline, expected)
    unexplained = [name for name in suite.tests if name in shifted.moved or name in left_out - {*expected}]
    if unexplained and len(unexplained) >= _MOST_UNEXPLAINED * len(suite.tests):
        return _decline(f"new shares alone do not explain how {listed(unexplained)} moved")
    margin = _INTERVAL_ERRORS * fit.error
    if margin.max() > _WIDEST_MARGIN:
        return _decline(
            f"these rows and features do not fix them to within {100 * _WIDEST_MARGIN:.0f} points"
        )
    if not fit.testable and (moved := [name for name in baseline.moved if name not in left_out]):
        return _decline(f"nothing tells new shares from another cause of the change in {listed(moved)}")
    # Where the best fit is out of bounds, the interval is as wide as it would be on the bound.
    centre, share = np.clip(fit.unconstrained, 0, 1), np.zeros(len(margin))
    share[fitted] = _remove_negative_shares(fit.unconstrained[fitted], margin[fitted])
    bounds = np.clip([share, np.minimum(centre - margin, share), np.maximum(centre + margin, share)], 0, 1)
    note = "Class shares are estimated without labels, and hold if each class looks as it did."
    if left_out:
        note += f" The estimate does not use {listed([name for name in suite.tests if name in left_out])}."
    if baseline.mix.share[~fitted].any():
        note += f" A class with under {_LEAST_CLASS_ROWS} training rows has none."
        bounds[:, ~fitted & (baseline.mix.share > 0)] = np.nan
    return ShareEstimate(note, bounds, _find_explained_features(shifted, baseline))


def _select_classes(mix: ClassMix) -> Bools:
    """Mark the classes to fit a share for. Those that training hardly saw would only soak up noise."""
    rare = mix.class_rows < _LEAST_CLASS_ROWS
    return ~rare if mix.share[rare].sum() <= _MOST_IGNORED_SHARE else mix.share > 0


def _remove_negative_shares(shares: Floats, margin: Floats) -> Floats:
    """Make shares that sum to 1 non-negative, at the cost of those that are within their margin of 0.

    The best non-negative fit would take most from the largest class, and so lean against it. Here the small
    ones are projected onto the simplex of what the others leave: all that stay above 0 lose the same amount.
    """
    small, result = shares < margin, shares.copy()
    if small.any():
        left = max(0.0, 1 - shares[~small].sum())
        excess = (np.cumsum(np.sort(shares[small])[::-1]) - left) / np.arange(1, small.sum() + 1)
        result[small] = np.maximum(shares[small] - excess.max(), 0)
    return np.asarray(result / result.sum())


def _decline(reason: str) -> ShareEstimate:
    return ShareEstimate(f"Class shares are not estimated, since {reason}.")


def _choose_fit(suite: DriftSuite, baseline: DriftResults, expected: Collection[str]) -> _Candidate:
    """Fit the shares without the `expected` features, nor those that moved for another reason.

    It starts from all the features. Starting from the steady ones would lean toward the training shares,
    since agreeing with those is what makes a feature steady.
    """
    conditions = {
        name: [found for test in tests if (found := test.match_moments()) is not None]
        for name, tests in suite.tests.items()
        if name not in expected
    }

    def fit_without(names: Collection[str]) -> _ShareFit:
        kept = [found for name, parts in conditions.items() if name not in names for found in parts]
        return _fit_shares(kept, baseline.mix, suite.context.effective_rows)

    left_out = frozenset(expected)
    for refits in count():
        fit = fit_without(left_out)
        results = DriftResults.from_suite(replace(baseline.mix, share=fit.share), suite)
        moved = [name for name in results.moved if name not in left_out]
        # A faulty feature may pull the shares so far that it seems to fit, and the sound ones do not.
        suspects = [name for name in dict.fromkeys([*baseline.moved, *moved]) if name not in left_out]
        conflicts = {
            name: _test_conflict(fit, fit_without({*left_out, name})) for name in suspects[:_MOST_SUSPECTS]
        }
        if min(conflicts.values(), default=1) < _FALSE_CONFLICT_RATE / len(conditions):
            moved = [min(conflicts, key=conflicts.__getitem__)]
        if not moved:
            break
        # If it takes too long to find the faulty features one by one, all that are in doubt go.
        left_out = left_out.union(moved if refits < _MOST_REFITS else suspects)
    return _Candidate(left_out, fit, results)


def _test_conflict(fit: _ShareFit, without: _ShareFit) -> float:
    """Return the p-value of the misfit that one feature adds, by the difference of Hansen's J statistics."""
    from scipy.special import chdtrc

    return float(chdtrc(max(1, fit.freedom - without.freedom), max(0.0, fit.misfit - without.misfit)))


def _fit_shares(conditions: Sequence[MomentConditions], before: ClassMix, new_rows: float) -> _ShareFit:
    """Return the class shares that best meet the conditions. A class that is not selected gets 0."""
    (trained,) = _select_classes(before).nonzero()
    start = before.share[trained] / before.share[trained].sum()
    fit = _ShareFit(start, start, np.ones(len(trained)))
    if (joined := _join_conditions(conditions, trained)) is not None:
        # The noise of the training means depends on the shares, so the first fit only finds about where.
        for _ in range(2):
            fit = _solve(joined, fit.share, before.class_rows[trained], new_rows)
    in_all_classes = np.zeros((3, len(before.share)))
    in_all_classes[:, trained] = fit.share, fit.unconstrained, fit.error
    share, unconstrained, error = in_all_classes
    testable = fit.freedom > 0 or any(part.are_scores for part in conditions)
    return fit._replace(share=share, unconstrained=unconstrained, error=error, testable=testable)


def _join_conditions(conditions: Sequence[MomentConditions], classes: Ints) -> MomentConditions | None:
    """Return the statistics that best tell these classes apart, standardised, or None if none do."""
    if not conditions:
        return None
    residuals = np.concatenate([part.residuals[:, classes] for part in conditions])
    variances = np.concatenate([part.variances[:, classes] for part in conditions])
    deviations = np.concatenate([part.deviations for part in conditions], axis=1)
    between = residuals.var(axis=1)
    total = np.maximum(variances.mean(axis=1) + between, (deviations**2).sum(axis=0))
    (usable,) = (np.isfinite(total) & (between > 1e-20 * total)).nonzero()
    if not len(usable):
        return None
    kept = usable[np.argsort(-between[usable] / total[usable], kind="stable")[:_MOST_STATISTICS]]
    spread = np.sqrt(total[kept])[:, None]
    return MomentConditions(
        residuals[kept] / spread, variances[kept] / spread**2, deviations[:, kept] / spread.T
    )


def _solve(conditions: MomentConditions, start: Floats, class_rows: Floats, new_rows: float) -> _ShareFit:
    """Fit shares s near `start`, given residuals R whose statistics have the covariance C in one row.

        minimise  sᵀ (Rᵀ C⁻¹ R - λ N) s,  with Σ s = 1,  where N = diag(v / class_rows) + 1 / new_rows

    Here v is how much each class's rows vary, relative to the new rows. Sampling gives R s the covariance
    (sᵀ N s) C. Plain least squares would favour the shares at which that is least, which are those of
    training. Subtracting λ N removes that lean, as limited-information maximum likelihood does: λ is the
    least misfit sᵀ Rᵀ C⁻¹ R s / sᵀ N s, but no more than sampling explains. Any misfit beyond that widens the
    errors, which come from the sandwich formula.
    """
    from scipy.linalg import eigh, null_space
    from scipy.optimize import nnls

    (residuals, variances, deviations, _), classes = conditions, len(start)
    covariance = deviations.T @ deviations
    # The new rows may by chance lack the rare values that training had.
    diagonal = np.maximum(np.maximum(covariance.diagonal(), variances @ start), 1 / new_rows)
    np.fill_diagonal(covariance, diagonal)
    pseudo_rows = _ROWS_PER_STATISTIC * len(residuals)
    shrinkage = max(_LEAST_SHRINKAGE, pseudo_rows / (pseudo_rows + min(new_rows, len(deviations))))
    precision = np.linalg.inv((1 - shrinkage) * covariance + shrinkage * np.diag(diagonal))
    relative = (1 / diagonal) @ variances
    relative = np.maximum(relative / (relative @ start or 1.0), _LEAST_CLASS_VARIANCE)
    gram, sampling = residuals.T @ precision @ residuals, np.diag(relative / class_rows) + 1 / new_rows
    misfit = max(0.0, float(eigh(gram, sampling, eigvals_only=True)[0]))
    freedom, all_noise = max(0, len(residuals) - classes + 1), float((precision * covariance).sum())
    by_chance, noise = all_noise * freedom / len(residuals), float(start @ sampling @ start)
    changes = null_space(np.ones((1, classes)))

    def invert(curvature: Floats) -> Floats:
        """Invert over the changes that keep the sum. A prior of variance 1 decides what is wholly open."""
        scales, axes = np.linalg.eigh(changes.T @ curvature @ changes)
        return np.asarray(changes @ axes / (np.maximum(scales, 0) + noise) @ (changes @ axes).T)

    curvature = gram - min(misfit, by_chance) * sampling
    unconstrained = start - invert(curvature) @ curvature @ start
    # For the errors, only as much of a difference between classes counts as noise could not have made.
    inverse = invert(gram - all_noise * sampling)
    influence = precision @ residuals @ inverse
    variance = noise * (influence * (covariance @ influence)).sum(axis=0) * max(1, misfit / max(by_chance, 1))
    variance += noise**2 * (inverse**2).sum(axis=0)

    # The nearest shares that are not negative, by the same measure of distance.
    scales, axes = np.linalg.eigh(curvature + noise * np.eye(classes))
    root = np.sqrt(np.maximum(scales, 0))[:, None] * axes.T
    constraint = _CONSTRAINT_WEIGHT * float(np.abs(root).max() * np.abs(unconstrained).max() * classes)
    matrix, target = np.vstack([root, np.full(classes, constraint)]), [*root @ unconstrained, constraint]
    share = nnls(matrix, np.array(target), maxiter=100 * classes)[0]
    return _ShareFit(share / share.sum(), unconstrained, np.sqrt(variance), misfit, freedom)


def _find_explained_features(shifted: DriftResults, baseline: DriftResults) -> list[str]:
    """Return the features that drifted only because the class shares changed.

    `baseline` has the results under the training shares, and `shifted` those under the estimated shares.
    """
    moved = abs(shifted.mix.share - baseline.mix.share).sum() / 2
    if moved < _LEAST_SHARE_SHIFT or len(shifted.moved) >= len(baseline.moved):
        return []
    return [
        name
        for name in baseline.drifted
        if name not in shifted.moved
        and shifted.find_strongest(name) <= _UNEXPLAINED_SHARE * baseline.find_strongest(name)
    ]
