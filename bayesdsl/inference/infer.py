"""A first spec for a table, with a comment on every choice."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from bayesdsl.arrays import factorize
from bayesdsl.diagnosis.leaks import leak_accuracy
from bayesdsl.engine.labels import check_classes
from bayesdsl.errors import DataError, counted, listed, quoted, warn
from bayesdsl.inference.guessing import Guess, guess
from bayesdsl.inference.profiles import Profile, profile_of
from bayesdsl.inputs.spelling import FLAG_WORDS, USUAL_MARKERS, tidy
from bayesdsl.spec.model import Spec, commented
from bayesdsl.spec.parse import as_spec
from bayesdsl.spec.settings import DataSettings
from bayesdsl.spec.write import Comments, inline
from bayesdsl.tables.columns import Reader
from bayesdsl.tables.layout import NUMBERED
from bayesdsl.tables.sources import TableLike, open_table

# These hardly ever name a real level, as `none` or `-` may.
_PLAIN_MARKERS = ("?", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "na")


def infer_spec(table: TableLike, target: str, *, header: bool = True) -> Spec:
    """Choose a distribution for each column. `to_yaml()` of the result gives the reasons as comments.

    With `header=False`, a file's columns are named column_1, column_2 and so on.
    """
    opened = open_table(table, DataSettings() if header else DataSettings(columns=NUMBERED))
    profile, settings = profile_of(opened, target), opened.settings
    if target not in profile.sample.columns:
        raise DataError(
            f"the target {quoted(target)} has the type {profile.dtypes[target]}; labels are single values"
        )
    if not profile.rows:
        raise DataError(f"{opened.name} has no rows to look at")
    markers, own_markers = _markers(profile, target, settings.missing)
    guesses = {
        name: _with_markers(guess(name, profile, [*markers, *own_markers[name]]), own_markers[name])
        for name in profile.dtypes
        if name != target
    }
    features = {name: found.options for name, found in guesses.items() if found.options is not None}
    if not features:
        reasons = "; ".join(f"{quoted(name)} is {found.reason}" for name, found in list(guesses.items())[:10])
        raise DataError(
            f"{opened.name} has no column to learn from: {reasons or 'the target is the only one'}"
        )
    data = settings.model_dump(exclude_defaults=True)
    data["missing"] = markers
    if settings.columns == NUMBERED:
        data["columns"] = list(profile.dtypes)
    spec = as_spec({"target": target, "data": data, "features": features})
    guesses = _with_leaks(spec, profile, guesses)
    for found in guesses.values():
        if found.warning:
            warn(found.warning)
    above = [f"Inferred from {counted(profile.rows, 'row')}. Edit freely; `bayesdsl tune` can refine it."]
    if found_markers := [marker for marker in spec.data.missing if marker not in settings.missing]:
        above.append(
            f"data.missing hides {listed(found_markers)} in every column; remove any that is a real value."
        )
    beside = {name: guesses[name].reason for name in features}
    below = [
        f"{inline(name)}: left out, {found.reason}" for name, found in guesses.items() if name not in features
    ]
    return commented(spec, Comments(above, beside, below))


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
        values = tidy(pl.concat([short, profile.witnesses[name]]))
        keys = values.str.to_lowercase()
        spellings = values.filter(keys.is_in(_PLAIN_MARKERS)).sort(descending=True)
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


def _with_leaks(spec: Spec, profile: Profile, guesses: Mapping[str, Guess]) -> dict[str, Guess]:
    labels = tidy(Reader((), False).labels(profile.sample, spec.target)).str.to_lowercase()
    rows = np.flatnonzero(~labels.is_in(["", *(marker.lower() for marker in spec.data.missing)]).to_numpy())
    truth, distinct = factorize(labels.gather(rows))
    check_classes(spec, distinct.to_list())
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
