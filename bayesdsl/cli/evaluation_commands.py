"""The commands that measure and test a model: evaluate, compare, diagnose, report and check.

A command's docstring is its `--help`.
"""

import math
import shlex
from typing import Annotated, Any

import typer

import bayesdsl
from bayesdsl.cli.common import (
    FAILED_VERDICT,
    AsJson,
    DataPaths,
    GroupBy,
    OrderBy,
    Seed,
    SpecOrModel,
    TableFlags,
    print_message,
    show_progress,
)
from bayesdsl.cli.points import (
    BaseOdds,
    BasePoints,
    PointsClass,
    PointsToDouble,
    WholePoints,
    print_score_bands,
    read_points,
)
from bayesdsl.errors import SpecError, counted, printable

Test = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Train on DATA and measure on this file, or table of its database."),
]
TestSize = Annotated[float | None, typer.Option(metavar="N", help="Hold out this share, or this many rows.")]
Folds = Annotated[int | None, typer.Option(min=2, metavar="K", help="How many folds. The default is 5.")]
By = Annotated[str | None, typer.Option(metavar="COLUMN", help="Also measure each value of this column.")]
Rank = Annotated[
    str | None,
    typer.Option(metavar="CLASS", help="The class of lift and group rates. Default: the rarer of two."),
]


