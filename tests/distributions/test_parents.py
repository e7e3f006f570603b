import math

import polars as pl
import pytest
from support import assert_law, fitted

import bayesdsl
from bayesdsl import DataError, SpecError, limits, testing

TABLE = pl.DataFrame(
    [
        ("card", "monthly", 2, "A"),
        ("card", "monthly", 30, "A"),
        ("cash", "monthly", None, "A"),
        ("cash", "yearly", 2, "A"),
        ("cash", None, 2, "A"),
        (None, "monthly", 2, "A"),
        ("cash", "yearly", 30, "B"),
    ],
    schema=["payment", "contract", "tenure", "y"],
    orient="row",
)


def features(**payment):
    return {
        "contract": {"distribution": "categorical", "weight": 0},
        "tenure": {"distribution": "binned", "edges": [6], "weight": 0},
        "payment": {
            "distribution": "categorical",
            "parents": ["contract", "tenure"],
            "backoff": 2,
            **payment,
        },
    }


ALONE = (2 + 1) / (5 + 2)
GIVEN_CONTRACT = (2 + 2 * ALONE) / (3 + 2)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (("card", "monthly", 1), (1 + 2 * GIVEN_CONTRACT) / (1 + 2)),
        (("card", "monthly", None), GIVEN_CONTRACT),
        (("card", None, 1), ALONE),
        (("card", "weekly", 1), ALONE),
        (("card", "yearly", 40), 2 * ALONE / (1 + 2)),
        (("cheque", "monthly", 1), 1),
    ],
)
def test_each_parent_refines_the_estimate_until_one_is_missing_or_unseen(row, expected):
    record = dict(zip(TABLE.columns, row, strict=False))
    joint = fitted(features(), TABLE).predict_joint_log_proba([record])["A"][0]
    assert math.exp(joint) == pytest.approx(6 / 7 * expected)


def test_an_explanation_names_what_was_given():
    model = fitted(features(), TABLE)
    annotated = model.annotate(
        [{"payment": "card", "contract": "monthly", "tenure": None}], reasons=1, by="term"
    )
    assert annotated["reason_1"][0] == "payment = card, given contract = monthly and tenure is missing"
    learned = model.parameters("payment").filter(pl.col("class") == "A", level="card")
    assert learned.filter(given="contract = monthly and tenure ≤ 6")["count"].to_list() == [1]


def test_a_parent_of_weight_0_is_still_checked():
    strict = features() | {"contract": {"distribution": "categorical", "weight": 0, "unseen": "error"}}
    with pytest.raises(DataError, match="column 'contract' has 'weekly'"):
        fitted(strict, TABLE).predict([{"payment": "card", "contract": "weekly", "tenure": 1}])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tenure": "binned"}, "'tenure' cannot be a parent: it is binned without declared 'edges'"),
        ({"tenure": "gaussian"}, "it is gaussian"),
        ({"tenure": {"distribution": "binned", "edges": [6], "raises": "A"}}, "it has 'raises'"),
        ({"contract": {"distribution": "categorical", "parents": "payment"}}, "form a cycle"),
        ({"contract": {"distribution": "categorical", "parents": "contract"}}, "form a cycle"),
        ({"contract": {"distribution": "categorical", "parents": "tenur"}}, "did you mean 'tenure'"),
        ({"contract": {"distribution": "categorical", "parents": list("abcd")}}, "at most three"),
    ],
)
def test_an_unfit_link_is_refused(change, message):
    with pytest.raises(SpecError, match=message):
        bayesdsl.compile({"target": "y", "features": features() | change})


def test_too_many_combinations_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "COMBINATIONS", 100)
    with pytest.raises(DataError, match=r"'payment' and its parents have 3 × 3 × 2 levels.*over the limit"):
        fitted(features(), TABLE)


def test_models_with_other_parents_do_not_merge_but_another_backoff_does():
    model = fitted(features(), TABLE)
    assert model.merge(fitted(features(backoff=9), TABLE)).parameters()["count"].sum() == 14
    with pytest.raises(SpecError, match="'parents' of 'payment'"):
        model.merge(fitted(features(parents=["contract"]), TABLE))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"missing": "level", "backoff": 0, "smoothing": 0}])
def test_the_laws_hold_on_generated_and_real_rows(options):
    flag = {
        "distribution": "bernoulli",
        "column": "tenure",
        "threshold": 3,
        "parents": ["payment"],
        **options,
    }
    spec = {"target": "y", "features": features(**options) | {"old": flag}}
    outcomes = bayesdsl.check(spec, data=TABLE, examples=8)
    assert [outcome.detail for outcome in outcomes if outcome.status == "failed"] == []
    assert sum(outcome.status == "passed" for outcome in outcomes) > len(outcomes) / 2
    assert_law(testing.log_space_matches_linear_space, spec, examples=40)
