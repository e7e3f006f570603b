"""A Plan as one SELECT.

Each row goes through a short chain of steps: cells to values, values to joint scores, scores to
posteriors. The table needs no key, and no helper column reaches the result.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.errors import SpecError, did_you_mean, listed, printable, quoted
from bayesdsl.export.columns import Columns, column_of
from bayesdsl.export.dialects import DIALECTS
from bayesdsl.export.dialects.base import Dialect, ascii_lower, identifier, total
from bayesdsl.export.query import Query
from bayesdsl.export.terms import TermTranslator
from bayesdsl.export.writer import IMPOSSIBLE, LEAST_POSSIBLE
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.plan import TIE, Plan, least_answered
from bayesdsl.model.predictions import Appended
from bayesdsl.spec.definition import Spec, inputs_of

# exp() of less than this is taken as 0, because PostgreSQL raises an error on underflow.
_NEGLIGIBLE = -600
# How the names of the query's own tables and values are made.
_RESERVED = re.compile(r"bayesdsl_([tv]?|step_)[0-9]")


def to_sql(fitted: Fitted, dialect: str, table: str, schema: str | None, prefix: str) -> str:
    if dialect not in DIALECTS:
        hint = did_you_mean(str(dialect), DIALECTS) or f"choose from {', '.join(DIALECTS)}"
        raise SpecError(f"unknown dialect {quoted(dialect)}; {hint}")
    sql, plan, appended = DIALECTS[dialect], fitted.plan, Appended(fitted, prefix)
    appended.refuse_clash(columns := [wanted.column for wanted in plan.sources])
    _check_names(sql, [table, *filter(None, [schema]), *columns], appended.names)
    _check_case(sql, fitted.spec, columns, appended.names)
    query = Query(sql, ".".join(identifier(name) for name in (schema, table) if name))
    if plan.costs is not None:
        query.budget.spend(int(np.count_nonzero(plan.costs)), "the table of costs")
    odds, whole = _odds(query, _joints(query, Columns(query, fitted.spec, fitted.summary.formats), plan))
    labels = " ".join(f"WHEN {at} THEN {sql.label(label)}" for at, label in enumerate(plan.classes))
    choice = _choice(query, odds, whole, plan.costs)
    if plan.abstain_below:
        choice = _if_sure(query, choice, odds, whole, plan.abstain_below)
    results = [choice, *(f"{own} / {whole}" for own in odds)]
    results = [query.steps.named(result) for result in results]
    steps = query.steps.leading_to(results)
    if (widest := max(len(step.kept) + len(step.computed) for step in steps)) > sql.most_columns:
        raise SpecError(
            f"{sql.name} allows {sql.most_columns:,} columns in a step, and this model needs {widest:,}"
        )
    if len(query.joins) > sql.most_joins:
        raise SpecError(
            f"{sql.name} allows {sql.most_joins} joins, "
            f"and this model has {len(query.joins)} columns with many levels"
        )
    chain = sql.chained(steps, results, "".join([f"{query.source} AS t\n", *query.joins]))
    values = [f"CASE {chain.results[0]} {labels} END", *chain.results[1:]]
    named = ",\n  ".join(
        f"{value} AS {identifier(name)}" for value, name in zip(values, appended.names, strict=True)
    )
    notes = [
        f"Naive Bayes for {printable(repr(fitted.spec.target))}, exported by bayesdsl for {sql.name}.",
        *sql.notes,
    ]
    guard = _guard_against_clash(query.source, appended.names)
    parts = [f"-- {note}\n" for note in notes]
    # The tables may be most of the query, so they are copied only once.
    if tables := [*query.tables, *chain.tables]:
        parts += ["WITH\n", *(part for table in tables for part in (table, ",\n"))]
        parts[-1] = "\n"
    return "".join([*parts, f"SELECT\n  {chain.own_columns},\n  {named}\nFROM ", chain.source, guard])


def _check_names(sql: Dialect, given: Sequence[str], new: Sequence[str]) -> None:
    for name in (*given, *new):
        if not name or "\0" in name or len(name.encode()) > sql.longest_name:
            raise SpecError(
                f"{sql.name} cannot have the name {quoted(name)}: it is empty, too long or holds a NUL"
            )
    for name in given:
        if _RESERVED.match(ascii_lower(name)):
            raise SpecError(f"the query keeps names such as {quoted(name)} for its own steps; rename it")


def _check_case(sql: Dialect, spec: Spec, columns: Sequence[str], new: Sequence[str]) -> None:
    """Refuse names that differ only in case, where the database would take one for the other."""
    if sql.case_sensitive_names:
        return
    if len(set(map(ascii_lower, new))) < len(new):
        raise SpecError(
            f"{sql.name} cannot name columns for classes that differ only in case ('case_sensitive')"
        )
    # The table may also have the target, and the columns of features that are switched off.
    unread = [spec.target, *(wanted.column for wanted in inputs_of(spec) if wanted.derivation is None)]
    spellings = defaultdict(set)
    for name in (*columns, *unread, *new):
        spellings[ascii_lower(name)].add(name)
    for name in columns:
        if len(twins := spellings[ascii_lower(name)]) > 1:
            advice = "rename one, or use postgres" if twins.isdisjoint(new) else "give the results a prefix"
            raise SpecError(
                f"{sql.name} cannot tell apart the columns {listed(sorted(twins))}, "
                f"whose names differ only in case; {advice}"
            )


def _guard_against_clash(source: str, new: Sequence[str]) -> str:
    """Return a WHERE clause that keeps every row, but is ambiguous if the table has one of the new names."""
    names = [identifier(name) for name in new]
    zeros = ", ".join(f"0 AS {name}" for name in names)
    return (
        "\n-- An ambiguous name here means that the table has it already: export with a prefix.\n"
        f"WHERE NOT EXISTS (SELECT {', '.join(names)} FROM {source} AS t, (SELECT {zeros}) AS bayesdsl_new "
        "WHERE 1 = 0)"
    )


def _joints(query: Query, columns: Columns, plan: Plan) -> list[str]:
    sql, named = query.sql, query.steps.named
    terms = [TermTranslator(query, columns, factor, at).translate() for at, factor in enumerate(plan.active)]
    settings = named(sql.check_settings(list(dict.fromkeys(map(column_of, plan.sources)))))
    # This is 0. Adding it keeps a planner from leaving out a check whose value no term reads.
    stop = named(f"{sql.number(0)} * coalesce({sql.greatest([settings, *dict.fromkeys(query.checked)])}, 0)")
    priors = map(sql.number, np.maximum(plan.log_prior, IMPOSSIBLE))
    return [named(total([prior, stop, *(own[c] for own in terms)])) for c, prior in enumerate(priors)]


def _odds(query: Query, joints: Sequence[str]) -> tuple[list[str], str]:
    """Each class's odds against the best, and their sum. All are NULL if no class is possible."""
    sql, named = query.sql, query.steps.named
    top = named(sql.greatest(joints))
    odds = [
        named(
            f"CASE WHEN {top} < {sql.number(LEAST_POSSIBLE)} THEN NULL "
            f"WHEN {joint} - {top} >= {sql.number(-TIE)} THEN 1 "
            f"WHEN {joint} - {top} < {_NEGLIGIBLE} THEN 0 ELSE exp({joint} - {top}) END"
        )
        for joint in joints
    ]
    return odds, named(total([sql.number(0), *odds]))


