"""A bounded sample of a fit's rows with its most extreme ones, from one pass; and that sample as the checks use it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.checks.thresholds import EXTREME_ROWS, RUN, SAMPLE_ROWS
from betahat.columns import Chunk, Column, Labels, end_to_end, labels_of, take
from betahat.core.block import Array
from betahat.core.coordinates import Coordinates
from betahat.core.double import rounded
from betahat.core.folds import joined
from betahat.core.lazy import cached_property
from betahat.fitting.model import Model
from betahat.fitting.new_rows import NewRows
from betahat.fitting.passes import FULL_LEVERAGE, DataPass, Projection
from betahat.fitting.reservoir import HeldRows, Reservoir, uniform
from betahat.formula.evaluation import Evaluator
from betahat.formula.syntax import Node, name_node, unwrapped
from betahat.formula.terms import variable_label
from betahat.inference.deletion import row_measures

_MOST_PIECES = 32


class Sample(NamedTuple):
    """Some of the rows that a fit used, in row order; all of them up to 5,000. Arrays run over these rows.

    Beyond that, about 5,000 are drawn by a hash of their position, and the most extreme of all the rows are added.
    To see a shape, leave out the `extreme` rows; with frequencies, count each row `copies` times.
    """

    total_rows: int  # that the fit used
    columns: Mapping[str, Column]  # every column that the fit reads, as the source gave it
    coordinates: Coordinates
    positions: Array  # in the whole input, from 0
    fitted: Array  # these five are as in `augment`
    residual: Array
    leverage: Array
    std_residual: Array
    cooks_d: Array
    unit_residual: Array  # in sigmas
    weights: Array  # these two are 1 if the fit has none
    frequency: Array
    copies: Array  # how often the row counts in a fair sample of the observations; 0 if it is extreme
    extreme: Array  # whether the row is here only because it is among the worst of all rows
    scores: Array  # by which it is judged so

    @property
    def complete(self) -> bool:
        """Whether it holds every row that the fit used."""
        return len(self.positions) == self.total_rows


class _Draws(NamedTuple):
    pieces: list[Sample]

    def merge(self, other: _Draws) -> _Draws:
        both = _Draws(self.pieces + other.pieces)
        return both if len(both.pieces) <= _MOST_PIECES else _Draws([both.whole()])

    def whole(self) -> Sample:
        """Without the rows that were extreme only within their own piece."""
        first, *others = [piece for piece in self.pieces if len(piece.positions)] or self.pieces[:1]
        if not others:
            return first
        _, columns, coordinates, *fields = zip(first, *others, strict=True)
        *_, extreme, scores = arrays = list(map(joined, fields))
        kept = _kept(~extreme, scores)
        some = {name: _some(end_to_end([own[name] for own in columns]), kept) for name in first.columns}
        vectors = first.coordinates.followed_by(coordinates[1:]).take(kept)
        return Sample(first.total_rows, some, vectors, *(values.take(kept, axis=-1) for values in arrays))


def draw_sample(rows: DataPass) -> Sample:
    """The same rows however the data is chunked."""
    return rows.fold(partial(_choose, rows.model.with_covariances(()), rows.model.counts.used, rows.model.n)).whole()


def held_sample(model: Model, reservoir: Reservoir) -> Sample:
    """From the rows that the fit kept, with no pass over the others."""
    _, chunk = reservoir.rows()
    observations = model.n * chunk.rows / model.counts.rows
    return DataPass(model, HeldRows(model.terms, chunk)).fold(partial(_choose, model, 0, observations)).whole()


def _choose(model: Model, rows: int, observations: float, projection: Projection) -> _Draws:
    size, leverage = max(SAMPLE_ROWS, 3 * model.rank), projection.leverage
    copies = _copies(min(1.0, size / observations), projection)
    drawn = np.ones(projection.rows, bool) if rows <= size else copies.astype(bool)
    scores = np.empty((3, projection.rows), np.float32)  # so that rounding does not break ties
    spare = np.maximum(1 - leverage, 1 - FULL_LEVERAGE, dtype=np.float32)
    np.divide(np.square(projection.weighted_residual), spare, out=scores[0], dtype=np.float32)
    scores[1] = leverage
    np.multiply(scores[0], scores[1] / spare, out=scores[2])
    if projection.coordinates.absorbed:  # or the only rows of their levels would crowd out all others
        scores[1] = replace(projection, coordinates=projection.coordinates.within()).leverage
    chosen = _kept(drawn, scores)
    places = chosen if isinstance(projection.used, slice) else projection.used[chosen]
    coordinates = projection.coordinates.take(chosen)
    own = replace(projection, used=places, residuals=projection.residuals[:, chosen], coordinates=coordinates)
    *measures, _, cooks_d, _ = row_measures(model, own)
    weights, frequency = (np.ones(own.rows) if given is None else given for given in (own.weights, own.frequency))
    columns = {name: _some(column, places) for name, column in own.chunk.columns.items()}
    kept = copies[chosen].astype(np.intp), ~drawn[chosen], scores[:, chosen]
    arrays = (own.chunk.start + places, *measures, cooks_d, own.residual, weights, frequency, *kept)
    return _Draws([Sample(model.counts.used, columns, coordinates, *arrays)])


def _copies(share: float, projection: Projection) -> Array:
    """Each observation is drawn with the chance `share`."""
    start, rows = projection.chunk.start, projection.chunk.rows
    if share == 1 and projection.frequency is None:
        return np.ones(projection.rows, bool)
    chances = uniform(np.arange(start // RUN, (start + rows) // RUN + 1))
    within = slice(start % RUN, start % RUN + rows)
    if projection.frequency is None:
        return (chances < share).repeat(RUN)[within][projection.used]
    return np.ceil(projection.frequency * share - chances.repeat(RUN)[within][projection.used])


def _kept(drawn: Array, scores: Array) -> Array:
    kept = drawn.copy()
    if drawn.all():
        return np.arange(len(drawn))
    for score in scores:
        # The first rows give a bar that few of the others pass, which spares a partial sort of them all.
        head = score[:4096]
        bar = np.partition(head, -EXTREME_ROWS)[-EXTREME_ROWS] if len(head) > EXTREME_ROWS else -1.0
        rivals = np.concatenate((np.flatnonzero(head == bar), np.flatnonzero(score > bar)))
        kept[rivals[np.argsort(-score[rivals], kind="stable")[:EXTREME_ROWS]]] = True
    return np.flatnonzero(kept)


def _some(column: Column, rows: Array) -> Column:
    """Without the labels that these rows lack, of which a cluster column may have millions."""
    found = take(column, rows)
    if not isinstance(found, Labels) or len(found.labels) <= SAMPLE_ROWS:
        return found
    return found.only(np.bincount(found.codes, minlength=len(found.labels)) > 0)


class Predictor(NamedTuple):
    """A numeric predictor; or the weights, with no `variable`; or the fitted value, with no `node` either."""

    variable: Node | None  # as the formula has it
    node: Node | None  # without any poly(), center() or scale()
    values: Array

    @property
    def label(self) -> str:
        if self.node is None:
            return "the fitted value"
        return "the weight" if self.variable is None else self.node.label


class Grouping(NamedTuple):
    """A factor, with each observation's place among the design's levels."""

    variable: Node
    codes: Array
    levels: int

    @property
    def label(self) -> str:
        return variable_label(self.variable)


def evaluated(model: Model, chunk: Chunk, nodes: Iterable[Node]) -> list[Array]:
    """Expressions in the model's columns, evaluated on some rows."""
    evaluator = Evaluator(chunk, model.terms.types, model.design.learned)
    return [rounded(evaluator.value(node)) for node in nodes]


