"""Sparse counts by label: `Counts` of levels or tokens, and `JointCounts` counts of combinations of levels.

An *item* is a level or a token, and a *cell* is a pair of item and label that occurs. A saved model may keep
a pruned item only as a one-way hash. That hash is an item like any other, spelled `(hash 0123456789abcdef)`,
so its counts add up as usual.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints, StringIndex, factorize, factorize_keys, sum_by_key
from bayesdsl.columns.base import WrittenAs, combine_written_as
from bayesdsl.columns.spelling import concat_strings, to_string_series
from bayesdsl.distributions.statistics.base import (
    Rows,
    Shelf,
    check_stored_codes,
    check_stored_floats,
    require_consistent,
    restore_written_as,
)
from bayesdsl.distributions.statistics.subtraction import (
    Remaining,
    Subtractable,
    find_cells,
    refuse_where,
    subtract_cells,
    subtract_counts,
)
from bayesdsl.errors import quoted

# The one item under which a compact model keeps the counts of all the levels that a feature pruned.
POOLED_ITEM = "(pruned by min_count)"
_HASH_PATTERN = r"^\(hash [0-9a-f]{16}\)$"
# The keys of combinations are renumbered before they could pass this, and so never overflow.
_MAX_KEY = 1 << 62


@dataclass(frozen=True)
class Counts(Subtractable):
    """The weighted count of each pair of item and label that occurs, in coordinate form.

    Attributes:
        items: The distinct levels or tokens, spelled as the data had them.
        item: For each cell, its index into `items`.
        label: For each cell, its label code.
        count: For each cell, its weighted count.
        unscaled: For each cell, its count before documents were scaled by length, or None if they were not.
        present: For each label, the weight of its rows that were not missing. It is kept only where a row may
            hold any number of items, and is None in models of format version 1.
    """

    kind = "counts"

    items: pl.Series
    item: Ints
    label: Ints
    count: Floats
    unscaled: Floats | None = None
    present: Floats | None = None

    @classmethod
    def from_rows(cls, items: pl.Series, item: Ints, rows: Rows) -> Counts:
        """Count a batch in which each row has one item. `item` has each row's index into `items`."""
        return cls.from_entries(items, item, rows.label, rows.groups, rows.weight)

    @classmethod
    def from_entries(
        cls,
        items: pl.Series,
        item: Ints,
        label: Ints,
        groups: int,
        count: Floats | None,
        unscaled: Floats | None = None,
    ) -> Counts:
        """Add up entries, in which a pair of item and label may recur.

        The arrays have an element for each entry. A `count` of None means 1 for each.
        """
        keys = item * groups
        keys += label
        amounts = (count,) if unscaled is None else (count, unscaled)
        cells, sums = sum_by_key(keys, len(items) * groups, *amounts)
        item, label = np.divmod(cells, max(groups, 1))
        return cls(concat_strings([items]), item, label, *sums)

    def with_present_weight(self, missing: Bools, rows: Rows) -> Counts:
        """Return the counts with `present` set, given which rows of the batch are missing."""
        weight = ~missing if rows.weight is None else rows.weight * ~missing
        return replace(self, present=np.bincount(rows.label, weight, rows.groups).astype(np.float64))

    @classmethod
    def total(cls, parts: Sequence[tuple[Counts, Ints]], groups: int) -> Counts:
        items = parts[0][0].items
        item = parts[0][0].item
        if len(parts) > 1:
            merged_index, items = factorize(pl.concat([counts.items for counts, _ in parts], rechunk=True))
            offsets = np.cumsum([0, *(len(counts.items) for counts, _ in parts)])
            shifted = [counts.item + offset for (counts, _), offset in zip(parts, offsets, strict=False)]
            item = merged_index[np.concatenate(shifted)]
        label = np.concatenate([codes[counts.label] for counts, codes in parts])
        amounts = [np.concatenate([counts.count for counts, _ in parts])]
        if any(counts.unscaled is not None for counts, _ in parts):
            amounts.append(np.concatenate([counts.occurrences for counts, _ in parts]))
        if len(label) and label.min() < 0:
            kept = label >= 0
            item, label, amounts = item[kept], label[kept], [amount[kept] for amount in amounts]
        total = replace(
            cls.from_entries(items, item, label, groups, *amounts),
            present=_total_present_weight(parts, groups),
        )
        return total.select_items(total.sum_by_item(total.count) > 0)

    def subtract(self, other: Counts, remaining: Remaining) -> Counts:
        item = StringIndex(self.items).find(other.items)[other.item]
        position = find_cells([self.item, self.label], [item, other.label])

        def take_out(counted: Floats, removed: Floats) -> Floats:
            return subtract_cells(
                counted,
                position,
                removed,
                other.label,
                remaining,
                lambda at: _name(other.items, other.item[at]),
            )

        unscaled = None if self.unscaled is None else take_out(self.unscaled, other.occurrences)
        left = replace(self, count=take_out(self.count, other.count), unscaled=unscaled)
        left = left._select_cells((left.count > 0) & (left.occurrences > 0))
        has_rows = remaining.weight > 0
        if self.present is not None and other.present is not None:
            present = subtract_counts(self.present, other.present)
            refuse_where(present < -remaining.faded, "they have more values than were counted")
            remaining.refuse_excess(present)
            left, has_rows = replace(left, present=np.maximum(present, 0.0)), present > 0
        is_stranded = np.bincount(left.label, left.count > remaining.faded, len(has_rows)) * ~has_rows > 0
        refuse_where(is_stranded, "they are its last rows, and lack something that was counted")
        return left._select_cells(has_rows[left.label])

    def scale(self, factor: float) -> Counts:
        unscaled, present = (None if x is None else x * factor for x in (self.unscaled, self.present))
        return replace(self, count=self.count * factor, unscaled=unscaled, present=present)

    def drop_faded(self, floor: float) -> Counts:
        return self._select_cells(self.occurrences >= floor)

    def _select_cells(self, kept: Bools) -> Counts:
        """Return the counts of only those cells for which `kept` is true, and of the items that they have."""
        unscaled = None if self.unscaled is None else self.unscaled[kept]
        left = Counts(self.items, self.item[kept], self.label[kept], self.count[kept], unscaled, self.present)
        return left.select_items(np.bincount(left.item, minlength=len(left.items)) > 0)

    @property
    def size(self) -> int:
        return len(self.count)

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        cells = shelf.put("cells", item=self.item, label=self.label, count=self.count, unscaled=self.unscaled)
        present = {} if self.present is None else {"present": self.present.tolist()}
        return {"items": shelf.put("items", item=self.items), "cells": cells, **present}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Counts:
        cells, items = shelf.get(stored["cells"]), shelf.get(stored["items"])["item"].alias("").rechunk()
        require_consistent(items.dtype == pl.String and not items.has_nulls())
        return cls(
            items,
            check_stored_codes(cells["item"], len(items)),
            check_stored_codes(cells["label"], labels),
            check_stored_floats(cells["count"], len(cells)),
            check_stored_floats(cells["unscaled"], len(cells)) if "unscaled" in cells.columns else None,
            check_stored_floats(stored["present"], labels) if "present" in stored else None,
        )

    def item_totals(self) -> Sequence[tuple[pl.Series, Floats]]:
        return [(self.items, self.sum_by_item(self.occurrences))]

    def rename_items(self, items: Sequence[pl.Series], groups: int) -> Counts:
        merged_index, distinct = factorize(items[0])
        renamed = self.from_entries(
            distinct, merged_index[self.item], self.label, groups, self.count, self.unscaled
        )
        return replace(renamed, present=self.present)

    @property
    def occurrences(self) -> Floats:
        """The weighted count of each cell, not scaled by document length."""
        return self.count if self.unscaled is None else self.unscaled

    def sum_by_item(self, amounts: Floats) -> Floats:
        """Add up an array with a number for each cell, giving each item's total over the labels."""
        return np.bincount(self.item, amounts, len(self.items)).astype(np.float64, copy=False)

    def select_items(self, kept: Bools) -> Counts:
        """Return the counts of only those items for which `kept` is true."""
        if kept.all():
            return self
        kept_cells = kept[self.item]
        return Counts(
            self.items.filter(kept),
            (np.cumsum(kept) - 1)[self.item[kept_cells]],
            self.label[kept_cells],
            self.count[kept_cells],
            None if self.unscaled is None else self.unscaled[kept_cells],
            self.present,
        )

    def to_dense(self, rows: Ints, height: int, groups: int) -> Floats:
        """Return the counts as an array of shape (height, groups), adding item i to the row `rows[i]`."""
        flat = np.bincount(rows[self.item] * groups + self.label, self.count, height * groups)
        return flat.astype(np.float64, copy=False).reshape(height, groups)


