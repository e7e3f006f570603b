"""The Plan, which holds the numbers that score, and the kernel that turns them into posteriors.

Results have a row for each class and a column for each input row, so that a class's results are
contiguous and become a Polars column without a copy.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import Input, sources_of
from bayesdsl.distributions.expression_tree import TermExpression
from bayesdsl.distributions.scorers import BLOCK, Fusable, Offsets, OneByOne, Weighted
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.term import Term
from bayesdsl.distributions.term_protocols import Pieces
from bayesdsl.errors import quoted

Output = Literal["joint", "log_posterior", "posterior"]

# Log-probabilities this close are a tie: adding the same terms in another order moves them as much.
TIE = 1e-11


class Kernel:
    """Adds weighted terms to an offset for each class, one cache-sized block of rows at a time."""

    def __init__(self, offset: Floats, members: Sequence[Weighted]) -> None:
        self._offset = offset
        by_shape: dict[type[Term], list[Weighted]] = defaultdict(list)
        for member in members:
            by_shape[type(member.term)].append(member)
        self._scorers = [
            shape.fused(alike, len(offset)) if issubclass(shape, Fusable) else OneByOne(alike, len(offset))
            for shape, alike in by_shape.items()
        ]
        if shifted := [member for member in members if member.offsets is not None]:
            self._scorers.append(Offsets(shifted))
        most_rows = [BLOCK // max(8, len(offset)), *(scorer.most_rows for scorer in self._scorers)]
        self._step = max(64, min(most_rows))

    def score(self, encoded: Sequence[Any], rows: int, output: Output = "joint") -> Floats:
        """Score `rows` rows, given what each term encoded. An impossible row has posteriors of NaN."""
        result = np.empty((len(self._offset), rows))
        for block, total in self._sums(encoded, rows, output != "joint"):
            joint = np.add(total.T, self._offset[:, None], order="C")
            if output == "joint":
                result[:, block] = joint
            else:
                _normalise(joint, result[:, block], logarithmic=output == "log_posterior")
        return result

    def margins(self, encoded: Sequence[Any], one: Ints, other: Ints) -> Floats:
        """Each row's terms for one class less those for another, without holding those of every class."""
        result = np.empty(len(one))
        for block, total in self._sums(encoded, len(one), False):
            rows = np.arange(len(total))
            result[block] = total[rows, one[block]] - total[rows, other[block]]
        return result

    def best_besides(self, encoded: Sequence[Any], passed_over: Ints) -> Ints:
        """Each row's class of the highest joint score, other than the one given for that row."""
        result = np.empty_like(passed_over)
        for block, total in self._sums(encoded, len(passed_over), False):
            # An impossible class must still rank above the one that is passed over.
            joint = np.maximum(total + self._offset, np.finfo(float).min)
            joint[np.arange(len(joint)), passed_over[block]] = -np.inf
            result[block] = joint.argmax(axis=1)
        return result

    def _sums(self, encoded: Sequence[Any], rows: int, relative: bool) -> Iterator[tuple[slice, Floats]]:
        """Each block of rows, with the sum of its terms as rows by classes."""
        blocks = [slice(start, min(rows, start + self._step)) for start in range(0, rows, self._step)]
        streams = [scorer.scores(encoded, blocks, relative) for scorer in self._scorers]
        for block, *parts in zip(blocks, *streams, strict=False):
            total = parts[0] if parts else np.zeros((block.stop - block.start, len(self._offset)))
            for part in parts[1:]:
                total += part
            yield block, total


def _normalise(joint: Floats, out: Floats, *, logarithmic: bool) -> None:
    with np.errstate(invalid="ignore", under="ignore"):
        joint -= joint.max(axis=0)
        # Each row's best is now 0; any further score this close to 0 is tied with it.
        if np.count_nonzero(joint < -TIE) < joint.size - joint.shape[1]:
            joint[joint >= -TIE] = 0.0
        if logarithmic:
            np.subtract(joint, np.log(np.exp(joint).sum(axis=0)), out=out)
        else:
            np.exp(joint, out=joint)
            np.divide(joint, joint.sum(axis=0), out=out)


def posterior_of(joint: Floats) -> Floats:
    """Normalise joint log-probabilities that were added up elsewhere."""
    _normalise(joint.copy(), posterior := np.empty_like(joint), logarithmic=False)
    return posterior


