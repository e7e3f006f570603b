"""Hypothesis strategies for specs, and for tables that are valid under a spec or known to a model."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import polars as pl
from hypothesis import assume
from hypothesis import strategies as st

from bayesdsl import limits
from bayesdsl.api import Model, compile
from bayesdsl.columns.base import Input, sources_of
from bayesdsl.distributions.registry import BUILT_IN, family_named
from bayesdsl.errors import DataError, SpecError, collected_warnings, did_you_mean, quoted
from bayesdsl.io.column_reader import Reader
from bayesdsl.io.table import Batch, InvalidValuesError
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.training_checks import AmbiguityError, mentioned_classes
from bayesdsl.spec.definition import Spec, inputs_of, linked
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.testing.column_strategies import Filling, elements, fillings_for, present
from bayesdsl.testing.model_strategies import ModelRows
from bayesdsl.testing.reference.cells import Cells

_NAMES = ("x", "z", "w", "len", "^a.*$", "*", "label", "두 단어", "it's", 'say "so"', "back\\slash", "a--b")
_SHARED: dict[str, list[Any]] = {
    "smoothing": [0, 0.5, 1e-6, 100],
    "weight": [0.5, 0, 3],
    "missing": ["error"],
    "missing_values": [["2", "c"]],
    "offsets": [{"A": 0.5, "B": -2}],
}
_TOP: dict[str, list[Any]] = {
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
# Between them these use every operator and function.
_EXPRESSIONS = (
    "p / `q r`",
    "ln(abs(p - 2) * 0.5) + null_if(`q r`, 1)",
    "hour(at)",
    "weekday(at) * 100 + day(at)",
    "day(at, 'Asia/Seoul')",
    "year(at) - month(at)",
    "-days(at - p)",
    "length(note)",
)


def _some_options(options: Mapping[str, Sequence[Any]]) -> st.SearchStrategy[dict[str, Any]]:
    # Most options stay at their defaults, so that each is also met nearly alone.
    pairs = [(key, value) for key, values in options.items() for value in values]
    return st.lists(elements(pairs), max_size=5).map(dict)


@st.composite
def _features(draw: st.DrawFn, distributions: Sequence[str]) -> dict[str, Any]:
    distribution = draw(st.sampled_from(distributions))
    family = family_named(distribution)
    if family is None:
        raise SpecError(f"unknown distribution {quoted(distribution)}")
    options = {"distribution": distribution} | family.least()
    for name, value in draw(_some_options({**_SHARED, **family.examples})).items():
        if not any(family.model_validate(options | {name: value}).conflicts(False)):
            options[name] = value
    return options


def specs(*, distributions: Sequence[str] = BUILT_IN, max_features: int = 4) -> st.SearchStrategy[Spec]:
    """Valid specs that between them use every option, under awkward column names."""
    names = elements([*_NAMES, *(f"x{number}" for number in range(max_features))])
    features = st.dictionaries(names, _features(distributions), min_size=1, max_size=max_features)
    return st.builds(
        _spec, _some_options(_TOP), features, st.none() | st.sampled_from(_EXPRESSIONS), st.booleans()
    )


def _spec(top: dict[str, Any], features: dict[str, Any], expression: str | None, linked: bool) -> Spec:
    plain = {"target": "y", **top, "features": features}
    if linked:
        fit = [name for name, own in as_spec(plain).features.items() if not own.unfit_for_parents()]
        parents = {name: {"parents": fit[:at][-limits.PARENTS :]} for at, name in enumerate(fit)}
        plain["features"] = {name: options | parents.get(name, {}) for name, options in features.items()}
    first = inputs_of(as_spec(plain))[0]
    takes_any_number = first.accepts.kind in ("numbers", "levels") and first.accepts.domain == "any"
    if expression and takes_any_number and not first.refuse_unseen:
        plain["derived"] = {first.column: expression}
    return as_spec(plain)


Overrides = Mapping[str, st.SearchStrategy[Any]]
Tables = st.SearchStrategy[pl.DataFrame]
Row = TypeVar("Row")

# Hypothesis has a budget for each example, so a wide table gets fewer rows.
_CELLS = 240
_TRAINING_ROWS = 12
_QUERY_ROWS = 4
# Hypothesis can seldom cut a long row out of the middle of a list, but it can shrink this to False.
_KEPT = st.sampled_from([False, *[True] * 15])


def from_model(model: Model, *, overrides: Overrides | None = None, max_rows: int = _QUERY_ROWS) -> Tables:
    """Draw tables to predict from what a trained model knows. They shrink to one plain row.

    Cells are its levels and words, and numbers in and just outside its ranges and on its bin edges, in the
    columns' own types. Some are missing or unseen, where the model accepts that. `overrides` maps a column
    or a feature to a strategy for its cells.
    """
    if not isinstance(model, Model):
        raise SpecError(
            f"from_model needs a trained model, not {type(model).__name__}; "
            "fit the spec, or open a stored model with load_model"
        )
    rows = ModelRows(model._fitted, _overrides_by_column(model.spec, overrides or {}))
    most = _most_rows(max_rows, len(_readers(model.spec)), training=False)
    return _some(rows.strategy(), most).map(rows.table)


def from_spec(
    spec: SpecLike | Model, *, overrides: Overrides | None = None, max_rows: int = _TRAINING_ROWS
) -> Tables:
    """Draw tables to train on. Given a model, they have its classes and the values that it knows.

    `overrides` maps a column or a feature to a strategy for its cells.
    """
    if isinstance(spec, Model):
        fixed, tables = spec.spec, _training_tables_of(spec._fitted, overrides or {}, max_rows, whole=True)
    else:
        fixed = as_spec(spec)
        tables = _tables(fixed, overrides or {}, max_rows, training=True, whole=True)
    return tables.filter(lambda table: not _is_ambiguous(fixed, table))


def queries_from_spec(
    spec: SpecLike | Model, *, overrides: Overrides | None = None, max_rows: int = _QUERY_ROWS
) -> Tables:
    """Draw tables to predict for a model of `from_spec`'s tables. Given a model, this is `from_model`."""
    if isinstance(spec, Model):
        return from_model(spec, overrides=overrides, max_rows=max_rows)
    return _tables(as_spec(spec), overrides or {}, max_rows, training=False)