def _choice(query: Query, odds: Sequence[str], whole: str, costs: Floats | None) -> str:
    """The number of the predicted class."""
    sql, named = query.sql, query.steps.named
    if costs is None:
        return f"CASE {' '.join(f'WHEN {own} = 1 THEN {c}' for c, own in enumerate(odds))} END"
    expected = []
    # Costs are scaled to at most 1 in size, and negligible ones dropped, so that no product underflows.
    for column in (costs / (np.abs(costs).max() or 1)).T:
        products = (f"{sql.number(cost)} * {odds[c]}" for c, cost in enumerate(column) if abs(cost) > 1e-30)
        expected.append(named(total([sql.number(0), *products])))
    low = named(sql.least(expected))
    cheapest = (
        f"WHEN {x} <= {low} + {sql.number(TIE)} * abs({low}) THEN {c}" for c, x in enumerate(expected)
    )
    return f"CASE WHEN {whole} IS NULL THEN NULL {' '.join(cheapest)} END"


def _if_sure(query: Query, choice: str, odds: Sequence[str], whole: str, abstain_below: float) -> str:
    """The choice, or NULL where its probability is too low."""
    choice = query.steps.named(choice)
    own = f"CASE {choice} {' '.join(f'WHEN {c} THEN {own}' for c, own in enumerate(odds))} END"
    return f"CASE WHEN {own} >= {query.sql.number(least_answered(abstain_below))} * {whole} THEN {choice} END"
