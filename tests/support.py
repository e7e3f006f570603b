"""What several test files share."""

import io
import os
import subprocess
import sys
import unittest
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import bayesdsl

ROOT = Path(__file__).parent.parent
PENGUINS = ROOT / "examples" / "penguins.csv"
SMS = {"separator": "\t", "quote_char": None, "has_header": False, "new_columns": ["label", "text"]}
TITANIC_SPEC = {
    "target": "Survived",
    "features": {
        "Age": "gaussian",
        "Pclass": "categorical",
        "Sex": {"distribution": "bernoulli", "values": ["male", "female"]},
        "Name": "multinomial-text",
    },
}


def data_file(name):
    """The path of a public data set's file, or a skip."""
    if not (folder := os.environ.get("BAYESDSL_DATA")):
        pytest.skip("set BAYESDSL_DATA to the folder of public data sets")
    return Path(folder) / name


def fitted(features, table, target="y", **top):
    return bayesdsl.compile({"target": target, "features": features, **top}).fit(table)


def read_model_text(path):
    """All that a model file holds, with its tables as text."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    tables = [pl.read_parquet(io.BytesIO(data)) for name, data in members.items() if name != "model.json"]
    return members["model.json"].decode() + "".join(table.write_csv() for table in tables)


def assert_law(law, spec, **options):
    """Verify a law, and fail where `verify` would skip the test because the law compared nothing."""
    try:
        bayesdsl.testing.verify(law, spec, **options)
    except unittest.SkipTest as reason:
        pytest.fail(f"{law.__name__} compared nothing: {reason}")


def python(*arguments, **options):
    """Run Python in a process of its own."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )


def make_card_model():
    """A model with a scorecard, and new rows that have gaps, unseen levels and numbers on the bin edges."""
    random = np.random.default_rng(1)

    def draw(rows, levels):
        y = random.integers(0, 2, rows)
        table = pl.DataFrame(
            {
                "x": (random.integers(0, 6, rows) + y) / 2,
                "c": random.choice(list(levels), rows),
                "d": np.where(random.random(rows) < 0.3 * y, "q", random.choice(list(levels), rows)),
                "f": y + random.random(rows) > 0.8,
            }
        )
        gaps = (pl.when(pl.Series(random.random(rows) > 0.15)).then(name).alias(name) for name in "xcdf")
        return table.with_columns(*gaps, y=y)

    features = {
        "x": {"distribution": "binned", "edges": [1, 2], "missing": "level", "weight": 0.5},
        "c": {"distribution": "categorical", "offsets": {1: 0.7}},
        "d": {"distribution": "categorical", "parents": ["c", "x"], "offsets": {0: 0.2}},
        "f": "bernoulli",
    }
    # A row of nothing but gaps would be a blank line in a file.
    new_rows = draw(200, "pqrz").drop("y").filter(pl.any_horizontal(pl.all().is_not_null()))
    assert len(new_rows) > 190
    return fitted(features, draw(300, "rqp")), new_rows


def name_card_lines(x, c, d, f):
    """The lines that a person would pick from the card of `make_card_model` for one row."""
    size = "(missing)" if x is None else "≤ 1" if x <= 1 else "(1, 2]" if x <= 2 else "> 2"
    c_level, d_level = ({None: "(missing)", "z": "(unseen)"}.get(level, level) for level in (c, d))
    given = f"c {'is missing' if c is None else f'= {c_level}'} and x {'is missing' if x is None else size}"
    flag = "(missing)" if f is None else str(f).lower()
    return [("x", size), ("c", c_level), ("d", f"{d_level} given {given}"), ("f", flag)]
