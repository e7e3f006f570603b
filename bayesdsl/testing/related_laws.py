"""The laws of related tables: no row sees its future, and it does not matter how the related rows are given.

In a case, each row holds its own related rows as a list of records.
"""

from __future__ import annotations

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

import polars as pl

from bayesdsl.api import compile
from bayesdsl.errors import DataError
from bayesdsl.io.sources import Related
from bayesdsl.testing.case import (
    Case,
    LawSkipped,
    assert_close,
    ignore_data_warnings,
    skip_unless_join_is_exact,
)
from bayesdsl.testing.reference.related import MICROSECONDS_PER_DAY, list_records, read_microseconds
from bayesdsl.testing.related_strategies import (
    RelatedRows,
    build_record_frame,
    build_record_lists,
    find_related_rows,
    to_timestamp,
)

# How long after `as_of` the added rows are, in microseconds.
_DELAYS = (0, 1, MICROSECONDS_PER_DAY, 400 * MICROSECONDS_PER_DAY)
# The joined cells are equal, but the elements of a list may be added up in another order.
_TOLERANCE = 1e-9


def future_rows_change_nothing(case: Case) -> None:
    """Adding related rows at or after `as_of` changes neither the model nor any score.

    The results must be the same to the last digit.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If a parameter or a joint log-probability differs once the rows are added.
        LawSkipped: If the rows hold no records of a table with times.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = {"target": "y", "as_of": "on", "related": {"orders": {"key": "id", "time": "at"}}}
        >>> spec |= {"derived": {"n": "count(orders)"}, "features": {"n": "poisson"}}
        >>> orders = [[{"at": "2024-01-05"}], []]
        >>> train = pl.DataFrame({"on": ["2024-02-01", "2024-03-01"], "orders": orders, "y": ["a", "b"]})
        >>> case = bayesdsl.testing.Case(bayesdsl.validate(spec), train, query=train)
        >>> bayesdsl.testing.future_rows_change_nothing(case) is None
        True
    """
    if not (timed := [table for table in _list_held_tables(case) if table.time]):
        case.skip("the rows hold no records of a related table that has times")
    train, query = case.train, case.query
    for table in timed:
        train, query = (_add_future_records(case, rows, table) for rows in (train, query))
    later = replace(case, train=train, query=query)
    for name in (None, *case.spec.features):
        before, after = case.model.parameters(name), later.model.parameters(name)
        assert before.equals(after), (
            f"rows at or after 'as_of' changed the parameters of {name or 'the prior'!r} "
            f"from {before.rows()} to {after.rows()}"
        )
    assert case.joint.equals(later.joint), (
        f"rows at or after 'as_of' changed the joint scores from {case.joint.rows()} to {later.joint.rows()}"
    )


def _add_future_records(case: Case, rows: pl.DataFrame, table: RelatedRows) -> pl.DataFrame:
    """Give each row copies of some records of the table, dated at and after its own `as_of`."""
    time, random = str(table.time), case.random()
    dtypes = _get_fields(rows, table) | {time: pl.Datetime("us")}
    lists = [
        [record | {time: _read_moment(table, record[time])} for record in map(dict, list_records(cell))]
        for cell in rows[table.name].to_list()
    ]
    originals = [record for records in lists for record in records] or [dict.fromkeys(dtypes)]
    for records, cell in zip(lists, rows[str(case.spec.as_of)], strict=True):
        for delay in _DELAYS:
            added = random.choice(originals) | {time: _read_moment(table, cell, delay)}
            records.insert(random.randint(0, len(records)), added)
    return _replace_records(rows, table, lists, dtypes)


