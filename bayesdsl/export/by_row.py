"""What PostgreSQL and SQLite share: they run a subquery for each row, and do it cheaply."""

from __future__ import annotations

from collections.abc import Sequence

from bayesdsl.arrays import Floats
from bayesdsl.export.dialect import Dialect, NewTable, total
from bayesdsl.export.steps import Step


class RowByRow(Dialect):
    steps_see_the_row = True
    # Ends a subquery, and keeps the planner from pasting its expressions into every use of them.
    fence: str

    def let(self, name: str, value: str, body: str) -> str:
        return f"(SELECT {body} FROM (SELECT {value} AS {name}{self.fence}) AS bound)"

    def squared_length(self, matrix: Floats, vector: Sequence[str], new_table: NewTable) -> str:
        table = new_table([f"w{at}" for at in range(len(vector))], (map(self.number, row) for row in matrix))
        product = total([f"w{at} * ({x})" for at, x in enumerate(vector)])
        return f"(SELECT sum(power({product}, 2)) FROM {table})"

    def _of_one_row(self, steps: Sequence[Step], results: str, source: str = "") -> str:
        """A query that takes the row t through the steps. `source` is the FROM clause of the first."""
        queries = []
        for at, step in enumerate(steps):
            columns = ",\n  ".join([*step.kept, *step.computed])
            queries.append(f"step_{at} AS (SELECT\n  {columns}{source}{self.fence})")
            source = f"\nFROM step_{at}"
        return "".join(["\nWITH ", ",\n".join(queries), f"\nSELECT {results}{source}\n"])

    def is_marker(self, cell: str, markers: Sequence[str]) -> str:
        return f"{cell} IN ({', '.join(map(self.string, markers))})"
