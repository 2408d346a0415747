"""From moments to coefficients, with an estimate of how many digits they can be trusted to."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from betahat.core.block import Array
from betahat.core.double import Number, rearranged, rounded, row_products, side_by_side, sqrt
from betahat.core.factoring import factor, inverse_factor
from betahat.core.moments import Moments

EPS = float(np.finfo(np.float64).eps)
PROMISE = 1e-10
# The error of a sum of products, over the product of its two columns' lengths, on each route.
_FAST_UNIT, _PRECISE_UNIT = 2.0**-48, 2.0**-100
_MOST_EASY_COLUMNS = 96
_TRUE = np.asarray(True)


class Plan(NamedTuple):
    """What to solve for. The solution's coefficients are the lead's cells that occur, then `chosen`."""

    chosen: Array  # layout columns, in the order that decides aliasing; an intercept is column 0 and comes first
    constant: Literal["none", "intercept", "lead", "lead contrasts"]  # contrasts: the first cell, then differences
    eps: Array  # per layout column, the rounding unit of the type that it came in
    formed: Array | None  # per layout column, whether the fast route rounds it as it forms it
    # Where several columns come from one float32 input: the places in `chosen` of the first from each, and their eps.
    inputs: tuple[Array, Array] | None = None


@dataclass(slots=True)
class Solution:
    """Least squares for each response. Leading axes, if any, run over groups."""

    coef: Array  # coefficients × responses; NaN if aliased
    unit_se: Array  # standard errors over sigma
    sse: Array  # exactly 0 for an exact fit
    total: Array  # sum of squares, about the mean if `centred`
    centred: Array
    rank: Array
    kept: Array  # of the chosen columns
    shift: Array  # per layout column; these four act on columns less their shift
    whitener: Number
    slopes: Number
    dependencies: Number | None
    lead_means: Number | None  # of the chosen columns, then the responses, in each lead cell that occurs
    loadings: Array  # each coefficient as a combination of the whitened columns' coordinates


class Doubt(NamedTuple):
    """How far rounding may have moved a solution."""

    exact_below: Array  # the SSE under which a fit is exact
    sse_noise: Array
    coef_noise: Array
    se_error: Array  # relative, from the design alone

    def sse_error(self, solution: Solution) -> Array:
        """The worst relative error of any response's SSE."""
        return (self.sse_noise / np.maximum(solution.sse, 1e-300)).max(axis=-1)

    def error(self, solution: Solution, observations: Array | float) -> Array:
        """The worst relative error of a coefficient or standard error, as the promise measures it."""
        variance = solution.sse / np.maximum(observations - solution.rank, 1.0)[..., None]
        yardstick = (
            solution.unit_se[..., None] * np.sqrt(np.where(variance > 0, variance, solution.total))[..., None, :]
        )
        coef_error = self.coef_noise / (np.maximum(np.abs(solution.coef), yardstick) + 1e-300)
        return np.fmax.reduce(coef_error, axis=(-2, -1), initial=0.0) + self.se_error + self.sse_error(solution) / 2


def with_sse(solution: Solution, doubt: Doubt, sse: Array) -> tuple[Solution, Doubt]:
    """Take in the SSE that a pass over the residuals found."""
    settled = np.where(sse <= doubt.exact_below, 0.0, sse)
    return replace(solution, sse=settled), doubt._replace(sse_noise=np.zeros_like(sse))


def refined(solution: Solution, doubt: Doubt, plan: Plan, sse: Array, leftover: Array) -> tuple[Solution, Doubt]:
    """One step of refinement, from the residuals' SSE and what is `leftover` of them in each direction.

    The moments' rounding errors then bear on the small correction instead of on the whole response.
    """
    slopes = solution.slopes + solution.whitener[:, solution.kept] @ leftover
    shift, response_shift = solution.shift[plan.chosen], solution.shift[-len(sse) :]
    coef = with_constants(slopes, shift, plan, solution.lead_means, response_shift)
    coef = np.where(np.isnan(solution.coef) | (solution.coef == 0), solution.coef, coef)
    doubt = doubt._replace(coef_noise=doubt.coef_noise * np.minimum(1.0, 100 * doubt.se_error + 1e-14))
    return with_sse(replace(solution, coef=coef, slopes=slopes), doubt, sse - (leftover * leftover).sum(axis=0))


