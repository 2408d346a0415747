"""The HC and HAC covariances, from sums of products of the rows' scores."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.columns import row_name
from betahat.core.block import Array
from betahat.core.coordinates import Scores, Square
from betahat.core.folds import Least, Several
from betahat.core.moments import Moments
from betahat.core.summing import block_moments
from betahat.errors import BetahatError, listing
from betahat.fitting.model import Model, is_unseen
from betahat.fitting.passes import FULL_LEVERAGE, DataPass, Projection
from betahat.formatting import counted
from betahat.inference.meat import HARMLESS_GROWTH, Meat, has_many_cells, is_singular, needs_digits

_ROWS_NAMED = 5
_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}
Squarer = Callable[[Projection, Array], Square | Moments]  # Σ weight·q·q'


def hc(rows: DataPass, kind: str, lags: int | None) -> Meat:
    model, power, coded = rows.model, _LEVERAGE_POWERS.get(kind, 0), has_many_cells(rows.model)
    found = rows.fold(partial(_hc_sums, power, _squarer(model)), bool(power) or not coded, 2**24 if coded else 2**20)
    meat = _written_out(model, found["meat"])
    unseen, why = _resting_on_rows(rows, meat, found if power else None)
    if needs_digits(model, meat, unseen):
        meat = rows.fold(partial(_hc_sums, power, _precise_square))["meat"].written_out()
    if kind == "HC1":
        meat = meat * (model.n / model.df_resid)
    if power and unseen is not None:
        unseen = unseen + _faintly_moved(model, found["rows"].coordinates, unseen)
    spare = found["spare"].value if power else 1.0
    return Meat(f"{kind} (robust to unequal spread)", meat, model.df_resid, unseen, why, spare)


def _hc_sums(power: int, square: Squarer, projection: Projection) -> Several:
    """Each squared score over (1 − leverage)^power. A row of leverage 1 has no residual to go by."""
    weights, found = projection.weighted(projection.residual) ** 2, Several()
    if projection.frequency is not None:
        weights /= projection.frequency
    if power:
        spare, found = 1 - projection.leverage, _lone_rows(square, projection)
        if found:
            spare[spare < 1 - FULL_LEVERAGE] = np.inf
        found["spare"] = Least(spare.min(initial=1.0))
        weights /= spare if power == 1 else spare * spare
    found["meat"] = square(projection, weights)
    return found


def _squarer(model: Model) -> Squarer:
    return partial(_design_square, model.moments.precise) if has_many_cells(model) else _square


def _square(projection: Projection, weights: Array) -> Square:
    return projection.coordinates.square(weights, projection.chunk.engine)


def _precise_square(projection: Projection, weights: Array) -> Square:
    return projection.coordinates.scores(np.sqrt(weights)).squared(precise=True)


def _design_square(precise: bool, projection: Projection, weights: Array) -> Moments:
    """Over the design's own columns, where a factor is one code per row. It is turned into the basis afterwards."""
    every = np.nan_to_num(projection.per_input_row(weights))
    return block_moments(replace(projection.matrix.block, weights=every), precise)[0]


def _written_out(model: Model, square: Square | Moments) -> Any:
    return model.basis.turned(square) if isinstance(square, Moments) else square.written_out()


class _FirstRows(NamedTuple):
    """How many rows there are of some kind, and the positions and weighted coordinates of the first few."""

    total: int
    positions: list[int]
    coordinates: Array

    def merge(self, other: _FirstRows) -> _FirstRows:
        coordinates = np.hstack((self.coordinates, other.coordinates))[:, :_ROWS_NAMED]
        return _FirstRows(self.total + other.total, (self.positions + other.positions)[:_ROWS_NAMED], coordinates)


def _lone_rows(square: Squarer, projection: Projection) -> Several:
    """The rows of leverage 1, and the directions that rest on them."""
    if projection.leverage.max(initial=0.0) <= FULL_LEVERAGE:
        return Several()
    alone, marks = np.flatnonzero(projection.leverage > FULL_LEVERAGE), np.zeros(projection.rows)
    marks[alone] = 1.0 if projection.weights is None else projection.weights[alone]
    first = alone[:_ROWS_NAMED]
    coordinates = projection.coordinates.take(first).written_out() * np.sqrt(marks[first])
    rows = _FirstRows(len(alone), projection.positions[first].tolist(), coordinates)
    return Several(unseen=square(projection, marks), rows=rows)


