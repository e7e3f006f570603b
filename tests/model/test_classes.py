"""Which labels become classes, and which tables are refused as ambiguous."""

import datetime
from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given, settings
from support import fitted

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError, testing

LEVELS = {"x": "categorical"}
USUAL = ["stay", "leave"] * 20


def labelled(labels, **top):
    return fitted(LEVELS, {"x": ["u"] * len(labels), "y": labels}, **top)


@pytest.mark.parametrize(
    "extra",
    [
        *([label] for label in ("Total", "TOTAL:", "Grand Total", "Subtotal north", "Sum", "Summe", "합계")),
        ["Total"] * 3,
        ["stay Total", "leave Total", "Grand Total"],
        ["Average"],
    ],
)
def test_rows_of_totals_are_refused(extra):
    with pytest.raises(DataError, match=f"{extra[0]}' in 'y' has .* looks like a total.*'classes'"):
        labelled(USUAL + extra)


def test_frequent_subtotals_are_known_by_their_sums():
    with pytest.raises(DataError, match="has 10 rows and looks like a total"):
        fitted({"x": "gaussian"}, {"x": [1, 2, 3, 6] * 10, "y": ["a", "b", "a", "Total"] * 10})


@pytest.mark.parametrize("sums", [[20], [8, 12]])
def test_sums_of_numeric_labels_are_refused(sums):
    with pytest.raises(DataError, match=f"'{sums[0]}' in 'y' has 1 row and looks like a total"):
        labelled([0, 1] * 20 + sums)


@pytest.mark.parametrize(
    "labels",
    [
        ["none", "partial", "Total"] * 20,
        USUAL * 4 + ["Total"] * 20,
        USUAL * 4 + ["total loss", "average"] * 3,
        ["partial"] * 100 + ["total"] * 3,
        [f"intent {number}" for number in range(40)] * 5 + ["sum"] * 5,
        ["EU", "AS"] * 50 + ["NA"],
        ["#ai", "#ref", "#1"],
        [2, 3, 5],
    ],
)
def test_real_classes_are_kept(labels):
    assert set(labelled(labels).classes) == set(labels)


@pytest.mark.parametrize("label", ["Total", "#N/A", "NULL"])
def test_a_listed_class_is_always_real(label):
    counts = labelled([*USUAL, label], classes=["stay", "leave", label]).parameters()["count"]
    assert sorted(counts) == [1, 20, 20]


def test_an_update_may_list_the_classes_to_vouch_for_a_new_one():
    model, more = labelled(USUAL), {"x": ["u"], "y": ["Total"]}
    with pytest.raises(DataError, match="looks like a total"):
        model.update(more)
    spec = model.spec.to_dict()
    assert len(model.update(more, spec=spec | {"classes": ["stay", "leave", "Total"]}).classes) == 3
    with pytest.raises(DataError, match="'classes' leaves out 'leave'"):
        model.update(more, spec=spec | {"classes": ["stay", "Total"]})


@pytest.mark.parametrize("error", ["#N/A", "#REF!", " #DIV/0!", "#NAME?", "#WERT!", "#¡VALOR!", "Err:502"])
@pytest.mark.parametrize("top", [{}, {"classes": [0, 1]}])
def test_a_spreadsheets_error_is_no_label(error, top, write):
    with pytest.warns(BayesDSLWarning, match="left out 1 row without a label"):
        model = fitted(LEVELS, write("d.csv", f"x,y\nu,0\nv,1\nw,{error}\n"), **top)
    assert model.classes == [0, 1]


@pytest.mark.parametrize("labels", [[*USUAL, "N/A"], ["0", "1", "NA"] * 5, ["yes", "no", "?"] * 5])
def test_a_label_that_looks_missing_is_refused_until_it_is_declared(labels):
    with pytest.raises(DataError, match=r"looks like a missing label.*'data\.missing'"):
        labelled(labels)
    with pytest.warns(BayesDSLWarning, match="without a label"):
        assert len(labelled(labels, data={"missing": labels[-1:]}).classes) == 2


def test_a_repeated_header_is_refused_but_a_class_may_have_the_targets_name():
    with pytest.raises(DataError, match=r"in row 2 .*the header is repeated"):
        fitted(LEVELS, {"x": ["u", "v", "x", "u"], "y": ["a", "b", "y", "a"]})
    assert fitted(LEVELS, {"x": ["u", "v", "x"], "y": ["y", "n", "y"]}).classes == ["n", "y"]


def test_true_and_1_are_one_class_across_files_updates_and_merges(write, tmp_path):
    words, digits = write("a.csv", "x,y\nu,TRUE\nv,false\n"), write("b.csv", "x,y\nu,1\nu,1\nv,0\n")
    first, second = fitted(LEVELS, words), fitted(LEVELS, digits)
    texts = labelled(["true", "false", "1", "1", "0"])
    for model in (fitted(LEVELS, [words, digits]), first.update(digits), second.update(words), texts):
        model.save(path := tmp_path / f"{id(model)}.bayes")
        stored = bayesdsl.load_model(path)
        assert stored.classes == [False, True] and stored.parameters()["count"].to_list() == [2, 3]
    assert first.merge(second).parameters()["count"].to_list() == [2, 3]
    assert bayesdsl.evaluate(second, words).accuracy == 1


@pytest.mark.parametrize("others", [["Y", "N"], ["TRUE", "FALSE"], ["1", "0"], ["y"]])
def test_two_spellings_of_yes_are_refused(others):
    with pytest.raises(DataError, match=r"mean the same.*'aliases"):
        labelled(["yes", "no", *others])


