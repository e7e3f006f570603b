"""Choosing a threshold with which a trained model meets a goal on new rows, and putting it into the spec.

The statistics are in `guarantee`. This module scores the rows as `predict` does, refuses those with which the
guarantee would not hold, and finds the keys of a spec that make `predict` apply the threshold.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl._utils.atomic import PathLike
from bayesdsl.errors import DataError, SpecError, collect_warnings, listed, quoted
from bayesdsl.evaluation.cross_validation import (
    HoldOutOptions,
    find_learned_file,
    refuse_copies,
    score_held_out_rows,
)
from bayesdsl.evaluation.evaluate import load_spec_or_model
from bayesdsl.evaluation.guarantee import CLEARANCE, choose_cut, estimate_rows_needed, list_cuts
from bayesdsl.io.sources import Table, TableLike
from bayesdsl.io.table import ExtraColumns
from bayesdsl.model.fitted import FittedModel, build_fitted_model
from bayesdsl.model.fitting import PublicModel
from bayesdsl.model.labels import read_labelled_rows
from bayesdsl.model.plan import compute_abstention_cutoff, decide, get_chosen_probability
from bayesdsl.model.scoring import open_for_scoring
from bayesdsl.model.summary import Summary
from bayesdsl.model.training import (
    iter_training_batches,
    make_column_reader,
    merge_within_limits,
    summarise_batch,
)
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.editing import set_keys

# A spec may differ from the model's in these keys, and still give every row the same class and probabilities.
_KEYS_WITHOUT_EFFECT = ("description", "columns", "expectations", "tuned_on")
# New rows with fewer distinct scores than this could give the same model as the training rows by chance.
_FEWEST_TELLING_SCORES = 30
_USE_OTHER_ROWS = "a threshold needs labelled rows that the model has never seen, so set some aside first"


@dataclass(frozen=True, eq=False)
class Threshold:
    """The lowest threshold at which some rows show that a model meets a goal, if there is one.

    Attributes:
        threshold: For accuracy, an `abstain_below`. For precision, the least probability of the class.
            It is None if the rows do not support the goal.
        coverage: The share of the rows that reach the threshold, which is 0 if there is none.
        observed: The accuracy or the precision of those rows, or None if there is no threshold.
        measure: "accuracy" or "precision".
        label: The class whose precision is the goal, or None.
        goal: The least value that the measure should have.
        confidence: The least probability of drawing rows that give either no threshold or a sound one.
        rows: The number of labelled rows.
        more_rows: An estimate of how many more rows like these would give a threshold. It is 0 if there is
            one, and None if the model is not right often enough for more rows to help.
        settings: The keys of a spec that make `predict` apply the threshold, or None if there are none.
    """

    threshold: float | None
    coverage: float
    observed: float | None
    measure: Literal["accuracy", "precision"]
    label: str | None
    goal: float
    confidence: float
    rows: int
    more_rows: int | None
    settings: Mapping[str, Any] | None
    _spec: Spec = field(repr=False)

    def write(self, spec: PathLike) -> None:
        """Put the `settings` into the model's YAML spec, and leave the rest of its text as it is.

        A model that is already trained does not change. Fit the spec again, on the same rows.

        Args:
            spec: The path of the spec from which the model was trained.

        Raises:
            SpecError: If there are no `settings`, the file's spec scores rows otherwise than the model's, or
                the file cannot be written. The file is then unchanged.

        Example:
            >>> import bayesdsl
            >>> from pathlib import Path
            >>> _ = Path("walk.yaml").write_text("{target: walk, features: {sky: categorical}}")
            >>> old = {"sky": ["sun", "sun", "rain", "fog", "fog"], "walk": ["yes", "yes", "no", "yes", "no"]}
            >>> new = {"sky": ["sun", "rain", "fog", "fog"] * 50, "walk": ["yes", "no", "no", "yes"] * 50}
            >>> model = bayesdsl.compile("walk.yaml").fit(old)
            >>> bayesdsl.threshold(model, new, accuracy=0.9).write("walk.yaml")
            >>> Path("walk.yaml").read_text()
            '{target: walk, abstain_below: 0.6, features: {sky: categorical}}'
        """
        if self.threshold is None:
            raise SpecError("these rows do not support the goal, so there is no threshold to write")
        if self.settings is None:
            raise SpecError(f"nothing was written to {spec}: {explain_missing_settings(self)}")

        set_keys(spec, self.settings, partial(_refuse_another_spec, self._spec, self.settings, spec))

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, as `threshold --json` prints it.

        Returns:
            A dict with a key for each attribute.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "walk", "features": {"sky": "categorical"}}
            >>> model = bayesdsl.compile(spec).fit({"sky": ["sun", "rain"], "walk": ["yes", "no"]})
            >>> new = {"sky": ["sun", "rain"] * 10, "walk": ["yes", "no"] * 10}
            >>> bayesdsl.threshold(model, new, accuracy=0.95).to_dict()
            {'threshold': None, ..., 'rows': 20, 'more_rows': 39, 'settings': None}
        """
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}


