"""The HC covariances, from sums of products of the rows' scores."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.columns import row_name
from betahat.core.block import Array
from betahat.core.block_matrix import as_dense, squared_lengths
from betahat.core.coordinates import Scores, Square
from betahat.core.folds import Least, Several, Sums
from betahat.core.moments import Moments
from betahat.core.summing import block_moments
from betahat.core.threads import one_blas_thread
from betahat.errors import listing
from betahat.fitting.model import Model, is_unseen
from betahat.fitting.passes import FULL_LEVERAGE, DataPass, Projection
from betahat.inference.meat import HARMLESS_GROWTH, Meat, has_many_cells, is_singular, needs_digits

_ROWS_NAMED, _MOST_TOGETHER = 5, 24
_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}
Squarer = Callable[[Projection, Array], Square | Moments]  # Σ weight·q·q'


def hc(rows: DataPass, kind: str, lags: int | None) -> Meat:
    model, power, coded = rows.model, _LEVERAGE_POWERS.get(kind, 0), has_many_cells(rows.model)
    if power:
        rows = rows.with_exact_leverage(kind, "Use HC1, or cluster the errors.")
    found = rows.fold(partial(_hc_sums, power, _squarer(model)), bool(power) or not coded, 2**24 if coded else 2**20)
    meat = _written_out(model, found["meat"])
    unseen, why = resting_on_rows(rows, meat, found if power else None)
    if needs_digits(model, meat, unseen):
        meat = rows.fold(partial(_hc_sums, power, _precise_square))["meat"].whole()
    if kind == "HC1":
        meat = meat * (model.n / model.df_resid)
    if power and unseen is not None:
        unseen = unseen + _faintly_moved(model, found["rows"].coordinates, unseen)
    spare = found["spare"].value if power else 1.0
    return Meat(f"{kind} (robust to unequal spread)", meat, model.df_resid, unseen, why, spare)


def hc_together(rows: DataPass, kind: str) -> list[Meat | None]:
    """Of several responses, in one pass. None for any that needs the care of `hc`."""
    model, power = rows.model, _LEVERAGE_POWERS.get(kind, 0)
    if model.effects or model.basis.absorber.rank or not 0 < model.rank <= _MOST_TOGETHER or not model.df_resid:
        return [None] * model.responses
    with one_blas_thread:
        found = rows.fold_together(partial(_hc_of_each, power))
    meats, upper = np.zeros((model.responses, model.rank, model.rank)), np.triu_indices(model.rank)
    meats[:, upper[0], upper[1]] = meats[:, upper[1], upper[0]] = found["meats"].values
    scale, spare = model.n / model.df_resid if kind == "HC1" else 1.0, found["spare"].value
    are_plain = (spare > 1e-3 and not needs_digits(model, meat, None) for meat in meats)
    label = f"{kind} (robust to unequal spread)"
    return [
        Meat(label, meat * scale, model.df_resid) if own else None for meat, own in zip(meats, are_plain, strict=True)
    ]


def _hc_of_each(power: int, projection: Projection) -> Several:
    spare, dense = 1 - projection.leverage, projection.coordinates.dense
    weights = projection.weighted(spare ** -float(power)) * (1.0 if projection.weights is None else projection.weights)
    pairs = np.concatenate([own * weights * dense[place:] for place, own in enumerate(dense)])
    return Several(meats=Sums(np.square(projection.residuals) @ pairs.T), spare=Least(spare.min(initial=1.0)))


def _hc_sums(power: int, square: Squarer, projection: Projection) -> Several:
    """Each squared score over (1 − leverage)^power. A row of leverage 1 has no residual to go by."""
    weights, found = projection.weighted(projection.residual) ** 2, Several()
    if projection.frequency is not None:
        weights /= projection.frequency
    if power:
        spare, found = 1 - projection.leverage, _lone_rows(square, projection)
        if spare.min(initial=1.0) < 1 - FULL_LEVERAGE:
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
    return model.basis.turned(square) if isinstance(square, Moments) else square.whole()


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
    if projection.effects is not None:  # a row that the effects alone fit exactly moves no coefficient
        alone = alone[projection.weighted(projection.coordinates.leverage())[alone] > 1e-16]
        if not len(alone):
            return Several()
    marks[alone] = 1.0 if projection.weights is None else projection.weights[alone]
    first = alone[:_ROWS_NAMED]
    coordinates = projection.coordinates.take(first).written_out() * np.sqrt(marks[first])
    rows = _FirstRows(len(alone), projection.positions[first].tolist(), coordinates)
    return Several(unseen=square(projection, marks), rows=rows)


def resting_on_rows(rows: DataPass, meat: Array, found: Several | None = None) -> tuple[Array | None, str]:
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
    lengths = np.sqrt(squared_lengths(model.contrasts))
    moved = np.abs(model.contrasts @ lone).max(axis=1) > HARMLESS_GROWTH**2 * model.basis.row_error() * lengths
    moved &= ~is_unseen(model.contrasts, unseen)
    return Scores.of_directions(
        as_dense(model.contrasts[moved]) / lengths[moved, None], model.basis.absorber.rank
    ).gram()
