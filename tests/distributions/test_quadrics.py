"""The closer bound on the margins of multivariate densities, against SciPy's densities at points of a box."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from bayesdsl.distributions.multivariate_bounds import Quadrics
from bayesdsl.distributions.ranges import Range

CLASSES, BOXES, AGAINST = 3, 25, 1


def draw_densities(random, columns, freedom):
    """Return the quadrics of correlated classes, and the same densities from SciPy."""
    mean, roots = random.normal(0, 1, (CLASSES, columns)), random.normal(0, 1, (CLASSES, columns, columns))
    scale = roots @ roots.transpose(0, 2, 1) + 10 ** random.uniform(-2, 0) * np.eye(columns)
    densities = [
        stats.multivariate_t(*pair, df=freedom) if freedom else stats.multivariate_normal(*pair)
        for pair in zip(mean, scale, strict=True)
    ]
    peak = np.array([density.logpdf(centre) for density, centre in zip(densities, mean, strict=True)])
    return Quadrics(mean, np.linalg.inv(np.linalg.cholesky(scale)), peak, freedom), densities


def sample_margins(random, densities, boxes):
    """Return the margins at the corners of each box and at random points, by box, point and class."""
    columns = boxes.low.shape[1]
    shares = np.vstack([list(product([0, 1], repeat=columns)), random.random((500, columns))])
    points = boxes.low[:, None] + shares * (boxes.high - boxes.low)[:, None]
    scores = np.stack([density.logpdf(points) for density in densities], axis=-1)
    return scores - scores[..., [AGAINST]]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("freedom", [None, 4])
@pytest.mark.parametrize("columns", [2, 3, 7])
@pytest.mark.parametrize("share_wide", [0, 0.6, 1])
def test_no_margin_in_a_box_passes_the_closer_bound(share_wide, columns, freedom, sign):
    random = np.random.default_rng(columns)
    for _ in range(4):
        quadrics, densities = draw_densities(random, columns, freedom)
        low, width = random.normal(-1, 2, (BOXES, columns)), 10 ** random.uniform(-2, 1, (BOXES, columns))
        boxes = Range(low, low + width * (random.random(low.shape) < share_wide))
        reached = (sign * sample_margins(random, densities, boxes)).max(axis=1)
        bound = quadrics.tight_upper_bound(boxes, AGAINST, sign)
        assert np.isfinite(bound).all()
        assert (reached <= bound + 1e-8 * (1 + np.abs(reached))).all()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("freedom", [None, 4])
def test_the_closer_bound_halves_the_slack_of_the_gradient_bound_in_wide_boxes(freedom, sign):
    random = np.random.default_rng(0)
    quadrics, densities = draw_densities(random, 6, freedom)
    low = random.normal(-1, 1, (BOXES, 6))
    boxes = Range(low, low + 2)
    reached = (sign * sample_margins(random, densities, boxes)).max(axis=1)
    by_gradient = sign * quadrics.bounds(boxes, AGAINST)[sign > 0]
    assert (quadrics.tight_upper_bound(boxes, AGAINST, sign) - reached).sum() < (
        by_gradient - reached
    ).sum() / 2