def threshold(
    model: PublicModel | PathLike,
    table: TableLike,
    *,
    accuracy: float | None = None,
    precision: Mapping[Any, float] | None = None,
    confidence: float = 0.95,
) -> Threshold:
    """Choose the threshold that answers the most rows, and meets a goal on new rows with some confidence.

    The rows must be drawn independently, from the same source as those to come. Any `abstain_below` that the
    model has is set aside. Give either `accuracy` or `precision`.

    Args:
        model: A trained model, or the path of a stored one.
        table: Labelled rows that were used neither for training nor for tuning.
        accuracy: The least share of the answered rows that should be right.
        precision: One class, with the least share of the rows given that class that should have it.
        confidence: How sure the guarantee is.

    Returns:
        The threshold and its coverage, or else how many more rows the goal needs.

    Raises:
        SpecError: If `model` is a spec, or the goal or the confidence is invalid.
        DataError: If the table cannot be read, the model learned from it, or its rows differ in weight.

    Example:
        >>> import bayesdsl
        >>> spec = {"target": "walk", "features": {"sky": "categorical"}}
        >>> old = {"sky": ["sun", "sun", "rain", "fog", "fog"], "walk": ["yes", "yes", "no", "yes", "no"]}
        >>> new = {"sky": ["sun", "rain", "fog", "fog"] * 50, "walk": ["yes", "no", "no", "yes"] * 50}
        >>> found = bayesdsl.threshold(bayesdsl.compile(spec).fit(old), new, accuracy=0.9)
        >>> found.threshold, found.coverage
        (0.6, 0.5)
    """
    label, goal = _parse_goal(accuracy, precision)
    confidence = _parse_share(confidence, "confidence")
    fitted = load_spec_or_model(model)
    if isinstance(fitted, Spec):
        raise SpecError(
            "a threshold holds for one trained model, and this is a spec; fit it on some of the rows, "
            "and give the model the others"
        )
    index = None if label is None else fitted.get_class_index(label)
    scores, right, rows = _score_new_rows(fitted, open_for_scoring(fitted, table), index)
    cuts = list_cuts(scores, right)
    result = Threshold(
        threshold=None,
        coverage=0.0,
        observed=None,
        measure="accuracy" if index is None else "precision",
        label=None if index is None else str(fitted.classes.labels[index]),
        goal=goal,
        confidence=confidence,
        rows=rows,
        more_rows=0,
        settings=None,
        _spec=fitted.spec,
    )
    if (chosen := choose_cut(cuts.rows, cuts.mistakes, goal, confidence)) is None:
        needed = estimate_rows_needed(cuts, goal, confidence)
        return replace(result, more_rows=needed and math.ceil(needed * rows / len(scores)) - rows)
    cut = cuts.pick_threshold(chosen)
    return replace(
        result,
        threshold=cut,
        coverage=float(cuts.rows[chosen] / rows),
        observed=float(1 - cuts.mistakes[chosen] / cuts.rows[chosen]),
        settings={"abstain_below": cut} if index is None else _express_cut(fitted, index, cut),
    )


