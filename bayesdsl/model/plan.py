"""The Plan, which holds a model's estimated parameters, and the arithmetic from them to a prediction.

For a row x and a class c,

    joint(c) = ln P(c) + Σ over features f of (weight_f × ln P(x_f | c) + evidence_f(x) × offset_f(c))
    P(c | x) = exp(joint(c)) / Σ over classes k of exp(joint(k))

where evidence_f(x) is the fraction of the feature's offsets that its value gets, and is 0 for a value that
adds nothing. A row is impossible if every class gives it a probability of 0.

Scores have shape (classes, rows), so that a class's scores are contiguous and become a Polars column without
a copy.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import ColumnInput, iter_source_inputs
from bayesdsl.distributions.scorers import (
    EXTREME_SCORE,
    SCORES_PER_BLOCK,
    Fusable,
    OffsetScorer,
    ScorerEntry,
    UnfusedScorer,
)
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.term import Term
from bayesdsl.distributions.term_protocols import Pieces
from bayesdsl.errors import quoted

if TYPE_CHECKING:
    from bayesdsl.distributions.expression_tree import TermExpression

# A class's label, in the target's own type.
Label = str | int | bool
# Which scores to compute: joint(c), ln P(c | x) or P(c | x).
Output = Literal["joint", "log_posterior", "posterior"]

# Log-probabilities this close are a tie: adding the same terms in another order moves them as much.
TIE_TOLERANCE = 1e-11


@dataclass(frozen=True)
class Plan:
    """Everything that scoring needs. Arrays follow the order of `classes`.

    Attributes:
        classes: The sorted labels.
        prior: P(class) for each class.
        factors: One for each feature, in the spec's order.
        costs: The cost of each outcome, by actual and then predicted class, or None for no costs.
        abstain_below: The probability under which no class is predicted, or None to always predict.
        training_weight: The total weight of the training rows.
    """

    classes: tuple[Label, ...]
    prior: Floats
    factors: tuple[Factor, ...]
    costs: Floats | None
    abstain_below: float | None = None
    training_weight: float = 0.0

    def predict_classes(self, posterior: Floats) -> Ints:
        """Return each row's predicted class index, or -1 if the row is impossible or the model abstains."""
        return apply_abstention(posterior, decide(posterior, self.costs), self.abstain_below)

    @cached_property
    def active(self) -> tuple[Factor, ...]:
        """The factors that scoring reads. A weight of 0 removes a factor, even one that rules a class out."""
        return tuple(factor for factor in self.factors if factor.weight > 0)

    @cached_property
    def inputs(self) -> tuple[ColumnInput, ...]:
        """The columns that the active factors read, derived columns included."""
        return tuple(factor_input for factor in self.active for factor_input in factor.inputs)

    @cached_property
    def sources(self) -> tuple[ColumnInput, ...]:
        """The columns that a table must supply: `inputs`, with each derived one replaced by its sources."""
        return tuple(iter_source_inputs(self.inputs))

    @cached_property
    def log_prior(self) -> Floats:
        """The logarithm of the prior, which is -inf for a class whose prior is 0."""
        with np.errstate(divide="ignore"):
            return np.log(self.prior)

    @cached_property
    def kernel(self) -> Kernel:
        """The kernel that adds the active factors to the log prior."""
        return Kernel(
            self.log_prior, [factor.to_weighted_term(index) for index, factor in enumerate(self.active)]
        )


