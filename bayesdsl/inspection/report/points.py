"""Build the report's section on the score: the bad rate in each band, and the scorecard's lines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats
from bayesdsl.distributions.term_protocols import CaseTable, Tabular
from bayesdsl.errors import SpecError
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.inspection.plots.curves import find_focus_class
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor, Label
from bayesdsl.model.scorecard import FeatureLines, Points, Scorecard, build_scorecard

# The page lists so many features, and so many lines of each.
_MOST_FEATURES, _MOST_LINES = 24, 40


@dataclass(frozen=True)
class FeatureTable:
    """What the page shows of one feature's part of a scorecard.

    Attributes:
        name: The feature's name.
        information_value: The sum over all of its lines.
        lines: The lines that are shown. One whose counts could give a row away `is_withheld`.
        hidden: The number of other lines.
    """

    name: str
    information_value: float
    lines: Sequence[dict[str, Any]]
    hidden: int


@dataclass(frozen=True)
class PointsSection:
    """All that the report says of the score.

    Attributes:
        scale: The class that the points favour, and their scale.
        bands: The rows of `Evaluation.score_bands`, if the model was measured.
        features: The features with the greatest information value, if the model has a scorecard.
        hidden_features: The number of other features on that card.
    """

    scale: Points
    bands: Sequence[dict[str, Any]]
    features: Sequence[FeatureTable]
    hidden_features: int

    @property
    def is_complete(self) -> bool:
        """Whether every line of the card is shown."""
        return not self.hidden_features and not any(feature.hidden for feature in self.features)


def choose_scorecard(fitted: FittedModel, points: Label | Points | None) -> Scorecard | None:
    """Return the scorecard that was asked for, or else any that a model of two classes has."""
    if points is not None:
        return build_scorecard(fitted, points)
    if len(fitted.classes) != 2:
        return None
    try:
        return build_scorecard(fitted, _find_commoner_class(fitted))
    except SpecError:
        return None


def _find_commoner_class(fitted: FittedModel) -> Label:
    return fitted.classes.labels[1 - find_focus_class(fitted)]


def build_points_section(
    fitted: FittedModel,
    card: Scorecard | None,
    evaluation: Evaluation | None,
    sample: Sample,
    least_rows: int,
) -> PointsSection | None:
    """Describe the score of a model that has a card or two classes. Nothing under `least_rows` is shown."""
    if card is None and len(fitted.classes) != 2:
        return None
    scale = Points(_find_commoner_class(fitted)) if card is None else card.scale
    bands = [] if evaluation is None else evaluation.score_bands(scale).to_dicts()
    features = [] if card is None else list(zip(fitted.plan.active, card.features, strict=True))
    features.sort(key=lambda pair: -pair[1].lines["information_value"].sum())
    # Weighted counts do not say how many rows a level had, so the sampled rows are counted instead.
    rows = None if fitted.spec.sample_weight is None else sample
    tables = [_select_lines(factor, lines, rows, least_rows) for factor, lines in features[:_MOST_FEATURES]]
    return PointsSection(scale, bands, tables, len(features) - len(tables)) if bands or tables else None


def _select_lines(
    factor: Factor, feature: FeatureLines, sample: Sample | None, least_rows: int
) -> FeatureTable:
    """Choose the commonest of a feature's lines that name no rare level, and keep them in their order."""
    cases, term = feature.cases, cast("Tabular", factor.term)
    rows = cases.count.sum(axis=1)
    if sample is not None:
        encoded = term.encode(sample.values[factor.name])
        rows = np.bincount(encoded, minlength=np.prod(cases.shape))[cases.rows].astype(np.float64)
    (allowed,) = (~_find_rare_levels(term, cases, rows, least_rows)).nonzero()
    shown = np.sort(allowed[np.argsort(-rows[allowed], kind="stable")[:_MOST_LINES]])
    is_withheld = (rows < least_rows) & (cases.count.sum(axis=1) > 0)
    lines = feature.lines.with_columns(is_withheld=pl.Series(is_withheld))[shown]
    information_value = float(feature.lines["information_value"].sum())
    return FeatureTable(factor.name, information_value, lines.to_dicts(), len(rows) - len(shown))


def _find_rare_levels(term: Tabular, cases: CaseTable, rows: Floats, least_rows: int) -> Bools:
    """Tell which cases name a level, of any of the term's columns, that has fewer than `least_rows` rows."""
    is_rare = np.zeros(len(rows), bool)
    for column, (level, size) in enumerate(
        zip(np.unravel_index(cases.rows, cases.shape), cases.shape, strict=True)
    ):
        if not len(term.edges(column)):
            # The last two of a column's rows are for missing and unseen values, and name nothing.
            is_rare |= (np.bincount(level, rows, size)[level] < least_rows) & (level < size - 2)
    return is_rare
