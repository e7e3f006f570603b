"""Scoring a table one batch at a time, and warning of inputs that have plainly broken since training.

`score_table` scores with one model, and `score_jobs` with several at once, as cross-validation does. For each
batch, every feature's columns are read, its term encodes them, and the plan's kernel adds the terms. Cheap
counts of unseen, missing and out-of-range values are kept on the way, and become warnings at the end.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl._utils.parallel import map_in_threads
from bayesdsl.columns.base import ColumnInput, Values, sum_text_column_costs
from bayesdsl.columns.unreadable import UnreadableCells
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.term_mixins import format_epoch_date, format_figure
from bayesdsl.distributions.term_protocols import Discrete, SumOfPieces
from bayesdsl.errors import counted, listed, quoted, warn
from bayesdsl.io.column_reader import UNSEEN_ADVICE, BatchReader
from bayesdsl.io.sources import Table, TableLike, open_table
from bayesdsl.io.table import (
    BATCH_ROWS,
    Batch,
    ColumnRequest,
    find_flag_only_columns,
    find_list_columns,
    find_number_only_columns,
    make_invalid_values_error,
)
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor, Output, Plan
from bayesdsl.model.training import counting_invalid_values, find_numeric_columns_of_spec, make_column_reader

Result = TypeVar("Result")
AnyJob = TypeVar("AnyJob", bound="ScoringJob")

# The most scores, rows times classes, that one batch may have.
_MAX_BATCH_SCORES = 1 << 22
# The significant digits with which a derived number is shown.
_DIGITS_SHOWN = 7

# With fewer rows than this, in training or in a batch, missing and far values are not counted.
_MIN_CHECKED_ROWS = 20
# The shares of the rows that warnings call "nearly every" and "most".
_NEARLY_ALL, _MOST = 0.9, 0.5
# A number is far outside the training range once it is this share of the range's width beyond it,
# or this share below a positive minimum, as it is in larger units.
_FAR_MARGIN = 0.5
# Of a text, training kept only the count of words. With this many per row, it was nearly always present.
_USUAL_WORDS_PER_ROW = 3
# A column of numbers is checked in full only if one of this many, evenly spaced, is missing or far.
_PROBE_COUNT = 12
_MAX_RANGE_WARNINGS = 5

# A column is worth a warning when this many of its values, and this share, were never seen.
_MANY_UNSEEN, _MANY_UNSEEN_SHARE = 5, 0.25


@dataclass(frozen=True)
class ScoringJob:
    """A batch to score.

    Attributes:
        batch: The rows.
        rows_by_plan: For each plan, the indices of the rows that it scores. None means that one plan scores
            all.
    """

    batch: Batch
    rows_by_plan: Sequence[Ints] | None = None


@dataclass(frozen=True)
class ScoredBatch:
    """The result of scoring a batch with one plan.

    Attributes:
        batch: The whole batch, even if the plan scored only some of its rows.
        values: What each active factor read from the scored rows.
        encoded: Those values, as each factor's term encoded them.
        scores: The scores, of shape (classes, rows).
    """

    batch: Batch
    values: Sequence[Values]
    encoded: Sequence[Any]
    scores: Floats

    def format_values(self, factor: Factor, rows: Ints | None = None) -> pl.Series:
        """Return a factor's values as text for people to read, in the given `rows` or else in all rows."""
        cells = [self.read_cells(factor_input) for factor_input in factor.inputs]
        return factor.term.in_words(cells if rows is None else [column.gather(rows) for column in cells])

    def read_cells(self, factor_input: ColumnInput) -> pl.Series:
        """Return an input's cells as the table has them. Derived numbers that are not whole are rounded."""
        cells = self.batch.get_batch_for(factor_input).columns[factor_input.column]
        if factor_input.derivation is None or not cells.dtype.is_float():
            return cells
        return cells.zip_with(cells == cells.floor(), cells.round_sig_figs(_DIGITS_SHOWN))


def score_table(
    fitted: FittedModel,
    table: Table,
    finish: Callable[[ScoredBatch], Result],
    output: Output = "posterior",
    wanted: ColumnRequest | None = None,
    *,
    shows_cells: bool = True,
) -> Iterator[Result]:
    """Score every row of a table with one model, and yield `finish(scored)` for each batch in order.

    `wanted` is the columns to read, which by default are only those that the model needs. `shows_cells` says
    that `finish` shows the model's cells as they are spelled. If not, a reader may parse them as it goes.
    """
    as_spelled = wanted or select_scoring_columns(fitted)
    inputs = () if shows_cells else fitted.plan.inputs
    typed = replace(
        as_spelled, numbers=find_number_only_columns(inputs), flags=find_flag_only_columns(inputs)
    )
    # The table is read a second time only to quote its invalid values.
    requests = iter([typed, as_spelled])

    def iter_jobs(doing: str) -> Iterator[ScoringJob]:
        return map(ScoringJob, split_for_scoring(fitted.plan, table.batches(next(requests), doing)))

    reader = make_column_reader(fitted.spec, table)
    return score_jobs([fitted.plan], reader, iter_jobs, lambda _, results: finish(results[0]), output)


