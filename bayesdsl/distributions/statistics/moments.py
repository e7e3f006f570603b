"""Sufficient statistics of numeric columns, by label.

`Moments` has the mean, variance and range of one column. `Comoments` adds the covariances of several, and
`Sums` adds the sums of any functions of one. A `MomentBlock` has the `Moments` of many columns in one set of
arrays, so that a wide table does not pay Python's fixed cost for each column.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl._utils.double_double import DoubleDouble
from bayesdsl._utils.parallel import map_on_idle_cores
from bayesdsl.columns.base import WrittenAs, combine_written_as
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions.statistics.base import (
    Observed,
    Rows,
    Shelf,
    check_stored_floats,
    restore_written_as,
)
from bayesdsl.distributions.statistics.precise_moments import PreciseMoments, count_residuals
from bayesdsl.distributions.statistics.subtraction import (
    NotCountedError,
    Remaining,
    Subtractable,
    refuse_where,
    subtract_counts,
)

# The share of a sum that its last few digits make up.
_LAST_DIGITS = 1e-15
# Columns are counted in blocks of about so many numbers, which stay in the cache, and a thread takes so many.
_BLOCK_NUMBERS, _THREAD_NUMBERS = 1 << 19, 1 << 21
# With so many numbers for each label, a loop over the labels is quicker than repeating a value for each row.
_MIN_NUMBERS_PER_LABEL = 1 << 13


class _PreciselyChanged(Subtractable):
    """Moments that are added, subtracted and scaled as `PreciseMoments`."""

    weight: Floats

    @abstractmethod
    def _to_precise(self) -> PreciseMoments:
        """Return these moments together with their residuals."""

    @abstractmethod
    def _with_numbers(self, precise: PreciseMoments) -> Self:
        """Return this statistic with other moments."""

    @classmethod
    def total_reversibly(cls, parts: Sequence[tuple[Self, Ints]], groups: int) -> Self:
        # The plain total has all but the last digits, such as what the columns hold and how many there are.
        plain = cls.total(parts, groups)
        precise = [part._to_precise().renumber(codes, groups) for part, codes in parts if part.weight.any()]
        return plain._with_numbers(reduce(PreciseMoments.add, precise)) if precise else plain

    def scale(self, factor: float) -> Self:
        return self._with_numbers(self._to_precise().scale(factor))

    def drop_faded(self, floor: float) -> Self:
        return self._with_numbers(self._to_precise().clear(self.weight < floor))


@dataclass(frozen=True)
class Moments(_PreciselyChanged):
    """The weight, mean, squared deviations and range of one numeric column. Each array is by label.

    A label without values has a weight, mean and m2 of 0, and the range (inf, -inf).

    Attributes:
        weight: The total weight of the rows that had a value.
        mean: The weighted mean.
        m2: Σ weight × (x - mean)² over the rows. Dividing it by `weight` gives the variance.
        low: The least value.
        high: The greatest value.
        written_as: Whether the column held "numbers", "dates" or "times", or None if that is not known.
        residuals: The digits that these floats lost in updates, which `forget` needs. None before any update.

    Example:
        >>> import bayesdsl.extend as extend
        >>> import numpy as np
        >>> values = extend.Measured(np.array([1.0, 3.0, 8.0, np.nan]))
        >>> moments = extend.Moments.of(values, extend.Rows(np.array([0, 0, 1, 1]), groups=2))
        >>> moments.mean.tolist(), moments.m2.tolist(), moments.span()
        ([2.0, 8.0], [2.0, 0.0], (1.0, 8.0))
    """

    kind = "moments"

    weight: Floats
    mean: Floats
    m2: Floats
    low: Floats
    high: Floats
    written_as: WrittenAs | None = None
    residuals: Floats | None = None

    @classmethod
    def of(cls, values: Measured, rows: Rows) -> Moments:
        """Compute the moments of one batch, skipping missing values.

        Args:
            values: The number in each row.
            rows: The label code and the weight of each row.

        Returns:
            The moments of each label.
        """
        weight, mean, m2, low, high = _count_sorted(values.numbers.take(rows.order), rows)
        return cls(weight, mean, m2, low, high, values.written_as if weight.any() else None)

    @classmethod
    def total(cls, parts: Sequence[tuple[Moments, Ints]], groups: int) -> Moments:
        # This is the pairwise update of Chan, Golub and LeVeque, for any number of parts at once:
        #     mean = Σ weightᵢ × meanᵢ / Σ weightᵢ,    m2 = Σ (m2ᵢ + weightᵢ × (meanᵢ - mean)²).
        # Means are measured from one part's mean, the origin, so that large numbers keep their digits.
        label = np.concatenate([codes for _, codes in parts])
        stacked = np.concatenate(
            [(part.weight, part.mean, part.m2, part.low, part.high) for part, _ in parts], axis=1
        )
        kept = (label >= 0) & (stacked[0] > 0)
        label, (part_weight, mean, m2, lows, highs) = label[kept], stacked[:, kept]
        low, high, origin = np.full(groups, np.inf), np.full(groups, -np.inf), np.zeros(groups)
        np.minimum.at(low, label, lows)
        np.maximum.at(high, label, highs)
        origin[label] = mean

        def sum_by_label(amounts: Floats) -> Floats:
            return np.bincount(label, amounts, groups).astype(np.float64, copy=False)

        weight, distance = sum_by_label(part_weight), mean - origin[label]
        offset = sum_by_label(part_weight / weight[label] * distance)
        m2 = sum_by_label(m2 + part_weight * (distance - offset[label]) ** 2)
        return cls(
            weight, origin + offset, m2, low, high, combine_written_as(part.written_as for part, _ in parts)
        )

    def subtract(self, other: Moments, remaining: Remaining) -> Moments:
        return self._with_numbers(self._to_precise().subtract(other._to_precise(), remaining))

    def _to_precise(self) -> PreciseMoments:
        mean, low, high = self.mean[:, None], self.low[:, None], self.high[:, None]
        return PreciseMoments.of(self.weight, mean, self.m2[:, None, None], low, high, self.residuals)

    def _with_numbers(self, precise: PreciseMoments) -> Moments:
        numbers = (
            precise.weight.value,
            precise.mean.value,
            precise.products.value,
            precise.low,
            precise.high,
        )
        weight, mean, m2, low, high = (array.ravel() for array in numbers)
        written_as = self.written_as if weight.any() else None
        return type(self)(weight, mean, m2, low, high, written_as, precise.pack_residuals())

    @property
    def size(self) -> int:
        return len(self.weight)

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        numbers = {
            "weight": self.weight,
            "mean": self.mean,
            "m2": self.m2,
            "low": self.low,
            "high": self.high,
        }
        # JSON has no infinity, so a label without values is stored with zeros for its range.
        lists = {key: np.where(self.weight > 0, values, 0.0).tolist() for key, values in numbers.items()}
        if self.residuals is not None:
            lists["residuals"] = self.residuals.ravel().tolist()
        return {**lists, "written_as": self.written_as}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Moments:
        weight, m2 = (check_stored_floats(stored[key], labels) for key in ("weight", "m2"))
        mean, low, high = (
            check_stored_floats(stored[key], labels, -np.inf) for key in ("mean", "low", "high")
        )
        low, high = np.where(weight > 0, low, np.inf), np.where(weight > 0, high, -np.inf)
        written_as = restore_written_as(stored.get("written_as", stored.get("dates")))
        return cls(
            weight, mean, m2, low, high, written_as, _restore_residuals(stored.get("residuals"), labels, 1)
        )

    def get_moments(self) -> Moments:
        return self

    def observed(self) -> Observed:
        """Say what training saw of the column, as a `Density` needs it.

        Returns:
            The weight of each label's values, and the range over all labels.
        """
        return Observed(self.weight, self.span(), self.written_as)

    def pooled(self) -> tuple[float, float]:
        """Compute the mean and the variance of all labels together.

        Returns:
            The weighted mean and the population variance, which are both 0 if there were no values.
        """
        mean, variance = _pool(self.weight[None], self.mean[None], self.m2[None])
        return mean.item(), variance.item()

    def span(self) -> tuple[float, float] | None:
        """Find the range of the values over all labels.

        Returns:
            The least and the greatest value, or None if there were no values.
        """
        low, high = float(self.low.min()), float(self.high.max())
        return (low, high) if low <= high else None


class MomentBlock(NamedTuple):
    """The arrays of several columns' `Moments`, each by column and label."""

    weight: Floats
    mean: Floats
    m2: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, columns: Sequence[Floats], rows: Rows) -> MomentBlock:
        """Compute the moments of a batch's columns, skipping missing values. Many are shared by threads."""
        height = max(1, len(rows.label))
        width, share = max(1, _BLOCK_NUMBERS // height), max(1, _THREAD_NUMBERS // height)

        def count_share(start: int) -> list[tuple[Floats, ...]]:
            part, blocks = columns[start : start + share], []
            buffer = np.empty((min(width, len(part)), len(rows.order)))
            for first in range(0, len(part), width):
                x = buffer[: len(part) - first]
                for column, by_label in zip(part[first : first + width], x, strict=True):
                    # In its default mode, NumPy would fill a copy of `out`.
                    column.take(rows.order, out=by_label, mode="wrap")
                blocks.append(_count_sorted(x, rows))
            return blocks

        shares = map_on_idle_cores(count_share, range(0, len(columns), share))
        return cls(*np.concatenate([block for blocks in shares for block in blocks], axis=1))

    @classmethod
    def stack(cls, columns: Sequence[Moments]) -> MomentBlock:
        """Gather the moments of columns that have the same labels, without their residuals."""
        arrays = np.array([(each.weight, each.mean, each.m2, each.low, each.high) for each in columns])
        return cls(*arrays.transpose(1, 0, 2))

    @classmethod
    def total(cls, parts: Sequence[tuple[MomentBlock, Ints]], groups: int) -> MomentBlock:
        """Do `Moments.total` for every column at once, by giving each pair of a column and a label a code."""
        width = len(parts[0][0].weight)
        first_code = groups * np.arange(width)[:, None]
        flattened = []
        for (weight, mean, m2, low, high), codes in parts:
            moments = Moments(weight.ravel(), mean.ravel(), m2.ravel(), low.ravel(), high.ravel())
            flattened.append((moments, np.where(codes < 0, -1, first_code + codes).ravel()))
        total = cls.stack([Moments.total(flattened, width * groups)])
        return cls(*(array.reshape(width, groups) for array in total))

    def split(self, kinds: Iterable[WrittenAs | None]) -> list[Moments]:
        """Return the `Moments` of each column, given what its numbers stand for."""
        return list(map(Moments, *self, kinds))

    def pooled(self) -> tuple[Floats, Floats]:
        """Return each column's mean and population variance over all labels, or zeros if it had no values."""
        return _pool(self.weight, self.mean, self.m2)

    def spans(self) -> list[tuple[float, float] | None]:
        """Return each column's least and greatest value over all labels, or None if it had no values."""
        ends = zip(self.low.min(axis=1).tolist(), self.high.max(axis=1).tolist(), strict=True)
        return [(low, high) if low <= high else None for low, high in ends]


def _count_sorted(x: Floats, rows: Rows) -> tuple[Floats, ...]:
    """Return the weight, mean, m2, low and high of each label, for one column or for each of a few.

    The last axis of `x` has the rows in their `order`, and `x` is overwritten.
    """
    starts, shape = rows.starts, (*x.shape[:-1], rows.groups)
    if x.ndim > 1:
        starts = (starts + x.shape[1] * np.arange(len(x))[:, None]).ravel()

    def reduce_by_label(function: np.ufunc, numbers: Floats) -> Floats:
        # NumPy would keep the interpreter lock while it reduced the rows of a matrix.
        reduced: Floats = function.reduceat(numbers.ravel(), starts)
        return reduced.reshape(shape)

    # The first pass finds the mean and the second the squared deviations. The first measures from each
    # label's least value, so that large numbers such as timestamps keep their digits.
    row_weight = None if rows.weight is None else np.broadcast_to(rows.weight.take(rows.order), x.shape)
    low, high = reduce_by_label(np.minimum, x), reduce_by_label(np.maximum, x)
    origin = low
    if np.isnan(low).any():
        low, high = reduce_by_label(np.fmin, x), reduce_by_label(np.fmax, x)
        is_empty, missing = np.isnan(low), np.isnan(x)
        origin = np.where(is_empty, 0.0, low)
        low[is_empty], high[is_empty] = np.inf, -np.inf
        row_weight = np.where(missing, 0.0, 1.0 if row_weight is None else row_weight)
        x[missing] = 0.0
    _subtract_by_label(x, origin, rows)
    if row_weight is None:
        weight = np.zeros(shape) + rows.sizes
        offset = reduce_by_label(np.add, x) / weight
    else:
        weight = reduce_by_label(np.add, row_weight)
        offset = reduce_by_label(np.add, x * row_weight) / np.where(weight > 0, weight, 1)
    _subtract_by_label(x, offset, rows)
    x *= x
    m2 = reduce_by_label(np.add, x if row_weight is None else x * row_weight)
    return weight, origin + offset, m2, low, high


def _subtract_by_label(x: Floats, amounts: Floats, rows: Rows) -> None:
    """Subtract each label's amount from its rows, which lie in their `order` along the last axis of `x`."""
    if x.size <= _MIN_NUMBERS_PER_LABEL * rows.groups:
        x -= amounts.repeat(rows.sizes, axis=-1)
        return
    for label, (start, size) in enumerate(zip(rows.starts.tolist(), rows.sizes.tolist(), strict=True)):
        x[..., start : start + size] -= amounts[..., label, None]


def _pool(weight: Floats, mean: Floats, m2: Floats) -> tuple[Floats, Floats]:
    """Return each column's mean and population variance, from moments by column and label."""
    # Means are measured from that of the heaviest label, so that large numbers keep their digits.
    total, origin = weight.sum(axis=1), mean[np.arange(len(mean)), weight.argmax(axis=1)]
    total[total == 0] = 1.0
    share, distance = weight / total[:, None], mean - origin[:, None]
    offset = np.vecdot(share, distance)
    return origin + offset, m2.sum(axis=1) / total + np.vecdot(share, (distance - offset[:, None]) ** 2)


@dataclass(frozen=True)
class Comoments(_PreciselyChanged):
    """The means and covariances of several numeric columns, over the rows that have all of them.

    Attributes:
        weight: For each label, the weight of its complete rows.
        mean: The means, of shape (labels, columns). `low` and `high`, the ranges, have that shape too.
        products: Σ weight × (x - mean)(x - mean)ᵀ over the rows, of shape (labels, columns, columns).
        incomplete_weight: For each label, the weight of the rows that were left out for having only some of
            the values.
        kinds: For each column, whether it held "numbers", "dates" or "times", or None if that is not known.
        residuals: The digits that these floats lost in updates, which `forget` needs. None before any update.

    The statistic of arrays that were all missing has no columns, and adds to one of any width.
    """

    kind = "comoments"

    weight: Floats
    mean: Floats
    low: Floats
    high: Floats
    products: Floats
    incomplete_weight: Floats
    kinds: tuple[WrittenAs | None, ...]
    residuals: Floats | None = None

    @classmethod
    def of(cls, x: Floats, kinds: Sequence[WrittenAs | None], rows: Rows) -> Comoments:
        """Compute the statistic of one batch, given its numbers by row and column, and each column's kind."""
        width, gaps = x.shape[1], np.isnan(x).sum(axis=1)
        row_weight = np.ones(len(x)) if rows.weight is None else rows.weight
        is_complete = (gaps == 0) & (width > 0)
        result = cls._create_empty(rows.groups, tuple(kinds) if is_complete.any() else (None,) * width)
        result.incomplete_weight[:] = np.bincount(
            rows.label, row_weight * ((gaps > 0) & (gaps < width)), rows.groups
        )
        for label, label_rows in enumerate(np.split(rows.order, rows.starts[1:]) if rows.groups else []):
            if not len(complete := label_rows[is_complete[label_rows]]):
                continue
            deviations, weight = x[complete], row_weight[complete]
            result.low[label], result.high[label] = deviations.min(axis=0), deviations.max(axis=0)
            # As in `Moments`, numbers are measured from the least, so that large ones keep their digits.
            deviations -= result.low[label]
            result.weight[label] = weight.sum()
            offset = weight @ deviations / result.weight[label]
            result.mean[label] = result.low[label] + offset
            deviations -= offset
            if rows.weight is not None:
                deviations *= np.sqrt(weight)[:, None]
            np.matmul(deviations.T, deviations, out=result.products[label])
        return result

    @classmethod
    def _create_empty(cls, groups: int, kinds: tuple[WrittenAs | None, ...]) -> Comoments:
        """Return the statistic of no rows, whose arrays the caller fills in."""
        shape = (groups, len(kinds))
        low, high = np.full(shape, np.inf), np.full(shape, -np.inf)
        products = np.zeros((*shape, len(kinds)))
        return cls(np.zeros(groups), np.zeros(shape), low, high, products, np.zeros(groups), kinds)

    @classmethod
    def total(cls, parts: Sequence[tuple[Comoments, Ints]], groups: int) -> Comoments:
        """Add statistics up, as products = Σ (productsᵢ + weightᵢ × (meanᵢ - mean)(meanᵢ - mean)ᵀ)."""
        by_column = zip(*(part.kinds for part, _ in parts if part.width), strict=True)
        result = cls._create_empty(groups, tuple(map(combine_written_as, by_column)))
        members: dict[int, list[tuple[Comoments, int]]] = defaultdict(list)
        for part, codes in parts:
            np.add.at(result.incomplete_weight, codes[codes >= 0], part.incomplete_weight[codes >= 0])
            for label in np.flatnonzero((codes >= 0) & (part.weight > 0)).tolist():
                members[codes[label]].append((part, label))
        for code, group in members.items():
            weight = np.array([part.weight[label] for part, label in group])
            mean = np.array([part.mean[label] for part, label in group])
            result.weight[code] = weight.sum()
            result.low[code] = np.min([part.low[label] for part, label in group], axis=0)
            result.high[code] = np.max([part.high[label] for part, label in group], axis=0)
            # Means are measured from one part's mean, so that large numbers keep their digits.
            distance = mean - mean[-1]
            offset = weight / weight.sum() @ distance
            result.mean[code] = mean[-1] + offset
            between = (distance - offset) * np.sqrt(weight)[:, None]
            np.matmul(between.T, between, out=result.products[code])
            for part, label in group:
                result.products[code] += part.products[label]
        return result

    def subtract(self, other: Comoments, remaining: Remaining) -> Comoments:
        if not other.width:
            other = self._create_empty(len(self.weight), self.kinds)
        if self.width != other.width:
            raise NotCountedError(int(other.weight.argmax()), "their arrays have another length")
        incomplete = subtract_counts(self.incomplete_weight, other.incomplete_weight)
        refuse_where(incomplete < -remaining.faded, "they have more missing values than were counted")
        left = self._with_numbers(self._to_precise().subtract(other._to_precise(), remaining))
        return replace(left, incomplete_weight=np.maximum(incomplete, 0.0))

    def scale(self, factor: float) -> Comoments:
        return replace(super().scale(factor), incomplete_weight=self.incomplete_weight * factor)

    def _to_precise(self) -> PreciseMoments:
        return PreciseMoments.of(self.weight, self.mean, self.products, self.low, self.high, self.residuals)

    def _with_numbers(self, precise: PreciseMoments) -> Comoments:
        return replace(
            self,
            weight=precise.weight.value,
            mean=precise.mean.value,
            low=precise.low,
            high=precise.high,
            products=precise.products.value,
            residuals=precise.pack_residuals(),
        )

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.kinds)

    @cached_property
    def columns(self) -> tuple[Moments, ...]:
        """The `Moments` of each column."""
        m2 = np.einsum("kii->ki", self.products)
        by_column = zip(self.mean.T, m2.T, self.low.T, self.high.T, self.kinds, strict=True)
        return tuple(Moments(self.weight, *numbers) for numbers in by_column)

    def pooled(self) -> tuple[Floats, Floats]:
        """Return each column's mean and population variance over all labels, or zeros without any rows."""
        if not (total := self.weight.sum()):
            return np.zeros(self.width), np.zeros(self.width)
        share, origin = self.weight / total, self.mean[self.weight.argmax()]
        distance = self.mean - origin
        offset = share @ distance
        return origin + offset, np.einsum("kii->i", self.products) / total + share @ (distance - offset) ** 2

    def observed(self) -> list[Observed]:
        """Return what training saw of each column."""
        spans = zip(self.low.min(axis=0).tolist(), self.high.max(axis=0).tolist(), self.kinds, strict=True)
        return [
            Observed(self.weight, (low, high) if low <= high else None, kind) for low, high, kind in spans
        ]

    @property
    def size(self) -> int:
        return self.products.size

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        stored = {
            "columns": [column.stored(shelf) for column in self.columns],
            "products": shelf.put("products", product=self.products.ravel()),
            "partial": self.incomplete_weight.tolist(),
        }
        if self.residuals is not None:
            stored["residuals"] = shelf.put("residuals", residual=self.residuals.ravel())
        return stored

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Comoments:
        columns = tuple(Moments.restored(column, labels, shelf) for column in stored["columns"])
        products = check_stored_floats(
            shelf.get(stored["products"])["product"], labels * len(columns) ** 2, -np.inf
        )
        result = cls._create_empty(labels, tuple(column.written_as for column in columns))
        result.incomplete_weight[:] = check_stored_floats(stored["partial"], labels)
        for index, column in enumerate(columns):
            result.weight[:], result.mean[:, index] = column.weight, column.mean
            result.low[:, index], result.high[:, index] = column.low, column.high
        residuals = shelf.get(stored["residuals"])["residual"] if "residuals" in stored else None
        return replace(
            result,
            products=products.reshape(result.products.shape),
            residuals=_restore_residuals(residuals, labels, len(columns)),
        )


