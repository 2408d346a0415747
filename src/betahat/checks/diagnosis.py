"""The faults of a fit, found in turn so that none is taken for another: odd rows, then curves, then unequal spread."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from betahat.checks.cases import Cases
from betahat.checks.curves import Curve, find_curves, real_curves
from betahat.checks.mending import Mended, mend
from betahat.checks.outliers import Outliers, Residuals, find_outliers
from betahat.checks.refit import Refit
from betahat.checks.scatter import Scatter, find_scatter
from betahat.checks.significance import explained_p
from betahat.checks.verdict import alarm_level
from betahat.core.block import Array

CURVE_LEVEL, SCATTER_LEVEL = 0.006, 0.012
LEAST_UNEVENNESS = 0.09  # the standard deviation, over the rows, of the logarithm of their spread
_LONE_LEVERAGE = 0.99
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
    outliers, lone = find_outliers(cases, whole), _lone(cases, whole)
    ordinary = _except(cases.fair, lone)
    plain = Refit(cases, _except(ordinary, outliers.entries))
    level = alarm_level(CURVE_LEVEL, plain.df)
    curves = find_curves(plain)
    mended = mend(plain, curves) if real_curves(curves, level) else None
    if mended is None and len(outliers.entries):
        wider = plain.on(ordinary)
        if (found := _curve_through(wider, plain, level)) is not None:
            plain, (curves, mended) = wider, found
    clean = plain
    if mended is not None:
        clean = mended.refit.extended(mended.left[0].candidate.columns) if mended.left else mended.refit
        outliers = _judged_again(clean, outliers, lone, None)
        clean = clean.on(_except(ordinary, outliers.entries))
    scatter = uneven_scatter(clean)
    if scatter.profiles:
        if len(outliers.entries):
            outliers = _judged_again(clean, outliers, lone, scatter.relative)
            if not np.array_equal(inside := _except(ordinary, outliers.entries), clean.inside):
                again = uneven_scatter(clean := clean.on(inside))
                scatter = again if again.profiles else scatter
        clean = clean.on(clean.inside, scatter.relative)
    return Diagnosis(outliers, np.setdiff1d(lone, outliers.entries), plain, curves, mended, scatter, clean)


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


def _except(inside: Array, entries: Array) -> Array:
    inside = inside.copy()
    inside[entries] = False
    return inside


def _lone(cases: Cases, whole: Residuals) -> Array:
    """Those far out along a number. The only row of a category, or of a 0/1 column, is merely rare."""
    model = cases.model
    lone = np.flatnonzero(whole.hat.diagonal() > _LONE_LEVERAGE)
    if not len(lone) or model.df_resid < max(4, model.rank):
        return lone[:0]
    for factor in cases.factors:
        lone = lone[model.counts.levels[factor.variable.text][factor.codes[lone]] > 1]
    for predictor in cases.predictors if len(lone) else ():
        ones = predictor.values == 1
        if (ones | (predictor.values == 0)).all() and min(ones.sum(), (~ones).sum()) == 1:
            lone = lone[ones[lone] != (ones.sum() == 1)]
    if len(lone) and any(
        len(term) > 1 and set(term) & set(model.design.structure.factors) for term in model.design.structure.terms
    ):
        lone = lone[[_cell_size(cases, entry) > 1 + len(cases.predictors) for entry in lone]]
    return lone


def _cell_size(cases: Cases, entry: int) -> int:
    return int(np.all([factor.codes == factor.codes[entry] for factor in cases.factors], axis=0).sum())


def _curve_through(wider: Refit, plain: Refit, level: float) -> tuple[list[Curve], Mended] | None:
    """A curve that shows clearly only with the outliers, if it explains them all and the other rows lean its way."""
    curves = find_curves(wider)
    if not real_curves(curves, level):
        return None
    mended = mend(wider, curves)
    if len(mended.steps) != 1 or not mended.refit.has_noise:
        return None
    narrow = plain.extended(mended.steps[0].columns)
    leans = explained_p(plain.sse - narrow.sse, plain.df - narrow.df, plain.sse, plain.df) < 0.03
    return (
        (curves, mended) if leans and not len(find_outliers(wider.cases, Residuals.of(mended.refit)).entries) else None
    )


def _judged_again(clean: Refit, before: Outliers, lone: Array, spread: Array | None) -> Outliers:
    cases = clean.cases
    everything = clean.on(_except(np.ones(cases.count, bool), lone), spread)
    if not everything.has_noise:
        return Outliers(*(part[:0] for part in before))
    found = find_outliers(cases, Residuals.of(everything))
    if len(clean.added) and len(found.entries):
        straight = Residuals.of(Refit(cases, everything.inside, spread=spread))
        bend = straight.without(found.entries, straight.hat.diagonal()).residual[found.entries] - found.residual
        beyond = found.t * (1 - _EXTRAPOLATION_DOUBT * found.leverage * np.abs(bend / found.residual)) > 2.5
        found = Outliers(*(part[beyond] for part in found))
    # A row so far out that the curve can bend to meet it, wherever it lies, is not cleared by that.
    stuck = (everything.leverage[before.entries] > 1 - 1e-7) & ~np.isin(before.entries, found.entries)
    return Outliers(*(np.concatenate((new, old[stuck])) for new, old in zip(found, before, strict=True)))
