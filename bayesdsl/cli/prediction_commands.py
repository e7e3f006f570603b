"""The commands that put a stored model to work: predict, explain, export and drift.

A command's docstring is its `--help`.
"""

import pkgutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import bayesdsl
from bayesdsl._utils.atomic import write_atomically
from bayesdsl.cli.common import (
    FAILED_VERDICT,
    AsJson,
    ClusterAddress,
    DataPaths,
    ModelPath,
    Prefix,
    TableFlags,
    print_message,
    show_progress,
)
from bayesdsl.cli.passwords import reveal_password
from bayesdsl.cli.points import BaseOdds, BasePoints, PointsClass, PointsToDouble, WholePoints, read_points
from bayesdsl.errors import DataError, counted, printable

if TYPE_CHECKING:
    from bayesdsl.inspection.drift.result import Drift

# `drift` lists at most this many of the features that did not drift.
_MOST_STEADY = 30

ReasonsFor = Annotated[
    str | None, typer.Option(metavar="CLASS", help="Give the evidence for this class, even where it loses.")
]
ByTerm = Annotated[
    bool, typer.Option("--by-term", help="Give the evidence of each feature, not each column.")
]
NoEscapeFormulas = Annotated[
    bool,
    typer.Option("--no-escape-formulas", help="In CSV, put no ' before text that a spreadsheet would run."),
]


def _list_dialects() -> str:
    """Return the names of the SQL dialects as a phrase, such as "duckdb, postgres or sqlite".

    Each dialect has a module of its name. Importing them would make `--help` wait for Polars and NumPy, so
    the modules are only listed.
    """
    folder = Path(bayesdsl.__file__).parent / "export" / "dialects"
    *others, last = (module.name for module in pkgutil.iter_modules([str(folder)]) if module.name != "base")
    return f"{', '.join(others)} or {last}"


def predict(
    model: ModelPath,
    data: DataPaths,
    tables: TableFlags,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .csv, .parquet, .ndjson or .xlsx file. A database with --into, a folder with --cluster.",
        ),
    ] = None,
    into: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Write this table of the database OUT.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy a column. May be repeated.")
    ] = None,
    reasons: Annotated[int, typer.Option(min=0, metavar="K", help="Add each row's top K reasons.")] = 0,
    reasons_for: ReasonsFor = None,
    by_term: ByTerm = False,
    rank: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Put the rows likeliest to be this class first.")
    ] = None,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="With --rank, keep so many rows.")
    ] = None,
    points: PointsClass = None,
    base_points: BasePoints = None,
    base_odds: BaseOdds = None,
    points_to_double: PointsToDouble = None,
    whole_points: WholePoints = False,
    prefix: Prefix = "",
    no_escape_formulas: NoEscapeFormulas = False,
    cluster: ClusterAddress = None,
) -> None:
    """Predict each row's class and probabilities, by default as CSV on stdout.

    \b
    Example:
      bayesdsl predict churn.bayes new.csv --keep customer_id -o scored.csv
      bayesdsl predict churn.bayes new.csv --rank yes --top 100 --keep customer_id --reasons 3
      bayesdsl predict loans.bayes new.csv --points repaid --whole-points
      bayesdsl predict churn.bayes shop.db --table customers --keep customer_id -o shop.db --into scores
    """
    from bayesdsl.cli.outputs import TABLES, open_csv_stdout, refuse_destroying

    scale = read_points(points, base_points, base_odds, points_to_double, whole=whole_points)
    output = None if output == "-" else output
    if output is None and cluster is not None:
        raise typer.BadParameter("with --cluster, name a folder for the results", param_hint="-o OUT")
    if output is None and into is not None:
        raise typer.BadParameter("with --into, name the database", param_hint="-o OUT")
    if output is not None and cluster is None and into is None:
        refuse_destroying(output, [model, *data], suffixes=TABLES)
    with open_csv_stdout() as stdout, show_progress():
        bayesdsl.load_model(model).write_predictions(
            tables.make_table(data),
            stdout if output is None else reveal_password(output) if into is not None else output,
            into=into,
            keep=keep or (),
            prefix=prefix,
            reasons=reasons,
            reasons_for=reasons_for,
            by="term" if by_term else "column",
            points=scale,
            rank=rank,
            top=top,
            escape_formulas=not no_escape_formulas,
            cluster=cluster,
        )
    if output is not None:
        print_message(f"wrote {output}" if into is None else f"wrote the table {into} of {output}")
    if into is not None and not keep:
        print_message("a table's rows have no order; add --keep COLUMN to tell which is which")
    elif rank is not None and not keep:
        print_message("the rows are no longer in their order; add --keep COLUMN to tell which is which")


