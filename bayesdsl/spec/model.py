"""The Spec: what the user declared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, PrivateAttr, SerializeAsAny, Tag

from bayesdsl.errors import Problem
from bayesdsl.families.base import Feature
from bayesdsl.families.options import Number, Options, Word
from bayesdsl.inputs.values import Input
from bayesdsl.spec.expectation import Expectation
from bayesdsl.spec.settings import DataSettings
from bayesdsl.spec.tree import Node
from bayesdsl.spec.write import Comments, yaml_text

VERSION = 1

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

    def problem(self, path: Path, message: str, hint: str = "", *, key: bool = False) -> Problem:
        """A fault at `path`: located in the text, or else named by that path."""
        if self.tree is not None:
            return Problem(message, self.tree.locate(path, key=key), hint)
        return Problem(f"{'.'.join(map(str, path))}: {message}" if path else message, None, hint)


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
    sample_weight: Word | None = None
    """The column that holds each row's weight."""
    costs: dict[Word, dict[Word, Number]] | None = None
    """{actual: {predicted: cost}}. Unlisted mistakes cost 1, and right answers 0."""
    case_sensitive: bool = False
    """Tell levels and labels apart by their letter case."""
    data: DataSettings = DataSettings()
    """How files are read."""
    features: dict[Word, SerializeAsAny[Feature]]
    """Each feature's distribution, alone or with its options."""
    expectations: tuple[Expectation, ...] = ()
    """Claims about the trained model, which `bayesdsl check` tries to break."""

    _origin: Origin = PrivateAttr(default=Origin())

    def to_dict(self, *, defaults: bool = False) -> dict[str, Any]:
        """Plain data that `compile` accepts. With `defaults`, every option is written out."""
        plain = self.model_dump(mode="json", by_alias=True, exclude_defaults=not defaults)
        for name, feature in self.features.items():
            options = {"distribution": feature.distribution} | plain["features"][name]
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


def inputs_of(spec: Spec) -> list[Input]:
    """What all the features read."""
    return [wanted for feature in spec.features.values() for wanted in feature.inputs()]


def tolerant(spec: Spec) -> Spec:
    """The spec with unseen values skipped, for work that holds rows out only to learn about the model."""
    features = {name: feature.tolerant() for name, feature in spec.features.items()}
    return spec.model_copy(update={"features": features})


def problem_at(spec: Spec, path: Path, message: str, hint: str = "", *, key: bool = False) -> Problem:
    """A fault that only data could show, pointing at the spec's own text."""
    return spec._origin.problem(path, message, hint, key=key)


def commented(spec: Spec, comments: Comments) -> Spec:
    """The same spec, with comments for `to_yaml` to write."""
    copy = spec.model_copy()
    copy._origin = Origin(comments=comments)
    return copy
