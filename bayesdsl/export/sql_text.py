"""The tables that score a text column in SQL.

Each different text is tokenised once and joined to the vocabulary.
"""

from __future__ import annotations

from bayesdsl.errors import SpecError, quoted
from bayesdsl.export.dialect import Dialect
from bayesdsl.export.patterns import translated
from bayesdsl.export.sql_lists import numbered
from bayesdsl.inputs.spelling import strings
from bayesdsl.inputs.text import Text
from bayesdsl.inputs.tokens import EMOJI_STYLES, prepared


def text_tables(sql: Dialect, feature: str, reading: Text, name: str, texts: str) -> list[str]:
    """Tables that end in `name`_bags(id, w, amount), from a query of texts `k`."""
    if not sql.has_regex:
        raise SpecError(
            f"{sql.name} cannot score the multinomial-text feature {quoted(feature)}: "
            "it has no regular expressions; use duckdb or postgres"
        )
    cutting = reading.tokenising
    pattern = (
        "."
        if cutting.tokenizer == "char" and not cutting.emoji
        else translated(cutting.regex, sql, unambiguous=cutting.pattern is None)
    )
    if pattern is None:
        raise SpecError(
            f"{sql.name} cannot reproduce the 'pattern' of {quoted(feature)}; "
            r"use a built-in tokenizer or a simpler pattern, such as [a-z]+ or \b\w\w+\b"
        )
    text = sql.fold("k", case_sensitive=not cutting.lowercase)
    if cutting.emoji:
        text = f"regexp_replace({text}, {sql.string(str(translated(EMOJI_STYLES, sql)))}, '', 'g')"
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
    return [
        numbered(name, texts),
        f"{name}_tokens AS (SELECT * FROM ({tokens}) AS m WHERE w NOT IN ({dropped}))",
        f"{name}_counts AS (SELECT id, w, "
        f"CAST({'1' if reading.binary else 'count(*)'} AS DOUBLE PRECISION) AS n "
        f"FROM ({' UNION ALL '.join(grams)}) AS g WHERE w IS NOT NULL GROUP BY id, w)",
        f"{name}_bags AS (SELECT id, w, n / {length[reading.normalize]} AS amount FROM {name}_counts)",
    ]
