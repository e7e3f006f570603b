"""Explain predictions by splitting each score into the exact contribution of each term.

A class's joint score is a sum: ln prior + Σ (weighted log-likelihood of a feature, plus its offsets). A term
is one summand: the prior, a feature, or one word of a text. `tabulate_contributions` returns every term for
every class, for `Model.explain`, and `tabulate_column_contributions` shares them among the columns.
`explain_rows` compares two classes in words, for `bayesdsl explain` and the report.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.distributions.term_protocols import Discrete, SumOfPieces
from bayesdsl.errors import DataError, counted
from bayesdsl.inspection.formatting import format_probability, shorten
from bayesdsl.inspection.parameters import refuse_long_result
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.sources import TableLike
from bayesdsl.io.table import Batch
from bayesdsl.model.attribution import TermRows, format_column_values, list_column_terms, share_term
from bayesdsl.model.evidence import EvidencePart, View, Wording, split_evidence, zero_undefined
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Label, Plan
from bayesdsl.model.reasons import find_winner_and_runner_up
from bayesdsl.model.scoring import (
    ScoredBatch,
    ScoringJob,
    open_for_scoring,
    score_one_job,
    score_table,
    select_scoring_columns,
)
from bayesdsl.model.training import make_column_reader
from bayesdsl.model.word_evidence import WordEvidence, collect_words_by_column, has_words

# What stands in the place of a feature's name for the term of the prior.
_PRIOR = "(prior)"
# The same for the sum of all the evidence that must not be given as a reason.
_WITHHELD = "(withheld)"
# A phrase has at most this many characters of a value. That of a term may be several values.
_LONGEST_VALUE, _LONGEST_TERM_VALUE = 40, 160
_STATUSES = ("seen", "missing", "unseen")
_SEEN, _MISSING, _UNSEEN = range(3)


def tabulate_contributions(fitted: FittedModel, data: TableLike, words: bool) -> pl.DataFrame:
    """Return the contribution of each term to each class's score, with a line for each row, term and class.

    With `words`, a feature that is a sum over words or elements has a term for each of them.
    """
    classes = np.arange(len(fitted.classes))

    def split_batch(scored: ScoredBatch) -> tuple[pl.DataFrame, Floats, int]:
        return *_tabulate_terms(fitted.plan, scored, words, classes), len(scored.batch)

    # The terms are repeated for each class only once all of them are known to be within the limit.
    batches, rows_before, term_count = [], 0, 0
    for terms, contributions, size in score_table(
        fitted, open_for_scoring(fitted, data), split_batch, "joint"
    ):
        batches.append((terms.with_columns(pl.col("row") + rows_before), contributions))
        rows_before, term_count = rows_before + size, term_count + len(terms)
        _refuse_too_many_terms(term_count, len(classes))
    return pl.concat([_repeat_by_class(fitted, terms, contributions) for terms, contributions in batches])


def tabulate_column_contributions(fitted: FittedModel, data: TableLike, words: bool = False) -> pl.DataFrame:
    """Return each column's contribution to each class's score, with a line for each row, column and class.

    With `words`, a column of text or lists has a line for each word.
    """
    table, terms, classes = open_for_scoring(fitted, data), list_column_terms(fitted), len(fitted.classes)
    reader = make_column_reader(fitted.spec, table)
    columns = dict.fromkeys(column for term in terms for column in term.inputs)
    names, place = [_PRIOR, *columns], {column: index for index, column in enumerate(columns, 1)}
    read_whole = {column for term in terms if not has_words(term.factor) for column in term.inputs}

    def split_batch(scored: ScoredBatch) -> tuple[_Lines, int]:
        size = len(scored.batch)
        _refuse_too_many_terms(size * len(names), classes)
        contributions = np.zeros((len(names), size, classes))
        contributions[0] = fitted.plan.log_prior
        for term, values, encoded in zip(terms, scored.values, scored.encoded, strict=True):
            factor = term.factor
            if factor.offsets is not None:
                contributions[0] += factor.term.evidence(encoded)[:, None] * factor.offsets
            if words and has_words(factor):
                continue
            for block, shares in share_term(term, TermRows(factor, encoded, values, size, classes)):
                for column, share in zip(term.inputs, shares, strict=True):
                    contributions[place[column], block] += share
        shown = format_column_values(fitted, terms, scored, reader)
        value = pl.concat([to_string_series([]).clear(size), *(shown[name].alias("") for name in columns)])
        row, index = np.arange(size).repeat(len(names)), np.tile(np.arange(len(names), dtype=np.uint32), size)
        by_row = contributions.transpose(1, 0, 2).reshape(-1, classes)
        lines = _Lines(row, index, value.gather(row + size * index), by_row)
        for column, evidence in collect_words_by_column(fitted.plan, scored.values).items() if words else ():
            lines = lines.add_words(place[column], evidence, keep_whole=column in read_whole)
        return lines, size

    frames, rows_before, line_count = [], 0, 0
    for lines, size in score_table(fitted, table, split_batch, "joint"):
        frame = {"row": lines.row + rows_before, "column": to_string_series(names).gather(lines.place)}
        frames.append((pl.DataFrame(frame | {"value": lines.value}), lines.contributions))
        rows_before, line_count = rows_before + size, line_count + len(lines.row)
        _refuse_too_many_terms(line_count, classes)
    return pl.concat([_repeat_by_class(fitted, frame, contributions) for frame, contributions in frames])


class _Lines(NamedTuple):
    """The lines of an explanation by column, sorted by `row` and then by the column's `place`.

    `contributions` has the shape (lines, classes).
    """

    row: Ints
    place: NDArray[np.uint32]
    value: pl.Series
    contributions: Floats

    def add_words(self, place: int, words: WordEvidence, *, keep_whole: bool) -> _Lines:
        """Return the lines with one for each of a column's words.

        Unless `keep_whole`, they replace the column's own line in each row that has any.
        """
        classes = self.contributions.shape[1]
        _refuse_too_many_terms(len(self.row) + len(words.row), classes)
        kept = keep_whole | (self.place != place) | ~np.isin(self.row, words.row)
        row = np.concatenate([self.row[kept], words.row])
        places = np.concatenate([self.place[kept], np.full(len(words.row), place, np.uint32)])
        value = pl.concat([self.value.filter(kept), words.names.alias("")])
        contributions = np.concatenate([self.contributions[kept], words.scores(np.arange(classes))])
        order = np.lexsort((places, row))
        return _Lines(row[order], places[order], value.gather(order), contributions[order])


@dataclass(frozen=True)
class _Terms:
    """Some terms of one feature, with an entry for each term in every array.

    `status` is an index into `_STATUSES`, and `contributions` has the shape (terms, classes).
    """

    feature: str
    row: Ints
    value: pl.Series
    status: Ints
    contributions: Floats


def _tabulate_terms(
    plan: Plan, scored: ScoredBatch, words: bool, classes: Ints
) -> tuple[pl.DataFrame, Floats]:
    """Return a frame of the row, feature, value and status of each term, and the contributions.

    Terms are sorted by row. The contributions have the shape (terms, classes), for the classes whose indices
    are in `classes`.
    """
    parts = list(_split_into_terms(plan, scored, words, classes))
    row = np.concatenate([part.row for part in parts])
    order = np.argsort(row, kind="stable")
    part_index = np.arange(len(parts)).repeat([len(part.row) for part in parts])
    terms = {
        "row": row[order],
        "feature": to_string_series(part.feature for part in parts).gather(part_index[order]),
        "value": pl.concat([part.value.alias("") for part in parts]).gather(order),
        "status": to_string_series(_STATUSES).gather(np.concatenate([part.status for part in parts])[order]),
    }
    return pl.DataFrame(terms), np.concatenate([part.contributions for part in parts])[order]


def _split_into_terms(plan: Plan, scored: ScoredBatch, words: bool, classes: Ints) -> Iterator[_Terms]:
    """Yield the terms of the prior, and then those of each feature that has a weight."""
    size, all_rows = len(scored.batch), np.arange(len(scored.batch))
    pieces_by_factor = [
        factor.term.pieces(values) if words and isinstance(factor.term, SumOfPieces) else None
        for factor, values in zip(plan.active, scored.values, strict=True)
    ]
    _refuse_too_many_terms(
        size + sum(size if pieces is None else len(pieces.row) for pieces in pieces_by_factor), len(classes)
    )
    prior = np.broadcast_to(plan.log_prior[classes], (size, len(classes)))
    yield _Terms(_PRIOR, all_rows, to_string_series([]).clear(size), np.full(size, _SEEN), prior)
    for factor, values, encoded, pieces in zip(
        plan.active, scored.values, scored.encoded, pieces_by_factor, strict=True
    ):
        status = np.full(size, _SEEN)
        if isinstance(factor.term, Discrete) and (unseen := factor.term.unseen(values, encoded)) is not None:
            status[unseen] = _UNSEEN
        status[factor.term.missing(values)] = _MISSING
        value = scored.format_values(factor).set(pl.Series(status == _MISSING), None)
        if pieces is None:
            scores = factor.scores(encoded, size, len(plan.classes))
            yield _Terms(factor.name, all_rows, value, status, scores[classes].T)
            continue
        piece_status = np.where(pieces.entry >= 0, _SEEN, _UNSEEN)
        yield _Terms(
            factor.name, pieces.row, pieces.names, piece_status, factor.piece_scores(pieces, classes)
        )
        # A row without any words still gets a term, of 0, which shows its status.
        empty_rows = np.setdiff1d(all_rows, pieces.row)
        yield _Terms(
            factor.name,
            empty_rows,
            value[empty_rows],
            status[empty_rows],
            np.zeros((len(empty_rows), len(classes))),
        )


def _repeat_by_class(fitted: FittedModel, terms: pl.DataFrame, contributions: Floats) -> pl.DataFrame:
    """Repeat each term once for each class, with that class and its contribution after the term's value."""
    classes = len(fitted.classes)
    term_index = np.arange(len(terms), dtype=np.uint32).repeat(classes)
    return pl.DataFrame(
        {
            **{name: terms[name].gather(term_index) for name in terms.columns[:3]},
            "class": fitted.classes.to_series().gather(
                np.tile(np.arange(classes, dtype=np.uint32), len(terms))
            ),
            "contribution": contributions.ravel(),
            **{name: terms[name].gather(term_index) for name in terms.columns[3:]},
        }
    )


