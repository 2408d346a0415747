"""The one place that chooses how rows are summed and combined: by NumPy, or by the compiled kernels."""

from typing import NamedTuple

KERNEL_CELLS = 1_000_000  # past this many values, the kernels repay their loading
_MOST_EXPANDED_CELLS = 2_000_000  # NumPy writes factors out as dummies
_MOST_GROUPS_IN_NUMPY = 2000  # it also takes a call for each group
_MOST_KERNEL_WEIGHTS = 4096  # past this, BLAS repays a copy of the block


class Engine(NamedTuple):
    """For one input. Every chunk of it carries this, so that all take the same route."""

    cells: float = 0  # the input's values, or as many as a stream has shown so far

    @property
    def is_large(self) -> bool:
        """Whether the input repays threads and the loading of the kernels."""
        return self.cells > KERNEL_CELLS

    def sums_by_kernel(self, expanded_cells: int) -> bool:
        return self.is_large or expanded_cells > _MOST_EXPANDED_CELLS

    def groups_by_kernel(self, groups: int) -> bool:
        return self.is_large or groups > _MOST_GROUPS_IN_NUMPY

    def combines_by_kernel(self, weights: int) -> bool:
        return self.is_large and weights <= _MOST_KERNEL_WEIGHTS


SMALL_INPUT = Engine()
