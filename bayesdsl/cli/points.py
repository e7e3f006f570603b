"""The flags that set the scale of a scorecard, which several commands share, and the score bands."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import bayesdsl
from bayesdsl.errors import quoted

if TYPE_CHECKING:
    import polars as pl

    from bayesdsl.model.scorecard import Points

PointsClass = Annotated[
    str | None, typer.Option(metavar="CLASS", help="Give a scorecard's points, which favour this class.")
]
BasePoints = Annotated[
    float | None, typer.Option(metavar="N", help="The score at the base odds. Default: 600.")
]
BaseOdds = Annotated[
    float | None, typer.Option(metavar="N", help="The class's odds there, N to 1. Default: 50.")
]
PointsToDouble = Annotated[
    float | None, typer.Option(metavar="N", help="Points that double the odds. Default: 20.")
]
WholePoints = Annotated[
    bool, typer.Option("--whole-points", help="Round each line of the card. The score is then their sum.")
]


def read_points(
    label: str | None,
    base_points: float | None,
    base_odds: float | None,
    points_to_double: float | None,
    *,
    whole: bool = False,
    flag: str = "--points",
) -> "Points | None":
    """Return the points that the flags ask for, or None if `flag` did not name a class."""
    scale = {"base_points": base_points, "base_odds": base_odds, "points_to_double": points_to_double}
    given: dict[str, Any] = {name: value for name, value in scale.items() if value is not None}
    if label is not None:
        return bayesdsl.Points(label, whole=whole, **given)
    if given or whole:
        stray = "--" + next(iter(given), "whole_points").replace("_", "-")
        raise typer.BadParameter(f"it sets the scale of a scorecard; add {flag} CLASS", param_hint=stray)
    return None


def print_score_bands(bands: "pl.DataFrame", points: "Points") -> None:
    """Print the bad rate in each band of the score, given the frame of `Evaluation.score_bands`."""
    from bayesdsl.cli.terminal import format_count, make_table, make_text, print_lines

    good = quoted(points.cls)
    if bands.is_empty():
        print_lines("", make_text(f"There are no score bands: no fold has rows in {good} and outside it."))
        return
    rows = [
        (f"{low:z.1f} to {high:z.1f}", format_count(round(count)), *(f"{share:.1%}" for share in shares))
        for low, high, count, *shares in bands.rows()
    ]
    print_lines(
        "",
        make_text(f"Bad rate by score band, where a row is bad unless it is {good}"),
        make_table(["points", "rows", "bad rate", "expected", "bad so far"], rows, "lr"),
    )
