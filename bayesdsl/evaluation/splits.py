"""The ways to hold rows out: at random within classes, by whole groups, or by order.

A `Splitter` is one of those ways. It reads a key from each row, such as its group, and from the keys it
makes a `Split`, which assigns each row to a numbered block. Some blocks are tested, and those are the folds.
Each is scored by a model of all the blocks that are not withheld from it.
"""

from __future__ import annotations

import heapq
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints, StringIndex
from bayesdsl.columns.base import ColumnInput, Reading
from bayesdsl.columns.dates import are_dotted_months, convert_periods_to_dates
from bayesdsl.columns.levels import ClockLevelReading
from bayesdsl.columns.numbers import Numbers
from bayesdsl.columns.spelling import fold_case, normalize_spelling
from bayesdsl.columns.unreadable import UnreadableCause, UnreadableCells
from bayesdsl.errors import DataError, SpecError, counted, quoted
from bayesdsl.io.column_reader import TEXT_TYPES, BatchReader, get_scalar_column
from bayesdsl.io.table import Batch, InvalidValuesError, make_invalid_values_error
from bayesdsl.spec.definition import Spec, parse_derived_columns

DEFAULT_FOLDS = 5
# Past so many different values, neighbours are joined. That blurs the sizes of the blocks, not their order.
_ORDER_VALUES = 1 << 20

# Each call goes through the labelled rows again, and gives their keys in pieces.
Keys = Callable[[], Iterable[pl.Series]]


def choose_splitter(
    spec: Spec, group_by: str | None, order_by: str | None, *, gaps: bool = False
) -> Splitter:
    """Return the way to split that these options choose, which is at random if both are None.

    With `gaps`, the rows without a value are not refused. Each is a group, or they come first in the order.
    """
    if group_by is not None and order_by is not None:
        raise SpecError("choose one of group_by (--group-by) and order_by (--order-by)")
    if group_by is not None:
        return _ByGroup((make_column_input(spec, group_by, ClockLevelReading()),), "" if gaps else None)
    if order_by is not None:
        return _ByOrder((make_column_input(spec, order_by, Numbers()),), -np.inf if gaps else None)
    return Splitter()


@dataclass(frozen=True)
class Splitter:
    """A way to hold rows out. This base class splits at random within classes.

    Its subclasses split by a column, which is their one entry in `inputs`.
    """

    inputs: tuple[ColumnInput, ...] = ()

    def keys(self, reader: BatchReader, batch: Batch) -> pl.Series:
        """Return the key by which each row of a batch is split. A random split has only nulls."""
        return pl.Series(dtype=pl.Null).clear(len(batch))

    def split(self, keys: Keys, seed: int, folds: int | None, size: float | None = None) -> Split:
        """Return a split into `folds`, or with one test set of `size`: a share below 1, or a number of rows.

        With neither, it has `DEFAULT_FOLDS` folds, or fewer if the keys cannot make so many.
        """
        return _split_stratified(keys, seed, folds, size)

    def split_in_memory(self, keys: pl.Series, seed: int, max_folds: int) -> Split:
        """Return `max_folds` folds of rows that are in memory, or fewer if they cannot make so many."""
        return _split_stratified(lambda: [keys], seed, min(max_folds, len(keys)), None)

    def can_split(self, keys: pl.Series) -> bool:
        """Tell whether rows with these keys can be split in this way."""
        return True


@dataclass(frozen=True)
class _ByColumn(Splitter):
    """Splits by a column, which must have a value in every labelled row unless there is a key for a `gap`."""

    gap: str | float | None = None

    @property
    def column(self) -> str:
        return self.inputs[0].column

    @abstractmethod
    def _read_keys(self, reader: BatchReader, batch: Batch) -> pl.Series:
        """Return the key of each row, with null for a missing one."""

    def keys(self, reader: BatchReader, batch: Batch) -> pl.Series:
        keys = self._read_keys(reader, batch)
        if self.gap is not None:
            return keys.fill_null(self.gap)
        if keys.has_nulls():
            fault = UnreadableCells(
                keys.is_null().to_numpy(), "but the rows are split by it", "fill it in, or drop those rows"
            )
            raise make_invalid_values_error(batch.get_batch_for(self.inputs[0]), self.column, fault)
        return keys

    def can_split(self, keys: pl.Series) -> bool:
        return keys.n_unique() > 1


