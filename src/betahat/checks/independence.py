"""Independence: does one row's error say anything about the next row's?"""

from __future__ import annotations

import math

import numpy as np

from betahat.checks.cases import Cases
from betahat.checks.refit import Refit
from betahat.checks.significance import neighbour_correlation
from betahat.checks.trials import Trials
from betahat.checks.verdict import HINT_LEVEL, Remedy, Verdict, alarm_level, nothing_found
from betahat.core.block import Array
from betahat.formatting import number
from betahat.inference.covariance import Choice

_LEVEL, _LEAST_CORRELATION = 0.004, 0.1
_FEWEST_PAIRS, _ENOUGH_DF = 5, 30


def check_independence(trials: Trials, clean: Refit) -> Verdict:
    """From the correlation of neighbouring residuals, once curves and unequal spread are allowed for."""
    cases, kind, response = trials.cases, trials.covariance.kind, trials.structure.responses[0].label
    if cases.model.n > cases.model.counts.used:
        return Verdict(
            "unknown", "Rows that stand for several observations have no order in which to look for dependence."
        )
    if not trials.rows.source.ordered:
        return Verdict("unknown", "The rows come in no fixed order. To look for dependence, sort the query by time.")
    correlation, p = _serial_correlation(clean, cases.follows)
    figures = {"correlation": correlation, "p": p}
    level = alarm_level(_LEVEL, clean.df)
    if not (p < level and abs(correlation) >= _LEAST_CORRELATION):
        message = "Neighbouring rows have unrelated errors."
        if p < HINT_LEVEL:
            why = "too weak to matter" if abs(correlation) < _LEAST_CORRELATION else "which could well be chance"
            message = f"The errors of neighbouring rows have a correlation of {number(correlation, 2)}, {why}."
        question = "whether neighbouring rows have related errors"
        return nothing_found(cases.model.df_resid, message, question, _ENOUGH_DF, **figures)
    if _sorted_by_response(cases):
        message = f"The rows are sorted by {response}, which makes neighbours alike, so dependence cannot be judged."
        return Verdict("unknown", message, figures=figures)
    relation = "similar" if correlation > 0 else "opposite"
    finding = f"Neighbouring rows have {relation} errors (correlation {number(correlation, 2)})"
    if kind == "HAC" and trials.covariance.lags:
        return Verdict("ok", f"{finding}, which the HAC standard errors allow for.", figures=figures, allowed_for=True)
    if cases.clusters:
        apart = np.all([codes[1:] != codes[:-1] for codes in cases.clusters], axis=0) & cases.follows
        across, across_p = _serial_correlation(clean, apart)
        # A series that was cut into long clusters has so few pairs across their borders that they do no harm.
        if across_p > level or abs(across) * apart.sum() < _LEAST_CORRELATION * cases.follows.sum():
            message = f"{finding}, but within clusters, which the {kind} standard errors allow for."
            return Verdict("ok", message, figures=figures, allowed_for=True)
        finding += ", even across clusters"
    cause = ", as happens over time or within groups" * (correlation > 0)
    harm = "too small, and p-values too convincing" if correlation > 0 else "wrong"
    message = f"{finding}{cause}. The coefficients are still sound, but standard errors may be {harm}."
    return Verdict("problem", message, _remedy(trials, correlation), figures=figures)


def _serial_correlation(refit: Refit, follows: Array) -> tuple[float, float]:
    """Less the correlation that fitting itself gives residuals, which is large with a level for every few rows."""
    pairs = follows & refit.inside[1:] & refit.inside[:-1]
    spare = np.maximum(1 - refit.leverage, 0.0)
    room = float(np.sqrt(spare[1:] * spare[:-1]) @ pairs)
    if pairs.sum() < _FEWEST_PAIRS or room < 2 or not refit.has_noise:
        return math.nan, 1.0
    directions, cells, shares = refit.hat
    links = np.einsum("ij,ij->j", directions[:, 1:], directions[:, :-1])
    links += shares[1:] * shares[:-1] * (cells[1:] == cells[:-1])
    expected = float(np.clip(-(links @ pairs) / room, -0.99, 0.99))
    most = 4 * math.sqrt(refit.sse / refit.df)  # so that two wild neighbours are not enough
    found = float(np.clip(neighbour_correlation(refit.residual.clip(-most, most), pairs), -0.9999, 0.9999))
    # Fisher's transformation suits a true correlation, but not the fixed one between the rows of a small level.
    scale = math.atanh if abs(expected) < 0.3 else float
    z = abs(scale(found) - scale(expected)) * math.sqrt(pairs.sum() - 1)
    return (found - expected) / (1 - found * expected), math.erfc(z / math.sqrt(2))


def _sorted_by_response(cases: Cases) -> bool:
    """Wholly or within groups. If a predictor climbs along with it, the rows are more likely a series with a trend."""
    own = _one_way(cases.response, cases.follows)
    others = (_one_way(predictor.values, cases.follows, ties=True) for predictor in cases.predictors)
    return own >= 0.7 and not any(other >= min(own, 0.9) for other in others)


def _one_way(values: Array, follows: Array, ties: bool = False) -> float:
    """From 0 if steps go up as often as down, to 1 if all go the same way. With `ties`, level steps count against."""
    steps = np.sign(np.diff(values))[follows]
    return abs(float(steps.sum())) / max(len(steps) if ties else np.count_nonzero(steps), 1)


def _remedy(trials: Trials, correlation: float) -> Remedy | None:
    from betahat.inference.sandwich import default_lags

    if "frequency" in trials.options:
        return None
    n, kept = trials.model.n, min(abs(correlation), 0.97)
    # Andrews' (1991) bandwidth for Bartlett's weights and errors of this first-order correlation.
    lags = max(default_lags(n), min(n // 4, math.ceil(1.1447 * (n * (2 * kept / (1 - kept * kept)) ** 2) ** (1 / 3))))
    advice = "Use HAC standard errors (or, if the rows come in groups such as firms or people, cluster by that column)."
    return trials.robust(Choice("HAC", lags), advice)