def score_jobs(
    plans: Sequence[Plan],
    reader: BatchReader,
    jobs: Callable[[str], Iterable[AnyJob]],
    finish: Callable[[AnyJob, list[ScoredBatch]], Result],
    output: Output = "posterior",
) -> Iterator[Result]:
    """Score each job with the plans, and yield `finish(job, results)` for each in order.

    Warnings about the whole table are issued after the last. `jobs` takes a label for the progress display
    and returns the jobs. It is called a second time if there are invalid values to count.
    """

    def score_job(job: AnyJob) -> tuple[Result, list[_Diagnostics]]:
        results = score_one_job(plans, reader, job, output)
        diagnostics = [
            _Diagnostics.from_batch(plan, scored.values, scored.encoded, scored.scores)
            for plan, scored in zip(plans, results, strict=True)
        ]
        return finish(job, results), diagnostics

    def iter_checks(job: AnyJob) -> Iterator[Callable[[], object]]:
        for factors in zip(*(plan.active for plan in plans), strict=True):
            yield partial(_encode_feature, factors, reader, job)

    total = _Diagnostics()
    with counting_invalid_values(lambda: jobs("Checking"), iter_checks):
        for result, diagnostics in map_in_threads(score_job, jobs("Scoring")):
            total = sum(diagnostics, total)
            yield result
    for message in total.iter_warnings():
        warn(message)


def score_one_job(
    plans: Sequence[Plan], reader: BatchReader, job: ScoringJob, output: Output
) -> list[ScoredBatch]:
    """Read a batch once, then encode and score it with each of the plans, which are all of one spec."""
    if job.rows_by_plan is None:
        return [_score_whole_batch(plans[0], reader, job, output)]
    by_factor = [
        _encode_feature(factors, reader, job)
        for factors in zip(*(plan.active for plan in plans), strict=True)
    ]
    results = []
    for plan_index, plan in enumerate(plans):
        values = [by_plan[plan_index].values for by_plan in by_factor]
        encoded = [by_plan[plan_index].encoded for by_plan in by_factor]
        rows = len(job.rows_by_plan[plan_index])
        results.append(ScoredBatch(job.batch, values, encoded, plan.kernel.score(encoded, rows, output)))
    return results


def _score_whole_batch(plan: Plan, reader: BatchReader, job: ScoringJob, output: Output) -> ScoredBatch:
    """Score every row with one plan. The range of plain numbers is checked only if the scores call for it."""
    values, encoded, unchecked = list[Values](), [], list[ColumnInput]()
    for index, factor in enumerate(plan.active):
        if index in plan.kernel.revealing and (
            plain := reader.read_plain_numbers(factor.inputs[0], job.batch)
        ):
            unchecked += factor.inputs
            values.append(plain)
            encoded.append(factor.term.encode(plain))
        else:
            (result,) = _encode_feature([factor], reader, job)
            values.append(result.values)
            encoded.append(result.encoded)
    check_range = partial(reader.read_inputs, unchecked, job.batch)
    return ScoredBatch(
        job.batch, values, encoded, plan.kernel.score(encoded, len(job.batch), output, check_range)
    )


class _Encoded(NamedTuple):
    """The values that a factor read, and the same values as its term encoded them."""

    values: Values
    encoded: Any


def _encode_feature(factors: Sequence[Factor], reader: BatchReader, job: ScoringJob) -> list[_Encoded]:
    """Read one feature's values once, and encode each plan's rows with that plan's factor.

    `factors` has the feature's factor in each plan. An unseen level raises an error if the spec says so.
    """
    inputs = factors[0].inputs
    values = reader.read_inputs(inputs, job.batch)
    if job.rows_by_plan is None:
        results = [_Encoded(values, factors[0].term.encode(values))]
    else:
        if len(job.rows_by_plan) > 1:
            values = values.prepare_for_subsets([factor_input.reading for factor_input in inputs])
        parts = zip(factors, map(values.take, job.rows_by_plan), strict=True)
        results = [_Encoded(part, factor.term.encode(part)) for factor, part in parts]
    for column, factor_input in enumerate(inputs):
        if not factor_input.refuse_unseen:
            continue
        unseen = np.zeros(len(job.batch), bool)
        for plan_index, (factor, result) in enumerate(zip(factors, results, strict=True)):
            term = factor.term
            if (
                isinstance(term, Discrete)
                and (is_unseen := term.unseen_in_column(column, *result)) is not None
            ):
                unseen[slice(None) if job.rows_by_plan is None else job.rows_by_plan[plan_index]] = is_unseen
        if unseen.any():
            fault = UnreadableCells(unseen, "which is an unseen level", UNSEEN_ADVICE)
            raise make_invalid_values_error(job.batch.get_batch_for(factor_input), factor_input.column, fault)
    return results


