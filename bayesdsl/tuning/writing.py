"""Writing the model that a search chose as a spec that a person can read.

The features come in four groups: the user's own that score, the additions, those that have no weight but
whose columns others read, and the unused ones.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.errors import counted
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.spec.definition import (
    HELD_OUT_PREFIX,
    Spec,
    attach_comments,
    find_affected_features,
    get_comments,
)
from bayesdsl.spec.expression_tokens import list_names
from bayesdsl.spec.parse import as_spec
from bayesdsl.spec.relations import find_relations
from bayesdsl.spec.writing import BLANK_LINE, EntryPath, format_inline
from bayesdsl.tuning.inference.aggregates import FIRST_GUESS
from bayesdsl.tuning.proposals import Proposal, WeightedProposal, copy_for_addition, find_free_name

# The first of the two lines above a tuned spec starts like this. Tuning again replaces both.
_TUNED_ON = "Tuned on "
# How the comments of additions end, by which tuning again knows them.
_WORTH, _PARENT = "; without it, log loss ", ", only as a parent"
# The headings of the groups of features after the first.
_ADDED = "Added by tuning, the most useful first."
_READ_BY_OTHERS = "These have no weight, but other features read their columns."
_UNUSED = "The model does not use these columns."


def was_tuned(spec: Spec) -> bool:
    """Tell whether `tune` wrote this spec."""
    return any(line.startswith((_TUNED_ON, HELD_OUT_PREFIX)) for line in get_comments(spec).above)


def fold_temperature(spec: Spec) -> Spec:
    """Return a spec that scores the same, with its temperature divided into the weights."""
    if spec.temperature == 1:
        return spec
    features = {
        name: feature.model_copy(update={"weight": feature.weight / spec.temperature})
        for name, feature in spec.features.items()
    }
    comments = get_comments(spec)
    after = {entry: remark for entry, remark in comments.after.items() if entry != ("temperature",)}
    folded = spec.model_copy(update={"features": features, "temperature": 1.0})
    return attach_comments(folded, replace(comments, after=after))


def write_spec(
    sample: Sample, parts: Sequence[WeightedProposal], seed: int, before: Evaluation, after: Evaluation
) -> Spec:
    """Return the sample's spec with these parts as its features. They include every declared proposal."""
    given, comments = sample.spec, get_comments(sample.spec)
    writer = _FeatureWriter(sample, comments.beside, list_first_guesses(given))
    writer.write(parts)
    spec = as_spec(given.to_dict() | {"derived": writer.derived, "features": writer.features})
    spec, left_out = _drop_unread_tables(spec)
    comments = replace(comments, below=[*comments.below, *left_out])
    spec, over = _group_features(spec, writer.notes, comments.over)

    measures = f"accuracy {before.accuracy:.3f} -> {after.accuracy:.3f}, log loss {before.log_loss:.3f} -> "
    if was_tuned(given):
        measures = f"accuracy {after.accuracy:.3f}, log loss "
    above = [line for line in comments.above if not line.startswith((_TUNED_ON, HELD_OUT_PREFIX))]
    above.append(f"{_TUNED_ON}{counted(len(sample), 'row')}, seed {seed}.")
    above.append(f"{HELD_OUT_PREFIX}{measures}{after.log_loss:.3f}.")
    return attach_comments(spec, replace(comments, above=above, beside=writer.notes, over=over))


def list_first_guesses(spec: Spec) -> list[str]:
    """Return the features that `init` made of related tables, but for those that the user has made their own.

    A user does so with a comment, a pin, a weight of 0, or an entry in `columns`.
    """
    comments = get_comments(spec)
    remarks = {entry: [text] for entry, text in comments.after.items()} | dict(comments.over)
    remarked = {entry for entry, texts in remarks.items() if set(texts) - {BLANK_LINE}}
    return [
        name
        for name, feature in spec.features.items()
        if comments.beside.get(name, "").endswith(FIRST_GUESS) and feature.weight and not feature.pin
        if remarked.isdisjoint([("features", name), ("derived", feature.column)])
        if feature.column not in spec.columns
    ]


