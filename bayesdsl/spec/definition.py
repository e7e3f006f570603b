"""The `Spec`, its `data`, `columns` and `expectations` sections, and what other packages ask of one.

A spec holds what the user declared and nothing that was learned. Its classes are frozen pydantic models, and
the docstrings of their fields are the hover help in editors. A spec also keeps its `Origin`, so that an error
found much later can still point at the user's text.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, cast

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    PrivateAttr,
    SerializeAsAny,
    Tag,
    model_serializer,
)

from bayesdsl.columns.base import ColumnInput
from bayesdsl.distributions.categorical import DiscreteFeature
from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.options import Number, Options, Word, Words
from bayesdsl.distributions.parents import ConditionalFeature
from bayesdsl.distributions.registry import BUILT_IN_NAMES, get_loaded_distributions
from bayesdsl.errors import Problem, collect_warnings, counted, quoted
from bayesdsl.spec import _unpickled
from bayesdsl.spec.long_lists import move_out_of_features
from bayesdsl.spec.writing import Comments, format_yaml, strip_defaults

if TYPE_CHECKING:
    from bayesdsl.columns.expressions import Node
    from bayesdsl.columns.related import Link
    from bayesdsl.spec.expression_parser import Scope
    from bayesdsl.spec.expression_tokens import ExpressionError
    from bayesdsl.spec.yaml_tree import YamlNode

# The latest version of the spec language.
VERSION = 1
# The separator of aligned columns: any run of spaces and tabs.
WHITESPACE = "whitespace"
# The start of the comment in which `tune` records its held-out figures.
HELD_OUT_PREFIX = "Held out: "
# The keys of an expectation that claim something. It needs at least one of them.
CLAIM_KEYS = ("at_least", "at_most", "predicted", "increases_with", "decreases_with", "ignores")
# The words that may be written in place of a separator or a decimal mark.
_CHARACTER_NAMES = {
    "tab": "\t",
    "\\t": "\t",
    "comma": ",",
    "semicolon": ";",
    "pipe": "|",
    "space": " ",
    "point": ".",
}

# The keys and list indices that lead to a value of a spec, such as ("features", "age", "edges", 0).
KeyPath = Sequence[str | int]
_Probability = Annotated[float, Field(ge=0, le=1)]
_Prior = Annotated[
    Annotated[Literal["empirical", "uniform"], Tag("(named)")]
    | Annotated[dict[Word, Annotated[float, Field(ge=0, le=1)]], Tag("(declared)")],
    Discriminator(lambda value: "(declared)" if isinstance(value, Mapping) else "(named)"),
]


def _resolve_character_name(value: object) -> object:
    """Return the character that a word such as "tab" stands for, and any other value unchanged."""
    return _CHARACTER_NAMES.get(value.lower(), value) if isinstance(value, str) else value


def _validate_separator(value: str) -> str:
    """Return one ASCII character or `WHITESPACE`, and raise ValueError for anything else."""
    if value.lower() == WHITESPACE:
        return WHITESPACE
    if len(value) != 1 or not value.isascii() or value in '\r\n"':
        raise ValueError(
            "'separator' must be one ASCII character, or tab, comma, semicolon, pipe, space or whitespace"
        )
    return value


def _validate_quote(value: str) -> str:
    """Return the quote character, or "none" for any of the ways of turning quoting off."""
    if value.lower() in ("", "none", "false", "no", "off"):
        return "none"
    if len(value) != 1 or not value.isascii() or value.isalnum() or value.isspace() or value in ",;":
        raise ValueError("'quote' must be one ASCII mark, or none")
    return value


def _validate_encoding(value: str) -> str:
    """Return the name of the encoding, or raise ValueError if Python cannot read text in it."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=value)
    except LookupError:
        raise ValueError(
            f"unknown encoding {quoted(value)}; common ones are utf-8, cp1252 and utf-16"
        ) from None
    return value


def _refuse_flag_as_size(value: object) -> object:
    """Raise ValueError for true or false, which would otherwise be read as a size of 1 or 0."""
    if isinstance(value, bool):
        raise ValueError("'expected_drift' must say by how much, as a size that `drift` prints, such as 3")
    return value


