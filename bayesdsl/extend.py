"""The contract of a distribution. The built-in ones use the same; docs/extending.md shows how."""

from bayesdsl.arrays import Floats
from bayesdsl.families.base import Conflict, Context, Feature
from bayesdsl.families.registry import register
from bayesdsl.inputs.measured import Measured, Numbers
from bayesdsl.inputs.values import Several
from bayesdsl.reference.likelihood import Formula, Likelihood, Training
from bayesdsl.stats.moments import Moments
from bayesdsl.stats.statistic import Observed, Rows, Statistic
from bayesdsl.stats.storing import Shelf
from bayesdsl.stats.sums import Sums
from bayesdsl.terms.density import Density
from bayesdsl.terms.outputs import Canvas, SqlWriter
from bayesdsl.terms.term import Term, Typical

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
