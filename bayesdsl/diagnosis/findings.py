"""What is naive about this model on this data, and the change to the spec that would help."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bayesdsl.diagnosis.dependence import dependence
from bayesdsl.diagnosis.finding import Finding
from bayesdsl.diagnosis.leaks import classes_without, leak_accuracy
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.sampling import Sample, sample_of
from bayesdsl.errors import listed, quoted
from bayesdsl.evaluation.evaluate import assess, spec_or_model, table_for
from bayesdsl.evaluation.holding_out import Protocol
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.insight.importance import ranking
from bayesdsl.model import Model
from bayesdsl.spec.model import Spec, linked, tolerant, with_parents
from bayesdsl.spec.parse import SpecLike
from bayesdsl.spec.write import inline
from bayesdsl.tables.sources import Table, TableLike

_SAMPLE_ROWS = 20_000
_OVERCONFIDENT = 0.05
_REMOVE = "Remove it from 'features' unless it is known before the label is."


def diagnose(spec: SpecLike | Model, table: TableLike, *, seed: int = 0) -> list[Finding]:
    """Look for leaks, features that depend on each other, badly fitting gaussians and overconfidence."""
    subject = spec_or_model(spec)
    opened = table_for(subject, table)
    if isinstance(subject, Spec):
        subject = tolerant(subject)
    evaluation, fitted = assess(subject, opened, Protocol(seed=seed))
    return findings(fitted, sample_for(fitted, opened, seed), evaluation)


def sample_for(fitted: Fitted, table: Table, seed: int) -> Sample:
    """Rows of the features that score, whatever labels they have."""
    features = with_parents(fitted.spec, (factor.name for factor in fitted.plan.active))
    relaxed = {"features": features, "classes": None, "prior": "empirical", "sample_weight": None}
    return sample_of(fitted.spec.model_copy(update=relaxed), table, _SAMPLE_ROWS, seed)


def findings(fitted: Fitted, sample: Sample, evaluation: Evaluation | None) -> list[Finding]:
    names = [name for name in ranking(fitted)["feature"] if name in sample.values]
    return [
        *_leaks(sample, names),
        *(() if evaluation is None else _overconfidence(evaluation)),
        *dependence(sample, names),
        *_bad_fits(sample, names),
    ]


def _leaking_gaps(sample: Sample, name: str, reported: set[str]) -> Iterator[Finding]:
    """One for each of the feature's columns that no other feature was `reported` for."""
    labels = sample.classes.labels
    for wanted, values in zip(linked(sample.spec)[name].inputs, sample.values[name].parts(), strict=False):
        filled = ~values.missing()
        if wanted.column in reported or not len(empty := classes_without(filled, sample.truth)):
            continue
        reported.add(wanted.column)
        inside = np.isin(sample.truth, empty)
        others = [labels[at] for at in np.unique(sample.truth[filled & ~inside])]
        message = (
            f"{quoted(wanted.column)} is filled in for {filled[~inside].mean():.0%} of the rows of "
            f"{listed(others)}, but missing for {1 - filled[inside].mean():.0%} of those of "
            f"{listed([labels[at] for at in empty])}, so it may be recorded only once the label is known."
        )
        yield Finding("leak", (name,), message, _REMOVE)


def _leaks(sample: Sample, names: Sequence[str]) -> Iterator[Finding]:
    reported: set[str] = set()
    for name in names:
        if gaps := list(_leaking_gaps(sample, name, reported)):
            yield from gaps
        elif accuracy := leak_accuracy(sample.values[name], sample.truth):
            message = (
                f"{quoted(name)} alone gets {accuracy:.1%} of the labels right, "
                "so it may be the label in disguise."
            )
            yield Finding("leak", (name,), message, _REMOVE)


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


def _bad_fits(sample: Sample, names: Sequence[str]) -> Iterator[Finding]:
    for name in names:
        feature = linked(sample.spec)[name].feature
        if (poor := feature.poor_fit(sample.values[name], sample.truth)) is not None:
            message = (
                f"{quoted(name)} is far from {feature.distribution}: "
                f"the fitted curve misplaces up to {poor.gap:.0%} of its values."
            )
            yield Finding("bad_fit", (name,), message, f"Declare it '{inline(name)}: {poor.better}'.")
