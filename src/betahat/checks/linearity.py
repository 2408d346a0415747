"""Linearity: does the formula capture the shape of the relationship?"""

from __future__ import annotations

import math

import numpy as np

from betahat.checks.cases import Predictor
from betahat.checks.curves import LEAST_SIZE, Curve, criterion, find_curves, real_curves
from betahat.checks.diagnosis import CURVE_LEVEL, Diagnosis, uneven_scatter
from betahat.checks.mending import Mended, mend
from betahat.checks.trials import Cure, Trials
from betahat.checks.verdict import HINT_LEVEL, Remedy, Verdict, nothing_found
from betahat.errors import listing
from betahat.fitting.model import Model
from betahat.formula.terms import Term
from betahat.present.numbers import number

_CLEARLY_BETTER = 6.0  # in the information criterion


def check_linearity(trials: Trials, diagnosis: Diagnosis) -> tuple[Verdict, Cure | None]:
    """With a formula that removes the curve, if there is one."""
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
    unit = float(trials.model.scaled_sigma[0] * trials.model.response_units[0])
    missed = np.abs(missed / trials.cases.root_weight)[plain.inside]
    response = trials.structure.responses[0].label
    message = (
        f"{_finding(curve, response)} The fit misses the true average of {response} by about "
        f"{number(math.sqrt(np.mean(missed * missed)) * unit, 2)}, and in places by {number(missed.max() * unit, 2)}. "
        "This distorts the coefficients and the predictions."
    )
    columns = tuple(along.label for along in curve.candidate.along if curve.candidate.kind != "fitted")
    mended, transform = _best_response(trials, diagnosis, diagnosis.mended)
    remedy = _remedy(trials, diagnosis, mended, transform)
    verdict = Verdict("problem", message, remedy, columns, figures={"p": curve.p, "size": curve.size})
    return verdict, Cure(remedy, mended.refit) if remedy and transform else None


def _finding(curve: Curve, response: str) -> str:
    first, *others = curve.candidate.along
    if others:
        return f"The effect of {first.label} on {response} depends on {others[0].label}, which the formula leaves out."
    if isinstance(first, Predictor) and first.node is None:
        return f"The residuals follow a curve from low predictions of {response} to high ones."
    return f"{response} bends with {first.label} in a way that the formula does not follow."


def _best_response(trials: Trials, diagnosis: Diagnosis, mended: Mended) -> tuple[Mended, str | None]:
    """The response as it is or its logarithm, each with the terms it needs, by which makes the data likelier."""
    if "log" not in trials.transforms():
        return mended, None
    inside = diagnosis.plain.inside
    logged = trials.transformed("log", inside)
    rival = mend(logged, find_curves(logged))
    sigma = trials.model.scaled_sigma[0] * trials.model.response_units[0]
    jacobian = 2 * float(np.log(trials.cases.response[inside] / sigma).sum())
    better = _criterion(rival) + jacobian + 2 * bool(rival.steps) < _criterion(mended)
    spoils = bool(uneven_scatter(rival.refit).profiles) and not diagnosis.scatter.profiles
    return (rival, "log") if not rival.left and (mended.left or (better and not spoils)) else (mended, None)


def _remedy(trials: Trials, diagnosis: Diagnosis, mended: Mended, transform: str | None) -> Remedy | None:
    inside = diagnosis.plain.inside
    terms = [term for step in mended.steps for term in step.terms]
    if not (terms or transform) or (model := trials.fit(trials.formula(transform, terms), inside)) is None:
        return None
    dropped: list[Term] = []
    for step in mended.steps:
        used = [term for term in trials.structure.terms if step.replaces in term]
        if used == [(step.replaces,)] and used[0] not in dropped:
            fewer = trials.fit(trials.formula(transform, terms, dropped + used), inside)
            if fewer is not None and 2 * model.n * math.log(_error(fewer) / _error(model)) < _CLEARLY_BETTER:
                model, dropped = fewer, dropped + used
    changes = [f"model log({trials.structure.responses[0].label})"] if transform else []
    if terms:
        instead = f" in place of {listing(term[0].label for term in dropped)}" if dropped else ""
        named = listing("an intercept" if term == "1" else term for term in terms)
        changes.append(f"{'use' if dropped else 'add'} {named}{instead}")
    change = " and ".join(changes)
    effect = "reduces" if mended.left else "removes"
    advice = f"{change[0].upper()}{change[1:]}. Tried on the data, this {effect} the pattern"
    if transform is None:
        before = math.sqrt(diagnosis.plain.sse / diagnosis.plain.df) * _error(trials.model)
        if _error(model) < 0.99 * before:
            advice += f", and the typical error falls from {number(before, 3)} to {number(_error(model), 3)}"
    return Remedy(advice + ".", trials.formula(transform, terms, dropped), trials.options)


def _criterion(mended: Mended) -> float:
    """A term that may take a variable's place counts for less than a column."""
    columns = sum(len(step.columns) if step.replaces is None else 0.4 for step in mended.steps)
    return criterion(mended.refit, mended.refit.sse, columns)


def _error(model: Model) -> float:
    return max(float(model.scaled_sigma[0]), 1e-300) * float(model.response_units[0]) or 5e-324
