"""Influence: do a few rows decide the fit, or lie impossibly far from it?"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.checks.findings import AllBut, Finding, Move, all_clear
from betahat.checks.remedies import Trials
from betahat.checks.thresholds import NOTABLE_MOVE
from betahat.core.block import Array
from betahat.fitting.passes import FULL_LEVERAGE
from betahat.inference.deletion import coefficients_without

_MOST_MOVES = 10


@dataclass(frozen=True, eq=False)
class Influence(Finding):
    """Without a problem, `odd` and `moves` are of the most influential row, if that is worth a mention."""

    odd: tuple[int, ...] = ()  # the rows that the others contradict, the worst first
    lone: tuple[int, ...] = ()  # those that decide a slope by themselves
    moves: tuple[Move, ...] = ()
    distance: float = 0.0  # of the worst, in standard deviations
    unchecked: int = 0  # rows of the sample that are alone in their category
    is_complete: bool = True  # whether the sample is all the rows


def check_influence(trials: Trials) -> Finding:
    """Names the rows, and how far the coefficients move without them."""
    sample, outliers, drawn = trials.sample, trials.diagnosis.outliers, trials.sample.drawn
    odd = dict.fromkeys(sample.rows[outliers.entries[np.argsort(-outliers.t)]].tolist())
    places = np.array(list(odd | dict.fromkeys(sample.rows[trials.diagnosis.lone].tolist())), np.intp)
    if not len(places):
        return _nothing(trials)
    rows, (moves, shrinkage) = tuple(drawn.positions[places].tolist()), _moves(trials, places)
    figures = {"largest_move": moves[0].standard_errors, "sigma_ratio": shrinkage}
    found = Influence("problem", figures, odd=rows[: len(odd)], lone=rows[len(odd) :], moves=moves)
    found = replace(found, distance=float(outliers.t.max(initial=0)), is_complete=drawn.complete)
    if not trials.rows.source.ordered:
        return found
    return replace(found, rows=rows, remedy=trials.remedy(options=_leaving_out(trials, rows), rows=rows, moves=moves))


def _nothing(trials: Trials) -> Finding:
    drawn, model = trials.sample.drawn, trials.model
    cooks, unchecked = np.nan_to_num(drawn.cooks_d), int((drawn.leverage > FULL_LEVERAGE).sum())
    worst, status = np.array([cooks.argmax()]), all_clear(model.df_resid)
    found = Influence(status, {"cooks_d": float(cooks.max())}, unchecked=unchecked, is_complete=drawn.complete)
    moves = _moves(trials, worst)[0] if cooks.max() * model.rank >= NOTABLE_MOVE**2 else ()
    if moves and moves[0].standard_errors >= NOTABLE_MOVE:
        return replace(found, odd=tuple(drawn.positions[worst].tolist()), moves=moves)
    return found


def _moves(trials: Trials, places: Array) -> tuple[tuple[Move, ...], float]:
    """Without every copy of some rows of the sample: the coefficients over all the rows, and sigma's new share."""
    model, drawn = trials.model, trials.sample.drawn
    root = np.sqrt(drawn.frequency[places] * drawn.weights[places])
    rows, residual = drawn.coordinates.take(places).scaled(root), drawn.unit_residual[places] * root
    new, size, shrinkage = coefficients_without(model, rows, residual, drawn.frequency[places].sum())
    order = [j for j in np.argsort(-size, kind="stable")[:_MOST_MOVES] if not model.aliased[j]] or [0]
    return tuple(Move(model.names[j], float(model.coef[j, 0]), float(new[j]), float(size[j])) for j in order), shrinkage


def _leaving_out(trials: Trials, rows: tuple[int, ...]) -> dict[str, Any]:
    """The options with a count of zero for these rows. Files that workers read take no such array."""
    options, counts = dict(trials.options), AllBut(trials.model.counts.rows, tuple(sorted(rows)))
    if "client" in options and trials.rows.source.paths:
        return options
    # Zero weights would make prediction ranges ask for weights, so frequencies come first.
    roles = ["weights"] if trials.model.covariance.kind == "HAC" else ["frequency", "weights"]
    free = [role for role in roles if role not in options]
    return options | {free[0]: counts} if free else options
