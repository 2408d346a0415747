"""Typed doors to the kernels: describe a block's memory, allocate scratch space and call."""

from functools import lru_cache
from typing import Any

import numpy as np

from betahat.core.block import KEYS, Array, Block
from betahat.core.kernels import combinations, products, staging
from betahat.core.kernels.lanes import WIDTH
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
    runs: list[list[int]] = []  # of columns: address, stride between rows, type, step between columns, count
    for panel in panels:
        if panel.dtype not in _TYPES:
            panel = panel.astype(np.float32 if panel.itemsize <= 2 else np.float64)
            keep.append(panel)
        address, stride, kind, size = _address(panel), panel.strides[0], _TYPES[panel.dtype], panel.itemsize
        if panel.ndim == 2:
            runs.append([address, stride, kind, panel.strides[1], panel.shape[1]])
        elif runs and runs[-1][:4] == [address - runs[-1][4] * size, stride, kind, size]:
            runs[-1][4] += 1  # a frame's columns may be views of one matrix
        else:
            runs.append([address, stride, kind, size, 1])
    table = np.concatenate([np.empty((0, 6), np.int64), *(_described(block_rows, *run[1:]) for run in runs)])
    table[:, :2] += np.array([run[0] for run in runs], np.int64).repeat([run[4] for run in runs])[:, None]
    return table


@lru_cache(maxsize=256)
def _described(block_rows: int, stride: int, kind: int, step: int, count: int) -> Array:
    """The table's rows for a run of columns that starts at address 0."""
    table, places = np.zeros((count, 6), np.int64), np.arange(count)
    table[:, staging.ADDRESS] = table[:, staging.AHEAD] = places * step
    table[:, staging.STRIDE], table[:, staging.TYPE] = stride, kind
    if count > 1 and step == (8 if kind in (staging.FLOAT64, staging.INT64) else 4):  # side by side in each row
        table[:, staging.AHEAD] *= block_rows
        if kind in (staging.FLOAT64, staging.FLOAT32):
            table[:, staging.COPY] = staging.COPIED_BY_NEIGHBOUR
            table[np.minimum(places[::2], count - 2), staging.COPY] = staging.TWO_FROM_HERE
    return table


