"""Comparing two specs or models on the same rows: how their measures differ, and whose label changes.

Each is scored as `evaluate` would score it, and the two streams of rows are paired by their place in the
table. The confidence interval of a difference comes from a paired jackknife: the rows are divided into
blocks, and the difference is computed again with each block left out.
"""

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
from bayesdsl._utils.display import render_display, render_frame, render_sentence
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.errors import DataError, SpecError, counted, listed, quoted
from bayesdsl.evaluation.accumulator import HeldOutRows, MetricAccumulator, MetricConfig
from bayesdsl.evaluation.cross_validation import (
    HeldOutScores,
    HoldOutOptions,
    refuse_overlap,
    score_held_out_rows,
)
from bayesdsl.evaluation.evaluate import get_spec, group_rows_by_code, load_spec_or_model
from bayesdsl.evaluation.metrics import ANSWERED_ROW_METRICS, Evaluation
from bayesdsl.evaluation.repeated_keys import choose_snapshot_splitter
from bayesdsl.evaluation.splits import Splitter, choose_splitter
from bayesdsl.io.output_types import stack_frames
from bayesdsl.io.sources import Table, TableLike, list_locations, open_table, split_related, spool_iterators
from bayesdsl.io.table import Batch, ExtraColumns
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.fitting import PublicModel
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.parse import SpecLike

# The columns that `changed_rows` always has.
_RESERVED_COLUMNS = ("row", "actual", "a", "b")

# One model's settings, and its scores for some rows.
_ScoredBy = tuple[MetricConfig, HeldOutRows]

# The confidence level of the intervals.
_CONFIDENCE = 0.95
# The jackknife leaves out each of so many blocks of rows in turn. They are primes, so that no cycle in
# the table lines up with them.
_BLOCKS, _BLOCKS_OF_MANY_CLASSES = 101, 23
# Blocks give only the spread of an AUC, for which a histogram this much coarser will do.
_COARSER = 32
_LOWER_IS_BETTER = ("log_loss", "brier", "calibration_error", "expected_cost")
# The baseline is not the model's, and Gini repeats the AUC. KS is a maximum, for which a jackknife fails.
_NOT_COMPARED = ("baseline", "gini", "ks")
# A difference this small is rounding.
_NEGLIGIBLE = 1e-9
# A row's place is its part of the table times this, plus its number within that part.
_PLACES_PER_PART = 1 << 40


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two specs or models, measured on the same rows.

    Attributes:
        a: The evaluation of the first.
        b: The evaluation of the second.
        changed: The number of rows whose prediction differs. Abstaining counts as a prediction.
        differences: For each `measure`, its values `a` and `b`, the `difference` b − a, and a 95% interval
            from `low` to `high`. `better` names the winner if the interval excludes 0.
        changes: For each pair of differing predictions `a` and `b`, the number of `rows`, and how many of
            them each got right (`a_right` and `b_right`).
        changed_rows: The first million changed rows: the `keep` columns, `row`, `actual`, `a` and `b`.
    """

    a: Evaluation
    b: Evaluation
    changed: int
    differences: pl.DataFrame = field(repr=False)
    changes: pl.DataFrame = field(repr=False)
    changed_rows: pl.DataFrame = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as plain data, as `compare --json` prints it.

        Returns:
            A dict of `rows`, `changed`, `differences`, `changes`, and the two evaluations `a` and `b`.

        Example:
            >>> import bayesdsl
            >>> import polars as pl
            >>> table = pl.DataFrame({"sky": ["sun", "rain"] * 6, "walk": ["yes", "no"] * 6})
            >>> spec = {"target": "walk", "features": {"sky": "categorical"}}
            >>> result = bayesdsl.compare(spec, spec, table, folds=2).to_dict()
            >>> result["rows"], result["changed"]
            (12, 0)
        """
        return {
            "rows": self.a.rows,
            "changed": self.changed,
            "differences": self.differences.to_dicts(),
            "changes": self.changes.to_dicts(),
            "a": self.a.to_dict(),
            "b": self.b.to_dict(),
        }

    def _repr_html_(self) -> str:
        headings = {"difference": "b − a", "low": "95% from", "high": "to"}
        caveat = "They answer different shares of the rows, and accuracy is of the rows that each answers."
        return render_display(
            f"Comparison of a and b on {counted(self.a.rows, 'row')}",
            render_sentence(f"Measured on {' and on '.join(dict.fromkeys([self.a.method, self.b.method]))}."),
            render_frame(self.differences.rename(headings)),
            render_sentence(caveat if has_unequal_coverage(self.differences) else ""),
            render_sentence(f"The prediction changes in {counted(self.changed, 'row')}."),
            render_frame(self.changes),
        )


