"""Choosing a distribution for one column, with the reason."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.arrays import Floats
from bayesdsl.errors import counted, listed, quoted
from bayesdsl.inference.choice import ENOUGH_ROWS, FEW_LEVELS, ID_NAME, Guess, commonest
from bayesdsl.inference.lists import as_lists, as_separated
from bayesdsl.inference.profiles import Labelled, Profile, can_be_spelled
from bayesdsl.inference.sequences import as_sequence
from bayesdsl.inference.shapes import by_shape
from bayesdsl.inference.times import as_time
from bayesdsl.inputs.levels import Spelled
from bayesdsl.inputs.measured import Measured
from bayesdsl.inputs.spelling import FLAG_WORDS, USUAL_MARKERS, repeated, tidy
from bayesdsl.inputs.tokens import EMOJI
from bayesdsl.inputs.unreadable import Cause, UnreadableError

_NEARLY_EMPTY = 0.02
# One value in at most this share of the rows is a tick mark, and not a constant with gaps.
_TICKED = 0.8
_STRAY_SHARE = 0.02
# With different values in over this share of the rows, or over so many, a column may be no category.
_VARIED_SHARE, _VARIED_LEVELS = 0.3, 1000
# A longer list of levels would bury the rest of a spec.
_LISTED_LEVELS = 50
_NUMBER_NAME = re.compile(r"(?i)(^|[^a-z])(no|nr|num|number|ref|#)\.?$")
_CODE_NAME = re.compile(r"(?i)(^|[^a-z])(zip|zipcode|postcode|postal|code)($|[^a-z])")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
# Unicode counts these as emoji, but prose has them as signs.
_SIGNS = "[©®™]"


def guess(name: str, profile: Profile, markers: Sequence[str], labelled: Labelled) -> Guess:
    if not can_be_spelled(dtype := profile.dtypes[name]):
        return Guess(None, f"of the type {dtype}")
    blanks = ["", *(marker.strip().lower() for marker in markers)]
    if dtype.is_nested():
        return as_lists(cast("pl.List", dtype), profile.sample.columns[name], blanks)
    spelled = tidy(profile.sample.columns[name])
    keys = spelled.str.to_lowercase()
    present = keys.filter(~keys.is_in(blanks))
    distinct = pl.concat([present, tidy(profile.witnesses[name]).str.to_lowercase()]).unique()
    distinct = distinct.filter(~distinct.is_in(blanks))
    real = distinct.filter(~distinct.is_in(USUAL_MARKERS))
    if not len(real) or len(present) < _NEARLY_EMPTY * len(keys):
        return Guess(None, f"nearly empty ({len(present) / len(keys):.1%} filled)" if len(real) else "empty")
    if len(distinct) == 1 and len(present) <= _TICKED * len(keys):
        return Guess(
            {"distribution": "categorical", "missing": "level"},
            f"{quoted(distinct[0])} or blank",
            Spelled(keys),
        )
    if len(distinct) == 1:
        return Guess(None, f"constant, always {quoted(distinct[0])}")
    if dtype == pl.Enum:
        return _as_declared(cast("pl.Enum", dtype).categories.to_list(), blanks, keys)
    if len(real) > 1 and real.is_in(list(FLAG_WORDS)).all() and len({FLAG_WORDS[word] for word in real}) == 2:
        return Guess({"distribution": "bernoulli"}, f"flags: {'/'.join(sorted(real)[:4])}", Spelled(keys))
    if len(real) > 1 and (numeric := _as_numbers(name, profile, keys, real, present, tuple(markers))):
        return numeric
    if separated := as_separated(spelled.filter(~keys.is_in(blanks)), blanks):
        return separated
    levels = present.n_unique()
    if levels <= min(_VARIED_SHARE * len(present), _VARIED_LEVELS):
        return _as_levels(spelled, keys, present)
    return (
        _as_text(present)
        or as_sequence(name, keys, present, labelled, profile.rows)
        or _as_levels(spelled, keys, present)
    )


def _as_declared(declared: Sequence[str], blanks: Sequence[str], keys: pl.Series) -> Guess:
    """A column whose type lists its levels."""
    levels = [level for level in declared if level.strip().lower() not in blanks]
    options: dict[str, Any] = {"distribution": "categorical"}
    if len(levels) <= _LISTED_LEVELS and not repeated(levels, False):
        options["levels"] = levels
    return Guess(options, f"{counted(len(levels), 'level')}, declared by the table", Spelled(keys))


def _as_numbers(
    name: str,
    profile: Profile,
    keys: pl.Series,
    real: pl.Series,
    present: pl.Series,
    markers: tuple[str, ...],
) -> Guess | None:
    words = real.filter(~real.str.contains(r"[0-9]|^[+-]?inf"))
    if len(words) and (len(words) > 3 or len(real) - len(words) <= FEW_LEVELS):
        return None
    if real.str.contains(r"^0[0-9]+$").any():
        return None
    markers, warning = (*markers, *words), ""
    strays = np.zeros(len(profile.sample), bool)
    while True:
        try:
            values = profile.numbers(name, markers, strays)
            break
        except UnreadableError as error:
            found, invalid = error.unreadable, profile.invalid(name, error.unreadable)
        if found.cause is Cause.DATE_ORDER:
            reason = f"dates {found.fault}; set data.date_order to use them"
            return Guess(None, reason, warning=f"left out {quoted(name)}: {invalid}")
        if found.cause is not Cause.STRAY:
            raise invalid
        strays, warning = strays | found.where, warning or str(invalid)
        if strays.sum() > max(1, _STRAY_SHARE * len(present)) or len(real) <= FEW_LEVELS:
            return None
    if (oversized := np.abs(values.numbers) > limits.NUMBER).any():
        if oversized.sum() > len(present) / 2:
            return Guess(None, f"numbers beyond ±{limits.NUMBER:g}")
        values = replace(values, numbers=np.where(oversized, np.nan, values.numbers))
        warning = warning or f"{quoted(name)} has numbers beyond ±{limits.NUMBER:g}; list them in --missing"
    if values.missing().all():
        return Guess(None, "empty")
    readable = keys.filter(~values.missing())
    chosen = as_time(name, profile.dtypes[name], values, readable) or _shaped(
        name, values, len(real), Spelled(profile.sample.columns[name])
    )
    return _with_words(name, replace(chosen, warning=warning), sorted(words))


def _with_words(name: str, chosen: Guess, words: list[str]) -> Guess:
    """The guess, with the stray words of its column as missing."""
    if not words or (chosen.options is None and not chosen.parts):
        return chosen
    listing = f"{quoted(name)} is numeric but for {listed(words)}, which the spec lists as missing"
    chosen = replace(chosen, warning=chosen.warning or listing)
    if chosen.options is None:
        return replace(chosen, table_markers=tuple(words))
    return replace(chosen, options=chosen.options | {"missing_values": words})


def _shaped(name: str, values: Measured, levels: int, text: Spelled) -> Guess:
    x = values.present()
    distinct, whole = np.unique(x), bool((x == np.floor(x)).all())
    if (
        whole
        and len(distinct) == len(x) >= FEW_LEVELS
        and (ID_NAME.search(name) or _NUMBER_NAME.search(name) or _counts_up(x))
    ):
        return Guess(None, "an id: every row has its own number")
    if whole and len(distinct) <= len(x) / 3 and (_CODE_NAME.search(name) or ID_NAME.search(name)):
        return Guess(
            {"distribution": "categorical"}, f"{counted(len(distinct), 'code')}, going by the name", text
        )
    if whole and ID_NAME.search(name) and len(x) >= ENOUGH_ROWS:
        return Guess(None, "an id, going by the name: few rows share a number")
    if whole and levels <= min(FEW_LEVELS, len(x) / 5):
        return Guess(
            {"distribution": "categorical"}, f"only {levels} whole numbers, {x.min():g} to {x.max():g}", text
        )
    return by_shape(values, f"numbers from {x.min():.6g} to {x.max():.6g}")


def _counts_up(x: Floats) -> bool:
    """Whether numbers fill most of their range, or rise in table order without fail."""
    return bool(np.ptp(x) < 1.2 * len(x) or (len(x) >= ENOUGH_ROWS and (np.diff(x) > 0).all()))


def _as_text(present: pl.Series) -> Guess | None:
    some = present.gather_every(max(1, len(present) // 2000)).str.replace_all(_SIGNS, "")
    words, letters, unspaced, emoji = (
        int(some.str.count_matches(pattern).sum()) for pattern in (r"\S+", r"\p{L}", _UNSPACED, EMOJI)
    )
    options: dict[str, Any] = {"distribution": "multinomial-text"}
    if unspaced > 0.3 * letters and letters >= 6 * len(some):
        options |= {"tokenizer": "char", "ngrams": [1, 3]}
        reason = "text in a script whose spaces do not separate words well"
    elif words >= 2.5 * len(some) and letters + 2 * emoji >= 2 * words:
        reason = f"text, about {words / len(some):,.0f} words in a row"
    elif emoji >= len(some) / 2 and present.n_unique() > FEW_LEVELS:
        reason = "short text"
    else:
        return None
    if present.str.replace_all(_SIGNS, "").str.contains(EMOJI).any():
        return Guess(options | {"emoji": True}, f"{reason}, with emoji")
    return Guess(options, reason)


def _as_levels(spelled: pl.Series, keys: pl.Series, present: pl.Series) -> Guess:
    levels = present.n_unique()
    if levels > 0.5 * len(present) and (len(present) >= ENOUGH_ROWS or levels == len(present) >= FEW_LEVELS):
        return Guess(None, f"an id or a name: {levels:,} different values in {counted(len(present), 'row')}")
    examples = commonest(spelled.filter(keys.is_in(present.unique().implode())), levels)
    return Guess({"distribution": "categorical"}, f"{counted(levels, 'level')}: {examples}", Spelled(keys))
