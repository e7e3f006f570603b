"""An exported query in DuckDB, with 500 features beside 50: python benchmarks/sql.py."""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import duckdb
import numpy as np
import polars as pl

import bayesdsl

ROWS, CLASSES, TURNS, ROUNDS = 20_000, 3, 2, 4
FEW, MANY = 50, 500


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measured(sql, path):
    """Processor seconds of the best turn, the memory that the query adds, and the posteriors."""
    database = duckdb.connect()
    database.execute("SET enable_progress_bar = false")
    database.read_parquet(path).to_table("measurements")
    before, seconds = peak_megabytes(), []
    for _ in range(TURNS):
        start = time.process_time()
        found = database.execute(f"SELECT COLUMNS('^p_') FROM ({sql}) ORDER BY position").fetchall()
        seconds.append(time.process_time() - start)
    return min(seconds), peak_megabytes() - before, np.array(found)


def scored(features, process):
    random = np.random.default_rng(0)
    y = np.arange(ROWS) % CLASSES
    columns = {f"x{at}": random.normal(y / np.sqrt(features)) for at in range(features)}
    frame = pl.DataFrame(columns | {"y": y}).with_row_index("position")
    model = bayesdsl.compile({"target": "y", "features": dict.fromkeys(columns, "gaussian")}).fit(frame)
    with tempfile.TemporaryDirectory() as folder:
        frame.write_parquet(path := f"{folder}/measurements.parquet")
        sql = model.to_sql("duckdb", "measurements")
        seconds, megabytes, posteriors = process.submit(measured, sql, path).result()
    np.testing.assert_allclose(posteriors, model.predict_proba(frame).to_numpy(), rtol=0, atol=1e-9)
    return np.array([seconds, megabytes])


if __name__ == "__main__":
    # A process knows only its peak memory, so each query gets a new one.
    with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as fresh:
        few, many = np.min([(scored(FEW, fresh), scored(MANY, fresh)) for _ in range(ROUNDS)], axis=0)
    for features, (seconds, megabytes) in ((FEW, few), (MANY, many)):
        print(f"{features} gaussians, {ROWS:,} rows: {seconds:.2f} s, {megabytes:.0f} MB")
    slower, larger = many / few
    print(
        f"{MANY // FEW} times the features take {slower:.1f} times the time and {larger:.1f} times the memory"
    )
