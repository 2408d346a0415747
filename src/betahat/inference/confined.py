"""Directions of a fit that rest on one cluster alone. Its residuals sum to zero along them, whatever the noise.

A level that lies within one cluster is the usual case, and `Homes` finds it. But so does a 0/1 column, or any
combination of columns, and those are the eigenvectors of eigenvalue 1 of a cluster's share of the basis.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from betahat.core.block import Array, Block, Layout
from betahat.core.keyed import KeyedSums, Keys, crossed, united
from betahat.core.summing import group_moments
from betahat.fitting.model import Model
from betahat.fitting.rows import Projection, Rows
from betahat.fitting.states import Several
from betahat.inference.clusters import cluster_places
from betahat.inference.meat import FULL_LEVERAGE

_MOST_CELLS = 100  # of a term whose cells are searched in combination, at the cost of their square in every row


def cell_directions(model: Model, term: int, cells: Array) -> Array:
    """The unit vectors along the columns of some cells of a coded term."""
    if term == 0 and model.design.lead is not None:
        directions = np.zeros((model.rank, len(cells)))
        directions[model.basis.lead_places(cells), np.arange(len(cells))] = 1.0
        return directions
    directions = model.basis.coordinates_of(dict(model.design.layout.cell_slices)[term].start + cells)
    lengths = np.linalg.norm(directions, axis=0)
    return directions[:, lengths > 0] / lengths[lengths > 0]


def other_directions(rows: Rows, cluster: str, lead_roams: Array) -> Array:
    """Those beyond the lead's own confined cells, as columns. `lead_roams` marks its cells in several clusters."""
    weight, searched = rows.model.basis.lead_weight, _searched(rows.model)
    keys, leverage = rows.fold(partial(_leverage, cluster, searched, lead_roams / weight))
    suspects = keys[0][leverage[:, 0] > FULL_LEVERAGE]
    found = [np.empty((rows.model.rank, 0))]
    if not (len(suspects) and searched.size):
        return found[0]
    shares = rows.fold(partial(_shares, cluster, searched, (suspects,)))
    for (place,), gram in zip(zip(*shares["rest"].keys, strict=True), shares["rest"].sums, strict=True):
        pull = np.zeros((len(weight), len(gram)))
        if len(weight):  # eliminate the lead's directions, whose block is diagonal
            (places, cells), sums = shares["lead"]
            own = (places == place) & lead_roams[cells]
            cross, spare = (
                sums[own, 1:] / np.sqrt(weight[cells[own], None]),
                1 - sums[own, :1] / weight[cells[own], None],
            )
            pull[cells[own]] = cross / spare
            gram = gram + cross.T @ (cross / spare)
        sizes, vectors = np.linalg.eigh(gram)
        whole = np.vstack((pull, searched)) @ vectors[:, sizes > FULL_LEVERAGE]
        found.append(whole / np.linalg.norm(whole, axis=0))
    return np.hstack(found)


def _searched(model: Model) -> Array:
    """An orthonormal basis of the columns to search, without the lead's directions."""
    layout, cells = model.design.layout, len(model.basis.lead_weight)
    small = [np.r_[own] for _, own in layout.cell_slices if own.stop - own.start <= _MOST_CELLS]
    if len(small) == len(layout.cell_slices):
        return np.eye(model.rank - cells)
    columns = model.basis.coordinates_of(np.concatenate([np.arange(1 + layout.dense), *small]))
    vectors, sizes, _ = np.linalg.svd((columns / np.fmax(np.linalg.norm(columns, axis=0), 1e-300))[cells:], False)
    return vectors[:, sizes > 1e-10]


def _weights(projection: Projection) -> Array:
    weights = projection.replayed.block.weights
    return np.ones(projection.rows) if weights is None else weights[projection.used]


def _leverage(cluster: str, searched: Array, lead_shares: Array, projection: Projection) -> KeyedSums:
    leverage = np.square(searched.T @ projection.coordinates).sum(axis=0)
    if projection.lead is not None:
        leverage += lead_shares[projection.lead]
    return KeyedSums.of(*cluster_places(projection, [cluster]), [leverage * _weights(projection)])


def _shares(cluster: str, searched: Array, suspects: Keys, projection: Projection) -> Several:
    """By a suspect's place: the sums of products of its rows' coordinates."""
    keys, places = cluster_places(projection, [cluster])
    every, own, theirs = united(keys, suspects)
    numbers = np.full(len(every[0]), -1)
    numbers[theirs] = np.arange(len(theirs))
    places = numbers[own][places]
    rows = np.flatnonzero(places >= 0)
    places, weights, coordinates = (
        places[rows],
        _weights(projection)[rows],
        searched.T @ projection.coordinates[:, rows],
    )
    block = Block(Layout(len(coordinates), 0), [coordinates.T], len(rows), weights=weights, bulk=projection.chunk.bulk)
    present, moments, _ = group_moments(block, places)
    found = Several(rest=KeyedSums((present,), moments.about_zero()[:, 1:, 1:]))
    if projection.lead is not None:
        pairs = crossed(
            [places, projection.lead[rows]], [np.arange(len(theirs)), np.arange(len(projection.lead_weight))]
        )
        found["lead"] = KeyedSums.of(*pairs, np.vstack((weights, coordinates * weights)))
    return found
