"""The report's summary, its cards of columns and pairs, and that each number in them is the model's own."""

import datetime
import html
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import bayesdsl
from bayesdsl.inspection.plots import curves

SPEC = {
    "target": "y",
    "features": {
        "plan": "categorical",
        "age": {"distribution": "binned", "edges": list(range(20, 80, 4)), "parents": ["plan"]},
        "fee": "gaussian",
        "shop": {"distribution": "categorical", "parents": ["plan"]},
        "idle": {"distribution": "gaussian", "weight": 0},
    },
    "columns": {"plan": {"label": "Tariff", "levels": {"a": "Basic"}, "protected": True}},
}


def make_customers(size=3_000):
    """The odds of "yes" peak at 45 years, more so on plan a, and fall with the fee. Shops do nothing."""
    random = np.random.default_rng(0)
    age, plan, fee = random.integers(18, 80, size), random.choice(list("abc"), size), random.normal(size=size)
    log_odds = (
        np.where(plan == "a", 2, 1) * (1 - ((age - 45) / 18) ** 2) + (plan == "a") - (plan == "c") - fee - 1
    )
    frame = pl.DataFrame(
        {
            "age": age,
            "plan": plan,
            "fee": fee,
            "shop": random.choice(list("nsew"), size),
            "idle": random.normal(size=size),
            "y": np.where(random.random(size) < 1 / (1 + np.exp(-log_odds)), "yes", "no"),
        }
    )
    return frame.with_columns(fee=pl.when(pl.int_range(size) % 10 > 0).then("fee"))


def read_text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def read_card(report, label):
    """Return the text under the chart of a column or a pair."""
    cards = report.html.split('<div class="card column">')[1:]
    (card,) = (
        card for card in cards if re.match(rf"(\d+\. )?{label} \S+ (of the|log|only)", read_text(card))
    )
    return read_text(card.split("</svg>")[1].split("</div>")[0])


def list_drawn(chart):
    return chart.data["values"]


@pytest.fixture(scope="module")
def table():
    return make_customers()


@pytest.fixture(scope="module")
def model(table):
    return bayesdsl.compile(SPEC).fit(table)


@pytest.fixture(scope="module")
def report(table):
    return bayesdsl.report(SPEC, table)


def test_the_page_opens_with_what_the_model_is_and_how_good(report, table):
    opening, result = read_text(report.html.split("<main>")[1].split("<h2")[0]), report.evaluation
    yes = result.per_class.row(by_predicate=pl.col("class") == "yes", named=True)
    for words in (
        "predicts “y”, which is “no” or “yes”, from 4 columns",
        f"trained on 3,000 rows. {(table['y'] == 'yes').mean():.1%} of them are “yes”",
        "It reads Tariff, which the spec marks as protected",
        f"right on {result.accuracy:.1%} of them, against {result.baseline:.1%} for always guessing",
        f"finds {yes['recall']:.1%} of the rows that are “yes”",
        f"it is right {yes['precision']:.1%} of the time",
    ):
        assert words in opening


def test_a_model_that_only_guesses_is_said_to(table):
    page = bayesdsl.report({"target": "y", "features": {"shop": "categorical"}}, table).html
    assert "which is no better than the" in page


def test_columns_come_in_order_of_importance_under_their_labels(report, model):
    ranking = model.importance(by="column")
    assert list(report.columns) == ranking["column"].to_list()
    drawn = pl.DataFrame(list_drawn(report.charts["importance"]))
    assert drawn["column"].equals(ranking["column"])
    assert drawn["share"].to_list() == pytest.approx(ranking["share"].to_list())
    labels = ranking["column"].replace("plan", "Tariff").to_list()
    assert drawn["label"].to_list() == labels
    headings = re.findall(r"(\d)\. (\w+) ([\d.]+%) of the importance", read_text(report.html))
    assert headings == [(f"{i + 1}", labels[i], f"{share:.1%}") for i, share in enumerate(ranking["share"])]
    assert "Not used: idle." in read_text(report.html)


