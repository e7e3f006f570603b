"""The `Case` that a law is given, the strategies that draw one, and the helpers that laws share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any, NoReturn

import polars as pl
from hypothesis import assume
from hypothesis import strategies as st

from bayesdsl.api import Model, compile
from bayesdsl.columns.base import iter_source_inputs
from bayesdsl.errors import collect_warnings, quoted
from bayesdsl.model.training_checks import allowing_ambiguities
from bayesdsl.spec.definition import (
    Spec,
    collect_inputs,
    link_features,
    serialise_derived_inputs,
    skip_unseen_values,
)
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.spec.relations import find_relations
from bayesdsl.testing.column_strategies import integers
from bayesdsl.testing.reference.cells import ReferenceReader
from bayesdsl.testing.reference.exact import ExactScores, NoFormulaError, ReferenceModel
from bayesdsl.testing.reference.related import ReferenceJoin, RoundedSumError
from bayesdsl.testing.strategies import Overrides, table_pairs
from bayesdsl.verify.counterexamples import format_aligned_table

# How far rounding may move a posterior, where there is no reference to give a bound.
_DEFAULT_TOLERANCE = 1e-7
_SEEDS = st.integers(0, 99)


class LawSkipped(Exception):
    """A law has nothing to compare in this case. The message says why."""


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """What a law is given: a spec, a table to train on and rows to predict.

    The model and its results are computed on first use and then kept, so several laws can share one case.

    Attributes:
        spec: The spec under test.
        train: The training table.
        query: The rows to predict.
        seed: The seed of any shuffling or splitting that a law does.
        model: The spec, fitted to `train`.
        posteriors: The model's posteriors for `query`.
        exact: The exact reference's `joint`, `posterior` and `tolerance()` for each row of `query`.
    """

    spec: Spec
    train: pl.DataFrame
    query: pl.DataFrame
    seed: int = 0

    @cached_property
    def model(self) -> Model:
        """The spec, fitted to `train`."""
        return self.fit(self.train)

    @cached_property
    def posteriors(self) -> pl.DataFrame:
        """The model's posteriors for `query`, with a column for each class."""
        with ignore_data_warnings():
            return self.model.predict_proba(self.query)

    @cached_property
    def joint(self) -> pl.DataFrame:
        """The model's joint log-probabilities for `query`, with a column for each class."""
        with ignore_data_warnings():
            return self.model.predict_joint_log_proba(self.query)

    @cached_property
    def reference(self) -> ReferenceModel:
        """The exact reference, fitted to `train`. Using it skips the law if the reference does not apply."""
        spec_dict, rows = self.spec.to_dict(defaults=True), self.train.to_dicts()
        features = {name: link.feature for name, link in link_features(self.spec).items()}
        skip_unless_numbers_are_plain(self)
        try:
            return ReferenceModel(
                spec_dict,
                features,
                rows,
                self.model.classes,
                serialise_derived_inputs(self.spec),
                _build_join(self.spec),
            )
        except NoFormulaError as error:
            raise LawSkipped(str(error)) from None

    @cached_property
    def exact(self) -> list[ExactScores]:
        """For each query row, the reference's `joint` and `posterior` by class, and its `tolerance()`."""
        return [self.reference.score_row(row) for row in self.query.to_dicts()]

    @cached_property
    def tolerances(self) -> list[list[float]]:
        """How far rounding may move each posterior, by query row and class. Without a reference, 1e-7."""
        try:
            return [scores.tolerance() for scores in self.exact]
        except LawSkipped:
            return [[_DEFAULT_TOLERANCE] * len(self.model.classes)] * len(self.query)

    def fit(self, train: pl.DataFrame, spec: SpecLike | None = None) -> Model:
        """Fit another model, to other rows or under another spec, without warnings about the data.

        Args:
            train: The table to train on.
            spec: The spec to fit, or None for that of the case.

        Returns:
            The new model. The case keeps its own.

        Raises:
            SpecError: If the spec is invalid.
            DataError: If the spec cannot be fitted to the table.

        Example:
            >>> import bayesdsl
            >>> import polars as pl
            >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
            >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
            >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
            >>> case.fit(train.head(2)).classes
            ['a']
        """
        with ignore_data_warnings():
            return compile(self.spec if spec is None else spec).fit(train)

    def assert_same(self, posteriors: pl.DataFrame, change: str) -> None:
        """Assert that some posteriors for `query` equal those of the case's model, to within rounding.

        Args:
            posteriors: What `predict_proba` gave after a change that should not matter.
            change: A few words for that change, such as "shuffling the rows", which the message includes.

        Raises:
            AssertionError: If the classes differ, or a posterior is off by more than twice its tolerance.

        Example:
            >>> import bayesdsl
            >>> import polars as pl
            >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
            >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
            >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
            >>> case.assert_same(case.fit(train.reverse()).predict_proba(case.query), "reversing the rows")
            >>> case.assert_same(case.fit(train.head(2)).predict_proba(case.query), "dropping rows")
            Traceback (most recent call last):
            AssertionError: dropping rows changed the classes ['a', 'b'] to ['a']
        """
        expected = self.posteriors
        assert posteriors.columns == expected.columns, (
            f"{change} changed the classes {expected.columns} to {posteriors.columns}"
        )
        # Both results come from the engine, so each may be off by the tolerance.
        allowed = [[2 * bound for bound in row] for row in self.tolerances]
        assert_close(posteriors.rows(), expected.rows(), allowed, expected.columns, f"after {change}, P")

    def random(self) -> Random:
        """Return a new random generator, so that a law makes the same choices each time it meets this case.

        Returns:
            A `random.Random` that is seeded with `seed`.

        Example:
            >>> import bayesdsl
            >>> import polars as pl
            >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
            >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
            >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
            >>> case.random().random() == case.random().random()
            True
        """
        return Random(self.seed)

    def skip(self, reason: str) -> NoReturn:
        """Stop a law that has nothing to compare in this case. One that skips every case counts as skipped.

        Args:
            reason: Why the law does not apply, which the outcome shows.

        Returns:
            Never.

        Raises:
            LawSkipped: Always. `verify` and `check` catch it.

        Example:
            >>> import bayesdsl
            >>> def never_applies(case):
            ...     case.skip("the spec has no text")
            >>> spec = {"target": "y", "features": {"x": "gaussian"}}
            >>> [outcome] = bayesdsl.check(spec, laws=[never_applies], examples=1)
            >>> outcome.status, outcome.detail
            ('skipped', 'the spec has no text')
        """
        raise LawSkipped(reason)

    def __repr__(self) -> str:
        return (
            f"\n{self.spec.to_yaml()}\ntraining rows:\n{format_aligned_table(self.train)}\n"
            f"rows to predict:\n{format_aligned_table(self.query)}\n"
        )


