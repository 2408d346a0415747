"""Scores summed by cluster, for CR1, and the levels of factors that lie within one cluster."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from betahat.columns import Labels
from betahat.core.block import Array
from betahat.core.keyed import KeyedSums, Keys, crossed, united
from betahat.fitting.model import Model
from betahat.fitting.rows import Projection
from betahat.fitting.states import Several
from betahat.inference.meat import Scores, score_factors


def groupings(clusters: Sequence[str]) -> list[tuple[str, ...]]:
    """Each cluster column alone, then the two together."""
    return [chosen for size in (1, 2) for chosen in combinations(clusters, size)]


def cluster_places(projection: Projection, names: Sequence[str]) -> tuple[Keys, Array]:
    columns: list[Labels] = [projection.labels(name) for name in names]
    return crossed([column.codes for column in columns], [column.labels for column in columns])


def cluster_scores(clusters: Sequence[str], projection: Projection) -> Several:
    multipliers, found = score_factors(projection), Several()
    scores = projection.coordinates * multipliers
    for names in groupings(clusters):
        keys, places = cluster_places(projection, names)
        places = places.astype(np.intp, copy=False)
        found[names] = KeyedSums.of(keys, places, scores)
        if projection.lead is not None:
            (cluster, cell), pairs = crossed(
                [places, projection.lead], [np.arange(len(keys[0])), np.arange(len(projection.lead_weight))]
            )
            found["lead", names] = KeyedSums.of((*(key[cluster] for key in keys), cell), pairs, [multipliers])
        block = projection.replayed.block
        for term, codes in enumerate(block.codes if len(names) == 1 else ()):
            found[term, names] = Homes.of(codes[projection.used], block.layout.coded[term].cells, keys[0], places)
    return found


def summed_scores(model: Model, found: Several, names: tuple[str, ...]) -> Scores:
    keys, sums = found[names]
    if ("lead", names) not in found:
        return Scores(sums)
    from scipy import sparse

    (*cluster_keys, cells), values = found["lead", names]
    _, own, theirs = united(keys, tuple(cluster_keys))
    weight = model.basis.lead_weight
    entries = values[:, 0] / np.sqrt(weight)[cells], (np.argsort(own)[theirs], cells)
    return Scores(sums, sparse.csr_array(entries, (len(sums), len(weight))))


class Homes(NamedTuple):
    """Per level of a factor, whether it was seen, one cluster that it was seen in, and whether in others too."""

    seen: Array
    home: Array
    roams: Array

    @staticmethod
    def of(levels: Array, size: int, labels: Array, places: Array) -> Homes:
        home, roams = np.full(size, -1), np.zeros(size, bool)
        home[levels] = places
        roams[levels[home[levels] != places]] = True
        return Homes(home >= 0, labels[home] if len(labels) else home, roams)

    def merge(self, other: Homes) -> Homes:
        moved = self.seen & other.seen & (self.home.astype(object) != other.home.astype(object))
        home = np.where(self.seen, self.home.astype(object), other.home.astype(object))
        return Homes(self.seen | other.seen, home, self.roams | other.roams | moved)

    def confined(self) -> Array:
        """The levels whose rows all lie in one cluster. Their residuals sum to zero there, whatever the noise."""
        return np.flatnonzero(self.seen & ~self.roams)