def _drop_unread_tables(spec: Spec) -> tuple[Spec, list[str]]:
    """Return the spec without the related tables that nothing reads, and a comment on each of them."""
    if (relations := find_relations(spec)) is None:
        return spec, []
    read = {relations.find_table(name) for name in (*relations.aggregates, *relations.columns)}
    read.update(column.partition(".")[0] for column in spec.columns)
    related = {name: table for name, table in spec.related.items() if name in read}
    as_of = spec.as_of if any(table.time for table in related.values()) else None
    comments = [
        f"{format_inline(name)}: left out, a related table of which nothing paid"
        for name in spec.related
        if name not in read
    ]
    return spec.model_copy(update={"related": related, "as_of": as_of}), comments


def _group_features(
    spec: Spec, notes: Mapping[str, str], over: Mapping[EntryPath, Sequence[str]]
) -> tuple[Spec, dict[EntryPath, Sequence[str]]]:
    """Return the spec with its features in groups, and the comments `over` its entries with headings."""
    groups: dict[str, list[str]] = {"": [], _ADDED: [], _READ_BY_OTHERS: [], _UNUSED: []}
    for name, feature in spec.features.items():
        if feature.weight:
            heading = _ADDED if _WORTH in notes.get(name, "") else ""
        else:
            heading = _READ_BY_OTHERS if find_affected_features(spec, feature.column_names()) else _UNUSED
        groups[heading].append(name)
    groups[_ADDED].sort(key=lambda name: -_read_worth(notes[name]))
    lines: dict[EntryPath, Sequence[str]] = {entry: _strip_headings(texts) for entry, texts in over.items()}
    order = [name for names in groups.values() for name in names]
    for heading, names in groups.items():
        if heading and names:
            entry = ("features", names[0])
            lines[entry] = [*[BLANK_LINE] * (names[0] != order[0]), heading, *lines.get(entry, ())]
    return spec.model_copy(update={"features": {name: spec.features[name] for name in order}}), lines


def _strip_headings(texts: Sequence[str]) -> list[str]:
    """Return comment lines without the headings of an earlier tuning, or the blank line before each."""
    kept: list[str] = []
    for text in texts:
        if text not in (_ADDED, _READ_BY_OTHERS, _UNUSED):
            kept.append(text)
        elif kept[-1:] == [BLANK_LINE]:
            kept.pop()
    return kept


def _round_weight(weight: float) -> float:
    """Round to three digits, but never to 1, which would not be written and so would not look tuned."""
    rounded = float(f"{weight:.3g}")
    return 0.999 if rounded == 1 else rounded


def _write_note(reason: str, worth: float) -> str:
    return reason + _WORTH + np.format_float_positional(worth, 1, fractional=False, trim="-", sign=True)


def _read_worth(note: str) -> float:
    """Return the figure that ends a note, or 0 if the user has rewritten it."""
    try:
        return float(note.rpartition(_WORTH)[2])
    except ValueError:
        return 0.0


