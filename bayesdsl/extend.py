"""The public classes with which a plug-in adds a distribution.

Subclass `Feature` to count training rows into a `Statistic`, and `Density` or `Term` to score new rows. Then
`register` the feature, or name it in an entry point. The built-in distributions follow the same contract, and
docs/extending.md walks through it.
"""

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