def _name(items: pl.Series, index: int) -> str:
    """Name an item for a message."""
    item = items[int(index)]
    return "a rare value" if re.match(_HASH_PATTERN, item) else quoted(item) if item else "missing values"


def _total_present_weight(parts: Sequence[tuple[Counts, Ints]], groups: int) -> Floats | None:
    """Add up `present` under the new label codes, or return None if any part did not keep it."""
    total = np.zeros(groups)
    for counts, codes in parts:
        if counts.present is None:
            return None
        total += np.bincount(codes[codes >= 0], counts.present[codes >= 0], groups)
    return total


class ItemColumn(NamedTuple):
    """A dictionary-encoded column, whose entry i is the item `items[code[i]]`.

    `written_as` is set only if the items are bins of numbers.
    """

    code: Ints
    items: pl.Series
    written_as: WrittenAs | None = None


@dataclass(frozen=True)
class JointCounts(Subtractable):
    """The weighted count of each combination of items and label that occurs, for a feature with parents.

    Attributes:
        columns: For the feature and then each parent, the item that each cell has.
        label: For each cell, its label code.
        count: For each cell, its weighted count.
    """

    kind = "joint"

    columns: tuple[ItemColumn, ...]
    label: Ints
    count: Floats

    @classmethod
    def from_entries(
        cls, columns: Sequence[ItemColumn], label: Ints, groups: int, count: Floats | None
    ) -> JointCounts:
        """Add up entries, in which a combination may recur. A `count` of None means 1 for each entry."""
        # Each combination gets one integer key, with a digit in mixed radix for each column.
        keys, key_count = label, groups
        for column in columns:
            if key_count * len(column.items) > _MAX_KEY:
                keys, representatives = factorize_keys(keys)
                key_count = len(representatives)
            keys, key_count = keys * len(column.items) + column.code, key_count * len(column.items)
        cell, representatives = factorize_keys(keys)
        sums = np.bincount(cell, count, len(representatives)).astype(np.float64)
        return cls(
            tuple(_take_entries(column, representatives) for column in columns), label[representatives], sums
        )

    @classmethod
    def total(cls, parts: Sequence[tuple[JointCounts, Ints]], groups: int) -> JointCounts:
        label = np.concatenate([codes[joint.label] for joint, codes in parts])
        kept, columns = label >= 0, []
        for column_parts in zip(*(joint.columns for joint, _ in parts), strict=True):
            merged_index, items = factorize(
                pl.concat([column.items for column in column_parts], rechunk=True)
            )
            starts = np.cumsum([0, *(len(column.items) for column in column_parts)])
            code = np.concatenate(
                [column.code + start for column, start in zip(column_parts, starts, strict=False)]
            )
            columns.append(
                ItemColumn(
                    merged_index[code[kept]],
                    items,
                    combine_written_as(column.written_as for column in column_parts),
                )
            )
        count = np.concatenate([joint.count for joint, _ in parts])
        return cls.from_entries(columns, label[kept], groups, count[kept])

    def subtract(self, other: JointCounts, remaining: Remaining) -> JointCounts:
        wanted = [
            StringIndex(own.items).find(theirs.items)[theirs.code]
            for own, theirs in zip(self.columns, other.columns, strict=True)
        ]
        position = find_cells([*(column.code for column in self.columns), self.label], [*wanted, other.label])
        count = subtract_cells(
            self.count, position, other.count, other.label, remaining, lambda _: "one combination of values"
        )
        return replace(self, count=count)._select_cells(count > 0)

    def scale(self, factor: float) -> JointCounts:
        return replace(self, count=self.count * factor)

    def drop_faded(self, floor: float) -> JointCounts:
        return self._select_cells(self.count >= floor)

    def _select_cells(self, kept: Bools) -> JointCounts:
        """Return the counts of only those cells for which `kept` is true, and of the items that they have."""
        cells = np.flatnonzero(kept)
        columns = tuple(_take_entries(column, cells) for column in self.columns)
        return JointCounts(columns, self.label[cells], self.count[cells])

    @property
    def size(self) -> int:
        return len(self.count) * len(self.columns)

    def item_totals(self) -> Sequence[tuple[pl.Series, Floats]]:
        return [
            (column.items, np.bincount(column.code, self.count, len(column.items)).astype(np.float64))
            for column in self.columns
        ]

    def rename_items(self, items: Sequence[pl.Series], groups: int) -> JointCounts:
        columns = [column._replace(items=names) for column, names in zip(self.columns, items, strict=True)]
        return self.total([(replace(self, columns=tuple(columns)), np.arange(groups))], groups)

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        codes = {f"item_{index}": column.code for index, column in enumerate(self.columns)}
        return {
            "cells": shelf.put("cells", **codes, label=self.label, count=self.count),
            "items": [
                shelf.put(f"items_{index}", item=column.items) for index, column in enumerate(self.columns)
            ],
            "written_as": [column.written_as for column in self.columns],
        }

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> JointCounts:
        cells, columns = shelf.get(stored["cells"]), []
        written_as_by_column = stored["written_as"] if "written_as" in stored else stored["dates"]
        for index, (path, written_as) in enumerate(zip(stored["items"], written_as_by_column, strict=True)):
            items = shelf.get(path)["item"].alias("").rechunk()
            require_consistent(items.dtype == pl.String and not items.has_nulls())
            columns.append(
                ItemColumn(
                    check_stored_codes(cells[f"item_{index}"], len(items)),
                    items,
                    restore_written_as(written_as),
                )
            )
        count = check_stored_floats(cells["count"], len(cells))
        return cls(tuple(columns), check_stored_codes(cells["label"], labels), count)


