"""Presenting a counterexample so that a person can read it.

Its numbers are rounded as far as it still breaks the claim, the probability comes first, and columns that do
not matter to the failure are left out.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats
from bayesdsl.columns.base import iter_source_inputs
from bayesdsl.errors import counted, printable
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.table import Batch
from bayesdsl.model.plan import Plan
from bayesdsl.model.scoring import ScoringJob, score_one_job, split_for_scoring
from bayesdsl.verify.claim import Claim, Example, measure_scored_rows
from bayesdsl.verify.domains import Domain

# With the indent that the command adds, a line fits a terminal of 80 columns.
_WIDTH, _NAME_WIDTH = 70, 32
# A number is shown with at least and at most so many significant digits.
_DIGITS, _MAX_DIGITS = 4, 17
# A longer array is cut short where it is printed.
_MOST_NUMBERS = 8


@dataclass(frozen=True)
class Counterexample:
    """One or two rows that break a claim.

    Attributes:
        complaint: A sentence that says what is wrong.
        lines: The probability and the values that matter, as aligned text.
        rows: The whole rows.
    """

    complaint: str
    lines: str
    rows: Sequence[Mapping[str, Any]]


def present_example(claim: Claim, example: Example) -> Counterexample:
    """Describe an example that a proof or a search found."""
    row, change = _round_example(claim, example)
    batch = claim.to_batch([row, {**row, **change}] if claim.varied else [row])
    return present_rows(claim, claim.plan, BatchReader((), claim.fitted.spec.case_sensitive), batch)


def present_rows(claim: Claim, plan: Plan, reader: BatchReader, batch: Batch) -> Counterexample:
    """Describe the one or two rows of a batch, which break the claim under this plan."""
    logs, order = score_batch(plan, reader, batch), slice(None, None, claim.goal.direction() or 1)
    columns = {
        name: _restore_numbers(expand_counted_lists(cells), batch).to_list()[order]
        for name, cells in batch.columns.items()
    }
    needed, blank_logs = _find_needed_columns(claim, plan, reader, batch)

    def format_probabilities(logs: Floats) -> str:
        probabilities = np.exp(logs[order, claim.goal.label]).tolist()
        return " → ".join(_format_distinctly(probabilities, claim.goal.thresholds()))

    shown = [(claim.goal.probability_name, format_probabilities(logs))]
    for name in sorted(needed, key=lambda name: name not in claim.varied):
        shown.append((name, " → ".join(map(format_cell, columns[name][: 1 + (name in claim.varied)]))))
    lines = list(_align_pairs(shown))
    if others := len(columns) - len(needed):
        blanked = counted(others, "other column")
        rest = f"With {blanked} blank it is {format_probabilities(blank_logs)}, and still broken."
        lines += textwrap.wrap(rest, _WIDTH, initial_indent="  ", subsequent_indent="  ")
    rows = [{name: cells[index] for name, cells in columns.items()} for index in range(len(batch))]
    return Counterexample(claim.goal.describe_violation(logs[0]), "\n".join(lines), rows)


def score_batch(plan: Plan, reader: BatchReader, batch: Batch) -> Floats:
    """Return the log-posteriors of a batch, with shape (rows, classes)."""
    pieces = split_for_scoring(plan, [batch])
    return np.vstack(
        [score_one_job([plan], reader, ScoringJob(piece), "log_posterior")[0].scores.T for piece in pieces]
    )


def _round_example(claim: Claim, example: Example) -> Example:
    """Give each number the fewest digits with which the example still breaks the claim."""
    for name, domain in claim.domains.items():
        # The column's value in the first row and, if it differs there, in the second.
        ends = [part[name] for part in example if name in part]
        is_step = name in claim.varied and claim.goal.direction() and len(ends) > 1
        trials = [
            Example(
                {**example.row, name: values[0]},
                {**example.change, name: values[1]} if len(values) > 1 else example.change,
            )
            for values in product(*(_list_roundings(x, domain) for x in ends))
            if not is_step or _keeps_order(values, ends)
        ]
        if len(trials) > 1:
            # The last trial is the example itself, which is known to break the claim.
            broken = np.append(claim.measure_examples(trials[:-1]) > claim.goal.tolerance(), True)
            example = trials[int(broken.argmax())]
    return example


def _keeps_order(values: Sequence[Any], ends: Sequence[Any]) -> bool:
    """Tell whether two rounded values are still in the same strict order as the `ends` that they replace."""
    return list(values) == list(ends) or (values[1] - values[0]) * (ends[1] - ends[0]) > 0


def _list_roundings(x: Any, domain: Domain) -> list[Any]:
    """Return rounder numbers of the domain that are near `x`, the shortest first, and then `x` itself."""
    if x is None or domain.span is None or x in domain.markers or x.is_integer():
        return [x]
    near = [float(math.floor(x)), float(math.ceil(x))] if domain.usually_whole else []
    for digits in range(_DIGITS, 13, 2):
        unit = 10.0 ** (math.floor(math.log10(abs(x))) + 1 - digits) if abs(x) > 1e-250 else 0.0
        if (rounded := float(f"{x:.{digits}g}")) == x:
            break
        near += [rounded, float(f"{rounded + math.copysign(unit, x - rounded):.{digits}g}")]
    low, high = domain.span
    return [*(value for value in near if low <= value <= high and value not in domain.markers), x]


def _find_needed_columns(
    claim: Claim, plan: Plan, reader: BatchReader, batch: Batch
) -> tuple[list[str], Floats]:
    """Return the columns that the claim names, and those without which the rows would not break it.

    Also return the log-posteriors of the rows with all other columns blank.
    """
    named = {*claim.given, *claim.varied}
    sources = iter_source_inputs(
        wanted for factor in plan.factors for wanted in factor.inputs if wanted.column in named
    )
    spare = [name for name in batch.columns if name not in {*named, *(source.column for source in sources)}]
    factors = (
        replace(factor, inputs=tuple(replace(wanted, refuse_missing=False) for wanted in factor.inputs))
        for factor in plan.factors
    )
    lenient = replace(plan, factors=tuple(factors))

    def score_without(choices: Sequence[Collection[str]]) -> Floats:
        """Score a copy of the rows for each choice of columns to leave blank."""
        tiled = batch.take(np.tile(np.arange(len(batch)), len(choices)))
        for name, cells in tiled.columns.items():
            kept = np.array([name not in blanked for blanked in choices]).repeat(len(batch))
            tiled.columns[name] = _blank_out(cells, kept)
        # A blank can send `if` to a value that its feature refuses.
        logs = np.full((len(tiled), len(plan.classes)), np.nan)
        if len(scorable := np.flatnonzero(claim.is_scorable(lenient, reader, tiled, {}))):
            logs[scorable] = score_batch(lenient, reader, tiled.take(scorable))
        return logs

    def measure_without(choices: Sequence[Collection[str]]) -> Floats:
        logs = score_without(choices)
        return measure_scored_rows(claim.goal, logs[:: len(batch)], logs[len(batch) - 1 :: len(batch)])

    # Find the columns that can each be blank, blank as many of them together as possible, and repeat.
    blank: set[str] = set()
    while spare:
        alone = measure_without([blank | {name} for name in spare])
        spare = [
            spare[index]
            for index in np.argsort(-alone, kind="stable")
            if alone[index] > claim.goal.tolerance()
        ]
        if spare:
            together = measure_without([blank.union(spare[: count + 1]) for count in range(len(spare))])
            count = 1 + int(np.flatnonzero(together > claim.goal.tolerance()).max(initial=0))
            blank, spare = blank.union(spare[:count]), spare[count:]
    return [name for name in batch.columns if name not in blank], score_without([blank])


def _blank_out(cells: pl.Series, kept: Bools) -> pl.Series:
    return cells if kept.all() else cells.zip_with(pl.Series(kept), cells.clear(len(cells)))


def expand_counted_lists(cells: pl.Series, most: float = math.inf) -> pl.Series:
    """Return lists that were gathered from a related table as plain ones, and any other column as it is.

    A gathered list holds each element once, with its count. It is repeated at most `most` times.
    """
    if cells.dtype != pl.List(pl.Struct):
        return cells
    lists = [
        [element for element, times in map(dict.values, cell or ()) for _ in range(int(min(times, most)))]
        for cell in cells.to_list()
    ]
    return pl.Series(cells.name, lists, pl.List(pl.String))


def _restore_numbers(cells: pl.Series, batch: Batch) -> pl.Series:
    """Cast a file's column of text if it holds only numbers, so that they are shown without quotes."""
    if not batch.is_untyped or cells.dtype != pl.String:
        return cells
    numbers = cells.cast(pl.Float64, strict=False)
    return numbers if numbers.null_count() == cells.null_count() else cells


