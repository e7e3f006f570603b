"""Gaussians are read, counted, added and estimated in blocks. Each must come out as it does on its own."""

import datetime
from dataclasses import asdict

import numpy as np
import polars as pl
import pytest
from support import fitted

from bayesdsl import DataError
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.distributions.statistics.moments import MomentBlock

RANDOM = np.random.default_rng(0)
ROWS = 90
Y = RANDOM.integers(8, 12, ROWS)
NORMAL = RANDOM.normal(size=(6, ROWS)) + Y / 3
TABLE = pl.DataFrame(
    {
        "plain": NORMAL[0],
        "large": 1e9 + NORMAL[1],
        "gaps": np.where(NORMAL[2] > 4, np.nan, NORMAL[3]),
        "one class lacks it": pl.Series(np.where(Y == 9, np.nan, NORMAL[4]), nan_to_null=True),
        "narrow": NORMAL[5].astype(np.float32),
        "whole": RANDOM.integers(0, 9, ROWS).astype(np.uint8),
        "marked": RANDOM.choice([1.5, 2, 4, -999], ROWS),
        "text": [f"{x:.4f}" for x in NORMAL[0] * NORMAL[1]],
        "date": [datetime.date(2024, 1, 1 + row % 28) for row in range(ROWS)],
        "broad": 1e40 * NORMAL[1],
        "vast": RANDOM.uniform(-1e100, 1e100, ROWS),
        "apart": NORMAL[2] + 100 * Y,
        "constant": np.full(ROWS, 0.1),
        "empty": np.full(ROWS, np.nan),
        "weight": RANDOM.uniform(0.5, 2, ROWS),
        "y": Y,
    }
)
FEATURES = {
    name: {"distribution": "gaussian", "smoothing": index / 100}
    | ({"missing_values": [-999]} if name == "marked" else {})
    for index, name in enumerate(TABLE.columns[:-2])
}


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few columns fill several blocks, threads, products and batches."""
    for name, size in {
        "distributions.statistics.moments._BLOCK_NUMBERS": 100,
        "distributions.statistics.moments._THREAD_NUMBERS": 270,
        "distributions.statistics.moments._MIN_NUMBERS_PER_LABEL": 20,
        "model.training._MAX_NUMBERS_HELD": 700,
        "distributions.gaussian._THREAD_NUMBERS": 270,
        "distributions.gaussian._MIN_FEATURES_PER_PRODUCT": 2,
        "distributions.gaussian.SCORES_PER_BLOCK": 1,
    }.items():
        monkeypatch.setattr(f"bayesdsl.{name}", size)


@pytest.mark.parametrize("batch_rows", [ROWS, 31])
@pytest.mark.parametrize("top", [{}, {"sample_weight": "weight"}])
def test_gaussians_together_are_what_each_is_alone(small_blocks, monkeypatch, top, batch_rows):
    monkeypatch.setattr("bayesdsl.model.training.BATCH_ROWS", batch_rows)
    together = fitted(FEATURES, TABLE, **top)
    joint = together.predict_joint_log_proba(TABLE).to_numpy()
    monkeypatch.setattr("bayesdsl.io.column_reader.BatchReader.read_plain_numbers", lambda *_: None)
    for module in ("training", "fitted"):
        monkeypatch.setattr(f"bayesdsl.model.{module}.group_blockwise", lambda _: {})
    expected = log_prior = together._fitted.plan.log_prior
    for name, feature in FEATURES.items():
        alone = fitted({name: feature}, TABLE, **top)
        np.testing.assert_equal(
            *(asdict(model._fitted.class_summary.statistics[name]) for model in (together, alone))
        )
        assert together._fitted.summary.profiles[name] == alone._fitted.summary.profiles[name]
        expected = expected + alone.predict_joint_log_proba(TABLE).to_numpy() - log_prior
    assert joint == pytest.approx(expected, rel=1e-12)


def test_a_block_has_numpys_moments(small_blocks):
    block = MomentBlock.of(list(NORMAL), Rows(Y - 8, 4))
    for label in range(4):
        x = NORMAL[:, label == Y - 8]
        expected = [[x.shape[1]] * 6, x.mean(axis=1), x.var(axis=1) * x.shape[1], x.min(1), x.max(1)]
        assert np.array(block)[:, :, label] == pytest.approx(np.array(expected), rel=1e-13)
    assert np.array(block.pooled()) == pytest.approx(np.array([NORMAL.mean(1), NORMAL.var(1)]), rel=1e-13)


def test_a_block_drops_a_label_from_every_column():
    block = MomentBlock.of(list(NORMAL), Rows(Y - 8, 4))
    total = MomentBlock.total([(block, np.array([1, -1, 0, 1]))], 2)
    kept = Y != 9
    expected = MomentBlock.of(list(NORMAL[:, kept]), Rows((Y[kept] != 10).astype(np.intp), 2))
    assert np.array(total) == pytest.approx(np.array(expected), rel=1e-13)


@pytest.mark.parametrize(("number", "rows"), [(2e100, ROWS), (-1e300, ROWS), (np.inf, 1)])
@pytest.mark.parametrize("column", ["plain", "gaps", "constant", "broad", "vast", "apart"])
def test_a_number_beyond_the_limit_is_refused_in_a_block(column, number, rows):
    features = {name: FEATURES[name] for name in ("plain", "large", column)}
    table = TABLE.with_columns(TABLE[column].clone().scatter(0, number)).head(rows)
    message = f"'{column}' has .* in row 0 .* beyond ±1e\\+100"
    with pytest.raises(DataError, match=message):
        fitted(features, table)
    with pytest.raises(DataError, match=message):
        fitted(features, TABLE).predict(table)
