"""A Case, which is a spec, a table to train on and rows to predict, and the parts that laws are made of."""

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

from bayesdsl import limits
from bayesdsl.api import Model, compile
from bayesdsl.columns.base import Input, sources_of
from bayesdsl.errors import collected_warnings, listed, quoted, warn
from bayesdsl.model.training_checks import allowing_ambiguities
from bayesdsl.spec.definition import Spec, derivations_read, inputs_of, linked, tolerant, with_parents
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.testing.column_strategies import integers
from bayesdsl.testing.reference.cells import Cells
from bayesdsl.testing.reference.exact import ExactScores, NoFormulaError, Reference
from bayesdsl.testing.strategies import Overrides, table_pairs
from bayesdsl.verify.counterexamples import as_lines


def with_few_features(spec: Spec, seed: int) -> Spec:
    if len(spec.features) <= limits.LAW_FEATURES:
        return spec
    warn(
        f"the laws are tried on {limits.LAW_FEATURES} of the {len(spec.features):,} features; "
        "another seed chooses others"
    )
    chosen = Random(seed).sample(list(spec.features), limits.LAW_FEATURES)
    features = with_parents(spec, chosen)
    return spec.model_copy(update={"features": features, "expectations": ()})


def with_short_lists(spec: Spec) -> Spec:
    """The spec with defaults in place of its long lists."""
    plain: dict[str, Any] = spec.to_dict()
    dropped = []
    if max(len(_declared(spec)), len(spec.costs or ())) > limits.LAW_CLASSES:
        dropped += [key for key in ("classes", "prior", "costs", "aliases") if plain.pop(key, None)]
    for name, feature in spec.features.items():
        options = feature.model_dump(mode="json")
        if len(feature.column_names()) > limits.LAW_FEATURES:
            options["columns"] = plain["features"][name]["columns"] = options["columns"][
                : limits.LAW_FEATURES
            ]
            dropped.append(f"most of {name}.columns")
        if long := [
            key for key, own in options.items() if isinstance(own, list) and len(own) > limits.LAW_LIST
        ]:
            if "edges" in long:
                # A feature with parents, or one that is a parent, must keep some.
                options["edges"], long = options["edges"][: limits.LAW_LIST], [*set(long) - {"edges"}]
                dropped.append(f"{name}.edges")
            plain["features"][name] = {key: own for key, own in options.items() if key not in long}
            dropped += [f"{name}.{key}" for key in long]
    if not dropped:
        return spec
    warn(f"the laws are tried without {listed(dropped)}, as the spec lists too many classes or values")
    return as_spec(plain | {"expectations": []})


