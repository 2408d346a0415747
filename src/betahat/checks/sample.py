"""A bounded sample of a fit's rows, and its most extreme rows, from one pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betahat.columns import Column, Labels, end_to_end, take
from betahat.core.block import Array
from betahat.fitting.rows import Projection, Rows
from betahat.inference.meat import FULL_LEVERAGE
from betahat.sources.base import quietly

SAMPLE_ROWS = 5000
RUN = 4  # neighbouring rows are drawn together, so that the sample shows serial correlation
EXTREME_ROWS = 25  # of each kind: Cook's distance, residual, leverage
_MOST_PIECES = 32


class Sample(NamedTuple):
    """Some of the rows that a fit used, in row order; all of them up to 5,000. Arrays run over these rows.

    Beyond that, about 5,000 are drawn by a hash of their position, and the most extreme of all the rows are added.
    To see a shape, leave out the `extreme` rows; with frequencies, count each row `copies` times.
    """

    positions: Array  # in the whole input, from 0
    fitted: Array  # in the user's units, with any offset
    residual: Array  # in the user's units, and not weighted
    std_residual: Array  # weighted, over sigma·√(1 − leverage); NaN at leverage 1 and in a fit without noise
    leverage: Array
    cooks_d: Array  # NaN where `std_residual` is
    weights: Array | None
    frequency: Array | None
    copies: Array  # how often the row counts in a fair sample of the observations; 0 if it is extreme
    extreme: Array  # whether the row is here only because it is among the worst of all rows
    columns: Mapping[str, Column]  # every column that the fit reads, as the source gave it
    codes: Mapping[str, Array]  # by a factor's text, each row's place among the design's levels
    unit_residual: Array  # these three are as in `Projection`
    coordinates: Array
    lead: Array | None
    total_rows: int  # that the fit used

    @property
    def complete(self) -> bool:
        """Whether it holds every row that the fit used."""
        return len(self.positions) == self.total_rows


def draw_sample(rows: Rows) -> Sample:
    """The same rows however the data is chunked."""
    return quietly(_draw, rows)


def _draw(rows: Rows) -> Sample:
    model = rows.model
    size = max(SAMPLE_ROWS, 3 * model.rank)
    every = model.counts.used <= size
    piece = _pruned(_joined(rows.fold(partial(_choose, min(1.0, size / model.n), every)).pieces))
    values, unit = piece.values, float(model.response_units[0])
    residual = values["residual"] * (float(model.scaled_sigma[0]) * unit if model.has_noise else 0.0)
    weights, leverage = values.get("weights"), np.minimum(values["leverage"], 1.0)
    spare = np.where((leverage < FULL_LEVERAGE) & model.has_noise, 1 - leverage, np.nan)
    standardised = values["residual"] * np.sqrt((1.0 if weights is None else weights) / spare)
    return Sample(
        values["positions"],
        values["response"] * unit - residual + values.get("offset", 0.0),
        residual,
        standardised,
        leverage,
        standardised * standardised * leverage / (spare * model.rank),
        weights,
        values.get("frequency"),
        values["copies"],
        ~values["drawn"],
        piece.columns,
        {factor.text: values["codes", factor.text] for factor in model.design.structure.factors},
        values["residual"],
        values["coordinates"],
        values.get("lead"),
        model.counts.used,
    )


class _Piece(NamedTuple):
    values: dict[Any, Array]  # the last axis runs over rows
    columns: dict[str, Column]


class _Pieces(NamedTuple):
    pieces: list[_Piece]

    def merge(self, other: _Pieces) -> _Pieces:
        both = self.pieces + other.pieces
        return _Pieces(both if len(both) <= _MOST_PIECES else [_pruned(_joined(both))])


def _uniform(numbers: Array) -> Array:
    """A value in [0, 1) per whole number, by the SplitMix64 hash."""
    mixed = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return (mixed >> np.uint64(11)).view(np.int64) * 2.0**-53


def _copies(share: float, projection: Projection) -> Array:
    """Each observation is drawn with the chance `share`."""
    start, rows = projection.chunk.start, projection.chunk.rows
    if share == 1 and projection.frequency is None:
        return np.ones(projection.rows, bool)
    chances = _uniform(np.arange(start // RUN, (start + rows) // RUN + 1))
    within = slice(start % RUN, start % RUN + rows)
    if projection.frequency is None:
        return (chances < share).repeat(RUN)[within][projection.used]
    return np.ceil(projection.frequency * share - chances.repeat(RUN)[within][projection.used])


def _choose(share: float, every: bool, projection: Projection) -> _Pieces:
    copies, leverage = _copies(share, projection), projection.leverage
    drawn = np.ones(projection.rows, bool) if every else copies.astype(bool)
    scores = np.empty((3, projection.rows), np.float32)  # so that rounding does not break ties
    spare = np.maximum(1 - leverage, 1 - FULL_LEVERAGE, dtype=np.float32)
    np.divide(np.square(projection.weighted_residual), spare, out=scores[0], dtype=np.float32)
    scores[1] = leverage
    np.multiply(scores[0], scores[1] / spare, out=scores[2])
    if projection.lead is not None:  # or the only rows of their levels would crowd out all others
        own = np.einsum("ij,ij->j", projection.coordinates, projection.coordinates)
        scores[1] = own if projection.weights is None else own * projection.weights
    chosen = _kept(drawn, scores)
    places = chosen if isinstance(projection.used, slice) else projection.used[chosen]
    replayed, block = projection.replayed, projection.replayed.block
    per_used = {
        "copies": copies,
        "drawn": drawn,
        "scores": scores,
        "residual": projection.residual,
        "coordinates": projection.coordinates,
        "leverage": leverage,
        "lead": projection.lead,
    }
    per_input = {
        "response": block.column(block.layout.dense),
        "offset": replayed.offset,
        "weights": replayed.weights,
        "frequency": replayed.frequency,
    } | {("codes", text): codes for text, codes in replayed.codes.items()}
    values: dict[Any, Array] = {name: found[..., chosen] for name, found in per_used.items() if found is not None}
    values |= {name: found[places] for name, found in per_input.items() if found is not None}
    values |= {"positions": projection.chunk.start + places, "copies": values["copies"].astype(np.intp)}
    values["response"] = values["response"].astype(np.float64)
    return _Pieces([_Piece(values, {name: _some(column, places) for name, column in projection.chunk.columns.items()})])


def _kept(drawn: Array, scores: Array) -> Array:
    kept = drawn.copy()
    for score in () if drawn.all() else scores:
        # The first rows give a bar that few of the others pass, which spares a partial sort of them all.
        head = score[:4096]
        bar = np.partition(head, -EXTREME_ROWS)[-EXTREME_ROWS] if len(head) > EXTREME_ROWS else -1.0
        rivals = np.concatenate((np.flatnonzero(head == bar), np.flatnonzero(score > bar)))
        kept[rivals[np.argsort(-score[rivals], kind="stable")[:EXTREME_ROWS]]] = True
    return np.flatnonzero(kept)


def _pruned(piece: _Piece) -> _Piece:
    kept = _kept(piece.values["drawn"], piece.values["scores"])
    if len(kept) == len(piece.values["drawn"]):
        return piece
    return _Piece(
        {name: values.take(kept, axis=-1) for name, values in piece.values.items()},
        {name: _some(column, kept) for name, column in piece.columns.items()},
    )


def _some(column: Column, rows: Array) -> Column:
    """Without the labels that these rows lack, of which a cluster column may have millions."""
    found = take(column, rows)
    if not isinstance(found, Labels) or len(found.labels) <= SAMPLE_ROWS:
        return found
    return found.only(np.bincount(found.codes, minlength=len(found.labels)) > 0)


def _joined(pieces: Sequence[_Piece]) -> _Piece:
    pieces = [piece for piece in pieces if len(piece.values["drawn"])] or pieces[:1]
    if len(pieces) == 1:
        return pieces[0]
    return _Piece(
        {name: np.concatenate([piece.values[name] for piece in pieces], axis=-1) for name in pieces[0].values},
        {name: end_to_end([piece.columns[name] for piece in pieces]) for name in pieces[0].columns},
    )
