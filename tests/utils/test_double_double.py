import operator
from fractions import Fraction

import numpy as np
import pytest

from bayesdsl._utils.double_double import DoubleDouble


def exactly(numbers):
    return [
        Fraction(value) + Fraction(rest) for value, rest in zip(numbers.value, numbers.residual, strict=True)
    ]


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_each_operation_keeps_thirty_digits(operation):
    random = np.random.default_rng(0)
    a, b = (
        DoubleDouble.of(random.normal(size=200) * 10.0 ** random.integers(-100, 100, 200))
        / DoubleDouble.of(np.full(200, 3.0))
        for _ in range(2)
    )
    for found, x, y in zip(exactly(operation(a, b)), exactly(a), exactly(b), strict=True):
        assert abs(found - operation(x, y)) <= abs(operation(x, y)) / 10**30