def evaluate(
    spec: SpecOrModel,
    data: DataPaths,
    tables: TableFlags,
    test: Test = None,
    test_size: TestSize = None,
    folds: Folds = None,
    seed: Seed = 0,
    group_by: GroupBy = None,
    order_by: OrderBy = None,
    by: By = None,
    rank: Rank = None,
    points: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Give the bad rate by score band; this class is good.")
    ] = None,
    base_points: BasePoints = None,
    base_odds: BaseOdds = None,
    points_to_double: PointsToDouble = None,
    least: Annotated[
        list[str] | None, typer.Option("--min", metavar="MEASURE=N", help="Exit 3 below this.")
    ] = None,
    most: Annotated[
        list[str] | None, typer.Option("--max", metavar="MEASURE=N", help="Exit 3 above this.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure a spec or a stored model on rows it was not trained on.

    \b
    Example:
      bayesdsl evaluate churn.yaml customers.csv --folds 10
      bayesdsl evaluate churn.bayes december.csv --min accuracy=0.9 --max log_loss=0.3
      bayesdsl evaluate churn.yaml customers.csv --order-by month --by plan --min recall:yes=0.6
      bayesdsl evaluate loans.bayes june.csv --by sex --rank repaid --min selection_ratio=0.8
    """
    from bayesdsl.cli import measures, rendering

    scale = read_points(points, base_points, base_odds, points_to_double)
    lower, upper = _parse_bounds(least, "--min"), _parse_bounds(most, "--max")
    split = _parse_split(test, test_size, folds, tables, data)
    with show_progress():
        result = bayesdsl.evaluate(
            spec,
            tables.make_table(data),
            seed=seed,
            group_by=group_by,
            order_by=order_by,
            by=by,
            rank=rank,
            **split,
        )
    bands = None if scale is None else result.score_bands(scale)
    if as_json:
        rendering.print_json(result.to_dict() | ({} if bands is None else {"score_bands": bands.to_dicts()}))
    else:
        measures.print_evaluation(result, rank is not None)
        if scale is not None and bands is not None:
            print_score_bands(bands, scale)
    if failures := result.failures(min=lower, max=upper):
        print_message("\n".join(f"failed: {failure}" for failure in failures))
        raise typer.Exit(FAILED_VERDICT)


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="A spec or a stored model, such as the old one.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The one to hold against it.")],
    data: DataPaths,
    tables: TableFlags,
    test: Test = None,
    test_size: TestSize = None,
    folds: Folds = None,
    seed: Seed = 0,
    group_by: GroupBy = None,
    order_by: OrderBy = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write the rows whose label changes.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy a column into them. May be repeated.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Tell whether one spec or model is really better than another, and whose label changes.

    \b
    Example:
      bayesdsl compare old.bayes new.bayes december.csv --keep customer_id -o changed.csv
    """
    from bayesdsl.cli import measures, rendering
    from bayesdsl.cli.outputs import TABLES, refuse_destroying
    from bayesdsl.io.writing import write_table

    if output is not None:
        refuse_destroying(output, [a, b, *data, *filter(None, [test])], suffixes=TABLES)
    elif keep:
        raise typer.BadParameter("say where to write the changed rows, with -o FILE", param_hint="--keep")
    split = _parse_split(test, test_size, folds, tables, data)
    split |= {"group_by": group_by, "order_by": order_by}
    with show_progress():
        result = bayesdsl.compare(a, b, tables.make_table(data), seed=seed, keep=keep or (), **split)
    if as_json:
        rendering.print_json(result.to_dict())
    else:
        measures.print_comparison(result, a, b)
    if output is not None:
        write_table([result.changed_rows], output)
        cut = (
            f"the first {len(result.changed_rows):,} of " if len(result.changed_rows) < result.changed else ""
        )
        print_message(f"wrote {output}: {cut}{counted(result.changed, 'row')}")


def diagnose(
    spec: SpecOrModel, data: DataPaths, tables: TableFlags, seed: Seed = 0, as_json: AsJson = False
) -> None:
    """Find what is naive about a model on this data, and what would help.

    \b
    Example:
      bayesdsl diagnose churn.yaml customers.csv
    """
    from bayesdsl.cli import rendering

    with show_progress():
        findings = bayesdsl.diagnose(spec, tables.make_table(data), seed=seed)
    if as_json:
        rendering.print_json([vars(finding) for finding in findings])
    else:
        rendering.print_findings(findings)


def report(
    spec: SpecOrModel,
    data: DataPaths,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="Where to write the page.")],
    tables: TableFlags,
    test: Test = None,
    test_size: TestSize = None,
    folds: Folds = None,
    seed: Seed = 0,
    group_by: GroupBy = None,
    order_by: OrderBy = None,
    by: By = None,
    rank: Rank = None,
    points: PointsClass = None,
    base_points: BasePoints = None,
    base_odds: BaseOdds = None,
    points_to_double: PointsToDouble = None,
    whole_points: WholePoints = False,
    by_term: Annotated[
        bool, typer.Option("--by-term", help="Draw each feature's distribution, not each column's effect.")
    ] = False,
    quote_rows: Annotated[
        bool, typer.Option("--quote-rows", help="Show rare levels, and the rows of the worst mistakes.")
    ] = False,
) -> None:
    """Write one self-contained HTML page about a model and its data.

    \b
    Example:
      bayesdsl report churn.yaml customers.csv -o report.html
    """
    from bayesdsl.cli.outputs import PAGES, refuse_destroying

    refuse_destroying(output, [spec, *data, *filter(None, [test])], suffixes=PAGES)
    split = _parse_split(test, test_size, folds, tables, data)
    scale = read_points(points, base_points, base_odds, points_to_double, whole=whole_points)
    with show_progress():
        files = tables.make_table(data)
        split |= {"group_by": group_by, "order_by": order_by}
        page = bayesdsl.report(
            spec,
            files,
            seed=seed,
            by=by,
            rank=rank,
            points=scale,
            by_term=by_term,
            quote_rows=quote_rows,
            **split,
        )
        page.save(output)
    print_message(f"wrote {output}")


