"""Sums of squares by term, from the coefficients' contrasts alone: no model is refitted."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from betahat.core.block import Array
from betahat.core.double import rounded
from betahat.errors import BetahatError
from betahat.fitting.model import Covariance, Model
from betahat.formula.algebra import Term
from betahat.formula.terms import term_label
from betahat.inference.wald import wald


def anova_columns(model: Model, kind: int) -> dict[str, Any]:
    """Type 1 adds each term to those before it; type 2 to all that do not contain it."""
    if kind not in (1, 2):
        kinds = "1 (each term after those before it) or 2 (after all that do not contain it)"
        raise BetahatError(f"type is {kinds}, not {kind!r}.")
    coordinates, unit = model.response_coordinates(model.terms.intercept), float(model.design.response_units[0])
    rows = []
    for term, directions, tested in _sequential(model) if kind == 1 else _marginal(model):
        along, test = directions @ coordinates, wald(model, tested, tested @ coordinates)
        sum_sq = float(along @ along) * unit * unit if len(along) else np.nan
        rows.append((term_label(term), len(along), sum_sq, test.f, test.p))
    rows.append(("Residuals", model.df_resid, float(model.sse[0]), np.nan, np.nan))
    return dict(zip(("term", "df", "sum_sq", "f", "p"), map(list, zip(*rows, strict=True)), strict=True))


def _orthonormal(contrasts: Array) -> Array:
    """Rows that span, one by one, what these rows do."""
    return np.linalg.qr(contrasts.T)[0].T


def _sequential(model: Model) -> Iterator[tuple[Term, Array, Array]]:
    """The contrasts of the last columns span what is orthogonal to the first, so work from the end."""
    directions = np.zeros(model.contrasts.shape)
    directions[~model.aliased] = _orthonormal(model.contrasts[~model.aliased][::-1])[::-1]
    for term in model.terms:
        if own := [place for place in model.design.places[term] if not model.aliased[place]]:
            yield term, directions[own], directions[own]


def _marginal(model: Model) -> Iterator[tuple[Term, Array, Array]]:
    places, variables = model.design.places, {term: frozenset(term) for term in model.terms}
    for term, own in variables.items():
        containing = [place for other, theirs in variables.items() if own < theirs for place in places[other]]
        inner, outer = _lost_without(model, containing), _lost_without(model, places[term] + containing)
        if len(inner):
            outer = np.linalg.svd(outer - outer @ inner.T @ inner, full_matrices=False)[2][: len(outer) - len(inner)]
        yield term, outer, _uncorrelated(outer, inner, model.covariance)


def _uncorrelated(directions: Array, others: Array, covariance: Covariance) -> Array:
    """As car has it, a term is tested in the part that its interactions do not predict under the fit's covariance."""
    if covariance.meat is None or not (len(directions) and len(others)):
        return directions
    image = others @ (rounded(covariance.meat) + (0.0 if covariance.unseen is None else covariance.unseen))
    return _orthonormal(directions - np.linalg.lstsq(image @ others.T, image @ directions.T, 1e-11)[0].T @ others)


def _lost_without(model: Model, removed: list[int]) -> Array:
    """The directions that the fit loses with these columns: their coefficients' estimable combinations."""
    contrasts = model.contrasts[removed]
    lengths = np.where(model.aliased, 1.0, np.linalg.norm(model.contrasts, axis=1))[removed, None]
    nulls = model.null_vectors[removed] / lengths
    nulls = nulls[:, nulls.any(axis=0)]
    if nulls.size:
        vectors, values, _ = np.linalg.svd(nulls / np.linalg.norm(nulls, axis=0))
        contrasts = vectors[:, int((values > 1e-9).sum()) :].T @ (contrasts / lengths)
    return _orthonormal(contrasts[::-1])
