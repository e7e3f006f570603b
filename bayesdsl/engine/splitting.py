"""Which way to split a table, and the column that the way needs."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace

import polars as pl

from bayesdsl.engine.splits import Keys, Split, grouped, ordered, stratified
from bayesdsl.errors import SpecError
from bayesdsl.inputs.levels import ClockLevels
from bayesdsl.inputs.measured import Numbers
from bayesdsl.inputs.periods import dotted_months, with_periods_as_dates
from bayesdsl.inputs.spelling import fold, tidy
from bayesdsl.inputs.unreadable import Cause, Unreadable
from bayesdsl.inputs.values import Input, Reading
from bayesdsl.spec.derived import derivations
from bayesdsl.spec.model import Spec
from bayesdsl.tables.batch import Batch
from bayesdsl.tables.columns import Reader, scalars
from bayesdsl.tables.invalid import InvalidValuesError, invalid_values
from bayesdsl.tables.styles import TEXT_TYPES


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