class _ByGroup(_ByColumn):
    """Keeps together the rows with the same value. Values match as levels do."""

    def _read_keys(self, reader: BatchReader, batch: Batch) -> pl.Series:
        keys = fold_case(read_spellings(self.inputs[0], reader, batch), reader.case_sensitive).replace(
            "", None
        )
        if self.gap is None or not keys.has_nulls():
            return keys
        # No value starts with a space.
        positions = f" {batch.part} " + pl.Series(np.asarray(batch.rows)).cast(pl.String)
        return keys.fill_null(positions)

    def split(self, keys: Keys, seed: int, folds: int | None, size: float | None = None) -> Split:
        return _split_by_group(self.column, keys, seed, folds, size)

    def split_in_memory(self, keys: pl.Series, seed: int, max_folds: int) -> Split:
        return self.split(lambda: [keys], seed, min(max_folds, keys.n_unique()))


class _ByOrder(_ByColumn):
    """Orders the rows by a column of numbers, dates or periods such as 2024-Q1."""

    def _read_keys(self, reader: BatchReader, batch: Batch) -> pl.Series:
        (wanted,) = self.inputs
        if wanted.derivation is None and (cells := get_scalar_column(batch, self.column)).dtype in TEXT_TYPES:
            text = cells.cast(pl.String).str.strip_chars()
            if are_dotted_months(text):
                fault = UnreadableCells(
                    text.is_not_null().to_numpy(),
                    "which may be a month or a decimal",
                    "write months as 2024-01",
                )
                raise make_invalid_values_error(batch, self.column, fault)
            batch = replace(batch, columns=batch.columns | {self.column: convert_periods_to_dates(text)})
        try:
            return pl.Series(reader.read(wanted, batch).as_numbers(), nan_to_null=True)
        except InvalidValuesError as error:
            if error.invalid.cause is not UnreadableCause.STRAY:
                raise
            advice = "rows are ordered by numbers or dates, or by months written as 2024-01"
            raise InvalidValuesError(replace(error.invalid, advice=advice)) from None

    def split(self, keys: Keys, seed: int, folds: int | None, size: float | None = None) -> Split:
        return _split_by_order(self.column, keys, seed, folds, size)

    def split_in_memory(self, keys: pl.Series, seed: int, max_folds: int) -> Split:
        return self.split(lambda: [keys], seed, min(max_folds, keys.n_unique() - 1))


class Split(ABC):
    """An assignment of rows to numbered blocks, which says which blocks are tested and which train each."""

    @property
    @abstractmethod
    def blocks(self) -> int:
        """The number of blocks."""

    @property
    @abstractmethod
    def tested(self) -> range:
        """The blocks that are scored."""

    @property
    @abstractmethod
    def method(self) -> str:
        """The split in words, for `Evaluation.method`."""

    @abstractmethod
    def assign_blocks(self, classes: Ints, keys: pl.Series, start: int = 0) -> Ints:
        """Return the block of each row, given its class and key. `start` rows came before these."""

    def list_withheld(self, block: int) -> Collection[int]:
        """Return the blocks that the model which scores this block may not learn from."""
        return (block,)

    def list_akin(self, block: int) -> Collection[int]:
        """Return the blocks that share a group or a period with this one, which is among them."""
        return (block,)

    def choose_tested(self, count: int) -> range:
        """Return the blocks to test if there is time for only `count` of them."""
        return self.tested[:count]


@dataclass(frozen=True)
class StratifiedSplit(Split):
    """A random split that keeps the classes' shares.

    It has either `folds` equal folds, or a `share` of the rows in the tested block 0 and the rest in block 1.
    """

    seed: int
    folds: int = 2
    share: float | None = None

    @property
    def blocks(self) -> int:
        return self.folds

    @property
    def tested(self) -> range:
        return range(self.folds if self.share is None else 1)

    @property
    def method(self) -> str:
        if self.share is None:
            return f"{self.folds} stratified folds, seed {self.seed}"
        return f"a stratified {self.share:.0%} split, seed {self.seed}"

    def assign_blocks(self, classes: Ints, keys: pl.Series, start: int = 0) -> Ints:
        """Shuffle the rows within each class, and then hand them to the blocks in turn."""
        shuffled = np.random.default_rng([self.seed, start]).permutation(len(classes))
        order = shuffled[np.argsort(classes[shuffled].astype(np.uint16), kind="stable")]
        turn, fold = start + np.arange(len(classes) + 1), np.empty(len(classes), np.intp)
        fold[order] = (
            turn[:-1] % self.folds if self.share is None else np.diff(np.floor(turn * self.share + 0.5)) == 0
        )
        return fold


