"""Ranges for new rows: of the mean, or of one more observation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from betahat.columns import Chunk, Request
from betahat.core.block import Array
from betahat.core.double import Double, rounded
from betahat.errors import BetahatError
from betahat.fitting.model import Model
from betahat.fitting.predicting import NewRows
from betahat.formula.evaluation import Evaluator
from betahat.formula.replay import checked_weights
from betahat.formula.syntax import unwrapped
from betahat.inference.covariance import Covariance
from betahat.inference.distributions import t_critical

_INVERSES: dict[str, Callable[[Array], Array]] = {
    "log": np.exp,
    "log1p": np.expm1,
    "log2": np.exp2,
    "log10": lambda value: 10.0**value,
    "sqrt": lambda value: np.maximum(value, 0.0) ** 2,
}


class VaryingSpread(Protocol):
    def reach(self, new: NewRows, level: float) -> Array:
        """How far the noise of a row of weight 1 reaches to either side, in the user's units."""


@dataclass(frozen=True)
class Intervals:
    """A picklable function from a chunk of new rows to the columns of `predict_interval`."""

    model: Model
    covariance: Covariance
    level: float
    of_mean: bool
    spread: VaryingSpread | None
    weights: str | None  # the column of the new rows' weights
    unknown: str = "error"

    def request(self) -> Request:
        request = self.model.design.structure.predict_request
        most = min(request.chunk_rows or 2**17, max(1024, 2**20 // (1 + len(self.model.design.plan.chosen))))
        weights = () if self.weights is None or self.weights in request.names else (self.weights,)
        return request._replace(names=request.names + weights, chunk_rows=most)

    def __call__(self, chunk: Chunk) -> dict[str, Any]:
        model, new = self.model, NewRows(self.model, chunk, unknown=self.unknown)
        sigma = model.scaled_sigma[0] * model.response_units[0]
        reach = t_critical(self.level, self.covariance.common_df) * sigma * np.sqrt(self._mean_variance(new))
        if not self.of_mean:
            noise = (
                t_critical(self.level, model.df_resid) * sigma
                if self.spread is None
                else self.spread.reach(new, self.level)
            )
            weights = checked_weights(Evaluator(chunk, {}, {}, False), self.weights)
            # Each part keeps its own degrees of freedom, which few clusters make very different.
            reach = np.hypot(reach, noise if weights is None else noise / np.sqrt(weights))
        prediction = new.predictions[0]
        found: dict[str, Any] = {"prediction": prediction, "low": prediction - reach, "high": prediction + reach}
        found["extrapolated"] = new.extrapolated()
        if (inverse := original_scale(model)) is not None:
            function = _INVERSES[inverse[0]]
            found |= {
                "median": function(prediction),
                "median_low": function(found["low"]),
                "median_high": function(found["high"]),
            }
        return found | {"note": new.reasons()}

    def _mean_variance(self, new: NewRows) -> Array:
        """In units of sigma squared. Directions that a robust covariance cannot see get the classical variance."""
        rest, lead, weight = new.coordinates, new.lead, self.model.basis.lead_weight
        middle, cells = self.covariance.middle, len(weight)
        if middle is None:
            return np.einsum("ij,ij->j", rest, rest) + (0.0 if lead is None else 1 / weight[lead])
        if self.covariance.unseen is not None:
            middle = middle + self.covariance.unseen
        image = middle[cells:, cells:] @ rest
        if isinstance(image, Double):
            return rounded((image * rest).sum(axis=0))
        if lead is None:
            return np.einsum("ij,ij->j", rest, image)
        image += (2 * middle[cells:, :cells] / np.sqrt(weight))[:, lead]
        return np.einsum("ij,ij->j", rest, image) + (middle.diagonal()[:cells] / weight)[lead]


def original_scale(model: Model) -> tuple[str, str] | None:
    """For a left side such as `log(y)`: the function, and the label of what it is applied to."""
    left = unwrapped(model.design.structure.responses[0])
    return (left.value, left.parts[0].label) if left.calls(*_INVERSES) else None


def check_kind(kind: str, spread: str | None) -> None:
    if kind not in ("prediction", "mean"):
        raise BetahatError(f"kind is 'prediction' (one more observation) or 'mean' (their average), not {kind!r}.")
    if spread not in (None, "constant", "varying"):
        raise BetahatError(f"spread is 'constant' or 'varying', not {spread!r}.")
