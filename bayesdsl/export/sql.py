"""A Plan as one SELECT.

Each row goes through a short chain of steps: cells to values, values to joint scores, scores to
posteriors. The chain is joined laterally, so the table needs no key and no helper column reaches
the result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bayesdsl.arrays import Floats
from bayesdsl.engine.appended import Appended
from bayesdsl.engine.fitted import Fitted
from bayesdsl.errors import SpecError, did_you_mean, printable, quoted
from bayesdsl.export.budget import Budget
from bayesdsl.export.dialect import Dialect, identifier, total
from bayesdsl.export.postgres import Postgres
from bayesdsl.export.sqlite import Sqlite
from bayesdsl.export.writer import IMPOSSIBLE, LEAST_POSSIBLE, Writer
from bayesdsl.terms.kernel import TIE
from bayesdsl.terms.plan import Plan

DIALECTS = {"duckdb": Dialect(), "postgres": Postgres(), "sqlite": Sqlite()}
# exp() of less than this is taken as 0, because PostgreSQL raises an error on underflow.
_NEGLIGIBLE = -600


@dataclass(frozen=True)
class Step:
    """A query of one row that reads the step before it. With `carries`, it passes that one's columns on."""

    name: str
    columns: Sequence[str]
    carries: bool = False


def to_sql(fitted: Fitted, dialect: str, table: str, schema: str | None, prefix: str) -> str:
    if dialect not in DIALECTS:
        hint = did_you_mean(str(dialect), DIALECTS) or f"choose from {', '.join(DIALECTS)}"
        raise SpecError(f"unknown dialect {quoted(dialect)}; {hint}")
    sql, plan, appended = DIALECTS[dialect], fitted.plan, Appended(fitted, prefix)
    appended.refuse_clash(columns := [wanted.column for wanted in plan.inputs])
    _check_names(sql, [table, *filter(None, [schema]), *columns], appended.names)
    source = ".".join(identifier(name) for name in (schema, table) if name)
    budget = Budget()
    if plan.costs is not None:
        budget.spend(int(np.count_nonzero(plan.costs)), "the table of costs")
    writers = [Writer(sql, fitted.spec, factor, at, source, budget) for at, factor in enumerate(plan.active)]
    terms = [writer.terms() for writer in writers]
    steps = [
        *_readings(sql, plan, writers),
        *_posteriors(sql, plan, terms),
        *_decision(sql, len(plan.classes), plan.costs),
    ]
    joins = [join for writer in writers for join in writer.joins]
    if (widest := _widest(steps)) > sql.most_columns:
        raise SpecError(
            f"{sql.name} allows {sql.most_columns:,} columns in a step, and this model needs {widest:,}"
        )
    if len(joins) > sql.most_joins:
        raise SpecError(
            f"{sql.name} allows {sql.most_joins} joins, "
            f"and this model has {len(joins)} features with many levels"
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
    parts = [f"-- {note}\n" for note in notes]
    # The tables may be most of the query, so they are copied only once.
    if tables := [table for writer in writers for table in writer.tables]:
        parts += ["WITH\n", *(part for table in tables for part in (table, ",\n"))]
        parts[-1] = "\n"
    return "".join([*parts, f"SELECT\n  t.*,\n  {named}\nFROM {source} AS t\n", *joins, beside])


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


def _widest(steps: Sequence[Step]) -> int:
    widths = [0]
    for step in steps:
        widths.append(len(step.columns) + (widths[-1] if step.carries else 0))
    return max(widths)


def _chained(sql: Dialect, steps: Sequence[Step]) -> str:
    # The fence keeps a planner from pasting one step's expressions into every use of them.
    queries, source = [], ""
    for step in steps:
        columns = ",\n  ".join(["*", *step.columns] if step.carries else step.columns)
        queries.append(f"{step.name} AS (SELECT\n  {columns}{source}{sql.fence})")
        source = f"\nFROM {step.name}"
    return "WITH " + ",\n".join(queries)


def _readings(sql: Dialect, plan: Plan, writers: Sequence[Writer]) -> Iterator[Step]:
    """Cells, their values, `stop` (which is 0 or stops the query), and the terms' own steps."""
    columns = [column for writer in writers for column in writer.columns.values()]
    cells = [f"{column.cell} AS a{column.tag}" for column in columns]
    typed = [f"{column.typed} AS n{column.tag}" for column in columns if column.typed]
    settings = sql.check_settings([column.source for column in columns])
    yield Step("cells", [*cells, *typed, f"{settings} AS settings"])
    values = [f"{column.value} AS v{column.tag}" for column in columns]
    yield Step("readings", [*(f"a{column.tag}" for column in columns), *values, "settings"])
    checks = ["settings"]
    for factor, writer in zip(plan.active, writers, strict=True):
        for column in writer.columns.values():
            if column.faulty:
                failure = sql.failure(f"bayesdsl: {factor.name!r} cannot take the value ", f"a{column.tag}")
                checks.append(f"CASE WHEN {' OR '.join(column.faulty)} THEN {failure} ELSE 0 END")
    unmarked = [f"{c.unmarked} AS v{c.tag}" if c.unmarked else f"v{c.tag}" for c in columns]
    yield Step("checked", [*unmarked, f"{total(checks)} AS stop"])
    for depth in range(max((len(writer.steps) for writer in writers), default=0)):
        steps = [writer.steps[depth] for writer in writers if depth < len(writer.steps)]
        named = [f"{expression} AS {name}" for step in steps for name, expression in step.items()]
        yield Step(f"step_{depth}", named, carries=True)


def _posteriors(sql: Dialect, plan: Plan, terms: Sequence[Sequence[str]]) -> Iterator[Step]:
    classes = range(len(plan.classes))
    priors = [sql.number(x) for x in np.maximum(plan.log_prior, IMPOSSIBLE)]
    yield Step(
        "joints", [f"{total([priors[c], 'stop', *(own[c] for own in terms)])} AS j{c}" for c in classes]
    )
    yield Step("best", [f"{sql.greatest([f'j{c}' for c in classes])} AS top"], carries=True)
    odds = [
        f"CASE WHEN top < {sql.number(LEAST_POSSIBLE)} THEN NULL "
        f"WHEN j{c} - top >= {sql.number(-TIE)} THEN 1 "
        f"WHEN j{c} - top < {_NEGLIGIBLE} THEN 0 ELSE exp(j{c} - top) END AS e{c}"
        for c in classes
    ]
    yield Step("odds", odds)
    yield Step("summed", [f"{total([sql.number(0), *(f'e{c}' for c in classes)])} AS whole"], carries=True)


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
        yield Step("costs", [f"{cost} AS x{c}" for c, cost in enumerate(expected)], carries=True)
        yield Step("cheapest", [f"{sql.least([f'x{c}' for c in classes])} AS low"], carries=True)
        cheapest = (f"WHEN x{c} <= low + {sql.number(TIE)} * abs(low) THEN {c}" for c in classes)
        choice = " ".join(["WHEN whole IS NULL THEN NULL", *cheapest])
    yield Step("result", [f"CASE {choice} END AS choice", *(f"e{c} / whole AS p{c}" for c in classes)])
