"""Influence: do a few rows decide the fit, or lie impossibly far from it?"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from betahat.checks.diagnosis import Diagnosis
from betahat.checks.refit import Hat
from betahat.checks.sample import EXTREME_ROWS
from betahat.checks.trials import Trials
from betahat.checks.verdict import AllBut, Move, Remedy, Verdict, nothing_found
from betahat.columns import row_name
from betahat.core.block import Array
from betahat.errors import listing
from betahat.formatting import counted, digits_for, number
from betahat.inference.meat import FULL_LEVERAGE

_MOST_MOVES = 10
_PLAINLY_OFF = 3.0  # standard deviations
_NOTABLE = 1.0  # standard errors


def check_influence(trials: Trials, diagnosis: Diagnosis) -> Verdict:
    """Names the rows, and how far the coefficients move without them."""
    cases, outliers, sample = trials.cases, diagnosis.outliers, trials.cases.sample
    odd = cases.rows[outliers.entries[np.argsort(-outliers.t)]].tolist()
    places = np.array(list(dict.fromkeys(odd + cases.rows[diagnosis.lone].tolist())), np.intp)
    if not len(places):
        return _nothing(trials)
    rows = tuple(sample.positions[places].tolist())
    moves, shrinkage = _moves(trials, places)
    odd_rows = rows[: len(set(odd))]
    findings = []
    if odd_rows and outliers.t.max() < _PLAINLY_OFF:
        verb = "has unusual predictors, and pulls" if len(odd_rows) == 1 else "have unusual predictors, and pull"
        findings.append(f"{_named(odd_rows)} {verb} the fit away from the trend of the other rows.")
    elif odd_rows:
        far = number(float(outliers.t.max()), 2) if outliers.t.max() < 1e5 else "over 100,000"
        verb, reach = ("lies", "") if len(odd_rows) == 1 else ("lie", "up to ")
        findings.append(
            f"{_named(odd_rows)} {verb} far from what the other rows predict, by {reach}{far} times the usual error."
        )
    if lone_rows := rows[len(odd_rows) :]:
        verb = "is" if len(lone_rows) == 1 else "are"
        findings.append(
            f"{_named(lone_rows)} {verb} so unlike the others that part of the fit rests there alone, unchecked."
        )
    if len(odd_rows) >= EXTREME_ROWS and not sample.complete:
        findings.append("These are only the worst: there may be more.")
    them = "it" if len(rows) == 1 else "them"
    findings.append(_harm(moves, shrinkage, them))
    figures = {"largest_move": moves[0].standard_errors, "sigma_ratio": shrinkage}
    if not trials.rows.source.ordered:
        findings.append("The rows come in no fixed order, so to find them by number, sort or collect the query.")
        return Verdict("problem", " ".join(findings), figures=figures)
    advice = (
        f"Look at {_named(rows).lower()} for slips such as a wrong unit or a misplaced digit. "
        f"Correct {them} if you can, and leave {them} out only if you have a reason."
    )
    remedy = Remedy(advice, trials.formula(), _leaving_out(trials, rows), rows=rows, moves=moves)
    return Verdict("problem", " ".join(findings), remedy, rows=rows, figures=figures)


def _named(positions: tuple[int, ...]) -> str:
    if len(positions) == 1:
        return row_name(positions[0]).capitalize()
    # Commas inside the numbers would blur a list of them.
    return "Rows " + listing(position + 1 for position in sorted(positions))


def _nothing(trials: Trials) -> Verdict:
    sample, model = trials.cases.sample, trials.model
    cooks = np.nan_to_num(sample.cooks_d)
    worst = int(cooks.argmax())
    message = "No row is both out of line and able to sway the fit."
    if (
        cooks[worst] * model.rank >= _NOTABLE**2
        and (move := _moves(trials, np.array([worst]))[0][0]).standard_errors >= _NOTABLE
    ):
        message += f" The most influential is {row_name(int(sample.positions[worst]))}: without it, {_shift(move)}."
    if alone := int((sample.leverage > FULL_LEVERAGE).sum()):
        some = counted(alone, "row") if sample.complete else "Some rows"
        message += f" {some} cannot be checked, for want of others in the same category."
    return nothing_found(model.df_resid, message, "whether one of them sways the fit", cooks_d=float(cooks[worst]))


def _shift(move: Move) -> str:
    digits = digits_for(move.estimate, abs(move.new_estimate - move.estimate))
    old, new = number(move.estimate, digits), number(move.new_estimate, digits)
    return f"the coefficient of {move.term} goes from {old} to {new}"


def _harm(moves: tuple[Move, ...], shrinkage: float, them: str) -> str:
    first = next((move for move in moves if move.term != "Intercept" and move.standard_errors >= _NOTABLE), moves[0])
    if math.isnan(first.new_estimate):
        return f"Without {them}, the coefficient of {first.term} cannot be estimated."
    smaller = f"the typical error is {min(1 - shrinkage, 0.99):.0%} smaller" if shrinkage < 0.95 else ""
    if first.standard_errors >= _NOTABLE:
        return f"Without {them}, {_shift(first)}{f', and {smaller}' if smaller else ''}."
    if smaller:
        return f"The coefficients barely move without {them}, but {smaller}, and with it every interval and range."
    return f"The coefficients barely move without {them}, but so large an error suggests a fault in the data."


def _moves(trials: Trials, places: Array) -> tuple[tuple[Move, ...], float]:
    """Without every copy of some rows of the sample: the coefficients over all the rows, and sigma's new share."""
    model, sample = trials.model, trials.cases.sample
    counts = np.ones(len(places)) if sample.frequency is None else sample.frequency[places]
    root = np.sqrt(counts * (1.0 if sample.weights is None else sample.weights[places]))
    cells, directions = len(model.basis.lead_weight), sample.coordinates[:, places] * root
    lead = np.zeros(len(places), np.intp) if sample.lead is None else sample.lead[places]
    shares = root / np.sqrt(model.basis.lead_weight[lead]) if cells else 0 * root
    levers = model.contrasts[:, cells:] @ directions + (model.contrasts[:, lead] * shares if cells else 0.0)
    spare, vectors = np.linalg.eigh(np.eye(len(places)) - Hat(directions, lead, shares).rows(np.arange(len(places))))
    seen, levers, residual = spare > 1e-13, levers @ vectors, (sample.unit_residual[places] * root) @ vectors
    shift = -(levers[:, seen] @ (residual / spare)[seen])
    unit_se = model.solution.unit_se[model.design.order]
    lost = np.linalg.norm(levers[:, ~seen], axis=1) > 1e-6 * unit_se
    df = max(model.df_resid - counts.sum() + (~seen).sum(), 1)
    shrinkage = math.sqrt(max(model.df_resid - (residual**2 / spare)[seen].sum(), 1e-14 * model.df_resid) / df)
    size = np.abs(shift) / shrinkage / np.sqrt(unit_se**2 + (levers**2 / spare)[:, seen].sum(axis=1))
    size[lost], shift[lost] = np.inf, np.nan
    old = model.coef[:, 0]
    new = old + model.in_user_units(shift[:, None] * model.scaled_sigma)[:, 0]
    order = [j for j in np.argsort(-size, kind="stable")[:_MOST_MOVES] if not model.aliased[j]] or [0]
    return tuple(Move(model.design.names[j], float(old[j]), float(new[j]), float(size[j])) for j in order), shrinkage


def _leaving_out(trials: Trials, rows: tuple[int, ...]) -> dict[str, Any]:
    """The options with a count of zero for these rows. Files that workers read take no such array."""
    options, counts = dict(trials.options), AllBut(trials.model.counts.rows, tuple(sorted(rows)))
    if "client" in options and trials.rows.source.paths:
        return options
    # Zero weights would make prediction ranges ask for weights, so frequencies come first.
    roles = ["weights"] if trials.covariance.kind == "HAC" else ["frequency", "weights"]
    free = [role for role in roles if role not in options]
    return options | {free[0]: counts} if free else options
