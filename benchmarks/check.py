"""Time `bayesdsl check` beside the first release, taken from git: python benchmarks/check.py."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

FIRST_RELEASE, TURNS = "da6732d", 7
ROOT = Path(__file__).parent.parent


def checked(folder):
    """The seconds of the whole command, and the laws that held."""
    command = [sys.executable, "-m", "bayesdsl", "check", ROOT / "specs/churn.yaml"]
    # Both sides keep their compiled modules, as an installed package does.
    settings = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    printed = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - start
    return seconds, {line.split()[1] for line in printed.stdout.splitlines() if line.startswith("  ok ")}


if __name__ == "__main__":
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True, check=True)
    with tempfile.TemporaryDirectory() as first, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(first, filter="data")
        assert checked(ROOT)[1] >= checked(first)[1] > set()
        turns = np.array([[checked(folder)[0] for folder in (ROOT, first)] for _ in range(TURNS)])
    ours, theirs = turns.min(axis=0)
    print(f"best: {ours:.2f} s against {theirs:.2f} s, {theirs / ours:.2f} times as fast")
    print(f"the middle turn: {np.median(turns[:, 1] / turns[:, 0]):.2f} times as fast")
