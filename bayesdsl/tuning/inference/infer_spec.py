"""Writing a first spec for a table, with a comment on every choice.

Naive Bayes counts correlated columns as separate evidence, so it is surer than it is right. Dividing
all the log-likelihoods by one number corrects that (temperature scaling; Guo et al., 2017).
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints, factorize
from bayesdsl.columns.base import Values
from bayesdsl.columns.lists import holds_single_values
from bayesdsl.columns.spelling import FLAG_WORDS, USUAL_MARKERS, tidy
from bayesdsl.distributions.feature import Context, Feature
from bayesdsl.distributions.feature_protocols import Prunable
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.errors import DataError, counted, listed, quoted, warn
from bayesdsl.evaluation.cross_fit import CrossFit
from bayesdsl.evaluation.splits import Stratified
from bayesdsl.inspection.diagnosis import leak_accuracy
from bayesdsl.io.column_reader import Reader
from bayesdsl.io.header import NUMBERED
from bayesdsl.io.sources import Table, TableLike, open_table
from bayesdsl.io.table import InvalidValuesError, name_key
from bayesdsl.model.labels import check_classes
from bayesdsl.model.plan import posterior_of
from bayesdsl.spec.definition import DataSettings, Spec, commented, linked
from bayesdsl.spec.parse import as_spec
from bayesdsl.spec.writing import Comments, inline
from bayesdsl.tuning.inference.choice import ENOUGH_ROWS, Guess
from bayesdsl.tuning.inference.guessing import guess
from bayesdsl.tuning.inference.profiles import Labelled, Profile, profile_of

# A table of a few rows is not pruned if that would take over this share of a column's values.
_MOST_OF_A_TINY_TABLE = 1 / 3


def add_min_count(guess: Guess, feature: Feature, values: Values, *, complete: bool) -> Guess:
    """Return the guess with `min_count: 2` if that would prune anything.

    Unless the values are `complete`, any that were not looked at may be rare.
    """
    if guess.options is None or not guess.prunable:
        return guess
    options: dict[str, Any] = {"min_count": 2}
    rare_items, rare_share = _measure_pruning(feature, options, values)
    if guess.prunable == "words":
        # A name that one row repeats would reach the count, so each row must count a word only once.
        by_row = options | {"binary": True}
        rare_by_row, share_by_row = _measure_pruning(feature, by_row, values)
        if rare_by_row > rare_items or not complete:
            options, rare_items, rare_share = by_row, rare_by_row, share_by_row
    if complete and not rare_items:
        return guess
    if len(values.missing()) < ENOUGH_ROWS and rare_share > _MOST_OF_A_TINY_TABLE:
        return replace(guess, reason=f"{guess.reason}; too few rows for min_count, so all are kept")
    if complete and rare_share == 1:
        return Guess(None, "an id or a name: no two rows have anything in common")
    return replace(guess, options=guess.options | options)


def _measure_pruning(feature: Feature, options: dict[str, Any], values: Values) -> tuple[int, float]:
    """Return how many items these options prune, and their share of all that is counted."""
    feature = feature.model_copy(update=options)
    values = values.shared([feature.reading()])
    counts = feature.summarise(values, Rows(np.zeros(len(values.missing()), np.intp), 1))
    ((items, totals),) = counts.item_totals()
    pruning = feature.prune(items, totals, False) if isinstance(feature, Prunable) else None
    if pruning is None or not pruning.pruned.any():
        return 0, 0.0
    present = (pruning.keys != "").to_numpy()
    return int(pruning.pruned.sum()), float(totals[pruning.pruned].sum() / totals[present].sum())


_FOLDS = 5
# Folds are held out in turn until about so many rows, or so many scores, have been collected.
_HELD_OUT_ROWS, _HELD_OUT_SCORES = 4_000, 500_000
# From 1 to 1,000 in steps of about a tenth, each with two digits.
_TEMPERATURES = sorted({float(f"{value:.2g}") for value in np.geomspace(1, 1000, 73)})
# A temperature whose total log loss is within so many nats of the best fits as well, and the lowest wins.
_TOLERANCE = 0.5
# A temperature must save so many nats to be written at all, which chance alone rarely does.
_WORTHWHILE = 2.0


class Calibration(NamedTuple):
    """A temperature, and the mean confidence and accuracy of the held-out rows without it."""

    temperature: float
    confidence: float
    accuracy: float

    @property
    def reason(self) -> str:
        return f"without it, held-out rows were {self.confidence:.0%} sure and {self.accuracy:.0%} right"


def fit_temperature(spec: Spec, values: Mapping[str, Values], truth: Ints) -> Calibration | None:
    """Return the temperature with the least held-out log loss, or None if the rows do not call for one.

    `values` has what each feature reads of the labelled rows, and `truth` has their classes.
    """
    _, truth, sizes = np.unique(truth, return_inverse=True, return_counts=True)
    if len(truth) < ENOUGH_ROWS or not 1 < len(sizes) <= len(truth) / 2:
        return None
    log_likelihoods, actual = _score_held_out(spec, values, truth, len(sizes))
    log_prior = np.log(sizes / len(truth))[:, None]
    # No probability counts as less than the rows can measure. Otherwise one outlier of a gaussian,
    # which can be wrong by millions of nats, would flatten every other prediction.
    floor = 1 / (len(actual) * len(sizes))

    def predict(temperature: float) -> Floats:
        return posterior_of(log_prior + log_likelihoods / temperature)

    rows = np.arange(len(actual))
    losses = np.array([-np.log(predict(value)[actual, rows] + floor).sum() for value in _TEMPERATURES])
    if losses[0] - losses.min() < _WORTHWHILE:
        return None
    temperature = _TEMPERATURES[int(np.argmax(losses <= losses.min() + _TOLERANCE))]
    textbook = predict(1)
    accuracy = (textbook.argmax(axis=0) == actual).mean()
    return Calibration(temperature, float(textbook.max(axis=0).mean()), float(accuracy))


def _score_held_out(
    spec: Spec, values: Mapping[str, Values], truth: Ints, classes: int
) -> tuple[Floats, Ints]:
    """Return the summed log-likelihoods of some held-out rows, by class and row, and their true classes."""
    split = Stratified(seed=0, folds=_FOLDS)
    fold = split.deal(truth, keys=pl.Series())
    wanted = min(_HELD_OUT_ROWS, _HELD_OUT_SCORES // classes)
    withheld = {n: split.withheld(n) for n in split.foremost(math.ceil(_FOLDS * wanted / len(truth)))}
    # A fold that has more rows than are wanted gives a random part of them.
    shuffled = np.random.default_rng(0).permutation(len(truth))
    chosen = np.concatenate([shuffled[fold[shuffled] == number][:wanted] for number in withheld])

    cross_fit = CrossFit(truth, None, fold, withheld, Context(classes, spec.case_sensitive), only=chosen)
    scores = np.zeros((classes, len(cross_fit.rows)))
    for name, column in values.items():
        feature = spec.features[name]
        scores += feature.weight * cross_fit.score(feature, cross_fit.count(feature, column)).log_likelihoods
    return scores, truth[cross_fit.rows]


# These hardly ever name a real level, as `none` or `-` may.
_PLAIN_MARKERS = ("?", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "na")
# Only some of the sample's rows are tokenised if they have more text than this.
_TOKENISED_BYTES, _LEAST_ROWS = 20_000_000, 200


def infer_spec(table: TableLike, target: str | int, *, header: bool = True) -> Spec:
    """Choose a distribution for each column. `to_yaml()` of the result gives the reasons as comments.

    The spec has a `temperature` if held-out rows show that it would be overconfident, and `min_count: 2`
    wherever a model would otherwise spell a word or level that only one row held.
    With `header=False`, a file's columns are named column_1, column_2 and so on.
    """
    opened = open_table(table, DataSettings() if header else DataSettings(columns=NUMBERED))
    return spec_for(opened, str(target))


def spec_for(
    opened: Table, target: str, other_columns: Collection[str] = (), *, textbook: bool = False
) -> Spec:
    """No new feature takes the name of a column, nor of the `other_columns` that the table is read with.

    A `textbook` spec has neither `min_count` nor `temperature`, so no option depends on how rows are counted.
    """
    profile, settings = profile_of(opened, target), opened.settings
    if not holds_single_values(profile.dtypes[target]):
        raise DataError(
            f"the target {quoted(target)} has the type {profile.dtypes[target]}; labels are single values"
        )
    if not profile.rows:
        raise DataError(f"{opened.name} has no rows to look at")
    markers, own_markers = _markers(profile, target, settings.missing)
    labelled = _labelled(profile, target, markers)
    guesses: dict[str, Guess] = {}
    taken = {name_key(name) for name in (*profile.dtypes, *other_columns)}
    for name, own in own_markers.items():
        if name != target:
            found = _sparing_labels(guess(name, profile, [*markers, *own], labelled), labelled)
            guesses |= _features_of(name, _with_markers(found, own), taken)
    data = settings.model_dump(exclude_defaults=True)
    data["missing"] = [
        *markers,
        *sorted({word for found in guesses.values() for word in found.table_markers}),
    ]
    if settings.columns == NUMBERED:
        data["columns"] = list(profile.dtypes)
    spec = _build_spec(opened, target, data, guesses)
    guesses, calibration = _with_leaks(spec, labelled, guesses), None
    if not textbook and len(labelled.rows):
        values, truth = _read_features(spec, profile, labelled, guesses)
        for name, column in values.items():
            if guesses[name].prunable:
                feature = spec.features[name]
                complete = len(truth) == len(labelled.rows) and profile.is_complete(feature.column)
                values[name] = column.shared([feature.reading()])
                guesses[name] = add_min_count(guesses[name], feature, values[name], complete=complete)
        spec = _build_spec(opened, target, data, guesses)
        values = {
            name: column.shared([spec.features[name].reading()])
            for name, column in values.items()
            if name in spec.features
        }
        calibration = fit_temperature(spec, values, truth)
    for found in guesses.values():
        if found.warning:
            warn(found.warning)
    comments = _comments(spec, guesses, profile.rows, settings.missing)
    if calibration is not None:
        spec = as_spec(spec.to_dict() | {"temperature": calibration.temperature})
        comments = replace(comments, after={("temperature",): calibration.reason})
    return commented(spec, comments)


def _build_spec(opened: Table, target: str, data: Mapping[str, Any], guesses: Mapping[str, Guess]) -> Spec:
    features = {name: found.options for name, found in guesses.items() if found.options is not None}
    if not features:
        reasons = "; ".join(f"{quoted(name)} is {found.reason}" for name, found in list(guesses.items())[:10])
        raise DataError(
            f"{opened.name} has no column to learn from: {reasons or 'the target is the only one'}"
        )
    derived = {name: found.expression for name, found in guesses.items() if found.expression}
    return as_spec({"target": target, "data": data, "derived": derived, "features": features})


def _read_features(
    spec: Spec, profile: Profile, labelled: Labelled, guesses: Mapping[str, Guess]
) -> tuple[dict[str, Values], Ints]:
    """Return each feature's values in a bounded number of labelled rows, and the classes of those rows."""
    values = {}
    for name, (_, (wanted,)) in linked(spec).items():
        read = guesses[name].values
        if read is not None and read.as_numbers() is not None and wanted.derivation is None:
            values[name] = read
            continue
        # A stray cell has had its warning, and training will refuse it.
        with suppress(InvalidValuesError):
            values[name] = profile.read(wanted, tuple(spec.data.missing))
    work = sum(
        values[name].text_bytes() * max(1, linked(spec)[name].inputs[0].accepts.cost) for name in values
    )
    most = max(_LEAST_ROWS, len(profile.sample) * _TOKENISED_BYTES // max(work, 1))
    chosen = np.sort(np.random.default_rng(0).permutation(len(labelled.rows))[:most])
    rows = labelled.rows[chosen]
    return {name: column.take(rows) for name, column in values.items()}, labelled.truth[chosen]


def _comments(spec: Spec, guesses: Mapping[str, Guess], rows: int, declared: Sequence[str]) -> Comments:
    above = [f"Inferred from {counted(rows, 'row')}. Edit freely; `bayesdsl tune` can refine it."]
    if found_markers := [marker for marker in spec.data.missing if marker not in declared]:
        above.append(
            f"data.missing hides {listed(found_markers)} in every column; remove any that is a real value."
        )
    beside = {name: guesses[name].reason for name in spec.features}
    below = [
        f"{inline(name)}: left out, {found.reason}"
        for name, found in guesses.items()
        if found.options is None and not found.parts
    ]
    return Comments(above, beside, below)


def _features_of(column: str, found: Guess, taken: set[str]) -> dict[str, Guess]:
    """A column's guess and its parts, by name. The new names are added to those `taken`."""
    named = {column: found}
    for suffix, part in found.parts.items():
        name = f"{column}_{suffix}"
        while name_key(name) in taken:
            name += "_"
        taken.add(name_key(name))
        named[name] = part
    return named


def _labelled(profile: Profile, target: str, markers: Sequence[str]) -> Labelled:
    labels = tidy(Reader((), False).labels(profile.sample, target)).str.to_lowercase()
    rows = np.flatnonzero(~labels.is_in(["", *(marker.lower() for marker in markers)]).to_numpy())
    truth, distinct = factorize(labels.gather(rows))
    return Labelled(rows, truth, distinct.to_list())


def _sparing_labels(found: Guess, labelled: Labelled) -> Guess:
    """A marker for the whole table would also hide a label that is spelled the same."""
    if clashing := [word for word in found.table_markers if word in labelled.classes]:
        return Guess(None, f"{found.reason} but for {listed(clashing)}; empty those cells to use them")
    return found


def _markers(
    profile: Profile, target: str, declared: Sequence[str]
) -> tuple[list[str], dict[str, list[str]]]:
    """The markers for the whole table, and for each column those that no other column has."""
    taken = {marker.strip().lower() for marker in declared}
    found: dict[str, dict[str, str]] = {name: {} for name in profile.dtypes}
    # NA may stand among other short codes, as Namibia or North America do.
    real_somewhere = set()
    for name, column in profile.sample.columns.items():
        short = column.filter(column.str.len_bytes() < 100).unique()
        values = pl.concat([short, profile.witnesses[name]]).fill_null("").str.strip_chars()
        keys = values.str.to_lowercase()
        spellings = values.filter(keys.is_in(_PLAIN_MARKERS)).sort(descending=True)
        if not len(spellings):
            continue
        found[name] = {value.lower(): value for value in spellings if value.lower() not in taken}
        others = values.filter(~keys.is_in([*USUAL_MARKERS, *FLAG_WORDS]))
        codes = others.str.contains("^(?:[A-Za-z]{2}|[A-Z]{3,5})$")
        if codes.any() and 2 * codes.sum() >= len(others) and "na" in found[name]:
            del found[name]["na"]
            real_somewhere.add("na")
    columns_with = Counter(key for own in found.values() for key in own)
    shared = {
        key: spelling
        for own in found.values()
        for key, spelling in own.items()
        if key not in real_somewhere and (columns_with[key] > 1 or key in found[target])
    }
    alone = {name: sorted(own[key] for key in own if key not in shared) for name, own in found.items()}
    return [*declared, *sorted(shared.values())], alone


def _with_markers(found: Guess, markers: Sequence[str]) -> Guess:
    if found.options is None or not markers:
        return found
    every = [*markers, *found.options.get("missing_values", ())]
    return replace(found, options=found.options | {"missing_values": every})


def _with_leaks(spec: Spec, labelled: Labelled, guesses: Mapping[str, Guess]) -> dict[str, Guess]:
    rows, truth, distinct = labelled
    check_classes(spec, distinct)
    if len(distinct) > max(20, len(rows) / 2):
        warn(
            f"the target {quoted(spec.target)} has {len(distinct):,} "
            f"classes in {len(rows):,} rows; is it the right column?"
        )
    flagged = dict(guesses)
    for name, found in guesses.items():
        if found.values is not None and (accuracy := leak_accuracy(found.values.take(rows), truth)):
            leak = (
                f"gives the label away ({accuracy:.1%} right alone); "
                "remove it unless it is known when predicting"
            )
            flagged[name] = replace(found, reason=f"WARNING: {leak}", warning=f"{quoted(name)} {leak}")
    return flagged
