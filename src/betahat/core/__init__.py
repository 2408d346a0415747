"""Kernels, mergeable moments and the solver. Numbers only."""
