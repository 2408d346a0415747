"""Orthogonal polynomials of a column, learned in one pass. `center` and `scale` are the first of them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from betahat.core.block import Array


class Recurrence(NamedTuple):
    """With t = x − origin: width[j]·p[j+1] = (t − centre[j])·p[j] − width[j−1]·p[j−1], and p[0] = 1/√rows."""

    degree: int
    rows: float
    origin: float
    centres: tuple[float, ...]
    widths: tuple[float, ...]  # fewer than `degree` if the column has too few distinct values

    @staticmethod
    def of(values: Array, counts: Array, degree: int, origin: float | None = None) -> Recurrence:
        """By the Lanczos process. If `origin` is given, the values are already measured from it."""
        if not len(values):
            return Recurrence(degree, 0.0, 0.0, (), ())
        if origin is None:
            origin = float(np.median(values[:: 1 + len(values) // 64]))
            values = values - origin
        size = float(np.abs(values).max()) or 1.0
        values, rows = values / size, float(counts.sum())
        basis, centres = [np.sqrt(counts / rows)], []
        widths: list[float] = []
        while True:
            following = values * basis[-1]
            centres.append(size * float((following * basis[-1]).sum()))
            if len(widths) == degree:
                break
            before = math.sqrt((following * following).sum())
            for earlier in reversed(basis):
                following -= earlier * (following * earlier).sum()
            width = math.sqrt((following * following).sum())
            if width <= 1e-13 * before:
                break
            widths.append(size * width)
            basis.append(following / width)
        return Recurrence(degree, rows, origin, tuple(centres), tuple(widths))

    def merge(self, other: Recurrence) -> Recurrence:
        """Each side's Gauss rule has all the moments that matter, so a few weighted points stand in for its rows."""
        if not (self.rows and other.rows):
            return self if self.rows else other
        nodes, counts = [], []
        for side in (self, other):
            values, vectors = np.linalg.eigh(np.diag(side.centres) + np.diag(side.widths, -1))
            nodes.append(values + (side.origin - self.origin))
            counts.append(side.rows * vectors[0] ** 2)
        return Recurrence.of(np.concatenate(nodes), np.concatenate(counts), self.degree, self.origin)

    def centred(self, values: Array) -> Array:
        return (values - self.origin) - self.centres[0]

    def columns(self, values: Array) -> list[Array]:
        """Degrees 1 to `degree`, each of length 1 over the rows used, as R's `poly` gives them."""
        values = values - self.origin
        found = [np.full(len(values), 1 / math.sqrt(self.rows))]
        for j, width in enumerate(self.widths):
            following = (values - self.centres[j]) * found[j]
            found.append((following - self.widths[j - 1] * found[j - 1] if j else following) / width)
        return found[1:]

    def slopes(self, values: Array) -> list[Any]:
        """The recurrence, differentiated."""
        columns: list[Any] = [1 / math.sqrt(self.rows), *self.columns(values)]
        found: list[Any] = [0.0, 0.0]
        for j, width in enumerate(self.widths):
            following = columns[j] + (values - self.origin - self.centres[j]) * found[-1]
            found.append((following - self.widths[j - 1] * found[-2]) / width)
        return found[2:]
