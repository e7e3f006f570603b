"""Dual decomposition against enumeration of every assignment."""

import numpy as np
import pytest

from bayesdsl.verify.dual_decomposition import tighten
from bayesdsl.verify.elimination import BoundTable, Budget

SIZES = [5, 4, 6, 3, 5]


def draw_tables(random):
    """Draw tables of two coordinates, in which cells share slots and some hold no row."""
    for width in (0, 1, 2, 2, 3, 3):
        variables = random.permutation(len(SIZES))[:width].tolist()
        values = random.normal(size=(*[4] * width, 2))
        values[random.random(values.shape[:-1]) < 0.03 * width] = -np.inf
        yield BoundTable(
            {variable: random.integers(4, size=SIZES[variable]) for variable in variables}, values
        )


def add_up(tables, cells):
    grid = dict(enumerate(np.ix_(*cells)))
    return sum((table.lookup(grid) for table in tables), np.zeros((*map(len, cells), 2)))


@pytest.mark.parametrize("seed", range(20))
def test_cells_are_dropped_but_no_assignment_that_violates_the_goal_and_no_sum_changes(seed):
    tables, rest = list(draw_tables(np.random.default_rng(seed))), np.array([0.5, -0.5])
    sums = add_up(tables, [np.arange(size) for size in SIZES])
    highest = (sums + rest).max(axis=-1)
    limit = highest.max() - 0.2
    with np.errstate(invalid="ignore"):
        found = tighten(tables, rest, SIZES, lambda own: own.max(axis=1) - limit, Budget(1e9))
    for cells, kept in zip(np.nonzero(highest >= limit), found.kept, strict=True):
        assert np.isin(cells, kept).all()
    assert sum(map(len, found.kept)) < sum(SIZES)
    after = add_up(found.tables, [np.arange(len(kept)) for kept in found.kept])
    np.testing.assert_allclose(after, sums[np.ix_(*found.kept)], atol=1e-9)
