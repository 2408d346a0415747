"""Rows that the others contradict. Leaving a set of rows out has a closed form, so groups that hide each other show."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from betahat.checks.cases import Cases
from betahat.checks.refit import Hat, Refit
from betahat.checks.sample import EXTREME_ROWS
from betahat.checks.verdict import ENOUGH_DF, alarm_level
from betahat.core.block import Array
from betahat.inference.distributions import t_p_value
from betahat.inference.meat import FULL_LEVERAGE

_LEVEL = 0.005  # for all rows together
_RIDGE = 1e-13  # a set may hold every row of some level, and its hat matrix then has an eigenvalue of 1
_DOMINANT = 3.0  # about a Cook's distance
_LONE_LEVERAGE = 0.99
_LEAST_STRAY = 6.0  # standard deviations
# Beside normal residuals and beside long-tailed ones: how many times further out than the next row a stray lies, and
# by how many standard errors a row must move the fit.
_GAP, _PULL = (1.8, 4.0), (2.0, 3.0)


class Without(NamedTuple):
    """A fit without the entries `out`. Arrays run over all entries."""

    out: Array
    residual: Array  # from the fit on the others
    variance: Array  # of that residual, over sigma squared
    sse: float
    df: int

    def t(self) -> Array:
        """Each residual against the sigma of the rows that are neither it nor out; 0 at leverage 1."""
        squares = np.where(self.variance > 1 - FULL_LEVERAGE, self.residual**2 / self.variance, 0.0)
        others = np.maximum(self.sse - squares, 1e-14 * self.sse) / (self.df - 1)
        others[self.out] = self.sse / self.df
        return np.sqrt(squares / others)


class Residuals(NamedTuple):
    """A fit as the search needs it. The entries may be only some of its rows."""

    hat: Hat
    values: Array
    sse: float
    df: int

    @staticmethod
    def of_all_rows(cases: Cases) -> Residuals:
        """The user's own fit, which no sampling touches."""
        root, df = cases.root_weight, cases.model.df_resid
        cells = np.zeros(cases.count, np.intp) if cases.lead is None else cases.lead
        shares = 0 * root if cases.lead is None else root / np.sqrt(cases.model.basis.lead_weight)[cells]
        return Residuals(Hat(cases.coordinates * root, cells, shares), cases.residual * root, float(df), df)

    @staticmethod
    def of(refit: Refit) -> Residuals:
        """A fit on the sample."""
        return Residuals(refit.hat, refit.residual, refit.sse, refit.df)

    def without(self, out: Array, leverage: Array) -> Without:
        """By Woodbury's identity."""
        if not len(out):
            return Without(out, self.values, 1 - leverage, self.sse, self.df)
        links = self.hat.rows(out)
        inverse = np.linalg.inv(np.eye(len(out)) * (1 + _RIDGE) - links[:, out])
        missed = inverse @ self.values[out]
        residual = self.values + missed @ links
        variance = 1 - leverage - np.einsum("ij,ij->j", inverse @ links, links)
        variance[out] = inverse.diagonal()
        sse = max(self.sse - float(self.values[out] @ missed), 1e-14 * self.sse)
        return Without(out, residual, variance, sse, self.df - len(out))


class Outliers(NamedTuple):
    """Entries that the others contradict, and that matter."""

    entries: Array
    t: Array  # how many standard deviations each lies from what the others predict
    residual: Array
    leverage: Array  # as if it were the only one of them in the fit

    def where(self, kept: Array) -> Outliers:
        """Some of them."""
        return Outliers(*(part[kept] for part in self))

    def joined(self, others: Outliers) -> Outliers:
        """With any of the others that are not yet among them."""
        more = others.where(~np.isin(others.entries, self.entries))
        return Outliers(*map(np.concatenate, zip(self, more, strict=True)))


