"""What several test files share."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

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
