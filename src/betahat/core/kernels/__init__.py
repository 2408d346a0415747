"""Compiled loops. Importing this package imports Numba, so only large inputs do."""
