"""Comparing two specs or models on the same rows: how their measures differ, and whose label changes."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtrit

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints, factorize
from bayesdsl.columns.spelling import strings
from bayesdsl.errors import DataError, SpecError, listed, quoted
from bayesdsl.evaluation.cross_validation import Examination, Protocol, examination, refuse_overlap
from bayesdsl.evaluation.evaluate import rows_by_code, spec_of, spec_or_model
from bayesdsl.evaluation.metrics import OF_ANSWERED_ROWS, Evaluation, HeldOut, Judge, Tally
from bayesdsl.evaluation.splits import Splitting, splitting_of
from bayesdsl.io.output_types import stacked
from bayesdsl.io.sources import Table, TableLike, as_files, open_table
from bayesdsl.io.table import Batch, Beside
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.fitting import TrainedModel
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.parse import SpecLike

_OWN_COLUMNS = ("row", "actual", "a", "b")

Side = tuple[Judge, HeldOut]


class Changes:
    """Counts them by their two labels, and holds the first of them with the `keep` columns."""

    def __init__(self, keep: Sequence[str]) -> None:
        self.keep, self.count = tuple(dict.fromkeys(keep)), 0
        if clash := [name for name in self.keep if name in _OWN_COLUMNS]:
            raise SpecError(f"cannot keep {listed(clash)}: the changed rows have such a column of their own")
        self._pairs: list[pl.DataFrame] = []
        self._rows: list[pl.DataFrame] = []

    def add(self, batch: Batch, a: Side, b: Side) -> None:
        (judge, ours), (rival, theirs) = a, b
        one, other = judge.predicted(ours), rival.predicted(theirs)
        # The rival's number for each of our classes. The last entry stands for no prediction.
        number = {key: at for at, key in enumerate(rival.classes.keys)}
        same = np.array([*(number.get(key, len(number)) for key in judge.classes.keys), -1])
        (changed,) = (same[one] != other).nonzero()
        one, other, position = one[changed], other[changed], ours.position[changed]
        actual = judge.actual(ours)[changed]
        rows = pl.DataFrame(
            {
                **{name: batch.columns[name].gather(position) for name in self.keep},
                "row": np.asarray(batch.rows)[position],
                "actual": strings(judge.labels()).gather(actual),
                "a": strings([*judge.labels(), None]).gather(one),
                "b": strings([*rival.labels(), None]).gather(other),
            }
        )
        right = {"a_right": one == ours.truth[changed], "b_right": other == theirs.truth[changed]}
        pairs = pl.DataFrame({"a": rows["a"], "b": rows["b"], "rows": np.ones(len(rows), int), **right})
        pairs = pairs.cast(dict.fromkeys(right, pl.Int64))
        self._pairs = [pl.concat([*self._pairs, pairs]).group_by("a", "b").sum()]
        if self.count < limits.CHANGED_ROWS:
            self._rows.append(rows.head(limits.CHANGED_ROWS - self.count))
        self.count += len(rows)

    def pairs(self) -> pl.DataFrame:
        return self._pairs[0].sort("rows", "a", "b", descending=[True, False, False])

    def rows(self) -> pl.DataFrame:
        return stacked(self._rows)


_CONFIDENCE = 0.95
# The jackknife leaves out each of so many blocks of rows in turn. They are primes, so that no cycle in
# the table lines up with them.
_BLOCKS, _BLOCKS_OF_MANY_CLASSES = 101, 23
# Blocks give only the spread of an area, for which a histogram this much coarser will do.
_COARSER = 32
_LOWER_IS_BETTER = ("log_loss", "brier", "calibration_error", "expected_cost")
# A difference this small is rounding.
_NEGLIGIBLE = 1e-9
_ROWS_OF_A_PART = 1 << 40


@dataclass(frozen=True, eq=False)
class Comparison:
    """`a` and `b` are measured on the same rows. docs/decisions.md describes each frame."""

    a: Evaluation
    b: Evaluation
    changed: int
    differences: pl.DataFrame = field(repr=False)
    changes: pl.DataFrame = field(repr=False)
    changed_rows: pl.DataFrame = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `compare --json` prints it."""
        return {
            "rows": self.a.rows,
            "changed": self.changed,
            "differences": self.differences.to_dicts(),
            "changes": self.changes.to_dicts(),
            "a": self.a.to_dict(),
            "b": self.b.to_dict(),
        }


