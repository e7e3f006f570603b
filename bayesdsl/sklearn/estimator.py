"""A scikit-learn estimator over a spec."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bayesdsl._utils.extras import require
from bayesdsl._utils.parallel import refuse_broken_fork
from bayesdsl.api import Model, compile
from bayesdsl.columns.spelling import as_text
from bayesdsl.errors import DataError, SpecError, did_you_mean, listed, quoted, warn
from bayesdsl.inspection.drift.result import Drift
from bayesdsl.io.sources import TableLike, open_table
from bayesdsl.io.table import Wanted
from bayesdsl.model.fitted import Fitted, refuse_unlike
from bayesdsl.model.training_checks import (
    absent_classes,
    allowing_ambiguities,
    false_classes,
    lost_spellings,
    refuse,
)
from bayesdsl.sklearn.incremental import first_spec, recounted, revised_spec
from bayesdsl.sklearn.matrices import (
    SparseRows,
    array_columns,
    array_frame,
    counting_every_column,
    named_table,
)
from bayesdsl.sklearn.old_pickles import recover_learned
from bayesdsl.sklearn.wrappers import decides_by_probabilities, renumbered
from bayesdsl.spec.definition import DataSettings, Spec
from bayesdsl.spec.parse import SpecLike, as_spec

if not TYPE_CHECKING:
    require("sklearn", extra="sklearn", purpose="BayesClassifier")

from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)


class _Learned(NamedTuple):
    """What the next batch must know of the earlier ones, besides the model.

    Pickles store it as a plain tuple, so the fields keep their order, and a new one goes last with a default.
    """

    # The `spec` parameter, the Spec that was read from it or inferred, and that with `options` applied.
    given: SpecLike | None
    base: Spec
    spec: Spec
    inferred: bool
    # The labels of `y` and `classes` so far, and the names that an array's columns take.
    labels: NDArray[Any]
    columns: list[str]


class _Given(NamedTuple):
    """`X`, with names for its columns. Of a `sparse` one, `frame` has little but the row numbers."""

    frame: pl.DataFrame
    columns: list[str]
    sparse: SparseRows | None = None
    # Whether it came as an array or a matrix of numbers.
    numeric: bool = False


class BayesClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Naive Bayes as a spec declares it, over tables with named columns, arrays or sparse matrices.

    `spec` is a path, a mapping or a Spec; without one, `fit` infers it. A parameter such as
    `text__smoothing` sets one option of one feature. An array's columns are named x0, x1 and so on,
    or else come in the spec's order. After fitting, `model_` is the bayesdsl Model.
    """

    # Pickles name a class by its module, and this is the public one, which will not move.
    __module__ = "bayesdsl.sklearn"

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
        return self._learn(X, y, sample_weight, None, None, more_to_come=False)

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. `classes` may name those that later batches bring, but need not."""
        earlier = self._learned if hasattr(self, "model_") else None
        return self._learn(X, y, sample_weight, classes, earlier, more_to_come=True)

    def predict(self, X: Any) -> NDArray[Any]:
        """The labels. If the spec has `abstain_below`, a row without an answer gets None."""
        model, table = self._checked(X)
        chosen = model.predict(table)
        if chosen.has_nulls() and not model.spec.abstain_below:
            raise DataError(f"no class can produce row {chosen.is_null().arg_max()}; use smoothing above 0")
        position = dict(zip(self.model_.classes, self._positions.tolist(), strict=True))
        answered = chosen.drop_nulls().replace_strict(position, return_dtype=pl.Int64)
        labels = np.asarray(self.classes_[answered.to_numpy()])
        if not chosen.has_nulls():
            return labels
        with_gaps = np.full(len(chosen), None, object)
        with_gaps[chosen.is_not_null().to_numpy()] = labels
        return with_gaps

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that get an answer, or NaN if none does."""
        predicted = self.predict(X)
        check_consistent_length(predicted, y, sample_weight)
        if not (answered := np.not_equal(predicted, np.array(None))).any():
            return math.nan
        weight = None if sample_weight is None else np.asarray(sample_weight)[answered]
        labels = predicted[answered].astype(self.classes_.dtype)
        return float(accuracy_score(np.asarray(y)[answered], labels, sample_weight=weight))

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        model, table = self._checked(X)
        return self._by_class(model.predict_proba(table), 0.0)

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        model, table = self._checked(X)
        return self._by_class(model.predict_log_proba(table), -np.inf)

    def predict_joint_log_proba(self, X: Any) -> NDArray[np.float64]:
        model, table = self._checked(X)
        return self._by_class(model.predict_joint_log_proba(table), -np.inf)

    def drift(self, X: Any) -> Drift:
        """`Model.drift`, for anything that `predict` takes."""
        model, table = self._checked(X)
        return model.drift(table)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes to pickle, which name no internal class and so open in later releases."""
        state = dict(super().__getstate__())
        if "_learned" in state:
            state["_learned"] = tuple(self._learned)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore the attributes that this release or an earlier one pickled."""
        super().__setstate__(state)
        if "model_" in state:
            self._learned = _Learned(*(state.get("_learned") or recover_learned(state)))

    def _learn(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        classes: Any,
        earlier: _Learned | None,
        *,
        more_to_come: bool,
    ) -> Self:
        refuse_broken_fork()
        declared = self._declared(earlier)
        frame, columns, sparse, numeric = self._given(X, earlier, declared)
        if declared and numeric:
            declared = counting_every_column(declared, columns)
        y = self._labels(frame, y, declared)
        labels = pl.Series(y.tolist() if y.dtype == object else y)
        weight = _weights(frame, sample_weight, declared)
        if earlier is None and sample_weight is not None and not (weight != 0).any():
            raise ValueError("sample_weight needs a weight that is not zero")
        so_far = None
        if earlier is None:
            base = declared or first_spec(frame, labels, more_to_come=more_to_come)
            if sparse and not declared:
                counts = {"distribution": "multinomial", "columns": columns}
                base = as_spec(base.to_dict() | {"features": {"counts": counts}})
        else:
            base, so_far = self._continued(earlier, declared, frame, labels)
        known = [
            y,
            *([earlier.labels] if earlier else []),
            *([] if classes is None else [np.asarray(classes)]),
        ]
        seen, spec = np.unique(np.concatenate(known)), self._with_options(base)
        numbered = renumbered(spec, seen.tolist()) if seen.dtype.kind in "iu" else None
        with allowing_ambiguities():
            model = _trained(numbered or spec, so_far, frame, sparse, labels, weight)
        _check_classes(model._fitted, seen, whole=not more_to_come, listed_all=classes is not None)
        # Tools that number the classes expect no others, but costs may choose one that has no rows.
        self._adopt(model, seen, every_class=numbered is None or spec.costs is not None)
        inferred = declared is None and (earlier is None or earlier.inferred)
        columns = earlier.columns if earlier else columns
        self._learned = _Learned(self.spec, base, spec, inferred, seen, columns)
        return self

    def _declared(self, earlier: _Learned | None) -> Spec | None:
        if earlier and isinstance(self.spec, str | os.PathLike) and self.spec == earlier.given:
            # The file may since have been edited, or left behind on another machine.
            return earlier.base
        if self.spec is None:
            return earlier.base if earlier and not earlier.inferred else None
        return as_spec(self.spec)

    def _labels(self, frame: pl.DataFrame, y: Any, declared: Spec | None) -> NDArray[Any]:
        if y is None:
            if declared is None or declared.target not in frame.columns:
                raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
            y = frame[declared.target].to_numpy()
        y = column_or_1d(y, warn=True)
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        check_consistent_length(frame, y)
        return np.asarray(y)

    def _continued(
        self, earlier: _Learned, declared: Spec | None, frame: pl.DataFrame, labels: pl.Series
    ) -> tuple[Spec, Fitted]:
        """The spec for one more batch, and the earlier rows as that spec counts them."""
        fitted = self.model_._fitted
        try:
            refuse_unlike(earlier.spec, self._with_options(declared or earlier.base))
        except SpecError as error:
            raise SpecError(*error.problems, "undo the change, or start again with fit") from None
        if declared:
            return declared, fitted
        base = revised_spec(earlier.base, fitted.summary, frame, labels)
        summary = recounted(fitted.summary, earlier.base, base, self._with_options(base))
        return base, replace(fitted, summary=summary)

    def _adopt(self, model: Model, labels: NDArray[Any], *, every_class: bool) -> None:
        """`classes_` has the labels as `y` spells them, and `_positions` the place there of each of
        the model's, or -1.
        """
        fitted = model._fitted

        def found(values: NDArray[Any]) -> NDArray[np.intp]:
            return fitted.classes.find(fitted.spec, as_text(pl.Series(values.tolist())).to_list())

        unused = sorted(set(range(len(model.classes))) - set(found(labels).tolist()))
        if unused and every_class:
            labels = np.unique(np.concatenate([labels, np.array([model.classes[at] for at in unused])]))
        code, own = found(labels), set(model.classes)
        # Where the spec joins several labels into one class, the one that the model shows stands for it.
        ranked = sorted(range(len(labels)), key=lambda at: labels[at] in own)
        place = {int(code[at]): at for at in ranked}
        self.model_, self.classes_ = model, labels
        self._positions = np.array([place.get(at, -1) for at in range(len(model.classes))])

    def _with_options(self, base: Spec) -> Spec:
        if not self.options:
            return base
        plain = base.to_dict()
        for key, value in self.options.items():
            name, _, option = key.rpartition("__")
            if name not in plain["features"]:
                hint = (
                    did_you_mean(name, plain["features"])
                    or f"its features are {listed(list(plain['features']))}"
                )
                raise SpecError(f"cannot set {quoted(key)}: the spec has no feature {quoted(name)}; {hint}")
            plain["features"][name][option] = value
        return as_spec(plain)

    def _checked(self, X: Any) -> tuple[Model, TableLike]:
        """What scores `X`, and `X` as it takes it."""
        check_is_fitted(self, "model_")
        refuse_broken_fork()
        given = self._given(X, self._learned)
        if given.sparse is None:
            return self.model_, given.frame
        spec, table = given.sparse.opened(self.model_.spec, given.frame, training=False)
        return Model(replace(self.model_._fitted, spec=spec)), table

    def _given(self, X: Any, earlier: _Learned | None, declared: Spec | None = None) -> _Given:
        reset = earlier is None
        X = X.collect() if isinstance(X, pl.LazyFrame) else X
        if (table := named_table(X, declared or (earlier.spec if earlier else None))) is not None:
            (batch,) = open_table(table, DataSettings()).batches(Wanted((), everything=True))
            frame = pl.DataFrame(batch.columns)
            # A spec finds its columns by name, so their order and any others do not matter.
            if earlier is None or earlier.inferred:
                validate_data(self, frame, reset=reset, skip_check_array=True)
            return _Given(frame, list(batch.columns))
        array = validate_data(
            self, X, reset=reset, accept_sparse="csr", dtype=None, ensure_all_finite="allow-nan"
        )
        names = earlier.columns if earlier else array_columns(array.shape[1], declared)
        if not issparse(array):
            return _Given(array_frame(array, names), names, numeric=array.dtype.kind in "biuf")
        # Training looks at these itself: labels, weights, and columns that still await a distribution.
        own = [declared.target, declared.sample_weight or ""] if declared else []
        if earlier and earlier.inferred:
            own += [name for name, feature in earlier.base.features.items() if not feature.weight]
        sparse = SparseRows.of(array, names)
        return _Given(sparse.frame(own), names, sparse, numeric=True)

    def _by_class(self, scores: pl.DataFrame, absent: float) -> NDArray[np.float64]:
        if self.model_.spec.costs is not None and decides_by_probabilities():
            raise SpecError(
                "this tool chooses among the classes by their probabilities, so the spec's 'costs' would be "
                "lost; remove 'costs', or use the estimator alone or in a VotingClassifier with voting='hard'"
            )
        result = np.full((len(scores), len(self.classes_)), absent)
        shown = self._positions >= 0
        result[:, self._positions[shown]] = scores.to_numpy()[:, shown]
        return result


