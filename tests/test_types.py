"""What a user's type checker makes of the public interface."""

import pytest
from support import ROOT, python

# Strict mypy reports an ignore that is not needed, so each one below asserts an error.
PROGRAM = """
from pathlib import Path
from typing import assert_type

import numpy as np
import polars as pl

import bayesdsl


# pandas and PyArrow ship no types, so mypy lets their tables pass as Any. These are as their stubs have them.
class PandasFrame:
    columns: list[str]

    @property
    def iloc(self) -> object:
        return None


class ArrowTable:
    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return None


def use(model: bayesdsl.Model, frame: pl.DataFrame, data: dict[str, list[float]], paths: list[Path]) -> None:
    model.predict(frame)
    model.predict(frame.lazy())
    model.predict(PandasFrame())
    model.predict(ArrowTable())
    model.predict(data)
    model.predict({"x": np.zeros(1), "c": pl.Series(["a"])})
    model.predict({"x": 1.5, "c": None})
    model.predict(frame.to_dicts())
    model.predict("*.csv")
    model.predict(paths)
    model.predict(paths[0])
    model.predict(["a.csv", Path("b.csv")])
    model.predict(bayesdsl.Files("a.csv", encoding="cp1252"))

    model.predict(3)  # type: ignore[arg-type]
    model.predict(None)  # type: ignore[arg-type]
    model.predict([1.5, 2.5])  # type: ignore[list-item]
    model.predict(np.zeros((2, 2)))  # type: ignore[arg-type]
    bayesdsl.evaluate(model, frame, test=0.2)  # type: ignore[arg-type]

    assert_type(model.annotate(frame), pl.DataFrame)
    assert_type(model.annotate(frame.lazy()), pl.LazyFrame)
    assert_type(model.predict_record({"x": 1}), bayesdsl.Prediction)
    assert_type(model.drift(frame), bayesdsl.Drift)
    assert_type(bayesdsl.evaluate(model, frame, test=None), bayesdsl.Evaluation)
    assert_type(bayesdsl.compare(model, model, frame), bayesdsl.Comparison)
    assert_type(bayesdsl.report(model, frame), bayesdsl.Report)
    assert_type(bayesdsl.diagnose(model, frame), list[bayesdsl.Finding])
    assert_type(bayesdsl.tune(model.spec, frame), bayesdsl.Tuning)
    assert_type(bayesdsl.check(model.spec), list[bayesdsl.Outcome])
"""


def test_mypy_accepts_every_kind_of_table_and_nothing_else_and_knows_the_results(tmp_path):
    pytest.importorskip("mypy", reason="install the lint extra, which has mypy")
    (program := tmp_path / "user_program.py").write_text(PROGRAM)
    # In the checkout mypy finds the cache that `make lint` left, and has only the program to check.
    result = python("-m", "mypy", program, cwd=ROOT)
    assert result.stdout.startswith("Success"), result.stdout + result.stderr
