"""Goals: the single demands that an expectation makes about one class.

Each goal is stated twice. `measure_violation` judges the real model's log-posteriors, and decides whether a
row is a counterexample. `to_coordinates` and `bound_violation` judge bounds on the scores, and decide whether
a whole box of rows can be cleared in a proof.

A rival is any class but the goal's. A margin is a rival's score less that of the goal's class, so that
P(class) = 1 / (1 + Σ exp(margin)), summed over the rivals.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.distributions.ranges import Range
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import TIE_TOLERANCE, apply_abstention, compute_abstention_cutoff, decide
from bayesdsl.spec.definition import Expectation

# Rounding alone may take a probability past its bound by this share of it, or move it by this much.
_ROUNDING = 1e-9


def build_goals(expectation: Expectation, fitted: FittedModel) -> Iterator[Goal]:
    """Yield a goal for each demand that the expectation makes."""
    names = [str(label) for label in fitted.classes.labels]
    label = fitted.get_class_index(expectation.label)
    for bound, sign in ((expectation.at_least, 1), (expectation.at_most, -1)):
        if bound is not None:
            yield ProbabilityGoal(label, names, bound, sign)
    if expectation.predicted is not None:
        yield PredictionGoal(label, names, expectation.predicted, fitted.costs, fitted.spec.abstain_below)
    for feature, sign in ((expectation.increases_with, 1), (expectation.decreases_with, -1)):
        if feature is not None:
            yield ChangeGoal(label, names, feature, sign)
    if expectation.ignores is not None:
        yield ChangeGoal(label, names, expectation.ignores, 0, expectation.within)


@dataclass(frozen=True)
class Goal(ABC):
    """A demand about the class with index `label`. `names` has the name of every class.

    Log-posteriors have shape (rows, classes).
    """

    label: int
    names: Sequence[str]

    def varied_feature(self) -> str | None:
        """Return the feature in which a second row differs, or None if the goal is about one row."""
        return None

    def direction(self) -> int:
        """Return 1 or -1 if the second row is higher or lower in that feature, or 0 for any change."""
        return 0

    def tolerance(self) -> float:
        """Return the greatest violation that does not break the goal."""
        return 0.0

    def needed_bounds(self) -> Sequence[int]:
        """Return which bounds on the margins a proof needs: 1 for the upper, and -1 for the lower."""
        return (1, -1)

    def thresholds(self) -> Sequence[float]:
        """Return the probabilities that a counterexample's probability must not be rounded to."""
        return ()

    @abstractmethod
    def measure_violation(self, first: Floats, second: Floats) -> Floats:
        """Return how badly each example violates the goal, from the log-posteriors of its two rows.

        A violation above `tolerance` breaks the goal. A lower one is the higher the nearer it comes to that,
        which guides the local search. A goal about one row ignores `second`.
        """

    @abstractmethod
    def describe_violation(self, first: Floats) -> str:
        """Say what is wrong with a counterexample, given the log-posteriors of its first row."""

    @abstractmethod
    def to_coordinates(self, margins: Range, rise: Floats) -> Floats:
        """Turn one term's bounds into coordinates: upper bounds that can be added up over the terms.

        `margins` and `rise` have shape (boxes, rivals), and `rise` bounds how far each margin rises from the
        first row to the second. The result has shape (boxes, coordinates).
        """

    @abstractmethod
    def bound_violation(self, sums: Floats) -> Floats:
        """Return for each box a number that is at least 0 if a row in it may break the goal.

        `sums` has the coordinates added over all terms. The result never falls as a coordinate rises, so
        loose bounds can hinder a proof but cannot give a false one.
        """

    def log_odds(self, logs: Floats) -> Floats:
        """Return the log-odds of the goal's class against all its rivals, for each row of log-posteriors."""
        return logs[:, self.label] - _log_sum_exp(np.delete(logs, self.label, axis=1))

    @property
    def probability_name(self) -> str:
        return f"P({self.names[self.label]})"


