"""`Model.plot` and `Model.plot_explanation`: their data is the model's own, and Vega can draw them."""

import math
import re
import sys

import numpy as np
import polars as pl
import pytest
import vl_convert
from support import fitted

import bayesdsl
from bayesdsl import DataError, SpecError
from bayesdsl.inspection.word_effects import rank_words

FEATURES = {
    "plan": "categorical",
    "age": {"distribution": "binned", "edges": [25, 35, 45, 55], "parents": ["plan"]},
    "fee": "gaussian",
    "note": "multinomial-text",
}
RECORD = {"plan": "a", "age": 30, "fee": 0.5, "note": "slow and late"}


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    y = (random.random(400) < 0.3).astype(int)
    noisy = np.where(random.random(400) < 0.8, y, 1 - y)
    return pl.DataFrame(
        {
            "plan": np.array(list("abc"))[random.integers(0, 2, 400) + y],
            "age": random.integers(18, 50, 400) + 15 * y,
            "fee": random.normal(y),
            "note": np.array(["fine and quick", "slow and late"])[noisy],
            "y": np.array(["stay", "leave"])[y],
        }
    )


@pytest.fixture(scope="module")
def model(table):
    return fitted(FEATURES, table)


def read(chart):
    return pl.DataFrame(chart.data["values"])


def render(chart):
    return vl_convert.vegalite_to_svg(chart.to_dict(validate=True), allowed_base_urls=[])


def test_without_a_column_it_draws_importance(model):
    assert read(model.plot()).drop("label").equals(model.importance(by="column"))


@pytest.mark.parametrize("with_table", [False, True])
@pytest.mark.parametrize(("cls", "drawn_class"), [(None, "leave"), ("stay", "stay")])
def test_a_column_is_drawn_with_its_effects_on_one_class(model, table, with_table, cls, drawn_class):
    rows = table.head(150) if with_table else None
    chart = model.plot("age", rows, cls=cls)
    expected = model.effects("age", rows).filter(pl.col("class") == drawn_class)
    for name in ("level", "class", "count", "effect", "low", "high"):
        assert read(chart)[name].to_list() == pytest.approx(expected[name].to_list())
    assert f"log-odds of {drawn_class}" in (svg := render(chart))
    assert ("mark-area" in svg) == with_table


def test_a_number_gets_a_histogram_only_from_real_counts(model, table):
    assert ">rows<" not in render(model.plot("fee"))
    assert ">rows<" in render(model.plot("fee", table))


def test_steps_too_uneven_for_a_scale_are_said_not_to_be(model):
    amounts = 10.0 ** np.linspace(-3, 6, 200)
    skewed = fitted({"x": {"distribution": "binned", "bins": 10}}, {"x": amounts, "y": amounts > 5})
    assert "not to scale" in render(skewed.plot("x"))
    assert "not to scale" not in render(model.plot("age"))


@pytest.mark.parametrize("pair", [("age", "plan"), ["plan", "age"]])
def test_a_pair_is_a_heat_map_that_is_blank_far_from_any_row(model, table, pair):
    young = table.filter(pl.col("age") <= 25)
    for rows, ages in ((None, 6), (young, 2)):
        chart = model.plot(pair, rows)
        effects = model.effects(pair, rows).filter(pl.col("class") == "leave")
        cells = read(chart).join(effects, ["level", "other_level"])
        assert len(cells) == len(read(chart))
        assert cells["effect"].to_list() == pytest.approx(cells["effect_right"].to_list())
        assert cells["level" if pair[0] == "age" else "other_level"].n_unique() == ages
        assert "extra log-odds of leave" in render(chart)


def test_a_text_shows_what_each_word_adds_to_the_log_odds(model):
    chart = model.plot("note")
    drawn = dict(read(chart).select("word", "effect").rows())
    assert {"slow", "late", "fine", "quick"} <= drawn.keys()
    for word, effect in drawn.items():
        lines = model.explain([RECORD | {"note": word}], by="column").filter(column="note")
        leave, stay = lines["contribution"]
        assert effect == pytest.approx(leave - stay)
    assert ">slow<" in render(chart)


