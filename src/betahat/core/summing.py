"""From a block of rows to its moments: by NumPy for small inputs, which so never wait for Numba, or by the kernel."""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat.core.block import Array, Block, Layout, position_keys
from betahat.core.double import Double, Number, rearranged, rounded, row_products, sqrt, zeros
from betahat.core.moments import PER_GROUP, Moments

_RUN = 256  # rows that BLAS sums at a time; its error grows with this
_FEW_COLUMNS = 10


def block_moments(block: Block, precise: bool = False) -> tuple[Moments, Array | None]:
    """The moments of a block, and a flag per row left out if any was."""
    layout = block.layout
    expanded = block.rows * (layout.absorbed_levels + layout.width) if layout.coded else 0
    if not block.engine.sums_by_kernel(expanded):
        return _in_numpy(block, precise)
    from betahat.core.kernels import launch

    totals, table, left_out = launch.sum_products(block, precise)
    moments = _from_totals(layout, totals, precise).groups(0)
    if layout.coded:
        moments = _with_cells(moments, Double(*table) if precise else table[0])
    return moments, left_out if totals.used[0] < block.rows else None


def group_moments(block: Block, codes: Array, precise: bool = False) -> tuple[Array, Moments, Array]:
    """For a block without coded terms: the codes that occur, each one's moments, and a flag per row left out."""
    counts = np.bincount(codes)
    present = np.flatnonzero(counts)
    bounds = np.concatenate(([0], counts[present].cumsum()))
    if block.engine.groups_by_kernel(len(present)):
        from betahat.core.kernels import launch

        order = launch.rows_by_code(codes, counts.cumsum() - counts)
        totals, _, left_out = launch.sum_products(block, precise, order, bounds)
        # With the groups adjacent in memory, NumPy's loops run along them and not along a few columns.
        by_group = tuple(map(np.asfortranarray, totals)) if block.layout.width < _FEW_COLUMNS else totals
        return present, _from_totals(block.layout, by_group, precise), left_out
    runs = np.split(np.argsort(codes, kind="stable"), bounds[1:-1])
    each = [_in_numpy(block.take(rows), precise)[0] for rows in runs]
    stacked: dict[str, Any] = {
        name: rearranged(lambda *parts: np.stack(parts)[: len(present)], *(getattr(moments, name) for moments in each))
        for name in PER_GROUP
    }
    return present, replace(each[0], **stacked), block.left_out(block.stacked())


def _from_totals(layout: Layout, totals: tuple[Array, ...], precise: bool) -> Moments:
    sums, shift, low, high, checksum, _ = totals
    both = Double(sums[:, 0], sums[:, 1]) if precise else sums[:, 0]
    moments = Moments(layout, both[:, :-1], both[:, -1, 1 + layout.dense :], None, shift, shift, low, high, checksum)
    moments.magnitude = moments.diagonal()
    return moments


def _with_cells(moments: Moments, table: Number) -> Moments:
    """Join the cells' products, of which those among cells fill an upper triangle, to the uncoded moments."""
    layout, dense = moments.layout, 1 + moments.layout.dense
    products = zeros((layout.regressors, layout.width), table)
    products[:dense, layout.uncoded] = moments.products
    products[dense:] = table[layout.absorbed_levels :]
    products[:dense, dense : layout.regressors] = products[dense:, :dense].mT
    cells = slice(dense, layout.regressors)
    products[cells, cells] = rearranged(lambda upper: upper + np.triu(upper, 1).T, products[cells, cells])
    shift, magnitude = np.zeros((2, layout.width))
    shift[layout.uncoded], magnitude[layout.uncoded] = moments.shift, moments.magnitude
    absorbed = table[: layout.absorbed_levels] if layout.has_absorbed else None
    return replace(moments, products=products, absorbed=absorbed, shift=shift, magnitude=magnitude)


def with_low_parts(block: Block, stacked: Array) -> Double:
    """`block.stacked()` in double-double."""
    values = Double(stacked)
    for index, low in block.low_parts.items():
        values.low[1 + index] = low
    return values


