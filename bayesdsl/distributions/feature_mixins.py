"""The methods that every `Feature` inherits for parents, for tuning and for the laws of `bayesdsl.testing`.

Each has a default, which a distribution may override.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

from bayesdsl.columns.base import Values
from bayesdsl.distributions.formula import Formula, Training
from bayesdsl.distributions.options import SharedOptions

# New values for some of a feature's options, by the option's name.
OptionChanges = Mapping[str, Any]
# One round of tuning. Given the best feature so far and its values, it returns the changes to try.
TuningRound = Callable[[Any, Any], Iterable[OptionChanges]]


class Linkable(SharedOptions):
    """How a feature depends on the others in a spec. By default it has no parents."""

    def parent_names(self) -> Sequence[str]:
        """Name the features on which this one is conditioned, beside the class.

        Returns:
            The names of its parents, by default none.
        """
        return ()

    def explain_why_no_parents(self) -> str | None:
        """Say why the feature can neither have parents nor be a parent.

        Returns:
            The reason as a clause for an error message, or None if the feature can do both.
        """
        return f"it is {self.distribution}"

    def monotone_option(self) -> str | None:
        """Name the option that makes a class's probability monotone in this feature's value.

        No other feature may then read the same column, since it could break that order.

        Returns:
            The name of the option, or None if the feature has no such constraint.
        """
        return None


class Tunable(SharedOptions):
    """Which options `tune` varies. By default it varies only the feature's weight."""

    # For some options, the values that `tune` should try.
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {}

    def tuning_rounds(self) -> Sequence[TuningRound]:
        """List the rounds in which `tune` searches the feature's options.

        Returns:
            The rounds in order, by default one for each option in `tunable`. A round is a function of the
            best feature so far and its values, which returns the changes to try.
        """
        return [partial(_propose_each_choice, option, choices) for option, choices in self.tunable.items()]

    def with_unseen_skipped(self) -> Self:
        """Make a version of the feature that can score held-out rows, which may have unseen values.

        Returns:
            The same feature, except that it skips an unseen value where this one would refuse it.
        """
        return self


class Checkable(SharedOptions):
    """What the laws of `bayesdsl.testing` need to know. A law that needs more is skipped."""

    # Values to try for each of the distribution's options, simplest first.
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {}

    @classmethod
    def minimal_options(cls) -> dict[str, Any]:
        """Choose the fewest options with which the distribution can be declared.

        Returns:
            The first of the `examples` for each option that has no default.
        """
        return {
            name: cls.examples[name][0] for name, field in cls.model_fields.items() if field.is_required()
        }

    def reference(self, training: Training) -> Formula | None:
        """Write the likelihood again in plain Python, so that the laws can check the term against it.

        The built-in distributions keep their formulas in `bayesdsl.testing.reference` instead.

        Args:
            training: The feature's options and its training rows.

        Returns:
            A function from a cell to a `Likelihood` for each class. With None, the default, the laws that
            need a formula are skipped.
        """
        return None

    def unit_free(self) -> bool:
        """Tell whether the law `units_do_not_matter` applies to the feature.

        Returns:
            True if the posteriors stay the same when every value x becomes a × x + b.
        """
        return False

    def for_parsed_columns(self) -> Self:
        """Make a version of the feature that reads values which this one has already parsed.

        Returns:
            A feature that gives the same scores from `values.columns()` as this one does from the original
            columns. The default is the feature itself.
        """
        return self


def _propose_each_choice(
    option: str, choices: Sequence[Any], feature: Tunable, values: Values
) -> list[OptionChanges]:
    """Propose each of the choices for one option, whatever the feature and its values."""
    return [{option: choice} for choice in choices]
