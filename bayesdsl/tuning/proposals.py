"""A feature that the search may add to the spec, and its out-of-fold scores."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl._utils.parallel import in_order
from bayesdsl.columns.base import Values, text_columns
from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.statistics.base import Rows, Statistic
from bayesdsl.distributions.term import Term
from bayesdsl.distributions.term_protocols import SumOfPieces
from bayesdsl.evaluation.folds import Pairs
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


@dataclass
class _Fold:
    """What the other folds counted, and this fold's own rows with the term that last encoded them."""

    training: Statistic
    rows: Ints
    values: Values
    encoder: Term | None = None
    encoded: Any = None

    def encoded_by(self, term: Term) -> Any:
        if not (
            isinstance(term, SumOfPieces)
            and isinstance(self.encoder, SumOfPieces)
            and term.encodes_like(self.encoder)
        ):
            self.encoder, self.encoded = term, term.encode(self.values)
        return self.encoded


class Scored(NamedTuple):
    """Unweighted terms by class and row, and how much evidence each row gave."""

    terms: Terms
    evidence: Terms

    def take(self, rows: Ints) -> Scored:
        return Scored(self.terms.take(rows, axis=1), self.evidence[rows])


class CrossFit:
    """For each fold in `tested`, the terms of its rows, from all folds but those that it withholds."""

    def __init__(self, sample: Sample, fold: Ints, tested: Mapping[int, Collection[int]]) -> None:
        self._sample, self._context = sample, sample.classes.context(sample.spec)
        classes = [str(at) for at in range(len(sample.classes))]
        code, pairs = Pairs.of(sample.truth, classes, fold, int(fold.max()) + 1)
        self._rows = Rows(code, len(pairs.names), sample.weight)
        self._held_out = [np.flatnonzero(fold == number) for number in tested]
        self._training = [pairs.leaving_out(withheld, classes) for withheld in tested.values()]
        # Only the latest feature's values and counts are kept: for text they are large.
        self._values: dict[object, Values] = {}
        self._counted: dict[object, list[_Fold]] = {}

    @cached_property
    def rows(self) -> Ints:
        """The rows of the tested folds, in the sample's order."""
        return np.sort(np.concatenate(self._held_out))

    def scored(self, proposal: Proposal) -> Scored:
        """For those `rows`."""
        feature = proposal.running
        options = feature.model_dump(include=set(feature.counting))
        key = (proposal.read, feature.statistic, feature.reading(), *options.values())
        if key not in self._counted:
            self._counted.clear()
            self._counted[key] = self._count(proposal)
        logs = np.empty((self._context.classes, len(self.rows)))
        evidence = np.empty(len(self.rows), np.float32)

        def score(fold: _Fold) -> None:
            term, at = feature.estimate(fold.training, self._context), np.searchsorted(self.rows, fold.rows)
            encoded = fold.encoded_by(term)
            logs[:, at], evidence[at] = term.log_likelihoods(encoded).T, term.evidence(encoded)

        folds = self._counted[key]
        list(in_order(score, folds) if proposal.reads_text else map(score, folds))
        return Scored(as_terms(logs), evidence)

    def _count(self, proposal: Proposal) -> list[_Fold]:
        feature = proposal.running
        values = self._values.get(proposal.read) or proposal.read(self._sample.values)
        values = values.shared([wanted.reading for wanted in feature.inputs()])
        self._values = {proposal.read: values}
        paired = feature.summarise(values, self._rows)

        def fold(at: int) -> _Fold:
            training = paired.total([(paired, self._training[at])], self._context.classes)
            return _Fold(training, self._held_out[at], values.take(self._held_out[at]))

        folds = range(len(self._held_out))
        return list(in_order(fold, folds) if proposal.reads_text else map(fold, folds))
