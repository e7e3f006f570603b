"""The Spec, which is what the user declared, with its `data` and `expectations` sections."""

from __future__ import annotations

import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple, cast

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, PrivateAttr, SerializeAsAny, Tag

from bayesdsl.columns.base import Input
from bayesdsl.distributions.categorical import Counted
from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.options import Number, Options, Word, Words
from bayesdsl.distributions.parents import Conditional
from bayesdsl.distributions.registry import BUILT_IN, loaded_families
from bayesdsl.errors import Problem, collected_warnings, quoted
from bayesdsl.spec import _unpickled
from bayesdsl.spec.expression_parser import ExpressionError, derivations, unknown_name
from bayesdsl.spec.writing import Comments, without_defaults, yaml_text
from bayesdsl.spec.yaml_tree import Node, comments_in, read_tree

# The separator of aligned columns: any run of spaces and tabs.
WHITESPACE = "whitespace"
_NAMED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " ", "point": "."}


def _named(value: object) -> object:
    return _NAMED.get(value.lower(), value) if isinstance(value, str) else value


def _separator(value: str) -> str:
    if value.lower() == WHITESPACE:
        return WHITESPACE
    if len(value) != 1 or not value.isascii() or value in '\r\n"':
        raise ValueError(
            "'separator' must be one ASCII character, or tab, comma, semicolon, pipe, space or whitespace"
        )
    return value


def _quote(value: str) -> str:
    if value.lower() in ("", "none", "false", "no", "off"):
        return "none"
    if len(value) != 1 or not value.isascii() or value.isalnum() or value.isspace() or value in ",;":
        raise ValueError("'quote' must be one ASCII mark, or none")
    return value


def _encoding(value: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=value)
    except LookupError:
        raise ValueError(
            f"unknown encoding {quoted(value)}; common ones are utf-8, cp1252 and utf-16"
        ) from None
    return value


class DataSettings(Options):
    """How files are read. Whatever is left out is worked out from the file."""

    separator: Annotated[str, BeforeValidator(_named), AfterValidator(_separator)] | None = None
    """The character between fields, or tab, comma, semicolon, pipe, space, or whitespace if aligned."""
    columns: Annotated[tuple[Word, ...], Field(min_length=1)] | None = None
    """The column names, in order, for a file without a header."""
    missing: Words = ()
    """Values that mean "missing", in any column."""
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    """The text encoding, such as cp1252, cp949 or utf-16."""
    decimal: Annotated[Literal[".", ","], BeforeValidator(_named)] | None = None
    """The decimal mark. The other one then groups thousands."""
    quote: Annotated[Word, AfterValidator(_quote)] | None = None
    """The character that quotes a field, or none to read quotes as ordinary text."""
    skip_rows: Annotated[int, Field(ge=0, le=10**9)] = 0
    """How many lines to ignore at the top of a file."""
    sheet: Word | None = None
    """The worksheet of an Excel file: its name, or its number from 1."""
    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    """How to read a date such as 01/02/2024."""

    def portable(self) -> DataSettings:
        """What a trained model applies to new files, which need not share its training file's format."""
        return DataSettings(missing=self.missing, columns=self.columns)


CLAIMS = ("at_least", "at_most", "predicted", "increases_with", "decreases_with", "ignores")

_Probability = Annotated[float, Field(ge=0, le=1)]


class Within(Options):
    """A range of numbers or dates, or words that a text has."""

    min: Word | None = None
    """The least value. The default is the least that training saw."""
    max: Word | None = None
    """The greatest value. The default is the greatest that training saw."""
    contains: Words = ()
    """A word or phrase, or a list of them, that the text has."""


def _shape(value: Any) -> str:
    if isinstance(value, Mapping | Within):
        return "(range)"
    return "(choices)" if isinstance(value, list | tuple) else "(value)"


