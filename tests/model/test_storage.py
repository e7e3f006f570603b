import json
import signal
import zipfile

import numpy as np
import polars as pl
import pytest
from support import ROOT, fitted, python

import bayesdsl
from bayesdsl import ModelFileError
from bayesdsl.version import FORMAT_VERSION

STORED = ROOT / "tests/stored/version-1.bayes"
QUERIES = ROOT / "tests/stored/version-1.csv"


def rewritten(path, change, stored=STORED):
    with zipfile.ZipFile(stored) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name == "model.json":
                change(manifest := json.loads(content))
                content = json.dumps(manifest)
            new.writestr(name, content)
    return path


def test_the_stored_model_of_version_1_gives_its_pinned_predictions():
    model, pinned = bayesdsl.load_model(STORED), pl.read_csv(QUERIES)
    assert len({feature.distribution for feature in model.spec.features.values()}) == 7
    assert model.predict(QUERIES).equals(pinned["prediction"])
    np.testing.assert_allclose(model.predict_proba(QUERIES), pinned["p_no", "p_yes"], rtol=1e-9)
    assert model.merge(model, again=True).parameters()["count"].sum() == 1200


def test_the_stored_model_of_version_2_gives_its_pinned_predictions():
    model, queries = bayesdsl.load_model(STORED.with_stem("version-2")), QUERIES.with_stem("version-2")
    pinned = pl.read_csv(queries)
    assert len({feature.distribution for feature in model.spec.features.values()}) == 10
    assert model.predict(queries).equals(pinned["prediction"])
    np.testing.assert_allclose(model.predict_proba(queries), pinned["p_no", "p_yes"], rtol=1e-9)
    assert model.merge(model, again=True).parameters()["count"].sum() == 800


def test_the_stored_model_of_version_3_gives_its_pinned_predictions():
    model, queries = bayesdsl.load_model(STORED.with_stem("version-3")), QUERIES.with_stem("version-3")
    pinned = pl.read_csv(queries)
    assert model.predict(queries).equals(pinned["prediction"])
    np.testing.assert_allclose(model.predict_proba(queries), pinned["p_no", "p_yes"], rtol=1e-9)
    assert model.batches.select("name", "rows").rows() == [("loans.csv", 400), (None, 0)]


def test_a_stored_model_of_version_3_goes_on_counting_a_word_that_it_knows_by_its_hash():
    model = bayesdsl.load_model(STORED.with_stem("version-3-hashed"))
    assert "zeppelin" not in model.parameters("words")["token"]
    row = pl.read_csv(QUERIES.with_stem("version-3")).head(1)
    grown = model.update(row.with_columns(purposes=pl.lit("zeppelin"), defaulted=pl.lit("no")))
    assert grown.parameters("words").filter(token="zeppelin")["count"].sum() == 2


def test_an_earlier_format_keeps_its_reading_of_two_digit_years_of_birth(tmp_path):
    def rename(manifest):
        features = manifest["spec"]["features"]
        name = next(name for name, options in features.items() if options["column"] == "customer_since")
        features[name]["column"] = "birth date"

    model = bayesdsl.load_model(rewritten(tmp_path / "m", rename, STORED.with_stem("version-2")))
    row = pl.read_csv(QUERIES.with_stem("version-2"), n_rows=1)
    short, long = (row.with_columns(pl.lit(day).alias("birth date")) for day in ("20 Jun 68", "2068-06-20"))
    assert model.predict_joint_log_proba(short).equals(model.predict_joint_log_proba(long))


def test_each_format_version_has_a_stored_model():
    versions = set()
    for path in STORED.parent.glob("*.bayes"):
        with zipfile.ZipFile(path) as stored:
            versions.add(json.loads(stored.read("model.json"))["format_version"])
    assert versions == set(range(1, FORMAT_VERSION + 1))


def test_a_truncated_file_is_refused_wherever_it_ends(tmp_path):
    content = STORED.read_bytes()
    for size in range(0, len(content), 397):
        (tmp_path / "cut").write_bytes(content[:size])
        with pytest.raises(ModelFileError):
            bayesdsl.load_model(tmp_path / "cut")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: m.update(format_version=99, spec=None), "newer"),
        (lambda m: m.update(format="other"), "not a bayesdsl model"),
        (lambda m: m.update(weight=[-1, 1]), "damaged"),
        (lambda m: m.update(labels=["no"], rows=[1], weight=[1]), "damaged"),
        (lambda m: m["statistics"].reverse(), "damaged"),
        (lambda m: m.pop("spec"), "damaged"),
    ],
)
def test_a_newer_foreign_or_inconsistent_file_is_refused(tmp_path, change, words):
    with pytest.raises(ModelFileError, match=words):
        bayesdsl.load_model(rewritten(tmp_path / "model", change))


@pytest.mark.parametrize("path", [QUERIES, ROOT / "absent.bayes", ROOT])
def test_what_is_no_model_is_refused(path):
    with pytest.raises(ModelFileError):
        bayesdsl.load_model(path)


def test_a_compact_model_forgets_pruned_words_predicts_the_same_and_cannot_grow(tmp_path):
    table = {"t": ["hello hello secretname", "hello bye bye"], "y": [0, 1]}
    model = fitted({"t": {"distribution": "multinomial-text", "min_count": 2}}, table)
    model.save(tmp_path / "small", compact=True)
    with zipfile.ZipFile(tmp_path / "small") as archive:
        assert sorted(pl.read_parquet(archive.read("features/0/items.parquet"))["item"]) == ["bye", "hello"]
    compact = bayesdsl.load_model(tmp_path / "small")
    assert compact.predict_proba(table).equals(model.predict_proba(table))
    for grow in (lambda: compact.update(table), lambda: model.merge(compact)):
        with pytest.raises(ModelFileError, match="compact"):
            grow()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_a_fit_stopped_while_saving_leaves_the_earlier_model_whole(tmp_path, number, code):
    (path := tmp_path / "model.bayes").write_bytes(STORED.read_bytes())
    stop_after_one_member = (
        "import signal, zipfile; from bayesdsl.cli import main; write = zipfile.ZipFile.writestr\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "zipfile.ZipFile.writestr = lambda *a: (write(*a), "
        f"a[0].fp.flush(), signal.raise_signal({int(number)})); main()"
    )
    result = python(
        "-c", stop_after_one_member, "fit", "specs/iris.yaml", "examples/iris.csv", "-o", path, cwd=ROOT
    )
    assert (result.returncode, result.stderr) == (code, "")
    assert path.read_bytes() == STORED.read_bytes()
    assert number == signal.SIGKILL or list(tmp_path.iterdir()) == [path]


def test_a_model_of_version_2_still_takes_a_derived_marker_for_missing(tmp_path):
    # It has `data: {missing: [0]}`, and reads the derived column x - 8.
    model = bayesdsl.load_model(ROOT / "tests/stored/version-2-marked.bayes")
    model.save(tmp_path / "again.bayes")
    for opened in (model, bayesdsl.load_model(tmp_path / "again.bayes")):
        assert opened.predict_proba({"x": [7, 8]})["b"].to_list() == pytest.approx([125 / 143, 5 / 8])
