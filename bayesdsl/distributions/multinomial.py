"""The multinomial distribution, over the elements of a list or over columns of counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, cast

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints, Lexicon, factorize
from bayesdsl.columns.base import Input, Reading, Values
from bayesdsl.columns.levels import Spelled
from bayesdsl.columns.lists import Listed, Lists
from bayesdsl.columns.numbers import Measured, Numbers
from bayesdsl.columns.spelling import as_text, blank, commonest_spellings, fold, strings, tidy
from bayesdsl.columns.text import Bag
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.encoders import CategoryEncoder
from bayesdsl.distributions.feature import Conflict, Context, Feature
from bayesdsl.distributions.feature_protocols import (
    Prunable,
    Pruning,
    Simulated,
    Simulation,
    Validated,
    prune_levels,
    refuse_large_table,
)
from bayesdsl.distributions.levels import KnownLevels, find_predictive_spellings, warn_of_joined_spellings
from bayesdsl.distributions.options import MinCount, Word
from bayesdsl.distributions.ranges import Range, margins
from bayesdsl.distributions.statistics.base import Observed, Rows
from bayesdsl.distributions.statistics.counts import Counts
from bayesdsl.distributions.term_protocols import Bounded
from bayesdsl.distributions.tokens import LEAST_SMOOTHING, Amounts, Occurrences, set_aside, smoothed_logs
from bayesdsl.errors import DataError, quoted

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_NOTHING = "nothing"
# Training keeps only the totals of a count, so its range is taken to be that of a text's words.
_COUNT_RANGE = (0.0, 8.0)


@dataclass(frozen=True)
class Elements(Occurrences):
    """The vocabulary is the levels of `encoder`."""

    phrasing = (" has ", "")
    noun = "element"

    encoder: CategoryEncoder

    def bag_of(self, values: Listed) -> Bag:
        """Each spelling of a known element takes that element's name."""
        level = self.encoder.find_rows(Spelled(values.distinct))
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

    def expression(self, inputs: Sequence[Input]) -> tree.TermExpression:
        return tree.TermExpression(
            tree.ElementSum(inputs[0], self.encoder.known, self.table), tree.KnownShare()
        )


@dataclass(frozen=True)
class Tallies(Occurrences, Bounded):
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

    def expression(self, inputs: Sequence[Input]) -> tree.TermExpression:
        counts = [tree.ZeroIfMissing(tree.InputColumn.of(wanted)) for wanted in inputs]
        scores = tree.LinearForm(counts, self.table, np.zeros(self.table.shape[1]))
        return tree.TermExpression(scores, tree.AnyPositive(counts))


