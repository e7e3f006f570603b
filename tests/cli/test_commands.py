import json
import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from support import PENGUINS, ROOT, python

import bayesdsl
from bayesdsl.cli.app import COMMANDS
from bayesdsl.export.dialects import DIALECTS

SPEC = ROOT / "specs/penguins.yaml"


@pytest.fixture
def model(cli):
    cli("fit", SPEC, PENGUINS, "-o", "m.bayes")
    return bayesdsl.load_model("m.bayes")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_an_example_and_is_in_the_docs(cli, command):
    assert f"bayesdsl {command}" in cli(command, "--help").stdout.partition("Example:")[2]
    assert f"| `{command}" in (ROOT / "docs/cli.md").read_text()


def test_help_imports_neither_polars_nor_numpy():
    imported = {
        line.rpartition("|")[2].strip()
        for line in python("-X", "importtime", "-m", "bayesdsl", "--help").stderr.splitlines()
    }
    assert "typer" in imported
    assert not {"polars", "numpy"} & imported


def test_the_help_of_export_lists_exactly_the_dialects(cli):
    (listed,) = re.findall(r"--dialect NAME +([^.]+)\.", cli("export", "--help").stdout)
    assert re.split(r",\s+|\s+or\s+", listed) == sorted(DIALECTS)


def test_the_help_of_export_finds_a_new_dialect_without_importing_it(tmp_path):
    package = shutil.copytree(Path(bayesdsl.__file__).parent, tmp_path / "bayesdsl")
    (package / "export/dialects/oracle.py").write_text("raise ImportError")
    assert "oracle" in python("-m", "bayesdsl", "export", "--help", cwd=tmp_path).stdout


def test_version_and_schema(cli):
    assert cli("--version").stdout == f"bayesdsl {bayesdsl.__version__}\n"
    assert json.loads(cli("schema").stdout) == bayesdsl.schema()


def test_predict_reads_stdin_and_writes_csv_to_stdout(cli, model):
    result = cli(
        "predict",
        "m.bayes",
        "-",
        "--keep",
        "SPECIES",
        "--keep",
        "Island",
        "--reasons",
        1,
        stdin=PENGUINS.read_bytes(),
    )
    printed = pl.read_csv(result.stdout.encode())
    assert printed.columns == [
        "SPECIES",
        "Island",
        "prediction",
        "p_Adelie",
        "p_Chinstrap",
        "p_Gentoo",
        "reason_1",
        "evidence_1",
    ]
    assert printed["p_Gentoo"].to_list() == model.predict_proba(PENGUINS)["Gentoo"].to_list()
    assert result.stderr == ""


def test_a_flag_wins_over_the_spec_and_warnings_are_plain(cli, write):
    write("s.yaml", "target: y\ndata: {separator: '|'}\nfeatures: {c: categorical}\n")
    result = cli(
        "fit", "s.yaml", write("t.csv", "c;y\na;A\nb;?\n"), "--separator", ";", "--missing", "?", "-o", "m"
    )
    assert result.stderr.splitlines()[0] == "warning: left out 1 row without a label in 'y'"
    assert bayesdsl.load_model("m").spec.data.missing == ("?",)


def test_merge_and_update_equal_one_fit(cli, model):
    for at, part in enumerate(pl.read_csv(PENGUINS).partition_by("island")):
        part.write_parquet(f"{at}.parquet")
        cli("fit", SPEC, f"{at}.parquet", "-o", f"{at}.bayes")
    cli("merge", "0.bayes", "1.bayes", "2.bayes", "-o", "merged.bayes")
    cli("fit", "1.parquet", "--update", "0.bayes")
    cli("fit", SPEC, "2.parquet", "--update", "0.bayes", "-o", "grown.bayes")
    for name in ("merged.bayes", "grown.bayes"):
        assert bayesdsl.load_model(name).predict_proba(PENGUINS).to_numpy() == pytest.approx(
            model.predict_proba(PENGUINS).to_numpy()
        )


def test_evaluate_is_a_gate(cli, model):
    assert "actual \\ predicted" in cli("evaluate", SPEC, PENGUINS, "--min", "accuracy=0.9").stdout
    assert "was trained on" in cli("evaluate", "m.bayes", PENGUINS, "--min", "accuracy=0.9", code=1).stderr
    result = cli("evaluate", SPEC, PENGUINS, "--json", "--max", "log_loss=0.001", code=3)
    assert json.loads(result.stdout)["rows"] == 344
    assert "above the maximum" in result.stderr


def test_explain_gives_the_log_odds_of_the_winner(cli, model):
    (verdict,) = json.loads(cli("explain", "m.bayes", PENGUINS, "--row", 43, "--json").stdout)
    logs = model.predict_log_proba(PENGUINS).row(43, named=True)
    assert sum(piece["log_odds"] for piece in verdict["evidence"]) == pytest.approx(
        logs[verdict["prediction"]] - logs[verdict["runner_up"]]
    )
    assert "bill_length_mm is missing" in cli("explain", "m.bayes", PENGUINS, "--row", 3).stdout


