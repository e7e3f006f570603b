"""Hypothesis strategies for tables that are valid under a spec."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
from hypothesis import assume
from hypothesis import strategies as st

from bayesdsl.compiler import compile
from bayesdsl.engine.ambiguities import AmbiguityError, mentioned_classes
from bayesdsl.errors import DataError, SpecError, collected_warnings, did_you_mean, quoted
from bayesdsl.inputs.values import Input, sources_of
from bayesdsl.reference.cells import Cells
from bayesdsl.spec.model import Spec, inputs_of, linked
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.tables.batch import Batch
from bayesdsl.tables.columns import Reader
from bayesdsl.tables.invalid import InvalidValuesError
from bayesdsl.testing.fillings import Filling, fillings_for, present

Overrides = Mapping[str, st.SearchStrategy[Any]]

# Hypothesis has a budget for each example, so a wide table gets fewer rows.
_CELLS = 240
_TRAINING_ROWS = 12
# Hypothesis can seldom cut a long row out of the middle of a list, but it can shrink this to False.
_KEPT = st.sampled_from([False, *[True] * 15])


def from_spec(
    spec: SpecLike, *, overrides: Overrides | None = None, max_rows: int = _TRAINING_ROWS
) -> st.SearchStrategy[pl.DataFrame]:
    """Training tables for a spec. `overrides` maps a column or a feature to a strategy for its cells."""
    fixed = as_spec(spec)
    tables = _tables(fixed, overrides or {}, max_rows, training=True, whole=True)
    return tables.filter(lambda table: not _is_ambiguous(fixed, table))


def partial_tables(spec: Spec, overrides: Overrides | None) -> st.SearchStrategy[pl.DataFrame]:
    """Training tables for the laws, which like a fold may lack a class that the spec names."""
    return _tables(spec, overrides or {}, _TRAINING_ROWS, training=True)


def _is_ambiguous(spec: Spec, table: pl.DataFrame) -> bool:
    try:
        with collected_warnings():
            compile(spec).fit(table)
    except DataError as error:
        # An override may make a table invalid on purpose.
        return isinstance(error, AmbiguityError)
    return False


def queries_from_spec(
    spec: SpecLike, *, overrides: Overrides | None = None, max_rows: int = 4
) -> st.SearchStrategy[pl.DataFrame]:
    """Tables to predict: no target, and with levels and words that training never has."""
    return _tables(as_spec(spec), overrides or {}, max_rows, training=False)


def _tables(
    spec: Spec, overrides: Overrides, max_rows: int, *, training: bool, whole: bool = False
) -> st.SearchStrategy[pl.DataFrame]:
    cells = Cells(spec.to_dict(defaults=True))
    readers: dict[str, list[Input]] = {}
    for wanted in sources_of(inputs_of(spec)):
        readers.setdefault(wanted.column, []).append(wanted)
    kinds = {column: fillings_for(inputs, cells, training) for column, inputs in readers.items()}
    if spec.sample_weight is not None and (training or spec.sample_weight in kinds):
        counts = spec.sample_weight in kinds
        kinds[spec.sample_weight] = [
            Filling(
                pl.Float64, present([1.0, 2.0, 3.0] if counts else [1.0, 2.0, 3.0, 0.5, 0.0, 1000.0], cells)
            )
        ]
    known = {spec.target, spec.sample_weight or spec.target, *kinds, *spec.features}
    for name in set(overrides).intersection(spec.derived):
        raise SpecError(
            f"cannot override {quoted(name)}, which is derived; override the columns that it reads"
        )
    for name in set(overrides) - known:
        raise SpecError(
            f"cannot override {quoted(name)}: the spec has no such column; {did_you_mean(name, known)}"
        )
    anchors = _anchors(spec)
    needed = _needed_labels(spec, cells) if whole and spec.target not in overrides else []
    if training:
        kinds[spec.target] = _labels(spec, cells)
    if needed:
        kinds[spec.target] = [Filling(pl.String, st.sampled_from([*needed, *needed, None]))]
    for name, strategy in overrides.items():
        own = [name]
        if name in spec.features and name not in kinds:
            own = [source.column for source in sources_of(linked(spec)[name].inputs)]
        kinds |= {column: [Filling(None, strategy)] for column in own if column in kinds}
    most = max(1, min(max_rows, max(3, _CELLS // len(kinds)) if training else _CELLS // 4 // len(kinds)))
    choices = {column: st.sampled_from(options) for column, options in kinds.items()}

    @st.composite
    def tables(draw: st.DrawFn) -> pl.DataFrame:
        chosen = {column: draw(choice) for column, choice in choices.items()}
        row = st.tuples(*(kind.cells for kind in chosen.values()))
        drawn = draw(st.lists(st.tuples(_KEPT, row), min_size=1, max_size=most))
        rows = [values for kept, values in drawn if kept] or [drawn[0][1]]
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
    named = {cells.fold(label): label for label, _, _ in mentioned_classes(spec)}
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
        keys = set(map(cells.fold, declared))
        spellings = [
            *declared,
            *(alias for alias, label in spec.aliases.items() if cells.fold(label) in keys),
        ]
        return [
            Filling(
                pl.String, present([*spellings[:6], *spellings[:6], None], cells) | st.sampled_from(declared)
            )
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
    wanted = {cells.label(label, False) for label in anchors}

    def counts(at: int) -> bool:
        usable = cells.level(labels[at]) is not None and (
            not wanted or cells.label(labels[at], False) in wanted
        )
        return usable and (weights is None or weights[at] > 0)

    if any(map(counts, range(len(labels)))):
        return
    if spec.target not in overrides and (anchors or labels[0] is None):
        labels[0] = [*anchors, *_declared_labels(spec), "1"][0]
    if weights is not None and spec.sample_weight not in overrides:
        weights[0] = 1.0
    assume(counts(0))
