"""The commands that make, change and show models: fit, forget, merge and show.

A command's docstring is its `--help`.
"""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Annotated

import typer

import bayesdsl
from bayesdsl._utils.atomic import lock_file
from bayesdsl.cli.common import AsJson, ClusterAddress, ModelPath, TableFlags, print_message, show_progress
from bayesdsl.cli.points import BaseOdds, BasePoints, PointsToDouble, WholePoints, read_points
from bayesdsl.errors import ModelFileError

if TYPE_CHECKING:
    from bayesdsl.model.fitted import FittedModel

Compact = Annotated[bool, typer.Option("--compact", help="Drop pruned words. The model cannot then grow.")]
Again = Annotated[bool, typer.Option("--again", help="Count rows twice that were already counted.")]
# The defaults of `show --top`.
_VALUES_IN_OVERVIEW, _WORDS_OF_A_COLUMN = 5, 20


def fit(
    paths: Annotated[
        list[str], typer.Argument(metavar="SPEC DATA...", help="A spec, then files or globs; - is stdin.")
    ],
    tables: TableFlags,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="MODEL", help="Where to store the model.")
    ] = None,
    update: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="Add the rows to this model, or give it the spec, or both. It changes in place without -o.",
        ),
    ] = None,
    decay: Annotated[
        float | None,
        typer.Option(metavar="FACTOR", help="With --update, first multiply earlier counts by this, up to 1."),
    ] = None,
    again: Again = False,
    compact: Compact = False,
    cluster: ClusterAddress = None,
) -> None:
    """Train a model and store it.

    \b
    Example:
      bayesdsl fit churn.yaml customers.csv -o churn.bayes
      bayesdsl fit churn.yaml 'parts/*.parquet' --cluster local -o churn.bayes
      bayesdsl fit december.csv --update churn.bayes --decay 0.9
      bayesdsl fit new_costs.yaml --update churn.bayes
    """
    from bayesdsl.cli.outputs import MODELS, refuse_destroying
    from bayesdsl.inspection.overview import describe_model

    has_spec = update is None or paths[0].lower().endswith((".yaml", ".yml"))
    if not (data := paths[has_spec:]) and update is None:
        raise typer.BadParameter("give a spec and at least one data file", param_hint="SPEC DATA...")
    if (destination := output or update) is None:
        raise typer.BadParameter("say where to store the model", param_hint="-o MODEL")
    if again and update is None:
        raise typer.BadParameter("only an update can count a file again; add --update", param_hint="--again")
    if decay is not None and not (update and data):
        raise typer.BadParameter(
            "earlier rows fade when new ones are added; give DATA and --update", param_hint="--decay"
        )
    refuse_destroying(destination, paths, suffixes=MODELS)
    files = tables.make_table(data) if data else None
    with _lock_model(destination), show_progress():
        if files is None:
            model = bayesdsl.load_model(update or destination).with_spec(paths[0])
        elif update is None:
            model = bayesdsl.compile(paths[0]).fit(files, cluster=cluster)
        else:
            model = bayesdsl.load_model(update).update(
                files,
                decay=1.0 if decay is None else decay,
                spec=paths[0] if has_spec else None,
                cluster=cluster,
                again=again,
            )
        model.save(destination, compact=compact)
    print_message(f"wrote {destination}: {describe_model(model._fitted)}")


def forget(
    model: ModelPath,
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help="The rows, with their labels.")],
    tables: TableFlags,
    weight: Annotated[
        float | None,
        typer.Option(metavar="NUMBER", help="What the rows now weigh in a faded model: see show --batches."),
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="MODEL", help="Store it here, and not in place.")
    ] = None,
) -> None:
    """Take rows out of a model, as if it had never counted them.

    \b
    Example:
      bayesdsl forget spam.bayes mislabelled.csv
      bayesdsl forget churn.bayes erased.csv --weight 0.729
    """
    from bayesdsl.cli.outputs import MODELS, refuse_destroying
    from bayesdsl.columns.cell_formats import find_quantities
    from bayesdsl.inspection.overview import describe_model

    destination = output or model
    refuse_destroying(destination, data, suffixes=MODELS)
    files = tables.make_table(data)
    with _lock_model(destination), show_progress():
        changed = bayesdsl.load_model(model).forget(files, weight)
        changed.save(destination)
    print_message(f"wrote {destination}: {describe_model(changed._fitted)}")
    if find_quantities(changed._fitted.summary.formats):
        print_message("the stored range of a column of numbers may still reach a forgotten value")


