"""Building a `Spec` from a file, from text or from a mapping.

Every fault is reported at once. So the helpers here do not raise at the first one: each appends to a shared
list of `problems` and carries on with what is valid, and one `SpecError` is raised at the end.
"""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from bayesdsl import limits
from bayesdsl._utils.atomic import PathLike
from bayesdsl._utils.parallel import refuse_broken_fork
from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.registry import distribution_names, find_distribution, get_distribution_name
from bayesdsl.errors import Problem, SpecError, did_you_mean, quoted
from bayesdsl.spec import long_lists
from bayesdsl.spec.definition import DataSettings, KeyPath, Origin, Spec
from bayesdsl.spec.messages import translate_errors
from bayesdsl.spec.validation import find_inconsistencies
from bayesdsl.spec.writing import PER_FEATURE_OPTIONS, apply_defaults

SpecLike = Spec | PathLike | Mapping[str, Any]
_Part = TypeVar("_Part", bound=BaseModel)

# Words that people write for a distribution. They are not accepted, but the error suggests the real name.
_DISTRIBUTION_SYNONYMS = {
    "text": "multinomial-text",
    **dict.fromkeys(("list", "tags", "counts"), "multinomial"),
    **dict.fromkeys(("normal", "numeric", "number", "continuous"), "gaussian"),
    **dict.fromkeys(("binary", "boolean", "bool", "flag"), "bernoulli"),
}
# Stands in for a faulty target, so that the rest can still be checked.
_PLACEHOLDER_TARGET = "\0"
# A section among these that has nothing under its key is treated as absent.
_OPTIONAL_SECTIONS = ("data", "expectations", "aliases", "derived", "defaults", "columns")


def load_spec(path: PathLike) -> Spec:
    """Read a spec from a YAML file and validate it.

    Args:
        path: The path of the file, which must be UTF-8 text.

    Returns:
        The validated spec.

    Raises:
        SpecError: If the file cannot be read or the spec is invalid. It lists every problem, with its line.

    Example:
        >>> import bayesdsl
        >>> from pathlib import Path
        >>> _ = Path("churn.yaml").write_text("{target: churned, features: {age: gaussian}}")
        >>> bayesdsl.load_spec("churn.yaml").target
        'churned'
    """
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
    """Read a spec from YAML text and validate it.

    Args:
        text: The YAML.
        name: What error messages call the text, in place of a file's name.

    Returns:
        The validated spec.

    Raises:
        SpecError: If the spec is invalid. It lists every problem, with its line.

    Example:
        >>> import bayesdsl
        >>> bayesdsl.parse_spec("{target: churned, features: {age: gaussian, plan: categorical}}")
        <Spec: 'churned' from 2 features>
    """
    from bayesdsl.spec.yaml_tree import read_tree

    if len(text.encode(errors="replace")) > limits.SPEC_BYTES:
        raise SpecError(
            f"{name}: over the limit of {limits.SPEC_BYTES:,} bytes for a spec; is it a data file?"
        )
    tree, problems = read_tree(text, name)
    return _build_spec(tree.to_plain(), Origin(tree, text=text), problems)


def as_spec(spec: SpecLike) -> Spec:
    """Return a `Spec`, given one, an object with one as its `spec`, a file's path or a mapping."""
    if isinstance(spec, Spec):
        return spec
    if isinstance(held_spec := getattr(spec, "spec", None), Spec):
        return held_spec
    if isinstance(spec, str | os.PathLike):
        return load_spec(spec)
    return _build_spec(spec, Origin(), [])


def override_settings(base: DataSettings, changes: Mapping[str, Any]) -> DataSettings:
    """Return the file settings with some overridden, as by command-line flags, and validate the result."""
    if not changes:
        return base
    try:
        return DataSettings.model_validate(base.model_dump() | dict(changes))
    except ValidationError as error:
        problems = translate_errors(error, DataSettings, Origin(), ())
        # Without a text, each message starts with "key: ", which means nothing to someone who gave a flag.
        raise SpecError(
            *(Problem(problem.message.partition(": ")[2], None, problem.hint) for problem in problems)
        ) from None


