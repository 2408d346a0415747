"""Predictions beside the values that they came from, as tables and in words."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.columns import Chunk, ColumnType, Labels, labels_of, level_text
from betahat.fitting.model import Model
from betahat.fitting.predicting import NewRows
from betahat.formatting import digits_for, interval, number, percent
from betahat.inference.intervals import original_scale
from betahat.present.document import Heading, Paragraph, Part
from betahat.present.ranges import shown_spread
from betahat.sources.base import Source
from betahat.sources.tables import Picked, records

if TYPE_CHECKING:
    from betahat.fit import Fit

Columns = dict[str, Any]


def _spread(fit: Fit, kind: str, asked: str | None) -> str:
    return asked or (shown_spread(fit) if kind == "prediction" else "constant")


def predictions(
    fit: Fit,
    source: Source,
    level: float,
    kind: str,
    spread: str | None,
    keep: Sequence[str] = (),
    unknown: str = "error",
) -> tuple[list[Columns], list[Part]]:
    """A few predictions, as records and in words."""
    chunks = prediction_chunks(fit, source, level, kind, spread, keep, unknown)
    rows = [row for columns in chunks for row in records(columns)]
    return rows, prediction_parts(fit.model, rows, level, kind, _spread(fit, kind, spread))


def prediction_chunks(
    fit: Fit, source: Source, level: float, kind: str, spread: str | None, keep: Sequence[str], unknown: str
) -> Iterator[Columns]:
    """Any number of predictions, a chunk at a time. `keep` names more columns to copy."""
    results: Callable[[Chunk], Columns] = partial(_each_response, fit.model, unknown)
    request = fit.model.design.structure.predict_request
    if fit.model.design.layout.responses == 1:
        source, intervals = fit.intervals(source, level, kind, _spread(fit, kind, spread), unknown=unknown)
        results, request = intervals, intervals.request()
    kept = tuple(name for name in keep if name not in request.names)
    request = request._replace(names=kept + request.names, as_labels=request.as_labels | set(kept))
    types = {name: source.column_type(name) for name in request.names}
    return source.map(partial(_with_inputs, types, results), request)


def _each_response(model: Model, unknown: str, chunk: Chunk) -> Columns:
    new = NewRows(model, chunk, unknown=unknown)
    return dict(zip(model.design.structure.spec.responses, new.predictions, strict=True)) | {"note": new.reasons()}


def _with_inputs(types: Mapping[str, ColumnType], results: Callable[[Chunk], Columns], chunk: Chunk) -> Columns:
    """Each column has one type in every chunk."""
    found, columns = results(chunk), {}
    for name, (kind, zone, *_) in types.items():
        values: Any
        column = chunk.columns[name]
        if kind == "date":
            column = labels_of(column, kind).with_iso_dates(zone)
        if not isinstance(column, Labels):
            values = column.astype(np.float64)
        elif kind in ("number", "float32", "duration") and column.labels.dtype.kind in "iuf":
            values = Picked(column.codes, column.labels)
        else:
            values = Picked(column.codes, np.array(list(map(level_text, column.labels.tolist())), object))
        columns[f"{name}_input" if name in found else name] = values
    return columns | found


def prediction_parts(
    model: Model, rows: Sequence[Mapping[str, Any]], level: float, kind: str, spread: str
) -> list[Part]:
    """`rows` hold each new row's values, then the columns of `predict_interval`."""
    response, own_units = model.design.structure.responses[0].label, original_scale(model)
    title = f"{percent(level, 6)} {'range' if kind == 'prediction' else 'interval for the mean'}"
    parts: list[Part] = [Heading("Prediction" + "s" * (len(rows) > 1))]
    for row in rows:
        names = list(row)[: list(row).index("prediction")]
        given = ", ".join(
            f"{name} = {number(row[name], 12) if isinstance(row[name], float) else row[name]}" for name in names
        )
        if math.isnan(row["prediction"]):
            parts.append(Paragraph(f"At {given}: no prediction, because {row['note']}."))
            continue
        parts.append(
            Paragraph(f"At {given}: {response} = {_with_range(row['prediction'], row['low'], row['high'], title)}.")
        )
        if own_units is not None:
            median = _with_range(row["median"], row["median_low"], row["median_high"], title.replace("mean", "median"))
            parts.append(Paragraph(f"In its own units, the median {own_units[1]} is {median}."))
        if row["extrapolated"]:
            parts.append(
                Paragraph("This is extrapolated: it lies outside the data, where the pattern may not hold.", "unknown")
            )
    if kind == "prediction" and spread == "varying" and model.has_noise:
        parts.append(
            Paragraph("Ranges follow the residuals' spread, so they differ in width from place to place.", "quiet")
        )
    return parts


def _with_range(value: float, low: float, high: float, title: str) -> str:
    reach = (high - low) / 2
    return f"{number(value, digits_for(value, reach))}, " + (
        "with no range" if math.isnan(reach) else f"{title} {interval(low, high)}"
    )
