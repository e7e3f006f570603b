"""Opening the estimators that the first two releases pickled.

A stored model must open in every later release. The `Model` in those pickles is a model file, but the
estimator's specs are objects of internal classes, named by paths that no longer exist. Pickle imports
`bayesdsl.sklearn` before it looks for any of them, so this module gives each old name a stand-in that only
holds the stored fields. An old spec is rebuilt from those fields, and the other stand-ins are discarded.

Later pickles name no internal class, so the list of old names is complete and never grows.
"""

from __future__ import annotations

import os
import sys
from collections import UserDict
from importlib import import_module
from types import ModuleType
from typing import Any, Self

from bayesdsl.spec import _unpickled
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.parse import as_spec

# The classes that the old pickles can name, by their module under `bayesdsl`.
_OLD_NAMES = {
    "errors": "Span",
    "families.bernoulli": "Bernoulli",
    "families.binned": "Binned",
    "families.categorical": "Categorical",
    "families.conditional": "Conditional",
    "families.declared_levels": "DeclaredLevels",
    "families.gaussian": "Gaussian Lognormal",
    "families.kernel_density": "KernelDensity",
    "families.multinomial": "Multinomial",
    "families.multivariate": "MultivariateGaussian",
    "families.poisson": "Poisson",
    "families.text": "MultinomialText",
    "inputs.expressions": "Applied Arithmetic Column Constant Length NullIf TimePart",
    "inputs.flags": "Flags",
    "inputs.levels": "Levels",
    "inputs.lists": "Lists",
    "inputs.measured": "Numbers Times",
    "inputs.text": "Characters Text",
    "inputs.tokens": "Tokenising",
    "inputs.values": "Accepted Input",
    "sklearn": "_Learned",
    "spec.expectation": "Expectation Within",
    "spec.model": "Linked Origin Spec _Links",
    "spec.settings": "DataSettings",
    "spec.tree": "Node",
    "spec.write": "Comments",
}


def provide_old_names() -> None:
    """Give a stand-in to each old name that no longer exists. All are inside the `bayesdsl` namespace."""
    stand_ins = {"Spec": _OldSpec, "Linked": _OldTuple, "_Learned": _OldTuple}
    for path, names in _OLD_NAMES.items():
        module_name = f"bayesdsl.{path}"
        try:
            module = import_module(module_name)
        except ModuleNotFoundError:
            module = sys.modules[module_name] = ModuleType(module_name)
        for name in names.split():
            vars(module).setdefault(name, stand_ins.get(name, _OldObject))


def recover_learned(state: dict[str, Any]) -> tuple[Any, ...]:
    """Return the `_learned` that a fitted estimator of the first release lacks, given its other attributes.

    That release counted every later batch under the model's own spec. So the spec is treated as declared
    even if it was inferred, and is never revised.
    """
    spec_parameter, spec = state["spec"], state["model_"].spec
    numbered = [f"x{index}" for index in range(state["n_features_in_"])]
    columns = list(state.get("feature_names_in_", numbered))
    # Where a spec named no column of weights, that release wrote a name of its own into the model's spec.
    invented_column = max(columns, key=len) + "_weight" if "sample_weight" in columns else "sample_weight"
    # A spec's file may be gone by now.
    declared_column = (
        None
        if spec_parameter is None or isinstance(spec_parameter, str | os.PathLike)
        else as_spec(spec_parameter).sample_weight
    )
    if spec.sample_weight == invented_column != declared_column:
        spec = spec.model_copy(update={"sample_weight": None})
    return spec_parameter, spec, spec, False, state["classes_"], columns


class _OldObject(UserDict[str, Any]):
    """Stands in for a dataclass or a pydantic model, as a mapping of its fields."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.data = state.get("__dict__", state)


class _OldTuple(tuple[Any, ...]):
    """Stands in for a named tuple."""

    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)


class _OldSpec(Spec):
    """Stands in for a Spec, and becomes a real one as soon as pickle gives it its fields.

    So a spec is also whole outside the estimator, as in the parameter grid of a search.
    """

    def __setstate__(self, state: dict[str, Any]) -> None:
        plain, origin = _to_plain(state["__dict__"]), state["__pydantic_private__"]["_origin"]
        for expectation in plain["expectations"]:
            expectation["class"] = expectation.pop("label")
        # A distribution from another package still has its own class.
        custom = {
            name: feature for name, feature in plain["features"].items() if not isinstance(feature, dict)
        }
        plain["features"] |= {name: _get_fields(feature) for name, feature in custom.items()}
        # The first release did not keep the text, so errors name the key of such a spec and not its line.
        text = origin.get("text", "")
        stored = {
            "spec": plain,
            "feature_classes": {name: type(feature) for name, feature in custom.items()},
            "text": text,
            "file": _get_fields(origin["tree"]["span"])["file"] if text else "",
            "comments": tuple(origin["comments"].values()),
        }
        object.__setattr__(self, "__class__", Spec)
        self.__setstate__(_unpickled(stored).__getstate__())


def _get_fields(value: Any) -> dict[str, Any]:
    """Return the fields of a stand-in, or of an object whose class still exists."""
    return dict(value if isinstance(value, _OldObject) else vars(value))


def _to_plain(value: Any) -> Any:
    """Replace the stand-ins in a value with dicts, at any depth."""
    if isinstance(value, dict | _OldObject):
        return {key: _to_plain(item) for key, item in value.items()}
    return tuple(map(_to_plain, value)) if isinstance(value, tuple) else value
