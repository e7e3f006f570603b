"""The `bayesdsl` program and its list of commands."""

from typing import Annotated

import typer

from bayesdsl.cli import evaluating, modelling, monitoring, predicting, specifying
from bayesdsl.cli.process import collect_garbage_seldom, prepare_streams
from bayesdsl.cli.running import as_command, exit_codes
from bayesdsl.stopping import unwind_on_signals
from bayesdsl.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

for _command in (
    *(specifying.init, specifying.validate, specifying.tune),
    *(modelling.fit, modelling.merge, modelling.show),
    *(predicting.predict, predicting.explain, predicting.export, monitoring.drift),
    *(evaluating.evaluate, evaluating.compare, evaluating.diagnose, evaluating.report, evaluating.check),
    specifying.schema,
):
    app.command()(as_command(_command))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"bayesdsl {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Declare a Naive Bayes model in YAML, train it on a table, and test it.

    \b
    Example:
      bayesdsl init customers.csv --target churned -o churn.yaml
      bayesdsl fit churn.yaml customers.csv -o churn.bayes
      bayesdsl predict churn.bayes new.csv
    """


def main() -> None:
    """The console script."""
    collect_garbage_seldom()
    prepare_streams()
    # Help and the version are printed outside any command.
    with exit_codes():
        unwind_on_signals()
        # Typer would expand globs on Windows, and so read d1.csv for a file that is named d[1].csv.
        app(prog_name="bayesdsl", windows_expand_args=False)
