"""Homoscedasticity: are the errors about the same size everywhere?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.checks.findings import Finding, Remedy, all_clear
from betahat.checks.remedies import Trials
from betahat.checks.sample import Grouping, quantiles
from betahat.checks.search.diagnosis import uneven_spread
from betahat.checks.search.spread_pattern import Profile, height_at
from betahat.checks.thresholds import ENOUGH_DF_FOR_SPREAD, HINT_LEVEL
from betahat.columns import level_text
from betahat.core.block import Array
from betahat.inference.covariance import CovSpec


@dataclass(frozen=True, eq=False)
class Homoscedasticity(Finding):
    """Where along the first of `columns` the errors are largest and smallest."""

    places: Sequence[str | float] = ()  # levels or dates as text, or else values
    span: float = 0.0  # of most of the values


def check_homoscedasticity(trials: Trials) -> Finding:
    pattern = trials.diagnosis.pattern
    if not pattern.profiles:
        return Homoscedasticity(all_clear(trials.model.df_resid, ENOUGH_DF_FOR_SPREAD), {"p": pattern.p})
    places, heights, span = _heights(trials, pattern.profiles[0])
    figures = {"p": pattern.p, "ratio": float(heights.max() / heights.min())}
    ends, columns = [places[heights.argmax()], places[heights.argmin()]], [own.along.label for own in pattern.profiles]
    found = Homoscedasticity("ok", figures, None, tuple(columns), allowed_for=True, places=ends, span=span)
    _try_logarithm(trials)
    if trials.model.covariance.kind != "classical":
        return found
    return replace(found, status="problem", remedy=_remedy(trials), allowed_for=False)


def _heights(trials: Trials, profile: Profile) -> tuple[list[Any], Array, float]:
    """Some places among the rows, and the spread at each."""
    along, knots, inside = profile.along, profile.knots, trials.diagnosis.clean.inside
    if isinstance(along, Grouping):
        codes, levels = np.unique(along.codes[inside]), trials.model.design.levels[along.variable.text].values
        return [level_text(levels[code]) for code in codes], profile.heights[codes], 0.0
    ends = quantiles(along.values[inside], (0.05, 0.95))
    ends = ends if ends[0] < ends[1] else knots[[0, -1]]
    values = np.concatenate((ends, knots[(knots > ends[0]) & (knots < ends[1])]))
    places = values.tolist()
    if along.node is not None and along.node.kind == "name" and trials.model.terms.kinds[along.node.value] == "date":
        places = [str(np.datetime64(int(value), "D")) for value in values]
    return places, height_at(values, knots, profile.heights), ends[1] - ends[0]


def _try_logarithm(trials: Trials) -> None:
    """Where there is no curve: a log response, with logarithms of predictors if need be, that evens out the errors."""
    tried = trials.logged(trials.diagnosis.clean.inside) if trials.diagnosis.extended is None else None
    if tried is None or tried.left or not all(step.terms[0].startswith("log(") for step in tried.steps):
        return
    if uneven_spread(tried.refit).p > HINT_LEVEL:  # a looser bar than an alarm's, so that no hint of the fault is left
        trials.rewritten(tried, "log")


def _remedy(trials: Trials) -> Remedy:
    if trials.new_response is not None and not uneven_spread(trials.new_response[1]).profiles:
        return trials.new_response[0]
    return trials.found["independence"].remedy or trials.robust(CovSpec("HC3"))
