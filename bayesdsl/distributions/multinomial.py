"""The multinomial distribution, over the elements of a list or over columns of counts.

Both forms are a bag of elements, and are scored as text is: see `tokens`. A list learns its vocabulary in
training and becomes a `ListTerm`. With `columns`, the vocabulary is the columns' names, and the term is a
`CountColumnsTerm`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, cast

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints, StringIndex, factorize
from bayesdsl.columns.base import ColumnInput, Reading, Values
from bayesdsl.columns.levels import LevelValues
from bayesdsl.columns.lists import ListReading, ListValues, spell_out_lists
from bayesdsl.columns.numbers import Measured, Numbers
from bayesdsl.columns.spelling import (
    as_text,
    choose_commonest_spellings,
    find_blank_cells,
    fold_case,
    normalize_spelling,
    to_string_series,
)
from bayesdsl.columns.text import TokenBag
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
from bayesdsl.distributions.ranges import Range, compute_margins
from bayesdsl.distributions.statistics.base import Observed, Rows
from bayesdsl.distributions.statistics.counts import Counts
from bayesdsl.distributions.term_protocols import Bounded
from bayesdsl.distributions.tokens import (
    MIN_SIMULATION_SMOOTHING,
    BagTerm,
    DocumentMatrix,
    estimate_log_probabilities,
    simulate_documents,
)
from bayesdsl.errors import DataError, quoted

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from bayesdsl.distributions import expression_tree as tree

# How an explanation shows an empty list, or a row of zeros.
_EMPTY_ROW = "nothing"
# Training keeps only the totals of a column of counts, so this range is assumed for its values.
_COUNT_RANGE = (0.0, 8.0)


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
        return Numbers("amount", self.distribution) if self.columns else ListReading(self.separator)

    def column_names(self) -> Sequence[str]:
        return self.columns or (self.column,)

    def build_matrix(self, values: Values) -> csr_array[np.float64]:
        """Return the counts in `columns` as a sparse matrix of rows by columns. A missing count is 0."""
        from scipy.sparse import csc_array

        columns = [cast("Measured", part).numbers for part in values.parts()]
        rows = [np.flatnonzero(column > 0) for column in columns]
        counts = np.concatenate(
            [column[positive_rows] for column, positive_rows in zip(columns, rows, strict=True)]
        )
        starts = np.cumsum([0, *map(len, rows)])
        return csc_array((counts, np.concatenate(rows), starts), (len(columns[0]), len(columns))).tocsr()

    def summarise(self, values: Values, rows: Rows) -> Counts:
        amount: Floats | None
        if self.columns:
            entries = self.build_matrix(values).tocoo()
            row, item = (place.astype(np.intp) for place in entries.coords)
            items, amount = to_string_series(self.columns), entries.data
        else:
            lists = cast("ListValues", values)
            row, item, items, amount = lists.rows, lists.codes, as_text(lists.distinct), lists.counts
        if rows.weight is not None:
            amount = rows.weight[row] if amount is None else amount * rows.weight[row]
        counts = Counts.from_entries(items, item, rows.label[row], rows.groups, amount)
        return counts if self.columns else counts.with_present_weight(values.missing(), rows)

    def prune(self, items: pl.Series, totals: Floats, case_sensitive: bool) -> Pruning | None:
        return None if self.columns else prune_levels(items, totals, self.min_count, case_sensitive)

    def _drop_pruned(self, statistic: Counts, case_sensitive: bool) -> Counts:
        """Return the counts without the elements that are rarer than `min_count`."""
        if self.min_count == 1:
            return statistic
        totals = statistic.sum_by_item(statistic.count)
        return statistic.select_items(
            ~prune_levels(statistic.items, totals, self.min_count, case_sensitive).pruned
        )

    def estimate(self, statistic: Counts, context: Context) -> BagTerm:
        if self.columns:
            counts = self._index_by_column(statistic)
            return CountColumnsTerm(
                counts, estimate_log_probabilities(counts, context.classes, self.smoothing), self.build_matrix
            )
        statistic = self._drop_pruned(statistic, context.case_sensitive)
        known = _find_levels(statistic, context.case_sensitive)
        counts = _sum_by_level(statistic, known, context.classes)
        table = estimate_log_probabilities(counts, context.classes, self.smoothing)
        return ListTerm(counts, table, CategoryEncoder(known, context.case_sensitive))

    def _index_by_column(self, statistic: Counts) -> Counts:
        """Return the counts with one item for each of `columns`, in that order.

        Adding statistics drops a column that held only zeros, but it is still in the vocabulary.
        """
        columns = to_string_series(self.columns or ())
        return replace(
            statistic, items=columns, item=StringIndex(columns).find(statistic.items)[statistic.item]
        )

    def refuse_oversized(self, name: str, statistic: Counts, classes: int) -> None:
        if len(statistic.items) > limits.LEVELS:
            raise DataError(
                f"the feature {quoted(name)} is over the limit of {limits.LEVELS:,} different elements; "
                "if they are ids, leave it out"
            )
        refuse_large_table(self, len(self.columns or statistic.items), classes)

    def warnings(self, name: str, statistic: Counts, case_sensitive: bool) -> Iterable[str]:
        if not self._drop_pruned(statistic, case_sensitive).size:
            yield (
                f"the feature {quoted(name)} counted nothing, so it adds nothing; "
                "check its column and options"
            )
        elif not self.columns:
            yield from warn_of_joined_spellings(name, statistic, case_sensitive)

    def find_predictive_spellings(self, statistic: Counts, class_of_label: Ints) -> Sequence[str]:
        return () if self.columns else find_predictive_spellings(statistic, class_of_label)

    def simulate_held_out(self, statistic: Counts, class_weight: Floats, draws: int) -> Simulation | None:
        statistic = self._drop_pruned(statistic, case_sensitive=True)
        if not statistic.size:
            return None
        classes = len(class_weight)
        if self.columns:
            counts = self._index_by_column(statistic)
        else:
            counts = _sum_by_level(statistic, _find_levels(statistic, case_sensitive=True), classes)
        kept, documents, truth = simulate_documents(counts, class_weight, draws)
        # Simulated rows are counts by element, so a list is scored as columns of counts too.
        table = estimate_log_probabilities(kept, classes, self.smoothing or MIN_SIMULATION_SMOOTHING)
        return Simulation(
            CountColumnsTerm(kept, table, self.build_matrix), DocumentMatrix.all_known(documents), truth
        )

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


@dataclass(frozen=True)
class ListTerm(BagTerm):
    """The fitted term of a list. Its vocabulary is the levels of `encoder`, which matches their spellings."""

    phrasing = (" has ", "")
    noun = "element"

    encoder: CategoryEncoder

    def to_bag(self, values: ListValues) -> TokenBag:
        """Return the elements of each list, with every spelling of a known element replaced by its name."""
        level = self.encoder.find_rows(LevelValues(values.distinct))
        (unseen,) = (level >= len(self.vocabulary)).nonzero()
        level[unseen] = len(self.vocabulary) + np.arange(len(unseen))
        names = pl.concat([self.vocabulary.alias(""), normalize_spelling(values.distinct[unseen]).alias("")])
        token, tokens = factorize(names.gather(level))
        counts = values.counts
        return TokenBag(len(values.lengths), tokens, values.rows, token[values.codes], counts, counts)

    def unseen(self, values: ListValues, encoded: DocumentMatrix) -> Bools:
        return np.asarray((encoded.known == 0) & (values.lengths > 0))

    def in_words(self, cells: Sequence[pl.Series]) -> pl.Series:
        if not cells[0].dtype.is_nested():
            return normalize_spelling(cells[0])
        text = spell_out_lists(cells[0])
        return text.set(pl.Series(find_blank_cells(text)), _EMPTY_ROW)

    def expression(self, inputs: Sequence[ColumnInput]) -> tree.TermExpression:
        from bayesdsl.distributions import expression_tree as tree

        return tree.TermExpression(
            tree.ElementSum(inputs[0], self.encoder.known, self.table), tree.KnownShare()
        )


@dataclass(frozen=True)
class CountColumnsTerm(BagTerm, Bounded):
    """The fitted term of columns of counts. Its vocabulary is the names of the columns.

    `build_matrix` turns their values into a sparse matrix of rows by columns, which stores no zeros.
    """

    phrasing = (" has ", "")
    noun = "element"

    build_matrix: Callable[[Values], csr_array[np.float64]]

    def encode(self, values: Values) -> DocumentMatrix:
        matrix = self.build_matrix(values)
        return DocumentMatrix.of(matrix, np.sign(np.diff(matrix.indptr), dtype=np.float64))

    def to_bag(self, values: Values) -> TokenBag:
        entries = self.build_matrix(values).tocoo()
        row, column = (place.astype(np.intp) for place in entries.coords)
        return TokenBag(entries.shape[0], self.vocabulary, row, column, amount=entries.data)

    def bounds(self, boxes: Range, against: int) -> Range:
        """Bound each log-likelihood ratio, which is linear in the counts and so is extreme at a corner."""
        per_count = compute_margins(self.table.take(np.arange(len(self.table)), axis=0), against)
        low, high = np.nan_to_num(boxes)
        positive, negative = np.maximum(per_count, 0), np.minimum(per_count, 0)
        return Range(low @ positive + high @ negative, high @ positive + low @ negative)

    def slopes(self, boxes: Range, column: int, against: int) -> Range:
        return Range.enclosing(
            compute_margins(self.table.take(np.full(len(boxes.low), column), axis=0), against)
        )

    def observed(self) -> Sequence[Observed]:
        return [replace(super().observed()[0], span=_COUNT_RANGE, assumed=True)] * len(self.vocabulary)

    def in_words(self, cells: Sequence[pl.Series]) -> pl.Series:
        """List each row's counts that are not 0, as in "milk ×2, eggs ×1", spelled as the table has them."""
        parts = []
        for name, column in zip(self.vocabulary, cells, strict=True):
            text = as_text(column).str.strip_chars()
            (rows,) = text.str.contains("[1-9]|true").fill_null(False).to_numpy().nonzero()
            parts.append(pl.DataFrame({"row": rows, "part": f"{name} ×" + text.gather(rows)}))
        worded = pl.concat(parts).group_by("row").agg(pl.col("part").str.join(", ")).sort("row")
        return pl.repeat(_EMPTY_ROW, len(cells[0]), eager=True).scatter(worded["row"], worded["part"])

    def landmarks(self, column: int, most: int) -> Sequence[Any]:
        return [0.0, 1.0]

    def expression(self, inputs: Sequence[ColumnInput]) -> tree.TermExpression:
        from bayesdsl.distributions import expression_tree as tree

        counts = [tree.ZeroIfMissing(tree.InputColumn.of(source)) for source in inputs]
        scores = tree.LinearForm(counts, self.table, np.zeros(self.table.shape[1]))
        return tree.TermExpression(scores, tree.AnyPositive(counts))


def _find_levels(statistic: Counts, case_sensitive: bool) -> KnownLevels:
    """Group the counted spellings into levels, each named by its commonest spelling."""
    spelled = normalize_spelling(statistic.items)
    levels: pl.Series = choose_commonest_spellings(
        spelled, statistic.sum_by_item(statistic.count), case_sensitive
    )
    keys = fold_case(levels, case_sensitive)
    return KnownLevels(
        levels, keys, statistic.items, StringIndex(keys).find(fold_case(spelled, case_sensitive))
    )


def _sum_by_level(statistic: Counts, known: KnownLevels, classes: int) -> Counts:
    """Add up the counts of each level's spellings."""
    return Counts.from_entries(
        known.levels, known.level[statistic.item], statistic.label, classes, statistic.count
    )
