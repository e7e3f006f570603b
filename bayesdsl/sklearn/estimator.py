"""`BayesClassifier`, which gives a bayesdsl `Model` the interface of a scikit-learn classifier.

`fit` and `partial_fit` share one path, `_fit_batch`: it reads `X` as a table, settles the spec, trains a
`Model`, and maps the model's classes onto `classes_`.
"""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bayesdsl._utils.extras import import_extra
from bayesdsl._utils.parallel import refuse_broken_fork
from bayesdsl.api import Model, compile
from bayesdsl.columns.spelling import as_text
from bayesdsl.errors import DataError, SpecError, did_you_mean, listed, quoted, warn
from bayesdsl.inspection.drift.result import Drift
from bayesdsl.io.sources import TableLike, open_table
from bayesdsl.io.table import ColumnRequest
from bayesdsl.model.fitted import FittedModel, refuse_incompatible_specs
from bayesdsl.model.training_checks import (
    allowing_ambiguities,
    find_absent_classes,
    find_lost_case_distinctions,
    find_suspect_classes,
    raise_ambiguities,
)
from bayesdsl.sklearn.incremental import infer_initial_spec, recount_summary, revise_spec
from bayesdsl.sklearn.matrices import (
    SparseMatrixSource,
    array_to_frame,
    as_named_table,
    expand_lone_multinomial,
    name_array_columns,
)
from bayesdsl.sklearn.old_pickles import recover_learned
from bayesdsl.sklearn.wrappers import decides_by_probabilities, renumber_classes
from bayesdsl.spec.definition import DataSettings, Spec
from bayesdsl.spec.parse import SpecLike, as_spec

if not TYPE_CHECKING:
    import_extra("sklearn", extra="sklearn", purpose="BayesClassifier")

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
    """What `partial_fit` and prediction need to know about the earlier batches, besides the model.

    Pickles store it as a plain tuple, so the fields keep their order, and a new one goes last with a default.

    Attributes:
        spec_parameter: The estimator's `spec` parameter when the last batch was fitted.
        base_spec: The spec that was read from that parameter, or inferred.
        spec: `base_spec` with the estimator's `options` applied.
        inferred: Whether the spec was inferred, so that a later batch may revise it.
        labels: The sorted, distinct labels of every `y` and `classes` so far.
        columns: The names that the columns of an array take.
    """

    spec_parameter: SpecLike | None
    base_spec: Spec
    spec: Spec
    inferred: bool
    labels: NDArray[Any]
    columns: list[str]


class _Input(NamedTuple):
    """The argument `X`, with names for its columns.

    Attributes:
        frame: `X` as a frame. For a sparse `X` it has only row numbers and the few columns needed densely.
        columns: The names of all the columns of `X`.
        sparse: The matrix if `X` is sparse, and otherwise None.
        numeric: Whether `X` is an array or a sparse matrix of numbers.
    """

    frame: pl.DataFrame
    columns: list[str]
    sparse: SparseMatrixSource | None = None
    numeric: bool = False


class BayesClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier for the Naive Bayes model that a spec declares.

    It takes tables with named columns, arrays and sparse matrices. An array's columns are named x0, x1 and so
    on, unless the spec reads exactly as many columns under other names, which they then take in order.

    Args:
        spec: A path, a mapping or a `Spec`. With None, `fit` infers a spec from the data.
        options: Overrides of the features' options, as {"feature__option": value}. `set_params` adds to them,
            so a grid search can tune a parameter such as `text__smoothing`.

    Attributes:
        model_: The fitted bayesdsl `Model`.
        classes_: The sorted labels, as `y` spells them. The columns of `predict_proba` follow this order.

    Example:
        >>> import bayesdsl
        >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
        >>> X, y = {"plan": ["free", "free", "pro", "pro"]}, ["yes", "yes", "no", "no"]
        >>> classifier = bayesdsl.sklearn.BayesClassifier(spec).fit(X, y)
        >>> classifier.classes_.tolist()
        ['no', 'yes']
    """

    # Pickles name a class by its module, and this is the public one, which will not move.
    __module__ = "bayesdsl.sklearn"

    def __init__(self, spec: SpecLike | None = None, *, options: Mapping[str, Any] | None = None) -> None:
        self.spec = spec
        self.options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the estimator's parameters.

        Args:
            deep: Whether to include each option of each declared feature, named `feature__option`.

        Returns:
            The parameters' values by name.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> classifier = bayesdsl.sklearn.BayesClassifier(spec)
            >>> classifier.get_params()["plan__smoothing"]
            1.0
        """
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
        """Set parameters, which take effect at the next fit.

        Args:
            **parameters: `spec`, `options`, or one option of one feature, named `feature__option`.

        Returns:
            This estimator.

        Raises:
            ValueError: If a name is none of these. The names of features and options are checked by `fit`.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> classifier = bayesdsl.sklearn.BayesClassifier(spec)
            >>> classifier.set_params(plan__smoothing=0.5).options
            {'plan__smoothing': 0.5}
        """
        options = {key: parameters.pop(key) for key in list(parameters) if "__" in key}
        super().set_params(**parameters)
        if options:
            self.options = {**(self.options or {}), **options}
        return self

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train a new model, discarding any earlier one.

        Args:
            X: The rows, as a table with named columns, an array or a sparse matrix.
            y: The label of each row. With None, the labels are read from the spec's target column in `X`.
            sample_weight: The weight of each row, or one for all. With None, the spec's `sample_weight`
                column is used if it has one.

        Returns:
            This estimator.

        Raises:
            SpecError: If the spec or an option is invalid.
            DataError: If the rows cannot be learned from under the spec.
            ValueError: If `y` is absent, or if `X`, `y` or `sample_weight` has the wrong shape or type.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> classifier = bayesdsl.sklearn.BayesClassifier(spec)
            >>> classifier.fit({"plan": ["free", "pro"]}, ["yes", "no"]).classes_.tolist()
            ['no', 'yes']
        """
        return self._fit_batch(X, y, sample_weight, None, None, more_to_come=False)

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows to the model, or start one if the estimator is not fitted.

        Args:
            X: The rows, as a table with named columns, an array or a sparse matrix.
            y: The label of each row. With None, the labels are read from the spec's target column in `X`.
            classes: The labels that any batch may have. This is optional, since a later batch may add a
                class.
            sample_weight: The weight of each row, or one for all. With None, the spec's `sample_weight`
                column is used if it has one.

        Returns:
            This estimator.

        Raises:
            SpecError: If the spec or an option is invalid, or has changed in a way that alters what is
                counted.
            DataError: If the rows cannot be learned from under the spec.
            ValueError: If `y` is absent, or if `X`, `y` or `sample_weight` has the wrong shape or type.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> classifier = bayesdsl.sklearn.BayesClassifier(spec)
            >>> _ = classifier.partial_fit({"plan": ["free", "pro"]}, ["yes", "no"])
            >>> classifier.partial_fit({"plan": ["trial"]}, ["maybe"]).classes_.tolist()
            ['maybe', 'no', 'yes']
        """
        earlier = self._learned if hasattr(self, "model_") else None
        return self._fit_batch(X, y, sample_weight, classes, earlier, more_to_come=True)

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the label of each row.

        Args:
            X: The rows, as a table with named columns, an array or a sparse matrix.

        Returns:
            An array of shape (rows,). Under the spec's `abstain_below`, a row without an answer gets None.

        Raises:
            NotFittedError: If the estimator has not been fitted.
            DataError: If `X` lacks a column or has a value that cannot be read, or if no class can produce a
                row and the spec does not abstain.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> X, y = {"plan": ["free", "free", "pro", "pro"]}, ["yes", "yes", "no", "no"]
            >>> classifier = bayesdsl.sklearn.BayesClassifier(spec).fit(X, y)
            >>> classifier.predict({"plan": ["pro", "free"]}).tolist()
            ['no', 'yes']
        """
        model, table = self._prepare_scoring(X)
        predicted = model.predict(table)
        if predicted.has_nulls() and not model.spec.abstain_below:
            raise DataError(
                f"no class can produce row {predicted.is_null().arg_max()}; use smoothing above 0"
            )
        position = dict(zip(self.model_.classes, self._positions.tolist(), strict=True))
        answered_positions = predicted.drop_nulls().replace_strict(position, return_dtype=pl.Int64)
        labels = np.asarray(self.classes_[answered_positions.to_numpy()])
        if not predicted.has_nulls():
            return labels
        with_abstentions = np.full(len(predicted), None, object)
        with_abstentions[predicted.is_not_null().to_numpy()] = labels
        return with_abstentions

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy on the rows for which the model does not abstain.

        Args:
            X: The rows, as a table with named columns, an array or a sparse matrix.
            y: The true label of each row.
            sample_weight: The weight of each row, or None to count each once.

        Returns:
            The weighted share of those rows that are predicted correctly, or NaN if there are none.

        Raises:
            NotFittedError: If the estimator has not been fitted.
            DataError: If `X` lacks a column or has a value that cannot be read.
            ValueError: If the arguments differ in length.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> X, y = {"plan": ["free", "free", "pro", "pro"]}, ["yes", "yes", "no", "no"]
            >>> classifier = bayesdsl.sklearn.BayesClassifier(spec).fit(X, y)
            >>> classifier.score({"plan": ["pro", "free"]}, ["no", "no"])
            0.5
        """
        predicted = self.predict(X)
        check_consistent_length(predicted, y, sample_weight)
        if not (answered := np.not_equal(predicted, np.array(None))).any():
            return math.nan
        weight = None if sample_weight is None else np.asarray(sample_weight)[answered]
        labels = predicted[answered].astype(self.classes_.dtype)
        return float(accuracy_score(np.asarray(y)[answered], labels, sample_weight=weight))

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Compute the posterior probability of each class, P(class | row).

        Args:
            X: The rows, as a table with named columns, an array or a sparse matrix.

        Returns:
            An array of shape (rows, classes), in the order of `classes_`. A label that the model has no class
            for gets 0.

        Raises:
            NotFittedError: If the estimator has not been fitted.
            DataError: If `X` lacks a column or has a value that cannot be read.
            SpecError: If the spec has `costs` and a meta-estimator would decide by these scores, ignoring
                them.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> X, y = {"plan": ["free", "free", "pro", "pro"]}, ["yes", "yes", "no", "no"]
            >>> classifier = bayesdsl.sklearn.BayesClassifier(spec).fit(X, y)
            >>> classifier.predict_proba({"plan": ["pro"]}).round(2).tolist()
            [[0.75, 0.25]]
        """
        model, table = self._prepare_scoring(X)
        return self._align_with_classes(model.predict_proba(table), 0.0)

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """Compute the natural log of each class's posterior probability, log P(class | row).

        Args:
            X: The rows, as a table with named columns, an array or a sparse matrix.

        Returns:
            An array of shape (rows, classes), in the order of `classes_`. A label that the model has no class
            for gets -inf.

        Raises:
            NotFittedError: If the estimator has not been fitted.
            DataError: If `X` lacks a column or has a value that cannot be read.
            SpecError: If the spec has `costs` and a meta-estimator would decide by these scores, ignoring
                them.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> X, y = {"plan": ["free", "free", "pro", "pro"]}, ["yes", "yes", "no", "no"]
            >>> classifier = bayesdsl.sklearn.BayesClassifier(spec).fit(X, y)
            >>> classifier.predict_log_proba({"plan": ["pro"]}).round(2).tolist()
            [[-0.29, -1.39]]
        """
        model, table = self._prepare_scoring(X)
        return self._align_with_classes(model.predict_log_proba(table), -np.inf)

    def predict_joint_log_proba(self, X: Any) -> NDArray[np.float64]:
        """Compute each class's score before normalising: its log prior plus the weighted log-likelihoods.

        Args:
            X: The rows, as a table with named columns, an array or a sparse matrix.

        Returns:
            An array of shape (rows, classes), in the order of `classes_`. A label that the model has no class
            for gets -inf.

        Raises:
            NotFittedError: If the estimator has not been fitted.
            DataError: If `X` lacks a column or has a value that cannot be read.
            SpecError: If the spec has `costs` and a meta-estimator would decide by these scores, ignoring
                them.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> X, y = {"plan": ["free", "free", "pro", "pro"]}, ["yes", "yes", "no", "no"]
            >>> classifier = bayesdsl.sklearn.BayesClassifier(spec).fit(X, y)
            >>> classifier.predict_joint_log_proba({"plan": ["pro"]}).round(2).tolist()
            [[-0.98, -2.08]]
        """
        model, table = self._prepare_scoring(X)
        return self._align_with_classes(model.predict_joint_log_proba(table), -np.inf)

    def drift(self, X: Any) -> Drift:
        """Test whether new rows still look like the training rows, as `Model.drift` does.

        Args:
            X: The rows, as a table with named columns, an array or a sparse matrix.

        Returns:
            The verdict, and how much each feature has moved.

        Raises:
            NotFittedError: If the estimator has not been fitted.
            DataError: If `X` lacks a column or has a value that cannot be read.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> X, y = {"plan": ["free", "free", "pro", "pro"]}, ["yes", "yes", "no", "no"]
            >>> classifier = bayesdsl.sklearn.BayesClassifier(spec).fit(X, y)
            >>> classifier.drift({"plan": ["free", "pro"] * 50}).drifted
            False
        """
        model, table = self._prepare_scoring(X)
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

    def _fit_batch(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        classes: Any,
        earlier: _Learned | None,
        *,
        more_to_come: bool,
    ) -> Self:
        """Train on one batch, and set the fitted attributes.

        `earlier` describes the batches to add this one to, or is None to start anew. `more_to_come` says that
        later batches may follow, so the checks that need all the rows are relaxed.
        """
        refuse_broken_fork()
        declared = self._get_declared_spec(earlier)
        frame, columns, sparse, numeric = self._read_input(X, earlier, declared)
        if declared and numeric:
            declared = expand_lone_multinomial(declared, columns)
        y = self._validate_labels(frame, y, declared)
        labels = pl.Series(y.tolist() if y.dtype == object else y)
        weights = _resolve_weights(frame, sample_weight, declared)
        if earlier is None and sample_weight is not None and not (weights != 0).any():
            raise ValueError("sample_weight needs a weight that is not zero")
        earlier_fit = None
        if earlier is None:
            base_spec = declared or infer_initial_spec(frame, labels, more_to_come=more_to_come)
            if sparse and not declared:
                counts = {"distribution": "multinomial", "columns": columns}
                base_spec = as_spec(base_spec.to_dict() | {"features": {"counts": counts}})
        else:
            base_spec, earlier_fit = self._prepare_next_batch(earlier, declared, frame, labels)
        label_arrays = [
            y,
            *([earlier.labels] if earlier else []),
            *([] if classes is None else [np.asarray(classes)]),
        ]
        seen_labels, spec = np.unique(np.concatenate(label_arrays)), self._apply_options(base_spec)
        numbered_spec = (
            renumber_classes(spec, seen_labels.tolist()) if seen_labels.dtype.kind in "iu" else None
        )
        with allowing_ambiguities():
            model = _train(numbered_spec or spec, earlier_fit, frame, sparse, labels, weights)
        _check_classes(
            model._fitted, seen_labels, is_whole_table=not more_to_come, classes_listed=classes is not None
        )
        # Tools that number the classes expect no others, but costs may choose one that has no rows.
        self._set_model(
            model, seen_labels, add_unseen_classes=numbered_spec is None or spec.costs is not None
        )
        inferred = declared is None and (earlier is None or earlier.inferred)
        columns = earlier.columns if earlier else columns
        self._learned = _Learned(self.spec, base_spec, spec, inferred, seen_labels, columns)
        return self

    def _get_declared_spec(self, earlier: _Learned | None) -> Spec | None:
        """Return the spec that the user declared, or None if it is to be inferred."""
        if earlier and isinstance(self.spec, str | os.PathLike) and self.spec == earlier.spec_parameter:
            # The file may since have been edited, or left behind on another machine.
            return earlier.base_spec
        if self.spec is None:
            return earlier.base_spec if earlier and not earlier.inferred else None
        return as_spec(self.spec)

    def _validate_labels(self, frame: pl.DataFrame, y: Any, declared: Spec | None) -> NDArray[Any]:
        """Return the labels as a 1-D array, taking them from the target column if `y` is None."""
        if y is None:
            if declared is None or declared.target not in frame.columns:
                raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
            y = frame[declared.target].to_numpy()
        y = column_or_1d(y, warn=True)
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        check_consistent_length(frame, y)
        return np.asarray(y)

    def _prepare_next_batch(
        self, earlier: _Learned, declared: Spec | None, frame: pl.DataFrame, labels: pl.Series
    ) -> tuple[Spec, FittedModel]:
        """Return the base spec for one more batch, and the earlier rows' fit as that spec counts them.

        A declared spec must count as the earlier one did. An inferred spec is revised in the light of the
        batch.
        """
        fitted = self.model_._fitted
        try:
            refuse_incompatible_specs(earlier.spec, self._apply_options(declared or earlier.base_spec))
        except SpecError as error:
            raise SpecError(*error.problems, "undo the change, or start again with fit") from None
        if declared:
            return declared, fitted
        base_spec = revise_spec(earlier.base_spec, fitted.summary, frame, labels)
        summary = recount_summary(
            fitted.summary, earlier.base_spec, base_spec, self._apply_options(base_spec)
        )
        return base_spec, replace(fitted, summary=summary)

    def _set_model(self, model: Model, labels: NDArray[Any], *, add_unseen_classes: bool) -> None:
        """Set `model_`, `classes_` and `_positions`.

        `classes_` holds the `labels` as `y` spells them, and with `add_unseen_classes` also the model's
        classes that no label stands for. `_positions[i]` is the index in `classes_` of the model's class i,
        or -1 if it has none.
        """
        fitted = model._fitted

        def find_classes(values: NDArray[Any]) -> NDArray[np.intp]:
            return fitted.classes.find(fitted.spec, as_text(pl.Series(values.tolist())).to_list())

        unseen = sorted(set(range(len(model.classes))) - set(find_classes(labels).tolist()))
        if unseen and add_unseen_classes:
            labels = np.unique(np.concatenate([labels, np.array([model.classes[index] for index in unseen])]))
        class_of_label, model_labels = find_classes(labels), set(model.classes)
        # If several labels are one class, the model's own spelling sorts last and so represents the class.
        ranked = sorted(range(len(labels)), key=lambda index: labels[index] in model_labels)
        position_of_class = {int(class_of_label[index]): index for index in ranked}
        self.model_, self.classes_ = model, labels
        self._positions = np.array([position_of_class.get(index, -1) for index in range(len(model.classes))])

    def _apply_options(self, base_spec: Spec) -> Spec:
        """Return the spec with each `feature__option` of the estimator's `options` set."""
        if not self.options:
            return base_spec
        plain = base_spec.to_dict()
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

    def _prepare_scoring(self, X: Any) -> tuple[Model, TableLike]:
        """Return the model that scores `X`, adapted if `X` is sparse, and `X` as a table for it."""
        check_is_fitted(self, "model_")
        refuse_broken_fork()
        given = self._read_input(X, self._learned)
        if given.sparse is None:
            return self.model_, given.frame
        spec, table = given.sparse.open_as_table(self.model_.spec, given.frame, training=False)
        return Model(replace(self.model_._fitted, spec=spec)), table

    def _read_input(self, X: Any, earlier: _Learned | None, declared: Spec | None = None) -> _Input:
        """Validate `X` as scikit-learn does, and name its columns.

        `earlier` is None for a first batch, whose width and column names later input is checked against.
        """
        reset = earlier is None
        X = X.collect() if isinstance(X, pl.LazyFrame) else X
        if (table := as_named_table(X, declared or (earlier.spec if earlier else None))) is not None:
            (batch,) = open_table(table, DataSettings()).batches(ColumnRequest((), all_columns=True))
            frame = pl.DataFrame(batch.columns)
            # A spec finds its columns by name, so their order and any others do not matter.
            if earlier is None or earlier.inferred:
                validate_data(self, frame, reset=reset, skip_check_array=True)
            return _Input(frame, list(batch.columns))
        array = validate_data(
            self, X, reset=reset, accept_sparse="csr", dtype=None, ensure_all_finite="allow-nan"
        )
        names = earlier.columns if earlier else name_array_columns(array.shape[1], declared)
        if not issparse(array):
            return _Input(array_to_frame(array, names), names, numeric=array.dtype.kind in "biuf")
        # The estimator reads these itself: labels, weights, and columns whose distribution is undecided.
        dense_columns = [declared.target, declared.sample_weight or ""] if declared else []
        if earlier and earlier.inferred:
            dense_columns += [
                name for name, feature in earlier.base_spec.features.items() if not feature.weight
            ]
        sparse = SparseMatrixSource.from_matrix(array, names)
        return _Input(sparse.extract_frame(dense_columns), names, sparse, numeric=True)

    def _align_with_classes(self, scores: pl.DataFrame, fill_value: float) -> NDArray[np.float64]:
        """Reorder the model's scores to follow `classes_`, with `fill_value` for a label that has none."""
        if self.model_.spec.costs is not None and decides_by_probabilities():
            raise SpecError(
                "this tool chooses among the classes by their probabilities, so the spec's 'costs' would be "
                "lost; remove 'costs', or use the estimator alone or in a VotingClassifier with voting='hard'"
            )
        result = np.full((len(scores), len(self.classes_)), fill_value)
        has_position = self._positions >= 0
        result[:, self._positions[has_position]] = scores.to_numpy()[:, has_position]
        return result


