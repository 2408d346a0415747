"""Whether residuals are so far from normal that it matters."""

from __future__ import annotations

import math

import numpy as np

from betahat.checks.shapiro import shapiro_wilk
from betahat.core.block import Array

# t errors on 7 degrees of freedom fall about this short of Shapiro and Wilk's W of 1, and of Geary's normal ratio.
_LEAST_SHORTFALL, _LEAST_TAIL_SHORTFALL = 0.015, 0.035
_WILD = 5.5  # standard deviations
_TAIL_CHANCE = 0.7  # the share of the level that goes to Geary's test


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
    if tail_p < _TAIL_CHANCE * level and shortfall >= _LEAST_TAIL_SHORTFALL:
        return True
    if not (p < (1 - _TAIL_CHANCE) * level and 1 - w >= _LEAST_SHORTFALL):
        return False
    # One large residual can lower W this far without making any range wrong.
    worst = int(np.abs(residual).argmax())
    return abs(residual[worst]) > _WILD or 1 - shapiro_wilk(np.delete(residual, worst))[0] >= _LEAST_SHORTFALL / 2
