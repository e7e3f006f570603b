"""Features for sequences over a small alphabet, such as DNA, which differ in every row as ids do."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Ints
from bayesdsl.inference.choice import FEW_LEVELS, ID_NAME, Guess
from bayesdsl.inference.profiles import Labelled

_NUCLEOTIDES, _AMINO_ACIDS, _GAPS = set("acgtun"), set("acdefghiklmnpqrstvwyx"), set("-*.")
_SHORTEST = 6
# Digits and hexadecimal, in which ids are written, have more symbols than this.
_SMALL_ALPHABET = 8
# The alphabet is the commonest symbols that make up this share, as real sequences have a few odd ones.
_COVERED = 0.995
_LOOKED_AT = 5_000
# N-grams are as long as gives at most this many different ones.
_DIFFERENT_NGRAMS, _LONGEST_NGRAM = 4096, 6
# Each character is in many n-grams, so their weight is this over their size. Beside features for
# positions they mostly repeat the same evidence, and count for still less.
_OVERLAP, _BESIDE_POSITIONS = 0.6, 0.01
_MOST_POSITIONS, _LONGEST_ALIGNED = 60, 500
# The best position must beat the lower quartile by this many times what chance would give.
_STANDING_OUT = 1.5
# The feature for a position counts the rest of each sequence too, before that is pruned.
_COUNTED_CHARACTERS = 200_000_000


def as_sequence(
    name: str, keys: pl.Series, present: pl.Series, labelled: Labelled, rows: int
) -> Guess | None:
    """None if the column holds no sequences. The table has `rows`, of which `keys` are the sample."""
    some = present.gather_every(max(1, len(present) // _LOOKED_AT))
    lengths = some.str.len_chars()
    length = int(np.median(lengths.to_numpy()))
    if length < _SHORTEST or some.n_unique() < FEW_LEVELS or ID_NAME.search(name):
        return None
    alphabet, fixed = _alphabet(some), (lengths == length).sum() >= 0.9 * len(some)
    letters = alphabet - _GAPS
    biological = letters <= _NUCLEOTIDES or (letters <= _AMINO_ACIDS and len(letters) >= 18)
    small = fixed and len(alphabet) <= _SMALL_ALPHABET and not _is_serial(some, length)
    if len(letters) < 2 or " " in letters or not (biological or small):
        return None
    parts = {}
    if fixed and length <= _LONGEST_ALIGNED:
        most = min(_MOST_POSITIONS, _COUNTED_CHARACTERS // (rows * length))
        for at in _informative_positions(keys, labelled, length, most):
            own = _text(column=name, pattern=_isolating(at, length), max_vocabulary=len(alphabet))
            parts[str(at + 1)] = Guess(own, f"character {at + 1} of {length}")
    size = min(_LONGEST_NGRAM, length // 2, int(math.log(_DIFFERENT_NGRAMS + 1, len(alphabet))))
    weight = _BESIDE_POSITIONS if parts else round(_OVERLAP / size, 2)
    options = _text(tokenizer="char", ngrams=[1, size], weight=weight)
    reason = f"sequences of about {length:,} from an alphabet of {len(alphabet)}"
    return Guess(options, reason, parts=parts, prunable="items")


def _text(**options: Any) -> dict[str, Any]:
    return {"distribution": "multinomial-text", **options}


def _isolating(at: int, length: int) -> str:
    """A pattern that cuts out one character. The runs on either side are tokens too, but rarer ones."""
    if at == 0:
        return "^."
    if at == length - 1:
        return ".$"
    return f"^.{{{at}}}|.{{{length - at - 1}}}$|."


def _alphabet(sequences: pl.Series) -> set[str]:
    symbols = sequences.str.head(200).str.split("").explode(empty_as_null=False).alias("symbol")
    counts = symbols.value_counts().sort("count", "symbol", descending=True)
    needed = int((counts["count"].cum_sum() < _COVERED * len(symbols)).sum()) + 1
    return set(counts["symbol"].head(needed))


def _is_serial(sequences: pl.Series, length: int) -> bool:
    """Whether many positions never change, as in a prefix or the padding of a serial number."""
    looked_at = min(length, 50)
    constant = sum(sequences.str.slice(at, 1).n_unique() == 1 for at in range(looked_at))
    return constant > looked_at / 4


def _informative_positions(keys: pl.Series, labelled: Labelled, length: int, most: int) -> list[int]:
    """Up to `most` positions whose character depends on the label by more than chance, in order.

    There are none unless some position stands out. A motif that may be anywhere shows a little in all.
    """
    keys = keys.gather(labelled.rows)
    whole = keys.str.len_chars() == length
    keys, truth = keys.filter(whole), labelled.truth[whole.to_numpy()]
    if not len(keys):
        return []
    strength = np.array(
        [_dependence(keys.str.slice(at, 1).rank("dense").to_numpy() - 1, truth) for at in range(length)]
    )
    # About the largest that chance gives among so many positions.
    bar = math.sqrt(2 * math.log(length))
    if strength.max() - np.quantile(strength, 0.25) < _STANDING_OUT * bar:
        return []
    return sorted(int(at) for at in np.argsort(-strength, kind="stable")[:most] if strength[at] > bar)


def _dependence(symbol: Ints, truth: Ints) -> float:
    """Pearson's chi-squared as a standard normal score, by the cube root of Wilson and Hilferty."""
    counts = np.zeros((int(symbol.max()) + 1, int(truth.max()) + 1))
    np.add.at(counts, (symbol, truth), 1)
    counts = counts[:, counts.any(axis=0)]
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    if not freedom:
        return 0.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(truth)
    ratio, variance = ((counts - expected) ** 2 / expected).sum() / freedom, 2 / (9 * freedom)
    return float((np.cbrt(ratio) - 1 + variance) / math.sqrt(variance))
