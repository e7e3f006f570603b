"""How related tables are joined in a first spec: the flags of `init`, and the check for forgotten times."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from bayesdsl.errors import SpecError, did_you_mean, listed, quoted
from bayesdsl.io.sources import Table
from bayesdsl.io.table import ColumnRequest, normalize_column_name
from bayesdsl.spec.definition import RelatedTable, Spec
from bayesdsl.spec.parse import as_spec
from bayesdsl.tuning.inference.structured_columns import REWRITE_DATES
from bayesdsl.tuning.inference.survey import Survey

# With this in place of a column, `--time` says that a table has no times.
_NO_TIME = "none"


def check_links(main: Table, target: str, related: object, as_of: object) -> dict[str, RelatedTable]:
    """Return the `related` section, after checking it and `as_of` as those of any spec are checked."""
    if not related:
        if main.related:
            name = next(iter(main.related))
            raise SpecError(
                f"nothing says how to join {listed(list(main.related))}; add --key COLUMN, or pass "
                f"related={{{name!r}: {{'key': COLUMN}}}}"
            )
        if as_of is not None:
            raise SpecError("'as_of' is for related tables; add --key COLUMN, or pass related={...}")
        return {}
    tables = related.values() if isinstance(related, Mapping) else ()
    # An `as_of` without any time is refused later, when the message can name the columns of dates.
    has_times = any(isinstance(table, Mapping) and table.get("time") for table in tables)
    if has_times and as_of is None:
        raise SpecError(
            "a related table has a time, but nothing says up to when a row may see it; name the main "
            "table's column of those moments with --as-of COLUMN, or as_of="
        )
    outline: dict[str, Any] = {"target": target, "related": related, "as_of": as_of if has_times else None}
    spec: Spec = as_spec(outline | {"features": {f"not {target}": "gaussian"}})
    return spec.related


def refuse_forgotten_times(
    surveys: Sequence[Survey], related: Mapping[str, RelatedTable], as_of: str | None
) -> None:
    """Refuse a table with dates whose later rows would be seen, unless its `time` was given as None.

    Dates of birth are not the time of a row. Without an `as_of`, a table of one row for a key is no more
    than further columns of the main table, so its dates are allowed.
    """
    problems = []
    for survey in surveys:
        name, dates = survey.name, [name for name, c in survey.columns.items() if c.guess.kind == "dates"]
        dates += [name for name, column in survey.columns.items() if column.may_be_dates]
        if dates and "time" not in related[name].model_fields_set and (as_of or not survey.has_single_rows):
            moment = "" if as_of else ", and the main table's moment with --as-of COLUMN"
            if (first := survey.columns[dates[0]]).may_be_dates or first.guess.reason.endswith(REWRITE_DATES):
                moment += f" ({REWRITE_DATES}, as a view or a query can)"
            timed, untimed = (shlex.quote(f"{name}={time}") for time in (dates[0], _NO_TIME))
            problems.append(
                f"the related table {quoted(name)} has dates in {listed(dates)} but no time, so a row would "
                f"see its own future; say when its rows became known with --time {timed}{moment}, "
                f"or that all of them always were with --time {untimed} (in Python, give it "
                f"'time': {dates[0]!r} or 'time': None)"
            )
    if problems:
        raise SpecError("\n".join(problems))


def parse_link_flags(
    main: Table, target: str, keys: Sequence[str], times: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Return the `related` section that the values of `--key` and `--time` describe.

    A value without a table's name serves each table that has such a column, and the first that fits wins.
    It serves no table of a database that the labels may come from, which is one that has the target column,
    or one without a time that the main table's query or view reads.
    """
    if not keys:
        if times:
            raise SpecError("--time needs --key, the column that joins the tables")
        return {}
    nested = _list_nested_columns(main)
    available = [*(main.related or main.list_related_names()), *nested]
    shared_keys, keys_by_table = _split_flags("--key", keys, [*available, *main.list_related_names()])
    shared_times, times_by_table = _split_flags("--time", times, [*available, *main.list_related_names()])
    related: dict[str, dict[str, Any]] = {}
    for name in dict.fromkeys([*(available if shared_keys else main.related), *keys_by_table]):
        table = main.find_related(name)
        columns = nested[name] if table is None else list(_read_dtypes(table))
        if name in keys_by_table:
            related[name] = {"key": _parse_key(keys_by_table[name])}
        elif (
            table is not None
            and name not in (*main.related, *times_by_table)
            and (
                _find_column([target], columns)
                or (main.is_made_from(table) and not _find_column(shared_times, columns))
            )
        ):
            continue
        elif key := shared_keys[0] if table is None else _find_column(shared_keys, columns):
            related[name] = {"key": key}
        elif name in main.related or name in times_by_table:
            raise SpecError(
                f"no --key fits the related table {quoted(name)}, whose columns are {listed(columns)}; "
                f"add --key {name}=COLUMN, or --key {name}=MAIN_COLUMN:ITS_COLUMN"
            )
        else:
            continue
        if name in times_by_table:
            time = times_by_table[name][-1]
            related[name]["time"] = None if time.lower() == _NO_TIME else time
        elif shared_time := _find_column(shared_times, columns):
            related[name]["time"] = shared_time
    _refuse_idle_flags(related, shared_keys, shared_times, times_by_table)
    return related


