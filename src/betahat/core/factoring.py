"""Cholesky factoring in the columns' own order, setting aside each column that the earlier ones reproduce."""

from typing import NamedTuple

import numpy as np

from betahat.core.block import Array
from betahat.core.double import Double, Number, rounded, row_products, side_by_side, sqrt, where, zeros

_PANEL = 32
_WIDE = 500
_HARMLESS_INFLATION = 100


class Cholesky(NamedTuple):
    """For a design X and responses Y. Leading axes, if any, run over groups."""

    r_inverse: Number  # T, upper triangular, with X·T orthonormal; an aliased column has a zero row and column
    dependencies: Number | None  # for an aliased column j, column j combines X's columns to nothing
    kept: Array
    slopes: Number
    sse: Number


def factor(gram: Number, cross: Number, squares: Number, tolerance: Array) -> Cholesky:
    """Factor X'X and solve for X'Y.

    Column j is aliased when its residual, x_j − Σ c_i·x_i, is no longer than tolerance_j + Σ |c_i|·tolerance_i.
    """
    if not isinstance(gram, Double) and gram.ndim == 2:
        r_inverse = inverse_factor(gram)
        if r_inverse is not None and max((tolerance @ np.abs(r_inverse)).tolist(), default=0) < 1:
            # One step of refinement undoes the error of multiplying by an inverse.
            slopes = r_inverse @ (r_inverse.T @ cross)
            shortfall = cross - gram @ slopes
            sse = squares - (slopes * (cross + shortfall)).sum(axis=0)
            return Cholesky(r_inverse, None, tolerance >= 0, slopes + r_inverse @ (r_inverse.T @ shortfall), sse)
    return _eliminate(gram, cross, squares, tolerance)


def inverse_factor(gram: Array) -> Array | None:
    """R⁻¹, from the upper triangle; None unless the matrix is positive definite."""
    inverse = np.zeros(gram.shape)
    try:
        if len(gram) > _WIDE:
            _factor_by_halves(gram, inverse)
            if (np.vecdot(inverse, inverse) * gram.diagonal()).max() < _HARMLESS_INFLATION:
                return inverse
        return _invert_triangle(np.linalg.cholesky(gram, upper=True), inverse)
    except np.linalg.LinAlgError:
        return None


def _factor_by_halves(gram: Array, inverse: Array) -> None:
    """All in matrix products, and so twice as fast as LAPACK; but it loses more digits to collinear columns."""
    if len(gram) <= 2 * _PANEL:
        _invert_triangle(np.linalg.cholesky(gram, upper=True), inverse)
        return
    first, second = slice(len(gram) // 2), slice(len(gram) // 2, None)
    _factor_by_halves(gram[first, first], inverse[first, first])
    corner = inverse[first, first].T @ gram[first, second]
    _factor_by_halves(gram[second, second] - corner.T @ corner, inverse[second, second])
    _fill_corner(corner, inverse)


def _invert_triangle(upper: Array, inverse: Array) -> Array:
    """By halves, since NumPy's general inverse would spend most of its time on the zeros."""
    if len(upper) <= _PANEL:
        inverse[:] = np.linalg.inv(upper)
        return inverse
    first, second = slice(len(upper) // 2), slice(len(upper) // 2, None)
    for half in (first, second):
        _invert_triangle(upper[half, half], inverse[half, half])
    _fill_corner(upper[first, second], inverse)
    return inverse


def _fill_corner(corner: Array, inverse: Array) -> None:
    """Of a triangle's inverse, given the triangle's own corner and the inverses of its halves."""
    half = len(corner)
    np.matmul(inverse[:half, :half] @ -corner, inverse[half:, half:], out=inverse[:half, half:])


def _eliminate(gram: Number, cross: Number, squares: Number, tolerance: Array) -> Cholesky:
    """Row operations take [X'X | X'Y | I] to [R | Q'Y | T'], in the precision of `gram`."""
    count = gram.shape[-1]
    inverse = count + cross.shape[-1]
    rows = side_by_side(gram, cross, np.broadcast_to(np.eye(count), gram.shape))
    kept = np.zeros(gram.shape[:-1], bool)
    dependencies = None
    for start in range(0, count, _PANEL):
        stop = min(start + _PANEL, count)
        for j in range(start, stop):
            row = rows[..., j, j : inverse + j + 1]
            reach = (np.abs(rounded(row)[..., inverse - j :]) * tolerance[..., : j + 1]).sum(axis=-1)
            keep = kept[..., j] = rounded(row)[..., 0] > reach * reach
            if keep.all():
                row = row / sqrt(row[..., 0])[..., None]
            else:
                dependencies = zeros(gram.shape, gram) if dependencies is None else dependencies
                dependencies[..., : j + 1, j] = where(keep[..., None], 0.0, row[..., inverse - j :])
                row = where(keep[..., None], row / sqrt(where(keep, row[..., 0], 1.0))[..., None], 0.0)
            rows[..., j, j : inverse + j + 1] = row
            if j + 1 < stop and keep.any():
                below = (..., slice(j + 1, stop), slice(j + 1, inverse + j + 1))
                rows[below] = rows[below] - row[..., 1 : stop - j, None] * row[..., None, 1:]
        if stop < count and kept[..., start:stop].any():
            panel = rows[..., start:stop, stop : inverse + stop].mT
            below = (..., slice(stop, None), slice(stop, inverse + stop))
            rows[below] = rows[below] - row_products(panel[..., : count - stop, :], panel)
    r_inverse, coordinates = rows[..., inverse:].mT, rows[..., count:inverse]
    slopes = row_products(r_inverse, coordinates.mT)
    return Cholesky(r_inverse, dependencies, kept, slopes, squares - (coordinates * coordinates).sum(axis=-2))
