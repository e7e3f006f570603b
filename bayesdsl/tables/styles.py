"""One reading for each column of each file, though the file comes in chunks.

A chunk that shows its decimal mark and date order is read at once, and a later one that disagrees
is refused. Only a chunk that is unclear has the whole file looked through, and then the others.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import polars as pl

from bayesdsl.inputs.notation import (
    FIXED_CENTURY,
    QUANTITY_NOUNS,
    Aspect,
    Habit,
    Hints,
    Notation,
    Style,
    name_quantity,
    quantities_in,
    ways_among,
)
from bayesdsl.inputs.numbers import numbers_in, without_marks
from bayesdsl.inputs.unreadable import UnreadableError
from bayesdsl.inputs.values import Values
from bayesdsl.tables.batch import Batch, Provenance

# What means "missing", by column.
Markers = Mapping[str, tuple[str, ...]]

TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)


class Styles:
    """The Style of each numeric column in each part of a table. `numeric` lists those columns."""

    def __init__(
        self, numeric: Callable[[], Markers] = dict, trained: frozenset[Habit] = frozenset()
    ) -> None:
        self._numeric, self._trained = numeric, trained
        self._trained_quantities = quantities_in(trained)
        self.fixed_century = FIXED_CENTURY in trained
        self._quantities: dict[str, str] = {}
        self._styles: dict[tuple[int, str], Style] = {}
        self._surveyed: dict[int, list[Habit]] = {}
        # One thread surveys while the others wait. What it reads must not set off another survey.
        self._surveying = threading.RLock()
        self._busy = False

    def of(self, batch: Batch, column: str) -> Style:
        if batch.provenance is None:
            return Style(batch.notation)
        key = (batch.provenance.at, column)
        if key not in self._styles:
            self._styles.setdefault(key, _InFile(batch.notation, self, batch.provenance, column))
        return self._styles[key]

    def habits(self) -> frozenset[Habit]:
        """What the files have shown."""
        notations = (habit for (_, name), style in self._styles.items() for habit in style.habits(name))
        quantities = (Habit(name, Aspect.QUANTITY, way) for name, way in self._quantities.items())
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

    def survey(self, provenance: Provenance) -> list[Habit]:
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
                self._surveyed[at] = [habit for name, style in own if style for habit in style.habits(name)]
            return self._surveyed.get(at, [])

    def hints(self, provenance: Provenance, column: str, aspect: Aspect) -> Hints:
        with self._surveying:
            if self._busy:
                raise _PutOff
            file = ways_among(self.survey(provenance), column, aspect)
            others = [
                habit
                for at in range(len(provenance.parts))
                if at != provenance.at and list(file) != ["."]
                for habit in self.survey(provenance._replace(at=at))
            ]
        return Hints(file, ways_among(others, column, aspect), ways_among(self._trained, column, aspect))

    def _take_in(self, batch: Batch, columns: Markers) -> None:
        for name, markers in columns.items():
            if name in batch.columns and batch.columns[name].dtype in TEXT_TYPES:
                # Whatever is wrong with a cell is reported when its turn comes.
                with suppress(UnreadableError, _PutOff):
                    numbers_in(numeric_cells(batch, name, batch.columns[name]), self.of(batch, name), markers)


class _PutOff(Exception):
    """A survey only gathers evidence, so it drops a chunk at the point of having to decide."""


class _InFile(Style):
    def __init__(self, notation: Notation, styles: Styles, provenance: Provenance, column: str) -> None:
        super().__init__(notation)
        self._styles, self._provenance, self._column = styles, provenance, column
        self._hints: dict[Aspect, Hints] = {}

    def read_on(self) -> None:
        self._styles.survey(self._provenance)

    def hints(self, aspect: Aspect) -> Hints:
        if aspect not in self._hints:
            self._hints[aspect] = self._styles.hints(self._provenance, self._column, aspect)
        return self._hints[aspect]


def numeric_cells(batch: Batch, name: str, cells: pl.Series) -> pl.Series:
    """Text to read as numbers. A cell that the file holds as a number says nothing of its mark."""
    if name not in batch.typed:
        return cells
    return without_marks(cells).zip_with(pl.Series(batch.typed[name]), cells)
