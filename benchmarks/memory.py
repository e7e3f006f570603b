"""Peak memory and time of the commands as a job grows: python benchmarks/memory.py [parquet|csv|wide].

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
# What grows, and its two sizes.
WIDE = {
    "gaussians": (500, 2000),
    "classes": (250, 1000),
    "levels": (250_000, 10**6),
    "words": (250_000, 10**6),
}


def write(path, growing, size):
    import polars as pl
    from workloads import documents, spec_of, table

    size = int(size)
    frame = {
        "rows": lambda: table(1_000_000, 2),
        "gaussians": lambda: table(20_000, 5, numbers=size, levels=(), flags=0),
        "classes": lambda: table(50_000, size),
        "levels": lambda: table(2 * size, 5, numbers=0, levels=(size,), flags=0),
        "words": lambda: documents(size // 5, size),
    }[growing]()
    Path(path).with_name("spec.yaml").write_text(json.dumps(spec_of(frame)))
    repeated = pl.concat([frame.lazy()] * (size // len(frame) if growing == "rows" else 1))
    (repeated.sink_parquet if path.endswith("parquet") else repeated.sink_csv)(path)


def measured(arguments, folder):
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-m", "bayesdsl", *arguments], cwd=folder, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"bayesdsl {' '.join(arguments)} failed")
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), time.perf_counter() - start


def at_size(kind, growing, size, commands):
    with tempfile.TemporaryDirectory() as folder:
        data = f"{folder}/data.{kind}"
        # A child's peak includes its parent's at the fork, so the table is made in another process.
        subprocess.run([sys.executable, __file__, "write", data, growing, str(size)], check=True)
        return [measured([word.format(data=data) for word in COMMANDS[name]], folder) for name in commands]


def compare(kind, growing, sizes, commands):
    results = [at_size(kind, growing, size, commands) for size in sizes]
    for name, small, large in zip(commands, *results, strict=True):
        cells = [f"{peak:.0f} MB, {seconds:.1f} s" for peak, seconds in (small, large)]
        job = f"{kind}, {sizes[0]:,} to {sizes[1]:,} {growing}"
        print(f"| {job} | {name} | {' | '.join(cells)} | {large[0] / small[0] - 1:+.0%} |", flush=True)


def main(parts):
    print("| Job | Command | Smaller | Larger | Memory |\n|---|---|---|---|---|")
    for kind in ("parquet", "csv"):
        if kind in parts:
            compare(kind, "rows", (2_000_000, 20_000_000), list(COMMANDS))
    for growing, sizes in WIDE.items() if "wide" in parts else ():
        compare("parquet", growing, sizes, ["fit", "predict"])


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        write(*sys.argv[2:])
    else:
        main(sys.argv[1:] or ["parquet", "csv", "wide"])
