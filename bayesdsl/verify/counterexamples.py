"""Readable counterexamples: round numbers, the probability first, and only the cells that matter."""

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
from bayesdsl.columns.base import sources_of
from bayesdsl.errors import counted, printable
from bayesdsl.io.column_reader import Reader
from bayesdsl.io.table import Batch
from bayesdsl.model.plan import Plan
from bayesdsl.model.scoring import Job, pieces_for, score
from bayesdsl.verify.claim import Claim, Example, measured
from bayesdsl.verify.domains import Domain


def as_lines(table: Iterable[pl.Series]) -> str:
    """A small table as aligned text that shows every digit and space."""
    columns = [[printable(column.name), *(format_cell(value) for value in column)] for column in table]
    widths = [max(map(len, column)) for column in columns]
    return "\n".join(
        "  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)
    )


def format_cell(value: Any) -> str:
    """Write a value so that its type and every digit and space show."""
    if isinstance(value, str):
        return repr(value) if len(value) <= 200 else f"{value[:200]!r}..."
    if isinstance(value, pl.Series | list):
        return f"[{', '.join(map(format_cell, value))}]"
    if value is None:
        return "null"
    return str(value).removesuffix(".0" if isinstance(value, float) and str(value) != "-0.0" else " 00:00:00")


# With the indent that the command adds, a line fits a terminal of 80 columns.
_WIDTH, _NAME_WIDTH = 70, 32
_DIGITS, _MOST_DIGITS = 4, 17


@dataclass(frozen=True)
class Counterexample:
    """`rows` has the whole of the one or two rows that break a claim. `lines` shows the cells that matter."""

    complaint: str
    lines: str
    rows: Sequence[Mapping[str, Any]]


def present_example(claim: Claim, example: Example) -> Counterexample:
    """Describe an example that a proof or a search found."""
    row, change = _rounded(claim, example)
    batch = claim.table_of([row, {**row, **change}] if claim.varied else [row])
    return present_rows(claim, claim.plan, Reader((), claim.fitted.spec.case_sensitive), batch)


def present_rows(claim: Claim, plan: Plan, reader: Reader, batch: Batch) -> Counterexample:
    """Describe the one or two rows of a batch, which break the claim under this plan."""
    answers, order = log_posteriors(plan, reader, batch), slice(None, None, claim.goal.direction() or 1)
    columns = {name: _typed(cells, batch).to_list()[order] for name, cells in batch.columns.items()}
    needed, blank_answers = _needed_columns(claim, plan, reader, batch)

    def chances(answers: Floats) -> str:
        return " → ".join(
            _told_apart(np.exp(answers[order, claim.goal.label]).tolist(), claim.goal.landmarks())
        )

    shown = [(claim.goal.chance, chances(answers))]
    for name in sorted(needed, key=lambda name: name not in claim.varied):
        shown.append((name, " → ".join(map(format_cell, columns[name][: 1 + (name in claim.varied)]))))
    lines = list(_aligned(shown))
    if others := len(columns) - len(needed):
        rest = (
            f"With {counted(others, 'other column')} blank it is {chances(blank_answers)}, and still broken."
        )
        lines += textwrap.wrap(rest, _WIDTH, initial_indent="  ", subsequent_indent="  ")
    rows = [{name: cells[at] for name, cells in columns.items()} for at in range(len(batch))]
    return Counterexample(claim.goal.complaint(answers[0]), "\n".join(lines), rows)


def log_posteriors(plan: Plan, reader: Reader, batch: Batch) -> Floats:
    """Score a batch, giving an array by row and class."""
    pieces = pieces_for(plan, [batch])
    return np.vstack([score([plan], reader, Job(piece), "log_posterior")[0].scores.T for piece in pieces])


def _rounded(claim: Claim, example: Example) -> Example:
    """Give each number the fewest digits with which the example still breaks the claim."""
    for name, domain in claim.cells.items():
        ends = [part[name] for part in example if name in part]
        trials = [
            Example(
                {**example.row, name: values[0]},
                {**example.change, **dict.fromkeys([name] * (len(values) - 1), values[-1])},
            )
            for values in product(*(_roundings(x, domain) for x in ends))
            if name not in claim.varied
            or not claim.goal.direction()
            or len(ends) == 1
            or _in_order(values, ends)
        ]
        if len(trials) > 1:
            # The last trial is the example itself.
            example = trials[int(np.append(claim.measures(trials[:-1]) > claim.goal.limit(), True).argmax())]
    return example