class DataSettings(Options):
    """How files are read. Whatever is left out is worked out from the file."""

    separator: (
        Annotated[str, BeforeValidator(_resolve_character_name), AfterValidator(_validate_separator)] | None
    ) = None
    """The character between fields, or tab, comma, semicolon, pipe, space, or whitespace if aligned."""
    columns: Annotated[tuple[Word, ...], Field(min_length=1)] | None = None
    """The column names, in order, for a file without a header."""
    missing: Words = ()
    """Values that mean "missing", in any column."""
    encoding: Annotated[str, AfterValidator(_validate_encoding)] = "utf-8"
    """The text encoding, such as cp1252, cp949 or utf-16."""
    decimal: Annotated[Literal[".", ","], BeforeValidator(_resolve_character_name)] | None = None
    """The decimal mark. The other one then groups thousands."""
    quote: Annotated[Word, AfterValidator(_validate_quote)] | None = None
    """The character that quotes a field, or none to read quotes as ordinary text."""
    skip_rows: Annotated[int, Field(ge=0, le=10**9)] = 0
    """How many lines to ignore at the top of a file."""
    sheet: Word | None = None
    """The worksheet of an Excel file: its name, or its number from 1."""
    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    """How to read a date such as 01/02/2024."""

    def for_new_files(self) -> DataSettings:
        """Return the settings that a trained model applies to new files.

        These are the missing markers and the column names. The rest describe the training file's format,
        which a new file need not share.
        """
        return DataSettings(missing=self.missing, columns=self.columns)

    def for_related_tables(self) -> DataSettings:
        """Return the settings that related tables share with the main one: those of cells, not of layout."""
        return DataSettings(
            missing=self.missing, encoding=self.encoding, decimal=self.decimal, date_order=self.date_order
        )


class RelatedTable(Options):
    """How a related table is joined to the main one."""

    key: Annotated[
        Annotated[Word, Field(min_length=1), Tag("(name)")]
        | Annotated[dict[Word, Word], Field(min_length=1), Tag("(pairs)")],
        Discriminator(lambda value: "(pairs)" if isinstance(value, Mapping) else "(name)"),
    ]
    """The column that both tables have, or {main column: its column}."""
    time: Annotated[Word, Field(min_length=1)] | None = None
    """Its column of times. A main row sees only the rows from before its `as_of`."""

    def to_link(self) -> Link:
        """Return the same settings, with the key always as pairs of columns."""
        from bayesdsl.columns.related import Link

        return Link(self.key if isinstance(self.key, dict) else {self.key: self.key}, self.time)


class ColumnSettings(Options):
    """How a column is shown to readers, and what may be said of it. None of this changes a score."""

    label: Annotated[Word, Field(min_length=1)] | None = None
    """What reasons, explanations and reports call the column. The default is its name."""
    levels: dict[Word, Annotated[Word, Field(min_length=1)]] = Field(default_factory=dict)
    """What they call its values, as {value: name}."""
    reason: bool = True
    """With false, neither the column nor anything derived from it is ever given as a reason."""
    changeable: bool = False
    """A person can change the column's value."""
    protected: bool = False
    """The column is a protected attribute, such as sex or race."""
    expected_drift: Annotated[float, Field(ge=1, le=1e12), BeforeValidator(_refuse_flag_as_size)] | None = (
        None
    )
    """The `size` of change, as `drift` prints it, from which the column has drifted. The default is 1."""

    @model_serializer(mode="wrap")
    def _omit_unset_drift(self, serialise: Callable[[ColumnSettings], dict[str, Any]]) -> dict[str, Any]:
        """Leave out an `expected_drift` that is not set, so that a model file gains no key without one."""
        return {
            key: value for key, value in serialise(self).items() if (key, value) != ("expected_drift", None)
        }