@dataclass(frozen=True, eq=False)
class GroupSplit(Split):
    """A split that keeps each group whole. `block` has the block of each of the `groups`.

    If `folds` is 1, block 0 is tested and block 1 only trains.
    """

    groups: pl.Series
    block: Ints
    folds: int
    description: str

    @cached_property
    def _lexicon(self) -> StringIndex:
        return StringIndex(self.groups)

    @property
    def blocks(self) -> int:
        return max(2, self.folds)

    @property
    def tested(self) -> range:
        return range(self.folds)

    @property
    def method(self) -> str:
        return self.description

    def assign_blocks(self, classes: Ints, keys: pl.Series, start: int = 0) -> Ints:
        return self.block[self._lexicon.find(keys)]


@dataclass(frozen=True, eq=False)
class OrderedSplit(Split):
    """A split in which each block is scored by a model of the earlier ones, so the first only trains.

    Block i ends with the value `ends[i]`, and the last block has all later values.
    """

    ends: Floats
    description: str

    @property
    def blocks(self) -> int:
        return len(self.ends) + 1

    @property
    def tested(self) -> range:
        return range(1, self.blocks)

    @property
    def method(self) -> str:
        return self.description

    def assign_blocks(self, classes: Ints, keys: pl.Series, start: int = 0) -> Ints:
        return np.searchsorted(self.ends, keys.to_numpy())

    def list_withheld(self, block: int) -> Collection[int]:
        return range(block, self.blocks)

    def choose_tested(self, count: int) -> range:
        return self.tested[-count:]


def _split_stratified(keys: Keys, seed: int, folds: int | None, size: float | None) -> Split:
    """Return a stratified split. `folds` and `size` are as for `Splitter.split`."""
    if size is None:
        return StratifiedSplit(seed, folds or DEFAULT_FOLDS)
    return StratifiedSplit(seed, share=size if size < 1 else _to_share(size, sum(map(len, keys()))))


def _split_by_group(column: str, keys: Keys, seed: int, folds: int | None, size: float | None) -> Split:
    """Return a split that keeps each group whole.

    For folds, the largest group goes to the emptiest fold, and so on down, as in scikit-learn's GroupKFold.
    For a test `size`, groups are drawn at random until their rows come nearest to it.
    """
    groups, rows = _count_groups(column, keys())
    _refuse_too_few(column, len(groups), folds or 2, folds)
    block, kept = np.ones(len(groups), np.intp), f"each {quoted(column)} whole"
    if size is not None:
        order = np.random.default_rng(seed).permutation(len(groups))
        reached = np.cumsum(rows[order]) / rows.sum()
        last = int(np.abs(reached[:-1] - _to_share(size, rows.sum())).argmin())
        block[order[: last + 1]] = 0
        return GroupSplit(groups, block, 1, f"a split of {reached[last]:.0%} that keeps {kept}, seed {seed}")
    folds = folds or min(DEFAULT_FOLDS, len(groups))
    filled, sizes = [(0, fold) for fold in range(folds)], rows.tolist()
    for group in np.argsort(rows, kind="stable")[::-1].tolist():
        filled_rows, block[group] = filled[0]
        heapq.heapreplace(filled, (filled_rows + sizes[group], filled[0][1]))
    return GroupSplit(groups, block, folds, f"{folds} folds that keep {kept}")


