"""From a block of rows to its moments, by the kernel or by NumPy."""

import numpy as np

from betahat.core.block import Array, Block, Layout
from betahat.core.double import Double
from betahat.core.moments import Moments
from betahat.core.numpy_sums import moments_by_group, moments_in_slabs, with_cells

_FEW_COLUMNS = 10
_MOST_KERNEL_COLUMNS = 500


def _by_kernel(block: Block) -> bool:
    return block.engine.has_kernels_for(block.rows * (1 + block.layout.inputs))


def block_moments(block: Block, precise: bool = False) -> tuple[Moments, Array | None]:
    """The moments of a block, and a flag per row left out if any was."""
    layout = block.layout
    if layout.dense > _MOST_KERNEL_COLUMNS or not _by_kernel(block):
        return moments_in_slabs(block, precise)
    from betahat.core.kernels import launch

    totals, table, left_out = launch.sum_products(block, precise)
    moments = _from_totals(layout, totals, precise).groups(0)
    if layout.coded:
        moments = with_cells(moments, Double(*table) if precise else table[0])
    return moments, left_out if totals.used[0] < block.rows else None


def group_moments(block: Block, codes: Array, precise: bool = False) -> tuple[Array, Moments, Array]:
    """For a block without coded terms: the codes that occur, each one's moments, and a flag per row left out."""
    counts = np.bincount(codes)
    present = np.flatnonzero(counts)
    bounds = np.concatenate(([0], counts[present].cumsum()))
    if not _by_kernel(block):
        order = np.argsort(codes.astype(np.min_scalar_type(len(counts))), kind="stable")  # short codes sort by radix
        return present, *moments_by_group(block, order, bounds, precise)
    from betahat.core.kernels import launch

    order = launch.rows_by_code(codes, counts.cumsum() - counts)
    totals, _, left_out = launch.sum_products(block, precise, order, bounds)
    # With the groups adjacent in memory, NumPy's loops run along them and not along a few columns.
    by_group = tuple(map(np.asfortranarray, totals)) if block.layout.width < _FEW_COLUMNS else totals
    return present, _from_totals(block.layout, by_group, precise), left_out


def _from_totals(layout: Layout, totals: tuple[Array, ...], precise: bool) -> Moments:
    sums, shift, low, high, checksum, _ = totals
    both = Double(sums[:, 0], sums[:, 1]) if precise else sums[:, 0]
    moments = Moments(layout, both[:, :-1], both[:, -1, 1 + layout.dense :], None, shift, shift, low, high, checksum)
    moments.magnitude = moments.diagonal()
    return moments
