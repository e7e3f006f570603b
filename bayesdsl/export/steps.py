"""Naming the values that are computed for each row, and arranging them in a chain of SELECTs.

A SELECT cannot read its own aliases. So each value has a depth, one more than that of the deepest value that
it reads, and the values of one depth make up one step of the chain.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# Quoted text and quoted names are matched only to be passed over.
_VALUE_NAME = re.compile(r"""'[^']*'|"[^"]*"|\b(bayesdsl_v[0-9]+)\b""")


class Steps:
    """The named values of a query. An expression may read the table's row or earlier names, but not both."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._values: dict[str, _Value] = {}

    def define(self, expression: str) -> str:
        """Return a name for the value of an expression. One that is only a name is returned as it is.

        Equal expressions get the same name, which is how features share the reading of a column.
        """
        if expression in self._values:
            return expression
        if expression not in self._names:
            reads = [name for name in dict.fromkeys(_VALUE_NAME.findall(expression)) if name]
            depth = 1 + max((self._values[name].depth for name in reads), default=-1)
            self._names[expression] = name = f"bayesdsl_v{len(self._values)}"
            self._values[name] = _Value(expression, reads, depth)
        return self._names[expression]

    def arrange(self, results: Sequence[str]) -> list[Step]:
        """Return the steps that compute the names in `results`. The last step holds only those.

        A value is carried along only until the last step that reads it, and one that no result needs is left
        out.
        """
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


@dataclass
class Step:
    """One SELECT of the chain.

    Attributes:
        computed: The new values, each as `expression AS name`.
        kept: The names from the step before that it passes on.
        dropped: The names from the step before that no later step needs.
    """

    computed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)


class _Value(NamedTuple):
    """A named expression, the names that it reads, and the index of the step that computes it."""

    expression: str
    reads: Sequence[str]
    depth: int