def _refuse_too_many_terms(terms: int, classes: int) -> None:
    advice = "explain fewer rows at a time, or ask annotate for reasons"
    refuse_long_result("the explanation", terms, classes, advice)


@dataclass(frozen=True)
class Evidence:
    """One line of an explanation: some log-odds for the favoured class against the runner-up.

    `kind` is "column", "term", "word", "prior" or "withheld". `feature` is the name of the column or, by
    term, of the feature. `status` is "seen", "missing" or "unseen", and `words` is the phrase that a reader
    is shown.
    """

    feature: str
    value: str | None
    status: str
    log_odds: float
    words: str
    kind: str


@dataclass(frozen=True)
class RowExplanation:
    """The prediction for one row, with the evidence for one class against another.

    `evidence` is for the class `favoured` against `runner_up`, and the strongest comes first. The favoured
    class is the one that the model chooses, unless the caller named another. `prediction` is None if the
    model abstains. If no class can produce the row, both `prediction` and `favoured` are None.
    """

    row: int
    prediction: Label | None
    runner_up: Label | None
    probabilities: dict[Label, float]
    evidence: Sequence[Evidence]
    favoured: Label | None

    @property
    def title(self) -> str:
        """A heading that names the row, the two classes and their probabilities."""
        if self.favoured is None:
            return f"Row {self.row}: no class can produce this row; use smoothing above 0"
        sides = [
            f"{shorten(str(label))} ({format_probability(self.probabilities[label])})"
            for label in (self.favoured, self.runner_up)
            if label is not None
        ]
        if self.prediction == self.favoured:
            return f"Row {self.row}: {' rather than '.join(sides)}"
        outcome = "the model abstains"
        if self.prediction is not None:
            outcome = f"{shorten(str(self.prediction))} is predicted"
        return f"Row {self.row}: {' against '.join(sides)}; {outcome}"

    @property
    def conclusion(self) -> str:
        """A sentence that gives the sum of the evidence as odds."""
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

    def list_strongest(self, top: int) -> list[tuple[str, float]]:
        """Return the phrase and log-odds of the `top` strongest lines, and of all the others as one."""
        if len(self.evidence) <= top + 1:
            return [(piece.words, piece.log_odds) for piece in self.evidence]
        rest = self.evidence[top:]
        shown = [(piece.words, piece.log_odds) for piece in self.evidence[:top]]
        noun = rest[0].kind if all(piece.kind == rest[0].kind for piece in rest) else "line"
        return [*shown, (f"{len(rest):,} weaker {noun}s together", sum(piece.log_odds for piece in rest))]

    def to_dict(self) -> dict[str, Any]:
        """Return the explanation as plain data, as `explain --json` prints it."""
        probabilities = {str(label): p for label, p in self.probabilities.items()}
        return vars(self) | {
            "probabilities": probabilities,
            "evidence": [vars(piece) for piece in self.evidence],
        }


