"""Synthetic tables for the benchmarks, and the scikit-learn models that do the same job."""

import numpy as np
import polars as pl
from scipy.special import softmax
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.preprocessing import OrdinalEncoder

LEVELS = (4, 6, 10, 20, 30, 50, 100, 200, 500, 1000)
DISTRIBUTIONS = {"g": "gaussian", "c": "categorical", "b": "bernoulli", "t": "multinomial-text"}


def table(rows, classes, *, numbers=10, levels=LEVELS, flags=5, seed=0):
    """Columns g0.., c0.. and b0.. that depend on the label y."""
    random = np.random.default_rng(seed)
    y = random.integers(0, classes, rows)
    columns = {f"g{n}": random.normal(size=rows) + random.normal(size=classes)[y] / 3 for n in range(numbers)}
    for n, size in enumerate(levels):
        code = (random.permutation(rows) % size + y * (random.random(rows) < 0.1)) % size
        columns[f"c{n}"] = "level_" + pl.Series(code).cast(pl.String)
    columns |= {f"b{n}": random.random(rows) < random.uniform(0.3, 0.7, classes)[y] for n in range(flags)}
    return pl.DataFrame(columns | {"y": y}).rechunk()


def documents(rows, vocabulary, *, length=20, classes=5):
    """Documents in which every word of the vocabulary occurs."""
    random = np.random.default_rng(0)
    words = "w" + pl.Series(random.permutation(rows * length) % vocabulary).cast(pl.String)
    text = words.reshape((rows, length)).arr.join(" ")
    return pl.DataFrame({"t0": text, "y": random.integers(0, classes, rows)})


def spec_of(frame):
    """Gaussians are unsmoothed on both sides, because the two libraries smooth them differently."""
    features = {name: {"distribution": DISTRIBUTIONS[name[0]]} for name in frame.columns if name != "y"}
    for options in features.values():
        options |= {"smoothing": 0} if options["distribution"] == "gaussian" else {}
    return {"target": "y", "features": features}


class Peer:
    """One scikit-learn model for each kind of column, joined so that the prior enters once."""

    def fit(self, frame):
        self.columns = {
            kind: names for kind in DISTRIBUTIONS if (names := [n for n in frame if n[0] == kind])
        }
        self.encoders = {"c": OrdinalEncoder(dtype=np.int32), "t": CountVectorizer(token_pattern=r"\w+")}
        return self.fit_arrays(self.encode(frame, "fit_transform"), frame["y"].to_numpy())

    def encode(self, frame, how="transform"):
        arrays = {}
        for kind, names in self.columns.items():
            part = frame[names[0] if kind == "t" else names]
            arrays[kind] = (
                getattr(self.encoders[kind], how)(part) if kind in self.encoders else part.to_numpy()
            )
        return arrays

    def fit_arrays(self, arrays, y):
        models = {
            "g": GaussianNB(var_smoothing=0),
            "c": CategoricalNB(),
            "b": BernoulliNB(binarize=None),
            "t": MultinomialNB(),
        }
        self.models = {kind: models[kind].fit(array, y) for kind, array in arrays.items()}
        self.log_prior = np.log(np.unique(y, return_counts=True)[1] / len(y))
        return self

    def predict_proba(self, frame):
        return self.predict_arrays(self.encode(frame))

    def predict_arrays(self, arrays):
        joint = sum(model.predict_joint_log_proba(arrays[kind]) for kind, model in self.models.items())
        return softmax(joint - (len(self.models) - 1) * self.log_prior, axis=1)
