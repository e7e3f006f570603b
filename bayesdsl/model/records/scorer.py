"""Predicting one record: a scorer for each term, the sum of their scores, and the fallback on a table."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.scalar.spelling import UnusualCellError
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.term_protocols import ArrayValued
from bayesdsl.errors import DataError, did_you_mean, listed
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.table import AbsentColumnsError, find_numeric_columns, normalize_column_name
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import TIE_TOLERANCE, Factor, Label, Output, Plan, compute_posterior
from bayesdsl.model.reasons import ReasonFinder
from bayesdsl.model.records import bags, densities
from bayesdsl.model.records.cells import UninterpretableError
from bayesdsl.model.records.lookups import Lookups
from bayesdsl.model.records.program import Program, Scorer
from bayesdsl.model.scorecard import Points, build_scorecard
from bayesdsl.model.scoring import (
    ScoredBatch,
    ScoringJob,
    open_for_scoring,
    score_jobs,
    select_scoring_columns,
)
from bayesdsl.model.training import make_column_reader

# This many of a model's scorecards are kept.
_CACHED_CARDS = 4
# For up to this many classes, Python computes the posterior sooner than NumPy.
_FEW_CLASSES = 100

Record = Mapping[str, Any]


class Prediction(NamedTuple):
    """The result of `Model.predict_record`.

    Attributes:
        prediction: The predicted label. It is None if the model abstains, or no class can produce the record.
        probabilities: P(class | record), by label. Every value is None if no class can produce the record.
        reasons: The reasons that were asked for, the strongest first. Each is a pair of its words and its
            evidence in log-odds. There may be fewer than were asked for.
        points: The record's score on the scorecard, or None if none was asked for.
    """

    prediction: Label | None
    probabilities: dict[Label, float | None]
    reasons: tuple[tuple[str, float], ...] = ()
    points: float | None = None


class RecordScorer:
    """Scores one record at a time with a model. Threads may share one."""

    def __init__(self, fitted: FittedModel) -> None:
        self._fitted, self._plan = fitted, fitted.plan
        self._interpreter = _Interpreter(fitted)
        remaining = self._interpreter.declined
        self._uninterpreted = replace(self._plan, factors=tuple(remaining)) if remaining else None
        self._related_tables = set(
            map(normalize_column_name, fitted.relations.links if fitted.relations else ())
        )
        self._numeric_columns = list(find_numeric_columns(self._plan.sources))
        self._decides_in_python = (
            self._plan.costs is None
            and not self._plan.abstain_below
            and len(self._plan.classes) <= _FEW_CLASSES
        )
        self._keys = frozenset(source.column for source in self._plan.sources)
        self._get_card = lru_cache(_CACHED_CARDS)(partial(build_scorecard, fitted))

    def predict(
        self, record: Record, finder: ReasonFinder | None = None, points: Points | None = None
    ) -> Prediction:
        """Return one record's prediction and class probabilities, any reasons of `finder`, and any points."""
        if type(record) is not dict and not isinstance(record, Mapping):
            raise DataError(
                f"a record is a mapping from column names to values, not a {type(record).__name__}; "
                "pass a dict, or give a table to predict"
            )
        if finder is not None or points is not None:
            return self._predict_in_full(record, finder, points)
        joint = self._interpret(record)
        if joint is not None and self._decides_in_python:
            scores = joint.tolist()
            if (greatest := max(scores)) > -math.inf:
                return _pick_likeliest(self._plan.classes, scores, greatest)
        if joint is None or joint.max() == -math.inf:
            joint = self._score_as_table(self._plan, record)[0].scores[:, 0]
        return self._build_prediction(compute_posterior(joint[:, None]))

    def _predict_in_full(
        self, record: Record, finder: ReasonFinder | None, points: Points | None
    ) -> Prediction:
        """Score the record as a table of one row, so that it gets the reasons and points of a batch."""
        scored, reader = self._score_as_table(self._plan, record, "posterior")
        cells = [column[0] for column in finder.build_columns(scored, reader)] if finder else []
        reasons = tuple(pair for pair in zip(cells[::2], cells[1::2], strict=True) if pair[0] is not None)
        score = None if points is None else self._get_card(points).add_up(scored.encoded).item()
        return self._build_prediction(scored.scores)._replace(reasons=reasons, points=score)

    def _build_prediction(self, posterior: Floats) -> Prediction:
        classes = self._plan.classes
        probabilities, chosen = posterior[:, 0].tolist(), self._plan.predict_classes(posterior).item()
        if math.isnan(probabilities[0]):
            return Prediction(None, dict.fromkeys(classes))
        return Prediction(
            None if chosen < 0 else classes[chosen], dict(zip(classes, probabilities, strict=True))
        )

    def _interpret(self, record: Record) -> Floats | None:
        """Return the joint score of each class, up to an amount that all classes share.

        Return None if the whole record must be scored as a table, because a key is absent, a cell is unusual,
        or it holds the rows of a related table.
        """
        # Other mappings may make up a value for an absent key.
        if type(record) is not dict and not self._keys <= record.keys():
            return None
        if self._related_tables and any(
            normalize_column_name(str(key)) in self._related_tables for key in record
        ):
            return None
        try:
            joint = self._interpreter.score(record)
        except (KeyError, UnusualCellError):
            return None
        if self._uninterpreted is None:
            return joint
        # How a text such as 1.234 is read depends on the other columns, which a table of some would lack.
        if any(type(record[column]) is str for column in self._numeric_columns):
            return None
        return joint + self._score_as_table(self._uninterpreted, record)[0].scores[:, 0]

    def _score_as_table(
        self, plan: Plan, record: Record, output: Output = "log_posterior"
    ) -> tuple[ScoredBatch, BatchReader]:
        """Score a record under `plan`, with every check and warning that a table gets.

        The plan has all of the model's factors, or only those that no interpreter accepted. The reader that
        read the record is returned too.
        """
        table = open_for_scoring(self._fitted, [record])
        reader = make_column_reader(self._fitted.spec, table)
        wanted = replace(
            select_scoring_columns(self._fitted), required=tuple(source.column for source in plan.sources)
        )
        try:
            (scored,) = score_jobs(
                [plan],
                reader,
                lambda doing: map(ScoringJob, table.batches(wanted, doing)),
                lambda _, results: results[0],
                output,
            )
        except AbsentColumnsError as error:
            raise DataError(_describe_absent_keys(error.columns, record, self._keys)) from None
        return scored, reader


