"""The fold of a fit: the moments of the rows used, and an account of the rows left out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from betahat.columns import Chunk
from betahat.core.block import Array
from betahat.core.moments import Moments
from betahat.core.summing import block_moments
from betahat.formula.design import Design
from betahat.formula.replay import Replayed, missing_values, replay


class Counts(NamedTuple):
    rows: int
    used: int
    observations: float  # the rows used, each times its frequency
    incomplete: int  # rows left out for a missing value; the others left out have no weight
    missing: Mapping[str, int]  # by column
    log_weights: float
    levels: Mapping[str, Array]  # by the factor's text, the rows used at each level

    def merge(self, other: Counts) -> Counts:
        missing = {
            name: self.missing.get(name, 0) + other.missing.get(name, 0) for name in {**self.missing, **other.missing}
        }
        return Counts(
            self.rows + other.rows,
            self.used + other.used,
            self.observations + other.observations,
            self.incomplete + other.incomplete,
            missing,
            self.log_weights + other.log_weights,
            {text: counts + other.levels[text] for text, counts in self.levels.items()},
        )


class Summary(NamedTuple):
    moments: Moments
    counts: Counts

    def merge(self, other: Summary) -> Summary:
        return Summary(self.moments.merge(other.moments), self.counts.merge(other.counts))


def summarise(design: Design, precise: bool, rows_before: int, chunk: Chunk) -> Summary:
    """`rows_before` is the length of the input that this one continues."""
    replayed = replay(design, chunk, precise)
    replayed.block.start += rows_before
    moments, left_out = block_moments(replayed.block, precise)
    return Summary(moments, count_rows(design, chunk, replayed, left_out))


def count_rows(design: Design, chunk: Chunk, replayed: Replayed, left_out: Array | None) -> Counts:
    weights, frequency, codes = replayed.weights, replayed.frequency, replayed.codes
    used, incomplete, missing = chunk.rows, 0, {}
    levels = {text: np.bincount(found, minlength=len(design.levels[text].values)) for text, found in codes.items()}
    if left_out is not None:
        places = np.flatnonzero(left_out)
        gaps = missing_values(design, chunk, places)
        missing = {name: int(gap.sum()) for name, gap in gaps.items()}
        used, incomplete = used - len(places), int(np.any(list(gaps.values()), axis=0).sum())
        levels = {
            text: count - np.bincount(codes[text][places], minlength=len(count)) for text, count in levels.items()
        }
        weights = None if weights is None else np.where(left_out, 1.0, weights)
        frequency = None if frequency is None else np.where(left_out, 0.0, frequency)
    log_weights = 0.0
    if weights is not None:
        log_weights = float(_log_product(weights) if frequency is None else (np.log(weights) * frequency).sum())
    observations = used if frequency is None else float(frequency.sum())
    return Counts(chunk.rows, used, observations, incomplete, missing, log_weights, levels)


def _log_product(weights: Array) -> float:
    """Logarithms are slow, and the permitted range of weights lets three be multiplied first."""
    third = len(weights) // 3
    products = weights[:third] * weights[third : 2 * third]
    products *= weights[2 * third : 3 * third]
    return float(np.log(products, out=products).sum() + np.log(weights[3 * third :]).sum())
