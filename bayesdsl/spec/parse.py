"""Text, files and mappings to a Spec, with every fault reported at once."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from bayesdsl import limits
from bayesdsl._utils.atomic import PathLike
from bayesdsl._utils.parallel import refuse_broken_fork
from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.registry import distribution_names, family_named, name_of
from bayesdsl.errors import Problem, SpecError, did_you_mean, quoted
from bayesdsl.spec.definition import DataSettings, Origin, Spec
from bayesdsl.spec.messages import translated
from bayesdsl.spec.validation import incoherences
from bayesdsl.spec.writing import OWN_OPTIONS, with_defaults
from bayesdsl.spec.yaml_tree import read_tree

SpecLike = Spec | PathLike | Mapping[str, Any]
Part = TypeVar("Part", bound=BaseModel)

_NICKNAMES = {
    "text": "multinomial-text",
    **dict.fromkeys(("list", "tags", "counts"), "multinomial"),
    **dict.fromkeys(("normal", "numeric", "number", "continuous"), "gaussian"),
    **dict.fromkeys(("binary", "boolean", "bool", "flag"), "bernoulli"),
}
# Stands in for a faulty target, so that the rest can still be checked.
_NO_TARGET = "\0"
_MAY_BE_EMPTY = ("data", "expectations", "aliases", "derived", "defaults")


def load_spec(path: PathLike) -> Spec:
    """Read and validate a YAML spec."""
    try:
        with Path(path).expanduser().open(encoding="utf-8") as file:
            text = file.read(limits.SPEC_BYTES + 1)
    except OSError as error:
        if "\n" in str(path):
            raise SpecError("expected the path of a spec, not its text; pass text to parse_spec") from None
        raise SpecError(f"cannot read the spec {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        if zipfile.is_zipfile(Path(path).expanduser()):
            raise SpecError(
                f"{path} is not a YAML spec; if it is a model, `bayesdsl show MODEL --spec` prints its spec"
            ) from None
        raise SpecError(f"{path} is not UTF-8 text; a spec is a YAML file saved as UTF-8") from None
    return parse_spec(text, name=os.fspath(path))


def parse_spec(text: str, *, name: str = "<spec>") -> Spec:
    """Validate the text of a spec. `name` is what messages call it."""
    if len(text.encode(errors="replace")) > limits.SPEC_BYTES:
        raise SpecError(
            f"{name}: over the limit of {limits.SPEC_BYTES:,} bytes for a spec; is it a data file?"
        )
    tree, problems = read_tree(text, name)
    return _built(tree.plain(), Origin(tree, text=text), problems)


def as_spec(spec: SpecLike) -> Spec:
    """A Spec from whichever form the caller has."""
    if isinstance(spec, Spec):
        return spec
    if isinstance(own := getattr(spec, "spec", None), Spec):
        return own
    if isinstance(spec, str | os.PathLike):
        return load_spec(spec)
    return _built(spec, Origin(), [])


def with_settings(base: DataSettings, changes: Mapping[str, Any]) -> DataSettings:
    """File settings with some of them overridden, as flags do."""
    if not changes:
        return base
    try:
        return DataSettings.model_validate(base.model_dump() | dict(changes))
    except ValidationError as error:
        found = translated(error, DataSettings, Origin(), ())
        raise SpecError(*(Problem(p.message.partition(": ")[2], None, p.hint) for p in found)) from None


def _built(plain: Any, origin: Origin, problems: list[Problem]) -> Spec:
    refuse_broken_fork()
    if not isinstance(plain, Mapping):
        raise SpecError(
            origin.problem(
                (), "a spec is a mapping with the keys 'target' and 'features'", "is this data instead?"
            )
        )
    top = {k: v for k, v in plain.items() if v is not None or k not in _MAY_BE_EMPTY}
    declared = top.get("features")
    names = [str(name) for name in declared] if isinstance(declared, Mapping) else []
    if len(names) > limits.FEATURES:
        message = f"{len(names):,} features are over the limit of {limits.FEATURES:,}"
        raise SpecError(origin.problem(["features"], message))
    defaults: dict[str, dict[str, Any]] = {}
    if isinstance(top.get("defaults"), Mapping):
        top["defaults"] = defaults = _defaults(top["defaults"], origin, problems)
    if isinstance(declared, Mapping):
        found = {
            str(name): _feature(str(name), options, origin, problems) for name, options in declared.items()
        }
        top["features"] = {
            name: with_defaults(feature, defaults.get(feature.distribution, {}))
            for name, feature in found.items()
            if feature is not None
        }
        if not names:
            problems.append(origin.problem(["features"], "'features' is empty", "declare at least one"))
    spec = _valid_part(Spec, top, {"target": _NO_TARGET, "features": {}}, origin, (), problems)
    problems += incoherences(spec, origin, names)
    if problems:
        unique = dict.fromkeys(problems)
        raise SpecError(*sorted(unique, key=lambda p: (p.span.line, p.span.column) if p.span else (0, 0)))
    spec._origin = origin
    return spec


def _feature(name: str, options: Any, origin: Origin, problems: list[Problem]) -> Feature | None:
    path = ("features", name)
    if isinstance(options, Feature):
        options = options.model_dump()
    where = path if not isinstance(options, Mapping) else (*path, "distribution")
    options = dict(options) if isinstance(options, Mapping) else {"distribution": options}
    distribution = options.get("distribution")
    if not isinstance(distribution, str):
        slip = next((key for key in map(str, options) if did_you_mean(key, ["distribution", "type"])), None)
        if slip and slip != "distribution":
            hint = "did you mean 'distribution'?"
            problems.append(origin.problem((*path, slip), f"unknown option {quoted(slip)}", hint, key=True))
        else:
            problems.append(
                origin.problem(where, f"the feature {quoted(name)} needs a distribution", _choices())
            )
        return None
    if (family := _family(distribution, origin, where, problems)) is None:
        return None
    options["distribution"] = name_of(family)
    if options.get("column") is None:
        options["column"] = name
    try:
        return _valid_part(family, options, {"column": name}, origin, path, problems)
    except ValidationError:
        # An option without a default is absent or faulty, which has been noted.
        return None


def _family(
    distribution: str, origin: Origin, where: tuple[str, ...], problems: list[Problem], *, key: bool = False
) -> type[Feature] | None:
    spelled = distribution.strip().lower().replace("_", "-")
    try:
        family = family_named(spelled)
    except SpecError as error:
        problems.append(origin.problem(where, str(error), key=key))
        return None
    if family is None:
        hint = did_you_mean(_NICKNAMES.get(spelled, spelled), distribution_names())
        hint = hint or f"{_choices()}, or install the package that provides it"
        problems.append(origin.problem(where, f"unknown distribution {quoted(distribution)}", hint, key=key))
    return family


def _defaults(given: Mapping[Any, Any], origin: Origin, problems: list[Problem]) -> dict[str, dict[str, Any]]:
    """The sound options for each distribution, as plain values of their proper types."""
    defaults = {}
    for name, options in given.items():
        path = ("defaults", str(name))
        if (family := _family(str(name), origin, path, problems, key=True)) is None:
            continue
        if not isinstance(options, Mapping):
            message = f"the defaults for {quoted(name)} must be a mapping"
            problems.append(origin.problem(path, message, "write {option: value}"))
            continue
        for option in set(options).intersection(OWN_OPTIONS):
            problems.append(origin.problem((*path, option), f"{option!r} is set for each feature", key=True))
        shared = {option: value for option, value in options.items() if option not in OWN_OPTIONS}
        example = _valid_part(family, family.least() | shared, family.least(), origin, path, problems)
        for conflict in example.conflicts(False):
            if conflict.option in shared:
                problems.append(origin.problem((*path, conflict.option), conflict.message, conflict.hint))
        defaults[name_of(family)] = example.model_dump(
            mode="json", include=example.model_fields_set & {*shared}
        )
    return defaults


def _choices() -> str:
    return f"choose from {', '.join(distribution_names())}"


def _valid_part(
    model: type[Part],
    given: Mapping[Any, Any],
    stand_ins: Mapping[str, Any],
    origin: Origin,
    path: tuple[str, ...],
    problems: list[Problem],
) -> Part:
    """Validate, note the faults, and return what is left without the faulty keys."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problems += translated(error, model, origin, path)
        faulty = {finding["loc"][0] for finding in error.errors() if finding["loc"]}
        sound = {key: value for key, value in given.items() if isinstance(key, str) and key not in faulty}
        return model.model_validate({**stand_ins, **sound})
