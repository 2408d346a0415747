"""Linearity: does the formula capture the shape of the relationship?"""

from __future__ import annotations

import math

import numpy as np

from betahat.checks.cases import Predictor
from betahat.checks.curves import LEAST_SIZE, Curve, criterion, real_curves
from betahat.checks.diagnosis import CURVE_LEVEL, Diagnosis, uneven_scatter
from betahat.checks.mending import Mended
from betahat.checks.rewriting import Rewrite, logged, rewrite, typical_error
from betahat.checks.trials import Trials
from betahat.checks.verdict import HINT_LEVEL, Verdict, nothing_found
from betahat.formatting import number


def check_linearity(trials: Trials, diagnosis: Diagnosis) -> tuple[Verdict, Rewrite | None]:
    """With the formula that removes the curve, if there is one."""
    plain, curves = diagnosis.plain, diagnosis.curves
    if diagnosis.mended is None:
        figures = {"p": curves[0].p, "size": curves[0].size} if curves else {}
        message = "The residuals show no curve and no missed interaction."
        if not curves and plain.has_noise:
            message = "The model has no predictor that could bend or interact in a way that it misses."
        elif curves and curves[0].p < CURVE_LEVEL:
            message = f"There is a faint curve, but at under {LEAST_SIZE:.0%} of the noise it is too small to matter."
        elif curves and curves[0].p < HINT_LEVEL:
            message = "The residuals hint at a curve or an interaction, but too weakly to rely on."
        return nothing_found(trials.model.df_resid, message, "whether the relationship is straight", **figures), None
    real = real_curves(curves, 2 * CURVE_LEVEL)
    curve = next((curve for curve in real if curve.candidate.kind != "fitted"), real[0])
    missed = (plain.residual - diagnosis.mended.refit.residual) if diagnosis.mended.steps else curve.departure
    unit = typical_error(trials.model)
    missed = np.abs(missed / trials.cases.root_weight)[plain.inside]
    response = trials.structure.responses[0].label
    message = (
        f"{_finding(curve, response)} The fit misses the average of {response} by about "
        f"{number(math.sqrt(np.mean(missed * missed)) * unit, 2)}, and in places by {number(missed.max() * unit, 2)}. "
        "This distorts the coefficients and the predictions."
    )
    columns = tuple(along.label for along in curve.candidate.along if curve.candidate.kind != "fitted")
    mended, transform = _best_response(trials, diagnosis, diagnosis.mended)
    new = rewrite(trials, mended, transform)
    effect = f"{'reduces' if mended.left else 'removes'} the pattern"
    if new is not None and transform is None and new.error < 0.99 * (before := math.sqrt(plain.sse / plain.df) * unit):
        effect += f", and the typical error falls from {number(before, 3)} to {number(new.error, 3)}"
    remedy = None if new is None else new.remedy(trials, effect)
    return Verdict("problem", message, remedy, columns, figures={"p": curve.p, "size": curve.size}), new


def _finding(curve: Curve, response: str) -> str:
    first, *others = curve.candidate.along
    if others:
        return f"The effect of {first.label} on {response} depends on {others[0].label}, which the formula leaves out."
    if isinstance(first, Predictor) and first.node is None:
        return f"The residuals follow a curve from low predictions of {response} to high ones."
    return f"{response} bends with {first.label} in a way that the formula does not follow."


def _best_response(trials: Trials, diagnosis: Diagnosis, mended: Mended) -> tuple[Mended, str | None]:
    """The response as it is or its logarithm, each with the terms it needs, by which makes the data likelier."""
    inside = diagnosis.plain.inside
    if (rival := logged(trials, inside)) is None:
        return mended, None
    jacobian = 2 * float(np.log(trials.cases.response[inside] / typical_error(trials.model)).sum())
    better = _criterion(rival) + jacobian + 2 * bool(rival.steps) < _criterion(mended)
    spoils = bool(uneven_scatter(rival.refit).profiles) and not diagnosis.scatter.profiles
    return (rival, "log") if not rival.left and (mended.left or (better and not spoils)) else (mended, None)


def _criterion(mended: Mended) -> float:
    """A term that may take a variable's place counts for less than a column."""
    columns = sum(len(step.columns) if step.replaces is None else 0.4 for step in mended.steps)
    return criterion(mended.refit, mended.refit.sse, columns)