def _stage(
    block: Block,
    keep: list[Any],
    precise: bool = False,
    order: Array | None = None,
    quarters: int = 0,
    in_place: bool = False,
) -> Stage:
    """`in_place` lets shifted values overwrite the gathered ones, if nothing will read those again."""
    count = block.layout.inputs
    rows = _PRECISE_BLOCK_ROWS if precise and count <= _WIDE else _BLOCK_ROWS
    columns = _describe(block.panels + list(block.low_parts.values()), rows, keep)
    pitch = 8 * rows + 64  # the extra line keeps columns from sharing cache sets
    width = count + 1 + WIDTH  # tiles and vectors may reach past the last column
    values = _aligned((2 * width if precise else width + 1) * pitch, keep)
    tallies = _aligned(2 * width * staging.TALLY + pitch, keep)
    weights = 0
    if block.weights is not None:
        keep.append(np.ascontiguousarray(block.weights, np.float64))
        weights = _address(keep[-1])
    return Stage(
        columns=columns,
        inputs=count,
        transposes=bool(columns[:, staging.COPY].any()),
        weights=weights,
        order=0 if order is None else _address(order),
        first_position=block.start,
        left_out=np.zeros(block.rows, np.bool_),
        block_rows=rows,
        staged_quarters=quarters,
        pitch=pitch,
        raw=values + pitch if in_place else _aligned(len(columns) * pitch, keep),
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
    starts = np.arange(0 if precise else 1, max(2, columns), size)
    left, right = np.meshgrid(starts[starts < regressors], starts, indexing="ij")
    upper = left <= right
    squares = starts[starts >= regressors]
    tiles = np.column_stack([np.append(side[upper], squares) for side in (left, right)]).astype(np.int64)
    return tiles[np.lexsort((*tiles.T, (tiles[:, 0] - starts[0]) // (size * 3)))]


@lru_cache(maxsize=32)
def _prefetching(tiles: int, inputs: int) -> tuple[int, Array, int]:
    """Share the next block evenly among the tiles. If they are few, staging takes some quarters of it first."""
    pieces = min(8, max(1, 2 * tiles // max(1, inputs)))
    quarters = max(0, 3 - pieces)
    first = 2 * _BLOCK_ROWS * quarters
    piece = (8 * _BLOCK_ROWS - first) // pieces
    column, place = np.divmod(np.arange(2 * tiles), pieces)
    ahead = np.column_stack((np.where(column < inputs, column, -1), first + place * piece)).astype(np.int64)
    return quarters, ahead, -(-piece * 16 // _BLOCK_ROWS)


def sum_products(
    block: Block, precise: bool, order: Array | None = None, bounds: Array | None = None
) -> tuple[products.Totals, Array, Array]:
    """Totals per run of rows (by default, one), the cells' products with every column, and the rows left out."""
    keep: list[Any] = []
    layout = block.layout
    regressors, columns = 1 + layout.dense, 1 + layout.inputs
    corners = _corners(regressors, columns, precise)
    quarters, ahead, ahead_step = _prefetching(len(corners), layout.inputs)
    in_place = not (precise or block.low_parts or any(term.multiplies is not None for term in layout.coded))
    stage = _stage(block, keep, precise, order, 2 if precise else quarters, in_place)
    low_part_of = np.full(layout.inputs, -1, np.int64)
    low_part_of[list(block.low_parts)] = range(layout.inputs, len(stage.columns))
    sums = _aligned(len(corners) * products.TILE_BYTES, keep)
    tiling = products.Tiling(corners, ahead, ahead_step, sums, regressors, low_part_of)

    codes = [np.ascontiguousarray(term_codes, np.int32) for term_codes in block.codes]
    terms, first_row = np.empty((len(codes), 3), np.int64), 0
    for index, term in enumerate(layout.coded):
        terms[index] = _address(codes[index]), first_row, -1 if term.multiplies is None else term.multiplies
        first_row += term.cells
    padded = -(-columns // WIDTH) * WIDTH
    table = np.zeros((2, first_row, padded + -(-(first_row - layout.absorbed_levels) // WIDTH) * WIDTH))
    by_row = _aligned(16 * stage.block_rows * padded, keep) if codes else 0
    cells = products.CellTable(terms, layout.absorbed_levels, padded, table, _address(table), by_row)

    bounds = np.array([0, block.rows]) if bounds is None else bounds
    runs = len(bounds) - 1
    shift, low, high, checksum = np.zeros((4, runs, columns))
    by_run, used = np.zeros((runs, 2, regressors + 1, columns)), np.zeros(runs, np.int64)
    totals = products.Totals(by_run, shift, low, high, checksum, used)
    products.sum_products(stage, tiling, cells, bounds, totals, precise)
    for index, own in layout.cell_slices:
        if layout.coded[index].multiplies is None:
            places = np.arange(own.start, own.stop) - regressors
            table[:, layout.absorbed_levels + places, padded + places] = table[:, layout.absorbed_levels + places, 0]
    if codes:
        table = table[..., np.r_[:regressors, padded : padded + first_row - layout.absorbed_levels, regressors:columns]]
    return totals, table, stage.left_out


def combine_columns(block: Block, shift: Array, weights: Array, out: Array) -> tuple[Array, Array]:
    """Fill `out` (outputs × rows). Return the checksum, if the block has responses, and the rows left out."""
    keep: list[Any] = []
    stage, checksum = _stage(block, keep), np.zeros(len(shift) if block.layout.responses else 0)
    shift, weights = np.array(shift), np.array(weights, order="C")
    combinations.combine_columns(stage, shift, weights, _address(out), out.strides[0], checksum)
    return checksum, stage.left_out


def rows_by_code(codes: Array, starts: Array) -> Array:
    """Row numbers in stable order of their codes, given where each code's run starts."""
    order = np.empty(len(codes), np.int64)
    products.sort_rows(np.require(codes, np.int32, ["C", "W"]), starts.astype(np.int64), order)
    return order
