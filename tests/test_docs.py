"""Every example and every snippet runs, and the README's output is the real one."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from support import ROOT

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


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_page_runs_and_its_links_lead_somewhere(page, cli, register):
    text, scope = page.read_text(encoding="utf-8"), {"__name__": __name__}
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if language == "python":
            exec(block, scope)
        elif language == "yaml":
            bayesdsl.parse_spec(block)
        elif language == "console":
            for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block):
                program, *arguments = shlex.split(command)
                printed = Path(*arguments).read_text() if program == "cat" else cli(*arguments).stdout
                # A line of three dots stands for any lines.
                parts = map(re.escape, re.split(r"(?m)^\.\.\.\n", shown))
                assert re.match(r"(?:.*\n)*?".join(parts), printed), printed
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        assert (path := page.parent / (target or page.name)).exists(), target
        assert not anchor or re.search(rf"(?im)^#+ {anchor.replace('-', ' ')}$", path.read_text()), anchor


def test_the_spec_reference_has_every_key():
    schema, page = bayesdsl.schema(), (ROOT / "docs/spec.md").read_text(encoding="utf-8")
    keys = {key for part in (schema, *schema["$defs"].values()) for key in part.get("properties", ())}
    assert {"derived", "raises", "skip_rows", "contains"} <= keys
    assert {key for key in keys if not re.search(f"`{key}[`:]", page)} == set()
