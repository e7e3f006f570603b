"""The JSON Schema of a spec, for completion and hover help in editors."""

from __future__ import annotations

from typing import Any

from bayesdsl.distributions.registry import distribution_names, family_named
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.writing import OWN_OPTIONS

# To an editor's YAML 1.1 or 1.2 parser these may be strings, though bayesdsl reads them as meant.
_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^\+?[0-9.]+[eE][+-]?[0-9]+$"}
_FLAG_AS_TEXT = {"type": "string", "pattern": "^([Yy][Ee][Ss]|[Nn][Oo]|[Oo][Nn]|[Oo][Ff][Ff])$"}


def schema() -> dict[str, Any]:
    """The schema, as plain data."""
    document = Spec.model_json_schema()
    definitions = document["$defs"]
    del definitions["Feature"]
    families = {name: family for name in distribution_names() if (family := family_named(name))}
    for name, family in families.items():
        own = family.model_json_schema()
        definitions |= own.pop("$defs", {})
        definitions[name] = own | {"required": ["distribution", *own.get("required", ())]}
        definitions[name]["properties"]["distribution"]["description"] = family.__doc__
    short = [{"const": name, "description": family.__doc__} for name, family in families.items()]
    long = [{"$ref": f"#/$defs/{name}"} for name in families]
    document["properties"]["features"] |= {
        "minProperties": 1,
        "additionalProperties": {"anyOf": short + long},
    }
    document["properties"]["defaults"] |= {
        "properties": {name: _defaults_for(definitions[name]) for name in families},
        "additionalProperties": False,
    }
    document["description"] = "A Naive Bayes model, declared for bayesdsl."
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_lenient(document)}


def _defaults_for(family: dict[str, Any]) -> dict[str, Any]:
    shared = {name: option for name, option in family["properties"].items() if name not in OWN_OPTIONS}
    return {"type": "object", "properties": shared, "additionalProperties": False}


def _lenient(part: Any) -> Any:
    if isinstance(part, list):
        return [_lenient(item) for item in part]
    if not isinstance(part, dict):
        return part
    part = {key: _lenient(value) for key, value in part.items()}
    kind = part.get("type")
    if kind not in ("number", "integer", "boolean"):
        return part
    notes = {key: part.pop(key) for key in ("title", "description", "default") if key in part}
    return {**notes, "anyOf": [part, _FLAG_AS_TEXT if kind == "boolean" else _NUMBER_AS_TEXT]}
