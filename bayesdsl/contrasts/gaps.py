"""How often a value is missing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesdsl.arrays import Bools, Floats
from bayesdsl.contrasts.contrast import (
    Change,
    Contrast,
    Line,
    Mix,
    Survey,
    per_class_row,
    percent,
    share_size,
    share_surprise,
)


@dataclass(frozen=True)
class Gaps(Contrast):
    """`absent` is the training weight without a value, by class. `subject` goes before the words."""

    absent: Floats
    missing: Bools
    survey: Survey
    subject: str = ""

    @classmethod
    def besides(cls, present: Floats, missing: Bools, survey: Survey, subject: str = "") -> Gaps:
        absent = survey.class_weight - present
        return cls(np.where(absent > 1e-9 * survey.class_weight, absent, 0.0), missing, survey, subject)

    @cached_property
    def _share(self) -> float:
        return float(self.survey.weight @ self.missing) / self.survey.size

    def changes(self, mix: Mix) -> Sequence[Change]:
        p, q = float(self.absent @ mix.per_row), self._share
        rows = "every row" if self.missing.all() else f"{percent(q)} of rows"
        words = f"{self.subject}missing in {rows}; {percent(p)} in training"
        return [Change("gaps", share_surprise(p, mix.size, q, self.survey.size), share_size(p, q), words)]

    def residuals(self) -> Floats:
        usual = (self.absent.sum() / self.survey.class_weight.sum() + self._share) / 2
        spread = math.sqrt(max(usual * (1 - usual), 0.01))
        return (per_class_row(self.absent, self.survey.class_weight) - self._share)[None] / spread

    def picture(self, mix: Mix) -> Sequence[Line]:
        p = float(self.absent @ mix.per_row)
        return [Line("missing", percent(p), percent(self._share))] if p or self._share else []