# Strategies for cases


def cases(
    spec: SpecLike | Model | st.SearchStrategy[Spec], *, overrides: Overrides | None = None
) -> st.SearchStrategy[Case]:
    """Draw cases for one spec, or for each spec that a strategy draws.

    Args:
        spec: A spec, a strategy such as `specs()`, or a trained model. Given a model, both tables have the
            values that it knows, and each case fits its spec anew.
        overrides: A strategy for the cells of some columns, by the name of the column or of its feature.

    Returns:
        A Hypothesis strategy for a `Case`.

    Raises:
        SpecError: If the spec is invalid, or an override names a derived or unknown column.

    Example:
        >>> import bayesdsl
        >>> from hypothesis import given, settings
        >>> @settings(max_examples=1, database=None, deadline=None)
        ... @given(bayesdsl.testing.cases({"target": "y", "features": {"x": "gaussian"}}))
        ... def test_columns(case):
        ...     print(case.train.columns, case.query.columns)
        >>> test_columns()
        ['x', 'y'] ['x']
    """
    if isinstance(spec, st.SearchStrategy):
        return spec.flatmap(lambda drawn: cases(drawn, overrides=overrides))
    parsed = spec.spec if isinstance(spec, Model) else as_spec(spec)
    pairs = table_pairs(spec if isinstance(spec, Model) else parsed, overrides or {})
    return st.builds(lambda pair, seed: _build_case(parsed, pair[0], pair[1], seed), pairs, _SEEDS)


def cases_from_rows(spec: Spec, rows: pl.DataFrame) -> st.SearchStrategy[Case]:
    """Draw cases whose two tables are a few of the given rows, chosen with replacement."""
    row_index, reader = integers(0, len(rows) - 1), ReferenceReader(spec.to_dict(defaults=True))
    prior = spec.prior if isinstance(spec.prior, Mapping) else {}
    zero_prior_labels = {reader.make_key(label) for label, share in prior.items() if not share}

    def select_rows(train: list[int], query: list[int], seed: int) -> Case:
        assume(not zero_prior_labels.issuperset(map(reader.make_key, rows[spec.target][train])))
        return _build_case(spec, rows[train], rows[query], seed)

    return st.builds(
        select_rows,
        st.lists(row_index, min_size=2, max_size=40),
        st.lists(row_index, min_size=1, max_size=4),
        _SEEDS,
    )


