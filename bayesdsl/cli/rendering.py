"""Print results as JSON or CSV, and print models, explanations, findings and checks as text.

Evaluations and comparisons are printed by `measures`, and the effects of columns by `effects`.
"""

from __future__ import annotations

import json
import math
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.text import Text

from bayesdsl.cli.terminal import MOST_CLASSES, format_count, make_table, make_text, print_lines
from bayesdsl.errors import counted, printable
from bayesdsl.inspection.formatting import format_probability, shorten

if TYPE_CHECKING:
    import polars as pl

    from bayesdsl.inspection.diagnosis import Finding
    from bayesdsl.inspection.explanation import RowExplanation
    from bayesdsl.model.scorecard import Points
    from bayesdsl.testing.checking import Outcome

# The longest bar of evidence has this many characters.
_BAR_WIDTH = 16
# Longer headings over the bars would squeeze the evidence, so then only the title names the classes.
_HEADING_WIDTH = 20
# A longer phrase of evidence is wrapped, so that with its log-odds and two bars it fits in 100 columns.
_EVIDENCE_WIDTH = 54
# Features past this many are listed without their classes.
_DETAILED_FEATURES = 200
# This much of a fingerprint tells files apart at a glance.
_FINGERPRINT_DIGITS = 12
# The mark and style of each status of a check.
_STATUS_MARKS = {
    "passed": ("ok  ", "green"),
    "failed": ("FAIL", "bold red"),
    "unproved": ("OPEN", "bold yellow"),
    "skipped": ("skip", "yellow"),
}
_UNPROVED_ADVICE = "Narrow it with 'given', loosen its bound, or accept it with 'search_is_enough: true'."


def print_json(value: object) -> None:
    """Print a value as strict JSON, in which an infinite number or NaN becomes null."""

    def replace_non_finite(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: replace_non_finite(item) for key, item in part.items()}
        if isinstance(part, list | tuple):
            return [replace_non_finite(item) for item in part]
        return None if isinstance(part, float) and not math.isfinite(part) else part

    # Any other mapping is lazy, and is filled only while it is written.
    encoder = json.JSONEncoder(
        indent=2, ensure_ascii=sys.stdout.isatty(), default=lambda lazy: replace_non_finite(dict(lazy))
    )
    sys.stdout.writelines(encoder.iterencode(replace_non_finite(value)))
    print()


def print_json_rows(frames: Iterable[pl.DataFrame]) -> None:
    """Print the rows of all the frames as one JSON array, with a line for each row."""
    separator = "["
    for frame in frames:
        if rows := frame.write_ndjson().split("\n")[:-1]:
            if sys.stdout.isatty():
                # Python escapes everything but ASCII, so that no value can control the terminal.
                rows = [json.dumps(json.loads(row)) for row in rows]
            print(separator, ",\n".join(rows), sep="\n", end="")
            separator = ","
    print("[]" if separator == "[" else "\n]")


def print_csv(frames: Iterable[pl.DataFrame]) -> None:
    """Print the rows of all the frames as one CSV table."""
    from bayesdsl.cli.outputs import open_csv_stdout
    from bayesdsl.io.writing import write_csv

    with open_csv_stdout() as stream:
        write_csv(frames, stream)


def choose_classes(counts: Sequence[float]) -> list[int]:
    """Return the indices of the classes that there is room to print, which are the largest, in order."""
    return sorted(sorted(range(len(counts)), key=lambda index: -counts[index])[:MOST_CLASSES])


def print_classes(headline: str, overview: Mapping[str, Any]) -> list[str]:
    """Print the top of `show`, given the result of `describe_classes`, and return the classes listed."""
    print_lines(make_text(f"{headline} (compact)" if overview["compact"] else headline, "bold"))
    if description := overview["description"].strip():
        print_lines(description)
    if overview["abstain_below"]:
        print_lines(f"It abstains below a probability of {overview['abstain_below']:g}.")

    classes = overview["classes"]
    shown = [classes[index] for index in choose_classes([entry["count"] for entry in classes])]
    rows = [(entry["class"], format_count(entry["count"]), f"{entry['prior']:.3f}") for entry in shown]
    print_lines("", make_table(["class", "rows", "prior"], rows, "lr"))
    if hidden := len(classes) - len(shown):
        note = f"... and {counted(hidden, 'smaller class', 'smaller classes')}; --json has them all"
        print_lines(make_text(note, "dim"))
    return [str(entry["class"]) for entry in shown]


def print_features(overview: Mapping[str, Any], classes: Sequence[str]) -> None:
    """Print the features of the `overview` that `build_overview` returns, described for these classes."""
    print_lines(
        "",
        make_text("×2: the value was twice as common in the class as outside it. These are counts,", "dim"),
        make_text("before smoothing and weights. Without --by-term, ratios are the model's own.", "dim"),
    )
    detailed, others = overview["features"][:_DETAILED_FEATURES], overview["features"][_DETAILED_FEATURES:]
    for feature in detailed:
        descriptions = [
            ("", label, make_text(description))
            for label in classes
            if (description := feature["by_class"].get(label))
        ]
        print_lines(
            "",
            _format_feature_title(feature),
            *([make_table(["", "", ""], descriptions, "l")] if descriptions else []),
        )
    if others:
        note = f"... and {counted(len(others), 'weaker feature')}; --json describes them by class"
        print_lines("", make_text(note, "dim"), *map(_format_feature_title, others))


