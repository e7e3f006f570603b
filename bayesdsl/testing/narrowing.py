"""The part of a large spec or a long cell on which the laws can be solved exactly in little time."""

from __future__ import annotations

from random import Random
from typing import Any

import polars as pl

from bayesdsl import limits
from bayesdsl.errors import listed, warn
from bayesdsl.spec.model import Spec, inputs_of, with_parents
from bayesdsl.spec.parse import as_spec


def with_few_features(spec: Spec, seed: int) -> Spec:
    if len(spec.features) <= limits.LAW_FEATURES:
        return spec
    warn(
        f"the laws are tried on {limits.LAW_FEATURES} of the {len(spec.features):,} features; "
        "another seed chooses others"
    )
    chosen = Random(seed).sample(list(spec.features), limits.LAW_FEATURES)
    features = with_parents(spec, chosen)
    return spec.model_copy(update={"features": features, "expectations": ()})


def with_short_lists(spec: Spec) -> Spec:
    """The spec with defaults in place of its long lists."""
    plain: dict[str, Any] = spec.to_dict()
    dropped = []
    if max(len(_declared(spec)), len(spec.costs or ())) > limits.LAW_CLASSES:
        dropped += [key for key in ("classes", "prior", "costs", "aliases") if plain.pop(key, None)]
    for name, feature in spec.features.items():
        options = feature.model_dump(mode="json")
        if len(feature.column_names()) > limits.LAW_FEATURES:
            options["columns"] = plain["features"][name]["columns"] = options["columns"][
                : limits.LAW_FEATURES
            ]
            dropped.append(f"most of {name}.columns")
        if long := [
            key for key, own in options.items() if isinstance(own, list) and len(own) > limits.LAW_LIST
        ]:
            if "edges" in long:
                # A feature with parents, or one that is a parent, must keep some.
                options["edges"], long = options["edges"][: limits.LAW_LIST], [*set(long) - {"edges"}]
                dropped.append(f"{name}.edges")
            plain["features"][name] = {key: own for key, own in options.items() if key not in long}
            dropped += [f"{name}.{key}" for key in long]
    if not dropped:
        return spec
    warn(f"the laws are tried without {listed(dropped)}, as the spec lists too many classes or values")
    return as_spec(plain | {"expectations": []})


def with_short_cells(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    """Text and lists are cut, unless it must match a declared value."""
    free = {wanted.column for wanted in inputs_of(spec) if not wanted.accepts.declared}
    if not _declared(spec):
        free.add(spec.target)
    return pl.DataFrame([_cut(cells) if cells.name in free else cells for cells in rows])


def _cut(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.List:
        return cells.alias("").list.head(limits.LAW_LIST).alias(cells.name)
    if cells.dtype != pl.String:
        return cells
    text = cells.alias("")
    short = text.str.strip_chars_start().str.head(limits.LAW_CHARACTERS)
    return short.zip_with(text.str.len_chars() > limits.LAW_CHARACTERS, text).alias(cells.name)


def _declared(spec: Spec) -> list[str]:
    return list(spec.classes or (spec.prior if isinstance(spec.prior, dict) else ()))
