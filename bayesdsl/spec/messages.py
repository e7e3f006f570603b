"""Pydantic's findings, in the words of a spec."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.registry import loaded_families, name_of
from bayesdsl.errors import Problem, did_you_mean, quoted
from bayesdsl.spec.definition import VERSION, DataSettings, Expectation, KeyPath, Origin, Spec, Within

_TAGS = ("(named)", "(declared)", "(value)", "(choices)", "(range)", "[key]")
_EXPECTED = {
    "float": "a number",
    "finite": "a finite number",
    "int": "a whole number",
    "bool": "true or false",
    "string": "a single value",
    "tuple": "a list",
    "dict": "a mapping",
    "model": "a mapping",
}
_SHAPES = {
    "ngrams": "write [shortest, longest], such as [1, 2]",
    "values": "write [for false, for true]",
    "stop_words": "list the words, such as [a, an, the]",
    "costs": "write {actual: {predicted: cost}}",
    "aliases": "write {spelling: label}",
    "derived": "write one 'name: expression' on each line",
    "defaults": "write {distribution: {option: value}}",
    "offsets": "write {class: number}",
    "parents": "list at most three features",
    "features": "write one 'column: distribution' on each line",
}
# What other Naive Bayes libraries call our keys.
_ELSEWHERE = {
    **dict.fromkeys(("alpha", "laplace", "var_smoothing"), "smoothing"),
    **dict.fromkeys(("type", "dist", "family"), "distribution"),
    **{
        "binarize": "threshold",
        "ngram_range": "ngrams",
        "max_features": "max_vocabulary",
        "min_df": "min_count",
    },
    **{"token_pattern": "pattern", "class_prior": "prior", "label": "target"},
    **{"delimiter": "separator", "sep": "separator", "na_values": "missing"},
}


def keys_of_model(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def translated(
    error: ValidationError, model: type[BaseModel], origin: Origin, base: KeyPath
) -> Iterator[Problem]:
    """One Problem for each finding about the `model` that was read at `base`."""
    failed = {tuple(finding["loc"][:-1]) for finding in error.errors()}
    for finding in error.errors():
        if finding["type"] == "too_short" and tuple(finding["loc"]) in failed:
            continue
        path = [*base, *(step for step in finding["loc"] if step not in _TAGS)]
        if finding["type"] in ("extra_forbidden", "invalid_key"):
            yield origin.problem(path, *_unknown(str(path[-1]), _owner(model, path)), key=True)
        elif finding["type"] == "missing" and isinstance(path[-1], str):
            yield origin.problem(path[:-1], f"{quoted(path[-1])} is required", key=True)
        else:
            yield origin.problem(path[:-1] if finding["type"] == "missing" else path, *_wrong(finding, path))


def _owner(model: type[BaseModel], path: KeyPath) -> type[BaseModel]:
    if model is not Spec or len(path) == 1:
        return model
    return DataSettings if path[0] == "data" else Expectation if len(path) == 3 else Within


def _unknown(key: str, owner: type[BaseModel]) -> tuple[str, str]:
    known = keys_of_model(owner)
    hint = f"did you mean {_ELSEWHERE[key]!r}?" if _ELSEWHERE.get(key) in known else did_you_mean(key, known)
    if not issubclass(owner, Feature):
        if owner is Spec and key in DataSettings.model_fields:
            hint = "it belongs under 'data'"
        elif owner is Spec and key in Feature.model_fields:
            hint = "it is set for each feature"
        return f"unknown key {quoted(key)}", hint or f"the keys here are {', '.join(known)}"
    if others := [name for name, family in loaded_families().items() if key in family.model_fields]:
        hint = f"it is an option of {' and '.join(others)} features"
    return (
        f"unknown option {quoted(key)} for a {name_of(owner)} feature",
        hint or f"it takes {', '.join(known[1:])}",
    )


def _wrong(finding: Mapping[str, Any], path: KeyPath) -> tuple[str, str]:
    kind, given, context = finding["type"], finding["input"], finding.get("ctx", {})
    key = next((step for step in reversed(path) if isinstance(step, str)), "the spec")
    name = (
        f"the {path[0]} entry {quoted(key)}"
        if path[0] in ("prior", "costs") and key != path[0]
        else quoted(key)
    )
    found = "" if isinstance(given, Mapping | list | tuple) else f", not {quoted(given)}"
    hint = _SHAPES.get(key, "")
    if kind == "value_error":
        return str(context["error"]), ""
    if list(path) == ["version"]:
        return f"this bayesdsl reads spec version {VERSION}{found}", "a later version needs a later bayesdsl"
    if given is None or given == "":
        return f"{name} has no value", hint or "give it one, or remove the key"
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        expected = context["expected"] + (", or {class: probability}" if key == "prior" else "")
        return f"{name} must be {expected}{found}", did_you_mean(str(given), choices)
    if kind == "greater_than_equal":
        return f"{name} must be at least {context['ge']:g}{found}", ""
    if kind == "less_than_equal":
        return f"{name} must be at most {context['le']:g}{found}", ""
    if kind in ("too_short", "too_long", "missing"):
        return f"{name} has too {'many' if kind == 'too_long' else 'few'} items", hint
    if kind.startswith("float") and re.fullmatch(r"-?\d+,\d+", str(given)):
        hint = f"write {given.replace(',', '.')}"
    if expected := _EXPECTED.get(kind.partition("_")[0]):
        return f"{name} must be {expected}{found}", hint
    return f"{name}: {finding['msg']}", hint
