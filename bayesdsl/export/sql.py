"""Writing a fitted model as one SELECT.

Each row goes through a short chain of steps, from its cells to its posterior:

    joint[c]     = ln prior[c] + the sum of the features' weighted log-likelihoods
    odds[c]      = exp(joint[c] - the largest joint)
    posterior[c] = odds[c] / the sum of the odds

The table needs no key, and no intermediate column reaches the result.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.errors import SpecError, did_you_mean, listed, printable, quoted
from bayesdsl.export.columns import ColumnReader
from bayesdsl.export.dialects import DIALECTS
from bayesdsl.export.dialects.base import Dialect, ascii_lower, quote_identifier, write_sum
from bayesdsl.export.query import Query
from bayesdsl.export.related import list_related_tables
from bayesdsl.export.terms import TermTranslator
from bayesdsl.export.writer import IMPOSSIBLE, MIN_POSSIBLE_SCORE
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import TIE_TOLERANCE, Plan, compute_abstention_cutoff
from bayesdsl.model.predictions import PredictionColumns
from bayesdsl.model.scorecard import Scorecard
from bayesdsl.spec.definition import Spec, collect_inputs

# exp() of less than this is taken as 0, because PostgreSQL raises an error on underflow.
_MIN_EXPONENT = -600
# The names of the query's own tables and values start like this.
_RESERVED_NAME = re.compile(r"bayesdsl_([rtv]?|step_)[0-9]")


def to_sql(
    fitted: FittedModel,
    dialect: str,
    table: str,
    schema: str | None,
    prefix: str,
    card: Scorecard | None = None,
) -> str:
    """Return a SELECT of the table's columns, the prediction, each class's posterior and any card's points.

    `dialect` is a key of `DIALECTS`, and `prefix` goes before the name of each new column. A SpecError is
    raised if the database cannot reproduce the model, or if the query would be too large for it.
    """
    if dialect not in DIALECTS:
        hint = did_you_mean(str(dialect), DIALECTS) or f"choose from {', '.join(DIALECTS)}"
        raise SpecError(f"unknown dialect {quoted(dialect)}; {hint}")
    sql, plan, appended = DIALECTS[dialect], fitted.plan, PredictionColumns(fitted, prefix, card=card)
    relations = fitted.relations
    related = list_related_tables(relations, fitted.spec, plan.sources)
    columns = [source.column for source in plan.sources]
    columns = [name for name in columns if not (relations and relations.find_table(name))]
    columns += [name for other in related for name in other.main_columns]
    appended.refuse_clash(columns)
    _check_names(sql, [table, *filter(None, [schema]), *columns], appended.names)
    _check_case(sql, fitted.spec, columns, appended.names)
    query = Query(sql, _quote_table(schema, table))
    for other in related:
        _check_names(sql, [other.name, *other.own_columns], [])
        _refuse_twins(sql, other.own_columns, [], [])
        other.join(query, _quote_table(schema, other.name))
    if plan.costs is not None:
        query.budget.spend(int(np.count_nonzero(plan.costs)), "the table of costs")

    reader = ColumnReader(query, fitted.spec, fitted.summary.formats)
    translators = [TermTranslator(query, reader, factor, index) for index, factor in enumerate(plan.active)]
    terms = [translator.translate() for translator in translators]
    checks = query.run_checks(source.column for source in plan.sources)
    odds, odds_sum = _write_odds(query, _write_joint_scores(query, plan, terms, checks))
    labels = " ".join(f"WHEN {index} THEN {sql.label(label)}" for index, label in enumerate(plan.classes))
    choice = _write_prediction(query, odds, odds_sum, plan.costs)
    if plan.abstain_below:
        choice = _abstain_if_unsure(query, choice, odds, odds_sum, plan.abstain_below)
    results = [choice, *(f"{class_odds} / {odds_sum}" for class_odds in odds)]
    if card is not None:
        results.append(_write_points(query, card, translators, checks))
    results = [query.steps.define(result) for result in results]

    steps = query.steps.arrange(results)
    if (widest := max(len(step.kept) + len(step.computed) for step in steps)) > sql.max_columns:
        raise SpecError(
            f"{sql.name} allows {sql.max_columns:,} columns in a step, and this model needs {widest:,}"
        )
    if (joins := len(query.related_joins) + len(query.joins)) > sql.max_joins:
        kinds = "related tables and columns" if related else "columns"
        raise SpecError(
            f"{sql.name} allows {sql.max_joins} joins, and this model has {joins} {kinds} with many levels"
        )

    chain = sql.chain_steps(steps, results, "".join([query.rows, *query.joins]))
    values = [f"CASE {chain.results[0]} {labels} END", *chain.results[1:]]
    selected = ",\n  ".join(
        f"{value} AS {quote_identifier(name)}" for value, name in zip(values, appended.names, strict=True)
    )
    notes = [
        f"Naive Bayes for {printable(repr(fitted.spec.target))}, exported by bayesdsl for {sql.name}.",
        *sql.notes,
    ]
    guard = _guard_against_clash(query.source_table, appended.names)
    parts = [f"-- {note}\n" for note in notes]
    # The tables may be most of the query, so they are copied only once.
    if tables := [*query.tables, *chain.tables]:
        parts += ["WITH\n", *(part for table in tables for part in (table, ",\n"))]
        parts[-1] = "\n"
    return "".join(
        [*parts, f"SELECT\n  {chain.table_columns},\n  {selected}\nFROM ", chain.from_clause, guard]
    )


def _quote_table(schema: str | None, table: str) -> str:
    return ".".join(quote_identifier(name) for name in (schema, table) if name)


def _write_joint_scores(query: Query, plan: Plan, terms: Sequence[Sequence[str]], checks: str) -> list[str]:
    """Return the name of each class's joint score: its log-prior plus every feature's weighted term.

    `checks` is 0, unless it stops the query at an invalid cell.
    """
    sql, define = query.sql, query.steps.define
    priors = map(sql.number, np.maximum(plan.log_prior, IMPOSSIBLE))
    return [
        define(write_sum([prior, checks, *(scores[c] for scores in terms)])) for c, prior in enumerate(priors)
    ]


def _write_points(query: Query, card: Scorecard, translators: Sequence[TermTranslator], checks: str) -> str:
    """Return a row's score: the base points plus the points of its line of each feature."""
    lines = [
        translator.look_up_points(feature.points_by_row)
        for translator, feature in zip(translators, card.features, strict=True)
    ]
    # The checks count here too, because a database skips them if only this column is selected.
    total = write_sum([query.sql.number(card.scale.base_points), checks, *lines])
    return f"CAST(round({total}) AS BIGINT)" if card.scale.whole else total


