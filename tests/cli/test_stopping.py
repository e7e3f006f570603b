"""Python drops an exception that is raised in a finaliser, and an import may drop it or raise another."""

import signal
from pathlib import Path

import pytest
from support import PENGUINS, ROOT, python

SPEC = ROOT / "specs/penguins.yaml"
MISHAPS = {
    "in a finaliser": "type('Doomed', (), {'__del__': lambda _: stop()})()",
    "swallowed": "with contextlib.suppress(BaseException): stop()",
    "wrapped": "type('Owner', (), {'part': type('Part', (), {'__set_name__': lambda *_: stop()})()})",
}
PROGRAM = """
import contextlib, os, signal
from bayesdsl.cli import main
from bayesdsl.tuning import nested_search
signal.signal(signal.SIGINT, signal.default_int_handler)
stop = lambda: signal.raise_signal({number:d})
usual = {place}
def unlucky(*arguments):
    print("reached", flush=True)
    {mishap}
    return usual(*arguments)
{place} = unlucky
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "place", "mishap"),
    [
        *((signal.SIGINT, "nested_search.SearchContext", mishap) for mishap in MISHAPS),
        (signal.SIGTERM, "os.fsync", "swallowed"),
    ],
)
def test_a_stop_is_not_lost(write, number, place, mishap):
    write("tuned.yaml", SPEC.read_text())
    program = PROGRAM.format(number=number, place=place, mishap=MISHAPS[mishap])
    result = python("-c", program, "tune", SPEC, PENGUINS, "-o", "tuned.yaml")
    assert (result.returncode, result.stderr, result.stdout.count("reached")) == (128 + number, "", 1)
    assert [path.read_text() for path in Path().iterdir()] == [SPEC.read_text()]
