"""A scikit-learn estimator over a spec."""

from bayesdsl.sklearn.estimator import BayesClassifier

__all__ = ["BayesClassifier"]