def _restore_residuals(stored: Any, labels: int, columns: int) -> Floats | None:
    """Return stored residuals with a row for each label, or None if none were stored."""
    if stored is None:
        return None
    width = count_residuals(columns)
    return check_stored_floats(stored, labels * width, -np.inf).reshape(labels, width)


@dataclass(frozen=True)
class Sums(Subtractable):
    """Weighted sums of functions of one numeric column, by label. `statistic["name"]` gives one sum.

    Attributes:
        moments: The weight, mean, squared deviations and range of the column itself.
        sums: For each function's name, an array with its weighted sum for each label.
        residuals: The digits that those sums lost in updates, which `forget` needs.

    Example:
        >>> import bayesdsl.extend as extend
        >>> import numpy as np
        >>> values = extend.Measured(np.array([-1.0, 3.0, -8.0]))
        >>> rows = extend.Rows(np.array([0, 0, 1]), groups=2)
        >>> statistic = extend.Sums.of(values, rows, size=np.abs(values.numbers))
        >>> (statistic["size"] / statistic.count).tolist()
        [2.0, 8.0]
    """

    kind = "sums"

    moments: Moments
    sums: Mapping[str, Floats]
    residuals: Mapping[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, values: Measured, rows: Rows, **functions: Floats) -> Sums:
        """Add up functions of the values in one batch, skipping the rows whose value is missing.

        Args:
            values: The number in each row.
            rows: The label code and the weight of each row.
            **functions: For each sum's name, an array with the function's result in every row.

        Returns:
            The weighted sums of each label.
        """
        present = ~values.missing()
        label = rows.label[present]
        weight = 1.0 if rows.weight is None else rows.weight[present]
        sums = {
            name: np.bincount(label, weight * numbers[present], rows.groups).astype(np.float64)
            for name, numbers in functions.items()
        }
        return cls(Moments.of(values, rows), sums)

    @classmethod
    def total(cls, parts: Sequence[tuple[Sums, Ints]], groups: int) -> Sums:
        label = np.concatenate([codes for _, codes in parts])
        kept = label >= 0
        sums = {}
        for name in parts[0][0].sums:
            amounts = np.concatenate([part.sums[name] for part, _ in parts])
            sums[name] = np.bincount(label[kept], amounts[kept], groups).astype(np.float64)
        return cls(Moments.total([(part.moments, codes) for part, codes in parts], groups), sums)

    @classmethod
    def total_reversibly(cls, parts: Sequence[tuple[Sums, Ints]], groups: int) -> Sums:
        sums = {
            name: reduce(add, (part._get_precise(name).move_rows(codes, groups) for part, codes in parts))
            for name in parts[0][0].sums
        }
        moments = Moments.total_reversibly([(part.moments, codes) for part, codes in parts], groups)
        return parts[0][0]._with_numbers(moments, sums)

    def subtract(self, other: Sums, remaining: Remaining) -> Sums:
        sums = {}
        for name, before in self.sums.items():
            left = self._get_precise(name) - other._get_precise(name)
            # Rounding alone must not turn a sum of squares or sizes negative.
            sums[name] = left.replace_where((left.value < 0) & (left.value > -_LAST_DIGITS * before), 0.0)
        return self._with_numbers(self.moments.subtract(other.moments, remaining), sums)

    def scale(self, factor: float) -> Sums:
        multiplier = DoubleDouble.of(np.array([factor], np.float64))
        sums = {name: self._get_precise(name) * multiplier for name in self.sums}
        return self._with_numbers(self.moments.scale(factor), sums)

    def drop_faded(self, floor: float) -> Sums:
        sums = {name: self._get_precise(name) for name in self.sums}
        return self._with_numbers(self.moments.drop_faded(floor), sums)

    def _get_precise(self, name: str) -> DoubleDouble:
        """Return one of the sums together with its residuals."""
        return DoubleDouble(self.sums[name], self.residuals.get(name, np.zeros(self.moments.size)))

    def _with_numbers(self, moments: Moments, sums: Mapping[str, DoubleDouble]) -> Sums:
        """Return this statistic with other numbers, and with sums of 0 for a label without values."""
        cleared = {name: amounts.replace_where(moments.weight == 0, 0.0) for name, amounts in sums.items()}
        return replace(
            self,
            moments=moments,
            sums={name: amounts.value for name, amounts in cleared.items()},
            residuals={name: amounts.residual for name, amounts in cleared.items()},
        )

    def __getitem__(self, name: str) -> Floats:
        return self.sums[name]

    @property
    def count(self) -> Floats:
        """For each label, the total weight of the rows that had a value."""
        return self.moments.weight

    def get_moments(self) -> Moments:
        return self.moments

    def observed(self) -> Observed:
        """Say what training saw of the column, as a `Density` needs it.

        Returns:
            The weight of each label's values, and the range over all labels.
        """
        return self.moments.observed()

    @property
    def size(self) -> int:
        return self.moments.size * (1 + len(self.sums))

    @property
    def written_as(self) -> WrittenAs | None:
        return self.moments.written_as

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        sums = {name: amounts.tolist() for name, amounts in self.sums.items()}
        residuals = {name: amounts.tolist() for name, amounts in self.residuals.items()}
        return {"moments": self.moments.stored(shelf), "sums": sums, "residuals": residuals}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Sums:
        sums, residuals = (
            {name: check_stored_floats(amounts, labels, -np.inf) for name, amounts in by_name.items()}
            for by_name in (stored["sums"], stored.get("residuals", {}))
        )
        return cls(Moments.restored(stored["moments"], labels, shelf), sums, residuals)