class Within(Options):
    """A range of numbers or dates, or words that a text has."""

    min: Word | None = None
    """The least value. The default is the least that training saw."""
    max: Word | None = None
    """The greatest value. The default is the greatest that training saw."""
    contains: Words = ()
    """A word or phrase, or a list of them, that the text has."""


def _get_condition_tag(value: Any) -> str:
    """Return the tag of the one form of `Condition` that pydantic should validate the value as."""
    if isinstance(value, Mapping | Within):
        return "(range)"
    return "(choices)" if isinstance(value, list | tuple) else "(value)"


# What `given` says of one feature: a value (None if it is missing), a choice of values, or a `Within`.
Condition = Annotated[
    Annotated[Word | None, Tag("(value)")]
    | Annotated[tuple[Word, ...], Field(min_length=1), Tag("(choices)")]
    | Annotated[Within, Tag("(range)")],
    Discriminator(_get_condition_tag),
]


class Expectation(Options):
    """A claim about one class, for all rows that meet `given`."""

    name: Word = ""
    """What the claim is called in the output."""
    given: dict[Word, Condition] = Field(default_factory=dict)
    """For each feature named: a value, null, a list of choices, {min, max} or {contains}."""
    label: Word = Field(alias="class")
    """The class that the claim is about."""
    at_least: _Probability | None = None
    """The class's probability is at least this."""
    at_most: _Probability | None = None
    """The class's probability is at most this."""
    predicted: bool | None = None
    """The class is always predicted (true), or never (false)."""
    increases_with: Word | None = None
    """The class's probability never falls as this feature rises."""
    decreases_with: Word | None = None
    """The class's probability never rises as this feature rises."""
    ignores: Word | None = None
    """Changing this feature's column moves the class's probability by at most `within`."""
    within: _Probability = 0.0
    """How far the probability may move under `ignores`."""
    search_is_enough: bool = False
    """Pass the claim if it cannot be proved and a search finds no counterexample."""

    def list_varied_features(self) -> list[str]:
        """Return the names of the features whose columns the claim varies."""
        return [name for name in (self.increases_with, self.decreases_with, self.ignores) if name is not None]

    def __str__(self) -> str:
        """Describe the expectation in words, such as "P(yes) is at least 0.9, given plan = pro"."""
        claims = [
            template.format(getattr(self, name))
            for name, template in (
                ("at_least", "is at least {:g}"),
                ("at_most", "is at most {:g}"),
                ("increases_with", "increases with {}"),
                ("decreases_with", "decreases with {}"),
            )
            if getattr(self, name) is not None
        ]
        if self.ignores is not None:
            claims.append(f"ignores {self.ignores}" + (f" within {self.within:g}" if self.within else ""))
        parts = [f"P({self.label}) {' and '.join(claims)}"] if claims else []
        if self.predicted is not None:
            parts.append(f"{self.label} is {'' if self.predicted else 'never '}predicted")
        given = ", ".join(_describe_condition(name, condition) for name, condition in self.given.items())
        return " and ".join(parts) + (f", given {given}" if given else "")


def _describe_condition(name: str, condition: str | tuple[str, ...] | Within | None) -> str:
    """Describe the condition on the feature `name` in words, such as "18 <= age <= 65"."""
    if condition is None:
        return f"{name} is missing"
    if isinstance(condition, str):
        return f"{name} = {condition}"
    if isinstance(condition, tuple):
        return f"{name} in [{', '.join(condition)}]"
    if condition.contains:
        return f"{name} contains {' and '.join(map(repr, condition.contains))}"
    if condition.max is None:
        return f"{name} >= {condition.min}"
    return " <= ".join(part for part in (condition.min, name, condition.max) if part is not None)


