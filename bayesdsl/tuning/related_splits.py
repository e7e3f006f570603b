"""How `tune` holds rows out by default when a spec has related tables.

At random, a row would be judged beside its own key's neighbours in time, whose aggregates are nearly the
same. Later rows alone would also reward a model for learning the keys by heart, and other keys alone for
learning what each period was like. So a row is scored by a model that has seen neither its key nor its
period.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Ints
from bayesdsl.errors import quoted
from bayesdsl.evaluation.repeated_keys import choose_key_splitter
from bayesdsl.evaluation.splits import Split, Splitter, choose_splitter
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.sources import Table
from bayesdsl.io.table import Batch
from bayesdsl.spec.definition import Spec
from bayesdsl.tuning.inference.survey import MainRows

# A model is counted for each pair of a group and a period, so there are few of both. Each needs some rows.
_GROUPS, _PERIODS, _LEAST_BLOCK_ROWS = 3, 3, 10
# The first and the last period each have at least this share of the rows, however few a moment has.
_END_SHARE = 0.15


def choose_default_splitter(spec: Spec, table: Table, rows: MainRows) -> Splitter:
    """Hold out whole keys if keys repeat, later rows if there are several moments, or both."""
    by_group = choose_key_splitter(spec, table)
    seconds = np.zeros(0) if rows.as_of is None else rows.as_of[~np.isnan(rows.as_of)] / 1e6
    if not len(seconds):
        return by_group
    first, last = np.quantile(seconds, [_END_SHARE, 1 - _END_SHARE], method="nearest").tolist()
    if first == last:
        return by_group
    order = choose_splitter(spec, None, spec.as_of, gaps=True)
    by_order = _ClippedOrder(order.inputs, order=order, first=first, last=last)
    if not by_group.inputs:
        return by_order
    return _PanelSplitter(by_group.inputs + by_order.inputs, by_group=by_group, by_order=by_order)


@dataclass(frozen=True, kw_only=True)
class _ClippedOrder(Splitter):
    """Splits rows in memory by an `order`, in which moments beyond `first` or `last` count as those."""

    order: Splitter
    first: float
    last: float

    def keys(self, reader: BatchReader, batch: Batch) -> pl.Series:
        return self.order.keys(reader, batch).clip(self.first, self.last)

    def split_in_memory(self, keys: pl.Series, seed: int, max_folds: int) -> Split:
        return self.order.split_in_memory(keys, seed, max_folds)

    def can_split(self, keys: pl.Series) -> bool:
        return self.order.can_split(keys)


@dataclass(frozen=True, kw_only=True)
class _PanelSplitter(Splitter):
    """Splits rows in memory both `by_group` and `by_order`. A row's key is the pair of its keys for those."""

    by_group: Splitter
    by_order: Splitter

    def keys(self, reader: BatchReader, batch: Batch) -> pl.Series:
        pair = {"group": self.by_group.keys(reader, batch), "order": self.by_order.keys(reader, batch)}
        return pl.DataFrame(pair).to_struct()

    def split_in_memory(self, keys: pl.Series, seed: int, max_folds: int) -> Split:
        group, order = keys.struct.unnest()
        groups = self.by_group.split_in_memory(group, seed, _GROUPS)
        if self.by_order.can_split(order):
            key, moment = (quoted(source.column) for source in self.inputs)
            description = f"the last period of {moment}, scored from earlier rows with another {key}"
            split = _PanelSplit(groups, self.by_order.split_in_memory(order, seed, _PERIODS - 1), description)
            blocks = split.assign_blocks(np.zeros(len(keys), np.intp), keys)
            if np.bincount(blocks, minlength=split.blocks).min() >= _LEAST_BLOCK_ROWS:
                return split
        return _PanelSplit(groups, None, groups.method)

    def can_split(self, keys: pl.Series) -> bool:
        return self.by_group.can_split(keys.struct.field("group"))


@dataclass(frozen=True, eq=False)
class _PanelSplit(Split):
    """Block p × groups + g has the rows of period p and group g. The last period is tested.

    Where the rows are too few for `periods`, they are only split into `groups`.
    """

    groups: Split
    periods: Split | None
    description: str

    @property
    def blocks(self) -> int:
        return self.groups.blocks * (self.periods.blocks if self.periods else 1)

    @property
    def tested(self) -> range:
        return range(self.blocks - self.groups.blocks, self.blocks)

    @property
    def method(self) -> str:
        return self.description

    def assign_blocks(self, classes: Ints, keys: pl.Series, start: int = 0) -> Ints:
        group, order = keys.struct.unnest()
        period = self.periods.assign_blocks(classes, order) if self.periods else 0
        return period * self.groups.blocks + self.groups.assign_blocks(classes, group)

    def list_withheld(self, block: int) -> Collection[int]:
        return self.list_akin(block)

    def list_akin(self, block: int) -> Collection[int]:
        if self.periods is None:
            return (block,)
        period, group = divmod(block, width := self.groups.blocks)
        return [other for other in range(self.blocks) if other // width == period or other % width == group]