def find_outliers(cases: Cases, fit: Residuals, or_dominant: bool = False) -> Outliers:
    """Start without the likeliest suspects, let back those that the rest predict, and take out any that they do not.

    With `or_dominant`, a row that moves the fit very far counts even if its residual alone proves nothing.
    """
    leverage = fit.hat.diagonal()
    if fit.df < 3:
        return Outliers(*np.empty((4, 0), np.intp))
    # Half of the chance of a false alarm goes where an outlier would do harm.
    bars = alarm_level(_LEVEL, fit.df) * (1 / cases.model.n + leverage / cases.model.rank) / 2
    count, free = min(EXTREME_ROWS, fit.df // 8), leverage < FULL_LEVERAGE
    dominant = np.full(cases.count, np.inf)
    if or_dominant and fit.df >= ENOUGH_DF:
        dominant = np.sqrt(_DOMINANT * max(cases.model.rank, 2.5) * (1 - leverage) / leverage)
    odd = (leverage - fit.hat.shares**2, np.abs(fit.values))
    out = np.unique([np.argsort(-score * free)[:count] for score in odd])
    for step in range(3 * EXTREME_ROWS):
        state = fit.without(out, leverage)
        t = state.t()
        far = np.flatnonzero(t > 1.5)
        far = far[(t_p_value(t[far], state.df - 1) < bars[far]) | (t[far] > dominant[far])]
        is_out = np.zeros(cases.count, bool)
        is_out[out] = True
        stay, new = far[is_out[far]], far[~is_out[far]]
        if len(stay) < len(out):
            out = stay
        elif len(new) and len(out) < min(fit.df // 4 + 1, EXTREME_ROWS + 1) and step < 2 * EXTREME_ROWS:
            out = np.append(out, new[t[new].argmax()])
        else:
            break
    guilty = _those_that_matter(cases, fit, state, t)
    if not cases.sample.complete and len(unseen := _beyond_the_sample(cases, t)) > len(guilty):
        guilty, t = np.union1d(guilty, unseen), t / np.sqrt(np.mean(t[cases.fair] ** 2))
    return Outliers(guilty, t[guilty], state.residual[guilty], 1 - 1 / state.variance[guilty])


def lone_entries(cases: Cases, fit: Residuals) -> Array:
    """Those that decide a slope alone. The only row of a category, or of a 0/1 column, is merely rare."""
    model, structure = cases.model, cases.model.design.structure
    lone = np.flatnonzero(fit.hat.diagonal() > _LONE_LEVERAGE)
    if not len(lone) or model.df_resid < max(4, model.rank):
        return lone[:0]
    for factor in cases.factors:
        lone = lone[model.counts.levels[factor.variable.text][factor.codes[lone]] > 1]
    for predictor in cases.predictors:
        ones = predictor.values == 1
        if (ones | (predictor.values == 0)).all() and min(ones.sum(), (~ones).sum()) == 1:
            lone = lone[ones[lone] != (ones.sum() == 1)]
    if len(lone) and any(len(term) > 1 and set(term) & set(structure.factors) for term in structure.terms):
        codes = np.array([factor.codes for factor in cases.factors])
        cell_sizes = np.array([(codes == codes[:, [entry]]).all(axis=0).sum() for entry in lone])
        lone = lone[cell_sizes > 1 + len(cases.predictors)]
    return lone


def _has_long_tails(t: Array) -> bool:
    squares = np.square(t[t > 0])
    return len(squares) > 0 and np.mean(squares * squares) / np.mean(squares) ** 2 > 3.3 + 1.5 * np.sqrt(
        24 / len(squares)
    )


def _beyond_the_sample(cases: Cases, t: Array) -> Array:
    """Wild rows may be too rare to be drawn, yet too many to leave a gap below the worst few."""
    if _has_long_tails(t[cases.fair]):
        return np.empty(0, np.intp)
    return np.flatnonzero(t > _GAP[0] * np.sqrt(2 * np.log(cases.model.n) * np.mean(t[cases.fair] ** 2)))


def _those_that_matter(cases: Cases, fit: Residuals, state: Without, t: Array) -> Array:
    """Those that stand well apart from all others, or pull the fit. The rest are just the tail of the errors."""
    out = state.out[np.argsort(-t[state.out])]
    if not len(out):
        return out
    others = np.delete(t, out)
    long_tailed = int(len(out) > EXTREME_ROWS or _has_long_tails(others[np.delete(cases.fair, out)]))
    ladder = np.append(t[out], max(others.max(initial=0.0), 2.0))
    gaps = np.flatnonzero((ladder[:-1] >= _GAP[long_tailed] * ladder[1:]) & (ladder[:-1] >= _LEAST_STRAY))
    stray = np.arange(len(out)) <= gaps.max(initial=-1)
    # With many coefficients some row always moves one, so the bar rises to a Cook's distance of one half.
    bar = max(_PULL[long_tailed] ** 2, cases.model.rank / 2)
    missed = state.residual[out]
    together = float(missed @ fit.hat.rows(out)[:, out] @ missed) * state.df / state.sse
    if not long_tailed and together >= bar:
        return out
    return out[stray | (t[out] ** 2 * (state.variance[out] - 1) >= bar)]
