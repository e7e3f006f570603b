"""What every feature inherits beside its core. Each member has a default that a feature may override."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

from bayesdsl.columns.base import Values
from bayesdsl.distributions.formula import Formula, Training
from bayesdsl.distributions.options import SharedOptions

# Other values for some options, and a way to propose a few such sets given the best feature so far.
Changes = Mapping[str, Any]
Round = Callable[[Any, Any], Iterable[Changes]]


class Linkable(SharedOptions):
    """How a feature stands to the others in a spec. By default it is independent of them."""

    def parent_names(self) -> Sequence[str]:
        """Return the names of the features on which this one depends."""
        return ()

    def unfit_for_parents(self) -> str | None:
        """Say why the feature can neither have parents nor be one, or return None if it can."""
        return f"it is {self.distribution}"

    def monotone_in(self) -> str | None:
        """Name the option, if any, by which it promises that a probability only ever moves one way.

        No other feature may then read its column.
        """
        return None


class Tunable(SharedOptions):
    """Which options `tune` varies. By default it varies only the weight."""

    # Values worth trying for some options.
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {}

    def tuning_rounds(self) -> Sequence[Round]:
        """Return the rounds of the search. Each proposes changes to the best feature so far."""
        return [partial(_each_value, option, values) for option, values in self.tunable.items()]

    def tolerant(self) -> Self:
        """Return the feature for held-out rows, which skips an unseen value where this one refuses it."""
        return self


def _each_value(option: str, choices: Sequence[Any], feature: Tunable, values: Values) -> list[Changes]:
    return [{option: choice} for choice in choices]


class Checkable(SharedOptions):
    """What the laws of `bayesdsl.testing` need to know. A law that needs more is skipped."""

    # Values to try for each of the feature's own options, simplest first.
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {}

    @classmethod
    def least(cls) -> dict[str, Any]:
        """Return an example value for each option that has no default."""
        return {
            name: cls.examples[name][0] for name, field in cls.model_fields.items() if field.is_required()
        }

    def reference(self, training: Training) -> Formula | None:
        """Return the likelihood in plain Python, apart from the term. Laws that need one skip without it.

        The built-in distributions keep theirs in `bayesdsl.testing.reference`.
        """
        return None

    def unit_free(self) -> bool:
        """Tell whether posteriors stay the same when x becomes a x + b."""
        return False

    def plain(self) -> Self:
        """Return the feature that gives the same scores from the `columns` of this one's Values."""
        return self
