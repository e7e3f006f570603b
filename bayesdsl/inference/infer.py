"""A first spec for a table, with a comment on every choice."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Ints, factorize
from bayesdsl.diagnosis.leaks import leak_accuracy
from bayesdsl.engine.labels import check_classes
from bayesdsl.errors import DataError, counted, listed, quoted, warn
from bayesdsl.inference.calibration import fit_temperature
from bayesdsl.inference.choice import Guess
from bayesdsl.inference.guessing import guess
from bayesdsl.inference.profiles import Labelled, Profile, profile_of
from bayesdsl.inference.rare_values import add_min_count
from bayesdsl.inputs.lists import holds_single_values
from bayesdsl.inputs.spelling import FLAG_WORDS, USUAL_MARKERS, tidy
from bayesdsl.inputs.values import Values
from bayesdsl.spec.model import Spec, commented, linked
from bayesdsl.spec.parse import as_spec
from bayesdsl.spec.settings import DataSettings
from bayesdsl.spec.write import Comments, inline
from bayesdsl.tables.batch import name_key
from bayesdsl.tables.columns import Reader
from bayesdsl.tables.invalid import InvalidValuesError
from bayesdsl.tables.layout import NUMBERED
from bayesdsl.tables.sources import Table, TableLike, open_table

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
