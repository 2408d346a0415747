"""A fitted model applied to new rows."""

from __future__ import annotations

from functools import partial

import numpy as np

from betahat.columns import Chunk
from betahat.core.block import Array
from betahat.core.combining import combine
from betahat.core.lazy import cached_property
from betahat.fitting.model import Model
from betahat.fitting.rows import joined
from betahat.formula.replay import missing_values, replay
from betahat.sources.base import Source
from betahat.sources.memory import InMemory


class NewRows:
    """One chunk of new rows. Arrays run over all of them, with NaN where a value is missing."""

    def __init__(self, model: Model, chunk: Chunk, out: Array | None = None) -> None:
        self.model, self.chunk = model, chunk
        self.replayed = replay(model.design, chunk, model.basis.needs_precision, new_rows=True)
        # Responses × rows, in the user's units and with any offset.
        self.predictions, _, self.left_out = combine(self.replayed.block, model.basis.predictions, out)
        if self.left_out.any():
            missing_values(model.design, chunk, np.flatnonzero(self.left_out), new_rows=True)
        if model.design.scale is not None:
            self.predictions *= model.response_units[:, None]
        if self.replayed.offset is not None:
            self.predictions += self.replayed.offset

    @cached_property
    def _outputs(self) -> list[Array]:
        values = combine(self.replayed.block, self.model.basis.new_coordinates).values
        return np.split(values, [int(self.model.solution.kept.sum())])

    @property
    def coordinates(self) -> Array:
        """Directions × rows, without the lead's."""
        return self._outputs[0]

    @cached_property
    def lead(self) -> Array | None:
        """Each row's direction among the lead's cells."""
        return self.model.basis.lead_places(self.replayed.block.codes[0]) if self.model.design.layout.has_lead else None

    def extrapolated(self) -> Array:
        """Outside the range that some predictor had, or off a dependency that all the fitted rows obeyed."""
        moments, block = self.model.moments, self.replayed.block
        outside = (np.abs(self._outputs[1]) > self.model.basis.dependency_slack()[:, None]).any(axis=0)
        for index in self.model.design.watched:
            low, high, values = moments.low[1 + index], moments.high[1 + index], block.column(index)
            slack = 1e-12 * (high - low)
            outside |= (values < low - slack) | (values > high + slack)
        return outside & ~self.left_out


def predict(model: Model, source: Source) -> Array:
    """New rows × responses."""
    request = model.design.structure.predict_request
    if not isinstance(source, InMemory):
        return joined(list(source.map(partial(_predictions, model, None), request))).T
    out = np.empty((model.design.layout.responses, source.rows(request)))
    for _ in source.map(partial(_predictions, model, out), request):
        pass
    return out.T


def _predictions(model: Model, out: Array | None, chunk: Chunk) -> Array:
    return NewRows(model, chunk, None if out is None else out[:, chunk.start : chunk.start + chunk.rows]).predictions
