"""Batch scorers, each of which adds up the weighted terms of one type with NumPy.

A model groups its terms by type. Those of a `Fusable` type get a scorer that handles them all together, as
one matrix product does for normal curves. Any other type gets `UnfusedScorer`. The model then adds up what
its scorers yield, one block of rows at a time.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl._utils.parallel import single_threaded_blas
from bayesdsl.errors import BayesDSLError

# How many scores are computed at once. A block of this size and its temporaries stay in the CPU's cache.
SCORES_PER_BLOCK = 1 << 17
# A score below the negative of this is taken as a sign that some number may be beyond `limits.NUMBER`.
EXTREME_SCORE = 1e50
# OpenBLAS uses threads from the first number of multiplications, and they pay only from the second.
_THREADED_PRODUCT, _LARGE_PRODUCT = 1 << 18, 1 << 28


def limit_blas_threads(multiplications: int) -> AbstractContextManager[None]:
    """Return a context for matrix operations of about this size, in which only large ones use BLAS's threads.

    Those threads spin while they wait for each other. If two share a core, every operation takes a time slice
    of the scheduler, which is many times the work of a small one.
    """
    return single_threaded_blas if _THREADED_PRODUCT <= multiplications < _LARGE_PRODUCT else nullcontext()


@dataclass(frozen=True)
class ScorerEntry:
    """A term together with what a scorer needs to add it to a model's scores.

    Attributes:
        index: The index of the term's encoded values in the sequence that a scorer is given.
        term: The fitted term.
        weight: The number by which its log-likelihoods are multiplied.
        name: What an error message calls it.
        offsets: A number for each class, or None. They are added, unweighted, where the term has evidence.
    """

    index: int
    term: Any
    weight: float
    name: str = "a term"
    offsets: Floats | None = None


class Scorer(ABC):
    """Computes the weighted sum of the log-likelihoods of some terms."""

    # The largest number of rows that the scorer should be given in one block.
    max_rows = SCORES_PER_BLOCK
    # The indices of the terms for which any number beyond `limits.NUMBER` makes every class's score extreme.
    revealing: Sequence[int] = ()

    @abstractmethod
    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        """Yield each block's scores, as an array of shape (rows, classes) that the caller may overwrite.

        `encoded` has the encoded values of every term of the model. `blocks` are consecutive slices that
        cover all the rows. A table without rows has no block, and the caller then never starts the iterator.
        With `relative`, any amount that all classes of a row share may be left out.
        """


class Fusable(ABC):
    """A term that is faster to score together with the others of its type than one by one."""

    @classmethod
    @abstractmethod
    def build_scorer(cls, members: Sequence[ScorerEntry], classes: int) -> Scorer:
        """Return one scorer for all of a model's terms of this type."""


class OffsetScorer(Scorer):
    """Adds up the offsets of some terms, each multiplied by the evidence that a row gives its term."""

    def __init__(self, members: Sequence[ScorerEntry]) -> None:
        self._members = members
        self._offsets = np.array([member.offsets for member in members])

    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        evidence = np.column_stack([member.term.evidence(encoded[member.index]) for member in self._members])
        for block in blocks:
            yield evidence[block] @ self._offsets


class UnfusedScorer(Scorer):
    """Scores terms that cannot be fused, such as those of plug-ins, by calling each in turn."""

    def __init__(self, members: Sequence[ScorerEntry], classes: int) -> None:
        self._members, self._classes = members, classes

    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        total = np.zeros((blocks[-1].stop, self._classes))
        for member in self._members:
            scores = self._check_scores(
                member, member.term.log_likelihoods(encoded[member.index]), total.shape
            )
            if relative:
                # Far from the data a log-density is huge, and adding it would round the other terms away.
                best = scores.max(axis=1, keepdims=True)
                scores = scores - np.where(np.isfinite(best), best, 0.0)
            total += member.weight * scores
        for block in blocks:
            yield total[block]

    def _check_scores(self, member: ScorerEntry, scores: Floats, shape: tuple[int, ...]) -> Floats:
        """Return a term's log-likelihoods, or raise an error if they have the wrong shape, NaN or +inf."""
        if scores.shape != shape:
            fault = f"an array of shape {scores.shape} for {shape[0]} rows and {shape[1]} classes"
        elif not (scores < np.inf).all():
            fault = "a log-likelihood of NaN or infinity"
        else:
            return scores
        raise BayesDSLError(f"{member.name} gave {fault}; that is a fault in the distribution's code")
