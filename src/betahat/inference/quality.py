"""The numbers that sum up a fit, per coefficient and per response. Arrays broadcast, so groups share them."""

from typing import Any

import numpy as np

from betahat.core.block import Array
from betahat.core.double import rounded
from betahat.core.solving import Solution
from betahat.fitting.model import Model
from betahat.inference.distributions import t_critical, t_p_value


def t_statistic(estimate: Array, se: Array) -> Array:
    """Withheld, as NaN, where there is no noise to judge by."""
    return estimate / np.where(se > 0, se, np.nan)


def tidy_columns(estimate: Array, se: Array, df: Array, level: float) -> dict[str, Any]:
    t, reach = t_statistic(estimate, se), t_critical(level, df) * se
    return {
        "estimate": estimate,
        "se": se,
        "t": t,
        "df": df,
        "p": t_p_value(t, df),
        "low": estimate - reach,
        "high": estimate + reach,
    }


def r_squared(solution: Solution) -> Array:
    """NaN for a response with no variation to explain."""
    share = solution.sse / np.where(solution.total > 0, solution.total, np.nan)
    return np.where((solution.rank == solution.centred)[..., None], 0 * share, np.maximum(1 - share, 0.0))


def adjusted_r_squared(model: Model) -> Array:
    return 1 - (1 - r_squared(model.solution)) * (model.n - int(model.solution.centred)) / (model.df_resid or np.nan)


def log_likelihood(model: Model) -> Array:
    """Gaussian, at its maximum; infinite for an exact fit."""
    with np.errstate(divide="ignore"):
        log_variance = np.log(model.solution.sse / model.n) + 2 * np.log(model.response_units)
    return (model.counts.log_weights - model.n * (np.log(2 * np.pi) + 1 + log_variance)) / 2


def information_criterion(model: Model, penalty: float) -> Array:
    """Sigma counts as a parameter, as in R."""
    return penalty * (model.rank + 1) - 2 * log_likelihood(model)


def column_means_and_deviations(model: Model) -> tuple[Array, Array]:
    """The weighted mean and standard deviation (over n) of each coefficient's column, then of each response."""
    moments, layout = model.moments, model.design.layout
    sums, squares, shift, units = rounded(moments.products)[0], moments.diagonal(), moments.shift, model.design.units
    total = sums[0]
    if moments.lead is not None:  # the lead's cells count back from the end
        cells = rounded(moments.lead)[:, 0]
        sums, squares = np.append(sums, cells), np.append(squares, cells)
        shift, units = np.append(shift, 0 * cells), np.append(units, np.ones(len(cells)))
    wanted = np.r_[model.design.columns, layout.regressors : layout.width]
    means = sums[wanted] / total
    return (means + shift[wanted]) / units[wanted], np.sqrt(
        np.maximum(squares[wanted] / total - means**2, 0.0)
    ) / units[wanted]