def merge(
    models: Annotated[list[str], typer.Argument(metavar="MODEL MODEL...", help="Models of different rows.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="MODEL", help="Where to store the model.")],
    again: Again = False,
    compact: Compact = False,
) -> None:
    """Merge models into the one that all their rows would give.

    \b
    Example:
      bayesdsl merge north.bayes south.bayes -o all.bayes
    """
    from bayesdsl.cli.outputs import MODELS, refuse_destroying
    from bayesdsl.inspection.overview import describe_model
    from bayesdsl.io.sources import drop_repeated_files, expand_paths

    if len(paths := expand_paths(models) if again else drop_repeated_files(expand_paths(models))) < 2:
        raise typer.BadParameter(
            "give at least two different models, or pass --again to count one twice",
            param_hint="MODEL MODEL...",
        )
    refuse_destroying(output, paths, suffixes=MODELS)
    with _lock_model(output):
        merged = bayesdsl.Model.merge(*map(bayesdsl.load_model, paths), again=again)
        merged.save(output, compact=compact)
    print_message(f"wrote {output}: {describe_model(merged._fitted)}")


def show(
    model: ModelPath,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Print all of this column's effects. Give it twice for a pair."),
    ] = None,
    by_term: Annotated[bool, typer.Option("--by-term", help="List the features, not the columns.")] = False,
    feature: Annotated[
        str | None, typer.Option(metavar="NAME", help="Print this feature's parameters as CSV.")
    ] = None,
    spec: Annotated[bool, typer.Option("--spec", help="Print the model's spec.")] = False,
    batches: Annotated[
        bool, typer.Option("--batches", help="List the tables that were counted, and what each now weighs.")
    ] = False,
    top: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Values for each class. Default: 5, or 20 words with --column."
        ),
    ] = None,
    scorecard: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Print a scorecard whose points favour this class.")
    ] = None,
    base_points: BasePoints = None,
    base_odds: BaseOdds = None,
    points_to_double: PointsToDouble = None,
    whole_points: WholePoints = False,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write the scorecard as a table.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what a model does with each column, the most important first.

    \b
    Example:
      bayesdsl show churn.bayes
      bayesdsl show churn.bayes --column monthly_fee
      bayesdsl show loans.bayes --scorecard repaid -o scorecard.xlsx
    """
    from bayesdsl.cli import rendering
    from bayesdsl.cli.outputs import TABLES, refuse_destroying
    from bayesdsl.inspection.parameters import stream_parameters
    from bayesdsl.io.writing import write_table
    from bayesdsl.model.scorecard import build_scorecard

    if scorecard is None and output is not None:
        raise typer.BadParameter(
            "only a scorecard is written to a file; add --scorecard CLASS", param_hint="-o"
        )
    scale = read_points(
        scorecard, base_points, base_odds, points_to_double, whole=whole_points, flag="--scorecard"
    )
    views = {
        "--scorecard": scorecard is not None,
        "--feature": feature is not None,
        "--spec": spec,
        "--batches": batches,
        "--column": column,
        "--by-term": by_term,
    }
    if len(chosen := [flag for flag, is_given in views.items() if is_given]) > 1:
        raise typer.BadParameter("choose one of them", param_hint=", ".join(chosen))
    loaded = bayesdsl.load_model(model)
    if scale is not None:
        card = build_scorecard(loaded._fitted, scale).to_frame()
        if output is not None:
            refuse_destroying(output, [model], suffixes=TABLES)
            write_table([card], output, escape_formulas=True)
            print_message(f"wrote {output}")
        if as_json:
            rendering.print_json_rows([card])
        elif output is None:
            rendering.print_scorecard(card, scale)
    elif spec:
        print(loaded.spec.to_yaml(), end="")
    elif batches and as_json:
        rendering.print_json_rows([loaded.batches])
    elif batches:
        rendering.print_batches(loaded.batches)
    elif feature is not None and as_json:
        rendering.print_json_rows(stream_parameters(loaded._fitted, feature))
    elif feature is not None:
        rendering.print_csv(stream_parameters(loaded._fitted, feature))
    elif column:
        _show_effects(loaded._fitted, column, top or _WORDS_OF_A_COLUMN, as_json=as_json)
    else:
        _show_overview(loaded._fitted, top or _VALUES_IN_OVERVIEW, by_term=by_term, as_json=as_json)


def _show_effects(fitted: "FittedModel", columns: list[str], top: int, *, as_json: bool) -> None:
    """Print the effects of one column or of a pair."""
    from bayesdsl.cli import rendering
    from bayesdsl.cli.effects import print_effects
    from bayesdsl.inspection.column_overview import tabulate_column

    effects = tabulate_column(fitted, columns, top)
    if as_json:
        rendering.print_json_rows([effects])
        return
    classes = rendering.choose_classes(fitted.class_weight.tolist())
    print_effects(fitted, columns, effects, classes)
    if len(classes) < len(fitted.classes):
        print_message(f"these are the {len(classes)} largest classes; --json has them all")


def _show_overview(fitted: "FittedModel", top: int, *, by_term: bool, as_json: bool) -> None:
    """Print the classes, and then the columns or the features. JSON has the features in either case."""
    from bayesdsl.cli import rendering
    from bayesdsl.cli.effects import print_columns
    from bayesdsl.inspection.column_overview import describe_columns
    from bayesdsl.inspection.overview import build_overview, describe_classes, describe_model

    overview = build_overview(fitted, top) if by_term or as_json else describe_classes(fitted)
    if not by_term:
        overview |= describe_columns(fitted, top)
    if as_json:
        rendering.print_json(overview)
        return
    classes = rendering.print_classes(describe_model(fitted), overview)
    (rendering.print_features if by_term else print_columns)(overview, classes)


def _lock_model(model: str) -> AbstractContextManager[None]:
    """Return a lock on a model's file, for which other runs wait.

    Without it, the later of two simultaneous updates would store a model that lacks the other's rows.
    """
    return lock_file(
        model, ModelFileError, lambda: print_message(f"waiting for another run to finish with {model}")
    )
