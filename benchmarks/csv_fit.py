"""Time fitting from a CSV file beside Polars only reading it: python benchmarks/csv_fit.py."""

import tempfile
from pathlib import Path
from timeit import timeit

import numpy as np
import polars as pl
from workloads import spec_of, table

import bayesdsl

ROWS, TURNS = 2_000_000, 5
WAYS = {
    "plain": {},
    "quoted text, CRLF": {"quote_style": "non_numeric", "line_terminator": "\r\n"},
}


def compare(way, frame, path):
    classifier, some = bayesdsl.compile(spec_of(frame)), frame.head(10_000)
    np.testing.assert_allclose(
        classifier.fit(path).predict_proba(some).to_numpy(),
        classifier.fit(pl.read_csv(path)).predict_proba(some).to_numpy(),
        rtol=0,
        atol=1e-9,
    )
    rivals = (lambda: classifier.fit(path).predict_proba(some.head(1)), lambda: pl.read_csv(path))
    ours, theirs = np.min([[timeit(work, number=1) for work in rivals] for _ in range(TURNS)], axis=0)
    megabytes = path.stat().st_size / 1e6
    print(f"| {way} | {megabytes:.0f} MB | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    print("| File | Size | fit | read_csv | Ratio |\n|" + "---|" * 5)
    frame = table(ROWS, 2)
    with tempfile.TemporaryDirectory() as folder:
        for way, options in WAYS.items():
            frame.write_csv(path := Path(folder, "table.csv"), **options)
            compare(way, frame, path)
