import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import data_file

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError

RANDOM = np.random.default_rng(0)
Y = RANDOM.choice(["stay", "leave"], 300)


def drawn(*values):
    return RANDOM.choice(values, 300)


def sentences(*words):
    return [" ".join(RANDOM.choice(words, 6)) for _ in Y]


@pytest.mark.parametrize(
    ("cells", "line"),
    [
        (drawn("Yes", "no", "?"), "x: {distribution: bernoulli, missing_values: ['?']}"),
        (
            pl.Series(drawn("hi", "lo"), dtype=pl.Enum(["lo", "mid", "hi"])),
            "x: {distribution: categorical, levels: [lo, mid, hi]}",
        ),
        (drawn("red", "green"), "x: categorical"),
        (drawn(1, 2, 3), "x: categorical"),
        (drawn(*(f"{n:05}" for n in range(995, 1025))), "x: categorical"),
        (RANDOM.normal(size=300), "x: gaussian"),
        (drawn(*(f"2024-01-{day:02}" for day in range(1, 29))), "x_weekday: categorical"),
        (RANDOM.lognormal(0, 2, 300), "x: binned"),
        (sentences("late", "refund", "thanks", "great"), "x: multinomial-text"),
        (
            sentences("영화가", "정말", "좋았다", "별로"),
            "x: {distribution: multinomial-text, tokenizer: char, ngrams: [1, 3]}",
        ),
        (drawn("x", ""), "x: {distribution: categorical, missing: level}"),
        (range(300), "# x: left out, an id"),
        ([f"C{n}" for n in range(300)], "# x: left out, an id"),
        (["same"] * 300, "# x: left out, constant"),
        ([1.5, 2.5] + [None] * 298, "# x: left out, nearly empty"),
        ([[[1]]] * 300, "# x: left out, of the type List"),
    ],
)
def test_each_kind_of_column_gets_its_line(cells, line):
    table = pl.DataFrame({"x": cells, "other": drawn("a", "b"), "y": Y})
    spec = bayesdsl.infer_spec(table, "y")
    assert f"\n  {line}" in spec.to_yaml()
    assert bayesdsl.validate(bayesdsl.parse_spec(spec.to_yaml()), table) == spec


def markers_of(**columns):
    spec = bayesdsl.infer_spec({**columns, "y": Y}, "y")
    return spec.data.missing, {name: feature.missing_values for name, feature in spec.features.items()}


def test_a_marker_of_one_column_is_written_for_that_feature_and_one_of_several_for_the_table():
    sex, fee = drawn("male", "female", "NA", "none"), drawn("1.5", "2.5", "NA", "?")
    assert markers_of(sex=sex) == ((), {"sex": ("NA",)})
    assert markers_of(sex=sex, fee=fee) == (("NA",), {"sex": (), "fee": ("?",)})


def test_na_among_country_codes_is_no_marker():
    found = markers_of(country=drawn("DE", "NA", "ZA"), fee=drawn("1.5", "2.5", "NA"))
    assert found == ((), {"country": (), "fee": ("NA",)})


def test_a_rare_word_far_down_a_numeric_column_is_noticed():
    cells = [str(n % 977 / 7) for n in range(200_001)]
    cells[150_001] = "unknown"
    with pytest.warns(BayesDSLWarning, match="numeric but for 'unknown'"):
        spec = bayesdsl.infer_spec(table := {"x": cells, "y": RANDOM.integers(0, 2, len(cells))}, "y")
    assert bayesdsl.validate(spec, table).features["x"].missing_values == ("unknown",)
    assert spec.data.missing == ()


@pytest.mark.parametrize("leak", [np.char.add(Y, "!"), (Y == "stay") * 10 + RANDOM.random(300)])
def test_a_column_that_gives_the_label_away_is_flagged(leak):
    with pytest.warns(BayesDSLWarning, match="'x' gives the label away"):
        assert "WARNING" in bayesdsl.infer_spec({"x": leak, "y": Y}, "y").to_yaml()


def test_dates_in_an_unclear_order_are_left_out_with_the_option_to_set():
    with pytest.warns(BayesDSLWarning, match="--date-order"):
        spec = bayesdsl.infer_spec(
            {"x": drawn("01/02/2024", "03/04/2024"), "c": drawn("a", "b"), "y": Y}, "y"
        )
    assert list(spec.features) == ["c"]