def row_blocks(scores: Floats) -> list[slice]:
    """Runs of input rows, for work that copies their scores, as NumPy's argmax over classes does."""
    classes, rows = scores.shape
    step = max(64, BLOCK // classes)
    return [slice(start, start + step) for start in range(0, rows, step)]


def decide(posterior: Floats, costs: Floats | None) -> Ints:
    """The most probable or the least costly class of each row: the first on a tie, -1 if impossible."""
    if costs is None:
        choice = np.empty(posterior.shape[1], np.intp)
        for block in row_blocks(posterior):
            choice[block] = posterior[:, block].argmax(axis=0)
    else:
        expected = costs.T @ posterior
        least = expected.min(axis=0)
        choice = (expected <= least + TIE * np.abs(least)).argmax(axis=0)
    return np.where(np.isnan(posterior[0]), -1, choice)


def confidence_in(posterior: Floats, choice: Ints) -> Floats:
    """The probability of each row's chosen class; NaN for an impossible row."""
    return posterior[choice, np.arange(len(choice))]


def least_answered(abstain_below: float) -> float:
    """The lowest probability that gets an answer. Rounding does not take one of just that below it."""
    return abstain_below * (1 - TIE)


def answers(posterior: Floats, choice: Ints, abstain_below: float | None) -> Ints:
    """The choices, with -1 for those that are too unsure."""
    if not abstain_below:
        return choice
    return np.where(confidence_in(posterior, choice) >= least_answered(abstain_below), choice, -1)


Label = str | int | bool


@dataclass(frozen=True)
class Factor:
    """One feature's part in the score."""

    name: str
    distribution: str
    inputs: tuple[Input, ...]
    weight: float
    term: Term
    offsets: Floats | None = None

    def __str__(self) -> str:
        return f"the {self.distribution} feature {quoted(self.name)}"

    @cached_property
    def observed(self) -> Sequence[Observed]:
        return self.term.observed()

    @cached_property
    def expression(self) -> TermExpression:
        """The term's arithmetic as a tree over the feature's inputs, without the weight and offsets."""
        return self.term.expression(self.inputs)

    def weighted(self, at: int = 0) -> Weighted:
        return Weighted(at, self.term, self.weight, str(self), self.offsets)

    def scores(self, encoded: Any, rows: int, classes: int) -> Floats:
        """Its weighted log-likelihoods and its offsets, by class and row."""
        return Kernel(np.zeros(classes), [self.weighted()]).score([encoded], rows)

    def margins(self, encoded: Any, one: Ints, other: Ints, classes: int) -> Floats:
        """Its part in the log-odds of one class against another; both are given by row."""
        return Kernel(np.zeros(classes), [self.weighted()]).margins([encoded], one, other)

    def piece_scores(self, pieces: Pieces, classes: Ints) -> Floats:
        """The `scores` of each piece for some classes, as pieces by classes."""
        scores = self.weight * pieces.log_likelihoods(classes)
        return scores if self.offsets is None else scores + pieces.evidence[:, None] * self.offsets[classes]

    def piece_margins(self, pieces: Pieces, one: Ints, other: Ints) -> Floats:
        """Each piece's part in the log-odds of one class against another; both are given by row."""
        margins = self.weight * pieces.margins(one, other)
        if self.offsets is None:
            return margins
        return margins + pieces.evidence * (self.offsets[one] - self.offsets[other])[pieces.row]

    @cached_property
    def subject(self) -> str:
        return self.term.subject(self.name)


@dataclass(frozen=True)
class Plan:
    """Arrays follow the order of `classes`; `costs` is indexed by actual class, then predicted."""

    classes: tuple[Label, ...]
    prior: Floats
    factors: tuple[Factor, ...]
    costs: Floats | None
    abstain_below: float | None = None
    # The weight of all the training rows.
    trained: float = 0.0

    def predicted(self, posterior: Floats) -> Ints:
        """The class of each row; -1 if it is impossible, or the model abstains."""
        return answers(posterior, decide(posterior, self.costs), self.abstain_below)

    @cached_property
    def active(self) -> tuple[Factor, ...]:
        """The factors that scoring reads. Weight 0 removes a term, even an impossible one."""
        return tuple(factor for factor in self.factors if factor.weight > 0)

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        """What the active factors read."""
        return tuple(wanted for factor in self.active for wanted in factor.inputs)

    @cached_property
    def sources(self) -> tuple[Input, ...]:
        """What they need of a table."""
        return tuple(sources_of(self.inputs))

    @cached_property
    def log_prior(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.prior)

    @cached_property
    def kernel(self) -> Kernel:
        return Kernel(self.log_prior, [factor.weighted(at) for at, factor in enumerate(self.active)])
