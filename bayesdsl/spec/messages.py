"""Translating pydantic's validation errors into problems that speak of the spec and point at its text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.registry import get_distribution_name, get_loaded_distributions
from bayesdsl.errors import Problem, did_you_mean, quoted
from bayesdsl.spec.definition import (
    VERSION,
    ColumnSettings,
    DataSettings,
    Expectation,
    KeyPath,
    Origin,
    Spec,
    Within,
)

# The steps of an error's location that are not keys of the spec: union tags, and pydantic's mark for a key.
_NON_KEY_STEPS = ("(named)", "(declared)", "(value)", "(choices)", "(range)", "[key]")
# What was expected, by the first word of pydantic's error type, such as "float" in "float_parsing".
_EXPECTED_TYPES = {
    "float": "a number",
    "finite": "a finite number",
    "int": "a whole number",
    "bool": "true or false",
    "string": "a single value",
    "tuple": "a list",
    "dict": "a mapping",
    "model": "a mapping",
}
# How to write the value of each key that takes a list or a mapping.
_SYNTAX_HINTS = {
    "ngrams": "write [shortest, longest], such as [1, 2]",
    "values": "write [for false, for true]",
    "stop_words": "list the words, such as [a, an, the]",
    "costs": "write {actual: {predicted: cost}}",
    "aliases": "write {spelling: label}",
    "derived": "write one 'name: expression' on each line",
    "defaults": "write {distribution: {option: value}}",
    "levels": "write {value: name}",
    "offsets": "write {class: number}",
    "parents": "list at most three features",
    "features": "write one 'column: distribution' on each line",
}
# What other Naive Bayes libraries call our keys.
_SYNONYMS = {
    **dict.fromkeys(("alpha", "laplace", "var_smoothing"), "smoothing"),
    **dict.fromkeys(("type", "dist", "family"), "distribution"),
    "binarize": "threshold",
    "ngram_range": "ngrams",
    "max_features": "max_vocabulary",
    "min_df": "min_count",
    "token_pattern": "pattern",
    "class_prior": "prior",
    "label": "target",
    "delimiter": "separator",
    "sep": "separator",
    "na_values": "missing",
}


def translate_errors(
    error: ValidationError, model: type[BaseModel], origin: Origin, base_path: KeyPath
) -> Iterator[Problem]:
    """Yield a `Problem` for each error in validating the part of a spec at `base_path` as a `model`."""
    with_invalid_items = {tuple(detail["loc"][:-1]) for detail in error.errors()}
    for detail in error.errors():
        # Pydantic drops invalid items and then finds the list too short, which is not a second fault.
        if detail["type"] == "too_short" and tuple(detail["loc"]) in with_invalid_items:
            continue
        path = [*base_path, *(step for step in detail["loc"] if step not in _NON_KEY_STEPS)]
        if detail["type"] in ("extra_forbidden", "invalid_key"):
            yield origin.problem(
                path, *_describe_unknown_key(str(path[-1]), _find_enclosing_model(model, path)), key=True
            )
        elif detail["type"] == "missing" and isinstance(path[-1], str):
            yield origin.problem(path[:-1], f"{quoted(path[-1])} is required", key=True)
        else:
            yield origin.problem(
                path[:-1] if detail["type"] == "missing" else path, *_describe_invalid_value(detail, path)
            )


def _find_enclosing_model(model: type[BaseModel], path: KeyPath) -> type[BaseModel]:
    """Return the model that the last key of `path` was written in: `model` or a section of the spec."""
    if model is not Spec or len(path) == 1:
        return model
    if path[0] == "columns":
        return ColumnSettings
    return DataSettings if path[0] == "data" else Expectation if len(path) == 3 else Within


def _describe_unknown_key(key: str, model: type[BaseModel]) -> tuple[str, str]:
    """Return the message and the hint for a key that `model` does not have."""
    known_keys = _list_keys(model)
    hint = (
        f"did you mean {_SYNONYMS[key]!r}?"
        if _SYNONYMS.get(key) in known_keys
        else did_you_mean(key, known_keys)
    )
    if not issubclass(model, Feature):
        if model is Spec and key in DataSettings.model_fields:
            hint = "it belongs under 'data'"
        elif model is Spec and key in Feature.model_fields:
            hint = "it is set for each feature"
        elif model is Spec and key in ColumnSettings.model_fields and not hint:
            hint = "it is set for each column, under 'columns'"
        return f"unknown key {quoted(key)}", hint or f"the keys here are {', '.join(known_keys)}"
    if distributions := [
        name
        for name, feature_class in get_loaded_distributions().items()
        if key in feature_class.model_fields
    ]:
        hint = f"it is an option of {' and '.join(distributions)} features"
    elif key in ColumnSettings.model_fields:
        hint = "it is set for each column, under the top-level key 'columns'"
    return (
        f"unknown option {quoted(key)} for a {get_distribution_name(model)} feature",
        hint or f"it takes {', '.join(known_keys[1:])}",
    )


def _list_keys(model: type[BaseModel]) -> list[str]:
    """List the keys of a pydantic model as a spec spells them."""
    return [field.alias or name for name, field in model.model_fields.items()]


def _describe_invalid_value(detail: Mapping[str, Any], path: KeyPath) -> tuple[str, str]:
    """Return the message and the hint for one of pydantic's errors about the value at `path`."""
    error_type, given, context = detail["type"], detail["input"], detail.get("ctx", {})
    key = next((step for step in reversed(path) if isinstance(step, str)), "the spec")
    subject = (
        f"the {path[0]} entry {quoted(key)}"
        if path[0] in ("prior", "costs") and key != path[0]
        else quoted(key)
    )
    not_given = "" if isinstance(given, Mapping | list | tuple) else f", not {quoted(given)}"
    hint = _SYNTAX_HINTS.get(key, "")
    if list(path) == ["columns"]:
        hint = "write {column: {label: ...}}; the names for a file without a header belong under 'data'"
    elif path[0] == "columns" and len(path) == 2:
        hint = "write its settings, such as {label: Age in years} or {reason: false}"
    if error_type == "value_error":
        return str(context["error"]), ""
    if list(path) == ["version"]:
        return (
            f"this bayesdsl reads spec version {VERSION}{not_given}",
            "a later version needs a later bayesdsl",
        )
    if given is None or given == "":
        return f"{subject} has no value", hint or "give it one, or remove the key"
    if error_type == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        expected = context["expected"] + (", or {class: probability}" if key == "prior" else "")
        return f"{subject} must be {expected}{not_given}", did_you_mean(str(given), choices)
    if error_type == "greater_than_equal":
        return f"{subject} must be at least {context['ge']:g}{not_given}", ""
    if error_type == "less_than_equal":
        return f"{subject} must be at most {context['le']:g}{not_given}", ""
    if error_type in ("too_short", "too_long", "missing"):
        return f"{subject} has too {'many' if error_type == 'too_long' else 'few'} items", hint
    if error_type.startswith("float") and re.fullmatch(r"-?\d+,\d+", str(given)):
        hint = f"write {given.replace(',', '.')}"
    if expected := _EXPECTED_TYPES.get(error_type.partition("_")[0]):
        return f"{subject} must be {expected}{not_given}", hint
    return f"{subject}: {detail['msg']}", hint
