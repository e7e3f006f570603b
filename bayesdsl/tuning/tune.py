"""`tune`: a better spec, and an honest measure of how much better."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesdsl.arrays import Ints
from bayesdsl.compiler import spec_for
from bayesdsl.engine.folds import Split
from bayesdsl.engine.sampling import Sample, sample_of
from bayesdsl.errors import DataError, SpecError, counted
from bayesdsl.evaluation.metrics import Evaluation, HeldOut, Tally
from bayesdsl.inputs.values import text_columns
from bayesdsl.parallel import single_threaded_blas
from bayesdsl.spec.model import Spec, commented
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.spec.write import Comments
from bayesdsl.tables.sources import TableLike, open_table
from bayesdsl.terms.kernel import posterior_of
from bayesdsl.tuning.crossfit import CrossFit
from bayesdsl.tuning.search import Search, target_weights

MAX_ROWS = 100_000
_HELD_OUT = 0.25
_LEAST_ROWS = 20
# Rows times classes times features, all of which are held at once.
_TERMS = 40_000_000
# A tuned spec must cut the held-out log loss by this share, and may raise the expected cost by no more.
_MARGIN = 0.01


@dataclass(frozen=True, eq=False)
class Tuning:
    """`spec` is the tuned spec or, if `improved` is false, the given one.

    Both measures are on held-out rows.
    """

    spec: Spec
    improved: bool
    before: Evaluation
    after: Evaluation


def tune(spec: SpecLike, table: TableLike, *, seed: int = 0, max_rows: int = MAX_ROWS) -> Tuning:
    """Choose each feature's options and weight, and the prior, on at most `max_rows` rows.

    The search runs on three quarters of those rows and is measured on the rest. If it helped, it
    runs once more on all of them, keeping the text options that it chose.
    """
    given, seed = spec_for(as_spec(spec), table), seed % (1 << 64)
    if not any(feature.weight for feature in given.features.values()):
        raise SpecError("every feature has weight 0, so there is nothing to tune")
    sample = sample_of(given, open_table(table, given.data), max_rows, seed)
    if len(sample) > (room := max(1000, _TERMS // (len(sample.classes) * len(given.features)))):
        sample = sample.take(np.sort(np.random.default_rng(seed).permutation(len(sample))[:room]))
    if len(sample) < _LEAST_ROWS or len(np.unique(sample.truth)) < 2:
        found = (
            f"{counted(len(sample), 'labelled row')} of "
            f"{counted(len(np.unique(sample.truth)), 'class', 'classes')}"
        )
        raise DataError(f"tuning needs at least {_LEAST_ROWS} rows of two classes, and there are {found}")
    # NumPy and SciPy each bring a pool of BLAS threads, and on such small products the two only fight.
    import scipy.optimize  # noqa: F401

    with single_threaded_blas:
        return _tuned(given, sample, seed)


def _tuned(given: Spec, sample: Sample, seed: int) -> Tuning:
    fold = Split(seed, share=_HELD_OUT).deal(sample.truth)
    trial = Search(given, sample.take(np.flatnonzero(fold)), seed).run(tokens=True)
    before, after = (_held_out(candidate, sample, fold) for candidate in (given, trial))
    cheaper = (
        before.expected_cost is None
        or after.expected_cost is None
        or after.expected_cost <= before.expected_cost + _MARGIN * abs(before.expected_cost)
    )
    if not (after.log_loss < (1 - _MARGIN) * before.log_loss - 1e-6 and cheaper):
        return Tuning(given, False, before, after)
    texts = {
        name: trial.features[name].model_copy(update={"weight": feature.weight})
        for name, feature in given.features.items()
        if text_columns(feature.inputs())
    }
    final = Search(given.model_copy(update={"features": given.features | texts}), sample, seed).run(
        tokens=False
    )
    above = [
        f"Tuned on {counted(len(sample), 'row')}, seed {seed}. The prior includes the learned class offsets.",
        (
            f"Held out: accuracy {before.accuracy:.3f} -> {after.accuracy:.3f}, "
            f"log loss {before.log_loss:.3f} -> {after.log_loss:.3f}."
        ),
    ]
    return Tuning(commented(final, Comments(above)), True, before, after)


def _held_out(spec: Spec, sample: Sample, fold: Ints) -> Evaluation:
    """Train on fold 1 and measure on fold 0."""
    cross, model, rows = CrossFit(sample, fold, range(1)), sample.labels_only(spec), np.flatnonzero(fold == 0)
    with np.errstate(divide="ignore"):
        joint = np.log(model.prior)[:, None] + np.zeros(len(rows))
    for name, feature in spec.features.items():
        if feature.weight:
            joint += feature.weight * cross.terms(name, feature)[:, rows]
    tally = Tally(sample.classes, model.costs, 1)
    weight = target_weights(sample.spec, sample)[rows]
    tally.add(HeldOut(posterior_of(joint), sample.truth[rows], weight, fold[rows], rows))
    return tally.evaluation(f"{counted(len(rows), 'row')} that the search did not see")