def _resolve_weights(frame: pl.DataFrame, sample_weight: Any, declared: Spec | None) -> pl.Series:
    """Return each row's weight: `sample_weight` if given, or else the spec's weight column, or else 1."""
    if sample_weight is None and declared and declared.sample_weight:
        wanted = ColumnRequest((declared.sample_weight,))
        return frame.to_series(wanted.find_positions(frame.columns, "X")[declared.sample_weight])
    weights = np.asarray(1.0 if sample_weight is None else sample_weight)
    if not weights.ndim:
        weights = np.full(len(frame), weights)
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (len(frame),):
        raise ValueError(f"sample_weight needs one number, or the shape {(len(frame),)}, not {weights.shape}")
    return pl.Series(weights)


def _check_classes(
    fitted: FittedModel, labels: NDArray[Any], *, is_whole_table: bool, classes_listed: bool
) -> None:
    """Refuse the faults of labels that `Classifier.fit` would, as far as these rows can show them.

    `labels` are those known so far, and some may have no rows. If the spec names another, that is an error
    when these rows are the whole table or the caller listed the classes, and otherwise a warning.
    """
    absent = list(find_absent_classes(fitted, as_text(pl.Series(labels.tolist())).to_list()))
    raise_ambiguities(
        *(find_suspect_classes(fitted) if is_whole_table else ()), *find_lost_case_distinctions(fitted)
    )
    if is_whole_table or classes_listed:
        raise_ambiguities(*absent)
    for problem in absent:
        warn(f"{problem.message} so far; {problem.hint}")


def _train(
    spec: Spec,
    earlier_fit: FittedModel | None,
    frame: pl.DataFrame,
    sparse: SparseMatrixSource | None,
    labels: pl.Series,
    weights: pl.Series,
) -> Model:
    """Train a model on a batch, or add the batch to `earlier_fit` if there is one.

    The labels and weights become columns of the training table. The model that is returned has `spec` itself,
    so it does not ask later tables for a weight column that was added here.
    """
    weight_column = "sample_weight"
    while weight_column in (spec.target, *frame.columns):
        weight_column += "_"
    weight_column = spec.sample_weight or weight_column
    weighted_spec = spec.model_copy(update={"sample_weight": weight_column})
    features = [column for column in frame if column.name not in (spec.target, weight_column)]
    labelled = pl.DataFrame([*features, labels.alias(spec.target), weights.alias(weight_column)])
    table: TableLike = labelled
    if sparse is not None:
        weighted_spec, table = sparse.open_as_table(weighted_spec, labelled, training=True)
    if earlier_fit is None:
        model = compile(weighted_spec).fit(table)
    else:
        model = Model(replace(earlier_fit, spec=weighted_spec)).update(table)
    return Model(replace(model._fitted, spec=spec))
