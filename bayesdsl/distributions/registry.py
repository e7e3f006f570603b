"""The one registry: built-in distributions, those that a program registers, and installed ones."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from importlib import metadata
from typing import TypeVar

from bayesdsl.distributions.binned import Binned
from bayesdsl.distributions.categorical import Bernoulli, Categorical
from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.gaussian import Gaussian, Lognormal
from bayesdsl.distributions.kernel_density import KernelDensity
from bayesdsl.distributions.multinomial import Multinomial
from bayesdsl.distributions.multivariate import MultivariateGaussian
from bayesdsl.distributions.poisson import Poisson
from bayesdsl.distributions.text import MultinomialText
from bayesdsl.errors import SpecError, quoted

ENTRY_POINTS = "bayesdsl.distributions"

Family = TypeVar("Family", bound=type[Feature])


def name_of(family: type[Feature]) -> str:
    return str(family.model_fields["distribution"].default)


_OURS: tuple[type[Feature], ...] = (
    Bernoulli,
    Categorical,
    Gaussian,
    MultinomialText,
    Multinomial,
    Binned,
    Poisson,
    Lognormal,
    KernelDensity,
    MultivariateGaussian,
)
BUILT_IN = tuple(map(name_of, _OURS))

_known = {name_of(family): family for family in _OURS}
_loading = threading.RLock()


def register(family: Family) -> Family:
    """Let specs in this program name a distribution. It works as a class decorator.

    A package should declare an entry point instead, so that the command line finds it too.
    """
    name = name_of(family)
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        raise SpecError(
            f"{family.__name__} needs a name in lower case with hyphens, "
            'as in: distribution: Literal["my-name"] = "my-name"'
        )
    if name in BUILT_IN:
        raise SpecError(f"{quoted(name)} is a built-in distribution; give {family.__name__} another name")
    _known[name] = family
    return family


def family_named(name: str) -> type[Feature] | None:
    """The distribution of this name. An installed one is imported now, if it has not been yet."""
    if name in _known:
        return _known[name]
    with _loading:
        offers = {offer.value: offer for offer in metadata.entry_points(group=ENTRY_POINTS, name=name)}
        if len(offers) > 1:
            raise SpecError(
                f"both {' and '.join(offers)} offer the distribution {quoted(name)}; uninstall one"
            )
        for offer in offers.values():
            register(_loaded(offer))
    return _known.get(name)


def _loaded(offer: metadata.EntryPoint) -> type[Feature]:
    source = f"the distribution {quoted(offer.name)} ({offer.value})"
    try:
        family = offer.load()
    except Exception as error:
        raise SpecError(
            f"cannot load {source}: {type(error).__name__}: {error}; reinstall its package"
        ) from error
    if not (isinstance(family, type) and issubclass(family, Feature) and name_of(family) == offer.name):
        raise SpecError(f"{source} is not a Feature class of that name; correct its package's entry point")
    return family


def distribution_names() -> list[str]:
    """Every name that a spec may use. Nothing is imported."""
    return list(dict.fromkeys([*_known, *sorted(metadata.entry_points(group=ENTRY_POINTS).names)]))


def loaded_families() -> Mapping[str, type[Feature]]:
    return dict(_known)
