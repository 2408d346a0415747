"""The faults of a fit, found in turn so that none is taken for another: odd rows, then curves, then unequal spread."""

from typing import NamedTuple

import numpy as np

from betahat.checks.refit import Refit, explained_p
from betahat.checks.sample import DiagnosticSample
from betahat.checks.search.added_terms import Extended, extend
from betahat.checks.search.lack_of_fit import LackOfFit, find_lack_of_fit, real_curves
from betahat.checks.search.outliers import Outliers, Residuals, find_outliers, lone_entries
from betahat.checks.search.spread_pattern import SpreadPattern, find_spread
from betahat.checks.thresholds import (
    APART,
    CHANCE_GAIN,
    CURVE_LEVEL,
    EXTRAPOLATION_DOUBT,
    HINT_LEVEL,
    LEAST_UNEVENNESS,
    PLAIN_GAIN,
    SPREAD_LEVEL,
    alarm_level,
)
from betahat.core.block import Array


class Diagnosis(NamedTuple):
    """What was found. Arrays run over the sample's entries."""

    outliers: Outliers
    lone: Array  # entries that decide a slope by themselves, so that no others can contradict them
    plain: Refit  # the user's model without those two kinds
    curves: list[LackOfFit]  # the clearest departures from it
    extended: Extended | None  # if one of them is real
    pattern: SpreadPattern  # with no profiles unless the spread is uneven enough to matter
    clean: Refit  # with all of these allowed for


def diagnose(sample: DiagnosticSample) -> Diagnosis:
    """A row counts as an outlier only if neither a curve nor a wide spread explains it."""
    whole = Residuals.of_all_rows(sample)
    suspects, lone = find_outliers(sample, whole, or_dominant=True), lone_entries(sample, whole)
    plain = Refit(sample, _except(sample.fair, lone, suspects.entries))
    level = alarm_level(CURVE_LEVEL, plain.df)
    curves = find_lack_of_fit(plain)
    extended = extend(plain, curves) if real_curves(curves, level) else None
    if (
        extended is not None
        and len(extended.refit.added) > 1
        and (simpler := _without_far_row(plain, extended)) is not None
    ):
        plain, curves, extended = simpler
    if len(suspects.entries) and (through := _curve_through(plain, extended, suspects, lone, level)) is not None:
        plain, curves, extended = through
    outliers, pattern, clean = _settled(plain if extended is None else extended.flexible(), suspects, lone)
    if extended is not None and pattern.profiles:
        # A few rows where the spread is wide can pass for a bend, until they are weighted down.
        evened = find_lack_of_fit(plain.on(plain.inside, pattern.relative))
        if not (real_curves(evened, HINT_LEVEL) or any(curve.gain > PLAIN_GAIN for curve in evened)):
            curves, extended = evened, None
            outliers, pattern, clean = _settled(plain, suspects, lone)
    return Diagnosis(outliers, np.setdiff1d(lone, outliers.entries), plain, curves, extended, pattern, clean)


def _settled(fit: Refit, outliers: Outliers, lone: Array) -> tuple[Outliers, SpreadPattern, Refit]:
    """For a fit with the right shape: its outliers, its spread, and the fit that allows for both."""
    ordinary = _except(fit.sample.fair, lone)
    if len(fit.added):
        outliers = _judged_again(fit, outliers, lone, None)
    pattern = uneven_spread(fit := fit.on(_except(ordinary, outliers.entries)))
    if not pattern.profiles:
        return outliers, pattern, fit
    if len(outliers.entries):
        outliers = _beyond_the_spread(fit, outliers, lone, pattern.relative)
        again = uneven_spread(fit := fit.on(_except(ordinary, outliers.entries)))
        pattern = again if again.profiles else pattern
    return outliers, pattern, fit.on(fit.inside, pattern.relative)


