"""The faults of a fit, found in turn so that none is taken for another: odd rows, then curves, then unequal spread."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from betahat.checks.cases import Cases
from betahat.checks.curves import Curve, find_curves, real_curves
from betahat.checks.mending import Mended, mend
from betahat.checks.outliers import Outliers, Residuals, find_outliers, lone_entries
from betahat.checks.refit import Refit
from betahat.checks.scatter import Scatter, find_scatter
from betahat.checks.significance import explained_p
from betahat.checks.verdict import HINT_LEVEL, alarm_level
from betahat.core.block import Array

CURVE_LEVEL, SCATTER_LEVEL = 0.006, 0.014
LEAST_UNEVENNESS = 0.09  # the standard deviation, over the rows, of the logarithm of their spread
_PLAIN_GAIN = 15.0  # in the information criterion
_CHANCE_GAIN = 8.0  # in chi-squared: how much better a wrong curve may fit the other rows by chance
_APART = 2.0  # times the leverage of any other row
_EXTRAPOLATION_DOUBT = 0.6  # the share of a mended curve's bend that may be wrong at a far-out row


class Diagnosis(NamedTuple):
    """What was found. Arrays run over the cases' entries."""

    outliers: Outliers
    lone: Array  # entries that decide a slope by themselves, so that no others can contradict them
    plain: Refit  # the user's model without those two kinds
    curves: list[Curve]  # the clearest departures from it
    mended: Mended | None  # if one of them is real
    scatter: Scatter  # with no profiles unless the spread is uneven enough to matter
    clean: Refit  # with all of these allowed for


def diagnose(cases: Cases) -> Diagnosis:
    """A row counts as an outlier only if neither a curve nor a wide spread explains it."""
    whole = Residuals.of_all_rows(cases)
    suspects, lone = find_outliers(cases, whole, or_dominant=True), lone_entries(cases, whole)
    plain = Refit(cases, _except(cases.fair, lone, suspects.entries))
    level = alarm_level(CURVE_LEVEL, plain.df)
    curves = find_curves(plain)
    mended = mend(plain, curves) if real_curves(curves, level) else None
    if mended is not None and len(mended.refit.added) > 1 and (simpler := _without_far_row(plain, mended)) is not None:
        plain, curves, mended = simpler
    if len(suspects.entries) and (through := _curve_through(plain, mended, suspects, lone, level)) is not None:
        plain, curves, mended = through
    outliers, scatter, clean = _settled(plain if mended is None else mended.flexible(), suspects, lone)
    if mended is not None and scatter.profiles:
        # A few rows where the spread is wide can pass for a bend, until they are weighted down.
        evened = find_curves(plain.on(plain.inside, scatter.relative))
        if not (real_curves(evened, HINT_LEVEL) or any(curve.gain > _PLAIN_GAIN for curve in evened)):
            curves, mended = evened, None
            outliers, scatter, clean = _settled(plain, suspects, lone)
    return Diagnosis(outliers, np.setdiff1d(lone, outliers.entries), plain, curves, mended, scatter, clean)


def _settled(fit: Refit, outliers: Outliers, lone: Array) -> tuple[Outliers, Scatter, Refit]:
    """For a fit with the right shape: its outliers, its spread, and the fit that allows for both."""
    ordinary = _except(fit.cases.fair, lone)
    if len(fit.added):
        outliers = _judged_again(fit, outliers, lone, None)
    scatter = uneven_scatter(fit := fit.on(_except(ordinary, outliers.entries)))
    if not scatter.profiles:
        return outliers, scatter, fit
    if len(outliers.entries):
        outliers = _beyond_the_spread(fit, outliers, lone, scatter.relative)
        again = uneven_scatter(fit := fit.on(_except(ordinary, outliers.entries)))
        scatter = again if again.profiles else scatter
    return outliers, scatter, fit.on(fit.inside, scatter.relative)