@pytest.mark.parametrize("column", ["age", "plan", "fee", "shop"])
def test_every_step_is_drawn_with_the_numbers_of_effects(report, model, table, column):
    expected = model.effects(column, table).filter(pl.col("class") == "yes")
    drawn = pl.DataFrame(list_drawn(report.columns[column])).sort("step")
    assert drawn["level"].to_list() == expected["level"].replace("a", "Basic").to_list()
    assert set(drawn["class"]) == {"yes"}
    for name in ("count", "effect", *(("low", "high") if column != "fee" else ())):
        assert drawn[name].to_list() == pytest.approx(expected[name].to_list(), abs=1e-9)
    assert drawn["share"].sum() == pytest.approx(1)


def test_a_histogram_has_the_area_of_its_rows_and_spans_the_whole_range(report):
    *steps, missing = list_drawn(report.columns["age"])
    assert [step["height"] * (step["end"] - step["start"]) for step in steps] == pytest.approx(
        [step["count"] for step in steps]
    )
    assert steps[0]["start"] <= 18 < 79 <= steps[-1]["end"] < missing["start"]


def test_pairs_are_those_that_share_a_term_with_the_strongest_first(report, model, table):
    assert [set(pair) for pair in report.pairs] == [{"age", "plan"}, {"plan", "shop"}]
    for pair, chart in report.pairs.items():
        cells = model.effects(pair, table).filter(pl.col("class") == "yes")
        expected = cells.filter(pl.col("count") >= 5).with_columns(
            pl.col("level", "other_level").replace("a", "Basic")
        )
        drawn = pl.DataFrame(list_drawn(chart))
        names = ["level", "other_level", "count"]
        assert drawn.select(names).rows() == expected.select(names).rows()
        assert drawn["effect"].to_list() == pytest.approx(expected["effect"].to_list(), abs=1e-9)
        strength = (cells["effect"].abs() * cells["count"]).sum() / len(table)
        assert f"{strength:.2f} log-odds on average" in report.html


def test_a_sentence_says_what_each_column_does(report, model, table):
    def effects(column):
        frame = model.effects(column, table).filter(pl.col("class") == "yes")
        return [f"{effect:+.1f}".replace("-", "−") for effect in frame["effect"]]

    age = effects("age")
    peak = re.search(
        r"rise from (\S+) at 20 or less to \S+ at (\d+)–(\d+), then fall to", read_card(report, "age")
    )
    assert peak[1] == age[0]
    assert 37 <= int(peak[2]) <= int(peak[3]) <= 52
    assert "depends on Tariff" in read_card(report, "age")
    basic, _, c, _ = effects("plan")
    assert f"“Basic” ({basic})" in read_card(report, "Tariff").split("lowered")[0]
    assert f"“c” ({c})" in read_card(report, "Tariff").split("lowered")[1]
    assert "the log-odds of “yes” fall from" in read_card(report, "fee")
    assert "missing in 10.0% of the rows, which adds nothing" in read_card(report, "fee")


def test_a_missing_value_is_drawn_as_the_model_treats_it():
    table = {"a": [None] * 20 + ["x"] * 40, "b": ["p", "q"] * 30, "y": [1] * 25 + [0] * 35}
    features = {
        "a": {"distribution": "categorical", "missing": "level"},
        "b": {"distribution": "categorical", "missing": "error"},
    }
    spec = {"target": "y", "features": features}
    report, effect = (
        bayesdsl.report(spec, table),
        bayesdsl.compile(spec).fit(table).effects("a")["effect"][-1],
    )
    assert f"missing in 33.3% of the rows, which adds {effect:+.1f}" in read_card(report, "a")
    assert "A missing value is refused" in read_card(report, "b")
    assert {row["level"] for row in list_drawn(report.columns["b"])} == {"p", "q"}


