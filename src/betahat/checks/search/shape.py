"""Whether residuals are so far from normal that it matters, by Geary's test and Shapiro and Wilk's."""

import math
from functools import lru_cache

import numpy as np

from betahat.checks.thresholds import LEAST_SHORTFALL, LEAST_TAIL_SHORTFALL, TAIL_CHANCE, WILD
from betahat.core.block import Array

_MOST_VALUES = 5000  # the approximation's range
# Royston's approximation (Applied Statistics 44, 1995), which R also uses. Polynomials, highest power first.
_END_CORRECTIONS = (
    (-2.706056, 4.434685, -2.071190, -0.147981, 0.221157, 0.0),
    (-3.582633, 5.682633, -1.752461, -0.293762, 0.042981, 0.0),
)
_FEW_MEAN, _FEW_LOG_SD = (-6.714e-4, 0.025054, -0.39978, 0.544), (-0.0020322, 0.062767, -0.77857, 1.3822)
_MANY_MEAN, _MANY_LOG_SD = (0.0038915, -0.083751, -0.31082, -1.5861), (0.0030302, -0.082676, -0.4803)


def long_tails(residual: Array) -> tuple[float, float]:
    """How far Geary's ratio of the mean size to the root mean square falls short of the normal one, and its p-value."""
    n = len(residual)
    shortfall = math.sqrt(2 / math.pi) - float(np.abs(residual - residual.mean()).mean() / residual.std())
    z = (shortfall + 0.2 / n) * math.sqrt(n / (1 - 3 / math.pi))
    return shortfall, math.erfc(z / math.sqrt(2)) / 2


def is_misshapen(residual: Array, level: float) -> bool:
    """Shapiro-Wilk sees any shape, and Geary's test is keener on long tails."""
    w, p = shapiro_wilk(residual)
    if math.isnan(w):
        return False
    shortfall, tail_p = long_tails(residual)
    if tail_p < TAIL_CHANCE * level and shortfall >= LEAST_TAIL_SHORTFALL:
        return True
    if not (p < (1 - TAIL_CHANCE) * level and 1 - w >= LEAST_SHORTFALL):
        return False
    # One large residual can lower W this far without making any range wrong.
    worst = int(np.abs(residual).argmax())
    return abs(residual[worst]) > WILD or 1 - shapiro_wilk(np.delete(residual, worst))[0] >= LEAST_SHORTFALL / 2


def shapiro_wilk(values: Array) -> tuple[float, float]:
    """W and its p-value; NaN for fewer than three values, or equal ones. Past 5,000 values, they are thinned evenly."""
    if len(values) > _MOST_VALUES:
        values = values[np.arange(_MOST_VALUES) * len(values) // _MOST_VALUES]
    n = len(values)
    if n < 3 or not values.min() < values.max():
        return math.nan, math.nan
    centred = np.sort(values) - values.mean()
    w = min(float((_coefficients(n) @ centred) ** 2 / (centred @ centred)), 1 - 1e-16)
    if n == 3:
        return w, max(0.0, 6 / math.pi * (math.asin(math.sqrt(w)) - math.pi / 3))
    shortfall = math.log(1 - w)
    if n > 11:
        z = float(shortfall - np.polyval(_MANY_MEAN, math.log(n))) / math.exp(np.polyval(_MANY_LOG_SD, math.log(n)))
    elif (room := 0.459 * n - 2.273 - shortfall) > 0:
        z = float(-math.log(room) - np.polyval(_FEW_MEAN, n)) / math.exp(np.polyval(_FEW_LOG_SD, n))
    else:
        z = math.inf
    return w, math.erfc(z / math.sqrt(2)) / 2


@lru_cache(maxsize=8)
def _coefficients(n: int) -> Array:
    from scipy.special import ndtri

    scores = ndtri((np.arange(1, n + 1) - 0.375) / (n + 0.25))
    found = scores / np.linalg.norm(scores)
    if n > 3:
        count = 2 if n > 5 else 1
        ends = found[::-1][:count] + [np.polyval(correction, n**-0.5) for correction in _END_CORRECTIONS[:count]]
        found *= math.sqrt(1 - 2 * ends @ ends) / np.linalg.norm(found[count:-count])
        found[:count], found[-count:] = -ends, ends[::-1]
    return found
