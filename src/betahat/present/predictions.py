"""Predictions beside the values that they came from, as tables and in words."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from betahat.columns import Chunk, ColumnType, Labels, labels_of, level_text
from betahat.fitting.model import Model
from betahat.fitting.new_rows import NewRows
from betahat.formatting import digits_for, interval, number, percent
from betahat.inference.intervals import Intervals, original_scale
from betahat.present.document import Heading, Paragraph, Part
from betahat.sources.base import Source
from betahat.sources.result_tables import Picked, records

Columns = dict[str, Any]


def predictions(intervals: Intervals, source: Source, keep: Sequence[str] = ()) -> tuple[list[Any], list[Part]]:
    """A few predictions, as records and in words."""
    rows = [row for columns in prediction_chunks(intervals, source, keep) for row in records(columns)]
    return rows, _prediction_parts(intervals, rows)


def prediction_chunks(intervals: Intervals, source: Source, keep: Sequence[str]) -> Iterator[Columns]:
    """Any number of predictions, a chunk at a time. `keep` names more columns to copy."""
    model = intervals.model
    results = intervals if model.responses == 1 else partial(_each_response, model, intervals.unknown)
    request = intervals.request(source) if model.responses == 1 else model.terms.predict_request
    kept = tuple(name for name in keep if name not in request.names)
    request = request._replace(names=kept + request.names, as_labels=request.as_labels | set(kept))
    types = {name: source.column_type(name) for name in request.names}
    return source.map(partial(_with_inputs, types, results), request)


def _each_response(model: Model, unknown: str, chunk: Chunk) -> Columns:
    new = NewRows(model, chunk, unknown=unknown)
    return dict(zip(model.spec.responses, new.predictions, strict=True)) | {"note": new.reasons()}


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


def _prediction_parts(intervals: Intervals, rows: Sequence[Mapping[str, Any]]) -> list[Part]:
    """`rows` hold each new row's values, then the columns of `predict_interval`."""
    response, own_units = intervals.model.response, original_scale(intervals.model)
    title = f"{percent(intervals.level, 6)} {'range' if intervals.kind == 'prediction' else 'interval for the mean'}"
    parts: list[Part] = [Heading("Predictions" if len(rows) > 1 else "Prediction")]
    for row in rows:
        inputs = list(row.items())[: list(row).index("prediction")]
        given = ", ".join(f"{name} = {number(own, 12) if isinstance(own, float) else own}" for name, own in inputs)
        if math.isnan(row["prediction"]):
            parts.append(Paragraph(f"At {given}: no prediction, because {row['note']}."))
            continue
        found = _with_range(row["prediction"], row["low"], row["high"], title)
        parts.append(Paragraph(f"At {given}: {response} = {found}."))
        if own_units is not None:
            median = _with_range(row["median"], row["median_low"], row["median_high"], title.replace("mean", "median"))
            parts.append(Paragraph(f"In its own units, the median {own_units[1]} is {median}."))
        if row["note"]:
            parts.append(Paragraph(f"{row['note'][0].upper()}{row['note'][1:]}.", "problem"))
        if row["extrapolated"]:
            warning = "This is extrapolated: it lies outside the data, where the pattern may not hold."
            parts.append(Paragraph(warning, "unknown"))
    if intervals.follows_pattern:
        note = "Ranges follow the size and shape of the residuals, so they may be lopsided and differ in width."
        parts.append(Paragraph(note, "quiet"))
    return parts


def _with_range(value: float, low: float, high: float, title: str) -> str:
    reach = (high - low) / 2
    span = "with no range" if math.isnan(reach) else f"{title} {interval(low, high)}"
    return f"{number(value, digits_for(value, reach))}, {span}"
