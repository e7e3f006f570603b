"""Interval arithmetic against the values that a model computes for the same expression."""

import numpy as np
import polars as pl
import pytest

from bayesdsl.columns.conditions import COMPARISONS, AmongNumbers, Choice, Comparison, Connective, Not
from bayesdsl.columns.expressions import Arithmetic, Column, Constant, NullIf, UnaryFunction
from bayesdsl.columns.intervals import Interval

NAMES, BOXES, EXPRESSIONS = "xyz", 400, 120
PLAIN = [-3.0, -1.0, -0.1, 0.0, 0.0, 0.5, 1.0, 2.0, 3.0, 49.0]
EXTREME = [-1e200, -1e100, -5e-324, 5e-324, 1e-200, 1e100, 1e200]


@pytest.fixture(autouse=True)
def quiet_overflow():
    with np.errstate(all="ignore"):
        yield


def draw_expression(random, depth):
    if depth == 0:
        return Column(NAMES[random.integers(3)]) if random.random() < 0.8 else Constant(random.choice(PLAIN))
    operation = str(random.choice([*"+-*/*/", "ln", "abs", "null_if"]))
    operands = [draw_expression(random, depth - 1), draw_expression(random, random.integers(depth))]
    if operation in ("ln", "abs"):
        return UnaryFunction(operation, operands[0])
    left, right = operands[:: random.choice([1, -1])]
    return NullIf(left, right) if operation == "null_if" else Arithmetic(operation, left, right)


def draw_conditional(random, depth):
    """Draw an expression in which conditions, `if` and arithmetic are nested in each other."""
    if depth <= 1:
        return draw_expression(random, random.integers(2))
    operation = str(random.choice([*COMPARISONS, "in", "not", "and", "or", "if", "if", "if", *"+*/"]))
    first, second, third = (draw_conditional(random, depth - random.integers(1, 3)) for _ in range(3))
    if operation in COMPARISONS:
        return Comparison(operation, first, second)
    if operation in ("and", "or"):
        return Connective(operation, first, second)
    others = {"in": AmongNumbers(first, (2.0, -1.0)), "not": Not(first), "if": Choice(first, second, third)}
    return others.get(operation) or Arithmetic(operation, first, second)


def draw_cases(numbers):
    """Give expressions, each with the first and the last value of every column in some boxes."""
    random = np.random.default_rng(0)
    for _ in range(EXPRESSIONS):
        first, last = random.choice(numbers, (2, len(NAMES), BOXES))
        last = np.where(random.random(first.shape) < 0.3, first, last)
        yield random, draw_expression(random, random.integers(1, 5)), first, last
        yield random, draw_conditional(random, random.integers(2, 5)), first, last


def bound(expression, first, last, **options):
    def of_leaf(leaf):
        return Interval.from_endpoints(first[NAMES.index(leaf.name)], last[NAMES.index(leaf.name)], **options)

    return expression.interval(of_leaf).broadcast(BOXES)


def compute(expression, rows):
    columns = {
        Column(name).source: pl.Series(x, nan_to_null=True) for name, x in zip(NAMES, rows, strict=True)
    }
    return expression.compute(columns, BOXES).to_numpy()


@pytest.mark.parametrize(
    ("numbers", "whole"),
    [([*PLAIN, np.nan], False), ([*PLAIN, *EXTREME], False), ([-4.0, -1.0, 0.0, 1.0, 2.0, 7.0], True)],
    ids=["gaps", "overflow", "whole"],
)
def test_every_value_of_an_expression_lies_in_its_interval(numbers, whole):
    bounded = 0
    for random, expression, first, last in draw_cases(numbers):
        interval = bound(expression, first, last, whole=whole)
        for _ in range(8):
            inside = np.clip(random.choice(numbers, first.shape), np.fmin(first, last), np.fmax(first, last))
            inside = np.where(np.isnan(inside), first, inside)
            x = compute(expression, np.choose(random.integers(3, size=first.shape), [first, last, inside]))
            present = ~np.isnan(x)
            assert interval.may_be_missing[~present].all() and not interval.always_missing[present].any(), (
                expression
            )
            assert ((interval.low <= x) & (x <= interval.high))[present].all(), expression
            assert not interval.whole or (np.floor(x) == x)[present].all(), expression
            bounded += np.count_nonzero(present & np.isfinite(interval.high - interval.low))
    assert bounded > 0.4 * 8 * BOXES * 2 * EXPRESSIONS


def test_the_interval_of_a_single_row_is_its_value():
    for _, expression, row, _ in draw_cases([*PLAIN, np.nan]):
        interval, x = bound(expression, row, row), compute(expression, row)
        for end in interval.ends:
            np.testing.assert_array_equal(np.where(interval.always_missing, np.nan, end), x, str(expression))


def test_any_piece_of_a_step_changes_a_value_by_its_share_of_the_bound():
    compared = 0
    for random, expression, first, last in draw_cases(PLAIN):
        interval = bound(expression, first, last, moving=True)
        for _ in range(8):
            start, stop = np.sort(random.integers(9, size=(2, BOXES)) / 8, axis=0)
            rows = (np.where(share == 1, last, first + share * (last - first)) for share in (start, stop))
            before, after = (compute(expression, row) for row in rows)
            assert interval.missingness_may_change[np.isnan(before) != np.isnan(after)].all(), expression
            smooth = ~interval.missingness_may_change & ~np.isnan(before) & (start < stop)
            slope, rounding = (after - before) / (stop - start), 1e-9 * (1 + np.abs(before) + np.abs(after))
            least, most = interval.derivative
            assert ((least - rounding <= slope) & (slope <= most + rounding))[smooth].all(), expression
            compared += np.count_nonzero(smooth & (slope != 0) & np.isfinite(most - least))
    assert compared > 0.2 * 8 * BOXES * EXPRESSIONS


def test_a_step_across_a_threshold_jumps_only_in_the_direction_of_the_comparison():
    first, last = (np.tile(np.resize(ends, BOXES), (3, 1)) for ends in ([0.0, 0.0, 5.0], [1.0, 5.0, 0.0]))
    above = Comparison(">", Column("x"), Constant(2.0))
    for expression, sign in ((above, 1), (Choice(above, Constant(-1.0), Constant(4.0)), -1)):
        least, most = bound(expression, first, last, moving=True).derivative
        assert (sign * (least + most))[:3].tolist() == [0, np.inf, -np.inf]
