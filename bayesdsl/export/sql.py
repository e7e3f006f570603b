"""A Plan as one SELECT.

Each row goes through a short chain of steps: cells to values, values to joint scores, scores to
posteriors. The chain is joined laterally, so the table needs no key and no helper column reaches
the result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from bayesdsl.arrays import Floats
from bayesdsl.engine.fitted import Fitted
from bayesdsl.errors import SpecError, did_you_mean, printable, quoted
from bayesdsl.export.appended import Appended
from bayesdsl.export.dialects import DIALECTS, Dialect, identifier, total
from bayesdsl.export.sql_terms import IMPOSSIBLE, Parts, Writer
from bayesdsl.terms.kernel import TIE
from bayesdsl.terms.plan import Plan

# exp() of less than this is taken as 0, because PostgreSQL raises an error on underflow.
_NEGLIGIBLE = -600
# Any score below this has an impossible term in it.
_LEAST_POSSIBLE = -1e275

Step = tuple[str, Sequence[str]]


def to_sql(fitted: Fitted, dialect: str, table: str, schema: str | None, prefix: str) -> str:
    if dialect not in DIALECTS:
        hint = did_you_mean(str(dialect), DIALECTS) or f"choose from {', '.join(DIALECTS)}"
        raise SpecError(f"unknown dialect {quoted(dialect)}; {hint}")
    sql, plan, appended = DIALECTS[dialect], fitted.plan, Appended(fitted, prefix)
    appended.refuse_clash(columns := [factor.input.column for factor in plan.active])
    _check_names(sql, [table, *filter(None, [schema]), *columns], appended.names)
    source = ".".join(identifier(name) for name in (schema, table) if name)
    parts = [Writer(sql, fitted.spec, factor, at, source).parts() for at, factor in enumerate(plan.active)]
    steps = [*_scores(sql, plan, parts), *_decision(sql, len(plan.classes), plan.costs)]
    if (widest := max(len(step) for _, step in steps)) > sql.most_columns:
        raise SpecError(
            f"{sql.name} allows {sql.most_columns:,} columns in a step, and this model needs {widest:,}"
        )
    if (joins := sum(bool(part.join) for part in parts)) > sql.most_joins:
        raise SpecError(
            f"{sql.name} allows {sql.most_joins} joins, and this model has {joins} features with many levels"
        )
    results, beside = sql.beside(
        _chained(sql, steps), ["choice", *(f"p{c}" for c in range(len(plan.classes)))]
    )
    labels = " ".join(f"WHEN {at} THEN {sql.label(label)}" for at, label in enumerate(plan.classes))
    results[0] = f"CASE {results[0]} {labels} END"
    named = ",\n  ".join(
        f"{value} AS {identifier(name)}" for value, name in zip(results, appended.names, strict=True)
    )
    notes = [
        f"Naive Bayes for {printable(repr(fitted.spec.target))}, exported by bayesdsl for {sql.name}.",
        *sql.notes,
    ]
    tables = ",\n".join(text for part in parts for text in part.tables)
    return (
        "".join(f"-- {note}\n" for note in notes)
        + f"WITH\n{tables}\n" * bool(tables)
        + f"SELECT\n  t.*,\n  {named}\nFROM {source} AS t\n{''.join(part.join for part in parts)}{beside}"
    )


def _check_names(sql: Dialect, given: Sequence[str], new: Sequence[str]) -> None:
    for name in (*given, *new):
        if not name or "\0" in name or len(name.encode()) > sql.longest_name:
            raise SpecError(
                f"{sql.name} cannot have the name {quoted(name)}: it is empty, too long or holds a NUL"
            )
    if not sql.case_sensitive_names and len({name.lower() for name in new}) < len(new):
        raise SpecError(
            f"{sql.name} cannot name columns for classes that differ only in case ('case_sensitive')"
        )


def _chained(sql: Dialect, steps: Sequence[Step]) -> str:
    # The fence keeps a planner from pasting one step's expressions into every use of them.
    sources = ["", *(f"\nFROM {name}" for name, _ in steps)]
    selects = ("SELECT\n  " + ",\n  ".join(columns) for _, columns in steps)
    return "WITH " + ",\n".join(
        f"{name} AS ({select}{source}{sql.fence})"
        for (name, _), select, source in zip(steps, selects, sources, strict=False)
    )


def _scores(sql: Dialect, plan: Plan, parts: Sequence[Parts]) -> Iterator[Step]:
    classes = range(len(plan.classes))
    yield "cells", [f"{part.cell} AS a{at}" for at, part in enumerate(parts)] or ["1 AS a"]
    yield "readings", ["*", *(f"{part.value} AS v{at}" for at, part in enumerate(parts))]
    checks = [
        (
            f"CASE WHEN {' OR '.join(part.faulty)} THEN "
            f"{sql.failure(f'bayesdsl: {factor.name!r} cannot take the value ', f'a{at}')} ELSE 0 END"
        )
        for at, (factor, part) in enumerate(zip(plan.active, parts, strict=True))
        if part.faulty
    ]
    priors = [sql.number(x) for x in np.maximum(plan.log_prior, IMPOSSIBLE)]
    joints = (
        total([priors[c], *(checks if c == 0 else ()), *(p.terms[c] for p in parts if p.terms)])
        for c in classes
    )
    yield "joints", [f"{joint} AS j{c}" for c, joint in enumerate(joints)]
    yield "best", ["*", f"{sql.greatest([f'j{c}' for c in classes])} AS top"]
    yield (
        "odds",
        [
            f"CASE WHEN top < {sql.number(_LEAST_POSSIBLE)} THEN "
            f"NULL WHEN j{c} - top >= {sql.number(-TIE)} THEN 1 "
            f"WHEN j{c} - top < {_NEGLIGIBLE} THEN 0 ELSE exp(j{c} - top) END AS e{c}"
            for c in classes
        ],
    )
    yield "summed", ["*", f"{total([sql.number(0), *(f'e{c}' for c in classes)])} AS whole"]


def _decision(sql: Dialect, count: int, costs: Floats | None) -> Iterator[Step]:
    classes = range(count)
    choice = " ".join(f"WHEN e{c} = 1 THEN {c}" for c in classes)
    if costs is not None:
        # Costs are scaled to at most 1 in size, and negligible ones dropped, so that no product underflows.
        expected = (
            total(
                [
                    sql.number(0),
                    *(f"{sql.number(cost)} * e{c}" for c, cost in enumerate(column) if abs(cost) > 1e-30),
                ]
            )
            for column in (costs / (np.abs(costs).max() or 1)).T
        )
        yield "costs", ["*", *(f"{cost} AS x{c}" for c, cost in enumerate(expected))]
        yield "cheapest", ["*", f"{sql.least([f'x{c}' for c in classes])} AS low"]
        cheapest = (f"WHEN x{c} <= low + {sql.number(TIE)} * abs(low) THEN {c}" for c in classes)
        choice = " ".join(["WHEN whole IS NULL THEN NULL", *cheapest])
    yield "result", [f"CASE {choice} END AS choice", *(f"e{c} / whole AS p{c}" for c in classes)]
