"""What a spec's `columns` key says of a column: its name for readers, and what may be said of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from bayesdsl.columns.related import Aggregate
from bayesdsl.columns.spelling import FLAG_WORDS, as_text, fold_case, normalize_spelling, to_spelling_keys
from bayesdsl.spec.definition import (
    ColumnSettings,
    Spec,
    collect_inputs,
    find_affected_columns,
    parse_derived_columns,
)

# The words that most YAML readers turn into true and false before a mapping reaches `compile`.
_YAML_BOOLEANS = {"true": ("yes", "on", "1"), "false": ("no", "off", "0")}


@dataclass(frozen=True)
class ColumnDescription:
    """How one column is shown to a reader. `describe_column` gives one for any column, described or not.

    Attributes:
        label: The declared label, or else an aggregate in words, or else the column's name.
        reason: Whether the column may be named as a reason. One derived from a column that may not, may not.
        changeable: Whether the spec says that a person can change the column's value.
        protected: Whether the spec says that the column is a protected attribute.
        level_names: The declared name of each level, by the key under which the model compares levels.
        case_sensitive: Whether letter case tells levels apart.
    """

    label: str
    reason: bool
    changeable: bool
    protected: bool
    level_names: Mapping[str, str]
    case_sensitive: bool

    def name_level(self, level: object) -> str:
        """Return the declared name of a level, which may have any type, or else the level as text."""
        return str(self.name_levels(pl.Series([level]))[0])

    def name_levels(self, levels: pl.Series) -> pl.Series:
        """Return the declared name of each level, or else the level as text. A null stays null."""
        text = as_text(levels)
        if not self.level_names:
            return text
        keys = fold_case(normalize_spelling(text), self.case_sensitive)
        names = keys.replace_strict(self.level_names, default=None, return_dtype=pl.String)
        return names.zip_with(names.is_not_null() & text.is_not_null(), text)


def describe_column(spec: Spec, name: str) -> ColumnDescription:
    """Return what the spec says of a column, with the defaults for whatever it does not say."""
    settings = spec.columns.get(name, ColumnSettings())
    return ColumnDescription(
        settings.label or _describe_aggregate(spec, name) or name,
        name not in find_withheld_columns(spec),
        settings.changeable,
        settings.protected,
        _key_level_names(spec, name, settings.levels) if settings.levels else {},
        spec.case_sensitive,
    )


def _describe_aggregate(spec: Spec, name: str) -> str | None:
    """Say in words what a derived column is, if it is nothing but an aggregate."""
    if not spec.related or name not in spec.derived:
        return None
    expression = parse_derived_columns(spec)[name]
    aggregate: Aggregate | None = next(expression.list_aggregates(), None)
    return aggregate.describe() if aggregate and aggregate == expression else None


def find_withheld_columns(spec: Spec) -> frozenset[str]:
    """Return the columns that are never a reason: those with `reason: false`, and all derived from them."""
    declared = [name for name, settings in spec.columns.items() if not settings.reason]
    return find_affected_columns(spec, declared) if declared else frozenset()


def _key_level_names(spec: Spec, column: str, levels: Mapping[str, str]) -> dict[str, str]:
    """Return the names of a column's levels by key, including the other spellings of true and false."""
    declared = dict(zip(to_spelling_keys(levels, spec.case_sensitive), levels.values(), strict=True))
    is_flag = any(
        wanted.column == column and wanted.accepts.kind == "flags" and not wanted.accepts.declared
        for wanted in collect_inputs(spec)
    )
    synonyms: dict[str, str] = {}
    for key, name in declared.items():
        words = [boolean for boolean, spellings in _YAML_BOOLEANS.items() if key.lower() in spellings]
        words += _YAML_BOOLEANS.get(key, ())
        if is_flag and key.lower() in FLAG_WORDS:
            words += [word for word, flag in FLAG_WORDS.items() if flag == FLAG_WORDS[key.lower()]]
        synonyms |= {spelling: name for word in words for spelling in (word, word.title(), word.upper())}
    return synonyms | declared
