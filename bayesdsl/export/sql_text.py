"""The tables that score a text column in SQL.

Each different text is tokenised once and joined to the vocabulary.
"""

from __future__ import annotations

from bayesdsl.errors import SpecError, quoted
from bayesdsl.export.dialect import Dialect
from bayesdsl.export.patterns import translated
from bayesdsl.inputs.spelling import strings
from bayesdsl.inputs.text import Text
from bayesdsl.inputs.tokens import PATTERNS, prepared


def text_tables(sql: Dialect, feature: str, reading: Text, name: str, texts: str, classes: int) -> list[str]:
    """Tables that end in `name`(k, c0, c1, ...), from a query of texts `k` and the table `name`_words."""
    if not sql.has_regex:
        raise SpecError(
            f"{sql.name} cannot score the multinomial-text feature {quoted(feature)}: "
            "it has no regular expressions; use duckdb or postgres"
        )
    cutting = reading.tokenising
    pattern = (
        "."
        if cutting.tokenizer == "char"
        else translated(cutting.pattern or PATTERNS[cutting.tokenizer], sql)
    )
    if pattern is None:
        raise SpecError(
            f"{sql.name} cannot reproduce the 'pattern' of {quoted(feature)}; "
            r"use a built-in tokenizer or a simpler pattern, such as [a-z]+ or \b\w\w+\b"
        )
    text = sql.lower(sql.composed("k")) if cutting.lowercase else sql.composed("k")
    if cutting.tokenizer == "char":
        spaces = sql.string(str(translated(r"\s+", sql)))
        text = f"trim(regexp_replace({text}, {spaces}, ' ', 'g'), ' ')"
    tokens = sql.tokens(f"{name}_texts", text, pattern)
    dropped = ", ".join(map(sql.string, ["", *prepared(strings(cutting.stop_words), cutting)]))
    runs = [
        ["w", *(f"lead(w, {ahead}) OVER (PARTITION BY id ORDER BY n)" for ahead in range(1, size))]
        for size in range(cutting.ngrams[0], cutting.ngrams[1] + 1)
    ]
    glue = f" || {sql.string(cutting.joiner)} || "
    grams = [f"SELECT id, {glue.join(run)} AS w FROM {name}_tokens" for run in runs]
    length = {
        "none": "1",
        "l1": "sum(n) OVER (PARTITION BY id)",
        "l2": "sqrt(sum(n * n) OVER (PARTITION BY id))",
    }
    sums = ", ".join(f"sum(b.amount * v.c{c}) AS c{c}" for c in range(classes))
    return [
        f"{name}_texts AS MATERIALIZED (SELECT row_number() OVER () AS id, k FROM ({texts}) AS d)",
        f"{name}_tokens AS (SELECT * FROM ({tokens}) AS m WHERE w NOT IN ({dropped}))",
        f"{name}_counts AS (SELECT id, w, "
        f"CAST({'1' if reading.binary else 'count(*)'} AS DOUBLE PRECISION) AS n "
        f"FROM ({' UNION ALL '.join(grams)}) AS g WHERE w IS NOT NULL GROUP BY id, w)",
        f"{name}_bags AS (SELECT id, w, n / {length[reading.normalize]} AS amount FROM {name}_counts)",
        f"{name} AS (SELECT d.k, s.* FROM {name}_texts AS d JOIN (SELECT b.id, {sums} "
        f"FROM {name}_bags AS b JOIN {name}_words AS v ON v.k = b.w GROUP BY b.id) AS s ON s.id = d.id)",
    ]
