"""`Model.drift`: what has changed since training, in words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.atomic import PathLike, replacing
from bayesdsl.errors import DataError, counted, listed, quoted
from bayesdsl.inspection.drift.base import Line, percent, share_lines
from bayesdsl.inspection.drift.detection import Surveyed, Verdicts, explained_by, surveyed, under_new_shares
from bayesdsl.inspection.html import rendered
from bayesdsl.io.sources import TableLike
from bayesdsl.model.fitted import Fitted

_SCHEMA = {"feature": pl.String, "drifted": pl.Boolean, "size": pl.Float64, "message": pl.String}
_DRAWN_FEATURES, _DRAWN_CLASSES, _DRAWN_LINES = 200, 20, 24
_FEW_ROWS = 30


@dataclass(frozen=True, eq=False)
class Drift:
    """How new rows differ from the training rows. docs/drift.md describes each part."""

    drifted: bool
    summary: str
    rows: int
    # The features that moved only because the class shares did.
    explained: Sequence[str]
    features: pl.DataFrame = field(repr=False)
    class_shares: pl.DataFrame = field(repr=False)
    _target: str = field(repr=False)
    _sampled: int = field(repr=False)
    _pictures: Mapping[str, Sequence[Line]] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `drift --json` prints it."""
        return {
            "drifted": self.drifted,
            "summary": self.summary,
            "rows": self.rows,
            "explained": list(self.explained),
            "features": self.features.to_dicts(),
            "class_shares": self.class_shares.to_dicts(),
        }

    @cached_property
    def html(self) -> str:
        """A page of training against the new rows. It loads nothing from anywhere."""
        shares = self.class_shares.drop_nulls().sort("training", descending=True, maintain_order=True)
        names, before, after = shares.head(_DRAWN_CLASSES)
        return rendered(
            "drift.html",
            {},
            title=f"{self._target}: drift",
            target=self._target,
            drift=self,
            sampled=self._sampled,
            pictures=self._pictures,
            shares=share_lines([str(name) for name in names], before.to_numpy(), after.to_numpy()),
        )

    def save(self, path: PathLike) -> None:
        """Write the page, atomically."""
        with replacing(path, DataError) as scratch:
            scratch.write_text(self.html, encoding="utf-8")


def drift(fitted: Fitted, data: TableLike) -> Drift:
    found = surveyed(fitted, data)
    plain = min((Verdicts.under(mix, found) for mix in found.mixes), key=lambda own: len(own.drifted))
    shifted = under_new_shares(found, plain)
    explained = [] if shifted is None else explained_by(shifted, plain)
    names = [*plain.drifted, *(name for name in fitted.spec.features if name not in plain.drifted)]
    features = [_described(name, found, plain, explained=name in explained) for name in names]
    # The shares are read from the features that did not drift for another reason.
    informed = len(plain.drifted) - len(explained) < len(plain.changes)
    estimated = shifted.mix.share if shifted and informed else [None] * len(fitted.classes)
    shares = pl.DataFrame(
        {
            "class": fitted.classes.series(),
            "training": plain.mix.share,
            "estimated": pl.Series(estimated, dtype=pl.Float64),
        }
    )
    pictures = {
        name: [line for side in found.contrasts[name] for line in side.picture(plain.mix)][:_DRAWN_LINES]
        for name in names[:_DRAWN_FEATURES]
        if name in found.contrasts
    }
    return Drift(
        bool(plain.drifted),
        _summary(plain, shifted, explained, fitted) if plain.drifted else _all_clear(plain, found.rows),
        found.rows,
        explained,
        pl.DataFrame(features, _SCHEMA, orient="row"),
        shares,
        fitted.spec.target,
        found.sampled,
        pictures,
    )


def _described(
    name: str, found: Surveyed, verdicts: Verdicts, *, explained: bool
) -> tuple[str, bool, float, str]:
    if name not in found.contrasts:
        return name, False, 0.0, "not examined, since its weight is 0"
    real, size = verdicts.beyond_chance(name), verdicts.size(name)
    told: dict[str, str] = {}
    for change in real:
        if change.size >= 1:
            told.setdefault(change.topic, change.words)
    parts = list(told.values())
    if len(parts) > 4:
        parts[3:] = [f"and {len(parts) - 3:,} more changes"]
    if not parts:
        slight = max(real, key=lambda change: change.size, default=None)
        parts = ["no change beyond chance" if slight is None else f"too slight to matter: {slight.words}"]
    if explained:
        parts.append("the change in class shares accounts for this")
    parts += [note for side in found.contrasts[name] for note in side.skipped()]
    return name, size >= 1, size, "; ".join(parts)


def _all_clear(plain: Verdicts, rows: int) -> str:
    caution = ", but so few rows show only a gross change" if rows < _FEW_ROWS else ""
    return f"No drift in {counted(len(plain.changes), 'feature')}{caution}."


def _summary(plain: Verdicts, shifted: Verdicts | None, explained: Sequence[str], fitted: Fitted) -> str:
    features = counted(len(plain.changes), "feature")
    summary = f"{len(plain.drifted):,} of {features} drifted: {listed(plain.drifted)}."
    if shifted is None:
        return f"{summary} Class shares are not estimated for over {limits.ESTIMATED_CLASSES} classes."
    if not explained:
        return summary
    at = int(np.argmax(shifted.mix.share - plain.mix.share))
    moved = (
        f"{quoted(fitted.classes.labels[at])} from {percent(plain.mix.share[at])} "
        f"to about {percent(shifted.mix.share[at])}"
    )
    if len(explained) == 1:
        doubt = f"{quoted(explained[0])}, but so would a fault in that feature"
        return f"{summary} A change in the class shares ({moved}) would explain {doubt}."
    if others := [name for name in plain.drifted if name not in explained]:
        return f"{summary} A change in the class shares ({moved}) explains all but {listed(others)}."
    return f"{summary} A change in the class shares ({moved}) explains what moved."
