"""Every example and every snippet runs, and the output and messages that the docs quote are the real ones."""

import ast
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest
from support import ROOT, read_model_text

import bayesdsl

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted((ROOT / "examples").glob("*.md"))]


@pytest.fixture(autouse=True)
def checkout(write):
    for name in ("examples", "specs"):
        Path(name).symlink_to(ROOT / name)


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_the_example_runs(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed
    if script.name.startswith("make_"):
        assert printed == Path("examples", script.stem.removeprefix("make_") + ".csv").read_text()
    if script.name == "expectations.py":
        assert re.findall(r"(?m)^(passed|failed):", printed) == ["passed", "failed"]


def load_yaml_block(block):
    """Parse a spec. If its first line says to save it or to add it to a file's claims, do that first."""
    if instruction := re.match(r"# (Save as|Add to the expectations in) (\S+)\n", block):
        (action, name), text = instruction.groups(), block[instruction.end() :]
        if action != "Save as":
            earlier = Path(name).read_text(encoding="utf-8")
            end = re.search(r"(?m)^expectations:\n(  .*\n)+", earlier).end()
            text = earlier[:end] + text + earlier[end:]
        Path(name).write_text(text, encoding="utf-8")
        bayesdsl.load_spec(name)
    else:
        bayesdsl.parse_spec(block)


def run_command(command, shown, cli):
    """Return what a command prints. It must exit with 3 if the page shows a failed check or says so."""
    if loop := re.fullmatch(r"for (\w+) in (.*); do (.*); done", command):
        name, values, body = loop.groups()
        steps = [step.replace(f"${name}", value) for value in values.split() for step in body.split(" && ")]
        return "".join(run_command(step, shown, cli) for step in steps)
    command, says_it_fails, _ = command.partition("  # exits with 3")
    program, *arguments = shlex.split(command)
    if program == "bayesdsl":
        return cli(*arguments, code=3 if says_it_fails or "  FAIL  " in shown else 0).stdout
    return subprocess.run(command, shell=True, check=True, capture_output=True, encoding="utf-8").stdout


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_page_runs_and_its_links_lead_somewhere(page, cli, register):
    text, scope = page.read_text(encoding="utf-8"), {"__name__": __name__}
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if language == "python":
            exec(block, scope)
        elif language == "yaml":
            load_yaml_block(block)
        elif language == "console":
            for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block):
                printed = run_command(command, shown, cli)
                # A line of three dots stands for any lines.
                parts = map(re.escape, re.split(r"(?m)^\.\.\.\n", shown))
                assert re.match(r"(?:.*\n)*?".join(parts), printed), printed
    if page.name == "monthly.md":
        assert b"parrot" in Path("months/03.csv").read_bytes()
        stored = read_model_text("energy.bayes")
        assert [word in stored for word in ("Northgate", "meter", "Farhaven", "parrot")] == [
            True,
            True,
            False,
            False,
        ]
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        assert (path := page.parent / (target or page.name)).exists(), target
        assert not anchor or re.search(rf"(?im)^#+ {anchor.replace('-', '[ -]')}$", path.read_text()), anchor


def test_the_spec_reference_has_every_key():
    settings = (ROOT / "docs/data.md").read_text(encoding="utf-8").split("## Settings")[1].split("\n## ")[0]
    schema, page = bayesdsl.schema(), (ROOT / "docs/spec.md").read_text(encoding="utf-8") + settings
    keys = {key for part in (schema, *schema["$defs"].values()) for key in part.get("properties", ())}
    assert {"derived", "raises", "skip_rows", "contains"} <= keys
    assert {key for key in keys if not re.search(f"`{key}[`:]", page)} == set()


def find_strings(node):
    """Yield the strings in a syntax tree, without docstrings, and with "…" for each field of an f-string."""
    match node:
        case ast.Expr(value=ast.Constant()):
            return
        case ast.Constant(value=str(text)):
            yield text
        case ast.JoinedStr(values=parts):
            yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in parts)
    for child in ast.iter_child_nodes(node):
        yield from find_strings(child)


def test_each_quoted_message_is_in_the_source():
    quoted = re.findall(r"(?m)^\| `([^`]+)` \|", (ROOT / "docs/messages.md").read_text(encoding="utf-8"))
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in (ROOT / "bayesdsl").rglob("*.py"))
    source = "\n".join(text for tree in trees for text in find_strings(tree))
    assert len(quoted) > 50
    assert [message for message in quoted if message not in source] == []