def test_the_words_of_many_classes_are_drawn_by_class():
    model = fitted(
        {"t": "multinomial-text"}, {"t": ["red rose", "blue sky", "green leaf"] * 4, "y": [1, 2, 3] * 4}
    )
    expected = rank_words(model._fitted, "t", 8).cast({"class": pl.String})
    assert read(model.plot("t")).sort("word").equals(expected.sort("word"))
    assert set(read(model.plot("t", cls=2))["word"]) == {"blue", "sky"}
    assert "log-odds for each class" in render(model.plot("t"))


@pytest.mark.parametrize("options", [{}, {"by": "term"}, {"top": 2}, {"cls": "stay"}])
def test_the_bars_of_an_explanation_add_up_to_the_log_odds(model, options):
    chart, chances = model.plot_explanation(RECORD, **options), model.predict_record(RECORD).probabilities
    favoured = options.get("cls") or max(chances, key=chances.get)
    assert read(chart)["log_odds"].sum() == pytest.approx(
        math.log(chances[favoured] / (1 - chances[favoured]))
    )
    assert len(read(chart)) == options.get("top", 6) + 1
    assert f">{favoured} ({chances[favoured]:.1%})" in render(chart)


def test_a_value_that_rules_a_class_out_is_drawn():
    features = {"x": {"distribution": "categorical", "smoothing": 0}}
    model = fitted(features, {"x": ["a", "b"], "y": [0, 1]})
    assert "+∞" in render(model.plot_explanation({"x": "a"}))
    assert render(model.plot("x")).count('"bar"') == 3


def test_awkward_and_repeated_names_each_get_a_bar():
    names = [
        "constructor",
        "__proto__",
        "q\"'\\",
        "\uffff",
        "<b>",
        "long " * 50 + "a",
        "long " * 50 + "b",
        "s",
        "t",
    ]
    spec = {
        "target": "y",
        "features": {"x": "categorical"},
        "columns": {"x": {"levels": {"s": "same", "t": "same"}}},
    }
    model = bayesdsl.compile(spec).fit({"x": names * 2, "y": ["<i>"] * 5 + ["if"] * 13})
    svg = render(model.plot("x"))
    places = re.findall(r'aria-roledescription="bar" d="M[^,]*,([^h]*)h', svg)
    assert len(set(places)) == len(names) + 1
    assert not re.search("<[bi]>", svg)


@pytest.mark.parametrize(
    ("draw", "error", "words"),
    [
        (lambda model: model.plot("agee"), SpecError, "did you mean 'age'"),
        (lambda model: model.plot(("age", "age")), SpecError, "two different"),
        (lambda model: model.plot(("age", "note")), SpecError, "holds text"),
        (lambda model: model.plot("age", cls="left"), SpecError, "left"),
        (lambda model: model.plot(cls="stay"), SpecError, "name a column"),
        (lambda model: model.plot(pl.DataFrame(RECORD)), SpecError, "a column's name"),
        (lambda model: model.plot("age", pl.DataFrame(RECORD).clear()), DataError, "no rows"),
        (lambda model: model.plot("age", {"age": [1]}), DataError, "plan"),
        (lambda model: model.plot("fee", {"fee": ["many"]}), DataError, "many"),
        (lambda model: model.plot_explanation([RECORD]), DataError, "a record is a mapping"),
        (lambda model: model.plot_explanation({"age": 1}), DataError, "plan"),
        (lambda model: model.plot_explanation(RECORD, top=0), SpecError, "top"),
        (lambda model: model.plot_explanation(RECORD, by="row"), SpecError, "'term' or 'column'"),
    ],
)
def test_bad_arguments_are_explained(model, draw, error, words):
    with pytest.raises(error, match=words):
        draw(model)


def test_a_chart_names_its_extra(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "altair", None)
    for draw in (model.plot, lambda: model.plot("age"), lambda: model.plot_explanation(RECORD)):
        with pytest.raises(bayesdsl.MissingExtraError, match=r"bayesdsl\[report\]"):
            draw()
