"""Error-free sums and products. Each runs on floats, on arrays and inside compiled kernels."""

from typing import Any

Pair = tuple[Any, Any]


def two_sum(a: Any, b: Any) -> Pair:
    """The rounded sum and its rounding error."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def renormalise(high: Any, low: Any) -> Pair:
    """`two_sum` for |high| ≥ |low|."""
    total = high + low
    return total, low - (total - high)


def two_product(a: Any, b: Any) -> Pair:
    """The rounded product and its rounding error, by Dekker's splitting. Kernels use a fused multiply-add."""
    product = a * b
    a_top = a * 134217729.0
    a_top = a_top - (a_top - a)
    b_top = b * 134217729.0
    b_top = b_top - (b_top - b)
    a_rest, b_rest = a - a_top, b - b_top
    return product, ((a_top * b_top - product) + a_top * b_rest + a_rest * b_top) + a_rest * b_rest


def add(a: Any, a_low: Any, b: Any, b_low: Any) -> Pair:
    """The double-double sum, with an error near 2⁻¹⁰⁶ of the larger operand."""
    total, error = two_sum(a, b)
    return renormalise(total, error + (a_low + b_low))


def multiply(a: Any, a_low: Any, b: Any, b_low: Any) -> Pair:
    product, error = two_product(a, b)
    return renormalise(product, error + (a * b_low + a_low * b))


def divide(a: Any, a_low: Any, b: Any, b_low: Any) -> Pair:
    quotient = a / b
    product, error = two_product(quotient, b)
    return renormalise(quotient, (((a - product) - error) + (a_low - quotient * b_low)) / b)


def square_root(a: Any, a_low: Any) -> Pair:
    """The double-double square root of a positive number."""
    root = a**0.5
    square, error = two_product(root, root)
    return renormalise(root, (((a - square) - error) + a_low) / (2.0 * root))