def check(
    specs: Annotated[list[str], typer.Argument(metavar="SPEC...", help="YAML specs.")],
    tables: TableFlags,
    data: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also test on this table and its model.")
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Test expectations on this model.")
    ] = None,
    laws_only: Annotated[bool, typer.Option("--laws-only", help="Skip the expectations.")] = False,
    expectations_only: Annotated[bool, typer.Option("--expectations-only", help="Skip the laws.")] = False,
    require_proof: Annotated[
        bool, typer.Option("--require-proof", help="Fail a searched claim despite search_is_enough.")
    ] = False,
    examples: Annotated[int, typer.Option(min=1, metavar="N", help="Tables to try for each law.")] = 20,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Property-test the laws of Naive Bayes on specs, and prove or break your own expectations.

    \b
    Example:
      bayesdsl check churn.yaml --data customers.csv
    """
    from bayesdsl.cli import rendering

    if data is not None and model is not None:
        raise typer.BadParameter("choose one of them", param_hint="--data, --model")
    options = _format_flags(
        {"data": data, "model": model, **tables.given, "examples": examples, "seed": seed}
    )
    modes = {"laws_only": laws_only, "expectations_only": expectations_only, "require_proof": require_proof}
    flags = [*options, *(f"--{name.replace('_', '-')}" for name, chosen in modes.items() if chosen)]
    table, results = None if data is None else tables.make_table([data]), []
    for path, spec in [(path, bayesdsl.load_spec(path)) for path in specs]:
        with show_progress():
            outcomes = bayesdsl.check(
                spec,
                data=table,
                model=model,
                laws_only=laws_only,
                examples=examples,
                seed=seed,
                expectations_only=expectations_only,
                require_proof=require_proof,
            )
        passed = all(outcome.status in ("passed", "skipped") for outcome in outcomes)
        command = shlex.join(["bayesdsl", "check", path, *flags])
        results.append(
            {
                "spec": path,
                "passed": passed,
                "reproduce": command,
                "outcomes": [outcome.to_dict() for outcome in outcomes],
            }
        )
        if not as_json:
            rendering.print_outcomes(path, outcomes)
            print(end="" if passed else f"Reproduce with: {printable(command)}\n", flush=True)
    passed = all(result["passed"] for result in results)
    if as_json:
        rendering.print_json({"passed": passed, "specs": results})
    if not passed:
        raise typer.Exit(FAILED_VERDICT)
    print_message(
        "Nothing failed. A pass that is not marked as proved is a search that found no counterexample."
    )


def _parse_split(
    test: str | None, test_size: float | None, folds: int | None, tables: TableFlags, data: list[str]
) -> dict[str, Any]:
    """Return the keyword arguments that say how to hold out rows. At most one way may be given."""
    if sum(way is not None for way in (test, test_size, folds)) > 1:
        raise typer.BadParameter("choose one of them", param_hint="--test, --test-size, --folds")
    return {
        "test": None if test is None else tables.make_test_table(test, data),
        "test_size": test_size,
        "folds": folds,
    }


def _parse_bounds(texts: list[str] | None, flag: str) -> dict[str, float]:
    """Parse the MEASURE=NUMBER values of `--min` or `--max`, whichever `flag` is, into a bound by measure."""
    from bayesdsl.evaluation.metrics import check_bound, parse_metric_name

    bounds: dict[str, float] = {}
    for text in texts or ():
        # The number follows the last "=", since a class may have a name such as ">=50K".
        name, _, number = text.rpartition("=") if "=" in text else (text, "", "")
        try:
            parse_metric_name(name := name.strip())
            check_bound(name, bound := float(number), is_maximum=flag == "--max")
        except SpecError as error:
            raise typer.BadParameter(str(error), param_hint=flag) from None
        except ValueError:
            bound = math.nan
        if math.isnan(bound):
            raise typer.BadParameter(
                "write MEASURE=NUMBER, as in accuracy=0.9 or recall:yes=0.8", param_hint=flag
            )
        # Of two bounds on one measure, the stricter holds.
        bounds[name] = (max if flag == "--min" else min)(bound, bounds.get(name, bound))
    return bounds


def _format_flags(options: dict[str, Any]) -> list[str]:
    """Turn options back into the words of a command line, leaving out those that are None."""
    words = []
    for name, value in options.items():
        values = value if isinstance(value, list) else [value]
        words += [
            word for item in values if item is not None for word in (f"--{name.replace('_', '-')}", str(item))
        ]
    return words
