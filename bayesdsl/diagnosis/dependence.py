"""Features that are not independent within a class, and how a spec can say so."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np

from bayesdsl.arrays import Floats, Ints
from bayesdsl.diagnosis.finding import Finding
from bayesdsl.engine.sampling import Sample
from bayesdsl.errors import listed, quoted
from bayesdsl.spec.model import Spec, linked
from bayesdsl.spec.write import inline

_MOST_COMPARED = 60
# Within a class: a rank correlation, and a share of one feature's entropy that another explains.
_CORRELATED, _EXPLAINED = 0.8, 0.6
# A pair is dependent if the product of its two distributions misses so many nats a row, and in all.
_DEPENDENT, _BEYOND_CHANCE = 0.1, 20.0
_MOST_PAIRS = 5


def dependence(sample: Sample, names: Sequence[str]) -> Iterator[Finding]:
    """Groups that repeat their most important member, and then the strongest of the other pairs."""
    grouped = ((name, sample.values[name].grouped(8)) for name in names)
    codes = dict(islice(((name, _few(own)) for name, own in grouped if own is not None), _MOST_COMPARED))
    numbers = {name: x for name in codes if (x := sample.values[name].as_numbers()) is not None}
    ranks = {name: _ranks(x, sample.truth) for name, x in numbers.items()}
    groups: dict[str, list[str]] = {name: [name] for name in codes}
    shared: dict[tuple[str, str], float] = {}
    for first, second in combinations(codes, 2):
        if first in groups and second in groups:
            nats, share = _information(codes[first], codes[second], sample.truth)
            if first in ranks and second in ranks:
                alike = len(sample) > 20 and abs(float(ranks[first] @ ranks[second])) >= _CORRELATED
            else:
                alike = share >= _EXPLAINED
            # Columns that agree in one class and differ in another are no copies of each other.
            if alike and _information(codes[first], codes[second], 0 * sample.truth)[0] >= nats / 2:
                groups[first] += groups.pop(second)
            elif nats >= max(_DEPENDENT, _BEYOND_CHANCE / len(sample)):
                shared[first, second] = nats

    spec, advised = sample.spec, set[str]()
    for best, group in groups.items():
        if len(group) > 1 and sum(spec.features[name].weight for name in group) > 1.5:
            message = (
                f"{listed(group)} repeat each other within a class, "
                "so the same evidence is counted more than once."
            )
            joined = _joining(spec, group, numbers.keys() >= {*group})
            advice = f"Keep only {quoted(best)}, or give each 'weight: {1 / len(group):.2g}', or {joined}."
            advised.update(group)
            yield Finding("redundant", tuple(group), message, advice)
    # Each feature gets one piece of advice, so that all of it can be followed.
    pairs: list[tuple[str, str]] = []
    for pair in sorted(shared, key=lambda pair: -shared[pair]):
        if groups.keys() >= {*pair} and advised.isdisjoint(pair) and _taken_apart(spec, pair):
            pairs.append(pair)
            advised.update(pair)
    for pair in pairs[:_MOST_PAIRS]:
        message = (
            f"{listed(pair)} depend on each other within a class: they share "
            f"{shared[pair] / math.log(2):.2f} bits, which the model takes to be 0."
        )
        linear = ranks.keys() >= {*pair} and _correlated(ranks[pair[0]], ranks[pair[1]], sample.truth)
        advice = f"If it pays, `bayesdsl tune` joins them. By hand, {_joining(spec, pair, linear)}."
        yield Finding("dependent", pair, message, advice)


def _taken_apart(spec: Spec, pair: Sequence[str]) -> bool:
    """Whether both count nearly in full, and no feature reads the two together."""
    columns = {spec.features[name].column for name in pair}
    together = any(columns <= {*own.feature.column_names()} for own in linked(spec).values())
    return not together and sum(spec.features[name].weight for name in pair) > 1.5


def _joining(spec: Spec, names: Sequence[str], linear: bool) -> str:
    """How to declare that the others depend on the first."""
    if linear:
        columns = inline([spec.features[name].column for name in names])
        return f"put one feature `{{distribution: multivariate-gaussian, columns: {columns}}}` in their place"
    advice = f"give {listed(names[1:])} `parents: {inline(names[:1])}`"
    if unfit := [name for name in names if spec.features[name].unfit_for_parents()]:
        advice += f", after declaring {listed(unfit)} binned with 'edges'"
    return advice


def _correlated(first: Floats, second: Floats, truth: Ints) -> bool:
    """Whether two columns of ranks depend in a way that a covariance matrix for each class can hold."""
    return bool(np.abs(np.bincount(truth, first * second)).sum() >= _CORRELATED / 2)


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


def _information(first: Ints, second: Ints, truth: Ints) -> tuple[float, float]:
    """Mutual information within a class, less a shuffle's: in nats, and as a share of the larger entropy."""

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
    nats = entropy(first, shuffled) - entropy(first, second)
    return nats, nats / spread if spread > 0.05 else 0.0
