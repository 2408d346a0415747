"""A second look at the rows, for a derivation: a few of them in full, and the fit found again without its sums."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.core.block import Array, Block
from betahat.fitting.model import Model
from betahat.fitting.rows import Projection, Rows
from betahat.fitting.states import Several, Sums
from betahat.formula.design import Design

_MOST_LISTED, _FIRST, _LAST = 10, 5, 2
_MOST_QR_COLUMNS, _MOST_QR_WORK = 60, 2e9


class ListedRows(NamedTuple):
    """All the rows used if they are few, or else the first and last few, in the user's units."""

    positions: Array
    weights: Array  # times the frequency
    design: Array  # rows × the columns asked for
    response: Array  # less any offset
    residuals: Array
    gap: int | None  # how many rows come before those left unlisted


class Reworked(NamedTuple):
    """What one more pass over the rows found."""

    listed: ListedRows
    residual_sum: float  # weighted
    qr_coef: Array | None  # by Householder QR in float64, NaN if aliased; None where that would take long
    largest_cosine: float  # between the residuals and any column, which is 0 at the minimum; NaN if QR was used


class _Ends(NamedTuple):
    table: Array

    def merge(self, other: _Ends) -> _Ends:
        both = np.vstack((self.table, other.table))
        return _Ends(both[_ends(len(both))])


class _Triangle(NamedTuple):
    upper: Array

    def merge(self, other: _Triangle) -> _Triangle:
        return _Triangle(_upper(np.vstack((self.upper, other.upper))))


def rework(rows: Rows, columns: Sequence[int]) -> Reworked:
    """One pass in bounded memory. The listed rows show the coefficients' `columns`."""
    model = rows.model
    by_qr = model.rank <= _MOST_QR_COLUMNS and model.counts.used * model.rank**2 <= _MOST_QR_WORK
    kept = np.flatnonzero(~model.aliased)
    shift = model.moments.shift * model.design.structure.intercept
    look = partial(_look, model.design, list(columns), kept if by_qr else None, shift)
    found = rows.fold(look, coordinates=False, chunk_cells=2**17)

    table, is_whole = found["ends"].table, model.counts.used <= _MOST_LISTED
    table = table if is_whole else table[np.r_[:_FIRST, -_LAST:0]]
    unit = model.response_units[0]
    sigma = np.nan_to_num(model.scaled_sigma[0]) * unit
    listed = ListedRows(
        table[:, 0].astype(np.int64),
        table[:, 1],
        in_user_units(model.design, table[:, 4:], columns),
        table[:, 2] * unit,
        table[:, 3] * sigma,
        None if is_whole else _FIRST,
    )
    residual_sum = float(found["residuals"].values * sigma)
    if by_qr:
        return Reworked(listed, residual_sum, _solved(model, found["triangle"].upper, kept, shift), np.nan)
    products, squares = found["gradient"].values[:, model.design.columns]
    cosines = np.abs(products) / np.sqrt(np.where(squares > 0, squares, np.inf) * max(model.df_resid, 1))
    return Reworked(listed, residual_sum, None, float(cosines.max()))


def design_rows(design: Design, block: Block, rows: Array | slice, columns: Sequence[int] | Array) -> Array:
    """Some rows and coefficients' columns of the design matrix, written out, in the design's scaled units."""
    layout = design.layout
    found = np.ones((len(np.arange(block.rows)[rows]), len(columns)), order="F")
    for out, column in zip(found.T, design.columns[columns].tolist(), strict=True):
        if column < 0:
            out[:] = block.codes[0][rows] == column + layout.lead_cells
        elif 0 < column <= layout.dense:
            out[:] = block.column(column - 1)[rows]
        elif column:
            index, cells = next(pair for pair in layout.cell_slices if column < pair[1].stop)
            out[:] = block.codes[index][rows] == column - cells.start
            if (multiplies := layout.coded[index].multiplies) is not None:
                out *= block.column(multiplies)[rows]
    return found


def in_user_units(design: Design, values: Array, columns: Sequence[int] | Array) -> Array:
    """What `design_rows` gave, without the design's scale."""
    return values / design.units[np.maximum(design.columns[columns], 0)]


def _upper(rows: Array) -> Array:
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _ends(count: int) -> Array:
    return np.arange(count) if count <= _MOST_LISTED else np.r_[: _MOST_LISTED - _LAST, count - _LAST : count]


def _look(design: Design, columns: list[int], kept: Array | None, shift: Array, projection: Projection) -> Several:
    block, used, ends = projection.replayed.block, projection.used, _ends(projection.rows)
    weights = np.ones(projection.rows) if block.weights is None else block.weights[used]
    response = block.column(design.layout.dense)[used].astype(np.float64)
    listed = design_rows(design, block, projection.positions[ends] - projection.chunk.start, columns)
    per_row = [values[ends] for values in (projection.positions, weights, response, projection.residual)]
    found = Several(ends=_Ends(np.column_stack((*per_row, listed))), residuals=Sums(weights @ projection.residual))
    if kept is None:
        found["gradient"] = Sums(_gradient(block, used, weights, projection.residual, shift))
    else:
        shifted = design_rows(design, block, used, kept) - shift[np.maximum(design.columns[kept], 0)]
        whole = np.column_stack((shifted, response - shift[-1])) * np.sqrt(weights)[:, None]
        found["triangle"] = _Triangle(_upper(whole))
    return found


def _gradient(block: Block, used: Array | slice, weights: Array, residuals: Array, shift: Array) -> Array:
    """Each layout column's products with the residuals and with itself. The lead's cells come last."""
    layout, pulls = block.layout, weights * residuals
    found = np.zeros((2, layout.regressors + layout.lead_cells))
    found[:, 0] = pulls.sum(), weights.sum()
    for index in range(layout.dense):
        values = block.column(index)[used] - shift[1 + index]
        found[:, 1 + index] = pulls @ values, weights @ (values * values)
    for index, cells in [*layout.cell_slices, *[(0, slice(layout.regressors, None))] * layout.has_lead]:
        count, multiplies = layout.coded[index]
        times = 1.0 if multiplies is None else block.column(multiplies)[used].astype(np.float64)
        found[:, cells] = [np.bincount(block.codes[index][used], w * times, count) for w in (pulls, weights * times)]
    return found


def _solved(model: Model, upper: Array, kept: Array, shift: Array) -> Array:
    solved, coef = np.zeros(len(kept)), np.full(len(model.aliased), np.nan)
    with np.errstate(all="ignore"):
        for place in reversed(range(len(kept))):
            solved[place] = (upper[place, -1] - upper[place, :-1] @ solved) / upper[place, place]
        if model.design.structure.intercept:
            solved[0] += shift[-1] - shift[np.maximum(model.design.columns[kept], 0)] @ solved
        coef[kept] = solved
        return coef * model.coef_units[:, 0]
