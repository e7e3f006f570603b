"""Faults in what features and derived columns read of each other."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter

from bayesdsl.errors import Problem, did_you_mean, quoted
from bayesdsl.inputs.expressions import Constant
from bayesdsl.spec.derived import ExpressionError, Parsed, parsed
from bayesdsl.spec.model import Origin, Spec
from bayesdsl.spec.reach import reached_terms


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
