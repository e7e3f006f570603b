"""Gather what a chart of effects shows: which steps and classes, their names, their rows and their effects.

Every effect here comes from `inspection.effects`. This module only chooses the rows that it is averaged
over, and the part of it that fits on a chart. Nothing here needs Altair.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.distributions.lookup import MISSING
from bayesdsl.distributions.term_protocols import Tabular
from bayesdsl.errors import DataError, collect_warnings, listed
from bayesdsl.inspection.effects import tabulate_effects, tabulate_pair_effects
from bayesdsl.inspection.plots.rows import HeldTable, hold_sample
from bayesdsl.inspection.steps import Steps, find_terms, list_steps
from bayesdsl.io.sources import TableLike
from bayesdsl.model.attribution import ColumnTerm, list_column_terms
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.scoring import open_for_scoring, select_scoring_columns
from bayesdsl.model.training import make_column_reader
from bayesdsl.spec.definition import select_with_ancestors
from bayesdsl.spec.descriptions import describe_column

# A table is sampled down to so many rows, and to so many cells, but for that reason never below so many rows.
SAMPLE_ROWS, _SAMPLE_CELLS, _LEAST_SAMPLE_ROWS = 20_000, 5_000_000, 2_000
# Effects are averaged over fewer rows if they need more scores than this, but never over less than so many.
_SCORES_PER_COLUMN, _SCORES_PER_PAIR, _LEAST_AVERAGED_ROWS = 10_000_000, 2_000_000, 100
# A chart has at most so many levels of a column, so many classes, and so many cells of a pair.
_MOST_LEVELS, _MOST_CLASSES, _MOST_CELLS = 30, 12, 50_000
# A chart of a text has at most so many words, of so many classes.
MOST_WORDS, _MOST_WORD_CLASSES = 24, 6
# A level or a cell with less than this share of the rows is rare. It is faint, and no sentence names it.
RARE_SHARE = 0.002


@dataclass(frozen=True)
class ColumnAxis:
    """A column's steps or levels as a reader sees them. The last is always a missing value.

    Attributes:
        steps: The steps themselves.
        label: What the spec calls the column.
        names: The name of each level that is `shown`, by its index, or the label of each step of a number.
        shown: The indices of the steps to draw, in their own order.
        rows: The rows in each step, or None if neither a table nor the model has them.
        step_of_row: The step of each sampled row, or -1 for an unseen level. It is None without a table.
        is_smooth: Whether no term cuts it into bins, so that its effect is a curve.
        refuses_missing: Whether a missing value is an error.
        partners: The labels of the other columns that share a term with it.
    """

    steps: Steps
    label: str
    names: dict[int, str]
    shown: Ints
    rows: Floats | None
    step_of_row: Ints | None
    is_smooth: bool
    refuses_missing: bool
    partners: Sequence[str]

    @property
    def is_number(self) -> bool:
        return self.steps.edges is not None

    @property
    def is_whole(self) -> bool:
        return self.steps.known is not None and self.steps.known.is_whole and not self.is_dates

    @property
    def is_dates(self) -> bool:
        return self.steps.known is not None and self.steps.known.dates

    @property
    def span(self) -> tuple[float, float] | None:
        """The least and greatest number in training, if the model keeps them."""
        known = self.steps.known
        return (known.low, known.high) if known is not None and known.is_finite else None

    @property
    def is_ordered(self) -> bool:
        """Whether the steps are those of a number, or levels that are all numbers."""
        levels = self.steps.labels[: self.missing]
        return self.is_number or not levels.cast(pl.Float64, strict=False).has_nulls()

    @property
    def missing(self) -> int:
        """The index of the step that stands for a missing value."""
        return len(self.steps.cells) - 1

    @property
    def shares(self) -> Floats | None:
        """The share of all rows in each step. Unseen levels have the rest."""
        if self.rows is None:
            return None
        return self.rows / (
            float(self.rows.sum()) or 1.0 if self.step_of_row is None else len(self.step_of_row)
        )

    @property
    def is_rare(self) -> Bools:
        """Whether each step is rare, judged against the commonest value that is shown."""
        if (shares := self.shares) is None:
            return np.zeros(self.missing + 1, bool)
        return _find_rare(shares, shares[self.shown[self.shown != self.missing]].max(initial=0))


@dataclass(frozen=True)
class Curve:
    """One column's effect on some classes.

    Attributes:
        axis: The column's steps.
        classes: The names of the classes that are drawn.
        effect: The mean effect, by step and drawn class.
        band: The 10th and 90th percentiles, each by step and drawn class, or None without a table.
        averaged_rows: The number of the table's rows behind the mean and the band, or 0 if none were needed.
    """

    axis: ColumnAxis
    classes: Sequence[str]
    effect: Floats
    band: Floats | None
    averaged_rows: int


@dataclass(frozen=True)
class PairGrid:
    """What two columns add to one class, beyond their separate effects.

    Attributes:
        first: The steps of one column.
        second: Those of the other.
        class_name: The name of the class.
        effect: The effect by step of `first` and of `second`.
        rows: The table's rows in each cell, or None without a table.
        cells: The two steps of each cell to draw, with the shape (cells, 2).
        strength: The mean absolute effect over the table's rows or, without a table, over the cells.
    """

    first: ColumnAxis
    second: ColumnAxis
    class_name: str
    effect: Floats
    rows: Floats | None
    cells: Ints
    strength: float

    @property
    def is_rare(self) -> Bools:
        """Whether each of the `cells` is rare."""
        if self.rows is None:
            return np.zeros(len(self.cells), bool)
        shares = self.rows[self.cells[:, 0], self.cells[:, 1]] / max(1.0, self.rows.sum())
        return _find_rare(shares, shares.max(initial=0))


def _find_rare(shares: Floats, commonest: float) -> Bools:
    """Tell which shares are below both `RARE_SHARE` and a tenth of the commonest."""
    return shares < min(RARE_SHARE, commonest / 10)


class CurveSource:
    """Gives the curves of some columns of a model, and the grids of their pairs, from one reading of a table.

    A level with fewer than `least_rows` rows is never shown, since it could give a row away. Nor is such a
    cell of a pair, where the steps of a number count together with their neighbours.
    """

    def __init__(
        self,
        fitted: FittedModel,
        columns: Collection[str],
        data: TableLike | None,
        *,
        seed: int = 0,
        least_rows: int = 0,
    ) -> None:
        self._fitted, self._least_rows = _keep_terms_of(fitted, columns), least_rows
        self._axes: dict[str, ColumnAxis] = {}
        self.sample: HeldTable | None = None
        if data is not None and columns:
            wanted = select_scoring_columns(self._fitted)
            most = min(SAMPLE_ROWS, max(_LEAST_SAMPLE_ROWS, _SAMPLE_CELLS // max(1, len(wanted.names))))
            self.sample = hold_sample(open_for_scoring(fitted, data), wanted, most, seed)

    def compute_curve(self, column: str, class_index: int | None = None) -> Curve:
        """Return a column's effect on one class or, by default, on the classes that are worth drawing."""
        axis, terms = self._describe_axis(column), find_terms(self._fitted, column)
        steps = len(axis.steps.cells)
        rows = self._choose_rows(terms, 1, steps, _SCORES_PER_COLUMN)
        # Whatever is odd about the table is not news once for every column.
        with collect_warnings():
            frame = tabulate_effects(self._fitted, column, rows)
        effect, low, high = (frame[name].to_numpy().reshape(steps, -1) for name in ("effect", "low", "high"))
        classes = choose_classes(self._fitted, class_index)
        band = None if rows is None else np.stack([low, high])[:, :, classes]
        return Curve(axis, self._name_classes(classes), effect[:, classes], band, rows.size if rows else 0)

    def compute_pair(self, columns: Sequence[str], class_index: int | None = None) -> PairGrid:
        """Return what two columns add to one class or, by default, to the class that they move most."""
        first, second = map(self._describe_axis, columns)
        shape = len(first.steps.cells), len(second.steps.cells)
        if (size := len(first.shown) * len(second.shown)) > _MOST_CELLS:
            raise DataError(
                f"a heat map of {listed(list(columns))} would have {size:,} cells, over the limit of "
                f"{_MOST_CELLS:,}; effects gives its numbers"
            )
        terms = [term for term in find_terms(self._fitted, columns[0]) if columns[1] in term.inputs]
        averaged = self._choose_rows(terms, 2, shape[0] * shape[1], _SCORES_PER_PAIR)
        with collect_warnings():
            frame = tabulate_pair_effects(self._fitted, columns, averaged)
        effect, rows = frame["effect"].to_numpy().reshape(*shape, -1), _count_cells(first, second)
        cells = np.stack(np.meshgrid(first.shown, second.shown, indexing="ij"), axis=-1).reshape(-1, 2)
        if rows is not None:
            nearby = _add_neighbours(second, _add_neighbours(first, rows).T).T
            cells = cells[nearby[cells[:, 0], cells[:, 1]] >= max(1, self._least_rows)]
        weight, classes = np.ones(shape) if rows is None else rows, choose_classes(self._fitted, class_index)
        strengths = np.einsum("ab,abk->k", weight, np.abs(effect[:, :, classes])) / max(1.0, weight.sum())
        chosen = classes[int(strengths.argmax())]
        (name,) = self._name_classes([chosen])
        return PairGrid(first, second, name, effect[:, :, chosen], rows, cells, float(strengths.max()))

    def _choose_rows(
        self, terms: Sequence[ColumnTerm], varied: int, steps: int, budget: int
    ) -> HeldTable | None:
        """Return the rows to average over, or None if the terms read only the `varied` columns."""
        if self.sample is None or all(len(term.inputs) == varied for term in terms):
            return None
        cost = steps * len(self._fitted.classes) * sum(len(term.inputs) - 1 for term in terms)
        return self.sample.thin(max(_LEAST_AVERAGED_ROWS, budget // cost))

    def _name_classes(self, classes: Sequence[int]) -> list[str]:
        return [str(self._fitted.classes.labels[index]) for index in classes]

    def _describe_axis(self, column: str) -> ColumnAxis:
        if column not in self._axes:
            self._axes[column] = _build_axis(self._fitted, column, self.sample, self._least_rows)
        return self._axes[column]


def choose_classes(fitted: FittedModel, class_index: int | None, most: int = _MOST_CLASSES) -> list[int]:
    """Return the class that was asked for, or else the rarer of two, or else the `most` largest classes."""
    if class_index is not None:
        return [class_index]
    weight = fitted.class_weight
    if len(weight) == 2:
        return [find_focus_class(fitted)]
    largest = np.argsort(-weight, kind="stable")[:most]
    return sorted(largest[weight[largest] > 0].tolist())


def choose_words(fitted: FittedModel, ranked: pl.DataFrame, class_index: int | None = None) -> pl.DataFrame:
    """Return the `class`, `word` and `effect` of the words to draw, given each class's from `rank_words`.

    Of two classes, the words of the other are given as effects against the one that is drawn.
    """
    classes, labels = choose_classes(fitted, class_index, _MOST_WORD_CLASSES), fitted.classes.labels

    def take(index: int, count: int) -> pl.DataFrame:
        words = ranked.filter(pl.col("class") == labels[index]).head(count)
        return words.sort("effect", descending=True, maintain_order=True)

    if len(labels) == 2:
        against = take(1 - classes[0], MOST_WORDS // 2).reverse().with_columns(-pl.col("effect"))
        parts = [pl.concat([take(classes[0], MOST_WORDS // 2), against])]
    else:
        parts = [take(index, MOST_WORDS // len(classes)) for index in classes]
    names = (pl.lit(str(labels[index])).alias("class") for index in classes)
    return pl.concat(part.with_columns(name) for part, name in zip(parts, names, strict=True))


def find_focus_class(fitted: FittedModel) -> int:
    """Return the rarer of a model's two classes, or the second if they tie. Their effects are opposite."""
    return int(fitted.class_weight[1] <= fitted.class_weight[0])


def _keep_terms_of(fitted: FittedModel, columns: Collection[str]) -> FittedModel:
    """Return the model with only the terms that read these columns, since no other changes their effects."""
    names = [
        term.factor.name for term in list_column_terms(fitted) if not term.inputs.keys().isdisjoint(columns)
    ]
    if len(names) == len(fitted.plan.active):
        return fitted
    features = select_with_ancestors(fitted.spec, names)
    statistics = {name: fitted.summary.statistics[name] for name in features}
    return replace(
        fitted,
        spec=fitted.spec.model_copy(update={"features": features}),
        summary=replace(fitted.summary, statistics=statistics),
    )


def _build_axis(fitted: FittedModel, column: str, sample: HeldTable | None, least_rows: int) -> ColumnAxis:
    steps, terms = list_steps(fitted, column), find_terms(fitted, column)
    description = describe_column(fitted.spec, column)
    rows, step_of_row, missing = steps.counts, None, len(steps.cells) - 1
    if sample is not None:
        reader = make_column_reader(fitted.spec, sample)
        step_of_row = np.concatenate([steps.find(fitted, reader, batch) for batch, _ in sample.held])
        rows = np.bincount(step_of_row[step_of_row >= 0], minlength=missing + 1).astype(np.float64)
    uses = [(term.factor, position) for term in terms for position in term.inputs[column]]
    refuses_missing = any(factor.inputs[index].refuse_missing for factor, index in uses)
    if steps.edges is None:
        # Weighted counts do not say how many rows a level had.
        counts = rows if fitted.spec.sample_weight is not None or steps.counts is None else steps.counts
        assert counts is not None, "a model counts the levels that it scores"
        commonest = np.argsort(-counts[:missing], kind="stable")[:_MOST_LEVELS]
        shown = np.sort(commonest[counts[commonest] >= least_rows])
        names = description.name_levels(steps.labels.gather(shown)).to_list()
    else:
        shown, names = np.arange(missing), steps.labels[:missing].to_list()
    partners = dict.fromkeys(name for term in terms for name in term.inputs if name != column)
    return ColumnAxis(
        steps,
        description.label,
        dict(zip(shown.tolist(), names, strict=True)) | {missing: MISSING},
        shown if refuses_missing else np.append(shown, missing),
        rows,
        step_of_row,
        is_smooth=not any(isinstance(factor.term, Tabular) for factor, _ in uses),
        refuses_missing=refuses_missing,
        partners=[describe_column(fitted.spec, name).label for name in partners],
    )


def _count_cells(first: ColumnAxis, second: ColumnAxis) -> Floats | None:
    """Count the sampled rows in each pair of steps, or return None without a table."""
    if first.step_of_row is None or second.step_of_row is None:
        return None
    rows = np.zeros((len(first.steps.cells), len(second.steps.cells)))
    known = (first.step_of_row >= 0) & (second.step_of_row >= 0)
    np.add.at(rows, (first.step_of_row[known], second.step_of_row[known]), 1)
    return rows


def _add_neighbours(axis: ColumnAxis, rows: Floats) -> Floats:
    """Add to the rows of each step of a number, along the first axis, those of the steps on either side."""
    nearby = rows.copy()
    if axis.is_number:
        nearby[1:-1] += rows[:-2]
        nearby[:-2] += rows[1:-1]
    return nearby
