"""CR1, from scores summed by cluster; and what rests on one cluster alone, where residuals sum to zero regardless.

A level that lies within one cluster is the usual case, and `Homes` finds it. But so does a 0/1 column, or any
combination of columns, and those are the eigenvectors of eigenvalue 1 of a cluster's share of the basis.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from betahat.columns import MISSING
from betahat.core.block import Array, Block, Layout
from betahat.core.coordinates import Coordinates, Scores
from betahat.core.folds import KeyedSums, Keys, Several, crossed, joined, united
from betahat.core.summing import group_moments
from betahat.errors import BetahatError
from betahat.fitting.model import Model
from betahat.fitting.passes import FULL_LEVERAGE, DataPass, Projection
from betahat.formula.effects import dummies_rank
from betahat.formula.tree import name_node
from betahat.inference.meat import Meat, is_singular, needs_digits

_ENOUGH_CLUSTERS = {"CR1": 30, "CR2": 10}
CONFINED = "rests on rows that all lie in one cluster, whose residuals cannot show its variance"
_MOST_CELLS = 100  # of a term whose cells are searched in combination, at the cost of their square in every row


class _ClusterScores(NamedTuple):
    keys: Keys
    scores: Scores

    def merge(self, other: _ClusterScores) -> _ClusterScores:
        if self.scores.sparse is None:
            keys, sums = KeyedSums(self.keys, self.scores.dense).merge(KeyedSums(other.keys, other.scores.dense))
            return _ClusterScores(keys, Scores(sums))
        keys, *places = united(self.keys, other.keys)
        return _ClusterScores(keys, self.scores.followed_by(other.scores).grouped(joined(places), len(keys[0])))


def _cluster_sums(
    ways: Sequence[tuple[str, ...]], nestable: Mapping[str, list[int]], projection: Projection
) -> Several:
    scores, found, block = projection.scores(), Several(), projection.matrix.block
    for way in ways:
        keys, places = projection.groups(way)
        found[way] = _ClusterScores(keys, scores.grouped(places, len(keys[0]), block.engine))
        if len(way) == 1:
            for term, codes in enumerate(block.codes):
                found[term, way] = Homes.of(codes[projection.used], block.layout.coded[term].cells, keys[0], places)
            found.update(effect_homes(way[0], nestable[way[0]], projection, keys[0], places))
    return found


def maybe_nested(model: Model, cluster: str) -> list[int]:
    """The fixed effects whose nesting in the clusters only the rows can show."""
    return [factor for factor, term in enumerate(model.design.effect_terms) if name_node(cluster) not in term]


def effect_homes(cluster: str, factors: list[int], projection: Projection, labels: Array, places: Array) -> Several:
    found = Several()
    for factor in factors if projection.effects else ():
        size = len(projection.effects.weights[factor])  # type: ignore[union-attr]
        found[cluster, factor] = (
            Homes.of(projection.effect_codes[factor], size, labels, places) if size >= len(labels) else _ROAMING
        )
    return found


def nested_effects(model: Model, clusters: Sequence[str], found: Several) -> list[int]:
    """Those of which each level lies within one cluster, in some way of clustering."""
    factors = range(len(model.design.effect_levels))
    return [
        own for own in factors if not all((name, own) in found and found[name, own].roams.any() for name in clusters)
    ]


class ClusterSums:
    """One pass: the scores summed by each way of clustering alone, and by both together."""

    def __init__(self, rows: DataPass, names: Sequence[str]) -> None:
        self._rows, self._names = rows, names
        ways = [chosen for size in (1, 2) for chosen in combinations(names, size)]
        nestable = {name: maybe_nested(rows.model, name) for name in names}
        self._found = rows.fold(partial(_cluster_sums, ways, nestable))
        self.scores: dict[tuple[str, ...], _ClusterScores] = {way: self._found[way] for way in ways}
        self.meats = {way: own.scores.gram() for way, own in self.scores.items()}

    def spare(self) -> int:
        """The residual degrees of freedom, but as in fixest without counting fixed effects that the clusters nest."""
        model, nested = self._rows.model, nested_effects(self._rows.model, self._names, self._found)
        if model.effects is None or not nested:
            return model.df_resid
        return (
            model.df_resid
            + min(dummies_rank(nested, model.effects.kept, model.effects.components), model.effects.rank)
            - 1
        )

    def unseen(self) -> Any:
        terms = range(len(self._rows.model.design.layout.coded))
        homes = {name: [self._found[term, (name,)] for term in terms] for name in self._names}
        first, *others = (_confined(self._rows, name, homes[name], self.meats[name,]) for name in self._names)
        directions = first.followed_by(*others)
        return directions.gram() if len(directions.dense) else None


def cr1(rows: DataPass, kind: str, lags: int | None) -> Meat:
    model, names = rows.model, rows.model.spec.clusters
    sums = ClusterSums(rows, names)
    counts = {way: len(own.keys[0]) for way, own in sums.scores.items()}
    fewest = min(counts, key=counts.__getitem__)
    notes = few_clusters(kind, fewest[0], counts[fewest], len(names) > 1)
    sizes = dict.fromkeys(counts, counts[fewest]) if model.effects else counts  # as fixest has it

    def combined(meats: dict[tuple[str, ...], Any]) -> Any:
        factors = {way: (1 if len(way) == 1 else -1) * count / (count - 1) for way, count in sizes.items()}
        return sum(meats[way] * factor for way, factor in factors.items()) * ((model.n - 1) / sums.spare())

    meat, unseen = combined(sums.meats), sums.unseen()
    if needs_digits(model, meat, unseen):
        meat = combined({way: own.scores.squared(precise=True).whole() for way, own in sums.scores.items()})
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
        ours, theirs = self.home, other.home
        if len(ours) != len(theirs):
            return _ROAMING
        if ours.dtype != theirs.dtype:
            ours, theirs = ours.astype(object), theirs.astype(object)
        roams = self.roams | other.roams | (self.seen & other.seen & (ours != theirs))
        return Homes(self.seen | other.seen, np.where(self.seen, ours, theirs), roams)


_ROAMING = Homes(np.zeros(1, bool), np.zeros(1), np.ones(1, bool))  # for a factor with fewer levels than clusters


def _confined(rows: DataPass, cluster: str, homes: Sequence[Homes], meat: Any) -> Scores:
    """Unit directions. `homes` are those of each coded term, and `meat` is that of this way of clustering."""
    model, absorber = rows.model, rows.model.basis.absorber
    terms = list(zip(homes, model.design.layout.coded_columns, strict=True))[bool(absorber.rank) :]
    cells = [columns.start + np.flatnonzero(own.seen & ~own.roams) for own, columns in terms]
    found = model.basis.coordinates_of(joined(cells)) if cells else np.empty((model.rank, 0))
    lengths = np.linalg.norm(found, axis=0)
    found = found[:, lengths > 0] / lengths[lengths > 0]
    roams = homes[0].roams[absorber.present] if absorber.rank else np.empty(0, bool)
    known = Scores.of_directions(found.T, absorber.rank, np.flatnonzero(~roams))
    if not is_singular(meat + known.gram()):
        return known
    return known.followed_by(
        *(Scores.of_directions(own.T, absorber.rank) for own in _combinations(rows, cluster, roams))
    )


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
        if sizes[-1] > FULL_LEVERAGE:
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
