"""Where a byte occurs in a chunk of text, as one bit for each byte, so that one operation covers 64 bytes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesdsl.arrays import Bools, Ints

_WORD, _ONE = 64, np.uint64(1)
# So many bytes are compared at a time, which then stay in the cache for the next comparison.
_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Marks:
    """Position i is bit i mod 64 of word i div 64. There is room for the position after the last byte."""

    words: NDArray[Any]

    @classmethod
    def of(cls, data: bytes, sought: bytes) -> list[Marks]:
        """The marks of each of the bytes that are sought."""
        codes = np.frombuffer(data, np.uint8)
        words = np.zeros((len(sought), len(data) // _WORD + 1), "<u8")
        for start in range(0, len(data), _AT_ONCE):
            for code, own in zip(sought, words.view(np.uint8), strict=True):
                packed = np.packbits(codes[start : start + _AT_ONCE] == code, bitorder="little")
                own[start // 8 : start // 8 + len(packed)] = packed
        return list(map(cls, words))

    def __bool__(self) -> bool:
        return bool(self.words.any())

    def __or__(self, other: Marks) -> Marks:
        return Marks(self.words | other.words)

    def __and__(self, other: Marks) -> Marks:
        return Marks(self.words & other.words)

    def __sub__(self, other: Marks) -> Marks:
        return Marks(self.words & ~other.words)

    def next(self) -> Marks:
        """The position after each mark, and the first position."""
        words = self.words << 1
        words[1:] |= self.words[:-1] >> (_WORD - 1)
        words[0] |= _ONE
        return Marks(words)

    def previous(self) -> Marks:
        """The position before each mark."""
        words = self.words >> 1
        words[:-1] |= self.words[1:] << (_WORD - 1)
        return Marks(words)

    def enclosed(self) -> Marks:
        """Where the number of marks so far is odd: from each opening quote to before its closing one."""
        words = self.words.copy()
        for shift in (1, 2, 4, 8, 16, 32):
            words ^= words << shift
        # A word that ends within quotes turns the next one over.
        words[1:] ^= -np.bitwise_xor.accumulate(words[:-1] >> (_WORD - 1))
        return Marks(words)

    def positions(self) -> Ints:
        occupied = np.flatnonzero(self.words != 0)
        bits = np.flatnonzero(
            np.unpackbits(self.words[occupied].view(np.uint8), bitorder="little").view(bool)
        )
        return np.asarray(occupied[bits // _WORD] * _WORD + bits % _WORD)

    def at(self, positions: Ints) -> Bools:
        word, bit = _places(positions)
        return np.asarray(self.words[word] & bit != 0)

    def before(self, positions: Ints) -> Ints:
        """How many marks there are before each position."""
        word, bit = _places(positions)
        reached = np.cumsum(np.bitwise_count(self.words), dtype=np.intp)
        return np.asarray(reached[word] - np.bitwise_count(self.words[word] & ~(bit - _ONE)))


def _places(positions: Ints) -> tuple[Ints, NDArray[np.uint64]]:
    return positions // _WORD, _ONE << (positions % _WORD).astype(np.uint64)
