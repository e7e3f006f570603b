"""Reading a batch's columns as the features need them, and saying where any invalid value is.

A chunk that shows its decimal mark and date order is read at once, and a later one that disagrees
is refused. Only a chunk that is unclear has the whole file looked through, and then the others.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import cast

import polars as pl

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.base import Conventions, Derivation, Input, Values, gathered
from bayesdsl.columns.cell_formats import (
    FIXED_CENTURY,
    QUANTITY_NOUNS,
    ColumnFormat,
    FormatField,
    FormatHints,
    Locale,
    ObservedFormat,
    find_formats,
    name_quantity,
    quantities_in,
)
from bayesdsl.columns.levels import ClockLevels
from bayesdsl.columns.numbers import Measured, Numbers, numbers_in, numeric_markers, without_marks
from bayesdsl.columns.unreadable import Unreadable, UnreadableError
from bayesdsl.errors import DataError, quoted
from bayesdsl.io.table import Batch, Provenance, invalid_values

# What means "missing", by column.
Markers = Mapping[str, tuple[str, ...]]

TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)


class TableFormats:
    """The ColumnFormat of each numeric column in each part of a table. `numeric` lists those columns."""

    def __init__(
        self, numeric: Callable[[], Markers] = dict, trained: frozenset[ObservedFormat] = frozenset()
    ) -> None:
        self._numeric, self._trained = numeric, trained
        self._trained_quantities = quantities_in(trained)
        self.fixed_century = FIXED_CENTURY in trained
        self._quantities: dict[str, str] = {}
        self._styles: dict[tuple[int, str], ColumnFormat] = {}
        self._surveyed: dict[int, list[ObservedFormat]] = {}
        # One thread surveys while the others wait. What it reads must not set off another survey.
        self._surveying = threading.RLock()
        self._busy = False

    def of(self, batch: Batch, column: str) -> ColumnFormat:
        if batch.provenance is None:
            return ColumnFormat(batch.locale)
        key = (batch.provenance.at, column)
        if key not in self._styles:
            self._styles.setdefault(key, _InFile(batch.locale, self, batch.provenance, column))
        return self._styles[key]

    def formats(self) -> frozenset[ObservedFormat]:
        """What the files have shown."""
        notations = (
            observed
            for (_, name), column_format in self._styles.items()
            for observed in column_format.formats(name)
        )
        quantities = (
            ObservedFormat(name, FormatField.QUANTITY, way) for name, way in self._quantities.items()
        )
        return frozenset([*notations, *quantities])

    def require_one_quantity(self, column: str, values: Values) -> None:
        """Refuse dates, times or plain numbers in a column where training or other rows had another."""
        if (found := values.written_as) is None or found == self._quantities.get(column):
            return
        if (missing := values.missing()).all():
            return
        if found not in (allowed := self._trained_quantities.get(column, {found})):
            held = f"training had {name_quantity(allowed)} there"
        elif (earlier := self._quantities.setdefault(column, found)) != found:
            held = f"other rows have {QUANTITY_NOUNS[earlier]}"
        else:
            return
        advice = f"write them all one way, since {QUANTITY_NOUNS[found]} are on another scale"
        raise UnreadableError(~missing, f"but {held}", advice)

    def survey(self, provenance: Provenance) -> list[ObservedFormat]:
        """Read a part to its end, once, and give what it shows."""
        parts, at, wanted = provenance
        with self._surveying:
            if at not in self._surveyed and not self._busy:
                self._busy, columns = True, self._numeric()
                try:
                    for batch, _ in parts[at].batches(wanted):
                        self._take_in(replace(batch, provenance=provenance), columns)
                finally:
                    self._busy = False
                own = [(name, self._styles.get((at, name))) for name in columns]
                self._surveyed[at] = [
                    observed
                    for name, column_format in own
                    if column_format
                    for observed in column_format.formats(name)
                ]
            return self._surveyed.get(at, [])

    def hints(self, provenance: Provenance, column: str, format_field: FormatField) -> FormatHints:
        with self._surveying:
            if self._busy:
                raise _PutOff
            file = find_formats(self.survey(provenance), column, format_field)
            others = [
                observed
                for at in range(len(provenance.parts))
                if at != provenance.at and list(file) != ["."]
                for observed in self.survey(provenance._replace(at=at))
            ]
        return FormatHints(
            file,
            find_formats(others, column, format_field),
            find_formats(self._trained, column, format_field),
        )

    def _take_in(self, batch: Batch, columns: Markers) -> None:
        for name, markers in columns.items():
            if name in batch.columns and batch.columns[name].dtype in TEXT_TYPES:
                # Whatever is wrong with a cell is reported when its turn comes.
                with suppress(UnreadableError, _PutOff):
                    numbers_in(numeric_cells(batch, name, batch.columns[name]), self.of(batch, name), markers)


class _PutOff(Exception):
    """A survey only gathers evidence, so it drops a chunk at the point of having to decide."""


class _InFile(ColumnFormat):
    def __init__(
        self, locale: Locale, table_formats: TableFormats, provenance: Provenance, column: str
    ) -> None:
        super().__init__(locale)
        self._styles, self._provenance, self._column = table_formats, provenance, column
        self._hints: dict[FormatField, FormatHints] = {}

    def read_on(self) -> None:
        self._styles.survey(self._provenance)

    def hints(self, format_field: FormatField) -> FormatHints:
        if format_field not in self._hints:
            self._hints[format_field] = self._styles.hints(self._provenance, self._column, format_field)
        return self._hints[format_field]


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
    """Reads columns under a table's missing markers and a spec's rule for letter case."""

    markers: tuple[str, ...]
    case_sensitive: bool
    table_formats: TableFormats = field(default_factory=TableFormats)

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
        if wanted.accepts.kind == "numbers" and kind in TEXT_TYPES:
            cells, column_format = (
                numeric_cells(batch, wanted.column, cells),
                self.table_formats.of(batch, wanted.column),
            )
        conventions = Conventions(
            self.markers + wanted.markers,
            self.case_sensitive,
            batch.locale,
            column_format,
            self.table_formats.fixed_century,
        )
        try:
            values = wanted.reading.read(cells, conventions)
            if wanted.accepts.kind == "numbers" and wanted.accepts.domain != "time" and not wanted.derivation:
                self.table_formats.require_one_quantity(wanted.column, values)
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
