"""The tables that score lists in SQL. Each different cell is taken apart once."""

from __future__ import annotations

from bayesdsl.errors import SpecError, quoted
from bayesdsl.export.dialect import Dialect

# An element, in the table `name`_elements.
ELEMENT = "u.element"


def listed_tables(sql: Dialect, feature: str, name: str, column: str, source: str) -> list[str]:
    """Tables that end in `name`_elements(id, element), from a column of lists."""
    if not sql.has_lists:
        raise SpecError(
            f"{sql.name} cannot score the multinomial feature {quoted(feature)}: it has no lists; "
            "give the feature a 'separator' and store text, or use duckdb or postgres"
        )
    text = sql.text(column)
    lists = f"SELECT DISTINCT ON ({text}) {text} AS k, {column} AS list FROM {source} AS t"
    return [
        numbered(name, lists),
        f"{name}_elements AS (SELECT id, unnest(list) AS element FROM {name}_texts)",
    ]


def separated_tables(sql: Dialect, name: str, texts: str, separator: str) -> list[str]:
    """The same from a query of texts `k`."""
    return [numbered(name, texts), sql.split(f"{name}_elements", f"{name}_texts", separator)]


def element_bags(name: str, key: str, blank: str) -> str:
    """The table `name`_bags. `key` is that of an ELEMENT, and `blank` tests for a missing one."""
    keyed = f"SELECT u.id, {key} AS w FROM {name}_elements AS u"
    return (
        f"{name}_bags AS (SELECT id, w, CAST(count(*) AS DOUBLE PRECISION) AS amount "
        f"FROM ({keyed}) AS g GROUP BY id, w HAVING NOT w {blank})"
    )


def numbered(name: str, cells: str) -> str:
    """The table `name`_texts: an `id` for each row of a query of different cells `k`."""
    return f"{name}_texts AS MATERIALIZED (SELECT row_number() OVER () AS id, d.* FROM ({cells}) AS d)"


def scored_bags(name: str, classes: int) -> str:
    """The table `name`(k, known, c0, c1, ...), from `name`_bags(id, w, amount) and `name`_words."""
    sums = ", ".join(f"sum(b.amount * v.c{c}) AS c{c}" for c in range(classes))
    known = "sum(CASE WHEN v.k IS NULL THEN 0 ELSE b.amount END) / sum(b.amount) AS known"
    return (
        f"{name} AS (SELECT d.k, s.* FROM {name}_texts AS d JOIN (SELECT b.id, {known}, {sums} "
        f"FROM {name}_bags AS b LEFT JOIN {name}_words AS v ON v.k = b.w GROUP BY b.id) AS s ON s.id = d.id)"
    )
