"""One row's decision in an analyst's words: the evidence for the winner against the runner-up."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdsl.arrays import factorize
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.reasons import rivals
from bayesdsl.engine.scoring import Job, open_for_scoring, score, scoring_columns
from bayesdsl.engine.training import reader_for
from bayesdsl.errors import DataError, counted
from bayesdsl.insight.explanation import PRIOR, terms_for
from bayesdsl.insight.sizes import shortened
from bayesdsl.tables.batch import Batch
from bayesdsl.tables.columns import Reader
from bayesdsl.tables.sources import TableLike
from bayesdsl.terms.plan import Factor, Label


@dataclass(frozen=True)
class Evidence:
    """One term's log-odds for the predicted class against the runner-up."""

    feature: str
    value: str | None
    status: str
    log_odds: float
    words: str


@dataclass(frozen=True)
class Verdict:
    """`evidence` is sorted by strength. An impossible row has no prediction."""

    row: int
    prediction: Label | None
    runner_up: Label | None
    probabilities: dict[Label, float]
    evidence: Sequence[Evidence]

    @property
    def title(self) -> str:
        if self.prediction is None:
            return f"Row {self.row}: no class can produce this row; use smoothing above 0"
        sides = [
            f"{shortened(str(label))} ({percent(self.probabilities[label])})"
            for label in (self.prediction, self.runner_up)
            if label is not None
        ]
        return f"Row {self.row}: {' rather than '.join(sides)}"

    @property
    def conclusion(self) -> str:
        total = sum(piece.log_odds for piece in self.evidence)
        if not math.isfinite(total):
            return (
                "A value that training never saw with it rules out "
                f"{self.runner_up if total > 0 else self.prediction}."
            )
        odds = (
            f"{math.exp(abs(total)):,.{1 if abs(total) < 4 else 0}f}" if abs(total) < 14 else "over a million"
        )
        if total < -1e-9:
            return (
                f"In all {total:+.2f}: {self.runner_up} is {odds} times as likely, "
                f"but the costs favour {self.prediction}."
            )
        return f"In all {total:+.2f}: {self.prediction} is {odds} times as likely as {self.runner_up}."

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


def percent(p: float) -> str:
    """A probability that rounding does not turn into a certainty."""
    return ">99.9%" if 0.9995 <= p <= 1 else "<0.1%" if 0 < p < 0.0005 else f"{p:.1%}"


def verdict_on(fitted: Fitted, reader: Reader, batch: Batch, row: int) -> Verdict:
    """The verdict on a batch of one row, which is called `row`."""
    (scored,), labels = score([fitted.plan], reader, Job(batch), "posterior"), fitted.classes.labels
    (winner,), (runner_up,) = rivals(fitted.plan, scored)
    probabilities = dict(zip(labels, scored.scores[:, 0].tolist(), strict=True))
    if winner < 0 or len(labels) < 2:
        return Verdict(row, None if winner < 0 else labels[winner], None, probabilities, ())
    terms, amounts = terms_for(fitted.plan, scored, True, np.array([winner, runner_up]))
    with np.errstate(invalid="ignore"):
        margins = np.nan_to_num(amounts[:, 0] - amounts[:, 1], posinf=np.inf, neginf=-np.inf)
    factors = {factor.name: factor for factor in fitted.plan.active}
    # The words of a text share one copy of its name, which may be long.
    code, names = factorize(terms["feature"])
    features = names.to_list()
    evidence = [
        Evidence(features[at], value, status, margin, _worded(features[at], value, status, factors))
        for at, (value, status), margin in zip(
            code.tolist(),
            terms.select("value", "status").iter_rows(),
            margins.tolist(),
            strict=True,
        )
    ]
    return Verdict(
        row,
        labels[winner],
        labels[runner_up],
        probabilities,
        sorted(evidence, key=lambda e: -abs(e.log_odds)),
    )


def _worded(feature: str, value: str | None, status: str, factors: Mapping[str, Factor]) -> str:
    if feature == PRIOR and value is None and status != "missing":
        return "base rate (the prior)"
    factor = factors[feature]
    if status == "missing":
        return f"{shortened(factor.subject)} is missing"
    before, after = factor.term.phrasing
    phrase = (
        f"{shortened(factor.subject)}{before}{shortened(str(value), 40 * min(4, len(factor.inputs)))}{after}"
    )
    return f"{phrase} (unseen in training)" if status == "unseen" else phrase


def verdicts_of(fitted: Fitted, data: TableLike, rows: Sequence[int]) -> list[Verdict]:
    """Verdicts on some rows of a table, which is read only as far as the last of them."""
    table, found, start = open_for_scoring(fitted, data), {}, 0
    for batch in table.batches(scoring_columns(fitted)):
        for row in {row for row in rows if start <= row < start + len(batch)}:
            found[row] = verdict_on(
                fitted, reader_for(fitted.spec, table), batch.slice(row - start, row - start + 1), row
            )
        if (start := start + len(batch)) > max(rows):
            return [found[row] for row in rows]
    raise DataError(f"there is no row {max(rows)}: {table.name} has {counted(start, 'row')}, counted from 0")
