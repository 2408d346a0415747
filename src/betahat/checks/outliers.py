"""Rows that the others contradict. Leaving a set of rows out has a closed form, so groups that hide each other show."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from betahat.checks.cases import Cases
from betahat.checks.refit import Hat, Refit
from betahat.checks.sample import EXTREME_ROWS
from betahat.checks.verdict import alarm_level
from betahat.core.block import Array
from betahat.inference.distributions import t_p_value
from betahat.inference.meat import FULL_LEVERAGE

_LEVEL = 0.005  # for all rows together
_RIDGE = 1e-13  # a set may hold every row of some level, and its hat matrix then has an eigenvalue of 1
_LEAST_STRAY = 6.0  # standard deviations
# Beside normal residuals and beside long-tailed ones: how many times further out than the next row a stray lies, and
# by how many standard errors a row must move the fit.
_GAP, _PULL = (1.8, 4.0), (2.0, 2.5)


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


def find_outliers(cases: Cases, fit: Residuals) -> Outliers:
    """Start without the likeliest suspects, let back in those that the rest can predict, and take out any they cannot."""
    leverage = fit.hat.diagonal()
    if fit.df < 3:
        return Outliers(*np.empty((4, 0), np.intp))
    # Half of the chance of a false alarm goes where an outlier would do harm.
    bars = alarm_level(_LEVEL, fit.df) * (1 / cases.model.n + leverage / cases.model.rank) / 2
    count, free = min(EXTREME_ROWS, fit.df // 8), leverage < FULL_LEVERAGE
    odd = (leverage - fit.hat.shares**2, np.abs(fit.values))
    out = np.unique([np.argsort(-score * free)[:count] for score in odd])
    for step in range(3 * EXTREME_ROWS):
        state = fit.without(out, leverage)
        t = state.t()
        far = np.flatnonzero(t > 2.5)
        far = far[t_p_value(t[far], state.df - 1) < bars[far]]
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
    return Outliers(guilty, t[guilty], state.residual[guilty], 1 - 1 / state.variance[guilty])


def _those_that_matter(cases: Cases, fit: Residuals, state: Without, t: Array) -> Array:
    """Those that stand well apart from all others, or pull the fit. The rest are just the tail of the errors."""
    out = state.out[np.argsort(-t[state.out])]
    if not len(out):
        return out
    others = np.delete(t, out)
    squares = np.square(others[np.delete(cases.fair, out) & (others > 0)])
    kurtosis = np.mean(squares * squares) / np.mean(squares) ** 2 if len(squares) else 3.0
    long_tailed = int(len(out) > EXTREME_ROWS or kurtosis > 3.3 + 1.5 * np.sqrt(24 / max(len(squares), 1)))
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
