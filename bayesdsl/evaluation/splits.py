"""The ways to hold rows out: at random within classes, by whole groups, or by order.

A Splitting looks at a table and gives a Split, which deals each row to a numbered block. Some blocks are
tested, each by a model of the blocks that it does not withhold.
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
from bayesdsl._utils.arrays import Floats, Ints, Lexicon
from bayesdsl.columns.base import Input, Reading
from bayesdsl.columns.dates import dotted_months, with_periods_as_dates
from bayesdsl.columns.levels import ClockLevels
from bayesdsl.columns.numbers import Numbers
from bayesdsl.columns.spelling import fold, tidy
from bayesdsl.columns.unreadable import Cause, Unreadable
from bayesdsl.errors import DataError, SpecError, counted, quoted
from bayesdsl.io.column_reader import TEXT_TYPES, Reader, scalars
from bayesdsl.io.table import Batch, InvalidValuesError, invalid_values
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.expression_parser import derivations

DEFAULT_FOLDS = 5
# Past so many different values, neighbours are joined. That blurs the sizes of the blocks, not their order.
_ORDER_VALUES = 1 << 20

# Each call goes through the labelled rows again, and gives their keys in pieces.
Keys = Callable[[], Iterable[pl.Series]]


class Split(ABC):
    """With a `share`, one block is tested. Otherwise `folds` are."""

    @property
    @abstractmethod
    def blocks(self) -> int: ...

    @property
    @abstractmethod
    def tested(self) -> range: ...

    @property
    @abstractmethod
    def method(self) -> str: ...

    @abstractmethod
    def deal(self, classes: Ints, keys: pl.Series, start: int = 0) -> Ints:
        """The block of each row of a window that `start` rows came before."""

    def withheld(self, block: int) -> Collection[int]:
        """The blocks that the model of this one may not learn from."""
        return (block,)

    def foremost(self, count: int) -> range:
        """The blocks to test if there is time for only so many."""
        return self.tested[:count]


@dataclass(frozen=True)
class Stratified(Split):
    """Either `folds` equal folds, or a `share` of the rows in block 0 and the rest in block 1."""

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

    def deal(self, classes: Ints, keys: pl.Series, start: int = 0) -> Ints:
        shuffled = np.random.default_rng([self.seed, start]).permutation(len(classes))
        order = shuffled[np.argsort(classes[shuffled].astype(np.uint16), kind="stable")]
        turn, fold = start + np.arange(len(classes) + 1), np.empty(len(classes), np.intp)
        fold[order] = (
            turn[:-1] % self.folds if self.share is None else np.diff(np.floor(turn * self.share + 0.5)) == 0
        )
        return fold


@dataclass(frozen=True, eq=False)
class Grouped(Split):
    """`block` has the block of each of the `groups`."""

    groups: pl.Series
    block: Ints
    folds: int
    words: str

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self.groups)

    @property
    def blocks(self) -> int:
        return max(2, self.folds)

    @property
    def tested(self) -> range:
        return range(self.folds)

    @property
    def method(self) -> str:
        return self.words

    def deal(self, classes: Ints, keys: pl.Series, start: int = 0) -> Ints:
        return self.block[self._lexicon.find(keys)]


@dataclass(frozen=True, eq=False)
class Ordered(Split):
    """Block i ends with the value `ends[i]`. The first block only trains."""

    ends: Floats
    words: str

    @property
    def blocks(self) -> int:
        return len(self.ends) + 1

    @property
    def tested(self) -> range:
        return range(1, self.blocks)

    @property
    def method(self) -> str:
        return self.words

    def deal(self, classes: Ints, keys: pl.Series, start: int = 0) -> Ints:
        return np.searchsorted(self.ends, keys.to_numpy())

    def withheld(self, block: int) -> Collection[int]:
        return range(block, self.blocks)

    def foremost(self, count: int) -> range:
        return self.tested[-count:]


def stratified(keys: Keys, seed: int, folds: int | None, size: float | None) -> Split:
    """`size` is a share below 1 or a number of rows, as in the other ways to split."""
    if size is None:
        return Stratified(seed, folds or DEFAULT_FOLDS)
    return Stratified(seed, share=size if size < 1 else _share(size, sum(map(len, keys()))))


def grouped(column: str, keys: Keys, seed: int, folds: int | None, size: float | None) -> Split:
    """The largest group goes to the emptiest fold, and so on down, as in scikit-learn's GroupKFold."""
    groups, rows = _group_sizes(column, keys())
    _refuse_too_few(column, len(groups), folds or 2, folds)
    block, kept = np.ones(len(groups), np.intp), f"each {quoted(column)} whole"
    if size is not None:
        order = np.random.default_rng(seed).permutation(len(groups))
        reached = np.cumsum(rows[order]) / rows.sum()
        last = int(np.abs(reached[:-1] - _share(size, rows.sum())).argmin())
        block[order[: last + 1]] = 0
        return Grouped(groups, block, 1, f"a split of {reached[last]:.0%} that keeps {kept}, seed {seed}")
    folds = folds or min(DEFAULT_FOLDS, len(groups))
    filled, sizes = [(0, fold) for fold in range(folds)], rows.tolist()
    for group in np.argsort(rows, kind="stable")[::-1].tolist():
        held, block[group] = filled[0]
        heapq.heapreplace(filled, (held + sizes[group], filled[0][1]))
    return Grouped(groups, block, folds, f"{folds} folds that keep {kept}")


