"""Hypothesis strategies for whole tables and for specs.

A table's cells are either invented from a spec, by `column_strategies`, or drawn from what a trained model
knows, by `model_strategies`. This module puts them together in rows, and adds labels and row weights.
A function that returns a strategy is named for what it draws, as in Hypothesis.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import polars as pl
from hypothesis import assume
from hypothesis import strategies as st

from bayesdsl import limits
from bayesdsl._utils.progress import listen_to_progress
from bayesdsl.api import Model, compile
from bayesdsl.columns.base import iter_source_inputs
from bayesdsl.distributions.registry import BUILT_IN_NAMES, find_distribution
from bayesdsl.errors import DataError, SpecError, collect_warnings, did_you_mean, quoted
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.sources import open_table
from bayesdsl.io.table import ColumnRequest, find_list_columns, find_numeric_columns
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.training_checks import AmbiguityError, iter_mentioned_classes
from bayesdsl.spec.definition import Spec, collect_inputs, link_features, serialise_derived_inputs
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.spec.relations import find_relations
from bayesdsl.testing.column_strategies import (
    ColumnStrategy,
    elements,
    list_column_strategies,
    non_missing_elements,
)
from bayesdsl.testing.model_strategies import RowGenerator
from bayesdsl.testing.patches import list_condition_patches
from bayesdsl.testing.reference.cells import ReferenceReader
from bayesdsl.testing.related_strategies import (
    build_frame,
    find_related_rows,
    group_main_inputs,
    patched_rows,
)

# A strategy for the cells of some columns, by the name of the column or of its feature.
Overrides = Mapping[str, st.SearchStrategy[Any]]
TableStrategy = st.SearchStrategy[pl.DataFrame]
Row = TypeVar("Row")

# Hypothesis has a budget for each example, so a wide table gets fewer rows.
_MAX_CELLS = 240
_TRAINING_ROWS = 12
_QUERY_ROWS = 4
# The records that a row holds of one related table count as so many cells.
_CELLS_PER_RELATED = 6
# Hypothesis can seldom cut a long row out of the middle of a list, but it can shrink this to False.
_KEEP_ROW = st.sampled_from([False, *[True] * 15])

# The parts of generated specs. Some of the names would trip up careless use of Polars, YAML or SQL.
_FEATURE_NAMES = (
    *("x", "z", "w", "len", "^a.*$", "*", "label"),
    *("두 단어", "it's", 'say "so"', "back\\slash", "a--b"),
)
_COMMON_FEATURE_OPTIONS: dict[str, list[Any]] = {
    "smoothing": [0, 0.5, 1e-6, 100],
    "weight": [0.5, 0, 3],
    "missing": ["error"],
    "missing_values": [["2", "c"]],
    "offsets": [{"A": 0.5, "B": -2}],
}
_TOP_LEVEL_OPTIONS: dict[str, list[Any]] = {
    "prior": ["uniform", {"A": 0.25, "B": 0.75, "C": 0}],
    "classes": [["A", "B", "C"]],
    "temperature": [2.5, 0.5],
    "sample_weight": ["row weight"],
    "costs": [{"A": {"B": 5}}, {"B": {"A": 0.25, "B": -1}, "C": {"A": 0}}],
    "abstain_below": [0.6, 0.5],
    "case_sensitive": [True],
    "aliases": [{"A.": "A"}],
    "data": [{"missing": ["NA", "3"]}],
    "defaults": [{"categorical": {"smoothing": 0.25}, "binned": {"bins": 3, "missing": "level"}}],
}
# Between them these use every operator and function of derived columns.
_EXPRESSIONS = (
    "p / `q r`",
    "ln(abs(p - 2) * 0.5) + null_if(`q r`, 1)",
    "hour(at)",
    "weekday(at) * 100 + day(at)",
    "day(at, 'Asia/Seoul')",
    "year(at) - month(at)",
    "-days(at - p)",
    "length(note)",
    "p >= 2 and not `q r` < p or p == 7",
    "if(p > 3 or `q r` != 1, p, 0 - `q r`) + (p <= 1)",
    "(kind in ['a', 'it''s']) + 2 * (p not in [1, 2.5]) + 4 * (kind != 'B')",
    "if(kind == note, 1, 0) + (at > '2020-02-29') * month(at)",
)
# These give text, so only a feature of levels can read them.
_TEXT_EXPRESSIONS = ("if(p > 2, 'high', kind)", "if(kind in ['a', 'b'], 'A', if(p, note, 'b'))")
_RELATED = {
    "as_of": "as of",
    "related": {
        "orders": {"key": "id", "time": "placed"},
        "notes": {"key": {"id": "owner", "region": "area"}},
    },
}
# Between them these use every aggregate and both of its options.
_AGGREGATES = (
    "count(orders)",
    "count(orders, days=30, where=orders.status == 'refunded') + count(notes.text)",
    "sum(orders.amount, days=0.5) - sum(notes.size * 2)",
    "mean(orders.amount, where=orders.status in ['a', 'b'] or orders.amount > 2)",
    "mean(orders.status == 'a', days=30)",
    "max(orders.amount, days=2) - min(orders.amount)",
    "distinct(orders.status, days=30) + 10 * distinct(notes.size + 1)",
    "last(orders.amount, days=400)",
    "days_since(orders, where=orders.amount >= 1)",
    "if(count(orders, days=2) > 1, hour(`as of`), max(hour(orders.placed)))",
)
_TEXT_AGGREGATES = ("last(orders.status)", "last(if(orders.amount > 1, 'big', orders.status), days=30)")


# Tables


def from_model(
    model: Model, *, overrides: Overrides | None = None, max_rows: int = _QUERY_ROWS
) -> TableStrategy:
    """Draw tables to predict from what a trained model knows.

    Cells are its levels and words, and numbers in and just outside its ranges and on its bin edges, in the
    columns' own types. Some are missing or unseen, where the model accepts that. Rows meet and just miss the
    spec's conditions, and hold their related rows as lists of records.

    Args:
        model: A trained model.
        overrides: A strategy for the cells of some columns, by the name of the column or of its feature.
        max_rows: The most rows in a table. One with many columns gets fewer.

    Returns:
        A Hypothesis strategy for Polars data frames, which shrinks toward one row of known values.

    Raises:
        SpecError: If `model` is not a trained model, an override names a derived or unknown column, or no row
            can be found that the model accepts.

    Example:
        >>> import bayesdsl
        >>> from hypothesis import given, settings
        >>> spec = {"target": "y", "features": {"plan": "categorical"}}
        >>> model = bayesdsl.compile(spec).fit({"plan": ["free", "free", "paid"], "y": ["a", "a", "b"]})
        >>> @settings(max_examples=1, database=None, deadline=None)
        ... @given(bayesdsl.testing.from_model(model))
        ... def test_rows(rows):
        ...     print(rows.to_dicts())
        >>> test_rows()
        [{'plan': 'free'}]
    """
    if not isinstance(model, Model):
        raise SpecError(
            f"from_model needs a trained model, not {type(model).__name__}; "
            "fit the spec, or open a stored model with load_model"
        )
    generator = RowGenerator(model._fitted, _resolve_overrides(model.spec, overrides or {}))
    row_limit = _limit_rows(max_rows, _count_cells(model.spec), training=False)
    return _row_lists(generator.rows(), row_limit).map(generator.build_table)


def from_spec(
    spec: SpecLike | Model, *, overrides: Overrides | None = None, max_rows: int = _TRAINING_ROWS
) -> TableStrategy:
    """Draw tables on which a spec can be trained, with a row of each class that it needs.

    Args:
        spec: A spec, for which levels, words and labels are invented. Given a trained model instead, the
            tables have its classes and the values that it knows.
        overrides: A strategy for the cells of some columns, by the name of the column or of its feature.
        max_rows: The most rows in a table, unless the classes need more. One with many columns gets fewer.

    Returns:
        A Hypothesis strategy for Polars data frames.

    Raises:
        SpecError: If the spec is invalid, or an override names a derived or unknown column.

    Example:
        >>> import bayesdsl
        >>> from hypothesis import given, settings
        >>> @settings(max_examples=1, database=None, deadline=None)
        ... @given(bayesdsl.testing.from_spec({"target": "y", "features": {"x": "gaussian"}}))
        ... def test_columns(table):
        ...     print(table.columns)
        >>> test_columns()
        ['x', 'y']
    """
    if isinstance(spec, Model):
        parsed = spec.spec
        tables = _training_tables_from_model(spec._fitted, overrides or {}, max_rows, all_classes=True)
    else:
        parsed = as_spec(spec)
        tables = _tables_from_spec(parsed, overrides or {}, max_rows, training=True, all_classes=True)
    return tables.filter(lambda table: not _is_ambiguous(parsed, table))


def queries_from_spec(
    spec: SpecLike | Model, *, overrides: Overrides | None = None, max_rows: int = _QUERY_ROWS
) -> TableStrategy:
    """Draw tables to predict, with unseen levels and words, for a model fitted to a table of `from_spec`.

    Args:
        spec: A spec. Given a trained model instead, this is the same as `from_model`.
        overrides: A strategy for the cells of some columns, by the name of the column or of its feature.
        max_rows: The most rows in a table. One with many columns gets fewer.

    Returns:
        A Hypothesis strategy for Polars data frames that have no target column.

    Raises:
        SpecError: If the spec is invalid, or an override names a derived or unknown column.

    Example:
        >>> import bayesdsl
        >>> from hypothesis import given, settings, strategies as st
        >>> spec = {"target": "y", "features": {"age": "gaussian"}}
        >>> @settings(max_examples=1, database=None, deadline=None)
        ... @given(bayesdsl.testing.queries_from_spec(spec, overrides={"age": st.just(18)}, max_rows=1))
        ... def test_rows(rows):
        ...     print(rows.to_dicts())
        >>> test_rows()
        [{'age': 18}]
    """
    if isinstance(spec, Model):
        return from_model(spec, overrides=overrides, max_rows=max_rows)
    return _tables_from_spec(as_spec(spec), overrides or {}, max_rows, training=False)


def table_pairs(
    spec: Spec | Model, overrides: Overrides
) -> st.SearchStrategy[tuple[pl.DataFrame, pl.DataFrame]]:
    """Draw a table to train on and one to predict, which has dates in the same columns.

    Like a fold, the training table may lack a class that the spec names.
    """
    if isinstance(spec, Model):
        tables = _training_tables_from_model(spec._fitted, overrides, _TRAINING_ROWS)
        return st.tuples(tables, from_model(spec, overrides=overrides))

    @cache
    def queries(date_columns: frozenset[str]) -> TableStrategy:
        return _tables_from_spec(spec, overrides, _QUERY_ROWS, training=False, date_columns=date_columns)

    def pair_with_query(train: pl.DataFrame) -> st.SearchStrategy[tuple[pl.DataFrame, pl.DataFrame]]:
        date_columns = frozenset(column.name for column in train if column.dtype == pl.Date)
        return st.tuples(st.just(train), queries(date_columns))

    tables = _tables_from_spec(spec, overrides, _TRAINING_ROWS, training=True, date_columns=None)
    return tables.flatmap(pair_with_query)


def _tables_from_spec(
    spec: Spec,
    overrides: Overrides,
    max_rows: int,
    *,
    training: bool,
    all_classes: bool = False,
    date_columns: Collection[str] | None = (),
) -> TableStrategy:
    """Draw tables of invented cells: first a way to fill each column, and then the rows.

    With `all_classes`, a table has a row of each class that the spec needs. `date_columns` are the numeric
    columns that hold dates, and None lets any of them do so.
    """
    reader, overrides = ReferenceReader(spec.to_dict(defaults=True)), _resolve_overrides(spec, overrides)
    choices = {
        column: list_column_strategies(
            inputs, reader, training, dates=None if date_columns is None else column in date_columns
        )
        for column, inputs in group_main_inputs(spec).items()
    }
    if spec.sample_weight is not None and (training or spec.sample_weight in choices):
        # Every feature accepts small whole numbers, should one read the weights too.
        weights = [1.0, 2.0, 3.0] if spec.sample_weight in choices else [1.0, 2.0, 3.0, 0.5, 0.0, 1000.0]
        choices[spec.sample_weight] = [ColumnStrategy(pl.Float64, non_missing_elements(weights, reader))]
    prior_labels = _find_labels_with_prior(spec)
    required = _find_required_labels(spec, reader) if all_classes and spec.target not in overrides else []
    if training:
        choices[spec.target] = _list_label_strategies(spec, reader)
    if required:
        choices[spec.target] = [ColumnStrategy(pl.String, elements([*required, *required, None]))]
    choices |= {
        column: [ColumnStrategy(None, cells)] for column, cells in overrides.items() if column in choices
    }
    related = find_related_rows(spec, overrides)
    row_limit = _limit_rows(max_rows, len(choices) + _CELLS_PER_RELATED * len(related), training=training)
    patches = list_condition_patches(serialise_derived_inputs(spec).values())
    unpatched = {*overrides, spec.sample_weight}
    choosers = {column: st.sampled_from(options) for column, options in choices.items()}

    @st.composite
    def tables(draw: st.DrawFn) -> pl.DataFrame:
        chosen = {column: draw(chooser) for column, chooser in choosers.items()}
        dtypes = {column: choice.dtype for column, choice in chosen.items()}
        cells = {column: choice.cells for column, choice in chosen.items()}
        cells |= {table.name: table.lists() for table in related}
        row = st.tuples(*cells.values()).map(lambda drawn: dict(zip(cells, drawn, strict=True)))
        patchable = {column: dtype for column, dtype in dtypes.items() if column not in unpatched}
        rows = draw(_row_lists(patched_rows(row, patches, patchable, related), row_limit))
        if (spec.derived or related) and not _is_accepted(
            spec, build_frame(rows, dtypes, related), overrides
        ):
            rows = [row for row in rows if _is_accepted(spec, build_frame([row], dtypes, related), overrides)]
            assume(rows)
        if len(rows) < len(required):
            rows = (rows * len(required))[: len(required)]
        columns = {column: [row[column] for row in rows] for column in cells}
        if required:
            _give_each_label_a_row(spec, columns, required)
        if training:
            _make_trainable(spec, columns, reader, prior_labels, overrides)
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return build_frame(rows, dtypes, related)

    return tables()


def _training_tables_from_model(
    fitted: FittedModel, overrides: Overrides, max_rows: int, *, all_classes: bool = False
) -> TableStrategy:
    """Draw tables of the values and classes that a model knows.

    With `all_classes`, a table has a row of each class that the spec needs.
    """
    spec, reader = fitted.spec, ReferenceReader(fitted.spec.to_dict(defaults=True))
    overrides = _resolve_overrides(spec, overrides)
    labels = [label for label, prior in zip(fitted.classes.labels, fitted.prior, strict=True) if prior]
    required = []
    if all_classes and spec.target not in overrides and _find_required_labels(spec, reader):
        named = fitted.classes.find(spec, [label for label, _, _ in iter_mentioned_classes(spec)])
        required = list(dict.fromkeys(fitted.classes.labels[index] for index in named if index >= 0))
        if len(required) == 1:
            required += [label for label in labels if label not in required][:1]
    training_columns = {spec.target: overrides.get(spec.target, elements(labels))}
    if spec.sample_weight is not None:
        weights = non_missing_elements([1.0, 2.0, 3.0], reader)
        training_columns[spec.sample_weight] = overrides.get(spec.sample_weight, weights)
    generator = RowGenerator(fitted, overrides | training_columns)
    row_limit = _limit_rows(max_rows, _count_cells(spec) + 1, training=True)
    row_lists = _row_lists(generator.rows(), row_limit)

    @st.composite
    def tables(draw: st.DrawFn) -> pl.DataFrame:
        table = generator.build_table(draw(row_lists))
        # The rows are repeated until there is one for each required label.
        table = table[[index % len(table) for index in range(max(len(table), len(required)))]]
        columns = {column.name: column for column in table}
        for name, cells in training_columns.items():
            if name not in columns:
                fixed = required if name == spec.target else []
                drawn = [draw(cells) for _ in range(len(table) - len(fixed))]
                columns[name] = pl.Series(name, [*fixed, *drawn], strict=False)
        return pl.DataFrame(list(columns.values()))

    return tables()


def _count_cells(spec: Spec) -> int:
    """Return about how many cells are drawn for a row to predict."""
    return len(group_main_inputs(spec)) + _CELLS_PER_RELATED * len(find_related_rows(spec, {}))


def _row_lists(row: st.SearchStrategy[Row], max_rows: int) -> st.SearchStrategy[list[Row]]:
    """Draw 1 to `max_rows` rows, of which shrinking can drop any."""
    drawn = st.lists(st.tuples(_KEEP_ROW, row), min_size=1, max_size=max_rows)
    return drawn.map(lambda rows: [values for kept, values in rows if kept] or [rows[0][1]])


def _limit_rows(max_rows: int, columns: int, *, training: bool) -> int:
    """Return how many rows of this width fit in the budget of cells, of which a query gets a quarter."""
    affordable = max(3, _MAX_CELLS // columns) if training else _MAX_CELLS // 4 // columns
    return max(1, min(max_rows, affordable))


def _resolve_overrides(spec: Spec, overrides: Overrides) -> dict[str, st.SearchStrategy[Any]]:
    """Return the strategy of each overridden column. The name of a feature stands for its columns."""
    columns = {spec.target, spec.sample_weight or spec.target, *group_main_inputs(spec)}
    for table in find_related_rows(spec, {}):
        columns |= {table.name, *(f"{table.name}.{name}" for name in (*table.inputs, table.time) if name)}
    by_column = {}
    for name, strategy in overrides.items():
        if name in spec.derived:
            raise SpecError(
                f"cannot override {quoted(name)}, which is derived; override the columns that it reads"
            )
        if name in columns:
            by_column[name] = strategy
        elif name in spec.features:
            sources = [source.column for source in iter_source_inputs(link_features(spec)[name].inputs)]
            if not columns.issuperset(sources):
                raise SpecError(
                    f"cannot override {quoted(name)}, which reads an aggregate; "
                    "override the related table, or its columns by their dotted names"
                )
            by_column |= dict.fromkeys(sources, strategy)
        else:
            hint = did_you_mean(name, columns | set(spec.features))
            raise SpecError(f"cannot override {quoted(name)}: the spec has no such column; {hint}")
    return by_column


def _is_ambiguous(spec: Spec, table: pl.DataFrame) -> bool:
    """Tell whether training refuses a table because it can be read in more than one way."""
    try:
        with collect_warnings():
            compile(spec).fit(table)
    except DataError as error:
        # Other errors are let through, since an override may make a table invalid on purpose.
        return isinstance(error, AmbiguityError)
    return False


def _is_accepted(spec: Spec, rows: pl.DataFrame, overrides: Overrides) -> bool:
    """Tell whether the features accept some rows, as a lognormal does only if they derive a number above 0.

    Overridden cells are not judged unless something is derived from them, as they may be invalid on purpose.
    """
    inputs = [each for each in collect_inputs(spec) if each.column not in overrides]
    sources = list(iter_source_inputs(inputs))
    request = ColumnRequest(
        tuple(source.column for source in sources),
        lists=find_list_columns(sources),
        numeric=find_numeric_columns(sources),
        relations=find_relations(spec),
    )
    reader = BatchReader(spec.data.missing, spec.case_sensitive)
    try:
        with collect_warnings(), listen_to_progress(None):
            for batch in open_table(rows, spec.data).batches(request) if sources else ():
                for column_input in inputs:
                    reader.read_for_training(column_input, batch)
    except DataError:
        return False
    return True


# Labels


def get_declared_labels(spec: Spec) -> list[str]:
    """Return the labels that the spec lists under `classes` or, failing that, under `prior`."""
    return list(spec.classes or (spec.prior if isinstance(spec.prior, dict) else ()))


def _find_labels_with_prior(spec: Spec) -> list[str]:
    """Return the labels whose declared prior is above 0. If there are any, a table needs one of them."""
    return [label for label, prior in spec.prior.items() if prior] if isinstance(spec.prior, dict) else []


def _find_required_labels(spec: Spec, reader: ReferenceReader) -> list[str]:
    """Return the labels that training must see: those that a spec without `classes` names in its options.

    If it names only one, other labels are added, unless a declared prior rules them out.
    """
    named = {reader.make_key(label): label for label, _, _ in iter_mentioned_classes(spec)}
    if spec.classes or not named:
        return []
    if len(named) == 1 and not isinstance(spec.prior, dict):
        others = ["true", "false"] if spec.target_type == "boolean" else ["0", "1"]
        return list(({label: label for label in others} | named).values())
    return list(named.values())


def _list_label_strategies(spec: Spec, reader: ReferenceReader) -> list[ColumnStrategy]:
    """Return the ways to fill the target column: with the declared labels, or else with invented ones."""
    if declared := get_declared_labels(spec):
        keys = set(map(reader.make_key, declared))
        aliases = [alias for alias, label in spec.aliases.items() if reader.make_key(label) in keys]
        # Favouring the first few spellings lets a small table have several rows of one class.
        favoured = [*declared, *aliases][:6]
        labels = non_missing_elements([*favoured, *favoured, None], reader) | elements(declared)
        return [ColumnStrategy(pl.String, labels)]
    in_costs = [label for actual, row in (spec.costs or {}).items() for label in (actual, *row)]
    texts = [*in_costs[:4], "A", "B", *list(spec.aliases)[:3], "C", "A", "B", "a ", "합격", None]
    by_type = {
        "text": ColumnStrategy(pl.String, st.sampled_from(texts)),
        "integer": ColumnStrategy(pl.Int64, st.sampled_from([0, 1, 2, 10, -1, 0, 1, None])),
        "boolean": ColumnStrategy(pl.Boolean, st.booleans()),
    }
    if spec.target_type is not None:
        return [by_type[spec.target_type]]
    return [by_type["text"]] if in_costs or spec.aliases else list(by_type.values())


def _give_each_label_a_row(spec: Spec, columns: dict[str, list[Any]], labels: list[str]) -> None:
    """Put the labels in the first rows of `columns`, and give those rows a weight if they have none."""
    columns[spec.target][: len(labels)] = labels
    if weights := columns.get(spec.sample_weight or ""):
        weights[: len(labels)] = [weight or 1.0 for weight in weights[: len(labels)]]


def _make_trainable(
    spec: Spec,
    columns: dict[str, list[Any]],
    reader: ReferenceReader,
    prior_labels: list[str],
    overrides: Overrides,
) -> None:
    """Repair the first row in place if training could use no row, rather than throw the table away.

    A usable row has a weight above 0 and a label, which must be among the `prior_labels` if there are any.
    """
    labels, weights = columns[spec.target], columns.get(spec.sample_weight or "")
    prior_keys = {reader.read_label(label, False) for label in prior_labels}

    def is_usable(index: int) -> bool:
        has_label = reader.read_level(labels[index]) is not None and (
            not prior_keys or reader.read_label(labels[index], False) in prior_keys
        )
        return has_label and (weights is None or weights[index] > 0)

    if any(map(is_usable, range(len(labels)))):
        return
    if spec.target not in overrides and (prior_labels or labels[0] is None):
        labels[0] = [*prior_labels, *get_declared_labels(spec), "1"][0]
    if weights is not None and spec.sample_weight not in overrides:
        weights[0] = 1.0
    assume(is_usable(0))


# Specs


def specs(
    *, distributions: Sequence[str] = BUILT_IN_NAMES, max_features: int = 4, related: bool = False
) -> st.SearchStrategy[Spec]:
    """Draw valid specs that between them use every option, under awkward column names.

    Args:
        distributions: The names of the distributions that features may have. By default they are the
            built-in ones. The values of a plug-in's options come from its `examples`.
        max_features: The most features in a spec.
        related: Whether the features read related tables, through aggregates or directly.

    Returns:
        A Hypothesis strategy for a `Spec`, whose target is "y".

    Raises:
        SpecError: While drawing, if a distribution is unknown.

    Example:
        >>> import bayesdsl
        >>> from hypothesis import given, settings
        >>> @settings(max_examples=1, database=None, deadline=None)
        ... @given(bayesdsl.testing.specs(distributions=["poisson"], max_features=1))
        ... def test_spec(spec):
        ...     print([feature.distribution for feature in spec.features.values()])
        >>> test_spec()
        ['poisson']
    """
    names = elements([*_FEATURE_NAMES, *(f"x{number}" for number in range(max_features))])
    features = st.dictionaries(names, _feature_options(distributions), min_size=1, max_size=max_features)
    plain = st.builds(_build_spec, _option_subsets(_TOP_LEVEL_OPTIONS), features, st.booleans())
    return plain.flatmap(lambda spec: _derived_specs(spec, related))


def _option_subsets(options: Mapping[str, Sequence[Any]]) -> st.SearchStrategy[dict[str, Any]]:
    """Draw up to five of the options, each with one of its values."""
    # Most options stay at their defaults, so that each is also met nearly alone.
    pairs = [(key, value) for key, values in options.items() for value in values]
    return st.lists(elements(pairs), max_size=5).map(dict)


@st.composite
def _feature_options(draw: st.DrawFn, distributions: Sequence[str]) -> dict[str, Any]:
    """Draw the options of one feature, leaving out any that conflicts with those drawn before it."""
    distribution = draw(st.sampled_from(distributions))
    feature_class = find_distribution(distribution)
    if feature_class is None:
        raise SpecError(f"unknown distribution {quoted(distribution)}")
    options = {"distribution": distribution} | feature_class.minimal_options()
    for name, value in draw(_option_subsets({**_COMMON_FEATURE_OPTIONS, **feature_class.examples})).items():
        if not any(feature_class.model_validate(options | {name: value}).conflicts(False)):
            options[name] = value
    return options


def _build_spec(top_level: dict[str, Any], features: dict[str, Any], add_parents: bool) -> Spec:
    """Assemble a spec from drawn parts.

    With `add_parents`, each feature that may have parents gets the nearest such features before it, and
    the span of any that has one.
    """
    spec_dict = {"target": "y", **top_level, "features": features}
    if add_parents:
        eligible = [
            name
            for name, feature in as_spec(spec_dict).features.items()
            if not feature.explain_why_no_parents()
        ]
        parents: dict[str, dict[str, Any]] = {
            name: {"parents": eligible[:index][-limits.PARENTS :]} for index, name in enumerate(eligible)
        }
        for child in parents.values():
            spans = [features[parent]["span"] for parent in child["parents"] if "span" in features[parent]]
            child |= {"span": spans[0]} if spans else {}
        spec_dict["features"] = {name: options | parents.get(name, {}) for name, options in features.items()}
    return as_spec(spec_dict)


@st.composite
def _derived_specs(draw: st.DrawFn, spec: Spec, related: bool) -> Spec:
    """Draw where the columns of a spec come from.

    Without `related`, the first may be derived. With it, each is an aggregate or a column of a related table.
    """
    spec_dict: dict[str, Any] = spec.to_dict() | {"derived": {}} | (_RELATED if related else {})
    for index, (name, feature) in enumerate(list(spec.features.items())[: None if related else 1]):
        first, options = feature.inputs()[0], spec_dict["features"][name]
        kind = first.accepts.kind
        takes_any_number = kind in ("numbers", "levels") and first.accepts.domain == "any"
        is_free = takes_any_number and not first.refuse_unseen and first.column not in spec_dict["derived"]
        numeric, texts = (_AGGREGATES, _TEXT_AGGREGATES) if related else (_EXPRESSIONS, _TEXT_EXPRESSIONS)
        expressions = [*numeric, *(texts * 2 if kind == "levels" else ())]
        if is_free and draw(st.sampled_from([True, True, True, False] if related else [False, True])):
            spec_dict["derived"][first.column] = draw(st.sampled_from(expressions))
        elif related and [*feature.column_names()] == [feature.column]:
            table = (
                draw(st.sampled_from(["orders", "orders", "notes"]))
                if kind in ("lists", "text")
                else "profile"
            )
            spec_dict["related"] = {"profile": {"key": "id"}} | spec_dict["related"]
            options = options if isinstance(options, dict) else {"distribution": options}
            spec_dict["features"][name] = options | {"column": f"{table}.c{index}"}
    return as_spec(spec_dict)
