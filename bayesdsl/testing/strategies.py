"""Hypothesis strategies for tables that are valid under a spec."""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from hypothesis import assume
from hypothesis import strategies as st

from bayesdsl.errors import SpecError, did_you_mean, quoted
from bayesdsl.families.base import Feature
from bayesdsl.inputs.readings import Flags, Levels, Numbers, Text
from bayesdsl.reference.cells import Cells
from bayesdsl.spec.model import Spec
from bayesdsl.spec.parse import SpecLike, as_spec

Overrides = Mapping[str, st.SearchStrategy[Any]]

# Hypothesis has a budget for each example, so a wide table gets fewer rows.
_CELLS = 240
_LEVELS = ("a", "b", "c", "A", " b ", "1", "1.0", "01", "NA", "é", "e\u0301", "서울", "it's", '"q\\', "--")
_WORDS = (
    "a",
    "b",
    "c",
    "the",
    "A",
    "x1",
    "_",
    "it's",
    "42",
    "É",
    "e\u0301",
    "좋은",
    "영화",
    "हिन्दी",
    "中文",
    "🙂",
    "\\",
    "--",
)
_GAPS = (" ", " ", ", ", "\n", "\u00a0", "")
_NEW = ("new", "새로운")
# Hypothesis can seldom cut a long row out of the middle of a list, but it can shrink this to False.
_KEPT = st.sampled_from([False, *[True] * 15])


@dataclass(frozen=True)
class _Kind:
    """One way in which a column may be typed and filled."""

    dtype: Any
    cells: st.SearchStrategy[Any]


def from_spec(
    spec: SpecLike, *, overrides: Overrides | None = None, max_rows: int = 12
) -> st.SearchStrategy[pl.DataFrame]:
    """Training tables for a spec. `overrides` maps a column or a feature to a strategy for its cells."""
    return _tables(as_spec(spec), overrides or {}, max_rows, training=True)


def queries_from_spec(
    spec: SpecLike, *, overrides: Overrides | None = None, max_rows: int = 4
) -> st.SearchStrategy[pl.DataFrame]:
    """Tables to predict: no target, and with levels and words that training never has."""
    return _tables(as_spec(spec), overrides or {}, max_rows, training=False)


