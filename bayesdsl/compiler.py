"""A spec to a classifier that is ready to be trained."""

from __future__ import annotations

from dataclasses import dataclass

from bayesdsl.cluster import Cluster, summarise_on
from bayesdsl.engine.fitted import fitted_from
from bayesdsl.engine.training_warnings import review_training
from bayesdsl.engine.validation import validate_table
from bayesdsl.model import Model
from bayesdsl.spec.model import Spec
from bayesdsl.spec.parse import SpecLike, as_spec, with_settings
from bayesdsl.tables.sources import Files, TableLike, open_table


@dataclass(frozen=True)
class Classifier:
    """A validated spec that has seen no data."""

    spec: Spec

    def fit(self, table: TableLike, *, cluster: Cluster = None) -> Model:
        """Train in one pass. `cluster` is a Dask Client, a scheduler's address, or "local"."""
        spec = spec_for(self.spec, table)
        summary = summarise_on(cluster, spec, table, spec.data)
        fitted = fitted_from(spec, summary)
        review_training(fitted, summary.unlabelled)
        return Model(fitted)


def compile(spec: SpecLike) -> Classifier:
    """Validate a spec, given as a path, a mapping or a Spec.

    >>> model = compile({"target": "y", "features": {"c": "categorical"}}).fit(
    ...     {"c": ["a", "a", "b"], "y": ["A", "A", "B"]}
    ... )
    >>> model.predict({"c": ["a", "b"]}).to_list()
    ['A', 'B']
    """
    return Classifier(as_spec(spec))


def validate(spec: SpecLike, table: TableLike = None) -> Spec:
    """Check a spec and, if given, a table against it. Every fault is reported in one error."""
    checked = as_spec(spec)
    if table is not None:
        validate_table(checked, open_table(table, checked.data))
    return checked


def spec_for(spec: Spec, table: TableLike) -> Spec:
    """The spec with the settings that came with the training files, so that the model remembers them."""
    if not isinstance(table, Files) or not table.settings:
        return spec
    return spec.model_copy(update={"data": with_settings(spec.data, table.settings)})
