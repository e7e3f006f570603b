"""What training saw that is no error, but that the user would want to know."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from bayesdsl.arrays import factorize
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.labels import unaliased
from bayesdsl.errors import counted, did_you_mean, listed, quoted, warn
from bayesdsl.inputs.readings import Levels, Text
from bayesdsl.inputs.spelling import bare, fold, keys_of, tidy
from bayesdsl.stats.counts import Counts

# Slips are looked for only among this many labels or levels.
_MOST_COMPARED = 500
_KEEP_APART = "set 'case_sensitive: true' to keep them apart"


def warn_about(fitted: Fitted, unlabelled: int) -> None:
    """Issue every warning about a training run that left out `unlabelled` rows."""
    if unlabelled:
        warn(f"left out {counted(unlabelled, 'row')} without a label in {quoted(fitted.spec.target)}")
    for warning in (*_joined_labels(fitted), *_slips(fitted), *_absent_classes(fitted), *_features(fitted)):
        warn(warning)


def _joined_labels(fitted: Fitted) -> Iterator[str]:
    if fitted.classes.kind != "text":
        return
    spellings = unaliased(fitted.spec, fitted.summary.labels)
    groups: dict[int, set[str]] = {}
    for spelling, at in zip(spellings, fitted.classes.find(fitted.spec, spellings).tolist(), strict=True):
        groups.setdefault(at, set()).add(spelling)
    for at, group in [pair for pair in groups.items() if len(pair[1]) > 1][:5]:
        yield (
            f"joined the labels {listed(sorted(group))} as {quoted(fitted.classes.labels[at])}; {_KEEP_APART}"
        )


def _slips(fitted: Fitted) -> Iterator[str]:
    if fitted.classes.kind != "text" or fitted.spec.classes or len(fitted.classes) > _MOST_COMPARED:
        return
    weight = dict(zip(map(str, fitted.classes.labels), fitted.class_weight.tolist(), strict=True))
    ranked, found = sorted(weight, key=lambda label: -weight[label]), 0
    for at, label in enumerate(ranked):
        like = [
            other for other in ranked[:at] if bare(other) == bare(label) and other.lower() != label.lower()
        ]
        like += _typed_for(label, [other for other in ranked[:at] if weight[other] >= 10 * weight[label]])
        if like and (found := found + 1) <= 5:
            yield (
                f"the label {quoted(label)} looks like a slip for {quoted(like[0])}; if it is, add "
                f"'aliases: {{{quoted(label)}: {quoted(like[0])}}}', and if not, list both in 'classes'"
            )


def _typed_for(label: str, commoner: Sequence[str]) -> list[str]:
    alike = [
        other for other in commoner if abs(len(other) - len(label)) < 2 and other.lower() != label.lower()
    ]
    near = difflib.get_close_matches(label, alike, n=1, cutoff=0.75)
    return [
        other for other in near if re.findall(r"\d+", other) == re.findall(r"\d+", label) and len(other) > 2
    ]


def _absent_classes(fitted: Fitted) -> Iterator[str]:
    spec = fitted.spec
    named = {
        "prior": list(spec.prior) if isinstance(spec.prior, dict) else [],
        "costs": list(dict.fromkeys(label for a, row in (spec.costs or {}).items() for label in (a, *row))),
    }
    for key, labels in named.items():
        if absent := [
            label for label, at in zip(labels, fitted.classes.find(spec, labels), strict=True) if at < 0
        ]:
            hint = (
                did_you_mean(absent[0], map(str, fitted.classes.labels))
                or "list it in 'classes' if it is real"
            )
            yield f"{key!r} names {listed(absent)}, which no training row has; {hint}"


def _features(fitted: Fitted) -> Iterator[str]:
    for name, feature in fitted.spec.features.items():
        counts, reading = fitted.summary.statistics[name], feature.reading()
        if isinstance(counts, Counts) and isinstance(reading, Levels):
            yield from _levels(name, counts, reading, fitted.spec.case_sensitive)
        elif isinstance(counts, Counts) and isinstance(reading, Text) and not feature.compacted(counts).size:
            yield (
                f"the feature {quoted(name)} has no tokens, so it adds nothing; check its column and options"
            )


def _levels(name: str, counts: Counts, reading: Levels, case_sensitive: bool) -> Iterator[str]:
    spelled = tidy(counts.items)
    keys = fold(spelled, case_sensitive)
    weight = counts.by_item(counts.count)
    if len(factorize(keys)[1]) < len(keys):
        frame = pl.DataFrame({"key": keys, "spelling": spelled, "weight": weight})
        frame = frame.group_by("key", "spelling").sum().sort("weight", "spelling", descending=[True, False])
        groups = frame.group_by("key", maintain_order=True).agg("spelling")["spelling"]
        if len(groups := groups.filter(groups.list.len() > 1)):
            others = f" (and those of {counted(len(groups) - 1, 'more level')})" if len(groups) > 1 else ""
            yield (
                f"in {quoted(name)}, joined the spellings "
                f"{listed(groups[0].to_list())}{others}; {_KEEP_APART}"
            )
    if not reading.declared and len(keys) <= _MOST_COMPARED:
        usual: dict[str, int] = {}
        for at in np.argsort(-weight, kind="stable").tolist():
            like = usual.setdefault(bare(keys[at]), at)
            if keys[like] != keys[at] and any(map(str.isalpha, keys[at])) and weight[like] >= 3 * weight[at]:
                yield (
                    f"in {quoted(name)}, the level {quoted(spelled[at])} "
                    f"looks like a slip for {quoted(spelled[like])}"
                )
                break
    if reading.declared:
        strange = ~keys.is_in(["", *keys_of(reading.declared, case_sensitive)])
        if strange.any():
            rows = int(np.ceil(weight[strange.to_numpy()].sum()))
            yield (
                f"in {quoted(name)}, skipped {counted(rows, 'value')} outside 'levels': "
                f"{listed(spelled.filter(strange).unique().sort().head(100).to_list())}"
            )
