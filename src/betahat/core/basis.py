"""The shifted, orthonormal basis of a fitted design, in which every later statistic is worked out.

Its directions are the absorbed levels, if any, then the other columns made orthonormal to all before them.
"""

import numpy as np

from betahat.core.absorbing import Absorber
from betahat.core.block import Array
from betahat.core.combining import Combination
from betahat.core.double import Double, Number, rounded, side_by_side, zeros
from betahat.core.lazy import cached_property
from betahat.core.moments import Moments
from betahat.core.solving import EPS, Selection, Solution, with_constants

_MOST_ROW_ERROR = 2e-11
_HARMLESS_SHIFT = 100  # in sigmas; below this, a prediction can do without subtracting it


class Basis:
    def __init__(self, moments: Moments, selection: Selection, solution: Solution) -> None:
        self.moments, self.selection, self.solution, self.layout = moments, selection, solution, moments.layout
        self.absorber = Absorber(moments)
        self.rank = int(solution.rank)
        self._kept = slice(None) if solution.dependencies is None else solution.kept
        self._r_inverse = solution.r_inverse[:, self._kept]

    @cached_property
    def contrasts(self) -> Array:
        """Each coefficient, in the solution's order, as a combination of the fit's coordinates."""
        loadings, as_differences = self.solution.loadings[:, self._kept], self.selection.constant == "contrasts"
        return self.absorber.contrasts(loadings, as_differences) if self.absorber.rank else loadings

    def coordinates_of(self, columns: Array) -> Array:
        """The coordinates (rank × columns) of layout columns less their shift."""
        moments, absorber = self.moments.shifted_to(self.solution.shift), self.absorber
        is_level = columns >= self.layout.width
        cross = moments.products[self.selection.chosen][:, columns[~is_level]]
        if moments.absorbed is None:
            return rounded(self._r_inverse.mT @ cross)
        found, sums = np.zeros((self.rank, len(columns))), moments.absorbed[absorber.present][:, columns[~is_level]]
        found[: absorber.rank, ~is_level] = rounded(sums) / np.sqrt(absorber.weights)[:, None]
        found[absorber.rank :, ~is_level] = rounded(self._r_inverse.mT @ (cross - self._level_means.mT @ sums))
        own = absorber.directions(columns[is_level] - self.layout.width)
        found[own, np.flatnonzero(is_level)] = np.sqrt(absorber.weights[own])
        return found

    def constant(self) -> Array:
        """The coordinates of a column of ones."""
        return self.coordinates_of(np.array([0]))[:, 0]

    def turned(self, moments: Moments) -> Array:
        """Sums of products of the design's columns, under any weights, as those of the rows' coordinates."""
        moments, first = moments.shifted_to(self.solution.shift), self.layout.regressors
        _, weights, offsets = self._combination(self._r_inverse, None)
        weights = weights[:first]
        rest = weights.mT @ (moments.products[:, :first] @ weights)
        if moments.absorbed is None or offsets is None:
            return rounded(rest)
        sums, offsets = moments.absorbed[self.absorber.present], offsets[self.absorber.present]
        shifted = sums[:, :first] @ weights
        cross = shifted + sums[:, :1] * offsets
        rest = rounded(rest + offsets.mT @ cross + shifted.mT @ offsets)
        cross = rounded(cross) / np.sqrt(self.absorber.weights)[:, None]
        return np.block([[np.diag(rounded(sums)[:, 0] / self.absorber.weights), cross], [cross.T, rest]])

    @property
    def _level_means(self) -> Number:
        assert self.solution.level_means is not None
        return self.solution.level_means[:, : len(self.selection.chosen)]

    @cached_property
    def needs_precision(self) -> bool:
        """Whether float64 would lose too much in a row's coordinates or residual."""
        return isinstance(self.solution.r_inverse, Double) and self._float64_error > _MOST_ROW_ERROR

    def row_error(self) -> float:
        """How far rounding may move a row's coordinates and its residual, beside their usual sizes."""
        return EPS if self.needs_precision else self._float64_error

    @cached_property
    def _float64_error(self) -> float:
        moments, solution, chosen = self.moments, self.solution, self.selection.chosen
        lengths = np.sqrt(np.abs(moments.shifted_to(solution.shift).diagonal()))
        if self.selection.formed is not None:
            lengths = np.where(self.selection.formed, moments.norms(), lengths)
        size = lengths[chosen] @ np.abs(rounded(solution.slopes)) + lengths[self.layout.regressors :]
        of_residuals = size / np.sqrt(np.where(solution.sse, solution.sse, np.inf))
        return float(EPS * max([*(lengths[chosen] @ np.abs(rounded(solution.r_inverse))), *of_residuals]))

    def _combination(self, on_chosen: Number, on_responses: Array | None) -> Combination:
        """Outputs measured from their mean in each absorbed level, if there are any."""
        layout, outputs = self.layout, on_chosen.shape[1]
        weights = zeros((layout.width, outputs), on_chosen)
        weights[self.selection.chosen] = on_chosen
        if on_responses is not None:
            weights[layout.regressors :, : on_responses.shape[1]] = on_responses
        absorbed = None
        if self.solution.level_means is not None:
            absorbed = zeros((layout.absorbed_levels, outputs), on_chosen)
            every = np.r_[self.selection.chosen, layout.regressors : layout.width]
            absorbed[self.absorber.present] = -(self.solution.level_means @ weights[every])
        return Combination(self.solution.shift, weights, absorbed)

    def _finished(self, combination: Combination, precise: bool) -> Combination:
        if precise:
            return combination
        shift, weights, absorbed = combination
        return Combination(shift, rounded(weights), None if absorbed is None else rounded(absorbed))

    def residuals(self, responses: Array, with_coordinates: bool = False, precise: bool = False) -> Combination:
        """Residuals combined by `responses` (responses × outputs), then the row's dense coordinates."""
        on_chosen = -(self.solution.slopes @ responses)
        if with_coordinates:
            on_chosen = side_by_side(on_chosen, self._r_inverse)
        return self._finished(self._combination(on_chosen, responses), precise or self.needs_precision)

    @cached_property
    def predictions(self) -> Combination:
        """For blocks without responses: each response's fitted value."""
        first = self.layout.regressors
        shift, weights, absorbed = self._combination(self.solution.slopes, -np.eye(self.layout.responses))
        weights[0] = weights[0] + shift[first:]
        shift, weights = shift[:first], weights[:first]
        noise = np.sqrt(self.solution.sse / self.moments.weight)
        if (np.abs(shift) @ np.abs(rounded(weights)) < _HARMLESS_SHIFT * noise).all():
            weights[0] = weights[0] - (shift[None] @ weights)[0]
            shift = np.zeros(first)
        return self._finished(Combination(shift, weights, absorbed), self.needs_precision)

    @cached_property
    def new_coordinates(self) -> Combination:
        """For blocks without responses: a row's dense coordinates, then each dependency's value."""
        solution, first = self.solution, self.layout.regressors
        on_chosen = self._r_inverse
        if solution.dependencies is not None:
            on_chosen = side_by_side(on_chosen, solution.dependencies[:, ~solution.kept])
        shift, weights, absorbed = self._combination(on_chosen, None)
        return self._finished(Combination(shift[:first], weights[:first], absorbed), self.needs_precision)

    @cached_property
    def dependencies(self) -> Array:
        """Per aliased column, the coefficients (in the solution's order) of a combination that is zero in every row."""
        solution = self.solution
        if solution.dependencies is None:
            return np.empty((len(solution.coef), 0))
        shift = solution.shift[self.selection.chosen]
        return with_constants(solution.dependencies[:, ~solution.kept], shift, self.selection, solution.level_means)

    def dependency_slack(self, of_size: float = 1e-12, of_spread: float = 0.0) -> Array:
        """How far from zero rounding may leave each dependency in one row, or these shares of its columns."""
        if self.solution.dependencies is None:
            return np.empty(0)
        typical = self.selection.norms_of(self.moments) / np.sqrt(self.moments.weight)
        weights = np.abs(rounded(self.solution.dependencies)[:, ~self.solution.kept])
        spread = np.sqrt(np.abs(self.moments.diagonal()) / self.moments.weight)
        slack = np.maximum(100 * self.selection.eps, of_size) * typical + of_spread * spread
        return slack[self.selection.chosen] @ weights
