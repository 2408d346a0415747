"""Linear combinations of shifted columns: predictions, residuals and orthonormal coordinates."""

from typing import Any

import numpy as np

from betahat.core.kernels import lanes, staging
from betahat.core.kernels.lanes import BYTES, fma, kernel, load, read, splat, step, where_positive, write
from betahat.core.kernels.staging import NOW, Stage


@step
def _combine_block(stage: Stage, shift: Any, weights: Any, target: int, padded: int, upcoming: int) -> bool:
    """One output for the gathered rows, and whether it is finite in all. `upcoming` is a row to prefetch from, or 0."""
    inputs, missing, zero = stage.inputs, splat(np.nan), splat(0.0)
    while inputs and not upcoming and weights[inputs] == 0:  # a whitener is triangular
        inputs -= 1
    health = zero
    for at in range(0, 8 * padded, 4 * BYTES):
        s0 = s1 = s2 = s3 = splat(weights[0])
        for j in range(inputs):
            if upcoming:
                for line in range(0, 4 * BYTES, 64):
                    lanes.prefetch(staging.upcoming(stage, j, upcoming) + at + line)
            source, centre, weight = stage.columns[j, NOW] + at, splat(shift[j + 1]), splat(weights[j + 1])
            s0, s1 = fma(load(source) - centre, weight, s0), fma(load(source + BYTES) - centre, weight, s1)
            s2 = fma(load(source + 2 * BYTES) - centre, weight, s2)
            s3 = fma(load(source + 3 * BYTES) - centre, weight, s3)
        health = fma((s0 + s1) + (s2 + s3), zero, health)
        roots = stage.values + at
        s0, s1 = where_positive(load(roots), s0, missing), where_positive(load(roots + BYTES), s1, missing)
        s2 = where_positive(load(roots + 2 * BYTES), s2, missing)
        s3 = where_positive(load(roots + 3 * BYTES), s3, missing)
        staging.store_four(target + at, s0, s1, s2, s3)
    return lanes.total(health) == 0


@kernel
def combine_columns(stage: Stage, shift: Any, weights: Any, out: int, out_pitch: int, checksum: Any) -> None:
    """Write a row of `out` per row of `weights`, whose first entry is a constant. Rows left out get NaN.

    An empty `checksum` is not wanted, and then clean rows need no staging at all.
    """
    staging.clear_tallies(stage)
    all_rows, screen = len(stage.left_out), len(weights) > 0
    never = all_rows < 0  # for a literal False, Numba would compile the staging again
    for start in range(0, all_rows, stage.block_rows):
        rows = min(stage.block_rows, all_rows - start)
        padded = staging.pad(rows)
        staged = len(checksum) > 0 or screen or stage.weights != 0 or rows < padded
        output = 0
        while output < len(weights):
            if output == 0 and staged:
                screen = staging.stage_block(stage, start, rows, shift, never, screen, never) < rows
            elif output == 0:
                staging.gather(stage, start, rows)
            end = out + output * out_pitch + 8 * start
            target = end if rows == padded else stage.keys
            finite = _combine_block(stage, shift, weights[output], target, padded, 0 if output else start + padded)
            if rows < padded:
                for i in range(rows):
                    write(end + 8 * i, read(target + 8 * i))
            output, staged = (output + 1, staged) if finite or staged or output else (0, True)
    for j in range(len(checksum)):
        checksum[j] = lanes.total(load(stage.tallies + j * staging.TALLY + staging.CHECKSUM))