def test_explain_wraps_the_long_label_of_a_multivariate_gaussian(cli, write):
    columns = "[bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]"
    size = f"{{distribution: multivariate-gaussian, columns: {columns}}}"
    write("s.yaml", f"target: species\nfeatures: {{size: {size}, island: categorical}}\n")
    cli("fit", "s.yaml", PENGUINS, "-o", "m.bayes")
    printed = cli("explain", "m.bayes", PENGUINS, "--row", 43, "--by-term").stdout
    assert max(map(len, printed.splitlines())) <= 100
    assert "size = bill_length_mm 44.1" in printed
    assert "body_mass_g 4400" in printed


def test_tune_says_in_full_how_an_expectation_fails(cli, write):
    claim = "{name: Wishful, class: b, at_least: 0.9}"
    write("s.yaml", f"target: y\nfeatures: {{x: categorical}}\nexpectations: [{claim}]\n")
    write("t.csv", "x,y\n" + "u,a\nu,a\nu,b\nv,b\nv,b\nv,a\n" * 20)
    message = cli("tune", "s.yaml", "t.csv", "-o", "tuned.yaml", code=3).stderr.splitlines()[-1]
    assert message.startswith("could not keep Wishful")
    assert "P(b)" in message.partition("counting from 0): ")[2]
    assert not message.endswith(":")


def test_show_has_a_ranking_the_spec_and_the_parameters(cli, model):
    assert [
        f["feature"] for f in json.loads(cli("show", "m.bayes", "--json").stdout)["features"]
    ] == model.importance()["feature"].to_list()
    assert bayesdsl.parse_spec(cli("show", "m.bayes", "--spec").stdout) == model.spec
    assert pl.read_csv(cli("show", "m.bayes", "--feature", "island").stdout.encode()).equals(
        model.parameters("island")
    )


def test_init_does_not_overwrite_unasked(cli, write):
    write("s.yaml", "mine")
    assert "--force" in cli("init", PENGUINS, "--target", "species", "-o", "s.yaml", code=1).stderr
    assert Path("s.yaml").read_text() == "mine"
    cli("init", PENGUINS, "--target", "species", "-o", "s.yaml", "--force")
    assert "is valid" in cli("validate", "s.yaml", PENGUINS).stdout


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["validate", "absent.yaml"], 1, "cannot read the spec"),
        (["validate", "m.bayes"], 1, "YAML"),
        (["fit", SPEC, "absent.csv", "-o", "x"], 1, "no such file"),
        (["fit", SPEC, PENGUINS, "-o", "x", "--separator", "ab"], 1, "one ASCII character"),
        (["predict", SPEC, PENGUINS], 1, "not a bayesdsl model"),
        (["predict", "m.bayes", PENGUINS, "-o", "m.bayes"], 1, "also an input"),
        (["explain", "m.bayes", PENGUINS, "--row", 344], 1, "344 rows"),
        (["fit", SPEC, PENGUINS], 2, "-o"),
        (["evaluate", SPEC, PENGUINS, "--folds", 3, "--test-size", 0.2], 2, "choose one"),
        (["evaluate", SPEC, PENGUINS, "--min", "accuracy"], 2, "MEASURE=NUMBER"),
        (["export", "m.bayes", "--dialect", "oracle", "--table", "t"], 2, "duckdb"),
    ],
)
def test_a_fault_goes_to_stderr_with_its_exit_code(cli, model, arguments, code, words):
    result = cli(*arguments, code=code)
    assert words in result.stderr
    assert result.stdout == ""


def test_escape_codes_and_rich_tags_stay_text(cli, write):
    evil = "[red]x[/red]\x1b[2J:smile:"
    pl.DataFrame({evil: [evil, "b", "b"] * 10, "y": [evil, evil, "B"] * 10}).write_csv("t.csv")
    cli("init", "t.csv", "--target", "y", "-o", "s.yaml")
    cli("fit", "s.yaml", "t.csv", "-o", "m")
    for arguments in (["show", "m"], ["explain", "m", "t.csv"], ["evaluate", "s.yaml", "t.csv"]):
        printed = cli(*arguments).output
        assert "[red]x[/red]\\x1b[2J:smile:" in printed
        assert "\x1b" not in printed


@pytest.mark.slow
def test_a_closed_pipe_ends_quietly(model):
    reader, writer = os.pipe()
    os.close(reader)
    for command in (["predict", "m.bayes", PENGUINS], ["show", "m.bayes"]):
        result = subprocess.run(
            [sys.executable, "-m", "bayesdsl", *command],
            stdout=writer,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": ""},
            check=False,
        )
        assert (result.returncode, result.stderr) == (141, b"")
    os.close(writer)


def test_progress_shows_on_a_terminal_only(write):
    impatient = "from bayesdsl.cli import main, common; common._PATIENCE_SECONDS = -1; main()"
    arguments = ["-c", impatient, "fit", str(SPEC), str(PENGUINS), "-o", "m"]
    assert "Counting" not in python(*arguments).stderr
    screen, terminal = pty.openpty()
    subprocess.run(
        [sys.executable, *arguments], stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True
    )
    assert b"Counting 344 rows" in os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("command", ["fit", "tune", "report"])
def test_a_table_named_as_the_output_by_mistake_survives(cli, write, command):
    assert (
        "another kind of file" in cli(command, SPEC, "-o", write("data.csv", "mine"), PENGUINS, code=1).stderr
    )
    assert Path("data.csv").read_text() == "mine"
