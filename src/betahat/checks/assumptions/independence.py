"""Independence: does one row's error say anything about the next row's?"""

import math
from dataclasses import dataclass

import numpy as np

from betahat.checks.findings import Finding, Remedy, Unjudged, all_clear
from betahat.checks.refit import Refit, neighbour_correlation
from betahat.checks.remedies import Trials
from betahat.checks.sample import DiagnosticSample
from betahat.checks.thresholds import (
    ENOUGH_DF_FOR_SERIAL,
    FEWEST_PAIRS,
    LEAST_CORRELATION,
    SERIAL_LEVEL,
    alarm_level,
)
from betahat.core.block import Array
from betahat.inference.covariance import CovSpec
from betahat.inference.sandwich import default_lags


@dataclass(frozen=True, eq=False)
class Independence(Finding):
    """Its figures are the `correlation` of neighbouring rows' errors, and `p`."""


def check_independence(trials: Trials) -> Finding:
    """From the correlation of neighbouring residuals, once curves and unequal spread are allowed for."""
    model, sample, clean = trials.model, trials.sample, trials.diagnosis.clean
    if model.n > model.counts.used:
        return Unjudged("unknown", reason="frequencies")
    if not trials.rows.source.ordered:
        return Unjudged("unknown", reason="unordered")
    correlation, p = _serial_correlation(clean, sample.follows)
    figures, level = {"correlation": correlation, "p": p}, alarm_level(SERIAL_LEVEL, clean.df)
    if not (p < level and abs(correlation) >= LEAST_CORRELATION):
        return Independence(all_clear(model.df_resid, ENOUGH_DF_FOR_SERIAL), figures)
    if _sorted_by_response(sample):
        return Unjudged("unknown", figures, reason="sorted")
    if model.covariance.lags or (sample.clusters and _is_within_clusters(clean, level)):
        return Independence("ok", figures, allowed_for=True)
    return Independence("problem", figures, _remedy(trials, correlation))


def _is_within_clusters(clean: Refit, level: float) -> bool:
    follows = clean.sample.follows
    apart = np.all([codes[1:] != codes[:-1] for codes in clean.sample.clusters], axis=0) & follows
    across, p = _serial_correlation(clean, apart)
    # A series that was cut into long clusters has so few pairs across their borders that they do no harm.
    return bool(p > level or abs(across) * apart.sum() < LEAST_CORRELATION * follows.sum())


def _serial_correlation(refit: Refit, follows: Array) -> tuple[float, float]:
    """Less the correlation that fitting itself gives residuals, which is large with a level for every few rows."""
    pairs = follows & refit.inside[1:] & refit.inside[:-1]
    spare = np.maximum(1 - refit.leverage, 0.0)
    room = float(np.sqrt(spare[1:] * spare[:-1]) @ pairs)
    if pairs.sum() < FEWEST_PAIRS or room < 2 or not refit.has_noise:
        return math.nan, 1.0
    expected = float(np.clip(-(refit.basis.hat_neighbours() @ pairs) / room, -0.99, 0.99))
    most = 4 * math.sqrt(refit.sse / refit.df)  # so that two wild neighbours are not enough
    found = float(np.clip(neighbour_correlation(refit.residual.clip(-most, most), pairs), -0.9999, 0.9999))
    # Fisher's transformation suits a true correlation, but not the fixed one between the rows of a small level.
    scale = math.atanh if abs(expected) < 0.3 else float
    z = abs(scale(found) - scale(expected)) * math.sqrt(pairs.sum() - 1)
    return (found - expected) / (1 - found * expected), math.erfc(z / math.sqrt(2))


def _sorted_by_response(sample: DiagnosticSample) -> bool:
    """Wholly or within groups. If a predictor climbs along with it, the rows are more likely a series with a trend."""
    own = _one_way(sample.response, sample.follows)
    others = (_one_way(predictor.values, sample.follows, ties=True) for predictor in sample.predictors)
    return own >= 0.7 and not any(other >= min(own, 0.9) for other in others)


def _one_way(values: Array, follows: Array, ties: bool = False) -> float:
    """From 0 if steps go up as often as down, to 1 if all go the same way. With `ties`, level steps count against."""
    steps = np.sign(np.diff(values))[follows]
    return abs(float(steps.sum())) / max(len(steps) if ties else np.count_nonzero(steps), 1)


def _remedy(trials: Trials, correlation: float) -> Remedy | None:
    if "frequency" in trials.options:
        return None
    n, kept = trials.model.n, min(abs(correlation), 0.97)
    # Andrews' (1991) bandwidth for Bartlett's weights and errors of this first-order correlation.
    lags = max(default_lags(n), min(n // 4, math.ceil(1.1447 * (n * (2 * kept / (1 - kept * kept)) ** 2) ** (1 / 3))))
    return trials.robust(CovSpec("HAC", lags))
