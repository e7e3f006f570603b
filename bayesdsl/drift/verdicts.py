"""Which features have drifted, and whether a change in the class shares explains it."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bayesdsl import limits
from bayesdsl.arrays import Floats
from bayesdsl.contrasts.contrast import Change, Mix
from bayesdsl.drift.shares import estimated_shares
from bayesdsl.drift.surveying import Surveyed

# The chance of a false alarm, which all the tests of all the features share.
_FALSE_ALARMS = 0.01
# Shares are estimated again without the worst feature, so many times at most.
_TRIMS = 3
# The surprise by which steady features speak against some shares: a likelihood ratio of 20.
_AGAINST = 3.0
# Shares explain nothing until this share of the rows has changed class.
_SHARES_MOVED = 0.03
# They explain a change if they leave this share of its surprise, which is half of its size.
_LEFT_OVER = 0.25


@dataclass(frozen=True)
class Verdicts:
    """The changes in each feature, from training under a `mix` of its classes."""

    mix: Mix
    changes: Mapping[str, Sequence[Change]]

    @classmethod
    def under(cls, mix: Mix, surveyed: Surveyed) -> Verdicts:
        contrasts = surveyed.contrasts.items()
        return cls(mix, {name: [c for side in own for c in side.changes(mix)] for name, own in contrasts})

    @cached_property
    def _bar(self) -> float:
        """The least surprise that is beyond chance, by Bonferroni's correction."""
        return math.log(max(1, sum(map(len, self.changes.values()))) / _FALSE_ALARMS)

    def beyond_chance(self, name: str) -> list[Change]:
        return [change for change in self.changes[name] if change.surprise >= self._bar]

    def surprise(self, names: Collection[str]) -> float:
        """The greatest of each of these features, added up."""
        return sum(max((change.surprise for change in self.changes[name]), default=0.0) for name in names)

    def size(self, name: str) -> float:
        """That of the largest change which chance does not explain."""
        return max((float(change.size) for change in self.beyond_chance(name)), default=0.0)

    @cached_property
    def drifted(self) -> list[str]:
        """The largest first."""
        return sorted((name for name in self.changes if self.size(name) >= 1), key=self.size, reverse=True)


def under_new_shares(surveyed: Surveyed, plain: Verdicts) -> Verdicts | None:
    """Under the class shares that leave the fewest features drifted. None if there are too many classes.

    A feature that drifted for another reason would bend the shares, so those of the others come first.
    """
    if len(plain.mix.share) > limits.ESTIMATED_CLASSES:
        return None
    residuals: dict[str, list[Floats]] = {
        name: [side.residuals() for side in own] for name, own in surveyed.contrasts.items()
    }
    noise = 1 / surveyed.survey.size + 1 / plain.mix.size

    def without(names: Collection[str]) -> Verdicts:
        kept = [own for name, sides in residuals.items() if name not in names for own in sides]
        return Verdicts.under(
            replace(plain.mix, share=estimated_shares(kept, plain.mix.share, noise)), surveyed
        )

    steady = [name for name in plain.changes if name not in plain.drifted]
    best, trimmed = without(plain.drifted), list[str]()
    for _ in range(min(_TRIMS, len(plain.drifted))):
        verdicts = without(trimmed)
        # Shares that account for one feature are wrong if the steady ones speak against them.
        contradicted = verdicts.surprise(steady) > best.surprise(steady) + _AGAINST
        as_good = len(verdicts.drifted) == len(best.drifted) and (len(trimmed) > 0 or not best.drifted)
        if (as_good or len(verdicts.drifted) < len(best.drifted)) and not contradicted:
            best = verdicts
        if not (others := [name for name in verdicts.drifted if name not in trimmed]):
            break
        trimmed.append(others[0])
    return best


def explained_by(shifted: Verdicts, plain: Verdicts) -> list[str]:
    """The features that drifted only because the class shares changed."""
    moved = abs(shifted.mix.share - plain.mix.share).sum() / 2
    if moved < _SHARES_MOVED or len(shifted.drifted) >= len(plain.drifted):
        return []
    return [
        name
        for name in plain.drifted
        if name not in shifted.drifted and shifted.surprise([name]) <= _LEFT_OVER * plain.surprise([name])
    ]
