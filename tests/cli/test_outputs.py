"""No command loses a file, or ends in a traceback, whatever its streams and its disk are like."""

import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import xlsxwriter
from support import fitted

import bayesdsl

PROGRAM = [sys.executable, "-m", "bayesdsl"]
ROWS = "x,y\n" + "1,Łódź\n2,Łódź\n8,東京\n9,東京\n" * 5
WRITERS = {
    "init": ["init", "t.csv", "--target", "y", "--force"],
    "tune": ["tune", "s.yaml", "t.csv"],
    "fit": ["fit", "s.yaml", "t.csv"],
    "merge": ["merge", "m.bayes", "m.bayes", "--again"],
    "predict": ["predict", "m.bayes", "t.csv"],
    "export": ["export", "m.bayes", "--dialect", "sqlite", "--table", "t"],
    "report": ["report", "s.yaml", "t.csv"],
}


@pytest.fixture(autouse=True)
def files(write):
    model = fitted({"x": "gaussian"}, write("t.csv", ROWS))
    model.save("m.bayes")
    write("s.yaml", model.spec.to_yaml())


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def run(*arguments, **options):
    return subprocess.run([*PROGRAM, *arguments], stderr=subprocess.PIPE, text=True, check=False, **options)


@pytest.mark.parametrize("command", WRITERS)
def test_no_command_replaces_an_input_a_read_only_file_or_another_kind(cli, write, command):
    Path(write("guarded", "mine")).chmod(0o444)
    Path("alias").symlink_to(WRITERS[command][1])
    write("rows.json", '[{"x": 1}]')
    before = contents()
    for output, words in {
        "alias": "also an input",
        "guarded": "read-only",
        "rows.json": "another kind",
    }.items():
        assert words in cli(*WRITERS[command], "-o", output, code=1).stderr
    assert contents() == before


def test_a_model_is_known_by_its_content(cli):
    cli(*WRITERS["fit"], "-o", "latest")
    cli("fit", "t.csv", "--again", "--update", "latest")
    assert "another kind" in cli(*WRITERS["predict"], "-o", "latest", code=1).stderr
    assert bayesdsl.load_model("latest").parameters()["count"].sum() == 40


def test_a_file_redirected_to_stdin_is_an_input():
    with Path("t.csv").open() as table:
        assert "also an input" in run("predict", "m.bayes", "-", "-o", "t.csv", stdin=table).stderr
    assert Path("t.csv").read_text() == ROWS


@pytest.mark.parametrize(("command", "output"), [("predict", "/dev/stdout"), ("init", "/dev/fd/1")])
def test_an_appended_stdout_keeps_what_it_held(cli, write, command, output):
    with Path(write("log", "before\n")).open("a") as log:
        assert run(*WRITERS[command], "-o", output, stdout=log).returncode == 0
    assert Path("log").read_text() == "before\n" + cli(*WRITERS[command]).stdout


