"""CR1, from scores summed by cluster, and what it shares with CR2."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from betahat.core.coordinates import Scores
from betahat.core.folds import Several, joined
from betahat.core.keyed import Keys, united
from betahat.errors import BetahatError
from betahat.fitting.passes import DataPass, Projection
from betahat.inference.confined import Homes, confined_directions
from betahat.inference.meat import Meat, needs_digits

_ENOUGH_CLUSTERS = {"CR1": 30, "CR2": 10}
CONFINED = "rests on rows that all lie in one cluster, whose residuals cannot show its variance"


class _ClusterScores(NamedTuple):
    keys: Keys
    scores: Scores

    def merge(self, other: _ClusterScores) -> _ClusterScores:
        keys, *places = united(self.keys, other.keys)
        return _ClusterScores(keys, self.scores.followed_by(other.scores).grouped(joined(places), len(keys[0])))


def _cluster_sums(ways: Sequence[tuple[str, ...]], projection: Projection) -> Several:
    scores, found = projection.coordinates.scores(projection.weighted(projection.residual)), Several()
    block = projection.matrix.block
    for way in ways:
        keys, places = projection.groups(way)
        places = places.astype(np.intp, copy=False)
        found[way] = _ClusterScores(keys, scores.grouped(places, len(keys[0])))
        if len(way) == 1:
            for term, codes in enumerate(block.codes):
                found[term, way] = Homes.of(codes[projection.used], block.layout.coded[term].cells, keys[0], places)
    return found


def cr1(rows: DataPass, kind: str, lags: int | None) -> Meat:
    model, names = rows.model, rows.model.spec.clusters
    ways = [chosen for size in (1, 2) for chosen in combinations(names, size)]  # each alone, then both together
    found = rows.fold(partial(_cluster_sums, ways))
    counts = {way: len(found[way].keys[0]) for way in ways}
    fewest = min(ways, key=counts.__getitem__)
    notes = few_clusters(kind, fewest[0], counts[fewest], len(names) > 1)

    def combined(meats: dict[tuple[str, ...], Any]) -> Any:
        factors = {way: (1 if len(way) == 1 else -1) * count / (count - 1) for way, count in counts.items()}
        return sum(meats[way] * factor for way, factor in factors.items()) * ((model.n - 1) / model.df_resid)

    meats = {way: found[way].scores.squared().written_out() for way in ways}
    homes = {name: [found[term, (name,)] for term in range(len(model.design.layout.coded))] for name in names}
    directions = np.hstack([confined_directions(rows, name, homes[name], meats[name,]) for name in names])
    meat, unseen = combined(meats), directions @ directions.T if directions.size else None
    if needs_digits(model, meat, unseen):
        meat = combined({way: found[way].scores.squared(precise=True).written_out() for way in ways})
    label = "CR1, clustered by " + " and ".join(f"{name} ({counts[name,]:,} clusters)" for name in names)
    return Meat(label, meat, counts[fewest] - 1, unseen, CONFINED, notes=notes)


def few_clusters(kind: str, name: str, count: int, two_way: bool = False) -> tuple[str, ...]:
    """A note if they are few, and an error if there is only one."""
    if count < 2:
        advice = "Clustered errors need two or more, and better dozens."
        raise BetahatError(f"All the rows used lie in one cluster of {name!r}. {advice}")
    if count >= _ENOUGH_CLUSTERS[kind]:
        return ()
    if kind == "CR2":
        return (f"{count} clusters are too few for the standard errors to be more than rough.",)
    better = "" if two_way else " CR2, the default for one way of clustering, allows for that."
    return (f"{count} clusters are too few for {kind}, whose intervals are then too narrow.{better}",)
