"""A spec for rows that arrive in batches, of which the first may say little about a column.

A column that `init` would leave out is undecided: a categorical feature of weight 0, which is counted
and not scored. Its counts stand in for the earlier rows once a later batch shows what it is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl

from bayesdsl.columns.lists import holds_single_values
from bayesdsl.columns.spelling import as_text, blank, strings
from bayesdsl.distributions.statistics.counts import Counts
from bayesdsl.errors import DataError, collected_warnings
from bayesdsl.io.sources import open_table
from bayesdsl.model.summary import Summary
from bayesdsl.model.training import summarise
from bayesdsl.spec.definition import DataSettings, Spec, linked
from bayesdsl.spec.parse import as_spec
from bayesdsl.tuning.inference.infer_spec import infer_spec, spec_for

_UNDECIDED = {"distribution": "categorical", "weight": 0}
# A column that is still left out with more values than this is an id. The first is for rows that
# are not known to have more to follow.
_FEW_VALUES, _MANY_VALUES = 9, 1000
# The earlier rows are scaled down to about this many when a column is looked at again.
_RECALLED_ROWS = 10_000


def first_spec(frame: pl.DataFrame, labels: pl.Series, *, more_to_come: bool) -> Spec:
    """A spec for the first batch, with a feature for each column that is or may become useful."""
    target = max(frame.columns, key=len) + "_label" if "label" in frame.columns else "label"
    plain = _chosen(frame.get_columns(), labels.alias(target), frame.columns)
    chosen = _by_column(plain)
    most = _MANY_VALUES if more_to_come else _FEW_VALUES
    features: dict[str, Any] = {}
    for column in frame:
        if column.name in chosen:
            features |= chosen[column.name]
        elif holds_single_values(column.dtype) and column.n_unique() <= most:
            features[column.name] = _UNDECIDED
    if not features:
        # This raises, with the reason for each column.
        return infer_spec(pl.DataFrame([*frame, labels.alias(target)]), target)
    return as_spec(plain | {"features": features, "case_sensitive": _differ_by_case(labels)})


def revised_spec(spec: Spec, summary: Summary, frame: pl.DataFrame, labels: pl.Series) -> Spec:
    """The spec with each undecided column chosen, if the earlier rows and this batch together allow."""
    plain = spec.to_dict()
    for name in [name for name, feature in spec.features.items() if not feature.weight]:
        earlier = _earlier_rows(summary, name)
        share = earlier["weight"] / earlier["weight"].sum() * min(summary.rows.sum(), _RECALLED_ROWS)
        earlier = earlier[np.repeat(np.arange(len(earlier)), share.ceil().cast(pl.Int64).to_numpy())]
        if blank(earlier["value"]).all():
            column = pl.concat([frame[name].clear(len(earlier)), frame[name]])
        else:
            column = pl.concat([earlier["value"].alias(name), as_text(frame[name])])
        target = pl.concat([earlier["label"], as_text(labels).alias("label")]).alias(spec.target)
        chosen = _chosen([column], target, [*frame.columns, *plain["features"]])
        if chosen["features"]:
            plain["features"] = _replaced(plain["features"], name, chosen["features"])
            plain["derived"] = plain.get("derived", {}) | chosen.get("derived", {})
        elif column.n_unique() > _MANY_VALUES and len(plain["features"]) > 1:
            del plain["features"][name]
    every_label = pl.concat([strings(summary.labels), as_text(labels).alias("")])
    return as_spec(plain | {"case_sensitive": _differ_by_case(every_label)})


def recounted(summary: Summary, before: Spec, after: Spec, counting: Spec) -> Summary:
    """The Summary of the earlier rows once `before` was revised to `after`. `counting` has the options."""
    statistics = {}
    for name, feature in after.features.items():
        if feature == before.features.get(name):
            statistics[name] = summary.statistics[name]
            continue
        column = _column_of(after, name)
        label, weight = f"{column} label", f"{column} weight"
        alone = {name: counting.features[name]}
        spec = counting.model_copy(update={"target": label, "sample_weight": weight, "features": alone})
        rows = _earlier_rows(summary, column)
        earlier = {label: rows["label"], column: rows["value"], weight: rows["weight"]}
        statistics[name] = summarise(spec, open_table(pl.DataFrame(earlier), spec.data)).statistics[name]
    return replace(summary, statistics=statistics)


def _column_of(spec: Spec, feature: str) -> str:
    """The one column of the table that an inferred feature reads."""
    (wanted,) = linked(spec)[feature].inputs
    return wanted.column if wanted.derivation is None else next(wanted.derivation.sources()).column


def _by_column(plain: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The features of an inferred spec, under the column that each reads."""
    found: dict[str, dict[str, Any]] = {}
    if plain["features"]:
        spec = as_spec(plain)
        for name, options in plain["features"].items():
            found.setdefault(_column_of(spec, name), {})[name] = options
    return found


def _replaced(features: dict[str, Any], name: str, new: dict[str, Any]) -> dict[str, Any]:
    """The features with the `new` ones where `name` was."""
    result: dict[str, Any] = {}
    for own, options in features.items():
        result |= new if own == name else {own: options}
    return result


def _earlier_rows(summary: Summary, name: str) -> pl.DataFrame:
    """One weighted row for each label and value that an undecided column has had."""
    counts = cast("Counts", summary.statistics[name])
    label, value = strings(summary.labels).gather(counts.label), counts.items.gather(counts.item)
    return pl.DataFrame({"label": label, "value": value.replace("", None), "weight": counts.count})


def _chosen(columns: Sequence[pl.Series], labels: pl.Series, taken: Sequence[str]) -> dict[str, Any]:
    """Numeric columns are all kept, as scikit-learn's users expect, and as gaussians, which no row
    weight changes. pandas gives an empty column of any kind a numeric type, so that shows nothing.
    """
    numeric = {c.name: "gaussian" for c in columns if c.dtype.is_numeric() and not _is_empty(c)}
    plain: dict[str, Any] = {"target": labels.name, "features": {}}
    if others := [column for column in columns if not column.dtype.is_numeric()]:
        try:
            with collected_warnings():
                table = open_table(pl.DataFrame([*others, labels]), DataSettings())
                plain = spec_for(table, labels.name, taken, textbook=True).to_dict()
        except DataError:
            pass  # None of them is of use yet.
    return plain | {"features": numeric | plain["features"]}


def _is_empty(numbers: pl.Series) -> bool:
    return not len(numbers.drop_nulls().drop_nans())


def _differ_by_case(labels: pl.Series) -> bool:
    return labels.dtype == pl.String and labels.str.to_lowercase().n_unique() < labels.n_unique()