@dataclass(frozen=True)
class Origin:
    """Where a spec came from, kept for error messages and comments. It is ignored in comparing specs.

    Attributes:
        tree: The parsed YAML, with the position of each value, or None if the spec was not read from text.
        comments: The comments that `to_yaml` writes. Those of `text` are not copied here.
        text: The YAML as it was written, or "" if the spec was not read from text.
        moved: For each feature's option that was written in a top-level section, the path of that entry.
    """

    tree: YamlNode | None = field(default=None, compare=False)
    comments: Comments = field(default=Comments(), compare=False)
    text: str = field(default="", compare=False)
    moved: Mapping[tuple[str | int, ...], KeyPath] = field(default_factory=dict, compare=False)

    def problem(self, path: KeyPath, message: str, hint: str = "", *, key: bool = False) -> Problem:
        """Build a `Problem` that points at the value at `path`, or at its key if `key` is true.

        If the spec has no text to point into, the message starts with the dotted path instead.
        """
        if (entry := self.moved.get(tuple(path[:3]))) is not None:
            path = (*entry, *path[3:])
        if self.tree is not None:
            return Problem(message, self.tree.locate(path, key=key), hint)
        return Problem(f"{'.'.join(map(str, path))}: {message}" if path else message, None, hint)

    def problem_in_expression(self, path: KeyPath, text: str, error: ExpressionError) -> Problem:
        """Build a `Problem` that underlines the faulty characters of the expression `text` at `path`.

        If the expression is not written verbatim on one line, the problem points at the whole value.
        """
        problem = self.problem(path, f"in {quoted(path[-1])}, {error.message}", error.hint)
        span = problem.span
        if span is None or (offset := span.source.find(text, span.column - 1)) < 0:
            return problem
        return replace(
            problem, span=replace(span, column=offset + error.start + 1, length=error.stop - error.start)
        )


class LinkedFeature(NamedTuple):
    """A feature joined to its parents and to the derived columns that it reads.

    Attributes:
        feature: The declared feature, wrapped in a `ConditionalFeature` if it has parents.
        inputs: The columns that it reads. Each derived one carries its expression.
    """

    feature: Feature
    inputs: tuple[ColumnInput, ...]


@dataclass(frozen=True)
class _LinkCache:
    """The last result of `link_features`, with the `features` and `derived` sections behind it.

    A copy of a spec inherits the cache but may have other sections, so they are compared before it is used.
    """

    features: object = field(default=None, compare=False)
    derived: object = field(default=None, compare=False)
    by_name: Mapping[str, LinkedFeature] = field(default_factory=dict, compare=False)


