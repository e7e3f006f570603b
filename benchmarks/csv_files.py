"""Time fitting and predicting from CSV beside Polars only reading it: python benchmarks/csv_files.py."""

import tempfile
from pathlib import Path
from timeit import timeit

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal
from workloads import spec_of, table

import bayesdsl

ROWS, TURNS = 2_000_000, 5
WAYS = {
    "plain": {},
    "quoted text, CRLF": {"quote_style": "non_numeric", "line_terminator": "\r\n"},
}


def compare(way, path):
    frame, output = pl.read_csv(path), path.with_suffix(".parquet")
    classifier, row = bayesdsl.compile(spec_of(frame)), frame.row(0, named=True)
    model = classifier.fit(path)
    model.write_predictions(path, output)
    written, expected = pl.read_parquet(output), classifier.fit(frame).annotate(frame)
    assert_frame_equal(written, expected.drop(frame.columns), rel_tol=0, abs_tol=1e-9)
    del frame, written, expected
    rivals = (
        lambda: pl.read_csv(path),
        lambda: classifier.fit(path).predict_proba(row),
        lambda: model.write_predictions(path, output),
    )
    read, *ours = np.min([[timeit(work, number=1) for work in rivals] for _ in range(TURNS)], axis=0)
    cells = " | ".join(f"{seconds:.2f} s | {seconds / read:.2f}" for seconds in ours)
    print(f"| {way} | {path.stat().st_size / 1e6:.0f} MB | {read:.2f} s | {cells} |", flush=True)


if __name__ == "__main__":
    print("| File | Size | read_csv | fit | Ratio | predict to Parquet | Ratio |\n|" + "---|" * 7)
    frame = table(ROWS, 2)
    with tempfile.TemporaryDirectory() as folder:
        for way, options in WAYS.items():
            frame.write_csv(path := Path(folder, "table.csv"), **options)
            compare(way, path)
