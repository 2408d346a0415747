"""Normality: do the errors have the bell shape that prediction ranges assume?"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from betahat.checks.findings import Finding, Remedy, Rewrite, all_clear
from betahat.checks.remedies import Trials
from betahat.checks.search.diagnosis import uneven_spread
from betahat.checks.search.lack_of_fit import find_lack_of_fit, real_curves
from betahat.checks.search.shape import is_misshapen, long_tails, shapiro_wilk
from betahat.checks.thresholds import (
    CURVE_LEVEL,
    ENOUGH_DF_FOR_SHAPE,
    FEWEST_DF_FOR_SHAPE,
    HINT_LEVEL,
    PLAIN_TAILS,
    SHAPE_LEVEL,
    TAIL_HINT_LEVEL,
    alarm_level,
)
from betahat.core.block import Array
from betahat.core.distributions import t_critical


@dataclass(frozen=True, eq=False)
class Normality(Finding):
    shape: Literal["two values", "lopsided", "long tails", "flat"] = "flat"
    beyond: tuple[float, ...] = ()  # the shares of the rows above a 95% range, and below it
    within: tuple[float, ...] = ()  # the shares within a 50% range and a 99% range
    furthest: tuple[int, float] = (0, 0.0)  # a row, and how many times the usual size its error is


def check_normality(trials: Trials) -> Finding:
    """On the residuals that are left once odd rows, curves and unequal spread are allowed for."""
    clean, sample = trials.diagnosis.clean, trials.sample
    residual = clean.standardised()[1] if clean.has_noise and clean.df >= FEWEST_DF_FOR_SHAPE else np.empty(0)
    w, p = shapiro_wilk(residual)
    # Outliers were left out. If the rest hint at long tails too, they were probably the far end of those tails.
    is_trimmed = 0 < len(residual) < PLAIN_TAILS and clean.count < sample.fair.sum()
    hinted = is_trimmed and long_tails(residual)[1] < TAIL_HINT_LEVEL
    if not (hinted or is_misshapen(residual, alarm_level(SHAPE_LEVEL, clean.df))) or _wanders(trials):
        return Normality(all_clear(trials.model.df_resid, ENOUGH_DF_FOR_SHAPE), {"w": w, "p": p})
    residual = (residual - residual.mean()) / residual.std()
    skewness, kurtosis = float(np.mean(residual**2 * residual)), float(np.mean(np.square(residual**2)))
    sizes, (half, most, nearly_all) = np.abs(residual), (t_critical(level, np.inf) for level in (0.5, 0.95, 0.99))
    return Normality(
        "problem",
        {"w": w, "p": p, "skewness": skewness, "kurtosis": kurtosis},
        _remedy(trials, skewness),
        shape=_shape(sample.response, residual, skewness, kurtosis),
        beyond=(float(np.mean(residual > most)), float(np.mean(residual < -most))),
        within=(float(np.mean(sizes <= half)), float(np.mean(sizes <= nearly_all))),
        furthest=(int(sample.positions[clean.standardised()[0]][sizes.argmax()]), float(sizes.max())),
    )


def _wanders(trials: Trials) -> bool:
    """Whether the odd shape is only that of a slowly wandering series, whose steps are normal."""
    serial, clean = trials.found["independence"], trials.diagnosis.clean
    if not (serial.status == "problem" or serial.allowed_for):
        return False
    steps = clean.residual[1:] - serial.figures["correlation"] * clean.residual[:-1]
    return not is_misshapen(steps[trials.sample.follows & clean.inside[1:] & clean.inside[:-1]], HINT_LEVEL)


def _shape(response: Array, residual: Array, skewness: float, kurtosis: float) -> Any:
    if ((response == response.min()) | (response == response.max())).all():
        return "two values"
    high, low = np.sort(residual)[[-1 - len(residual) // 20, len(residual) // 20]] - np.median(residual)
    if abs(skewness) > 0.4 and (high > -1.3 * low if skewness > 0 else -low > 1.3 * high):
        return "lopsided"
    return "long tails" if kurtosis > 3.3 else "flat"


def _remedy(trials: Trials, skewness: float) -> Remedy | None:
    if trials.new_response is not None:
        remedy, refit = trials.new_response
        if refit.has_noise and not is_misshapen(refit.standardised()[1], SHAPE_LEVEL):
            return remedy
    transforms = trials.transforms() if skewness > 0 else []
    for transform in transforms:
        tried = trials.transformed(transform, trials.diagnosis.clean.inside)
        if not tried.has_noise or is_misshapen(tried.standardised()[1], 4 * SHAPE_LEVEL):
            continue
        if not (uneven_spread(tried).profiles or real_curves(find_lack_of_fit(tried), CURVE_LEVEL)):
            return trials.remedy(Rewrite(transform))
    return None
