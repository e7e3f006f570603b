"""Choosing a distribution for one column, with the reason."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats
from bayesdsl.errors import counted, listed, quoted
from bayesdsl.inference.profiles import Profile
from bayesdsl.inputs.levels import Spelled
from bayesdsl.inputs.measured import Measured
from bayesdsl.inputs.spelling import FLAG_WORDS, USUAL_MARKERS, repeated, tidy
from bayesdsl.inputs.unreadable import Cause, UnreadableError
from bayesdsl.inputs.values import Values

_NEARLY_EMPTY = 0.02
# One value in at most this share of the rows is a tick mark, and not a constant with gaps.
_TICKED = 0.8
_STRAY_SHARE = 0.02
_FEW_LEVELS = 10
# A longer list of levels would bury the rest of a spec.
_LISTED_LEVELS = 50
# Fewer rows than this say too little to call a column an id, or a shape skewed.
_ENOUGH_ROWS, _ENOUGH_TO_BIN = 20, 200
_ID_NAME = re.compile(r"(?i:^|[^a-z])(?i:id|uuid|key|index|idx|row|unnamed)(?i:$|[^a-z])|[a-z]I[Dd]$")
_NUMBER_NAME = re.compile(r"(?i)(^|[^a-z])(no|nr|num|number|ref|#)\.?$")
_CODE_NAME = re.compile(r"(?i)(^|[^a-z])(zip|zipcode|postcode|postal|code)($|[^a-z])")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"


@dataclass(frozen=True)
class Guess:
    """Options for a feature, or None to leave the column out, and why."""

    options: dict[str, Any] | None
    reason: str
    # The sample as the feature would read it, where that could give the label away.
    values: Values | None = None
    warning: str = ""


def guess(name: str, profile: Profile, markers: Sequence[str]) -> Guess:
    if name not in profile.sample.columns:
        return Guess(None, f"its type is {profile.dtypes[name]}")
    blanks = ["", *(marker.strip().lower() for marker in markers)]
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
    if (dtype := profile.dtypes[name]) == pl.Enum:
        return _as_declared(cast("pl.Enum", dtype).categories.to_list(), blanks, keys)
    if len(real) > 1 and real.is_in(list(FLAG_WORDS)).all() and len({FLAG_WORDS[word] for word in real}) == 2:
        return Guess({"distribution": "bernoulli"}, f"flags: {'/'.join(sorted(real)[:4])}", Spelled(keys))
    if len(real) > 1 and (numeric := _as_numbers(name, profile, real, present, tuple(markers))):
        return numeric
    return _as_words(spelled, keys, present)


def _as_declared(declared: Sequence[str], blanks: Sequence[str], keys: pl.Series) -> Guess:
    """A column whose type lists its levels."""
    levels = [level for level in declared if level.strip().lower() not in blanks]
    options: dict[str, Any] = {"distribution": "categorical"}
    if len(levels) <= _LISTED_LEVELS and not repeated(levels, False):
        options["levels"] = levels
    return Guess(options, f"{counted(len(levels), 'level')}, declared by the table", Spelled(keys))


def _as_numbers(
    name: str, profile: Profile, real: pl.Series, present: pl.Series, markers: tuple[str, ...]
) -> Guess | None:
    words = real.filter(~real.str.contains(r"[0-9]|^[+-]?inf"))
    if len(words) and (len(words) > 3 or len(real) - len(words) <= _FEW_LEVELS):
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
        if strays.sum() > max(1, _STRAY_SHARE * len(present)) or len(real) <= _FEW_LEVELS:
            return None
    shaped = _shaped(name, values, len(real), Spelled(profile.sample.columns[name]))
    if len(words) and shaped.options is not None:
        listing = (
            f"{quoted(name)} is numeric but for {listed(sorted(words))}, which the spec lists as missing"
        )
        options = shaped.options | {"missing_values": sorted(words)}
        return replace(shaped, options=options, warning=warning or listing)
    return replace(shaped, warning=warning)


def _shaped(name: str, values: Measured, levels: int, text: Spelled) -> Guess:
    x = values.numbers[~np.isnan(values.numbers)]
    if not len(x):
        return Guess(None, "empty")
    distinct, counts = np.unique(x, return_counts=True)
    whole = bool((x == np.floor(x)).all()) and not values.dates
    if (
        whole
        and len(distinct) == len(x) >= _FEW_LEVELS
        and (_ID_NAME.search(name) or _NUMBER_NAME.search(name) or _counts_up(x))
    ):
        return Guess(None, "an id: every row has its own number")
    if whole and len(distinct) <= len(x) / 3 and (_CODE_NAME.search(name) or _ID_NAME.search(name)):
        return Guess(
            {"distribution": "categorical"}, f"{counted(len(distinct), 'code')}, going by the name", text
        )
    if whole and _ID_NAME.search(name) and len(x) >= _ENOUGH_ROWS:
        return Guess(None, "an id, going by the name: few rows share a number")
    if whole and levels <= min(_FEW_LEVELS, len(x) / 5):
        return Guess(
            {"distribution": "categorical"}, f"only {levels} whole numbers, {x.min():g} to {x.max():g}", text
        )
    kind = "dates" if values.dates else f"numbers from {x.min():.6g} to {x.max():.6g}"
    if (
        x.min() < 0
        and counts[0] > 0.01 * len(x)
        and re.fullmatch(r"-(9+|[1-9]00+)", f"{x.min():g}")
        and len(distinct) > 1
        and distinct[1] > x.min() / 2
    ):
        kind += f" (if {x.min():g} means missing, list it in missing_values)"
    if len(x) >= _ENOUGH_TO_BIN and counts.max() > 0.4 * len(x):
        return Guess(
            {"distribution": "binned"}, f"{kind}, {counts.max() / len(x):.0%} of them the same", values
        )
    if len(x) >= _ENOUGH_TO_BIN and abs(skewness(x)) > 2:
        return Guess({"distribution": "binned"}, f"{kind}, with a long tail", values)
    return Guess({"distribution": "gaussian"}, kind, values)


def _counts_up(x: Floats) -> bool:
    """Whether numbers fill most of their range, or rise in table order without fail."""
    return bool(np.ptp(x) < 1.2 * len(x) or (len(x) >= _ENOUGH_ROWS and (np.diff(x) > 0).all()))


def skewness(x: Floats) -> float:
    with np.errstate(all="ignore"):
        return float(np.nan_to_num((((x - x.mean()) / x.std()) ** 3).mean()))


def _as_words(spelled: pl.Series, keys: pl.Series, present: pl.Series) -> Guess:
    levels, some = present.n_unique(), present.gather_every(max(1, len(present) // 2000))
    words = float(some.str.count_matches(r"\S+").to_numpy().mean()) if len(some) else 0
    letters, unspaced = (int(some.str.count_matches(pattern).sum()) for pattern in (r"\p{L}", _UNSPACED))
    varied = levels > 0.3 * len(present) or levels > 1000
    if varied and unspaced > 0.3 * letters and letters >= 6 * len(some):
        options = {"distribution": "multinomial-text", "tokenizer": "char", "ngrams": [1, 3]}
        return Guess(options, "text in a script whose spaces do not separate words well")
    if varied and words >= 2.5 and letters >= 2 * words * len(some):
        return Guess({"distribution": "multinomial-text"}, f"text, about {words:,.0f} words in a row")
    if levels > 0.5 * len(present) and (
        len(present) >= _ENOUGH_ROWS or levels == len(present) >= _FEW_LEVELS
    ):
        return Guess(None, f"an id or a name: {levels:,} different values in {counted(len(present), 'row')}")
    counts = spelled.filter(keys.is_in(present.unique().implode())).alias("level").value_counts()
    common = counts.sort("count", "level", descending=[True, False])["level"].head(3)
    examples = ", ".join(level if len(level) < 20 else level[:17] + "..." for level in common)
    if levels > len(common):
        examples += ", ..."
    return Guess({"distribution": "categorical"}, f"{counted(levels, 'level')}: {examples}", Spelled(keys))
