"""The sum of squared errors at any coefficients: a bowl whose floor is the fit."""

from typing import Any

import numpy as np

from betahat.errors import BetahatError, listing
from betahat.fitting.model import Model
from betahat.inference.inflation import column_coordinates


def sse_at(model: Model, coefficients: Any) -> float:
    """SSE(b) = SSE + ‖X(b − fit)‖², because the residuals are orthogonal to every column."""
    names = model.design.names
    try:
        tried = np.atleast_1d(np.asarray(coefficients, np.float64))
    except (TypeError, ValueError):
        tried = np.empty(0)
    if tried.shape != (len(names),) or not (np.isfinite(tried) | (np.isnan(tried) & model.aliased)).all():
        raise BetahatError(
            f"sse_at() takes a finite number for each of the {len(names):,} coefficients: {listing(names)}."
        )
    step = (np.nan_to_num(tried) - np.nan_to_num(model.coef[:, 0])) / model.coef_units[:, 0]
    with np.errstate(over="ignore"):
        moved = column_coordinates(model, centred=False) @ step
        return float((model.solution.sse[0] + moved @ moved) * model.response_units[0] ** 2)
