"""Sums of products of the rows' scores, for the HC and HAC covariances."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.core.block import Array, Block, Coded, Layout
from betahat.core.double import Double, Number, rounded, row_products
from betahat.core.moments import Moments
from betahat.core.summing import block_moments
from betahat.fitting.rows import Projection
from betahat.fitting.states import Several

FULL_LEVERAGE = 1 - 1e-9
_ROWS_NAMED = 5


class Square(NamedTuple):
    """A symmetric matrix over the basis, whose block for the lead's many directions stays sparse."""

    rest: Number
    cross: Any = 0.0  # lead × rest
    lead: Any = 0.0

    def merge(self, other: Square) -> Square:
        return Square(self.rest + other.rest, self.cross + other.cross, self.lead + other.lead)

    def dense(self) -> Number:
        if not np.ndim(self.cross):
            return self.rest
        return np.block([[self.lead.toarray(), self.cross], [self.cross.T, self.rest]])


class Scores(NamedTuple):
    """A vector over the basis per row or cluster."""

    rest: Array  # rows × directions
    lead: Any = None  # the same for the lead's directions, as a sparse matrix

    def take(self, rows: slice) -> Scores:
        return Scores(self.rest[rows].copy(), None if self.lead is None else self.lead[rows])

    def followed_by(self, other: Scores) -> Scores:
        if self.lead is None:
            return Scores(np.concatenate((self.rest, other.rest)))
        from scipy import sparse

        return Scores(np.concatenate((self.rest, other.rest)), sparse.vstack((self.lead, other.lead), format="csr"))

    def squared(self, precise: bool = False) -> Square:
        """`precise` keeps a small variance that stands beside a far larger one. It is not for fits with a lead."""
        if self.lead is None:
            return Square(row_products(Double(self.rest.T) if precise else self.rest.T, self.rest.T))
        return Square(self.rest.T @ self.rest, self.lead.T @ self.rest, self.lead.T @ self.lead)


def score_factors(projection: Projection) -> Array:
    """What a row's coordinates are multiplied by to give its score, over all its copies."""
    weights = projection.replayed.block.weights
    return projection.residual if weights is None else projection.residual * weights[projection.used]


def weighted_square(projection: Projection, weights: Array) -> Square:
    """Σ weight·q·q'. Large inputs take the kernel that fits."""
    cells = len(projection.lead_weight)
    if not (cells or projection.chunk.bulk):
        return Square((projection.coordinates * weights) @ projection.coordinates.T)
    layout = Layout(len(projection.coordinates), 0, (Coded(cells),) if cells else (), bool(cells))
    codes = [] if projection.lead is None else [projection.lead]
    block = Block(layout, [projection.coordinates.T], projection.rows, codes, weights, bulk=projection.chunk.bulk)
    moments = block_moments(block)[0]
    rest = moments.about_zero()[1:, 1:]
    if moments.lead is None:
        return Square(rest)
    from scipy import sparse

    sums = rounded(moments.lead)
    cross = (sums + sums[:, :1] * moments.shift)[:, 1:] / np.sqrt(projection.lead_weight)[:, None]
    return Square(rest, cross, sparse.diags_array(sums[:, 0] / projection.lead_weight, format="csr"))


def precise_square(projection: Projection, weights: Array) -> Square:
    return Scores((projection.coordinates * np.sqrt(weights)).T).squared(precise=True)


class Least(NamedTuple):
    value: float

    def merge(self, other: Least) -> Least:
        return min(self, other)


class FirstRows(NamedTuple):
    """How many rows there are of some kind, and the positions and weighted coordinates of the first few."""

    total: int
    positions: list[int]
    coordinates: Array

    def merge(self, other: FirstRows) -> FirstRows:
        coordinates = np.hstack((self.coordinates, other.coordinates))[:, :_ROWS_NAMED]
        return FirstRows(self.total + other.total, (self.positions + other.positions)[:_ROWS_NAMED], coordinates)


class DesignSquare(NamedTuple):
    """A `Square` that is summed over the design's own columns, where a factor is one code per row, and turned after."""

    moments: Moments

    @staticmethod
    def of(precise: bool, projection: Projection, weights: Array) -> DesignSquare:
        every = np.nan_to_num(projection.per_input_row(weights))
        return DesignSquare(block_moments(replace(projection.replayed.block, weights=every), precise)[0])

    def merge(self, other: DesignSquare) -> DesignSquare:
        return DesignSquare(self.moments.merge(other.moments))