def test_letters_that_may_be_codes_are_classes():
    assert labelled(["F", "N", "T"]).classes == ["F", "N", "T"]
    assert labelled(["+", "0"] * 40 + ["-"] * 2).classes == ["+", "-", "0"]


def test_a_dash_among_flags_is_no_class():
    with pytest.raises(DataError, match=r"'-' .* looks like a missing label"):
        labelled(["yes", "no"] * 20 + ["-"] * 4)


def test_true_beside_1_among_other_labels_is_refused():
    with pytest.raises(DataError, match=r"'true', '1' mean the same.*'aliases"):
        labelled(["true", "1", "maybe"])
    assert labelled(["true", "1", "maybe"], aliases={"1": "true"}).classes == ["maybe", "true"]
    assert labelled(["true", "1"], target_type="text").classes == ["1", "true"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([True, False], [1, 0]),
        (["2024-01-01T10:00:00", "2024-01-02"], [datetime.datetime(2024, 1, 1, 10), None]),
    ],
)
@pytest.mark.parametrize("min_count", [1, 2])
def test_values_that_mean_the_same_are_one_level(first, second, min_count):
    features = {"x": {"distribution": "categorical", "min_count": min_count}}
    same = [None if other is None else value for value, other in zip(first, second, strict=True)]
    start = fitted(features, {"x": first, "y": ["A", "B"]})
    mixed, plain = (start.update({"x": cells, "y": ["A", "B"]}) for cells in (second, same))
    assert mixed.parameters("x")["count"].equals(plain.parameters("x")["count"])
    assert mixed.predict_proba({"x": second}).equals(plain.predict_proba({"x": same}))


def test_a_model_of_an_earlier_format_keeps_true_apart_from_1():
    stored = replace(fitted(LEVELS, {"x": ["true", "1"], "y": ["A", "B"]})._fitted, format_version=2)
    assert bayesdsl.Model(stored).predict({"x": ["true", "1"]}).to_list() == ["A", "B"]


def test_the_reference_joins_levels_too():
    cells = ["true", "1", "0", "2024-01-01", "2024-01-01T00:00:00"]
    train = pl.DataFrame({"x": cells, "y": list("AABBA")})
    case = testing.Case(bayesdsl.validate({"target": "y", "features": LEVELS}), train, train.select("x"))
    assert [exact.posterior[0] for exact in case.exact] == pytest.approx(case.posteriors["A"].to_list())


def test_classes_that_differ_only_in_case_are_refused():
    with pytest.raises(DataError, match=r"'AA', 'Aa', 'aa' differ only in letter case.*case_sensitive"):
        labelled(["AA", "Aa", "aa"])
    assert len(labelled(["AA", "Aa", "aa"], case_sensitive=True).classes) == 3


@pytest.mark.parametrize(
    "feature",
    [
        "categorical",
        {"distribution": "multinomial", "separator": ";"},
        {"distribution": "categorical", "parents": ["p"]},
    ],
)
@pytest.mark.parametrize("y", ["AB" * 20, "AB" * 17 + "BA" * 3])
def test_levels_that_tell_classes_apart_only_by_case_are_refused(feature, y):
    table = {"x": ["M", "m"] * 20, "p": ["k"] * 40, "y": list(y)}
    with pytest.raises(DataError, match=r"in 'x', the values 'M', 'm' tell the classes apart"):
        fitted({"x": feature, "p": "categorical"}, table)


def test_spellings_that_tell_nothing_are_joined():
    with pytest.warns(BayesDSLWarning, match="joined the spellings"):
        model = fitted(LEVELS, {"x": ["Yes", "yes"] * 20, "y": list("AABB") * 10})
    assert model.parameters("x")["count"].to_list() == [20, 20]


TABLE = {"x": list(range(40)), "y": ["stay"] * 20 + ["leave"] * 20}
SLIPS = [
    {"costs": {"laeve": {"stay": 5}}},
    {"costs": {"stay": {"laeve": 5}}},
    {"prior": {"stay": 0.5, "leave": 0.25, "laeve": 0.25}},
    {"features": {"x": {"distribution": "binned", "raises": "laeve"}}},
    {"features": {"x": {"distribution": "binned", "lowers": "laeve"}}},
    {"features": {"x": {"distribution": "binned", "offsets": {"laeve": 1}}}},
    {"expectations": [{"class": "laeve", "at_least": 0}]},
]


@pytest.mark.parametrize("keys", SLIPS)
def test_a_misspelled_class_is_refused_unless_it_is_listed(keys):
    spec = {"target": "y", "features": {"x": "binned"}, **keys}
    with pytest.raises(DataError, match="'laeve', which no training row has; did you mean 'leave'"):
        bayesdsl.compile(spec).fit(TABLE)
    assert len(bayesdsl.compile(spec | {"classes": ["stay", "leave", "laeve"]}).fit(TABLE).classes) == 3


@pytest.mark.parametrize("work", [bayesdsl.evaluate, bayesdsl.tune, bayesdsl.validate, bayesdsl.report])
def test_every_command_on_a_whole_table_refuses_a_misspelled_class(work):
    with pytest.raises(DataError, match="did you mean 'leave'"):
        work({"target": "y", "features": {"x": "binned"}, **SLIPS[0]}, TABLE)


COSTED = {"target": "y", "features": LEVELS, "costs": {"fraud": {"fine": 9}}}


@given(testing.from_spec(COSTED))
@settings(max_examples=20)
@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_generated_tables_have_the_classes_that_the_spec_names(table):
    assert bayesdsl.compile(COSTED).fit(table).classes == ["fine", "fraud"]
