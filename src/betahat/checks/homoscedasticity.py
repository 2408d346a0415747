"""Homoscedasticity: are the errors about the same size everywhere?"""

from __future__ import annotations

import numpy as np

from betahat.checks.cases import Factor, quantiles
from betahat.checks.curves import find_curves, real_curves
from betahat.checks.diagnosis import CURVE_LEVEL, SCATTER_LEVEL, Diagnosis, uneven_scatter
from betahat.checks.scatter import Profile, height_at
from betahat.checks.trials import Cure, Trials
from betahat.checks.verdict import HINT_LEVEL, Remedy, Verdict, nothing_found
from betahat.columns import level_text
from betahat.core.block import Array
from betahat.errors import listing
from betahat.inference.covariance import Choice
from betahat.present.numbers import digits_for, number

_ENOUGH_DF = 40
_RANGES = 'Prediction ranges need spread="varying", which follows the spread'


def check_homoscedasticity(trials: Trials, diagnosis: Diagnosis, cure: Cure | None, serial: Remedy | None) -> Verdict:
    """`cure` and `serial` are the remedies for a curve and for dependence, which may serve here too."""
    scatter, kind = diagnosis.scatter, trials.covariance.kind
    if not scatter.profiles:
        message = "The errors are about the same size everywhere."
        if scatter.p < SCATTER_LEVEL:
            message = "The size of the errors varies a little, but too little to matter."
        elif scatter.p < HINT_LEVEL:
            message = "The size of the errors may vary, but the signs of it are too weak to rely on."
        question = "whether the errors are the same size everywhere"
        return nothing_found(trials.model.df_resid, message, question, _ENOUGH_DF, p=scatter.p)
    finding, ratio = _finding(trials, scatter.profiles[0], diagnosis.clean.inside)
    columns = tuple(profile.along.label for profile in scatter.profiles)
    if len(columns) > 1:
        finding += f" They also vary with {listing(columns[1:])}."
    figures = {"p": scatter.p, "ratio": ratio}
    if kind != "classical":
        default = "and is the default here" if kind.startswith("HC") else "and is the command line's default"
        message = (
            f"{finding} The {kind} standard errors allow for that, but they mend nothing else. {_RANGES} {default}."
        )
        return Verdict("ok", message, None, columns, figures=figures, allowed_for=True)
    message = (
        f"{finding} The coefficients are still sound, but standard errors and p-values may not be, "
        "and a prediction range of constant width is too narrow in some places and too wide in others."
    )
    return Verdict("problem", message, _remedy(trials, diagnosis, cure, serial), columns, figures=figures)


def _finding(trials: Trials, profile: Profile, inside: Array) -> tuple[str, float]:
    along = profile.along
    if isinstance(along, Factor):
        places = np.unique(along.codes[inside])
        heights = profile.heights[places]
        levels = trials.model.design.levels[along.variable.text].values
        wide, narrow = (level_text(levels[places[place]]) for place in (heights.argmax(), heights.argmin()))
    else:
        knots = profile.knots
        ends = quantiles(along.values[inside], (0.05, 0.95))
        ends = ends if ends[0] < ends[1] else knots[[0, -1]]
        places = np.concatenate((ends, knots[(knots > ends[0]) & (knots < ends[1])]))
        heights = height_at(places, knots, profile.heights)
        is_date = (
            along.node is not None and along.node.kind == "name" and trials.structure.kinds[along.node.value] == "date"
        )
        wide, narrow = (
            str(np.datetime64(int(value), "D")) if is_date else f"about {_place(value, ends[1] - ends[0])}"
            for value in places[[heights.argmax(), heights.argmin()]]
        )
    ratio = float(heights.max() / heights.min())
    weighted = "weighted " * (trials.structure.spec.weights is not None)
    places_compared = f"where {along.label} is {wide} as where it is {narrow}"
    return f"The {weighted}errors are {number(ratio, 2)} times as large {places_compared}.", ratio


def _place(value: float, width: float) -> str:
    digits = 2 if abs(value) < 3 * width else digits_for(value, width)
    return number(float(f"{value:.{digits}g}"), digits)


def _remedy(trials: Trials, diagnosis: Diagnosis, cure: Cure | None, serial: Remedy | None) -> Remedy:
    response, inside = trials.structure.responses[0].label, diagnosis.clean.inside
    if cure is not None and not uneven_scatter(cure.refit).profiles:
        return cure.reused("evens out the errors")
    if diagnosis.mended is None and "log" in trials.transforms():
        tried = trials.transformed("log", inside)
        # A looser bar than for an alarm: the remedy must leave no hint of either fault.
        if uneven_scatter(tried).p > 0.1 and not real_curves(find_curves(tried), 10 * CURVE_LEVEL):
            advice = f"Model log({response}). Tried on the data, this evens out the errors and adds no curve."
            return Remedy(
                f"{advice} Coefficients then describe proportional changes.", trials.formula("log"), trials.options
            )
    if serial is not None:
        advice = f"The HAC standard errors that allow for dependent rows allow for this too. {_RANGES}."
        return Remedy(advice, serial.formula, serial.options, serial.intervals)
    return trials.robust(Choice("HC3"), "Use HC3 standard errors, with which prediction ranges also follow the spread.")