@dataclass(frozen=True)
class ProbabilityGoal(Goal):
    """The class's probability is at least `bound` if `sign` is 1, and at most `bound` if it is -1."""

    bound: float
    sign: int

    def thresholds(self) -> Sequence[float]:
        return (self.bound,)

    def needed_bounds(self) -> Sequence[int]:
        return (self.sign,)

    def _measure_excess(self, log_odds: Floats) -> Floats:
        """Return how far the log-odds lie on the wrong side of the bound, after allowing for rounding."""
        from scipy.special import logit

        allowed = logit(min(1.0, self.bound * (1 - self.sign * _ROUNDING)))
        return np.asarray(self.sign * (allowed - log_odds))

    def measure_violation(self, first: Floats, second: Floats) -> Floats:
        return self._measure_excess(self.log_odds(first))

    def describe_violation(self, first: Floats) -> str:
        return (
            f"{self.probability_name} is {'below' if self.sign > 0 else 'above'} {self.bound:g} for this row"
        )

    def to_coordinates(self, margins: Range, rise: Floats) -> Floats:
        return margins.high if self.sign > 0 else -margins.low

    def bound_violation(self, sums: Floats) -> Floats:
        return self._measure_excess(-_log_sum_exp(self.sign * sums))


@dataclass(frozen=True)
class PredictionGoal(Goal):
    """The class is always predicted or, if `always` is false, never.

    `costs` is indexed by actual and then by predicted class, and is None if the likeliest class is predicted.
    """

    always: bool
    costs: Floats | None
    abstain_below: float | None = None

    def needed_bounds(self) -> Sequence[int]:
        return (1, -1) if self.costs is not None else (1 if self.always else -1,)

    def _predict(self, logs: Floats) -> Ints:
        """Return the predicted class of each row, or -1 where there is no prediction."""
        posterior = np.exp(logs).T
        return apply_abstention(posterior, decide(posterior, self.costs), self.abstain_below)

    @property
    def _confidence_goal(self) -> ProbabilityGoal | None:
        """The goal of being above `abstain_below` or, for never, below it. It is None without one."""
        if not self.abstain_below:
            return None
        sign = 1 if self.always else -1
        # A ProbabilityGoal forgives rounding, which must not count in favour here.
        bound = compute_abstention_cutoff(self.abstain_below) / (1 - sign * _ROUNDING)
        return ProbabilityGoal(self.label, self.names, bound, sign)

    def measure_violation(self, first: Floats, second: Floats) -> Floats:
        merit = first if self.costs is None else -np.exp(first) @ self.costs
        lead = merit[:, self.label] - np.delete(merit, self.label, axis=1).max(axis=1, initial=-np.inf)
        if self.abstain_below:
            lead = np.minimum(lead, first[:, self.label] - np.log(self.abstain_below))
        lead = np.minimum(np.abs(lead), 1e300)
        return np.asarray(np.where((self._predict(first) == self.label) == self.always, -lead, 1 + lead))

    def describe_violation(self, first: Floats) -> str:
        (chosen,) = self._predict(first[None])
        return f"{self.names[chosen] if chosen >= 0 else 'nothing'} is predicted for this row"

    def to_coordinates(self, margins: Range, rise: Floats) -> Floats:
        if self.costs is not None:
            return np.concatenate([margins.high, -margins.low], axis=-1)
        return margins.high if self.always else -margins.low

    def bound_violation(self, sums: Floats) -> Floats:
        leads = sums if self.costs is None else self._bound_cost_leads(sums, self.costs)
        worst = leads.max(axis=1, initial=-np.inf) if self.always else leads.min(axis=1, initial=np.inf)
        worst = np.asarray(worst + 10 * TIE_TOLERANCE)
        if (sureness := self._confidence_goal) is None:
            return worst
        if self.costs is not None:
            sums = np.split(sums, 2, axis=1)[0 if self.always else 1]
        return np.asarray((np.maximum if self.always else np.minimum)(worst, sureness.bound_violation(sums)))

    def _bound_cost_leads(self, sums: Floats, costs: Floats) -> Floats:
        """Bound from above each rival's lead in expected cost or, for never, the class's lead over it.

        Rival j leads by Σₖ P(k) (costs[k, class] - costs[k, j]). The result is scaled, but keeps its sign.
        """
        high, low = (np.insert(half, self.label, 0, axis=1) for half in np.split(sums, 2, axis=1))
        saved = np.delete(costs[:, [self.label]] - costs, self.label, axis=1) * (1 if self.always else -1)
        scale = high.max(axis=1, keepdims=True)
        leads = np.exp(high - scale) @ np.maximum(saved, 0) + np.exp(-low - scale) @ np.minimum(saved, 0)
        return np.asarray(leads / (np.abs(costs).max() or 1.0))


