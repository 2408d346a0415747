"""Cross-validation: each row predicted by a fit that did not see it, in the response's own units."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from betahat.checks.ranges import ErrorPattern, held_out_pattern
from betahat.columns import Chunk, Request
from betahat.core.block import Array
from betahat.core.combining import combine
from betahat.core.double import rounded
from betahat.core.folds import joined, merge_all
from betahat.core.solving import solve
from betahat.core.summing import block_moments
from betahat.fitting.driver import refitted
from betahat.fitting.model import Model
from betahat.fitting.new_rows import NewRows
from betahat.fitting.penalised import penalised
from betahat.fitting.sufficient_stats import SufficientStats, counts_of
from betahat.formula.design import Design
from betahat.formula.evaluation import Evaluator
from betahat.formula.model_matrix import model_matrix
from betahat.formula.terms import SUBSET
from betahat.formula.tree import unwrapped
from betahat.inference.intervals import Intervals, in_own_units
from betahat.predicting.partition import Partition, Training, parts_of
from betahat.sources.base import Source

Chooser = Callable[[Source], Model]  # the whole search for a model, to be run again on each fold's other rows
_LEVEL, _CHUNK_CELLS, _MOST_PATTERN_ROWS = 0.95, 2**22, 50_000


@dataclass(frozen=True)
class CrossValidation:
    """The result of `fit.cross_validate`. For a log or root response, a prediction is the median."""

    rmse: float
    mae: float
    r2: float  # against each row's being predicted by the mean of them all
    coverage: float  # of 95% prediction ranges
    predictions: Array  # per input row; NaN where there is none
    n: int
    folds: int
    how: str  # the rows were dealt, if not at random
    response: str
    typical_share: float  # the median error over the response, if that is always positive


class HeldOut(NamedTuple):
    """Per input row."""

    actual: Array
    predicted: Array
    is_covered: Array  # 1 or 0, or NaN with no range
    weights: Array
    counts: Array


def _fold_stats(design: Design, precise: bool, folds: Partition, chunk: Chunk) -> PartStats:
    found = {}
    for fold, _, part in parts_of(folds, chunk):
        matrix = model_matrix(design, part, precise)
        found[fold] = SufficientStats(block_moments(matrix.block, precise)[0], counts_of(design, part, matrix, None))
    return PartStats(found)


class PartStats(NamedTuple):
    by_fold: dict[int, SufficientStats]

    def merge(self, other: PartStats) -> PartStats:
        both = {fold: self.by_fold[fold].merge(other.by_fold[fold]) for fold in self.by_fold.keys() & other.by_fold}
        return PartStats(self.by_fold | other.by_fold | both)


def _request(names: Iterable[str], as_labels: Iterable[str]) -> Request:
    distinct = tuple(dict.fromkeys(names))
    return Request(distinct, frozenset(as_labels), max(8192, _CHUNK_CELLS // len(distinct) // 2))


@np.errstate(all="ignore")
def _fold_models(model: Model, source: Source, folds: Partition, chooser: Chooser | None) -> dict[int, Model]:
    """One pass serves them all, unless each needs the rows themselves."""
    tested, design = range(folds.is_forward, folds.size), model.design
    if chooser or model.effects or model.moments.is_thin:
        return {fold: (chooser or partial(refitted, design))(Training(source, folds, fold)) for fold in tested}
    work, found = partial(_fold_stats, design, model.moments.precise, folds), {}
    each = source.fold(work, _request(*model.terms.fit_request[:2])).by_fold
    before = [None, *accumulate((each[fold] for fold in range(folds.size)), SufficientStats.merge)]
    after = [
        *list(accumulate((each[fold] for fold in reversed(range(folds.size))), SufficientStats.merge))[::-1],
        None,
    ]
    for fold in tested:
        stats = merge_all(filter(None, (before[fold], None if folds.is_forward else after[fold + 1])))
        if model.penalty is not None:
            found[fold] = penalised(design, stats)
            continue
        own = Model(design, stats.moments, stats.counts, solve(stats.moments, design.selection)[0], 0.0)
        found[fold] = own.with_covariances([replace(model.classical, common_df=own.df_resid or np.nan)])
    return found


def _at_typical_levels(new: NewRows) -> Array:
    """For rows that the fit cannot tell, as when it lacks their level: with no coefficient for what is new."""
    model = new.model
    found = (
        combine(replace(new.matrix.raw, weights=None), model.basis.predictions).values[0]
        * model.design.response_units[0]
    )
    if model.effects is not None:
        *centres, response = model.means_and_deviations()[0]
        found += response - np.nan_to_num(model.coef[:, 0]) @ centres
    return found if new.matrix.offset is None else found + new.matrix.offset


def _held_out(model: Model, ranges: Mapping[int, Intervals], folds: Partition, chunk: Chunk) -> Array:
    evaluator, found = Evaluator(chunk, model.terms.types, model.design.learned), np.full((5, chunk.rows), np.nan)
    found[0] = evaluator.value(in_own_units(model)[0])
    found[3], found[4] = (
        1.0 if name is None else evaluator.numbers(name) for name in (model.spec.weights, model.spec.frequency)
    )
    for fold, rows, part in parts_of(folds, chunk):
        if (own := ranges.get(fold)) is None:
            continue
        new, restore = NewRows(own.model, part, unknown="missing"), in_own_units(own.model)[1]
        predicted = new.predictions[0]
        if model.penalty is None:
            (low, high), actual = map(restore, own.ends(new, new.coordinates.leverage())), found[0, rows]
            found[2, rows] = ((low <= actual) & (actual <= high)) + 0 * low
        if np.isnan(predicted).any():
            predicted = np.where(np.isnan(predicted), _at_typical_levels(new), predicted)
        found[1, rows] = restore(predicted)
    return found


def held_out(model: Model, source: Source, folds: Partition, pattern: ErrorPattern, chooser: Chooser | None) -> HeldOut:
    """Each fold's ranges have the shape of `pattern`, and its own fit's size."""
    ranges = {
        fold: Intervals(own, pattern._replace(scale=pattern.scale * own.sigma[0] / (model.sigma[0] or np.nan)), _LEVEL)
        for fold, own in _fold_models(model, source, folds, chooser).items()
    }
    requests = [own.terms.fit_request for own in (model, *(own.model for own in ranges.values()))]
    request = _request(chain(*(own.names for own in requests)), chain(*(own.as_labels for own in requests)))
    request = request._replace(names=tuple(name for name in request.names if name != SUBSET))
    return HeldOut(*joined(list(source.map(partial(_held_out, model, ranges, folds), request))))


@np.errstate(all="ignore")
def _as_modelled(model: Model, held: HeldOut) -> tuple[Array, Array, Array]:
    """The rows that have a prediction; and on the formula's scale, their errors and predictions."""
    rows, left = np.flatnonzero(~np.isnan(held.predicted)), unwrapped(model.terms.responses[0])
    actual, predicted = held.actual[rows], held.predicted[rows]
    if left.function.inverse is not None:  # a fold may have chosen another scale, and predicted below zero
        each = (actual, np.maximum(predicted, actual.min(initial=np.inf) / 2))
        actual, predicted = (rounded(left.function.columns(own, None, operator.mul)[0]) for own in each)
    return rows, actual - predicted, predicted


