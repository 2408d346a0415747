"""Compiled loops. Only `compiling`, and the kernels that it imports, load Numba."""
