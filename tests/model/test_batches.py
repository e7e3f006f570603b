"""What a model remembers of its tables, so that no rows are counted twice, lost or called held out."""

import gzip
import hashlib
import pickle
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from support import ROOT, fitted

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError, Files, ModelFileError

FEATURES = {"x": "gaussian"}
SPEC = {"target": "y", "features": FEATURES}
FRAME = {"x": [1, 2, 5, 6], "y": list("aabb")}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for name in ("may", "june", "july"):
        y = random.integers(0, 2, 200)
        pl.DataFrame({"x": np.exp(2 * random.normal(y)), "y": y}).write_csv(f"{name}.csv")
    Path("s.yaml").write_text("target: y\nfeatures: {x: gaussian}\n")


def rows_of(model):
    return model.parameters()["count"].sum()


def test_each_counted_table_is_listed_and_stored(write):
    write("gaps.csv", "x,y\n1,0\n2,\n")
    with pytest.warns(BayesDSLWarning, match="without a label"):
        model = fitted(FEATURES, [Path("may.csv").absolute(), "gaps.csv"])
    model.update({"x": [1.5], "y": [1]}).save("m.bayes")
    digests = [hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ("may.csv", "gaps.csv")]
    assert bayesdsl.load_model("m.bayes").batches.rows() == [
        ("may.csv", 200, 1.0, digests[0]),
        ("gaps.csv", 1, 1.0, digests[1]),
        (None, 1, 1.0, None),
    ]


def test_the_rows_of_an_older_model_are_one_batch():
    model = bayesdsl.load_model(ROOT / "tests/stored/version-1.bayes")
    assert model.batches.rows() == [(None, model._fitted.summary.rows.sum(), 1.0, None)]


@pytest.mark.parametrize("name", ["may.csv", "copy.csv", "packed.csv.gz", "packed.zip"])
def test_a_file_is_counted_again_only_on_request(name):
    shutil.copy("may.csv", "copy.csv")
    Path("packed.csv.gz").write_bytes(gzip.compress(Path("may.csv").read_bytes()))
    shutil.make_archive("packed", "zip", base_dir="may.csv")
    model = fitted(FEATURES, "may.csv")
    with pytest.raises(DataError, match=f"{name} were already counted.*--again"):
        model.update(["june.csv", name])
    with pytest.raises(DataError, match="already counted"):
        model.merge(fitted(FEATURES, "july.csv"), fitted(FEATURES, ["june.csv", name]))
    assert rows_of(model.update(name, again=True)) == 400


def test_a_copy_among_the_files_of_one_table_is_refused(write):
    files = ["may.csv", shutil.copy("may.csv", "may (1).csv")]
    model = fitted(FEATURES, "june.csv")
    for count in (lambda: fitted(FEATURES, files), lambda: model.update(files)):
        with pytest.raises(DataError, match=r"may \(1\)\.csv is a copy of may\.csv"):
            count()
    assert rows_of(model.update(files, again=True)) == 600
    assert rows_of(model.update([write(name, "x,y\n1,0\n") for name in ("mon.csv", "tue.csv")])) == 202


def test_backups_in_a_folder_are_not_counted():
    Path("months").mkdir()
    for source, name in {"may.csv": "may.csv", "june.csv": "may.csv.bak", "july.csv": "may.csv~"}.items():
        shutil.copy(source, Path("months", name))
    with pytest.warns(bayesdsl.BayesDSLWarning, match="skipped 'may.csv.bak', 'may.csv~'"):
        assert rows_of(fitted(FEATURES, "months")) == 200


def test_a_file_without_rows_may_come_again(write):
    model = fitted(FEATURES, ["may.csv", write("none.csv", "x,y\n")])
    assert rows_of(model.update("none.csv")) == 200


