"""The parts that a search chose, as a spec that a person can read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesdsl.arrays import Floats
from bayesdsl.engine.sampling import Sample
from bayesdsl.spec.model import Spec, commented, comments_of
from bayesdsl.spec.parse import as_spec
from bayesdsl.tuning.proposals import Part, Proposal, for_addition, one_word

# The lines that stand above a tuned spec start like this, and tuning again replaces them.
HEADINGS = ("Tuned on ", "Held out: ")


def written(sample: Sample, parts: Sequence[Part], heading: Sequence[str]) -> Spec:
    """The given spec with its features as tuned, and then the additions, the most useful first."""
    given = sample.spec
    writer = _Writer(sample)
    additions = [part for part in parts if not part.proposal.declared and part.weight > 0]
    parents = {parent for part in additions for parent in part.proposal.parents}
    for part in parts:
        # A feature that has no part left keeps the options that the user gave it.
        if part.proposal.declared and (part.weight or part.proposal in parents):
            writer.features[part.proposal.name] = writer.options(part)
    for part in sorted(additions, key=lambda part: -part.worth):
        writer.add(part)
    spec = as_spec(given.to_dict() | {"derived": writer.derived, "features": writer.features})
    comments = comments_of(given)
    above = [*(line for line in comments.above if not line.startswith(HEADINGS)), *heading]
    return commented(spec, replace(comments, above=above, beside={**comments.beside, **writer.notes}))


class _Writer:
    def __init__(self, sample: Sample) -> None:
        self._given, self._labels = sample.spec, sample.classes.labels
        self.derived = dict(self._given.derived)
        self.features: dict[str, dict[str, Any]] = {
            name: feature.model_dump() | {"weight": 0} for name, feature in self._given.features.items()
        }
        self.notes: dict[str, str] = {}
        self._names: dict[Proposal, str] = {}

    def options(self, part: Part) -> dict[str, Any]:
        feature = part.proposal.feature
        options = feature.model_dump(exclude=None if feature.column else {"column"})
        options["weight"] = part.weight if part.proposal.held else float(f"{part.weight:.3g}")
        if "offsets" not in feature.pin:
            options["offsets"] = None if part.offsets is None else self._offsets(part.offsets)
        return options

    def _offsets(self, offsets: Floats) -> dict[Any, float] | None:
        """The median class gets none, since only differences count."""
        rounded = np.round(offsets - np.sort(offsets)[(len(offsets) - 1) // 2], 2).tolist()
        return {label: own for label, own in zip(self._labels, rounded, strict=True) if own} or None

    def add(self, part: Part) -> None:
        proposal, options = part.proposal, self.options(part)
        if proposal.parents:
            options["parents"] = [self._parent(parent) for parent in proposal.parents]
        self.derived |= proposal.derived
        name = self._name(proposal)
        self.features[name] = options
        saving = np.format_float_positional(part.worth, 1, fractional=False, trim="-")
        self.notes[name] = f"{proposal.reason}; cuts log loss by {saving}"

    def _parent(self, parent: Proposal) -> str:
        """The name of a feature that reads its column in this way, which is added if need be."""
        if parent.declared:
            return parent.name
        for name, feature in self._given.features.items():
            if not feature.weight and for_addition(feature) == parent.feature:
                return name
        if (name := self._name(parent)) not in self.features:
            self.features[name] = parent.feature.model_dump()
            self.notes[name] = f"{parent.reason}, only as a parent"
        return name

    def _name(self, proposal: Proposal) -> str:
        if proposal not in self._names:
            name = wish = one_word(proposal.name)
            number = 1
            while name in self.features:
                number += 1
                name = f"{wish}_{number}"
            self._names[proposal] = name
        return self._names[proposal]
