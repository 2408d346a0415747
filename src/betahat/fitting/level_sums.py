"""The fold behind fixed effects: each level's sums, and the weight of each pair of levels that occurs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from betahat.columns import Chunk
from betahat.core.block import Array
from betahat.core.folds import KeyedSums, Several, Sums, compact
from betahat.core.level_system import Pairs
from betahat.formula.design import Design
from betahat.formula.model_matrix import model_matrix

_SPARSEST = 4  # cells to a row, past which a chunk's table is kept sparse


class LevelSums(NamedTuple):
    """By factor. A level's columns are those of its rows' inputs, then their weight, count, and each factor's codes."""

    tables: Several
    pairs: Several
    squares: Array  # of each input
    largest: Array

    @staticmethod
    def of(design: Design, with_pairs: bool, chunk: Chunk) -> LevelSums:
        matrix = model_matrix(design, chunk)
        block, codes, inputs = matrix.block, matrix.effect_codes, matrix.block.layout.inputs
        values = np.empty((block.rows, inputs + 2 + len(codes)))
        counts = 1.0 if matrix.frequency is None else matrix.frequency
        for index, column in enumerate((*map(block.column, range(inputs)), 1.0, counts, *codes)):
            values[:, index] = column if matrix.frequency is None or index < inputs + 2 else column * counts
        weights, own = block.weights, values[:, :inputs]
        squares = np.einsum("ij,ij->j", own, own)
        if weights is not None or not np.isfinite(squares).all():
            used = np.flatnonzero(np.isfinite(own).all(axis=1) & (True if weights is None else weights > 0))
            values, codes, weights = (
                values[used],
                [part[used] for part in codes],
                None if weights is None else weights[used],
            )
            own = values[:, :inputs]
            squares = np.einsum("ij,ij,i->j", own, own, np.ones(len(used)) if weights is None else weights)
        is_safe = ((squares > 1e-80) & (squares < 1e80)).all()
        largest = np.sqrt(squares) if is_safe else np.abs(own).max(axis=0, initial=0.0)
        if weights is not None:
            values[:, : inputs + 1] *= weights[:, None]
        sizes = list(map(len, design.effect_levels))
        tables = Several(enumerate(_by_level(own, size, values) for own, size in zip(codes, sizes, strict=True)))
        pairs = Several()
        for a, b in combinations(range(len(codes)), 2) if with_pairs else ():
            pairs[a, b] = Sums(_crossed(codes[a], codes[b], (sizes[a], sizes[b]), weights))
        return LevelSums(tables, pairs, squares, largest)

    def merge(self, other: LevelSums) -> LevelSums:
        parts = self.tables.merge(other.tables), self.pairs.merge(other.pairs)
        return LevelSums(*parts, self.squares + other.squares, np.maximum(self.largest, other.largest))

    def written_out(self, sizes: Sequence[int]) -> list[Array]:
        found = []
        for factor, size in enumerate(sizes):
            (present,), sums = self.tables[factor]
            found.append(sums if len(present) == size else np.zeros((size, sums.shape[1])))
            if len(present) < size:
                found[-1][present] = sums
        return found

    def pair_weights(self) -> Pairs:
        return {factors: own.values for factors, own in self.pairs.items()}


def _by_level(codes: Array, size: int, values: Array) -> KeyedSums:
    present, places = compact(codes, size) if size > len(codes) else (np.arange(size), codes)
    dummies = np.ones(len(codes)), places, np.arange(len(codes) + 1, dtype=np.int32)
    return KeyedSums((present,), sparse.csc_array(dummies, (len(present), len(codes))) @ values)


def _crossed(first: Array, second: Array, shape: tuple[int, int], weights: Array | None) -> Any:
    if shape[0] * shape[1] <= _SPARSEST * len(first):
        return np.bincount(first * np.intp(shape[1]) + second, weights, shape[0] * shape[1]).reshape(shape) * 1.0
    return sparse.csr_array((np.ones(len(first)) if weights is None else weights, (first, second)), shape)


def without_singletons(counts: list[Array], partners: list[Array]) -> tuple[list[Array], int]:
    """The levels that still have rows once each row that is alone in a level is dropped, and so on; and those rows.

    `partners` has each level's sums of its rows' codes, which for a level of one row are that row's codes.
    """
    waiting, dropped = [np.flatnonzero(own == 1) for own in counts], 0
    while any(map(len, waiting)):
        for factor, levels in enumerate(waiting):
            rows = partners[factor][np.unique(levels[counts[factor][levels] == 1])]
            waiting[factor], dropped = levels[:0], dropped + len(rows)
            for other, own in enumerate(rows.T.astype(np.intp)):
                np.subtract.at(counts[other], own, 1)
                np.subtract.at(partners[other], own, rows)
                waiting[other] = np.append(waiting[other], own[counts[other][own] == 1])
    return [own > 0 for own in counts], dropped
