"""Results as text for a terminal, or as JSON or CSV."""

from __future__ import annotations

import io
import json
import math
import shutil
import sys
import tempfile
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any

from rich.text import Text

from bayesdsl.cli.terminal import MOST_CLASSES, count_of, put, table_of, text_of
from bayesdsl.errors import counted, printable
from bayesdsl.inspection.parameters import percent, shortened

if TYPE_CHECKING:
    import polars as pl

    from bayesdsl.inspection.diagnosis import Finding
    from bayesdsl.inspection.explanation import Verdict
    from bayesdsl.inspection.scorecard import Scale
    from bayesdsl.testing.checking import Outcome

_BAR = 16
# Features past this many are listed without their classes.
_DETAILED_FEATURES = 200
_HELD_BYTES = 1 << 20
_STATUS = {
    "passed": ("ok  ", "green"),
    "failed": ("FAIL", "bold red"),
    "unproved": ("OPEN", "bold yellow"),
    "skipped": ("skip", "yellow"),
}
_UNPROVED_ADVICE = "Narrow it with 'given', loosen its bound, or accept it with 'search_is_enough: true'."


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
    from bayesdsl.io.writing import write_csv

    with csv_stream() as stream:
        write_csv(frames, stream)


def model(headline: str, view: Mapping[str, Any]) -> None:
    classes = sorted(view["classes"], key=lambda c: -c["count"])[:MOST_CLASSES]
    shown = [c for c in view["classes"] if c in classes]
    put(
        text_of(f"{headline} (compact)" if view["compact"] else headline, "bold"),
        *filter(None, [view["description"].strip()]),
        *(
            [f"It abstains below a probability of {view['abstain_below']:g}."]
            if view["abstain_below"]
            else []
        ),
        "",
    )
    put(
        table_of(
            ["class", "rows", "prior"],
            [(c["class"], count_of(c["count"]), f"{c['prior']:.3f}") for c in shown],
            "lr",
        )
    )
    if hidden := len(view["classes"]) - len(shown):
        put(
            text_of(
                f"... and {counted(hidden, 'smaller class', 'smaller classes')}; --json has them all", "dim"
            )
        )
    detailed, others = view["features"][:_DETAILED_FEATURES], view["features"][_DETAILED_FEATURES:]
    for feature in detailed:
        marks = [
            ("", c["class"], text_of(mark))
            for c in shown
            if (mark := feature["by_class"].get(str(c["class"])))
        ]
        put("", _title(feature), *([table_of(["", "", ""], marks, "l")] if marks else []))
    if others:
        note = f"... and {counted(len(others), 'weaker feature')}; --json describes them by class"
        put("", text_of(note, "dim"), *map(_title, others))


def _title(feature: Mapping[str, Any]) -> Text:
    weight = "" if feature["weight"] == 1 else f"weight {feature['weight']:g}"
    notes = ", ".join(filter(None, [feature["distribution"], feature["size"], weight]))
    name = text_of(shortened(feature["feature"]), "bold")
    return Text.assemble(name, f"  importance {percent(feature['share'])}  ", (notes, "dim"))


def scorecard(card: pl.DataFrame, label: str, scale: Scale) -> None:
    put(
        text_of(
            f"Scorecard for {label}: start from {scale.base_points:g}, and add a line of each feature", "bold"
        ),
        f"The odds of {label} are {scale.base_odds:g} to 1 at {scale.base_points:g}, "
        f"and double with every {scale.points_to_double:g} points.",
    )
    for own in card[1:].partition_by("feature", maintain_order=True):
        title = text_of(shortened(own["feature"][0]), "bold")
        title.append(f"  information value {own['information_value'].sum():.3f}", "dim")
        rows = [
            (
                level,
                count_of(count),
                f"{found / count:.1%}" if count else "-",
                f"{woe:+z.3f}",
                f"{points:+z.1f}",
            )
            for level, count, found, woe, points in own["level", "count", "in_class", "woe", "points"].rows()
        ]
        put("", title, table_of(["level", "rows", label, "woe", "points"], rows, "lr"))


def verdicts(found: Sequence[Verdict], top: int) -> None:
    for at, verdict in enumerate(found):
        if at:
            put("")
        put(text_of(verdict.title, "bold"))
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
        header = ["evidence", "log-odds", f"for {verdict.runner_up}", f"for {verdict.favoured}"]
        put("", table_of(header, rows, "lrrl"), "", text_of(verdict.conclusion, "dim"))


def findings(found: Sequence[Finding]) -> None:
    for at, finding in enumerate(found):
        if at:
            put("")
        put(
            Text.assemble((f"{finding.kind.replace('_', ' ')}: ", "bold"), text_of(finding.message)),
            f"  {finding.advice}",
        )
    if not found:
        put("Nothing found: no dependent features, badly fitting gaussians, overconfidence or leaks.")


def outcomes(path: str, results: Sequence[Outcome]) -> None:
    put(text_of(path, "bold"))
    shown = None
    for outcome in results:
        first, *rest = outcome.detail.split("\n") if outcome.status != "passed" else [""]
        reason = f" (skipped: {first})" if outcome.status == "skipped" else ""
        put(
            Text.assemble(
                "  ", _STATUS[outcome.status], "  ", text_of(f"{outcome.name}: {outcome.claim}{reason}")
            )
        )
        if outcome.kind == "expectation" and outcome.status == "passed":
            verdict = "proved for every row with" if outcome.proved else f"{outcome.detail}; its domain is"
            if outcome.domain == shown:
                _indented([f"{verdict} the same values as above"])
            else:
                _indented([verdict, *(f"  {name}: {values}" for name, values in outcome.domain.items())])
            shown = outcome.domain
        elif outcome.status == "unproved":
            shown = None
            _indented([f"unproved: nothing broke it, but it was {first}.", _UNPROVED_ADVICE])
        elif outcome.status == "failed" and outcome.kind == "expectation":
            shown = None
            _indented([first, *rest])
        elif outcome.status == "failed":
            print("\n".join(f"        {printable(line)}".rstrip() for line in (first, *rest)))


def _indented(lines: Iterable[str]) -> None:
    """Print lines under an outcome, wrapped to the width of the terminal."""
    width = max(40, shutil.get_terminal_size().columns)
    for line in map(printable, lines):
        indent = " " * (8 + len(line) - len(line.lstrip()))
        print(textwrap.fill(line.strip(), width, initial_indent=indent, subsequent_indent=indent))
