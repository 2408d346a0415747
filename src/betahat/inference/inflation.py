"""Generalised variance inflation factors."""

from typing import Any

import numpy as np

from betahat.core.block import Array
from betahat.fitting.model import Model
from betahat.formula.structure import term_label


def vif_columns(model: Model) -> dict[str, Any]:
    """Per term: `gvif`, its `df`, and `gvif_adjusted` = gvif^(1/2df), the factor by which its intervals widen.

    A term that takes part in an exact dependency gets infinity. Without an intercept, columns are not centred.
    """
    design = model.design
    terms = np.array([coefficient.term for coefficient in design.coefficients])
    coordinates, tangled = column_coordinates(model), np.count_nonzero(model.null_vectors, axis=1)
    logs, dfs = [], []
    for number in range(len(design.structure.terms)):
        own = terms == number
        dfs.append(int(own.sum()))
        # A term's GVIF equals that of all the others together, so a large factor takes the smaller side.
        others = ~own & (terms >= 0) & ~model.aliased
        side = others if others.sum() < own.sum() else own
        logs.append(
            np.inf if tangled[own].any() else _log_volume(model.contrasts[side].T) + _log_volume(coordinates[:, side])
        )
    with np.errstate(over="ignore"):
        gvif, adjusted = np.exp(2 * np.array(logs)), np.exp(np.array(logs) / dfs)
    return {
        "term": [term_label(term) for term in design.structure.terms],
        "gvif": gvif,
        "df": dfs,
        "gvif_adjusted": adjusted,
    }


def column_coordinates(model: Model, centred: bool | None = None) -> Array:
    """Each coefficient's column in the orthonormal basis (rank × coefficients), centred if there is an intercept."""
    design, basis = model.design, model.basis
    columns, in_lead = np.maximum(design.columns, 0), np.flatnonzero(design.columns < 0)
    found = np.zeros((model.rank, len(columns)))
    found[:, design.columns >= 0] = basis.coordinates_of(design.columns[design.columns >= 0])
    places = basis.lead_places(design.columns[in_lead] + design.layout.lead_cells)
    found[places, in_lead] = np.sqrt(basis.lead_weight[places])
    constant = basis.constant()
    if design.structure.intercept if centred is None else centred:
        return found - np.outer(constant, constant @ found / (constant @ constant))
    return found + np.outer(constant, model.solution.shift[columns])


def _log_volume(vectors: Array) -> float:
    return float(np.log(np.abs(np.diagonal(np.linalg.qr(vectors, mode="r")))).sum())
