"""Explaining predictions: each feature's exact part in each score, as a table and in words."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.spelling import strings
from bayesdsl.distributions.term_protocols import Discrete, SumOfPieces
from bayesdsl.errors import DataError, counted
from bayesdsl.inspection.parameters import percent, refuse_long_result, shortened
from bayesdsl.io.column_reader import Reader
from bayesdsl.io.sources import TableLike
from bayesdsl.io.table import Batch
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.plan import Factor, Label, Plan
from bayesdsl.model.reasons import readable_pieces, rivals
from bayesdsl.model.scoring import Job, Scored, open_for_scoring, score, score_table, scoring_columns
from bayesdsl.model.training import reader_for

PRIOR = "(prior)"
_STATUSES = ("seen", "missing", "unseen")
_SEEN, _MISSING, _UNSEEN = range(3)


@dataclass(frozen=True)
class _Terms:
    """Some terms of one feature: the row, value and status of each, and its amounts by class."""

    feature: str
    row: Ints
    value: pl.Series
    status: Ints
    amounts: Floats


def explanation(fitted: Fitted, data: TableLike, words: bool) -> pl.DataFrame:
    """A row for each input row, term and class."""
    classes = np.arange(len(fitted.classes))

    def finish(scored: Scored) -> tuple[pl.DataFrame, Floats, int]:
        return *terms_for(fitted.plan, scored, words, classes), len(scored.batch)

    # The terms are repeated for each class only once all of them are known to be within the limit.
    batches, rows, total = [], 0, 0
    for terms, amounts, size in score_table(fitted, open_for_scoring(fitted, data), finish, "joint"):
        batches.append((terms.with_columns(pl.col("row") + rows), amounts))
        rows, total = rows + size, total + len(terms)
        _refuse_too_many(total, len(classes))
    return pl.concat([_by_class(fitted, terms, amounts) for terms, amounts in batches])


def _by_class(fitted: Fitted, terms: pl.DataFrame, amounts: Floats) -> pl.DataFrame:
    classes = len(fitted.classes)
    each = np.arange(len(terms), dtype=np.uint32).repeat(classes)
    return pl.DataFrame(
        {
            **{name: terms[name].gather(each) for name in ("row", "feature", "value")},
            "class": fitted.classes.series().gather(np.tile(np.arange(classes, dtype=np.uint32), len(terms))),
            "contribution": amounts.ravel(),
            "status": terms["status"].gather(each),
        }
    )


def terms_for(plan: Plan, scored: Scored, words: bool, classes: Ints) -> tuple[pl.DataFrame, Floats]:
    """The row, feature, value and status of each term, and its contribution to each of some classes."""
    parts = list(_terms(plan, scored, words, classes))
    row = np.concatenate([part.row for part in parts])
    order = np.argsort(row, kind="stable")
    owner = np.arange(len(parts)).repeat([len(part.row) for part in parts])
    terms = {
        "row": row[order],
        "feature": strings(part.feature for part in parts).gather(owner[order]),
        "value": pl.concat([part.value.alias("") for part in parts]).gather(order),
        "status": strings(_STATUSES).gather(np.concatenate([part.status for part in parts])[order]),
    }
    return pl.DataFrame(terms), np.concatenate([part.amounts for part in parts])[order]


def _terms(plan: Plan, scored: Scored, words: bool, classes: Ints) -> Iterator[_Terms]:
    size, everyone = len(scored.batch), np.arange(len(scored.batch))
    split = [
        factor.term.pieces(values) if words and isinstance(factor.term, SumOfPieces) else None
        for factor, values in zip(plan.active, scored.values, strict=True)
    ]
    _refuse_too_many(
        size + sum(size if pieces is None else len(pieces.row) for pieces in split), len(classes)
    )
    prior = np.broadcast_to(plan.log_prior[classes], (size, len(classes)))
    yield _Terms(PRIOR, everyone, strings([]).clear(size), np.full(size, _SEEN), prior)
    for factor, values, encoded, pieces in zip(
        plan.active, scored.values, scored.encoded, split, strict=True
    ):
        status = np.full(size, _SEEN)
        if isinstance(factor.term, Discrete) and (unseen := factor.term.unseen(values, encoded)) is not None:
            status[unseen] = _UNSEEN
        status[factor.term.missing(values)] = _MISSING
        value = scored.in_words(factor).set(pl.Series(status == _MISSING), None)
        if pieces is None:
            scores = factor.scores(encoded, size, len(plan.classes))
            yield _Terms(factor.name, everyone, value, status, scores[classes].T)
            continue
        known = np.where(pieces.entry >= 0, _SEEN, _UNSEEN)
        yield _Terms(factor.name, pieces.row, pieces.names, known, factor.piece_scores(pieces, classes))
        empty = np.setdiff1d(everyone, pieces.row)
        yield _Terms(factor.name, empty, value[empty], status[empty], np.zeros((len(empty), len(classes))))


def _refuse_too_many(terms: int, classes: int) -> None:
    advice = "explain fewer rows at a time, or ask annotate for reasons"
    refuse_long_result("the explanation", terms, classes, advice)


@dataclass(frozen=True)
class Evidence:
    """One term's log-odds for the favoured class against the runner-up."""

    feature: str
    value: str | None
    status: str
    log_odds: float
    words: str