def _build_spec(plain: Any, origin: Origin, problems: list[Problem]) -> Spec:
    """Validate plain data as a spec, or raise a `SpecError` with these `problems` and all that it finds."""
    refuse_broken_fork()
    if not isinstance(plain, Mapping):
        raise SpecError(
            origin.problem(
                (), "a spec is a mapping with the keys 'target' and 'features'", "is this data instead?"
            )
        )
    sections = {
        key: value for key, value in plain.items() if value is not None or key not in _OPTIONAL_SECTIONS
    }
    sections = {key: value for key, value in sections.items() if key not in long_lists.SECTIONS}
    declared_features = sections.get("features")
    feature_names = (
        [str(name) for name in declared_features] if isinstance(declared_features, Mapping) else []
    )
    if len(feature_names) > limits.FEATURES:
        message = f"{len(feature_names):,} features are over the limit of {limits.FEATURES:,}"
        raise SpecError(origin.problem(["features"], message))
    defaults: dict[str, dict[str, Any]] = {}
    if isinstance(sections.get("defaults"), Mapping):
        sections["defaults"] = defaults = _validate_defaults(sections["defaults"], origin, problems)
    if isinstance(declared_features, Mapping):
        declared_features = {str(name): options for name, options in declared_features.items()}
        for section in long_lists.SECTIONS:
            declared_features, origin = _apply_long_lists(declared_features, section, plain, origin, problems)
        features = {
            name: _build_feature(name, options, origin, problems)
            for name, options in declared_features.items()
        }
        sections["features"] = {
            name: apply_defaults(feature, defaults.get(feature.distribution, {}))
            for name, feature in features.items()
            if feature is not None
        }
        if not feature_names:
            problems.append(origin.problem(["features"], "'features' is empty", "declare at least one"))
    spec = _validate_part(
        Spec, sections, {"target": _PLACEHOLDER_TARGET, "features": {}}, origin, (), problems
    )
    problems += find_inconsistencies(spec, origin, feature_names)
    if problems:
        unique = dict.fromkeys(problems)
        raise SpecError(*sorted(unique, key=_get_position))
    spec._origin = origin
    return spec


def _apply_long_lists(
    features: dict[str, Any], section: str, plain: Mapping[str, Any], origin: Origin, problems: list[Problem]
) -> tuple[dict[str, Any], Origin]:
    """Return the features with the top-level `edges` or `offsets` in them, and an origin that knows it."""
    if (given := plain.get(section)) is None:
        return features, origin
    owner = "column" if section == "edges" else "feature"
    if not isinstance(given, Mapping):
        problems.append(
            origin.problem([section], f"{section!r} must have an entry for each {owner}, by name")
        )
        return features, origin
    entries = {str(name): entry for name, entry in given.items()}
    features, taken = long_lists.move_into_features(features, section, entries)
    for name in entries.keys() - taken.values():
        message = f"no feature takes the {section} of the {owner} {quoted(name)}"
        hint = (
            "remove this entry" if name in features else did_you_mean(name, features) or "remove this entry"
        )
        problems.append(origin.problem([section, name], message, hint, key=True))
    moved: dict[tuple[str | int, ...], KeyPath] = {
        ("features", name, section): (section, entry) for name, entry in taken.items()
    }
    return features, replace(origin, moved={**origin.moved, **moved})


def _get_position(problem: Problem) -> tuple[int, int]:
    """Return a problem's line and column, or (0, 0) if it has no place in the text."""
    return (problem.span.line, problem.span.column) if problem.span else (0, 0)


