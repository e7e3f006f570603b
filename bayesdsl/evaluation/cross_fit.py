"""Out-of-fold log-likelihoods of one feature at a time, for rows that are held in memory.

`init` and `tune` score held-out rows here, since they weigh each feature's part separately. `evaluate`
streams a table through whole models instead (see `cross_validation`). Both count the rows once, by pair
of fold and class, and get the training statistic of a fold by adding up the other folds.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl._utils.parallel import map_in_threads
from bayesdsl.columns.base import Values, sum_text_column_costs
from bayesdsl.distributions.feature import Context, Feature
from bayesdsl.distributions.statistics.base import Rows, Statistic
from bayesdsl.distributions.term import Term
from bayesdsl.distributions.term_protocols import SumOfPieces
from bayesdsl.evaluation.folds import FoldLabels

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class OutOfFold(NamedTuple):
    """A feature's unweighted log-likelihoods by class and held-out row, and the evidence of each row."""

    log_likelihoods: Floats
    evidence: NDArray[np.float32]


@dataclass
class CountedFold:
    """One fold's held-out values of a feature, and the statistic of its training rows."""

    training: Statistic
    values: Values
    # Where the fold's rows stand among all the held-out rows.
    positions: Ints
    _encoder: Term | None = None
    _encoded: Any = None

    def encode(self, term: Term) -> Any:
        """Return the values as the term encodes them, reusing the last result if it would be the same."""
        if not (
            isinstance(term, SumOfPieces)
            and isinstance(self._encoder, SumOfPieces)
            and term.encodes_like(self._encoder)
        ):
            self._encoder, self._encoded = term, term.encode(self.values)
        return self._encoded


class CrossFit:
    """Scores the rows of some folds, each with a feature that was fitted on other folds.

    `truth`, `weight` and `fold` have the class, weight and fold of every row. `withheld` maps each fold
    that is tested to the folds that it may not learn from, itself included. The attribute `rows` lists the
    rows that are scored, in ascending order: all those of the tested folds, or those of them in `only`.
    """

    def __init__(
        self,
        truth: Ints,
        weight: Floats | None,
        fold: Ints,
        withheld: Mapping[int, Collection[int]],
        context: Context,
        *,
        only: Ints | None = None,
    ) -> None:
        classes = [str(index) for index in range(context.classes)]
        code, pairs = FoldLabels.from_rows(truth, classes, fold, int(fold.max()) + 1)
        tested = np.flatnonzero(np.isin(fold, list(withheld)))
        self.rows: Ints = tested if only is None else np.intersect1d(tested, only)
        self._context = context
        self._by_pair = Rows(code, len(pairs.names), weight)
        self._positions = [np.flatnonzero(fold[self.rows] == number) for number in withheld]
        self._class_of_pair = [pairs.map_to_labels(folds, classes) for folds in withheld.values()]

    def count(self, feature: Feature, values: Values) -> list[CountedFold]:
        """Count the feature's values, which cover every row, and return what each tested fold needs."""
        paired = feature.summarise(values, self._by_pair)

        def leave_out(index: int) -> CountedFold:
            training = paired.total([(paired, self._class_of_pair[index])], self._context.classes)
            positions = self._positions[index]
            return CountedFold(training, values.take(self.rows[positions]), positions)

        return _map_folds(leave_out, range(len(self._positions)), feature)

    def score(self, feature: Feature, folds: Sequence[CountedFold]) -> OutOfFold:
        """Estimate the feature for each fold, and score that fold's rows.

        The same `folds` serve any feature that counts alike, such as one with another smoothing.
        """
        log_likelihoods = np.empty((self._context.classes, len(self.rows)))
        evidence = np.empty(len(self.rows), np.float32)

        def score_fold(fold: CountedFold) -> None:
            term = feature.estimate(fold.training, self._context)
            encoded = fold.encode(term)
            log_likelihoods[:, fold.positions] = term.log_likelihoods(encoded).T
            evidence[fold.positions] = term.evidence(encoded)

        _map_folds(score_fold, folds, feature)
        return OutOfFold(log_likelihoods, evidence)


def _map_folds(work: Callable[[_Item], _Result], folds: Iterable[_Item], feature: Feature) -> list[_Result]:
    """Apply `work` to each fold. Only text is slow enough to be worth threads."""
    return list(map_in_threads(work, folds) if sum_text_column_costs(feature.inputs()) else map(work, folds))