def solve(moments: Moments, plan: Plan) -> tuple[Solution, Doubt]:
    """Solve in the precision of the moments."""
    unit = _PRECISE_UNIT if moments.precise else _FAST_UNIT
    first, chosen = moments.layout.regressors, plan.chosen
    norms = moments.norms()
    sums = moments.products[..., 0, :]
    total = moments.squares - sums[..., first:] * (sums[..., first:] / sums[..., :1])
    if plan.constant == "none":
        moments = moments.shifted_to(np.zeros_like(moments.shift))
    spread = np.sqrt(np.maximum(moments.spread, moments.diagonal()))
    scales = spread
    if plan.formed is not None and not moments.precise:
        scales = np.where(plan.formed, np.sqrt(spread * np.maximum(spread, norms)), spread)

    rows, squares = moments.products, moments.squares
    if len(chosen) == first and not moments.layout.coded:
        gram, cross = rows[..., :first], rows[..., first:]
    else:
        rows = rows[..., chosen, :]
        gram, cross = rows[..., chosen], rows[..., first:]
    lead_means = lead_weight = None
    if moments.lead is not None:
        lead_weight, lead_means, gram, cross, squares = _within_lead(moments.lead, chosen, first, gram, cross, squares)
    if plan.constant == "none":  # the constant joins the responses, to learn whether the columns span it
        cross, squares = side_by_side(cross, rows[..., :1]), side_by_side(squares, sums[..., :1])

    lengths, noise = scales[..., chosen], unit**0.5 * spread[..., chosen]
    tolerance = 3 * (plan.eps * norms)[..., chosen]
    if plan.inputs is not None:
        firsts, eps = plan.inputs
        own = 3 * eps * norms[..., chosen[firsts]] + noise[..., firsts]
        kept = factor(gram[..., firsts, :][..., firsts], cross[..., firsts, :], squares, own).kept
        tolerance[..., firsts] = np.where(kept | (eps == EPS), tolerance[..., firsts], norms[..., chosen[firsts]])
    found = factor(gram, cross, squares, tolerance + noise)
    unsure = np.zeros(found.kept.shape[:-1], bool)
    if found.dependencies is not None and not moments.precise:
        excess = np.abs(found.dependencies) * (noise - tolerance)[..., None]
        unsure = (excess.sum(axis=-2) > 0).any(axis=-1)
    centred = np.ones(unsure.shape, bool)
    if plan.constant == "none":
        reach = (np.abs(rounded(found.slopes)[..., -1]) * (tolerance + noise)).sum(axis=-1)
        centred = rounded(found.sse)[..., -1] <= reach * reach
        unsure = unsure | (centred & (not moments.precise))  # the fast route's noise can pass for a constant
        found = found._replace(slopes=found.slopes[..., :-1], sse=found.sse[..., :-1])

    shift = moments.shift[..., chosen]
    coef = with_constants(found.slopes, shift, plan, lead_means, moments.shift[..., first:])
    loadings = with_constants(found.whitener, shift, plan, lead_means)
    unit_variance = (loadings * loadings).sum(axis=-1)
    rank, column_norms = found.kept.sum(axis=-1), norms[..., chosen]
    if lead_weight is not None:
        cells = len(lead_weight)
        unit_variance[:cells] += 1 / lead_weight
        column_norms = np.concatenate((np.sqrt(lead_weight), column_norms))
        if plan.constant == "lead contrasts":
            unit_variance[1:cells] += 1 / lead_weight[0]
            column_norms[0] = norms[0]
        rank = rank + cells
    exact_below = (4 * EPS * (norms[..., first:] + (column_norms[..., None, :] @ np.abs(coef))[..., 0, :])) ** 2

    # First-order perturbation: each product is off by `unit` times its columns' lengths, with independent signs.
    sensitivity = loadings @ (rounded(found.whitener) * lengths[..., None]).mT
    reach_squared = np.maximum((sensitivity * sensitivity).sum(axis=-1), unit_variance)
    sse_noise = unit * (((rounded(found.slopes) * lengths[..., None]) ** 2).sum(axis=-2) + scales[..., first:] ** 2)
    coef_noise = np.sqrt(reach_squared[..., None] * (unit / 16 * sse_noise)[..., None, :])
    se_error = unit / 2 * np.fmax.reduce(reach_squared / unit_variance, axis=-1, initial=0.0) + unsure

    sse = np.maximum(rounded(found.sse), 0.0)
    exact = sse + sse_noise <= exact_below
    if moments.precise:  # what is left of an exact zero
        coef = np.where(np.abs(coef) * column_norms[..., None] <= 1e-28 * norms[..., None, first:], 0.0, coef)
    unit_se = np.sqrt(unit_variance)
    if found.dependencies is not None:
        aliased = np.zeros(unit_se.shape, bool)
        aliased[..., aliased.shape[-1] - len(chosen) :] = ~found.kept
        coef[aliased], unit_se[aliased] = np.nan, np.nan
    if exact.any():
        sse, sse_noise = np.where(exact, 0.0, sse), np.where(exact, 0.0, sse_noise)
    total = np.maximum(rounded(total), 0.0)
    if plan.constant == "none":
        total = np.where(centred[..., None], total, rounded(moments.squares))
    solution = Solution(
        coef, unit_se, sse, total, centred, rank, found.kept, moments.shift,
        found.whitener, found.slopes, found.dependencies, lead_means, loadings,
    )  # fmt: skip
    return solution, Doubt(exact_below, sse_noise, coef_noise, se_error)