def _parse_goal(accuracy: float | None, precision: Mapping[Any, float] | None) -> tuple[str | None, float]:
    """Return the class of the goal, which is None for accuracy, and the share that should be right."""
    if (accuracy is None) == (precision is None):
        raise SpecError("give one goal: either accuracy=0.95, or precision={'yes': 0.9}")
    if precision is None:
        return None, _parse_share(accuracy, "accuracy")
    if not isinstance(precision, Mapping) or len(precision) != 1:
        raise SpecError("a precision goal is for one class, as in precision={'yes': 0.9}")
    ((label, goal),) = precision.items()
    return str(label), _parse_share(goal, "precision")


def _parse_share(share: object, name: str) -> float:
    """Return a number that lies strictly between 0 and 1, or refuse it."""
    if not isinstance(share, Real) or not 0 < float(share) < 1:
        raise SpecError(f"the {name} must be a number above 0 and below 1, such as 0.95, not {share!r}")
    return float(share)


class _Outcomes(NamedTuple):
    """The score of each row that some class can produce, whether it is right, and the count of all rows."""

    scores: Floats
    right: Bools
    rows: int


def _score_new_rows(fitted: FittedModel, table: Table, label: int | None) -> _Outcomes:
    """Score each row by the probability of the class `label`, or else of the class that `predict` chooses."""
    if (learned := find_learned_file(fitted, table)) is not None:
        raise DataError(f"{learned.describe()}; {_USE_OTHER_ROWS}")
    refuse_copies(table, "so its rows would count twice")
    scores, right, truth, weights = [], [], [], set[float]()
    for _, held_out in score_held_out_rows(fitted, table, HoldOutOptions(), ExtraColumns()).batches:
        weights.update(np.unique(held_out.weight)[:2].tolist())
        if len(weights) > 1:
            raise DataError(
                f"the rows differ in {quoted(str(fitted.spec.sample_weight))}, and the guarantee holds only "
                "for rows that count alike; give a plain random sample of rows, without that column"
            )
        posterior = held_out.posterior
        choice = decide(posterior, fitted.costs) if label is None else np.full(posterior.shape[1], label)
        scores.append(get_chosen_probability(posterior, choice))
        right.append(choice == held_out.truth)
        truth.append(held_out.truth)
    score = np.concatenate(scores)
    _refuse_training_rows(fitted, table, score, np.concatenate(truth), weights.pop())
    possible = ~np.isnan(score)
    return _Outcomes(score[possible], np.concatenate(right)[possible], len(score))


def _refuse_training_rows(
    fitted: FittedModel, table: Table, score: Floats, truth: Ints, weight: float
) -> None:
    """Refuse a table that is, starts with or ends with the training rows. Its rows all have one `weight`.

    This recognises them where no fingerprint can: in a frame, reordered, in another format, or in a file that
    has grown since.
    """
    size, width = round(min(float(fitted.class_weight.sum()) / weight, len(truth))), len(fitted.classes)
    is_whole = size == len(truth)
    for start in sorted({0, len(truth) - size}):
        stop = start + size
        by_class = weight * np.bincount(truth[start:stop], minlength=width)[:width]
        if (
            np.allclose(by_class, fitted.class_weight, rtol=1e-9)
            and (is_whole or len(np.unique(score[start:stop])) >= _FEWEST_TELLING_SCORES)
            and _gives_the_same_model(fitted, table, range(start, stop))
        ):
            part = f"the {'last' if start else 'first'} {size:,} labelled rows are those"
            which = "these are the rows" if is_whole else part
            raise DataError(f"{which} that the model was trained on; {_USE_OTHER_ROWS}")


