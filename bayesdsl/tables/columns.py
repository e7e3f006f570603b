"""A batch's columns, read as the features need them and checked."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.arrays import Bools, Floats, Ints, factorize
from bayesdsl.errors import DataError, listed, quoted
from bayesdsl.inputs.numbers import measured
from bayesdsl.inputs.readings import FALSE, NO_FLAG, TRUE, Flags, Levels, Measured, Numbers
from bayesdsl.inputs.spelling import FLAG_WORDS, USUAL_MARKERS, as_text, fold, keys_of, tidy
from bayesdsl.inputs.unreadable import Unreadable, UnreadableError
from bayesdsl.tables.batch import Batch
from bayesdsl.tables.invalid import invalid_values
from bayesdsl.terms.plan import Input

Values = Measured | Ints | pl.Series

UNSEEN_ADVICE = "correct it, or set 'unseen: skip'"


@dataclass(frozen=True)
class Reader:
    """Reads columns under a table's missing markers and a spec's rule for letter case."""

    markers: tuple[str, ...]
    case_sensitive: bool

    def read(self, wanted: Input, batch: Batch) -> Values:
        """Measured for Numbers, codes for Flags, and the column itself for Levels and Text."""
        reading = wanted.reading
        try:
            column = scalars(batch, wanted.column)
            values: Values
            if isinstance(reading, Numbers):
                values = self._numbers(column, batch, reading.domain)
            elif isinstance(reading, Flags):
                values = self._flags(column, batch, reading)
            elif isinstance(reading, Levels):
                values = self.levels(batch, wanted.column)
            else:
                values = as_text(self._unmarked(column))
            if wanted.refuse_missing and (absent := missing(values)).any():
                raise UnreadableError(
                    absent, "but the spec says 'missing: error'", "fill it in, or set 'missing: skip'"
                )
        except UnreadableError as error:
            raise invalid_values(batch, wanted.column, error.unreadable) from None
        return values

    def levels(self, batch: Batch, name: str) -> pl.Series:
        """A column of levels or labels, with its markers made null."""
        column, notation = scalars(batch, name), batch.notation
        if column.dtype == pl.String and (
            notation.decimal == "," or (notation.commas and not notation.decimal)
        ):
            column = column.str.replace(r"^\s*(-?[0-9]+),([0-9]+)\s*$", "$1.$2")
        return self._unmarked(column)

    def weights(self, batch: Batch, name: str) -> Floats:
        try:
            weights = self._numbers(scalars(batch, name), batch, "any").numbers
            if not (valid := weights >= 0).all():
                raise UnreadableError(
                    ~valid, "which is not a row weight", "give every row a weight of 0 or more"
                )
        except UnreadableError as error:
            raise invalid_values(batch, name, error.unreadable) from None
        return weights

    def refuse_undeclared(self, wanted: Input, values: Values, batch: Batch) -> None:
        """In training, where no Plan yet knows the levels."""
        if wanted.refuse_unseen and isinstance(wanted.reading, Levels) and wanted.reading.declared:
            assert isinstance(values, pl.Series)
            known = ["", *keys_of(wanted.reading.declared, self.case_sensitive)]
            if (strange := ~self._among(values, known)).any():
                raise invalid_values(
                    batch, wanted.column, Unreadable(strange, "which is not in 'levels'", UNSEEN_ADVICE)
                )

    def _among(self, column: pl.Series, keys: list[str]) -> Bools:
        codes, distinct = factorize(column)
        return fold(tidy(distinct), self.case_sensitive).is_in(keys).to_numpy()[codes]

    def _unmarked(self, column: pl.Series) -> pl.Series:
        if not self.markers:
            return column
        marked = self._among(column, list(keys_of(self.markers, self.case_sensitive)))
        return column.zip_with(pl.Series(~marked), column.clear(len(column))) if marked.any() else column

    def _numbers(self, column: pl.Series, batch: Batch, domain: str) -> Measured:
        values = measured(column, batch.notation, self.markers)
        x = values.numbers
        if not len(x):
            return values
        low, high = np.fmin.reduce(x), np.fmax.reduce(x)
        if low < -limits.NUMBER or high > limits.NUMBER:
            advice = "rescale the column, or list the value in --missing (data.missing in a spec)"
            raise UnreadableError(np.abs(x) > limits.NUMBER, f"which is beyond ±{limits.NUMBER:g}", advice)
        if domain == "positive" and low <= 0:
            raise UnreadableError(x <= 0, "but lognormal needs numbers above 0", "use binned or gaussian")
        if domain == "count" and (wrong := (x < 0) | (np.floor(x) < x)).any():
            raise UnreadableError(wrong, "but poisson needs whole numbers from 0", "use binned or gaussian")
        return values

    def _flags(self, column: pl.Series, batch: Batch, reading: Flags) -> Ints:
        if reading.threshold is not None:
            x = self._numbers(column, batch, "any").numbers
            return np.where(np.isnan(x), NO_FLAG, x > reading.threshold)
        if (
            column.dtype == pl.Boolean
            and reading.values is None
            and not self.markers
            and not column.has_nulls()
        ):
            return column.cast(pl.Int64).to_numpy()
        codes, distinct = factorize(column)
        spelled, exact = tidy(distinct), self.case_sensitive and reading.values is not None
        words = FLAG_WORDS | {"0,0": False, "1,0": True}
        if reading.values is not None:
            words = dict(zip(keys_of(reading.values, exact), (False, True), strict=True))
        meaning = {word: TRUE if value else FALSE for word, value in words.items()}
        meaning |= dict.fromkeys(keys_of(self.markers, exact), NO_FLAG)
        keys = fold(spelled, exact).to_list()
        found = np.array(
            [meaning.get(k, NO_FLAG if k.lower() in USUAL_MARKERS else -1) for k in keys], np.intp
        )
        if (found < 0).any():
            fault, advice = _not_a_flag(reading, sorted(set(spelled.filter(found != NO_FLAG).head(4))))
            raise UnreadableError(found[codes] < 0, fault, advice)
        return found.take(codes)


def _not_a_flag(reading: Flags, seen: list[str]) -> tuple[str, str]:
    if reading.values is not None:
        return (
            f"which is not one of {listed(reading.values)}",
            "correct it, or declare the feature categorical",
        )
    values = f"[{', '.join(map(quoted, seen))}]" if len(seen) == 2 else "[for false, for true]"
    advice = f"give the feature 'values: {values}' or a 'threshold', or declare it categorical"
    return "which is not a flag such as true/false, yes/no or 1/0", advice


def scalars(batch: Batch, name: str) -> pl.Series:
    """The column, if its type holds one value in each cell."""
    column = batch.columns[name]
    dtype = column.dtype
    if dtype.is_nested() or dtype == pl.Object or dtype == pl.Binary:
        source = f"{batch.source}: " if batch.source else ""
        raise DataError(
            f"{source}column {quoted(name)} has the type {dtype}; convert it to text, numbers or flags"
        )
    return column.cast(pl.String) if dtype == pl.Null else column


def missing(values: Values) -> Bools:
    """Which of the values are missing."""
    if isinstance(values, Measured):
        return np.isnan(values.numbers)
    if isinstance(values, pl.Series):
        return (as_text(values).fill_null("").str.strip_chars() == "").to_numpy()
    return np.asarray(values == NO_FLAG)


def subset(values: Values, positions: Ints) -> Values:
    """The values at some positions."""
    if isinstance(values, Measured):
        return Measured(values.numbers[positions], values.dates)
    return values[positions]
