"""The commands that write and check specs: init, validate, tune and schema.

A command's docstring is its `--help`.
"""

import json
from pathlib import Path
from typing import Annotated

import typer

import bayesdsl
from bayesdsl._utils.atomic import would_replace, write_atomically
from bayesdsl.cli.common import (
    FAILED_VERDICT,
    AsJson,
    DataPaths,
    GroupBy,
    OrderBy,
    Seed,
    SpecPath,
    TableFlags,
    print_message,
    show_progress,
)
from bayesdsl.errors import SpecError, counted, printable


def init(
    data: DataPaths,
    target: Annotated[str, typer.Option("--target", "-t", metavar="COLUMN", help="The column to predict.")],
    tables: TableFlags,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="SPEC", help="Default: stdout.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite an existing spec.")] = False,
    no_header: Annotated[
        bool, typer.Option("--no-header", help="Name the columns column_1, column_2, ...")
    ] = False,
    key: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[TABLE=]COLUMN",
            help="The column that joins related tables, or TABLE=MAIN_COLUMN:ITS_COLUMN. May be repeated.",
        ),
    ] = None,
    time: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[TABLE=]COLUMN",
            help="When a related row became known, or TABLE=none if it always was. May be repeated.",
        ),
    ] = None,
    as_of: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A row sees only related rows from before this.")
    ] = None,
) -> None:
    """Write a first spec for a table, with a reason for each choice.

    \b
    Example:
      bayesdsl init customers.csv --target churned -o churn.yaml
    """
    from bayesdsl.cli.outputs import SPECS, refuse_destroying
    from bayesdsl.tuning.inference.infer_spec import open_for_inference
    from bayesdsl.tuning.inference.links import parse_link_flags

    if output is not None:
        refuse_destroying(output, data, suffixes=SPECS)
        if would_replace(output) and not force:
            raise SpecError(f"{output} already exists; choose another name, or pass --force to overwrite it")
    with show_progress():
        table = open_for_inference(tables.make_table(data), header=not no_header)
        related = parse_link_flags(table, target, key or (), time or ())
        spec = bayesdsl.infer_spec(table, target, related=related, as_of=as_of)
    _write_spec(spec.to_yaml(), output)
    if output is not None:
        print_message(f"wrote {output}: {counted(len(spec.features), 'feature')}")


def validate(
    spec: SpecPath,
    tables: TableFlags,
    data: Annotated[list[str] | None, typer.Argument(metavar="[DATA]...", help="A table to check.")] = None,
) -> None:
    """Report every fault in a spec, and every mismatch with a table.

    \b
    Example:
      bayesdsl validate churn.yaml customers.csv
    """
    with show_progress():
        checked = bayesdsl.validate(spec, tables.make_table(data) if data else None)
    fits = f", and {', '.join(data)} fits it" if data else ""
    features = counted(len(checked.features), "feature")
    print(printable(f"{spec} is valid{fits}: {checked.target!r} from {features}"))


def tune(
    spec: SpecPath,
    data: DataPaths,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="TUNED", help="Where to write the tuned spec.")
    ],
    tables: TableFlags,
    seed: Seed = 0,
    max_rows: Annotated[
        int, typer.Option(min=1, metavar="N", help="Tune on a sample of this size.")
    ] = 100_000,
    max_terms: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Leave at most this many features with a weight.")
    ] = None,
    tolerance: Annotated[
        float,
        typer.Option(
            min=0, metavar="SHARE", help="Take the smallest model within this share of the best log loss."
        ),
    ] = 0.01,
    naive: Annotated[bool, typer.Option("--naive", help="Add no features, so all stay independent.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite an unrelated spec.")] = False,
    group_by: GroupBy = None,
    order_by: OrderBy = None,
    as_json: AsJson = False,
) -> None:
    """Learn options, weights and which columns depend on each other, and write them as a spec.

    \b
    Example:
      bayesdsl tune churn.yaml customers.csv -o tuned.yaml
    """
    from bayesdsl.cli import measures, rendering
    from bayesdsl.cli.outputs import SPECS, refuse_destroying
    from bayesdsl.spec.definition import get_source_text

    refuse_destroying(output, [spec, *data], suffixes=SPECS)
    with show_progress():
        files = tables.make_table(data)
        given = bayesdsl.load_spec(spec)
        if would_replace(output) and not force and not _is_tuning_of(given, output):
            raise SpecError(
                f"{output} exists and is not an earlier tuning of {spec}; "
                "choose another name, or pass --force to overwrite it"
            )
        tuning = bayesdsl.tune(
            given,
            files,
            seed=seed,
            max_rows=max_rows,
            max_terms=max_terms,
            tolerance=tolerance,
            naive=naive,
            group_by=group_by,
            order_by=order_by,
        )
    _write_spec(get_source_text(given) if tuning.kept_because else tuning.spec.to_yaml(), output)
    if as_json:
        figures = {
            "before": tuning.before.to_dict(),
            "after": tuning.after.to_dict(),
            "ladder": tuning.ladder.to_dicts(),
            "broken": tuning.broken,
        }
        rendering.print_json({"improved": tuning.improved, "kept_because": tuning.kept_because, **figures})
    else:
        measures.print_tuning(tuning)
    terms = sum(feature.weight > 0 for feature in tuning.spec.features.values())
    print_message(f"wrote {output}: {counted(terms, 'feature')} with a weight")
    for claim, detail in tuning.broken.items():
        # The indented lines after the complaint list the counterexample's cells, which `check` shows.
        complaint = detail.partition("\n  ")[0].replace("\n", " ")
        print_message(f"could not keep {claim}: {complaint}")
    if tuning.broken:
        raise typer.Exit(FAILED_VERDICT)


def schema() -> None:
    """Print the JSON Schema of a spec, for editors.

    \b
    Example:
      bayesdsl schema > bayesdsl.schema.json
    """
    from bayesdsl.spec.schema import schema as spec_schema

    print(json.dumps(spec_schema(), indent=2, ensure_ascii=False))


def _is_tuning_of(given: "bayesdsl.Spec", path: str) -> bool:
    """Tell whether a file is empty, a copy of this spec, or a tuned spec of its target and some features."""
    from bayesdsl.spec.definition import find_tuning_figures, get_source_text

    if not Path(path).expanduser().stat().st_size:
        return True
    try:
        earlier = bayesdsl.load_spec(path)
    except SpecError:
        return False
    related = earlier.target == given.target and bool(earlier.features.keys() & given.features.keys())
    return get_source_text(earlier) == get_source_text(given) or (
        related and bool(earlier.tuned_on or find_tuning_figures(earlier))
    )


def _write_spec(text: str, output: str | None) -> None:
    """Write the text of a spec to a file, atomically, or to stdout if `output` is None."""
    if output is None:
        print(text, end="")
        return
    with write_atomically(output, SpecError) as scratch:
        scratch.write_text(text, encoding="utf-8")
