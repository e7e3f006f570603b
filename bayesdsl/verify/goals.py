"""What an expectation demands, in two forms: of the real model's posteriors, and of bounds on its scores.

A margin is a rival's score less that of the claim's class, whose probability is 1 / (1 + Σ exp(margin)).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.distributions.ranges import Range
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.plan import TIE, answers, decide, least_answered
from bayesdsl.spec.definition import Expectation

# Rounding alone may take a probability past its bound by this share of it, or move it by this much.
_ROUNDING = 1e-9


def _log_sum(logs: Floats) -> Floats:
    """Of each row."""
    best = np.maximum(logs.max(axis=1, initial=-np.inf), -1e308)
    return np.asarray(best + np.log(np.exp(logs - best[:, None]).sum(axis=1)))


@dataclass(frozen=True)
class Goal(ABC):
    """A demand about the class `label`. Log-posteriors are by row and class."""

    label: int
    names: Sequence[str]

    def changed(self) -> str | None:
        """The feature that a second row changes, if the demand compares two."""
        return None

    def direction(self) -> int:
        """1 or -1 if the second row is higher or lower in that feature, and 0 if it may be anything."""
        return 0

    def limit(self) -> float:
        return 0.0

    def sides(self) -> Sequence[int]:
        """Return which bounds on the margins it needs: 1 for the upper, and -1 for the lower."""
        return (1, -1)

    def landmarks(self) -> Sequence[float]:
        """Return the probabilities that a counterexample's own must not be rounded to."""
        return ()

    @abstractmethod
    def measure(self, first: Floats, second: Floats) -> Floats:
        """Above `limit` where the rows break it, and the higher the nearer they come to that."""

    @abstractmethod
    def complaint(self, first: Floats) -> str:
        """What is wrong with a row that breaks it."""

    @abstractmethod
    def coordinates(self, margins: Range, rise: Floats) -> Floats:
        """Upper bounds that add up over terms. `rise` bounds how far each margin rises in the second row."""

    @abstractmethod
    def at_worst(self, sums: Floats) -> Floats:
        """At least 0 if rows within these summed coordinates may break it. It rises with each of them."""

    def log_odds(self, logs: Floats) -> Floats:
        return logs[:, self.label] - _log_sum(np.delete(logs, self.label, axis=1))

    @property
    def chance(self) -> str:
        return f"P({self.names[self.label]})"


@dataclass(frozen=True)
class Bound(Goal):
    """At least `bound` if `sign` is 1, and at most if it is -1."""

    bound: float
    sign: int

    def landmarks(self) -> Sequence[float]:
        return (self.bound,)

    def sides(self) -> Sequence[int]:
        return (self.sign,)

    def _excess(self, log_odds: Floats) -> Floats:
        from scipy.special import logit

        allowed = logit(min(1.0, self.bound * (1 - self.sign * _ROUNDING)))
        return np.asarray(self.sign * (allowed - log_odds))

    def measure(self, first: Floats, second: Floats) -> Floats:
        return self._excess(self.log_odds(first))

    def complaint(self, first: Floats) -> str:
        return f"{self.chance} is {'below' if self.sign > 0 else 'above'} {self.bound:g} for this row"

    def coordinates(self, margins: Range, rise: Floats) -> Floats:
        return margins.high if self.sign > 0 else -margins.low

    def at_worst(self, sums: Floats) -> Floats:
        return self._excess(-_log_sum(self.sign * sums))


