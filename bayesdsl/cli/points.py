"""The flags that set the scale of a scorecard, which several commands share."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import bayesdsl

if TYPE_CHECKING:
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
