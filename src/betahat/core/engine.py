"""The one place that chooses how rows are summed and combined: by NumPy and its BLAS, or by the compiled kernels."""

from typing import NamedTuple

LARGE_CELLS = 1_000_000  # past this many values, threads and kernels are faster than plain NumPy
REPAYING_CELLS = 20_000_000  # and past this, one pass repays the loading of the kernels
_cells_seen = 0  # in large inputs, by this process


class Engine(NamedTuple):
    """For one input. Every chunk of it carries this."""

    cells: float = 0  # the input's values, or as many as a stream has shown so far

    @property
    def is_large(self) -> bool:
        return self.cells > LARGE_CELLS

    def has_kernels_for(self, cells: int) -> bool:
        """For a block of this many values. NumPy serves a process's first pass, and any before the kernels exist."""
        global _cells_seen
        if not self.is_large:
            return False
        is_first_pass, _cells_seen = _cells_seen < self.cells, _cells_seen + cells
        if is_first_pass and self.cells < REPAYING_CELLS:
            return False
        from betahat.core.kernels.machine_code import KERNELS

        return KERNELS.are_ready()


SMALL_INPUT = Engine()