class Spec(Options):
    """The declaration of a Naive Bayes model. Get one from `load_spec`, `parse_spec` or `infer_spec`.

    A spec is immutable, and has an attribute for each top-level key of its YAML.

    Attributes:
        version: The version of the spec language.
        description: What the model is for.
        target: The column that holds the label.
        target_type: "text", "integer" or "boolean", or None for the target column's own type.
        aliases: Other spellings of labels, as {spelling: label}.
        classes: Every class, or None to take them from the data.
        prior: "empirical", "uniform" or {class: probability}.
        temperature: The number that divides every feature's weight.
        sample_weight: The column that holds each row's weight, or None if each row counts once.
        costs: {actual: {predicted: cost}}, or None to predict the most probable class.
        abstain_below: The probability below which nothing is predicted, or None to set no such limit.
        case_sensitive: Whether letter case tells levels and labels apart.
        tuned_on: The fingerprints of the files that `tune` learned from.
        data: How files are read.
        as_of: The column of the moment at which each row is judged, or None if no related table has times.
        related: How each related table is joined, by its name.
        derived: New columns, as {name: expression}.
        defaults: Options by distribution, for the features that do not set them.
        features: Each feature's distribution and options, by the feature's name.
        columns: How columns are shown to readers and what may be said of them, by the column's name.
        expectations: Claims about the trained model.
    """

    version: Annotated[int, Field(ge=1, le=VERSION)] = VERSION
    """The version of the spec language."""
    description: Word = ""
    """What the model is for."""
    target: Annotated[Word, Field(min_length=1)]
    """The column that holds the label."""
    target_type: Literal["text", "integer", "boolean"] | None = None
    """The type of the labels. The default is the column's own type."""
    aliases: dict[Word, Word] = Field(default_factory=dict)
    """Other spellings of labels, as {spelling: label}."""
    classes: Annotated[tuple[Word, ...], Field(min_length=1)] | None = None
    """Every class. Any other label is an error, and a class without rows has prior 0."""
    prior: _Prior = "empirical"
    """The classes' shares in training (empirical), equal shares (uniform), or {class: probability}."""
    temperature: Annotated[float, Field(ge=0.01, le=1e6)] = 1.0
    """Divides every feature's weight. Above 1, the model is less sure."""
    sample_weight: Word | None = None
    """The column that holds each row's weight."""
    costs: dict[Word, dict[Word, Number]] | None = None
    """{actual: {predicted: cost}}. Unlisted mistakes cost 1, and right answers 0."""
    abstain_below: Annotated[float, Field(ge=0, le=1)] | None = None
    """Predict nothing where the chosen class has a lower probability than this."""
    case_sensitive: bool = False
    """Tell levels and labels apart by their letter case."""
    tuned_on: tuple[Word, ...] = ()
    """The fingerprints of the files that `tune` learned from, on which the spec cannot be measured."""
    data: DataSettings = DataSettings()
    """How files are read."""
    as_of: Annotated[Word, Field(min_length=1)] | None = None
    """The column of the moment at which each row is judged. The row sees only related rows from before it."""
    related: dict[Word, RelatedTable] = Field(default_factory=dict)
    """Other tables, such as a customer's orders, as {name: {key, time}}."""
    derived: dict[Word, Word] = Field(default_factory=dict)
    """New columns, as {name: expression}, which features read like any other."""
    defaults: dict[Word, dict[Word, Any]] = Field(default_factory=dict)
    """Options by distribution, for the features that do not set them."""
    features: dict[Word, SerializeAsAny[Feature]]
    """Each feature's distribution, alone or with its options."""
    columns: dict[Word, ColumnSettings] = Field(default_factory=dict)
    """How columns are shown to readers, and what may be said of them. None of this changes a score."""
    expectations: tuple[Expectation, ...] = ()
    """Claims about the trained model, which `bayesdsl check` tries to break."""

    _origin: Origin = PrivateAttr(default=Origin())
    _link_cache: _LinkCache = PrivateAttr(default=_LinkCache())

    def to_dict(self, *, defaults: bool = False) -> dict[str, Any]:
        """Convert the spec to plain data, which `compile` accepts and JSON can hold.

        Args:
            defaults: Whether to write out the options that have their default values too.

        Returns:
            A new dict with the keys of the YAML. Each feature is a dict of its options.

        Example:
            >>> import bayesdsl
            >>> spec = bayesdsl.parse_spec("{target: churned, features: {age: gaussian}}")
            >>> spec.to_dict()
            {'target': 'churned', 'features': {'age': {'distribution': 'gaussian'}}}
        """
        plain = self.model_dump(mode="json", by_alias=True, exclude_defaults=not defaults)
        for name, feature in self.features.items():
            options = {"distribution": feature.distribution} | plain["features"][name]
            if not defaults and feature.distribution in self.defaults:
                options = strip_defaults(feature, self.defaults[feature.distribution])
            if not defaults and options.get("column") == name:
                del options["column"]
            plain["features"][name] = options
        return plain

    def to_yaml(self) -> str:
        """Write the spec as YAML, leaving out the options that have their default values.

        Returns:
            Text that `parse_spec` reads back as an equal spec.

        Example:
            >>> import bayesdsl
            >>> spec = bayesdsl.parse_spec("{target: churned, features: {age: gaussian}}")
            >>> print(spec.to_yaml())
            target: churned
            features:
              age: gaussian
        """
        return format_yaml(move_out_of_features(self.to_dict()), self._origin.comments)

    def __repr__(self) -> str:
        return f"<Spec: {self.target!r} from {len(self.features)} features>"

    def _repr_html_(self) -> str:
        from bayesdsl._utils.display import render_display, render_listing

        title = f"Spec for {self.target!r} from {counted(len(self.features), 'feature')}"
        return render_display(title, render_listing(self.to_yaml()))

    def __str__(self) -> str:
        return self.to_yaml()

    def __reduce__(self) -> tuple[Callable[..., Spec], tuple[dict[str, Any]]]:
        """Pickle as plain data, which outlives this release's classes.

        The text goes along, so that an error on a Dask worker can quote it. So does the class of any feature
        that is not a built-in one, because the process that opens the pickle may not have registered it.
        """
        origin, distributions = self._origin, get_loaded_distributions()
        built_in = {distributions[name] for name in BUILT_IN_NAMES}
        stored = {
            "spec": self.to_dict(defaults=True),
            "feature_classes": {
                name: type(feature)
                for name, feature in self.features.items()
                if type(feature) not in built_in
            },
            "text": origin.text,
            "file": origin.tree.span.file if origin.tree else "",
            "comments": astuple(origin.comments),
        }
        return _unpickled, (stored,)

    @classmethod
    def _from_pickle(cls, stored: Mapping[str, Any]) -> Spec:
        """Rebuild a spec without checking again that its parts agree.

        Those checks use Polars, which a forked worker may be unable to run, and a pool waits for ever for a
        task that fails while being unpickled.
        """
        from bayesdsl.spec.yaml_tree import read_tree

        features, distributions = {}, get_loaded_distributions()
        for name, options in stored["spec"]["features"].items():
            feature_class = stored["feature_classes"].get(name) or distributions[options["distribution"]]
            features[name] = feature_class.model_validate(options)
        spec = cls.model_validate(stored["spec"] | {"features": features})
        # Any warning about the text was given when it was first read.
        with collect_warnings():
            tree = read_tree(stored["text"], stored["file"])[0] if stored["text"] else None
        spec._origin = Origin(tree, Comments(*stored["comments"]), stored["text"])
        return spec


