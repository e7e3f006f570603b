"""Finding faults between the parts of a spec, each of which is valid alone."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from bayesdsl import limits
from bayesdsl.columns.expressions import Constant
from bayesdsl.columns.spelling import FLAG_WORDS, keys_of
from bayesdsl.errors import Problem, did_you_mean, listed, quoted
from bayesdsl.spec.definition import CLAIMS, Expectation, KeyPath, Origin, Spec, Within, reached_terms
from bayesdsl.spec.expression_parser import ExpressionError, Parsed, parsed


def faulty_links(spec: Spec, origin: Origin, names: Collection[str]) -> Iterator[Problem]:
    problems = [*_derived(spec, origin), *_parents(spec, origin, names)]
    yield from problems or _monotone(spec, origin)


def _parents(spec: Spec, origin: Origin, names: Collection[str]) -> Iterator[Problem]:
    graph = {name: own.parent_names() for name, own in spec.features.items() if own.parent_names()}
    fit = "parents and their children are bernoulli, categorical, or binned with 'edges'"
    for name, parents in graph.items():
        path = ["features", name, "parents"]
        if reason := spec.features[name].unfit_for_parents():
            yield origin.problem(path, f"{quoted(name)} cannot have parents: {reason}", fit, key=True)
        for at, parent in enumerate(parents):
            if parent not in names:
                hint = did_you_mean(parent, names) or "declare it, with 'weight: 0' if it is only a parent"
                yield origin.problem([*path, at], f"{quoted(parent)} is not a feature", hint)
            elif parent in parents[:at]:
                yield origin.problem(
                    [*path, at], f"the parent {quoted(parent)} is listed twice", "remove one"
                )
            elif parent in spec.features and (reason := spec.features[parent].unfit_for_parents()):
                yield origin.problem([*path, at], f"{quoted(parent)} cannot be a parent: {reason}", fit)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"the parents form a cycle: {' → '.join(map(quoted, cycle[:10]))}"
        yield origin.problem(["features", cycle[0], "parents"], message, "remove one of these links")


def _derived(spec: Spec, origin: Origin) -> Iterator[Problem]:
    done: dict[str, Parsed] = {}
    for name, text in spec.derived.items():
        if name in (spec.target, spec.sample_weight):
            message = f"{quoted(name)} is the target or the row weight, which the table must have"
            yield origin.problem(["derived", name], message, "give the new column another name", key=True)
        try:
            done[name] = parsed(name, text, done, spec.derived, spec.target)
        except ExpressionError as error:
            yield origin.problem_within(["derived", name], text, error)
            done[name] = Parsed(Constant(0.0))


def _monotone(spec: Spec, origin: Origin) -> Iterator[Problem]:
    """A probability is sure to move one way with a column only if no other term moves with it."""
    for name, feature in spec.features.items():
        if not ((option := feature.monotone_in()) and feature.weight):
            continue
        if others := [other for other in reached_terms(spec, feature.column_names()) if other != name]:
            message = f"{option!r} cannot hold while {quoted(others[0])} also moves with this column"
            hint = "remove that feature, or give it weight 0"
            yield origin.problem(["features", name, str(option)], message, hint, key=True)


_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")


def typed_keys(labels: Sequence[str], label_type: str | None, case_sensitive: bool) -> list[str | None]:
    """The key by which each label is compared, or None for one that is not of the type."""
    keys = keys_of(labels, case_sensitive and label_type != "boolean")
    if label_type == "integer":
        return [str(int(key)) if _INTEGER.fullmatch(key) else None for key in keys]
    if label_type == "boolean":
        return [str(FLAG_WORDS[key]).lower() if key in FLAG_WORDS else None for key in keys]
    return [key or None for key in keys]


def incoherences(spec: Spec, origin: Origin, names: Collection[str]) -> Iterator[Problem]:
    """Check a spec from which the invalid parts were removed. `names` has its features, valid or not."""
    yield from _columns(spec, origin)
    yield from faulty_links(spec, origin, names)
    yield from _labels(spec, origin)
    for name, feature in spec.features.items():
        for conflict in feature.conflicts(spec.case_sensitive):
            yield origin.problem(["features", name, conflict.option], conflict.message, conflict.hint)
    for at, expectation in enumerate(spec.expectations):
        yield from _expectation(spec, expectation, origin, ["expectations", at], names)


def _columns(spec: Spec, origin: Origin) -> Iterator[Problem]:
    for name, feature in spec.features.items():
        if spec.target in feature.column_names():
            message = f"the target {quoted(spec.target)} cannot also be a feature"
            path = ["features", name] if name == spec.target else ["features", name, "column"]
            yield origin.problem(path, message, "remove this feature", key=name == spec.target)
    if spec.sample_weight == spec.target:
        yield origin.problem(["sample_weight"], "the target cannot also be the row weight")
    if spec.data.separator is not None and spec.data.separator == spec.data.quote:
        yield origin.problem(["data", "quote"], "'quote' and 'separator' must differ")
    first: dict[str, int] = {}
    for at, column in enumerate(spec.data.columns or ()):
        if column and first.setdefault(column, at) != at:
            yield origin.problem(["data", "columns", at], f"the column {quoted(column)} is named twice")


def _labels(spec: Spec, origin: Origin) -> Iterator[Problem]:
    def keys(labels: Sequence[str]) -> list[str | None]:
        return typed_keys(labels, spec.target_type, spec.case_sensitive)

    classes = spec.classes or ()
    if len(classes) > limits.CLASSES:
        yield origin.problem(
            ["classes"], f"{len(classes):,} classes are over the limit of {limits.CLASSES:,}"
        )
        return
    known = set(keys(classes))

    def check(labels: Sequence[str], paths: Sequence[KeyPath], *, key: bool, once: bool) -> Iterator[Problem]:
        seen: dict[str, str] = {}
        for label, path, found in zip(labels, paths, keys(labels), strict=True):
            if found is None:
                yield origin.problem(
                    path, f"{quoted(label)} is not a valid {spec.target_type or 'text'} label", key=key
                )
            elif classes and found not in known:
                message = f"{quoted(label)} is not one of 'classes'"
                yield origin.problem(path, message, did_you_mean(label, classes), key=key)
            elif once and found in seen:
                yield origin.problem(
                    path, f"{quoted(label)} is the same class as {quoted(seen[found])}", key=key
                )
            else:
                seen[found] = label

    def check_keys(labels: Collection[str], *base: str) -> Iterator[Problem]:
        return check(list(labels), [[*base, label] for label in labels], key=True, once=True)

    yield from check(classes, [["classes", at] for at in range(len(classes))], key=False, once=True)
    yield from check(
        list(spec.aliases.values()), [["aliases", a] for a in spec.aliases], key=False, once=False
    )
    about = [expectation.label for expectation in spec.expectations]
    yield from check(
        about, [["expectations", at, "class"] for at in range(len(about))], key=False, once=False
    )
    for name, feature in spec.features.items():
        for option, labels in feature.named_classes().items():
            yield from check(labels, [["features", name, option, n] for n in labels], key=False, once=True)
    yield from check_keys(spec.costs or {}, "costs")
    for actual, row in (spec.costs or {}).items():
        yield from check_keys(row, "costs", actual)
    if isinstance(spec.prior, dict):
        yield from check_keys(spec.prior, "prior")
        if abs((total := math.fsum(spec.prior.values())) - 1) > 1e-6:
            yield origin.problem(["prior"], f"the priors sum to {total:.8g}", "they must sum to 1")
        given = set(keys(list(spec.prior)))
        if absent := [label for label, key in zip(classes, keys(classes), strict=True) if key not in given]:
            yield origin.problem(["prior"], f"'prior' leaves out {listed(absent)}", "give every class one")
    yield from _aliases(spec, origin)


def _aliases(spec: Spec, origin: Origin) -> Iterator[Problem]:
    sources, targets = (keys_of(side, spec.case_sensitive) for side in (spec.aliases, spec.aliases.values()))
    leads_to = dict(zip(sources, targets, strict=True))
    for spelling, source, target in zip(spec.aliases, sources, targets, strict=True):
        if leads_to[source] != target:
            yield origin.problem(
                ["aliases", spelling], f"{quoted(spelling)} is an alias of two labels", key=True
            )
        elif leads_to.get(target, target) != target:
            message = f"{quoted(spec.aliases[spelling])} is itself an alias"
            yield origin.problem(["aliases", spelling], message, "name the final label")


def _expectation(
    spec: Spec, expectation: Expectation, origin: Origin, path: KeyPath, names: Collection[str]
) -> Iterator[Problem]:
    if all(getattr(expectation, claim) is None for claim in CLAIMS):
        yield origin.problem(path, "this expectation claims nothing", f"add one of {', '.join(CLAIMS)}")
    for name, condition in expectation.given.items():
        place = [*path, "given", name]
        if name not in names:
            yield origin.problem(
                place, f"{quoted(name)} is not a feature", did_you_mean(name, names), key=True
            )
        elif name in spec.features and isinstance(condition, Within):
            accepts, columns = spec.features[name].reading().accepts, spec.features[name].column_names()
            kind, counts = accepts.kind, accepts.domain == "amount"
            ranged = condition.min is not None or condition.max is not None
            if condition.contains and counts:
                for column in condition.contains:
                    if column not in columns:
                        message = f"{quoted(column)} is not among the columns of {quoted(name)}"
                        yield origin.problem(place, message, did_you_mean(column, columns))
            elif condition.contains and kind not in ("text", "lists"):
                yield origin.problem(
                    place, f"'contains' is for text and lists, and {quoted(name)} is not text"
                )
            elif ranged and kind != "numbers":
                yield origin.problem(
                    place, f"{quoted(name)} is not numeric", "list its values instead of a range"
                )
            elif not ranged and not condition.contains:
                yield origin.problem(place, "an empty condition", "give 'min', 'max' or 'contains'")
            elif _number(condition.min) > _number(condition.max):
                yield origin.problem(place, "'min' is above 'max'")
    if expectation.ignores is None and expectation.within:
        yield origin.problem([*path, "within"], "'within' belongs to 'ignores'", "add that, or remove this")
    for claim in ("increases_with", "decreases_with", "ignores"):
        if (name := getattr(expectation, claim)) is None:
            continue
        if name not in names:
            yield origin.problem(
                [*path, claim], f"{quoted(name)} is not a feature", did_you_mean(name, names)
            )
        elif name in spec.features:
            accepts, condition = spec.features[name].reading().accepts, expectation.given.get(name, Within())
            ordered = accepts.kind in ("numbers", "flags") or accepts.declared or isinstance(condition, tuple)
            if not isinstance(condition, Within | tuple):
                moving = "change" if claim == "ignores" else "rise"
                yield origin.problem([*path, claim], f"'given' fixes {quoted(name)}, so it cannot {moving}")
            elif claim == "ignores":
                continue
            elif len(spec.features[name].column_names()) > 1:
                yield origin.problem(
                    [*path, claim], f"{quoted(name)} reads several columns, so it has no order"
                )
            elif not ordered:
                hint = "list its values under 'given', lowest first"
                yield origin.problem([*path, claim], f"{quoted(name)} has no order", hint)


def _number(text: str | None) -> float:
    try:
        return float(text or "nan")
    except ValueError:
        return math.nan
