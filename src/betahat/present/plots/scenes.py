"""Made-up rows for drawing a fit: one or two predictors vary, and the rest stay at typical values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from betahat.columns import Chunk, Column, ColumnType, Labels, Request, labels_of, take
from betahat.core.block import Array
from betahat.formula.syntax import unwrapped
from betahat.present.ranges import shown_spread
from betahat.sources.base import Source, quietly

if TYPE_CHECKING:
    from betahat.fit import Fit

LEVEL = 0.95
_GRID_POINTS = 200


class _MadeRows(Source):
    def __init__(self, chunk: Chunk, types: Mapping[str, ColumnType]) -> None:
        self.names, self.chunk, self._types = list(chunk.columns), chunk, types

    def column_type(self, name: str) -> ColumnType:
        return self._types[name]

    def chunks(self, request: Request) -> Iterator[Chunk]:
        yield self.chunk


class Scene:
    """A fit's sample, and its predictions for rows that are varied from it."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.sample, self.structure = fit, fit.check().sample, fit.model.design.structure
        self.response = self.structure.responses[0].label
        self.observed = self.sample.fitted + self.sample.residual
        self._factors = {node.value for node in map(unwrapped, self.structure.factors) if node.kind == "name"}
        held = (*self.structure.predictors, *filter(None, [self.structure.spec.weights]))
        self._typical = {name: self._typical_row(name) for name in held}

    def is_factor(self, name: str) -> bool:
        """Whether a predictor has levels, and so no values in between."""
        return name in self._factors or isinstance(self.sample.columns[name], Labels)

    def levels(self, name: str) -> tuple[Array, Array, Array]:
        """A factor's levels in the sample, a row that has each, and each row's place among them."""
        kind, zone, *_ = self.structure.types[name]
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
        made = _MadeRows(Chunk(columns, rows), self.structure.types)
        _, intervals = self.fit.intervals(made, LEVEL, kind, shown_spread(self.fit))
        return {name: values for name, values in quietly(intervals.__call__, made.chunk).items() if name != "note"}

    def range_label(self) -> str:
        """What the wider band is."""
        weight = " of median weight" * (self.structure.spec.weights is not None)
        return f"95% range for a row{weight}{', following the spread' * (shown_spread(self.fit) == 'varying')}"
