"""Time the whole `bayesdsl predict` command beside importing NumPy and Polars: python benchmarks/start_up.py.

The tuned models need BAYESDSL_DATA. Bytecode is cached, as it is in an installed package.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from timeit import timeit

import numpy as np
import polars as pl
import public_data
from polars.testing import assert_frame_equal

import bayesdsl

ROOT = Path(__file__).parent.parent
ROWS, TURNS = 100, 9


def iter_models():
    """Each model's name, the model, and rows to predict."""
    for name, spec, data in (
        ("penguins", "penguins", "penguins"),
        ("churn, with text", "churn", "customers"),
    ):
        path = ROOT / f"examples/{data}.csv"
        model = bayesdsl.compile(ROOT / f"specs/{spec}.yaml").fit(path)
        yield name, model, pl.read_csv(path, null_values="NA")
    if public_data.folder() is None:
        return
    for name, data in (("adult, tuned", "adult"), ("sms_spam, tuned, with text", "sms_spam")):
        train, test, target = public_data.load(data)
        tuned = bayesdsl.tune(bayesdsl.infer_spec(train, target), train).spec
        yield name, bayesdsl.compile(tuned).fit(train), test


def run(*arguments):
    """The seconds that Python takes with these arguments."""
    command = [sys.executable, *arguments]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    return timeit(lambda: subprocess.run(command, env=environment, capture_output=True, check=True), number=1)


def compare(name, model, rows, folder):
    stored, data, output = (folder / file for file in ("model.bayes", "rows.csv", "predictions.csv"))
    model.save(stored)
    rows.write_csv(data)
    rivals = (("-m", "bayesdsl", "predict", stored, data, "-o", output), ("-c", "import numpy, polars"))
    run(*rivals[0])
    expected = model.annotate(rows).drop(rows.columns)
    assert_frame_equal(pl.read_csv(output, schema=expected.schema), expected, rel_tol=0, abs_tol=1e-9)
    ours, theirs = np.min([[run(*arguments) for arguments in rivals] for _ in range(TURNS)], axis=0)
    print(f"| {name} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bayesdsl.BayesDSLWarning)
    print("| Model | bayesdsl predict | import numpy, polars | Ratio |\n|" + "---|" * 4)
    with tempfile.TemporaryDirectory() as folder:
        for name, model, rows in iter_models():
            compare(name, model, rows.head(ROWS), Path(folder))
