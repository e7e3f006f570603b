"""Keeping the main rows of one key together, which is the default where they are snapshots of that key.

The rows of a key see the same related rows, so their aggregates are nearly the same. A random split would
then reward a model for learning the keys by heart.
"""

from __future__ import annotations

import polars as pl

from bayesdsl.columns.spelling import as_text
from bayesdsl.evaluation.splits import Splitter, choose_splitter
from bayesdsl.io.related.join import read_keys
from bayesdsl.io.sources import Table
from bayesdsl.io.table import ColumnRequest
from bayesdsl.model.training import make_column_reader
from bayesdsl.spec.definition import Spec

# Rows are held out by key only if there are so many keys, and this share of the rows repeat an earlier one.
_LEAST_KEYS, _REPEATS = 20, 0.05


def choose_snapshot_splitter(spec: Spec, table: Table) -> Splitter:
    """Do as `choose_key_splitter` if the spec has an `as_of`, and otherwise split at random.

    Without times, joined columns are like those of a flat table, and new rows may well have the same keys.
    """
    return choose_key_splitter(spec, table) if spec.as_of else Splitter()


def choose_key_splitter(spec: Spec, table: Table) -> Splitter:
    """Return a splitter that keeps each key whole if enough rows share theirs, or else a random one.

    Of several key columns, the one with the most values decides, since the rows of a customer resemble each
    other more than those of a branch. A key that a feature reads is meant to be learned, and does not
    count.
    """
    hashes = _hash_keys(spec, table)
    distinct = {column: keys.n_unique() for column, keys in hashes.items()}
    finest = max(distinct, key=distinct.__getitem__, default=None)
    if finest is None or not _LEAST_KEYS <= distinct[finest] <= (1 - _REPEATS) * len(hashes[finest]):
        return Splitter()
    return choose_splitter(spec, finest, None, gaps=True)


def _hash_keys(spec: Spec, table: Table) -> dict[str, pl.Series]:
    """Return a hash of each key that is not missing, for each key column that the whole main table has.

    A table whose related rows are nested in it needs no key column.
    """
    keys = dict.fromkeys(key for related in spec.related.values() for key in related.to_link().keys)
    learned = {
        name for feature in spec.features.values() if feature.weight for name in feature.column_names()
    }
    columns = tuple(key for key in keys if key not in learned)
    if not columns:
        return {}
    reader, pieces = make_column_reader(spec, table), {column: list[pl.Series]() for column in columns}
    for batch in table.batches(
        ColumnRequest((spec.target,), optional=columns, target=spec.target), "Splitting"
    ):
        pieces = {column: hashes for column, hashes in pieces.items() if column in batch.columns}
        for column, hashes in pieces.items():
            hashes.append(as_text(read_keys(reader, column, batch)).drop_nulls().hash())
    return {column: pl.concat(hashes) for column, hashes in pieces.items() if hashes}