def _build_feature(name: str, options: Any, origin: Origin, problems: list[Problem]) -> Feature | None:
    """Build the feature `name` from a distribution's name, a mapping of options or a `Feature`.

    Invalid options are reported and left out. The result is None if no feature can be built without them.
    """
    path = ("features", name)
    if isinstance(options, Feature):
        options = options.model_dump()
    distribution_path = path if not isinstance(options, Mapping) else (*path, "distribution")
    options = dict(options) if isinstance(options, Mapping) else {"distribution": options}
    distribution = options.get("distribution")
    if not isinstance(distribution, str):
        misspelled_key = next(
            (key for key in map(str, options) if did_you_mean(key, ["distribution", "type"])), None
        )
        if misspelled_key and misspelled_key != "distribution":
            hint = "did you mean 'distribution'?"
            problems.append(
                origin.problem(
                    (*path, misspelled_key), f"unknown option {quoted(misspelled_key)}", hint, key=True
                )
            )
        else:
            problems.append(
                origin.problem(
                    distribution_path,
                    f"the feature {quoted(name)} needs a distribution",
                    _suggest_distributions(),
                )
            )
        return None
    if (feature_class := _resolve_distribution(distribution, origin, distribution_path, problems)) is None:
        return None
    options["distribution"] = get_distribution_name(feature_class)
    if options.get("column") is None:
        options["column"] = name
    try:
        return _validate_part(feature_class, options, {"column": name}, origin, path, problems)
    except ValidationError:
        # An option without a default is absent or faulty, which has been noted.
        return None


def _resolve_distribution(
    distribution: str, origin: Origin, path: tuple[str, ...], problems: list[Problem], *, key: bool = False
) -> type[Feature] | None:
    """Return the feature class of a distribution, or report a problem at `path` and return None."""
    normalised = distribution.strip().lower().replace("_", "-")
    try:
        feature_class = find_distribution(normalised)
    except SpecError as error:
        problems.append(origin.problem(path, str(error), key=key))
        return None
    if feature_class is None:
        hint = did_you_mean(_DISTRIBUTION_SYNONYMS.get(normalised, normalised), distribution_names())
        hint = hint or f"{_suggest_distributions()}, or install the package that provides it"
        problems.append(origin.problem(path, f"unknown distribution {quoted(distribution)}", hint, key=key))
    return feature_class


def _suggest_distributions() -> str:
    return f"choose from {', '.join(distribution_names())}"


def _validate_defaults(
    section: Mapping[Any, Any], origin: Origin, problems: list[Problem]
) -> dict[str, dict[str, Any]]:
    """Validate the `defaults` section, and return each distribution's valid options as typed plain values.

    The options are validated by building an example feature that has them.
    """
    defaults = {}
    for name, options in section.items():
        path = ("defaults", str(name))
        if (feature_class := _resolve_distribution(str(name), origin, path, problems, key=True)) is None:
            continue
        if not isinstance(options, Mapping):
            message = f"the defaults for {quoted(name)} must be a mapping"
            problems.append(origin.problem(path, message, "write {option: value}"))
            continue
        for option in set(options).intersection(PER_FEATURE_OPTIONS):
            problems.append(origin.problem((*path, option), f"{option!r} is set for each feature", key=True))
        shared = {option: value for option, value in options.items() if option not in PER_FEATURE_OPTIONS}
        example = _validate_part(
            feature_class,
            feature_class.minimal_options() | shared,
            feature_class.minimal_options(),
            origin,
            path,
            problems,
        )
        for conflict in example.conflicts(False):
            if conflict.option in shared:
                problems.append(origin.problem((*path, conflict.option), conflict.message, conflict.hint))
        defaults[get_distribution_name(feature_class)] = example.model_dump(
            mode="json", include=example.model_fields_set & {*shared}
        )
    return defaults


def _validate_part(
    model: type[_Part],
    given: Mapping[Any, Any],
    placeholders: Mapping[str, Any],
    origin: Origin,
    path: tuple[str, ...],
    problems: list[Problem],
) -> _Part:
    """Validate `given`, the part of the spec at `path`, as a pydantic `model`.

    If some keys are invalid, they are reported and the model is built without them, so that later checks can
    still run. `placeholders` then supplies values for the required keys.
    """
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problems += translate_errors(error, model, origin, path)
        invalid_keys = {detail["loc"][0] for detail in error.errors() if detail["loc"]}
        valid = {
            key: value for key, value in given.items() if isinstance(key, str) and key not in invalid_keys
        }
        return model.model_validate({**placeholders, **valid})
