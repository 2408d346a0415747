"""Ranges for new rows: of the mean, or of one more observation."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol, get_args

import numpy as np

from betahat.columns import Chunk, Labels, Request, end_to_end
from betahat.core.block import Array
from betahat.core.distributions import check_level, t_critical
from betahat.core.folds import joined
from betahat.errors import BetahatError
from betahat.fitting.model import Model
from betahat.fitting.new_rows import NewRows, check_unknown
from betahat.formula.evaluation import Evaluator
from betahat.formula.model_matrix import checked_weights
from betahat.formula.syntax import unwrapped
from betahat.sources.base import Source
from betahat.sources.result_tables import Picked

IntervalKind = Literal["prediction", "mean"]
SpreadKind = Literal["constant", "varying"]


class VaryingSpread(Protocol):
    def reach(self, new: NewRows, level: float) -> Array:
        """How far the noise of a row of weight 1 reaches to either side, in the user's units."""


@dataclass(frozen=True)
class Intervals:
    """A picklable function from a chunk of new rows to the columns of `predict_interval`."""

    model: Model
    level: float = 0.95
    kind: str = "prediction"
    spread: VaryingSpread | None = None  # None if it is constant
    weights: str | None = None  # the column of the new rows' weights, if it is not the fit's
    unknown: str = "error"

    def __post_init__(self) -> None:
        check_level(self.level)
        check_unknown(self.unknown)
        if self.kind not in get_args(IntervalKind):
            kinds = "'prediction' (one more observation) or 'mean' (their average)"
            raise BetahatError(f"kind is {kinds}, not {self.kind!r}.")

    @property
    def weight_column(self) -> str | None:
        return self.weights or self.model.spec.weights if self.kind == "prediction" else None

    def lacks_weights(self, source: Source) -> bool:
        return self.weight_column is not None and not source.has(self.weight_column)

    def request(self, source: Source) -> Request:
        request, column = self.model.terms.predict_request, self.weight_column
        if column is not None and self.lacks_weights(source):
            where = "weights=" if column.startswith("(") else f"a column {column!r}, or weights="
            raise BetahatError(f"The fit is weighted, so a prediction range needs each new row's weight. Give {where}.")
        most = min(request.chunk_rows or 2**17, max(1024, 2**20 // (1 + len(self.model.design.selection.chosen))))
        weights = () if column is None or column in request.names else (column,)
        return request._replace(names=request.names + weights, chunk_rows=most)

    def of_all(self, source: Source) -> dict[str, Any]:
        """The notes are left out if there are none, unless they were asked for."""
        parts = list(source.map(self, self.request(source)))
        columns: dict[str, Any] = {name: joined([part[name] for part in parts]) for name in parts[0] if name != "note"}
        if self.unknown == "missing" or any(len(part["note"].values) for part in parts):
            columns["note"] = Picked(*end_to_end([Labels(*part["note"][:2]) for part in parts])[:2])
        return columns

    @np.errstate(all="ignore")
    def __call__(self, chunk: Chunk) -> dict[str, Any]:
        model, new, sigma = self.model, NewRows(self.model, chunk, unknown=self.unknown), self.model.sigma[0]
        reach = t_critical(self.level, model.covariance.common_df) * sigma * np.sqrt(self._mean_variance(new))
        if self.kind == "prediction":
            noise = t_critical(self.level, model.df_resid) * sigma
            noise = noise if self.spread is None else self.spread.reach(new, self.level)
            weights = checked_weights(Evaluator(chunk, {}, {}), self.weight_column)
            # Each part keeps its own degrees of freedom, which few clusters make very different.
            reach = np.hypot(reach, noise if weights is None else noise / np.sqrt(weights))
        prediction, low, high = new.predictions[0], new.predictions[0] - reach, new.predictions[0] + reach
        found = {"prediction": prediction, "low": low, "high": high, "extrapolated": new.extrapolated()}
        if (inverse := unwrapped(model.terms.responses[0]).function.inverse) is not None:
            found |= {"median": inverse(prediction), "median_low": inverse(low), "median_high": inverse(high)}
        return found | {"note": new.reasons()}

    def _mean_variance(self, new: NewRows) -> Array:
        """In units of sigma squared. Directions that a robust covariance cannot see get the classical variance."""
        meat, unseen = self.model.covariance.meat, self.model.covariance.unseen
        if meat is None:
            return new.coordinates.leverage()
        return new.coordinates.quadratic(meat if unseen is None else meat + unseen)


def original_scale(model: Model) -> tuple[str, str] | None:
    """For a left side such as `log(y)`: the function, and the label of what it is applied to."""
    left = unwrapped(model.terms.responses[0])
    return None if left.function.inverse is None else (left.value, left.parts[0].label)
