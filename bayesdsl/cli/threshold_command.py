"""The `threshold` command, and how its result is printed. A command's docstring is its `--help`."""

import shlex
import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

import bayesdsl
from bayesdsl.cli.common import (
    FAILED_VERDICT,
    AsJson,
    DataPaths,
    ModelPath,
    TableFlags,
    print_message,
    show_progress,
)
from bayesdsl.errors import counted, quoted

if TYPE_CHECKING:
    from bayesdsl.evaluation.thresholds import Threshold

_LINE_WIDTH = 79


def threshold(
    model: ModelPath,
    data: DataPaths,
    tables: TableFlags,
    accuracy: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The goal for the rows that are answered.")
    ] = None,
    precision: Annotated[
        list[str] | None, typer.Option(metavar="CLASS=SHARE", help="The goal for the rows given one class.")
    ] = None,
    confidence: Annotated[float, typer.Option(metavar="SHARE", help="How sure the guarantee is.")] = 0.95,
    write: Annotated[
        str | None, typer.Option(metavar="SPEC", help="Put the threshold into the model's YAML spec.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Choose a threshold that meets a goal on new rows. Exit 3 if the rows cannot support the goal.

    DATA must be labelled rows that the model was neither trained nor tuned on.

    \b
    Example:
      bayesdsl threshold router.bayes june.csv --accuracy 0.95 --write router.yaml
      bayesdsl threshold churn.bayes june.csv --precision yes=0.8
    """
    from bayesdsl.cli import rendering

    if (accuracy is not None) + len(precision or ()) != 1:
        raise typer.BadParameter("give exactly one goal", param_hint="--accuracy, --precision")
    goal = _parse_precision(precision[0]) if precision else None
    with show_progress():
        result = bayesdsl.threshold(
            model, tables.make_table(data), accuracy=accuracy, precision=goal, confidence=confidence
        )
    if as_json:
        rendering.print_json(result.to_dict())
    elif result.threshold is not None:
        _print_threshold(result)
    if result.threshold is None:
        print_message(_wrap(_describe_shortfall(result) + (f" {write} is unchanged." if write else "")))
        raise typer.Exit(FAILED_VERDICT)
    if write is not None:
        result.write(write)
        command = shlex.join(["bayesdsl", "fit", write, "--update", model])
        print_message(f"wrote {write}; to give it to the model, run:\n  {command}")


def _parse_precision(text: str) -> dict[str, float]:
    """Parse CLASS=SHARE. The share follows the last "=", since a class may have a name such as ">=50K"."""
    label, _, share = text.rpartition("=")
    try:
        if label.strip():
            return {label.strip(): float(share)}
    except ValueError:
        pass
    raise typer.BadParameter("write CLASS=SHARE, as in yes=0.9", param_hint="--precision")


def _print_threshold(result: "Threshold") -> None:
    """Print the threshold, what it guarantees, and how to make `predict` apply it."""
    from bayesdsl.cli.terminal import make_table, make_text, print_lines
    from bayesdsl.evaluation.thresholds import explain_missing_settings
    from bayesdsl.spec.writing import format_inline

    scored = "the chosen class" if result.label is None else quoted(result.label)
    rows = [
        ("threshold", format_inline(result.threshold), f"on the probability of {scored}"),
        ("coverage", f"{result.coverage:.1%}", f"of {counted(result.rows, 'row')} reach it"),
        (result.measure, f"{result.observed:.1%}", "on those rows"),
    ]
    promise = (
        f"With {_format_share(result.confidence)} confidence, {_describe_goal(result)} holds on new rows "
        "like these. That assumes that the model learned from none of these rows."
    )
    table = make_table(["", "", ""], [(*row[:2], make_text(row[2], "dim")) for row in rows], "lrl")
    print_lines(table, "", *_wrap(promise).split("\n"))
    if result.settings is None:
        print_lines(*_wrap(f"Note that {explain_missing_settings(result)}.").split("\n"))
        return
    print_lines("In the spec, that is:")
    print_lines(*(f"  {key}: {format_inline(value)}" for key, value in result.settings.items()))
    if "costs" in result.settings:
        print_lines("These costs only place the cut, so the profit that they give is not money.")
    elif result.label is not None:
        print_lines("Other classes then get no prediction below that probability either.")
    elif result._spec.costs is not None:
        print_lines("Abstaining can drop the answers that pay; `bayesdsl evaluate` shows the profit.")


def _describe_shortfall(result: "Threshold") -> str:
    """Say that the rows do not support the goal, and whether more rows would."""
    verdict = (
        f"failed: {counted(result.rows, 'row')} cannot support {_describe_goal(result)} with "
        f"{_format_share(result.confidence)} confidence."
    )
    if result.more_rows is None:
        return (
            f"{verdict} Nor could a thousand times as many, if they do no better than these. "
            "Lower the goal, or improve the model."
        )
    return f"{verdict} It needs about {counted(result.more_rows, 'more row')}, if they do as well as these."


def _describe_goal(result: "Threshold") -> str:
    of_class = "" if result.label is None else f" for {quoted(result.label)}"
    return f"{_format_share(result.goal)} {result.measure}{of_class}"


def _format_share(share: float) -> str:
    return f"{100 * share:.10g}%"


def _wrap(text: str) -> str:
    return textwrap.fill(text, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