def _describe_absent_keys(absent: Sequence[str], record: Record, needed: frozenset[str]) -> str:
    """Return the message for a record that lacks some of the `needed` keys, suggesting a misspelt one."""
    unused = [str(key) for key in record if key not in needed]
    advice = did_you_mean(absent[0], unused) or "give None for a value that is missing"
    return f"the record has no {'key' if len(absent) == 1 else 'keys'} {listed(absent)}; {advice}"


def _pick_likeliest(classes: Sequence[Label], joint: list[float], greatest: float) -> Prediction:
    """Return the first of the likeliest classes, and the posterior that `compute_posterior` would give."""
    tied = greatest - TIE_TOLERANCE
    odds = [1.0 if score >= tied else math.exp(score - greatest) for score in joint]
    total = sum(odds)
    return Prediction(
        classes[odds.index(1.0)], {label: odds[index] / total for index, label in enumerate(classes)}
    )


class _Interpreter:
    """Evaluates the expression trees of a model's factors on one record.

    Attributes:
        declined: The factors that it cannot evaluate. If there are any, it leaves the log prior to them too.
    """

    def __init__(self, fitted: FittedModel) -> None:
        self._program = Program(fitted)
        self._scorers: list[Scorer] = []
        self.declined: list[Factor] = []
        lookups, parabolas = (
            Lookups(self._program, len(fitted.plan.classes)),
            densities.Parabolas(self._program),
        )
        for factor in fitted.plan.active:
            try:
                self._add_factor(factor, lookups, parabolas)
            except UninterpretableError:
                self.declined.append(factor)
        self._score_lookups = lookups.build_scorer(0.0 if self.declined else fitted.plan.log_prior)
        if parabolas.terms:
            self._scorers.append(parabolas.build_scorer())

    def _add_factor(self, factor: Factor, lookups: Lookups, parabolas: densities.Parabolas) -> None:
        """Add a factor to those that are scored together, or give it a scorer of its own."""
        program, scorers = self._program, self._scorers
        match factor.expression:
            case tree.TableLookup() as node, tree.IndexBelow(index, levels) if index is node.indices[0]:
                lookups.add(factor, node, levels)
            case tree.IfPresent(_, tree.Parabola() as node), tree.Present():
                parabolas.add(factor, node)
            case tree.IfPresent(_, tree.GaussianMixture() as node), tree.Present():
                scorers.append(densities.make_mixture_scorer(program, factor, node))
            case tree.IfPresent(_, tree.LinearForm() as node), tree.Present():
                scorers.append(densities.make_linear_scorer(program, factor, node, zero_is_evidence=True))
            case tree.LinearForm() as node, tree.AnyPositive():
                scorers.append(densities.make_linear_scorer(program, factor, node, zero_is_evidence=False))
            case tree.QuadraticForm() as node, tree.Present():
                scorers.append(densities.make_quadratic_scorer(program, factor, node))
            case tree.TokenSum() as node, tree.KnownShare():
                scorers.append(bags.make_token_scorer(program, factor, node))
            case tree.ElementSum() as node, tree.KnownShare():
                scorers.append(bags.make_element_scorer(program, factor, node))
            case tree.Zeros(checked), tree.Present([]):
                for number in checked:
                    program.add_value(number)
            case _ if isinstance(factor.term, ArrayValued):
                scorers.append(densities.make_array_scorer(program, factor))
            case _:
                raise UninterpretableError

    def score(self, record: Record) -> Floats:
        """Return the sum of the scores by class. Raise KeyError or UnusualCellError if a table is needed."""
        values = self._program.run(record)
        total = self._score_lookups(values)
        for score in self._scorers:
            if (scores := score(values)) is not None:
                total = total + scores
        return total
