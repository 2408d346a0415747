"""Predictions in words."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from betahat.fitting.model import Model
from betahat.inference.intervals import original_scale
from betahat.present.document import Heading, Paragraph, Part
from betahat.present.numbers import digits_for, interval, number, percent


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
            parts.append(Paragraph(f"At {given}: no prediction, because a value is missing."))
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