def explain(
    model: ModelPath,
    data: DataPaths,
    tables: TableFlags,
    row: Annotated[
        list[int] | None,
        typer.Option(min=0, metavar="N", help="A row, counting from 0. May be repeated. Default: 0."),
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many pieces of evidence to draw.")] = 20,
    reasons_for: ReasonsFor = None,
    by_term: ByTerm = False,
    to: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Instead, find the smallest change to this class.")
    ] = None,
    change: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="With --to, a column that may change. Default: the changeable ones."
        ),
    ] = None,
    max_changes: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="With --to, change at most so many. Default: 3.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Draw each column's evidence for a row's predicted class against the runner-up.

    With --to, say what would have to change for the model to predict another class.

    \b
    Example:
      bayesdsl explain churn.bayes new.csv --row 3
      bayesdsl explain churn.bayes new.csv --row 3 --to no --change plan --change autopay
    """
    from bayesdsl.cli import rendering
    from bayesdsl.cli.counterfactuals import print_counterfactuals
    from bayesdsl.inspection.explanation import explain_rows

    if to is None and (change or max_changes):
        raise typer.BadParameter("with --change or --max-changes, name the class", param_hint="--to CLASS")
    if to is not None and (reasons_for is not None or by_term):
        raise typer.BadParameter("it gives changes, so omit --reasons-for and --by-term", param_hint="--to")
    fitted = bayesdsl.load_model(model)._fitted
    if to is not None:
        table = tables.make_table(data)
        print_counterfactuals(
            fitted, table, row or [0], to, change or None, max_changes or 3, as_json=as_json
        )
        return
    explanations = explain_rows(
        fitted, tables.make_table(data), row or [0], reasons_for, "term" if by_term else "column"
    )
    if as_json:
        rendering.print_json([explanation.to_dict() for explanation in explanations])
    else:
        rendering.print_explanations(explanations, top)


def export(
    model: ModelPath,
    dialect: Annotated[str, typer.Option(metavar="NAME", help=f"{_list_dialects()}.")],
    table: Annotated[str, typer.Option(metavar="NAME", help="The table or view to score.")],
    schema: Annotated[str | None, typer.Option(metavar="NAME", help="The schema of all the tables.")] = None,
    points: PointsClass = None,
    base_points: BasePoints = None,
    base_odds: BaseOdds = None,
    points_to_double: PointsToDouble = None,
    whole_points: WholePoints = False,
    prefix: Prefix = "",
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Default: stdout.")
    ] = None,
) -> None:
    """Print the model as one SQL query.

    The query reads any related tables under their names in the spec, and aggregates them itself.

    \b
    Example:
      bayesdsl export churn.bayes --dialect postgres --table customers
    """
    from bayesdsl.cli.outputs import QUERIES, refuse_destroying
    from bayesdsl.export.dialects import DIALECTS

    if (dialect := dialect.lower().replace("postgresql", "postgres")) not in DIALECTS:
        raise typer.BadParameter(f"choose {_list_dialects()}", param_hint="--dialect")
    scale = read_points(points, base_points, base_odds, points_to_double, whole=whole_points)
    sql = bayesdsl.load_model(model).to_sql(dialect, table, schema=schema, prefix=prefix, points=scale)
    if output is None:
        print("\n".join(map(printable, sql.split("\n"))) if sys.stdout.isatty() else sql)
        return
    refuse_destroying(output, [model], suffixes=QUERIES)
    with write_atomically(output, DataError) as scratch:
        scratch.write_text(sql + "\n", encoding="utf-8")
    print_message(f"wrote {output}")


def drift(
    model: ModelPath,
    data: DataPaths,
    tables: TableFlags,
    baseline: Annotated[
        str | None, typer.Option(metavar="FILE", help="Earlier rows to measure PSI against, the score's too.")
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Also write an HTML page.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Tell whether new rows still look like the training rows. Exit 3 if they do not.

    \b
    Example:
      bayesdsl drift churn.bayes december.csv -o drift.html
      bayesdsl drift churn.bayes december.csv --baseline customers.csv
    """
    from bayesdsl.cli import rendering
    from bayesdsl.cli.outputs import PAGES, refuse_destroying

    if output is not None:
        refuse_destroying(output, [model, *data, *filter(None, [baseline])], suffixes=PAGES)
    with show_progress():
        earlier = None if baseline is None else tables.make_test_table(baseline, data)
        result = bayesdsl.load_model(model).drift(tables.make_table(data), baseline=earlier)
    if output is not None:
        result.save(output)
    if as_json:
        rendering.print_json(result.to_dict())
    else:
        _print_drift(result)
        _print_psi(result)
    if output is not None:
        print_message(f"wrote {output}")
    if result.drifted:
        raise typer.Exit(FAILED_VERDICT)