def explain_rows(
    fitted: FittedModel, data: TableLike, rows: Sequence[int], label: Label | None, by: View = "column"
) -> list[RowExplanation]:
    """Explain the rows with these numbers, reading the table only as far as the last of them.

    `label` is the class to give the evidence for. None means the class that the model chooses for each row.
    """
    favoured = None if label is None else fitted.get_class_index(label)
    reader, batches = read_numbered_rows(fitted, data, rows)
    explained = {row: explain_row(fitted, reader, batch, row, favoured, by) for row, batch in batches.items()}
    return [explained[row] for row in rows]


def read_numbered_rows(
    fitted: FittedModel, data: TableLike, rows: Sequence[int]
) -> tuple[BatchReader, dict[int, Batch]]:
    """Return a table's reader and a batch for each of these rows, reading only as far as the last of them."""
    table, found, start = open_for_scoring(fitted, data), {}, 0
    for batch in table.batches(select_scoring_columns(fitted)):
        for row in {row for row in rows if start <= row < start + len(batch)}:
            found[row] = batch.slice(row - start, row - start + 1)
        if (start := start + len(batch)) > max(rows):
            return make_column_reader(fitted.spec, table), found
    raise DataError(f"there is no row {max(rows)}: {table.name} has {counted(start, 'row')}, counted from 0")