def test_another_sheet_or_partition_of_the_same_bytes_is_another_table():
    book = openpyxl.Workbook()
    for sheet in (book.create_sheet("Jan"), book.create_sheet("Feb")):
        for row in [("x", "y"), *zip(*FRAME.values(), strict=True)]:
            sheet.append(row)
    book.save("b.xlsx")
    model = fitted(FEATURES, Files("b.xlsx", sheet="Jan")).update(Files("b.xlsx", sheet="Feb"))
    for sheet in ("Feb", " feb", 3):
        with pytest.raises(DataError, match="already counted"):
            model.update(Files("b.xlsx", sheet=sheet))
    for label in "ab":
        Path(f"y={label}").mkdir()
        Path(f"y={label}/part.csv").write_text("x\n1\n2\n")
    assert rows_of(model.update("y=a").update("y=b")) == 12


def test_a_folder_of_documents_is_known_again():
    for label, text in {"spam": "buy now", "ham": "see you soon"}.items():
        Path("mail", label).mkdir(parents=True)
        Path("mail", label, "1.txt").write_text(text)
    model = fitted({"text": "multinomial-text"}, "mail", target="label")
    with pytest.raises(DataError, match="already counted"):
        model.update(shutil.copytree("mail", "copy"))


def test_one_file_under_several_names_is_read_once():
    Path("link.csv").symlink_to("may.csv")
    model = fitted(FEATURES, ["may.csv", "./may.csv", "link.csv", "m*.csv"])
    assert model.batches["name"].to_list() == ["may.csv"]


def test_models_that_share_the_rows_of_a_frame_are_merged_only_on_request():
    model = fitted(FEATURES, FRAME)
    model.save("m.bayes")
    loaded = bayesdsl.load_model(shutil.copy("m.bayes", "copy.bayes"))
    relatives = [model, model.update(FRAME), loaded, pickle.loads(pickle.dumps(model))]
    for relative in relatives:
        with pytest.raises(DataError, match="already counted"):
            model.merge(relative)
    assert rows_of(model.merge(model, again=True)) == 8


def test_the_commands_count_again_only_on_request(cli):
    cli("fit", "s.yaml", "may.csv", "-o", "m.bayes")
    assert "already counted" in cli("fit", "may.csv", "--update", "m.bayes", code=1).output
    cli("merge", "m.bayes", "m.bayes", "-o", "two.bayes", code=2)
    cli("merge", "m.bayes", "m.bayes", "--again", "-o", "two.bayes")
    cli("fit", "may.csv", "--update", "two.bayes", "--again")
    assert rows_of(bayesdsl.load_model("two.bayes")) == 600


def test_saving_does_not_undo_another_run():
    fitted(FEATURES, "may.csv").save("m.bayes")
    first, second = bayesdsl.load_model("m.bayes"), bayesdsl.load_model("m.bayes")
    (first := first.update("june.csv")).save("m.bayes")
    for stale in (second.update("july.csv"), second, fitted(FEATURES, "july.csv").merge(second)):
        with pytest.raises(ModelFileError, match="has changed since"):
            stale.save(Path("m.bayes").absolute())
    second.save("other.bayes")
    first.update("july.csv").save("m.bayes")
    assert rows_of(bayesdsl.load_model("m.bayes")) == 600


def test_a_model_is_not_measured_on_its_training_file():
    model = fitted(FEATURES, "may.csv").update("june.csv")
    with pytest.raises(DataError, match=r"trained on june\.csv.*bayesdsl evaluate SPEC june\.csv"):
        bayesdsl.evaluate(model, ["july.csv", "june.csv"])
    with pytest.raises(DataError, match=r"trained on may\.csv"):
        bayesdsl.compare(SPEC, model, "may.csv")
    assert bayesdsl.compare(SPEC, model, "may.csv", test="july.csv").a.rows == 200
    assert bayesdsl.diagnose(model, "may.csv")


@pytest.mark.parametrize("measure", [bayesdsl.evaluate, bayesdsl.report])
def test_training_rows_are_no_test_table(measure):
    shutil.copy("may.csv", "copy.csv")
    with pytest.raises(DataError, match=r"copy\.csv is also among the training files"):
        measure(SPEC, ["may.csv", "june.csv"], test="copy.csv")
    with pytest.raises(DataError, match=r"copy\.csv is a copy of may\.csv"):
        measure(SPEC, ["may.csv", "copy.csv"])
    with pytest.raises(DataError, match="is the training table"):
        measure(SPEC, FRAME, test=FRAME)


