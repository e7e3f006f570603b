"""Finding and renaming the classes that a spec mentions: in its prior, costs, aliases and elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from bayesdsl.spec.definition import Spec

Rename = Callable[[str], str]


def with_classes_renamed(spec: Spec, rename: Rename) -> dict[str, Any]:
    """Return the spec as plain data, with `rename` applied to each mention of a class.

    Any key of the spec language that names a class must be handled here.
    """

    def rename_keys(by_class: Mapping[str, Any]) -> dict[str, Any]:
        return {rename(label): value for label, value in by_class.items()}

    # The features already hold the options that `defaults` gave them, so that section is dropped.
    features = {name: feature.rename_classes(rename) for name, feature in spec.features.items()}
    plain = spec.model_copy(update={"features": features, "defaults": {}}).to_dict()
    plain["aliases"] = {spelling: rename(label) for spelling, label in spec.aliases.items()}
    if spec.classes:
        plain["classes"] = [rename(label) for label in spec.classes]
    if isinstance(spec.prior, dict):
        plain["prior"] = rename_keys(spec.prior)
    if spec.costs:
        plain["costs"] = rename_keys({actual: rename_keys(row) for actual, row in spec.costs.items()})
    for expectation in plain.get("expectations", ()):
        expectation["class"] = rename(expectation["class"])
    return plain


def classes_named(spec: Spec) -> list[str]:
    """List each mention of a class as it is spelled, starting with those in `classes` and `prior`."""
    names = [*(spec.classes or ()), *(spec.prior if isinstance(spec.prior, dict) else ())]

    def record(label: str) -> str:
        names.append(label)
        return label

    with_classes_renamed(spec, record)
    return names
