"""Inferring a spec from rows that arrive in batches, of which the first may say little about a column.

A column that `infer_spec` would leave out is kept as undecided: a categorical feature of weight 0, which is
counted but not scored. When a later batch arrives, the column's earlier rows are rebuilt from those counts,
and its distribution is inferred again from the old and new rows together.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl

from bayesdsl.columns.lists import holds_single_values
from bayesdsl.columns.spelling import as_text, find_blank_cells, to_string_series
from bayesdsl.distributions.statistics.counts import Counts
from bayesdsl.errors import DataError, collect_warnings
from bayesdsl.io.sources import open_table
from bayesdsl.model.summary import Summary
from bayesdsl.model.training import summarise
from bayesdsl.spec.definition import DataSettings, Spec, link_features
from bayesdsl.spec.parse import as_spec
from bayesdsl.tuning.inference.infer_spec import infer_spec, infer_spec_from_table

_UNDECIDED_FEATURE = {"distribution": "categorical", "weight": 0}
# An undecided column with more distinct values than this is taken for an id, and dropped.
_MAX_LEVELS_IN_FIT = 9
_MAX_LEVELS_IN_PARTIAL_FIT = 1000
# The earlier rows are scaled down to about this many when a column's distribution is inferred again.
_MAX_REBUILT_ROWS = 10_000


def infer_initial_spec(frame: pl.DataFrame, labels: pl.Series, *, more_to_come: bool) -> Spec:
    """Infer a spec from the first batch, with a feature for each column that is or may become useful."""
    target = max(frame.columns, key=len) + "_label" if "label" in frame.columns else "label"
    plain = _infer_features(frame.get_columns(), labels.alias(target), frame.columns)
    features_by_column = _group_features_by_column(plain)
    max_levels = _MAX_LEVELS_IN_PARTIAL_FIT if more_to_come else _MAX_LEVELS_IN_FIT
    features: dict[str, Any] = {}
    for column in frame:
        if column.name in features_by_column:
            features |= features_by_column[column.name]
        elif holds_single_values(column.dtype) and column.n_unique() <= max_levels:
            features[column.name] = _UNDECIDED_FEATURE
    if not features:
        # This raises, with the reason for each column.
        return infer_spec(pl.DataFrame([*frame, labels.alias(target)]), target)
    return as_spec(plain | {"features": features, "case_sensitive": _differ_by_case(labels)})


def revise_spec(spec: Spec, summary: Summary, frame: pl.DataFrame, labels: pl.Series) -> Spec:
    """Return the spec with a distribution for each undecided column that the rows so far can settle.

    `summary` holds the counts of the earlier rows, and `frame` and `labels` are the new batch. An undecided
    column that now has too many distinct values is dropped.
    """
    plain = spec.to_dict()
    for name in [name for name, feature in spec.features.items() if not feature.weight]:
        earlier = _rebuild_earlier_rows(summary, name)
        repeats = earlier["weight"] / earlier["weight"].sum() * min(summary.rows.sum(), _MAX_REBUILT_ROWS)
        earlier = earlier[np.repeat(np.arange(len(earlier)), repeats.ceil().cast(pl.Int64).to_numpy())]
        if find_blank_cells(earlier["value"]).all():
            column = pl.concat([frame[name].clear(len(earlier)), frame[name]])
        else:
            column = pl.concat([earlier["value"].alias(name), as_text(frame[name])])
        target = pl.concat([earlier["label"], as_text(labels).alias("label")]).alias(spec.target)
        inferred = _infer_features([column], target, [*frame.columns, *plain["features"]])
        if inferred["features"]:
            plain["features"] = _replace_feature(plain["features"], name, inferred["features"])
            plain["derived"] = plain.get("derived", {}) | inferred.get("derived", {})
        elif column.n_unique() > _MAX_LEVELS_IN_PARTIAL_FIT and len(plain["features"]) > 1:
            del plain["features"][name]
    all_labels = pl.concat([to_string_series(summary.labels), as_text(labels).alias("")])
    return as_spec(plain | {"case_sensitive": _differ_by_case(all_labels)})


def recount_summary(summary: Summary, before: Spec, after: Spec, with_options: Spec) -> Summary:
    """Return the summary of the earlier rows as they would have been counted under the revised spec.

    `before` and `after` are the spec before and after `revise_spec`, and `with_options` is `after` with the
    estimator's options applied. Each feature that changed is counted again from its column's rebuilt rows.
    """
    statistics = {}
    for name, feature in after.features.items():
        if feature == before.features.get(name):
            statistics[name] = summary.statistics[name]
            continue
        column = _find_source_column(after, name)
        label_column, weight_column = f"{column} label", f"{column} weight"
        one_feature = {name: with_options.features[name]}
        spec = with_options.model_copy(
            update={"target": label_column, "sample_weight": weight_column, "features": one_feature}
        )
        rows = _rebuild_earlier_rows(summary, column)
        earlier = {label_column: rows["label"], column: rows["value"], weight_column: rows["weight"]}
        statistics[name] = summarise(spec, open_table(pl.DataFrame(earlier), spec.data)).statistics[name]
    return replace(summary, statistics=statistics)


def _find_source_column(spec: Spec, feature: str) -> str:
    """Return the one column of the table that an inferred feature reads, perhaps through a derived one."""
    (wanted,) = link_features(spec)[feature].inputs
    return wanted.column if wanted.derivation is None else next(wanted.derivation.sources()).column


def _group_features_by_column(plain: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Group the features of an inferred spec, given as plain data, as {column: {feature: options}}."""
    by_column: dict[str, dict[str, Any]] = {}
    if plain["features"]:
        spec = as_spec(plain)
        for name, options in plain["features"].items():
            by_column.setdefault(_find_source_column(spec, name), {})[name] = options
    return by_column


