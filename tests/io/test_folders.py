from pathlib import Path

import polars as pl
import pytest
from support import fitted

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError, Files

TEXT = {"text": "multinomial-text"}
POSTS = {
    "posts/cats/1.txt": "soft paws, and\r\nlong whiskers",
    "posts/cats/old/2": "whiskers again",
    "posts/cats/.DS_Store": b"\0",
    "posts/dogs/1.txt": "a loud bark",
}


@pytest.fixture
def tree(write):
    def tree(files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            write(name, content)

    return tree


def test_documents_take_the_label_of_their_folder(tree):
    tree(POSTS)
    fitted(TEXT, "posts", "label").write_predictions("posts", "p.parquet", keep=["file", "label", "text"])
    assert pl.read_parquet("p.parquet")[:, :4].rows() == [
        ("cats/1.txt", "cats", "soft paws, and\r\nlong whiskers", "cats"),
        ("cats/old/2", "cats", "whiskers again", "cats"),
        ("dogs/1.txt", "dogs", "a loud bark", "dogs"),
    ]


def test_documents_without_classes_are_predicted(tree):
    tree(POSTS | {"new/a.txt": "bark\nbark", "new/b.txt": "paws"})
    assert fitted(TEXT, "posts", "label").predict("new").to_list() == ["dogs", "cats"]


def test_documents_may_open_with_the_same_words(tree):
    tree({"d/cats/1.txt": "Dear friend\nsoft paws\n", "d/dogs/1.txt": "Dear friend\nloud bark\n"})
    assert fitted(TEXT, "d", "label").classes == ["cats", "dogs"]


def test_no_document_is_overwritten_or_skipped_without_a_word(tree):
    tree(POSTS | {"posts/README": "about"})
    with pytest.warns(BayesDSLWarning, match="skipped 'README'"):
        model = fitted(TEXT, "posts", "label")
    with pytest.raises(DataError, match="also an input"):
        model.write_predictions("posts", "posts/dogs/1.txt")


def test_a_document_in_another_encoding_is_named_and_the_flag_reads_it(tree):
    tree(POSTS | {"posts/dogs/2.txt": "café".encode("cp1252")})
    with pytest.raises(DataError, match=r"dogs.2\.txt:1: .*--encoding"):
        fitted(TEXT, "posts", "label")
    assert fitted(TEXT, Files("posts", encoding="cp1252"), "label").predict({"text": "café"})[0] == "dogs"


def test_a_split_is_not_taken_for_the_classes(tree):
    tree({f"all/{split}/{label}/1.txt": label for split in ("test", "train") for label in ("cats", "dogs")})
    with pytest.raises(DataError, match=r"such as all.test"):
        fitted(TEXT, "all", "label")
    assert fitted(TEXT, "all/test", "label").classes == ["cats", "dogs"]


@pytest.mark.parametrize("suffix", [".csv", ".txt", ""])
def test_tables_in_subfolders_are_read_once(tree, suffix):
    tree({f"d/2024/a{suffix}": "x,y\n1,a\n", f"d/2025/may/b{suffix}": "y,x\nb,2\n", "d/_SUCCESS": ""})
    Path("d/2025/loop").symlink_to(Path("d").resolve())
    assert fitted({"x": "gaussian"}, "d").parameters()["count"].to_list() == [1, 1]


def test_tables_that_were_taken_for_documents_are_read_with_the_advised_flag(tree):
    tree({"d/p/1.txt": "x:y\n1:a\n", "d/q/1.txt": "x:y\n2:b\n"})
    with pytest.raises(DataError, match=r"folder of documents.*--separator"):
        fitted({"x": "gaussian"}, "d")
    assert fitted({"x": "gaussian"}, Files("d", separator=":")).classes == ["a", "b"]


@pytest.mark.parametrize("table", ["d", "d/**/*.parquet"])
@pytest.mark.parametrize("writer", ["polars", "pandas"])
def test_partitions_are_columns(write, writer, table):
    frame = pl.DataFrame({"x": [1.5, 2.5, 3.5], "site": ["a/b c", None, "007"], "y": [0, 1, 1]})
    if writer == "polars":
        frame.write_parquet("d", partition_by=["y", "site"])
    else:
        frame.to_pandas().to_parquet("d", partition_cols=["y", "site"])
    model = fitted({"site": "categorical"}, table)
    assert model.classes == [0, 1]
    assert model.annotate(table).select(frame.columns).sort("x").equals(frame)
    assert set(bayesdsl.infer_spec(table, "y").features) == {"x", "site"}


def test_a_delta_table_is_not_read_as_its_files(tree):
    tree({"d/_delta_log/0.json": "{}", "d/part-0.parquet": "PAR1"})
    with pytest.raises(DataError, match="Delta Lake"):
        fitted({"x": "gaussian"}, "d")


def test_files_of_the_system_are_skipped_and_a_table_with_an_underscore_is_not(tree):
    junk = ["~$a.csv", "._a.csv", "._k=1.csv", ".DS_Store", "Thumbs.db", "desktop.ini", "_SUCCESS"]
    tree({"d/a.csv": "x,y\n1,a\n", "d/_b.csv": "x,y\n5,b\n"} | {f"d/{name}": b"\0\5\26" for name in junk})
    assert fitted({"x": "gaussian"}, "d").classes == ["a", "b"]
    assert fitted({"x": "gaussian"}, "d/*.csv").classes == ["a", "b"]
    with pytest.raises(DataError, match="hidden file of Excel or of the system"):
        fitted({"x": "gaussian"}, "d/~$a.csv")


def test_a_document_beside_the_classes_is_a_row_without_a_label(tree):
    tree(POSTS)
    model = fitted(TEXT, "posts", "label")
    tree({"posts/new.txt": "unsorted"})
    assert model.annotate("posts").filter(text="unsorted")["label"].to_list() == [None]
