"""The covariance of a fit's coordinates, from which that of any combination of coefficients follows.

In an orthonormal basis the sandwich's bread is the identity, so a covariance is just its meat.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from betahat.core.block import Array
from betahat.core.double import Number, rounded
from betahat.errors import BetahatError, suggestion
from betahat.fitting.model import Model

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC", "CR1", "CR2")
_BY_LOWER_CASE = {kind.lower(): kind for kind in KINDS}
_UNSEEN_SHARE = 1e-12


class Choice(NamedTuple):
    """Which covariance was asked for."""

    kind: str = "classical"
    lags: int | None = None

    @property
    def is_hc(self) -> bool:
        """Whether it presumes unequal spread, so that prediction ranges follow the spread by default."""
        return self.kind.startswith("HC")


def choose(cov: str | None, clusters: Sequence[str], lags: int | None, has_frequency: bool) -> Choice:
    """Check the options together, and fill in the defaults that depend on each other."""
    if cov is None:
        cov = "CR2" if len(clusters) == 1 else "CR1" if clusters else "classical" if lags is None else "HAC"
    kind = _BY_LOWER_CASE.get(str(cov).lower())
    if kind is None:
        raise BetahatError(f"cov={cov!r} is unknown. {suggestion(str(cov), KINDS)}")
    if kind.startswith("CR") != bool(clusters):
        raise BetahatError(
            f"cov={kind!r} "
            f"{'ignores clusters. Use CR1 or CR2, or leave out cluster=' if clusters else 'needs cluster='}."
        )
    if len(clusters) > (1 if kind == "CR2" else 2):
        raise BetahatError("Clustering is by one column, or by two with CR1.")
    if lags is not None and (kind != "HAC" or not isinstance(lags, int | np.integer) or lags < 0):
        raise BetahatError(
            f"lags= takes a whole number from 0 up, and goes with cov='HAC'. It is {lags!r}, with cov={kind!r}."
        )
    if kind == "HAC" and has_frequency:
        raise BetahatError("cov='HAC' needs one row per moment in time, so it cannot take frequency=.")
    return Choice(kind, None if lags is None else int(lags))


class SmallSample(Protocol):
    def degrees_of_freedom(self, contrasts: Array) -> float:
        """Of the estimated covariance of these contrasts (restrictions × rank), taken as a Wishart matrix."""


@dataclass(slots=True, eq=False)
class Covariance:
    """For one response, in units of its sigma squared."""

    kind: str
    label: str  # as outputs name it
    unit_se: Array  # per coefficient, in the design's scaled units; NaN if aliased or withheld
    df: Array  # per coefficient
    common_df: float  # for joint tests and mean intervals
    middle: Number | None = None  # rank × rank; None for the identity
    unseen: Array | None = None  # rank × rank: directions whose variance the residuals cannot show
    lags: int | None = None
    notes: tuple[str, ...] = ()
    small_sample: SmallSample | None = None  # for CR2 while the fit has its clusters

    def of(self, contrasts: Array) -> Array:
        """The covariance matrix of some contrasts, with NaN for those withheld."""
        found = contrasts @ contrasts.T if self.middle is None else rounded(contrasts @ self.middle @ contrasts.T)
        withheld = is_unseen(contrasts, self.unseen) | (found.diagonal() < 0)
        found[withheld], found[:, withheld] = np.nan, np.nan
        return found


def classical(model: Model) -> Covariance:
    unit_se, df = model.solution.unit_se[model.design.order], float(model.df_resid)
    return Covariance("classical", "classical", unit_se, np.array([df] * len(unit_se)), df)


def is_unseen(contrasts: Array, unseen: Array | None) -> Array:
    if unseen is None:
        return np.zeros(len(contrasts), bool)
    return ((contrasts @ unseen) * contrasts).sum(axis=1) > _UNSEEN_SHARE * (contrasts * contrasts).sum(axis=1)
