"""The result of `Model.drift`: what has changed since training, as frames, in words and as a page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from bayesdsl._utils.atomic import PathLike, write_atomically
from bayesdsl._utils.display import render_display, render_frame, render_sentence
from bayesdsl.errors import DataError, counted, listed, quoted
from bayesdsl.inspection.drift.base import Change, ChartLine, draw_shares, format_share
from bayesdsl.inspection.drift.detection import (
    DriftResults,
    DriftSuite,
    prepare_tests,
    sample_features,
)
from bayesdsl.inspection.drift.shares import ShareEstimate, estimate_shares
from bayesdsl.inspection.drift.stability import measure_score_psi, tabulate_column_psi
from bayesdsl.inspection.html import render_template
from bayesdsl.io.sources import TableLike
from bayesdsl.model.fitted import FittedModel

_SCHEMA = {
    "feature": pl.String,
    "drifted": pl.Boolean,
    "size": pl.Float64,
    "message": pl.String,
    "allowed": pl.Float64,
}
# The page draws at most this many features, this many classes, and this many lines for one feature.
_DRAWN_FEATURES, _DRAWN_CLASSES, _DRAWN_LINES = 200, 20, 24
# With fewer new rows than this, a summary of no drift comes with a caution.
_FEW_ROWS = 30


@dataclass(frozen=True, eq=False)
class Drift:
    """How new rows differ from the training rows, as `Model.drift` returns it.

    Attributes:
        drifted: Whether any feature drifted.
        summary: The verdict in words.
        rows: The number of new rows.
        explained: The features that moved only because the class shares did. They still count as drift.
        features: A frame with the columns `feature`, `drifted`, `size`, `message` and `allowed`. The drifted
            features come first, the largest change at the top. Drift starts at the size that is `allowed`,
            which is 1 unless the spec gives the column an `expected_drift`.
        class_shares: A frame with each `class`, its share in `training`, its `estimated` share in the new
            rows, and the `low` and `high` ends of a 95% interval. Those three are null without an estimate.
        class_shares_note: What the estimate rests on, or why there is none.
        psi: A frame with the population stability index `psi` of each `column`, the largest first, about
            what it would be `by_chance`, and the number of its `bins`. They are null where there are no bins.
        score_psi: The population stability index of the model's score, or None without a baseline table.
        html: A page that sets training beside the new rows.
    """

    drifted: bool
    summary: str
    rows: int
    explained: Sequence[str]
    features: pl.DataFrame = field(repr=False)
    class_shares: pl.DataFrame = field(repr=False)
    class_shares_note: str = field(repr=False)
    psi: pl.DataFrame = field(repr=False)
    score_psi: float | None = field(repr=False)
    _has_baseline: bool = field(repr=False)
    _target: str = field(repr=False)
    _sampled: int = field(repr=False)
    _charts: Mapping[str, Sequence[ChartLine]] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, as `drift --json` prints it.

        Returns:
            A dictionary of every attribute but `html`, with each frame as a list of rows.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"fee": "gaussian"}}
            >>> model = bayesdsl.compile(spec).fit({"fee": [10, 12, 14, 16] * 25, "churned": [0, 1] * 50})
            >>> model.drift({"fee": [30, 32, 34, 36] * 25}).to_dict()["features"]
            [{'feature': 'fee', 'drifted': True, 'size': ..., 'message': 'mean 13 → 33', 'allowed': 1.0}]
        """
        return {
            "drifted": self.drifted,
            "summary": self.summary,
            "rows": self.rows,
            "explained": list(self.explained),
            "features": self.features.to_dicts(),
            "class_shares": self.class_shares.to_dicts(),
            "class_shares_note": self.class_shares_note,
            "psi": self.psi.to_dicts(),
            "score_psi": self.score_psi,
        }

    @cached_property
    def html(self) -> str:
        """A page of training against the new rows. It loads nothing from anywhere."""
        shares = self.class_shares.drop_nulls().sort("training", descending=True, maintain_order=True)
        names, before, after, lows, highs = shares.head(_DRAWN_CLASSES)
        lines = draw_shares([str(name) for name in names], before.to_numpy(), after.to_numpy())
        return render_template(
            "drift.html",
            {},
            title=f"{self._target}: drift",
            target=self._target,
            drift=self,
            sampled=self._sampled,
            psi=self.psi.drop_nulls().head(_DRAWN_FEATURES).rows(),
            psi_notes=describe_psi(self),
            charts=self._charts,
            shares=[
                line._replace(after=f"{line.after} ({format_share(low)} to {format_share(high)})")
                for line, low, high in zip(lines, lows, highs, strict=True)
            ],
        )

    def save(self, path: PathLike) -> None:
        """Write the page to a file, atomically.

        Args:
            path: The file to write. An existing file is replaced.

        Raises:
            MissingExtraError: If the `report` extra is not installed.
            DataError: If the file cannot be written.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"fee": "gaussian"}}
            >>> model = bayesdsl.compile(spec).fit({"fee": [10, 12, 14, 16], "churned": [0, 1, 0, 1]})
            >>> model.drift({"fee": [11, 15]}).save("drift.html")
        """
        with write_atomically(path, DataError) as scratch:
            scratch.write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        shares = self.class_shares.drop_nulls().sort("training", descending=True, maintain_order=True)
        return render_display(
            f"{'Drift' if self.drifted else 'No drift'} in {counted(self.rows, 'new row')}",
            render_sentence(self.summary),
            render_frame(self.features),
            *([render_frame(shares.with_columns(pl.col("class").cast(pl.String)))] if len(shares) else []),
            render_sentence(self.class_shares_note),
        )


