"""Checking that the parts of a spec agree with each other, once each has been validated alone.

Each check yields a `Problem` for every fault that it finds. The spec that it is given lacks the parts that
were invalid, so `feature_names` lists every declared feature, valid or not. That keeps a mention of an
invalid feature from being reported as a second fault.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from bayesdsl import limits
from bayesdsl.columns.spelling import FLAG_WORDS, find_repeated_spellings, to_spelling_keys
from bayesdsl.errors import Problem, did_you_mean, listed, quoted
from bayesdsl.spec.definition import (
    CLAIM_KEYS,
    Expectation,
    KeyPath,
    Origin,
    Spec,
    Within,
    build_scope,
    find_affected_features,
    parse_derived_columns,
)
from bayesdsl.spec.relations import check_related_columns, check_related_tables

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")

_DECLARE_ADVICE = "to name a column here, declare it as a feature with 'weight: 0'"


def find_inconsistencies(spec: Spec, origin: Origin, feature_names: Collection[str]) -> Iterator[Problem]:
    """Yield a problem for each disagreement between the parts of a spec."""
    yield from _check_columns(spec, origin)
    yield from check_related_tables(spec, origin)
    yield from _check_dependencies(spec, origin, feature_names)
    yield from _check_labels(spec, origin)
    for name, feature in spec.features.items():
        for conflict in feature.conflicts(spec.case_sensitive):
            yield origin.problem(["features", name, conflict.option], conflict.message, conflict.hint)
    for name, settings in spec.columns.items():
        for level in find_repeated_spellings(list(settings.levels), spec.case_sensitive):
            message = f"the level {quoted(level)} is named twice"
            yield origin.problem(["columns", name, "levels", level], message, "remove one", key=True)
    for index, expectation in enumerate(spec.expectations):
        yield from _check_expectation(spec, expectation, origin, ["expectations", index], feature_names)


def compute_label_keys(
    labels: Sequence[str], label_type: str | None, case_sensitive: bool
) -> list[str | None]:
    """Return the canonical text by which each label is compared, or None if it is not a valid label.

    For example, "+01" has the key "1" if `label_type` is "integer", and "Yes" has "true" if it is "boolean".
    """
    keys = to_spelling_keys(labels, case_sensitive and label_type != "boolean")
    if label_type == "integer":
        return [str(int(key)) if _INTEGER.fullmatch(key) else None for key in keys]
    if label_type == "boolean":
        return [str(FLAG_WORDS[key]).lower() if key in FLAG_WORDS else None for key in keys]
    return [key or None for key in keys]


def _check_columns(spec: Spec, origin: Origin) -> Iterator[Problem]:
    """Check that the target has no other role, and that the `data` settings do not clash."""
    for name, feature in spec.features.items():
        if spec.target in feature.column_names():
            message = f"the target {quoted(spec.target)} cannot also be a feature"
            path = ["features", name] if name == spec.target else ["features", name, "column"]
            yield origin.problem(path, message, "remove this feature", key=name == spec.target)
    if spec.sample_weight == spec.target:
        yield origin.problem(["sample_weight"], "the target cannot also be the row weight")
    if spec.data.separator is not None and spec.data.separator == spec.data.quote:
        yield origin.problem(["data", "quote"], "'quote' and 'separator' must differ")
    first_index: dict[str, int] = {}
    for index, column in enumerate(spec.data.columns or ()):
        if column and first_index.setdefault(column, index) != index:
            yield origin.problem(["data", "columns", index], f"the column {quoted(column)} is named twice")


def _check_dependencies(spec: Spec, origin: Origin, feature_names: Collection[str]) -> Iterator[Problem]:
    """Check the derived columns and the parents and, if both are valid, what depends on them."""
    problems = [*_check_derived_columns(spec, origin), *_check_parents(spec, origin, feature_names)]
    yield from problems or _check_monotone_features(spec, origin)
    # Which columns are read is known only if every feature and expression is valid.
    if not problems and 0 < len(spec.features) == len(feature_names):
        yield from check_related_columns(spec, origin)
        yield from _check_described_names(spec, origin)


def _check_derived_columns(spec: Spec, origin: Origin) -> Iterator[Problem]:
    """Check the name and the expression of each derived column."""
    if not spec.derived:
        return
    from bayesdsl.columns.expressions import Constant
    from bayesdsl.spec.expression_parser import ParsedExpression, parse_expression
    from bayesdsl.spec.expression_tokens import ExpressionError

    scope, expressions = build_scope(spec), dict[str, ParsedExpression]()
    for name, text in spec.derived.items():
        if name in (spec.target, spec.sample_weight):
            message = f"{quoted(name)} is the target or the row weight, which the table must have"
            yield origin.problem(["derived", name], message, "give the new column another name", key=True)
        try:
            expressions[name] = parse_expression(name, text, expressions, scope)
        except ExpressionError as error:
            yield origin.problem_in_expression(["derived", name], text, error)
            # A placeholder lets the later columns that read this one be checked too.
            expressions[name] = ParsedExpression(Constant(0.0))
    for name, feature in spec.features.items():
        for column in expressions.keys() & feature.column_names():
            if expressions[column].node.is_text and feature.reading().accepts.kind == "numbers":
                message = f"{quoted(column)} is text, but a {feature.distribution} feature needs numbers"
                yield origin.problem(["features", name], message, "declare it categorical")


def _check_parents(spec: Spec, origin: Origin, feature_names: Collection[str]) -> Iterator[Problem]:
    """Check that parents and their children are discrete features, with no repeat and no cycle."""
    graph = {
        name: feature.parent_names() for name, feature in spec.features.items() if feature.parent_names()
    }
    discrete_hint = "parents and their children are bernoulli, categorical, or binned with 'edges'"
    for name, parents in graph.items():
        path = ["features", name, "parents"]
        if reason := spec.features[name].explain_why_no_parents():
            yield origin.problem(
                path, f"{quoted(name)} cannot have parents: {reason}", discrete_hint, key=True
            )
        for index, parent in enumerate(parents):
            if parent not in feature_names:
                hint = (
                    did_you_mean(parent, feature_names)
                    or "declare it, with 'weight: 0' if it is only a parent"
                )
                yield origin.problem([*path, index], f"{quoted(parent)} is not a feature", hint)
            elif parent in parents[:index]:
                yield origin.problem(
                    [*path, index], f"the parent {quoted(parent)} is listed twice", "remove one"
                )
            elif parent in spec.features and (reason := spec.features[parent].explain_why_no_parents()):
                yield origin.problem(
                    [*path, index], f"{quoted(parent)} cannot be a parent: {reason}", discrete_hint
                )
    for name, feature in spec.features.items():
        related = [spec.features[other] for other in (name, *graph.get(name, ())) if other in spec.features]
        has_bins = any(other.distribution == "binned" for other in related)
        if (
            feature.model_dump(include={"span"}).get("span")
            and not has_bins
            and feature.explain_why_no_parents() is None
        ):
            message = (
                f"'span' smooths over neighbouring bins, but neither {quoted(name)} nor a parent is binned"
            )
            yield origin.problem(["features", name, "span"], message, "remove it, or use 'binned'", key=True)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"the parents form a cycle: {' → '.join(map(quoted, cycle[:10]))}"
        yield origin.problem(["features", cycle[0], "parents"], message, "remove one of these links")


def _check_monotone_features(spec: Spec, origin: Origin) -> Iterator[Problem]:
    """Check that no other feature's score depends on the column of a monotone feature.

    Only then is the probability sure to move one way with that column.
    """
    for name, feature in spec.features.items():
        if not ((option := feature.monotone_option()) and feature.weight):
            continue
        if others := [
            other for other in find_affected_features(spec, feature.column_names()) if other != name
        ]:
            message = f"{option!r} cannot hold while {quoted(others[0])} also moves with this column"
            hint = "remove that feature, or give it weight 0"
            yield origin.problem(["features", name, str(option)], message, hint, key=True)


def _check_described_names(spec: Spec, origin: Origin) -> Iterator[Problem]:
    """Check the names under `columns` that neither a feature nor a derived column reads.

    Such a name is allowed unless it looks like a slip. With `reason: false` it is always refused: there it
    can do nothing, and if it is a slip, the column that was meant would be given as a reason.
    """
    if not spec.columns:
        return
    read = {column for feature in spec.features.values() for column in feature.column_names()}
    for name, expression in parse_derived_columns(spec).items():
        read.update([name], expression.names())
    for name, settings in spec.columns.items():
        if name in read:
            continue
        if name in spec.features:
            hint = f"that is a feature, which reads {listed(spec.features[name].column_names())}"
        else:
            hint = did_you_mean(name, sorted(read - spec.columns.keys()))
        message = f"nothing reads the column {quoted(name)}"
        if not settings.reason:
            hint = hint or did_you_mean(name, sorted(read)) or "correct the name, or remove 'reason'"
            yield origin.problem(
                ["columns", name], f"{message}, so 'reason: false' would hide nothing", hint, key=True
            )
        elif hint and not settings.protected and name not in (spec.target, spec.sample_weight):
            yield origin.problem(["columns", name], message, hint, key=True)


def _check_labels(spec: Spec, origin: Origin) -> Iterator[Problem]:
    """Check every mention of a class, and that a declared prior covers the classes and sums to 1."""

    def compute_keys(labels: Sequence[str]) -> list[str | None]:
        return compute_label_keys(labels, spec.target_type, spec.case_sensitive)

    classes = spec.classes or ()
    if len(classes) > limits.CLASSES:
        yield origin.problem(
            ["classes"], f"{len(classes):,} classes are over the limit of {limits.CLASSES:,}"
        )
        return
    class_keys = set(compute_keys(classes))

    def check_labels(
        labels: Sequence[str], paths: Sequence[KeyPath], *, key: bool, unique: bool
    ) -> Iterator[Problem]:
        """Check that each label is valid, is among any declared classes, and occurs once if `unique`."""
        seen: dict[str, str] = {}
        for label, path, label_key in zip(labels, paths, compute_keys(labels), strict=True):
            if label_key is None:
                yield origin.problem(
                    path, f"{quoted(label)} is not a valid {spec.target_type or 'text'} label", key=key
                )
            elif classes and label_key not in class_keys:
                message = f"{quoted(label)} is not one of 'classes'"
                yield origin.problem(path, message, did_you_mean(label, classes), key=key)
            elif unique and label_key in seen:
                yield origin.problem(
                    path, f"{quoted(label)} is the same class as {quoted(seen[label_key])}", key=key
                )
            else:
                seen[label_key] = label

    def check_mapping_keys(labels: Collection[str], *base_path: str) -> Iterator[Problem]:
        return check_labels(list(labels), [[*base_path, label] for label in labels], key=True, unique=True)

    yield from check_labels(
        classes, [["classes", index] for index in range(len(classes))], key=False, unique=True
    )
    yield from check_labels(
        list(spec.aliases.values()),
        [["aliases", spelling] for spelling in spec.aliases],
        key=False,
        unique=False,
    )
    claimed_labels = [expectation.label for expectation in spec.expectations]
    yield from check_labels(
        claimed_labels,
        [["expectations", index, "class"] for index in range(len(claimed_labels))],
        key=False,
        unique=False,
    )
    for name, feature in spec.features.items():
        for option, labels in feature.named_classes().items():
            yield from check_labels(
                labels, [["features", name, option, label] for label in labels], key=False, unique=True
            )
    yield from check_mapping_keys(spec.costs or {}, "costs")
    for actual, row in (spec.costs or {}).items():
        yield from check_mapping_keys(row, "costs", actual)
    if isinstance(spec.prior, dict):
        yield from check_mapping_keys(spec.prior, "prior")
        if abs((total := math.fsum(spec.prior.values())) - 1) > 1e-6:
            yield origin.problem(["prior"], f"the priors sum to {total:.8g}", "they must sum to 1")
        prior_keys = set(compute_keys(list(spec.prior)))
        if absent := [
            label for label, key in zip(classes, compute_keys(classes), strict=True) if key not in prior_keys
        ]:
            yield origin.problem(["prior"], f"'prior' leaves out {listed(absent)}", "give every class one")
    yield from _check_aliases(spec, origin)


def _check_aliases(spec: Spec, origin: Origin) -> Iterator[Problem]:
    """Check that each alias leads to one label, and that this label is not itself an alias."""
    sources, targets = (
        to_spelling_keys(side, spec.case_sensitive) for side in (spec.aliases, spec.aliases.values())
    )
    leads_to = dict(zip(sources, targets, strict=True))
    for spelling, source, target in zip(spec.aliases, sources, targets, strict=True):
        if leads_to[source] != target:
            yield origin.problem(
                ["aliases", spelling], f"{quoted(spelling)} is an alias of two labels", key=True
            )
        elif leads_to.get(target, target) != target:
            message = f"{quoted(spec.aliases[spelling])} is itself an alias"
            yield origin.problem(["aliases", spelling], message, "name the final label")


def _check_expectation(
    spec: Spec, expectation: Expectation, origin: Origin, path: KeyPath, feature_names: Collection[str]
) -> Iterator[Problem]:
    """Check that the expectation at `path` claims something, and that it suits the features it names."""
    if all(getattr(expectation, claim) is None for claim in CLAIM_KEYS):
        yield origin.problem(path, "this expectation claims nothing", f"add one of {', '.join(CLAIM_KEYS)}")
    for name, condition in expectation.given.items():
        condition_path = [*path, "given", name]
        if name not in feature_names:
            hint = did_you_mean(name, feature_names) or _DECLARE_ADVICE
            yield origin.problem(condition_path, f"{quoted(name)} is not a feature", hint, key=True)
        elif name in spec.features and isinstance(condition, Within):
            yield from _check_condition(spec, name, condition, origin, condition_path)
    if expectation.ignores is None and expectation.within:
        yield origin.problem([*path, "within"], "'within' belongs to 'ignores'", "add that, or remove this")
    for claim in ("increases_with", "decreases_with", "ignores"):
        if (name := getattr(expectation, claim)) is None:
            continue
        if name not in feature_names:
            hint = did_you_mean(name, feature_names) or _DECLARE_ADVICE
            yield origin.problem([*path, claim], f"{quoted(name)} is not a feature", hint)
        elif name in spec.features:
            yield from _check_varied_feature(spec, expectation, claim, origin, [*path, claim])


def _check_condition(
    spec: Spec, name: str, condition: Within, origin: Origin, path: KeyPath
) -> Iterator[Problem]:
    """Check that a `min`, `max` or `contains` condition suits the feature `name`."""
    feature = spec.features[name]
    accepts, columns = feature.reading().accepts, feature.column_names()
    has_range = condition.min is not None or condition.max is not None
    if condition.contains and accepts.domain == "amount":
        # The feature has a column of counts for each item, so `contains` names columns.
        for column in condition.contains:
            if column not in columns:
                message = f"{quoted(column)} is not among the columns of {quoted(name)}"
                yield origin.problem(path, message, did_you_mean(column, columns))
    elif condition.contains and accepts.kind not in ("text", "lists"):
        yield origin.problem(path, f"'contains' is for text and lists, and {quoted(name)} is not text")
    elif has_range and accepts.kind != "numbers":
        yield origin.problem(path, f"{quoted(name)} is not numeric", "list its values instead of a range")
    elif not has_range and not condition.contains:
        yield origin.problem(path, "an empty condition", "give 'min', 'max' or 'contains'")
    elif _parse_float(condition.min) > _parse_float(condition.max):
        yield origin.problem(path, "'min' is above 'max'")


def _check_varied_feature(
    spec: Spec, expectation: Expectation, claim: str, origin: Origin, path: KeyPath
) -> Iterator[Problem]:
    """Check that the feature named by the key `claim` can vary, and has an order if it must rise."""
    name = getattr(expectation, claim)
    feature, condition = spec.features[name], expectation.given.get(name, Within())
    accepts = feature.reading().accepts
    is_ordered = accepts.kind in ("numbers", "flags") or accepts.declared or isinstance(condition, tuple)
    if not isinstance(condition, Within | tuple):
        verb = "change" if claim == "ignores" else "rise"
        yield origin.problem(path, f"'given' fixes {quoted(name)}, so it cannot {verb}")
    elif claim == "ignores":
        return
    elif len(feature.column_names()) > 1:
        yield origin.problem(path, f"{quoted(name)} reads several columns, so it has no order")
    elif not is_ordered:
        hint = "list its values under 'given', lowest first"
        yield origin.problem(path, f"{quoted(name)} has no order", hint)


def _parse_float(text: str | None) -> float:
    """Return the number in `text`, or else NaN, with which every comparison of order is false."""
    try:
        return float(text or "nan")
    except ValueError:
        return math.nan
