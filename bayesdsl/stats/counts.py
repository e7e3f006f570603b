"""How often each level or token occurs with each label, kept sparse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools, Floats, Ints, factorize, tally
from bayesdsl.inputs.spelling import copied
from bayesdsl.stats.statistic import Rows, Statistic
from bayesdsl.stats.storing import Shelf, checked_amounts, checked_codes, require_sound


@dataclass(frozen=True)
class Counts(Statistic):
    """One cell for each pair of item and label that occurs. Items are spelled as the data had them."""

    kind = "counts"

    items: pl.Series
    item: Ints
    label: Ints
    count: Floats
    # The counts before documents were scaled by length, where that makes them differ.
    unscaled: Floats | None = None
    # Where a row may hold any number of items: the weight of each label's rows that were not missing.
    # Format version 1 did not keep it.
    present: Floats | None = None

    @classmethod
    def of(cls, items: pl.Series, item: Ints, rows: Rows) -> Counts:
        """Count one item for each row."""
        return cls.added(items, item, rows.label, rows.groups, rows.weight)

    @classmethod
    def added(
        cls,
        items: pl.Series,
        item: Ints,
        label: Ints,
        groups: int,
        count: Floats | None,
        unscaled: Floats | None = None,
    ) -> Counts:
        """Add up entries in which a pair may recur."""
        keys = item * groups
        keys += label
        amounts = (count,) if unscaled is None else (count, unscaled)
        cells, sums = tally(keys, len(items) * groups, *amounts)
        item, label = np.divmod(cells, max(groups, 1))
        return cls(copied([items]), item, label, *sums)

    def with_gaps(self, missing: Bools, rows: Rows) -> Counts:
        weight = ~missing if rows.weight is None else rows.weight * ~missing
        return replace(self, present=np.bincount(rows.label, weight, rows.groups).astype(np.float64))

    @classmethod
    def total(cls, parts: Sequence[tuple[Counts, Ints]], groups: int) -> Counts:
        items = parts[0][0].items
        item = parts[0][0].item
        if len(parts) > 1:
            same, items = factorize(pl.concat([counts.items for counts, _ in parts], rechunk=True))
            offsets = np.cumsum([0, *(len(counts.items) for counts, _ in parts)])
            item = same[np.concatenate([c.item + at for (c, _), at in zip(parts, offsets, strict=False)])]
        label = np.concatenate([codes[counts.label] for counts, codes in parts])
        amounts = [np.concatenate([counts.count for counts, _ in parts])]
        if any(counts.unscaled is not None for counts, _ in parts):
            amounts.append(np.concatenate([counts.occurrences for counts, _ in parts]))
        if len(label) and label.min() < 0:
            kept = label >= 0
            item, label, amounts = item[kept], label[kept], [amount[kept] for amount in amounts]
        total = replace(cls.added(items, item, label, groups, *amounts), present=_present(parts, groups))
        return total.only(total.by_item(total.count) > 0)

    @property
    def size(self) -> int:
        return len(self.count)

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        cells = shelf.put("cells", item=self.item, label=self.label, count=self.count, unscaled=self.unscaled)
        gaps = {} if self.present is None else {"present": self.present.tolist()}
        return {"items": shelf.put("items", item=self.items), "cells": cells, **gaps}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Counts:
        cells, items = shelf.get(stored["cells"]), shelf.get(stored["items"])["item"].alias("").rechunk()
        require_sound(items.dtype == pl.String and not items.has_nulls())
        return cls(
            items,
            checked_codes(cells["item"], len(items)),
            checked_codes(cells["label"], labels),
            checked_amounts(cells["count"], len(cells)),
            checked_amounts(cells["unscaled"], len(cells)) if "unscaled" in cells.columns else None,
            checked_amounts(stored["present"], labels) if "present" in stored else None,
        )

    def item_totals(self) -> Sequence[tuple[pl.Series, Floats]]:
        return [(self.items, self.by_item(self.occurrences))]

    def with_items(self, items: Sequence[pl.Series], groups: int) -> Counts:
        same, distinct = factorize(items[0])
        renamed = self.added(distinct, same[self.item], self.label, groups, self.count, self.unscaled)
        return replace(renamed, present=self.present)

    @property
    def occurrences(self) -> Floats:
        """The weighted count of each cell, not scaled by document length."""
        return self.count if self.unscaled is None else self.unscaled

    def by_item(self, amounts: Floats) -> Floats:
        """Add an amount for each cell over the labels."""
        return np.bincount(self.item, amounts, len(self.items)).astype(np.float64, copy=False)

    def only(self, kept: Bools) -> Counts:
        """The counts of some of the items."""
        if kept.all():
            return self
        cells = kept[self.item]
        return Counts(
            self.items.filter(kept),
            (np.cumsum(kept) - 1)[self.item[cells]],
            self.label[cells],
            self.count[cells],
            None if self.unscaled is None else self.unscaled[cells],
            self.present,
        )

    def dense(self, rows: Ints, height: int, groups: int) -> Floats:
        """The counts as a table with a column for each label, item i being added to row `rows[i]`."""
        flat = np.bincount(rows[self.item] * groups + self.label, self.count, height * groups)
        return flat.astype(np.float64, copy=False).reshape(height, groups)


def _present(parts: Sequence[tuple[Counts, Ints]], groups: int) -> Floats | None:
    total = np.zeros(groups)
    for counts, codes in parts:
        if counts.present is None:
            return None
        total += np.bincount(codes[codes >= 0], counts.present[codes >= 0], groups)
    return total
