"""Plan and table to scores, one batch at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.invalid import counting_invalid_values
from bayesdsl.engine.training import reader_for, text_columns, tokenised
from bayesdsl.errors import counted, quoted, warn
from bayesdsl.inputs.readings import Measured
from bayesdsl.inputs.unreadable import Unreadable
from bayesdsl.parallel import in_order
from bayesdsl.tables.batch import BATCH_ROWS, Batch, Wanted
from bayesdsl.tables.columns import UNSEEN_ADVICE, Reader, Values
from bayesdsl.tables.invalid import invalid_values
from bayesdsl.tables.sources import Table, TableLike, open_table
from bayesdsl.terms.kernel import Output, decide
from bayesdsl.terms.plan import Factor, Plan
from bayesdsl.terms.term import Lookup, Spellings, Tokens

Result = TypeVar("Result")
# A kind of oddity, and the feature that has it.
_Oddity = tuple[str, str]

# Rows times classes in one batch of scores.
_BATCH_SCORES = 1 << 22
# A column is worth a warning when this many of its values, and this share, were never seen.
_MANY_UNSEEN, _MANY_UNSEEN_SHARE = 5, 0.25


@dataclass(frozen=True)
class Scored:
    """A batch, what each active factor read and encoded from it, and its scores by class and row."""

    batch: Batch
    values: Sequence[Values]
    encoded: Sequence[Any]
    scores: Floats


def open_for_scoring(fitted: Fitted, data: TableLike) -> Table:
    return open_table(data, fitted.spec.data.portable())


def scoring_columns(fitted: Fitted, also: Sequence[str] = ()) -> Wanted:
    return Wanted((*(factor.input.column for factor in fitted.plan.active), *also), target=fitted.spec.target)


def batch_rows(classes: int) -> int:
    return min(BATCH_ROWS, _BATCH_SCORES // classes)


def pieces_for(plan: Plan, batches: Iterable[Batch]) -> Iterator[Batch]:
    texts = text_columns(factor.input for factor in plan.active)
    for batch in batches:
        yield from batch.pieces(batch_rows(len(plan.classes)), texts)


def encode(factor: Factor, values: Values) -> Any:
    return factor.term.encode(tokenised(values, factor.input.reading))


def score(plan: Plan, reader: Reader, batch: Batch, output: Output) -> Scored:
    """Read, encode and score one batch."""
    read = [_checked(factor, reader, batch) for factor in plan.active]
    values, encoded = [pair[0] for pair in read], [pair[1] for pair in read]
    return Scored(batch, values, encoded, plan.kernel.score(encoded, len(batch), output))


def score_table(
    fitted: Fitted,
    table: Table,
    finish: Callable[[Scored], Result],
    output: Output = "posterior",
    wanted: Wanted | None = None,
    prepare: Callable[[Batch], Batch] = lambda batch: batch,
) -> Iterator[Result]:
    """`finish` of each scored batch, in order. Warnings about the whole table follow the last."""
    plan, reader, wanted = fitted.plan, reader_for(fitted.spec, table), wanted or scoring_columns(fitted)

    def work(batch: Batch) -> tuple[Result, Counter[_Oddity], int]:
        scored = score(plan, reader, prepare(batch), output)
        return finish(scored), _oddities(plan, scored, output), len(scored.batch)

    def checks(batch: Batch) -> Iterator[Callable[[], object]]:
        return (partial(_checked, factor, reader, batch) for factor in plan.active)

    oddities: Counter[_Oddity] = Counter()
    rows = 0
    with counting_invalid_values(
        lambda: map(prepare, pieces_for(plan, table.batches(wanted, "Checking"))), checks
    ):
        for result, found, size in in_order(work, pieces_for(plan, table.batches(wanted, "Scoring"))):
            oddities, rows = oddities + found, rows + size
            yield result
    for (kind, name), count in oddities.items():
        if kind in ("dates", "plain numbers"):
            warn(
                f"{quoted(name)} no longer holds {kind}, as it did in training; "
                "dates count as seconds since 1970, so these predictions are suspect"
            )
        elif kind == "impossible":
            warn(
                f"no class can produce {counted(count, 'row')}, "
                "so their results are null; use smoothing above 0"
            )
        elif count >= max(_MANY_UNSEEN, _MANY_UNSEEN_SHARE * rows):
            warn(
                f"{count:,} of {rows:,} values of {quoted(name)} are "
                "unseen in training and add nothing; is it the same column?"
            )


def _checked(factor: Factor, reader: Reader, batch: Batch) -> tuple[Values, Any]:
    values = reader.read(factor.input, batch)
    encoded, term = encode(factor, values), factor.term
    if (
        factor.input.refuse_unseen
        and isinstance(term, Lookup)
        and (unseen := encoded == term.unseen_row).any()
    ):
        raise invalid_values(
            batch, factor.input.column, Unreadable(unseen, "which is an unseen level", UNSEEN_ADVICE)
        )
    return values, encoded


def _oddities(plan: Plan, scored: Scored, output: Output) -> Counter[_Oddity]:
    scores = scored.scores
    impossible = np.isneginf(scores).all(axis=0) if output == "joint" else np.isnan(scores[0])
    found: Counter[_Oddity] = Counter({("impossible", ""): int(np.count_nonzero(impossible))})
    for factor, values, encoded in zip(plan.active, scored.values, scored.encoded, strict=True):
        term = factor.term
        if isinstance(values, Measured):
            dated = getattr(term.finder if isinstance(term, Lookup) else term, "dates", False)
            if dated != values.dates and not np.isnan(values.numbers).all():
                found["dates" if dated else "plain numbers", factor.name] = 1
        elif isinstance(term, Lookup) and isinstance(term.finder, Spellings):
            found["unseen", factor.name] = int(np.count_nonzero(encoded == term.unseen_row))
        elif isinstance(term, Tokens) and isinstance(values, pl.Series):
            wordless = np.flatnonzero(np.diff(encoded.indptr) == 0)
            found["unseen", factor.name] = (
                int((values[wordless].str.strip_chars() != "").sum()) if len(wordless) else 0
            )
    return found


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
    return label_series(fitted, decide(posterior, fitted.plan.costs), name)
