"""A scikit-learn estimator over a spec."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bayesdsl.compiler import compile
from bayesdsl.errors import BayesDSLWarning, DataError, SpecError, did_you_mean, listed, quoted
from bayesdsl.extras import require
from bayesdsl.inference.infer import infer_spec
from bayesdsl.inputs.spelling import as_text
from bayesdsl.model import Model
from bayesdsl.spec.model import Spec
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.spec.settings import DataSettings
from bayesdsl.tables.batch import Wanted
from bayesdsl.tables.sources import open_table

if not TYPE_CHECKING:
    require("sklearn", extra="sklearn", purpose="BayesClassifier")

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

__all__ = ["BayesClassifier"]


class BayesClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Naive Bayes as a spec declares it, over pandas or Polars frames, or over arrays.

    `spec` is a path, a mapping or a Spec; without one, `fit` infers it. A parameter such as
    `text__smoothing` sets one option of one feature. An array's columns are named x0, x1 and so on.
    After fitting, `model_` is the bayesdsl Model.
    """

    def __init__(self, spec: SpecLike | None = None, *, options: Mapping[str, Any] | None = None) -> None:
        self.spec = spec
        self.options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        parameters: dict[str, Any] = super().get_params(deep=False)
        if deep and isinstance(self.options, Mapping | None):
            try:
                features = {} if self.spec is None else as_spec(self.spec).features
            except SpecError:
                features = {}  # `fit` reports it.
            parameters |= {
                f"{name}__{key}": value for name, feature in features.items() for key, value in feature
            }
            parameters |= self.options or {}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        options = {key: parameters.pop(key) for key in list(parameters) if "__" in key}
        super().set_params(**parameters)
        if options:
            self.options = {**(self.options or {}), **options}
        return self

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train from nothing. Without `y`, the labels are in the spec's target column of `X`."""
        return self._learn(X, y, sample_weight, None, first=True)

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. `classes` may name those that later batches bring, but need not."""
        return self._learn(X, y, sample_weight, classes, first=not hasattr(self, "model_"))

    def predict(self, X: Any) -> NDArray[Any]:
        frame = self._checked(X)
        chosen = self.model_.predict(frame)
        if chosen.has_nulls():
            raise DataError(f"no class can produce row {chosen.is_null().arg_max()}; use smoothing above 0")
        position = dict(zip(self.model_.classes, self._positions.tolist(), strict=True))
        return np.asarray(self.classes_[chosen.replace_strict(position, return_dtype=pl.Int64).to_numpy()])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        frame = self._checked(X)
        return self._by_class(self.model_.predict_proba(frame), 0.0)

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        frame = self._checked(X)
        return self._by_class(self.model_.predict_log_proba(frame), -np.inf)

    def predict_joint_log_proba(self, X: Any) -> NDArray[np.float64]:
        frame = self._checked(X)
        return self._by_class(self.model_.predict_joint_log_proba(frame), -np.inf)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _learn(self, X: Any, y: Any, sample_weight: Any, classes: Any, *, first: bool) -> Self:
        frame = self._frame(X, reset=first)
        declared = None if self.spec is None else as_spec(self.spec)
        if y is None and (declared is None or declared.target not in frame.columns):
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        y = column_or_1d(frame[declared.target].to_numpy() if y is None and declared else y, warn=True)
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        check_consistent_length(frame, y)
        weight: Any = np.ones(len(y))
        if sample_weight is not None:
            weight = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
            if weight.shape != y.shape or not weight.any():
                raise ValueError(f"sample_weight needs the shape {y.shape} and a weight that is not zero")
        elif declared and declared.sample_weight:
            wanted = Wanted((declared.sample_weight,))
            weight = frame.to_series(wanted.positions(frame.columns, "X")[declared.sample_weight])
        labels = pl.Series(y.tolist() if y.dtype == object else y)
        spec = self._spec(declared, frame, labels) if first else self.model_.spec
        added = [labels.alias(spec.target), pl.Series(weight).alias(str(spec.sample_weight))]
        table = pl.DataFrame([*(c for c in frame if c.name not in (spec.target, spec.sample_weight)), *added])
        model = compile(spec).fit(table) if first else self.model_.update(table)
        known = [y, *([] if first else [self.classes_]), *([] if classes is None else [np.asarray(classes)])]
        self._adopt(model, np.unique(np.concatenate(known)))
        return self

    def _adopt(self, model: Model, labels: NDArray[Any]) -> None:
        """`classes_` has the labels as `y` spells them, and `_positions` the place there of each of
        the model's.
        """
        fitted = model._fitted

        def found(values: NDArray[Any]) -> NDArray[np.intp]:
            return fitted.classes.find(fitted.spec, as_text(pl.Series(values.tolist())).to_list())

        if unused := sorted(set(range(len(model.classes))) - set(found(labels).tolist())):
            labels = np.unique(np.concatenate([labels, np.array([model.classes[at] for at in unused])]))
        code, own = found(labels), set(model.classes)
        # Where the spec joins several labels into one class, the one that the model shows stands for it.
        ranked = sorted(range(len(labels)), key=lambda at: labels[at] in own)
        place = {int(code[at]): at for at in ranked}
        self.model_, self.classes_ = model, labels
        self._positions = np.array([place[at] for at in range(len(model.classes))])

    def _spec(self, declared: Spec | None, frame: pl.DataFrame, labels: pl.Series) -> Spec:
        spare = max(frame.columns, key=len) + "_"
        plain = declared.to_dict() if declared else _inferred(frame, labels, spare + "label")
        plain.setdefault(
            "sample_weight", "sample_weight" if "sample_weight" not in frame.columns else spare + "weight"
        )
        for key, value in (self.options or {}).items():
            name, _, option = key.rpartition("__")
            if name not in plain["features"]:
                hint = (
                    did_you_mean(name, plain["features"])
                    or f"its features are {listed(list(plain['features']))}"
                )
                raise SpecError(f"cannot set {quoted(key)}: the spec has no feature {quoted(name)}; {hint}")
            plain["features"][name][option] = value
        return as_spec(plain)

    def _checked(self, X: Any) -> pl.DataFrame:
        check_is_fitted(self, "model_")
        return self._frame(X, reset=False)

    def _frame(self, X: Any, *, reset: bool) -> pl.DataFrame:
        X = X.collect() if isinstance(X, pl.LazyFrame) else X
        named = hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns)
        if named and len(X.columns):
            # A spec finds its columns by name, so their order and any others do not matter.
            if reset or self.spec is None:
                validate_data(self, X, reset=reset, skip_check_array=True)
            (batch,) = open_table(X, DataSettings()).batches(Wanted((), everything=True))
            return pl.DataFrame(batch.columns)
        array = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite="allow-nan")
        names = getattr(self, "feature_names_in_", [f"x{at}" for at in range(array.shape[1])])
        return pl.DataFrame([_column(name, values) for name, values in zip(names, array.T, strict=True)])

    def _by_class(self, scores: pl.DataFrame, absent: float) -> NDArray[np.float64]:
        result = np.full((len(scores), len(self.classes_)), absent)
        result[:, self._positions] = scores.to_numpy()
        return result


def _column(name: str, values: NDArray[Any]) -> pl.Series:
    if values.dtype != object:
        return pl.Series(name, values)
    return pl.Series(
        name, [None if value is None or value != value else str(value) for value in values], pl.String
    )


def _inferred(frame: pl.DataFrame, labels: pl.Series, target: str) -> dict[str, Any]:
    """Numeric columns are all kept, as scikit-learn's users expect, and as gaussians, which no row
    weight changes.
    """
    target = target if "label" in frame.columns else "label"
    features: dict[str, Any] = {c.name: {"distribution": "gaussian"} for c in frame if c.dtype.is_numeric()}
    plain: dict[str, Any] = {"target": target, "features": {}}
    if others := [column for column in frame if column.name not in features]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", BayesDSLWarning)
                plain = infer_spec(pl.DataFrame([*others, labels.alias(target)]), target).to_dict()
        except DataError:
            if not features:
                raise
    features |= plain["features"]
    return plain | {
        "features": {name: features[name] for name in frame.columns if name in features},
        "case_sensitive": labels.dtype == pl.String
        and labels.str.to_lowercase().n_unique() < labels.n_unique(),
    }
