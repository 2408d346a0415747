"""Made-up rows for drawing a fit: one or two predictors vary, and the rest stay at typical values."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from betahat.checks.variance_function import shown_spread
from betahat.columns import Chunk, Column, Labels, labels_of, take
from betahat.core.block import Array
from betahat.formula.syntax import unwrapped
from betahat.inference.intervals import Intervals
from betahat.present.verdicts import Checks

_GRID_POINTS = 200


class ReferenceGrid:
    """A fit's sample, and its predictions for rows that are varied from it."""

    def __init__(self, checks: Checks) -> None:
        self.model, self.sample, self.terms = checks.model, checks.sample, checks.model.terms
        self._spread = shown_spread(checks.model, checks.diagnostics)
        self.response = self.terms.responses[0].label
        self.observed = self.sample.fitted + self.sample.residual
        self._factors = {node.value for node in map(unwrapped, self.terms.factors) if node.kind == "name"}
        held = (*self.terms.predictors, *filter(None, [self.terms.spec.weights]))
        self._typical = {name: self._typical_row(name) for name in held}

    def is_factor(self, name: str) -> bool:
        """Whether a predictor has levels, and so no values in between."""
        return name in self._factors or isinstance(self.sample.columns[name], Labels)

    def levels(self, name: str) -> tuple[Array, Array, Array]:
        """A factor's levels in the sample, a row that has each, and each row's place among them."""
        kind, zone, *_ = self.terms.types[name]
        column = labels_of(self.sample.columns[name], kind).with_iso_dates(zone)
        codes, rows, places = np.unique(column.codes, return_index=True, return_inverse=True)
        return column.labels[codes], rows, places

    def numbers(self, name: str) -> Array:
        """A numeric predictor in each sampled row."""
        return np.asarray(self.sample.columns[name], np.float64)

    def grid(self, values: Array) -> Array:
        """Points across a range: evenly spread, and also where the rows crowd."""
        shares = np.linspace(0, 1, _GRID_POINTS // 2)
        return np.unique(np.r_[values.min() + shares * np.ptp(values), np.quantile(values, shares)])

    def at_rows(self, name: str, rows: Array) -> Column:
        """A predictor's values in some sampled rows."""
        return take(self.sample.columns[name], rows)

    def _typical_row(self, name: str) -> int:
        if self.is_factor(name):
            _, rows, places = self.levels(name)
            return int(rows[np.bincount(places).argmax()])
        return int(np.argsort(self.numbers(name))[len(self.observed) // 2])

    def predictions(self, varied: Mapping[str, Column], rows: int, kind: str = "mean") -> dict[str, Array]:
        """The columns of `predict_interval`. Other predictors, and any weight, are at their median or commonest."""
        columns = {name: self.at_rows(name, np.full(rows, row)) for name, row in self._typical.items()} | dict(varied)
        found = Intervals(self.model, kind=kind, spread=self._spread)(Chunk(columns, rows))
        return {name: values for name, values in found.items() if name != "note"}

    def range_label(self) -> str:
        """What the wider band is."""
        weight = "" if self.terms.spec.weights is None else " of median weight"
        return f"95% range for a row{weight}{'' if self._spread is None else ', following the spread'}"
