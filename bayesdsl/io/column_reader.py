"""Reading a batch's columns as the features need them, and saying where any invalid value is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import polars as pl

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.base import Conventions, Derivation, Input, Values, gathered
from bayesdsl.columns.cell_formats import (
    FIXED_CENTURY,
    QUANTITY_NOUNS,
    ObservedFormats,
    name_quantity,
    quantities_in,
)
from bayesdsl.columns.levels import ClockLevels
from bayesdsl.columns.number_parser import numeric_markers, without_marks
from bayesdsl.columns.numbers import Measured, Numbers
from bayesdsl.columns.unreadable import Unreadable, UnreadableError
from bayesdsl.errors import DataError, quoted
from bayesdsl.io.table import Batch, invalid_values

TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)


def numeric_cells(batch: Batch, name: str, cells: pl.Series) -> pl.Series:
    """Text to read as numbers. A cell that the file holds as a number says nothing of its mark."""
    if name not in batch.typed:
        return cells
    return without_marks(cells).zip_with(pl.Series(batch.typed[name]), cells)


UNSEEN_ADVICE = "correct it, list it in 'levels', or set 'unseen: skip'"
_NOT_SCALAR = frozenset({pl.List, pl.Array, pl.Struct, pl.Object, pl.Binary})
_NOT_PLAIN = _NOT_SCALAR | {pl.Null}


@dataclass(frozen=True)
class Reader:
    """Reads columns under a table's missing markers and a spec's rule for letter case.

    It keeps no state, so threads may share one. Numbers and dates are read under the batch's own formats.
    """

    markers: tuple[str, ...]
    case_sensitive: bool
    # How a model's training files were written.
    trained: ObservedFormats = frozenset()

    @cached_property
    def _trained_quantities(self) -> Mapping[str, frozenset[str]]:
        return quantities_in(self.trained)

    def values(self, inputs: Sequence[Input], batch: Batch) -> Values:
        """What a feature with these inputs reads."""
        if len(inputs) == 1:
            return self.read(inputs[0], batch)
        return gathered([self.read(wanted, batch) for wanted in inputs])

    def read(self, wanted: Input, batch: Batch) -> Values:
        if wanted.derivation is not None:
            batch = self._derived(wanted.column, wanted.derivation, batch)
        cells, column_format = batch.columns[wanted.column], None
        # Polars takes microseconds to give a type, which a wide table would feel.
        kind = cells.dtype.base_type()
        if kind in _NOT_PLAIN and wanted.accepts.kind != "lists":
            cells = scalars(batch, wanted.column)
            kind = cells.dtype.base_type()
        markers, parsed = self.markers + wanted.markers, None
        if wanted.accepts.kind == "numbers" and kind in TEXT_TYPES:
            cells, column_format = numeric_cells(batch, wanted.column, cells), batch.format_of(wanted.column)
            parsed = batch.parsed.get((wanted.column, markers))
        fixed_century = FIXED_CENTURY in self.trained
        conventions = Conventions(
            markers, self.case_sensitive, batch.locale, column_format, fixed_century, parsed
        )
        try:
            values = wanted.reading.read(cells, conventions)
            if wanted.accepts.kind == "numbers" and wanted.accepts.domain != "time" and not wanted.derivation:
                self._require_one_quantity(batch, wanted.column, values)
        except UnreadableError as error:
            raise invalid_values(batch, wanted.column, error.unreadable) from None
        if wanted.refuse_missing and (absent := values.missing()).any():
            fault = Unreadable(
                absent, "but the spec says 'missing: error'", "fill it in, or set 'missing: skip'"
            )
            raise invalid_values(batch, wanted.column, fault)
        return values

    def read_for_training(self, wanted: Input, batch: Batch) -> Values:
        """No Plan yet knows the levels, so one that the spec does not declare is refused here."""
        values = self.read(wanted, batch)
        if wanted.refuse_unseen and wanted.accepts.declared:
            known = self._conventions(batch).among(values.columns()[0], ["", *wanted.accepts.declared])
            if not known.all():
                fault = Unreadable(~known, "which is not in 'levels'", UNSEEN_ADVICE)
                raise invalid_values(batch.holding(wanted), wanted.column, fault)
        return values

    def labels(self, batch: Batch, name: str) -> pl.Series:
        """A column of labels, with its markers made null."""
        return ClockLevels().read(scalars(batch, name), self._conventions(batch)).cells

    def weights(self, batch: Batch, name: str) -> Floats:
        weights = cast("Measured", self.read(Input(name, Numbers()), batch)).numbers
        if not (valid := weights >= 0).all():
            fault = Unreadable(~valid, "which is not a row weight", "give every row a weight of 0 or more")
            raise invalid_values(batch, name, fault)
        return weights

    def derive(self, name: str, derivation: Derivation, batch: Batch) -> pl.Series:
        """Return a derived column as it is computed, before any feature checks it."""
        return self._derived(name, derivation, batch).columns[name]

    def _require_one_quantity(self, batch: Batch, column: str, values: Values) -> None:
        """Refuse dates, times or plain numbers in a column where training or earlier rows had another."""
        if (found := values.written_as) is None:
            return
        if found not in (allowed := self._trained_quantities.get(column, (found,))):
            held = f"training had {name_quantity(allowed)} there"
        elif (earlier := batch.formats.quantities.get(column, found)) != found:
            held = f"other rows have {QUANTITY_NOUNS[earlier]}"
        else:
            return
        if not (missing := values.missing()).all():
            advice = f"write them all one way, since {QUANTITY_NOUNS[found]} are on another scale"
            raise UnreadableError(~missing, f"but {held}", advice)

    def _derived(self, name: str, derivation: Derivation, batch: Batch) -> Batch:
        if name not in batch.derived:
            for source in derivation.sources():
                if source not in batch.operands:
                    batch.operands[source] = self._operand(source, batch)
            batch.derived[name] = replace(
                batch, columns={name: derivation.computed(batch.operands, len(batch))}, typed={}
            )
        return batch.derived[name]

    def _operand(self, source: Input, batch: Batch) -> pl.Series:
        column = batch.columns[source.column]
        typed = source.accepts.domain == "time" and column.dtype in (pl.Date, pl.Datetime)
        if typed and not numeric_markers(self.markers):
            # The way through seconds and back takes longer than finding the hour or the month.
            return column
        return pl.Series(self.read(source, batch).as_numbers(), nan_to_null=True)

    def _conventions(self, batch: Batch) -> Conventions:
        return Conventions(self.markers, self.case_sensitive, batch.locale)


def scalars(batch: Batch, name: str) -> pl.Series:
    """The column, if its type holds one value in each cell."""
    column = batch.columns[name]
    dtype = column.dtype
    kind = dtype.base_type()
    if kind in _NOT_SCALAR:
        source = f"{batch.source}: " if batch.source else ""
        advice = "convert it to text, numbers or flags"
        if kind in (pl.List, pl.Array):
            advice += ", or read it with a multinomial feature"
        raise DataError(f"{source}column {quoted(name)} has the type {dtype}; {advice}")
    return column.cast(pl.String) if kind is pl.Null else column
