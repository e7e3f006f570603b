import polars as pl
import pytest
from support import fitted

import bayesdsl
from bayesdsl import DataError, SpecError, limits
from bayesdsl.io.table import Batch


def test_aliases_count_as_the_text_that_they_repeat():
    words = ", ".join(["*long"] * 200)
    spec = f"description: &long {'a' * 100_000}\ntarget: y\nfeatures: {{x: gaussian}}\nclasses: [{words}]"
    with pytest.raises(SpecError, match=r"with its aliases written out.* 10,000,000 characters"):
        bayesdsl.parse_spec(spec)


def test_a_cell_is_limited_by_its_tokens_and_not_by_its_length(monkeypatch):
    monkeypatch.setattr(limits, "CELL_TOKENS", 300)
    table = {"x": ["short", "abcde " * 100], "y": ["A", "B"]}
    assert fitted({"x": "multinomial-text"}, table).predict(table).to_list() == ["A", "B"]
    with pytest.raises(DataError, match=r"in row 1 .* over the limit of 300 tokens"):
        fitted({"x": {"distribution": "multinomial-text", "tokenizer": "char"}}, table)


def test_long_texts_are_worked_on_apart_wherever_they_lie():
    text = pl.Series(["a"] * 1000 + ["a" * 1_000_000] * 4)
    pieces = list(Batch({"x": text}, range(len(text))).split_evenly(10_000, {"x": 6}))
    assert [row for piece in pieces for row in piece.rows] == list(range(len(text)))
    assert max(piece.columns["x"].str.len_bytes().sum() for piece in pieces) <= 1_001_000