def expanded_cells(block: Block, values: Number) -> Number:
    """A row per cell of every coded term, given the unshifted constant and inputs as rows."""
    cells = zeros((sum(term.cells for term in block.layout.coded), block.rows), values)
    first, rows = 0, np.arange(block.rows)
    for term, codes in zip(block.layout.coded, block.codes, strict=True):
        cells[first + codes, rows] = values[0 if term.multiplies is None else 1 + term.multiplies]
        first += term.cells
    return cells


def _in_numpy(block: Block, precise: bool) -> tuple[Moments, Array | None]:
    layout, keys = block.layout, position_keys(block.start, block.rows)
    values, left_out = block.stacked(), None
    low, high = _ranges(values)
    if not sum((high - low).tolist()) < np.inf or not (block.weights is None or block.weights.min(initial=1.0) > 0):
        left_out = block.left_out(values)
        used = np.flatnonzero(~left_out)
        block, values, keys = block.take(used), values.take(used, axis=1), keys[used]
        low, high = _ranges(values)
    weights = block.weights
    mean = np.add.reduce(values, 1) if weights is None else np.einsum("ij,j->i", values, weights)
    shift = np.fmin(np.fmax(mean / mean[0], low), high) if block.rows else mean
    shift[0] = 0.0

    columns = with_low_parts(block, values) if precise else values
    cells = expanded_cells(block, columns) if layout.coded else None
    columns -= shift[:, None]
    checksum = np.einsum("ij,j->i", rounded(columns), keys if weights is None else keys * np.sqrt(weights))
    absorbed_levels, dense = layout.absorbed_levels, 1 + layout.dense
    if cells is not None:
        parts = cells[:absorbed_levels], columns[:dense], cells[absorbed_levels:], columns[dense:]
        columns = rearranged(lambda *rows: np.concatenate(rows), *parts)
        shift = np.insert(shift, dense, np.zeros(layout.regressors - dense))
    if weights is not None:
        columns = columns * sqrt(Double(weights) if precise else weights)
    products, squares = _sums(columns, absorbed_levels, layout.responses)
    absorbed = products[:absorbed_levels] if absorbed_levels else None
    moments = Moments(layout, products[absorbed_levels:], squares, absorbed, shift, shift, low, high, checksum)
    moments.magnitude = moments.diagonal()
    return moments, left_out


def _ranges(values: Array) -> tuple[Array, Array]:
    return np.minimum.reduce(values, 1, initial=np.inf), np.maximum.reduce(values, 1, initial=-np.inf)


def _sums(columns: Number, absorbed_levels: int, responses: int) -> tuple[Number, Number]:
    """Every regressor's products with the columns after the absorbed levels, and the responses' squares."""
    count = columns.shape[0]
    first = count - responses
    if responses > 1:
        return _short_sums(columns[:first], columns[absorbed_levels:]), (columns[first:] * columns[first:]).sum(axis=1)
    whole = _short_sums(columns, columns[absorbed_levels:] if absorbed_levels else columns)
    return whole[:first], whole[-1, count - absorbed_levels - responses :]


def _short_sums(left: Number, right: Number) -> Number:
    """`left @ right.T`, in runs short enough that no rounding error piles up."""
    rows = left.shape[1]
    if isinstance(left, Double) or isinstance(right, Double):
        return row_products(left, right)
    if rows <= _RUN:
        return left @ right.T
    if rows > 64 * _RUN or rows * len(left) * len(right) > 2**27:
        half = -(-rows // (2 * _RUN)) * _RUN
        return _short_sums(left[:, :half], right[:, :half]) + _short_sums(left[:, half:], right[:, half:])
    whole = rows - rows % _RUN
    a, b = (side[:, :whole].reshape(len(side), -1, _RUN).swapaxes(0, 1) for side in (left, right))
    return (a @ b.mT).sum(axis=0) + left[:, whole:] @ right[:, whole:].T