@pytest.mark.slow
def test_overlapping_updates_take_turns():
    os.mkfifo("pipe")
    before = set(Path().iterdir())
    first = subprocess.Popen([*PROGRAM, "fit", "pipe", "--again", "--update", "m.bayes"])
    with Path("pipe").open("w") as pipe:
        update = [*PROGRAM, "fit", "t.csv", "--again", "--update", "m.bayes"]
        later = [subprocess.Popen(update, stderr=subprocess.PIPE, text=True) for _ in range(2)]
        messages = [process.stderr.readline() for process in later]
        pipe.write(ROWS)
    for process in (first, *later):
        process.communicate()
    assert all("waiting for another run" in message for message in messages)
    assert bayesdsl.load_model("m.bayes").parameters()["count"].sum() == 80
    assert set(Path().iterdir()) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "room"), [("o.csv", 300), ("o.parquet", 300), ("o.arrow", 1300), ("o.xlsx", 4000)]
)
def test_a_full_disk_gives_one_line_and_leaves_nothing(write, name, room):
    write(name, "earlier")
    before = contents()
    result = run(
        *WRITERS["predict"],
        *("-o", name),
        # Under the limit, Python would cache a module's bytecode cut short, and later imports would fail.
        env=os.environ | {"TMPDIR": str(Path.cwd()), "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert f"cannot write {name}" in result.stderr
    assert contents() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "at_start", "code"),
    [
        (signal.SIGHUP, signal.SIG_DFL, 129),
        (signal.SIGTERM, signal.SIG_DFL, 143),
        (signal.SIGHUP, signal.SIG_IGN, 0),
    ],
)
def test_a_signal_leaves_no_scratch_file_and_nohup_is_respected(number, at_start, code):
    before = set(Path().iterdir())
    signalled = f"import os; os.fsync = lambda _: os.kill(os.getpid(), {number:d}); import bayesdsl.__main__"
    result = subprocess.run(
        [sys.executable, "-c", signalled, "fit", "t.csv", "--again", "--update", "m.bayes"],
        preexec_fn=lambda: signal.signal(number, at_start),
        check=False,
    )
    assert result.returncode == code
    assert bayesdsl.load_model("m.bayes").parameters()["count"].sum() == (20 if code else 40)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--version"], 1, "cannot finish"),
        (WRITERS["predict"], 1, "cannot finish"),
        ([*WRITERS["predict"], "-o", "o.csv"], 0, "wrote o.csv"),
    ],
)
def test_a_closed_stdout_fails_only_a_command_that_prints(arguments, code, words):
    result = run(*arguments, preexec_fn=lambda: os.close(1))
    assert (result.returncode, result.stderr.count("\n")) == (code, 1)
    assert result.stderr.startswith(words)


def test_messages_for_a_closed_stderr_stay_out_of_the_results():
    result = run("show", "absent.bayes", stdout=subprocess.PIPE, preexec_fn=lambda: os.close(2))
    assert (result.returncode, result.stdout) == (1, "")


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_a_terminal_without_unicode_gets_stand_ins(encoding):
    screen, terminal = pty.openpty()
    result = run(
        "explain", "m.bayes", "t.csv", stdout=terminal, env=os.environ | {"PYTHONIOENCODING": encoding}
    )
    os.close(terminal)
    assert (result.returncode, result.stderr) == (0, "")
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    assert b"\\u0141" in shown
    assert b"####" in shown


def test_an_argument_that_the_locale_cannot_read_gets_advice_that_works():
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0"}
    arguments = [*WRITERS["predict"], "--prefix", "é".encode(), "-o", "o.csv"]
    refused = run(*arguments, env=ascii_only | {"PYTHONUTF8": "0"})
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "PYTHONUTF8=1" in refused.stderr
    run(*arguments, env=ascii_only | {"PYTHONUTF8": "1"})
    assert Path("o.csv").read_text(encoding="utf-8").startswith("éprediction")


def test_csv_on_a_terminal_has_its_control_codes_spelled_out(write):
    write("odd.csv", "x,note\n1,é\x1b[2J\n")
    screen, terminal = pty.openpty()
    result = run("predict", "m.bayes", "odd.csv", "--keep", "note", stdout=terminal)
    os.close(terminal)
    assert result.returncode == 0, result.stderr
    shown = os.read(screen, 1 << 16).decode().splitlines()
    os.close(screen)
    assert [line.split(",")[0] for line in shown] == ["note", "é\\x1b[2J"]


def test_predictions_replace_neither_the_training_file_nor_a_workbook_of_several_sheets(cli, write):
    with xlsxwriter.Workbook("budget.xlsx") as book:
        book.add_worksheet("Q1"), book.add_worksheet("Q2")
    write("new.csv", "x\n1\n")
    before = contents()
    for output, fault in {"t.csv": "was trained on", "budget.xlsx": "sheets 'Q1', 'Q2'"}.items():
        assert fault in cli("predict", "m.bayes", "new.csv", "-o", output, code=1).stderr
    assert contents() == before
    for _ in range(2):
        cli("predict", "m.bayes", "new.csv", "-o", "results.xlsx")


@pytest.mark.parametrize("flag", ["--by", "--sheet", "--test"])
def test_a_flag_that_takes_one_value_is_not_given_two(cli, flag):
    result = cli("evaluate", "s.yaml", "t.csv", flag, "a", f"{flag}=b", code=2)
    assert f"{flag} was given 2 times" in result.stderr