def table_pairs(
    spec: Spec | Model, overrides: Overrides
) -> st.SearchStrategy[tuple[pl.DataFrame, pl.DataFrame]]:
    """Draw a table to train on and one to predict, which has dates in the same columns.

    Like a fold, the training table may lack a class that the spec names.
    """
    if isinstance(spec, Model):
        tables = _training_tables_of(spec._fitted, overrides, _TRAINING_ROWS)
        return st.tuples(tables, from_model(spec, overrides=overrides))

    @cache
    def queries(dated: frozenset[str]) -> Tables:
        return _tables(spec, overrides, _QUERY_ROWS, training=False, dated=dated)

    def with_query(train: pl.DataFrame) -> st.SearchStrategy[tuple[pl.DataFrame, pl.DataFrame]]:
        dated = frozenset(column.name for column in train if column.dtype == pl.Date)
        return st.tuples(st.just(train), queries(dated))

    return _tables(spec, overrides, _TRAINING_ROWS, training=True, dated=None).flatmap(with_query)


def _is_ambiguous(spec: Spec, table: pl.DataFrame) -> bool:
    try:
        with collected_warnings():
            compile(spec).fit(table)
    except DataError as error:
        # An override may make a table invalid on purpose.
        return isinstance(error, AmbiguityError)
    return False


def _readers(spec: Spec) -> dict[str, list[Input]]:
    """Return what is read of each column of the table."""
    readers: dict[str, list[Input]] = {}
    for wanted in sources_of(inputs_of(spec)):
        readers.setdefault(wanted.column, []).append(wanted)
    return readers


def _overrides_by_column(spec: Spec, overrides: Overrides) -> dict[str, st.SearchStrategy[Any]]:
    """Return the strategy of each overridden column. The name of a feature stands for its columns."""
    columns = {spec.target, spec.sample_weight or spec.target, *_readers(spec)}
    by_column = {}
    for name, strategy in overrides.items():
        if name in spec.derived:
            raise SpecError(
                f"cannot override {quoted(name)}, which is derived; override the columns that it reads"
            )
        if name in columns:
            by_column[name] = strategy
        elif name in spec.features:
            by_column |= {source.column: strategy for source in sources_of(linked(spec)[name].inputs)}
        else:
            hint = did_you_mean(name, columns | set(spec.features))
            raise SpecError(f"cannot override {quoted(name)}: the spec has no such column; {hint}")
    return by_column


