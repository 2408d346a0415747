"""Directions of a fit that rest on one cluster alone. Its residuals sum to zero along them, whatever the noise.

A level that lies within one cluster is the usual case, and `Homes` finds it. But so does a 0/1 column, or any
combination of columns, and those are the eigenvectors of eigenvalue 1 of a cluster's share of the basis.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.columns import MISSING
from betahat.core.block import Array, Block, Layout
from betahat.core.coordinates import Coordinates
from betahat.core.folds import Several, joined
from betahat.core.keyed import KeyedSums, Keys, crossed, united
from betahat.core.summing import group_moments
from betahat.fitting.model import Model
from betahat.fitting.passes import FULL_LEVERAGE, DataPass, Projection
from betahat.inference.meat import is_singular

_MOST_CELLS = 100  # of a term whose cells are searched in combination, at the cost of their square in every row


class Homes(NamedTuple):
    """Per level of a factor, whether it was seen, one cluster that it was seen in, and whether in others too."""

    seen: Array
    home: Array
    roams: Array

    @staticmethod
    def of(levels: Array, size: int, labels: Array, places: Array) -> Homes:
        home, roams = np.full(size, MISSING), np.zeros(size, bool)
        home[levels] = places
        roams[levels[home[levels] != places]] = True
        return Homes(home >= 0, labels[home] if len(labels) else home, roams)

    def merge(self, other: Homes) -> Homes:
        moved = self.seen & other.seen & (self.home.astype(object) != other.home.astype(object))
        home = np.where(self.seen, self.home.astype(object), other.home.astype(object))
        return Homes(self.seen | other.seen, home, self.roams | other.roams | moved)


def confined_directions(rows: DataPass, cluster: str, homes: Sequence[Homes], meat: Array) -> Array:
    """As unit columns. `homes` are those of each coded term, and `meat` is that of this way of clustering."""
    model, basis = rows.model, rows.model.basis
    terms = zip(homes, model.design.layout.coded_columns, strict=True)
    cells = [columns.start + np.flatnonzero(own.seen & ~own.roams) for own, columns in terms]
    found = basis.coordinates_of(joined(cells)) if cells else np.empty((model.rank, 0))
    lengths = np.linalg.norm(found, axis=0)
    found = found[:, lengths > 0] / lengths[lengths > 0]
    if not is_singular(meat + found @ found.T):
        return found
    roams = homes[0].roams[basis.absorber.present] if basis.absorber.rank else np.empty(0, bool)
    return np.hstack((found, *_combinations(rows, cluster, roams)))


def _combinations(rows: DataPass, cluster: str, roams: Array) -> Iterator[Array]:
    """Beyond the absorbed levels that are confined themselves; `roams` marks the others."""
    searched = _searched(rows.model)
    keys, leverage = rows.fold(partial(_leverage, cluster, searched, roams))
    suspects = keys[0][leverage[:, 0] > FULL_LEVERAGE]
    if not (len(suspects) and searched.size):
        return
    shares = rows.fold(partial(_shares, cluster, searched, (suspects,)))
    for place, gram in zip(shares["dense"].keys[0], shares["dense"].sums, strict=True):
        pull = np.zeros((len(roams), len(gram)))
        if len(roams):  # eliminate the absorbed directions, whose block is diagonal
            (places, levels), sums = shares["absorbed"]
            own = (places == place) & roams[levels]
            pull[levels[own]] = sums[own, 1:] / (1 - sums[own, :1])
            gram = gram + sums[own, 1:].T @ pull[levels[own]]
        sizes, vectors = np.linalg.eigh(gram)
        whole = np.vstack((pull, searched)) @ vectors[:, sizes > FULL_LEVERAGE]
        yield whole / np.linalg.norm(whole, axis=0)


def _searched(model: Model) -> Array:
    """An orthonormal basis of the columns to search, over the dense directions."""
    layout, absorbed = model.design.layout, model.basis.absorber.rank
    small = [np.r_[own] for _, own in layout.cell_slices if own.stop - own.start <= _MOST_CELLS]
    if len(small) == len(layout.cell_slices):
        return np.eye(model.rank - absorbed)
    columns = model.basis.coordinates_of(np.concatenate([np.arange(1 + layout.dense), *small]))
    vectors, sizes, _ = np.linalg.svd((columns / np.fmax(np.linalg.norm(columns, axis=0), 1e-300))[absorbed:], False)
    return vectors[:, sizes > 1e-10]


def _leverage(cluster: str, searched: Array, roams: Array, projection: Projection) -> KeyedSums:
    dense, absorbed, places, heights = projection.coordinates
    leverage = Coordinates(searched.T @ dense, absorbed, places, heights * roams[places]).leverage()
    return KeyedSums.of(*projection.groups([cluster]), [projection.weighted(leverage)])


def _shares(cluster: str, searched: Array, suspects: Keys, projection: Projection) -> Several:
    """By a suspect's place: the sums of products of its rows' coordinates."""
    keys, places = projection.groups([cluster])
    every, own, theirs = united(keys, suspects)
    numbers = np.full(len(every[0]), MISSING)
    numbers[theirs] = np.arange(len(theirs))
    rows = np.flatnonzero(numbers[own][places] != MISSING)
    places, weights = numbers[own][places[rows]], projection.weighted(np.ones(projection.rows))[rows]
    dense, absorbed, levels, heights = projection.coordinates.take(rows)
    dense = searched.T @ dense
    block = Block(Layout(len(dense), 0), [dense.T], len(rows), weights=weights, engine=projection.chunk.engine)
    present, moments, _ = group_moments(block, places)
    found = Several(dense=KeyedSums((present,), moments.about_zero()[:, 1:, 1:]))
    if absorbed:
        pairs = crossed([places, levels], [np.arange(len(theirs)), np.arange(absorbed)])
        found["absorbed"] = KeyedSums.of(*pairs, np.vstack((heights, dense)) * (weights * heights))
    return found