def detect_drift(fitted: FittedModel, data: TableLike, baseline_table: TableLike | None = None) -> Drift:
    """Test whether the rows of `data` are distributed like the rows that the model was trained on.

    A `baseline_table` takes the place of training for the PSI, and for nothing else.
    """
    sample = sample_features(fitted, data)
    reference = None if baseline_table is None else sample_features(fitted, baseline_table)
    suite = prepare_tests(fitted, sample)
    # If training can be read with or without its weights, the reading that fits better counts.
    baseline = min(
        (DriftResults.from_suite(mix, suite) for mix in suite.mixes), key=lambda results: len(results.drifted)
    )
    estimate = estimate_shares(suite, baseline)
    explained = list(estimate.explained)
    names = list(dict.fromkeys([*baseline.drifted, *baseline.moved, *fitted.spec.features]))
    features = [_describe_feature(name, suite, baseline, explained=name in explained) for name in names]
    bounds = np.full((3, len(fitted.classes)), np.nan) if estimate.bounds is None else estimate.bounds
    shares = pl.DataFrame({"class": fitted.classes.to_series(), "training": baseline.mix.share}).with_columns(
        pl.Series(name, values, nan_to_null=True)
        for name, values in zip(("estimated", "low", "high"), bounds, strict=True)
    )
    charts = {
        name: [line for test in suite.tests[name] for line in test.draw(baseline.mix)][:_DRAWN_LINES]
        for name in names[:_DRAWN_FEATURES]
        if name in suite.tests
    }
    return Drift(
        bool(baseline.drifted),
        _summarise_drift(baseline, estimate, fitted)
        if baseline.drifted
        else _summarise_no_drift(baseline, suite.rows),
        suite.rows,
        explained,
        pl.DataFrame(features, _SCHEMA, orient="row"),
        shares,
        estimate.note,
        tabulate_column_psi(fitted, sample, baseline.mix, reference),
        None if reference is None else measure_score_psi(fitted, sample, reference),
        reference is not None,
        fitted.spec.target,
        suite.sampled,
        charts,
    )


