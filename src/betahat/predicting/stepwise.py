"""Choosing among groups of columns: forward by a ridge fit's evidence, then only as far as left-out rows bear out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from betahat.core.block import Array

_OCCAM, _SURCHARGE = 0.6, 1.0  # the shares taken of a term's cost in evidence, and of its having been picked among many
_ABOUT_EQUAL = 1.005


class _Bucket(NamedTuple):
    """Groups padded to one size with a column of zeros, and what the chosen columns leave of their products."""

    groups: Array
    columns: Array
    left: Array


def forward(
    gram: Array,
    cross: Array,
    total: float,
    rows: int,
    groups: Sequence[Array],
    penalty: float,
    first: Sequence[int] = (),
) -> tuple[list[int], list[float]]:
    """The groups in the order that they earn a place, after the `first`, with what each takes off the loss."""
    gram, cross = np.pad(gram, (0, 1)), np.append(cross, 0.0)
    gram[np.diag_indices(len(gram))] += penalty
    sizes, buckets = np.array([1 << (len(own) - 1).bit_length() for own in groups]), []
    for size in np.unique(sizes):
        members = np.flatnonzero(sizes == size)
        columns = np.array([np.append(groups[own], np.full(size - len(groups[own]), -1)) for own in members.tolist()])
        left = gram[columns[:, :, None], columns[:, None]] * (columns >= 0)[:, :, None]
        buckets.append(_Bucket(members, columns, left + penalty * np.eye(size) * (columns < 0)[:, :, None]))
    chosen: list[int] = []
    done, count, gains = np.empty((len(gram), len(gram))), 0, []
    while len(chosen) < len(groups) and total > 0:
        if len(chosen) < len(first):
            best = first[len(chosen)]
        else:
            scores = _evidence(buckets, cross, total, rows, penalty, len(groups))
            scores[chosen] = -np.inf
            if not scores[best := int(scores.argmax())] > 0:
                break
        own = groups[best]
        reach = gram[own] - done[:count, own].T @ done[:count]
        inverse = np.linalg.inv(np.linalg.cholesky(reach[:, own]))
        added, along = inverse @ reach, inverse @ cross[own]
        added[:, own] = 0.0  # so that its own block stays one that can be factored
        done[count : count + len(own)], count = added, count + len(own)
        cross, total = cross - along @ added, total - along @ along
        for bucket in buckets:
            part = added.T[bucket.columns]
            np.subtract(bucket.left, part @ part.mT, out=bucket.left)
        for bucket in buckets:  # nor may later steps wear that block away
            bucket.columns[bucket.groups == best] = -1
        chosen.append(best)
        gains.append(float(along @ along))
    return chosen, gains


def _evidence(buckets: Sequence[_Bucket], cross: Array, total: float, rows: int, penalty: float, count: int) -> Array:
    found = np.empty(count)
    for groups, columns, left in buckets:
        own = cross[columns]
        gain = (own * np.linalg.solve(left, own[..., None])[..., 0]).sum(axis=1)
        cost = np.linalg.slogdet(left / penalty)[1]
        found[groups] = -rows * np.log1p(-np.minimum(gain / total, 1 - 1e-12)) - _OCCAM * cost
    return found - _SURCHARGE * np.log(count)


def shortest(x: Array, y: Array, groups: Sequence[Array], penalty: float, loss: Callable[[Array], float]) -> int:
    """How many of the groups, in order, predict rows left out about as well as any number does."""
    ordered = x[:, np.concatenate([np.empty(0, int), *groups])]
    triangle = np.linalg.cholesky(ordered.T @ ordered + penalty * np.eye(ordered.shape[1]))
    directions, ends = np.linalg.inv(triangle) @ ordered.T, np.cumsum([0, *map(len, groups)])
    errors, spare = y, np.full(len(y), 1 - 1 / len(y))
    losses = [loss(errors / spare)]
    for start, stop in pairwise(ends):
        own = directions[start:stop]
        errors, spare = errors - (own @ y) @ own, spare - (own * own).sum(axis=0)
        losses.append(loss(errors / spare))
    return int(np.argmax(np.array(losses) <= _ABOUT_EQUAL * min(losses)))
