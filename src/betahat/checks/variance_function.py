"""The noise of a fit as it varies from place to place, for prediction ranges. A model file stores it."""

from typing import NamedTuple, Protocol

import numpy as np

from betahat.checks.sample import DiagnosticSample, Grouping, Predictor, evaluated, quantiles
from betahat.checks.search.shape import is_misshapen
from betahat.checks.search.spread_pattern import find_spread, height_at
from betahat.checks.thresholds import FEWEST_BEYOND, FEWEST_FOR_TAILS, RANGE_SHAPE_LEVEL, RANGE_SPREAD_LEVEL
from betahat.core.block import Array
from betahat.core.distributions import t_critical
from betahat.fitting.model import Model
from betahat.fitting.new_rows import NewRows
from betahat.formula.syntax import name_node, parse_expression

_TAIL_LEVELS = (0.25, 0.5, 0.8, 0.9, 0.95, 0.975, 0.99, 0.995, 0.999)


class VarianceFunction(NamedTuple):
    """The standard deviation at a row is `scale`, times a broken line per variable, times a ratio per factor."""

    scale: float  # in the user's units, at weight 1
    df: float  # of the t distribution that turns it into a range
    variables: tuple[str, ...] = ()  # expressions; the empty one is the prediction itself
    knots: tuple[Array, ...] = ()  # per variable
    heights: tuple[Array, ...] = ()  # per variable, at its knots
    factors: tuple[str, ...] = ()  # as the formula spells them
    ratios: tuple[Array, ...] = ()  # per factor, at each of the design's levels
    tail_levels: tuple[float, ...] = ()  # none unless the residuals are clearly not normal
    tail_ratios: tuple[float, ...] = ()  # at those levels, their reach over that of normal ones

    def reach(self, new: NewRows, level: float) -> Array:
        """How far the noise of a row of weight 1 reaches to either side, in the user's units."""
        relative = np.ones(new.chunk.rows)
        for text, knots, heights in zip(self.variables, self.knots, self.heights, strict=True):
            relative *= height_at(_variable(new, text), knots, heights)
        for text, ratios in zip(self.factors, self.ratios, strict=True):
            relative *= ratios[new.matrix.codes[text]]
        return relative * (self.scale * self.multiple(level))

    def multiple(self, level: float) -> float:
        """How many standard deviations hold a share `level` of the noise."""
        ratio = np.interp(level, self.tail_levels, self.tail_ratios) if self.tail_levels else 1.0
        return float(t_critical(level, self.df) * ratio)


def _variable(new: NewRows, text: str) -> Array:
    if not text:
        return new.predictions[0]
    node = parse_expression(text)
    if node.names() == [new.model.spec.weights] and node.names()[0] not in new.chunk.columns:
        node = name_node("(weights)")  # given beside the new rows, and not in the column that the fit used
        if node.value not in new.chunk.columns:
            return np.ones(new.chunk.rows)
    return evaluated(new.model, new.chunk, [node])[0]


def variance_function(sample: DiagnosticSample) -> VarianceFunction:
    """From the fit's own residuals, since those are the errors that a range must cover."""
    model, residual = sample.model, sample.drawn.std_residual[sample.rows]
    sigma, shown = float(model.sigma[0]), sample.fair & np.isfinite(residual)
    pattern = find_spread(sample, shown, residual[shown], RANGE_SPREAD_LEVEL)
    evened = residual[shown] / pattern.relative[shown]
    size, df = 1.0, float(model.df_resid)
    if pattern.profiles:
        size = float(np.sqrt(np.mean(evened * evened)))
        df = max(3.0, min(df, len(evened)) / sum(profile.parameters for profile in pattern.profiles) / 2)
    lines = [(profile.along.node, profile) for profile in pattern.profiles if isinstance(profile.along, Predictor)]
    levels = [(profile.along.variable, profile) for profile in pattern.profiles if isinstance(profile.along, Grouping)]
    return VarianceFunction(
        sigma * size,
        df,
        tuple("" if node is None else node.text for node, _ in lines),
        tuple(profile.knots for _, profile in lines),
        tuple(profile.heights for _, profile in lines),
        tuple(variable.text for variable, _ in levels),
        tuple(profile.heights for _, profile in levels),
        *_tails(evened / size),
    )


def _tails(residual: Array) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if len(residual) < FEWEST_FOR_TAILS or not is_misshapen(residual, RANGE_SHAPE_LEVEL):
        return (), ()
    levels = [level for level in _TAIL_LEVELS if (1 - level) * len(residual) >= FEWEST_BEYOND - 1e-9]
    levels.append(len(residual) / (len(residual) + 1))
    # One more observation falls below the kth of n with chance k/(n + 1).
    reaches = quantiles(np.abs(residual), ((level * (len(residual) + 1) - 1) / (len(residual) - 1) for level in levels))
    return tuple(levels), tuple(float(r / t_critical(level, np.inf)) for r, level in zip(reaches, levels, strict=True))


class KnownSpread(Protocol):
    """From a fit's rows, or from its file."""

    @property
    def spread_varies(self) -> bool: ...

    @property
    def variance_function(self) -> VarianceFunction: ...


def shown_spread(model: Model, known: KnownSpread) -> VarianceFunction | None:
    """What the ranges of commands, plots and derivations follow: nothing, unless errors are HC or the spread varies."""
    varies = model.has_noise and (model.covariance.kind.startswith("HC") or known.spread_varies)
    return known.variance_function if varies else None
