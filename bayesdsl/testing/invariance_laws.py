"""The laws that some change to the table, the spec or the way of scoring leaves the posteriors as they are.

Each makes its change to a `Case` and compares the two results. `laws` has the other laws, and lists them all.
"""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.api import Model, load_model
from bayesdsl.columns.base import iter_source_inputs
from bayesdsl.errors import DataError
from bayesdsl.model.scoring import predict_labels
from bayesdsl.spec.definition import Spec, collect_inputs, link_features
from bayesdsl.spec.parse import as_spec
from bayesdsl.spec.relations import find_relations
from bayesdsl.testing.case import (
    Case,
    assert_close,
    dump_without_expectations,
    replace_column,
    skip_unless_numbers_are_plain,
)
from bayesdsl.testing.reference.cells import ReferenceReader


def row_order_does_not_matter(case: Case) -> None:
    """The order of the training rows does not matter.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If fitting the shuffled rows gives other posteriors.
        LawSkipped: If there is only one training row.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.row_order_does_not_matter(case) is None
        True
    """
    order = case.random().sample(range(len(case.train)), len(case.train))
    if order == sorted(order):
        order.reverse()
    if len(order) < 2:
        case.skip("one row has no order")
    case.assert_same(case.fit(case.train[order]).predict_proba(case.query), "shuffling the rows")


def column_order_does_not_matter(case: Case) -> None:
    """The order of the columns and of the features does not matter.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If reversing the features and the columns of both tables changes the posteriors.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian", "z": "bernoulli"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "z": [0, 1, 1, 1], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=train.drop("y"))
        >>> bayesdsl.testing.column_order_does_not_matter(case) is None
        True
    """
    spec_dict = case.spec.to_dict()
    spec_dict["features"] = dict(reversed(spec_dict["features"].items()))
    train, query = (pl.DataFrame(table.get_columns()[::-1]) for table in (case.train, case.query))
    case.assert_same(case.fit(train, spec_dict).predict_proba(query), "reversing the columns")


def label_names_do_not_matter(case: Case) -> None:
    """The names of the labels do not matter.

    The classes are renamed in the table and in the spec, so that they sort in the opposite order.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If a class has another posterior under its new name.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.label_names_do_not_matter(case) is None
        True
    """
    classes, spec_dict = case.model.classes, case.spec.to_dict(defaults=True)
    reader, boolean = ReferenceReader(spec_dict), isinstance(classes[0], bool)
    new_names = {
        reader.read_label(label, boolean): f"class {len(classes) - index:05}"
        for index, label in enumerate(classes)
    }

    def rename(label: str) -> str:
        return new_names.get(reader.read_spec_label(label, classes[0]), f"absent {label}")

    spec_dict |= {"aliases": {}, "target_type": None, "expectations": [], "costs": None, "defaults": {}}
    spec_dict["classes"] = spec_dict["classes"] and list(new_names.values())
    if isinstance(spec_dict["prior"], dict):
        spec_dict["prior"] = {rename(label): prior for label, prior in spec_dict["prior"].items()}
    spec_dict["features"] = {
        name: feature.rename_classes(rename) for name, feature in case.spec.features.items()
    }
    # A label that only rows of weight 0 have is no class of the model, and so has no new name.
    labels = [
        reader.read_level(cell) and new_names.get(reader.read_label(cell, boolean), "no rows")
        for cell in case.train[case.spec.target]
    ]
    if spec_dict["classes"] and "no rows" in labels:
        labels = [None if label == "no rows" else label for label in labels]
    train = replace_column(case.train, case.spec.target, labels, pl.String)
    found = case.fit(train, spec_dict).predict_proba(case.query)
    restored = [found[new].alias(str(old)) for old, new in zip(classes, new_names.values(), strict=True)]
    case.assert_same(pl.DataFrame(restored), "renaming the labels")


