"""Whether one model is nested in another, and the test of what the larger one adds."""

from __future__ import annotations

from functools import partial

import numpy as np

from betahat.columns import Chunk
from betahat.core.block import Array
from betahat.core.double import rounded
from betahat.fitting.model import Model
from betahat.fitting.predicting import NewRows
from betahat.fitting.rows import Projection, Rows, with_lead_directions
from betahat.fitting.states import Sums
from betahat.inference.covariance import Covariance
from betahat.inference.inflation import column_coordinates
from betahat.inference.wald import FTest, fitted_coordinates, in_sigmas, wald


def same_rows(a: Model, b: Model) -> bool:
    """The constant's probe tells which rows were used and with what weights, and the response's what they held.

    Rows in no fixed order have a probe of NaN, and are judged by their sums alone.
    """
    first, second = a.moments, b.moments.shifted_to(np.append(b.moments.shift[:-1], a.moments.shift[-1]))
    sums = [rounded(moments.products)[0] for moments in (first, second)]
    size = np.sqrt(sums[0][0])
    if (a.counts.used, a.n) != (b.counts.used, b.n) or abs(first.probe[0] - second.probe[0]) > 1e-9 * size:
        return False
    if a.design.structure.offsets != b.design.structure.offsets:
        return True
    slack = 1e-9 * np.sqrt(first.spread[-1]) + 1e-13 * first.norms()[-1]
    gaps = first.probe[-1] - second.probe[-1], (sums[0][-1] - sums[1][-1]) / size
    return not any(abs(gap) > slack for gap in gaps) and abs(sums[1][0] / sums[0][0] - 1) < 1e-9


def nested_test(small: Model, large: Rows | Model, covariance: Covariance) -> FTest | None:
    """The larger model's Wald test of the directions that the smaller lacks. Classically, this is the usual F test."""
    model = large.model if isinstance(large, Rows) else large
    if small.rank == model.rank or small.design.structure.offsets != model.design.structure.offsets:
        return None
    inside = _by_name(small, model)
    if inside is None and isinstance(large, Rows):
        inside = _by_projection(small, large)
    if inside is None:
        return None
    directions = np.linalg.qr(inside, mode="complete")[0][:, small.rank :].T
    coordinates = fitted_coordinates(model)
    if not small.solution.centred:
        coordinates += model.solution.shift[-1] * model.basis.constant()
    along = directions @ coordinates
    # If the columns were rightly placed, the smaller model loses just these directions.
    if abs(small.solution.sse[0] - model.solution.sse[0] - along @ along) > 1e-6 * small.solution.sse[0]:
        return None
    return wald(covariance, directions, in_sigmas(model, along))


def _by_name(small: Model, large: Model) -> Array | None:
    """The smaller model's columns in the larger's basis, if the larger has them all."""
    places = {name: place for place, name in enumerate(large.design.names)}
    names = [name for name, aliased in zip(small.design.names, small.aliased, strict=True) if not aliased]
    if not places.keys() >= set(names):
        return None
    inside = column_coordinates(large, centred=small.design.structure.intercept)[:, [places[name] for name in names]]
    if small.design.structure.intercept:
        inside[:, 0] = large.basis.constant()
    return inside


def _by_projection(small: Model, large: Rows) -> Array | None:
    """The same from a pass, as for `x` within `poly(x, 2)`: directions that are nested keep their length."""
    if not set(small.design.structure.predictors) <= set(large.model.design.structure.fit_request.names):
        return None
    inside = large.fold(partial(_overlap, small), chunk_cells=2**22 // small.rank).values
    return inside if np.allclose(inside.T @ inside, np.eye(small.rank), rtol=0, atol=1e-8) else None


def _overlap(small: Model, projection: Projection) -> Sums:
    columns = {name: projection.column(name) for name in small.design.structure.predictors}
    new, weights = NewRows(small, Chunk(columns, projection.rows)), projection.replayed.block.weights
    theirs = with_lead_directions(new.coordinates, new.lead, small.basis.lead_weight)
    return Sums(projection.all_coordinates() @ (theirs if weights is None else theirs * weights[projection.used]).T)
