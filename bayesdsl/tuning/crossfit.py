"""Out-of-fold terms of a feature under any options, counting again only when the options require it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesdsl.arrays import Ints
from bayesdsl.engine.folds import Pairs
from bayesdsl.engine.sampling import Sample
from bayesdsl.inputs.values import Values
from bayesdsl.parallel import in_order
from bayesdsl.stats.statistic import Rows, Statistic
from bayesdsl.terms.term import Term
from bayesdsl.tuning.blend import Terms, as_terms
from bayesdsl.tuning.proposals import Proposal


@dataclass
class _Fold:
    """What the other folds counted, and this fold's own rows with the term that last encoded them."""

    training: Statistic
    rows: Ints
    values: Values
    encoder: Term | None = None
    encoded: Any = None

    def encoded_by(self, term: Term) -> Any:
        if self.encoder is None or not term.encodes_like(self.encoder):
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
