"""The command line. Results go to standard output, errors to standard error, and bad input exits with 2."""

import sys
from typing import Annotated

import typer

from betahat import __version__
from betahat.cli import experiment, fitting, prediction
from betahat.errors import BetahatError

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (fitting.fit, prediction.predict, fitting.check, fitting.explain, experiment.effect, fitting.compare):
    app.command(context_settings={"help_option_names": ["-h", "--help"]})(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"betahat {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _betahat(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Linear regression that is exact, checks its assumptions and shows its working.

    \b
    Examples:
      betahat fit houses.csv "price ~ sq_ft" --predict sq_ft=1000
      betahat fit houses.csv "price ~ sq_ft" --save model.json
      betahat predict model.json new.csv --out predictions.csv
      betahat explain houses.csv "price ~ sq_ft"
    """


def main() -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # whatever the locale, so that no sign is lost
    try:
        app(prog_name="betahat")
    except BetahatError as error:
        from betahat.present.document import visible

        print("Error:", "\n".join(map(visible, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2)
