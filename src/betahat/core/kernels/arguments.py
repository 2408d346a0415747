"""What callers and kernels agree on: the processor's vectors, and the layout of every argument. No Numba is needed."""

import os
from typing import Annotated, NamedTuple

import numpy as np
from llvmlite import binding

FEATURES = binding.get_host_cpu_features()
# AVX-512 and NEON have 32 vector registers, and AVX2 has 16. The variable lets tests run every width on one machine.
_NATIVE_WIDTH = 8 if FEATURES.get("avx512f") else 4 if FEATURES.get("avx") else 2
WIDTH = int(os.environ.get("BETAHAT_VECTOR_WIDTH") or _NATIVE_WIDTH)
BYTES = 8 * WIDTH
# A square tile holds its sums, one side and one more value in registers. At 5, LLVM is apt to run out of them.
FAST_TILES, PRECISE_TILE = (3,) if WIDTH == 4 else (3, 4), 2
OUTPUTS_AT_ONCE = 2 if WIDTH == 4 else 4
WINDOWS_AT_ONCE = 16
ROW_MULTIPLE = max(16, 4 * WIDTH)

FLOAT64, FLOAT32, INT64, INT32 = range(4)
ADDRESS, AHEAD, STRIDE, TYPE, COPY, NOW = range(6)
ALONE, TWO_FROM_HERE, COPIED_BY_NEIGHBOUR = range(3)
LOW, HIGH, SUM, CHECKSUM, GAPS = (BYTES * place for place in range(5))
TALLY = 5 * BYTES

# Arrays in C order, by their type and number of axes.
Flags = Annotated[np.ndarray, "boolean", 1]
Codes = Annotated[np.ndarray, "int32", 1]
Ints1 = Annotated[np.ndarray, "int64", 1]
Ints2 = Annotated[np.ndarray, "int64", 2]
Floats1 = Annotated[np.ndarray, "float64", 1]
Floats2 = Annotated[np.ndarray, "float64", 2]
Floats3 = Annotated[np.ndarray, "float64", 3]
Floats4 = Annotated[np.ndarray, "float64", 4]


class Stage(NamedTuple):
    """One thread's inputs and scratch space. Plain integers other than counts are addresses, with 0 for none."""

    columns: Ints2  # a row per input, indexed by ADDRESS to NOW; rows past `inputs` are low parts of other inputs
    inputs: int
    transposes: bool  # whether any input is TWO_FROM_HERE
    weights: int
    first_position: int
    left_out: Flags  # one per row, set by the kernel
    block_rows: int
    staged_quarters: int  # of the next block, that staging prefetches; the arithmetic prefetches the rest
    pitch: int  # bytes between buffer columns
    raw: int
    values: int
    low_parts: int
    keys: int
    all_keys: int
    key_sums: int  # their running totals
    tallies: int  # per buffer column, lanes of LOW, HIGH, SUM, CHECKSUM and GAPS
    pending: int  # the same for the current block, until it is known to be clean


class Tiling(NamedTuple):
    """Which products to form, and where they gather."""

    size: int
    corners: Ints2  # per tile, its first buffer column on each side
    ahead: Ints2  # `size` times per tile: the input to prefetch from, or -1, and the offset in its share of the block
    ahead_step: int
    sums: int
    tile_bytes: int
    regressors: int  # buffer columns before the responses; of two responses only the square is wanted
    low_part_of: Ints1  # per input, the row of `Stage.columns` that holds its low part, or -1


class CellTable(NamedTuple):
    """Factor terms, and where their products gather."""

    terms: Ints2  # per term: address of its int32 codes, its first table row, the input that it multiplies or -1
    absorbed_levels: int  # table rows of the first term if that is kept apart, which have no table column
    padded_columns: int  # the buffer's, rounded up to whole vectors
    table: Floats3  # high and low part × cell × (padded columns, then cells)
    table_address: int
    are_few: bool
    by_row: int  # the buffer, turned into rows
    entries: int  # two buffer columns per term


class Totals(NamedTuple):
    """The results, with one leading index per run of rows."""

    products: Floats4  # run × high and low part × (regressors, then a row for the responses' squares) × buffer columns
    shift: Floats2
    low: Floats2
    high: Floats2
    checksum: Floats2
    used: Ints1
    gaps: Floats2  # the rows with any NaN, then those with one in each input; of rows that have a weight


class SparseRows(NamedTuple):
    """A matrix in SciPy's CSR form."""

    weights: Floats1
    partners: Codes
    ends: Codes
