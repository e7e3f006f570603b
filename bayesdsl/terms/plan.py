"""The Plan: the numbers that score, and nothing about how they were estimated."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesdsl.arrays import Floats
from bayesdsl.inputs.readings import Reading
from bayesdsl.terms.kernel import Kernel
from bayesdsl.terms.term import Term

Label = str | int | bool


@dataclass(frozen=True)
class Input:
    """A column, how a feature reads it, and which of its values are errors."""

    column: str
    reading: Reading
    refuse_missing: bool = False
    refuse_unseen: bool = False


@dataclass(frozen=True)
class Factor:
    """One feature's part in the score."""

    name: str
    input: Input
    weight: float
    term: Term


@dataclass(frozen=True)
class Plan:
    """Arrays follow the order of `classes`; `costs` is indexed by actual class, then predicted."""

    classes: tuple[Label, ...]
    prior: Floats
    factors: tuple[Factor, ...]
    costs: Floats | None

    @cached_property
    def active(self) -> tuple[Factor, ...]:
        """The factors that scoring reads. Weight 0 removes a term, even an impossible one."""
        return tuple(factor for factor in self.factors if factor.weight > 0)

    @cached_property
    def log_prior(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.prior)

    @cached_property
    def kernel(self) -> Kernel:
        return Kernel(self.log_prior, [(factor.term, factor.weight) for factor in self.active])