def _format_feature_title(feature: Mapping[str, Any]) -> Text:
    weight = "" if feature["weight"] == 1 else f"weight {feature['weight']:g}"
    notes = ", ".join(filter(None, [feature["distribution"], feature["size"], weight]))
    name = make_text(shorten(feature["feature"]), "bold")
    return Text.assemble(name, f"  importance {format_probability(feature['share'])}  ", (notes, "dim"))


def print_batches(batches: pl.DataFrame) -> None:
    """Print the tables that a model has counted, the earliest first."""
    rows = [
        (name or "(a frame)", f"{rows:,}", f"{weight:.6g}", (fingerprint or "")[:_FINGERPRINT_DIGITS])
        for name, rows, weight, fingerprint in batches.rows()
    ]
    print_lines(make_table(["batch", "rows", "weight", "fingerprint"], rows, "lrrl"))


def print_scorecard(card: pl.DataFrame, scale: Points) -> None:
    """Print a scorecard, with a table for each feature."""
    label = str(scale.cls)
    print_lines(
        make_text(
            f"Scorecard for {label}: start from {scale.base_points:.15g}, and add a line of each feature",
            "bold",
        ),
        f"The odds of {label} are {scale.base_odds:g} to 1 at {scale.base_points:.15g}, "
        f"and double with every {scale.points_to_double:g} points.",
    )
    for lines in card[1:].partition_by("feature", maintain_order=True):
        title = make_text(shorten(lines["feature"][0]), "bold")
        title.append(f"  information value {lines['information_value'].sum():.3f}", "dim")
        rows = [
            (
                level,
                format_count(count),
                f"{in_class / count:.1%}" if count else "-",
                f"{woe:+z.3f}",
                f"{points:+d}" if scale.whole else f"{points:+z.1f}",
            )
            for level, count, in_class, woe, points in lines[
                "level", "count", "in_class", "woe", "points"
            ].rows()
        ]
        print_lines("", title, make_table(["level", "rows", label, "woe", "points"], rows, "lr"))


def print_explanations(explanations: Sequence[RowExplanation], top: int) -> None:
    """Print each row's `top` strongest pieces of evidence, with a bar towards the class that each favours."""
    for index, explanation in enumerate(explanations):
        if index:
            print_lines("")
        print_lines(make_text(explanation.title, "bold"))
        if not (pieces := explanation.list_strongest(top)):
            continue
        longest = max([abs(log_odds) for _, log_odds in pieces if math.isfinite(log_odds)] + [1e-9])
        rows = []
        for words, log_odds in pieces:
            bar = "█" * round(_BAR_WIDTH * min(1, abs(log_odds) / longest))
            if log_odds and not bar:
                bar = "▏"
            sides = ("", Text(bar, "green")) if log_odds > 0 else (Text(bar, "red"), "")
            rows.append((words, f"{log_odds:+.2f}" if log_odds else "0", *sides))
        headings = [f"for {explanation.runner_up}", f"for {explanation.favoured}"]
        if max(map(len, headings)) > _HEADING_WIDTH:
            headings = ["against", "for"]
        table = make_table(["evidence", "log-odds", *headings], rows, "lrrl")
        table.columns[0].max_width, table.columns[-1].no_wrap = _EVIDENCE_WIDTH, True
        print_lines("", table, "", make_text(explanation.conclusion, "dim"))


def print_findings(findings: Sequence[Finding]) -> None:
    """Print each finding of `diagnose` with its advice."""
    for index, finding in enumerate(findings):
        if index:
            print_lines("")
        print_lines(
            Text.assemble((f"{finding.kind.replace('_', ' ')}: ", "bold"), make_text(finding.message)),
            f"  {finding.advice}",
        )
    if not findings:
        print_lines("Nothing found: no dependent features, badly fitting gaussians, overconfidence or leaks.")


def print_outcomes(path: str, results: Sequence[Outcome]) -> None:
    """Print the outcome of each law and expectation that `check` tested for the spec at `path`."""
    print_lines(make_text(path, "bold"))
    # Expectations often cover the same values, which are then listed only once.
    last_domain = None
    for outcome in results:
        first, *rest = outcome.detail.split("\n") if outcome.status != "passed" else [""]
        reason = f" (skipped: {first})" if outcome.status == "skipped" else ""
        title = make_text(f"{outcome.name}: {outcome.claim}{reason}")
        print_lines(Text.assemble("  ", _STATUS_MARKS[outcome.status], "  ", title))
        if outcome.kind == "expectation" and outcome.status == "passed":
            verdict = "proved for every row with" if outcome.proved else f"{outcome.detail}; its domain is"
            if outcome.domain == last_domain:
                _print_indented([f"{verdict} the same values as above"])
            else:
                columns = [f"  {name}: {values}" for name, values in outcome.domain.items()]
                _print_indented([verdict, *columns])
            last_domain = outcome.domain
        elif outcome.status == "unproved":
            last_domain = None
            _print_indented([f"unproved: nothing broke it, but it was {first}.", _UNPROVED_ADVICE])
        elif outcome.status == "failed" and outcome.kind == "expectation":
            last_domain = None
            _print_indented([first, *rest])
        elif outcome.status == "failed":
            print("\n".join(f"        {printable(line)}".rstrip() for line in (first, *rest)))


def _print_indented(lines: Iterable[str]) -> None:
    """Print lines under an outcome, wrapped to the width of the terminal."""
    width = max(40, shutil.get_terminal_size().columns)
    for line in map(printable, lines):
        indent = " " * (8 + len(line) - len(line.lstrip()))
        print(textwrap.fill(line.strip(), width, initial_indent=indent, subsequent_indent=indent))
