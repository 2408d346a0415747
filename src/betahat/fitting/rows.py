"""Later passes over the rows of a fit, each of which checks that the data has not changed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.columns import Chunk, Column, Labels, Request, labels_of, take
from betahat.core.block import Array
from betahat.core.combining import Combination, combine
from betahat.core.double import Double
from betahat.core.lazy import cached_property
from betahat.errors import DataChangedError
from betahat.fitting.model import Model
from betahat.fitting.states import Sums
from betahat.formula.design import Design
from betahat.formula.replay import Replayed, replay
from betahat.sources.base import Result, Source, State

_CHUNK_CELLS = 2**20


@dataclass
class Projection:
    """The rows that a fit used from one chunk, in the fit's orthonormal basis. Arrays run over those rows.

    A row with a frequency stands for that many copies, and its values here are those of each copy.
    """

    chunk: Chunk
    replayed: Replayed
    used: Array | slice  # picks these rows from the chunk's
    outputs: Array  # the residual, then the coordinates
    lead: Array | None  # each row's direction among the lead's cells
    lead_weight: Array  # of each such direction, along which a row's coordinate is lead_weight^-½

    @property
    def rows(self) -> int:
        return self.outputs.shape[1]

    @property
    def residual(self) -> Array:
        """In units of sigma, and not yet weighted."""
        return self.outputs[0]

    @property
    def coordinates(self) -> Array:
        """Directions × rows, without the lead's and not yet weighted: Σ weight·frequency·q·q' is the identity."""
        return self.outputs[1:]

    @cached_property
    def weights(self) -> Array | None:
        return None if self.replayed.weights is None else self.replayed.weights[self.used]

    @cached_property
    def frequency(self) -> Array | None:
        return None if self.replayed.frequency is None else self.replayed.frequency[self.used]

    @cached_property
    def positions(self) -> Array:
        """In the whole input, from 0."""
        return np.arange(self.chunk.start, self.chunk.start + self.chunk.rows)[self.used]

    @cached_property
    def weighted_residual(self) -> Array:
        """Its variance is about 1 in every row, if the model is right."""
        return self.residual if self.weights is None else self.residual * np.sqrt(self.weights)

    @cached_property
    def leverage(self) -> Array:
        squares = np.einsum("ij,ij->j", self.coordinates, self.coordinates)
        if self.lead is not None:
            squares += (1 / self.lead_weight)[self.lead]
        return squares if self.weights is None else squares * self.weights

    def all_coordinates(self, rows: Array | slice = slice(None)) -> Array:
        """With the lead's directions written out, which is large if the lead is: rank × rows."""
        return with_lead_directions(
            self.coordinates[:, rows], None if self.lead is None else self.lead[rows], self.lead_weight
        )

    def column(self, name: str) -> Column:
        """A column of the data, as the source gave it."""
        return take(self.chunk.columns[name], self.used)

    def labels(self, name: str) -> Labels:
        return labels_of(self.column(name))

    def per_input_row(self, values: Array) -> Array:
        """Values (along the last axis) spread over all the chunk's rows, with NaN for those left out."""
        if isinstance(self.used, slice):
            return values
        spread = np.full((*values.shape[:-1], self.chunk.rows), np.nan)
        spread[..., self.used] = values
        return spread


def with_lead_directions(rest: Array, lead: Array | None, lead_weight: Array) -> Array:
    if lead is None:
        return rest
    found = np.zeros((len(lead_weight) + len(rest), rest.shape[1]))
    found[len(lead_weight) :] = rest
    found[lead, np.arange(len(lead))] = lead_weight[lead] ** -0.5
    return found


class _Checked(NamedTuple):
    """A result, with the evidence that it came from the fitted rows."""

    result: Any
    rows: int
    used: int
    probe: Array
    sse: Array

    def merge(self, other: _Checked) -> _Checked:
        result = None if self.result is None else self.result.merge(other.result)
        return _Checked(
            result, self.rows + other.rows, self.used + other.used, self.probe + other.probe, self.sse + other.sse
        )