def ordered(column: str, keys: Keys, seed: int, folds: int | None, size: float | None) -> Split:
    """Equal blocks after a first that takes the remainder, as in scikit-learn's TimeSeriesSplit.

    Rows with one value stay together, so a block ends with the value that brings it nearest to its size.
    """
    values, rows = _value_sizes(keys())
    _refuse_too_few(column, len(values), (folds or 1) + 1, folds)
    reached, total = np.cumsum(rows), int(rows.sum())
    if size is None:
        folds = folds or min(DEFAULT_FOLDS, len(values) - 1)
        wanted = total - total // (folds + 1) * np.arange(folds, 0, -1)
    else:
        wanted = np.array([total * (1 - _share(size, total))])
    nearest = np.searchsorted((reached[:-1] + reached[1:]) / 2, wanted)
    # Every block gets at least one value.
    turn = np.arange(len(wanted))
    last = np.minimum(np.maximum.accumulate(nearest - turn), len(values) - 1 - len(wanted)) + turn
    if size is None:
        words = f"{counted(len(last), 'fold')} in order of {quoted(column)}, each scored from earlier rows"
    else:
        words = f"the last {1 - reached[last[0]] / total:.0%} in order of {quoted(column)}"
    return Ordered(values[last], words)


def _share(size: float, rows: int) -> float:
    return size if size < 1 else min(1.0, size / max(rows, 1))


def _refuse_too_few(column: str, values: int, needed: int, folds: int | None) -> None:
    if values < needed:
        advice = "use fewer folds, or another column" if values > 1 else "use another column"
        raise DataError(
            f"{quoted(column)} has {counted(values, 'different value')} in the labelled rows, "
            f"and {f'{folds} folds need' if folds else 'a split needs'} {needed}; {advice}"
        )


def in_natural_order(names: pl.Series) -> Ints:
    """The positions that sort names: by value if all are numbers, and else as text. Null comes last."""
    numbers = names.cast(pl.Float64, strict=False)
    by = ["number", "name"] if numbers.null_count() == names.null_count() else ["name"]
    frame = pl.DataFrame({"number": numbers, "name": names}).with_row_index("at")
    return frame.sort(by, nulls_last=True)["at"].to_numpy().astype(np.intp)


def _group_sizes(column: str, pieces: Iterable[pl.Series]) -> tuple[pl.Series, Ints]:
    def added(parts: list[pl.DataFrame]) -> pl.DataFrame:
        total = pl.concat(parts).group_by("key").sum()
        if len(total) > limits.LEVELS:
            raise DataError(f"{quoted(column)} is over the limit of {limits.LEVELS:,} groups")
        return total

    parts = [pl.DataFrame(schema={"key": pl.String, "rows": pl.Int64})]
    for keys in pieces:
        parts.append(keys.alias("key").value_counts(name="rows").cast({"rows": pl.Int64}))
        if sum(map(len, parts[1:])) > len(parts[0]):
            parts = [added(parts)]
    total = added(parts)
    total = total[in_natural_order(total["key"])]
    return total["key"], total["rows"].to_numpy()