def build_scope(spec: Spec) -> Scope:
    """Return what the parser needs to know of a spec."""
    from bayesdsl.spec.expression_parser import Scope

    links = {name: table.to_link() for name, table in spec.related.items()}
    return Scope(spec.target, spec.derived, links, spec.as_of, spec.case_sensitive)


def parse_derived_columns(spec: Spec) -> dict[str, Node]:
    """Return the expression tree of each derived column of a valid spec."""
    if not spec.derived:
        return {}
    from bayesdsl.spec.expression_parser import ParsedExpression, parse_expression

    scope, parsed = build_scope(spec), dict[str, ParsedExpression]()
    for name, text in spec.derived.items():
        parsed[name] = parse_expression(name, text, parsed, scope)
    reads_numbers: dict[str, bool] = {}
    for feature in spec.features.values():
        for column in parsed.keys() & feature.column_names():
            reads_numbers[column] = reads_numbers.get(column) or feature.reading().accepts.kind == "numbers"
    return {
        name: node if reads_numbers.get(name, True) else node.to_levels()
        for name, (node, *_) in parsed.items()
    }


def link_features(spec: Spec) -> Mapping[str, LinkedFeature]:
    """Return each feature joined to its parents and derived columns. The result is cached on the spec."""
    cache = spec._link_cache
    if cache.features is not spec.features or cache.derived is not spec.derived:
        expressions = parse_derived_columns(spec)

        def link(feature: Feature) -> LinkedFeature:
            if parent_names := feature.parent_names():
                members = cast(
                    "list[DiscreteFeature]", [feature, *(spec.features[name] for name in parent_names)]
                )
                feature = ConditionalFeature.of(members[0], members[1:])
            inputs = [
                replace(wanted, derivation=expressions[wanted.column])
                if wanted.column in expressions
                else wanted
                for wanted in feature.inputs()
            ]
            return LinkedFeature(feature, tuple(inputs))

        by_name = {name: link(feature) for name, feature in spec.features.items()}
        spec._link_cache = cache = _LinkCache(spec.features, spec.derived, by_name)
    return cache.by_name


def collect_inputs(spec: Spec) -> list[ColumnInput]:
    """List the inputs of all the features, derived columns included. A column may appear more than once."""
    return [wanted for link in link_features(spec).values() for wanted in link.inputs]


