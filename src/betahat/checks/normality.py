"""Normality: do the errors have the bell shape that prediction ranges assume?"""

from __future__ import annotations

import numpy as np

from betahat.checks.curves import find_curves, real_curves
from betahat.checks.diagnosis import CURVE_LEVEL, uneven_scatter
from betahat.checks.refit import Refit
from betahat.checks.rewriting import Rewrite
from betahat.checks.shape import is_misshapen, long_tails
from betahat.checks.shapiro import shapiro_wilk
from betahat.checks.spread import spread_of
from betahat.checks.trials import Trials
from betahat.checks.verdict import HINT_LEVEL, Remedy, Verdict, alarm_level, nothing_found
from betahat.columns import row_name
from betahat.core.block import Array
from betahat.formatting import percent
from betahat.inference.distributions import t_critical

_LEVEL, _TAIL_HINT_LEVEL = 0.007, 0.02
_FEWEST_DF, _ENOUGH_DF = 10, 40  # for an alarm, and for an all-clear
_FEW = 1000  # rows, beyond which long tails show plainly without their far end
_ENOUGH_FOR_COEFFICIENTS = 50  # residual degrees of freedom, from which estimates are near normal anyway


def check_normality(trials: Trials, clean: Refit, new: Rewrite | None, correlation: float) -> Verdict:
    """On the residuals that are left once odd rows, curves and unequal spread are allowed for.

    `correlation` is that of neighbouring rows, if they were found to be dependent, and otherwise 0.
    """
    residual = clean.standardised()[1] if clean.has_noise and clean.df >= _FEWEST_DF else np.empty(0)
    (w, p), df = shapiro_wilk(residual), trials.model.df_resid
    level = alarm_level(_LEVEL, clean.df)
    # Outliers were left out. If the rest hint at long tails too, they were probably the far end of those tails.
    hinted = (
        0 < len(residual) < _FEW
        and clean.count < trials.cases.fair.sum()
        and long_tails(residual)[1] < _TAIL_HINT_LEVEL
    )
    if not (hinted or is_misshapen(residual, level)) or (correlation and _wanders(clean, correlation)):
        message = "The errors are close to bell-shaped."
        if p < HINT_LEVEL:
            message = "The errors are not exactly bell-shaped, but nothing shows them to be far enough off to matter."
        return nothing_found(df, message, "whether the errors are bell-shaped", _ENOUGH_DF, w=w, p=p)
    residual = (residual - residual.mean()) / residual.std()
    skewness, kurtosis = float(np.mean(residual**2 * residual)), float(np.mean(np.square(residual**2)))
    furthest = int(trials.cases.positions[clean.standardised()[0]][np.abs(residual).argmax()])
    harm = (
        "This affects prediction ranges only: with this many rows, the coefficients and their intervals hold."
        if df >= _ENOUGH_FOR_COEFFICIENTS
        else "This affects prediction ranges and, with so few rows, makes intervals and p-values approximate."
    )
    message = f"{_finding(trials, residual, skewness, kurtosis, furthest)} {harm}"
    figures = {"w": w, "p": p, "skewness": skewness, "kurtosis": kurtosis}
    return Verdict("problem", message, _remedy(trials, clean, skewness, new), figures=figures)


def _wanders(clean: Refit, correlation: float) -> bool:
    """Whether the odd shape is only that of a slowly wandering series, whose steps are normal."""
    pairs = clean.cases.follows & clean.inside[1:] & clean.inside[:-1]
    return not is_misshapen((clean.residual[1:] - correlation * clean.residual[:-1])[pairs], HINT_LEVEL)


def _finding(trials: Trials, residual: Array, skewness: float, kurtosis: float, furthest: int) -> str:
    response = trials.cases.response
    if ((response == response.min()) | (response == response.max())).all():
        return f"{trials.structure.responses[0].label} takes only two values, so its errors cannot be bell-shaped."
    high, low = np.sort(residual)[[-1 - len(residual) // 20, len(residual) // 20]] - np.median(residual)
    if abs(skewness) > 0.4 and (high > -1.3 * low if skewness > 0 else -low > 1.3 * high):
        reach = t_critical(0.95, np.inf)
        return (
            f"The errors are lopsided, with a long tail {'above' if skewness > 0 else 'below'} the fit: "
            f"{percent(float(np.mean(residual > reach)), 2)} of the rows lie above a 95% range and "
            f"{percent(float(np.mean(residual < -reach)), 2)} below it, instead of 2.5% each."
        )
    shape = "are flatter or lumpier than a bell curve"
    if kurtosis > 3.3:
        size = f"{np.abs(residual).max():.0f} times the usual size"
        shape = f"have long tails: most are small and a few are large, such as {size} in {row_name(furthest)}"
    half, most = (
        percent(float(np.mean(np.abs(residual) <= t_critical(level, np.inf))), 3 if level > 0.9 else 2)
        for level in (0.5, 0.99)
    )
    return f"The errors {shape}. A 50% range holds {half} of the rows, and a 99% range {most}."


def _remedy(trials: Trials, clean: Refit, skewness: float, new: Rewrite | None) -> Remedy | None:
    if new is not None and new.refit.has_noise and not is_misshapen(new.refit.standardised()[1], _LEVEL):
        return new.remedy(trials, "makes the errors bell-shaped")
    response = trials.structure.responses[0].label
    for transform in trials.transforms() if skewness > 0 else ():
        tried = trials.transformed(transform, clean.inside)
        if not tried.has_noise or is_misshapen(tried.standardised()[1], 4 * _LEVEL):
            continue
        if not (uneven_scatter(tried).profiles or real_curves(find_curves(tried), CURVE_LEVEL)):
            advice = f"Model {transform}({response}). Tried on the data, this makes the errors bell-shaped."
            return Remedy(advice, trials.formula(transform), trials.options)
    if not spread_of(trials.cases).tail_levels:
        return None
    advice = 'Keep the fit, and ask for ranges with spread="varying", which takes their width from the actual errors.'
    return Remedy(advice, trials.formula(), trials.options, spread="varying")
