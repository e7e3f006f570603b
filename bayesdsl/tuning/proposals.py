"""A feature that the search may put in the spec, and the part that it comes to play there."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from bayesdsl.arrays import Floats
from bayesdsl.engine.sampling import Sample
from bayesdsl.families.base import Feature
from bayesdsl.inputs.values import Values, text_columns
from bayesdsl.spec.model import linked

_LONGEST_NAME = 60


@dataclass(frozen=True, eq=False)
class Proposal:
    """`feature` is what the spec would say, and `running` what the engine would run for it.

    `read` finds its values among those of the declared features. An addition has a `reason`, and its
    `name` is only a wish. It may need other features as `parents`, and `derived` columns.
    """

    name: str
    feature: Feature
    running: Feature
    read: Callable[[Mapping[str, Values]], Values]
    reason: str = ""
    parents: tuple[Proposal, ...] = ()
    derived: Mapping[str, str] = field(default_factory=dict)

    @property
    def declared(self) -> bool:
        return not self.reason

    @property
    def held(self) -> bool:
        """Whether its weight is pinned."""
        return "weight" in self.feature.pin

    @property
    def reads_text(self) -> bool:
        return bool(text_columns(self.running.inputs()))

    def as_feature(self, feature: Feature) -> Proposal:
        """The same proposal with other options. It has no parents."""
        return replace(self, feature=feature, running=feature.tolerant())


class Part(NamedTuple):
    """A proposal with its weight and offsets. `worth` is how far the log loss rises without it."""

    proposal: Proposal
    weight: float
    offsets: Floats | None = None
    worth: float = 0.0


def declared_parts(sample: Sample) -> list[Part]:
    """The features that score in the given spec."""
    spec, parts = sample.spec, []
    context = sample.classes.context(spec)
    for name, link in linked(spec).items():
        feature, offsets = spec.features[name], None
        if feature.offsets:
            offsets = np.zeros(context.classes)
            for label, offset in feature.offsets.items():
                if (at := context.place(label)) >= 0:
                    offsets[at] = offset
        if feature.weight:
            proposal = Proposal(name, feature, link.feature.tolerant(), itemgetter(name))
            parts.append(Part(proposal, feature.weight, offsets))
    return parts


def for_addition(feature: Feature, **changes: object) -> Feature:
    """A declared feature's way of reading its column, without its own part in the score."""
    return feature.model_copy(update={"weight": 0.0, "offsets": None, "pin": (), **changes})


def one_word(name: str) -> str:
    """A name for something new, which needs no quotes."""
    return re.sub(r"\W+", "_", name)[:_LONGEST_NAME].strip("_")