@dataclass(frozen=True)
class Verdict:
    """`evidence` is for the class `favoured` against `runner_up`, and is sorted by strength.

    A row has no prediction if the model abstains, or if it is impossible; then nothing is favoured.
    """

    row: int
    prediction: Label | None
    runner_up: Label | None
    probabilities: dict[Label, float]
    evidence: Sequence[Evidence]
    favoured: Label | None

    @property
    def title(self) -> str:
        if self.favoured is None:
            return f"Row {self.row}: no class can produce this row; use smoothing above 0"
        sides = [
            f"{shortened(str(label))} ({percent(self.probabilities[label])})"
            for label in (self.favoured, self.runner_up)
            if label is not None
        ]
        if self.prediction == self.favoured:
            return f"Row {self.row}: {' rather than '.join(sides)}"
        outcome = "the model abstains"
        if self.prediction is not None:
            outcome = f"{shortened(str(self.prediction))} is predicted"
        return f"Row {self.row}: {' against '.join(sides)}; {outcome}"

    @property
    def conclusion(self) -> str:
        total = sum(piece.log_odds for piece in self.evidence)
        ahead, behind = (self.runner_up, self.favoured) if total < -1e-9 else (self.favoured, self.runner_up)
        if not math.isfinite(total):
            return f"A value that training never saw with it rules out {behind}."
        odds = (
            f"{math.exp(abs(total)):,.{1 if abs(total) < 4 else 0}f}" if abs(total) < 14 else "over a million"
        )
        if self.prediction == behind and abs(total) > 1e-9:
            return f"In all {total:+.2f}: {ahead} is {odds} times as likely, but the costs favour {behind}."
        return f"In all {total:+.2f}: {ahead} is {odds} times as likely as {behind}."

    def strongest(self, top: int) -> list[tuple[str, float]]:
        """The top pieces of evidence, and the rest as one."""
        if len(self.evidence) <= top + 1:
            return [(piece.words, piece.log_odds) for piece in self.evidence]
        rest = self.evidence[top:]
        shown = [(piece.words, piece.log_odds) for piece in self.evidence[:top]]
        return [*shown, (f"{len(rest):,} weaker terms together", sum(piece.log_odds for piece in rest))]

    def to_dict(self) -> dict[str, Any]:
        probabilities = {str(label): p for label, p in self.probabilities.items()}
        return vars(self) | {
            "probabilities": probabilities,
            "evidence": [vars(piece) for piece in self.evidence],
        }


def verdict_on(
    fitted: Fitted, reader: Reader, batch: Batch, row: int, favoured: int | None = None
) -> Verdict:
    """The verdict on a batch of one row, which is called `row`."""
    plan, labels = fitted.plan, [*fitted.classes.labels, None]
    (scored,) = score([plan], reader, Job(batch), "posterior")
    one, other = rivals(plan, scored, favoured)
    probabilities = dict(zip(plan.classes, scored.scores[:, 0].tolist(), strict=True))
    prediction = labels[plan.predicted(scored.scores)[0]]
    if one[0] < 0 or len(plan.classes) < 2:
        return Verdict(row, prediction, None, probabilities, (), labels[one[0]])
    with np.errstate(invalid="ignore"):
        evidence = sorted(_evidence(plan, scored, one, other), key=lambda piece: -abs(piece.log_odds))
    return Verdict(row, prediction, labels[other[0]], probabilities, evidence, labels[one[0]])


def _evidence(plan: Plan, scored: Scored, one: Ints, other: Ints) -> Iterator[Evidence]:
    """A term for each feature or, where it has any, for each of its words."""
    terms, amounts = terms_for(plan, scored, False, np.concatenate([one, other]))
    prior, *margins = _defined(amounts[:, 0] - amounts[:, 1])
    yield Evidence(PRIOR, None, "seen", prior, "base rate (the prior)")
    texts, wholes = readable_pieces(plan, scored), terms.select("value", "status").rows()[1:]
    for factor, (value, status), margin in zip(plan.active, wholes, margins, strict=True):
        pieces = texts.get(factor.name)
        if pieces is not None and pieces.factor is not factor:
            continue
        parts = [(value, status, margin)]
        if pieces is not None and len(pieces.row):
            statuses = np.where(pieces.known(), "seen", "unseen").tolist()
            parts = list(zip(pieces.names, statuses, _defined(pieces.margins(one, other)), strict=True))
        elif pieces is not None and status == "unseen":
            yield Evidence(
                factor.name, value, status, margin, f"{shortened(factor.subject)} has nothing to count"
            )
            continue
        for name, state, amount in parts:
            yield Evidence(factor.name, name, state, amount, _worded(factor, name, state))


def _defined(margins: Floats) -> list[float]:
    """A value that rules both classes out favours neither."""
    return [*np.nan_to_num(margins, posinf=np.inf, neginf=-np.inf).tolist()]


def _worded(factor: Factor, value: str | None, status: str) -> str:
    if status == "missing":
        return f"{shortened(factor.subject)} is missing"
    before, after = factor.term.phrasing
    phrase = (
        f"{shortened(factor.subject)}{before}{shortened(str(value), 40 * min(4, len(factor.inputs)))}{after}"
    )
    return f"{phrase} (unseen in training)" if status == "unseen" else phrase


def verdicts_of(fitted: Fitted, data: TableLike, rows: Sequence[int], label: Label | None) -> list[Verdict]:
    """Verdicts on some rows of a table, which is read only as far as the last of them."""
    favoured = None if label is None else fitted.class_named(label)
    table, found, start = open_for_scoring(fitted, data), {}, 0
    for batch in table.batches(scoring_columns(fitted)):
        for row in {row for row in rows if start <= row < start + len(batch)}:
            own = batch.slice(row - start, row - start + 1)
            found[row] = verdict_on(fitted, reader_for(fitted.spec, table), own, row, favoured)
        if (start := start + len(batch)) > max(rows):
            return [found[row] for row in rows]
    raise DataError(f"there is no row {max(rows)}: {table.name} has {counted(start, 'row')}, counted from 0")
