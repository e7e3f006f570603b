"""The public `Model` and `Classifier`, which join the packages below them into one interface."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, Any, overload

import polars as pl

from bayesdsl._utils.atomic import PathLike
from bayesdsl._utils.parallel import refuse_broken_fork
from bayesdsl.errors import SpecError
from bayesdsl.export.sql import to_sql
from bayesdsl.inspection.drift.result import Drift, drift
from bayesdsl.inspection.explanation import explanation
from bayesdsl.inspection.importance import indicators, ranking
from bayesdsl.inspection.overview import headline, notebook_html
from bayesdsl.inspection.parameters import parameters, priors
from bayesdsl.inspection.scorecard import Scale, scorecard
from bayesdsl.io.sources import TableLike, as_files, open_table
from bayesdsl.io.writing import is_piped, refuse_losing_table, refuse_overwriting, write_csv, write_table
from bayesdsl.model import _unpickled, storage
from bayesdsl.model.cluster import Cluster, summarise_on, write_each
from bayesdsl.model.fitted import (
    Fitted,
    combined,
    continuing,
    refuse_compact,
    refuse_recounting,
    refuse_unlike,
    refuse_unspelled,
    updated,
)
from bayesdsl.model.fitting import fit_model
from bayesdsl.model.lineage import Lineage, refuse_relatives
from bayesdsl.model.plan import Label, Output
from bayesdsl.model.predictions import Appended, ranked
from bayesdsl.model.records import Prediction, RecordScorer
from bayesdsl.model.scoring import open_for_scoring, predictions, score_frame, score_table
from bayesdsl.model.training import validate_table
from bayesdsl.model.training_checks import review_training
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.parse import SpecLike, as_spec


class Model:
    """A trained Naive Bayes model. It never changes: `update` and `merge` return new ones.

    Get one from `compile(spec).fit(table)` or `load_model(path)`. Results come in input order,
    one row for each input row.
    """

    def __init__(self, fitted: Fitted | bytes, lineage: Lineage | None = None) -> None:
        self._state = fitted
        self._lineage = lineage or Lineage()

    @property
    def _fitted(self) -> Fitted:
        refuse_broken_fork()
        if isinstance(self._state, bytes):
            self._state = storage.from_bytes(self._state, "the pickled model")
        return self._state

    @property
    def spec(self) -> Spec:
        """The spec that the model was trained under."""
        return self._fitted.spec

    @property
    def classes(self) -> list[Label]:
        """The sorted labels, in the target's own type."""
        return list(self._fitted.classes.labels)

    @property
    def batches(self) -> pl.DataFrame:
        """The `name`, labelled `rows`, `weight` and `fingerprint` of each table that was counted.

        A frame has no name and no fingerprint.
        """
        schema = {"name": pl.String, "rows": pl.Int64, "weight": pl.Float64, "fingerprint": pl.String}
        return pl.DataFrame([*map(tuple, self._fitted.summary.batches)], schema, orient="row")

    def predict(self, table: TableLike) -> pl.Series:
        """Each row's most probable class or, with `costs`, the one of least expected cost.

        It is null where that class has a probability below the spec's `abstain_below`.
        """
        opened = open_for_scoring(self._fitted, table)
        return pl.concat([*score_table(self._fitted, opened, lambda s: predictions(self._fitted, s.scores))])

    def predict_proba(self, table: TableLike) -> pl.DataFrame:
        """P(class | row), in a column for each class named `str(label)`."""
        return self._scores(table, "posterior")

    def predict_log_proba(self, table: TableLike) -> pl.DataFrame:
        """ln P(class | row), which stays finite where the probability itself rounds to 0."""
        return self._scores(table, "log_posterior")

    def predict_joint_log_proba(self, table: TableLike) -> pl.DataFrame:
        """ln P(class) + Σ weight × ln P(value | class), before normalising."""
        return self._scores(table, "joint")

    def predict_record(self, record: Mapping[str, Any]) -> Prediction:
        """The `prediction` and the `probabilities` by class of one record, far sooner than from a table.

        Every column that the model reads must be a key. None is a missing value.
        """
        refuse_broken_fork()
        return self._record_scorer.predict(record)

    @cached_property
    def _record_scorer(self) -> RecordScorer:
        return RecordScorer(self._fitted)

    def _scores(self, table: TableLike, output: Output) -> pl.DataFrame:
        names, opened = list(map(str, self._fitted.classes.labels)), open_for_scoring(self._fitted, table)
        return pl.concat([*score_table(self._fitted, opened, lambda s: score_frame(s.scores, names), output)])

    @overload
    def annotate(  # type: ignore[overload-overlap]
        self, frame: pl.LazyFrame, *, prefix: str = ..., reasons: int = ..., reasons_for: Label | None = ...
    ) -> pl.LazyFrame: ...
    @overload
    def annotate(
        self, frame: TableLike, *, prefix: str = ..., reasons: int = ..., reasons_for: Label | None = ...
    ) -> pl.DataFrame: ...
    def annotate(
        self, frame: TableLike, *, prefix: str = "", reasons: int = 0, reasons_for: Label | None = None
    ) -> pl.DataFrame | pl.LazyFrame:
        """The frame with `prediction`, `p_<class>` and the top `reasons` appended; lazy if it was lazy.

        `prefix` goes before the name of every new column. Reasons favour each row's chosen class, or
        the class `reasons_for`.
        """
        appended = Appended(self._fitted, prefix, reasons, reasons_for)
        if isinstance(frame, pl.LazyFrame):
            return appended.lazy(frame)
        if isinstance(frame, pl.DataFrame):
            return appended.eager(frame)
        return pl.concat([*appended.frames(frame, everything=True)], how="diagonal_relaxed")

    def write_predictions(
        self,
        table: TableLike,
        output: PathLike | IO[bytes],
        *,
        keep: Sequence[str] = (),
        prefix: str = "",
        reasons: int = 0,
        reasons_for: Label | None = None,
        rank: Label | None = None,
        top: int | None = None,
        escape_formulas: bool = True,
        cluster: Cluster = None,
    ) -> None:
        """Stream the `keep` columns and those of `annotate` to a file, or as CSV to a binary stream.

        With `rank`, the `top` rows that are likeliest to be that class come out, the likeliest first,
        and reasons favour that class. On a `cluster`, `output` is a folder, which gets one file for
        each input file.
        """
        keep = [keep] if isinstance(keep, str) else keep
        if rank is None and top is not None:
            raise SpecError("say which class to take the top rows of, with rank or --rank")
        if cluster is not None:
            if rank is not None:
                raise SpecError("a ranked list is one file, so it is made without a cluster")
            if not isinstance(output, str | os.PathLike):
                raise SpecError("on a cluster the output must be a folder")
            options: dict[str, Any] = {
                "keep": keep,
                "prefix": prefix,
                "reasons": reasons,
                "reasons_for": reasons_for,
                "escape_formulas": escape_formulas,
            }
            write_each(cluster, self._fitted, partial(self.write_predictions, **options), table, output)
            return
        if reasons and reasons_for is None:
            reasons_for = rank
        appended = Appended(self._fitted, prefix, reasons, reasons_for)
        frames = appended.frames(table, keep) if rank is None else ranked(appended, table, keep, rank, top)
        if not isinstance(output, str | os.PathLike):
            write_csv(frames, output, escape_formulas=escape_formulas)
            return
        if files := as_files(table):
            refuse_overwriting(output, files.paths)
        if files is None or is_piped(files.paths):
            needed = [source.column for source in self._fitted.plan.sources]
            refuse_losing_table(output, piped=files is not None, needed=needed, keep=keep)
        write_table(frames, output, escape_formulas=escape_formulas)

    def explain(self, table: TableLike, *, words: bool = False) -> pl.DataFrame:
        """Each term's `contribution` by `row`, `feature`, `value` and `class`, with the value's `status`.

        For a row and class the contributions add up to the joint log-probability. The prior is the
        feature "(prior)". With `words`, a text gives a term for each of its tokens.
        """
        return explanation(self._fitted, table, words)

    def parameters(self, feature: str | None = None) -> pl.DataFrame:
        """What was learned about a feature or, without one, each class's count and prior."""
        return priors(self._fitted) if feature is None else parameters(self._fitted, feature)

    def importance(self, feature: str | None = None, *, top: int = 10) -> pl.DataFrame:
        """The features, ranked by the bits that each alone gives about the class, and their `share`.

        Given a feature, its `top` most informative levels or words for each class.
        """
        return ranking(self._fitted) if feature is None else indicators(self._fitted, feature, top)

    def scorecard(
        self, cls: Label, base_points: float = 600, base_odds: float = 50, points_to_double: float = 20
    ) -> pl.DataFrame:
        """The `points` of each `level` of each `feature`, with counts and weights of evidence.

        A score is `base_points` plus a row's points. It rises with the odds of `cls`, which are
        `base_odds` to 1 at `base_points` and double with every `points_to_double`.
        """
        return scorecard(self._fitted, cls, Scale(base_points, base_odds, points_to_double))

    def drift(self, table: TableLike) -> Drift:
        """Whether the table's rows, which need no labels, still look like those of training."""
        return drift(self._fitted, table)

    def update(
        self, table: TableLike, *, spec: SpecLike | None = None, cluster: Cluster = None, again: bool = False
    ) -> Model:
        """The model that one fit on the earlier rows and these would give.

        A `spec` must count as the model's own does. Its other options and its `data` take over.
        A file that was already counted is refused, unless it is to count `again`.
        """
        refuse_compact(self._fitted, "be updated")
        if spec is None:
            chosen, settings = self.spec, self.spec.data.portable()
        else:
            chosen = as_spec(spec)
            settings = chosen.data
            refuse_unlike(self.spec, chosen)
        more = summarise_on(
            cluster, continuing(self._fitted, chosen), table, settings, self._fitted.summary.formats
        )
        if not again:
            refuse_recounting([self._fitted.summary, more])
        fitted = updated(self._fitted, chosen, more)
        review_training(fitted, more.unlabelled)
        return Model(fitted, self._lineage)

    def merge(self, other: Model, *others: Model, again: bool = False) -> Model:
        """The model that one fit on all these models' rows would give, under this one's spec.

        Models that share rows are refused, unless those rows are to count `again`.
        """
        models = (self, other, *others)
        if not all(isinstance(model, Model) for model in models):
            raise SpecError("merge takes Models; open a stored one with load_model first")
        fitted, lineages = combined([model._fitted for model in models]), [model._lineage for model in models]
        if not again:
            refuse_recounting([model._fitted.summary for model in models])
            refuse_relatives(lineages)
        review_training(fitted, 0)
        return Model(fitted, Lineage.joined(lineages))

    def save(self, path: PathLike, *, compact: bool = False) -> None:
        """Store the model atomically. A compact file drops pruned words, and cannot be updated or merged.

        A file that another run has changed since this model came from it is not replaced.
        """
        self._lineage.store(storage.to_bytes(self._fitted.compacted() if compact else self._fitted), path)

    def to_sql(
        self,
        dialect: str,
        table: str,
        *,
        schema: str | None = None,
        prefix: str = "",
    ) -> str:
        """One SELECT that gives the table's columns and those that `annotate` appends.

        `dialect` is "duckdb", "postgres" or "sqlite".
        """
        refuse_unspelled(self._fitted)
        return to_sql(self._fitted, dialect, table, schema, prefix)

    def __repr__(self) -> str:
        return f"<Model for {headline(self._fitted)}>"

    def _repr_html_(self) -> str:
        return notebook_html(self._fitted)

    def __reduce__(self) -> tuple[Callable[[bytes], object], tuple[Any, ...]]:
        # A pickle holds the model file, and so outlives this release's classes and Polars' hashes.
        return _unpickled, (storage.to_bytes(self._fitted),)

    @classmethod
    def _from_pickle(cls, stored: bytes) -> Model:
        # It is read on first use, because a pool waits for ever for a task that fails while being unpickled.
        return cls(stored, Lineage.opened(stored))


