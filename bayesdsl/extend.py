"""The contract of a distribution. The built-in ones use the same; docs/extending.md shows how."""

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.base import Several
from bayesdsl.columns.numbers import Measured, Numbers
from bayesdsl.distributions.density import Density
from bayesdsl.distributions.feature import Conflict, Context, Feature
from bayesdsl.distributions.formula import Formula, Likelihood, Training
from bayesdsl.distributions.outputs import Canvas, SqlWriter
from bayesdsl.distributions.registry import register
from bayesdsl.distributions.statistics.base import Observed, Rows, Shelf, Statistic
from bayesdsl.distributions.statistics.moments import Moments, Sums
from bayesdsl.distributions.term import Term, Typical

__all__ = [
    "Canvas",
    "Conflict",
    "Context",
    "Density",
    "Feature",
    "Floats",
    "Formula",
    "Likelihood",
    "Measured",
    "Moments",
    "Numbers",
    "Observed",
    "Rows",
    "Several",
    "Shelf",
    "SqlWriter",
    "Statistic",
    "Sums",
    "Term",
    "Training",
    "Typical",
    "register",
]
