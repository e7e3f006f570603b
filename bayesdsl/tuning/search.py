"""The search behind `tune`: options for each feature, then weights and offsets for all of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats
from bayesdsl.engine.folds import Split
from bayesdsl.engine.sampling import Sample
from bayesdsl.families import FAMILIES
from bayesdsl.families.base import Feature
from bayesdsl.inputs.readings import Measured, Numbers, Text
from bayesdsl.progress import announce
from bayesdsl.spec.model import Spec
from bayesdsl.spec.parse import as_spec
from bayesdsl.tables.columns import Values, missing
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
# A value this many standard deviations from the mean marks a long tail.
_LONG_TAIL = 6.0
_SHARED = ("column", "weight", "missing", "pin")
# Character n-grams are tried only up to this many characters of text, as there are several for each.
_CHARACTERS = 4_000_000


def changed(feature: Feature, changes: Mapping[str, Any]) -> Feature | None:
    """The feature with these options, or None if a pin or another option forbids them."""
    own = feature.model_dump()
    if "distribution" in changes:
        kept = {key: own[key] for key in (*_SHARED, *feature.pin) if key != "distribution"}
        if own.get("edges") is not None or (
            changes["distribution"] != feature.distribution and {"distribution", "smoothing"} & {*feature.pin}
        ):
            return None
        options = {**kept, **changes}
    else:
        options = own | dict(changes)
    try:
        candidate = FAMILIES[options["distribution"]].model_validate(options)
    except ValueError:
        return None
    unpinned = all(getattr(candidate, key) == getattr(feature, key) for key in feature.pin)
    return candidate if unpinned and not any(candidate.conflicts(True)) else None


class Search:
    """Holds the best features so far, their out-of-fold terms, and the blend of those."""

    def __init__(self, spec: Spec, sample: Sample, seed: int) -> None:
        self._spec, self._sample = spec, sample
        self._features = {name: feature for name, feature in spec.features.items() if feature.weight > 0}
        texts = any(isinstance(feature.reading(), Text) for feature in self._features.values())
        split = Split(seed, min(len(sample), _TEXT_FOLDS if texts else _FOLDS))
        self._cross = CrossFit(sample, split.deal(sample.truth), split.tested)
        prior = sample.labels_only(spec).prior
        weight = target_weights(spec, sample)
        self._objective = Objective(sample.truth, weight / weight.mean(), np.log(np.maximum(prior, 1e-100)))
        self._tailed = {name for name in self._features if _has_long_tail(sample.values[name])}
        for name in self._tailed:
            if self._features[name].distribution == "gaussian":
                self._features[name] = changed(self._features[name], _SHAPES[0]) or self._features[name]
        self._held = ["weight" in feature.pin for feature in self._features.values()]
        self._terms = np.stack([self._terms_of(name, feature) for name, feature in self._features.items()])
        self._blend = self._blended(self._terms)

    def run(self, *, tokens: bool) -> Spec:
        """Search everything, or with `tokens` false leave text features as they are."""
        self._shape_together()
        for at, name in enumerate(list(self._features)):
            announce(f"Tuning {name}", at / len(self._features))
            if not isinstance(self._features[name].reading(), Text):
                self._improve(at, name, self._rounds(name))
            elif tokens:
                self._improve(at, name, self._text_rounds(name))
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
        """A gaussian's evidence grows without bound, so with a long tail one new row can undo any gain."""
        numeric = isinstance(self._features[name].reading(), Numbers)
        return [
            s for s in _SHAPES if numeric and not (s["distribution"] == "gaussian" and name in self._tailed)
        ]

    def _rounds(self, name: str) -> Iterator[Iterable[Mapping[str, Any]]]:
        yield self._shapes(name)
        if self._features[name].missing == "skip" and missing(self._sample.values[name]).any():
            yield [{"missing": "level"}]
        bell = self._features[name].distribution in ("gaussian", "lognormal")
        yield [{"smoothing": value} for value in ((0.01, 0.1) if bell else (0.2, 1.0, 5.0, 25.0))]

    def _text_rounds(self, name: str) -> Iterator[Iterable[Mapping[str, Any]]]:
        def near(steps: Iterable[float]) -> list[dict[str, Any]]:
            smoothing = getattr(self._features[name], "smoothing", 1.0) or 0.01
            return [{"smoothing": float(f"{smoothing * step:.2g}")} for step in steps]

        def variants(base: Mapping[str, Any], values: Iterable[float]) -> list[dict[str, Any]]:
            free = {key: value for key, value in base.items() if key not in self._features[name].pin}
            smoothings = (
                [{}] if "smoothing" in self._features[name].pin else [{"smoothing": v} for v in values]
            )
            return [free | {"complement": flag} | s for flag in (False, True) for s in smoothings]

        yield variants({"binary": True, "normalize": "l2"}, (0.001, 0.01, 0.1)) + variants(
            {"binary": True, "normalize": "none"}, (0.03, 0.3)
        )
        feature, text = self._features[name], self._sample.values[name]
        reading = feature.reading()
        assert isinstance(text, pl.Series) and isinstance(reading, Text)
        short = int(text.str.len_chars().cast(pl.Int64).sum()) <= _CHARACTERS
        shapes: list[dict[str, Any]] = [{"ngrams": (1, 2)}]
        if short and reading.tokenizer == "char":
            shapes += [{"ngrams": (1, 3)}, {"ngrams": (1, 4)}]
        elif short and not reading.stop_words:
            shapes += [{"tokenizer": "char", "ngrams": (2, 5)}]
        yield [shape | step for shape in shapes for step in ({}, *near([0.3]))]
        flipped = {"complement": not getattr(self._features[name], "complement", False)}
        yield [*near([0.3, 3]), flipped, *(flipped | step for step in near([0.1, 10]))]
        yield near([0.3, 0.5, 2, 3])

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


def _has_long_tail(values: Values) -> bool:
    if not isinstance(values, Measured) or not len(x := values.numbers[~np.isnan(values.numbers)]):
        return False
    return bool(np.abs(x - x.mean()).max() > _LONG_TAIL * x.std())


def target_weights(spec: Spec, sample: Sample) -> Floats:
    """Row weights under which the classes have the spec's prior, so that a declared prior is respected."""
    whole = sample.labels_only(spec)
    return np.asarray(
        sample.weights
        * whole.prior[sample.truth]
        / (whole.class_weight / whole.class_weight.sum())[sample.truth]
    )