class _FeatureWriter:
    """Builds the `features` and `derived` sections of a tuned spec, and the `notes` beside the features.

    The `first_guesses` of `init` count as additions of an earlier tuning, so they stay only if they pay.
    """

    def __init__(self, sample: Sample, notes: Mapping[str, str], first_guesses: Sequence[str]) -> None:
        self._given, self._labels = sample.spec, sample.classes.labels
        self.derived = dict(self._given.derived)
        self.features: dict[str, dict[str, Any]] = {
            name: feature.model_dump() | {"weight": 0} for name, feature in self._given.features.items()
        }
        for name, feature in self._given.features.items():
            if feature.weight and "offsets" not in feature.pin:
                self.features[name]["offsets"] = None
        self._first_guesses = {name: notes[name].removesuffix(FIRST_GUESS) for name in first_guesses}
        self.notes = {**notes, **{name: reason + _WORTH for name, reason in self._first_guesses.items()}}
        self._names: dict[Proposal, str] = {}

    def write(self, parts: Sequence[WeightedProposal]) -> None:
        """Change the declared features, and add the others."""
        additions = [part for part in parts if not part.proposal.declared and part.weight > 0]
        used = [proposal for part in additions for proposal in (part.proposal, *part.proposal.parents)]
        binned = {proposal.feature.column for proposal in used if proposal.feature.distribution == "binned"}
        # A proposal for a column in other bins reads the very values of the declared feature.
        in_bins = {p.read: p for p in used if not (p.declared or p.parents) and _is_binned(p)}
        for part in (part for part in parts if part.proposal.declared):
            proposal = part.proposal
            # A feature that has no part left keeps the options that the user gave it.
            if part.weight or proposal in used or proposal.feature.column in binned:
                self._change(part)
            # Where only its numbers in bins are used, they take its place and its name.
            if (bins := in_bins.get(proposal.read)) and not (part.weight or proposal.feature.pin):
                self._names[bins], self.features[proposal.name] = proposal.name, bins.feature.model_dump()
        for part in sorted(additions, key=lambda part: -part.worth):
            self._add(part)
        self._drop_spent_additions()
        parents = {name for options in self.features.values() for name in options.get("parents", ())}
        for name, reason in self._first_guesses.items():
            if name in self.features and not self.features[name]["weight"]:
                self.notes[name] = reason + (_PARENT if name in parents else FIRST_GUESS)

    def _change(self, part: WeightedProposal) -> None:
        name = part.proposal.name
        self.features[name] = self._list_options(part)
        reason, was_added, _ = self.notes.get(name, "").partition(_WORTH)
        if was_added and not part.proposal.weight_is_pinned:
            self.notes[name] = _write_note(reason, part.worth)

    def _add(self, part: WeightedProposal) -> None:
        proposal, options = part.proposal, self._list_options(part)
        if proposal.parents:
            options["parents"] = [self._find_parent(parent) for parent in proposal.parents]
        self.derived |= proposal.derived
        name = self._choose_name(proposal)
        self.features[name] = options
        if name not in self._given.features:
            self.notes[name] = _write_note(proposal.reason, part.worth)

    def _list_options(self, part: WeightedProposal) -> dict[str, Any]:
        feature = part.proposal.feature
        options = feature.model_dump(exclude=None if feature.column else {"column"})
        options["weight"] = part.weight if part.proposal.weight_is_pinned else _round_weight(part.weight)
        if not part.proposal.offsets_are_pinned:
            options["offsets"] = None if part.offsets is None else self._round_offsets(part.offsets)
        return options

    def _round_offsets(self, offsets: Floats) -> dict[Any, float] | None:
        """Return the offsets by label. The median class gets none, since only differences count."""
        rounded = np.round(offsets - np.sort(offsets)[(len(offsets) - 1) // 2], 2).tolist()
        return {label: offset for label, offset in zip(self._labels, rounded, strict=True) if offset} or None

    def _drop_spent_additions(self) -> None:
        """Drop the additions of an earlier tuning that no longer score, unless something names them."""
        named = {
            name
            for claim in self._given.expectations
            for name in (*claim.given, *claim.list_varied_features())
        }
        while True:
            needed = named.union(*(options.get("parents", ()) for options in self.features.values()))
            added = [name for name, note in self.notes.items() if _WORTH in note or note.endswith(_PARENT)]
            spent = [name for name in added if name not in needed and not self.features[name]["weight"]]
            # A spec needs some feature, even if none is of use.
            if len(spent) in (0, len(self.features)):
                return
            for name in spent:
                columns = _list_columns(self.features.pop(name))
                del self.notes[name]
                self._drop_unread_derived(columns)

    def _drop_unread_derived(self, columns: Sequence[str]) -> None:
        """Drop those of the columns that are derived, and that nothing mentions, and what only they read."""
        read = {column for options in self.features.values() for column in _list_columns(options)}
        read.update(self._given.columns)
        for column in columns:
            if column not in self.derived or column in read:
                continue
            if not any(column in list_names(text) for text in self.derived.values()):
                self._drop_unread_derived(list_names(self.derived.pop(column)))

    def _find_parent(self, parent: Proposal) -> str:
        """Return the name of a feature that reads a column in this way, and add one if there is none."""
        if parent.declared:
            return parent.name
        for name, feature in self._given.features.items():
            if not feature.weight and copy_for_addition(feature) == parent.feature:
                return name
        if (name := self._choose_name(parent)) not in self.features:
            self.features[name] = parent.feature.model_dump()
            self.notes[name] = parent.reason + _PARENT
        return name

    def _choose_name(self, proposal: Proposal) -> str:
        if proposal not in self._names:
            self._names[proposal] = find_free_name(proposal.name, self.features)
        return self._names[proposal]


def _list_columns(options: Mapping[str, Any]) -> list[str]:
    return [*(options.get("columns") or [options["column"]])]


def _is_binned(proposal: Proposal) -> bool:
    return proposal.feature.distribution == "binned"