def _format_distinctly(probabilities: Sequence[float], thresholds: Sequence[float]) -> list[str]:
    """Format probabilities with enough digits to tell them from each other and from the thresholds."""
    different = {*probabilities, *thresholds}
    digits = next(
        n for n in range(_DIGITS, _MAX_DIGITS + 1) if len({f"{x:.{n}g}" for x in different}) == len(different)
    )
    return [f"{probability:.{digits}g}" for probability in probabilities]


def _align_pairs(pairs: Sequence[tuple[str, str]]) -> Iterator[str]:
    """Yield wrapped lines of names and values in two columns. A long name gets lines of its own."""
    names = [printable(name) for name, _ in pairs]
    width = max((len(name) for name in names if len(name) <= _NAME_WIDTH), default=0)
    for name, (_, value) in zip(names, pairs, strict=True):
        if len(name) > width:
            yield from textwrap.wrap(name, _WIDTH, initial_indent="  ", subsequent_indent="  ")
        start = f"  {name if len(name) <= width else '':{width}}  "
        yield from textwrap.wrap(value, _WIDTH, initial_indent=start, subsequent_indent=" " * len(start))


def format_aligned_table(table: Iterable[pl.Series]) -> str:
    """Format columns as a small aligned table that shows every digit and space."""
    columns = [[printable(column.name), *(format_cell(value) for value in column)] for column in table]
    widths = [max(map(len, column)) for column in columns]
    return "\n".join(
        "  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)
    )


def format_cell(value: Any) -> str:
    """Write a value so that its type and every digit and space show."""
    if isinstance(value, str):
        return repr(value) if len(value) <= 200 else f"{value[:200]!r}..."
    if isinstance(value, pl.Series | list) and len(value) > _MOST_NUMBERS and isinstance(value[0], float):
        return f"[{', '.join(map(format_cell, value[:_MOST_NUMBERS]))}, ... {len(value):,} numbers]"
    if isinstance(value, pl.Series | list):
        return f"[{', '.join(map(format_cell, value))}]"
    if value is None:
        return "null"
    return str(value).removesuffix(".0" if isinstance(value, float) and str(value) != "-0.0" else " 00:00:00")