def _split_by_order(column: str, keys: Keys, seed: int, folds: int | None, size: float | None) -> Split:
    """Return a split into consecutive blocks of a column's values.

    The blocks are equal after a first that takes the remainder, as in scikit-learn's TimeSeriesSplit. Rows
    with one value stay together, so a block ends with the value that brings it nearest to its size.
    """
    values, rows = _count_values(keys())
    _refuse_too_few(column, len(values), (folds or 1) + 1, folds)
    reached, total = np.cumsum(rows), int(rows.sum())
    if size is None:
        folds = folds or min(DEFAULT_FOLDS, len(values) - 1)
        wanted = total - total // (folds + 1) * np.arange(folds, 0, -1)
    else:
        wanted = np.array([total * (1 - _to_share(size, total))])
    nearest = np.searchsorted((reached[:-1] + reached[1:]) / 2, wanted)
    # Every block gets at least one value.
    turn = np.arange(len(wanted))
    last = np.minimum(np.maximum.accumulate(nearest - turn), len(values) - 1 - len(wanted)) + turn
    if size is None:
        description = (
            f"{counted(len(last), 'fold')} in order of {quoted(column)}, each scored from earlier rows"
        )
    else:
        description = f"the last {1 - reached[last[0]] / total:.0%} in order of {quoted(column)}"
    return OrderedSplit(values[last], description)


def _to_share(size: float, rows: int) -> float:
    """Convert a test size, which is a share below 1 or a number of rows, to a share of `rows`."""
    return size if size < 1 else min(1.0, size / max(rows, 1))


def _refuse_too_few(column: str, values: int, needed: int, folds: int | None) -> None:
    """Raise a DataError if a column has fewer distinct values than the split needs."""
    if values < needed:
        advice = "use fewer folds, or another column" if values > 1 else "use another column"
        raise DataError(
            f"{quoted(column)} has {counted(values, 'different value')} in the labelled rows, "
            f"and {f'{folds} folds need' if folds else 'a split needs'} {needed}; {advice}"
        )


def _count_groups(column: str, pieces: Iterable[pl.Series]) -> tuple[pl.Series, Ints]:
    """Return the distinct groups in natural order, and the number of rows in each."""

    def add_up(parts: list[pl.DataFrame]) -> pl.DataFrame:
        total = pl.concat(parts).group_by("key").sum()
        if len(total) > limits.LEVELS:
            raise DataError(f"{quoted(column)} is over the limit of {limits.LEVELS:,} groups")
        return total

    parts = [pl.DataFrame(schema={"key": pl.String, "rows": pl.Int64})]
    for keys in pieces:
        parts.append(keys.alias("key").value_counts(name="rows").cast({"rows": pl.Int64}))
        if sum(map(len, parts[1:])) > len(parts[0]):
            parts = [add_up(parts)]
    total = add_up(parts)
    total = total[argsort_naturally(total["key"])]
    return total["key"], total["rows"].to_numpy()


def _count_values(pieces: Iterable[pl.Series]) -> tuple[Floats, Floats]:
    """Return the distinct values in order, and the number of rows with each.

    Past `_ORDER_VALUES`, only some values are kept, and each also counts the rows since the one before.
    """
    values, rows = np.empty(0), np.empty(0)
    for keys in pieces:
        values, code = np.unique(np.append(values, keys.to_numpy()), return_inverse=True)
        rows = np.bincount(code, np.append(rows, np.ones(len(keys)))).astype(np.float64)
        if len(values) > _ORDER_VALUES:
            reached = np.cumsum(rows)
            kept = np.unique(np.searchsorted(reached, np.linspace(0, reached[-1], _ORDER_VALUES // 8)))
            values, rows = values[kept], np.diff(reached[kept], prepend=0)
    return values, rows


def make_column_input(spec: Spec, name: str, reading: Reading) -> ColumnInput:
    """Return an Input for a column of the table, or for one that the spec derives."""
    if not isinstance(name, str):
        raise SpecError(f"name one column, not a {type(name).__name__}")
    return ColumnInput(name, reading, derivation=parse_derived_columns(spec).get(name))


def read_spellings(wanted: ColumnInput, reader: BatchReader, batch: Batch) -> pl.Series:
    """Read a column of levels as tidy text, with '' for a missing value."""
    return normalize_spelling(reader.read(wanted, batch).columns()[0])


def argsort_naturally(names: pl.Series) -> Ints:
    """Return the indices that sort names: by value if all are numbers, or else as text, with null last."""
    numbers = names.cast(pl.Float64, strict=False)
    by = ["number", "name"] if numbers.null_count() == names.null_count() else ["name"]
    frame = pl.DataFrame({"number": numbers, "name": names}).with_row_index("index")
    return frame.sort(by, nulls_last=True)["index"].to_numpy().astype(np.intp)