def _print_drift(result: "Drift") -> None:
    """Print the summary, the drifted features with the first of the others, and the class shares."""
    from bayesdsl.cli.terminal import MOST_CLASSES, make_table, make_text, print_lines

    print_lines(make_text(f"{counted(result.rows, 'row')}. {result.summary}", "bold"), "")
    shown = result.features.head(int(result.features["drifted"].sum()) + _MOST_STEADY)
    rows = [
        (
            make_text("DRIFT", "bold red") if drifted else "ok",
            name,
            f"{size:.1f}" if size else "",
            make_text(message),
        )
        for name, drifted, size, message, _ in shown.rows()
    ]
    print_lines(make_table(["", "feature", "size", ""], rows, "llrl"))
    if hidden := len(result.features) - len(shown):
        print_lines(make_text(f"... and {hidden:,} more without drift; --json has them all", "dim"))
    if len(shares := result.class_shares.drop_nulls()):
        if len(shares) > MOST_CLASSES:
            shares = shares.sort("estimated", descending=True, maintain_order=True).head(MOST_CLASSES)
        lines = [
            (label, f"{before:.1%}", f"{after:.1%}", f"{low:.1%} to {high:.1%}")
            for label, before, after, low, high in shares.rows()
        ]
        print_lines("", make_table(["class", "in training", "estimated now", "95% interval"], lines, "lr"))
    print_lines("", make_text(result.class_shares_note))


def _print_psi(result: "Drift") -> None:
    """Print the population stability index of the columns that moved most, and that of the score."""
    from bayesdsl.cli.terminal import make_table, make_text, print_lines
    from bayesdsl.inspection.drift.result import describe_psi

    if len(measured := result.psi.drop_nulls()):
        rows = [
            (column, f"{psi:.3f}", f"{by_chance:.3f}", str(bins))
            for column, psi, by_chance, bins in measured.head(_MOST_STEADY).rows()
        ]
        print_lines("", make_table(["column", "PSI", "by chance", "bins"], rows, "lr"))
        if hidden := len(measured) - len(rows):
            print_lines(make_text(f"... and {hidden:,} more with less; --json has them all", "dim"))
    print_lines("", *map(make_text, describe_psi(result)))