def load_model(path: PathLike) -> Model:
    """Open a model that `Model.save` or `bayesdsl fit` stored."""
    refuse_broken_fork()
    stored = storage.read_file(path)
    return Model(storage.from_bytes(stored, str(path)), Lineage.opened(stored, path))


@dataclass(frozen=True)
class Classifier:
    """A validated spec that has seen no data."""

    spec: Spec

    def fit(self, table: TableLike, *, cluster: Cluster = None) -> Model:
        """Train in one pass. `cluster` is a Dask Client, a scheduler's address, or "local"."""
        return Model(fit_model(self.spec, table, cluster))


def compile(spec: SpecLike) -> Classifier:
    """Validate a spec, given as a path, a mapping or a Spec.

    >>> model = compile({"target": "y", "features": {"c": "categorical"}}).fit(
    ...     {"c": ["a", "a", "b"], "y": ["A", "A", "B"]}
    ... )
    >>> model.predict({"c": ["a", "b"]}).to_list()
    ['A', 'B']
    """
    return Classifier(as_spec(spec))


def validate(spec: SpecLike, table: TableLike | None = None) -> Spec:
    """Check a spec and, if given, a table against it. Every fault is reported in one error."""
    checked = as_spec(spec)
    if table is not None:
        validate_table(checked, open_table(table, checked.data))
    return checked