def _most_rows(max_rows: int, columns: int, *, training: bool) -> int:
    return max(1, min(max_rows, max(3, _CELLS // columns) if training else _CELLS // 4 // columns))


def _some(row: st.SearchStrategy[Row], most: int) -> st.SearchStrategy[list[Row]]:
    """Return a strategy for 1 to `most` rows, of which shrinking can drop any."""
    drawn = st.lists(st.tuples(_KEPT, row), min_size=1, max_size=most)
    return drawn.map(lambda rows: [values for kept, values in rows if kept] or [rows[0][1]])


def _training_tables_of(
    fitted: Fitted, overrides: Overrides, max_rows: int, *, whole: bool = False
) -> Tables:
    """Draw a model's rows with its classes. A `whole` table has a row of each class that the spec names."""
    spec, cells = fitted.spec, Cells(fitted.spec.to_dict(defaults=True))
    overrides = _overrides_by_column(spec, overrides)
    labels = [label for label, prior in zip(fitted.classes.labels, fitted.prior, strict=True) if prior]
    needed = []
    if whole and spec.target not in overrides and _needed_labels(spec, cells):
        named = fitted.classes.find(spec, [label for label, _, _ in mentioned_classes(spec)])
        needed = list(dict.fromkeys(fitted.classes.labels[index] for index in named if index >= 0))
        if len(needed) == 1:
            needed += [label for label in labels if label not in needed][:1]
    extra = {spec.target: overrides.get(spec.target, elements(labels))}
    if spec.sample_weight is not None:
        extra[spec.sample_weight] = overrides.get(spec.sample_weight, present([1.0, 2.0, 3.0], cells))
    model_rows = ModelRows(fitted, overrides | extra)
    rows = _some(model_rows.strategy(), _most_rows(max_rows, len(_readers(spec)) + 1, training=True))

    @st.composite
    def tables(draw: st.DrawFn) -> pl.DataFrame:
        table = model_rows.table(draw(rows))
        table = table[[index % len(table) for index in range(max(len(table), len(needed)))]]
        columns = {column.name: column for column in table}
        for name, strategy in extra.items():
            if name not in columns:
                fixed = needed if name == spec.target else []
                drawn = [draw(strategy) for _ in range(len(table) - len(fixed))]
                columns[name] = pl.Series(name, [*fixed, *drawn], strict=False)
        return pl.DataFrame(list(columns.values()))

    return tables()


def _tables(
    spec: Spec,
    overrides: Overrides,
    max_rows: int,
    *,
    training: bool,
    whole: bool = False,
    dated: Collection[str] | None = (),
) -> Tables:
    """Draw tables for a spec. Numeric columns have dates if they are `dated`, or may if that is None."""
    cells, overrides = Cells(spec.to_dict(defaults=True)), _overrides_by_column(spec, overrides)
    kinds = {
        column: fillings_for(inputs, cells, training, dates=None if dated is None else column in dated)
        for column, inputs in _readers(spec).items()
    }
    if spec.sample_weight is not None and (training or spec.sample_weight in kinds):
        counts = spec.sample_weight in kinds
        kinds[spec.sample_weight] = [
            Filling(
                pl.Float64, present([1.0, 2.0, 3.0] if counts else [1.0, 2.0, 3.0, 0.5, 0.0, 1000.0], cells)
            )
        ]
    anchors = _anchors(spec)
    needed = _needed_labels(spec, cells) if whole and spec.target not in overrides else []
    if training:
        kinds[spec.target] = _labels(spec, cells)
    if needed:
        kinds[spec.target] = [Filling(pl.String, elements([*needed, *needed, None]))]
    kinds |= {column: [Filling(None, strategy)] for column, strategy in overrides.items() if column in kinds}
    most = _most_rows(max_rows, len(kinds), training=training)
    choices = {column: st.sampled_from(options) for column, options in kinds.items()}

    @st.composite
    def tables(draw: st.DrawFn) -> pl.DataFrame:
        chosen = {column: draw(choice) for column, choice in choices.items()}
        row = st.tuples(*(kind.cells for kind in chosen.values()))
        rows = draw(_some(row, most))
        if spec.derived:
            assume(rows := [own for own in rows if _derivable(spec, chosen, own)])
        rows = (rows * len(needed))[: len(needed)] if len(rows) < len(needed) else rows
        columns = dict(zip(chosen, map(list, zip(*rows, strict=True)), strict=True))
        if needed:
            _give_each_a_row(spec, columns, needed)
        if training:
            _make_trainable(spec, columns, cells, anchors, overrides)
        return pl.DataFrame(
            [pl.Series(name, columns[name], kind.dtype, strict=False) for name, kind in chosen.items()]
        )

    return tables()


def _derivable(spec: Spec, fillings: Mapping[str, Filling], row: Sequence[Any]) -> bool:
    """Whether the features accept what is derived from a row, as a lognormal does only above 0."""
    columns = {
        name: pl.Series([cell], dtype=filling.dtype, strict=False)
        for (name, filling), cell in zip(fillings.items(), row, strict=True)
    }
    reader, batch = Reader(spec.data.missing, spec.case_sensitive), Batch(columns, range(1))
    try:
        for wanted in inputs_of(spec):
            if wanted.derivation is not None:
                reader.read_for_training(wanted, batch)
    except InvalidValuesError:
        return False
    return True


def _declared_labels(spec: Spec) -> list[str]:
    return list(spec.classes or (spec.prior if isinstance(spec.prior, dict) else ()))


def _anchors(spec: Spec) -> list[str]:
    """The labels of which a table needs at least one."""
    return [label for label, p in spec.prior.items() if p] if isinstance(spec.prior, dict) else []


def _needed_labels(spec: Spec, cells: Cells) -> list[str]:
    """Return the classes that the spec names without listing them, which a whole table must have."""
    named = {cells.make_key(label): label for label, _, _ in mentioned_classes(spec)}
    if spec.classes or not named:
        return []
    if len(named) == 1 and not isinstance(spec.prior, dict):
        rivals = ["true", "false"] if spec.target_type == "boolean" else ["0", "1"]
        return list(({rival: rival for rival in rivals} | named).values())
    return list(named.values())


def _give_each_a_row(spec: Spec, columns: dict[str, list[Any]], labels: list[str]) -> None:
    columns[spec.target][: len(labels)] = labels
    if weights := columns.get(spec.sample_weight or ""):
        weights[: len(labels)] = [weight or 1.0 for weight in weights[: len(labels)]]


def _labels(spec: Spec, cells: Cells) -> list[Filling]:
    named = [label for actual, row in (spec.costs or {}).items() for label in (actual, *row)]
    if declared := _declared_labels(spec):
        keys = set(map(cells.make_key, declared))
        spellings = [
            *declared,
            *(alias for alias, label in spec.aliases.items() if cells.make_key(label) in keys),
        ]
        return [
            Filling(pl.String, present([*spellings[:6], *spellings[:6], None], cells) | elements(declared))
        ]
    text = Filling(
        pl.String,
        st.sampled_from([*named[:4], "A", "B", *list(spec.aliases)[:3], "C", "A", "B", "a ", "합격", None]),
    )
    kinds = {
        "text": text,
        "integer": Filling(pl.Int64, st.sampled_from([0, 1, 2, 10, -1, 0, 1, None])),
        "boolean": Filling(pl.Boolean, st.booleans()),
    }
    if spec.target_type is not None:
        return [kinds[spec.target_type]]
    return [text] if named or spec.aliases else list(kinds.values())


def _make_trainable(
    spec: Spec, columns: dict[str, list[Any]], cells: Cells, anchors: list[str], overrides: Overrides
) -> None:
    """Mend the first row if no row has a label and a weight, rather than throw the table away."""
    labels, weights = columns[spec.target], columns.get(spec.sample_weight or "")
    wanted = {cells.read_label(label, False) for label in anchors}

    def counts(at: int) -> bool:
        usable = cells.read_level(labels[at]) is not None and (
            not wanted or cells.read_label(labels[at], False) in wanted
        )
        return usable and (weights is None or weights[at] > 0)

    if any(map(counts, range(len(labels)))):
        return
    if spec.target not in overrides and (anchors or labels[0] is None):
        labels[0] = [*anchors, *_declared_labels(spec), "1"][0]
    if weights is not None and spec.sample_weight not in overrides:
        weights[0] = 1.0
    assume(counts(0))