@dataclass(frozen=True)
class Factor:
    """One feature's part in the joint score.

    Attributes:
        name: The feature's name in the spec.
        distribution: The name of its distribution.
        inputs: The columns that it reads, and how.
        weight: What its log-likelihoods are multiplied by: the spec's weight divided by the temperature.
        term: Its estimated distribution, which gives ln P(value | class).
        offsets: What it adds to each class's score when its value is evidence, or None if nothing.
    """

    name: str
    distribution: str
    inputs: tuple[ColumnInput, ...]
    weight: float
    term: Term
    offsets: Floats | None = None

    def __str__(self) -> str:
        return f"the {self.distribution} feature {quoted(self.name)}"

    @cached_property
    def observed(self) -> Sequence[Observed]:
        """What training saw of each input column."""
        return self.term.observed()

    @cached_property
    def expression(self) -> TermExpression:
        """The term's arithmetic as a tree over the feature's inputs, without the weight and offsets."""
        return self.term.expression(self.inputs)

    def to_weighted_term(self, index: int = 0) -> ScorerEntry:
        """Return the factor as a Kernel takes it. `index` is the position of its values in `encoded`."""
        return ScorerEntry(index, self.term, self.weight, str(self), self.offsets)

    def scores(self, encoded: Any, rows: int, classes: int) -> Floats:
        """Return the weighted log-likelihoods plus the offsets, with shape (classes, rows)."""
        return Kernel(np.zeros(classes), [self.to_weighted_term()]).score([encoded], rows)

    def margins(self, encoded: Any, one: Ints, other: Ints, classes: int) -> Floats:
        """Return the factor's part in each row's log-odds of the class `one` against the class `other`.

        Both have a class index for each row, and `classes` is the number of classes.
        """
        return Kernel(np.zeros(classes), [self.to_weighted_term()]).margins([encoded], one, other)

    def piece_scores(self, pieces: Pieces, classes: Ints) -> Floats:
        """Return what each word or list element adds to some classes, with shape (pieces, len(classes))."""
        scores = self.weight * pieces.log_likelihoods(classes)
        return scores if self.offsets is None else scores + pieces.evidence[:, None] * self.offsets[classes]

    def piece_margins(self, pieces: Pieces, one: Ints, other: Ints) -> Floats:
        """Return each word's or list element's part in the log-odds of the class `one` against `other`.

        Both have a class index for each input row.
        """
        margins = self.weight * pieces.margins(one, other)
        if self.offsets is None:
            return margins
        return margins + pieces.evidence * (self.offsets[one] - self.offsets[other])[pieces.row]

    @cached_property
    def subject(self) -> str:
        """What reasons and explanations call the feature."""
        return self.term.subject(self.name)


