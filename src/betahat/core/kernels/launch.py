"""Typed doors to the kernels: describe a block's memory, allocate scratch space and call."""

from functools import lru_cache
from typing import Any

import numpy as np

from betahat.core.block import KEYS, Array, Block
from betahat.core.kernels import combinations, products, staging
from betahat.core.kernels.lanes import BYTES
from betahat.core.kernels.staging import Stage

_TYPES = {np.dtype(name): kind for kind, name in enumerate(("float64", "float32", "int64", "int32"))}
_BLOCK_ROWS = 256
_PRECISE_BLOCK_ROWS = 64  # the low parts' error grows as the square of this
_WIDE = 64  # past this, the sums outgrow the cache, and short blocks would spend their time fetching them
_KEY_SUMS = np.append(0.0, KEYS.cumsum())


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _aligned(size: int, keep: list[Any]) -> int:
    """The address of `size` zero bytes on a cache line's edge, which live as long as `keep`."""
    keep.append(np.zeros(size + 64, np.uint8))
    return (_address(keep[-1]) + 63) & ~63


def _describe(panels: list[Array], block_rows: int, keep: list[Any]) -> Array:
    """The table of inputs that `Stage.columns` holds."""
    found: list[list[int]] = []
    for panel in panels:
        if panel.dtype not in _TYPES:
            panel = panel.astype(np.float32 if panel.itemsize <= 2 else np.float64)
            keep.append(panel)
        address, kind, stride = _address(panel), _TYPES[panel.dtype], panel.strides[0]
        for j in range(panel.shape[1] if panel.ndim == 2 else 1):
            first = address + j * panel.strides[-1]
            found.append([first, stride, kind, staging.ALONE, first, 0])
    start = 0
    while start < len(found):  # runs of columns that lie side by side in each row
        address, stride, kind = found[start][:3]
        size, stop = 8 if kind in (staging.FLOAT64, staging.INT64) else 4, start + 1
        while stop < len(found) and found[stop][:3] == [address + (stop - start) * size, stride, kind]:
            stop += 1
        for j in range(start, stop):
            found[j][staging.AHEAD] = address + (j - start) * size * block_rows
            if stop - start >= 4 and kind in (staging.FLOAT64, staging.FLOAT32):
                leads = j == stop - 4 or ((j - start) % 4 == 0 and j < stop - 4)
                found[j][staging.COPY] = staging.FOUR_FROM_HERE if leads else staging.COPIED_BY_NEIGHBOUR
        start = stop
    return np.array(found, np.int64).reshape(-1, 6)


def _stage(block: Block, precise: bool, order: Array | None, keep: list[Any]) -> Stage:
    count = block.layout.inputs
    rows = _PRECISE_BLOCK_ROWS if precise and count <= _WIDE else _BLOCK_ROWS
    columns = _describe(block.panels + list(block.low_parts.values()), rows, keep)
    pitch = 8 * rows + 64  # the extra line keeps columns from sharing cache sets
    width = count + products.FAST_TILE
    raw = _aligned(len(columns) * pitch, keep)
    values = _aligned((2 * width if precise else width + 1) * pitch, keep)
    tallies = _aligned(2 * width * staging.TALLY + pitch, keep)
    weights = 0
    if block.weights is not None:
        keep.append(np.ascontiguousarray(block.weights, np.float64))
        weights = _address(keep[-1])
    return Stage(
        columns=columns,
        inputs=count,
        weights=weights,
        order=0 if order is None else _address(order),
        first_position=block.start,
        left_out=np.zeros(block.rows, np.bool_),
        block_rows=rows,
        pitch=pitch,
        raw=raw,
        values=values,
        low_parts=values + width * pitch,
        keys=tallies + 2 * width * staging.TALLY,
        all_keys=_address(KEYS),
        key_sums=_address(_KEY_SUMS),
        tallies=tallies,
        pending=tallies + width * staging.TALLY,
    )


@lru_cache(maxsize=32)
def _corners(regressors: int, columns: int, precise: bool) -> Array:
    """Tiles of the upper triangle, in bands narrow enough to stay in the first-level cache."""
    size = products.PRECISE_TILE if precise else products.FAST_TILE
    starts = np.arange(0 if precise else 1, columns, size)
    left, right = np.meshgrid(starts[starts < regressors], starts, indexing="ij")
    upper = left <= right
    squares = starts[starts >= regressors]
    tiles = np.column_stack([np.append(side[upper], squares) for side in (left, right)]).astype(np.int64)
    return tiles[np.lexsort((*tiles.T, (tiles[:, 0] - starts[0]) // (size * 5)))]


def sum_products(
    block: Block, precise: bool, order: Array | None = None, bounds: Array | None = None
) -> tuple[products.Totals, Array, Array]:
    """Totals per run of rows (one run by default), the factor terms' table and the rows left out."""
    keep: list[Any] = []
    layout = block.layout
    stage = _stage(block, precise, order, keep)
    regressors, columns = 1 + layout.dense, 1 + layout.inputs
    corners = _corners(regressors, columns, precise)
    low_part_of = np.full(layout.inputs, -1, np.int64)
    low_part_of[list(block.low_parts)] = range(layout.inputs, len(stage.columns))
    tiling = products.Tiling(corners, _aligned(len(corners) * 9 * BYTES, keep), regressors, low_part_of)

    codes = [np.ascontiguousarray(term_codes, np.int32) for term_codes in block.codes]
    terms, first_row = np.empty((len(codes), 3), np.int64), 0
    for index, term in enumerate(layout.coded):
        terms[index] = _address(codes[index]), first_row, -1 if term.multiplies is None else term.multiplies
        first_row += term.cells
    table = np.zeros((2, first_row, layout.width))

    bounds = np.array([0, block.rows]) if bounds is None else bounds
    runs = len(bounds) - 1
    shift, low, high, probe = np.zeros((4, runs, columns))
    totals = products.Totals(
        np.zeros((runs, 2, regressors + 1, columns)), shift, low, high, probe, np.zeros(runs, np.int64)
    )
    products.sum_products(stage, tiling, products.Cells(terms, layout.lead_cells, table), bounds, totals, precise)
    return totals, table, stage.left_out


def combine_columns(block: Block, shift: Array, weights: Array, out: Array, probed: bool) -> tuple[Array, Array]:
    """Fill `out` (outputs × rows). Return the probe and the rows left out."""
    keep: list[Any] = []
    stage = _stage(block, False, None, keep)
    probe = np.zeros(len(shift) * probed)
    combinations.combine_columns(
        stage, np.array(shift), np.array(weights, order="C"), _address(out), out.strides[0], probe
    )
    return probe, stage.left_out


def rows_by_code(codes: Array, starts: Array) -> Array:
    """Row numbers in stable order of their codes, given where each code's run starts."""
    order = np.empty(len(codes), np.int64)
    products.sort_rows(np.require(codes, np.int32, ["C", "W"]), starts.astype(np.int64), order)
    return order