def _tables(
    spec: Spec, overrides: Overrides, max_rows: int, *, training: bool
) -> st.SearchStrategy[pl.DataFrame]:
    cells = Cells(spec.to_dict(defaults=True))
    readers: dict[str, list[Feature]] = {}
    for feature in spec.features.values():
        readers.setdefault(feature.column, []).append(feature)
    kinds = {column: _kinds(features, cells, training) for column, features in readers.items()}
    if spec.sample_weight is not None and (training or spec.sample_weight in kinds):
        whole = spec.sample_weight in kinds
        kinds[spec.sample_weight] = [
            _Kind(pl.Float64, _present([1.0, 2.0, 3.0] + [0.5, 0.0, 1000.0] * (not whole), cells))
        ]
    known = {spec.target, spec.sample_weight or spec.target, *kinds, *spec.features}
    for name in set(overrides) - known:
        raise SpecError(
            f"cannot override {quoted(name)}: the spec has no such column; {did_you_mean(name, known)}"
        )
    anchors = _anchors(spec)
    if training:
        kinds[spec.target] = _labels(spec, cells)
    for name, strategy in overrides.items():
        if (
            column := name if name in kinds or name not in spec.features else spec.features[name].column
        ) in kinds:
            kinds[column] = [_Kind(None, strategy)]
    most = max(1, min(max_rows, max(3, _CELLS // len(kinds)) if training else _CELLS // 4 // len(kinds)))
    choices = {column: st.sampled_from(options) for column, options in kinds.items()}

    @st.composite
    def tables(draw: st.DrawFn) -> pl.DataFrame:
        chosen = {column: draw(choice) for column, choice in choices.items()}
        row = st.tuples(*(kind.cells for kind in chosen.values()))
        drawn = draw(st.lists(st.tuples(_KEPT, row), min_size=1, max_size=most))
        rows = [values for kept, values in drawn if kept] or [drawn[0][1]]
        columns = dict(zip(chosen, map(list, zip(*rows, strict=True)), strict=True))
        if training:
            _make_trainable(spec, columns, cells, anchors, overrides)
        return pl.DataFrame(
            [pl.Series(name, columns[name], kind.dtype, strict=False) for name, kind in chosen.items()]
        )

    return tables()


def _present(values: Sequence[Any], cells: Cells) -> st.SearchStrategy[Any]:
    return st.sampled_from([value for value in values if cells.level(value) is not None] or list(values))


def _declared_labels(spec: Spec) -> list[str]:
    return list(spec.classes or (spec.prior if isinstance(spec.prior, dict) else ()))


def _anchors(spec: Spec) -> list[str]:
    """The labels of which a table needs at least one."""
    return [label for label, p in spec.prior.items() if p] if isinstance(spec.prior, dict) else []


def _labels(spec: Spec, cells: Cells) -> list[_Kind]:
    named = [label for actual, row in (spec.costs or {}).items() for label in (actual, *row)]
    if declared := _declared_labels(spec):
        keys = set(map(cells.fold, declared))
        spellings = [
            *declared,
            *(alias for alias, label in spec.aliases.items() if cells.fold(label) in keys),
        ]
        return [
            _Kind(
                pl.String, _present([*spellings[:6], *spellings[:6], None], cells) | st.sampled_from(declared)
            )
        ]
    text = _Kind(
        pl.String,
        st.sampled_from([*named[:4], "A", "B", *list(spec.aliases)[:3], "C", "A", "B", "a ", "합격", None]),
    )
    kinds = {
        "text": text,
        "integer": _Kind(pl.Int64, st.sampled_from([0, 1, 2, 10, -1, 0, 1, None])),
        "boolean": _Kind(pl.Boolean, st.booleans()),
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


def _kinds(features: Sequence[Feature], cells: Cells, training: bool) -> list[_Kind]:
    """Ways to fill a column that satisfy every feature that reads it."""
    inputs = [feature.input() for feature in features]
    gaps = not any(wanted.refuse_missing for wanted in inputs)
    readings = [wanted.reading for wanted in inputs]
    domains: set[str] = {r.domain for r in readings if isinstance(r, Numbers)}
    thresholds = [r.threshold for r in readings if isinstance(r, Flags) and r.threshold is not None]
    flags = [r for r in readings if isinstance(r, Flags) and r.threshold is None]
    closed = [
        w.reading.declared
        for w in inputs
        if isinstance(w.reading, Levels) and w.refuse_unseen and w.reading.declared
    ]
    if closed or (flags and (flags[0].values or len(features) > 1)):
        values = closed[0] if closed else flags[0].values or ("0", "1")["positive" in domains :]
        kinds = [_Kind(pl.String, _present(values, cells))]
    elif flags:
        kinds = [_Kind(pl.Boolean, st.booleans()), _Kind(pl.Int64, st.sampled_from([0, 1]))]
        kinds.append(
            _Kind(pl.String, _present(["no", "yes", "N", "y", "FALSE", " True ", "t", "0", "1.0"], cells))
        )
    elif domains or thresholds:
        marks = [*thresholds, *(edge for f in features for edge in (getattr(f, "edges", None) or ())[:8])]
        kinds = _numbers(domains, marks, as_text=any(isinstance(r, Levels | Text) for r in readings))
    elif isinstance(reading := readings[0], Levels):
        fresh = [] if training or any(wanted.refuse_unseen for wanted in inputs) else _NEW
        levels = [*reading.declared[:12], "other"] if reading.declared else _LEVELS
        kinds = [
            _Kind(dtype, _present([*some, *fresh], cells))
            for dtype, some in ((pl.String, levels[:3]), (pl.String, levels), (pl.Categorical, levels))
        ]
        kinds += [] if reading.declared or len(features) > 1 else [_Kind(pl.Int64, st.integers(0, 3))]
    else:
        kinds = _texts([word for r in readings if isinstance(r, Text) for word in r.stop_words[:3]], training)
    if not gaps:
        read = cells.number if domains or thresholds else cells.level
        return [_Kind(kind.dtype, kind.cells.filter(lambda cell: read(cell) is not None)) for kind in kinds]
    return [*kinds, *(_Kind(kind.dtype, kind.cells | _blanks(kind.dtype)) for kind in kinds)]


def _blanks(dtype: Any) -> st.SearchStrategy[Any]:
    return st.sampled_from(
        [None, math.nan] if dtype == pl.Float64 else [None, ""] if dtype == pl.String else [None]
    )


def _numbers(domains: set[str], marks: Sequence[float], *, as_text: bool) -> list[_Kind]:
    least = 1 if "positive" in domains else 0
    small = _Kind(pl.Int64, st.integers(least, 9))
    if "count" in domains or as_text:
        return [small, _Kind(pl.Int64, st.integers(least, 1)), _Kind(pl.Int64, st.integers(least, 10**12))]
    extremes = [1e100, 1e-100, 1e-300, 5e-324, 1e15, 0.1]
    signed = [] if least else [0.0, -0.0, -1e100, -1.0]
    near = [
        x
        for mark in marks
        for x in (mark, math.nextafter(mark, 0), mark + 1, mark - 1)
        if abs(x) <= 1e100 and (x > 0 or not least)
    ]
    return [
        small,
        _Kind(
            pl.Float64, st.integers(least or -400, 400).map(lambda n: n / 4) | st.sampled_from(near or [1.0])
        ),
        _Kind(pl.Float64, st.floats(1e-3 if least else -1e3, 1e3)),
        _Kind(pl.Float64, st.just(5.0)),
        _Kind(pl.Float64, st.integers(0, 1000).map(lambda n: 1.7e9 + n)),
        _Kind(pl.Float64, st.integers(1, 9).map(lambda n: n * 1e-30)),
        _Kind(
            pl.Float64,
            st.sampled_from([1.0, *extremes, *signed]) | st.floats(1e-100 if least else -1e100, 1e100),
        ),
        _Kind(pl.Date, st.dates(datetime.date(2000, 1, 1), datetime.date(2030, 1, 1))),
    ]


def _texts(stop_words: Sequence[str], training: bool) -> list[_Kind]:
    fresh = () if training else _NEW
    plain = st.lists(st.sampled_from([*_WORDS[:4], *stop_words, *fresh[:1]]), max_size=6).map(" ".join)
    piece = st.sampled_from([word + gap for gap in _GAPS for word in (*_WORDS, *stop_words, *fresh)])
    mixed = st.lists(piece, max_size=6).map("".join)
    return [
        _Kind(pl.String, plain),
        _Kind(pl.String, plain | mixed),
        _Kind(pl.String, plain | plain.map(lambda t: f"{t} " * 40)),
    ]