def uneven_spread(refit: Refit) -> SpreadPattern:
    """The pattern in a fit's spread, if it is both significant and large enough to matter."""
    even = SpreadPattern([], 1.0, np.ones(refit.sample.count))
    if not refit.has_noise or refit.df < 8:
        return even
    shown, residual = refit.standardised()
    pattern = find_spread(refit.sample, shown, residual, SPREAD_LEVEL)
    if pattern.profiles and np.log(pattern.relative[shown]).std() >= LEAST_UNEVENNESS:
        return pattern
    return even._replace(p=pattern.p)


def _except(inside: Array, *entries: Array) -> Array:
    inside = inside.copy()
    inside[np.concatenate(entries)] = False
    return inside


def _without_far_row(plain: Refit, extended: Extended) -> tuple[Refit, list[LackOfFit], Extended] | None:
    """The noise that a curve adds can hide an outlier, which then shows as terms that only it needs."""
    second, furthest = np.argsort(plain.leverage)[-2:]
    if plain.leverage[furthest] < 2 * APART * plain.leverage[second]:
        return None
    curves = find_lack_of_fit(narrow := plain.on(_except(plain.inside, np.array([furthest]))))
    simpler = extend(narrow, curves)
    is_simpler = real_curves(curves, CURVE_LEVEL) and 0 < len(simpler.refit.added) < len(extended.refit.added)
    return (narrow, curves, simpler) if is_simpler else None


def _curve_through(
    plain: Refit, without: Extended | None, suspects: Outliers, lone: Array, level: float
) -> tuple[Refit, list[LackOfFit], Extended] | None:
    """One simple curve that passes through all the suspects, if the other rows bear it out."""
    wider = plain.on(_except(plain.sample.fair, lone))
    curves = find_lack_of_fit(wider)
    if not real_curves(curves, level):
        return None
    extended = extend(wider, curves)
    if len(extended.refit.added) != 1 or not extended.refit.has_noise:
        return None
    narrow = plain.extended(extended.refit.added)
    if without is None:
        # Some curve passes through any one far-off spot, so suspects that stand apart need more support.
        apart = suspects.leverage.min() > APART * plain.leverage.max()
        p = explained_p(plain.sse - narrow.sse, plain.df - narrow.df, plain.sse, plain.df)
        borne_out = bool(p < (level / 4 if apart else HINT_LEVEL))
    else:
        borne_out = narrow.sse < without.refit.sse * (1 + CHANCE_GAIN / narrow.df)
    if borne_out and not len(find_outliers(wider.sample, Residuals.of(extended.refit)).entries):
        return wider, curves, extended
    return None


def _beyond_the_spread(fit: Refit, before: Outliers, lone: Array, relative: Array) -> Outliers:
    """A row is not excused by a spread wider than any that was seen, nor because a sample cannot predict so far out."""
    spread = np.minimum(relative, relative[fit.inside].max())
    evened = before.t * np.sqrt(np.mean(spread[fit.inside] ** 2)) / spread[before.entries]
    return _judged_again(fit, before, lone, spread).joined(before.where((evened > 4) & (before.leverage > 0.2)))


def _judged_again(fit: Refit, before: Outliers, lone: Array, spread: Array | None) -> Outliers:
    sample = fit.sample
    everything = fit.on(_except(np.ones(sample.count, bool), lone), spread)
    if not everything.has_noise:
        return before.where(before.entries < 0)
    curved = Residuals.of(everything)
    found = find_outliers(sample, curved)
    if not (len(fit.added) and len(found.entries) + len(before.entries)):
        return found
    straight = Residuals.of(Refit(sample, everything.inside, spread=1.0 if spread is None else spread))
    both = np.union1d(found.entries, before.entries)
    off_line, off_curve = (each.whole.without(both, each.coordinates).residual for each in (straight, curved))
    bend = np.abs(off_line - off_curve)[found.entries] / np.abs(found.residual)
    beyond = found.t * (1 - EXTRAPOLATION_DOUBT * found.leverage * bend) > 2.5
    # A curve is unsure far from the other rows, but it does not clear a row that it misses by more than the line did.
    worse = (np.abs(off_curve) > np.abs(off_line))[before.entries]
    return found.where(beyond).joined(before.where(worse))
