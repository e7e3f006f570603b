"""The `defaults` section: options by distribution, for the features that do not set them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from bayesdsl.families.base import Feature

# These say what one feature is, so they can be no default.
OWN_OPTIONS = ("distribution", "column", "columns", "parents")


def with_defaults(feature: Feature, defaults: Mapping[str, Any]) -> Feature:
    """Take each default that the feature neither sets nor rules out, as its own `edges` rule out `bins`."""
    for option, value in defaults.items():
        if option not in feature.model_fields_set:
            other = feature.model_validate(feature.model_dump(exclude_unset=True) | {option: value})
            if len(list(other.conflicts(False))) <= len(list(feature.conflicts(False))):
                feature = other
    return feature


def without_defaults(feature: Feature, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The fewest options from which `with_defaults` gives this feature again."""
    every = feature.model_dump(mode="json")
    options = {"distribution": feature.distribution} | feature.model_dump(mode="json", exclude_defaults=True)
    options |= {option: every[option] for option in defaults}
    for option in defaults:
        fewer = {key: value for key, value in options.items() if key != option}
        if with_defaults(feature.model_validate(fewer), defaults) == feature:
            options = fewer
    return options