class DiagnosticSample:
    """A row with a frequency is repeated, so that no check has to know of frequencies. Arrays run over the entries."""

    def __init__(self, model: Model, drawn: Sample) -> None:
        self.model, self.drawn, self.complete = model, drawn, drawn.complete
        self.rows = np.arange(len(drawn.positions)).repeat(np.maximum(drawn.copies, 1))
        self.count, self.fair = len(self.rows), drawn.copies[self.rows] > 0
        pick = self.rows if self.count > len(drawn.positions) else slice(None)
        self.positions, self.residual = drawn.positions[pick], drawn.unit_residual[pick]
        self.coordinates, self.root_weight = drawn.coordinates.take(pick), np.sqrt(drawn.weights[pick])
        self.chunk = Chunk({name: take(column, pick) for name, column in drawn.columns.items()}, self.count)

    @cached_property
    def factors(self) -> list[Grouping]:
        design, evaluator = self.model.design, Evaluator(self.chunk, self.model.terms.types, self.model.design.learned)
        codes = {node: design.levels[node.text].codes(evaluator.labels(node), False) for node in design.terms.factors}
        return [Grouping(node, own, design.size(node)) for node, own in codes.items()]

    @cached_property
    def predictors(self) -> list[Predictor]:
        """One for a variable and all its powers; then any weights; then the fitted value, if it combines several."""
        terms = self.model.terms
        families: dict[frozenset[str], tuple[Node, Node]] = {}
        numeric = sorted(terms.numeric, key=lambda variable: unwrapped(variable).kind == "power")
        for variable in (*numeric, *terms.offsets):
            node = unwrapped(variable)
            while node.function.restates:
                node = unwrapped(node.parts[0])
            families.setdefault(frozenset(node.names()), (variable, node))
        values = evaluated(self.model, self.chunk, (node for _, node in families.values()))
        found = [Predictor(*families[names], values=column) for names, column in zip(families, values, strict=True)]
        several, weights = len(found) + len(terms.factors) > 1, terms.spec.weights
        if weights is not None and frozenset([weights]) not in families:
            found.append(Predictor(None, node := name_node(weights), evaluated(self.model, self.chunk, [node])[0]))
        if several:
            # Predicted afresh, since the response less the residual breaks ties in step with the response.
            found.append(Predictor(None, None, NewRows(self.model, self.chunk).predictions[0]))
        return [predictor for predictor in found if predictor.values.min() < predictor.values.max()]

    @cached_property
    def ranks(self) -> Array:
        """Predictors × entries, from −1 to 1, with ties sharing their mean."""
        ranks = np.empty((len(self.predictors), self.count))
        for predictor, out in zip(self.predictors, ranks, strict=True):
            order = predictor.values.argsort()
            ordered = predictor.values[order]
            edges = np.flatnonzero(np.concatenate(([True], ordered[1:] != ordered[:-1], [True])))
            out[order] = ((edges[1:] + edges[:-1]) / self.count - 1).repeat(edges[1:] - edges[:-1])
        return ranks

    @cached_property
    def response(self) -> Array:
        """The formula's left side, in the user's units."""
        return evaluated(self.model, self.chunk, self.model.terms.responses)[0]

    @cached_property
    def clusters(self) -> list[Array]:
        """For each way of clustering, a code per entry."""
        columns = [self.chunk.columns[name] for name in self.model.spec.clusters]
        return [labels_of(column).codes for column in columns]

    @cached_property
    def follows(self) -> Array:
        """Whether each entry after the first comes straight after the one before it, among the rows used."""
        if self.model.n > self.model.counts.used:  # counted rows have no order
            return np.zeros(self.count - 1, bool)
        if self.complete:
            return np.ones(self.count - 1, bool)
        return np.diff(self.positions // RUN) == 0


def quantiles(values: Array, shares: Iterable[float]) -> Array:
    """Like `np.quantile`, which is several times slower on few values."""
    return np.interp(np.fromiter(shares, float) * (len(values) - 1), np.arange(len(values)), np.sort(values))
