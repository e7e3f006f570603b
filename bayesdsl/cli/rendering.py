"""Results as text for a terminal. Every string passes through `printable`, and none is read as markup."""

from __future__ import annotations

import io
import json
import math
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from bayesdsl.errors import counted, printable
from bayesdsl.insight.sizes import shortened

if TYPE_CHECKING:
    import polars as pl

    from bayesdsl.diagnosis.finding import Finding
    from bayesdsl.evaluation.metrics import Evaluation
    from bayesdsl.insight.verdict import Verdict
    from bayesdsl.testing.checking import Outcome
    from bayesdsl.tuning.tune import Tuning

_MOST_CLASSES, _MATRIX_CLASSES, _BAR = 20, 10, 16
# Features past this many are listed without their classes.
_DETAILED_FEATURES = 200
_HELD_BYTES = 1 << 20
_STATUS = {"passed": ("ok  ", "green"), "failed": ("FAIL", "bold red"), "skipped": ("skip", "yellow")}


def _text(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text(printable(str(value)), style)


def _cell(value: object) -> Text:
    """Plain text is cut short, since laying out a long cell is slow."""
    return value if isinstance(value, Text) else _text(shortened(str(value)))


def _print(*parts: RenderableType) -> None:
    console = Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    with console.capture() as captured:
        for part in parts:
            console.print(_text(part) if isinstance(part, str) else part)
    print("\n".join(line.rstrip(" ") for line in captured.get().split("\n")), end="")


def _table(header: Sequence[object], rows: Iterable[Sequence[object]], sides: str) -> Table:
    """`sides` has an l or an r for each column; the last one repeats."""
    table = Table(box=None, pad_edge=False, show_header=any(header), header_style="dim")
    for at, name in enumerate(header):
        right = sides[min(at, len(sides) - 1)] == "r"
        table.add_column(_cell(name), justify="right" if right else "left", overflow="fold", no_wrap=right)
    for row in rows:
        table.add_row(*map(_cell, row))
    return table


def _count(number: float) -> str:
    return f"{number:,.0f}" if float(number).is_integer() else f"{number:,.1f}"


def as_json(value: object) -> None:
    """Strict JSON, which has no infinity: an impossible score is null."""

    def finite(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: finite(item) for key, item in part.items()}
        if isinstance(part, list | tuple):
            return [finite(item) for item in part]
        return None if isinstance(part, float) and not math.isfinite(part) else part

    # Any other mapping is lazy, and is filled only while it is written.
    encoder = json.JSONEncoder(
        indent=2, ensure_ascii=sys.stdout.isatty(), default=lambda lazy: finite(dict(lazy))
    )
    sys.stdout.writelines(encoder.iterencode(finite(value)))
    print()


def as_json_rows(frames: Iterable[pl.DataFrame]) -> None:
    """One JSON array of the frames' rows, with a line for each."""
    before = "["
    for frame in frames:
        if rows := frame.write_ndjson().split("\n")[:-1]:
            if sys.stdout.isatty():
                rows = [json.dumps(json.loads(row)) for row in rows]
            print(before, ",\n".join(rows), sep="\n", end="")
            before = ","
    print("[]" if before == "[" else "\n]")


@contextmanager
def csv_stream() -> Iterator[IO[bytes]]:
    """Standard output for CSV: unchanged into a file or a pipe, and with control codes spelled out on
    a terminal.
    """
    if not sys.stdout.isatty():
        yield sys.stdout.buffer
        return
    # It waits on disk until the block ends, because a progress bar may be drawing on the same terminal.
    with tempfile.SpooledTemporaryFile(_HELD_BYTES) as held:
        yield held
        held.seek(0)
        with io.TextIOWrapper(held, encoding="utf-8", newline="\n") as lines:
            for line in lines:
                print(printable(line.removesuffix("\n")))


def as_csv(frames: Iterable[pl.DataFrame]) -> None:
    from bayesdsl.tables.writing import write_csv

    with csv_stream() as stream:
        write_csv(frames, stream)


def model(headline: str, view: Mapping[str, Any]) -> None:
    classes = sorted(view["classes"], key=lambda c: -c["count"])[:_MOST_CLASSES]
    shown = [c for c in view["classes"] if c in classes]
    _print(
        _text(f"{headline} (compact)" if view["compact"] else headline, "bold"),
        *filter(None, [view["description"].strip()]),
        "",
    )
    _print(
        _table(
            ["class", "rows", "prior"],
            [(c["class"], _count(c["count"]), f"{c['prior']:.3f}") for c in shown],
            "lr",
        )
    )
    if hidden := len(view["classes"]) - len(shown):
        _print(
            _text(
                f"... and {counted(hidden, 'smaller class', 'smaller classes')}; --json has them all", "dim"
            )
        )
    detailed, others = view["features"][:_DETAILED_FEATURES], view["features"][_DETAILED_FEATURES:]
    for feature in detailed:
        marks = [
            ("", c["class"], _text(mark)) for c in shown if (mark := feature["by_class"].get(str(c["class"])))
        ]
        _print("", _title(feature), *([_table(["", "", ""], marks, "l")] if marks else []))
    if others:
        note = f"... and {counted(len(others), 'weaker feature')}; --json describes them by class"
        _print("", _text(note, "dim"), *map(_title, others))


def _title(feature: Mapping[str, Any]) -> Text:
    weight = "" if feature["weight"] == 1 else f"weight {feature['weight']:g}"
    notes = ", ".join(filter(None, [feature["distribution"], feature["size"], weight]))
    name = _text(shortened(feature["feature"]), "bold")
    return Text.assemble(name, f"  {feature['importance']:.3f} bits  ", (notes, "dim"))


def evaluation(result: Evaluation) -> None:
    notes = {name: f"± {spread:.4f} across folds" for name, spread in result.spread.items()}
    notes["baseline"] = "always guessing the commonest class"
    notes["roc_auc"] = "" if result.roc_auc_exact else "from a histogram of the scores"
    measures = [
        (name, f"{value:.4f}", _text(notes.get(name, ""), "dim")) for name, value in result.measures().items()
    ]
    _print(
        _text(f"{counted(result.rows, 'row')}, {result.method}", "bold"),
        "",
        _table(["", "", ""], measures, "lrl"),
        "",
    )
    per_class = (
        result.per_class
        if len(result.per_class) <= _MOST_CLASSES
        else result.per_class.sort("f1", "class").head(_MOST_CLASSES)
    )
    rows = [(label, _count(n), *(f"{x:.3f}" for x in rates)) for label, n, *rates, _ in per_class.iter_rows()]
    _print(_table(["class", "rows", "precision", "recall", "f1"], rows, "lr"))
    if len(per_class) < len(result.per_class):
        _print(
            _text(
                f"These are the {len(per_class)} weakest of "
                f"{len(result.per_class):,} classes; --json has them all.",
                "dim",
            )
        )
    cells = {(actual, predicted): n for actual, predicted, n in result.confusion.iter_rows()}
    if len(labels := result.per_class["class"].to_list()) <= _MATRIX_CLASSES:
        columns = list(dict.fromkeys([*labels, *(predicted for _, predicted in cells)]))
        matrix = [
            (actual, *(_count(cells.get((actual, column), 0)) for column in columns)) for actual in labels
        ]
        _print("", _table(["actual \\ predicted", *columns], matrix, "lr"))
    else:
        worst = sorted((pair for pair in cells if pair[0] != pair[1]), key=lambda pair: -cells[pair])[
            :_MATRIX_CLASSES
        ]
        _print(
            "",
            _table(
                ["most confused: actual", "predicted", "rows"], [(*p, _count(cells[p])) for p in worst], "llr"
            ),
        )


def tuning(result: Tuning) -> None:
    before, after = result.before.measures(), result.after.measures()
    names = [
        name for name in ("accuracy", "log_loss", "calibration_error", "expected_cost") if name in before
    ]
    _print(_text(f"Measured on {result.before.method}", "bold"), "")
    _print(_table(["", "before", "after"], [(n, f"{before[n]:.4f}", f"{after[n]:.4f}") for n in names], "lr"))
    if result.kept_because:
        _print("", f"The spec is kept as it was, because {result.kept_because}.")
    elif not result.improved:
        _print("", "The spec is cut down to the terms allowed. That does not make it better.")


def verdicts(found: Sequence[Verdict], top: int) -> None:
    for at, verdict in enumerate(found):
        if at:
            _print("")
        _print(_text(verdict.title, "bold"))
        if not (pieces := verdict.strongest(top)):
            continue
        longest = max([abs(amount) for _, amount in pieces if math.isfinite(amount)] + [1e-9])
        rows = []
        for words, amount in pieces:
            bar = "█" * round(_BAR * min(1, abs(amount) / longest))
            if amount and not bar:
                bar = "▏"
            sides = ("", Text(bar, "green")) if amount > 0 else (Text(bar, "red"), "")
            rows.append((words, f"{amount:+.2f}" if amount else "0", *sides))
        header = ["evidence", "log-odds", f"for {verdict.runner_up}", f"for {verdict.prediction}"]
        _print("", _table(header, rows, "lrrl"), "", _text(verdict.conclusion, "dim"))


def findings(found: Sequence[Finding]) -> None:
    for at, finding in enumerate(found):
        if at:
            _print("")
        _print(
            Text.assemble((f"{finding.kind.replace('_', ' ')}: ", "bold"), _text(finding.message)),
            f"  {finding.advice}",
        )
    if not found:
        _print("Nothing found: no dependent features, badly fitting gaussians, overconfidence or leaks.")


def outcomes(path: str, results: Sequence[Outcome]) -> None:
    _print(_text(path, "bold"))
    shown = None
    for outcome in results:
        first, *rest = outcome.detail.split("\n") if outcome.status != "passed" else [""]
        reason = f" (skipped: {first})" if outcome.status == "skipped" else ""
        _print(
            Text.assemble(
                "  ", _STATUS[outcome.status], "  ", _text(f"{outcome.name}: {outcome.claim}{reason}")
            )
        )
        if outcome.kind == "expectation" and outcome.status == "passed":
            domain = [f"          {name}: {values}" for name, values in outcome.domain.items()]
            verdict = "proved for every row with" if outcome.proved else f"{outcome.detail}; its domain is"
            lines = (
                [f"        {verdict}", *domain]
                if outcome.domain != shown
                else [f"        {verdict} the same values as above"]
            )
            print("\n".join(map(printable, lines)))
            shown = outcome.domain
        if outcome.status == "failed":
            shown = None
            print("\n".join(f"        {printable(line)}".rstrip() for line in (first, *rest)))
