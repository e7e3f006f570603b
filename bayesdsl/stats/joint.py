"""How often each combination of several columns' items occurs with each label, kept sparse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints, factorize, number_keys
from bayesdsl.inputs.spelling import copied
from bayesdsl.inputs.values import WrittenAs, combine_written_as
from bayesdsl.stats.statistic import Statistic
from bayesdsl.stats.storing import Shelf, checked_amounts, checked_codes, require_sound, restored_kind

# Keys are renumbered before they could pass this, and so never overflow.
_KEYS = 1 << 62


class Itemised(NamedTuple):
    """Entry i is the item `items[code[i]]`. `written_as` is set if the items are bins of numbers."""

    code: Ints
    items: pl.Series
    written_as: WrittenAs | None = None


@dataclass(frozen=True)
class Joint(Statistic):
    """One cell for each combination of items and label that occurs."""

    kind = "joint"

    columns: tuple[Itemised, ...]
    label: Ints
    count: Floats

    @classmethod
    def added(cls, columns: Sequence[Itemised], label: Ints, groups: int, count: Floats | None) -> Joint:
        """Add up entries in which a combination may recur."""
        keys, size = label, groups
        for column in columns:
            if size * len(column.items) > _KEYS:
                keys, owners = number_keys(keys)
                size = len(owners)
            keys, size = keys * len(column.items) + column.code, size * len(column.items)
        cell, owners = number_keys(keys)
        sums = np.bincount(cell, count, len(owners)).astype(np.float64)
        return cls(tuple(_used(column, owners) for column in columns), label[owners], sums)

    @classmethod
    def total(cls, parts: Sequence[tuple[Joint, Ints]], groups: int) -> Joint:
        label = np.concatenate([codes[joint.label] for joint, codes in parts])
        kept, columns = label >= 0, []
        for own in zip(*(joint.columns for joint, _ in parts), strict=True):
            same, items = factorize(pl.concat([column.items for column in own], rechunk=True))
            starts = np.cumsum([0, *(len(column.items) for column in own)])
            code = np.concatenate([column.code + start for column, start in zip(own, starts, strict=False)])
            columns.append(
                Itemised(same[code[kept]], items, combine_written_as(column.written_as for column in own))
            )
        count = np.concatenate([joint.count for joint, _ in parts])
        return cls.added(columns, label[kept], groups, count[kept])

    @property
    def size(self) -> int:
        return len(self.count) * len(self.columns)

    def item_totals(self) -> Sequence[tuple[pl.Series, Floats]]:
        return [
            (column.items, np.bincount(column.code, self.count, len(column.items)).astype(np.float64))
            for column in self.columns
        ]

    def with_items(self, items: Sequence[pl.Series], groups: int) -> Joint:
        columns = [column._replace(items=names) for column, names in zip(self.columns, items, strict=True)]
        return self.total([(replace(self, columns=tuple(columns)), np.arange(groups))], groups)

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        codes = {f"item_{at}": column.code for at, column in enumerate(self.columns)}
        return {
            "cells": shelf.put("cells", **codes, label=self.label, count=self.count),
            "items": [shelf.put(f"items_{at}", item=column.items) for at, column in enumerate(self.columns)],
            "written_as": [column.written_as for column in self.columns],
        }

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Joint:
        cells, columns = shelf.get(stored["cells"]), []
        kinds = stored["written_as"] if "written_as" in stored else stored["dates"]
        for at, (path, kind) in enumerate(zip(stored["items"], kinds, strict=True)):
            items = shelf.get(path)["item"].alias("").rechunk()
            require_sound(items.dtype == pl.String and not items.has_nulls())
            columns.append(
                Itemised(checked_codes(cells[f"item_{at}"], len(items)), items, restored_kind(kind))
            )
        count = checked_amounts(cells["count"], len(cells))
        return cls(tuple(columns), checked_codes(cells["label"], labels), count)


def _used(column: Itemised, entries: Ints) -> Itemised:
    """Some entries of a column, with only the items that they have."""
    used, code = np.unique(column.code[entries], return_inverse=True)
    return Itemised(code, copied([column.items.gather(used)]), column.written_as)