def _weights(frame: pl.DataFrame, sample_weight: Any, declared: Spec | None) -> pl.Series:
    if sample_weight is None and declared and declared.sample_weight:
        wanted = Wanted((declared.sample_weight,))
        return frame.to_series(wanted.positions(frame.columns, "X")[declared.sample_weight])
    weight = np.asarray(1.0 if sample_weight is None else sample_weight)
    if not weight.ndim:
        weight = np.full(len(frame), weight)
    weight = check_array(weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weight.shape != (len(frame),):
        raise ValueError(f"sample_weight needs one number, or the shape {(len(frame),)}, not {weight.shape}")
    return pl.Series(weight)


def _check_classes(fitted: Fitted, labels: NDArray[Any], *, whole: bool, listed_all: bool) -> None:
    """Refuse what a fit would, as far as these rows can show it. Some `labels` may have no rows."""
    absent = list(absent_classes(fitted, as_text(pl.Series(labels.tolist())).to_list()))
    refuse(*(false_classes(fitted) if whole else ()), *lost_spellings(fitted))
    if whole or listed_all:
        refuse(*absent)
    for problem in absent:
        warn(f"{problem.message} so far; {problem.hint}")


def _trained(
    spec: Spec,
    so_far: Fitted | None,
    frame: pl.DataFrame,
    sparse: SparseRows | None,
    labels: pl.Series,
    weight: pl.Series,
) -> Model:
    """Train with a column for the weights, which the resulting model does not ask of later tables."""
    name = "sample_weight"
    while name in (spec.target, *frame.columns):
        name += "_"
    name = spec.sample_weight or name
    weighted = spec.model_copy(update={"sample_weight": name})
    features = [column for column in frame if column.name not in (spec.target, name)]
    labelled = pl.DataFrame([*features, labels.alias(spec.target), weight.alias(name)])
    table: TableLike = labelled
    if sparse is not None:
        weighted, table = sparse.opened(weighted, labelled, training=True)
    if so_far is None:
        model = compile(weighted).fit(table)
    else:
        model = Model(replace(so_far, spec=weighted)).update(table)
    return Model(replace(model._fitted, spec=spec))