def compare(
    a: SpecLike | PublicModel,
    b: SpecLike | PublicModel,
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

    Both are measured with a's row weights. Each predicts by its own costs, but mistakes are charged at a's
    costs, or at b's if a has none. Give at most one of `test`, `test_size` and `folds`.

    Args:
        a: A spec or a trained model, or the path of either.
        b: Another, with the same target. A difference is b's measure less a's.
        table: The labelled rows, as a frame or as files.
        test: A table to measure on, after training each spec on all of `table`.
        test_size: How much of `table` to hold out: a share below 1, or a number of rows.
        folds: The number of folds, 5 by default.
        seed: The seed of a random split.
        group_by: A column whose rows with the same value stay together, in the folds and in the intervals.
        order_by: A column of numbers or dates. Each fold is then scored by a model of earlier rows.
        keep: Columns to copy into `changed_rows`.

    Returns:
        The two evaluations, their differences with confidence intervals, and the changed predictions.

    Raises:
        SpecError: If a spec is invalid, the targets differ, or the options contradict each other.
        DataError: If the table cannot be read or split, its rows are not held out, or the two are tested on
            no row in common.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> table = pl.DataFrame({"sky": ["sun", "rain"] * 6, "day": "Mon", "walk": ["yes", "no"] * 6})
        >>> by_day = {"target": "walk", "features": {"day": "categorical"}}
        >>> by_sky = {"target": "walk", "features": {"sky": "categorical"}}
        >>> comparison = bayesdsl.compare(by_day, by_sky, table, folds=2)
        >>> comparison.a.accuracy, comparison.b.accuracy, comparison.changed
        (0.5, 1.0, 6)
    """
    subjects = load_spec_or_model(a), load_spec_or_model(b)
    first, second = map(get_spec, subjects)
    if first.target != second.target:
        raise SpecError(
            f"one predicts {quoted(first.target)} and the other {quoted(second.target)}; "
            "compare two that have the same target"
        )
    changes = _ChangedRows([keep] if isinstance(keep, str) else keep)
    groups = choose_splitter(first, group_by, None)
    protocol = HoldOutOptions(test, test_size, folds, seed, group_by, order_by)
    tables, tests = (
        _open_for_both(table, subjects),
        (None, None) if test is None else _open_for_both(test, subjects),
    )
    for subject, opened, tested in zip(subjects, tables, tests, strict=True):
        refuse_overlap(subject, opened, tested)
    specs = [(spec, opened) for spec, opened in zip(subjects, tables, strict=True) if isinstance(spec, Spec)]
    by_key = None
    if test is None and group_by is None and order_by is None:
        # Both get the same folds, so a key that either must keep whole is kept whole for the two.
        splitters = (choose_snapshot_splitter(spec, opened) for spec, opened in specs)
        groups = by_key = next((splitter for splitter in splitters if splitter.inputs), Splitter())
    # Only a's batches are looked at, so only a reads the groups and the columns to keep.
    extra_columns = ExtraColumns(groups.inputs, changes.keep), ExtraColumns()
    scores = []
    for subject, opened, tested, beside in zip(subjects, tables, tests, extra_columns, strict=True):
        if isinstance(subject, FittedModel) and specs:
            # It scores every row that the spec may be tested on.
            scores.append(score_held_out_rows(subject, tested or opened, HoldOutOptions(), beside))
        elif isinstance(subject, FittedModel):
            # Nothing is split, but the groups still count in the intervals.
            scores.append(score_held_out_rows(subject, opened, replace(protocol, group_by=None), beside))
        else:
            options = replace(protocol, test=tested)
            scores.append(score_held_out_rows(subject, opened, options, beside, by_key))
    return _compare_scores(scores[0], scores[1], groups, changes)


def _open_for_both(table: TableLike, subjects: Sequence[Spec | FittedModel]) -> tuple[Table, Table]:
    """Open the table as each subject reads it, and only once if possible, since it may be a pipe."""
    one, other = (
        subject.data if isinstance(subject, Spec) else subject.spec.data.for_new_files()
        for subject in subjects
    )
    table = spool_iterators(table)
    opened = open_table(table, one)
    if one == other:
        return opened, opened
    main, related = split_related(table)
    if any("-" in list_locations(part) for part in (main, *related.values())):
        raise DataError("the two have different 'data' settings, so they cannot share stdin; name a file")
    return opened, open_table(table, other)


class _ChangedRows:
    """Collects the rows whose prediction differs between the two models.

    It counts all of them by their pair of predictions, and holds the first `limits.CHANGED_ROWS` of them with
    the `keep` columns.
    """

    def __init__(self, keep: Sequence[str]) -> None:
        self.keep, self.count = tuple(dict.fromkeys(keep)), 0
        if clash := [name for name in self.keep if name in _RESERVED_COLUMNS]:
            raise SpecError(f"cannot keep {listed(clash)}: the changed rows have such a column of their own")
        self._pairs: list[pl.DataFrame] = []
        self._rows: list[pl.DataFrame] = []

    def add(self, batch: Batch, a: _ScoredBy, b: _ScoredBy) -> None:
        """Add a batch, whose rows `a` and `b` have both scored in the same order."""
        (config_a, rows_a), (config_b, rows_b) = a, b
        predicted_a, predicted_b = config_a.predict(rows_a), config_b.predict(rows_b)
        # `a_to_b` has b's index for each of a's classes. Its last entry stands for no prediction.
        index_in_b = {key: index for index, key in enumerate(config_b.classes.keys)}
        a_to_b = np.array([*(index_in_b.get(key, len(index_in_b)) for key in config_a.classes.keys), -1])
        (changed,) = (a_to_b[predicted_a] != predicted_b).nonzero()
        predicted_a, predicted_b, position = (
            predicted_a[changed],
            predicted_b[changed],
            rows_a.position[changed],
        )
        actual = config_a.encode_truth(rows_a)[changed]
        rows = pl.DataFrame(
            {
                **{name: batch.columns[name].gather(position) for name in self.keep},
                "row": np.asarray(batch.rows)[position],
                "actual": to_string_series(config_a.list_labels()).gather(actual),
                "a": to_string_series([*config_a.list_labels(), None]).gather(predicted_a),
                "b": to_string_series([*config_b.list_labels(), None]).gather(predicted_b),
            }
        )
        right = {
            "a_right": predicted_a == rows_a.truth[changed],
            "b_right": predicted_b == rows_b.truth[changed],
        }
        pairs = pl.DataFrame({"a": rows["a"], "b": rows["b"], "rows": np.ones(len(rows), int), **right})
        pairs = pairs.cast(dict.fromkeys(right, pl.Int64))
        self._pairs = [pl.concat([*self._pairs, pairs]).group_by("a", "b").sum()]
        if self.count < limits.CHANGED_ROWS:
            self._rows.append(rows.head(limits.CHANGED_ROWS - self.count))
        self.count += len(rows)

    def tabulate_pairs(self) -> pl.DataFrame:
        """Return the counts for each pair of predictions, the commonest first."""
        return self._pairs[0].sort("rows", "a", "b", descending=[True, False, False])

    def tabulate_rows(self) -> pl.DataFrame:
        """Return the changed rows that were held."""
        return stack_frames(self._rows)


class _Jackknife:
    """Accumulates one model's measures over all the rows, and separately for each block of the jackknife.

    Mistakes are charged at the costs of the spec `priced_by`.
    """

    def __init__(self, scores: HeldOutScores, folds: int, blocks: int, priced_by: Spec) -> None:
        spec = scores.full_model.spec.model_copy(update={"costs": priced_by.costs})
        config = replace(
            scores.make_metric_config(),
            folds=folds,
            charged_costs=replace(scores.full_model, spec=spec).costs,
        )
        self.overall, self._block_count = MetricAccumulator(config), blocks
        self._blocks: dict[int, MetricAccumulator] = {}

    def add(self, held_out: HeldOutRows, block: Ints) -> None:
        """Add scored rows. `block` has the block of each."""
        self.overall.add(held_out)
        for index, rows in group_rows_by_code(block):
            if index not in self._blocks:
                self._blocks[index] = MetricAccumulator(self.overall.config, self._block_count * _COARSER)
            self._blocks[index].add(held_out.take(rows))
            self._blocks[index].ranking.coarsen()

    def measure_without_each_block(self) -> list[dict[str, Any]]:
        """Return the measures with each block left out in turn, or [] if there are fewer than two blocks."""
        blocks = list(self._blocks.values())
        if len(blocks) < 2:
            return []
        return [
            MetricAccumulator.total(blocks[:index] + blocks[index + 1 :]).measures()
            for index in range(len(blocks))
        ]


def _compare_scores(
    scores_a: HeldOutScores, scores_b: HeldOutScores, groups: Splitter, changes: _ChangedRows
) -> Comparison:
    """Measure the rows that both models score. If `groups` reads a column, a group stays in one block."""
    classes = max(len(scores_a.full_model.classes), len(scores_b.full_model.classes))
    blocks = _BLOCKS if classes <= limits.FEW_CLASSES else _BLOCKS_OF_MANY_CLASSES
    priced_by = (
        scores_b.full_model.spec if scores_a.full_model.spec.costs is None else scores_a.full_model.spec
    )
    folds = max(len(scores_a.models), len(scores_b.models))
    a, b = _Jackknife(scores_a, folds, blocks, priced_by), _Jackknife(scores_b, folds, blocks, priced_by)
    for batch, rows_a, rows_b in _pair_rows(scores_a, scores_b):
        # A stored model takes the spec's folds, so that both rank the same pairs of rows.
        if len(scores_a.models) == 1:
            rows_a = replace(rows_a, fold=rows_b.fold)
        elif len(scores_b.models) == 1:
            rows_b = replace(rows_b, fold=rows_a.fold)
        if groups.inputs:
            code, keys = factorize(groups.keys(scores_a.reader, batch.take(rows_a.position)))
            block = np.array([zlib.crc32(key.encode()) for key in keys], np.intp)[code] % blocks
        else:
            block = (a.overall.rows + np.arange(len(rows_a.truth))) % blocks
        a.add(rows_a, block)
        b.add(replace(rows_b, weight=rows_a.weight), block)
        changes.add(batch, (a.overall.config, rows_a), (b.overall.config, rows_b))
    if not a.overall.rows:
        raise DataError(
            "the two were tested on no row in common; give them the same labels and data settings"
        )
    first, second = a.overall.to_evaluation(scores_a.method), b.overall.to_evaluation(scores_b.method)
    differences = _tabulate_differences(
        first, second, a.measure_without_each_block(), b.measure_without_each_block()
    )
    return Comparison(
        first, second, changes.count, differences, changes.tabulate_pairs(), changes.tabulate_rows()
    )


class _UnpairedRows(NamedTuple):
    """Rows that one model has scored and that are not paired yet. `place` rises through the table."""

    batch: Batch
    held_out: HeldOutRows
    place: Ints

    def keep_after(self, place: int) -> _UnpairedRows | None:
        """Return the rows that come after this place, or None if there are none."""
        (later,) = (self.place > place).nonzero()
        return _UnpairedRows(self.batch, self.held_out.take(later), self.place[later]) if len(later) else None


def _sort_by_place(scores: HeldOutScores) -> Iterator[_UnpairedRows]:
    """Yield each batch's scored rows in the table's order, instead of fold by fold."""
    for batch, held_out in scores.batches:
        if len(held_out.position):
            held_out = held_out.take(np.argsort(held_out.position))
            yield _UnpairedRows(
                batch, held_out, batch.part * _PLACES_PER_PART + np.asarray(batch.rows)[held_out.position]
            )


def _pair_rows(
    scores_a: HeldOutScores, scores_b: HeldOutScores
) -> Iterator[tuple[Batch, HeldOutRows, HeldOutRows]]:
    """Yield a's batch, and each model's scores for the rows of it that both have scored.

    The two may cut the table into different batches, so this is a merge join on the rows' places.
    """
    first, second = _sort_by_place(scores_a), _sort_by_place(scores_b)
    rows_a, rows_b = next(first, None), next(second, None)
    while rows_a is not None and rows_b is not None:
        _, in_a, in_b = np.intersect1d(rows_a.place, rows_b.place, assume_unique=True, return_indices=True)
        if len(in_a):
            yield rows_a.batch, rows_a.held_out.take(in_a), rows_b.held_out.take(in_b)
        done = min(rows_a.place[-1], rows_b.place[-1])
        rows_a, rows_b = (
            rows_a.keep_after(done) or next(first, None),
            rows_b.keep_after(done) or next(second, None),
        )
    # Each stream gives its warnings only when it is exhausted.
    for _rest in chain(first, second):
        pass


def _tabulate_differences(
    a: Evaluation, b: Evaluation, a_without: Sequence[dict[str, Any]], b_without: Sequence[dict[str, Any]]
) -> pl.DataFrame:
    """Build `Comparison.differences` from the evaluations, and their measures with each block left out."""
    measures_a, measures_b = a.measures(), b.measures()
    if a.abstain_below or b.abstain_below:
        measures_a["coverage"], measures_b["coverage"] = a.coverage, b.coverage
    rows = []
    for name in (name for name in measures_a if name in measures_b and name not in _NOT_COMPARED):
        left_out = [np.array([measures[name] for measures in side], float) for side in (a_without, b_without)]
        difference, margin = (
            measures_b[name] - measures_a[name],
            _compute_margin_of_error(left_out[1] - left_out[0]),
        )
        better = None
        if abs(difference) > margin + _NEGLIGIBLE:
            better = "a" if (difference > 0) == (name in _LOWER_IS_BETTER) else "b"
        rows.append(
            (
                name,
                measures_a[name],
                measures_b[name],
                difference,
                difference - margin,
                difference + margin,
                better,
            )
        )
    figures = dict.fromkeys(("a", "b", "difference", "low", "high"), pl.Float64)
    schema = {"measure": pl.String, **figures, "better": pl.String}
    frame = pl.DataFrame(rows, schema, orient="row").fill_nan(None)
    if not has_unequal_coverage(frame):
        return frame
    return frame.with_columns(
        pl.when(~pl.col("measure").is_in(ANSWERED_ROW_METRICS)).then("better").alias("better")
    )


def has_unequal_coverage(differences: pl.DataFrame) -> bool:
    """Tell whether one model clearly answers fewer rows than the other.

    That model then has the easier rows, so a better accuracy on them proves nothing.
    """
    return differences.filter(measure="coverage")["better"].is_not_null().any()


def _compute_margin_of_error(left_out: Floats) -> float:
    """Return half the width of the confidence interval, from the differences dᵢ with each block left out.

    It is Student's t times the jackknife's standard error, √((n - 1) / n × Σ (dᵢ - mean)²), for n blocks.
    """
    if len(left_out) < 2:
        return math.nan
    freedom = len(left_out) - 1
    return float(stdtrit(freedom, (1 + _CONFIDENCE) / 2) * math.sqrt(freedom * left_out.var()))
