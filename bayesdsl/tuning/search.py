"""The search behind `tune`: options for each feature, then weights and offsets for all of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from bayesdsl.arrays import Floats
from bayesdsl.engine.folds import Split
from bayesdsl.engine.sampling import Sample
from bayesdsl.families.base import Feature
from bayesdsl.families.registry import loaded_families
from bayesdsl.inputs.values import text_columns
from bayesdsl.progress import announce
from bayesdsl.spec.model import Spec
from bayesdsl.spec.parse import as_spec
from bayesdsl.tuning.crossfit import CrossFit
from bayesdsl.tuning.weighting import Blend, Objective

_FOLDS, _TEXT_FOLDS = 10, 5
# A change must save this much total log loss, so that chance alone rarely makes one.
_WORTHWHILE = 2.0
# No single term is believed beyond these log-odds.
_STRONGEST = 1e4
_SHAPES: tuple[dict[str, Any], ...] = (
    {"distribution": "binned"},
    {"distribution": "binned", "penalty": 0.5},
    {"distribution": "binned", "penalty": 0.25},
    {"distribution": "binned", "bins": 10},
    {"distribution": "gaussian"},
)
_SHARED = ("column", "weight", "missing", "missing_values", "pin", "raises", "lowers")


def changed(feature: Feature, changes: Mapping[str, Any]) -> Feature | None:
    """The feature with these options, or None if a pin or another option forbids them."""
    own = feature.model_dump()
    if "distribution" in changes:
        kept = {
            key: own[key]
            for key in (*_SHARED, *feature.pin)
            if key != "distribution" and own.get(key) is not None
        }
        pinned = changes["distribution"] != feature.distribution and {"distribution", "smoothing"} & {
            *feature.pin
        }
        if pinned or not feature.reshapable():
            return None
        options = {**kept, **changes}
    else:
        options = own | dict(changes)
    try:
        candidate = loaded_families()[options["distribution"]].model_validate(options)
    except ValueError:
        return None
    unpinned = all(getattr(candidate, key) == getattr(feature, key) for key in feature.pin)
    return candidate if unpinned and not any(candidate.conflicts(True)) else None


class Search:
    """Holds the best features so far, their out-of-fold terms, and the blend of those."""

    def __init__(self, spec: Spec, sample: Sample, seed: int) -> None:
        self._spec, self._sample = spec, sample
        self._features = {name: feature for name, feature in spec.features.items() if feature.weight > 0}
        texts = any(text_columns(feature.inputs()) for feature in self._features.values())
        split = Split(seed, min(len(sample), _TEXT_FOLDS if texts else _FOLDS))
        self._cross = CrossFit(sample, split.deal(sample.truth), split.tested)
        prior = sample.labels_only(spec).prior
        weight = target_weights(spec, sample)
        self._objective = Objective(sample.truth, weight / weight.mean(), np.log(np.maximum(prior, 1e-100)))
        for name, feature in self._features.items():
            if not feature.suits(sample.values[name]):
                self._features[name] = changed(feature, _SHAPES[0]) or feature
        self._held = ["weight" in feature.pin for feature in self._features.values()]
        self._terms = np.stack([self._terms_of(name, feature) for name, feature in self._features.items()])
        self._blend = self._blended(self._terms)

    def run(self, *, tokens: bool) -> Spec:
        """Search everything, or with `tokens` false leave text features as they are."""
        self._shape_together()
        for at, name in enumerate(list(self._features)):
            announce(f"Tuning {name}", at / len(self._features))
            if tokens or not text_columns(self._features[name].inputs()):
                self._improve(at, name, self._rounds(name))
        self._blend = self._blended(self._terms)
        return self._as_spec()

    def _terms_of(self, name: str, feature: Feature) -> Floats:
        terms = np.maximum(self._cross.terms(name, feature), -1e300)
        return np.asarray(np.maximum(terms - terms.max(axis=0), -_STRONGEST))

    def _blended(self, terms: Floats) -> Blend:
        weights = np.array(
            [f.weight if held else 0.3 for f, held in zip(self._features.values(), self._held, strict=True)]
        )
        weights = np.where(self._held, weights, weights / np.maximum(1, terms.std(axis=1).mean(axis=1) / 3))
        return self._objective.fit(terms, 0.0, Blend(weights, self._objective.log_prior, 0.0), self._held)

    def _shape_together(self) -> None:
        """One shape for all numeric features at once, which few rows can judge better than many small
        choices.
        """
        start = dict(self._features)
        for number, shape in enumerate(_SHAPES):
            announce("Trying shapes for the numbers", number / len(_SHAPES))
            features, terms = dict(start), self._terms.copy()
            for at, (name, feature) in enumerate(start.items()):
                if shape in self._shapes(name):
                    features[name] = changed(feature, shape) or feature
                    terms[at] = self._terms_of(name, features[name])
            if features != self._features and (blend := self._blended(terms)).loss < self._blend.loss:
                self._features, self._terms, self._blend = features, terms, blend

    def _improve(self, at: int, name: str, rounds: Iterable[Iterable[Mapping[str, Any]]]) -> None:
        """Try each round's changes on the best feature so far, with the other features held still."""
        weights = self._blend.weights.copy()
        rest = np.tensordot(weights, self._terms, 1) - weights[at] * self._terms[at]
        tried: set[Feature] = {self._features[name]}

        def reweighted(terms: Floats) -> Blend:
            scale = 1 if self._held[at] else max(self._terms[at].std(), 1e-3) / max(terms.std(), 1e-3)
            start = Blend(np.minimum(weights[at : at + 1] * scale, 1000), self._blend.offsets, 0.0)
            return self._objective.fit(terms[None], rest, start, self._held[at : at + 1], tolerance=1e-6)

        best = reweighted(self._terms[at])
        bar = best.loss - _WORTHWHILE
        for changes in rounds:
            for candidate in [changed(self._features[name], change) for change in changes]:
                if candidate is not None and candidate not in tried:
                    tried.add(candidate)
                    if (blend := reweighted(terms := self._terms_of(name, candidate))).loss < bar:
                        self._features[name], self._terms[at], best, bar = candidate, terms, blend, blend.loss
                        weights[at] = best.weights[0]
        self._blend = Blend(weights, best.offsets, best.loss)

    def _shapes(self, name: str) -> list[dict[str, Any]]:
        feature, values = self._features[name], self._sample.values[name]
        return [shape for shape in _SHAPES if (other := changed(feature, shape)) and other.suits(values)]

    def _rounds(self, name: str) -> Iterator[Iterable[Mapping[str, Any]]]:
        yield self._shapes(name)
        for propose in self._features[name].tuning_rounds():
            yield propose(self._features[name], self._sample.values[name])

    def _as_spec(self) -> Spec:
        plain = self._spec.to_dict()
        for (name, feature), held, weight in zip(
            self._features.items(), self._held, self._blend.weights, strict=True
        ):
            rounded = (
                feature.weight
                if held
                else float(f"{weight:.3g}")
                if weight * np.ptp(self._terms[list(self._features).index(name)]) > 1e-3
                else 0.0
            )
            plain["features"][name] = feature.model_dump() | {"weight": rounded}
        possible = self._sample.labels_only(self._spec).prior > 0
        shares = np.where(possible, np.exp(self._blend.offsets - self._blend.offsets.max()), 0.0)
        prior = [float(f"{share:.4g}") for share in shares / shares.sum()]
        prior[int(shares.argmax())] = round(1 - sum(prior) + prior[int(shares.argmax())], 8)
        return as_spec(plain | {"prior": dict(zip(self._sample.classes.labels, prior, strict=True))})


def target_weights(spec: Spec, sample: Sample) -> Floats:
    """Row weights under which the classes have the spec's prior, so that a declared prior is respected."""
    whole = sample.labels_only(spec)
    return np.asarray(
        sample.weights
        * whole.prior[sample.truth]
        / (whole.class_weight / whole.class_weight.sum())[sample.truth]
    )
