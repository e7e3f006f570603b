import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

from support import PENGUINS, ROOT

import bayesdsl
from bayesdsl._utils.progress import listen_to_progress

SPEC = ROOT / "specs/penguins.yaml"


def test_the_share_done_rises_through_every_search():
    said = []
    with listen_to_progress(lambda status, done: said.append((status, done))):
        bayesdsl.tune(SPEC, PENGUINS)
    shares = [done for status, done in said if status.startswith(("Tuning", "Checking on fold"))]
    assert shares == sorted(shares)
    assert shares[0] == 0
    assert 0.85 < shares[-1] < 1
    assert any(status.startswith("Checking on fold 4 of 4") for status, _ in said)


def test_ctrl_c_in_the_search_gives_the_terminal_back_and_keeps_the_earlier_spec(write):
    earlier = write("tuned.yaml", SPEC.read_text())
    impatient = (
        "import signal; from bayesdsl.cli import main, common; common._PATIENCE_SECONDS = -1\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from bayesdsl.tuning.weights import WeightFit\n"
        "WeightFit.admit = lambda *_: signal.raise_signal(signal.SIGINT); main()"
    )
    screen, terminal = pty.openpty()
    command = [sys.executable, "-c", impatient, "tune", SPEC, PENGUINS, "-o", earlier]
    result = subprocess.run(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=False)
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert result.returncode == 128 + signal.SIGINT
    assert b"Tuning" in shown
    assert b"Traceback" not in shown
    hide_cursor, show_cursor = b"\x1b[?25l", b"\x1b[?25h"
    assert shown.rindex(show_cursor) > shown.rindex(hide_cursor)
    assert [path.name for path in Path().iterdir()] == ["tuned.yaml"]
    assert Path(earlier).read_text() == SPEC.read_text()