def units_do_not_matter(case: Case) -> None:
    """The units of a column do not matter to a distribution that has none, such as a gaussian.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If scaling and shifting such columns in both tables changes the posteriors.
        LawSkipped: If no column is read only by such features and has values that can be converted.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.units_do_not_matter(case) is None
        True
    """
    features, reader = case.spec.features.values(), ReferenceReader(case.spec.to_dict(defaults=True))
    scored = {column for feature in features if feature.weight for column in feature.column_names()}
    with_units = [feature for feature in features if feature.missing_values or not feature.unit_free()]
    excluded = {column for feature in with_units for column in feature.column_names()}
    excluded |= _find_linked_columns(case.spec)
    if not (columns := sorted(scored - excluded - {case.spec.sample_weight})):
        case.skip("no column is read only by features that are free of units, such as gaussians")
    skip_unless_numbers_are_plain(case)
    scale, shift = case.random().choice([(2.54, 0), (1.8, 32), (-1000, 1), (1e-6, 0)])
    rescaled = case
    for column in columns:
        train, query = ([reader.number(cell) for cell in table[column]] for table in (case.train, case.query))
        converted = {x: x * scale + shift for x in (*train, *query) if x is not None}
        gives_evidence = len(set(train) - {None}) > 1 and set(query) != {None}
        if gives_evidence and _is_safe_conversion(converted, reader):
            new_train, new_query = (
                [None if x is None else converted[x] for x in numbers] for numbers in (train, query)
            )
            rescaled = replace(
                rescaled,
                train=replace_column(rescaled.train, column, new_train, pl.Float64),
                query=replace_column(rescaled.query, column, new_query, pl.Float64),
            )
    if rescaled is case:
        case.skip("no column had values that count as evidence and could change their units")
    allowed = [
        [2 * (before + after) for before, after in zip(row_before, row_after, strict=True)]
        for row_before, row_after in zip(case.tolerances, rescaled.tolerances, strict=True)
    ]
    found, expected = rescaled.model.predict_proba(rescaled.query).rows(), case.posteriors.rows()
    assert_close(found, expected, allowed, case.model.classes, f"with x as {scale:g}x + {shift:g}, P")


def _is_safe_conversion(converted: Mapping[float, float], reader: ReferenceReader) -> bool:
    """Tell whether a map from old to new numbers keeps them distinct, in range and off missing markers."""
    return len(set(converted.values())) == len(converted) and all(
        abs(new) <= limits.NUMBER and reader.number(new) is not None and not 0 < abs(old) < 1 / limits.NUMBER
        for old, new in converted.items()
    )


def _find_linked_columns(spec: Spec) -> set[str]:
    """Return the columns that cannot be changed alone: derived and joined ones, and those they come from."""
    derived = [column_input for column_input in collect_inputs(spec) if column_input.derivation is not None]
    linked = {column_input.column for column_input in (*derived, *iter_source_inputs(derived))}
    relations = find_relations(spec)
    return linked.union(relations.columns, filter(None, [spec.as_of])) if relations else linked


def missing_equals_left_out(case: Case) -> None:
    """A missing cell scores as if the feature were left out.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If blanking a column of the query differs from fitting the spec without its features.
        LawSkipped: If no column is scored only by features of one column with `missing: skip`.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.missing_equals_left_out(case) is None
        True
    """
    features = {name: link.feature for name, link in link_features(case.spec).items()}
    # Blanking one column of several leaves the others as evidence, so only features of one column count.
    eligible = {
        name for name, feature in features.items() if feature.missing == "skip" and len(feature.inputs()) == 1
    }
    scored = {features[name].column_names()[0] for name in eligible if features[name].weight}
    excluded = {
        column_input.column for name in features.keys() - eligible for column_input in features[name].inputs()
    }
    if not (columns := sorted(scored - excluded - _find_linked_columns(case.spec))):
        case.skip("no column is scored only by features that skip a missing value")
    column, spec_dict = case.random().choice(columns), dump_without_expectations(case.spec)
    remaining = {
        name: options
        for name, options in spec_dict["features"].items()
        if column not in features[name].column_names()
    }
    # A spec needs a feature, and one of weight 0 is as good as none.
    spec_dict["features"] = remaining or {
        name: options | {"weight": 0} for name, options in spec_dict["features"].items()
    }
    blanked = replace_column(case.query, column, [None] * len(case.query), case.query[column].dtype)
    left_out = replace(case, spec=as_spec(spec_dict))
    left_out.assert_same(case.model.predict_proba(blanked), f"blanking {column!r} instead of leaving it out")


def weights_equal_copies(case: Case) -> None:
    """A row weight of k equals k copies of the row.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If weighting the training rows by 1 to 3 differs from repeating them that often.
        LawSkipped: If the spec treats one of the weights as a missing value.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.weights_equal_copies(case) is None
        True
    """
    random = case.random()
    copies = [random.randint(1, 3) for _ in range(len(case.train))]
    if set(copies) == {1}:
        copies[0] = 2
    repeated_indices = [index for index, count in enumerate(copies) for _ in range(count)]
    copied = replace(case, train=case.train[repeated_indices])
    found = add_row_weights(case, copies).posteriors
    copied.assert_same(found, f"weighting rows by {copies} instead of copying")


