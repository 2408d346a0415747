"""The predict command."""

import os
from typing import Annotated

import typer

import betahat as bh
from betahat.cli.options import Json, Level, Reading, text, typed_rows, with_groups
from betahat.cli.writing import print_json, show, write_tables
from betahat.errors import BetahatError


@with_groups
def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file from betahat fit --save.")],
    new: Annotated[
        list[str], typer.Argument(metavar="NEW_DATA | NAME=VALUE...", help="A file of new rows, or their values.")
    ],
    out: Annotated[str | None, text("FILE", "Write to CSV or Parquet.")] = None,
    keep: Annotated[list[str] | None, text("COLUMN", "Copy this column too, such as an ID.")] = None,
    kind: Annotated[
        str, typer.Option(metavar="KIND", help="Bound one more 'prediction', or the 'mean'.")
    ] = "prediction",
    spread: Annotated[str | None, text("KIND", "'constant' or 'varying'. By default, what the checks found.")] = None,
    level: Level = 0.95,
    as_json: Json = False,
    *,
    reading: Reading,
) -> None:
    """Predict from a saved model, with ranges. A file's predictions come as CSV, a line per row.

    \b
    Examples:
      betahat predict model.json sq_ft=1000
      betahat predict model.json new.csv --keep address --out predictions.csv
    """
    from betahat.present.predictions import prediction_chunks, predictions

    fit = bh.load(model)
    is_file = len(new) == 1 and ("=" not in new[0] or os.path.exists(new[0]) or "*" in new[0])
    source = reading.open(new[0]) if is_file else typed_rows(fit, new, reading)
    if out or (is_file and not as_json) or fit.model.design.layout.responses > 1:
        if as_json:
            raise BetahatError("--json is for one response, printed. Leave it out to get CSV or Parquet.")
        write_tables(prediction_chunks(fit, source, level, kind, spread, keep or ()), out, [model, *source.paths])
        return
    rows, parts = predictions(fit, source, level, kind, spread, keep or ())
    print_json({"predictions": rows}) if as_json else show(parts)
