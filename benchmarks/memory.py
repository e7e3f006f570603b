"""Peak memory and time of the commands on 2M and 20M rows: python benchmarks/memory.py [parquet|csv].

It needs about 8 GB of temporary disk, and Linux or macOS.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = {
    "fit": ["fit", "spec.yaml", "{data}", "-o", "model.bayes"],
    "predict": ["predict", "model.bayes", "{data}", "-o", "scored.parquet"],
    "evaluate, 10 folds": ["evaluate", "spec.yaml", "{data}", "--folds", "10"],
}


def write(path, millions):
    import polars as pl
    from workloads import spec_of, table

    frame = table(1_000_000, 2)
    Path(path).with_name("spec.yaml").write_text(json.dumps(spec_of(frame)))
    repeated = pl.concat([frame.lazy()] * int(millions))
    (repeated.sink_parquet if path.endswith("parquet") else repeated.sink_csv)(path)


def measured(arguments, folder):
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-m", "bayesdsl", *arguments], cwd=folder, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"bayesdsl {' '.join(arguments)} failed")
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), time.perf_counter() - start


def main(formats):
    print("| Format | Command | 2M rows | 20M rows | Memory growth |\n|---|---|---|---|---|")
    for kind in formats:
        with tempfile.TemporaryDirectory() as folder:
            # A child's peak includes its parent's at the fork, so the tables are made in another process.
            for millions in ("2", "20"):
                subprocess.run(
                    [sys.executable, __file__, "write", f"{folder}/{millions}.{kind}", millions], check=True
                )
            for name, command in COMMANDS.items():
                small, large = (
                    measured([p.format(data=f"{m}.{kind}") for p in command], folder) for m in (2, 20)
                )
                cells = [f"{peak:.0f} MB, {seconds:.1f} s" for peak, seconds in (small, large)]
                print(
                    f"| {kind} | {name} | {' | '.join(cells)} | {large[0] / small[0] - 1:+.0%} |", flush=True
                )


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        write(*sys.argv[2:])
    else:
        main(sys.argv[1:] or ["parquet", "csv"])