def test_rare_levels_and_cells_are_named_only_on_request():
    names = [f"town{index}" for index in range(12)] * 10 + ["Ottoline"] * 4
    table = {"town": names, "kind": ["p", "q"] * 60 + ["p"] * 4, "y": ["a", "b", "b", "b"] * 31}
    table["kind"][0] = "q"
    features = {"kind": "categorical", "town": {"distribution": "categorical", "parents": ["kind"]}}
    spec = {"target": "y", "features": features}
    report, quoting = (bayesdsl.report(spec, table, quote_rows=asked) for asked in (False, True))
    assert "ottoline" not in report.html.lower()
    assert "Of its 13 levels, the rarest 1, with 3.2% of the rows, is not drawn" in read_card(report, "town")
    assert "Ottoline" in {row["level"] for row in list_drawn(quoting.columns["town"])}
    least = [min(cell["count"] for cell in list_drawn(*each.pairs.values())) for each in (report, quoting)]
    assert least == [9, 1]


def test_a_large_weight_does_not_make_a_rare_level_common():
    table = {"who": ["x", "z"] * 10 + ["Ottoline"], "w": [1] * 20 + [500], "y": ["a", "b"] * 10 + ["a"]}
    spec = {"target": "y", "sample_weight": "w", "features": {"who": "categorical"}}
    assert "Ottoline" not in bayesdsl.report(spec, table).html


def test_a_column_of_many_levels_draws_the_commonest_and_says_so():
    names = [f"n{index}" for index in range(50) for _ in range(10 + index)]
    table = {"name": names, "y": [index % 3 == 0 for index in range(len(names))]}
    report = bayesdsl.report({"target": "y", "features": {"name": "categorical"}}, table)
    drawn = {row["level"] for row in list_drawn(report.columns["name"])}
    assert drawn == {"(missing)", *(f"n{index}" for index in range(20, 50))}
    assert f"Of its 50 levels, the rarest 20, with {390 / len(names):.1%} of the rows" in read_card(
        report, "name"
    )


@pytest.mark.parametrize(("classes", "drawn"), [(3, 3), (15, 12)])
def test_many_classes_each_get_their_own_effect(classes, drawn):
    random = np.random.default_rng(0)
    y = np.repeat(np.arange(classes), 20 + np.arange(classes))
    table = {"x": y + random.normal(size=len(y)), "kind": np.array(list("pq"))[y % 2], "y": y}
    spec = {"target": "y", "features": {"x": "gaussian", "kind": "categorical"}}
    report, model = bayesdsl.report(spec, table), bayesdsl.compile(spec).fit(table)
    for column, chart in report.columns.items():
        expected = model.effects(column).filter(pl.col("class") >= classes - drawn)
        rows = list_drawn(chart)
        assert [(row["level"], int(row["class"])) for row in rows] == expected.select("level", "class").rows()
        assert [row["effect"] for row in rows] == pytest.approx(expected["effect"].to_list())
    assert ("The twelve largest classes are drawn" in report.html) == (drawn < classes)
    assert "It most favours" in read_card(report, "kind")


def test_a_long_table_is_sampled_across_its_files_and_the_page_says_so(monkeypatch, table, tmp_path):
    monkeypatch.setattr(curves, "SAMPLE_ROWS", 600)
    for index, part in enumerate(table.sort("plan").iter_slices(1_000)):
        part.write_csv(tmp_path / f"{index}.csv")
    report = bayesdsl.report(SPEC, tmp_path / "*.csv")
    counts = [row["count"] for row in list_drawn(report.columns["plan"])]
    assert sum(counts) == 600
    assert counts == pytest.approx([200, 200, 200, 0], abs=40)
    assert "a sample of 600 of the 3,000 rows" in read_text(report.html)


@pytest.mark.slow
def test_a_wide_model_draws_its_first_columns_and_counts_the_rest():
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 200)
    table = {f"x{index}": random.normal(size=200) + y * index / 300 for index in range(300)}
    spec = {"target": "y", "features": dict.fromkeys(table, "gaussian")}
    report, model = bayesdsl.report(spec, table | {"y": y}), bayesdsl.compile(spec).fit(table | {"y": y})
    ranking = model.importance(by="column")
    assert list(report.columns) == ranking["column"][:24].to_list()
    expected = model.effects(first := ranking["column"][0]).filter(pl.col("class") == int(y.mean() <= 0.5))
    assert [row["effect"] for row in list_drawn(report.columns[first])] == pytest.approx(
        expected["effect"].to_list()
    )
    assert f"276 weaker columns are not drawn, with {ranking['share'][24:].sum():.1%}" in report.html
    assert len(report.html) < 600_000


