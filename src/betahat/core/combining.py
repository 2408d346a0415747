"""Linear combinations of a block's shifted columns, one value per row."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from betahat.core.block import Array, Block, position_keys
from betahat.core.double import Double, Number, rounded
from betahat.core.summing import with_low_parts

_SLAB_CELLS = 2**18


class Combination(NamedTuple):
    """Each output is Σ weight·(column − shift), plus its absorbed level's entry. Doubles are applied as such."""

    shift: Array  # per layout column
    weights: Number  # layout columns × outputs
    absorbed: Number | None  # levels × outputs


class Combined(NamedTuple):
    values: Array  # outputs × rows, NaN where a row is left out
    checksum: Array  # as in Moments; only blocks with responses are sure to have one
    left_out: Array


def combine(block: Block, combination: Combination, out: Array | None = None) -> Combined:
    """Apply a combination to every row, into `out` if given."""
    shift, weights, _ = combination
    uncoded = block.layout.uncoded
    out = np.empty((weights.shape[1], block.rows)) if out is None else out
    if not isinstance(weights, Double) and block.engine.combines_by_kernel(len(uncoded) * len(out)):
        from betahat.core.kernels import launch

        checksum, left_out = launch.combine_columns(block, shift[uncoded], weights[uncoded].T, out)
        for contribution in _coded_parts(block, combination, block.column):
            out += contribution
        return Combined(out, checksum, left_out)

    checksum, left_out = np.zeros(len(uncoded)), np.empty(block.rows, bool)
    if not isinstance(weights, Double) and _is_plain_product(block, shift, weights):
        np.add(weights[1:].T @ block.panels[0].T, weights[0, :, None], out=out)
        return Combined(out, checksum, ~np.isfinite(out[0]))
    step = max(512, _SLAB_CELLS // (len(uncoded) + len(out)) // (8 if isinstance(weights, Double) else 1))
    for start in range(0, block.rows, step):
        rows = slice(start, start + step)
        slab = block if step >= block.rows else block.take(rows)
        keys = position_keys(block.start + start, slab.rows)
        out[:, rows], slab_checksum, left_out[rows] = _in_numpy(slab, combination, keys)
        checksum += slab_checksum
    return Combined(out, checksum, left_out)


def _is_plain_product(block: Block, shift: Array, weights: Array) -> bool:
    """Whether new rows are one matrix that BLAS can take as it lies. It may skip a zero weight, and so miss a NaN."""
    if block.layout.responses or block.codes or block.weights is not None:
        return False
    return [panel.ndim for panel in block.panels] == [2] and not shift.any() and bool(weights[1:, 0].all())


def _coded_parts(block: Block, combination: Combination, column: Callable[[int], Number]) -> Iterator[Number]:
    if combination.absorbed is not None:
        yield combination.absorbed.mT[:, block.codes[0]]
    for index, cells in block.layout.cell_slices:
        part, multiplies = combination.weights[cells].mT[:, block.codes[index]], block.layout.coded[index].multiplies
        yield part if multiplies is None else part * column(multiplies)


def _in_numpy(block: Block, combination: Combination, keys: Array) -> Combined:
    shift, weights, _ = combination
    uncoded, precise = block.layout.uncoded, isinstance(weights, Double)
    stacked = block.stacked()
    left_out = block.left_out(stacked)
    keys = keys if block.weights is None else keys * np.sqrt(block.weights)
    raw = with_low_parts(block, stacked) if precise else stacked
    any_left_out = left_out.any()
    if any_left_out:
        raw[:, left_out] = shift[uncoded, None]
        keys = np.where(left_out, 0.0, keys)
    columns = raw - shift[uncoded, None]
    values = (columns.mT @ weights[uncoded]).mT if precise else weights[uncoded].mT @ columns
    for contribution in _coded_parts(block, combination, lambda index: raw[1 + index]):
        values = values + contribution
    values = rounded(values)
    if any_left_out:
        values[:, left_out] = np.nan
    return Combined(values, np.einsum("ij,j->i", rounded(columns), keys), left_out)
