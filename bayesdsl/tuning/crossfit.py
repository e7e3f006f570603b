"""Out-of-fold terms of a feature under any options, counting again only when the options require it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.folds import Pairs
from bayesdsl.engine.sampling import Sample
from bayesdsl.families.base import Feature
from bayesdsl.inputs.values import Values, text_columns
from bayesdsl.parallel import in_order
from bayesdsl.stats.statistic import Rows, Statistic
from bayesdsl.terms.term import Term


@dataclass
class _Fold:
    """What the other folds counted, and this fold's own rows with the term that last encoded them."""

    training: Statistic
    rows: Ints
    values: Values
    encoder: Term | None = None
    encoded: Any = None

    def log_likelihoods(self, term: Term) -> Floats:
        if self.encoder is None or not term.encodes_like(self.encoder):
            self.encoder, self.encoded = term, term.encode(self.values)
        return term.log_likelihoods(self.encoded)


class CrossFit:
    """For each fold in `tested`, the terms that the other folds give its rows."""

    def __init__(self, sample: Sample, fold: Ints, tested: range) -> None:
        self._sample, self._context = sample, sample.classes.context(sample.spec)
        classes = [str(at) for at in range(len(sample.classes))]
        code, pairs = Pairs.of(sample.truth, classes, fold, int(fold.max()) + 1)
        self._rows = Rows(code, len(pairs.names), sample.weight)
        self._held_out = [np.flatnonzero(fold == number) for number in tested]
        self._training = [pairs.leaving_out(number, classes) for number in tested]
        # Only the latest feature's values and counts are kept: for text they are large.
        self._values: dict[str, Values] = {}
        self._counted: dict[object, list[_Fold]] = {}

    def terms(self, name: str, feature: Feature) -> Floats:
        """Unweighted log-likelihoods by class and row; 0 for a row that is in no tested fold."""
        options = feature.model_dump(include=set(feature.counting))
        key = (name, feature.statistic, feature.reading(), *options.values())
        if key not in self._counted:
            self._counted.clear()
            self._counted[key] = self._count(name, feature)
        terms = np.zeros((self._context.classes, len(self._sample)))

        def score(fold: _Fold) -> None:
            terms[:, fold.rows] = fold.log_likelihoods(feature.estimate(fold.training, self._context)).T

        folds = self._counted[key]
        list(in_order(score, folds) if text_columns(feature.inputs()) else map(score, folds))
        return terms

    def _count(self, name: str, feature: Feature) -> list[_Fold]:
        readings = [wanted.reading for wanted in feature.inputs()]
        values = self._values.get(name, self._sample.values[name]).shared(readings)
        self._values = {name: values}
        paired = feature.summarise(values, self._rows)

        def fold(at: int) -> _Fold:
            training = paired.total([(paired, self._training[at])], self._context.classes)
            return _Fold(training, self._held_out[at], values.take(self._held_out[at]))

        return list(in_order(fold, range(len(self._held_out))))
