"""The registry that finds a distribution's `Feature` class by the name that a spec gives it.

It knows the built-in distributions, those that a program passes to `register`, and those that installed
packages declare as entry points. A built-in or installed one is imported only when it is first needed.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from functools import cache
from importlib import import_module, metadata
from typing import TypeVar, cast

from bayesdsl.distributions.feature import Feature
from bayesdsl.errors import SpecError, quoted

_ENTRY_POINT_GROUP = "bayesdsl.distributions"

_FeatureClass = TypeVar("_FeatureClass", bound=type[Feature])


def get_distribution_name(feature_class: type[Feature]) -> str:
    """Return the name by which a spec chooses a distribution: the default of its `distribution` field."""
    return str(feature_class.model_fields["distribution"].default)


# The module in this package and the class of each built-in distribution.
_BUILT_IN_CLASSES = {
    "bernoulli": ("categorical", "Bernoulli"),
    "categorical": ("categorical", "Categorical"),
    "gaussian": ("gaussian", "Gaussian"),
    "multinomial-text": ("text", "MultinomialText"),
    "multinomial": ("multinomial", "Multinomial"),
    "binned": ("binned", "Binned"),
    "poisson": ("poisson", "Poisson"),
    "lognormal": ("gaussian", "Lognormal"),
    "kernel-density": ("kernel_density", "KernelDensity"),
    "multivariate-gaussian": ("multivariate", "MultivariateGaussian"),
}
BUILT_IN_NAMES = tuple(_BUILT_IN_CLASSES)

# The registered distributions, by name. An installed one is added when it is first used.
_known: dict[str, type[Feature]] = {}
_loading_lock = threading.RLock()


def register(feature_class: _FeatureClass) -> _FeatureClass:
    """Let the specs in this program use a distribution. It works as a class decorator.

    A package should declare an entry point instead, so that the command line finds the distribution too.

    Args:
        feature_class: A subclass of `Feature`, whose field `distribution` has its name as the default.

    Returns:
        The same class.

    Raises:
        SpecError: If the name is not in lower case with hyphens, or is that of a built-in distribution.

    Example:
        >>> import bayesdsl
        >>> from bayesdsl import extend
        >>> class UnitNormalTerm(extend.Density):
        ...     def __init__(self, moments):
        ...         super().__init__(moments.observed())
        ...         self.mean = moments.mean
        ...     def log_density(self, x):
        ...         return -((x - self.mean) ** 2) / 2 - 0.9189
        ...     def parameters(self):
        ...         return {"mean": self.mean}
        >>> @extend.register
        ... class UnitNormal(extend.Feature):
        ...     distribution: str = "unit-normal"
        ...     statistic = extend.Moments
        ...     def summarise(self, values, rows):
        ...         return extend.Moments.of(values, rows)
        ...     def estimate(self, statistic, context):
        ...         return UnitNormalTerm(statistic)
        >>> table = {"x": [0.0, 1.0, 8.0, 9.0], "y": ["low", "low", "high", "high"]}
        >>> model = bayesdsl.compile({"target": "y", "features": {"x": "unit-normal"}}).fit(table)
        >>> model.predict({"x": [7.0]}).to_list()
        ['high']
    """
    name = get_distribution_name(feature_class)
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        raise SpecError(
            f"{feature_class.__name__} needs a name in lower case with hyphens, "
            'as in: distribution: Literal["my-name"] = "my-name"'
        )
    if name in BUILT_IN_NAMES:
        raise SpecError(
            f"{quoted(name)} is a built-in distribution; give {feature_class.__name__} another name"
        )
    _known[name] = feature_class
    return feature_class


def find_distribution(name: str) -> type[Feature] | None:
    """Return the `Feature` class of the distribution with this name, or None if there is none.

    An installed one is imported now if it has not been yet. Raise SpecError if that fails, or if two
    packages declare the name.
    """
    if name in _known:
        return _known[name]
    if name in _BUILT_IN_CLASSES:
        return _load_built_in(name)
    with _loading_lock:
        entry_points = {
            entry_point.value: entry_point
            for entry_point in metadata.entry_points(group=_ENTRY_POINT_GROUP, name=name)
        }
        if len(entry_points) > 1:
            raise SpecError(
                f"both {' and '.join(entry_points)} offer the distribution {quoted(name)}; uninstall one"
            )
        for entry_point in entry_points.values():
            register(_load_entry_point(entry_point))
    return _known.get(name)


@cache
def _load_built_in(name: str) -> type[Feature]:
    """Import the class of a built-in distribution."""
    module, class_name = _BUILT_IN_CLASSES[name]
    return cast("type[Feature]", getattr(import_module(f"bayesdsl.distributions.{module}"), class_name))


def _load_entry_point(entry_point: metadata.EntryPoint) -> type[Feature]:
    """Import the class that an entry point names, and check that it is a `Feature` of the same name."""
    source = f"the distribution {quoted(entry_point.name)} ({entry_point.value})"
    try:
        feature_class = entry_point.load()
    except Exception as error:
        raise SpecError(
            f"cannot load {source}: {type(error).__name__}: {error}; reinstall its package"
        ) from error
    if not (
        isinstance(feature_class, type)
        and issubclass(feature_class, Feature)
        and get_distribution_name(feature_class) == entry_point.name
    ):
        raise SpecError(f"{source} is not a Feature class of that name; correct its package's entry point")
    return feature_class


def distribution_names() -> list[str]:
    """List every name of a distribution that a spec may use, without importing any plug-in."""
    installed = sorted(metadata.entry_points(group=_ENTRY_POINT_GROUP).names)
    return list(dict.fromkeys([*BUILT_IN_NAMES, *_known, *installed]))


def get_loaded_distributions() -> Mapping[str, type[Feature]]:
    """Return the `Feature` classes by name, leaving out installed ones that have not been imported yet."""
    return {name: _load_built_in(name) for name in BUILT_IN_NAMES} | _known
