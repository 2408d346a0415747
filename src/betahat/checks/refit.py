"""The model fitted again on some of the sample, so that each check can allow for what the earlier ones found."""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np

from betahat.checks.cases import Cases
from betahat.core.block import Array
from betahat.core.lazy import cached_property

_NOTHING_LEFT = 1e-20  # of a sum of squares, the share that is only rounding
_FULL_LEVERAGE = 1 - 1e-6


class Hat(NamedTuple):
    """A hat matrix in factors: `directions.T @ directions`, plus `shares` times `shares` within each cell."""

    directions: Array
    cells: Array
    shares: Array

    def diagonal(self) -> Array:
        """The leverages."""
        return np.einsum("ij,ij->j", self.directions, self.directions) + self.shares * self.shares

    def rows(self, chosen: Array) -> Array:
        """Some whole rows of the matrix."""
        found = self.directions[:, chosen].T @ self.directions
        if self.shares.any():
            found += (self.cells[chosen, None] == self.cells) * self.shares * self.shares[chosen, None]
        return found


def whitener(columns: Array) -> Array:
    """The combinations of some columns (one to a row) that are orthonormal and span them."""
    gram = columns @ columns.T
    scale = np.where(gram.diagonal() > 0, gram.diagonal(), np.inf) ** -0.5
    sizes, vectors = np.linalg.eigh(gram * scale * scale[:, None])
    kept = sizes > 1e-12 * len(gram)
    return (vectors[:, kept] / np.sqrt(sizes[kept])).T * scale


class Refit:
    """Weighted least squares on the entries `inside`. Arrays run over all entries, and are zero outside.

    `added` columns join the model's, `response` replaces its residual, and `spread` divides each entry.
    """

    def __init__(
        self,
        cases: Cases,
        inside: Array,
        added: Array | None = None,
        response: Array | None = None,
        spread: Array | None = None,
    ) -> None:
        self.cases, self.inside, self.count = cases, inside, int(inside.sum())
        self.added = np.empty((0, cases.count)) if added is None else added
        self.response = cases.residual if response is None else response
        self.root_weight = cases.root_weight * inside / (1.0 if spread is None else spread)
        self.cells = np.zeros(cases.count, np.intp) if cases.lead is None else cases.lead
        totals = np.bincount(self.cells, self.root_weight**2) * bool(cases.model.solution.centred)
        self.shares = self.root_weight / np.sqrt(np.where(totals > 0, totals, np.inf))[self.cells]
        self.directions, self.df = np.empty((0, cases.count)), self.count - int(np.count_nonzero(totals))
        self.residual = self.leftover(self.response[None])[0]
        self._noise_floor = _NOTHING_LEFT * self.sse
        self._take_in(cases.coordinates)
        self._take_in(self.added)

    def _take_in(self, columns: Array) -> None:
        if len(columns):
            left = self.leftover(columns)
            new = whitener(left) @ left
            self.directions, self.df = np.concatenate((self.directions, new)), self.df - len(new)
            for _ in range(2):  # the second round removes what rounding left of the first
                self.residual = self.residual - (self.directions @ self.residual) @ self.directions

    def leftover(self, columns: Array) -> Array:
        """What the model leaves of some columns, weighted. One that it reproduces comes back as zeros."""
        left = columns * self.root_weight
        before = np.einsum("ij,ij->i", left, left)
        if self.cases.lead is None:
            known = np.concatenate((self.shares[None], self.directions))
        else:
            known = self.directions
            for column in left:
                column -= self.shares * np.bincount(self.cells, column * self.shares)[self.cells]
        left -= (left @ known.T) @ known
        left[~(np.einsum("ij,ij->i", left, left) > _NOTHING_LEFT * before)] = 0.0
        return left

    def extended(self, columns: Array) -> Refit:
        """With more columns."""
        wider = copy.copy(self)
        wider.__dict__.pop("leverage", None)
        wider.added = np.concatenate((self.added, columns))
        wider._take_in(columns)
        return wider

    def on(self, inside: Array, spread: Array | None = None) -> Refit:
        """The same model on other entries."""
        if spread is None and np.array_equal(inside, self.inside):
            return self
        return Refit(self.cases, inside, self.added, self.response, spread)

    @property
    def sse(self) -> float:
        """The sum of squared residuals."""
        return float(self.residual @ self.residual)

    @property
    def has_noise(self) -> bool:
        """Whether any residual is more than rounding."""
        return self.df > 0 and self.sse > max(self._noise_floor, 1e-26 * self.count)

    @property
    def hat(self) -> Hat:
        """The hat matrix."""
        return Hat(self.directions, self.cells, self.shares)

    @cached_property
    def leverage(self) -> Array:
        """Of each entry."""
        return self.hat.diagonal()

    def standardised(self) -> tuple[Array, Array]:
        """Which entries have a residual to show, and those residuals, each with variance 1."""
        shown = self.inside & (self.leverage < _FULL_LEVERAGE)
        return shown, self.residual[shown] / np.sqrt((1 - self.leverage[shown]) * (self.sse / self.df))
