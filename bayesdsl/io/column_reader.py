"""Converting a batch's columns to the values that features need, and locating any invalid value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import polars as pl

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.base import CellConventions, ColumnInput, Derivation, Values, combine_column_values
from bayesdsl.columns.cell_formats import (
    FIXED_CENTURY,
    QUANTITY_NOUNS,
    ObservedFormats,
    find_quantities,
    find_widths,
    name_quantity,
)
from bayesdsl.columns.levels import ClockLevelReading
from bayesdsl.columns.number_parser import find_numeric_markers, to_exponent_notation
from bayesdsl.columns.numbers import Measured, Numbers
from bayesdsl.columns.unreadable import UnreadableCells, UnreadableError
from bayesdsl.errors import DataError, quoted
from bayesdsl.io.table import Batch, make_invalid_values_error

TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
PLAIN_NUMBER_TYPES = frozenset(
    {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt64, pl.UInt32, pl.UInt16, pl.UInt8}
)

UNSEEN_ADVICE = "correct it, list it in 'levels', or set 'unseen: skip'"
_NOT_SCALAR = frozenset({pl.List, pl.Array, pl.Struct, pl.Object, pl.Binary})
_NOT_SCALAR_OR_NULL = _NOT_SCALAR | {pl.Null}


@dataclass(frozen=True)
class BatchReader:
    """Reads columns under a table's missing-value markers and a spec's rule for letter case.

    It keeps no state, so threads may share one. Numbers and dates are read under the batch's formats.
    """

    markers: tuple[str, ...]
    case_sensitive: bool
    # The number and date formats of a model's training files.
    trained: ObservedFormats = frozenset()

    @cached_property
    def _trained_quantities(self) -> Mapping[str, frozenset[str]]:
        return find_quantities(self.trained)

    def read_inputs(self, inputs: Sequence[ColumnInput], batch: Batch) -> Values:
        """Return the values of a feature's inputs, combined into one object if there are several."""
        if len(inputs) == 1:
            return self.read(inputs[0], batch)
        return combine_column_values([self.read(column_input, batch) for column_input in inputs])

    def read(self, column_input: ColumnInput, batch: Batch) -> Values:
        """Return the values of one input, computing its column first if it is derived.

        Raise InvalidValuesError for a cell that cannot be read, or that is missing under `missing: error`.
        """
        if column_input.derivation is not None:
            batch = self._get_derived_batch(column_input.column, column_input.derivation, batch)
        cells, column_format = batch.columns[column_input.column], None
        # Polars takes microseconds to give a type, which a wide table would feel.
        base_type = cells.dtype.base_type()
        if base_type in _NOT_SCALAR_OR_NULL and column_input.accepts.kind not in ("lists", "arrays"):
            cells = get_scalar_column(batch, column_input.column)
            base_type = cells.dtype.base_type()
        markers, parsed = column_input.list_markers(self.markers), None
        if column_input.accepts.kind == "numbers" and base_type in TEXT_TYPES:
            cells, column_format = (
                prepare_numeric_text(batch, column_input.column, cells),
                batch.get_format(column_input.column),
            )
            parsed = batch.parsed.get((column_input.column, markers))
        fixed_century = FIXED_CENTURY in self.trained
        conventions = CellConventions(
            markers, self.case_sensitive, batch.locale, column_format, fixed_century, parsed
        )
        if column_input.accepts.kind == "arrays":
            trained = find_widths(self.trained).get(column_input.column)
            width = trained or batch.formats.widths.get(column_input.column)
            conventions = conventions._replace(width=width, width_is_trained=trained is not None)
        try:
            values = column_input.reading.read(cells, conventions)
            if (
                column_input.accepts.kind == "numbers"
                and column_input.accepts.domain != "time"
                and not column_input.derivation
            ):
                self._require_one_quantity(batch, column_input.column, values)
        except UnreadableError as error:
            raise make_invalid_values_error(batch, column_input.column, error.unreadable) from None
        if column_input.refuse_missing and (missing := values.missing()).any():
            fault = UnreadableCells(
                missing, "but the spec says 'missing: error'", "fill it in, or set 'missing: skip'"
            )
            raise make_invalid_values_error(batch, column_input.column, fault)
        return values

    def read_plain_numbers(self, column_input: ColumnInput, batch: Batch) -> Measured | None:
        """Return a column that has a numeric type and needs no conversion, or None for any other.

        This is `read` without its fixed cost, or its pass over the numbers. So the caller must still `read` a
        column that may have a number beyond `limits.NUMBER`.
        """
        name = column_input.column
        if not column_input.takes_any_number or find_numeric_markers(column_input.list_markers(self.markers)):
            return None
        if "numbers" not in self._trained_quantities.get(name, ("numbers",)):
            return None
        cells = batch.columns[name]
        base_type = type(cells.dtype)
        if base_type not in PLAIN_NUMBER_TYPES or batch.formats.quantities.get(name, "numbers") != "numbers":
            return None
        return Measured((cells if base_type is pl.Float64 else cells.cast(pl.Float64)).to_numpy())

    def read_for_training(self, column_input: ColumnInput, batch: Batch) -> Values:
        """Read an input and, under `unseen: error`, refuse any level that the spec's `levels` lack.

        In scoring the fitted model checks for unseen levels, but in training there is none yet.
        """
        values = self.read(column_input, batch)
        if column_input.refuse_unseen and column_input.accepts.declared:
            known = self._make_conventions(batch).match_spellings(
                values.columns()[0], ["", *column_input.accepts.declared]
            )
            if not known.all():
                fault = UnreadableCells(~known, "which is not in 'levels'", UNSEEN_ADVICE)
                raise make_invalid_values_error(batch.get_batch_for(column_input), column_input.column, fault)
        return values

    def read_labels(self, batch: Batch, name: str) -> pl.Series:
        """Return a column of class labels, with null for each missing-value marker."""
        return ClockLevelReading().read(get_scalar_column(batch, name), self._make_conventions(batch)).cells

    def read_weights(self, batch: Batch, name: str) -> Floats:
        """Return a column of row weights. Refuse a weight that is negative or missing."""
        weights = cast("Measured", self.read(ColumnInput(name, Numbers()), batch)).numbers
        if not (valid := weights >= 0).all():
            fault = UnreadableCells(
                ~valid, "which is not a row weight", "give every row a weight of 0 or more"
            )
            raise make_invalid_values_error(batch, name, fault)
        return weights

    def derive(self, name: str, derivation: Derivation, batch: Batch) -> pl.Series:
        """Return a derived column as it is computed, before any feature checks it."""
        return self._get_derived_batch(name, derivation, batch).columns[name]

    def _require_one_quantity(self, batch: Batch, column: str, values: Values) -> None:
        """Refuse dates, times or plain numbers in a column where training or earlier rows had another."""
        if (found := values.written_as) is None:
            return
        if found not in (allowed := self._trained_quantities.get(column, (found,))):
            conflict = f"training had {name_quantity(allowed)} there"
        elif (earlier := batch.formats.quantities.get(column, found)) != found:
            conflict = f"other rows have {QUANTITY_NOUNS[earlier]}"
        else:
            return
        if not (missing := values.missing()).all():
            advice = f"write them all one way, since {QUANTITY_NOUNS[found]} are on another scale"
            raise UnreadableError(~missing, f"but {conflict}", advice)

    def _get_derived_batch(self, name: str, derivation: Derivation, batch: Batch) -> Batch:
        """Return a batch that holds only this derived column, computing and caching it on first use."""
        if name not in batch.derived:
            cells = derivation.compute(self.read_operands(derivation, batch), len(batch))
            batch.derived[name] = replace(batch, columns={name: cells}, stored_as_number={})
        return batch.derived[name]

    def read_operands(self, derivation: Derivation, batch: Batch) -> Mapping[ColumnInput, pl.Series]:
        """Return the batch's cache of operands, with the sources of this derivation among them."""
        for source in derivation.sources():
            if source not in batch.operands:
                batch.operands[source] = self.read_operand(source, batch)
        return batch.operands

    def read_operand(self, source: ColumnInput, batch: Batch) -> pl.Series:
        """Return a source column of a derivation as numbers with nulls. Dates and levels keep their type."""
        if source.accepts.kind == "levels":
            return self.read(source, batch).columns()[0]
        column = batch.columns[source.column]
        is_temporal = source.accepts.domain == "time" and column.dtype in (pl.Date, pl.Datetime)
        if is_temporal and not find_numeric_markers(self.markers):
            # Converting to seconds and back would take longer than extracting the hour or the month.
            return column
        return pl.Series(self.read(source, batch).as_numbers(), nan_to_null=True)

    def _make_conventions(self, batch: Batch) -> CellConventions:
        return CellConventions(self.markers, self.case_sensitive, batch.locale)


def prepare_numeric_text(batch: Batch, name: str, cells: pl.Series) -> pl.Series:
    """Return a text column ready to be parsed as numbers.

    Cells that the source stores as numbers are respelled without a decimal mark (1.25 as 125e-2), so that
    they are no evidence about the mark of the other cells.
    """
    if name not in batch.stored_as_number:
        return cells
    return to_exponent_notation(cells).zip_with(pl.Series(batch.stored_as_number[name]), cells)


def get_scalar_column(batch: Batch, name: str) -> pl.Series:
    """Return a column, refusing any type that does not hold one value per cell. Null becomes String."""
    column = batch.columns[name]
    dtype = column.dtype
    base_type = dtype.base_type()
    if base_type in _NOT_SCALAR:
        source = f"{batch.source}: " if batch.source else ""
        advice = "convert it to text, numbers or flags"
        if base_type in (pl.List, pl.Array):
            advice += ", or read it with a multinomial feature"
            if cast("pl.List", dtype).inner.is_float():
                advice = "give it a multivariate-gaussian of its own, with 'column' and no 'columns'"
        raise DataError(f"{source}column {quoted(name)} has the type {dtype}; {advice}")
    return column.cast(pl.String) if base_type is pl.Null else column
