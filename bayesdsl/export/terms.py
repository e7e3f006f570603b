"""Translating a term's expression tree into SQL, with the feature's weight and offsets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.sparse import ReadableTable, densify
from bayesdsl.errors import SpecError, quoted
from bayesdsl.export import unicode
from bayesdsl.export.columns import ColumnReader
from bayesdsl.export.derived import DerivedTranslator
from bayesdsl.export.quadratic_form import translate_quadratic_form
from bayesdsl.export.query import Query
from bayesdsl.export.writer import FeatureWriter
from bayesdsl.model.plan import Factor

# A sparse table of a feature with parents is filled in, which is quicker to read, up to this many rows.
_MAX_FILLED_ROWS = 200_000


class TermTranslator:
    """Translates the nodes of `bayesdsl.distributions.expression_tree` for one factor of a model."""

    def __init__(self, query: Query, columns: ColumnReader, factor: Factor, position: int) -> None:
        self._query, self._columns, self._factor = query, columns, factor
        self._writer = FeatureWriter(query, columns, factor, position)
        self._derived = DerivedTranslator(query, columns, factor.name)
        # The scores and the evidence share a level's index, whose constants are counted only once.
        self._level_indices: dict[tree.LevelIndex, str] = {}

    def translate(self) -> Sequence[str]:
        """Return the factor's part in the score of each class: weight × scores + offsets × evidence."""
        factor, writer = self._factor, self._writer
        try:
            scores = writer.apply_weight(self._translate_scores(factor.expression.scores))
        except unicode.TooManyMarksError:
            raise SpecError(
                f"{self._query.sql.name} cannot match the levels of {quoted(factor.name)}: one has a letter "
                f"with more than {unicode.MAX_MARKS} combining marks; use duckdb or postgres"
            ) from None
        if factor.offsets is None:
            return scores
        if factor.expression.evidence is None:
            raise SpecError(
                f"{factor} cannot be exported: its distribution has no SQL for 'offsets'; remove them"
            )
        (share,) = writer.step([self._translate_evidence(factor.expression.evidence)])
        offsets = map(writer.number, factor.offsets.tolist())
        return [f"({score} + {offset} * {share})" for score, offset in zip(scores, offsets, strict=True)]

    def look_up_points(self, points: Floats) -> str:
        """Return a row's points, given those of every row of the factor's lookup table."""
        node = self._factor.expression.scores
        assert isinstance(node, tree.TableLookup), "only lookup tables are put on a scorecard"
        indices = [self._translate_index(index) for index in node.indices]
        return self._read_table(indices, node.sizes, points[:, None])[0]

    def _translate_number(self, node: tree.Number) -> str:
        """Return the value of a node that is a number, which is NULL where it is missing."""
        writer = self._writer
        match node:
            case tree.Clip(operand, low, high):
                x = self._translate_number(operand)
                if high - low >= 8 * limits.NUMBER:
                    # No cell that the query accepts lies outside such a range.
                    return x
                return writer.least(writer.greatest(x, writer.number(low)), writer.number(high))
            case tree.ZeroIfMissing(operand):
                return f"coalesce({self._translate_number(operand)}, 0)"
        return self._derived.translate(node)

    def _translate_index(self, node: tree.Index) -> str:
        """Return the row of a likelihood table that a cell selects by its level, its flag or its bin."""
        match node:
            case tree.LevelIndex(source, levels):
                if node not in self._level_indices:
                    self._query.budget.spend(len(levels.keys), self._factor)
                    self._level_indices[node] = self._columns.read_level(source, levels)
                return self._level_indices[node]
            case tree.FlagIndex(source, values):
                return self._columns.read_flag(source, values)
            case tree.BinIndex(operand, edges):
                return self._find_bin(self._translate_number(operand), edges)
        assert_never(node)

    def _translate_scores(self, node: tree.Scores) -> Sequence[str]:
        """Return each class's log-likelihood, before the feature's weight is applied."""
        writer = self._writer
        match node:
            case tree.TableLookup():
                return self._translate_lookup(node)
            case tree.TokenSum(source, reading, vocabulary, table):
                return writer.sum_over_tokens(source, reading, vocabulary, _fill_within_limit(table))
            case tree.ElementSum(source, levels, table):
                return writer.sum_over_elements(source, levels, _fill_within_limit(table))
            case tree.LinearForm():
                return self._translate_linear_form(node)
            case tree.Parabola():
                return self._translate_parabola(node)
            case tree.GaussianMixture():
                return self._translate_mixture(node)
            case tree.QuadraticForm(numbers, used):
                cells = [self._translate_number(number) for number in numbers]
                x = [cells[index] for index in used]
                return translate_quadratic_form(
                    self._query, writer, node, x, self._translate_evidence(node.evidence)
                )
            case tree.IfPresent(number, scores):
                return writer.if_present(self._translate_number(number), self._translate_scores(scores))
            case tree.Zeros(checked, classes):
                for number in checked:
                    self._translate_number(number)
                return ["0"] * classes
            case tree.PluginSql(write):
                if (written := write(writer)) is None:
                    raise SpecError(
                        f"{self._factor} cannot be exported: its distribution has no SQL; "
                        "give it weight 0 or another distribution"
                    )
                return written
        assert_never(node)

    def _translate_evidence(self, node: tree.Evidence) -> str:
        """Return how much of the feature a row has, from 0 to 1. The offsets are multiplied by it."""
        writer = self._writer
        match node:
            case tree.IndexBelow(index, limit):
                return f"CASE WHEN {self._translate_index(index)} < {limit} THEN 1 ELSE 0 END"
            case tree.Present(numbers, every):
                flags = [writer.is_present(self._translate_number(number)) for number in numbers]
                return (writer.least if every else writer.greatest)(*flags) if flags else "0"
            case tree.AnyPositive(counts):
                return f"sign({writer.total([self._translate_number(count) for count in counts])})"
            case tree.KnownShare():
                return writer.read_known_share()
        assert_never(node)

    def _find_bin(self, x: str, edges: Sequence[float]) -> str:
        """Return the name of the index of x's bin. A bin includes its upper edge, and NULL comes last."""
        writer = self._writer
        below = " ".join(f"WHEN {x} <= {writer.edge(edge)} THEN {row}" for row, edge in enumerate(edges))
        (row,) = writer.step([f"CASE WHEN {x} IS NULL THEN {len(edges) + 1} {below} ELSE {len(edges)} END"])
        return row

    def _translate_lookup(self, node: tree.TableLookup) -> list[str]:
        """Return each class's entry in the table's row for the feature's index and those of its parents."""
        indices = [self._translate_index(index) for index in node.indices]
        if len(indices) == 1:
            return self._read_table(indices, node.sizes, _fill_within_limit(node.table))
        if node.list_steps is not None and node.table.shape[0] > _MAX_FILLED_ROWS:
            return self._translate_backoff(node.list_steps(), indices, node.sizes)
        return self._read_table(indices, node.sizes, densify(node.table))

    def _read_table(self, indices: Sequence[str], sizes: Sequence[int], table: Floats) -> list[str]:
        """Return the entries of the row that some indices select, where index i takes `sizes[i]` values."""
        row, *parents = indices
        if not parents:
            return self._writer.by_row(row, table)
        for parent, size in zip(parents, sizes[1:], strict=True):
            row = f"({row}) * {size} + {parent}"
        return self._writer.look_up_deduplicated(self._writer.step([row])[0], table)

    def _translate_backoff(
        self, chain: tree.BackoffChain, indices: Sequence[str], sizes: Sequence[int]
    ) -> list[str]:
        """Follow a chain of parents step by step, so that only the counted combinations are written."""
        writer = self._writer
        child, *parents = writer.step([f"CAST({index} AS BIGINT)" for index in indices])
        scores, row, given = (
            writer.by_row(f"CAST({child} AS INTEGER)", _fill_within_limit(chain.marginal)),
            child,
            "0",
        )
        for step, parent, size in zip(chain.steps, parents, sizes[1:], strict=True):
            row, given = writer.step([f"{row} * {size} + {parent}", f"{given} * {size} + {parent}"])
            is_counted, logs = writer.look_up_sparse(row, step.rows, step.logs)
            _, discounts = writer.look_up_sparse(given, step.given, step.discounts)
            scores = writer.step(
                [
                    f"CASE WHEN {is_counted} THEN {log} ELSE {before} + {discount} END"
                    for log, before, discount in zip(logs, scores, discounts, strict=True)
                ]
            )
        return [f"CASE WHEN {child} < {chain.levels} THEN {score} ELSE 0 END" for score in scores]

    def _translate_linear_form(self, node: tree.LinearForm) -> list[str]:
        """Return Σ count[i] × table[i, c] - constant[c] for each class c, where 0 × ln 0 is 0."""
        writer, counts = self._writer, [self._translate_number(count) for count in node.counts]

        def multiply(count: str, logarithm: float) -> str:
            if logarithm == -math.inf:
                return f"CASE WHEN {count} > 0 THEN {writer.logarithm(logarithm)} ELSE 0 END"
            return f"{count} * {writer.number(logarithm)}"

        scores = []
        for logs, constant in zip(_fill_within_limit(node.table).T, node.constant.tolist(), strict=True):
            products = writer.total(list(map(multiply, counts, logs.tolist())))
            scores.append(f"{products} - {writer.number(constant)}" if constant else products)
        return scores

    def _translate_parabola(self, node: tree.Parabola) -> list[str]:
        """Return peak - ((x - centre) × scale)² for each class, which is a normal log-density."""
        writer, x = self._writer, self._translate_number(node.x)
        return [
            f"{writer.number(peak)} - {writer.square(f'{x} - {writer.number(centre)}', scale)}"
            for peak, centre, scale in zip(node.peak, node.centre, node.scale, strict=True)
        ]

    def _translate_mixture(self, node: tree.GaussianMixture) -> list[str]:
        """Return each class's log-density under a mixture of normals, less an amount that all classes share.

        Each class has a table of components, and each component has log = peak - ((x - centre) × scale)².
        With `best` as the largest of those, ln Σ exp(log) is written as best + ln Σ exp(log - best).
        """
        writer, number, x = self._writer, self._writer.number, self._translate_number(node.x)
        # Below this distance the square would underflow, and could not change the sum.
        log = f"peak - power({writer.greatest(f'abs({x} - centre)', f'{number(1e-100)} / scale')} * scale, 2)"
        tables = [
            writer.table(centre=centre.tolist(), peak=peak.tolist(), scale=scale.tolist())
            for centre, peak, scale in node.components
        ]
        bests = writer.step([f"(SELECT max({log}) FROM {table})" for table in tables])
        # Taking away what every class shares keeps a far value from rounding the other terms away.
        (shared,) = writer.step([writer.greatest(*bests)])
        return [
            f"({best} - {shared}) + (SELECT ln(sum(exp({writer.greatest(f'{log} - {best}', number(-600))}))) "
            f"FROM {table})"
            for best, table in zip(bests, tables, strict=True)
        ]


def _fill_within_limit(table: ReadableTable) -> Floats:
    """Return a table as a dense array. A sparse one that no query could hold is refused instead."""
    if isinstance(table, np.ndarray):
        return table
    rows, classes = table.shape
    if rows * classes > limits.SQL_CONSTANTS:
        raise SpecError(
            f"a table of {rows:,} × {classes:,} likelihoods takes the query past the limit of "
            f"{limits.SQL_CONSTANTS:,} constants; use fewer classes, levels or words ('max_vocabulary'), "
            "or score with predict"
        )
    return densify(table)
