"""Training with derived columns, beside computing them in Polars first: python benchmarks/derived.py."""

from time import perf_counter, process_time
from timeit import timeit

import numpy as np
import polars as pl

import bayesdsl

ROWS, TURNS = 2_000_000, 15
FEATURES = {"hour": "categorical", "weekday": "categorical", "rate": "gaussian", "size": "gaussian"}
DERIVED = {"hour": "hour(at)", "weekday": "weekday(at)", "rate": "paid / months", "size": "ln(paid)"}
IN_POLARS = {
    "hour": pl.col("at").dt.hour(),
    "weekday": pl.col("at").dt.weekday(),
    "rate": pl.col("paid") / pl.col("months"),
    "size": pl.col("paid").log(),
}

if __name__ == "__main__":
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "at": pl.Series(random.integers(16 * 10**14, 17 * 10**14, ROWS)).cast(pl.Datetime("us")),
            "paid": random.lognormal(5, 1, ROWS),
            "months": random.integers(1, 60, ROWS),
            "y": random.integers(0, 2, ROWS),
        }
    )
    plain = {"target": "y", "features": FEATURES}
    rivals = (
        lambda: bayesdsl.compile(plain | {"derived": DERIVED}).fit(frame),
        lambda: bayesdsl.compile(plain).fit(frame.with_columns(**IN_POLARS)),
    )
    one, other = (fit() for fit in rivals)
    assert all(one.parameters(name).equals(other.parameters(name)) for name in ("hour", "weekday"))
    assert all(np.allclose(one.parameters(n)["mean"], other.parameters(n)["mean"]) for n in ("rate", "size"))
    for name, timer in (("elapsed", perf_counter), ("processor", process_time)):
        turns = [[timeit(fit, timer=timer, number=1) for fit in rivals] for _ in range(TURNS)]
        ours, theirs = np.min(turns, axis=0)
        print(f"{name}: derived {ours:.3f} s, in Polars first {theirs:.3f} s, ratio {ours / theirs:.2f}")
