"""Time the whole command `bayesdsl check specs/churn.yaml`: python benchmarks/check.py."""

import subprocess
import sys
import time
from pathlib import Path

ROOT, TURNS = Path(__file__).parent.parent, 7


def time_check():
    """Return the seconds that the command took, and the number of laws that held."""
    command = [sys.executable, "-m", "bayesdsl", "check", "specs/churn.yaml"]
    start = time.perf_counter()
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, sum(line.startswith("  ok ") for line in printed.stdout.splitlines())


if __name__ == "__main__":
    seconds, laws = min(time_check() for _ in range(TURNS))
    print(f"{laws} laws in {seconds:.2f} s")