@dataclass(frozen=True)
class ChangeGoal(Goal):
    """From one row to a second that differs only in `feature`, the probability falls by at most `within`.

    `sign` is 1 for `increases_with` and -1 for `decreases_with`. It is 0 for `ignores`, where any two values
    are compared in both orders, so that a rise counts too.
    """

    feature: str
    sign: int
    within: float = 0.0

    def varied_feature(self) -> str:
        return self.feature

    def direction(self) -> int:
        return self.sign

    def tolerance(self) -> float:
        return self.within * (1 + _ROUNDING) or _ROUNDING

    def measure_violation(self, first: Floats, second: Floats) -> Floats:
        before, after = self.log_odds(first), self.log_odds(second)
        return np.where(after < before, _compute_fall(before, after), before - after)

    def describe_violation(self, first: Floats) -> str:
        if not self.sign:
            by = f" by more than {self.within:g}" if self.within else ""
            return f"{self.probability_name} moves{by} as {self.feature} changes between these rows"
        moves = "falls" if self.sign > 0 else "rises"
        return f"{self.probability_name} {moves} as {self.feature} rises between these rows"

    def to_coordinates(self, margins: Range, rise: Floats) -> Floats:
        return np.concatenate([rise, margins.high, -margins.low], axis=-1)

    def bound_violation(self, sums: Floats) -> Floats:
        """Bound the fall in probability, less the tolerance.

        The odds against the class grow by the factor Σ w exp(rise) / Σ w, where w = exp(margin). For a given
        growth, the fall is greatest where the two log-odds lie evenly about 0.
        """
        rise, high, low = np.split(sums, 3, axis=1)
        low = -low
        # In Σ w (exp(rise) − 1), rivals that gain are given their most weight, and the others their least.
        # The two are summed apart, since a margin without a bound would swallow its rise in rounding.
        change = np.maximum(rise, 0) + np.log(-np.expm1(-np.abs(rise)))
        gained = _log_sum_exp(np.where(rise > 0, high + change, -np.inf))
        lost = _log_sum_exp(np.where(rise < 0, low + change, -np.inf))
        added = gained + np.log(-np.expm1(np.fmin(lost - gained, 0)))
        growth = np.minimum(np.logaddexp(0, added - _log_sum_exp(low)), rise.max(axis=1, initial=0))
        before = np.clip(growth / 2, -_log_sum_exp(high), -_log_sum_exp(low))
        return _compute_fall(before, before - growth) - self.tolerance()


def _log_sum_exp(logs: Floats) -> Floats:
    """Return ln Σ exp(x) for each row, which is -∞ for an empty row or one that is all -∞."""
    best = np.maximum(logs.max(axis=1, initial=-np.inf), -1e308)
    return np.asarray(best + np.log(np.exp(logs - best[:, None]).sum(axis=1)))


def _compute_fall(before: Floats, after: Floats) -> Floats:
    """Return the fall in probability between two log-odds, without losing digits near a probability of 1."""
    from scipy.special import expit

    return np.where(after > 0, expit(-after) - expit(-before), expit(before) - expit(after))
