"""Fitting a spec to a table from start to end: count the rows, settle the classes, and review the result."""

from __future__ import annotations

from typing import Protocol, runtime_checkable

from bayesdsl.io.sources import Database, Files, TableLike, split_related
from bayesdsl.model.cluster import Cluster, summarise_on
from bayesdsl.model.fitted import FittedModel, build_fitted_model, refuse_counted_copies
from bayesdsl.model.training_checks import review_training
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.parse import override_settings


@runtime_checkable
class PublicModel(Protocol):
    """A `bayesdsl.Model`, as seen by the packages that it is built on and that therefore cannot import it."""

    @property
    def _fitted(self) -> FittedModel: ...


def fit_model(spec: Spec, table: TableLike, cluster: Cluster = None) -> FittedModel:
    """Count a table's rows under a spec, and refuse or warn of anything wrong with the result."""
    spec = add_file_settings(spec, table)
    summary = summarise_on(cluster, spec, table, spec.data)
    refuse_counted_copies(summary)
    fitted = build_fitted_model(spec, summary)
    review_training(fitted, summary.unlabelled)
    return fitted


def add_file_settings(spec: Spec, table: TableLike) -> Spec:
    """Add the settings that came with the training files to a spec, so that the model remembers them."""
    table, _ = split_related(table)
    if not isinstance(table, Files | Database) or not table.settings:
        return spec
    return spec.model_copy(update={"data": override_settings(spec.data, table.settings)})