def compare(
    a: SpecLike | TrainedModel,
    b: SpecLike | TrainedModel,
    table: TableLike,
    *,
    test: TableLike | None = None,
    test_size: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    group_by: str | None = None,
    order_by: str | None = None,
    keep: Sequence[str] = (),
) -> Comparison:
    """Measure two specs or trained models on the same rows, each as `evaluate` would.

    A difference is b's measure less a's. The `keep` columns are copied into `changed_rows`.
    """
    subjects = spec_or_model(a), spec_or_model(b)
    first, second = map(spec_of, subjects)
    if first.target != second.target:
        raise SpecError(
            f"one predicts {quoted(first.target)} and the other {quoted(second.target)}; "
            "compare two that have the same target"
        )
    changes = Changes([keep] if isinstance(keep, str) else keep)
    groups = splitting_of(first, group_by, None)
    protocol = Protocol(test, test_size, folds, seed, group_by, order_by)
    tables, tests = _opened(table, subjects), (None, None) if test is None else _opened(test, subjects)
    for subject, opened, tested in zip(subjects, tables, tests, strict=True):
        refuse_overlap(subject, opened, tested)
    any_spec, examined = any(isinstance(subject, Spec) for subject in subjects), []
    for subject, own, tested, more in zip(
        subjects, tables, tests, (Beside(groups.inputs, changes.keep), Beside()), strict=True
    ):
        if isinstance(subject, Fitted) and any_spec:
            # It scores every row that the spec may be tested on.
            examined.append(examination(subject, tested or own, Protocol(), more))
        elif isinstance(subject, Fitted):
            # Nothing is split, but the groups still count in the intervals.
            examined.append(examination(subject, own, replace(protocol, group_by=None), more))
        else:
            examined.append(examination(subject, own, replace(protocol, test=tested), more))
    return _compared(examined[0], examined[1], groups, changes)


def _opened(table: TableLike, subjects: Sequence[Spec | Fitted]) -> tuple[Table, Table]:
    """The table as each reads it. It is opened once if it can be, since it may be a pipe."""
    one, other = (own.data if isinstance(own, Spec) else own.spec.data.portable() for own in subjects)
    opened = open_table(table, one)
    if one == other:
        return opened, opened
    if (files := as_files(table)) and "-" in files.paths:
        raise DataError("the two have different 'data' settings, so they cannot share stdin; name a file")
    return opened, open_table(table, other)


class _Side:
    """The tally of one model, whole and in the blocks of the jackknife."""

    def __init__(self, examined: Examination, folds: int, blocks: int, priced_by: Spec) -> None:
        spec = examined.whole.spec.model_copy(update={"costs": priced_by.costs})
        judge = replace(examined.judge(), folds=folds, prices=replace(examined.whole, spec=spec).costs)
        self.whole, self._count = Tally(judge), blocks
        self._blocks: dict[int, Tally] = {}

    def add(self, held_out: HeldOut, block: Ints) -> None:
        self.whole.add(held_out)
        for at, rows in rows_by_code(block):
            if at not in self._blocks:
                self._blocks[at] = Tally(self.whole.judge, self._count * _COARSER)
            self._blocks[at].add(held_out.take(rows))
            self._blocks[at].ranking.coarsen()

    def without_each_block(self) -> list[dict[str, Any]]:
        blocks = list(self._blocks.values())
        if len(blocks) < 2:
            return []
        return [Tally.total(blocks[:at] + blocks[at + 1 :]).measures() for at in range(len(blocks))]


