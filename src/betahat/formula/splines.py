"""Splines with R's bases, whose knots are the same however the rows are split."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from betahat.core.block import Array

_MOST_DISTINCT = 2**21


class Distribution(NamedTuple):
    """A column's values with their counts. Past two million distinct ones, their last bits are dropped."""

    pieces: tuple[tuple[Array, Array], ...]
    rows: float
    least: float
    greatest: float
    dropped_bits: int = 0
    gaps: bool = False  # whether some rows had no value

    @staticmethod
    def of(values: Array, counts: Array) -> Distribution:
        return Distribution(((values, counts),), counts.sum(), values.min(initial=np.inf), values.max(initial=-np.inf))

    def merge(self, other: Distribution) -> Distribution:
        ends = min(self.least, other.least), max(self.greatest, other.greatest)
        dropped = max(self.dropped_bits, other.dropped_bits)
        both = Distribution(self.pieces + other.pieces, self.rows + other.rows, *ends, dropped, self.gaps or other.gaps)
        return both._tallied() if sum(len(values) for values, _ in both.pieces) > 3 * _MOST_DISTINCT else both

    def _tallied(self) -> Distribution:
        """As one sorted piece, which keeps as many bits as it can."""
        values, counts = map(np.concatenate, zip(*self.pieces, strict=True))
        if counts.max() > 1:
            order = values.argsort()
            values, counts = values[order], counts[order]
        else:
            values.sort()
        for dropped in range(self.dropped_bits, 53):
            values = (values.view(np.int64) >> dropped << dropped).view(np.float64)
            is_new = np.concatenate(([True], values[1:] != values[:-1]))
            if np.count_nonzero(is_new) <= _MOST_DISTINCT:
                break
        if not is_new.all():
            values, counts = values[is_new], np.add.reduceat(counts, np.flatnonzero(is_new))
        return self._replace(pieces=((values, counts),), dropped_bits=dropped)

    def quantiles(self, shares: Array) -> Array:
        """As R and NumPy define them by default."""
        ((values, counts),) = self._tallied().pieces
        place, part = np.divmod(shares * (self.rows - 1), 1)
        around = counts.cumsum().searchsorted((place, place + 1), "right").clip(max=len(values) - 1)
        below, above = values[around]
        return (below + part * (above - below)).clip(self.least, self.greatest)

    def knots(self, inner: int) -> tuple[float, ...]:
        """The ends, and between them quantiles. As in R, one that falls on an end moves an eighth of the way inward."""
        found = self.quantiles(np.arange(1, inner + 1) / (inner + 1))
        for end, other in ((self.least, self.greatest), (self.greatest, self.least)):
            others = np.append(found[found != end], other)
            found[found == end] = end + (others[np.abs(others - end).argmin()] - end) / 8
        return float(self.least), *found.tolist(), float(self.greatest)


class Spline(NamedTuple):
    """Each column as a polynomial in each stretch between knots, and in the stretch beyond either end."""

    knots: Array
    origins: Array  # per stretch
    coefficients: Array  # columns × powers × stretches, in units of the whole span

    @staticmethod
    def of(knots: tuple[float, ...], degree: int, natural: bool) -> Spline:
        """R's `ns` if `natural`, and otherwise its `bs`."""
        ends = np.array(knots)
        distinct = np.unique(ends)
        origins = np.concatenate((distinct[:1], distinct))
        found = _b_splines((ends - ends[0]) / np.ptp(ends), (origins - ends[0]) / np.ptp(ends), degree)[1:]
        if natural:  # the combinations with no bend at either end, which then go on straight
            found = np.tensordot(np.linalg.qr(found[:, 2, [0, -1]], mode="complete")[0][:, 2:], found, (0, 0))
            found[:, 2:, [0, -1]] = 0.0
        return Spline(distinct, origins, found)

    def derivative(self) -> Spline:
        powers = np.arange(1, self.coefficients.shape[1])[:, None]
        return self._replace(coefficients=self.coefficients[:, 1:] * (powers / np.ptp(self.knots)))

    def columns(self, values: Array) -> list[Array]:
        stretch = np.zeros(len(values), np.intp)
        for knot in self.knots:
            stretch += values >= knot
        along, found = (values - self.origins.take(stretch)) / np.ptp(self.knots), []
        for powers in self.coefficients:
            total = powers[-1].take(stretch)
            for power in powers[-2::-1]:
                total *= along
                total += power.take(stretch)
            found.append(total)
        return found


def _b_splines(knots: Array, origins: Array, degree: int) -> Array:
    """By the recurrence of Cox and de Boor, on polynomials about each origin. The end pieces go on outward."""
    padded, inside = np.pad(knots, degree, "edge"), np.minimum(origins, origins[-2])
    found = np.zeros((len(padded) - 1, degree + 1, len(origins)))
    found[:, 0] = (padded[:-1, None] <= inside) & (inside < padded[1:, None])
    for order in range(1, degree + 1):
        starts, widths = padded[:-order, None, None], (padded[order:] - padded[:-order])[:, None, None]
        rising = ((origins - starts) * found + np.roll(found, 1, axis=1)) / np.where(widths > 0, widths, np.inf)
        found = rising[:-1] + (found - rising)[1:]
    return found
