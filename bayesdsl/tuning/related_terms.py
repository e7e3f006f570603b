"""Forward selection among the aggregates of related tables.

Scoring hundreds of candidates out of fold would be slow, and most repeat each other. So each round screens
them all in a few coarse bins against the errors that remain, scores a shortlist in full, and adds the few
that would save most. Among n candidates each must save ln n nats, which chance alone seldom does.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesdsl._utils.binning import choose_round_edges
from bayesdsl.tuning.context import SPANS, USUAL_SPAN, SearchContext, SearchFit, SearchTerm
from bayesdsl.tuning.options import OptionSearch, change_options
from bayesdsl.tuning.proposals import Proposal

# Each round scores so many more candidates in full, and adds at most so many.
_SHORTLIST, _BATCH = 24, 4
# The search ends with so many terms, or after so many rounds in a row that add nothing.
_MOST_AGGREGATES, _PATIENCE = 32, 2
_SCREENING_BINS = 8


def add_aggregates(context: SearchContext, fit: SearchFit, candidates: Sequence[Proposal]) -> Iterator[float]:
    """Add to the fit the candidates that pay. Each round yields the share of the most that may be added."""
    size, least = len(fit.terms), math.log(len(candidates) + 8)
    waiting, scored = dict[Proposal, NDArray[Any]](), list[SearchTerm]()
    for candidate in candidates:
        numbers = candidate.read_numbers(context.sample) if candidate.derived else None
        if numbers is None:
            scored.append(context.build_term(candidate))
        elif edges := choose_round_edges(numbers, _SCREENING_BINS):
            bins = np.where(np.isnan(numbers), len(edges) + 1, np.searchsorted(edges, numbers))
            waiting[candidate] = bins.astype(np.uint8)
    idle_rounds = 0
    while idle_rounds < _PATIENCE and (room := _MOST_AGGREGATES + size - len(fit.terms)) > 0:
        yield 1 - room / _MOST_AGGREGATES
        for candidate in _shortlist(fit, waiting):
            del waiting[candidate]
            scored += _score_in_bins(context, candidate)
        admitted = fit.admit(scored, least, min(_BATCH, room)) if scored else []
        idle_rounds = 0 if admitted else idle_rounds + 1
        scored = [term for term in scored if term not in admitted]
        fit.fit()
        for term in [term for term in admitted if term.weight]:
            _choose_options(context, fit, term)
        fit.refresh()
        fit.fit()
        # An aggregate that a later one has made needless gives up its place.
        worth = fit.estimate_worth()
        if len(fit.terms) > size and worth[size:].min() < least / 2:
            fit.drop([fit.terms[size + int(worth[size:].argmin())]])
            fit.fit()


def _shortlist(fit: SearchFit, bins: dict[Proposal, NDArray[Any]]) -> list[Proposal]:
    """Return the candidates with the greatest Σ (G² − H) / (H + 1), over their bins and the classes.

    G and H are the gradient and the curvature of the loss in a bin. By chance alone, G² is about H.
    """
    gradient = fit.prediction.residuals.astype(np.float64)
    curvature = fit.prediction.posterior * (1 - fit.prediction.posterior) * fit.row_weight
    # The second of two classes mirrors the first.
    classes = range(1 if len(gradient) == 2 else len(gradient))

    def rate(candidate: Proposal) -> float:
        code = bins[candidate].astype(np.intp)
        sums = ((np.bincount(code, gradient[k]), np.bincount(code, curvature[k])) for k in classes)
        return float(sum(((slope**2 - bend) / (bend + 1)).sum() for slope, bend in sums))

    return sorted(bins, key=rate, reverse=True)[:_SHORTLIST]


def _score_in_bins(context: SearchContext, candidate: Proposal) -> list[SearchTerm]:
    """Return a number's term with the edges of this search, or none if it has too few values for any."""
    numbers = candidate.read_numbers(context.sample)
    assert numbers is not None, "only numbers are screened"
    edges = context.choose_edges(candidate.feature.column, numbers)
    feature = change_options(candidate.feature, {"edges": edges, "span": USUAL_SPAN})
    return [] if feature is None else [context.build_term(candidate.with_feature(feature))]


def _choose_options(context: SearchContext, fit: SearchFit, term: SearchTerm) -> None:
    """Give a new term the options that suit it, unless they were settled on all the rows."""
    if term.key[0] in context.known:
        return
    options = OptionSearch(context, fit, term)
    if options.feature.distribution == "binned":
        options.consider(change_options(options.feature, {"span": span}) for span in SPANS[::-1])
    options.consider_rounds(options.feature.tuning_rounds())
