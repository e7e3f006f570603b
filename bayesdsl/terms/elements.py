"""The multinomial's two terms: over the elements of a list, and over columns of counts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools, factorize
from bayesdsl.inputs.levels import Spelled
from bayesdsl.inputs.lists import Listed
from bayesdsl.inputs.spelling import as_text, blank, tidy
from bayesdsl.inputs.tokens import Bag
from bayesdsl.inputs.values import Values
from bayesdsl.stats.statistic import Observed
from bayesdsl.terms.finders import Spellings
from bayesdsl.terms.outputs import SqlWriter
from bayesdsl.terms.ranges import Range, margins
from bayesdsl.terms.sparse import for_query
from bayesdsl.terms.tokens import Amounts, Occurrences

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_NOTHING = "nothing"
# Training keeps only the totals of a count, so its range is taken to be that of a text's words.
_COUNT_RANGE = (0.0, 8.0)


@dataclass(frozen=True)
class Elements(Occurrences):
    """The vocabulary is the levels of `finder`."""

    phrasing = (" has ", "")
    noun = "element"

    finder: Spellings

    def bag_of(self, values: Listed) -> Bag:
        """Each spelling of a known element takes that element's name."""
        level = self.finder.rows(Spelled(values.distinct))
        (unseen,) = (level >= len(self.vocabulary)).nonzero()
        level[unseen] = len(self.vocabulary) + np.arange(len(unseen))
        names = pl.concat([self.vocabulary.alias(""), tidy(values.distinct[unseen]).alias("")])
        token, tokens = factorize(names.gather(level))
        return Bag(len(values.lengths), tokens, values.rows, token[values.codes])

    def unseen(self, values: Listed, encoded: Amounts) -> Bools:
        return np.asarray((encoded.known == 0) & (values.lengths > 0))

    def in_words(self, cells: Sequence[pl.Series]) -> pl.Series:
        if not cells[0].dtype.is_nested():
            return tidy(cells[0])
        text = cells[0].cast(pl.List(pl.String), strict=False).list.join(", ")
        return text.set(pl.Series(blank(text)), _NOTHING)

    def sql(self, writer: SqlWriter) -> Sequence[str]:
        return writer.by_element(self.finder.known, for_query(self.table))


@dataclass(frozen=True)
class Tallies(Occurrences):
    """The vocabulary is the names of the columns. `matrix_of` gives their values, without any zeros."""

    phrasing = (" has ", "")
    noun = "element"

    matrix_of: Callable[[Values], csr_array[np.float64]]

    def encode(self, values: Values) -> Amounts:
        matrix = self.matrix_of(values)
        return Amounts(matrix, np.sign(np.diff(matrix.indptr), dtype=np.float64))

    def bag_of(self, values: Values) -> Bag:
        entries = self.matrix_of(values).tocoo()
        row, column = (place.astype(np.intp) for place in entries.coords)
        return Bag(entries.shape[0], self.vocabulary, row, column, amount=entries.data)

    def bounds(self, boxes: Range, against: int) -> Range:
        """A margin is linear in the counts."""
        each = margins(self.table.take(np.arange(len(self.table)), axis=0), against)
        low, high = np.nan_to_num(boxes)
        up, down = np.maximum(each, 0), np.minimum(each, 0)
        return Range(low @ up + high @ down, high @ up + low @ down)

    def slopes(self, boxes: Range, at: int, against: int) -> Range:
        return Range.of(margins(self.table.take(np.full(len(boxes.low), at), axis=0), against))

    def observed(self) -> Sequence[Observed]:
        return [replace(super().observed()[0], span=_COUNT_RANGE, assumed=True)] * len(self.vocabulary)

    def in_words(self, cells: Sequence[pl.Series]) -> pl.Series:
        """The counts that are not 0, as the table writes them."""
        parts = []
        for name, column in zip(self.vocabulary, cells, strict=True):
            text = as_text(column).str.strip_chars()
            (rows,) = text.str.contains("[1-9]|true").fill_null(False).to_numpy().nonzero()
            parts.append(pl.DataFrame({"row": rows, "part": f"{name} ×" + text.gather(rows)}))
        worded = pl.concat(parts).group_by("row").agg(pl.col("part").str.join(", ")).sort("row")
        return pl.repeat(_NOTHING, len(cells[0]), eager=True).scatter(worded["row"], worded["part"])

    def landmarks(self, at: int, most: int) -> Sequence[Any]:
        return [0.0, 1.0]

    def sql(self, writer: SqlWriter) -> Sequence[str]:
        def term(count: str, logarithm: float) -> str:
            if logarithm == -math.inf:
                return f"CASE WHEN {count} > 0 THEN {writer.logarithm(logarithm)} ELSE 0 END"
            return f"{count} * {writer.number(logarithm)}"

        counts = self._counts_sql(writer)
        return [writer.total(list(map(term, counts, logs.tolist()))) for logs in for_query(self.table).T]

    def evidence_sql(self, writer: SqlWriter) -> str:
        return f"sign({writer.total(self._counts_sql(writer))})"

    def _counts_sql(self, writer: SqlWriter) -> list[str]:
        return [f"coalesce({writer.read_number(at)}, 0)" for at in range(len(self.vocabulary))]
