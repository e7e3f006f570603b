"""Time a multivariate gaussian on rows with scattered gaps, beside the same rows without any."""

from functools import partial
from timeit import timeit

import numpy as np
import polars as pl
from scipy import stats

import bayesdsl

COLUMNS, CLASSES, ROWS, ROWS_CHECKED = 50, 10, 20_000, 30
NAMES = [f"g{n}" for n in range(COLUMNS)]
MODELS = {"Normal": {}, "Student's t": {"degrees_of_freedom": 10}, "Pooled": {"pooling": 1}}
CASES = [("Normal", 20_000, 0.03), ("Normal", 1000, 0.03), ("Normal", 20_000, 0.1)]
CASES += [("Student's t", 20_000, 0.03), ("Pooled", 20_000, 0.03)]


def assert_marginals(model, options, x, y, query):
    """Hold the first rows to SciPy's density of the cells that each has."""
    prior, pooling = np.bincount(y) / len(y), options.get("pooling", 0)
    own = np.array([np.cov(x[y == label].T, bias=True) for label in range(CLASSES)])
    shapes = (1 - pooling) * own + pooling * np.tensordot(prior, own, 1) + 1e-6 * np.diag(x.var(axis=0))
    found = model.predict_joint_log_proba(query).to_numpy()
    for label, shape in enumerate(shapes):
        mean = x[y == label].mean(axis=0)
        for row, cells in enumerate(query.head(ROWS_CHECKED).to_numpy()):
            kept = ~np.isnan(cells)
            marginal, freedom = (mean[kept], shape[np.ix_(kept, kept)]), options.get("degrees_of_freedom")
            density = (
                stats.multivariate_t(*marginal, freedom) if freedom else stats.multivariate_normal(*marginal)
            )
            expected = density.logpdf(cells[kept]) + np.log(prior[label])
            np.testing.assert_allclose(found[row, label], expected, rtol=1e-9)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    y = random.integers(0, CLASSES, ROWS)
    x = random.normal(size=(ROWS, COLUMNS)) @ random.normal(size=(COLUMNS, COLUMNS))
    x += random.normal(size=(CLASSES, COLUMNS))[y]
    frame = pl.DataFrame(x, schema=NAMES).with_columns(y=y)
    print("| Model | Rows | Gaps | With gaps | Without | Ratio |\n|" + "---|" * 6)
    for name, rows, share in CASES:
        feature = {"distribution": "multivariate-gaussian", "columns": NAMES, **MODELS[name]}
        model = bayesdsl.compile({"target": "y", "features": {"all": feature}}).fit(frame)
        cells = np.where(random.random((rows, COLUMNS)) < share, np.nan, x[:rows])
        queries = pl.DataFrame(cells, schema=NAMES, nan_to_null=True), frame.head(rows)
        assert_marginals(model, MODELS[name], x, y, queries[0])
        times = [[timeit(partial(model.predict_proba, each), number=1) for each in queries] for _ in range(5)]
        gapped, whole = 1000 * np.min(times, axis=0)
        print(
            f"| {name} | {rows:,} | {share:.0%} | {gapped:.0f} ms | {whole:.0f} ms | {gapped / whole:.1f} |"
        )
