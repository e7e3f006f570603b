"""The Plan: the numbers that score, and nothing about how they were estimated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesdsl.arrays import Floats, Ints
from bayesdsl.errors import quoted
from bayesdsl.inputs.values import Input, sources_of
from bayesdsl.stats.statistic import Observed
from bayesdsl.terms.kernel import Kernel, answers, decide
from bayesdsl.terms.scorer import Weighted
from bayesdsl.terms.term import Pieces, Term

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
    def reads_dates(self) -> bool:
        return any(column.dates for column in self.observed)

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
