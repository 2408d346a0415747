"""Tests of linear restrictions on the coefficients, under any covariance."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from betahat.core.block import Array
from betahat.core.double import rounded
from betahat.errors import BetahatError
from betahat.fitting.model import Model
from betahat.inference.covariance import Covariance, is_unseen
from betahat.inference.distributions import f_p_value


class FTest(NamedTuple):
    """NaN where the data cannot support the test."""

    f: float
    df: int
    df_resid: float

    @property
    def p(self) -> float:
        return float(f_p_value(self.f, self.df, self.df_resid))


def wald(covariance: Covariance, directions: Array, departures: Array) -> FTest:
    """Test that the true coordinates along orthonormal `directions` differ from the fit's by `departures` sigmas."""
    count = len(directions)
    untestable = FTest(np.nan, count, covariance.common_df)
    if not count or not np.isfinite(departures).all() or is_unseen(directions, covariance.unseen).any():
        return untestable
    if covariance.middle is not None:
        matrix = rounded(directions @ covariance.middle @ directions.T)
        try:
            triangle = np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return untestable
        if (triangle.diagonal() ** 2 < 1e-11 * matrix.diagonal()).any():  # more restrictions than clusters
            return untestable
        departures = np.linalg.solve(triangle, departures)
    f = float(departures @ departures) / count
    if covariance.kind != "CR2":
        return FTest(f, count, covariance.common_df)
    if covariance.small_sample is None:
        raise BetahatError(
            "A test under CR2 needs each cluster's sums, which a saved model leaves out. Fit the model again."
        )
    wishart = covariance.small_sample.degrees_of_freedom(directions)
    return FTest(f * (wishart - count + 1) / wishart, count, wishart - count + 1) if wishart > count - 1 else untestable


def fitted_coordinates(model: Model, response: int = 0) -> Array:
    """Of the response less its shift, which moves only the constant's direction."""
    return model.basis.coordinates_of(np.array([model.design.layout.regressors + response]))[:, 0]


def in_sigmas(model: Model, values: Array, response: int = 0) -> Array:
    return values / (model.scaled_sigma[response] or np.nan)


def model_test(model: Model, covariance: Covariance, response: int) -> FTest:
    """That the model explains nothing beyond a constant, or nothing at all if it spans none."""
    solution = model.solution
    count = model.rank - int(solution.centred)
    if covariance.middle is None:
        explained = max(0.0, solution.total[response] - solution.sse[response])
        return FTest(
            float(in_sigmas(model, explained**0.5, response) ** 2 / (count or np.nan)), count, covariance.common_df
        )
    directions = np.eye(model.rank)
    if solution.centred:  # a reflection takes the constant to the first axis, and so gives the directions across it
        mirror = model.basis.constant()
        mirror[0] += np.copysign(np.linalg.norm(mirror), mirror[0])
        directions = (directions - np.outer(mirror, 2 * mirror / (mirror @ mirror)))[1:]
    return wald(covariance, directions, in_sigmas(model, directions @ fitted_coordinates(model, response), response))