def _replace_feature(features: dict[str, Any], name: str, replacements: dict[str, Any]) -> dict[str, Any]:
    """Return the features with the `replacements` in the position of the feature `name`."""
    result: dict[str, Any] = {}
    for existing, options in features.items():
        result |= replacements if existing == name else {existing: options}
    return result


def _rebuild_earlier_rows(summary: Summary, name: str) -> pl.DataFrame:
    """Rebuild an undecided column's earlier rows from its counts: one for each label and value, weighted."""
    counts = cast("Counts", summary.statistics[name])
    label, value = to_string_series(summary.labels).gather(counts.label), counts.items.gather(counts.item)
    return pl.DataFrame({"label": label, "value": value.replace("", None), "weight": counts.count})


def _infer_features(
    columns: Sequence[pl.Series], labels: pl.Series, taken_names: Sequence[str]
) -> dict[str, Any]:
    """Infer a spec for these columns, as plain data whose `features` may be empty.

    Every numeric column is kept, as scikit-learn's users expect, and is gaussian, a choice that does not
    depend on the row weights. An empty one is left out, because pandas gives a numeric type to an empty
    column of any kind. Derived columns avoid the `taken_names`.
    """
    numeric = {
        column.name: "gaussian" for column in columns if column.dtype.is_numeric() and not _is_empty(column)
    }
    plain: dict[str, Any] = {"target": labels.name, "features": {}}
    if others := [column for column in columns if not column.dtype.is_numeric()]:
        try:
            with collect_warnings():
                table = open_table(pl.DataFrame([*others, labels]), DataSettings())
                plain = infer_spec_from_table(table, labels.name, taken_names, textbook=True).to_dict()
        except DataError:
            pass  # None of them is of use yet.
    return plain | {"features": numeric | plain["features"]}


def _is_empty(numbers: pl.Series) -> bool:
    """Tell whether a numeric column has only nulls and NaNs."""
    return not len(numbers.drop_nulls().drop_nans())


def _differ_by_case(labels: pl.Series) -> bool:
    """Tell whether any two labels differ only in letter case."""
    return labels.dtype == pl.String and labels.str.to_lowercase().n_unique() < labels.n_unique()
