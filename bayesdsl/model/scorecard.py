"""Turn a model into a scorecard: a table of points for each level or bin, which add up to a score.

    score = base_points + points_per_nat × ln(odds / base_odds),  points_per_nat = points_to_double / ln 2

The odds are those of one chosen class against all the others. The log-odds are a sum over the features, and
so is the score. What the prior adds is spread evenly over the features.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats
from bayesdsl.distributions.term_protocols import CaseTable, Tabular
from bayesdsl.errors import Problem, SpecError, listed, quoted
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor, Label
from bayesdsl.spec.definition import locate_problem

# What stands in the place of a feature's name on the line of the base points.
_BASE = "(base)"


@dataclass(frozen=True)
class PointScale:
    """How odds become points: `base_points` at `base_odds`, and `points_to_double` more at twice that."""

    base_points: float
    base_odds: float
    points_to_double: float

    def __post_init__(self) -> None:
        if not abs(self.base_points) < limits.NUMBER:
            raise SpecError(f"the base points must be a finite number, not {self.base_points:g}")
        for name, value in (("base odds", self.base_odds), ("points to double", self.points_to_double)):
            if not 0 < value < limits.NUMBER:
                raise SpecError(f"the {name} must be a number above 0, not {value:g}")

    @property
    def points_per_nat(self) -> float:
        """The points that one unit of natural log-odds is worth."""
        return self.points_to_double / math.log(2)


def build_scorecard(fitted: FittedModel, label: Label, scale: PointScale) -> pl.DataFrame:
    """Return the scorecard for the class `label`: a line of base points, then one for each level or bin.

    A SpecError is raised if no sum of points can give the model's odds exactly.
    """
    plan, chosen = fitted.plan, fitted.get_class_index(label)
    if not 0 < (prior := float(plan.prior[chosen])) < 1 or not plan.active:
        raise SpecError(f"a scorecard needs a feature with a weight, and rows in {quoted(label)} and outside")
    if problems := [problem for factor in plan.active if (problem := _find_problem(fitted, factor))]:
        raise SpecError(*problems)
    other_shares = np.where(np.arange(len(plan.prior)) == chosen, 0.0, plan.prior) / (1 - prior)
    _refuse_inexact(fitted, chosen, other_shares > 0)
    prior_log_odds = math.log(prior / (1 - prior) / scale.base_odds) / len(plan.active)
    weights = fitted.class_weight
    base = {
        "feature": _BASE,
        "count": weights.sum(),
        "points": float(scale.base_points),
        "in_class": weights[chosen],
    }
    lines = pl.concat(
        [_build_lines(fitted, factor, chosen, other_shares, prior_log_odds, scale) for factor in plan.active]
    )
    return pl.concat([pl.DataFrame([base], lines.schema), lines])


def _find_problem(fitted: FittedModel, factor: Factor) -> Problem | None:
    """Return why a feature cannot be put on a scorecard, or None if it can."""
    drop_it = "give it 'weight: 0'"
    if not isinstance(factor.term, Tabular):
        message, advice = f"{factor} has no bins or levels to put on a scorecard", drop_it
        if all(wanted.accepts.kind == "numbers" for wanted in factor.inputs):
            binned = "'binned'" if len(factor.inputs) == 1 else "a 'binned' feature for each column"
            advice = f"declare {binned} in its place, or {drop_it}"
    elif (cases := factor.term.count_cases()) > (
        most := min(limits.SCORECARD_ROWS, limits.RESULT_ROWS // len(fitted.classes))
    ):
        message = f"{factor} would take {cases:,} lines of a scorecard, over the limit of {most:,}"
        advice = f"give it fewer levels or parents, or {drop_it}"
    else:
        return None
    return locate_problem(
        fitted.spec, ["features", factor.name], message, f"{advice}, and fit again", key=True
    )


def _refuse_inexact(fitted: FittedModel, chosen: int, rivals: Bools) -> None:
    """Raise a SpecError if the log-odds of the `chosen` class against its `rivals` together are not a sum.

    Against several classes, they are a sum only if at most one feature tells those classes apart.
    """
    if np.count_nonzero(rivals) < 2:
        return
    scores = (_score_cases(factor, _tabulate(factor))[:, rivals] for factor in fitted.plan.active)
    if sum(not np.allclose(table, table[:, :1], rtol=0, atol=1e-12) for table in scores) > 1:
        labels = fitted.classes.labels
        others = listed([labels[index] for index in np.flatnonzero(rivals)])
        raise SpecError(
            f"no sum of points gives the odds of {quoted(labels[chosen])} against the classes {others} "
            "together; join those into one class with 'aliases', and fit again"
        )


def _tabulate(factor: Factor) -> CaseTable:
    assert isinstance(factor.term, Tabular), "any other term has been refused"
    return factor.term.tabulate()


def _score_cases(factor: Factor, tabled: CaseTable) -> Floats:
    """Return what each case adds to each class's score, with the feature's weight and offsets."""
    scores = factor.weight * tabled.log_likelihoods
    return scores if factor.offsets is None else scores + np.outer(tabled.evidence, factor.offsets)


def _build_lines(
    fitted: FittedModel,
    factor: Factor,
    chosen: int,
    other_shares: Floats,
    prior_log_odds: float,
    scale: PointScale,
) -> pl.DataFrame:
    """Return one feature's lines of the scorecard, with the weight of evidence (`woe`) of each.

    `other_shares` has each class's share of the prior outside the `chosen` class, and 0 for that class.
    `prior_log_odds` is this feature's part of ln(prior odds / base odds), which every line gets.
    """
    tabled = _tabulate(factor)
    woe, log_odds = (
        _compute_log_ratio(tabled.log_likelihoods, chosen, other_shares),
        _compute_log_ratio(_score_cases(factor, tabled), chosen, other_shares),
    )
    if not np.isfinite(woe).all():
        level = tabled.names[int(np.isfinite(woe).argmin())]
        message = f"{factor} rules a class out at {quoted(level)}, which no number of points can"
        raise SpecError(
            locate_problem(fitted.spec, ["features", factor.name], message, "use smoothing above 0")
        )
    return pl.DataFrame(
        {
            "feature": factor.name,
            "level": tabled.names,
            "count": tabled.count.sum(axis=1),
            "points": scale.points_per_nat * (log_odds + prior_log_odds),
            "in_class": tabled.count[:, chosen],
            "woe": woe,
            "information_value": (tabled.share[:, chosen] - tabled.share @ other_shares) * woe,
        }
    )


def _compute_log_ratio(logs: Floats, chosen: int, other_shares: Floats) -> Floats:
    """Return ln(P(case | chosen) / Σ other_shares[c] × P(case | c)) for each case.

    `logs` has the shape (cases, classes). A case whose logs are all 0 is one that the model ignores, and gets
    0.
    """
    with np.errstate(invalid="ignore"):
        others = np.logaddexp.reduce(
            logs[:, other_shares > 0] + np.log(other_shares[other_shares > 0]), axis=1
        )
        return np.where(logs.any(axis=1), logs[:, chosen] - others, 0.0)
