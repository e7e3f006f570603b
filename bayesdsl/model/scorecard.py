"""Turn a model into a scorecard: a table of points for each level or bin, which add up to a score.

    score = base_points + points_per_nat × ln(odds / base_odds),  points_per_nat = points_to_double / ln 2

The odds are those of one chosen class against all the others. The log-odds are a sum over the features, and
so is the score. What the prior adds is spread evenly over the features.

A `Scorecard` holds each line's points once. The printed card, the column `points` and the exported SQL all
read those numbers, so they agree whether or not the lines are rounded.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.distributions.term_protocols import CaseTable, Tabular
from bayesdsl.errors import Problem, SpecError, listed, quoted
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor, Label
from bayesdsl.spec.definition import locate_problem

# What stands in the place of a feature's name on the line of the base points.
_BASE = "(base)"
# Whole scores stay below this, where floats still hold every whole number, as SQL needs.
_MAX_WHOLE_SCORE = 1e15


@dataclass(frozen=True)
class Points:
    """Which class a score favours, and how its odds become points.

    Wherever an argument `points` is taken, a class alone stands for `Points(cls)`.

    Attributes:
        cls: The class whose odds the score measures.
        base_points: The score at which the odds are `base_odds` to 1.
        base_odds: The odds of `cls` at a score of `base_points`.
        points_to_double: The number of points that doubles the odds.
        whole: Whether each line of the card is rounded to a whole number. The score is then their sum.

    Raises:
        SpecError: If the scale is invalid.

    Example:
        >>> import bayesdsl
        >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
        >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
        >>> model = bayesdsl.compile(spec).fit(rows)
        >>> points = bayesdsl.Points("no", base_odds=1, whole=True)
        >>> model.annotate({"plan": ["free", "paid"]}, points=points)["points"].to_list()
        [568, 632]
    """

    cls: Label
    base_points: float = 600
    base_odds: float = 50
    points_to_double: float = 20
    whole: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.cls, Hashable):
            raise SpecError(f"points are for one class, not {self.cls!r}")
        for name in ("base_points", "base_odds", "points_to_double"):
            if not isinstance(number := getattr(self, name), Real):
                raise SpecError(f"{name} must be a number, not {number!r}")
        if not abs(self.base_points) < limits.NUMBER:
            raise SpecError(f"the base points must be a finite number, not {self.base_points:g}")
        for name, value in (("base odds", self.base_odds), ("points to double", self.points_to_double)):
            if not 0 < value < limits.NUMBER:
                raise SpecError(f"the {name} must be a number above 0, not {value:g}")
        if self.whole and self.base_points != round(self.base_points):
            raise SpecError(f"whole points need whole base points, not {self.base_points}")


def as_points(points: Label | Points) -> Points:
    """Return the `Points` that an argument stands for. A class alone gets the default scale."""
    return points if isinstance(points, Points) else Points(points)


def convert_to_points(log_odds: Floats, scale: Points, parts: int = 1) -> Floats:
    """Return the points above the base for some log-odds, which are one of so many `parts` of a score."""
    return scale.points_to_double / math.log(2) * (log_odds - math.log(scale.base_odds) / parts)


@dataclass(frozen=True, eq=False)
class FeatureLines:
    """One feature's part of a scorecard.

    Attributes:
        cases: The levels, bins or combinations that the feature tells apart.
        lines: The card's line for each of the cases.
    """

    cases: CaseTable
    lines: pl.DataFrame

    @cached_property
    def points_by_row(self) -> Floats:
        """The points of each row of the term's table. A row that no value can reach has 0."""
        points = np.zeros(math.prod(self.cases.shape))
        points[self.cases.rows] = self.lines["points"].to_numpy()
        return points


@dataclass(frozen=True, eq=False)
class Scorecard:
    """A model as points.

    Attributes:
        scale: The class and the scale of the points.
        base: The card's first line, which has the base points.
        features: The lines of each active factor, in the plan's order.
    """

    scale: Points
    base: pl.DataFrame
    features: Sequence[FeatureLines]

    def to_frame(self) -> pl.DataFrame:
        """Return the whole card: a line of base points, then one for each level or bin."""
        return pl.concat([self.base, *(feature.lines for feature in self.features)])

    def add_up(self, encoded: Sequence[Ints]) -> pl.Series:
        """Return each row's score, given the rows as each active factor encoded them."""
        total = np.full(len(encoded[0]), float(self.scale.base_points))
        for feature, rows in zip(self.features, encoded, strict=True):
            total += feature.points_by_row[rows]
        return pl.Series("points", total).cast(self.base["points"].dtype)


def build_scorecard(fitted: FittedModel, points: Label | Points) -> Scorecard:
    """Return a model's scorecard, or raise a SpecError if no sum of points can give its odds exactly."""
    scale = as_points(points)
    plan, chosen = fitted.plan, fitted.get_class_index(scale.cls)
    if not 0 < (prior := float(plan.prior[chosen])) < 1 or not plan.active:
        raise SpecError(
            f"a scorecard needs a feature with a weight, and rows in {quoted(scale.cls)} and outside"
        )
    if problems := [problem for factor in plan.active if (problem := _find_problem(fitted, factor))]:
        raise SpecError(*problems)
    other_shares = np.where(np.arange(len(plan.prior)) == chosen, 0.0, plan.prior) / (1 - prior)
    _refuse_inexact(fitted, chosen, other_shares > 0)
    features = [_build_lines(fitted, factor, chosen, other_shares, scale) for factor in plan.active]
    base = {
        "feature": _BASE,
        "count": fitted.class_weight.sum(),
        "points": float(scale.base_points),
        "in_class": fitted.class_weight[chosen],
    }
    card = Scorecard(scale, pl.DataFrame([base], features[0].lines.schema), features)
    return _round_lines(card) if scale.whole else card


def build_scorecard_if_asked(fitted: FittedModel, points: Label | Points | None) -> Scorecard | None:
    """Return the scorecard that an optional argument `points` asks for."""
    return None if points is None else build_scorecard(fitted, points)


def _round_lines(card: Scorecard) -> Scorecard:
    """Return the card with every line rounded to the nearest whole number."""
    reach = abs(card.scale.base_points) + sum(abs(feature.points_by_row).max() for feature in card.features)
    if reach >= _MAX_WHOLE_SCORE:
        raise SpecError(
            f"whole points must stay below {_MAX_WHOLE_SCORE:g}; use fewer base points or points to double"
        )
    whole = pl.col("points").round().cast(pl.Int64)
    features = [FeatureLines(feature.cases, feature.lines.with_columns(whole)) for feature in card.features]
    return Scorecard(card.scale, card.base.with_columns(whole), features)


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
    scale: Points,
) -> FeatureLines:
    """Return one feature's lines of the scorecard, with the weight of evidence (`woe`) of each.

    `other_shares` has each class's share of the prior outside the `chosen` class, and 0 for that class.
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
    prior, parts = float(fitted.plan.prior[chosen]), len(fitted.plan.active)
    lines = pl.DataFrame(
        {
            "feature": factor.name,
            "level": tabled.names,
            "count": tabled.count.sum(axis=1),
            "points": convert_to_points(log_odds + math.log(prior / (1 - prior)) / parts, scale, parts),
            "in_class": tabled.count[:, chosen],
            "woe": woe,
            "information_value": (tabled.share[:, chosen] - tabled.share @ other_shares) * woe,
        }
    )
    return FeatureLines(tabled, lines)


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
