"""The predict command."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

import betahat as bh
from betahat.cli.options import Json, Level, Reading, text, typed_rows, with_groups
from betahat.cli.writing import print_json, records, show, write_tables
from betahat.errors import BetahatError

if TYPE_CHECKING:
    from betahat.columns import Chunk
    from betahat.fit import Fit
    from betahat.present.document import Part
    from betahat.sources.base import Source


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
    fit = bh.load(model)
    is_file = len(new) == 1 and ("=" not in new[0] or os.path.exists(new[0]) or "*" in new[0])
    source = reading.open(new[0]) if is_file else typed_rows(fit, new)
    if out or (is_file and not as_json) or fit.model.design.layout.responses > 1:
        if as_json:
            raise BetahatError("--json is for one response, printed. Leave it out to get CSV or Parquet.")
        write_tables(_chunks(fit, source, level, kind, spread, keep or ()), out, [model, *source.paths])
        return
    rows, parts = predictions(fit, source, level, kind, spread, keep or ())
    print_json({"predictions": rows}) if as_json else show(parts)


def _chosen_spread(fit: "Fit", kind: str, spread: str | None) -> str:
    if spread is not None:
        return spread
    return "varying" if kind == "prediction" and (fit.choice.kind.startswith("HC") or fit.spread_varies) else "constant"


def predictions(
    fit: "Fit", source: "Source", level: float, kind: str, spread: str | None, keep: Sequence[str] = ()
) -> tuple[list[dict[str, Any]], "list[Part]"]:
    """A few predictions, as JSON records and in words."""
    from betahat.present.predictions import prediction_parts

    rows = [row for columns in _chunks(fit, source, level, kind, spread, keep) for row in records(columns)]
    return rows, prediction_parts(fit.model, rows, level, kind, _chosen_spread(fit, kind, spread))


def _chunks(
    fit: "Fit", source: "Source", level: float, kind: str, spread: str | None, keep: Sequence[str]
) -> Iterator[dict[str, Any]]:
    structure = fit.model.design.structure
    if fit.model.design.layout.responses > 1:
        request, results = structure.predict_request, partial(_each_response, fit)
    else:
        source, results = fit.intervals(source, level, kind, _chosen_spread(fit, kind, spread))  # type: ignore[assignment]
        request = results.request()  # type: ignore[attr-defined]
    kept = tuple(name for name in keep if name not in request.names)
    request = request._replace(names=kept + request.names, as_labels=request.as_labels | set(kept))
    dates = {name for name in request.names if source.kind(name) == "date"}
    return source.map(partial(_with_inputs, request.names, dates, results), request)


def _each_response(fit: "Fit", chunk: "Chunk") -> dict[str, Any]:
    from betahat.fitting.predicting import NewRows

    return dict(zip(fit.model.design.structure.spec.responses, NewRows(fit.model, chunk).predictions, strict=True))


def _with_inputs(names: Sequence[str], dates: set[str], results: Any, chunk: "Chunk") -> dict[str, Any]:
    """The results beside the values that they came from, each column of one type in every chunk."""
    import numpy as np

    from betahat.columns import Labels, labels_of_days, level_text

    found, columns = results(chunk), {}
    for name in names:
        column = chunk.columns[name]
        if name in dates and not isinstance(column, Labels):
            column = labels_of_days(column)
        if isinstance(column, Labels):
            values = np.array([*map(level_text, column.labels.tolist()), None], object)[column.codes]
        else:
            values = column.astype(np.float64)
        columns[name + "_input" * (name in found)] = values
    return columns | found
