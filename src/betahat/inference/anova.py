"""Sums of squares by term, from the coefficients' contrasts alone: no model is refitted."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from betahat.core.block import Array
from betahat.core.double import rounded
from betahat.errors import BetahatError
from betahat.fitting.model import Model
from betahat.formula.structure import term_label
from betahat.inference.covariance import Covariance
from betahat.inference.wald import fitted_coordinates, in_sigmas, wald


def anova_columns(model: Model, covariance: Covariance, kind: int) -> dict[str, Any]:
    """Type 1 adds each term to those before it; type 2 to all that do not contain it."""
    if kind not in (1, 2):
        raise BetahatError(
            f"type is 1 (each term after those before it) or 2 (after all that do not contain it), not {kind!r}."
        )
    coordinates, unit = fitted_coordinates(model), float(model.response_units[0])
    if model.design.plan.constant == "lead":  # no intercept holds the shift here, so the first term does
        coordinates += model.solution.shift[-1] * model.basis.constant()
    terms = np.array([coefficient.term for coefficient in model.design.coefficients])
    rows = []
    for number, directions, tested in _sequential(model, terms) if kind == 1 else _marginal(model, terms, covariance):
        along = directions @ coordinates
        test = wald(covariance, tested, in_sigmas(model, tested @ coordinates))
        sum_sq = float(along @ along) * unit * unit if len(along) else np.nan
        rows.append((term_label(model.design.structure.terms[number]), len(along), sum_sq, test.f, test.p))
    rows.append(("Residuals", model.df_resid, float(model.solution.sse[0]) * unit * unit, np.nan, np.nan))
    return dict(zip(("term", "df", "sum_sq", "f", "p"), map(list, zip(*rows, strict=True)), strict=True))


def _orthonormal(contrasts: Array) -> Array:
    """Rows that span, one by one, what these rows do."""
    return np.linalg.qr(contrasts.T)[0].T


def _sequential(model: Model, terms: Array) -> Iterator[tuple[int, Array, Array]]:
    """The contrasts of the last columns span what is orthogonal to the first, so work from the end."""
    terms = terms[~model.aliased]
    directions = _orthonormal(model.contrasts[~model.aliased][::-1])[::-1]
    for number in np.unique(terms[terms >= 0]):
        yield number, directions[terms == number], directions[terms == number]


def _marginal(model: Model, terms: Array, covariance: Covariance) -> Iterator[tuple[int, Array, Array]]:
    sets = [frozenset(term) for term in model.design.structure.terms]
    for number, own in enumerate(sets):
        containing = np.isin(terms, [other for other in range(number + 1, len(sets)) if own < sets[other]])
        inner, outer = _lost_without(model, containing), _lost_without(model, containing | (terms == number))
        if len(inner):
            outer = np.linalg.svd(outer - outer @ inner.T @ inner, full_matrices=False)[2][: len(outer) - len(inner)]
        yield number, outer, _uncorrelated(outer, inner, covariance)


def _uncorrelated(directions: Array, others: Array, covariance: Covariance) -> Array:
    """As car has it, a term is tested in the part that its interactions do not predict under the fit's covariance."""
    if covariance.middle is None or not (len(directions) and len(others)):
        return directions
    image = others @ (rounded(covariance.middle) + (0.0 if covariance.unseen is None else covariance.unseen))
    return _orthonormal(directions - np.linalg.lstsq(image @ others.T, image @ directions.T, 1e-11)[0].T @ others)


def _lost_without(model: Model, removed: Array) -> Array:
    """The directions that the fit loses with these columns: their coefficients' estimable combinations."""
    contrasts = model.contrasts[removed]
    lengths = np.where(model.aliased, 1.0, np.linalg.norm(model.contrasts, axis=1))[removed, None]
    nulls = model.null_vectors[removed] / lengths
    nulls = nulls[:, nulls.any(axis=0)]
    if nulls.size:
        vectors, values, _ = np.linalg.svd(nulls / np.linalg.norm(nulls, axis=0))
        contrasts = vectors[:, int((values > 1e-9).sum()) :].T @ (contrasts / lengths)
    return _orthonormal(contrasts[::-1])