@pytest.mark.slow
def test_odd_columns_are_drawn():
    y = [0, 1] * 20
    table = {
        "day": [datetime.date(2024, 1, 1) + datetime.timedelta(9 * index) for index in range(40)],
        "constant": [3.5] * 40,
        "empty": pl.Series([None] * 40, dtype=pl.Float64),
        "huge": [index * 1e90 for index in range(40)],
        "tiny": [-index * 1e-12 for index in range(40)],
        "flag": [bool(label) for label in y],
        "y": y,
    }
    features = {
        "day": {"distribution": "binned", "bins": 4},
        "constant": "binned",
        "empty": "binned",
        "huge": "gaussian",
        "tiny": "gaussian",
    }
    features |= {"flag": {"distribution": "bernoulli", "smoothing": 0}, "both": "gaussian"}
    spec = {"target": "y", "derived": {"both": "constant + tiny"}, "features": features}
    with bayesdsl.errors.collect_warnings():
        report = bayesdsl.report(spec, table)
    assert set(report.columns) == set(features)
    assert "raised by “true” (over +100)" in read_card(report, "flag")
    assert "2024-" in read_text(report.html)
    assert "It is computed as constant + tiny" in read_card(report, "both")
    assert not re.search(r"\b(nan|NaN|undefined|None)\b", read_text(report.html))


@pytest.mark.slow
def test_terms_are_one_flag_away(cli, table, write):
    table.write_csv("rows.csv")
    write("s.yaml", "target: y\nfeatures: {plan: categorical, fee: gaussian}")
    for flags, shown, hidden in (
        ([], "column does", "term learned"),
        (["--by-term"], "term learned", "column does"),
    ):
        cli("report", "s.yaml", "rows.csv", "-o", "page.html", *flags)
        page = Path("page.html").read_text(encoding="utf-8")
        assert shown in page
        assert hidden not in page


@pytest.mark.parametrize("classes", [2, 3])
def test_a_text_shows_its_words_but_no_rare_one(classes):
    texts = ["refund now", "thanks again", "parcel lost"][:classes] * 10 + ["Ottoline " * 9]
    table = {"t": texts, "y": [*"abc"[:classes] * 10, "a"]}
    spec = {"target": "y", "features": {"t": "multinomial-text"}}
    report, model = bayesdsl.report(spec, table), bayesdsl.compile(spec).fit(table)
    (drawn,) = (row for row in list_drawn(report.columns["t"]) if row["word"] == "thanks")
    scores = model.predict_joint_log_proba({"t": ["thanks", None]}).to_numpy()
    gain = scores[0] - scores[1]
    assert (drawn["class"], drawn["effect"]) == ("b", pytest.approx(gain[1] - np.delete(gain, 1).mean()))
    assert f"({drawn['effect']:+.1f}) for “b”" in read_card(report, "t")
    assert ("Telling words in t" in report.html) == (classes > 2)
    assert "ottoline" not in report.html.lower()
    assert "ottoline" in {
        row["word"] for row in list_drawn(bayesdsl.report(spec, table, quote_rows=True).columns["t"])
    }


@pytest.mark.parametrize(
    ("feature", "cells", "named"),
    [
        ({"normalize": "l2"}, ["Not good, at all in any way at all", "fine"], "good"),
        ({"ngrams": [2, 2]}, ["not, Good", "quite fine"], "not good"),
        ({"tokenizer": "char", "ngrams": [3, 3]}, ["a refund now", "so thanks"], "refund"),
        ({"distribution": "multinomial"}, [["Red-wine", "tea"], ["milk"]], "Red-wine"),
    ],
)
def test_a_word_that_five_rows_have_is_named_however_it_is_counted(feature, cells, named):
    spec = {"target": "y", "features": {"t": {"distribution": "multinomial-text"} | feature}}
    report = bayesdsl.report(spec, {"t": cells * 5, "y": ["a", "b"] * 5})
    assert named in {row["word"] for row in list_drawn(report.columns["t"])}
    assert "t" not in bayesdsl.report(spec, {"t": cells * 4, "y": ["a", "b"] * 4}, folds=2).columns