def test_a_continuous_target_with_decimal_commas_is_refused(write):
    with pytest.raises(DataError, match="looks continuous"):
        bayesdsl.infer_spec(write("t.csv", "c;y\n" + "".join(f"{n % 3};{n},5\n" for n in range(99))), "y")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target", "flags", "rows", "accuracy"),
    [
        ("iris/iris.csv", "variety", [], 150, 0.947),
        ("penguins/penguins.csv", "species", [], 344, 0.974),
        ("titanic/train.csv", "Survived", [], 891, 0.789),
        ("adult/adult.data", "column_15", ["--no-header"], 32_561, 0.840),
        ("adult/adult.test", "column_15", ["--no-header"], 16_281, 0.835),
        ("house_votes/house-votes-84.data", "column_1", ["--no-header"], 435, 0.903),
        ("bank_marketing/bank.csv", "y", [], 4_521, 0.877),
        ("spambase/spambase.data", "column_58", ["--no-header"], 4_601, 0.902),
        ("dry_bean/Dry_Bean_Dataset.xlsx", "Class", [], 13_611, 0.898),
        ("sms_spam/SMSSpamCollection", "label", ["--columns", "label,text", "--quote", "none"], 5_574, 0.986),
        ("sms_spam/spam.csv", "v1", ["--encoding", "latin-1"], 5_572, 0.987),
        ("20newsgroups/20newsgroups_bydate.parquet", "label", [], 18_846, 0.982),
        ("banking77/train.csv", "category", [], 10_003, 0.772),
        ("banking77/test.csv", "category", [], 3_080, 0.709),
        ("nsmc/nsmc_raw_sample.parquet", "label", [], 49_366, 0.945),
        ("clothing_reviews/reviews.csv", "Recommended IND", [], 1_000, 0.880),
        ("korean_traffic/accidents.csv", "주야", ["--encoding", "cp949"], 4_065, 0.623),
    ],
)
def test_a_public_file_goes_through_init_fit_and_evaluate(cli, name, target, flags, rows, accuracy):
    path = data_file(name)
    if flags:
        last = max(at for at, flag in enumerate(flags) if flag.startswith("--"))
        assert flags[last] in cli("init", path, "--target", target, *flags[:last], code=1).stderr
    cli("init", path, "--target", target, *flags, "-o", "spec.yaml")
    assert f"{rows:,} rows" in cli("fit", "spec.yaml", path, "-o", "model.bayes").stderr
    result = json.loads(cli("evaluate", "spec.yaml", path, "--folds", 3, "--json").stdout)
    assert result["rows"] == rows
    spec = bayesdsl.load_spec("spec.yaml")
    if spec.temperature > 1:
        # A temperature gives the prior more say, which can cost a little accuracy for a lower log loss.
        calibrated = result
        Path("spec.yaml").write_text(re.sub(r"(?m)^temperature:.*$", "", spec.to_yaml()), encoding="utf-8")
        result = json.loads(cli("evaluate", "spec.yaml", path, "--folds", 3, "--json").stdout)
        assert calibrated["log_loss"] < result["log_loss"]
        assert calibrated["accuracy"] >= accuracy - 0.01
    assert result["accuracy"] >= accuracy - 0.005


def test_north_america_is_a_region_and_a_customer_number_is_an_id():
    table = {
        "region": drawn("NA", "EMEA", "APAC", "Zürich"),
        "Cust No": RANDOM.permutation(9000)[:300] + 10_000,
        "y": Y,
    }
    spec = bayesdsl.infer_spec(table, "y")
    assert (list(spec.features), spec.data.missing) == (["region"], ())


@pytest.mark.parametrize("form", ["{:.1f} kg", "<{:.1f}", "{:.0f}:30"])
def test_measurements_with_a_unit_or_a_bound_are_not_called_ids(form):
    cells = [form.format(number) for number in np.linspace(100, 900, len(Y))]
    with pytest.warns(BayesDSLWarning, match="left out 'x': it has numbers with a unit or a bound"):
        bayesdsl.infer_spec({"x": cells, "z": np.arange(len(Y)) % 3, "y": Y}, "y")


def test_a_level_that_one_row_has_is_not_copied_from_an_enum():
    cells = pl.Series(["a private name", *["north", "south", "west"] * 100][: len(Y)])
    spec = bayesdsl.infer_spec({"x": cells.cast(pl.Enum(cells.unique().sort())), "y": Y}, "y")
    assert "private" not in spec.to_yaml() and spec.features["x"].min_count == 2
