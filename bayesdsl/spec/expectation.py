"""The `expectations` section: a user's claims about the trained model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag

from bayesdsl.families.options import Options, Word, Words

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