def open_for_scoring(fitted: FittedModel, data: TableLike) -> Table:
    """Open a table with the model's data settings, and with the number and date formats of its training."""
    return replace(open_table(data, fitted.spec.data.for_new_files()), trained=fitted.summary.formats)


def select_scoring_columns(fitted: FittedModel, also: Sequence[str] = ()) -> ColumnRequest:
    """Return the columns that scoring reads: those of the active factors, and the ones named in `also`."""
    sources = fitted.plan.sources
    columns = (*(source.column for source in sources), *also)
    return ColumnRequest(
        columns,
        target=fitted.spec.target,
        lists=find_list_columns(sources),
        numeric=find_numeric_columns_of_spec(fitted.spec),
        relations=fitted.relations,
    )


def choose_batch_rows(classes: int) -> int:
    """Return the most rows to score at once for this number of classes."""
    return min(BATCH_ROWS, _MAX_BATCH_SCORES // classes)


def split_for_scoring(plan: Plan, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Split batches into ones that are small enough for the plan to score."""
    texts = sum_text_column_costs(plan.inputs)
    for batch in batches:
        yield from batch.split_evenly(choose_batch_rows(len(plan.classes)), texts)


def predict_labels(fitted: FittedModel, posterior: Floats, name: str = "prediction") -> pl.Series:
    """Return each row's predicted label, or null if the row is impossible or the model abstains."""
    return _gather_labels(fitted, fitted.plan.predict_classes(posterior), name)


def _gather_labels(fitted: FittedModel, choice: Ints, name: str) -> pl.Series:
    """Return the label of each chosen class index, or null for -1."""
    labels_then_null = fitted.classes.to_series().extend_constant(None, 1)
    return labels_then_null.gather(choice).alias(name)


def tabulate_scores(scores: Floats, names: Sequence[str]) -> pl.DataFrame:
    """Return (classes, rows) scores as a frame with a column for each class, and null in place of NaN."""
    has_impossible = bool(np.isnan(scores[0]).any())
    return pl.DataFrame(
        [
            pl.Series(name, class_scores, nan_to_null=has_impossible)
            for name, class_scores in zip(names, scores, strict=True)
        ]
    )


@dataclass(frozen=True)
class _InputAnomalies:
    """Counts of missing and out-of-range values, which add up over batches.

    Attributes:
        rows: The number of rows in the batches that were large enough to check.
        missing: The missing values in each column that training nearly always had a value for.
        far: The numbers in each column that are far outside its training range.
        ranges: What training saw of each column in `far`.
    """

    rows: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    far: Counter[str] = field(default_factory=Counter)
    ranges: dict[str, Observed] = field(default_factory=dict)

    @classmethod
    def from_batch(
        cls, plan: Plan, values: Sequence[Values], encoded: Sequence[Any], rows: int
    ) -> _InputAnomalies:
        """Count the anomalies in one batch, given what each active factor read and encoded."""
        if min(rows, plan.training_weight) < _MIN_CHECKED_ROWS:
            return _NO_ANOMALIES
        counts = cls(rows)
        for factor, factor_values, factor_encoded in zip(plan.active, values, encoded, strict=True):
            counts._count_factor(factor, factor_values, factor_encoded, plan.training_weight)
        return counts

    def _count_factor(self, factor: Factor, values: Values, encoded: Any, training_weight: float) -> None:
        """Record the missing and far values in the columns of one factor."""
        term = factor.term
        if isinstance(term, SumOfPieces) and len(factor.observed) > 1:
            # Of columns that are counted together, training kept neither their ranges nor their gaps.
            return
        usual_count = training_weight * (
            _USUAL_WORDS_PER_ROW if isinstance(term, SumOfPieces) else _NEARLY_ALL
        )
        for factor_input, part, observed in zip(factor.inputs, values.parts(), factor.observed, strict=True):
            if (numbers := part.as_numbers()) is not None:
                if not self._probe_numbers(factor_input.column, numbers, observed):
                    continue
                missing = part.missing()
            elif part is values and isinstance(term, Discrete):
                missing = term.missing_from_encoded(values, encoded)
            else:
                missing = part.missing()
            if (count := np.count_nonzero(missing)) and observed.count.sum() >= usual_count:
                self.missing[factor_input.column] = int(count)

    def _probe_numbers(self, column: str, numbers: Floats, observed: Observed) -> bool:
        """Tell whether any of a few sampled numbers is missing or far. If so, record all the far ones."""
        low, high = _find_plausible_range(observed)
        for number in numbers[:: max(1, len(numbers) // _PROBE_COUNT)].tolist():
            if not low <= number <= high:
                break
        else:
            return False
        if far := np.count_nonzero((numbers < low) | (numbers > high)):
            self.far[column], self.ranges[column] = int(far), observed
        return True

    def __add__(self, other: _InputAnomalies) -> _InputAnomalies:
        if not other.rows:
            return self
        return _InputAnomalies(
            self.rows + other.rows,
            self.missing + other.missing,
            self.far + other.far,
            self.ranges | other.ranges,
        )

    def iter_warnings(self) -> Iterator[str]:
        """Yield a warning for the columns that are nearly all missing, and for each that is mostly far."""
        advice = "`bayesdsl drift` shows what has changed"
        if blank := [name for name, count in self.missing.items() if count >= _NEARLY_ALL * self.rows]:
            yield (
                f"{listed(blank)} {'is' if len(blank) == 1 else 'are'} missing in nearly every row, "
                f"but training nearly always had a value; {advice}"
            )
        far = [name for name, count in self.far.items() if count > _MOST * (self.rows - self.missing[name])]
        for name in far[:_MAX_RANGE_WARNINGS]:
            observed = self.ranges[name]
            low, high = map(format_epoch_date if observed.dates else format_figure, observed.span or ())
            yield (
                f"most values of {quoted(name)} are far outside the training range, {low} to {high}, "
                f"so these predictions are suspect; {advice}"
            )


_NO_ANOMALIES = _InputAnomalies()


def _find_plausible_range(observed: Observed) -> tuple[float, float]:
    """Return the bounds beyond which a number is far outside the training range.

    They are infinite if training kept no range, or saw only one value.
    """
    if observed.span is None or observed.assumed or observed.span[0] == observed.span[1]:
        return -np.inf, np.inf
    low, high = observed.span
    margin = _FAR_MARGIN * (high - low)
    return low - (min(margin, _FAR_MARGIN * low) if low > 0 else margin), high + margin


@dataclass(frozen=True)
class _Diagnostics:
    """The counts from which the warnings about a scored table are made. They add up over batches.

    Attributes:
        rows: The number of rows that were scored.
        impossible: The number of rows that no class can produce.
        unseen: For each feature, the number of values that training never saw.
        anomalies: The missing and out-of-range values.
    """

    rows: int = 0
    impossible: int = 0
    unseen: Counter[str] = field(default_factory=Counter)
    anomalies: _InputAnomalies = field(default_factory=_InputAnomalies)

    @classmethod
    def from_batch(
        cls, plan: Plan, values: Sequence[Values], encoded: Sequence[Any], scores: Floats
    ) -> _Diagnostics:
        """Count one batch, given what each active factor read and encoded, and the (classes, rows) scores."""
        unseen: Counter[str] = Counter()
        for factor, factor_values, factor_encoded in zip(plan.active, values, encoded, strict=True):
            is_unseen = (
                factor.term.unseen(factor_values, factor_encoded)
                if isinstance(factor.term, Discrete)
                else None
            )
            if is_unseen is not None and (count := np.count_nonzero(is_unseen)):
                unseen[factor.name] = int(count)
        return cls(
            scores.shape[1],
            _count_impossible(scores),
            unseen,
            _InputAnomalies.from_batch(plan, values, encoded, scores.shape[1]),
        )

    def __add__(self, other: _Diagnostics) -> _Diagnostics:
        return _Diagnostics(
            self.rows + other.rows,
            self.impossible + other.impossible,
            self.unseen + other.unseen,
            self.anomalies + other.anomalies,
        )

    def iter_warnings(self) -> Iterator[str]:
        """Yield the warnings that these counts call for."""
        if self.impossible:
            yield (
                f"no class can produce {counted(self.impossible, 'row')}, "
                "so their results are null; use smoothing above 0"
            )
        yield from self.anomalies.iter_warnings()
        for name, count in self.unseen.items():
            if count >= max(_MANY_UNSEEN, _MANY_UNSEEN_SHARE * self.rows):
                yield (
                    f"{count:,} of {self.rows:,} values of {quoted(name)} are "
                    "unseen in training and add nothing; is it the same column?"
                )


def _count_impossible(scores: Floats) -> int:
    """Count the rows that no class can produce: their posteriors are NaN, or their joint scores all -inf."""
    possible = np.isfinite(scores[0])
    if possible.all():
        return 0
    return int(np.count_nonzero(~np.isfinite(scores[:, ~possible]).any(axis=0)))