def _build_case(spec: Spec, train: pl.DataFrame, query: pl.DataFrame, seed: int) -> Case:
    """Build a case whose query the model accepts: under `unseen: error`, its levels come from training."""
    spec_dict = spec.to_dict(defaults=True)
    reader = ReferenceReader(spec_dict)
    if any(
        options.get("unseen") == "error" and options.get("min_count", 1) > 1
        for options in spec_dict["features"].values()
    ):
        # In so few rows, `min_count` may prune every level.
        spec = skip_unseen_values(spec)
    for column_input in collect_inputs(spec):
        if column_input.refuse_unseen and not column_input.accepts.declared:
            used_rows = [row for row in train.iter_rows(named=True) if _is_trained_on(spec, reader, row)]
            # A new mixture of cells could derive an invalid value, so then the whole row is copied.
            for column in query.columns if spec.derived or spec.related else [column_input.column]:
                seen_cells = [used_rows[index % len(used_rows)][column] for index in range(len(query))]
                query = replace_column(query, column, seen_cells, train[column].dtype)
    return Case(spec, train, query, seed)


def _is_trained_on(spec: Spec, reader: ReferenceReader, row: Mapping[str, Any]) -> bool:
    """Tell whether training uses a row, which needs a label and a weight above 0."""
    return reader.read_level(row[spec.target]) is not None and (
        spec.sample_weight is None or row[spec.sample_weight] > 0
    )


# Helpers for laws


@contextmanager
def ignore_data_warnings() -> Iterator[None]:
    """Hide warnings and allow ambiguous tables within the block, as generated tables are odd on purpose."""
    with collect_warnings(), allowing_ambiguities():
        yield


def assert_close(
    found: Sequence[Sequence[float | None]],
    expected: Sequence[Sequence[float | None]],
    allowed: Sequence[Sequence[float]],
    classes: Sequence[object],
    quantity: str,
) -> None:
    """Assert that two tables of numbers, by row and then class, differ by no more than `allowed`.

    Nulls and infinities must match exactly. `quantity` names the numbers in the message, as in "P".
    """
    assert len(found) == len(expected), f"{len(found)} results for {len(expected)} rows"
    for index, rows in enumerate(zip(found, expected, allowed, strict=True)):
        for label, value, wanted, bound in zip(classes, *rows, strict=True):
            close = (
                value is not None
                and wanted is not None
                and math.isfinite(value)
                and math.isfinite(wanted)
                and abs(value - wanted) <= bound
            )
            assert value == wanted or close, (
                f"{quantity}({label}) of row {index} is {value}, not {wanted} ± {bound:.1e}"
            )


def skip_unless_numbers_are_plain(case: Case) -> None:
    """Skip the law if a numeric column has cells that only the engine reads, such as "12:30" or "1,5"."""
    reader = ReferenceReader(case.spec.to_dict(defaults=True))
    for source in iter_source_inputs(collect_inputs(case.spec)):
        if source.accepts.kind != "numbers" or source.column not in case.train.columns:
            continue
        read_number = reader.with_markers(source.markers).number
        for cell in (*case.train[source.column], *case.query[source.column]):
            try:
                read_number(cell)
            except (TypeError, ValueError):
                case.skip(
                    f"the reference reads only plain numbers and dates, but {quoted(source.column)} has "
                    f"{quoted(str(cell))}; give that column numbers with overrides"
                )
    if case.spec.related:
        skip_unless_join_is_exact(case)


def skip_unless_join_is_exact(case: Case) -> None:
    """Skip the law if the reference cannot read the related rows, or their order may change a sum."""
    join, reader = _build_join(case.spec), ReferenceReader(case.spec.to_dict(defaults=True))
    sources = iter_source_inputs(collect_inputs(case.spec))
    numeric = [each for each in sources if each.column in join.columns and each.accepts.kind == "numbers"]
    try:
        for row in (*case.train.to_dicts(), *case.query.to_dicts()):
            joined = join.add_joined_cells(row, reader)
            for source in numeric:
                reader.with_markers(source.markers).number(joined[source.column])
    except RoundedSumError as error:
        case.skip(f"the last digit of {error} depends on the order of the related rows")
    except (TypeError, ValueError) as error:
        case.skip(f"the reference reads only plain numbers and ISO dates in related rows: {error}")


def _build_join(spec: Spec) -> ReferenceJoin:
    """Return the reference's join of those aggregates and related columns that the features read."""
    relations = find_relations(spec)
    aggregates, columns = (relations.aggregates, relations.columns) if relations else ({}, {})
    read = {source.column for source in iter_source_inputs(collect_inputs(spec))}
    return ReferenceJoin(
        spec.to_dict(defaults=True),
        [aggregate.to_tuples() for name, aggregate in aggregates.items() if name in read],
        {name: column for name, column in columns.items() if name in read},
    )


def dump_without_expectations(spec: Spec) -> dict[str, Any]:
    """Return a spec as plain data with no expectations, so that its features can be renamed or removed."""
    return spec.to_dict(defaults=True) | {"expectations": []}


def replace_column(table: pl.DataFrame, name: str, values: list[Any], dtype: Any) -> pl.DataFrame:
    """Return the table with new cells in one column, even if Polars would take its name for a pattern."""
    return pl.DataFrame(
        [pl.Series(name, values, dtype) if column.name == name else column for column in table]
    )