def _write_odds(query: Query, joints: Sequence[str]) -> tuple[list[str], str]:
    """Return the name of each class's odds against the best class, and the name of their sum.

    A class that ties with the best gets exactly 1. All the values are NULL if no class is possible.
    """
    sql, define = query.sql, query.steps.define
    best = define(sql.greatest(joints))
    odds = [
        define(
            f"CASE WHEN {best} < {sql.number(MIN_POSSIBLE_SCORE)} THEN NULL "
            f"WHEN {joint} - {best} >= {sql.number(-TIE_TOLERANCE)} THEN 1 "
            f"WHEN {joint} - {best} < {_MIN_EXPONENT} THEN 0 ELSE exp({joint} - {best}) END"
        )
        for joint in joints
    ]
    return odds, define(write_sum([sql.number(0), *odds]))


def _write_prediction(query: Query, odds: Sequence[str], odds_sum: str, costs: Floats | None) -> str:
    """Return the index of the most probable class or, with `costs`, of that with the least expected cost.

    `costs` has a row for each true class and a column for each prediction. The first class wins a tie.
    """
    sql, define = query.sql, query.steps.define
    if costs is None:
        return f"CASE {' '.join(f'WHEN {class_odds} = 1 THEN {c}' for c, class_odds in enumerate(odds))} END"
    expected_costs = []
    # Costs are scaled to at most 1 in size, and negligible ones dropped, so that no product underflows.
    for column in (costs / (np.abs(costs).max() or 1)).T:
        products = (f"{sql.number(cost)} * {odds[c]}" for c, cost in enumerate(column) if abs(cost) > 1e-30)
        expected_costs.append(define(write_sum([sql.number(0), *products])))
    lowest = define(sql.least(expected_costs))
    cheapest = (
        f"WHEN {expected_cost} <= {lowest} + {sql.number(TIE_TOLERANCE)} * abs({lowest}) THEN {c}"
        for c, expected_cost in enumerate(expected_costs)
    )
    return f"CASE WHEN {odds_sum} IS NULL THEN NULL {' '.join(cheapest)} END"


