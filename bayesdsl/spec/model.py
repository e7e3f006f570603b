"""The Spec: what the user declared."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple, cast

from pydantic import Discriminator, Field, PrivateAttr, SerializeAsAny, Tag

from bayesdsl.errors import Problem, quoted
from bayesdsl.families.base import Feature
from bayesdsl.families.conditional import Conditional
from bayesdsl.families.counted import Counted
from bayesdsl.families.options import Number, Options, Word
from bayesdsl.inputs.values import Input
from bayesdsl.spec.comments import comments_in
from bayesdsl.spec.defaults import without_defaults
from bayesdsl.spec.derived import ExpressionError, derivations, unknown_name
from bayesdsl.spec.expectation import Expectation
from bayesdsl.spec.settings import DataSettings
from bayesdsl.spec.tree import Node
from bayesdsl.spec.write import Comments, yaml_text

VERSION = 1
# How the comment with the figures of a tuned spec starts.
HELD_OUT = "Held out: "

Path = Sequence[str | int]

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

    def problem(self, path: Path, message: str, hint: str = "", *, key: bool = False) -> Problem:
        """A fault at `path`: located in the text, or else named by that path."""
        if self.tree is not None:
            return Problem(message, self.tree.locate(path, key=key), hint)
        return Problem(f"{'.'.join(map(str, path))}: {message}" if path else message, None, hint)

    def problem_within(self, path: Path, text: str, error: ExpressionError) -> Problem:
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


def problem_at(spec: Spec, path: Path, message: str, hint: str = "", *, key: bool = False) -> Problem:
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