def nested_rows_match_keyed_tables(case: Case) -> None:
    """Related rows score the same as nested records and as shuffled tables that are joined by key.

    Main rows are made to share keys, so that rows with different `as_of` see different parts of one history.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If fitting and scoring with `Related` gives other joint log-probabilities.
        LawSkipped: If the rows hold no records, or their order may change the last digit of a sum.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = {"target": "y", "as_of": "on", "related": {"orders": {"key": "id", "time": "at"}}}
        >>> spec |= {"derived": {"n": "count(orders)"}, "features": {"n": "poisson"}}
        >>> orders = [[{"at": "2024-01-05"}], []]
        >>> train = pl.DataFrame({"on": ["2024-02-01", "2024-03-01"], "orders": orders, "y": ["a", "b"]})
        >>> case = bayesdsl.testing.Case(bayesdsl.validate(spec), train, query=train)
        >>> bayesdsl.testing.nested_rows_match_keyed_tables(case) is None
        True
    """
    if not (tables := _list_held_tables(case)):
        case.skip("the rows hold no records of a related table")
    random = case.random()
    keys = [
        [random.randrange(1 + len(rows) // 3) for _ in range(len(rows))] for rows in (case.train, case.query)
    ]
    train, query = (_pool_records(*pair, tables) for pair in zip((case.train, case.query), keys, strict=True))
    nested = replace(case, train=train, query=query)
    try:
        with ignore_data_warnings():
            nested.model.predict(query)
    except DataError:
        # Pooled records may sum up to a value that a feature refuses, so each row keeps its own.
        nested, keys = case, [list(range(len(rows))) for rows in (case.train, case.query)]
    skip_unless_join_is_exact(nested)

    # The spec's own keys may be features too, so new ones take their place. Longer names cannot clash.
    taken = [*case.train.columns, *(name for table in tables for name in _get_fields(case.train, table))]
    stem = "key of " + max(taken, key=len)
    spec_dict = case.spec.to_dict()
    names = [f"{stem} {part}" for part in range(1 + case.seed % 2)]
    for table in tables:
        spec_dict["related"][table.name]["key"] = {name: name for name in names}
    keyed_train, keyed_query = (
        _to_keyed_tables(rows, numbers, names, tables, random)
        for rows, numbers in zip((nested.train, nested.query), keys, strict=True)
    )
    with ignore_data_warnings():
        model = compile(spec_dict).fit(keyed_train)
        for role, rows, keyed, numbers in (
            ("predict", nested.query, keyed_query, keys[1]),
            ("train on", nested.train, keyed_train, keys[0]),
        ):
            try:
                expected = nested.model.predict_joint_log_proba(rows).rows()
            except DataError:
                # A training row without a label may have a level that the model refuses.
                continue
            allowed = [[_TOLERANCE * (1 + abs(score)) for score in row] for row in expected]
            quantity = f"with the keys {numbers} for the rows to {role}, the joint log P"
            # Were only the keyed rows scored, a level that is wrong in both training and scoring would pass.
            forms: list[Related | pl.DataFrame] = [keyed, rows]
            for given in forms:
                found = model.predict_joint_log_proba(given).rows()
                assert_close(found, expected, allowed, model.classes, quantity)


def _pool_records(rows: pl.DataFrame, keys: Sequence[int], tables: Sequence[RelatedRows]) -> pl.DataFrame:
    """Give each row the records of all the rows with its key, or only the first if it may see only one."""
    for table in tables:
        pooled: dict[int, list[Mapping[str, Any]]] = {key: [] for key in keys}
        for key, cell in zip(keys, rows[table.name].to_list(), strict=True):
            pooled[key] += list_records(cell)
        lists = [pooled[key][: 1 if table.is_single else None] for key in keys]
        rows = _replace_records(rows, table, lists, _get_fields(rows, table))
    return rows


def _to_keyed_tables(
    rows: pl.DataFrame,
    keys: Sequence[int],
    names: Sequence[str],
    tables: Sequence[RelatedRows],
    random: Random,
) -> Related:
    """Move the records into shuffled tables, given that the rows of one key hold the same ones.

    The key is split over the columns `names`. Each table also gets two rows that match no key.
    """

    def build_key_columns(numbers: Sequence[int | None], dtype: Any) -> list[pl.Series]:
        whole = pl.Series(numbers, dtype=pl.Int64)
        parts = [whole] if len(names) == 1 else [whole // 2, whole % 2]
        return [part.cast(dtype).alias(name) for name, part in zip(names, parts, strict=True)]

    related = {}
    for table in tables:
        by_key = dict(zip(keys, map(list_records, rows[table.name].to_list()), strict=True))
        keyed: list[tuple[int | None, Any]] = [(key, record) for key in by_key for record in by_key[key]]
        keyed += [(key, keyed[0][1]) for key in (None, max(keys) + 1)] if keyed else []
        random.shuffle(keyed)
        frame = build_record_frame([record for _, record in keyed], _get_fields(rows, table))
        dtype = random.choice([pl.Int64, pl.String, pl.Float64])
        related[table.name] = pl.DataFrame([*frame, *build_key_columns([key for key, _ in keyed], dtype)])
    main = [column for column in rows if column.name not in related]
    return Related(pl.DataFrame([*main, *build_key_columns(keys, pl.Int64)]), **related)


def _list_held_tables(case: Case) -> list[RelatedRows]:
    """Return the related tables that features read, and of which both tables of the case hold records."""
    return [
        table
        for table in find_related_rows(case.spec, {})
        if all(table.name in rows.columns and _get_fields(rows, table) for rows in (case.train, case.query))
    ]


def _get_fields(rows: pl.DataFrame, table: RelatedRows) -> dict[str, Any]:
    """Return the type of each field of a table's records, or nothing if its column has no type of records."""
    dtype = rows[table.name].dtype
    record = dtype.inner if isinstance(dtype, pl.List | pl.Array) else dtype
    return dict(record.to_schema()) if isinstance(record, pl.Struct) else {}


def _replace_records(
    rows: pl.DataFrame, table: RelatedRows, lists: Sequence[Sequence[Any]], dtypes: Mapping[str, Any]
) -> pl.DataFrame:
    records = build_record_lists(table.name, lists, dtypes)
    return pl.DataFrame([records if column.name == table.name else column for column in rows])


def _read_moment(table: RelatedRows, cell: Any, delay: int = 0) -> datetime.datetime | None:
    """Return the timestamp that is some microseconds after a cell's, or None if the cell is missing."""
    try:
        moment = read_microseconds(cell, table.reader)
    except ValueError:
        raise LawSkipped(f"the reference reads only ISO dates and timestamps, not {cell!r}") from None
    return None if moment is None else to_timestamp(moment + delay)