def _in_order(values: Sequence[Any], ends: Sequence[Any]) -> bool:
    return list(values) == list(ends) or (values[1] - values[0]) * (ends[1] - ends[0]) > 0


def _roundings(x: Any, domain: Domain) -> list[Any]:
    """Return numbers of the domain that are near this one and shorter, the best first, and then itself."""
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


def _needed_columns(claim: Claim, plan: Plan, reader: Reader, batch: Batch) -> tuple[list[str], Floats]:
    """Return the columns that the claim names, and those without which the rows would not break it.

    Also return the log-posteriors of the rows with all other columns blank.
    """
    named = {*claim.given, *claim.varied}
    sources = sources_of(
        wanted for factor in plan.factors for wanted in factor.inputs if wanted.column in named
    )
    spare = [name for name in batch.columns if name not in {*named, *(source.column for source in sources)}]
    factors = (
        replace(factor, inputs=tuple(replace(wanted, refuse_missing=False) for wanted in factor.inputs))
        for factor in plan.factors
    )
    lenient = replace(plan, factors=tuple(factors))

    def score_without(choices: Sequence[Collection[str]]) -> Floats:
        tiled = batch.take(np.tile(np.arange(len(batch)), len(choices)))
        for name, cells in tiled.columns.items():
            kept = np.array([name not in blanked for blanked in choices]).repeat(len(batch))
            tiled.columns[name] = _blanked(cells, kept)
        return log_posteriors(lenient, reader, tiled)

    def measure_without(choices: Sequence[Collection[str]]) -> Floats:
        answers = score_without(choices)
        return measured(claim.goal, answers[:: len(batch)], answers[len(batch) - 1 :: len(batch)])

    blank: set[str] = set()
    while spare:
        alone = measure_without([blank | {name} for name in spare])
        spare = [spare[at] for at in np.argsort(-alone, kind="stable") if alone[at] > claim.goal.limit()]
        if spare:
            together = measure_without([blank.union(spare[: count + 1]) for count in range(len(spare))])
            count = 1 + int(np.flatnonzero(together > claim.goal.limit()).max(initial=0))
            blank, spare = blank.union(spare[:count]), spare[count:]
    return [name for name in batch.columns if name not in blank], score_without([blank])


def _blanked(cells: pl.Series, kept: Bools) -> pl.Series:
    return cells if kept.all() else cells.zip_with(pl.Series(kept), cells.clear(len(cells)))


def _typed(cells: pl.Series, batch: Batch) -> pl.Series:
    """A file's numbers are shown without quotes."""
    if not batch.untyped or cells.dtype != pl.String:
        return cells
    numbers = cells.cast(pl.Float64, strict=False)
    return numbers if numbers.null_count() == cells.null_count() else cells


def _told_apart(chances: Sequence[float], landmarks: Sequence[float]) -> list[str]:
    """Write probabilities with enough digits to tell them from each other and from the landmarks."""
    different = {*chances, *landmarks}
    digits = next(
        n
        for n in range(_DIGITS, _MOST_DIGITS + 1)
        if len({f"{x:.{n}g}" for x in different}) == len(different)
    )
    return [f"{chance:.{digits}g}" for chance in chances]


def _aligned(pairs: Sequence[tuple[str, str]]) -> Iterator[str]:
    names = [printable(name) for name, _ in pairs]
    width = max((len(name) for name in names if len(name) <= _NAME_WIDTH), default=0)
    for name, (_, value) in zip(names, pairs, strict=True):
        if len(name) > width:
            yield from textwrap.wrap(name, _WIDTH, initial_indent="  ", subsequent_indent="  ")
        start = f"  {name if len(name) <= width else '':{width}}  "
        yield from textwrap.wrap(value, _WIDTH, initial_indent=start, subsequent_indent=" " * len(start))
