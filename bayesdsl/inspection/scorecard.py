"""A model as a table of points.

score = base_points + per_nat × ln(odds / base_odds), where per_nat = points_to_double / ln 2. The log-odds
are a sum over the features, and so is the score. What the prior adds is spread evenly over them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats
from bayesdsl.distributions.term_protocols import Tabled, Tabular
from bayesdsl.errors import Problem, SpecError, listed, quoted
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.plan import Factor, Label
from bayesdsl.spec.definition import problem_at

BASE = "(base)"


@dataclass(frozen=True)
class Scale:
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
    def per_nat(self) -> float:
        return self.points_to_double / math.log(2)


def scorecard(fitted: Fitted, label: Label, scale: Scale) -> pl.DataFrame:
    plan, at = fitted.plan, fitted.class_named(label)
    if not 0 < (prior := float(plan.prior[at])) < 1 or not plan.active:
        raise SpecError(f"a scorecard needs a feature with a weight, and rows in {quoted(label)} and outside")
    if problems := [found for factor in plan.active if (found := _objection(fitted, factor))]:
        raise SpecError(*problems)
    rest = np.where(np.arange(len(plan.prior)) == at, 0.0, plan.prior) / (1 - prior)
    _refuse_inexact(fitted, at, rest > 0)
    neutral = math.log(prior / (1 - prior) / scale.base_odds) / len(plan.active)
    weights = fitted.class_weight
    base = {
        "feature": BASE,
        "count": weights.sum(),
        "points": float(scale.base_points),
        "in_class": weights[at],
    }
    lines = pl.concat([_lines(fitted, factor, at, rest, neutral, scale) for factor in plan.active])
    return pl.concat([pl.DataFrame([base], lines.schema), lines])


def _objection(fitted: Fitted, factor: Factor) -> Problem | None:
    without = "give it 'weight: 0'"
    if not isinstance(factor.term, Tabular):
        message, advice = f"{factor} has no bins or levels to put on a scorecard", without
        if all(wanted.accepts.kind == "numbers" for wanted in factor.inputs):
            binned = "'binned'" if len(factor.inputs) == 1 else "a 'binned' feature for each column"
            advice = f"declare {binned} in its place, or {without}"
    elif (cases := factor.term.cases()) > (
        most := min(limits.SCORECARD_ROWS, limits.RESULT_ROWS // len(fitted.classes))
    ):
        message = f"{factor} would take {cases:,} lines of a scorecard, over the limit of {most:,}"
        advice = f"give it fewer levels or parents, or {without}"
    else:
        return None
    return problem_at(fitted.spec, ["features", factor.name], message, f"{advice}, and fit again", key=True)


def _refuse_inexact(fitted: Fitted, chosen: int, rivals: Bools) -> None:
    """The log-odds against several classes are a sum only if at most one feature tells those apart."""
    if np.count_nonzero(rivals) < 2:
        return
    scores = (_scores(factor, _tabulate(factor))[:, rivals] for factor in fitted.plan.active)
    if sum(not np.allclose(table, table[:, :1], rtol=0, atol=1e-12) for table in scores) > 1:
        labels = fitted.classes.labels
        others = listed([labels[index] for index in np.flatnonzero(rivals)])
        raise SpecError(
            f"no sum of points gives the odds of {quoted(labels[chosen])} against the classes {others} "
            "together; join those into one class with 'aliases', and fit again"
        )


def _tabulate(factor: Factor) -> Tabled:
    assert isinstance(factor.term, Tabular), "any other term has been refused"
    return factor.term.tabulate()


def _scores(factor: Factor, tabled: Tabled) -> Floats:
    """Return what each case adds to each class's score, with the feature's weight and offsets."""
    scores = factor.weight * tabled.logs
    return scores if factor.offsets is None else scores + np.outer(tabled.evidence, factor.offsets)


def _lines(
    fitted: Fitted, factor: Factor, at: int, rest: Floats, neutral: float, scale: Scale
) -> pl.DataFrame:
    """`rest` weighs the other classes, and `neutral` is the log-odds of a value that tells nothing."""
    tabled = _tabulate(factor)
    woe, log_odds = _log_ratio(tabled.logs, at, rest), _log_ratio(_scores(factor, tabled), at, rest)
    if not np.isfinite(woe).all():
        level = tabled.names[int(np.isfinite(woe).argmin())]
        message = f"{factor} rules a class out at {quoted(level)}, which no number of points can"
        raise SpecError(problem_at(fitted.spec, ["features", factor.name], message, "use smoothing above 0"))
    return pl.DataFrame(
        {
            "feature": factor.name,
            "level": tabled.names,
            "count": tabled.count.sum(axis=1),
            "points": scale.per_nat * (log_odds + neutral),
            "in_class": tabled.count[:, at],
            "woe": woe,
            "information_value": (tabled.share[:, at] - tabled.share @ rest) * woe,
        }
    )


def _log_ratio(logs: Floats, at: int, rest: Floats) -> Floats:
    """ln of each case's likelihood in the class over its mean likelihood in the rest."""
    with np.errstate(invalid="ignore"):
        others = np.logaddexp.reduce(logs[:, rest > 0] + np.log(rest[rest > 0]), axis=1)
        return np.where(logs.any(axis=1), logs[:, at] - others, 0.0)
