"""Homoscedasticity: are the errors about the same size everywhere?"""

from __future__ import annotations

import numpy as np

from betahat.checks.cases import Factor, quantiles
from betahat.checks.diagnosis import SCATTER_LEVEL, Diagnosis, uneven_scatter
from betahat.checks.rewriting import Rewrite, logged, rewrite
from betahat.checks.scatter import Profile, height_at
from betahat.checks.trials import Trials
from betahat.checks.verdict import HINT_LEVEL, Remedy, Verdict, nothing_found
from betahat.columns import level_text
from betahat.core.block import Array
from betahat.errors import listing
from betahat.formatting import digits_for, number
from betahat.inference.covariance import Choice

_ENOUGH_DF = 40
_RANGES = 'Prediction ranges need spread="varying", which follows the spread'


def evening_rewrite(trials: Trials, diagnosis: Diagnosis) -> Rewrite | None:
    """Where there is no curve: a log response, with logarithms of predictors if need be, that evens out the errors."""
    if not diagnosis.scatter.profiles or diagnosis.mended is not None:
        return None
    tried = logged(trials, diagnosis.clean.inside)
    if tried is None or tried.left or not all(step.terms[0].startswith("log(") for step in tried.steps):
        return None
    # A looser bar than for an alarm, since the remedy should leave no hint of the fault.
    return rewrite(trials, tried, "log") if uneven_scatter(tried.refit).p > HINT_LEVEL else None


def check_homoscedasticity(trials: Trials, diagnosis: Diagnosis, new: Rewrite | None, serial: Remedy | None) -> Verdict:
    """`new` is a formula with another response, and `serial` the remedy for dependence; either may serve here."""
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
    return Verdict("problem", message, _remedy(trials, new, serial), columns, figures=figures)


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


def _remedy(trials: Trials, new: Rewrite | None, serial: Remedy | None) -> Remedy:
    if new is not None and not uneven_scatter(new.refit).profiles:
        return new.remedy(trials, "evens out the errors, which are then in proportion to the prediction")
    if serial is not None:
        advice = f"The HAC standard errors that allow for dependent rows allow for this too. {_RANGES}."
        return Remedy(advice, serial.formula, serial.options, serial.intervals)
    return trials.robust(Choice("HC3"), "Use HC3 standard errors, with which prediction ranges also follow the spread.")