def serialise_derived_inputs(spec: Spec) -> dict[str, tuple[Any, ...]]:
    """Return the expression of each derived column that a feature reads, as plain nested tuples."""
    return {
        wanted.column: wanted.derivation.to_tuples()
        for wanted in collect_inputs(spec)
        if wanted.derivation is not None
    }


def select_with_ancestors(spec: Spec, names: Iterable[str]) -> dict[str, Feature]:
    """Return the named features and all their ancestors, in the spec's order."""
    needed, to_visit = set(), list(names)
    while to_visit:
        if (name := to_visit.pop()) not in needed:
            needed.add(name)
            to_visit += spec.features[name].parent_names()
    return {name: feature for name, feature in spec.features.items() if name in needed}


def find_affected_columns(spec: Spec, changed: Collection[str]) -> frozenset[str]:
    """Return the changed columns, and every joined or derived column that depends on one in any way."""
    names = {name: set(expression.names()) for name, expression in parse_derived_columns(spec).items()}
    affected = set(changed)
    for table, related in spec.related.items():
        if not {*related.to_link().keys, related.time and spec.as_of}.isdisjoint(changed):
            read = set().union(
                *names.values(), *(feature.column_names() for feature in spec.features.values())
            )
            affected.update(name for name in read - names.keys() if name.startswith(f"{table}."))
    return frozenset(affected).union(name for name in names if not affected.isdisjoint(names[name]))


def find_affected_features(spec: Spec, changed: Collection[str]) -> list[str]:
    """Return the features whose scores can change with the `changed` columns.

    A feature counts if its weight is not 0, and it or a parent reads such a column or one derived from it.
    """
    affected_columns = find_affected_columns(spec, changed)
    readers = {
        name
        for name, feature in spec.features.items()
        if not affected_columns.isdisjoint(feature.column_names())
    }
    return [
        name
        for name, feature in spec.features.items()
        if feature.weight and not readers.isdisjoint((name, *feature.parent_names()))
    ]


def skip_unseen_values(spec: Spec) -> Spec:
    """Return a copy of the spec whose features skip unseen values instead of refusing them.

    This is for work that holds rows out only to learn about the model, where such values are expected.
    """
    features = {name: feature.with_unseen_skipped() for name, feature in spec.features.items()}
    return spec.model_copy(update={"features": features})


def locate_problem(spec: Spec, path: KeyPath, message: str, hint: str = "", *, key: bool = False) -> Problem:
    """Build a `Problem` that points at the value at `path` in the spec, or at its key if `key` is true.

    This is for the faults of a spec that show only once there is data.
    """
    return spec._origin.problem(path, message, hint, key=key)


def locate_missing_columns(spec: Spec, missing_columns: Collection[str]) -> Iterator[Problem]:
    """Yield a problem for each derived column that reads one of the columns that a table lacks."""
    from bayesdsl.spec.expression_tokens import find_missing_column

    for name, text in spec.derived.items():
        if error := find_missing_column(text, missing_columns):
            yield spec._origin.problem_in_expression(["derived", name], text, error)


def get_source_text(spec: Spec) -> str:
    """Return the text that the spec was read from, or its `to_yaml` if it was not read from text."""
    return spec._origin.text or spec.to_yaml()


def get_comments(spec: Spec) -> Comments:
    """Return the comments in the spec's text, or else those that `attach_comments` attached to it."""
    from bayesdsl.spec.yaml_tree import read_comments

    return read_comments(spec._origin.text) if spec._origin.text else spec._origin.comments


def attach_comments(spec: Spec, comments: Comments) -> Spec:
    """Return a copy of the spec with comments for `to_yaml` to write. The copy has no source text."""
    copy = spec.model_copy()
    copy._origin = Origin(comments=comments)
    return copy


def find_tuning_figures(spec: Spec) -> str | None:
    """Return the held-out figures that `tune` wrote above a spec, if it still has that comment."""
    lines = (line for line in get_comments(spec).above if line.startswith(HELD_OUT_PREFIX))
    return next((line.removeprefix(HELD_OUT_PREFIX).rstrip(".") for line in lines), None)
