"""Fitting with ten aggregates, beside a Polars query and a fit: python benchmarks/related.py.

Each side runs in a process of its own, which gives its peak memory. The tables are synthetic.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import bayesdsl

MAIN_ROWS, RELATED_ROWS, RUNS = 1_000_000, 20_000_000, 3
amount, placed, moment = pl.col("amount"), pl.col("placed_at"), pl.col("snapshot")
recent = placed >= moment - pl.duration(days=90)
# Each aggregate as a spec writes it, and as Polars does.
AGGREGATES = {
    "count(orders)": pl.len(),
    "count(orders, days=90)": recent.sum(),
    "sum(orders.amount)": amount.sum(),
    "sum(orders.amount, days=90)": amount.filter(recent).sum(),
    "mean(orders.amount)": amount.mean(),
    "min(orders.amount)": amount.min(),
    "max(orders.amount)": amount.max(),
    "distinct(orders.product)": pl.col("product").n_unique(),
    'count(orders, where=orders.status == "refunded")': (pl.col("status") == "refunded").sum(),
    "days_since(orders)": (moment.first() - placed.max()).dt.total_seconds() / 86_400,
}
NAMES = [f"x{index}" for index in range(len(AGGREGATES))]
PLAIN = {"target": "y", "features": dict.fromkeys(NAMES, "gaussian")}
JOINED = PLAIN | {
    "as_of": "snapshot",
    "related": {"orders": {"key": "id", "time": "placed_at"}},
    "derived": dict(zip(NAMES, AGGREGATES, strict=True)),
}


def write_tables(folder, main_rows, related_rows, keys):
    random = np.random.default_rng(0)

    def draw_times(first_day, rows):
        return pl.Series(random.integers(first_day * 86_400, 20_000 * 86_400, rows) * 1000).cast(
            pl.Datetime("ms")
        )

    main = {"id": np.arange(main_rows) % keys, "snapshot": draw_times(19_800, main_rows)}
    pl.DataFrame(main | {"y": random.random(main_rows) < 0.3}).write_parquet(folder / "main.parquet")
    orders = {
        "id": random.integers(keys, size=related_rows),
        "placed_at": draw_times(19_300, related_rows),
        "amount": random.lognormal(3, 1, related_rows).round(2),
        "product": pl.Series([f"p{index}" for index in range(200)]).gather(
            random.integers(200, size=related_rows)
        ),
        "status": pl.Series(["paid"] * 9 + ["refunded"]).gather(random.integers(10, size=related_rows)),
    }
    pl.DataFrame(orders).write_parquet(folder / "orders.parquet")


def fit_joined(folder):
    return bayesdsl.compile(JOINED).fit(
        bayesdsl.Related(folder / "main.parquet", orders=folder / "orders.parquet")
    )


def fit_after_polars(folder):
    """Join by hand, which needs no row numbers here since each key has one main row."""
    main = pl.scan_parquet(folder / "main.parquet")
    seen = pl.scan_parquet(folder / "orders.parquet").join(main.drop("y"), on="id").filter(placed < moment)
    totals = seen.group_by("id").agg(**dict(zip(NAMES, AGGREGATES.values(), strict=True)))
    zeros = [
        name for name, text in JOINED["derived"].items() if text.startswith(("count", "sum", "distinct"))
    ]
    table = main.join(totals, on="id", how="left").with_columns(pl.col(zeros).fill_null(0))
    return bayesdsl.compile(PLAIN).fit(table.collect())


def measure(function, folder):
    """Return the best time of a function, its peak memory in MB, and the means that its model learned."""
    runs = [
        subprocess.check_output([sys.executable, __file__, function.__name__, folder], text=True).split()
        for _ in range(RUNS)
    ]
    seconds, memory, *means = np.array(runs, float).T
    return seconds.min(), memory.max(), np.array(means)[:, 0]


def main():
    print("| Job | Time | Peak memory |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.check_call(
            [sys.executable, __file__, "write_tables", name, *map(str, (MAIN_ROWS, RELATED_ROWS, MAIN_ROWS))]
        )
        ours, by_hand = measure(fit_joined, folder), measure(fit_after_polars, folder)
        np.testing.assert_allclose(ours[2], by_hand[2], rtol=1e-9)
        print(f"| bayesdsl | {ours[0]:.1f} s | {ours[1]:,.0f} MB |")
        print(f"| A Polars query, then a fit | {by_hand[0]:.1f} s | {by_hand[1]:,.0f} MB |")
        for rows in (250_000, 1_000_000):
            subprocess.check_call([sys.executable, __file__, "write_tables", name, str(rows), str(rows), "1"])
            seconds, memory, _ = measure(fit_joined, folder)
            print(f"| One key, with {rows:,} rows in each table | {seconds:.1f} s | {memory:,.0f} MB |")


def run_child(function, folder, *sizes):
    bayesdsl.compile(PLAIN)
    start = time.perf_counter()
    model = globals()[function](Path(folder), *map(int, sizes))
    if model is not None:
        seconds, memory = (
            time.perf_counter() - start,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        )
        print(seconds, memory, *(model.parameters(name)["mean"][0] for name in NAMES))


if __name__ == "__main__":
    run_child(*sys.argv[1:]) if sys.argv[1:] else main()
