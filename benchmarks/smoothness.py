"""How far the curves that `tune` learns travel, over their height, where the truth is monotone.

A monotone curve scores 1, and a saw more. benchmarks/accuracy.py prints the table.
"""

import numpy as np
import polars as pl
from scipy.special import expit
from scipy.stats import norm

import bayesdsl

# Each column's true part in the log-odds, as a function of a standard normal value.
TRUTHS = {
    "step": lambda z: 0.6 * (z > 0.3),
    "line": lambda z: 0.5 * z,
    "s-curve": lambda z: 0.7 * np.tanh(2 * z),
    "hinge": lambda z: -0.9 * np.maximum(z, 0),
    "skewed": lambda z: 0.4 * z,
}
ROWS, SEEDS = (3_000, 8_000, 20_000), 3


def observe(name, z):
    """Return the values that the table holds for a column."""
    return np.exp(z) if name == "skewed" else z


def make_table(rows, seed):
    """Make up a table whose columns are mildly correlated, with two more that say nothing."""
    random = np.random.default_rng(seed)
    shared = random.normal(size=rows)
    z = {name: 0.5 * shared + 0.87 * random.normal(size=rows) for name in (*TRUTHS, "noise", "more noise")}
    label = random.random(rows) < expit(sum(truth(z[name]) for name, truth in TRUTHS.items()) - 0.5)
    return pl.DataFrame({name: observe(name, values) for name, values in z.items()} | {"y": label})


def measure_travel(model, table, name):
    """Move one column through its percentiles in some real rows, and follow their mean log-odds."""
    grid = observe(name, norm.ppf(np.arange(1, 100) / 100))
    rows = (
        table.head(100).drop(name).join(pl.DataFrame({name: grid}), how="cross", maintain_order="left_right")
    )
    scores = model.predict_log_proba(rows).to_numpy()
    curve = (scores[:, 1] - scores[:, 0]).reshape(-1, len(grid)).mean(axis=0)
    return np.abs(np.diff(curve)).sum() / np.ptp(curve) if np.ptp(curve) > 1e-9 else np.nan


def print_table():
    print(f"\n| Rows | {' | '.join(TRUTHS)} | mean |\n|" + "---|" * (len(TRUTHS) + 2))
    for rows in ROWS:
        travel = []
        for seed in range(SEEDS):
            table = make_table(rows, seed)
            model = bayesdsl.compile(bayesdsl.tune(bayesdsl.infer_spec(table, "y"), table).spec).fit(table)
            travel.append([measure_travel(model, table, name) for name in TRUTHS])
        means = [*np.nanmean(travel, axis=0), np.nanmean(travel)]
        print(f"| {rows:,} | {' | '.join(f'{mean:.2f}' for mean in means)} |", flush=True)
