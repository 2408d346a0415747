"""Linear combinations of a block's shifted columns, one value per row."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from betahat.core.block import Array, Block, position_keys
from betahat.core.double import Double, Number, rounded
from betahat.core.summing import with_low_parts

_MOST_KERNEL_WEIGHTS = 4096  # past this, BLAS repays a copy of the block
_SLAB_CELLS = 2**18


class Combination(NamedTuple):
    """Each output is Σ weight·(column − shift), plus its lead cell's entry. Doubles are applied as such."""

    shift: Array  # per layout column
    weights: Number  # layout columns × outputs
    lead: Number | None  # lead cells × outputs


class Combined(NamedTuple):
    values: Array  # outputs × rows, NaN where a row is left out
    probe: Array  # as in Moments; only blocks with responses are sure to have one
    left_out: Array


def combine(block: Block, combination: Combination, out: Array | None = None) -> Combined:
    """Apply a combination to every row, into `out` if given."""
    shift, weights, _ = combination
    uncoded = block.layout.uncoded
    out = np.empty((weights.shape[1], block.rows)) if out is None else out
    if block.bulk and not isinstance(weights, Double) and len(uncoded) * len(out) <= _MOST_KERNEL_WEIGHTS:
        from betahat.core.kernels import launch

        probe, left_out = launch.combine_columns(
            block, shift[uncoded], weights[uncoded].T, out, block.layout.responses > 0
        )
        for contribution in _coded_parts(block, combination, block.column):
            out += contribution
        return Combined(out, probe, left_out)

    probe, left_out = np.zeros(len(uncoded)), np.empty(block.rows, bool)
    if _is_plain_product(block, combination):
        np.add(weights[1:].T @ block.panels[0].T, weights[0, :, None], out=out)
        return Combined(out, probe, ~np.isfinite(out[0]))
    step = max(512, _SLAB_CELLS // (len(uncoded) + len(out)) // (8 if isinstance(weights, Double) else 1))
    for start in range(0, block.rows, step):
        rows = slice(start, start + step)
        slab = block if step >= block.rows else block.take(rows)
        keys = position_keys(block.start + start, slab.rows)
        out[:, rows], slab_probe, left_out[rows] = _in_numpy(slab, combination, keys)
        probe += slab_probe
    return Combined(out, probe, left_out)


def _is_plain_product(block: Block, combination: Combination) -> bool:
    """Whether new rows are one matrix that BLAS can take as it lies. It may skip a zero weight, and so miss a NaN."""
    shift, weights, _ = combination
    if block.layout.responses or block.codes or block.weights is not None or isinstance(weights, Double):
        return False
    return [panel.ndim for panel in block.panels] == [2] and not shift.any() and bool(weights[1:, 0].all())


def _coded_parts(block: Block, combination: Combination, column: Callable[[int], Number]) -> Iterator[Number]:
    if combination.lead is not None:
        yield combination.lead.mT[:, block.codes[0]]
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
    values = (columns.mT @ weights[uncoded]).mT if precise else weights[uncoded].T @ columns
    for contribution in _coded_parts(block, combination, lambda index: raw[1 + index]):
        values = values + contribution
    values = rounded(values)
    if any_left_out:
        values[:, left_out] = np.nan
    return Combined(values, np.einsum("ij,j->i", rounded(columns), keys), left_out)
