"""States with an entry per group, such as a cluster, which chunks find and merges bring together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.core.block import Array

Keys = tuple[Array, ...]  # an array per grouping column, with an entry per group


def compact(codes: Array, count: int) -> tuple[Array, Array]:
    """Of codes below `count`: those that occur, in order, and each row's place among them."""
    if count > 8 * len(codes) + 4096:
        return np.unique(codes, return_inverse=True)
    occurs = np.zeros(count, bool)
    occurs[codes] = True
    if occurs.all():
        return np.arange(count), codes
    return np.flatnonzero(occurs), (occurs.cumsum(dtype=np.int32) - 1).take(codes)


def crossed(codes: Sequence[Array], labels: Sequence[Array]) -> tuple[Keys, Array]:
    """The combinations of labels that occur, and each row's place among them."""
    present, places = compact(codes[0], len(labels[0]))
    keys: Keys = (labels[0][present],)
    for more_codes, more_labels in zip(codes[1:], labels[1:], strict=True):
        count = len(more_labels)
        present, places = compact(places * np.int64(count) + more_codes, len(keys[0]) * count)
        keys = (*(key[present // count] for key in keys), more_labels[present % count])
    return keys, places


def united(first: Keys, second: Keys) -> tuple[Keys, Array, Array]:
    """The groups of either side, and where each side's stand among them."""
    if all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in zip(first, second, strict=True)):
        return first, np.arange(len(first[0])), np.arange(len(first[0]))
    both = (joined_labels(pair) for pair in zip(first, second, strict=True))
    labels, codes = zip(*(np.unique(every, return_inverse=True) for every in both), strict=True)
    keys, places = crossed(codes, labels)
    return keys, places[: len(first[0])], places[len(first[0]) :]


def joined_labels(parts: Sequence[Array]) -> Array:
    """End to end, in a type that holds each exactly. Chunks of one column may differ in type."""
    parts = [part for part in parts if len(part)] or parts[:1]
    kinds = {part.dtype.kind for part in parts}
    if len(kinds) > 1 and "O" not in kinds and all(part.dtype.kind != "f" or not (part % 1).any() for part in parts):
        # NumPy would join integers of two kinds as floats.
        for dtype in (np.int64, np.uint64):
            if all(np.iinfo(dtype).min <= part.min() and part.max() < np.iinfo(dtype).max + 1 for part in parts):
                return np.concatenate([part.astype(dtype) for part in parts])
        kinds.add("O")
    if "O" in kinds:
        parts = [part if part.dtype == object else np.array(list(map(_text, part.tolist())), object) for part in parts]
    return np.concatenate(parts)


def _text(label: float) -> str:
    return str(label).removesuffix(".0")


class KeyedSums(NamedTuple):
    keys: Keys
    sums: Array  # groups first

    @staticmethod
    def of(keys: Keys, places: Array, values: Sequence[Array] | Array) -> KeyedSums:
        """Sum each of `values` by group."""
        sums = np.empty((len(keys[0]), len(values)))
        for column, row_values in enumerate(values):
            sums[:, column] = np.bincount(places, row_values, len(sums))
        return KeyedSums(keys, sums)

    def merge(self, other: KeyedSums) -> KeyedSums:
        keys, mine, theirs = united(self.keys, other.keys)
        if keys is self.keys:
            return KeyedSums(keys, self.sums + other.sums)
        sums = np.zeros((len(keys[0]), *self.sums.shape[1:]))
        sums[mine] = self.sums
        sums[theirs] += other.sums
        return KeyedSums(keys, sums)
