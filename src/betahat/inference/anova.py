"""Sums of squares by term, from the coefficients' contrasts alone: no model is refitted."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from betahat.core.block import Array
from betahat.core.block_matrix import MOST_WRITTEN_OUT, as_dense
from betahat.core.double import rounded
from betahat.errors import BetahatError
from betahat.fitting.model import Covariance, Model
from betahat.formula.algebra import Term
from betahat.formula.terms import term_label
from betahat.inference.wald import wald, wald_beyond

# A term, its directions, and those to test. A factor of very many levels has None, and the directions that it lacks.
_Tested = Iterator[tuple[Term, Array, Array | None]]


def anova_columns(model: Model, kind: int) -> dict[str, Any]:
    """Type 1 adds each term to those before it; type 2 to all that do not contain it."""
    if kind not in (1, 2):
        kinds = "1 (each term after those before it) or 2 (after all that do not contain it)"
        raise BetahatError(f"type is {kinds}, not {kind!r}.")
    coordinates, unit = model.response_coordinates(model.terms.intercept), float(model.design.response_units[0])
    rows = []
    for term, directions, tested in _sequential(model) if kind == 1 else _marginal(model):
        along, df = directions @ coordinates, len(directions)
        if tested is None:
            along, df = coordinates - along @ directions, model.rank - df
        test = (
            wald_beyond(model, directions, coordinates) if tested is None else wald(model, tested, tested @ coordinates)
        )
        rows.append((term_label(term), df, float(along @ along) * unit * unit if df else np.nan, test.f, test.p))
    rows.append(("Residuals", model.df_resid, float(model.sse[0]), np.nan, np.nan))
    return dict(zip(("term", "df", "sum_sq", "f", "p"), map(list, zip(*rows, strict=True)), strict=True))


def _orthonormal(contrasts: Array) -> Array:
    """Rows that span, one by one, what these rows do."""
    return np.linalg.qr(contrasts.T)[0].T


def _large_factor(model: Model) -> Term | None:
    """One that has too many levels to write out, and is in no interaction."""
    factor = model.design.absorbed if model.basis.absorber.rank > MOST_WRITTEN_OUT else None
    return (factor,) if factor and sum(factor in term for term in model.terms) == 1 else None


def _spanned(model: Model, terms: Sequence[Term], known: Array | None = None) -> Array:
    """The directions that some terms add to those `known`; by default, with any intercept, all of theirs."""
    columns = model.column_coordinates(
        model.terms.intercept, [place for term in terms for place in model.design.places[term]]
    )
    if known is None:
        columns = np.column_stack((model.basis.constant(), columns))[:, not model.terms.intercept :]
    columns = columns / np.fmax(np.linalg.norm(columns, axis=0), 1e-300)
    vectors, sizes, _ = np.linalg.svd(columns if known is None else columns - known.T @ (known @ columns), False)
    return vectors[:, sizes > 1e-10].T


def _sequential(model: Model) -> _Tested:
    """The contrasts of the last columns span what is orthogonal to the first, so work from the end."""
    terms, large, places = list(model.terms), _large_factor(model), model.design.places
    before, after = (terms[: terms.index(large)], terms[terms.index(large) + 1 :]) if large else ([], terms)
    kept = {term: [place for place in places[term] if not model.aliased[place]] for term in after}
    directions = _orthonormal(as_dense(model.contrasts[list(chain(*kept.values()))[::-1]]))[::-1]
    if large:
        known = _spanned(model, [])
        for term in before:
            if len(own := _spanned(model, [term], known)):
                known = np.vstack((known, own))
                yield term, own, own
        yield large, np.vstack((known, directions)), None
    for term, own in zip(
        after, np.split(directions, np.cumsum(list(map(len, kept.values())), dtype=int)), strict=False
    ):
        if len(own):
            yield term, own, own


def _marginal(model: Model) -> _Tested:
    places, variables = model.design.places, {term: frozenset(term) for term in model.terms}
    for term, own in variables.items():
        if term == _large_factor(model):
            yield term, _spanned(model, [other for other in variables if other != term]), None
            continue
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
    contrasts = as_dense(model.contrasts[removed])
    lengths = np.where(model.aliased[removed], 1.0, np.linalg.norm(contrasts, axis=1))[:, None]
    nulls = model.null_vectors[removed] / lengths
    nulls = nulls[:, nulls.any(axis=0)]
    if nulls.size:
        vectors, values, _ = np.linalg.svd(nulls / np.linalg.norm(nulls, axis=0))
        contrasts = vectors[:, int((values > 1e-9).sum()) :].T @ (contrasts / lengths)
    return _orthonormal(contrasts[::-1])