class Rows:
    """A handle on the data of a fit. `response` picks the one whose residuals passes see.

    It keeps whatever its source converts, for its later passes, so it should not outlive the call that made it.
    """

    def __init__(self, model: Model, source: Source, response: int = 0) -> None:
        self.model, self.source, self.response = model, source, response

    def fold(
        self, function: Callable[[Projection], State], coordinates: bool = True, chunk_cells: int = _CHUNK_CELLS
    ) -> State:
        """The merged states of a picklable function over all chunks. Without `coordinates` a pass is cheaper."""
        return self._fold(function, self._in_sigmas(), coordinates, chunk_cells)

    def map(self, function: Callable[[Projection], Result], coordinates: bool = True) -> Iterator[Result]:
        """The function of each chunk in order. Changed data raises only at the end, so use up the iterator."""
        return self._map(function, self._in_sigmas(), coordinates)

    def residuals_and_fitted(self, fitted: bool) -> Array:
        """One of the two in the user's units, as input rows × responses."""
        responses = np.eye(self.model.design.layout.responses)
        return joined(list(self._map(partial(_response_scale, fitted, self.model.response_units), responses, False))).T

    def verify(self) -> None:
        """Raise if the data has changed."""
        self.fold(partial(_residual_sums, 1), coordinates=False)

    def precise_residual_sums(self) -> tuple[Array, Array]:
        """From residuals formed in double-double: each response's SSE, and its products with the coordinates."""
        count = self.model.design.layout.responses
        checked = self.source.fold(*self._task(partial(_residual_sums, count), np.eye(count), True, _CHUNK_CELLS, True))
        self._verify(checked, None)
        return checked.result.values[0], checked.result.values[1:]

    def _in_sigmas(self) -> Array:
        pick, sigma = np.zeros((self.model.design.layout.responses, 1)), self.model.scaled_sigma[self.response]
        pick[self.response] = 1 / sigma if sigma > 0 else 0.0
        return pick

    def _task(
        self,
        function: Callable[[Projection], Any],
        responses: Array,
        coordinates: bool,
        cells: int,
        precise: bool = False,
    ) -> tuple[Any, Request]:
        basis, request = self.model.basis, self.model.design.structure.fit_request
        combination = basis.residuals(responses, coordinates, precise)
        most = max(1024, cells // max(4, combination.weights.shape[1]))
        directions = basis.lead_places(np.arange(basis.layout.lead_cells)), basis.lead_weight
        task = partial(_project, self.model.design, combination, responses.shape[1], directions, function)
        return task, request._replace(chunk_rows=min(most, request.chunk_rows or most))

    def _fold(self, function: Callable[[Projection], State], responses: Array, coordinates: bool, cells: int) -> State:
        checked = self.source.fold(*self._task(function, responses, coordinates, cells))
        self._verify(checked, responses)
        return checked.result

    def _map(self, function: Callable[[Projection], Result], responses: Array, coordinates: bool) -> Iterator[Result]:
        seen = _Checked(None, 0, 0, np.zeros(1), np.zeros(1))
        for checked in self.source.map(*self._task(function, responses, coordinates, _CHUNK_CELLS)):
            seen = seen.merge(checked)
            yield checked.result
        self._verify(seen, responses)

    def _verify(self, seen: _Checked, responses: Array | None) -> None:
        """The probe shows an edit to numbers or a change of order, and the SSE any other edit that matters."""
        moments, counts, shift = self.model.moments, self.model.counts, self.model.solution.shift
        uncoded = moments.layout.uncoded
        expected, slack = moments.probe, 1e-10 * np.sqrt(moments.spread)
        # Two passes may also differ by rounding at a column's full size, if they form it or shift it differently.
        if shift is not moments.shift:
            expected = expected + (moments.shift - shift)[uncoded] * moments.probe[0]
            slack += 1e-11 * moments.norms() * (shift != moments.shift)
        if (formed := self.model.design.plan.formed) is not None:
            slack += 1e-13 * moments.norms() * formed
        changed = (seen.rows, seen.used) != (counts.rows, counts.used) or (
            abs(seen.probe - expected) > slack[uncoded]
        ).any()
        if responses is not None and self.model.df_resid:
            solution, squares = self.model.solution, responses * responses
            allowed = np.where(solution.sse > 0, solution.sse, solution.total + moments.norms()[-len(responses) :] ** 2)
            changed |= (
                abs(seen.sse - solution.sse @ squares) > (1e-8 + 1e3 * self.model.error) * allowed @ squares
            ).any()
        if changed:
            raise DataChangedError


def joined(parts: Sequence[Array]) -> Array:
    """Chunks' results, end to end along their last axis."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def _project(
    design: Design,
    combination: Combination,
    responses: int,
    directions: tuple[Array, Array],
    function: Callable[[Projection], Any],
    chunk: Chunk,
) -> _Checked:
    replayed = replay(design, chunk, isinstance(combination.weights, Double))
    outputs, probe, left_out = combine(replayed.block, combination)
    used: Array | slice = slice(None)
    if left_out.any():
        used = np.flatnonzero(~left_out)
        outputs = outputs.take(used, axis=1)
    lead = directions[0][replayed.block.codes[0][used]] if design.layout.has_lead else None
    projection = Projection(chunk, replayed, used, outputs, lead, directions[1])
    residuals, weights = outputs[:responses], replayed.block.weights
    sse = np.einsum("ij,ij->i", residuals, residuals if weights is None else residuals * weights[used])
    return _Checked(function(projection), chunk.rows, projection.rows, probe, sse)


def _residual_sums(responses: int, projection: Projection) -> Sums:
    weights, (residuals, coordinates) = projection.replayed.block.weights, np.split(projection.outputs, [responses])
    weighted = residuals if weights is None else residuals * weights[projection.used]
    return Sums(np.vstack(((weighted * residuals).sum(axis=1), coordinates @ weighted.T)))


def _response_scale(fitted: bool, units: Array, projection: Projection) -> Array:
    values, block = projection.per_input_row(projection.outputs), projection.replayed.block
    if fitted:
        for response, residuals in enumerate(values):
            np.subtract(block.column(block.layout.dense + response), residuals, out=residuals)
    if (units != 1).any():
        values *= units[:, None]
    if fitted and projection.replayed.offset is not None:
        values += projection.replayed.offset
    return values
