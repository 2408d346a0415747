"""Linearity: does the formula capture the shape of the relationship?"""

import math
from dataclasses import dataclass

import numpy as np

from betahat.checks.findings import Finding, all_clear
from betahat.checks.remedies import Trials
from betahat.checks.search.added_terms import Extended
from betahat.checks.search.diagnosis import uneven_spread
from betahat.checks.search.lack_of_fit import criterion, real_curves
from betahat.checks.thresholds import CURVE_LEVEL


@dataclass(frozen=True, eq=False)
class Linearity(Finding):
    """`columns` has one name for a bend, two for an interaction, and none for a curve along the fitted value."""

    can_bend: bool = True
    misses: tuple[float, ...] = ()  # of the response's average: the typical one and the largest
    is_removed: bool = True  # wholly, by the remedy


def check_linearity(trials: Trials) -> Finding:
    plain, curves, extended = trials.diagnosis.plain, trials.diagnosis.curves, trials.diagnosis.extended
    if extended is None:
        figures = {"p": curves[0].p, "size": curves[0].size} if curves else {}
        return Linearity(all_clear(trials.model.df_resid), figures, can_bend=bool(curves) or not plain.has_noise)
    real = real_curves(curves, 2 * CURVE_LEVEL)
    curve = next((curve for curve in real if curve.candidate.kind != "fitted"), real[0])
    missed = (plain.residual - extended.refit.residual) if extended.steps else curve.departure
    missed, unit = np.abs(missed / trials.sample.root_weight)[plain.inside], float(trials.model.sigma[0])
    misses = math.sqrt(np.mean(missed * missed)) * unit, missed.max() * unit
    columns = tuple(along.label for along in curve.candidate.along if curve.candidate.kind != "fitted")
    extended, transform = _best_response(trials, extended)
    figures, remedy = {"p": curve.p, "size": curve.size}, trials.rewritten(extended, transform)
    return Linearity("problem", figures, remedy, columns, misses=misses, is_removed=not extended.left)


def _best_response(trials: Trials, extended: Extended) -> tuple[Extended, str | None]:
    """The response as it is or its logarithm, each with the terms it needs, by which makes the data likelier."""
    inside = trials.diagnosis.plain.inside
    if (rival := trials.logged(inside)) is None:
        return extended, None
    jacobian = 2 * float(np.log(trials.sample.response[inside] / trials.model.sigma[0]).sum())
    better = _criterion(rival) + jacobian + (2 if rival.steps else 0) < _criterion(extended)
    spoils = bool(uneven_spread(rival.refit).profiles) and not trials.diagnosis.pattern.profiles
    return (rival, "log") if not rival.left and (extended.left or (better and not spoils)) else (extended, None)


def _criterion(extended: Extended) -> float:
    """A term that may take a variable's place counts for less than a column."""
    columns = sum(len(step.columns) if step.replaces is None else 0.4 for step in extended.steps)
    return criterion(extended.refit, extended.refit.sse, columns)