def test_a_tuned_spec_is_not_measured_on_its_tuning_files():
    tuning = bayesdsl.tune(SPEC, "may.csv")
    tuned = bayesdsl.parse_spec(tuning.spec.to_yaml())
    assert tuned.tuned_on == (hashlib.sha256(Path("may.csv").read_bytes()).hexdigest(),)
    for split in ({}, {"test_size": 0.5}):
        with pytest.raises(DataError, match=rf"tuned on may\.csv.*--test.*{tuning.after.log_loss:.3f}"):
            bayesdsl.evaluate(tuned, "may.csv", **split)
    with pytest.raises(DataError, match="tuned on"):
        bayesdsl.evaluate(tuned, "june.csv", test="may.csv")
    with pytest.raises(DataError, match="tuned on"):
        bayesdsl.evaluate(bayesdsl.compile(tuned).fit("june.csv"), "may.csv")
    assert bayesdsl.evaluate(tuned, "may.csv", test="june.csv").rows == 200
    with pytest.warns(BayesDSLWarning, match="no measures of its own"):
        page = bayesdsl.report(tuned, "may.csv")
    assert page.evaluation is None and "Confusion" not in page.html and page.features
    assert f"{tuning.after.log_loss:.3f}" in page.html.partition("Findings")[0]


def test_tuning_again_remembers_the_earlier_files():
    earlier = SPEC | {"tuned_on": ["0" * 64]}
    assert len(bayesdsl.tune(earlier, "may.csv").spec.tuned_on) == 2


def test_tune_replaces_only_its_own_earlier_result(cli, write):
    write("mine.yaml", mine := "target: y\nfeatures: {x: binned}\n")
    assert "--force" in cli("tune", "s.yaml", "may.csv", "-o", "mine.yaml", code=1).output
    assert Path("mine.yaml").read_text() == mine
    cli("tune", "s.yaml", "may.csv", "-o", "mine.yaml", "--force")
    cli("tune", "s.yaml", "june.csv", "-o", "mine.yaml")


def test_a_model_does_not_mix_two_readings_of_a_point(write):
    sure = fitted(FEATURES, write("sure.csv", "x;y\n12,5;a\n80,25;a\n2.400,5;b\n3.300,5;b\n"))
    unsure = write("unsure.csv", "x;y\n2.500;b\n3.100;b\n1.200;a\n1.300;a\n")
    for mix in (lambda m: sure.merge(m), lambda m: m.merge(sure), lambda m: m.update("sure.csv")):
        with pytest.raises(DataError, match="--decimal"):
            mix(fitted(FEATURES, unsure))
    declared = sure.merge(fitted(FEATURES, Files(unsure, decimal=",")))
    assert declared.parameters("x")["mean"][1] == pytest.approx(2825.25)


def test_the_report_quotes_rows_only_on_request():
    texts = ["good fine"] * 20 + ["bad awful"] * 20 + ["good fine from Ottoline"]
    table = {"t": texts, "y": ["a"] * 20 + ["b"] * 21}
    spec = {
        "target": "y",
        "features": {"t": {"distribution": "multinomial-text", "min_count": 2}},
        "expectations": [{"class": "a", "at_most": 0.5}],
    }
    for rows in (table, {name: cells[::-1] for name, cells in table.items()}):
        assert "ottoline" not in bayesdsl.report(spec, rows).html.lower()
    assert "Ottoline" in bayesdsl.report(spec, table, quote_rows=True).html


def test_a_piped_table_is_known_as_its_file_is(cli):
    cli("fit", "s.yaml", "-", "-o", "m.bayes", stdin=Path("may.csv").read_text())
    assert "already counted, as <stdin>" in cli("fit", "may.csv", "--update", "m.bayes", code=1).output
