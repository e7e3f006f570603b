"""The query under construction, to which every feature adds, and the limits on its size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from bayesdsl import limits
from bayesdsl.errors import SpecError
from bayesdsl.export.dialects.base import Dialect, quote_identifier
from bayesdsl.export.steps import Steps


@dataclass
class Budget:
    """A count of a query's constants, taken before they are written so that a huge table is refused early."""

    spent: int = 0
    combinations: int = 0

    def spend(self, constants: int, owner: object) -> None:
        """Count more constants, and raise a SpecError that names their `owner` if they pass the limit."""
        self.spent += constants
        if self.spent > limits.SQL_CONSTANTS:
            raise SpecError(
                f"{owner} takes the query past the limit of {limits.SQL_CONSTANTS:,} constants; "
                "use fewer classes, levels or words ('max_vocabulary'), or score with predict"
            )

    def spend_on_combinations(self, numbers: int, owner: object) -> None:
        """Count numbers in the tables of features with parents, which have a limit of their own."""
        self.combinations += numbers
        if self.combinations > limits.SQL_COMBINATIONS:
            raise SpecError(
                f"{owner} takes the query past the limit of {limits.SQL_COMBINATIONS:,} likelihoods for "
                "features with parents; use fewer parents, levels or bins, or score with predict"
            )


@dataclass
class Query:
    """The parts of a query that have been written so far.

    Attributes:
        sql: The dialect of the database.
        source_table: The quoted name of the table to score. The query calls it `t`.
        budget: The count of the constants so far.
        steps: The values that are computed for each row.
        tables: The common table expressions, which go in the WITH clause.
        related_joins: The JOIN clauses that give each row its joined columns.
        joins: The JOIN clauses of the features, which follow `rows`.
        cells: The SQL for each column that is not the table's own column of that name.
        gathered: For each related column that is read as lists, a table of the `amount` of each text `k` in
            each list. The column's cell is the `id` of a row's list.
        checked: The names of numbers that are computed for every row even if nothing reads them,
            because computing them may stop the query.
    """

    sql: Dialect
    source_table: str
    budget: Budget = field(default_factory=Budget)
    steps: Steps = field(default_factory=Steps)
    tables: list[str] = field(default_factory=list)
    related_joins: list[str] = field(default_factory=list)
    joins: list[str] = field(default_factory=list)
    cells: dict[str, str] = field(default_factory=dict)
    gathered: dict[str, str] = field(default_factory=dict)
    checked: list[str] = field(default_factory=list)

    @property
    def rows(self) -> str:
        """The FROM clause in which every cell of a row can be read."""
        return "".join([f"{self.source_table} AS t\n", *self.related_joins])

    def quote_column(self, column: str) -> str:
        """Return the SQL for a row's cell in a column."""
        return self.cells.get(column) or f"t.{quote_identifier(column)}"

    def add_table(
        self, columns: Sequence[str], rows: Iterable[Iterable[str]], name: str | None = None
    ) -> str:
        """Add a table of constants, given as SQL literals, and return its name."""
        name = name or f"bayesdsl_t{len(self.tables)}"
        lines = ",\n  ".join(f"({', '.join(row)})" for row in rows)
        self.tables.append(f"{name}({', '.join(columns)}) AS MATERIALIZED (VALUES\n  {lines})")
        return name

    def read_joined(self, expression: str) -> str:
        """Return an expression that reads joined tables in a form that any step can use."""
        return expression if self.sql.steps_see_the_row else self.steps.define(expression)

    def add_check(self, faults: Sequence[str], message: str, cell: str, value: str) -> str:
        """Return the number `value`, guarded so that the query stops on a row where any of `faults` holds.

        The database's error then shows `message`, followed by the text of `cell`.
        """
        if not faults:
            return value
        failure = self.sql.fail(f"bayesdsl: {message}", cell)
        name = self.steps.define(f"CASE WHEN {' OR '.join(faults)} THEN {failure} ELSE {value} END")
        self.checked.append(name)
        return name

    def run_checks(self, columns: Iterable[str]) -> str:
        """Return the name of a 0 that needs every check so far, and that of the settings for these columns.

        Adding it to a result keeps a planner from leaving out a check whose value nothing reads.
        """
        sql, define = self.sql, self.steps.define
        settings = define(sql.check_settings(list(dict.fromkeys(map(self.quote_column, columns)))))
        return define(
            f"{sql.number(0)} * coalesce({sql.greatest([settings, *dict.fromkeys(self.checked)])}, 0)"
        )

    def select_into(self, outer: Query, prefix: str, results: Mapping[str, str]) -> str:
        """Return a SELECT of some expressions, by their names, for each row of this query's table.

        The steps that it needs become tables of the `outer` query, whose names start with `prefix`.
        """
        names, rows = [self.steps.define(result) for result in results.values()], self.rows.rstrip()
        for index, step in enumerate(self.steps.arrange(names)):
            columns = ",\n  ".join([*step.kept, *step.computed])
            select = f"SELECT\n  {columns}\nFROM {rows}{self.sql.fence}"
            outer.tables.append(f"{prefix}_{index} AS NOT MATERIALIZED ({select})")
            rows = f"{prefix}_{index}"
        selected = (f"{name} AS {alias}" for name, alias in zip(names, results, strict=True))
        return self.sql.hint_many_rows(f"SELECT {', '.join(selected)} FROM {rows}", len(names))