def _take_entries(column: ItemColumn, entries: Ints) -> ItemColumn:
    """Return some entries of a column, dropping the items that none of them has."""
    used, code = np.unique(column.code[entries], return_inverse=True)
    return ItemColumn(code, concat_strings([column.items.gather(used)]), column.written_as)


def hash_keys(keys: pl.Series) -> pl.Series:
    """Return the hash of each key. Stored models depend on this function, so it must never change."""
    return to_string_series(
        f"(hash {blake2b(key.encode(), digest_size=8).hexdigest()})" for key in keys.to_list()
    )


def is_hash(items: pl.Series) -> Bools:
    """Tell which items are known only by their hash."""
    return items.str.contains(_HASH_PATTERN).to_numpy()


class HashingLexicon(StringIndex):
    """A Lexicon that also finds a string whose entry is known only by its hash."""

    @cached_property
    def _has_hashes(self) -> bool:
        return bool(is_hash(self._entries).any())

    def find(self, values: pl.Series) -> Ints:
        """Return each value's position, trying its hash if its spelling is not listed, or else -1."""
        found = super().find(values)
        if self._has_hashes and len(unknown := np.flatnonzero(found < 0)):
            codes, distinct = factorize(values.gather(unknown))
            found[unknown] = super().find(hash_keys(distinct))[codes]
        return found
