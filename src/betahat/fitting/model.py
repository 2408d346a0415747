"""A fitted model as a value: its design, its moments and their solution. It holds no rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from betahat.core.basis import Basis
from betahat.core.block import Array
from betahat.core.double import rounded
from betahat.core.lazy import cached_property
from betahat.core.moments import Moments
from betahat.core.solving import Solution
from betahat.fitting.counting import Counts
from betahat.formula.design import Design


@dataclass(frozen=True, eq=False)
class Model:
    """The solution is in the design's scaled units; `coef_units` and `response_units` lead back to the user's."""

    design: Design
    moments: Moments
    counts: Counts
    solution: Solution
    error: float  # the estimated relative error of the coefficients and standard errors

    @cached_property
    def basis(self) -> Basis:
        return Basis(self.moments, self.design.plan, self.solution)

    @property
    def n(self) -> int:
        return int(self.counts.observations)

    @property
    def rank(self) -> int:
        return int(self.solution.rank)

    @property
    def df_resid(self) -> int:
        return int(self.counts.observations) - int(self.solution.rank)

    @property
    def response_units(self) -> Array:
        return self.design.response_units

    @property
    def coef_units(self) -> Array:
        return self.design.coef_units

    def in_user_units(self, per_coefficient: Array) -> Array:
        return per_coefficient if self.design.scale is None else per_coefficient * self.coef_units

    @cached_property
    def coef(self) -> Array:
        """Coefficients × responses, in the user's units."""
        return self.in_user_units(self.solution.coef[self.design.order])

    @cached_property
    def scaled_sigma(self) -> Array:
        """Per response; NaN with no residual degrees of freedom."""
        return np.sqrt(self.solution.sse / (self.df_resid or np.nan))

    @property
    def has_noise(self) -> bool:
        """Whether there are residuals to learn from, in every response."""
        return self.df_resid > 0 and bool(self.solution.sse.all())

    @cached_property
    def aliased(self) -> Array:
        return np.isnan(self.solution.unit_se[self.design.order])

    @cached_property
    def contrasts(self) -> Array:
        """Each coefficient as a combination of the fit's coordinates; zeros if it is aliased."""
        return self.basis.contrasts[self.design.order]

    @cached_property
    def null_vectors(self) -> Array:
        """Coefficients × aliased columns: combinations that are zero in every row, less their rounding noise."""
        design, moments = self.design, self.moments
        vectors = self.basis.dependencies[design.order]
        if not vectors.size:
            return vectors
        columns = np.maximum(design.columns, 0)
        sums = rounded(moments.products)[0]
        centred = np.sqrt(np.abs(moments.diagonal() - sums * sums / sums[0]))
        sizes = np.abs(vectors) * np.where(columns > 0, centred[columns], np.sqrt(sums[0]))[:, None]
        noise = 30 * (design.plan.eps * moments.norms())[columns] @ np.abs(vectors)
        is_intercept = np.array([coefficient.term < 0 for coefficient in design.coefficients])
        varying = sizes[~is_intercept].max(axis=0, initial=0.0)
        floor = np.tile(np.maximum(np.minimum(noise, 1e-3 * varying), 1e-9 * varying), (len(vectors), 1))
        # The intercept takes up the slopes' errors times their columns' means.
        leak = (
            np.abs(moments.shift[columns]) * np.sqrt(sums[0]) / np.where(centred[columns] > 0, centred[columns], np.inf)
        )
        floor[is_intercept] += noise * (1 + leak.sum()) * (varying > noise)
        own = np.flatnonzero(self.aliased)[None, :] == np.arange(len(vectors))[:, None]
        return np.where((sizes > floor) | own, vectors, 0.0)

    def dependencies(self) -> dict[str, list[str]]:
        """For each aliased coefficient, the earlier ones whose columns reproduce its own."""
        names = self.design.names
        return {
            names[own]: [names[other] for other in np.flatnonzero(vector) if other != own]
            for own, vector in zip(np.flatnonzero(self.aliased), self.null_vectors.T, strict=True)
        }
