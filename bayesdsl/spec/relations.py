"""What a spec reads from its related tables, and the checks of `related` and `as_of`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from bayesdsl.columns.base import ColumnInput
from bayesdsl.errors import Problem, quoted
from bayesdsl.spec.definition import Origin, Spec, build_scope, parse_derived_columns

if TYPE_CHECKING:
    from bayesdsl.columns.related import Relations


def find_relations(spec: Spec) -> Relations | None:
    """Return the related tables of a valid spec with its joined columns, or None if it has no such table."""
    if not spec.related:
        return None
    from bayesdsl.columns.related import RelatedColumn, Relations

    expressions = parse_derived_columns(spec).values()
    aggregates = {leaf.name: leaf for node in expressions for leaf in node.list_aggregates()}
    columns = {}
    for name, uses in _list_related_uses(spec).items():
        table, _, column = name.partition(".")
        kinds = {use.accepts.kind if by_feature else "single" for use, by_feature in uses}
        if kinds == {"lists"}:
            columns[name] = RelatedColumn(table, column, "list", uses[0][0].accepts.separator)
        else:
            columns[name] = RelatedColumn(table, column, "text" if kinds == {"text"} else "single")
    return Relations(build_scope(spec).links, spec.as_of, spec.case_sensitive, aggregates, columns)


def _list_related_uses(spec: Spec) -> dict[str, list[tuple[ColumnInput, bool]]]:
    """Return the readers of each dotted column of a related table, each with whether it is a feature."""
    uses = [(wanted, True) for feature in spec.features.values() for wanted in feature.inputs()]
    uses += [(source, False) for node in parse_derived_columns(spec).values() for source in node.sources()]
    by_column = defaultdict(list)
    for wanted, by_feature in uses:
        table, _, column = wanted.column.partition(".")
        if column and table in spec.related and wanted.column not in spec.derived:
            by_column[wanted.column].append((wanted, by_feature))
    return by_column


def check_related_tables(spec: Spec, origin: Origin) -> Iterator[Problem]:
    """Check the names and keys of the related tables, and that `as_of` is given where it is needed."""
    for name, table in spec.related.items():
        if not name or "." in name:
            message = f"the name of a related table cannot be empty or have a dot, as {quoted(name)} does"
            yield origin.problem(["related", name], message, "choose one plain word", key=True)
        if table.time is not None and spec.as_of is None:
            message = f"{quoted(name)} has times, but nothing says up to when a row may see it"
            yield origin.problem(
                ["related", name, "time"], message, "add 'as_of', a column of the main table"
            )
        for column in table.to_link().keys:
            yield from _check_main_column(spec, origin, column, "related", name, "key")
    if spec.as_of is not None:
        yield from _check_main_column(spec, origin, spec.as_of, "as_of")
        if spec.related and not any(table.time for table in spec.related.values()):
            message = "'as_of' hides nothing, since no related table has a 'time'"
            yield origin.problem(["as_of"], message, "give each table of events its 'time', or remove this")


def _check_main_column(spec: Spec, origin: Origin, column: str, *path: str) -> Iterator[Problem]:
    """Check that a key or `as_of` is a column that the main table has when predicting."""
    if column == spec.target or column in spec.derived:
        role = "the target" if column == spec.target else "a derived column"
        yield origin.problem(path, f"{quoted(column)} is {role}", "name a column of the main table")


def check_related_columns(spec: Spec, origin: Origin) -> Iterator[Problem]:
    """Check that a related column which is gathered into lists is not also read in another way."""
    for column, uses in _list_related_uses(spec).items() if spec.related else ():
        ways = {(use.accepts.kind == "lists", use.accepts.separator) for use, _ in uses}
        if any(use.accepts.kind == "arrays" for use, _ in uses):
            name = next(name for name, feature in spec.features.items() if column in feature.column_names())
            message = f"{quoted(column)} is in a related table, from which arrays are not read"
            yield origin.problem(["features", name], message, "join that column to the main table first")
        elif len(ways) > 1:
            name = next(name for name, feature in spec.features.items() if column in feature.column_names())
            message = f"a multinomial gathers {quoted(column)}, so nothing can read it in another way"
            yield origin.problem(["features", name], message, "keep one way; aggregates may still read it")
