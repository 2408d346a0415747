"""Whether some columns explain part of a residual, by an F test that other faults do not set off."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from betahat.core.block import Array
from betahat.inference.distributions import f_p_value


def explained_p(
    explained: Array | float, df: Array | int, total: float, df_total: int, inflation: float = 1.0
) -> Array:
    """The p-value of a sum of squares `explained` on `df` columns, whose variance is `inflation` times the usual."""
    spare, rest = df_total - np.asarray(df), np.maximum(total - explained, 1e-30 * total)
    p = f_p_value(explained / np.maximum(df, 1) / inflation * spare / rest, df, spare)
    return np.where(p == p, p, 1.0)


def neighbour_correlation(values: Array, follows: Array) -> float:
    """The correlation about zero of each value with the next, over the pairs that `follows` marks."""
    first, second = values[:-1] * follows, values[1:] * follows
    size = np.sqrt((first @ first) * (second @ second))
    return float(first @ second / size) if size > 0 else 0.0


def dependence_inflation(pattern: Array, remainder: Array, follows: Array, groupings: Iterable[Array]) -> float:
    """By how much serial correlation or clusters raise the variance of a residual's product with `pattern`."""
    own, pairs = neighbour_correlation(remainder, follows), int(follows.sum())
    if own > 0 and own * own * pairs > 9:
        # The rows are dependent, and fitting the pattern has hidden part of that.
        own = min(max(own * (1 + 8 / pairs), neighbour_correlation(remainder + pattern, follows)), 0.999)
    serial = own * neighbour_correlation(pattern, follows)
    return max(1.0, (1 + serial) / (1 - serial), *(_design_effect(pattern, remainder, codes) for codes in groupings))


def _design_effect(pattern: Array, remainder: Array, codes: Array) -> float:
    """Moulton's factor, from the correlation within clusters, and raised for the few clusters that it may rest on."""
    sizes = np.bincount(codes, remainder != 0)
    pairs, squares = float(sizes @ (sizes - 1)), float(remainder @ remainder)
    if not (pairs and squares and pattern.any()):
        return 1.0
    within = (np.square(np.bincount(codes, remainder)).sum() - squares) / pairs / (squares / sizes.sum())
    shared = np.square(np.bincount(codes, pattern)).sum() / (pattern @ pattern) - 1
    return float(1 + within * shared * (1 + 10 / np.count_nonzero(sizes)))
