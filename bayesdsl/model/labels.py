"""Reading the target column, and settling a model's classes from the labels in it.

A spelling is a label as the data wrote it. Its key is what remains after applying the spec's `aliases`, its
`target_type` and, unless it is `case_sensitive`, ignoring letter case. Spellings with one key are one class.
Training counts by spelling, and the classes are settled only when all the rows have been seen.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints, factorize
from bayesdsl.columns.spelling import (
    find_boolean_synonyms,
    normalize_spelling,
    to_spelling_keys,
    to_string_series,
)
from bayesdsl.columns.unreadable import UnreadableCells
from bayesdsl.distributions.feature import Context
from bayesdsl.distributions.synonyms import BOOLEAN_SYNONYMS
from bayesdsl.errors import DataError, listed, quoted
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.table import Batch, make_invalid_values_error, normalize_column_name
from bayesdsl.model.plan import Label
from bayesdsl.model.summary import Summary
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.validation import compute_label_keys

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# What a spreadsheet shows for a formula that failed, in English and in other common languages.
_SPREADSHEET_ERROR = re.compile(
    r"#(n/[adb]|nv|н/д)|#n/a n/a|#getting_data|#{4,}|err:5\d\d"
    r"|#[¡¿]?(div/0|value|ref|name|num|null|spill|calc|field|blocked|connect|busy|unknown|error"
    r"|wert|bezug|zahl|valeur|nom|nombre|nome|nul|nulo|valor|valore|rif|núm|waarde|verw|naam"
    r"|дел/0|знач|ссылка|имя|число)[!?]",
    re.IGNORECASE,
)
_DTYPES: dict[str, pl.DataType] = {"text": pl.String(), "integer": pl.Int64(), "boolean": pl.Boolean()}


@dataclass(frozen=True)
class Classes:
    """A model's classes, in sorted order.

    Attributes:
        labels: Each class's label, in the target's own type.
        keys: The key by which each class is recognised, however it is spelled.
        kind: The type of the labels: "text", "integer" or "boolean".
    """

    labels: tuple[Label, ...]
    keys: tuple[str, ...]
    kind: str

    def __len__(self) -> int:
        return len(self.labels)

    def to_series(self, name: str = "") -> pl.Series:
        """Return the labels as a Polars column."""
        return pl.Series(name, self.labels, dtype=_DTYPES[self.kind])

    def find(self, spec: Spec, spellings: Sequence[str]) -> Ints:
        """Return the index of the class that each spelling names, or -1 if it names none."""
        position: dict[str | None, int] = {key: index for index, key in enumerate(self.keys)}
        keys = compute_label_keys(resolve_aliases(spec, spellings), self.kind, spec.case_sensitive)
        return np.array([position.get(key, -1) for key in keys], np.intp)

    def find_by_meaning(self, spec: Spec, spellings: Sequence[str]) -> Ints:
        """Return the same as `find`, but also match true with 1 and false with 0, in either direction."""
        found, keys = self.find(spec, spellings), to_spelling_keys(resolve_aliases(spec, spellings), False)
        return np.where(found < 0, self.find(spec, [BOOLEAN_SYNONYMS.get(key, "") for key in keys]), found)

    def make_context(self, spec: Spec) -> Context:
        """Return what a feature needs to know of the classes to estimate its parameters."""
        return Context(len(self), spec.case_sensitive, lambda label: int(self.find(spec, [label])[0]))


def settle_classes(spec: Spec, summary: Summary, earlier_labels: Sequence[Label] = ()) -> Classes:
    """Settle the classes of a summary's labels, together with any that the spec declares.

    A class with several spellings takes the one in `earlier_labels`, or else the one that the spec declares,
    or else the commonest.
    """
    refuse_too_many_classes(spec, summary.labels)
    spellings, declared = resolve_aliases(spec, summary.labels), to_spelling_keys(spec.classes or (), True)
    kind = spec.target_type or _infer_label_type(spellings, declared, earlier_labels, summary.text_labels)
    totals: dict[str, float] = {}
    for spelling, weight in zip(spellings, summary.weight.tolist(), strict=True):
        totals[spelling] = totals.get(spelling, 0.0) + weight
    # Weights are rounded so that the order in which they were added cannot break a tie.
    ranked = sorted(totals, key=lambda spelling: (-float(f"{totals[spelling]:.12g}"), spelling))
    ranked = [*(label for label in earlier_labels if isinstance(label, str)), *declared, *ranked]
    if kind != "text":
        # An earlier class stays, even if all its rows have faded away.
        ranked += [str(label).lower() for label in earlier_labels if not isinstance(label, str)]
    labels: dict[str, Label] = {}
    for spelling, key in zip(ranked, compute_label_keys(ranked, kind, spec.case_sensitive), strict=True):
        if key is None:
            raise DataError(
                f"the label {quoted(spelling)} is not {kind}; correct it, or change 'target_type'"
            )
        labels.setdefault(
            key, spelling if kind == "text" else int(key) if kind == "integer" else key == "true"
        )
    keys = sorted(labels, key=labels.__getitem__)
    return Classes(tuple(labels[key] for key in keys), tuple(keys), kind)


def _infer_label_type(
    spellings: Sequence[str], declared: Sequence[str], earlier_labels: Sequence[Label], text_labels: bool
) -> str:
    """Choose the type of the labels: "integer", "boolean" or "text".

    `text_labels` says that some of them came from a column whose type is text. Labels that write one truth
    value in two ways, such as true and 1, are boolean, so that they become one class.
    """
    words = {spelling.lower() for spelling in (*spellings, *declared)}
    if not text_labels and all(_PLAIN_INTEGER.fullmatch(word) for word in words):
        return "integer"
    if not text_labels and words <= {"true", "false"}:
        return "boolean"
    if declared or not words <= BOOLEAN_SYNONYMS.keys():
        return "text"
    # A model that was stored with both true and 1 as classes keeps them.
    earlier_texts = [label for label in earlier_labels if isinstance(label, str)]
    is_boolean = (
        not find_boolean_synonyms(earlier_texts)
        if find_boolean_synonyms(words)
        else not (text_labels or earlier_texts)
    )
    return "boolean" if is_boolean else "text"


def refuse_too_many_classes(spec: Spec, spellings: Collection[str]) -> None:
    """Refuse a target that looks like an id or a measurement: too many labels, or many fractional numbers."""
    if len(spellings) <= limits.FRACTIONAL_CLASSES:
        return
    keys = to_string_series(
        set(to_spelling_keys(resolve_aliases(spec, list(spellings)), spec.case_sensitive)) - {""}
    )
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


def refuse_unlisted_classes(spec: Spec, classes: Classes) -> None:
    """Refuse a spec whose `classes` leave out one that a model already has."""
    found = set(classes.find(spec, spec.classes or ()).tolist())
    if spec.classes and (
        omitted := [label for index, label in enumerate(classes.labels) if index not in found]
    ):
        raise DataError(f"'classes' leaves out {listed(omitted)}, which the model has; list every class")


def find_case_variants(spec: Spec, summary: Summary, classes: Classes) -> dict[int, list[str]]:
    """Return the spellings of each class that the data wrote in more than one letter case."""
    if classes.kind != "text":
        return {}
    spellings = resolve_aliases(spec, summary.labels)
    groups: dict[int, set[str]] = {}
    for spelling, index in zip(spellings, classes.find(spec, spellings).tolist(), strict=True):
        groups.setdefault(index, set()).add(spelling)
    return {index: sorted(group) for index, group in groups.items() if len(group) > 1}


def resolve_aliases(spec: Spec, spellings: Sequence[str]) -> Sequence[str]:
    """Return the spellings, with each one that the spec's `aliases` lists replaced by the label it means."""
    if not spec.aliases:
        return spellings
    replacements = dict(
        zip(
            to_spelling_keys(spec.aliases, spec.case_sensitive),
            to_spelling_keys(spec.aliases.values(), True),
            strict=True,
        )
    )
    keys = to_spelling_keys(spellings, spec.case_sensitive)
    return [replacements.get(key, spelling) for key, spelling in zip(keys, spellings, strict=True)]


