"""From the target column to a model's classes."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.arrays import Floats, Ints, factorize
from bayesdsl.errors import DataError, listed, quoted
from bayesdsl.families.base import Context
from bayesdsl.inputs.spelling import keys_of, strings, tidy
from bayesdsl.inputs.unreadable import Unreadable
from bayesdsl.spec.coherence import typed_keys
from bayesdsl.spec.model import Spec
from bayesdsl.stats.summary import Summary
from bayesdsl.tables.batch import Batch
from bayesdsl.tables.columns import Reader
from bayesdsl.tables.invalid import invalid_values
from bayesdsl.terms.plan import Label

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DTYPES: dict[str, pl.DataType] = {"text": pl.String(), "integer": pl.Int64(), "boolean": pl.Boolean()}


@dataclass(frozen=True)
class Classes:
    """A model's labels in sorted order, and the key by which each is recognised."""

    labels: tuple[Label, ...]
    keys: tuple[str, ...]
    kind: str

    def __len__(self) -> int:
        return len(self.labels)

    def series(self, name: str = "") -> pl.Series:
        return pl.Series(name, self.labels, dtype=_DTYPES[self.kind])

    def find(self, spec: Spec, spellings: Sequence[str]) -> Ints:
        """The class that each spelling names, or -1."""
        position: dict[str | None, int] = {key: at for at, key in enumerate(self.keys)}
        keys = typed_keys(unaliased(spec, spellings), self.kind, spec.case_sensitive)
        return np.array([position.get(key, -1) for key in keys], np.intp)

    def context(self, spec: Spec) -> Context:
        return Context(len(self), spec.case_sensitive, lambda label: int(self.find(spec, [label])[0]))


@dataclass(frozen=True)
class Labelled:
    """The rows of a batch that have a label and a weight above 0. `label` indexes `spellings`."""

    batch: Batch
    label: Ints
    spellings: tuple[str, ...]
    weight: Floats | None
    text_labels: bool
    unlabelled: int


def unaliased(spec: Spec, spellings: Sequence[str]) -> Sequence[str]:
    if not spec.aliases:
        return spellings
    meant = dict(
        zip(keys_of(spec.aliases, spec.case_sensitive), keys_of(spec.aliases.values(), True), strict=True)
    )
    keys = keys_of(spellings, spec.case_sensitive)
    return [meant.get(key, spelling) for key, spelling in zip(keys, spellings, strict=True)]


def labelled(spec: Spec, reader: Reader, batch: Batch, *, declared_only: bool = True) -> Labelled:
    """Read the target and the row weights. A weight column that was not asked for gives equal weights."""
    column = reader.labels(batch, spec.target)
    codes, distinct = factorize(column)
    tidied = tidy(distinct)
    if len(tidied) > 2 * limits.CLASSES:
        check_classes(spec, tidied.head(2 * limits.CLASSES).to_list())
    names, renumbered = np.unique(np.array(["", *tidied], object), return_inverse=True)
    spellings, label = tuple(names[1:]), (renumbered[1:] - 1).take(codes)
    if declared_only:
        _refuse_strangers(spec, batch, spellings, label)
    unlabelled, weight = int(np.count_nonzero(label < 0)), None
    if unlabelled:
        batch, label = batch.take(np.flatnonzero(label >= 0)), label[label >= 0]
    if spec.sample_weight in batch.columns:
        weight = reader.weights(batch, spec.sample_weight)
        if len(kept := np.flatnonzero(weight)) < len(weight):
            present, label = np.unique(label[kept], return_inverse=True)
            batch, weight, spellings = batch.take(kept), weight[kept], tuple(spellings[at] for at in present)
    textual = column.dtype in (pl.String, pl.Categorical, pl.Enum) and not batch.untyped and bool(spellings)
    return Labelled(batch, label, spellings, weight, textual, unlabelled)


def _refuse_strangers(spec: Spec, batch: Batch, spellings: Sequence[str], label: Ints) -> None:
    if spec.classes is None and spec.target_type in (None, "text"):
        return
    keys = typed_keys(unaliased(spec, spellings), spec.target_type, spec.case_sensitive)
    allowed = set(typed_keys(spec.classes, spec.target_type, spec.case_sensitive) if spec.classes else keys)
    strange = np.array([key is None or key not in allowed for key in keys] + [False])
    if strange.any():
        fault = (
            f"which is not in 'classes' ({listed(spec.classes)})"
            if spec.classes
            else f"which is not {spec.target_type}"
        )
        advice = "correct it, map it in 'aliases', or change " + (
            "'classes'" if spec.classes else "'target_type'"
        )
        raise invalid_values(batch, spec.target, Unreadable(strange[label], fault, advice))


def check_classes(spec: Spec, spellings: Collection[str]) -> None:
    """Refuse a target that is an id or a measurement."""
    if len(spellings) <= limits.FRACTIONAL_CLASSES:
        return
    keys = strings(set(keys_of(unaliased(spec, list(spellings)), spec.case_sensitive)) - {""})
    numbers = keys.cast(pl.Float64, strict=False).drop_nulls()
    advice = "bayesdsl predicts classes, so choose another target or group its values first"
    declared = spec.target_type == "text" or spec.classes
    if (
        len(numbers) > max(limits.FRACTIONAL_CLASSES, 0.9 * len(keys))
        and (numbers % 1 > 0).any()
        and not declared
    ):
        raise DataError(
            f"the target {quoted(spec.target)} looks continuous: "
            f"it has over {len(numbers) - 1:,} different numbers, "
            f"such as {listed(numbers.sort().head(3).to_list())}; {advice}, or set 'target_type: text'"
        )
    if len(keys) > limits.CLASSES:
        raise DataError(
            f"the target {quoted(spec.target)} is over the limit of {limits.CLASSES:,} classes; {advice}"
        )


def classes_of(spec: Spec, summary: Summary, earlier: Sequence[Label] = ()) -> Classes:
    """Name the classes as `earlier` did, or else as the spec declares them, or else by the commoner
    spelling.
    """
    check_classes(spec, summary.labels)
    spellings, declared = unaliased(spec, summary.labels), keys_of(spec.classes or (), True)
    kind = spec.target_type or _kind([*spellings, *declared], summary.text_labels)
    totals: dict[str, float] = {}
    for spelling, weight in zip(spellings, summary.weight.tolist(), strict=True):
        totals[spelling] = totals.get(spelling, 0.0) + weight
    ranked = sorted(totals, key=lambda spelling: (-float(f"{totals[spelling]:.12g}"), spelling))
    ranked = [*(label for label in earlier if isinstance(label, str)), *declared, *ranked]
    labels: dict[str, Label] = {}
    for spelling, key in zip(ranked, typed_keys(ranked, kind, spec.case_sensitive), strict=True):
        if key is None:
            raise DataError(
                f"the label {quoted(spelling)} is not {kind}; correct it, or change 'target_type'"
            )
        labels.setdefault(
            key, spelling if kind == "text" else int(key) if kind == "integer" else key == "true"
        )
    keys = sorted(labels, key=labels.__getitem__)
    return Classes(tuple(labels[key] for key in keys), tuple(keys), kind)


def _kind(spellings: Sequence[str], text_labels: bool) -> str:
    if not text_labels:
        if all(_PLAIN_INTEGER.fullmatch(spelling) for spelling in spellings):
            return "integer"
        if all(spelling.lower() in ("true", "false") for spelling in spellings):
            return "boolean"
    return "text"
