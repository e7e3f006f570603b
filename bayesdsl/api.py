"""The public `Model` and `Classifier`, which join the packages below them into one interface.

`compile` checks a spec and gives a `Classifier`, whose `fit` gives a `Model`. A model predicts, explains
itself, learns and forgets rows, and is stored with `Model.save` and opened with `load_model`.

Only what predicting a table needs is imported at the top. Each other method imports its own package, so that
a short run does not wait for code that it never calls.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, TYPE_CHECKING, Any, overload

import polars as pl

from bayesdsl._utils.atomic import PathLike
from bayesdsl._utils.parallel import refuse_broken_fork
from bayesdsl.errors import SpecError
from bayesdsl.io.sources import Database, Related, TableLike, open_table, split_related
from bayesdsl.io.writing import refuse_replacing_other_data, refuse_replacing_sources, write_csv, write_table
from bayesdsl.model import _unpickled, storage
from bayesdsl.model.fitted import (
    FittedModel,
    change_spec,
    merge_models,
    prepare_update_spec,
    refuse_compact,
    refuse_counted_copies,
    refuse_incompatible_specs,
    refuse_recounting,
    refuse_scored_hashes,
)
from bayesdsl.model.lineage import Lineage, refuse_shared_roots
from bayesdsl.model.plan import Label, Output
from bayesdsl.model.predictions import PredictionColumns, rank_rows, write_to_table
from bayesdsl.model.scoring import open_for_scoring, predict_labels, score_table, tabulate_scores
from bayesdsl.model.training import validate_table
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.parse import SpecLike, as_spec

if TYPE_CHECKING:
    from bayesdsl.inspection.drift.result import Drift
    from bayesdsl.model.cluster import Cluster
    from bayesdsl.model.evidence import View
    from bayesdsl.model.records import Prediction, RecordScorer
    from bayesdsl.model.scorecard import Points


def compile(spec: SpecLike) -> Classifier:
    """Validate a spec, and return a classifier that is ready to fit.

    Args:
        spec: The path of a YAML file, a mapping, or a `Spec`.

    Returns:
        A `Classifier`, whose `fit` trains a model.

    Raises:
        SpecError: If the spec cannot be read or is invalid. The error lists every problem.

    Example:
        >>> import bayesdsl
        >>> classifier = bayesdsl.compile({"target": "churned", "features": {"plan": "categorical"}})
        >>> model = classifier.fit({"plan": ["free", "free", "paid"], "churned": ["yes", "yes", "no"]})
        >>> model.predict({"plan": ["free", "paid"]}).to_list()
        ['yes', 'no']
    """
    return Classifier(as_spec(spec))


def validate(spec: SpecLike, table: TableLike | None = None) -> Spec:
    """Check a spec and, if a table is given, that training on it would succeed.

    Args:
        spec: The path of a YAML file, a mapping, or a `Spec`.
        table: Training rows with their labels, or None to check only the spec.

    Returns:
        The validated spec.

    Raises:
        SpecError: If the spec is invalid. The error lists every problem.
        DataError: If the table does not fit the spec. The error lists every fault that was found.

    Example:
        >>> import bayesdsl
        >>> spec = {"target": "churned", "features": {"fee": "gaussian"}}
        >>> bayesdsl.validate(spec, {"fee": [10, 12, 30, 34], "churned": [0, 0, 1, 1]}).target
        'churned'
    """
    checked = as_spec(spec)
    if table is not None:
        validate_table(checked, open_table(table, checked.data))
    return checked


def load_model(path: PathLike) -> Model:
    """Open a model that `Model.save` or `bayesdsl fit` stored. The file holds only data, and no code.

    Args:
        path: The model file, from this release or an earlier one.

    Returns:
        The model.

    Raises:
        ModelFileError: If the file cannot be read, is not a model, is damaged, has a newer format, or uses a
            distribution that is not installed.

    Example:
        >>> import bayesdsl
        >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
        >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
        >>> model = bayesdsl.compile(spec).fit(rows)
        >>> model.save("monthly.bayes")
        >>> bayesdsl.load_model("monthly.bayes").predict({"plan": ["free"]}).to_list()
        ['yes']
    """
    refuse_broken_fork()
    stored = storage.read_file(path)
    return Model(storage.from_bytes(stored, str(path)), Lineage.from_stored(stored, path))


@dataclass(frozen=True)
class Classifier:
    """A validated spec that has seen no data. Get one from `compile`, and fit it to any number of tables.

    Attributes:
        spec: The validated spec.
    """

    spec: Spec

    def fit(self, table: TableLike, *, cluster: Cluster = None) -> Model:
        """Train a model, in one pass over the table.

        Rows without a label are left out, with a warning.

        Args:
            table: The training rows with their labels, as a frame, a mapping of columns, a list of records,
                or files.
            cluster: A Dask Client, a scheduler's address or "local", to count each file on a worker. The
                table must then be files that every worker can see.

        Returns:
            The trained model.

        Raises:
            DataError: If the table cannot be read, lacks a column, has an invalid value or no labelled rows,
                or has a class that looks unintended, such as a row of totals.

        Example:
            >>> import bayesdsl
            >>> classifier = bayesdsl.compile({"target": "churned", "features": {"fee": "gaussian"}})
            >>> model = classifier.fit({"fee": [10, 12, 30, 34], "churned": ["no", "no", "yes", "yes"]})
            >>> model.predict({"fee": [11, 31]}).to_list()
            ['no', 'yes']
        """
        from bayesdsl.model.fitting import fit_model

        return Model(fit_model(self.spec, table, cluster))


class Model:
    """A trained Naive Bayes model.

    Get one from `compile(spec).fit(table)` or `load_model(path)`. A model never changes, so threads may share
    it: `update`, `forget`, `with_spec` and `merge` return new ones. Predictions come in input order, one row
    for each input row.

    Attributes:
        spec: The spec that the model was trained under.
        classes: The sorted labels, in the target's own type.
        batches: A frame that lists the tables that were counted.

    Example:
        >>> import bayesdsl
        >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
        >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
        >>> model = bayesdsl.compile(spec).fit(rows)
        >>> model.classes
        ['no', 'yes']
    """

    def __init__(self, fitted: FittedModel | bytes, lineage: Lineage | None = None) -> None:
        self._state = fitted
        self._lineage = lineage or Lineage()

    @property
    def _fitted(self) -> FittedModel:
        """The model's state. An unpickled model holds the bytes of its file until this first reads them."""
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

        A table that was given in memory has no name and no fingerprint.
        """
        schema = {"name": pl.String, "rows": pl.Int64, "weight": pl.Float64, "fingerprint": pl.String}
        tables = self._fitted.summary.counted_tables
        return pl.DataFrame({name: [getattr(table, name) for table in tables] for name in schema}, schema)

    def predict(self, table: TableLike) -> pl.Series:
        """Predict the class of each row.

        This is the most probable class or, if the spec has `costs`, the one of least expected cost.

        Args:
            table: The rows, as a frame, a mapping of columns, a list of records, or files. It needs every
                column that the model reads, and no target.

        Returns:
            A Series named "prediction", of labels in the target's own type. It is null where the chosen class
            has a probability below the spec's `abstain_below`, and where no class can produce the row.

        Raises:
            DataError: If the table cannot be read, lacks a column that the model reads, or has an invalid
                value.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> model.predict({"plan": ["paid", "free"]}).to_list()
            ['no', 'yes']
        """
        opened = open_for_scoring(self._fitted, table)
        batches = score_table(
            self._fitted,
            opened,
            lambda scored: predict_labels(self._fitted, scored.scores),
            shows_cells=False,
        )
        return pl.concat([*batches])

    def predict_proba(self, table: TableLike) -> pl.DataFrame:
        """Compute the posterior probability P(class | row) of every class for each row.

        Args:
            table: The rows, as a frame, a mapping of columns, a list of records, or files. It needs every
                column that the model reads, and no target.

        Returns:
            A frame with a column for each class, named `str(label)`, in the order of `classes`. Each row adds
            up to 1, or is null if no class can produce it.

        Raises:
            DataError: If the table cannot be read, lacks a column that the model reads, or has an invalid
                value.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> model.predict_proba({"plan": ["free", "paid"]})["yes"].round(2).to_list()
            [0.75, 0.25]
        """
        return self._tabulate_scores(table, "posterior")

    def predict_log_proba(self, table: TableLike) -> pl.DataFrame:
        """Compute ln P(class | row), which stays finite where the probability itself would round to 0.

        Args:
            table: The rows, as a frame, a mapping of columns, a list of records, or files. It needs every
                column that the model reads, and no target.

        Returns:
            A frame of natural logarithms, with a column for each class, named `str(label)`. A row is null if
            no class can produce it.

        Raises:
            DataError: If the table cannot be read, lacks a column that the model reads, or has an invalid
                value.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> model.predict_log_proba({"plan": ["free", "paid"]})["yes"].round(2).to_list()
            [-0.29, -1.39]
        """
        return self._tabulate_scores(table, "log_posterior")

    def predict_joint_log_proba(self, table: TableLike) -> pl.DataFrame:
        """Compute the score of every class for each row, before it is normalised.

        The score is ln P(class) + Σ weight × ln P(value | class), summed over the features, plus any
        `offsets` that the spec gives them. Each weight is divided by the spec's `temperature`.

        Args:
            table: The rows, as a frame, a mapping of columns, a list of records, or files. It needs every
                column that the model reads, and no target.

        Returns:
            A frame with a column for each class, named `str(label)`. A score is -inf where that class cannot
            produce the row.

        Raises:
            DataError: If the table cannot be read, lacks a column that the model reads, or has an invalid
                value.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> model.predict_joint_log_proba({"plan": ["free"]})["yes"].round(2).to_list()  # ln(0.5 × 0.75)
            [-0.98]
        """
        return self._tabulate_scores(table, "joint")

    def predict_record(
        self,
        record: Mapping[str, Any],
        *,
        reasons: int = 0,
        reasons_for: Label | None = None,
        by: View = "column",
        points: Label | Points | None = None,
    ) -> Prediction:
        """Predict the class of one record, which is far quicker than scoring a table of one row.

        Args:
            record: A mapping from column names to values. Every column that the model reads must be a key,
                and None is a missing value.
            reasons: How many reasons to give, from 0 to 100. They are those that `annotate` gives, and take
                as long as for a table of one row.
            reasons_for: The class that the reasons should favour, instead of the chosen class.
            by: "column" makes each reason one column, with its share of every feature that reads it. "term"
                makes it one feature.
            points: A class, or `Points` with a scale, whose scorecard to add up. This too takes as long as
                for a table of one row.

        Returns:
            A `Prediction`, with the `prediction`, the `probabilities` by class, any `points`, and the
            `reasons`, each of which is a pair of its words and its evidence in log-odds.

        Raises:
            DataError: If the record is not a mapping, lacks a key, or has an invalid value.
            SpecError: If `reasons` is out of range, `reasons_for` is not a class, or it or `by` is given
                without `reasons`, or if `points` is given and the model has no scorecard.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> result = model.predict_record({"plan": "free"})
            >>> result.prediction, round(result.probabilities["yes"], 2)
            ('yes', 0.75)
            >>> model.predict_record({"plan": "free"}, reasons=1).reasons
            (('plan = free', 1.09...),)
        """
        refuse_broken_fork()
        is_plain = not reasons and reasons_for is None and by == "column"
        if is_plain and points is None:
            return self._record_scorer.predict(record)
        from bayesdsl.model.reasons import ReasonFinder
        from bayesdsl.model.scorecard import as_points

        finder = None if is_plain else ReasonFinder(self._fitted, reasons, reasons_for, by)
        return self._record_scorer.predict(record, finder, None if points is None else as_points(points))

    @cached_property
    def _record_scorer(self) -> RecordScorer:
        from bayesdsl.model.records import RecordScorer

        return RecordScorer(self._fitted)

    def _tabulate_scores(self, table: TableLike, output: Output) -> pl.DataFrame:
        """Return one kind of score for every row of a table, with a column for each class."""
        names, opened = list(map(str, self._fitted.classes.labels)), open_for_scoring(self._fitted, table)
        batches = score_table(
            self._fitted,
            opened,
            lambda scored: tabulate_scores(scored.scores, names),
            output,
            shows_cells=False,
        )
        return pl.concat([*batches])

    @overload
    def annotate(  # type: ignore[overload-overlap]
        self,
        frame: pl.LazyFrame,
        *,
        prefix: str = ...,
        reasons: int = ...,
        reasons_for: Label | None = ...,
        by: View = ...,
        points: Label | Points | None = ...,
    ) -> pl.LazyFrame: ...
    @overload
    def annotate(  # type: ignore[overload-overlap]
        self,
        frame: Related,
        *,
        prefix: str = ...,
        reasons: int = ...,
        reasons_for: Label | None = ...,
        by: View = ...,
        points: Label | Points | None = ...,
    ) -> pl.DataFrame | pl.LazyFrame: ...
    @overload
    def annotate(
        self,
        frame: TableLike,
        *,
        prefix: str = ...,
        reasons: int = ...,
        reasons_for: Label | None = ...,
        by: View = ...,
        points: Label | Points | None = ...,
    ) -> pl.DataFrame: ...
    def annotate(
        self,
        frame: TableLike,
        *,
        prefix: str = "",
        reasons: int = 0,
        reasons_for: Label | None = None,
        by: View = "column",
        points: Label | Points | None = None,
    ) -> pl.DataFrame | pl.LazyFrame:
        """Append the prediction, the class probabilities and, if asked, points and reasons to a table.

        Args:
            frame: The rows, as a Polars DataFrame or LazyFrame, or any other table.
            prefix: Text to put before the name of every new column.
            reasons: How many reasons to give for each row, from 0 to 100. A reason is a value or a word that
                favours the row's class over the likeliest other class. The strongest comes first.
            reasons_for: The class that the reasons should favour, instead of each row's chosen class.
            by: "column" makes each reason one column, with its share of every feature that reads it. "term"
                makes it one feature.
            points: A class, or `Points` with a scale, whose scorecard to add up in a column `points`.

        Returns:
            The table's own columns, then `prediction`, `p_<class>` for each class, any `points`, and
            `reason_<n>` and `evidence_<n>` for each reason. Evidence is in log-odds, and both are null where
            a row has no more reasons. The result is a LazyFrame if `frame`, or the main table of a `Related`,
            was one, and otherwise a DataFrame.

        Raises:
            DataError: If the table cannot be scored, or already has a column with one of the new names.
            SpecError: If `reasons` is out of range, `reasons_for` is not a class, or it or `by` is given
                without `reasons`, or if `points` is given and the model has no scorecard.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> scored = model.annotate({"id": [7], "plan": ["free"]}, reasons=1)
            >>> scored.columns
            ['id', 'plan', 'prediction', 'p_no', 'p_yes', 'reason_1', 'evidence_1']
            >>> scored.select("id", "prediction").row(0)
            (7, 'yes')
        """
        appended = PredictionColumns.from_options(self._fitted, prefix, reasons, reasons_for, by, points)
        main, related = split_related(frame)
        if isinstance(main, pl.LazyFrame):
            return appended.append_to_lazy_frame(main, related)
        if isinstance(frame, pl.DataFrame):
            return appended.append_to_frame(frame)
        return pl.concat([*appended.iter_frames(frame, everything=True)], how="diagonal_relaxed")

    def write_predictions(
        self,
        table: TableLike,
        output: PathLike | IO[bytes] | Database,
        *,
        into: str | None = None,
        keep: Sequence[str] = (),
        prefix: str = "",
        reasons: int = 0,
        reasons_for: Label | None = None,
        by: View = "column",
        points: Label | Points | None = None,
        rank: Label | None = None,
        top: int | None = None,
        escape_formulas: bool = True,
        cluster: Cluster = None,
    ) -> None:
        """Score a table batch by batch and write the results, as `bayesdsl predict` does.

        The output has the `keep` columns, followed by those that `annotate` appends.

        Args:
            table: The rows, as a frame, a mapping of columns, a list of records, or files. It needs every
                column that the model reads, and no target.
            output: A path, whose suffix chooses the format, or a binary stream, which gets CSV. On a cluster
                it is a folder, which gets one file for each input file. With `into` it is an SQLite or DuckDB
                file, or a `postgresql://` address. A `Database` with a table stands for both.
            into: The table of that database to write, in one transaction. It must be new, or hold earlier
                predictions.
            keep: The columns of the table to copy to the output, such as an id.
            prefix: Text to put before the name of every new column.
            reasons: How many reasons to give for each row, from 0 to 100.
            reasons_for: The class that the reasons should favour. By default it is the class `rank` if that
                is given, and otherwise each row's chosen class.
            by: "column" makes each reason one column, with its share of every feature that reads it. "term"
                makes it one feature.
            points: A class, or `Points` with a scale, whose scorecard to add up in a column `points`.
            rank: A class by which to sort the rows, with the likeliest to be that class first.
            top: With `rank`, how many rows to write. By default all are written.
            escape_formulas: Whether, in CSV and TSV, to put ' before text that a spreadsheet would run as a
                formula. Turn it off if a program will read the file.
            cluster: A Dask Client, a scheduler's address or "local", to score each file on a worker.

        Raises:
            DataError: If the table cannot be scored, or the output cannot be written or would replace the
                input.
            SpecError: If an option is invalid, such as `top` without `rank`, or `rank` on a cluster, or if
                `points` is given and the model has no scorecard.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> customers = {"id": [7, 8], "plan": ["paid", "free"]}
            >>> model.write_predictions(customers, "at_risk.csv", keep=["id"], rank="yes", top=1)
            >>> from pathlib import Path
            >>> print(Path("at_risk.csv").read_text())
            id,prediction,p_no,p_yes
            8,yes,0.2...,0.7...
        """
        keep = [keep] if isinstance(keep, str) else keep
        if rank is None and top is not None:
            raise SpecError("say which class to take the top rows of, with rank or --rank")
        if isinstance(output, Database):
            if output.query is not None or (into is None) == (output.table is None):
                raise SpecError(
                    "name the table for the predictions once, with the Database's table or with into"
                )
            into = output.table if into is None else into
            output = output._location
        if into is not None and (cluster is not None or not isinstance(output, str | os.PathLike)):
            raise SpecError("to write into a table, give a database as the output, and no cluster")
        if cluster is not None:
            from bayesdsl.model.cluster import write_on_cluster
            from bayesdsl.model.scorecard import build_scorecard_if_asked

            if rank is not None:
                raise SpecError("a ranked list is one file, so it is made without a cluster")
            if not isinstance(output, str | os.PathLike):
                raise SpecError("on a cluster the output must be a folder")
            options: dict[str, Any] = {
                "keep": keep,
                "prefix": prefix,
                "reasons": reasons,
                "reasons_for": reasons_for,
                "by": by,
                "points": points,
                "escape_formulas": escape_formulas,
            }
            # A model without a card is refused here, and not by every worker.
            build_scorecard_if_asked(self._fitted, points)
            write_on_cluster(cluster, self._fitted, partial(self.write_predictions, **options), table, output)
            return
        if reasons and reasons_for is None:
            reasons_for = rank
        appended = PredictionColumns.from_options(self._fitted, prefix, reasons, reasons_for, by, points)

        def score(data: TableLike) -> Iterator[pl.DataFrame]:
            return (
                appended.iter_frames(data, keep)
                if rank is None
                else rank_rows(appended, data, keep, rank, top)
            )

        if not isinstance(output, str | os.PathLike):
            write_csv(score(table), output, escape_formulas=escape_formulas)
        elif into is not None:
            write_to_table(appended, score, table, keep, os.fspath(output), into)
        else:
            frames, columns = score(table), [source.column for source in self._fitted.plan.sources]
            refuse_replacing_sources(output, table, columns, self._fitted.relations, keep)
            counted = self._fitted.summary.counted_tables
            refuse_replacing_other_data(output, {t.fingerprint: t.name for t in counted if t.fingerprint})
            write_table(frames, output, escape_formulas=escape_formulas)

    def explain(self, table: TableLike, *, by: View = "term", words: bool = False) -> pl.DataFrame:
        """Split each row's score for each class into the contributions of the prior and the features.

        For one row and class, the contributions add up to the result of `predict_joint_log_proba`. This is
        the model's arithmetic, so it has every column under its own name, whatever the spec's `columns` say.

        Args:
            table: The rows, as a frame, a mapping of columns, a list of records, or files. It needs every
                column that the model reads, and no target.
            by: "term" gives each feature's part. "column" shares each feature among the columns that it
                reads, by Shapley values, and counts the offsets with the prior.
            words: Whether to give each token of a text, and each element of a list, a line of its own. By
                column, character n-grams are added up into words.

        Returns:
            A frame with a line for each input `row`, `feature` and `class`. It has the feature's `value`, the
            value's `status`, such as seen, unseen or missing, and the `contribution`. The prior is listed as
            the feature "(prior)". By column, `column` takes the place of `feature`, and there is no `status`.

        Raises:
            SpecError: If `by` is neither "term" nor "column".
            DataError: If the table cannot be scored, or the result would have too many lines.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> terms = model.explain({"plan": ["free"]})
            >>> for term in terms.iter_rows(named=True):
            ...     print(term["feature"], term["class"], round(term["contribution"], 2))
            (prior) no -0.69
            (prior) yes -0.69
            plan no -1.39
            plan yes -0.29
        """
        from bayesdsl.inspection.explanation import tabulate_column_contributions, tabulate_contributions
        from bayesdsl.model.evidence import is_by_column

        if not is_by_column(by):
            return tabulate_contributions(self._fitted, table, words)
        return tabulate_column_contributions(self._fitted, table, words)

    def counterfactual(
        self,
        record: Mapping[str, Any],
        to: Label,
        *,
        change: str | Sequence[str] | None = None,
        max_changes: int = 3,
    ) -> dict[str, Any] | None:
        """Find the smallest change of a record with which the model predicts a class.

        The change has the fewest columns and, among those, the smallest sum of moves in shares of the
        training rows. Columns take only known levels and numbers in their training range, and derived columns
        follow them. The changed record is predicted as `predict` does it, with any costs and abstention.

        Args:
            record: A mapping from column names to values, as for `predict_record`.
            to: The class that should be predicted.
            change: The columns that may change. By default they are those that the spec's `columns` call
                `changeable`, except any with `reason: false`.
            max_changes: How many of them may change together.

        Returns:
            The new value of each column that changes, in the record's own types. The result is `{}` if the
            class is predicted already, and None if it is certain that no such change exists.

        Raises:
            DataError: If the record is not a mapping, lacks a key, or has an invalid value.
            SpecError: If `to` is not a class, no column may change, one of them cannot (text, lists, arrays,
                derived and related columns), or the search cannot reach a certain answer.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical", "calls": "gaussian"}}
            >>> rows = {
            ...     "plan": ["free", "free", "paid", "paid", "paid", "free"],
            ...     "calls": [9, 7, 6, 1, 2, 4],
            ...     "churned": ["yes", "yes", "yes", "no", "no", "no"],
            ... }
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> model.counterfactual({"plan": "free", "calls": 8}, "no", change=["plan", "calls"])
            {'calls': 4}
            >>> model.counterfactual({"plan": "free", "calls": 8}, "no", change=["plan"]) is None
            True
        """
        from bayesdsl.verify.counterfactuals import CounterfactualFinder

        finder = CounterfactualFinder(self._fitted, to, change, max_changes)
        self._record_scorer.predict(record)
        changes = finder.find_for_record(record).changes
        return None if changes is None else {each.column: each.new for each in changes}

    def effects(self, column: str | tuple[str, str], table: TableLike | None = None) -> pl.DataFrame:
        """Say what the whole model does with each step or level of a column, or what two add together.

        The effect of a value on a class is the score with the column set to it, less the score with the
        column unknown, less the mean of that over the other classes. With two classes it is log-odds.

        Args:
            column: A column that the model reads, or a pair of them.
            table: The rows over which to take the mean. Without one, the model's own counts stand for them.

        Returns:
            A line for each step and `class`, with the step's `level`, a number `at` inside it, its `count`
            and the mean `effect`. The last step is a missing value. With a table, `low` and `high` are the
            10th and 90th percentiles of the effect over its rows, and `count` counts them. A pair has
            `other_level` and `other_at` instead of the percentiles, and its `effect` is what goes beyond the
            separate effects.

        Raises:
            SpecError: If the model does not read the column, or reads it as text or lists.
            DataError: If the table cannot be scored, or needs too many scores.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> effects = bayesdsl.compile(spec).fit(rows).effects("plan")
            >>> [(e["level"], round(e["effect"], 2)) for e in effects.to_dicts() if e["class"] == "yes"]
            [('free', 1.1), ('paid', -1.1), ('(missing)', 0.0)]
        """
        from bayesdsl.inspection.effects import tabulate_effects, tabulate_pair_effects

        if isinstance(column, tuple | list):
            return tabulate_pair_effects(self._fitted, column, table)
        return tabulate_effects(self._fitted, column, table)

    def plot(
        self,
        column: str | tuple[str, str] | None = None,
        table: TableLike | None = None,
        *,
        cls: Label | None = None,
    ) -> Any:
        """Draw the importance of the columns, the effect of one column, or what a pair adds.

        The numbers are those of `importance(by="column")` and `effects`.

        Args:
            column: A column that the model reads, a pair of them for a heat map, or None for importance. A
                column of text or lists shows its most telling words.
            table: Rows for the histogram, and for the band that shows how much other columns change the
                effect. A long table is sampled. Without one, the model's own counts are used, and no band.
            cls: The class whose log-odds are drawn. By default it is the rarer of two. Of more classes, a
                column shows the largest, and a pair the one of those that it moves most.

        Returns:
            An Altair chart, which a notebook displays and whose `save` writes a file.

        Raises:
            MissingExtraError: If the `report` extra is not installed.
            SpecError: If the model has no such column or class, or gets a table or class but no column.
            DataError: If the table cannot be scored, or the columns have too many levels.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> chart = bayesdsl.compile(spec).fit(rows).plot("plan")
            >>> [(bar["level"], round(bar["effect"], 2)) for bar in chart.data["values"]]
            [('free', 1.1), ('paid', -1.1), ('(missing)', 0.0)]
        """
        from bayesdsl.inspection.plots.plot import plot_model

        return plot_model(self._fitted, column, table, cls)

    def plot_explanation(
        self, record: Mapping[str, Any], *, cls: Label | None = None, by: View = "column", top: int = 12
    ) -> Any:
        """Draw why the model predicts what it does for one record, as `bayesdsl explain` prints it.

        The bars add up to the log-odds of one class against the likeliest other class.

        Args:
            record: A mapping from column names to values, as for `predict_record`.
            cls: The class to draw the evidence for, instead of the one that the model chooses.
            by: "column" gives a bar to each column, and "term" to each feature. A text has one for each word.
            top: How many of the strongest get a bar of their own. The others share one.

        Returns:
            An Altair chart, which a notebook displays and whose `save` writes a file.

        Raises:
            MissingExtraError: If the `report` extra is not installed.
            SpecError: If the model has no such class, or `by` or `top` is invalid.
            DataError: If the record is not a mapping, lacks a key, or has an invalid value.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> chart = bayesdsl.compile(spec).fit(rows).plot_explanation({"plan": "free"})
            >>> [(bar["evidence"], round(bar["log_odds"], 2)) for bar in chart.data["values"]]
            [('plan = free', 1.1), ('base rate (the prior)', 0.0)]
        """
        from bayesdsl.inspection.plots.plot import plot_explanation

        return plot_explanation(self._fitted, record, cls, by, top)

    def parameters(self, feature: str | None = None) -> pl.DataFrame:
        """Show what the model learned about one feature, or about the classes.

        Args:
            feature: The name of a feature, or None for the classes.

        Returns:
            Without a feature, a frame of each `class`, its `count` and its `prior`. With one, a frame whose
            columns depend on the distribution, such as `class`, `level`, `count` and `probability` for a
            categorical feature, or `class`, `count`, `mean` and `variance` for a gaussian one.

        Raises:
            SpecError: If the model has no such feature.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> model.parameters().rows()
            [('no', 2.0, 0.5), ('yes', 2.0, 0.5)]
            >>> model.parameters("plan").columns
            ['class', 'level', 'count', 'probability']
        """
        from bayesdsl.inspection.parameters import tabulate_parameters, tabulate_priors

        return (
            tabulate_priors(self._fitted) if feature is None else tabulate_parameters(self._fitted, feature)
        )

    def importance(self, feature: str | None = None, *, by: View = "term", top: int = 10) -> pl.DataFrame:
        """Rank the features by how much each says about the class, or rank the values of one feature.

        Args:
            feature: The name of a feature that has levels or words, or None to rank the features.
            by: "column" ranks the columns instead, each with its part of every feature that reads it.
            top: With a feature, the most levels or words to give for each class.

        Returns:
            Without a feature, a frame of each `feature`, its `importance`, `distribution`, `weight` and
            `share` of the total importance, the most important first. Importance is the bits of information
            that the feature alone gives about the class. With a feature, a frame of the values that most
            favour each class over the others, with the columns `class`, `value`, `count` and `ratio`. By
            column, a frame of each `column`, its `importance` and its `share`, where importance is the mean
            absolute Shapley value, centred over the classes.

        Raises:
            SpecError: If the model has no such feature, or the feature has no levels or words.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> model.importance().select("feature", "share").rows()
            [('plan', 1.0)]
            >>> model.importance("plan", top=1).select("class", "value").rows()
            [('no', 'paid'), ('yes', 'free')]
        """
        from bayesdsl.inspection.importance import rank_columns, rank_features, rank_indicators
        from bayesdsl.model.evidence import is_by_column

        if is_by_column(by):
            if feature is not None:
                raise SpecError(f"by='column' ranks all the columns; for one, call effects({feature!r})")
            return rank_columns(self._fitted)
        return rank_features(self._fitted) if feature is None else rank_indicators(self._fitted, feature, top)

    def scorecard(
        self,
        cls: Label,
        base_points: float = 600,
        base_odds: float = 50,
        points_to_double: float = 20,
        *,
        whole: bool = False,
    ) -> pl.DataFrame:
        """Express the model as a table of points that add up to a score for one class.

        A row's score is `base_points` plus the points of its level of each feature. The score rises with the
        odds of `cls` against the other classes.

        Args:
            cls: The class whose odds the score measures.
            base_points: The score at which the odds are `base_odds` to 1.
            base_odds: The odds of `cls` at a score of `base_points`.
            points_to_double: The number of points that doubles the odds.
            whole: Whether to round each line to a whole number. The score is then the sum of those.

        Returns:
            A frame with a line for the base points, and then the `points` of each `level` or bin of each
            `feature`, with its counts and its weight of evidence.

        Raises:
            SpecError: If the model has no such class, the scale is invalid, or no sum of points can give the
                model's odds exactly, as with a gaussian feature.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> card = model.scorecard("yes", base_odds=1)
            >>> [(level, round(points)) for level, points in card.select("level", "points").rows()[1:3]]
            [('free', 32), ('paid', -32)]
        """
        from bayesdsl.model.scorecard import Points, build_scorecard

        points = Points(cls, base_points, base_odds, points_to_double, whole)
        return build_scorecard(self._fitted, points).to_frame()

    def drift(self, table: TableLike, *, baseline: TableLike | None = None) -> Drift:
        """Test whether new rows still look like the training rows, feature by feature.

        Args:
            table: The rows, as a frame, a mapping of columns, a list of records, or files. It needs every
                column that the model reads, and no target.
            baseline: Earlier rows, such as the training rows, to measure the population stability index
                against. Without them, the score and any number that the model does not bin have none.

        Returns:
            A `Drift`, which says whether anything `drifted`, how each of the `features` changed, and the
            `psi` of each column.

        Raises:
            DataError: If the table cannot be read, lacks a column that the model reads, or has an invalid
                value.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"fee": "gaussian"}}
            >>> model = bayesdsl.compile(spec).fit({"fee": [10, 12, 14, 16] * 25, "churned": [0, 1] * 50})
            >>> model.drift({"fee": [30, 32, 34, 36] * 25}).drifted
            True
        """
        from bayesdsl.inspection.drift.result import detect_drift

        return detect_drift(self._fitted, table, baseline)

    def update(
        self,
        table: TableLike,
        *,
        decay: float = 1.0,
        spec: SpecLike | None = None,
        cluster: Cluster = None,
        again: bool = False,
    ) -> Model:
        """Learn from more rows, without reading the earlier ones again.

        Args:
            table: The new rows, with their labels.
            decay: What the weight of every earlier row is first multiplied by, above 0 and at most 1. Words
                and levels that have faded to a hundred-thousandth of a row are dropped.
            spec: A spec to use from now on. It must count rows as the model's own does, with the same target,
                features and distributions. Its other options, such as smoothing, and its `data` settings take
                over.
            cluster: A Dask Client, a scheduler's address or "local", to count each file on a worker. The
                table must then be files that every worker can see.
            again: Whether to accept a file that was already counted, and count its rows twice.

        Returns:
            A new model, which is the one that a single fit on the earlier rows and these would give, with
            each row weighted as `batches` shows.

        Raises:
            DataError: If the table cannot be read, does not fit the spec, or was already counted.
            SpecError: If `spec` is invalid or counts rows differently from the model's own, if `decay` is out
                of range, or if a plug-in's statistic cannot decay.
            ModelFileError: If the model was saved compact.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> newer = model.update({"plan": ["paid"], "churned": ["no"]})
            >>> newer.parameters().select("class", "count").rows()
            [('no', 3.0), ('yes', 2.0)]
            >>> model.update({"plan": ["paid"], "churned": ["no"]}, decay=0.5).batches["weight"].to_list()
            [0.5, 1.0]
        """
        from bayesdsl.model.cluster import summarise_on
        from bayesdsl.model.fading import check_decay, update_with_decay
        from bayesdsl.model.training_checks import review_training

        refuse_compact(self._fitted, "be updated")
        decay = check_decay(decay)
        if spec is None:
            new_spec, settings = self.spec, self.spec.data.for_new_files()
        else:
            new_spec = as_spec(spec)
            settings = new_spec.data
            refuse_incompatible_specs(self.spec, new_spec)
        new_summary = summarise_on(
            cluster,
            prepare_update_spec(self._fitted, new_spec),
            table,
            settings,
            self._fitted.summary.formats,
        )
        if not again:
            refuse_recounting([self._fitted.summary, new_summary])
            refuse_counted_copies(new_summary)
        fitted = update_with_decay(self._fitted, new_spec, new_summary, decay)
        review_training(fitted, new_summary.unlabelled, self._fitted.classes.keys)
        return Model(fitted, self._lineage)

    def forget(self, table: TableLike, weight: float | None = None) -> Model:
        """Take rows out of the model, without reading the others again.

        A level, word or class that only these rows had leaves the model, and a file that was counted leaves
        `batches`. Two things cannot be undone. The range of a column of numbers stays as wide as it was, and
        a histogram that had to be coarsened stays coarse.

        Args:
            table: The rows with their labels, as they were counted.
            weight: What the rows now weigh, as `batches` shows it. It is needed only if the model has faded
                and the table is not one of its files.

        Returns:
            A new model, which is the one that a fit without these rows would give.

        Raises:
            DataError: If the table cannot be read, if its rows cannot have been counted or are all that the
                model has, or if their weight is not known.
            SpecError: If `weight` is not above 0, or a plug-in's statistic cannot subtract.
            ModelFileError: If the model was saved compact.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "gold", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows).forget({"plan": ["gold"], "churned": ["yes"]})
            >>> sorted(set(model.parameters("plan")["level"]))
            ['free', 'paid']
        """
        from bayesdsl.model.forgetting import forget_rows

        return Model(forget_rows(self._fitted, table, weight), self._lineage)

    def with_spec(self, spec: SpecLike) -> Model:
        """Estimate the model again from its counts, under another prior, costs, weights or smoothing.

        Args:
            spec: The spec to use from now on. It must count rows as the model's own does, with the same
                target, features and distributions.

        Returns:
            A new model, which is the one that this spec would give on the same rows.

        Raises:
            SpecError: If the spec is invalid, or counts rows differently.
            DataError: If the spec names a class that the model lacks, or leaves one out of `prior`.
            ModelFileError: If the model was saved compact, and the spec prunes differently.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "paid", "paid", "paid"], "churned": ["yes", "no", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows).with_spec(spec | {"prior": "uniform"})
            >>> model.parameters()["prior"].to_list()
            [0.5, 0.5]
        """
        from bayesdsl.model.training_checks import review_training

        fitted = change_spec(self._fitted, as_spec(spec))
        review_training(fitted, 0, self._fitted.classes.keys)
        return Model(fitted, self._lineage)

    def merge(self, other: Model, *others: Model, again: bool = False) -> Model:
        """Combine this model with others that were trained on different rows.

        Args:
            other: A model whose spec counts rows as this one's does.
            *others: More such models.
            again: Whether to accept models that share rows, and count those rows twice.

        Returns:
            A new model, which is the one that a single fit on all their rows would give under this model's
            spec.

        Raises:
            DataError: If two models counted the same file or grew from the same model, or if their data was
                written in ways that conflict.
            SpecError: If an argument is not a Model, or the specs count rows differently.
            ModelFileError: If one of the models was saved compact.

        Example:
            >>> import bayesdsl
            >>> classifier = bayesdsl.compile({"target": "churned", "features": {"plan": "categorical"}})
            >>> march = classifier.fit({"plan": ["free", "paid"], "churned": ["yes", "no"]})
            >>> april = classifier.fit({"plan": ["free", "paid", "paid"], "churned": ["yes", "no", "no"]})
            >>> march.merge(april).parameters().select("class", "count").rows()
            [('no', 3.0), ('yes', 2.0)]
        """
        from bayesdsl.model.training_checks import review_training

        models = (self, other, *others)
        if not all(isinstance(model, Model) for model in models):
            raise SpecError("merge takes Models; open a stored one with load_model first")
        fitted, lineages = (
            merge_models([model._fitted for model in models]),
            [model._lineage for model in models],
        )
        if not again:
            refuse_recounting([model._fitted.summary for model in models])
            refuse_shared_roots(lineages)
        review_training(fitted, 0)
        return Model(fitted, Lineage.from_merge(lineages))

    def save(self, path: PathLike, *, compact: bool = False) -> None:
        """Store the model in a file that `load_model` opens. The file is written whole or not at all.

        Args:
            path: Where to write it, by convention with the suffix .bayes.
            compact: Whether to drop the counts of pruned words and levels. A compact model predicts the same,
                but cannot be updated or merged.

        Raises:
            ModelFileError: If the file cannot be written, if the model is over the size limit, or if another
                run has changed the file since this model was loaded from it or saved to it.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> model.save("churn.bayes")
            >>> bayesdsl.load_model("churn.bayes").classes
            ['no', 'yes']
        """
        self._lineage.store(storage.to_bytes(self._fitted.to_compact() if compact else self._fitted), path)

    def to_sql(
        self,
        dialect: str,
        table: str,
        *,
        schema: str | None = None,
        prefix: str = "",
        points: Label | Points | None = None,
    ) -> str:
        """Write the model as a SQL query, so that a database can score its own rows.

        Args:
            dialect: "duckdb", "postgres" or "sqlite".
            table: The name of the database table or view to score.
            schema: The database schema that holds the table, if it must be named.
            prefix: Text to put before the name of every new column.
            points: A class, or `Points` with a scale, whose scorecard to add up in a column `points`.

        Returns:
            One SELECT statement. It gives the table's columns, then `prediction`, `p_<class>` for each class
            and any `points`.

        Raises:
            SpecError: If the dialect is unknown, the database cannot reproduce one of the features, or the
                query would be too large for it, or if `points` is given and the model has no scorecard.
            DataError: If a new column would have the name of one that the model reads.

        Example:
            >>> import bayesdsl
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> rows = {"plan": ["free", "free", "paid", "paid"], "churned": ["yes", "yes", "no", "no"]}
            >>> model = bayesdsl.compile(spec).fit(rows)
            >>> query = model.to_sql("sqlite", "customers")
            >>> import sqlite3
            >>> database = sqlite3.connect(":memory:")
            >>> _ = database.execute("CREATE TABLE customers AS SELECT 'free' AS plan")
            >>> database.execute(query).fetchone()[:2]
            ('free', 'yes')
            >>> database.close()
        """
        from bayesdsl.export.sql import to_sql
        from bayesdsl.model.scorecard import build_scorecard_if_asked

        refuse_scored_hashes(self._fitted)
        card = build_scorecard_if_asked(self._fitted, points)
        return to_sql(self._fitted, dialect, table, schema, prefix, card)

    def __repr__(self) -> str:
        from bayesdsl.inspection.overview import describe_model

        return f"<Model for {describe_model(self._fitted)}>"

    def _repr_html_(self) -> str:
        from bayesdsl.inspection.notebook import render_notebook_html

        return render_notebook_html(self._fitted)

    def __reduce__(self) -> tuple[Callable[[bytes], object], tuple[Any, ...]]:
        # A pickle holds the model file, and so outlives this release's classes and Polars' hashes.
        return _unpickled, (storage.to_bytes(self._fitted),)

    @classmethod
    def _from_pickle(cls, stored: bytes) -> Model:
        """Return a model that reads the bytes of its model file on first use.

        They are not read now, because a process pool waits for ever for a task that fails to be unpickled.
        """
        return cls(stored, Lineage.from_stored(stored))
