"""Imagined documents that a model of counted words has not seen."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdsl.arrays import Floats, Ints
from bayesdsl.stats.counts import Counts

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Stands in for a smoothing of 0 where a word that was set aside would otherwise rule a class out.
LEAST_SMOOTHING = 1e-3
_SET_ASIDE = 0.2
_LONGEST = 500


class SetAside(NamedTuple):
    kept: Counts
    documents: csr_array[np.float64]
    truth: Ints


def set_aside(counts: Counts, class_weight: Floats, draws: int) -> SetAside:
    """Set some of each count aside, and draw `draws` documents for each class from those words."""
    from scipy.sparse import csr_array

    random, classes, words = np.random.default_rng(0), len(class_weight), len(counts.items)
    # A fixed order makes the draws the same however the counts were put together.
    order = np.lexsort((counts.items.rank("ordinal").to_numpy()[counts.item], counts.label))
    word, label, count = counts.item[order], counts.label[order], counts.count[order]
    occurrences = np.clip(np.round(counts.occurrences[order]), 1, 1e15).astype(np.intp)
    aside = count * random.binomial(occurrences, _SET_ASIDE) / occurrences
    one_word = count.sum() / occurrences.sum()

    truth = np.arange(classes).repeat(draws)
    mass = np.bincount(label, aside, classes)
    length = np.bincount(label, count, classes) / one_word / np.where(class_weight > 0, class_weight, 1.0)
    sizes = random.poisson(np.where(mass > 0, np.minimum(length, _LONGEST), 0)[truth])
    owner = truth.repeat(sizes)
    points = (np.cumsum(mass) - mass)[owner] + mass[owner] * random.random(len(owner))
    drawn = word[np.minimum(np.searchsorted(np.cumsum(aside), points), len(word) - 1)]
    known = np.bincount(word, count - aside, words)[drawn] > 1e-9 * one_word
    documents = csr_array(
        (one_word * known, drawn, np.append(0, np.cumsum(sizes))), shape=(len(sizes), words)
    )
    return SetAside(Counts(counts.items, word, label, np.maximum(count - aside, 0)), documents, truth)
