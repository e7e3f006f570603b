"""The top-level keys `edges` and `offsets`, which keep long lists of numbers out of the features' way.

`edges` has a list for each column, and `offsets` a mapping for each feature. Both are only another place to
write a feature's option: parsing moves them into the features, and writing moves the long ones out again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

SECTIONS = ("edges", "offsets")
# More edges or offsets than this are written apart from their feature.
_SHORT = 6
_WAYS_TO_CUT = ("edges", "bins", "penalty")


def move_into_features(
    features: Mapping[str, Any], section: str, entries: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the features with a section's entries as their options, and the entry that each one took.

    A binned feature takes the edges of its column unless it says how to cut. Its own offsets also stand.
    """
    filled, taken = dict(features), {}
    for name, given in features.items():
        options = {"distribution": given} if isinstance(given, str) else given
        if not isinstance(options, Mapping):
            continue
        if section == "offsets":
            entry, takes = name, "offsets" not in options
        else:
            is_binned = str(options.get("distribution")).strip().lower() == "binned"
            entry = name if options.get("column") is None else str(options["column"])
            takes = is_binned and not any(option in options for option in _WAYS_TO_CUT)
        if takes and entry in entries:
            filled[name], taken[name] = {**options, section: entries[entry]}, entry
    return filled, taken


def move_out_of_features(plain: Mapping[str, Any]) -> dict[str, Any]:
    """Return a spec's plain data with its long edges and offsets in sections at the end."""
    features = {name: dict(options) for name, options in plain["features"].items()}
    binned: dict[str, list[dict[str, Any]]] = defaultdict(list)
    edges, offsets = {}, {}
    for name, options in features.items():
        if options["distribution"] == "binned":
            binned[options.get("column", name)].append(options)
        if len(options.get("offsets") or ()) > _SHORT:
            offsets[name] = options.pop("offsets")
    for column, readers in binned.items():
        first = readers[0].get("edges") or ()
        shared = all(options.get("edges") == first for options in readers)
        # A feature that spells out another way to cut, to overrule a default, would not take them back.
        if shared and len(first) > _SHORT and not any("bins" in o or "penalty" in o for o in readers):
            edges[column] = first
            for options in readers:
                del options["edges"]
    sections = {key: section for key, section in zip(SECTIONS, (edges, offsets), strict=True) if section}
    return {**plain, "features": features, **sections}