def _compared(one: Examination, other: Examination, groups: Splitting, changes: Changes) -> Comparison:
    classes = max(len(one.whole.classes), len(other.whole.classes))
    count = _BLOCKS if classes <= limits.FEW_CLASSES else _BLOCKS_OF_MANY_CLASSES
    priced_by = other.whole.spec if one.whole.spec.costs is None else one.whole.spec
    folds = max(len(one.models), len(other.models))
    a, b = _Side(one, folds, count, priced_by), _Side(other, folds, count, priced_by)
    for batch, ours, theirs in _paired(one, other):
        # A stored model takes the spec's folds, so that both rank the same pairs of rows.
        if len(one.models) == 1:
            ours = replace(ours, fold=theirs.fold)
        elif len(other.models) == 1:
            theirs = replace(theirs, fold=ours.fold)
        if groups.inputs:
            code, keys = factorize(groups.keys(one.reader, batch.take(ours.position)))
            block = np.array([zlib.crc32(key.encode()) for key in keys], np.intp)[code] % count
        else:
            block = (a.whole.rows + np.arange(len(ours.truth))) % count
        a.add(ours, block)
        b.add(replace(theirs, weight=ours.weight), block)
        changes.add(batch, (a.whole.judge, ours), (b.whole.judge, theirs))
    if not a.whole.rows:
        raise DataError(
            "the two were tested on no row in common; give them the same labels and data settings"
        )
    first, second = a.whole.evaluation(one.method), b.whole.evaluation(other.method)
    differences = _differences(first, second, a.without_each_block(), b.without_each_block())
    return Comparison(first, second, changes.count, differences, changes.pairs(), changes.rows())


class _Waiting(NamedTuple):
    """Scored rows that have no partner yet. `place` rises through the table."""

    batch: Batch
    held_out: HeldOut
    place: Ints

    def after(self, place: int) -> _Waiting | None:
        (later,) = (self.place > place).nonzero()
        return _Waiting(self.batch, self.held_out.take(later), self.place[later]) if len(later) else None


def _in_table_order(examined: Examination) -> Iterator[_Waiting]:
    for batch, held_out in examined.scored:
        if len(held_out.position):
            held_out = held_out.take(np.argsort(held_out.position))
            yield _Waiting(
                batch, held_out, batch.part * _ROWS_OF_A_PART + np.asarray(batch.rows)[held_out.position]
            )


def _paired(one: Examination, other: Examination) -> Iterator[tuple[Batch, HeldOut, HeldOut]]:
    """The rows that both score, with the first one's batch. The two cut the table into different pieces."""
    first, second = _in_table_order(one), _in_table_order(other)
    ours, theirs = next(first, None), next(second, None)
    while ours is not None and theirs is not None:
        _, here, there = np.intersect1d(ours.place, theirs.place, assume_unique=True, return_indices=True)
        if len(here):
            yield ours.batch, ours.held_out.take(here), theirs.held_out.take(there)
        done = min(ours.place[-1], theirs.place[-1])
        ours, theirs = ours.after(done) or next(first, None), theirs.after(done) or next(second, None)
    # Each gives its warnings at its end.
    for _rest in chain(first, second):
        pass


def _differences(
    a: Evaluation, b: Evaluation, a_without: Sequence[dict[str, Any]], b_without: Sequence[dict[str, Any]]
) -> pl.DataFrame:
    ours, theirs = a.measures(), b.measures()
    if a.abstain_below or b.abstain_below:
        ours["coverage"], theirs["coverage"] = a.coverage, b.coverage
    rows = []
    for name in (name for name in ours if name in theirs and name != "baseline"):
        left_out = [np.array([own[name] for own in side], float) for side in (a_without, b_without)]
        difference, margin = theirs[name] - ours[name], _margin(left_out[1] - left_out[0])
        better = None
        if abs(difference) > margin + _NEGLIGIBLE:
            better = "a" if (difference > 0) == (name in _LOWER_IS_BETTER) else "b"
        rows.append(
            (name, ours[name], theirs[name], difference, difference - margin, difference + margin, better)
        )
    figures = dict.fromkeys(("a", "b", "difference", "low", "high"), pl.Float64)
    schema = {"measure": pl.String, **figures, "better": pl.String}
    frame = pl.DataFrame(rows, schema, orient="row").fill_nan(None)
    if not answer_unequally(frame):
        return frame
    return frame.with_columns(
        pl.when(~pl.col("measure").is_in(OF_ANSWERED_ROWS)).then("better").alias("better")
    )


def answer_unequally(differences: pl.DataFrame) -> bool:
    """If one model answers clearly fewer rows, it has the easier ones, and its accuracy proves nothing."""
    return differences.filter(measure="coverage")["better"].is_not_null().any()


def _margin(left_out: Floats) -> float:
    """Student's t times the jackknife's standard error, √((n - 1) / n × Σ (dᵢ - mean)²), over n blocks."""
    if len(left_out) < 2:
        return math.nan
    freedom = len(left_out) - 1
    return float(stdtrit(freedom, (1 + _CONFIDENCE) / 2) * math.sqrt(freedom * left_out.var()))