def with_short_cells(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    """Text and lists are cut, unless it must match a declared value."""
    free = {wanted.column for wanted in inputs_of(spec) if not wanted.accepts.declared}
    if not _declared(spec):
        free.add(spec.target)
    return pl.DataFrame([_cut(cells) if cells.name in free else cells for cells in rows])


def _cut(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.List:
        return cells.alias("").list.head(limits.LAW_LIST).alias(cells.name)
    if cells.dtype != pl.String:
        return cells
    text = cells.alias("")
    short = text.str.strip_chars_start().str.head(limits.LAW_CHARACTERS)
    return short.zip_with(text.str.len_chars() > limits.LAW_CHARACTERS, text).alias(cells.name)


def _declared(spec: Spec) -> list[str]:
    return list(spec.classes or (spec.prior if isinstance(spec.prior, dict) else ()))


_USUAL_ROUNDING = 1e-7
_SEEDS = st.integers(0, 99)


class Suspended(Exception):
    """A law has nothing to compare in this case. The message says why."""


@contextmanager
def quietly() -> Iterator[None]:
    """Generated tables are odd on purpose, so warnings and doubts about them say nothing."""
    with collected_warnings(), allowing_ambiguities():
        yield


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """What a law is given. `seed` drives any shuffling or splitting that the law does."""

    spec: Spec
    train: pl.DataFrame
    query: pl.DataFrame
    seed: int = 0

    @cached_property
    def model(self) -> Model:
        """The spec, fitted to `train`."""
        return self.fit(self.train)

    def fit(self, train: pl.DataFrame, spec: SpecLike | None = None) -> Model:
        """Another model: of other rows, or of another spec."""
        with quietly():
            return compile(self.spec if spec is None else spec).fit(train)

    @cached_property
    def posteriors(self) -> pl.DataFrame:
        """The model's posteriors for `query`."""
        with quietly():
            return self.model.predict_proba(self.query)

    @cached_property
    def _joint(self) -> pl.DataFrame:
        with quietly():
            return self.model.predict_joint_log_proba(self.query)

    @cached_property
    def reference(self) -> Reference:
        plain, rows = self.spec.to_dict(defaults=True), self.train.to_dicts()
        features = {name: link.feature for name, link in linked(self.spec).items()}
        self.skip_unless_numbers_are_plain()
        try:
            return Reference(plain, features, rows, self.model.classes, derivations_read(self.spec))
        except NoFormulaError as error:
            raise Suspended(str(error)) from None

    @cached_property
    def exact(self) -> list[ExactScores]:
        """For each query row, the reference's `joint` and `posterior` by class, and its `tolerance()`."""
        return [self.reference.answer(row) for row in self.query.to_dicts()]

    @cached_property
    def tolerances(self) -> list[list[float]]:
        """How far rounding may move each posterior. Without a reference formula, a fixed allowance."""
        try:
            return [exact.tolerance() for exact in self.exact]
        except Suspended:
            return [[_USUAL_ROUNDING] * len(self.model.classes)] * len(self.query)

    def without_claims(self) -> dict[str, Any]:
        """The spec as plain data whose features may be renamed or removed."""
        return self.spec.to_dict(defaults=True) | {"expectations": []}

    def random(self) -> Random:
        return Random(self.seed)

    def skip(self, reason: str) -> NoReturn:
        """Say that the law compared nothing. If it says so of every case, it is reported as skipped."""
        raise Suspended(reason)

    def skip_unless_numbers_are_plain(self) -> None:
        """Skip if a numeric column has cells that only the engine reads, such as times of day or "1,5"."""
        cells = Cells(self.spec.to_dict(defaults=True))
        for wanted in sources_of(inputs_of(self.spec)):
            if wanted.accepts.kind != "numbers":
                continue
            read = cells.with_markers(wanted.markers).number
            for cell in (*self.train[wanted.column], *self.query[wanted.column]):
                try:
                    read(cell)
                except (TypeError, ValueError):
                    self.skip(
                        f"the reference reads only plain numbers and dates, but {quoted(wanted.column)} has "
                        f"{quoted(str(cell))}; give that column numbers with overrides"
                    )

    def assert_same(self, posteriors: pl.DataFrame, change: str) -> None:
        """Assert that posteriors for `query`, after `change`, are the model's own to within rounding."""
        own = self.posteriors
        assert posteriors.columns == own.columns, (
            f"{change} changed the classes {own.columns} to {posteriors.columns}"
        )
        allowed = [[2 * bound for bound in row] for row in self.tolerances]
        assert_close(posteriors.rows(), own.rows(), allowed, own.columns, f"after {change}, P")

    def __repr__(self) -> str:
        return (
            f"\n{self.spec.to_yaml()}\ntraining rows:\n{as_lines(self.train)}\nrows "
            f"to predict:\n{as_lines(self.query)}\n"
        )


def assert_close(
    found: Sequence[Sequence[float | None]],
    expected: Sequence[Sequence[float | None]],
    allowed: Sequence[Sequence[float]],
    classes: Sequence[object],
    what: str,
) -> None:
    assert len(found) == len(expected), f"{len(found)} results for {len(expected)} rows"
    for row, cells in enumerate(zip(found, expected, allowed, strict=True)):
        for label, one, other, bound in zip(classes, *cells, strict=True):
            finite = one is not None and other is not None and math.isfinite(one) and math.isfinite(other)
            close = finite and abs(one - other) <= bound  # type: ignore[operator]
            assert one == other or close, f"{what}({label}) of row {row} is {one}, not {other} ± {bound:.1e}"


def cases(
    spec: SpecLike | Model | st.SearchStrategy[Spec], *, overrides: Overrides | None = None
) -> st.SearchStrategy[Case]:
    """Draw cases for one spec, or for each spec that a strategy draws.

    Given a model, both tables have the values that it knows, and each case fits its spec anew.
    """
    if isinstance(spec, st.SearchStrategy):
        return spec.flatmap(lambda drawn: cases(drawn, overrides=overrides))
    fixed = spec.spec if isinstance(spec, Model) else as_spec(spec)
    pairs = table_pairs(spec if isinstance(spec, Model) else fixed, overrides or {})
    return st.builds(lambda pair, seed: _case(fixed, pair[0], pair[1], seed), pairs, _SEEDS)


def cases_from_rows(spec: Spec, rows: pl.DataFrame) -> st.SearchStrategy[Case]:
    """Cases whose tables are a few rows of a real one."""
    row, cells = integers(0, len(rows) - 1), Cells(spec.to_dict(defaults=True))
    prior = spec.prior if isinstance(spec.prior, Mapping) else {}
    barred = {cells.make_key(label) for label, share in prior.items() if not share}

    def case(train: list[int], query: list[int], seed: int) -> Case:
        assume(not barred.issuperset(map(cells.make_key, rows[spec.target][train])))
        return _case(spec, rows[train], rows[query], seed)

    return st.builds(
        case,
        st.lists(row, min_size=2, max_size=40),
        st.lists(row, min_size=1, max_size=4),
        _SEEDS,
    )


def _case(spec: Spec, train: pl.DataFrame, query: pl.DataFrame, seed: int) -> Case:
    """Where an unseen level would be an error, predict a level that training has."""
    plain = spec.to_dict(defaults=True)
    cells = Cells(plain)
    if any(
        own.get("unseen") == "error" and own.get("min_count", 1) > 1 for own in plain["features"].values()
    ):
        # In so few rows, `min_count` may prune every level.
        spec = tolerant(spec)
    for wanted in inputs_of(spec):
        if wanted.refuse_unseen and not wanted.accepts.declared:
            counted = [row for row in train.iter_rows(named=True) if counts(spec, cells, row)]
            for column in _columns_behind(spec, wanted):
                cells_seen = [counted[at % len(counted)][column] for at in range(len(query))]
                query = with_column(query, column, cells_seen, train[column].dtype)
    return Case(spec, train, query, seed)


def _columns_behind(spec: Spec, wanted: Input) -> list[str]:
    """An input's column or, with derived ones about, all columns: a new mixture could be invalid."""
    return [source.column for source in sources_of(inputs_of(spec) if spec.derived else [wanted])]


def counts(spec: Spec, cells: Cells, row: Mapping[str, Any]) -> bool:
    """Whether training uses a row."""
    return cells.read_level(row[spec.target]) is not None and (
        spec.sample_weight is None or row[spec.sample_weight] > 0
    )


def with_column(table: pl.DataFrame, name: str, values: list[Any], dtype: Any) -> pl.DataFrame:
    """The table with one column's cells replaced, whatever the column is called."""
    return pl.DataFrame(
        [pl.Series(name, values, dtype) if column.name == name else column for column in table]
    )
