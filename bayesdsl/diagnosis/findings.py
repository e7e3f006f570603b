"""What is naive about this model on this data, and the change to the spec that would help."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Literal

import numpy as np

from bayesdsl.arrays import Floats, Ints
from bayesdsl.diagnosis.leaks import leak_accuracy
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.sampling import Sample, sample_of
from bayesdsl.engine.scoring import open_for_scoring
from bayesdsl.errors import listed, quoted
from bayesdsl.evaluation.evaluate import assess, spec_or_model
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.insight.importance import ranking
from bayesdsl.model import Model
from bayesdsl.spec.model import Spec, linked, tolerant, with_parents
from bayesdsl.spec.parse import SpecLike
from bayesdsl.spec.write import inline
from bayesdsl.tables.sources import Table, TableLike, open_table

_SAMPLE_ROWS = 20_000
_MOST_COMPARED = 60
# Within a class: a rank correlation, and a share of one feature's entropy that another explains.
_CORRELATED, _EXPLAINED = 0.8, 0.6
_OVERCONFIDENT = 0.05


@dataclass(frozen=True)
class Finding:
    kind: Literal["leak", "redundant", "bad_fit", "overconfident"]
    features: tuple[str, ...]
    message: str
    advice: str


def diagnose(spec: SpecLike | Model, table: TableLike, *, seed: int = 0) -> list[Finding]:
    """Look for leaks, features that repeat each other, badly fitting gaussians and overconfidence."""
    subject = spec_or_model(spec)
    opened = table_for(subject, table)
    if isinstance(subject, Spec):
        subject = tolerant(subject)
    evaluation, fitted = assess(subject, opened, seed=seed)
    return findings(fitted, sample_for(fitted, opened, seed), evaluation)


def table_for(subject: Spec | Fitted, table: TableLike) -> Table:
    return open_table(table, subject.data) if isinstance(subject, Spec) else open_for_scoring(subject, table)


def sample_for(fitted: Fitted, table: Table, seed: int) -> Sample:
    """Rows of the features that score, whatever labels they have."""
    features = with_parents(fitted.spec, (factor.name for factor in fitted.plan.active))
    relaxed = {"features": features, "classes": None, "prior": "empirical", "sample_weight": None}
    return sample_of(fitted.spec.model_copy(update=relaxed), table, _SAMPLE_ROWS, seed)


def findings(fitted: Fitted, sample: Sample, evaluation: Evaluation) -> list[Finding]:
    names = [name for name in ranking(fitted)["feature"] if name in sample.values]
    return [
        *_leaks(sample, names),
        *_overconfidence(evaluation),
        *_repeats(sample, names),
        *_bad_fits(sample, names),
    ]


def _leaks(sample: Sample, names: Sequence[str]) -> Iterator[Finding]:
    for name in names:
        if accuracy := leak_accuracy(sample.values[name], sample.truth):
            message = (
                f"{quoted(name)} alone gets {accuracy:.1%} of the labels right, "
                "so it may be the label in disguise."
            )
            yield Finding(
                "leak", (name,), message, "Remove it from 'features' unless it is known before the label is."
            )


def _overconfidence(evaluation: Evaluation) -> Iterator[Finding]:
    confidence, accuracy, rows = (column.to_numpy() for column in evaluation.calibration)
    claimed, actual = float(confidence @ rows / rows.sum()), float(accuracy @ rows / rows.sum())
    if claimed - actual > max(_OVERCONFIDENT, 2 * math.sqrt(claimed * (1 - claimed) / evaluation.rows)):
        message = f"The model is {claimed:.0%} sure on average, but right {actual:.0%} of the time."
        yield Finding(
            "overconfident",
            (),
            message,
            "Give features a 'weight' below 1; `bayesdsl tune` finds the weights.",
        )


def _repeats(sample: Sample, names: Sequence[str]) -> Iterator[Finding]:
    """Group each feature with the most important one that it repeats."""
    grouped = ((name, sample.values[name].grouped(8)) for name in names)
    codes = dict(islice(((name, _few(own)) for name, own in grouped if own is not None), _MOST_COMPARED))
    names = list(codes)
    ranks = {
        name: _ranks(x, sample.truth) for name in names if (x := sample.values[name].as_numbers()) is not None
    }
    groups: dict[str, list[str]] = {name: [name] for name in names}
    for first, second in combinations(names, 2):
        if first in groups and second in groups:
            if first in ranks and second in ranks:
                alike = len(sample) > 20 and abs(float(ranks[first] @ ranks[second])) >= _CORRELATED
            else:
                alike = _explained(codes[first], codes[second], sample.truth) >= _EXPLAINED
            if alike:
                groups[first] += groups.pop(second)
    for best, group in groups.items():
        if len(group) > 1 and sum(sample.spec.features[name].weight for name in group) > 1.5:
            message = (
                f"{listed(group)} repeat each other within a class, "
                "so the same evidence is counted more than once."
            )
            advice = f"Keep only {quoted(best)}, or give each 'weight: {1 / len(group):.2g}'."
            yield Finding("redundant", tuple(group), message, advice)


def _few(codes: Ints, most: int = 24) -> Ints:
    """Codes by falling frequency, with the rare ones joined."""
    return np.minimum(np.argsort(np.argsort(-np.bincount(codes), kind="stable")), most)[codes]


def _ranks(x: Floats, truth: Ints) -> Floats:
    """Ranks, centred within each class and of unit length; 0 for a missing value."""
    present = ~np.isnan(x)
    _, code, counts = np.unique(x[present], return_inverse=True, return_counts=True)
    rank, label, centred = (np.cumsum(counts) - counts / 2)[code], truth[present], np.zeros(len(truth))
    centred[present] = rank - (np.bincount(label, rank) / np.maximum(np.bincount(label), 1))[label]
    return centred / (float(np.linalg.norm(centred)) or 1.0)


def _explained(first: Ints, second: Ints, truth: Ints) -> float:
    """Mutual information within a class, less what a shuffle gives, as a share of the larger entropy."""

    def entropy(*columns: Ints) -> float:
        key = truth
        for column in columns:
            key = key * 32 + column
        shares = np.unique(key, return_counts=True)[1] / len(truth)
        return float(-shares @ np.log(shares))

    order = np.argsort(truth, kind="stable")
    shuffled = np.empty_like(second)
    shuffled[order] = second[np.lexsort((np.random.default_rng(0).random(len(truth)), truth))]
    spread = max(entropy(first), entropy(second)) - entropy()
    return (entropy(first, shuffled) - entropy(first, second)) / spread if spread > 0.05 else 0.0


def _bad_fits(sample: Sample, names: Sequence[str]) -> Iterator[Finding]:
    for name in names:
        feature = linked(sample.spec)[name].feature
        if (poor := feature.poor_fit(sample.values[name], sample.truth)) is not None:
            message = (
                f"{quoted(name)} is far from {feature.distribution}: "
                f"the fitted curve misplaces up to {poor.gap:.0%} of its values."
            )
            yield Finding("bad_fit", (name,), message, f"Declare it '{inline(name)}: {poor.better}'.")
