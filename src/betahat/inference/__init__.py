"""Covariances, tests, intervals and influence, all worked out in the orthonormal basis of a fit."""
