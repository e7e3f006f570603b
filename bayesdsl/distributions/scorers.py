"""Batch scorers, each of which adds up the weighted terms of one type with NumPy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.errors import BayesDSLError

# Numbers in a block of scores; the block and its temporaries then stay in the cache.
BLOCK = 1 << 17


@dataclass(frozen=True)
class Weighted:
    """A term as the kernel holds it: `at` is the place of its encoded values."""

    at: int
    term: Any
    weight: float
    # What a message calls it.
    name: str = "a term"
    # By class. They are added, without the weight, where the term has evidence.
    offsets: Floats | None = None


class Scorer(ABC):
    """The weighted sum of some terms."""

    # The most rows that it wants in a block.
    most_rows = BLOCK

    @abstractmethod
    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        """For each block, an array of rows by classes that the caller may overwrite.

        With `relative`, any amount that all classes of a row share may be left out.
        """


class Fusable(ABC):
    """A term that is faster to score together with the others of its type than one by one."""

    @classmethod
    @abstractmethod
    def fused(cls, members: Sequence[Weighted], classes: int) -> Scorer:
        """Return one scorer for all of a model's terms of this type."""


class Offsets(Scorer):
    """The offsets of some terms, times the evidence that each row gives them."""

    def __init__(self, members: Sequence[Weighted]) -> None:
        self._members = members
        self._offsets = np.array([member.offsets for member in members])

    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        evidence = np.column_stack([member.term.evidence(encoded[member.at]) for member in self._members])
        for block in blocks:
            yield evidence[block] @ self._offsets


class OneByOne(Scorer):
    """Asks each term for its log-likelihoods, and checks what it gets."""

    def __init__(self, members: Sequence[Weighted], classes: int) -> None:
        self._members, self._classes = members, classes

    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        total = np.zeros((blocks[-1].stop, self._classes))
        for member in self._members:
            logs = self._checked(member, member.term.log_likelihoods(encoded[member.at]), total.shape)
            if relative:
                # Far from the data a log-density is huge, and adding it would round the other terms away.
                best = logs.max(axis=1, keepdims=True)
                logs = logs - np.where(np.isfinite(best), best, 0.0)
            total += member.weight * logs
        for block in blocks:
            yield total[block]

    def _checked(self, member: Weighted, logs: Floats, shape: tuple[int, ...]) -> Floats:
        if logs.shape != shape:
            fault = f"an array of shape {logs.shape} for {shape[0]} rows and {shape[1]} classes"
        elif not (logs < np.inf).all():
            fault = "a log-likelihood of NaN or infinity"
        else:
            return logs
        raise BayesDSLError(f"{member.name} gave {fault}; that is a fault in the distribution's code")
