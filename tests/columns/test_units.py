"""A column keeps its currency, and its percent signs, in every file of a model."""

import pytest
from support import fitted

import bayesdsl
from bayesdsl import DataError

FEATURES = {"x": "gaussian"}
FORMS = {
    "plain": "{}".format,
    "fractions": lambda number: number / 100,
    **{unit: f"{{}}{unit}".format for unit in ("%", " EUR", " USD", " CAD", " kr")},
    **{unit: f"{unit}{{}}".format for unit in ("$", "US$", "¥", "€")},
}


@pytest.fixture
def save(write):
    def save(form):
        rows = "".join(f"{FORMS[form](number)},{number > 15}\n" for number in range(10, 22))
        return write(f"{list(FORMS).index(form)}.csv", f"x,y\n{rows}")

    return save


@pytest.mark.parametrize(
    "forms", [("plain", "%"), ("%", "plain"), ("$", "¥"), ("$", " EUR"), (" USD", " CAD")], ids=str
)
def test_units_that_contradict_are_refused(save, forms):
    first, second = map(save, forms)
    fitted(FEATURES, first).save("m.bayes")
    model = bayesdsl.load_model("m.bayes")
    for use in (model.predict, model.update, model.forget):
        with pytest.raises(DataError, match=f"'x' has .* in training and .* in {second}"):
            use(second)
    for count in (lambda: fitted(FEATURES, [first, second]), lambda: model.merge(fitted(FEATURES, second))):
        with pytest.raises(DataError, match=r"'x' has .* in some tables and .* in others"):
            count()


@pytest.mark.parametrize(
    "forms",
    [("fractions", "%"), ("%", "fractions"), ("$", " USD"), ("US$", "$"), ("€", " EUR"), ("plain", " kr")],
    ids=str,
)
def test_two_spellings_of_one_unit_give_the_same_result(save, forms):
    first, second = map(save, forms)
    model = fitted(FEATURES, first)
    assert model.predict_proba(second).equals(model.predict_proba(first))
    assert model.update(second).batches["rows"].sum() == 24


def test_two_currencies_in_one_file_are_named(write):
    with pytest.raises(DataError, match=r"'€7'.* other rows have \$.*one currency"):
        fitted(FEATURES, write("t.csv", "x,y\n$5,a\n$5,a\n€7,b\n"))


def test_shares_over_100_percent_may_be_written_either_way(write):
    model = fitted(FEATURES, write("t.csv", "x,y\n10%,a\n20%,a\n40%,b\n300%,b\n"))
    assert model.predict_proba(write("new.csv", "x\n2.5\n")).equals(model.predict_proba({"x": [2.5]}))