if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Multinomial(Feature, Validated, Prunable, Simulated):
    """A list, or columns of counts: P(element) = (count + a) / (elements + a × vocabulary)."""

    statistic = Counts
    counting = ("columns", "separator")
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {
        "columns": [["milk", "brown bread", "Milk's"], ["eggs"]],
        "separator": [";", "--"],
        "min_count": [2],
    }
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {"smoothing": [0.01, 0.1, 0.3, 1.0, 3.0, 10.0]}

    distribution: Literal["multinomial"] = "multinomial"
    columns: Annotated[tuple[Word, ...], Field(min_length=1, max_length=limits.COUNT_COLUMNS)] | None = None
    """Columns of counts to read, in place of a list. Each counts one element."""
    separator: Annotated[Word, Field(min_length=1)] | None = None
    """What stands between the elements in a cell of text."""
    min_count: MinCount = 1
    """An element of a list that training counted fewer times than this is unseen. 1 prunes nothing."""

    def reading(self) -> Reading:
        return Numbers("amount", self.distribution) if self.columns else Lists(self.separator)

    def column_names(self) -> Sequence[str]:
        return self.columns or (self.column,)

    def matrix_of(self, values: Values) -> csr_array[np.float64]:
        """The values of `columns` that are above 0."""
        from scipy.sparse import csc_array

        columns = [cast("Measured", part).numbers for part in values.parts()]
        rows = [np.flatnonzero(column > 0) for column in columns]
        counts = np.concatenate([column[own] for column, own in zip(columns, rows, strict=True)])
        starts = np.cumsum([0, *map(len, rows)])
        return csc_array((counts, np.concatenate(rows), starts), (len(columns[0]), len(columns))).tocsr()

    def summarise(self, values: Values, rows: Rows) -> Counts:
        if self.columns:
            entries = self.matrix_of(values).tocoo()
            row, item = (place.astype(np.intp) for place in entries.coords)
            items, amount = strings(self.columns), entries.data
        else:
            lists = cast("Listed", values)
            row, item, items, amount = lists.rows, lists.codes, as_text(lists.distinct), None
        if rows.weight is not None:
            amount = rows.weight[row] if amount is None else amount * rows.weight[row]
        counts = Counts.added(items, item, rows.label[row], rows.groups, amount)
        return counts if self.columns else counts.with_gaps(values.missing(), rows)

    def prune(self, items: pl.Series, totals: Floats, case_sensitive: bool) -> Pruning | None:
        return None if self.columns else prune_levels(items, totals, self.min_count, case_sensitive)

    def _without_pruned(self, statistic: Counts, case_sensitive: bool) -> Counts:
        if self.min_count == 1:
            return statistic
        totals = statistic.by_item(statistic.count)
        return statistic.only(~prune_levels(statistic.items, totals, self.min_count, case_sensitive).pruned)

    def estimate(self, statistic: Counts, context: Context) -> Occurrences:
        if self.columns:
            counts = self._by_column(statistic)
            return Tallies(counts, smoothed_logs(counts, context.classes, self.smoothing), self.matrix_of)
        statistic = self._without_pruned(statistic, context.case_sensitive)
        known = _levels(statistic, context.case_sensitive)
        counts = _by_level(statistic, known, context.classes)
        table = smoothed_logs(counts, context.classes, self.smoothing)
        return Elements(counts, table, CategoryEncoder(known, context.case_sensitive))

    def _by_column(self, statistic: Counts) -> Counts:
        """A sum of statistics forgets the columns of zeros, which are in the vocabulary all the same."""
        columns = strings(self.columns or ())
        return replace(statistic, items=columns, item=Lexicon(columns).find(statistic.items)[statistic.item])

    def refuse_oversized(self, name: str, statistic: Counts, classes: int) -> None:
        if len(statistic.items) > limits.LEVELS:
            raise DataError(
                f"the feature {quoted(name)} is over the limit of {limits.LEVELS:,} different elements; "
                "if they are ids, leave it out"
            )
        refuse_large_table(self, len(self.columns or statistic.items), classes)

    def warnings(self, name: str, statistic: Counts, case_sensitive: bool) -> Iterable[str]:
        if not self._without_pruned(statistic, case_sensitive).size:
            yield (
                f"the feature {quoted(name)} counted nothing, so it adds nothing; "
                "check its column and options"
            )
        elif not self.columns:
            yield from warn_of_joined_spellings(name, statistic, case_sensitive)

    def telling_spellings(self, statistic: Counts, class_of_label: Ints) -> Sequence[str]:
        return () if self.columns else find_predictive_spellings(statistic, class_of_label)

    def simulate_held_out(self, statistic: Counts, class_weight: Floats, draws: int) -> Simulation | None:
        statistic = self._without_pruned(statistic, case_sensitive=True)
        if not statistic.size:
            return None
        classes = len(class_weight)
        if self.columns:
            counts = self._by_column(statistic)
        else:
            counts = _by_level(statistic, _levels(statistic, case_sensitive=True), classes)
        kept, documents, truth = set_aside(counts, class_weight, draws)
        # Made-up rows are counts by element, whichever way real ones are written.
        table = smoothed_logs(kept, classes, self.smoothing or LEAST_SMOOTHING)
        return Simulation(Tallies(kept, table, self.matrix_of), Amounts.all_known(documents), truth)

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        if self.columns and self.separator is not None:
            yield Conflict("separator", "'separator' splits text, but 'columns' hold counts", "keep one")
        if self.columns and self.min_count > 1:
            yield Conflict(
                "min_count", "'min_count' prunes the elements of lists", "take a rare one out of 'columns'"
            )
        for column, times in Counter(self.columns).items():
            if times > 1:
                yield Conflict("columns", f"the column {quoted(column)} is listed twice", "remove one")


def _levels(statistic: Counts, case_sensitive: bool) -> KnownLevels:
    spelled = tidy(statistic.items)
    levels: pl.Series = commonest_spellings(spelled, statistic.by_item(statistic.count), case_sensitive)
    keys = fold(levels, case_sensitive)
    return KnownLevels(levels, keys, statistic.items, Lexicon(keys).find(fold(spelled, case_sensitive)))


def _by_level(statistic: Counts, known: KnownLevels, classes: int) -> Counts:
    return Counts.added(known.levels, known.level[statistic.item], statistic.label, classes, statistic.count)