def _summarise_rows(spec: Spec, table: Table, rows: range) -> Iterator[Summary]:
    """Yield the summaries of a range of a table's labelled rows."""
    reader, seen = make_column_reader(spec, table), 0
    for batch in iter_training_batches(spec, table):
        labelled = read_labelled_rows(spec, reader, batch, declared_only=False).batch
        start, stop = max(rows.start - seen, 0), min(rows.stop - seen, len(labelled))
        if start < stop:
            yield summarise_batch(spec, reader, read_labelled_rows(spec, reader, labelled.slice(start, stop)))
        seen += len(labelled)


def _gives_the_same_model(fitted: FittedModel, table: Table, rows: range) -> bool:
    """Tell whether these labelled rows give the trained model, by the table's squared probabilities."""
    with collect_warnings():
        try:
            summary = merge_within_limits(fitted.spec, _summarise_rows(fitted.spec, table, rows))
            refitted = build_fitted_model(fitted.spec, summary)
        except (DataError, SpecError):
            # Rows that cannot be trained on were not.
            return False
        if len(refitted.classes) != len(fitted.classes):
            return False
        streams = (
            score_held_out_rows(model, table, HoldOutOptions(), ExtraColumns()).batches
            for model in (fitted, refitted)
        )
        first, second = (
            sum(np.nansum(held_out.posterior**2, axis=1) for _, held_out in stream) for stream in streams
        )
    return bool(np.allclose(first, second, rtol=1e-10, atol=0))


def _express_cut(fitted: FittedModel, label: int, cut: float) -> dict[str, Any] | None:
    """Return the keys with which `predict` gives a class exactly where its probability reaches the cut.

    Abstaining does so if the class is chosen wherever it is that probable. Those posteriors form a simplex,
    and the ones at which a class is chosen are convex, so it is enough to try the corners.

    Otherwise `costs` can, for two classes: a false alarm that costs t and a miss that costs 1 − t are equal
    in expectation at a probability of t. The user's own costs are never replaced.
    """
    width, least = len(fitted.classes), compute_abstention_cutoff(cut)
    corners = (1 - least) * np.eye(width)
    corners[label] += least
    if (decide(corners, fitted.costs) == label).all():
        return {"abstain_below": cut}
    if width != 2 or fitted.costs is not None or cut < CLEARANCE:
        return None
    name, other = (str(fitted.classes.labels[index]) for index in (label, 1 - label))
    # The first class wins a tie, so the second needs a nudge to be chosen at the cut itself.
    miss = round(1 - cut + label * CLEARANCE / 4, 15)
    costs = {"costs": {other: {name: cut}, name: {other: miss}}}
    return costs | {"abstain_below": 0.0} if fitted.spec.abstain_below else costs


def _refuse_another_spec(trained: Spec, settings: Mapping[str, Any], path: PathLike, written: Spec) -> None:
    """Refuse a spec that, given the settings, would predict otherwise than the trained one would."""
    ours, theirs = (spec.to_dict(defaults=True) for spec in (trained, written))
    # A model also remembers the flags with which its files were read, which the file need not have.
    theirs["data"] = ours["data"] | written.to_dict().get("data", {})
    ignored = {*_KEYS_WITHOUT_EFFECT, *(settings.keys() & {"abstain_below"})}
    if keys := [key for key in ours if key not in ignored and ours[key] != theirs[key]]:
        raise SpecError(
            f"{path} differs from the model's spec in {listed(keys)}, so the threshold would not hold for "
            "it; fit it again, and choose the threshold for that model"
        )


def explain_missing_settings(result: Threshold) -> str:
    """Say why no spec can make `predict` apply a threshold on a class's probability, and what to do."""
    label = str(result.label)
    if not result.threshold:
        return f"every row can be given {quoted(label)}, so there is no cut to make"
    reason = "by its costs " if result._spec.costs is not None else ""
    return (
        f"no spec can express this cut, since {reason}the model may choose another class at that "
        f"probability; take the rows whose {quoted(f'p_{label}')} is at least {result.threshold}"
    )
