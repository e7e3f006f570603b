"""Scoring a table one batch at a time, and warning of inputs that have plainly broken since training."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl._utils.parallel import in_order
from bayesdsl.columns.base import Input, Values, text_columns
from bayesdsl.columns.unreadable import Unreadable
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.term_mixins import day, figure
from bayesdsl.distributions.term_protocols import Discrete, SumOfPieces
from bayesdsl.errors import counted, listed, quoted, warn
from bayesdsl.io.column_reader import UNSEEN_ADVICE, Reader
from bayesdsl.io.sources import Table, TableLike, open_table
from bayesdsl.io.table import BATCH_ROWS, Batch, Wanted, invalid_values, lists_among
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.plan import Factor, Output, Plan
from bayesdsl.model.training import counting_invalid_values, numeric_columns_of, reader_for

# Fewer rows than this, in training or in a batch, show nothing.
_LEAST_ROWS = 20
_NEARLY_ALL, _MOST = 0.9, 0.5
# A number is far outside the training range once it is this share of the range's width beyond it,
# or this share below a positive minimum, as it is in larger units.
_FAR = 0.5
# Training kept only how many words a text had. With so many in a row, it nearly always had some.
_USUAL_PIECES = 3
# A column of numbers is looked at whole only if one of so many, evenly spaced, is amiss.
_PROBES = 12
_MOST_WARNINGS = 5


@dataclass(frozen=True)
class Strangeness:
    """Counts by column, over the `rows` of batches that were large enough. They add up."""

    rows: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    far: Counter[str] = field(default_factory=Counter)
    ranges: dict[str, Observed] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan, values: Sequence[Values], encoded: Sequence[Any], rows: int) -> Strangeness:
        if min(rows, plan.trained) < _LEAST_ROWS:
            return _NOTHING
        found = cls(rows)
        for factor, read, own in zip(plan.active, values, encoded, strict=True):
            found._look_at(factor, read, own, plan.trained)
        return found

    def _look_at(self, factor: Factor, values: Values, encoded: Any, trained: float) -> None:
        term = factor.term
        if isinstance(term, SumOfPieces) and len(factor.observed) > 1:
            # Of columns that are counted together, training kept neither their ranges nor their gaps.
            return
        usual = trained * (_USUAL_PIECES if isinstance(term, SumOfPieces) else _NEARLY_ALL)
        for wanted, part, observed in zip(factor.inputs, values.parts(), factor.observed, strict=True):
            if (numbers := part.as_numbers()) is not None:
                if not self._amiss(wanted.column, numbers, observed):
                    continue
                missing = part.missing()
            elif part is values and isinstance(term, Discrete):
                missing = term.absent(values, encoded)
            else:
                missing = part.missing()
            if (count := np.count_nonzero(missing)) and observed.count.sum() >= usual:
                self.missing[wanted.column] = int(count)

    def _amiss(self, column: str, numbers: Floats, observed: Observed) -> bool:
        """Whether any of a few numbers is missing or far. If so, those that are far are counted."""
        low, high = _near(observed)
        for number in numbers[:: max(1, len(numbers) // _PROBES)].tolist():
            if not low <= number <= high:
                break
        else:
            return False
        if far := np.count_nonzero((numbers < low) | (numbers > high)):
            self.far[column], self.ranges[column] = int(far), observed
        return True

    def __add__(self, other: Strangeness) -> Strangeness:
        if not other.rows:
            return self
        return Strangeness(
            self.rows + other.rows,
            self.missing + other.missing,
            self.far + other.far,
            self.ranges | other.ranges,
        )

    def warnings(self) -> Iterator[str]:
        advice = "`bayesdsl drift` shows what has changed"
        if blank := [name for name, count in self.missing.items() if count >= _NEARLY_ALL * self.rows]:
            yield (
                f"{listed(blank)} {'is' if len(blank) == 1 else 'are'} missing in nearly every row, "
                f"but training nearly always had a value; {advice}"
            )
        far = [name for name, count in self.far.items() if count > _MOST * (self.rows - self.missing[name])]
        for name in far[:_MOST_WARNINGS]:
            observed = self.ranges[name]
            low, high = map(day if observed.dates else figure, observed.span or ())
            yield (
                f"most values of {quoted(name)} are far outside the training range, {low} to {high}, "
                f"so these predictions are suspect; {advice}"
            )


def _near(observed: Observed) -> tuple[float, float]:
    """The numbers that are not far outside the training range."""
    if observed.span is None or observed.assumed or observed.span[0] == observed.span[1]:
        return -np.inf, np.inf
    low, high = observed.span
    margin = _FAR * (high - low)
    return low - (min(margin, _FAR * low) if low > 0 else margin), high + margin


_NOTHING = Strangeness()


# A column is worth a warning when this many of its values, and this share, were never seen.
_MANY_UNSEEN, _MANY_UNSEEN_SHARE = 5, 0.25


@dataclass(frozen=True)
class Noticed:
    """Counts over some scored rows, which add up over batches."""

    rows: int = 0
    impossible: int = 0
    unseen: Counter[str] = field(default_factory=Counter)
    strange: Strangeness = field(default_factory=Strangeness)

    @classmethod
    def of(cls, plan: Plan, values: Sequence[Values], encoded: Sequence[Any], scores: Floats) -> Noticed:
        unseen: Counter[str] = Counter()
        for factor, read, own in zip(plan.active, values, encoded, strict=True):
            found = factor.term.unseen(read, own) if isinstance(factor.term, Discrete) else None
            if found is not None and (count := np.count_nonzero(found)):
                unseen[factor.name] = int(count)
        return cls(
            scores.shape[1],
            _impossible(scores),
            unseen,
            Strangeness.of(plan, values, encoded, scores.shape[1]),
        )

    def __add__(self, other: Noticed) -> Noticed:
        return Noticed(
            self.rows + other.rows,
            self.impossible + other.impossible,
            self.unseen + other.unseen,
            self.strange + other.strange,
        )

    def warnings(self) -> Iterator[str]:
        if self.impossible:
            yield (
                f"no class can produce {counted(self.impossible, 'row')}, "
                "so their results are null; use smoothing above 0"
            )
        yield from self.strange.warnings()
        for name, count in self.unseen.items():
            if count >= max(_MANY_UNSEEN, _MANY_UNSEEN_SHARE * self.rows):
                yield (
                    f"{count:,} of {self.rows:,} values of {quoted(name)} are "
                    "unseen in training and add nothing; is it the same column?"
                )


def _impossible(scores: Floats) -> int:
    """An impossible row has posteriors of NaN, or joint scores that are all ln 0."""
    possible = np.isfinite(scores[0])
    if possible.all():
        return 0
    return int(np.count_nonzero(~np.isfinite(scores[:, ~possible]).any(axis=0)))


Result = TypeVar("Result")

# Rows times classes in one batch of scores.
_BATCH_SCORES = 1 << 22
_DIGITS_SHOWN = 7


@dataclass(frozen=True)
class Job:
    """A batch to score. Several plans need `shares`, which list the rows that each of them scores."""

    batch: Batch
    shares: Sequence[Ints] | None = None


AnyJob = TypeVar("AnyJob", bound=Job)


@dataclass(frozen=True)
class Scored:
    """What one plan's active factors read and encoded from a batch, and the scores by class and row."""

    batch: Batch
    values: Sequence[Values]
    encoded: Sequence[Any]
    scores: Floats

    def in_words(self, factor: Factor, rows: Ints | None = None) -> pl.Series:
        """A factor's values for a reader, in all rows of the batch or in some."""
        cells = [self._cells(wanted) for wanted in factor.inputs]
        return factor.term.in_words(cells if rows is None else [column.gather(rows) for column in cells])

    def _cells(self, wanted: Input) -> pl.Series:
        cells = self.batch.holding(wanted).columns[wanted.column]
        if wanted.derivation is None:
            return cells
        return cells.zip_with(cells == cells.floor(), cells.round_sig_figs(_DIGITS_SHOWN))


