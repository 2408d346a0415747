"""Arrays of double-double numbers (about 32 digits), so that one formula can run in either precision."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from betahat.core import errorfree
from betahat.core.block import Array

_MOST_AT_ONCE = 2**20


class Double:
    """Values held as unevaluated sums `high + low`, with NumPy's operators, indexing and broadcasting."""

    __slots__ = ("high", "low")
    __array_ufunc__ = None  # so that `array * double` comes here

    def __init__(self, high: Any, low: Any = None) -> None:
        self.high = high
        self.low = np.zeros(np.shape(high)) if low is None else low

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.high)

    @property
    def mT(self) -> Double:
        return Double(self.high.mT, self.low.mT)

    def copy(self) -> Double:
        return Double(self.high.copy(), self.low.copy())

    def __getitem__(self, index: Any) -> Double:
        return Double(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: Operand) -> None:
        self.high[index], self.low[index] = _parts(value)

    def __neg__(self) -> Double:
        return Double(-self.high, -self.low)

    def __add__(self, other: Operand) -> Double:
        high, low = _parts(other)
        total, error = errorfree.two_sum(self.high, high)
        return Double(*errorfree.two_sum(total, error + (self.low + low)))

    def __sub__(self, other: Operand) -> Double:
        return self + -other

    def __rsub__(self, other: Operand) -> Double:
        return -self + other

    def __mul__(self, other: Operand) -> Double:
        return Double(*errorfree.multiply(self.high, self.low, *_parts(other)))

    def __truediv__(self, other: Operand) -> Double:
        return Double(*errorfree.divide(self.high, self.low, *_parts(other)))

    def __rtruediv__(self, other: Operand) -> Double:
        return widen(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def __matmul__(self, other: Number) -> Double:
        # Bring the inner index to one scale first, or a column in small units would lose digits to one in large.
        scale = _power_of_two(self.high, axis=-2)
        other = widen(other)
        left = Double(self.high / scale, self.low / scale)
        return _exact_products(left, Double(other.high * scale.mT, other.low * scale.mT).mT)

    def __rmatmul__(self, other: Array) -> Double:
        return Double(other) @ self

    def sum(self, axis: int) -> Double:
        moved = Double(np.moveaxis(self.high, axis, -1)[..., None, :], np.moveaxis(self.low, axis, -1)[..., None, :])
        return _exact_products(moved, np.ones((1, moved.shape[-1])))[..., 0, 0]


Number: TypeAlias = Array | Double  # code that takes one works in either precision
Operand: TypeAlias = Number | float


def _parts(value: Operand) -> tuple[Any, Any]:
    return (value.high, value.low) if isinstance(value, Double) else (value, 0.0)


def widen(value: Operand) -> Double:
    return value if isinstance(value, Double) else Double(np.asarray(value, np.float64))


def rounded(value: Number) -> Array:
    return value.high if isinstance(value, Double) else value


def rearranged(function: Callable[..., Any], *values: Operand) -> Number:
    """Apply a function that only moves, picks or zeroes entries, in the precision of its widest argument."""
    if not any(isinstance(value, Double) for value in values):
        return function(*values)
    wide = [widen(value) for value in values]
    return Double(function(*(value.high for value in wide)), function(*(value.low for value in wide)))


def side_by_side(*values: Number) -> Number:
    return rearranged(lambda *parts: np.concatenate(parts, axis=-1), *values)


def where(condition: Array, chosen: Operand, otherwise: Operand) -> Number:
    return rearranged(lambda a, b: np.where(condition, a, b), chosen, otherwise)


def zeros(shape: tuple[int, ...], like: Number) -> Number:
    return Double(np.zeros(shape)) if isinstance(like, Double) else np.zeros(shape)


def sqrt(value: Number) -> Number:
    """The square root of positive numbers."""
    return Double(*errorfree.square_root(value.high, value.low)) if isinstance(value, Double) else np.sqrt(value)


def _power_of_two(values: Array, axis: int) -> Array:
    """The power of two just above the largest magnitude along an axis."""
    return np.ldexp(1.0, np.frexp(np.abs(values).max(axis=axis, keepdims=True, initial=0.0))[1].clip(-900, 900))


def _slices(value: Double, bits: int) -> tuple[list[Array], list[Array]]:
    """Three slices of `bits` bits on a grid that each row shares, and what remains after 0 to 3 of them."""
    grid = _power_of_two(value.high, axis=-1) * (0.75 * 2.0**53)
    rest, low, slices, remainders = value.high, value.low, [], [value.high]
    for _ in range(3):
        grid = grid * 2.0**-bits
        slices.append((rest + grid) - grid)
        rest, low = errorfree.two_sum(rest - slices[-1], low)
        remainders.append(rest)
    return slices, remainders


def sums_by_code(codes: Array, count: int, series: Number) -> Number:
    """Codes × series. Leading slices of the values add up without rounding, however many share a code."""
    bits = 52 - len(codes).bit_length()
    if isinstance(series, Double):
        slices, remainders = _slices(series, bits)
        parts = [slices[0], slices[1], remainders[2]]
    else:
        grid = _power_of_two(series, axis=-1) * (0.75 * 2.0 ** (53 - bits))
        leading = (series + grid) - grid
        parts = [leading, series - leading]
    codes = codes.astype(np.intp, copy=False)
    first, *others = (np.array([np.bincount(codes, values, count) for values in part]).T for part in parts)
    return sum(others, Double(first) if isinstance(series, Double) else first)


def row_products(left: Number, right: Number) -> Number:
    """`left @ right.mT`, in the precision of the wider."""
    return _exact_products(left, right) if isinstance(left, Double) or isinstance(right, Double) else left @ right.mT


def _exact_products(left: Number, right: Number) -> Double:
    """Within about 2⁻¹⁰⁶ of the product of the two rows' largest entries.

    This is Ozaki's scheme: slices are so short that BLAS multiplies and sums them without rounding.
    """
    if left.shape[-2] > 1 and left.shape[-2] * right.shape[-2] > _MOST_AT_ONCE:  # the work below takes a dozen copies
        half = left.shape[-2] // 2
        halves = _exact_products(left[..., :half, :], right), _exact_products(left[..., half:, :], right)
        return widen(rearranged(lambda *parts: np.concatenate(parts, axis=-2), *halves))
    bits = (52 - left.shape[-1].bit_length()) // 2
    a, a_rest = sliced = _slices(widen(left), bits)
    b, b_rest = ([part.mT for part in parts] for parts in (sliced if right is left else _slices(widen(right), bits)))
    tail = a[0] @ b_rest[3] + a[1] @ b_rest[2] + a[2] @ b_rest[1] + a_rest[3] @ b_rest[0]
    total = Double(*errorfree.two_sum(a[0] @ b[0], a[0] @ b[1] + a[1] @ b[0]))
    return total + Double(*errorfree.two_sum(a[0] @ b[2] + a[1] @ b[1] + a[2] @ b[0], tail))


def in_rows(value: Number) -> Number:
    """Laid out row by row, as a loaded model has its arrays, since BLAS rounds by layout."""
    return rearranged(np.ascontiguousarray, value)
