"""`BayesClassifier`, a scikit-learn estimator whose model is declared by a spec.

`estimator` defines it. `matrices` turns arrays and sparse matrices into tables, `incremental` infers a spec
batch by batch, `wrappers` adapts to the meta-estimators that renumber labels, and `old_pickles` opens the
estimators that early releases pickled.
"""

from bayesdsl.sklearn.estimator import BayesClassifier
from bayesdsl.sklearn.old_pickles import provide_old_names

__all__ = ["BayesClassifier"]

provide_old_names()
