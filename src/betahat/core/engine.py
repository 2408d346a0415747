"""Which engine sums an input: NumPy, or the compiled kernels."""

KERNEL_CELLS = 1_000_000  # past this many values, the kernels repay their loading


def wants_kernel(cells: float) -> bool:
    return cells > KERNEL_CELLS
