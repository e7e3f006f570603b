"""Out-of-fold terms of a feature under any options, counting again only when the options require it."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.sampling import Sample
from bayesdsl.families.base import Context, Feature
from bayesdsl.inputs.readings import Text
from bayesdsl.inputs.tokens import Bag, bag_of, weighed
from bayesdsl.parallel import in_order
from bayesdsl.stats.statistic import Rows, Statistic
from bayesdsl.tables.columns import subset
from bayesdsl.terms.kernel import term_scores
from bayesdsl.terms.term import Tokens


class CrossFit:
    """For each fold in `tested`, the terms that the other folds give its rows."""

    def __init__(self, sample: Sample, fold: Ints, tested: range) -> None:
        self._sample, self._context = sample, Context(len(sample.classes), sample.spec.case_sensitive)
        folds = int(fold.max()) + 1
        pairs, label = np.unique(sample.truth * folds + fold, return_inverse=True)
        self._rows = Rows(label, len(pairs), sample.weight)
        self._held_out = [np.flatnonzero(fold == number) for number in tested]
        self._training = [np.where(pairs % folds == number, -1, pairs // folds) for number in tested]
        self._counted: tuple[Any, list[Statistic], list[Any], dict[int, Any]] | None = None
        self._bag = lru_cache(maxsize=1)(self._plain_bag)

    def terms(self, name: str, feature: Feature) -> Floats:
        """Unweighted log-likelihoods by class and row; 0 for a row that is in no tested fold."""
        key = (
            name,
            feature.statistic,
            feature.reading(),
            *(getattr(feature, option) for option in feature.counting),
        )
        if self._counted is None or self._counted[0] != key:
            self._counted = None
            self._counted = (key, *self._count(name, feature), {})
        _, statistics, values, encoded = self._counted
        terms = np.zeros((self._context.classes, len(self._sample)))

        def score(at: int) -> None:
            term, rows = feature.estimate(statistics[at], self._context), self._held_out[at]
            if at not in encoded or not isinstance(term, Tokens):
                # Tuning never prunes, so the words keep their places while only the estimate changes.
                encoded[at] = term.encode(values[at])
            terms[:, rows] = term_scores(term, 1.0, encoded[at], len(rows), len(terms))

        folds = range(len(statistics))
        list(in_order(score, folds) if isinstance(feature.reading(), Text) else map(score, folds))
        return terms

    def _count(self, name: str, feature: Feature) -> tuple[list[Statistic], list[Any]]:
        reading, column = feature.reading(), self._sample.values[name]
        values: Any = column
        if isinstance(reading, Text):
            values = weighed(self._bag(name, replace(reading, binary=False, normalize="none")), reading)
        paired, classes = feature.summarise(values, self._rows), self._context.classes
        statistics = list(
            in_order(lambda codes: type(paired).total([(paired, codes)], classes), self._training)
        )
        return statistics, [
            _documents(values, rows) if isinstance(values, Bag) else subset(column, rows)
            for rows in self._held_out
        ]

    def _plain_bag(self, name: str, reading: Text) -> Bag:
        text = self._sample.values[name]
        assert isinstance(text, pl.Series)
        return bag_of(text, reading)


def _documents(bag: Bag, rows: Ints) -> Bag:
    """The bag of some of the documents, given in ascending order."""
    position = np.full(bag.size, -1)
    position[rows] = np.arange(len(rows))
    kept = np.flatnonzero(position[bag.document] >= 0)
    used, token = np.unique(bag.token[kept], return_inverse=True)
    amount = None if bag.amount is None else bag.amount[kept]
    return Bag(len(rows), bag.tokens.gather(used), position[bag.document[kept]], token, None, amount)
