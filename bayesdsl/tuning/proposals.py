"""A feature that the search may put in the spec, and its cross-fitted scores."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import Values, sum_text_column_costs
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions.feature import Feature
from bayesdsl.evaluation.cross_fit import CountedFold, CrossFit
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.spec.definition import collect_inputs, link_features
from bayesdsl.tuning.derivatives import Scores
from bayesdsl.tuning.weights import to_scores


@dataclass(frozen=True, eq=False)
class Proposal:
    """A declared feature, perhaps with other options, or a feature to add.

    Attributes:
        name: The feature's name. An addition gets a number after it if the name is taken.
        feature: What the spec would say.
        linked_feature: What the engine would run for it, which includes its parents.
        read: Finds its values among those of the declared features.
        reason: Why it is added. A declared feature has none.
        parents: The proposals on which it depends.
        derived: The derived columns that it needs, as {name: expression}.
        child: For an addition with parents, the same feature without them.
    """

    name: str
    feature: Feature
    linked_feature: Feature
    read: Callable[[Mapping[str, Values]], Values]
    reason: str = ""
    parents: tuple[Proposal, ...] = ()
    derived: Mapping[str, str] = field(default_factory=dict)
    child: Proposal | None = None

    @property
    def declared(self) -> bool:
        return not self.reason

    @property
    def weight_is_pinned(self) -> bool:
        return "weight" in self.feature.pin

    @property
    def offsets_are_pinned(self) -> bool:
        return "offsets" in self.feature.pin

    @cached_property
    def reads_text(self) -> bool:
        return bool(sum_text_column_costs(self.linked_feature.inputs()))

    def with_feature(self, feature: Feature) -> Proposal:
        """Return the same proposal with other options. It must have no parents."""
        return replace(self, feature=feature, linked_feature=feature.with_unseen_skipped())

    def read_numbers(self, sample: Sample) -> Floats | None:
        """Return the numbers that it reads. Dates give None, since their round figures would mean nothing."""
        values = self.read(sample.values)
        if values.as_numbers() is None or cast("Measured", values).dates:
            return None
        return values.as_numbers()


class WeightedProposal(NamedTuple):
    """A proposal as part of a model. `worth` is how far the mean log loss rises without it."""

    proposal: Proposal
    weight: float
    offsets: Floats | None = None
    worth: float = 0.0


class TermScores(NamedTuple):
    """A term's unweighted scores by class and row, and each row's share of its offsets."""

    scores: Scores
    evidence: NDArray[np.float32]

    def take(self, rows: Ints) -> TermScores:
        return TermScores(self.scores.take(rows, axis=1), self.evidence[rows])


class ProposalScorer:
    """Scores proposals on the held-out rows of a sample, and counts again only when their options need it.

    `fold` and `withheld` are as for `CrossFit`, and `rows` lists the rows that are scored.
    """

    def __init__(self, sample: Sample, fold: Ints, withheld: Mapping[int, Collection[int]]) -> None:
        context = sample.classes.make_context(sample.spec)
        self._sample, self._cross_fit = sample, CrossFit(sample.truth, sample.weight, fold, withheld, context)
        self.rows = self._cross_fit.rows
        # Only the latest feature's values and counts are kept: for text they are large.
        self._values: dict[object, Values] = {}
        self._counted: dict[object, list[CountedFold]] = {}

    def score(self, proposal: Proposal) -> TermScores:
        """Return the proposal's out-of-fold scores for `rows`."""
        feature = proposal.linked_feature
        options = feature.model_dump(include=set(feature.counting))
        key = (proposal.read, feature.statistic, feature.reading(), *options.values())
        if key not in self._counted:
            self._counted.clear()
            self._counted[key] = self._cross_fit.count(feature, self._read(proposal))
        log_likelihoods, evidence = self._cross_fit.score(feature, self._counted[key])
        return TermScores(to_scores(log_likelihoods), evidence)

    def _read(self, proposal: Proposal) -> Values:
        """Return the proposal's values in every row, prepared once for all the folds."""
        values = self._values.get(proposal.read) or proposal.read(self._sample.values)
        values = values.prepare_for_subsets([wanted.reading for wanted in proposal.linked_feature.inputs()])
        self._values = {proposal.read: values}
        return values


def list_declared(sample: Sample) -> list[WeightedProposal]:
    """Return the features that score in the given spec, with their weights and offsets."""
    spec, declared = sample.spec, []
    context = sample.classes.make_context(spec)
    for name, link in link_features(spec).items():
        feature, offsets = spec.features[name], None
        if feature.offsets:
            offsets = np.zeros(context.classes)
            for label, offset in feature.offsets.items():
                if (position := context.find_class(label)) >= 0:
                    offsets[position] = offset
        if feature.weight:
            proposal = Proposal(name, feature, link.feature.with_unseen_skipped(), itemgetter(name))
            declared.append(WeightedProposal(proposal, feature.weight, offsets))
    return declared


def copy_for_addition(feature: Feature, **changes: object) -> Feature:
    """Copy a feature's way of reading its column, without its weight, offsets and pins."""
    return feature.model_copy(update={"weight": 0.0, "offsets": None, "pin": (), **changes})


def join_name(*words: str) -> str:
    """Join words and column names with underscores. Signs stay, since they may tell two columns apart."""
    return re.sub(r"\s+", "_", " ".join(words).strip())


def name_derived_column(wish: str, expression: str, sample: Sample, added: Mapping[str, str]) -> str:
    """Return a name for a derived column: that of an equal one in the spec, or else one that is free."""
    spec = sample.spec
    for name, existing in spec.derived.items():
        if existing == expression:
            return name
    taken = {
        spec.target,
        spec.sample_weight,
        *spec.derived,
        *added,
        *(i.column for i in collect_inputs(spec)),
    }
    return find_free_name(wish, taken)


def find_free_name(wish: str, taken: Collection[str | None]) -> str:
    """Return the name that is wished for, with a number after it if it is taken."""
    name, number = wish, 1
    while name in taken:
        number += 1
        name = f"{wish}_{number}"
    return name