def describe_psi(drift: Drift) -> list[str]:
    """Say what a result's PSI is measured against, what that of the score is, and which columns have none."""
    sentences = [
        f"PSI is against {'the baseline' if drift._has_baseline else 'training'}, and decides no verdict."
    ]
    if drift.score_psi is not None:
        sentences.append(f"The PSI of the score is {drift.score_psi:.3f}.")
    if without := drift.psi.filter(pl.col("psi").is_null())["column"].to_list():
        sentences.append(f"There are no bins to compare for {listed(without)}.")
    if not drift._has_baseline:
        sentences.append("For that of the score and of any number, give earlier rows with --baseline.")
    return sentences


def _describe_feature(
    name: str, suite: DriftSuite, results: DriftResults, *, explained: bool
) -> tuple[str, bool, float, str, float]:
    """Return a feature's row of `Drift.features`.

    `explained` says that the change in the class shares accounts for its drift.
    """
    if name not in suite.tests:
        return (
            name,
            False,
            0.0,
            "not examined, since its weight is 0",
            suite.allowances.get_allowed_size(name),
        )
    significant, (size, allowed) = results.list_significant(name), results.measure_size(name)
    drifted = size >= allowed
    by_topic: dict[str, list[Change]] = {}
    for change in significant:
        if change.size >= (suite.allowances.get_allowed_size(name, change) if drifted else 1):
            by_topic.setdefault(change.topic, []).append(change)
    parts = [changes[0].message for changes in by_topic.values()]
    if len(parts) > 1 and len(suite.allowances.own_columns[name]) > 1:
        # Each column may get an allowance of its own, so each part says its size.
        sizes = [max(change.size for change in changes) for changes in by_topic.values()]
        parts = [f"{parts[index]} (size {sizes[index]:.1f})" for index in np.argsort(sizes)[::-1]]
    if len(parts) > 4:
        parts[3:] = [f"and {len(parts) - 3:,} more changes"]
    if parts and allowed > 1:
        parts[0] = f"{'beyond' if drifted else 'within'} the expected {allowed:g}: {parts[0]}"
    if not parts and significant:
        parts = [f"too slight to matter: {max(significant, key=lambda change: change.size).message}"]
    parts += [f"fewer gaps, which is no drift: {change.message}" for change in results.list_fewer_gaps(name)]
    parts = parts or ["no change beyond chance"]
    if explained:
        parts.append("the change in class shares accounts for this")
    parts += [note for test in suite.tests[name] for note in test.list_skipped()]
    return name, drifted, size, "; ".join(parts), allowed


def _summarise_no_drift(baseline: DriftResults, rows: int) -> str:
    caution = ", but so few rows show only a gross change" if rows < _FEW_ROWS else ""
    expected = f" {listed(baseline.moved)} moved, by less than the spec expects." if baseline.moved else ""
    return f"No drift in {counted(len(baseline.changes), 'feature')}{caution}.{expected}"


def _summarise_drift(baseline: DriftResults, estimate: ShareEstimate, fitted: FittedModel) -> str:
    """Say which features drifted, and which of them a change in the class shares would explain."""
    features, explained = counted(len(baseline.changes), "feature"), estimate.explained
    summary = f"{len(baseline.drifted):,} of {features} drifted: {listed(baseline.drifted)}."
    if estimate.bounds is None or not explained:
        return summary
    grown = int(np.nanargmax(estimate.bounds[0] - baseline.mix.share))
    moved = (
        f"{quoted(fitted.classes.labels[grown])} from {format_share(baseline.mix.share[grown])} "
        f"to about {format_share(estimate.bounds[0, grown])}"
    )
    if len(explained) == 1:
        caveat = f"{quoted(explained[0])}, but so would a fault in that feature"
        return f"{summary} A change in the class shares ({moved}) would explain {caveat}."
    if others := [name for name in baseline.drifted if name not in explained]:
        return f"{summary} A change in the class shares ({moved}) explains all but {listed(others)}."
    return f"{summary} A change in the class shares ({moved}) explains what moved."