@dataclass(frozen=True)
class Choice(Goal):
    """The class is `always` predicted, or never. `costs` is by actual class and then predicted."""

    always: bool
    costs: Floats | None
    abstain_below: float | None = None

    def sides(self) -> Sequence[int]:
        return (1, -1) if self.costs is not None else (1 if self.always else -1,)

    def _predicted(self, logs: Floats) -> Ints:
        posterior = np.exp(logs).T
        return answers(posterior, decide(posterior, self.costs), self.abstain_below)

    @property
    def _sureness(self) -> Bound | None:
        """The bound that gives the class an answer for certain, or that rules one out."""
        if not self.abstain_below:
            return None
        sign = 1 if self.always else -1
        # A Bound forgives rounding, which must not count in favour here.
        bound = least_answered(self.abstain_below) / (1 - sign * _ROUNDING)
        return Bound(self.label, self.names, bound, sign)

    def measure(self, first: Floats, second: Floats) -> Floats:
        merit = first if self.costs is None else -np.exp(first) @ self.costs
        lead = merit[:, self.label] - np.delete(merit, self.label, axis=1).max(axis=1, initial=-np.inf)
        if self.abstain_below:
            lead = np.minimum(lead, first[:, self.label] - np.log(self.abstain_below))
        lead = np.minimum(np.abs(lead), 1e300)
        return np.asarray(np.where((self._predicted(first) == self.label) == self.always, -lead, 1 + lead))

    def complaint(self, first: Floats) -> str:
        (chosen,) = self._predicted(first[None])
        return f"{self.names[chosen] if chosen >= 0 else 'nothing'} is predicted for this row"

    def coordinates(self, margins: Range, rise: Floats) -> Floats:
        if self.costs is not None:
            return np.concatenate([margins.high, -margins.low], axis=-1)
        return margins.high if self.always else -margins.low

    def at_worst(self, sums: Floats) -> Floats:
        leads = sums if self.costs is None else self._cost_leads(sums, self.costs)
        worst = leads.max(axis=1, initial=-np.inf) if self.always else leads.min(axis=1, initial=np.inf)
        worst = np.asarray(worst + 10 * TIE)
        if (sureness := self._sureness) is None:
            return worst
        if self.costs is not None:
            sums = np.split(sums, 2, axis=1)[0 if self.always else 1]
        return np.asarray((np.maximum if self.always else np.minimum)(worst, sureness.at_worst(sums)))

    def _cost_leads(self, sums: Floats, costs: Floats) -> Floats:
        """Rival j leads by Σₖ P(k) (costs[k, class] - costs[k, j]). Without `always`, the class's lead."""
        high, low = (np.insert(own, self.label, 0, axis=1) for own in np.split(sums, 2, axis=1))
        saved = np.delete(costs[:, [self.label]] - costs, self.label, axis=1) * (1 if self.always else -1)
        scale = high.max(axis=1, keepdims=True)
        leads = np.exp(high - scale) @ np.maximum(saved, 0) + np.exp(-low - scale) @ np.minimum(saved, 0)
        return np.asarray(leads / (np.abs(costs).max() or 1.0))


@dataclass(frozen=True)
class Change(Goal):
    """From one row to a second, the probability falls by at most `within`."""

    feature: str
    sign: int
    within: float = 0.0

    def changed(self) -> str:
        return self.feature

    def direction(self) -> int:
        return self.sign

    def limit(self) -> float:
        return self.within * (1 + _ROUNDING) or _ROUNDING

    def measure(self, first: Floats, second: Floats) -> Floats:
        before, after = self.log_odds(first), self.log_odds(second)
        return np.where(after < before, _fall(before, after), before - after)

    def complaint(self, first: Floats) -> str:
        if not self.sign:
            by = f" by more than {self.within:g}" if self.within else ""
            return f"{self.chance} moves{by} as {self.feature} changes between these rows"
        moves = "falls" if self.sign > 0 else "rises"
        return f"{self.chance} {moves} as {self.feature} rises between these rows"

    def coordinates(self, margins: Range, rise: Floats) -> Floats:
        return np.concatenate([rise, margins.high, -margins.low], axis=-1)

    def at_worst(self, sums: Floats) -> Floats:
        """The odds against the class grow by Σ w exp(rise) / Σ w, where w = exp(margin).

        For a given growth, the fall is greatest where the two log-odds lie evenly about 0.
        """
        rise, high, low = np.split(sums, 3, axis=1)
        low = -low
        # In Σ w (exp(rise) − 1), rivals that gain are given their most weight, and the others their least.
        # The two are summed apart, since a margin without a bound would swallow its rise in rounding.
        change = np.maximum(rise, 0) + np.log(-np.expm1(-np.abs(rise)))
        gained = _log_sum(np.where(rise > 0, high + change, -np.inf))
        lost = _log_sum(np.where(rise < 0, low + change, -np.inf))
        added = gained + np.log(-np.expm1(np.fmin(lost - gained, 0)))
        growth = np.minimum(np.logaddexp(0, added - _log_sum(low)), rise.max(axis=1, initial=0))
        before = np.clip(growth / 2, -_log_sum(high), -_log_sum(low))
        return _fall(before, before - growth) - self.limit()


def _fall(before: Floats, after: Floats) -> Floats:
    """From one log-odds to another, with its digits kept near a probability of 1."""
    from scipy.special import expit

    return np.where(after > 0, expit(-after) - expit(-before), expit(before) - expit(after))


def goals_of(expectation: Expectation, fitted: Fitted) -> Iterator[Goal]:
    names = [str(label) for label in fitted.classes.labels]
    label = fitted.class_named(expectation.label)
    for bound, sign in ((expectation.at_least, 1), (expectation.at_most, -1)):
        if bound is not None:
            yield Bound(label, names, bound, sign)
    if expectation.predicted is not None:
        yield Choice(label, names, expectation.predicted, fitted.costs, fitted.spec.abstain_below)
    for feature, sign in ((expectation.increases_with, 1), (expectation.decreases_with, -1)):
        if feature is not None:
            yield Change(label, names, feature, sign)
    if expectation.ignores is not None:
        yield Change(label, names, expectation.ignores, 0, expectation.within)
