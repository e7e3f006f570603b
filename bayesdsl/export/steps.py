"""Named values, each computed once for a row in a chain of SELECTs, and the limit on a query's size."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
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


def with_commas(values: Floats | Ints) -> str:
    return str(pl.Series(values).cast(pl.String).str.join(",").item())


def in_equal_widths(values: Floats | Ints) -> tuple[str, int]:
    """The numbers padded to one width, so that each is found by its position, and that width."""
    digits = pl.Series(values).cast(pl.String)
    width = int(digits.str.len_bytes().to_numpy().max())
    return digits.str.pad_end(width).str.join("").item(), width


# Quoted text and quoted names are matched only to be passed over.
_MENTION = re.compile(r"""'[^']*'|"[^"]*"|\b(bayesdsl_v[0-9]+)\b""")


class _Value(NamedTuple):
    expression: str
    reads: Sequence[str]
    depth: int


@dataclass
class Step:
    """One SELECT. Of the values of the step before, it passes some on and drops the others."""

    computed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)


class Steps:
    """An expression may read either the table's row or earlier names, but not both."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._values: dict[str, _Value] = {}

    def named(self, expression: str) -> str:
        """Equal expressions share a name, which is how features share the reading of a column."""
        if expression in self._values:
            return expression
        if expression not in self._names:
            reads = [name for name in dict.fromkeys(_MENTION.findall(expression)) if name]
            depth = 1 + max((self._values[name].depth for name in reads), default=-1)
            self._names[expression] = name = f"bayesdsl_v{len(self._values)}"
            self._values[name] = _Value(expression, reads, depth)
        return self._names[expression]

    def leading_to(self, results: Sequence[str]) -> list[Step]:
        """Steps of which the last holds just these names. A value is carried only while it is needed."""
        steps = [Step() for _ in range(1 + max(self._values[name].depth for name in results))]
        last_read = dict.fromkeys(results, len(steps))
        for name, value in reversed(self._values.items()):
            if name in last_read:
                for read in value.reads:
                    last_read[read] = max(last_read.get(read, 0), value.depth)
        for name, value in self._values.items():
            if name in last_read:
                steps[value.depth].computed.append(f"{value.expression} AS {name}")
                for step in steps[value.depth + 1 : last_read[name]]:
                    step.kept.append(name)
                if last_read[name] < len(steps):
                    steps[last_read[name]].dropped.append(name)
        return steps