def explain_row(
    fitted: FittedModel,
    reader: BatchReader,
    batch: Batch,
    row: int,
    favoured: int | None = None,
    by: View = "column",
) -> RowExplanation:
    """Explain a batch that holds one row, whose number in its table is `row`.

    `favoured` is the index of the class to give the evidence for. None means the class that the model
    chooses.
    """
    # The class index -1 means no class, and so picks the None at the end.
    plan, labels = fitted.plan, [*fitted.classes.labels, None]
    (scored,) = score_one_job([plan], reader, ScoringJob(batch), "posterior")
    chosen, runner_up = find_winner_and_runner_up(plan, scored, favoured)
    probabilities = dict(zip(plan.classes, scored.scores[:, 0].tolist(), strict=True))
    prediction = labels[plan.predict_classes(scored.scores)[0]]
    if chosen[0] < 0 or len(plan.classes) < 2:
        return RowExplanation(row, prediction, None, probabilities, (), labels[chosen[0]])
    parts, offsets, withheld = split_evidence(fitted, scored, reader, chosen, runner_up, by)
    with np.errstate(invalid="ignore"):
        prior = zero_undefined(plan.log_prior[chosen] - plan.log_prior[runner_up] + offsets).item()
    base_rate = "base rate (prior and offsets)" if offsets.any() else "base rate (the prior)"
    evidence = [Evidence(_PRIOR, None, "seen", prior, base_rate, "prior")]
    evidence += [piece for part in parts for piece in _describe_part(part)]
    if withheld is not None:
        total = zero_undefined(withheld).item()
        evidence.append(Evidence(_WITHHELD, None, "seen", total, "not given as a reason", "withheld"))
    evidence.sort(key=lambda piece: -abs(piece.log_odds))
    return RowExplanation(row, prediction, labels[runner_up[0]], probabilities, evidence, labels[chosen[0]])


def _describe_part(part: EvidencePart) -> Iterator[Evidence]:
    """Yield a line for each entry of a part of one row's evidence. A text without words also gets one."""
    shown = part if len(part.row) else part.get_whole()
    entries, (subject, before, after) = np.arange(len(shown.row)), shown.wording
    longest = _LONGEST_TERM_VALUE if shown.kind == "term" and shown is part else _LONGEST_VALUE
    values = to_string_series(value and shorten(value, longest) for value in shown.name_values(entries))
    phrases = Wording(shorten(subject), before, after).build_phrases(values)
    margins = zero_undefined(shown.margin).tolist()
    for value, is_unseen, margin, phrase in zip(
        shown.format_values(entries), shown.find_unseen(), margins, phrases, strict=True
    ):
        status, words = "missing" if value is None else "unseen" if is_unseen else "seen", phrase
        if status == "unseen":
            words = (
                f"{phrase} (unseen in training)"
                if shown is part
                else f"{shorten(subject)} has nothing to count"
            )
        yield Evidence(part.name, value, status, margin, words, part.kind)