def solve_if_easy(moments: Moments, plan: Plan, observations: float, target: float) -> tuple[Solution, float] | None:
    """`solve` and its error, for numeric columns with an intercept, where blunt bounds already meet the target.

    A small fit spends most of its time on the sharp bounds, and most small fits have no need of them.
    """
    first = len(plan.chosen)
    if (
        moments.precise
        or first > _MOST_EASY_COLUMNS
        or moments.layout.coded
        or moments.layout.responses > 1
        or plan.constant != "intercept"
        or plan.formed is not None
        or plan.inputs is not None
    ):
        return None
    # With the response as a last column, the factor's corner is the residual's length and its inverse holds the slopes.
    products, shift, whole = moments.products, moments.shift, np.zeros((first + 1, first + 1))
    whole[:first], whole[first, first:] = products, moments.squares
    if observations <= first or (inverse := inverse_factor(whole)) is None:
        return None
    spread = np.maximum(moments.spread, whole.diagonal())
    *inflations, cancellation = (spread @ (inverse * inverse)).tolist()
    condition, weight, length = sum(inflations), whole.item(0), 1 / inverse.item(-1)
    error = _FAST_UNIT / 4 * (2 * condition + 2 * cancellation + (condition * cancellation * observations) ** 0.5)
    # The inputs' own rounding, over their spread. Well short of 1, no column is aliased and the fit is not exact.
    columns = zip(plan.eps.tolist(), shift.tolist(), spread.tolist(), strict=True)
    rounding = sum([eps * eps * (1 + centre * centre * weight / squares) for eps, centre, squares in columns])
    if not (error <= target and rounding * (condition + cancellation) < 1e-3):
        return None
    loadings = inverse[:first].copy()
    loadings[0] -= shift @ inverse
    coef, loadings = 0.0 - loadings[:, first:] * length, loadings[:, :first]
    sse, total = np.array([[length * length], [whole.item(-1) - whole.item(first) ** 2 / weight]])
    solution = Solution(
        coef, np.sqrt(np.vecdot(loadings, loadings)), sse, total, _TRUE, np.array(first), plan.chosen >= 0, shift,
        inverse[:first, :first], inverse[:first, first:] * -length, None, None, loadings,
    )  # fmt: skip
    return solution, error


def _within_lead(
    lead: Number, chosen: Array, first: int, gram: Number, cross: Number, squares: Number
) -> tuple[Array, Number, Number, Number, Number]:
    """Each lead cell's weight and means, and the products of what is left about those means."""
    lead = lead[rounded(lead)[:, 0] > 0]
    weight, sums = lead[:, :1], side_by_side(lead[:, chosen], lead[:, first:])
    coordinates = rearranged(np.ascontiguousarray, (sums / sqrt(weight)).mT)
    count = len(chosen)
    between = row_products(coordinates[:count], coordinates)
    squares = squares - (coordinates[count:] * coordinates[count:]).sum(axis=-1)
    means = rearranged(np.ascontiguousarray, sums / weight)  # as a loaded model has them, since BLAS rounds by layout
    return rounded(weight)[:, 0], means, gram - between[:, :count], cross - between[:, count:], squares


def with_constants(
    slopes: Number, shift: Array, plan: Plan, lead_means: Number | None, response_shift: Array | None = None
) -> Array:
    """Weights on the shifted, chosen columns as weights on the design's own: the shift moves into the constants."""
    if plan.constant == "none":
        return rounded(slopes).copy()
    origin = shift[..., None, :] @ slopes
    if response_shift is not None:
        origin = origin - response_shift[..., None, :]
    if lead_means is None:
        out = slopes.copy()
        out[..., :1, :] -= origin
        return rounded(out)
    count = shift.shape[-1]
    cells = -(lead_means[:, :count] @ slopes)
    if response_shift is not None:
        cells = cells + lead_means[:, count:]
    constants = rounded(cells - origin)
    if plan.constant == "lead contrasts":
        constants[1:] = rounded(cells[1:] - cells[:1])
    return np.concatenate((constants, rounded(slopes)))