def hc_meat(power: int, square_of: Callable[[Projection, Array], Any], projection: Projection) -> Several:
    """Each squared score over (1 − leverage)^power. A row of leverage 1 has no residual to go by."""
    weights = score_factors(projection) ** 2
    if projection.frequency is not None:
        weights /= projection.frequency
    found = Several()
    if power:
        spare, found = 1 - projection.leverage, lone_rows(square_of, projection)
        if found:
            spare[spare < 1 - FULL_LEVERAGE] = np.inf
        found["spare"] = Least(spare.min(initial=1.0))
        weights /= spare if power == 1 else spare * spare
    found["meat"] = square_of(projection, weights)
    return found


def lone_rows(square_of: Callable[[Projection, Array], Any], projection: Projection) -> Several:
    """The rows of leverage 1, and the directions that rest on them."""
    if projection.leverage.max(initial=0.0) <= FULL_LEVERAGE:
        return Several()
    alone, marks = np.flatnonzero(projection.leverage > FULL_LEVERAGE), np.zeros(projection.rows)
    marks[alone] = 1.0 if projection.weights is None else projection.weights[alone]
    first = alone[:_ROWS_NAMED]
    coordinates = projection.all_coordinates(first) * np.sqrt(marks[first])
    rows = FirstRows(len(alone), projection.positions[first].tolist(), coordinates)
    return Several(unseen=square_of(projection, marks), rows=rows)


class Lagged(NamedTuple):
    """The HAC meat of a stretch of rows, with the scores at its ends that pair with its neighbours'."""

    lags: int
    precise: bool
    meat: Square
    head: Scores
    tail: Scores

    def merge(self, other: Lagged) -> Lagged:
        # The pairs across the border are those of the joined ends, less the pairs within each end.
        bartlett = partial(_bartlett, self.lags, self.precise)
        within = bartlett(self.tail).merge(bartlett(other.head))
        border = bartlett(self.tail.followed_by(other.head)).merge(Square(*(-part for part in within)))
        head, tail = self.head.followed_by(other.head), self.tail.followed_by(other.tail)
        return Lagged(
            self.lags,
            self.precise,
            self.meat.merge(other.meat).merge(border),
            _ends(head, self.lags)[0],
            _ends(tail, self.lags)[1],
        )


def _ends(scores: Scores, lags: int) -> tuple[Scores, Scores]:
    return scores.take(slice(lags)), scores.take(slice(max(0, len(scores.rest) - lags), None))


def hac_meat(lags: int, precise: bool, projection: Projection) -> Lagged:
    factors, lead = score_factors(projection), None
    if projection.lead is not None:
        from scipy import sparse

        values = factors / np.sqrt(projection.lead_weight)[projection.lead]
        lead = sparse.csr_array(
            (values, projection.lead, np.arange(projection.rows + 1)), (projection.rows, len(projection.lead_weight))
        )
    scores = Scores((projection.coordinates * factors).T, lead)
    return Lagged(lags, precise, _bartlett(lags, precise, scores), *_ends(scores, lags))


def _bartlett(lags: int, precise: bool, scores: Scores) -> Square:
    """Bartlett's weights are the overlaps of windows of lags + 1 rows, so the cost does not grow with the lags."""
    rows, window = len(scores.rest), lags + 1
    running = np.zeros((scores.rest.shape[1], rows + 2 * window - 1))
    np.cumsum(scores.rest.T, axis=1, out=running[:, window : window + rows])
    running[:, window + rows :] = running[:, window + rows - 1, None]
    lead = None
    if scores.lead is not None:
        from scipy import sparse

        entries = scores.lead.tocoo()
        places = (entries.row[:, None] + np.arange(window)).ravel(), entries.col.repeat(window)
        lead = sparse.csr_array((entries.data.repeat(window), places), (rows + lags, entries.shape[1]))
    return Square(
        *(part / window for part in Scores((running[:, window:] - running[:, :-window]).T, lead).squared(precise))
    )
