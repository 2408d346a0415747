"""Linear combinations of shifted columns: predictions, residuals and orthonormal coordinates."""

from typing import Any

import numpy as np

from betahat.core.kernels import lanes, staging
from betahat.core.kernels.lanes import BYTES, fma, kernel, load, read, splat, store, write
from betahat.core.kernels.staging import AHEAD, STRIDE, Stage


@kernel
def combine_columns(stage: Stage, shift: Any, weights: Any, out: int, out_pitch: int, probe: Any) -> None:
    """Write a row of `out` per row of `weights`, whose first entry is a constant. Rows left out get NaN."""
    staging.clear_tallies(stage)
    missing, all_rows, screen = splat(np.nan), len(stage.left_out), True
    weigh = all_rows < 0  # False, but not a literal, for which Numba would compile the staging again
    for start in range(0, all_rows, stage.block_rows):
        rows = min(stage.block_rows, all_rows - start)
        padded = staging.pad(rows)
        screen = staging.stage_block(stage, start, rows, shift, weigh, screen, weigh) < rows
        for output in range(len(weights)):
            end = out + output * out_pitch + 8 * start
            target = end if rows == padded else stage.keys
            for at in range(0, 8 * padded, 4 * BYTES):
                s0 = s1 = s2 = s3 = splat(weights[output, 0])
                for j in range(stage.count):
                    if output == 0:
                        ahead = stage.columns[j, AHEAD] + (start + padded) * stage.columns[j, STRIDE] + at
                        for line in range(0, 4 * BYTES, 64):
                            lanes.prefetch(ahead + line)
                    source, weight = stage.values + (j + 1) * stage.pitch + at, splat(weights[output, j + 1])
                    s0, s1 = fma(load(source), weight, s0), fma(load(source + BYTES), weight, s1)
                    s2, s3 = fma(load(source + 2 * BYTES), weight, s2), fma(load(source + 3 * BYTES), weight, s3)
                place = at
                for result in (s0, s1, s2, s3):
                    store(target + place, lanes.where_positive(load(stage.values + place), result, missing))
                    place += BYTES
            for i in range(0 if rows == padded else rows):
                write(end + 8 * i, read(target + 8 * i))
    for j in range(stage.count + 1):
        probe[j] = lanes.total(load(stage.tallies + j * staging.TALLY + staging.PROBE))