def pattern_of(model: Model, held: HeldOut) -> ErrorPattern:
    rows, errors, predicted = (own[:: 1 + len(own) // _MOST_PATTERN_ROWS] for own in _as_modelled(model, held))
    return held_out_pattern(model, errors, predicted, held.weights[rows])


@np.errstate(all="ignore")
def summarised(model: Model, held: HeldOut, folds: Partition) -> CrossValidation:
    if model.penalty is not None:  # whose ranges are those of these very errors
        rows, errors, predicted = _as_modelled(model, held)
        below, above = pattern_of(model, held).reaches_at(predicted, _LEVEL)
        evened = errors * np.sqrt(held.weights[rows])
        held.is_covered[rows] = (-below <= evened) & (evened <= above)
    is_known = ~np.isnan(held.predicted)
    actual, predicted, is_covered, _, counts = held if is_known.all() else (own[is_known] for own in held)
    sizes, rows, has_range = np.abs(actual - predicted), counts.sum(), is_covered >= 0
    squares, spread = (counts @ np.square(own) / rows for own in (sizes, actual - counts @ actual / rows))
    some = slice(None, None, 1 + len(sizes) // _MOST_PATTERN_ROWS)
    return CrossValidation(
        rmse=float(np.sqrt(squares)),
        mae=float(counts @ sizes / rows),
        r2=float(1 - squares / spread),
        coverage=float(counts @ (is_covered > 0) / (counts @ has_range)),
        predictions=held.predicted,
        n=int(rows),
        folds=folds.size - folds.is_forward,
        how=folds.how,
        response=in_own_units(model)[0].label,
        typical_share=float(np.median(sizes[some] / actual[some])) if actual.min() > 0 else math.nan,
    )
