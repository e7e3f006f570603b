"""A scikit-learn estimator over a spec."""

from bayesdsl.sklearn.estimator import BayesClassifier
from bayesdsl.sklearn.old_pickles import provide_old_names

__all__ = ["BayesClassifier"]

provide_old_names()