class Kernel:
    """Adds weighted terms to an offset for each class, one cache-sized block of rows at a time.

    The offset is usually the log prior. Terms of one type are scored together where that type allows it. In
    every method, `encoded` has what each term's `encode` returned for the rows.

    `revealing` has the indices of the terms whose numbers need no check against `limits.NUMBER` before
    `score`, because one beyond it would show in the scores. A wide table is then read from memory only once.
    """

    def __init__(self, offset: Floats, terms: Sequence[ScorerEntry]) -> None:
        self._offset = offset
        by_type: dict[type[Term], list[ScorerEntry]] = defaultdict(list)
        for weighted in terms:
            by_type[type(weighted.term)].append(weighted)
        self._scorers = [
            term_type.build_scorer(group, len(offset))
            if issubclass(term_type, Fusable)
            else UnfusedScorer(group, len(offset))
            for term_type, group in by_type.items()
        ]
        if with_offsets := [weighted for weighted in terms if weighted.offsets is not None]:
            self._scorers.append(OffsetScorer(with_offsets))
        self.revealing = frozenset(index for scorer in self._scorers for index in scorer.revealing)
        row_limits = [SCORES_PER_BLOCK // max(8, len(offset)), *(scorer.max_rows for scorer in self._scorers)]
        self._block_rows = max(64, min(row_limits))

    def score(
        self,
        encoded: Sequence[Any],
        rows: int,
        output: Output = "joint",
        check_range: Callable[[], object] | None = None,
    ) -> Floats:
        """Return scores of shape (classes, rows). An impossible row has posteriors of NaN.

        `check_range` is called, at most once, if a `revealing` term may have a number beyond the limit.
        """
        result = np.empty((len(self._offset), rows))
        buffer = np.empty(len(self._offset) * min(rows, self._block_rows))
        for block, total in self._sum_terms(encoded, rows, relative=output != "joint"):
            # NumPy transposes faster in a copy than in a sum.
            joint = buffer[: total.size].reshape(total.T.shape)
            joint[:] = total.T
            if check_range and self.revealing and not joint[0].min() > -EXTREME_SCORE:
                check_range()
                check_range = None
            joint += self._offset[:, None]
            if output == "joint":
                result[:, block] = joint
            else:
                _normalise(joint, result[:, block], logarithmic=output == "log_posterior")
        return result

    def margins(self, encoded: Sequence[Any], one: Ints, other: Ints) -> Floats:
        """Return each row's sum of terms for the class `one`, less that for the class `other`.

        Both have a class index for each row. The kernel's own offset is left out, and only one block of
        scores is held at a time.
        """
        result = np.empty(len(one))
        for block, total in self._sum_terms(encoded, len(one), relative=False):
            rows = np.arange(len(total))
            result[block] = total[rows, one[block]] - total[rows, other[block]]
        return result

    def find_runner_up(self, encoded: Sequence[Any], excluded: Ints) -> Ints:
        """Return each row's class of the highest joint score, other than the one `excluded` for that row."""
        result = np.empty_like(excluded)
        for block, total in self._sum_terms(encoded, len(excluded), relative=False):
            # An impossible class must still rank above the excluded one.
            joint = np.maximum(total + self._offset, np.finfo(float).min)
            joint[np.arange(len(joint)), excluded[block]] = -np.inf
            result[block] = joint.argmax(axis=1)
        return result

    def _sum_terms(
        self, encoded: Sequence[Any], rows: int, *, relative: bool
    ) -> Iterator[tuple[slice, Floats]]:
        """Yield each block of rows with the sum of its terms, of shape (rows, classes).

        With `relative`, an amount that all the classes of a row share may be left out.
        """
        blocks = [
            slice(start, min(rows, start + self._block_rows)) for start in range(0, rows, self._block_rows)
        ]
        streams = [scorer.scores(encoded, blocks, relative) for scorer in self._scorers]
        for block, *parts in zip(blocks, *streams, strict=False):
            total = parts[0] if parts else np.zeros((block.stop - block.start, len(self._offset)))
            for part in parts[1:]:
                total += part
            yield block, total


def _normalise(joint: Floats, out: Floats, *, logarithmic: bool) -> None:
    """Write the softmax of `joint` over classes to `out`, or its logarithm. `joint` is overwritten."""
    with np.errstate(invalid="ignore", under="ignore"):
        joint -= joint.max(axis=0)
        # Each row's best is now 0; any further score this close to 0 is tied with it.
        if np.count_nonzero(joint < -TIE_TOLERANCE) < joint.size - joint.shape[1]:
            joint[joint >= -TIE_TOLERANCE] = 0.0
        if logarithmic:
            np.subtract(joint, np.log(np.exp(joint).sum(axis=0)), out=out)
        else:
            np.exp(joint, out=joint)
            np.divide(joint, joint.sum(axis=0), out=out)


def compute_posterior(joint: Floats) -> Floats:
    """Return the posteriors of joint log-probabilities. Both have shape (classes, rows)."""
    _normalise(joint.copy(), posterior := np.empty_like(joint), logarithmic=False)
    return posterior


def compute_log_odds(log_posterior: Floats, class_index: int) -> Floats:
    """Return each row's log-odds of one class against all the others, or NaN if the row is impossible.

    Unlike probabilities, log-odds still differ among rows that are all but certain.
    """
    with np.errstate(invalid="ignore"):
        others = np.logaddexp.reduce(np.delete(log_posterior, class_index, axis=0), axis=0, initial=-np.inf)
    return np.asarray(log_posterior[class_index] - others)


def split_row_blocks(scores: Floats) -> list[slice]:
    """Split the rows of (classes, rows) scores into cache-sized slices.

    They are for work that copies the scores, as NumPy's argmax over classes does.
    """
    classes, rows = scores.shape
    step = max(64, SCORES_PER_BLOCK // classes)
    return [slice(start, start + step) for start in range(0, rows, step)]


def decide(posterior: Floats, costs: Floats | None) -> Ints:
    """Return each row's most probable class or, given `costs`, the one of least expected cost.

    The expected cost of predicting k is the sum over classes c of P(c | x) × costs[c, k]. The first class
    wins a tie, and an impossible row gets -1.
    """
    if costs is None:
        choice = np.empty(posterior.shape[1], np.intp)
        for block in split_row_blocks(posterior):
            choice[block] = posterior[:, block].argmax(axis=0)
    else:
        expected_cost = costs.T @ posterior
        least = expected_cost.min(axis=0)
        choice = (expected_cost <= least + TIE_TOLERANCE * np.abs(least)).argmax(axis=0)
    return np.where(np.isnan(posterior[0]), -1, choice)


def get_chosen_probability(posterior: Floats, choice: Ints) -> Floats:
    """Return the probability of each row's chosen class, which is NaN for an impossible row."""
    return posterior[choice, np.arange(len(choice))]


def compute_abstention_cutoff(abstain_below: float) -> float:
    """Return the lowest probability at which the model does not abstain.

    It is just under `abstain_below`, so that rounding cannot reject a probability of exactly that value.
    """
    return abstain_below * (1 - TIE_TOLERANCE)


def apply_abstention(posterior: Floats, choice: Ints, abstain_below: float | None) -> Ints:
    """Return the chosen classes, with -1 wherever the probability is below `abstain_below`."""
    if not abstain_below:
        return choice
    return np.where(
        get_chosen_probability(posterior, choice) >= compute_abstention_cutoff(abstain_below), choice, -1
    )