def _resting_on_rows(rows: DataPass, meat: Array, found: Several | None = None) -> tuple[Array | None, str]:
    """The directions that rest on rows of leverage 1, and the reason in words. `found` is from a pass that looked."""
    if found is None:
        found = rows.fold(partial(_lone_rows, _squarer(rows.model))) if is_singular(meat) else Several()
    if "rows" not in found:
        return None, ""
    total, positions, _ = found["rows"]
    more = f" and {total - len(positions):,} more" if total > len(positions) else ""
    why = f"rests on {listing(map(row_name, positions))}{more}, which the fit passes through exactly (leverage 1)"
    return _written_out(rows.model, found["unseen"]), why


def _faintly_moved(model: Model, lone: Array, unseen: Array) -> Array:
    """The directions of coefficients that a row of leverage almost 1 barely moves, as one of huge weight does.

    Dividing by 1 − leverage would magnify that pull until it mattered, but that difference is lost to rounding.
    """
    directions = model.contrasts / np.linalg.norm(model.contrasts, axis=1, keepdims=True)
    moved = np.abs(directions @ lone).max(axis=1) > HARMLESS_GROWTH**2 * model.basis.row_error()
    directions = directions[moved & ~is_unseen(directions, unseen)]
    return directions.T @ directions


def default_lags(n: int) -> int:
    """The rule of Stock and Watson, 0.75·n^⅓ rounded up."""
    return min(n - 1, int(np.ceil(0.75 * n ** (1 / 3) - 1e-9)))


def hac(rows: DataPass, kind: str, lags: int | None) -> Meat:
    model, usual = rows.model, default_lags(rows.model.n)
    rows.source.require_order("cov='HAC'")
    lags = usual if lags is None else lags
    if lags >= model.n:
        raise BetahatError(f"lags={lags:,} needs more rows than the {model.n:,} used. Leave it out to get {usual}.")
    cells = max(2**14, 2**25 // (lags + 1)) if model.basis.absorber.rank else 2**20
    meat: Any = rows.fold(partial(_Lagged.of, lags, False), cells=cells).meat.written_out()
    unseen, why = _resting_on_rows(rows, meat)
    if needs_digits(model, meat, unseen):
        meat = rows.fold(partial(_Lagged.of, lags, True)).meat.written_out()
    label = f"HAC (Newey-West, {counted(lags, 'lag')})"
    return Meat(label, meat * (model.n / model.df_resid), model.df_resid, unseen, why, lags=lags)


class _Lagged(NamedTuple):
    """The HAC meat of a stretch of rows, with the scores at its ends that pair with its neighbours'."""

    lags: int
    precise: bool
    meat: Square
    head: Scores
    tail: Scores

    @staticmethod
    def of(lags: int, precise: bool, projection: Projection) -> _Lagged:
        scores = projection.coordinates.scores(projection.weighted(projection.residual))
        return _Lagged(lags, precise, _bartlett(lags, precise, scores), scores.take(slice(lags)), _last(lags, scores))

    def merge(self, other: _Lagged) -> _Lagged:
        # The pairs across the border are those of the joined ends, less the pairs within each end.
        bartlett = partial(_bartlett, self.lags, self.precise)
        within = bartlett(self.tail).merge(bartlett(other.head))
        border = bartlett(self.tail.followed_by(other.head)).merge(within.times(-1.0))
        head = self.head.followed_by(other.head).take(slice(self.lags))
        tail = _last(self.lags, self.tail.followed_by(other.tail))
        return _Lagged(self.lags, self.precise, self.meat.merge(other.meat).merge(border), head, tail)


def _last(count: int, scores: Scores) -> Scores:
    return scores.take(slice(max(0, len(scores.dense) - count), None))


def _bartlett(lags: int, precise: bool, scores: Scores) -> Square:
    """Bartlett's weights are the overlaps of windows of lags + 1 rows, so the cost does not grow with the lags."""
    return scores.windows(lags + 1).squared(precise).times(1 / (lags + 1))