def add_row_weights(case: Case, factors: Sequence[float]) -> Case:
    """Return the case with the weight of each training row multiplied, in a new column of weights."""
    weights = factors
    if (old_column := case.spec.sample_weight) is not None:
        weights = [factor * weight for factor, weight in zip(factors, case.train[old_column], strict=True)]
    reader = ReferenceReader(case.spec.to_dict(defaults=True))
    if any(reader.number(weight) is None for weight in weights):
        case.skip("the weights to try are declared as markers of missing values")
    # A name that is longer than every other cannot clash with one.
    new_column = "weight " + max(case.train.columns, key=len)
    train = pl.DataFrame([*case.train, pl.Series(new_column, weights, pl.Float64)])
    return replace(case, spec=as_spec(case.spec.to_dict() | {"sample_weight": new_column}), train=train)


def merged_shards_equal_one_fit(case: Case) -> None:
    """Shards, merged or added by `update`, equal one fit.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If training on the rows in three parts gives other posteriors than training on them at
            once.
        LawSkipped: If every row falls in the same part.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.merged_shards_equal_one_fit(case) is None
        True
    """
    random = case.random()
    shard_of_row = [
        (index + case.seed) % 3 if case.seed < 3 else random.randrange(3) for index in range(len(case.train))
    ]
    if len(set(shard_of_row)) < 2:
        case.skip("the rows make only one shard")
    models, shards, leftovers = [], [], []
    for shard in (case.train.filter(pl.Series(shard_of_row) == number) for number in range(3)):
        try:
            models.append(case.fit(shard))
            shards.append(shard)
        except DataError:
            # It has no labelled row, or only classes of prior 0, and cannot be a model alone.
            leftovers.append(shard)
    merged = reduce(Model.update, leftovers, reduce(Model.merge, models))
    updated = reduce(Model.update, [*shards[1:], *leftovers], models[0])
    for model, change in ((merged, "merging"), (updated, "updating with")):
        found = model.predict_proba(case.query)
        if leftovers or model is updated:
            found = respell_classes(found, case)
        case.assert_same(found, f"{change} the shards {shard_of_row}")


def respell_classes(posteriors: pl.DataFrame, case: Case) -> pl.DataFrame:
    """Spell and order the columns as the case's model does, if they are the same classes.

    `update` keeps the first spelling of a class, where one fit takes the commonest.
    """
    make_key = ReferenceReader(case.spec.to_dict(defaults=True)).make_key
    columns = {make_key(column.name): column for column in posteriors}
    labels = [str(label) for label in case.model.classes]
    if sorted(columns) != sorted(map(make_key, labels)):
        return posteriors
    return pl.DataFrame([columns[make_key(label)].alias(label) for label in labels])


def batches_do_not_matter(case: Case) -> None:
    """A row scores the same alone, in a batch and in a lazy frame.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If a row's posteriors depend on how it is passed.
        LawSkipped: If the query has only one row.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.batches_do_not_matter(case) is None
        True
    """
    if len(case.query) < 2:
        case.skip("one row is always alone")
    alone = [case.model.predict_proba(case.query[[index]]) for index in range(len(case.query))]
    case.assert_same(pl.concat(alone), "scoring each row alone")
    case.assert_same(case.model.predict_proba(case.query.lazy()), "scoring lazily")


def records_match_batches(case: Case) -> None:
    """`predict_record` gives each row the probabilities and the prediction that it has in a batch.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If a record has other posteriors, or a prediction that does not follow from them.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.records_match_batches(case) is None
        True
    """
    results, classes = list(map(case.model.predict_record, case.query.to_dicts())), case.model.classes
    columns = [
        pl.Series(str(label), [result.probabilities[label] for result in results], pl.Float64)
        for label in classes
    ]
    case.assert_same(pl.DataFrame(columns), "scoring each row as a record")
    for index, result in enumerate(results):
        # Rounding may settle a near tie either way, so the choice is made from the record's own numbers.
        posterior = np.array([[column[index]] for column in columns], float)
        expected = predict_labels(case.model._fitted, posterior).item()
        assert result.prediction == expected, (
            f"record {index} gets {result}, but {expected!r} is the best class"
        )


def saving_changes_nothing(case: Case) -> None:
    """Saving and loading change nothing, in full or compact form.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If the loaded model has another spec, other classes or other posteriors.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.saving_changes_nothing(case) is None
        True
    """
    fitted = case.model._fitted
    # Where nothing is pruned the two files differ only in a flag, so the seed chooses just one of them.
    is_pruned = fitted.to_compact().summary.size != fitted.summary.size
    with tempfile.TemporaryDirectory() as folder:
        for compact in (False, True) if is_pruned else (bool(case.seed % 2),):
            case.model.save(path := Path(folder, "model.bayes"), compact=compact)
            loaded = load_model(path)
            assert (loaded.spec, loaded.classes) == (case.spec, case.model.classes), (
                "the spec or the classes changed"
            )
            case.assert_same(loaded.predict_proba(case.query), f"saving with compact={compact}")
