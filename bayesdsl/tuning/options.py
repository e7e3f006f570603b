"""Choosing one feature's options: the shape of a number, its smoothing, and other views of a text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import numpy as np

from bayesdsl._utils.binning import choose_round_edges
from bayesdsl.distributions.binned import Binned
from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.feature_mixins import OptionChanges, TuningRound
from bayesdsl.distributions.feature_protocols import MultiView, Replaceable
from bayesdsl.distributions.registry import get_loaded_distributions
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.tuning.context import SPANS, USUAL_SPAN, SearchContext, SearchFit, SearchTerm
from bayesdsl.tuning.proposals import Proposal, copy_for_addition, join_name

# A change must save this many nats, so that chance alone rarely makes one.
_WORTHWHILE = 2.0
# The shapes that are tried for all numbers at once: bins under a span, or None for a gaussian.
SHAPES = (USUAL_SPAN, None, 0.13)
# Dates have no round edges, so they are cut at so many quantiles.
_DATE_BINS = 16
# Where single values matter, as fixed amounts do, so many bins are tried. The column must have few enough
# values for most of them to get a bin of their own, and the bins must save so many nats more.
_FINE_BINS, _FEW_VALUES, _FOR_FINE_BINS = 128, 256, 8.0
# The options that a feature keeps when its distribution changes.
_SHARED = ("column", "weight", "missing", "missing_values", "pin", "raises", "lowers")


class OptionSearch:
    """Tries other options for one term of a fit, with the other terms held still.

    Attributes:
        term: The best version so far, which also stands in the fit.
    """

    def __init__(self, context: SearchContext, fit: SearchFit, term: SearchTerm) -> None:
        self._context, self._fit, self.term = context, fit, term
        self._rest = fit.score_without(term)
        self._tried = [self.feature]
        self._loss_to_beat = self._fit_alone(term)[1] - _WORTHWHILE

    @property
    def feature(self) -> Feature:
        return self.term.key[0].feature

    def consider(self, features: Iterable[Feature | None], extra: float = 0.0) -> bool:
        """Take the best of these versions of the feature if it saves enough, and tell whether one did.

        `extra` is how many nats more than usual it must save.
        """
        before = self.term
        for feature in features:
            if feature is not None and feature not in self._tried:
                self._try(self._context.build_term(self.term.key[0].with_feature(feature)), extra)
        return self.term is not before

    def consider_shapes(self, declared: Proposal, shapes: Iterable[SearchTerm]) -> None:
        """Try the other `shapes` of a number, which are scored already, then other spans, then finer bins."""
        for shape in shapes:
            if shape.key[0].feature not in self._tried:
                self._try(shape)
        if self.feature.distribution != "binned":
            return
        self.consider(change_options(self.feature, {"span": span}) for span in SPANS[::-1])
        numbers = declared.read_numbers(self._context.sample)
        is_sharp = cast("Binned", self.feature).span == 0 and _is_reshapable(declared.feature)
        if is_sharp and numbers is not None and len(np.unique(numbers)) <= _FEW_VALUES:
            fine = change_options(self.feature, {"edges": choose_round_edges(numbers, _FINE_BINS)})
            self.consider([fine], extra=_FOR_FINE_BINS)

    def consider_rounds(self, rounds: Iterable[TuningRound]) -> None:
        """Try the changes that each round proposes to the best feature so far."""
        for propose in rounds:
            changes = propose(self.feature, self.term.key[0].read(self._context.sample.values))
            self.consider([change_options(self.feature, change) for change in changes])

    def _try(self, candidate: SearchTerm, extra: float = 0.0) -> None:
        self._tried.append(candidate.key[0].feature)
        other, loss = self._fit_alone(candidate)
        if loss < self._loss_to_beat - extra:
            other.declared = self.term.declared
            self._fit.replace(self.term, other)
            self.term, self._loss_to_beat = other, loss

    def _fit_alone(self, other: SearchTerm) -> tuple[SearchTerm, float]:
        fresh = other.copy()
        fresh.declared = True
        return fresh, self._fit.fit_replacement(self.term, self._rest, fresh)


def change_options(feature: Feature, changes: OptionChanges) -> Feature | None:
    """Return the feature with these options, or None if a pin or another option forbids them."""
    kept = feature.model_dump()
    if "distribution" in changes:
        differs = changes["distribution"] != feature.distribution
        if not _is_reshapable(feature) or (differs and {"distribution", "smoothing"} & {*feature.pin}):
            return None
        kept = {key: kept[key] for key in (*_SHARED, *feature.pin) if kept.get(key) is not None}
    options = kept | dict(changes)
    try:
        candidate = get_loaded_distributions()[options["distribution"]].model_validate(options)
    except ValueError:
        return None
    if any(candidate.conflicts(True)):
        return None
    pinned = set(feature.pin)
    return candidate if candidate.model_dump(include=pinned) == feature.model_dump(include=pinned) else None


def reshape(proposal: Proposal, span: float | None, context: SearchContext) -> Proposal:
    """Return a feature of numbers in one of the `SHAPES` if that is allowed and suits, and else as it is."""
    if not _is_reshapable(proposal.feature):
        return proposal
    shape: OptionChanges = {"distribution": "gaussian"}
    if span is not None:
        shape = {"distribution": "binned", "bins": _DATE_BINS, "span": span}
        if (numbers := proposal.read_numbers(context.sample)) is not None:
            edges = context.choose_edges(proposal.feature.column, numbers)
            shape = {"distribution": "binned", "edges": edges, "span": span}
    feature = change_options(proposal.feature, shape)
    if not isinstance(feature, Replaceable) or not feature.suits(proposal.read(context.sample.values)):
        return proposal
    return proposal.with_feature(feature)


def propose_views(proposal: Proposal, sample: Sample) -> Iterator[tuple[Proposal, Sequence[TuningRound]]]:
    """Propose additions that read the same column in other ways, each with the rounds that tune it."""
    if not isinstance(proposal.feature, MultiView):
        return
    for view in proposal.feature.views(proposal.read(sample.values)):
        if (feature := change_options(proposal.feature, view.changes)) is not None:
            feature = copy_for_addition(feature)
            name, reason = join_name(proposal.name, view.name), f"{feature.column} as {view.description}"
            yield Proposal(name, feature, feature, proposal.read, reason), view.rounds


def _is_reshapable(feature: Feature) -> bool:
    return isinstance(feature, Replaceable) and feature.is_replaceable()