@dataclass(frozen=True)
class LabelledBatch:
    """The rows of a batch that have a label and a weight above 0.

    Attributes:
        batch: Those rows.
        label: For each row, the index of its label in `spellings`.
        spellings: The distinct labels, sorted, as the data wrote them.
        weight: Each row's weight, or None if all rows weigh 1.
        text_labels: Whether the target column's own type is text, so that "1" is not a number.
        unlabelled: The number of rows that were left out because they had no label.
    """

    batch: Batch
    label: Ints
    spellings: tuple[str, ...]
    weight: Floats | None
    text_labels: bool
    unlabelled: int


def read_labelled_rows(
    spec: Spec, reader: BatchReader, batch: Batch, *, declared_only: bool = True
) -> LabelledBatch:
    """Read the labels and row weights of a batch, and leave out the rows with no label or a weight of 0.

    If the batch lacks the weight column, all rows weigh the same. With `declared_only`, a label that the
    spec's `classes` or `target_type` rules out is an error.
    """
    column = reader.read_labels(batch, spec.target)
    codes, distinct = factorize(column)
    tidied = normalize_spelling(distinct)
    if len(tidied) > 2 * limits.CLASSES:
        refuse_too_many_classes(spec, tidied.head(2 * limits.CLASSES).to_list())
    written = _blank_spreadsheet_errors(spec, tidied.to_list())
    # The blank label sorts first, so subtracting 1 gives the rows without a label the code -1.
    names, renumbered = np.unique(np.array(["", *written], object), return_inverse=True)
    spellings, label = tuple(names[1:]), (renumbered[1:] - 1).take(codes)
    _refuse_repeated_header(spec, batch, spellings, label)
    if declared_only:
        _refuse_undeclared_labels(spec, batch, spellings, label)
    unlabelled, weight = int(np.count_nonzero(label < 0)), None
    if unlabelled:
        batch, label = batch.take(np.flatnonzero(label >= 0)), label[label >= 0]
    if spec.sample_weight in batch.columns:
        weight = reader.read_weights(batch, spec.sample_weight)
        if len(kept := np.flatnonzero(weight)) < len(weight):
            present, label = np.unique(label[kept], return_inverse=True)
            batch, weight, spellings = (
                batch.take(kept),
                weight[kept],
                tuple(spellings[code] for code in present),
            )
    text_labels = (
        column.dtype in (pl.String, pl.Categorical, pl.Enum) and not batch.is_untyped and bool(spellings)
    )
    return LabelledBatch(batch, label, spellings, weight, text_labels, unlabelled)


