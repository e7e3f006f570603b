"""The parts that a search chose, as a spec that a person can read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.errors import counted
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.spec.definition import Spec, commented, comments_of
from bayesdsl.spec.parse import as_spec
from bayesdsl.tuning.proposals import Part, Proposal, for_addition, one_word

# The lines that stand above a tuned spec start like this, and tuning again replaces them.
_HEADINGS = ("Tuned on ", "Held out: ")
# How the comments of additions end.
_WORTH, _PARENT = "; without it, log loss ", ", only as a parent"


def tuned_before(spec: Spec) -> bool:
    return any(line.startswith(_HEADINGS) for line in comments_of(spec).above)


def fold_temperature(spec: Spec) -> Spec:
    """Return a spec that scores the same, with its temperature divided into the weights."""
    if spec.temperature == 1:
        return spec
    features = {
        name: feature.model_copy(update={"weight": feature.weight / spec.temperature})
        for name, feature in spec.features.items()
    }
    comments = comments_of(spec)
    after = {entry: remark for entry, remark in comments.after.items() if entry != ("temperature",)}
    folded = spec.model_copy(update={"features": features, "temperature": 1.0})
    return commented(folded, replace(comments, after=after))


def written(sample: Sample, parts: Sequence[Part], seed: int, before: Evaluation, after: Evaluation) -> Spec:
    """The given spec with its features as tuned, and then the additions, the most useful first."""
    given, comments = sample.spec, comments_of(sample.spec)
    writer = _Writer(sample, comments.beside)
    additions = [part for part in parts if not part.proposal.declared and part.weight > 0]
    parents = {parent for part in additions for parent in part.proposal.parents}
    for part in parts:
        # A feature that has no part left keeps the options that the user gave it.
        if part.proposal.declared and (part.weight or part.proposal in parents):
            writer.change(part)
    for part in sorted(additions, key=lambda part: -part.worth):
        writer.add(part)
    writer.drop_spent_additions()
    spec = as_spec(given.to_dict() | {"derived": writer.derived, "features": writer.features})

    measures = f"accuracy {before.accuracy:.3f} -> {after.accuracy:.3f}, log loss {before.log_loss:.3f} -> "
    if tuned_before(given):
        measures = f"accuracy {after.accuracy:.3f}, log loss "
    above = [line for line in comments.above if not line.startswith(_HEADINGS)]
    above.append(f"{_HEADINGS[0]}{counted(len(sample), 'row')}, seed {seed}.")
    above.append(f"{_HEADINGS[1]}{measures}{after.log_loss:.3f}.")
    return commented(spec, replace(comments, above=above, beside=writer.notes))


def _note(reason: str, worth: float) -> str:
    return reason + _WORTH + np.format_float_positional(worth, 1, fractional=False, trim="-", sign=True)


class _Writer:
    def __init__(self, sample: Sample, notes: Mapping[str, str]) -> None:
        self._given, self._labels = sample.spec, sample.classes.labels
        self.derived = dict(self._given.derived)
        self.features: dict[str, dict[str, Any]] = {
            name: feature.model_dump() | {"weight": 0} for name, feature in self._given.features.items()
        }
        for name, feature in self._given.features.items():
            if feature.weight and "offsets" not in feature.pin:
                self.features[name]["offsets"] = None
        self.notes = dict(notes)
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
        self.notes[name] = _note(proposal.reason, part.worth)

    def change(self, part: Part) -> None:
        name = part.proposal.name
        self.features[name] = self.options(part)
        reason, added, _ = self.notes.get(name, "").partition(_WORTH)
        if added and not part.proposal.held:
            self.notes[name] = _note(reason, part.worth)

    def drop_spent_additions(self) -> None:
        """Those of an earlier tuning that no longer score, unless something names them."""
        named = {name for own in self._given.expectations for name in (*own.given, *own.varied())}
        while True:
            needed = named.union(*(options.get("parents", ()) for options in self.features.values()))
            ours = [name for name, note in self.notes.items() if _WORTH in note or note.endswith(_PARENT)]
            if not (
                spent := [name for name in ours if name not in needed and not self.features[name]["weight"]]
            ):
                return
            for name in spent:
                del self.features[name], self.notes[name]

    def _parent(self, parent: Proposal) -> str:
        """The name of a feature that reads its column in this way, which is added if need be."""
        if parent.declared:
            return parent.name
        for name, feature in self._given.features.items():
            if not feature.weight and for_addition(feature) == parent.feature:
                return name
        if (name := self._name(parent)) not in self.features:
            self.features[name] = parent.feature.model_dump()
            self.notes[name] = parent.reason + _PARENT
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