def _value_sizes(pieces: Iterable[pl.Series]) -> tuple[Floats, Floats]:
    """The different values in order, and the rows that have each or lie between it and the one before."""
    values, rows = np.empty(0), np.empty(0)
    for keys in pieces:
        values, code = np.unique(np.append(values, keys.to_numpy()), return_inverse=True)
        rows = np.bincount(code, np.append(rows, np.ones(len(keys)))).astype(np.float64)
        if len(values) > _ORDER_VALUES:
            reached = np.cumsum(rows)
            kept = np.unique(np.searchsorted(reached, np.linspace(0, reached[-1], _ORDER_VALUES // 8)))
            values, rows = values[kept], np.diff(reached[kept], prepend=0)
    return values, rows


@dataclass(frozen=True)
class Splitting:
    """At random within classes. The other ways read one of the `inputs`."""

    inputs: tuple[Input, ...] = ()

    def keys(self, reader: Reader, batch: Batch) -> pl.Series:
        """What decides each row's block."""
        return pl.Series(dtype=pl.Null).clear(len(batch))

    def split(self, keys: Keys, seed: int, folds: int | None, size: float | None = None) -> Split:
        """So many `folds`, or one test set whose `size` is a share below 1 or a number of rows."""
        return stratified(keys, seed, folds, size)

    def split_held(self, keys: pl.Series, seed: int, most_folds: int) -> Split:
        """Folds of rows that are in memory, fewer if the rows cannot make so many."""
        return stratified(lambda: [keys], seed, min(most_folds, len(keys)), None)

    def can_split(self, keys: pl.Series) -> bool:
        return True


class _ByColumn(Splitting):
    @property
    def column(self) -> str:
        return self.inputs[0].column

    @abstractmethod
    def _read(self, reader: Reader, batch: Batch) -> pl.Series:
        """The keys, with null for a missing one."""

    def keys(self, reader: Reader, batch: Batch) -> pl.Series:
        keys = self._read(reader, batch)
        if keys.has_nulls():
            fault = Unreadable(
                keys.is_null().to_numpy(), "but the rows are split by it", "fill it in, or drop those rows"
            )
            raise invalid_values(batch.holding(self.inputs[0]), self.column, fault)
        return keys

    def can_split(self, keys: pl.Series) -> bool:
        return keys.n_unique() > 1


class _ByGroup(_ByColumn):
    def _read(self, reader: Reader, batch: Batch) -> pl.Series:
        return fold(spellings_in(self.inputs[0], reader, batch), reader.case_sensitive).replace("", None)

    def split(self, keys: Keys, seed: int, folds: int | None, size: float | None = None) -> Split:
        return grouped(self.column, keys, seed, folds, size)

    def split_held(self, keys: pl.Series, seed: int, most_folds: int) -> Split:
        return self.split(lambda: [keys], seed, min(most_folds, keys.n_unique()))


class _ByOrder(_ByColumn):
    def _read(self, reader: Reader, batch: Batch) -> pl.Series:
        (wanted,) = self.inputs
        if wanted.derivation is None and (cells := scalars(batch, self.column)).dtype in TEXT_TYPES:
            text = cells.cast(pl.String).str.strip_chars()
            if dotted_months(text):
                fault = Unreadable(
                    text.is_not_null().to_numpy(),
                    "which may be a month or a decimal",
                    "write months as 2024-01",
                )
                raise invalid_values(batch, self.column, fault)
            batch = replace(batch, columns=batch.columns | {self.column: with_periods_as_dates(text)})
        try:
            return pl.Series(reader.read(wanted, batch).as_numbers(), nan_to_null=True)
        except InvalidValuesError as error:
            if error.invalid.cause is not Cause.STRAY:
                raise
            advice = "rows are ordered by numbers or dates, or by months written as 2024-01"
            raise InvalidValuesError(replace(error.invalid, advice=advice)) from None

    def split(self, keys: Keys, seed: int, folds: int | None, size: float | None = None) -> Split:
        return ordered(self.column, keys, seed, folds, size)

    def split_held(self, keys: pl.Series, seed: int, most_folds: int) -> Split:
        return self.split(lambda: [keys], seed, min(most_folds, keys.n_unique() - 1))


def splitting_of(spec: Spec, group_by: str | None, order_by: str | None) -> Splitting:
    if group_by is not None and order_by is not None:
        raise SpecError("choose one of group_by (--group-by) and order_by (--order-by)")
    if group_by is not None:
        return _ByGroup((column_input(spec, group_by, ClockLevels()),))
    if order_by is not None:
        return _ByOrder((column_input(spec, order_by, Numbers()),))
    return Splitting()


def column_input(spec: Spec, name: str, reading: Reading) -> Input:
    """A column of the table, or one that the spec derives."""
    if not isinstance(name, str):
        raise SpecError(f"name one column, not a {type(name).__name__}")
    return Input(name, reading, derivation=derivations(spec.derived, spec.target).get(name))


def spellings_in(wanted: Input, reader: Reader, batch: Batch) -> pl.Series:
    """A column of levels as tidy text, with '' for a missing value."""
    return tidy(reader.read(wanted, batch).columns()[0])