def _blank_spreadsheet_errors(spec: Spec, spellings: list[str]) -> list[str]:
    """Blank a spreadsheet's errors, such as #N/A, unless the spec declares them as labels."""
    if not (errors := list(filter(_SPREADSHEET_ERROR.fullmatch, spellings))):
        return spellings
    declared = to_spelling_keys([*(spec.classes or ()), *spec.aliases], False)
    blank = {error for error in errors if error.lower() not in declared}
    return ["" if spelling in blank else spelling for spelling in spellings]


def _refuse_repeated_header(spec: Spec, batch: Batch, spellings: Sequence[str], label: Ints) -> None:
    """Refuse rows that repeat the header, as happens when files are joined end to end.

    A real class may have the target's name, so at least half of the other columns must hold their own names
    in those rows too.
    """
    others = [name for name in batch.columns if name != spec.target]
    if spec.classes or not others:
        return
    target = normalize_column_name(spec.target)
    for code in (code for code, spelling in enumerate(spellings) if spelling.lower() == target):
        rows = np.flatnonzero(label == code)
        columns_with_name = sum(_holds_column_name(batch.columns[name], rows, name) for name in others)
        if 2 * columns_with_name >= len(others):
            advice = "delete that row or, if this is a real class, list every class in 'classes'"
            fault = UnreadableCells(label == code, "where the header is repeated", advice)
            raise make_invalid_values_error(batch, spec.target, fault)


def _holds_column_name(column: pl.Series, rows: Ints, name: str) -> bool:
    """Tell whether a column has its own name in every one of these rows."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return False
    return all(
        normalize_column_name(cell or "") == normalize_column_name(name)
        for cell in column.gather(rows).unique()
    )


def _refuse_undeclared_labels(spec: Spec, batch: Batch, spellings: Sequence[str], label: Ints) -> None:
    """Refuse labels that are not among the spec's `classes`, or not of its `target_type`."""
    if spec.classes is None and spec.target_type in (None, "text"):
        return
    keys = compute_label_keys(resolve_aliases(spec, spellings), spec.target_type, spec.case_sensitive)
    allowed = set(
        compute_label_keys(spec.classes, spec.target_type, spec.case_sensitive) if spec.classes else keys
    )
    # The last entry is for the code -1, of the rows without a label.
    is_undeclared = np.array([key is None or key not in allowed for key in keys] + [False])
    if is_undeclared.any():
        fault = (
            f"which is not in 'classes' ({listed(spec.classes)})"
            if spec.classes
            else f"which is not {spec.target_type}"
        )
        advice = "correct it, map it in 'aliases', or change " + (
            "'classes'" if spec.classes else "'target_type'"
        )
        raise make_invalid_values_error(
            batch, spec.target, UnreadableCells(is_undeclared[label], fault, advice)
        )