def test_columns_that_only_add_up_are_not_said_to_depend_on_each_other():
    table = {"a": [3, 0, 2, 1] * 10, "b": [0, 2, 1, 4] * 10, "y": [1, 0] * 20}
    spec = {"target": "y", "features": {"counts": {"distribution": "multinomial", "columns": ["a", "b"]}}}
    report = bayesdsl.report(spec, table)
    assert "depends on" not in read_card(report, "a")
    assert not report.pairs


def test_columns_of_related_tables_are_drawn():
    main = {"id": list(range(40)), "plan": list("pq") * 20, "y": [0, 0, 1, 1] * 10}
    keys = [key for key in range(40) for _ in range(1 + 2 * main["y"][key])]
    orders = {"id": keys, "note": [["fine", "late"][main["y"][key]] for key in keys]}
    spec = {
        "target": "y",
        "related": {"orders": {"key": "id"}},
        "derived": {"placed": "count(orders)"},
        "features": {
            "plan": "categorical",
            "placed": {"distribution": "binned", "edges": [2], "parents": ["plan"]},
            "notes": {"distribution": "multinomial-text", "column": "orders.note"},
        },
    }
    table = bayesdsl.Related(main, orders=orders)
    report, model = bayesdsl.report(spec, table), bayesdsl.compile(spec).fit(table)
    expected = model.effects("placed", table).filter(pl.col("class") == 1)
    drawn = pl.DataFrame(list_drawn(report.columns["placed"]))
    assert drawn["count"].to_list() == [20, 20, 0]
    assert drawn["effect"].to_list() == pytest.approx(expected["effect"].to_list())
    assert {row["word"] for row in list_drawn(report.columns["orders.note"])} == {"fine", "late"}


@pytest.mark.parametrize("by_term", [False, True])
def test_mistakes_are_explained_as_the_page_is_laid_out(table, by_term):
    page = bayesdsl.report(SPEC, table.head(300), by_term=by_term, quote_rows=True).html
    assert (", given " in page.split("confident mistakes")[1]) == by_term


def test_a_rare_level_is_drawn_faint_and_left_out_of_the_sentence():
    table = {
        "job": ["a"] * 2000 + ["b"] * 2000 + ["rare"] * 6,
        "y": [0] * 1200 + [1] * 800 + [0] * 1400 + [1] * 600 + [1] * 6,
    }
    report = bayesdsl.report({"target": "y", "features": {"job": "categorical"}}, table)
    faint = {row["level"] for row in list_drawn(report.columns["job"]) if row["is_rare"]}
    assert faint == {"rare", "(missing)"}
    assert 'opacity="0.3"' in report.html
    assert "Apart from the faint, rare values" in read_card(report, "job")
    assert "“rare”" not in read_card(report, "job")
    assert "missing" not in read_card(report, "job")
    assert "under 0.2% of the rows is rare" in read_text(report.html)


def test_the_page_says_only_what_is_so_of_terms_pairs_and_lists(report):
    text = read_text(report.html)
    assert "columns are read together in 2 terms" in text
    assert "These are all the pairs" in text
    assert "olours stop" not in text
    table = {"t": [["x"], ["z"]] * 10, "y": ["a", "b"] * 10}
    lists = bayesdsl.report({"target": "y", "features": {"t": "multinomial"}}, table)
    assert "holds only that element" in read_card(lists, "t")
    assert "read together" not in lists.html


def test_a_protected_column_is_named_if_a_condition_reads_it_and_hides_its_tiny_groups():
    rows = {"sex": ["F", "M"] * 30 + ["Quux"], "y": [*"abba" * 15, "a"]}
    spec = {"target": "y", "derived": {"g": 'sex == "F"'}, "features": {"g": "bernoulli"}}
    page = bayesdsl.report(spec | {"columns": {"sex": {"protected": True}}}, rows, by="sex").html
    assert "It reads sex, which the spec marks as protected" in read_text(page)
    assert "Quux" not in page
