"""The shifted, orthonormal basis of a fitted design, in which every later statistic is worked out.

Its directions are the lead's cells, if there is a lead, then the other columns made orthonormal to all before them.
"""

from __future__ import annotations

import numpy as np

from betahat.core.block import Array
from betahat.core.combining import Combination
from betahat.core.double import Double, Number, rounded, side_by_side, zeros
from betahat.core.lazy import cached_property
from betahat.core.moments import Moments
from betahat.core.solving import EPS, Plan, Solution, with_constants

_MOST_ROW_ERROR = 2e-11
_HARMLESS_SHIFT = 100  # in sigmas; below this, a prediction can do without subtracting it


class Basis:
    def __init__(self, moments: Moments, plan: Plan, solution: Solution) -> None:
        self.moments, self.plan, self.solution, self.layout = moments, plan, solution, moments.layout
        lead_weight = np.empty(0) if moments.lead is None else rounded(moments.lead)[:, 0]
        self.lead_present = lead_weight > 0
        self.lead_weight = lead_weight[self.lead_present]
        self.rank = int(solution.rank)
        self._kept = slice(None) if solution.dependencies is None else solution.kept
        self._whitener = solution.whitener[:, self._kept]

    @cached_property
    def contrasts(self) -> Array:
        """Each coefficient, in the solution's order, as a combination of the fit's coordinates."""
        rest, cells = self.solution.loadings[:, self._kept], len(self.lead_weight)
        if not cells:
            return rest
        found = np.zeros((len(rest), self.rank))
        found[:, cells:] = rest
        found[np.arange(cells), np.arange(cells)] = self.lead_weight**-0.5
        if self.plan.constant == "lead contrasts":
            found[1:cells, 0] = -found[0, 0]
        return found

    def coordinates_of(self, columns: Array) -> Array:
        """The coordinates (rank × columns) of layout columns less their shift."""
        moments = self.moments.shifted_to(self.solution.shift)
        cross = moments.products[self.plan.chosen][:, columns]
        if moments.lead is None:
            return rounded(self._whitener.mT @ cross)
        sums = moments.lead[self.lead_present][:, columns]
        within = cross - self._lead_means.mT @ sums
        rest = rounded(self._whitener.mT @ within)
        return np.concatenate((rounded(sums) / np.sqrt(self.lead_weight)[:, None], rest))

    def constant(self) -> Array:
        """The coordinates of a column of ones."""
        return self.coordinates_of(np.array([0]))[:, 0]

    def turned(self, moments: Moments) -> Array:
        """Sums of products of the design's columns, under any weights, as those of the rows' coordinates."""
        moments, first = moments.shifted_to(self.solution.shift), self.layout.regressors
        _, weights, offsets = self._combination(self._whitener, None)
        weights = weights[:first]
        rest = weights.mT @ (moments.products[:, :first] @ weights)
        if moments.lead is None or offsets is None:
            return rounded(rest)
        sums, offsets = moments.lead[self.lead_present], offsets[self.lead_present]
        shifted = sums[:, :first] @ weights
        cross = shifted + sums[:, :1] * offsets
        rest, cross = (
            rounded(rest + offsets.mT @ cross + shifted.mT @ offsets),
            rounded(cross) / np.sqrt(self.lead_weight)[:, None],
        )
        return np.block([[np.diag(rounded(sums)[:, 0] / self.lead_weight), cross], [cross.T, rest]])

    @property
    def _lead_means(self) -> Number:
        assert self.solution.lead_means is not None
        return self.solution.lead_means[:, : len(self.plan.chosen)]

    @cached_property
    def needs_precision(self) -> bool:
        """Whether float64 would lose too much in a row's coordinates or residual."""
        return isinstance(self.solution.whitener, Double) and self._float64_error > _MOST_ROW_ERROR

    def row_error(self) -> float:
        """How far rounding may move a row's coordinates and its residual, beside their usual sizes."""
        return EPS if self.needs_precision else self._float64_error

    @cached_property
    def _float64_error(self) -> float:
        moments, solution, chosen = self.moments, self.solution, self.plan.chosen
        lengths = np.sqrt(np.abs(moments.shifted_to(solution.shift).diagonal()))
        if self.plan.formed is not None:
            lengths = np.where(self.plan.formed, moments.norms(), lengths)
        size = lengths[chosen] @ np.abs(rounded(solution.slopes)) + lengths[self.layout.regressors :]
        growth = [
            *(lengths[chosen] @ np.abs(rounded(solution.whitener))),
            *(size / np.sqrt(np.where(solution.sse, solution.sse, np.inf))),
        ]
        return float(EPS * max(growth))

    def _combination(self, on_chosen: Number, on_responses: Array | None) -> Combination:
        """Outputs measured, where there is a lead, from their mean in each of its cells."""
        layout, outputs = self.layout, on_chosen.shape[1]
        weights = zeros((layout.width, outputs), on_chosen)
        weights[self.plan.chosen] = on_chosen
        if on_responses is not None:
            weights[layout.regressors :, : on_responses.shape[1]] = on_responses
        lead = None
        if self.solution.lead_means is not None:
            lead = zeros((layout.lead_cells, outputs), on_chosen)
            every = np.r_[self.plan.chosen, layout.regressors : layout.width]
            lead[self.lead_present] = -(self.solution.lead_means @ weights[every])
        return Combination(self.solution.shift, weights, lead)

    def _finished(self, combination: Combination, precise: bool) -> Combination:
        if precise:
            return combination
        shift, weights, lead = combination
        return Combination(shift, rounded(weights), None if lead is None else rounded(lead))

    def residuals(self, responses: Array, with_coordinates: bool = False, precise: bool = False) -> Combination:
        """Residuals combined by `responses` (responses × outputs), then the row's coordinates other than the lead's."""
        on_chosen = -(self.solution.slopes @ responses)
        if with_coordinates:
            on_chosen = side_by_side(on_chosen, self._whitener)
        return self._finished(self._combination(on_chosen, responses), precise or self.needs_precision)

    @cached_property
    def predictions(self) -> Combination:
        """For blocks without responses: each response's fitted value."""
        first = self.layout.regressors
        shift, weights, lead = self._combination(self.solution.slopes, -np.eye(self.layout.responses))
        weights[0] = weights[0] + shift[first:]
        shift, weights = shift[:first], weights[:first]
        noise = np.sqrt(self.solution.sse / rounded(self.moments.products)[0, 0])
        if (np.abs(shift) @ np.abs(rounded(weights)) < _HARMLESS_SHIFT * noise).all():
            weights[0] = weights[0] - (shift[None] @ weights)[0]
            shift = np.zeros(first)
        return self._finished(Combination(shift, weights, lead), self.needs_precision)

    @cached_property
    def new_coordinates(self) -> Combination:
        """For blocks without responses: a row's coordinates other than the lead's, then each dependency's value."""
        solution, first = self.solution, self.layout.regressors
        on_chosen = self._whitener
        if solution.dependencies is not None:
            on_chosen = side_by_side(on_chosen, solution.dependencies[:, ~solution.kept])
        shift, weights, lead = self._combination(on_chosen, None)
        return self._finished(Combination(shift[:first], weights[:first], lead), self.needs_precision)

    @cached_property
    def dependencies(self) -> Array:
        """Per aliased column, the coefficients (in the solution's order) of a combination that is zero in every row."""
        solution = self.solution
        if solution.dependencies is None:
            return np.empty((len(solution.coef), 0))
        shift = solution.shift[self.plan.chosen]
        return with_constants(solution.dependencies[:, ~solution.kept], shift, self.plan, solution.lead_means)

    def dependency_slack(self, of_size: float = 1e-12, of_spread: float = 0.0) -> Array:
        """How far from zero rounding may leave each dependency in one row, or these shares of its columns."""
        if self.solution.dependencies is None:
            return np.empty(0)
        typical = self.moments.norms() / np.sqrt(rounded(self.moments.products)[0, 0])
        weights = np.abs(rounded(self.solution.dependencies)[:, ~self.solution.kept])
        spread = np.sqrt(np.abs(self.moments.diagonal()) / rounded(self.moments.products)[0, 0])
        return (np.maximum(100 * self.plan.eps, of_size) * typical + of_spread * spread)[self.plan.chosen] @ weights

    def lead_places(self, codes: Array) -> Array:
        """The direction of each of the lead's cells."""
        return (
            codes
            if len(self.lead_weight) == len(self.lead_present)
            else (self.lead_present.cumsum() - 1).clip(0)[codes]
        )