def _abstain_if_unsure(
    query: Query, choice: str, odds: Sequence[str], odds_sum: str, abstain_below: float
) -> str:
    """Return `choice`, the index of a class, or NULL where its posterior is below `abstain_below`."""
    choice = query.steps.define(choice)
    cases = " ".join(f"WHEN {c} THEN {class_odds}" for c, class_odds in enumerate(odds))
    chosen_odds = f"CASE {choice} {cases} END"
    threshold = query.sql.number(compute_abstention_cutoff(abstain_below))
    return f"CASE WHEN {chosen_odds} >= {threshold} * {odds_sum} THEN {choice} END"


def _check_names(sql: Dialect, existing: Sequence[str], new: Sequence[str]) -> None:
    """Refuse names that the database cannot hold, and existing ones that the query uses for itself.

    `existing` has the names of the table, its schema and its columns, and `new` those of the result columns.
    """
    for name in (*existing, *new):
        if not name or "\0" in name or len(name.encode()) > sql.max_name_bytes:
            raise SpecError(
                f"{sql.name} cannot have the name {quoted(name)}: it is empty, too long or holds a NUL"
            )
    for name in existing:
        if _RESERVED_NAME.match(ascii_lower(name)):
            raise SpecError(f"the query keeps names such as {quoted(name)} for its own steps; rename it")


def _check_case(sql: Dialect, spec: Spec, read_columns: Sequence[str], new: Sequence[str]) -> None:
    """Refuse names that differ only in case, where the database would take one for the other."""
    if sql.case_sensitive_names:
        return
    if len(set(map(ascii_lower, new))) < len(new):
        raise SpecError(
            f"{sql.name} cannot name columns for classes that differ only in case ('case_sensitive')"
        )
    # The table may also have the target, and the columns of features that are switched off.
    unread = [spec.target, *(source.column for source in collect_inputs(spec) if source.derivation is None)]
    _refuse_twins(sql, read_columns, unread, new)


def _refuse_twins(
    sql: Dialect, read_columns: Sequence[str], unread: Sequence[str], new: Sequence[str]
) -> None:
    """Refuse a column that is read, if the database would take another of the table's for it."""
    if sql.case_sensitive_names:
        return
    spellings = defaultdict(set)
    for name in (*read_columns, *unread, *new):
        spellings[ascii_lower(name)].add(name)
    for name in read_columns:
        if len(twins := spellings[ascii_lower(name)]) > 1:
            advice = "rename one, or use postgres" if twins.isdisjoint(new) else "give the results a prefix"
            raise SpecError(
                f"{sql.name} cannot tell apart the columns {listed(sorted(twins))}, "
                f"whose names differ only in case; {advice}"
            )


def _guard_against_clash(source: str, new: Sequence[str]) -> str:
    """Return a WHERE clause that keeps every row, but is ambiguous if the table has one of the new names."""
    names = [quote_identifier(name) for name in new]
    zeros = ", ".join(f"0 AS {name}" for name in names)
    return (
        "\n-- An ambiguous name here means that the table has it already: export with a prefix.\n"
        f"WHERE NOT EXISTS (SELECT {', '.join(names)} FROM {source} AS t, (SELECT {zeros}) AS bayesdsl_new "
        "WHERE 1 = 0)"
    )
