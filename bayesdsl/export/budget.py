"""The limit on a query's size."""

from __future__ import annotations

from dataclasses import dataclass

from bayesdsl import limits
from bayesdsl.errors import SpecError


@dataclass
class Budget:
    """Counts a query's constants before they are written, so that a huge table is refused at once."""

    spent: int = 0
    combinations: int = 0

    def spend(self, constants: int, owner: object) -> None:
        self.spent += constants
        if self.spent > limits.SQL_CONSTANTS:
            raise SpecError(
                f"{owner} takes the query past the limit of {limits.SQL_CONSTANTS:,} constants; "
                "use fewer classes, levels or words ('max_vocabulary'), or score with predict"
            )

    def spend_on_combinations(self, numbers: int, owner: object) -> None:
        self.combinations += numbers
        if self.combinations > limits.SQL_COMBINATIONS:
            raise SpecError(
                f"{owner} takes the query past the limit of {limits.SQL_COMBINATIONS:,} likelihoods for "
                "features with parents; use fewer parents, levels or bins, or score with predict"
            )
