"""What each row does to the fit. Leaving a row out has a closed form, so nothing is refitted."""

from __future__ import annotations

from functools import partial

import numpy as np

from betahat.core.block import Array
from betahat.errors import BetahatError
from betahat.fitting.rows import Projection, Rows, joined
from betahat.fitting.states import Sums
from betahat.inference.meat import FULL_LEVERAGE

AUGMENT_COLUMNS = ("fitted", "residual", "leverage", "std_residual", "student_residual", "cooks_d", "dffits")
_MOST_DFBETAS = 500_000_000


def spare_leverage(projection: Projection) -> Array:
    """1 − leverage, or NaN for a row that the fit must pass through."""
    spare = 1 - projection.leverage
    spare[spare < 1 - FULL_LEVERAGE] = np.nan
    return spare


def studentised(standardised: Array, df_resid: int) -> Array:
    """Each residual against the sigma of the other rows."""
    return standardised * sigma_ratio(standardised, df_resid)


def sigma_ratio(standardised: Array, df_resid: int) -> Array:
    """Sigma over the sigma without each row."""
    return np.sqrt((df_resid - 1 or np.nan) / np.maximum(df_resid - standardised * standardised, 0.0))


def augment_columns(rows: Rows) -> dict[str, Array]:
    model = rows.model
    sigma = float(model.scaled_sigma[0]) if model.has_noise else 0.0
    parts = rows.map(partial(_augment, model.rank, model.df_resid, sigma, float(model.response_units[0])))
    return dict(zip(AUGMENT_COLUMNS, joined(list(parts)), strict=True))


def _augment(rank: int, df_resid: int, sigma: float, unit: float, projection: Projection) -> Array:
    out = np.empty((len(AUGMENT_COLUMNS), projection.rows))
    fitted, residual, leverage, standardised, student, cooks, dffits = out
    block, offset = projection.replayed.block, projection.replayed.offset
    np.multiply(projection.residual, sigma * unit, out=residual)
    np.multiply(block.column(block.layout.dense)[projection.used], np.float64(unit), out=fitted)
    fitted -= residual if offset is None else residual - offset[projection.used]
    np.minimum(projection.leverage, 1.0, out=leverage)
    spare = spare_leverage(projection) if sigma else np.nan
    np.divide(projection.weighted_residual, np.sqrt(spare), out=standardised)
    student[:], odds = studentised(standardised, df_resid), leverage / spare
    np.multiply(standardised * standardised, odds / rank, out=cooks)
    np.multiply(student, np.sqrt(odds), out=dffits)
    return projection.per_input_row(out)


def dfbetas_columns(rows: Rows) -> dict[str, Array]:
    model = rows.model
    if model.counts.rows * len(model.coef) > _MOST_DFBETAS:
        raise BetahatError(
            f"DFBETAS would be {model.counts.rows:,} rows by {len(model.coef):,} columns. "
            "See dffits in augment() instead."
        )
    scaled = model.contrasts / model.solution.unit_se[model.design.order][:, None]
    parts = rows.map(partial(_dfbetas, scaled if model.has_noise else scaled * np.nan, model.df_resid))
    return dict(zip(model.design.names, joined(list(parts)), strict=True))


def _dfbetas(contrasts: Array, df_resid: int, projection: Projection) -> Array:
    cells, spare = len(projection.lead_weight), spare_leverage(projection)
    moves = contrasts[:, cells:] @ projection.coordinates
    if projection.lead is not None:
        moves += (contrasts[:, :cells] / np.sqrt(projection.lead_weight))[:, projection.lead]
    pull = projection.residual if projection.weights is None else projection.residual * projection.weights
    moves *= pull / spare * sigma_ratio(projection.weighted_residual / np.sqrt(spare), df_resid)
    return projection.per_input_row(moves)


def press(rows: Rows) -> float:
    model = rows.model
    sigma = float(np.nan_to_num(model.scaled_sigma[0]) * model.response_units[0])
    total = rows.fold(_left_out_errors).values
    return total * sigma * sigma if total == total else np.inf


def _left_out_errors(projection: Projection) -> Sums:
    squares = (projection.weighted_residual / spare_leverage(projection)) ** 2
    return Sums(float((squares if projection.frequency is None else squares * projection.frequency).sum()))
