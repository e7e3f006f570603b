import numpy as np
import polars as pl
import pytest
from scipy.special import softmax
from scipy.stats import norm
from support import data_file, fitted


def by_the_formula(x, y, query, bandwidth=None):
    classes = [x[y == label] for label in np.unique(y)]
    spreads = [
        min(own.std(), np.subtract(*np.percentile(own, [75, 25])) / 1.34) or x.std() for own in classes
    ]
    widths = [
        bandwidth or 0.9 * spread * len(own) ** -0.2 for spread, own in zip(spreads, classes, strict=True)
    ]
    share = 1 / (len(x) + 1)
    broad = norm.logpdf(query, x.mean(), np.sqrt(x.var() + max(widths) ** 2)) + np.log(share)
    with np.errstate(divide="ignore"):
        own_parts = [
            np.log(norm.pdf(query[:, None], own, h).mean(axis=1))
            for own, h in zip(classes, widths, strict=True)
        ]
    joint = np.logaddexp(np.log(1 - share) + np.array(own_parts), broad).T
    return softmax(joint + np.log([len(own) for own in classes]), axis=1)


@pytest.mark.parametrize("bandwidth", [None, 0.7])
def test_posteriors_follow_the_formula(bandwidth):
    x, y = np.array([1, 2, 2, 3, 9, 10, 5, 5.5, 7, 4, 4]), np.array([*"aaaaaabbbcc"])
    model = fitted({"x": {"distribution": "kernel-density", "bandwidth": bandwidth}}, {"x": x, "y": y})
    query = np.linspace(-5, 15, 41)
    assert model.predict_proba({"x": query}).to_numpy() == pytest.approx(
        by_the_formula(x, y, query, bandwidth)
    )


def test_a_far_value_leaves_the_other_evidence_as_it_is():
    table = {"x": [1.0, 2, 3, 7, 9], "c": [*"ppqqq"], "y": [*"aaabb"]}
    model = fitted({"x": "kernel-density", "c": "categorical"}, table)
    found = model.predict_proba({"x": [None, 1e4, -1e100], "c": [*"ppp"]})["a"]
    assert found.to_list() == pytest.approx([found[0]] * 3, abs=1e-12)


@pytest.mark.parametrize("shape", ["normal", "lognormal", "standard_cauchy"])
def test_the_statistic_is_bounded_and_merges_with_little_loss(shape, tmp_path):
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 120_000)
    x = getattr(random, shape)(size=len(y)) * (1 + y)
    table = pl.DataFrame({"x": x, "y": y})
    model = fitted({"x": "kernel-density"}, table[:50_000]).merge(
        fitted({"x": "kernel-density"}, table[50_000:])
    )
    model.save(tmp_path / "m.bayes")
    assert (tmp_path / "m.bayes").stat().st_size < 1_000_000
    query = np.quantile(x, np.linspace(0.01, 0.99, 50))
    found = model.predict_proba({"x": query}).to_numpy()
    assert found == pytest.approx(by_the_formula(x, y, query), abs=1e-3)
    assert found == pytest.approx(
        fitted({"x": "kernel-density"}, table).predict_proba({"x": query}).to_numpy()
    )


@pytest.mark.parametrize("column", [0, 2, 10])
def test_real_columns_are_within_a_thousandth_of_the_formula(column):
    frame = pl.read_csv(data_file("adult/adult.data"), has_header=False, infer_schema=False).drop_nulls()
    x, y = frame[:, column].str.strip_chars().cast(pl.Float64).to_numpy(), frame[:, 14].to_numpy()
    query = np.concatenate([x[:150], np.linspace(x.min(), x.max(), 150)])
    found = fitted({"x": "kernel-density"}, {"x": x, "y": y.tolist()}).predict_proba({"x": query}).to_numpy()
    assert found == pytest.approx(by_the_formula(x, y, query), abs=1e-3)
