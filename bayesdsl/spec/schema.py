"""The JSON Schema of a spec, for completion and hover help in editors."""

from __future__ import annotations

import ast
import inspect
import textwrap
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from bayesdsl.distributions.options import Options
from bayesdsl.distributions.registry import distribution_names, find_distribution
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.writing import PER_FEATURE_OPTIONS

# To an editor's YAML 1.1 or 1.2 parser these may be strings, though bayesdsl reads them as meant.
_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^\+?[0-9.]+[eE][+-]?[0-9]+$"}
_FLAG_AS_TEXT = {"type": "string", "pattern": "^([Yy][Ee][Ss]|[Nn][Oo]|[Oo][Nn]|[Oo][Ff][Ff])$"}
_LONG_LISTS = {
    "edges": "{column: edges}, for each binned feature of that column that does not say how to cut.",
    "offsets": "{feature: offsets}, for a feature that has none among its own options.",
}


def schema() -> dict[str, Any]:
    """Build the JSON Schema of a spec, which editors use for completion and hover help.

    Returns:
        The schema as plain data. It covers every available distribution, those of plug-ins included.

    Example:
        >>> import bayesdsl
        >>> bayesdsl.schema()["required"]
        ['target', 'features']
    """
    document = Spec.model_json_schema(schema_generator=_DescribingGenerator)
    definitions = document["$defs"]
    del definitions["Feature"]
    distributions = {
        name: feature_class for name in distribution_names() if (feature_class := find_distribution(name))
    }
    for name, feature_class in distributions.items():
        feature_schema = feature_class.model_json_schema(schema_generator=_DescribingGenerator)
        definitions |= feature_schema.pop("$defs", {})
        definitions[name] = feature_schema | {
            "required": ["distribution", *feature_schema.get("required", ())]
        }
        definitions[name]["properties"]["distribution"]["description"] = feature_class.__doc__
    # A feature is written as its distribution's name alone, or as a mapping of options.
    short_forms = [
        {"const": name, "description": feature_class.__doc__} for name, feature_class in distributions.items()
    ]
    long_forms = [{"$ref": f"#/$defs/{name}"} for name in distributions]
    document["properties"]["features"] |= {
        "minProperties": 1,
        "additionalProperties": {"anyOf": short_forms + long_forms},
    }
    document["properties"]["defaults"] |= {
        "properties": {name: _build_defaults_schema(definitions[name]) for name in distributions},
        "additionalProperties": False,
    }
    for section, description in _LONG_LISTS.items():
        entry = definitions["binned"]["properties"][section]
        document["properties"][section] = {
            "type": "object",
            "description": description,
            "additionalProperties": entry,
        }
    document["description"] = "A Naive Bayes model, declared for bayesdsl."
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_allow_text_forms(document)}


class _DescribingGenerator(GenerateJsonSchema):
    """Generates schemas in which each option's description is the docstring under its field.

    Pydantic's `use_attribute_docstrings` would do this too, but by parsing the source on every import.
    """

    def model_schema(self, schema: Any) -> dict[str, Any]:
        described, model = super().model_schema(schema), schema["cls"]
        docstrings: dict[str, str] = {}
        for base in reversed(model.__mro__):
            if issubclass(base, Options):
                docstrings |= _read_field_docstrings(base)
        for name, field in model.model_fields.items():
            option = described.get("properties", {}).get(field.alias or name)
            if option is not None and docstrings.get(name):
                option.setdefault("description", docstrings[name])
        return described


def _read_field_docstrings(model: type[Options]) -> dict[str, str]:
    """Return the docstring, or "", of each field that a class itself declares, if its source can be read."""
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    except (OSError, TypeError, SyntaxError):
        return {}
    docstrings = {}
    for statement, following in pairwise([*ast.iter_child_nodes(definition), None]):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docstrings[name] = inspect.cleandoc(text)
            case ast.AnnAssign(target=ast.Name(name)), _:
                docstrings[name] = ""
    return docstrings


def _build_defaults_schema(feature_schema: dict[str, Any]) -> dict[str, Any]:
    """Build the schema of one distribution's entry under `defaults`."""
    shared = {
        name: option
        for name, option in feature_schema["properties"].items()
        if name not in PER_FEATURE_OPTIONS
    }
    return {"type": "object", "properties": shared, "additionalProperties": False}


def _allow_text_forms(part: Any) -> Any:
    """Return a copy of a schema in which numbers and booleans may also be text, such as "1e6" or "yes"."""
    if isinstance(part, list):
        return [_allow_text_forms(item) for item in part]
    if not isinstance(part, dict):
        return part
    part = {key: _allow_text_forms(value) for key, value in part.items()}
    json_type = part.get("type")
    if json_type not in ("number", "integer", "boolean"):
        return part
    metadata = {key: part.pop(key) for key in ("title", "description", "default") if key in part}
    return {**metadata, "anyOf": [part, _FLAG_AS_TEXT if json_type == "boolean" else _NUMBER_AS_TEXT]}
