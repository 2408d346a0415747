"""The faults of a fit, found in turn so that none is taken for another: odd rows, then curves, then unequal spread."""

from typing import NamedTuple

import numpy as np

from betahat.checks.arrangement import DiagnosticSample
from betahat.checks.refit import Refit, explained_p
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
    LEAST_STRAY,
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
    excused: Array  # entries that only the curve clears, where the other rows show none
    or_curved: Extended | None  # a curve that would pass through the outliers, though the other rows do not show it

    def odd_rows(self) -> Array:
        return self.plain.sample.positions[np.concatenate((self.outliers.entries, self.lone))]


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
    excused, or_curved = suspects.entries[:0], None
    if len(suspects.entries) and (through := _curve_through(plain, suspects, lone, level)) is not None:
        if _is_borne_out(plain, extended, through[2], suspects, level):
            excused = suspects.entries if extended is None else excused
            plain, curves, extended = through
        elif extended is None:
            or_curved = through[2]
    outliers, pattern, clean = _settled(plain if extended is None else extended.flexible(), suspects, lone)
    if extended is not None and pattern.profiles and min(curve.p for curve in curves) > level**3:
        # A few rows where the spread is wide can pass for a bend, until they are weighted down.
        evened = find_lack_of_fit(plain.on(plain.inside, pattern.relative))
        if not (real_curves(evened, HINT_LEVEL) or any(curve.gain > PLAIN_GAIN for curve in evened)):
            curves, extended = evened, None
            outliers, pattern, clean = _settled(plain, suspects, lone)
    lone, excused = (np.setdiff1d(entries, outliers.entries) for entries in (lone, excused))
    return Diagnosis(outliers, lone, plain, curves, extended, pattern, clean, excused, or_curved)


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
    plain: Refit, suspects: Outliers, lone: Array, level: float
) -> tuple[Refit, list[LackOfFit], Extended] | None:
    """One curve that passes through all the suspects."""
    wider = plain.on(_except(plain.sample.fair, lone))
    if not real_curves(curves := find_lack_of_fit(wider), level):
        return None
    extended = extend(wider, curves)
    if len(extended.steps) != 1 or not extended.refit.has_noise:
        return None
    curved = Residuals.of(extended.refit)
    if curved.whole.t()[suspects.entries].max() > 4.5 or len(find_outliers(wider.sample, curved).entries):
        return None
    return wider, curves, extended


def _is_borne_out(plain: Refit, without: Extended | None, curve: Extended, suspects: Outliers, level: float) -> bool:
    """By the other rows. Some curve passes through any far-off spot, so suspects that stand apart need more support."""
    narrow = plain.extended(curve.refit.added)
    if without is not None:
        return narrow.sse < without.refit.sse * (1 + CHANCE_GAIN / narrow.df)
    apart = suspects.leverage.min() > APART * plain.leverage.max()
    # Nor may it turn back at them, to about the response's mean.
    response = plain.sample.response / plain.sample.model.sigma[0]
    seen = response[suspects.entries] - response[plain.inside].mean()
    if (seen / (seen - suspects.residual / plain.sample.root_weight[suspects.entries]) < 0.5).all():
        return False
    p = explained_p(plain.sse - narrow.sse, plain.df - narrow.df, plain.sse, plain.df)
    return bool(p < (level / 4 if apart or len(curve.refit.added) > 1 else HINT_LEVEL))


def _beyond_the_spread(fit: Refit, before: Outliers, lone: Array, relative: Array) -> Outliers:
    """A row is not excused by a spread wider than any that was seen, nor because a sample cannot predict so far out."""
    spread = np.minimum(relative, relative[fit.inside].max())
    evened = before.t * np.sqrt(np.mean(spread[fit.inside] ** 2)) / spread[before.entries]
    return _judged_again(fit, before, lone, spread).joined(
        before.where(evened > np.where(before.leverage > 0.2, 4, LEAST_STRAY))
    )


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