def open_for_scoring(fitted: Fitted, data: TableLike) -> Table:
    return replace(open_table(data, fitted.spec.data.portable()), trained=fitted.summary.formats)


def scoring_columns(fitted: Fitted, also: Sequence[str] = ()) -> Wanted:
    sources = fitted.plan.sources
    columns = (*(wanted.column for wanted in sources), *also)
    return Wanted(
        columns,
        target=fitted.spec.target,
        lists=lists_among(sources),
        numeric=numeric_columns_of(fitted.spec),
    )


def batch_rows(classes: int) -> int:
    return min(BATCH_ROWS, _BATCH_SCORES // classes)


def pieces_for(plan: Plan, batches: Iterable[Batch]) -> Iterator[Batch]:
    texts = text_columns(plan.inputs)
    for batch in batches:
        yield from batch.pieces(batch_rows(len(plan.classes)), texts)


def score(plans: Sequence[Plan], reader: Reader, job: Job, output: Output) -> list[Scored]:
    """Read a batch once, then encode and score it with each of the plans, which are all of one spec."""
    by_factor = [_encoded(alike, reader, job) for alike in zip(*(plan.active for plan in plans), strict=True)]
    results = []
    for at, plan in enumerate(plans):
        values, encoded = [own[at].values for own in by_factor], [own[at].encoded for own in by_factor]
        rows = len(job.batch) if job.shares is None else len(job.shares[at])
        results.append(Scored(job.batch, values, encoded, plan.kernel.score(encoded, rows, output)))
    return results


def score_jobs(
    plans: Sequence[Plan],
    reader: Reader,
    jobs: Callable[[str], Iterable[AnyJob]],
    finish: Callable[[AnyJob, list[Scored]], Result],
    output: Output = "posterior",
) -> Iterator[Result]:
    """`finish` of each job, in order. Warnings about the whole table follow the last.

    `jobs` is told what is being done. It is called again if there are invalid values to count.
    """

    def work(job: AnyJob) -> tuple[Result, list[Noticed]]:
        results = score(plans, reader, job, output)
        noticed = [
            Noticed.of(plan, own.values, own.encoded, own.scores)
            for plan, own in zip(plans, results, strict=True)
        ]
        return finish(job, results), noticed

    def checks(job: AnyJob) -> Iterator[Callable[[], object]]:
        for alike in zip(*(plan.active for plan in plans), strict=True):
            yield partial(_encoded, alike, reader, job)

    total = Noticed()
    with counting_invalid_values(lambda: jobs("Checking"), checks):
        for result, noticed in in_order(work, jobs("Scoring")):
            total = sum(noticed, total)
            yield result
    for message in total.warnings():
        warn(message)


def score_table(
    fitted: Fitted,
    table: Table,
    finish: Callable[[Scored], Result],
    output: Output = "posterior",
    wanted: Wanted | None = None,
) -> Iterator[Result]:
    """`score_jobs` for one model and every row of a table."""

    def jobs(doing: str) -> Iterator[Job]:
        return map(Job, pieces_for(fitted.plan, table.batches(wanted or scoring_columns(fitted), doing)))

    reader = reader_for(fitted.spec, table)
    return score_jobs([fitted.plan], reader, jobs, lambda _, results: finish(results[0]), output)


class _Encoded(NamedTuple):
    values: Values
    encoded: Any


def _encoded(alike: Sequence[Factor], reader: Reader, job: Job) -> list[_Encoded]:
    """One feature's values, as the factor of each plan encodes its share of them."""
    inputs = alike[0].inputs
    values = reader.values(inputs, job.batch)
    if job.shares is None:
        results = [_Encoded(values, alike[0].term.encode(values))]
    else:
        if len(job.shares) > 1:
            values = values.shared([wanted.reading for wanted in inputs])
        parts = zip(alike, map(values.take, job.shares), strict=True)
        results = [_Encoded(part, factor.term.encode(part)) for factor, part in parts]
    for column, wanted in enumerate(inputs):
        if not wanted.refuse_unseen:
            continue
        unseen = np.zeros(len(job.batch), bool)
        for at, (factor, result) in enumerate(zip(alike, results, strict=True)):
            term = factor.term
            if isinstance(term, Discrete) and (found := term.unseen_in(column, *result)) is not None:
                unseen[slice(None) if job.shares is None else job.shares[at]] = found
        if unseen.any():
            fault = Unreadable(unseen, "which is an unseen level", UNSEEN_ADVICE)
            raise invalid_values(job.batch.holding(wanted), wanted.column, fault)
    return results


def score_frame(scores: Floats, names: Sequence[str]) -> pl.DataFrame:
    """A column for each class, null where a row is impossible."""
    gaps = bool(np.isnan(scores[0]).any())
    return pl.DataFrame(
        [pl.Series(name, row, nan_to_null=gaps) for name, row in zip(names, scores, strict=True)]
    )


def label_series(fitted: Fitted, choice: Ints, name: str) -> pl.Series:
    """The labels of chosen classes, null for -1."""
    return (
        fitted.classes.series()
        .extend_constant(None, 1)
        .gather(choice % (len(fitted.classes) + 1))
        .alias(name)
    )


def predictions(fitted: Fitted, posterior: Floats, name: str = "prediction") -> pl.Series:
    return label_series(fitted, fitted.plan.predicted(posterior), name)
