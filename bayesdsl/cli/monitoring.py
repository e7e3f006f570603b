"""The command that watches a deployed model's data."""

from typing import TYPE_CHECKING, Annotated

import typer

import bayesdsl
from bayesdsl.cli.running import FAILED_VERDICT, AsJson, DataPaths, ModelPath, Settings, progress_bar, tell

if TYPE_CHECKING:
    from bayesdsl.drift.result import Drift

_MOST_STEADY = 30


def drift(
    model: ModelPath,
    data: DataPaths,
    settings: Settings,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Also write an HTML page.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Tell whether new rows still look like the training rows. Exit 3 if they do not.

    \b
    Example:
      bayesdsl drift churn.bayes december.csv -o drift.html
    """
    from bayesdsl.cli import rendering
    from bayesdsl.cli.outputs import PAGES, refuse_destroying

    if output is not None:
        refuse_destroying(output, [model, *data], own=PAGES)
    with progress_bar():
        result = bayesdsl.load_model(model).drift(bayesdsl.Files(*data, **settings))
    if output is not None:
        result.save(output)
    if as_json:
        rendering.as_json(result.to_dict())
    else:
        _show(result)
    if output is not None:
        tell(f"wrote {output}")
    if result.drifted:
        raise typer.Exit(FAILED_VERDICT)


def _show(result: "Drift") -> None:
    from bayesdsl.cli.layout import MOST_CLASSES, put, table_of, text_of
    from bayesdsl.errors import counted

    put(text_of(f"{counted(result.rows, 'row')}. {result.summary}", "bold"), "")
    shown = result.features.head(int(result.features["drifted"].sum()) + _MOST_STEADY)
    rows = [
        (
            text_of("DRIFT", "bold red") if drifted else "ok",
            name,
            f"{size:.1f}" if size else "",
            text_of(words),
        )
        for name, drifted, size, words in shown.rows()
    ]
    put(table_of(["", "feature", "size", ""], rows, "llrl"))
    if hidden := len(result.features) - len(shown):
        put(text_of(f"... and {hidden:,} more without drift; --json has them all", "dim"))
    if len(shares := result.class_shares.drop_nulls()):
        if len(shares) > MOST_CLASSES:
            shares = shares.sort("estimated", descending=True, maintain_order=True).head(MOST_CLASSES)
        lines = [(label, f"{before:.1%}", f"{after:.1%}") for label, before, after in shares.rows()]
        put("", table_of(["class", "in training", "estimated now"], lines, "lr"))
