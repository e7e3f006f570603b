"""A list of elements, or columns that count them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, cast

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl import limits
from bayesdsl.arrays import Floats, Ints, Lexicon
from bayesdsl.contrasts.bags import Bags
from bayesdsl.contrasts.contrast import Contrast, Survey
from bayesdsl.errors import DataError, quoted
from bayesdsl.families.base import Conflict, Context, Feature, Rehearsal, refuse_large_table
from bayesdsl.families.level_warnings import joined_spellings, telling_spellings
from bayesdsl.families.options import Word
from bayesdsl.families.pruning import MinCount, Pruning, prune_levels
from bayesdsl.families.rehearsing import LEAST_SMOOTHING, set_aside
from bayesdsl.inputs.lists import Listed, Lists
from bayesdsl.inputs.measured import Measured, Numbers
from bayesdsl.inputs.spelling import as_text, commonest_spellings, fold, strings, tidy
from bayesdsl.inputs.values import Reading, Values
from bayesdsl.reference.likelihood import Formula, Training
from bayesdsl.reference.multinomial import multinomial
from bayesdsl.stats.counts import Counts
from bayesdsl.stats.statistic import Rows
from bayesdsl.terms.elements import Elements, Tallies
from bayesdsl.terms.finders import Spellings
from bayesdsl.terms.outputs import KnownLevels
from bayesdsl.terms.tokens import Amounts, Occurrences, smoothed_logs

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Multinomial(Feature):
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
        return Elements(counts, table, Spellings(known, context.case_sensitive))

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
            yield from joined_spellings(name, statistic, case_sensitive)

    def telling_spellings(self, statistic: Counts, class_of_label: Ints) -> Sequence[str]:
        return () if self.columns else telling_spellings(statistic, class_of_label)

    def reference(self, training: Training) -> Formula:
        return multinomial(training)

    def contrasts(
        self, statistic: Counts, term: Occurrences, values: Values, survey: Survey
    ) -> Sequence[Contrast]:
        pruned = survey.compact and self.min_count > 1
        if self.min_count > 1 and not pruned:
            # The rare elements tell how many unseen ones to expect.
            context = Context(len(survey.class_weight), survey.case_sensitive)
            term = self.model_copy(update={"min_count": 1}).estimate(statistic, context)
        counts, bag = replace(term.counts, present=statistic.present), term.bag_of(values)
        return Bags(counts, bag, values.missing(), survey, term.noun, pruned, not self.columns).with_gaps()

    def rehearsal(self, statistic: Counts, class_weight: Floats, draws: int) -> Rehearsal | None:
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
        return Rehearsal(Tallies(kept, table, self.matrix_of), Amounts.all_known(documents), truth)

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