Condition = Annotated[
    Annotated[Word | None, Tag("(value)")]
    | Annotated[tuple[Word, ...], Field(min_length=1), Tag("(choices)")]
    | Annotated[Within, Tag("(range)")],
    Discriminator(_shape),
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

    def varied(self) -> list[str]:
        """The features whose columns the claim changes."""
        return [name for name in (self.increases_with, self.decreases_with, self.ignores) if name is not None]

    def __str__(self) -> str:
        claims = [
            text.format(getattr(self, name))
            for name, text in (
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
        given = ", ".join(_described(name, condition) for name, condition in self.given.items())
        return " and ".join(parts) + (f", given {given}" if given else "")


def _described(name: str, condition: str | tuple[str, ...] | Within | None) -> str:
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


VERSION = 1
# How the comment with the figures of a tuned spec starts.
HELD_OUT = "Held out: "

KeyPath = Sequence[str | int]

_Prior = Annotated[
    Annotated[Literal["empirical", "uniform"], Tag("(named)")]
    | Annotated[dict[Word, Annotated[float, Field(ge=0, le=1)]], Tag("(declared)")],
    Discriminator(lambda value: "(declared)" if isinstance(value, Mapping) else "(named)"),
]


@dataclass(frozen=True)
class Origin:
    """The text that a spec came from, or the comments that it was made with.

    Neither counts in comparing specs.
    """

    tree: Node | None = field(default=None, compare=False)
    comments: Comments = field(default=Comments(), compare=False)
    text: str = field(default="", compare=False)

    def problem(self, path: KeyPath, message: str, hint: str = "", *, key: bool = False) -> Problem:
        """A fault at `path`: located in the text, or else named by that path."""
        if self.tree is not None:
            return Problem(message, self.tree.locate(path, key=key), hint)
        return Problem(f"{'.'.join(map(str, path))}: {message}" if path else message, None, hint)

    def problem_within(self, path: KeyPath, text: str, error: ExpressionError) -> Problem:
        """A fault in a part of the `text` at `path`."""
        problem = self.problem(path, f"in {quoted(path[-1])}, {error.message}", error.hint)
        span = problem.span
        if span is None or (found := span.source.find(text, span.column - 1)) < 0:
            return problem
        return replace(
            problem, span=replace(span, column=found + error.start + 1, length=error.stop - error.start)
        )


class Linked(NamedTuple):
    """A feature as the engine runs it, and its inputs, which know how any derived column is computed."""

    feature: Feature
    inputs: tuple[Input, ...]


@dataclass(frozen=True)
class _Links:
    """What `linked` last found, and from which parts, since a copy of a spec may have others."""

    features: object = field(default=None, compare=False)
    derived: object = field(default=None, compare=False)
    found: Mapping[str, Linked] = field(default_factory=dict, compare=False)


class Spec(Options):
    """A Naive Bayes model, declared. Get one from `load_spec`, `parse_spec` or `infer_spec`."""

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
    derived: dict[Word, Word] = Field(default_factory=dict)
    """New columns, as {name: expression}, which features read like any other."""
    defaults: dict[Word, dict[Word, Any]] = Field(default_factory=dict)
    """Options by distribution, for the features that do not set them."""
    features: dict[Word, SerializeAsAny[Feature]]
    """Each feature's distribution, alone or with its options."""
    expectations: tuple[Expectation, ...] = ()
    """Claims about the trained model, which `bayesdsl check` tries to break."""

    _origin: Origin = PrivateAttr(default=Origin())
    _links: _Links = PrivateAttr(default=_Links())

    def to_dict(self, *, defaults: bool = False) -> dict[str, Any]:
        """Plain data that `compile` accepts. With `defaults`, every option is written out."""
        plain = self.model_dump(mode="json", by_alias=True, exclude_defaults=not defaults)
        for name, feature in self.features.items():
            options = {"distribution": feature.distribution} | plain["features"][name]
            if not defaults and feature.distribution in self.defaults:
                options = without_defaults(feature, self.defaults[feature.distribution])
            if not defaults and options.get("column") == name:
                del options["column"]
            plain["features"][name] = options
        return plain

    def to_yaml(self) -> str:
        """The spec as short YAML."""
        return yaml_text(self.to_dict(), self._origin.comments)

    def __repr__(self) -> str:
        return f"<Spec: {self.target!r} from {len(self.features)} features>"

    def __str__(self) -> str:
        return self.to_yaml()

    def __reduce__(self) -> tuple[Callable[..., Spec], tuple[dict[str, Any]]]:
        """Pickle as plain data, which outlives this release's classes.

        The text goes along, so that an error on a Dask worker can quote it. So does the class of any feature
        that is not a built-in one, because the process that opens the pickle may not have registered it.
        """
        origin, families = self._origin, loaded_families()
        built_in = {families[name] for name in BUILT_IN}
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
        features, families = {}, loaded_families()
        for name, options in stored["spec"]["features"].items():
            family = stored["feature_classes"].get(name) or families[options["distribution"]]
            features[name] = family.model_validate(options)
        spec = cls.model_validate(stored["spec"] | {"features": features})
        # Any warning about the text was given when it was first read.
        with collected_warnings():
            tree = read_tree(stored["text"], stored["file"])[0] if stored["text"] else None
        spec._origin = Origin(tree, Comments(*stored["comments"]), stored["text"])
        return spec


def linked(spec: Spec) -> Mapping[str, Linked]:
    """Each feature, joined to the parts of the spec that it names."""
    links = spec._links
    if links.features is not spec.features or links.derived is not spec.derived:
        derived = derivations(spec.derived, spec.target)

        def link(feature: Feature) -> Linked:
            if names := feature.parent_names():
                members = cast("list[Counted]", [feature, *(spec.features[name] for name in names)])
                feature = Conditional.of(members[0], members[1:])
            inputs = [
                replace(wanted, derivation=derived[wanted.column]) if wanted.column in derived else wanted
                for wanted in feature.inputs()
            ]
            return Linked(feature, tuple(inputs))

        found = {name: link(feature) for name, feature in spec.features.items()}
        spec._links = links = _Links(spec.features, spec.derived, found)
    return links.found


def inputs_of(spec: Spec) -> list[Input]:
    """What all the features read, derived columns included."""
    return [wanted for link in linked(spec).values() for wanted in link.inputs]


def derivations_read(spec: Spec) -> dict[str, tuple[Any, ...]]:
    """The derived columns that features read, as plain data."""
    return {own.column: own.derivation.plain() for own in inputs_of(spec) if own.derivation is not None}


def with_parents(spec: Spec, names: Iterable[str]) -> dict[str, Feature]:
    """These features, and all on which they depend."""
    needed, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in needed:
            needed.add(name)
            waiting += spec.features[name].parent_names()
    return {name: feature for name, feature in spec.features.items() if name in needed}


def tolerant(spec: Spec) -> Spec:
    """The spec with unseen values skipped, for work that holds rows out only to learn about the model."""
    features = {name: feature.tolerant() for name, feature in spec.features.items()}
    return spec.model_copy(update={"features": features})


def problem_at(spec: Spec, path: KeyPath, message: str, hint: str = "", *, key: bool = False) -> Problem:
    """A fault that only data could show, pointing at the spec's own text."""
    return spec._origin.problem(path, message, hint, key=key)


def unknown_names(spec: Spec, columns: Collection[str]) -> Iterator[Problem]:
    """The places at which derived columns read these, which a table does not have."""
    for name, text in spec.derived.items():
        if error := unknown_name(text, columns):
            yield spec._origin.problem_within(["derived", name], text, error)


def text_of(spec: Spec) -> str:
    """A spec as it was written, if it was read from text."""
    return spec._origin.text or spec.to_yaml()


def comments_of(spec: Spec) -> Comments:
    """The comments that a spec was read or made with."""
    return comments_in(spec._origin.text) if spec._origin.text else spec._origin.comments


def tuning_figures(spec: Spec) -> str | None:
    """Return the held-out figures that `tune` wrote above a spec, if it still has that comment."""
    lines = (line for line in comments_of(spec).above if line.startswith(HELD_OUT))
    return next((line.removeprefix(HELD_OUT).rstrip(".") for line in lines), None)


def commented(spec: Spec, comments: Comments) -> Spec:
    """The same spec, with comments for `to_yaml` to write."""
    copy = spec.model_copy()
    copy._origin = Origin(comments=comments)
    return copy


def reached_columns(spec: Spec, changed: Collection[str]) -> frozenset[str]:
    """Return the changed columns, and every derived column that reads one through any chain of others."""
    expressions = derivations(spec.derived, spec.target)
    return frozenset(changed).union(
        name for name, expression in expressions.items() if not set(expression.names()).isdisjoint(changed)
    )


def reached_terms(spec: Spec, changed: Collection[str]) -> list[str]:
    """Return the features with a weight whose term may move, by their own columns or a parent's."""
    reached = reached_columns(spec, changed)
    readers = {
        name for name, feature in spec.features.items() if not reached.isdisjoint(feature.column_names())
    }
    return [
        name
        for name, feature in spec.features.items()
        if feature.weight and not readers.isdisjoint((name, *feature.parent_names()))
    ]