def uneven_scatter(refit: Refit) -> Scatter:
    """The pattern in a fit's spread, if it is both significant and large enough to matter."""
    even = Scatter([], 1.0, np.ones(refit.cases.count))
    if not refit.has_noise or refit.df < 8:
        return even
    shown, residual = refit.standardised()
    scatter = find_scatter(refit.cases, shown, residual, SCATTER_LEVEL)
    if scatter.profiles and np.log(scatter.relative[shown]).std() >= LEAST_UNEVENNESS:
        return scatter
    return even._replace(p=scatter.p)


def _except(inside: Array, *entries: Array) -> Array:
    inside = inside.copy()
    inside[np.concatenate(entries)] = False
    return inside


def _without_far_row(plain: Refit, mended: Mended) -> tuple[Refit, list[Curve], Mended] | None:
    """The noise that a curve adds can hide an outlier, which then shows as terms that only it needs."""
    second, furthest = np.argsort(plain.leverage)[-2:]
    if plain.leverage[furthest] < 2 * _APART * plain.leverage[second]:
        return None
    curves = find_curves(narrow := plain.on(_except(plain.inside, np.array([furthest]))))
    simpler = mend(narrow, curves)
    is_simpler = real_curves(curves, CURVE_LEVEL) and 0 < len(simpler.refit.added) < len(mended.refit.added)
    return (narrow, curves, simpler) if is_simpler else None


def _curve_through(
    plain: Refit, without: Mended | None, suspects: Outliers, lone: Array, level: float
) -> tuple[Refit, list[Curve], Mended] | None:
    """One simple curve that passes through all the suspects, if the other rows bear it out."""
    wider = plain.on(_except(plain.cases.fair, lone))
    curves = find_curves(wider)
    if not real_curves(curves, level):
        return None
    mended = mend(wider, curves)
    if len(mended.refit.added) != 1 or not mended.refit.has_noise:
        return None
    narrow = plain.extended(mended.refit.added)
    if without is None:
        # Some curve passes through any one far-off spot, so suspects that stand apart need more support.
        apart = suspects.leverage.min() > _APART * plain.leverage.max()
        p = explained_p(plain.sse - narrow.sse, plain.df - narrow.df, plain.sse, plain.df)
        borne_out = bool(p < (level / 4 if apart else HINT_LEVEL))
    else:
        borne_out = narrow.sse < without.refit.sse * (1 + _CHANCE_GAIN / narrow.df)
    if borne_out and not len(find_outliers(wider.cases, Residuals.of(mended.refit)).entries):
        return wider, curves, mended
    return None


def _beyond_the_spread(fit: Refit, before: Outliers, lone: Array, relative: Array) -> Outliers:
    """A row is not excused by a spread wider than any that was seen, nor because a sample cannot predict so far out."""
    spread = np.minimum(relative, relative[fit.inside].max())
    evened = before.t * np.sqrt(np.mean(spread[fit.inside] ** 2)) / spread[before.entries]
    return _judged_again(fit, before, lone, spread).joined(before.where((evened > 4) & (before.leverage > 0.2)))


def _judged_again(fit: Refit, before: Outliers, lone: Array, spread: Array | None) -> Outliers:
    cases = fit.cases
    everything = fit.on(_except(np.ones(cases.count, bool), lone), spread)
    if not everything.has_noise:
        return before.where(before.entries < 0)
    curved = Residuals.of(everything)
    found = find_outliers(cases, curved)
    if not (len(fit.added) and len(found.entries) + len(before.entries)):
        return found
    straight = Residuals.of(Refit(cases, everything.inside, spread=spread))
    both = np.union1d(found.entries, before.entries)
    off_line, off_curve = (each.without(both, each.hat.diagonal()).residual for each in (straight, curved))
    bend = np.abs(off_line - off_curve)[found.entries] / np.abs(found.residual)
    beyond = found.t * (1 - _EXTRAPOLATION_DOUBT * found.leverage * bend) > 2.5
    # A curve is unsure far from the other rows, but it does not clear a row that it misses by more than the line did.
    worse = (np.abs(off_curve) > np.abs(off_line))[before.entries]
    return found.where(beyond).joined(before.where(worse))
