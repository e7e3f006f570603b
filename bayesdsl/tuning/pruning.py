"""Cutting a model down, size by size, while its probabilities change as little as they can.

The terms that remain are fitted to the whole model's probabilities, and not to the labels again. So a small
model keeps the shrinkage and calibration that stacking gave the large one. This is projection predictive
selection (Piironen, Paasiniemi and Vehtari, 2020), by backward elimination.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from bayesdsl.tuning.context import SearchFit, SearchTerm
from bayesdsl.tuning.proposals import Proposal, WeightedProposal
from bayesdsl.tuning.weights import WeightFit

# A term that never moves the log-odds by this much is idle.
_IDLE = 0.01
# A feature's offsets count only while it has some weight.
_LEAST_WEIGHT = 0.001
# At most one term in so many is dropped before the others are fitted again.
_DROPPED_AT_ONCE = 8
# A drop is undone if it loses this many times what was expected.
_SURPRISE = 2.5
# Each size that is tried is this many times the one before, or else one more.
_GROWTH = 1.22


def list_sizes(largest: int, most: int | None) -> list[int]:
    """Return the numbers of terms to try, in ascending order, up to the `largest` or the `most` allowed."""
    sizes, last = [1], largest if most is None else min(largest, most)
    while sizes[-1] < last:
        sizes.append(min(last, max(sizes[-1] + 1, round(sizes[-1] * _GROWTH))))
    return sizes


def prune(whole: SearchFit, sizes: Iterable[int]) -> dict[int, SearchFit]:
    """Return for each size a model of at most so many terms, or of only those that must stay."""
    fit = WeightFit(
        whole.truth, whole.row_weight, whole.fixed, whole.copy().terms, teacher=whole.prediction.posterior
    )
    idle = [term for term in fit.terms if not _must_stay(term) and _is_idle(term)]
    if idle:
        _drop(fit, idle)
    pruned, measured = {}, dict[Proposal, float]()
    for size in sorted(sizes, reverse=True):
        while (excess := count_terms(fit) - size) > 0 and not all(map(_must_stay, fit.terms)):
            fit = _drop_least_useful(fit, excess, measured)
        pruned[size] = fit
    return pruned


def _drop_least_useful(fit: SearchFit, most: int, measured: dict[Proposal, float]) -> SearchFit:
    """Return a fit without up to `most` of the terms, or the same fit if a term proved to be worth more.

    A term's worth is estimated from the curvature, which misses what it says of rows that it makes nearly
    certain. So the loss is measured after each drop, and `measured` keeps the worth of such terms.
    """
    estimates = fit.estimate_worth().tolist()
    worth = {
        term.key[0]: max(nats, measured.get(term.key[0], 0))
        for term, nats in zip(fit.terms, estimates, strict=True)
    }
    for count in dict.fromkeys([min(most, 1 + len(fit.terms) // _DROPPED_AT_ONCE), 1]):
        smaller = fit.copy()
        droppable = [term for term in smaller.terms if not _must_stay(term)]
        dropped = sorted(droppable, key=lambda term: worth[term.key[0]] / len(term.key))[:count]
        _drop(smaller, dropped)
        lost = smaller.loss - fit.loss
        if not lost > _SURPRISE * (1 + sum(worth[term.key[0]] for term in dropped)):
            return smaller
    measured[dropped[0].key[0]] = lost
    return fit


def count_terms(fit: SearchFit) -> int:
    """Count the features that would have a weight in the spec."""
    return sum(part.weight > 0 for part in list_parts(fit))


def list_parts(fit: SearchFit) -> list[WeightedProposal]:
    """Return each proposal of a fit with its weight and offsets."""
    parts = []
    for term in fit.terms:
        first, *others = term.key
        carries = term.offsets is not None or (first.offsets_are_pinned and first.feature.offsets)
        weight = max(term.weight, _LEAST_WEIGHT) if carries and not term.pinned else term.weight
        parts += [WeightedProposal(first, weight, term.offsets)]
        parts += [WeightedProposal(proposal, term.weight) for proposal in others]
    return parts


def measure_worth(fit: SearchFit) -> list[WeightedProposal]:
    """Return the parts of a fit, each with how far the out-of-fold log loss rises if it is simply deleted."""
    labelled = WeightFit(fit.truth, fit.row_weight, fit.fixed, fit.terms)
    worth = {term.key[0]: max(0.0, labelled.measure_without(term)) / len(fit.truth) for term in fit.terms}
    return [part._replace(worth=worth.get(part.proposal, 0.0)) for part in list_parts(fit)]


def _must_stay(term: SearchTerm) -> bool:
    first = term.key[0]
    return term.pinned or (first.offsets_are_pinned and bool(first.feature.offsets))


def _is_idle(term: SearchTerm) -> bool:
    return bool(term.weight * np.ptp(term.scores, axis=0).max() < _IDLE)


def _drop(fit: SearchFit, dropped: Sequence[SearchTerm]) -> None:
    """Drop some terms and fit the rest again. Offsets pass to the term that is most often present."""
    heirs = [
        term
        for term in fit.terms
        if term not in dropped and len(term.key) == 1
        if not (term.pinned or term.key[0].offsets_are_pinned or term.key[0].reads_text)
    ]
    offsets = next((term.offsets for term in dropped if term.offsets is not None), None)
    if offsets is not None and heirs and all(heir.offsets is None for heir in heirs):
        max(heirs, key=lambda heir: (round(float(heir.evidence.mean()), 2), heir.weight)).offsets = offsets
    fit.drop(dropped)
    fit.fit(0.2)
