"""A feature that the search may add to the spec, and its out-of-fold scores."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import Values, text_columns
from bayesdsl.distributions.feature import Feature
from bayesdsl.evaluation.cross_fit import CountedFold, CrossFit
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.spec.definition import linked
from bayesdsl.tuning.weights import Terms, as_terms

_LONGEST_NAME = 60


@dataclass(frozen=True, eq=False)
class Proposal:
    """`feature` is what the spec would say, and `running` what the engine would run for it.

    `read` finds its values among those of the declared features. An addition has a `reason`, and its
    `name` is only a wish. It may need other features as `parents`, and `derived` columns.
    """

    name: str
    feature: Feature
    running: Feature
    read: Callable[[Mapping[str, Values]], Values]
    reason: str = ""
    parents: tuple[Proposal, ...] = ()
    derived: Mapping[str, str] = field(default_factory=dict)

    @property
    def declared(self) -> bool:
        return not self.reason

    @property
    def held(self) -> bool:
        """Whether its weight is pinned."""
        return "weight" in self.feature.pin

    @property
    def reads_text(self) -> bool:
        return bool(text_columns(self.running.inputs()))

    def as_feature(self, feature: Feature) -> Proposal:
        """The same proposal with other options. It has no parents."""
        return replace(self, feature=feature, running=feature.tolerant())


class Part(NamedTuple):
    """A proposal with its weight and offsets. `worth` is how far the log loss rises without it."""

    proposal: Proposal
    weight: float
    offsets: Floats | None = None
    worth: float = 0.0


def declared_parts(sample: Sample) -> list[Part]:
    """The features that score in the given spec."""
    spec, parts = sample.spec, []
    context = sample.classes.context(spec)
    for name, link in linked(spec).items():
        feature, offsets = spec.features[name], None
        if feature.offsets:
            offsets = np.zeros(context.classes)
            for label, offset in feature.offsets.items():
                if (at := context.place(label)) >= 0:
                    offsets[at] = offset
        if feature.weight:
            proposal = Proposal(name, feature, link.feature.tolerant(), itemgetter(name))
            parts.append(Part(proposal, feature.weight, offsets))
    return parts


def for_addition(feature: Feature, **changes: object) -> Feature:
    """A declared feature's way of reading its column, without its own part in the score."""
    return feature.model_copy(update={"weight": 0.0, "offsets": None, "pin": (), **changes})


def one_word(name: str) -> str:
    """A name for something new, which needs no quotes."""
    return re.sub(r"\W+", "_", name)[:_LONGEST_NAME].strip("_")


class Scored(NamedTuple):
    """Unweighted terms by class and row, and how much evidence each row gave."""

    terms: Terms
    evidence: Terms

    def take(self, rows: Ints) -> Scored:
        return Scored(self.terms.take(rows, axis=1), self.evidence[rows])


class ProposalScorer:
    """Scores proposals on the held-out rows of a sample, and counts again only when their options need it.

    `fold` and `withheld` are as for `CrossFit`, and `rows` lists the rows that are scored.
    """

    def __init__(self, sample: Sample, fold: Ints, withheld: Mapping[int, Collection[int]]) -> None:
        context = sample.classes.context(sample.spec)
        self._sample, self._cross_fit = sample, CrossFit(sample.truth, sample.weight, fold, withheld, context)
        self.rows = self._cross_fit.rows
        # Only the latest feature's values and counts are kept: for text they are large.
        self._values: dict[object, Values] = {}
        self._counted: dict[object, list[CountedFold]] = {}

    def scored(self, proposal: Proposal) -> Scored:
        """Return the proposal's out-of-fold terms for `rows`."""
        feature = proposal.running
        options = feature.model_dump(include=set(feature.counting))
        key = (proposal.read, feature.statistic, feature.reading(), *options.values())
        if key not in self._counted:
            self._counted.clear()
            self._counted[key] = self._cross_fit.count(feature, self._read(proposal))
        log_likelihoods, evidence = self._cross_fit.score(feature, self._counted[key])
        return Scored(as_terms(log_likelihoods), evidence)

    def _read(self, proposal: Proposal) -> Values:
        """Return the proposal's values in every row, prepared once for all the folds."""
        values = self._values.get(proposal.read) or proposal.read(self._sample.values)
        values = values.shared([wanted.reading for wanted in proposal.running.inputs()])
        self._values = {proposal.read: values}
        return values
