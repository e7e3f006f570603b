"""Fitting a first spec's `temperature` on held-out rows.

Naive Bayes counts correlated columns as separate evidence, so it is surer than it is right. Dividing
all the log-likelihoods by one number corrects that (temperature scaling; Guo et al., 2017).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.folds import Pairs
from bayesdsl.families.base import Context
from bayesdsl.inference.choice import ENOUGH_ROWS
from bayesdsl.inputs.values import Values
from bayesdsl.spec.model import Spec
from bayesdsl.stats.statistic import Rows

_FOLDS = 5
# Folds are held out in turn until about so many rows, or so many scores, have been collected.
_HELD_OUT_ROWS, _HELD_OUT_SCORES = 4_000, 500_000
# From 1 to 1,000 in steps of about a tenth, each with two digits.
_TEMPERATURES = sorted({float(f"{value:.2g}") for value in np.geomspace(1, 1000, 73)})
# A temperature whose total log loss is within so many nats of the best fits as well, and the lowest wins.
_TOLERANCE = 0.5
# A temperature must save so many nats to be written at all, which chance alone rarely does.
_WORTHWHILE = 2.0


class Calibration(NamedTuple):
    """A temperature, and the mean confidence and accuracy of the held-out rows without it."""

    temperature: float
    confidence: float
    accuracy: float

    @property
    def reason(self) -> str:
        return f"without it, held-out rows were {self.confidence:.0%} sure and {self.accuracy:.0%} right"


def fit_temperature(spec: Spec, values: Mapping[str, Values], truth: Ints) -> Calibration | None:
    """Return the temperature with the least held-out log loss, or None if the rows do not call for one.

    `values` has what each feature reads of the labelled rows, and `truth` has their classes.
    """
    _, truth, sizes = np.unique(truth, return_inverse=True, return_counts=True)
    if len(truth) < ENOUGH_ROWS or not 1 < len(sizes) <= len(truth) / 2:
        return None
    evidence, actual = _score_held_out(spec, values, truth, len(sizes))
    log_prior = np.log(sizes / len(truth))
    # No probability counts as less than the rows can measure. Otherwise one outlier of a gaussian,
    # which can be wrong by millions of nats, would flatten every other prediction.
    floor = 1 / (len(actual) * len(sizes))

    def predict(temperature: float) -> Floats:
        scores = log_prior + evidence / temperature
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    rows = np.arange(len(actual))
    losses = np.array([-np.log(predict(value)[rows, actual] + floor).sum() for value in _TEMPERATURES])
    if losses[0] - losses.min() < _WORTHWHILE:
        return None
    temperature = _TEMPERATURES[int(np.argmax(losses <= losses.min() + _TOLERANCE))]
    textbook = predict(1)
    accuracy = (textbook.argmax(axis=1) == actual).mean()
    return Calibration(temperature, float(textbook.max(axis=1).mean()), float(accuracy))


def _score_held_out(
    spec: Spec, values: Mapping[str, Values], truth: Ints, classes: int
) -> tuple[Floats, Ints]:
    """Return the summed log-likelihoods of rows that their own fold did not train on, and their classes."""
    generator = np.random.default_rng(0)
    shuffled = generator.permutation(len(truth))
    fold = np.empty(len(truth), np.intp)
    fold[shuffled[np.argsort(truth[shuffled], kind="stable")]] = np.arange(len(truth)) % _FOLDS
    wanted = min(_HELD_OUT_ROWS, _HELD_OUT_SCORES // classes)
    tested = min(_FOLDS, math.ceil(_FOLDS * wanted / len(truth)))
    held_out = [np.sort(shuffled[fold[shuffled] == number][:wanted]) for number in range(tested)]

    labels = [str(label) for label in range(classes)]
    pair, pairs = Pairs.of(truth, labels, fold, _FOLDS)
    rows, context = Rows(pair, len(pairs.names)), Context(classes, spec.case_sensitive)
    training = [pairs.leaving_out([number], labels) for number in range(tested)]
    evidence = [np.zeros((len(test), classes)) for test in held_out]
    for name, column in values.items():
        feature = spec.features[name]
        by_pair = feature.summarise(column, rows)
        for test, kept, scores in zip(held_out, training, evidence, strict=True):
            term = feature.estimate(by_pair.total([(by_pair, kept)], classes), context)
            scores += feature.weight * term.log_likelihoods(term.encode(column.take(test)))
    return np.vstack(evidence), truth[np.concatenate(held_out)]
