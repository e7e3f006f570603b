"""Every place where a spec names a class."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from bayesdsl.spec.definition import Spec

Rename = Callable[[str], str]


def with_classes_renamed(spec: Spec, rename: Rename) -> dict[str, Any]:
    """The spec as plain data, with `rename` applied to each class. A new key that names one goes here."""

    def keys(by_class: Mapping[str, Any]) -> dict[str, Any]:
        return {rename(label): value for label, value in by_class.items()}

    # What the defaults gave is written into the features, so that no class is named twice.
    features = {name: feature.with_classes(rename) for name, feature in spec.features.items()}
    plain = spec.model_copy(update={"features": features, "defaults": {}}).to_dict()
    plain["aliases"] = {spelling: rename(label) for spelling, label in spec.aliases.items()}
    if spec.classes:
        plain["classes"] = [rename(label) for label in spec.classes]
    if isinstance(spec.prior, dict):
        plain["prior"] = keys(spec.prior)
    if spec.costs:
        plain["costs"] = keys({actual: keys(row) for actual, row in spec.costs.items()})
    for expectation in plain.get("expectations", ()):
        expectation["class"] = rename(expectation["class"])
    return plain


def classes_named(spec: Spec) -> list[str]:
    """Each mention of a class, as it is spelled there. Those of `classes` and `prior` come first."""
    names = [*(spec.classes or ()), *(spec.prior if isinstance(spec.prior, dict) else ())]

    def note(label: str) -> str:
        names.append(label)
        return label

    with_classes_renamed(spec, note)
    return names