def _refuse_idle_flags(
    related: Mapping[str, Mapping[str, Any]],
    shared_keys: Sequence[str],
    shared_times: Sequence[str],
    times_by_table: Mapping[str, Sequence[str]],
) -> None:
    """Refuse a flag that serves no table, since it is probably misspelt."""
    for option, columns in (("key", shared_keys), ("time", shared_times)):
        for column in columns:
            if all(table.get(option) != column for table in related.values()):
                advice = "check its name" if related else "check its name, or add --related NAME=FILE"
                raise SpecError(f"--{option} {column} serves no related table; {advice}")
    for name in times_by_table.keys() - related.keys():
        raise SpecError(f"the related table {quoted(name)} has a --time but no key; add --key {name}=COLUMN")


def _split_flags(
    flag: str, values: Sequence[str], tables: Sequence[str]
) -> tuple[list[str], dict[str, list[str]]]:
    """Return the values that serve every table, and the others by their table."""
    by_table: dict[str, list[str]] = {}
    for text in values:
        name, equals, column = text.partition("=")
        if not name or (equals and not column):
            raise SpecError(f"{flag} takes COLUMN or TABLE=COLUMN, not {quoted(text)}")
        if not equals:
            continue
        alike = [table for table in tables if table.casefold() == name.casefold()]
        if not alike:
            hint = did_you_mean(name, tables) or f"add --related {name}=FILE"
            raise SpecError(f"{flag} {text} names no related table; {hint}")
        by_table.setdefault(name if name in alike else alike[0], []).append(column)
    return [text for text in values if "=" not in text], by_table


def _parse_key(parts: Sequence[str]) -> str | dict[str, str]:
    """Return a table's `key`, each part of which is COLUMN or MAIN_COLUMN:ITS_COLUMN."""
    pairs = {main: its or main for main, _, its in (part.partition(":") for part in parts)}
    return parts[0] if pairs == {parts[0]: parts[0]} else pairs


def _find_column(wanted: Sequence[str], columns: Sequence[str]) -> str | None:
    """Return the first of the wanted columns that a table has."""
    present = set(map(normalize_column_name, columns))
    return next((name for name in wanted if normalize_column_name(name) in present), None)


def _read_dtypes(table: Table) -> dict[str, pl.DataType]:
    """Return the type of each column in a table's first batch."""
    batch = next(table.batches(ColumnRequest((), all_columns=True), "Looking at"))
    return {name: cells.dtype for name, cells in batch.columns.items()}


def _list_nested_columns(main: Table) -> dict[str, list[str]]:
    """Return the fields of each column that holds lists of records."""
    return {
        name: [field.name for field in dtype.inner.fields]
        for name, dtype in _read_dtypes(main).items()
        if isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct)
    }
