"""A mended fit as a new formula, confirmed by fitting that formula."""

from __future__ import annotations

import math
from typing import NamedTuple

from betahat.checks.curves import find_curves
from betahat.checks.mending import NEGLIGIBLE, Mended, mend
from betahat.checks.refit import Refit
from betahat.checks.trials import Trials
from betahat.checks.verdict import Remedy
from betahat.core.block import Array
from betahat.errors import listing
from betahat.fitting.model import Model
from betahat.formula.terms import Term

_CLEARLY_WORSE = 6.0  # in twice the log-likelihood


class Rewrite(NamedTuple):
    """A new formula. One with a new response may mend several faults at once."""

    formula: str
    change: str  # in words, as an instruction
    transform: str | None
    refit: Refit
    error: float  # its residual standard deviation

    def remedy(self, trials: Trials, effect: str) -> Remedy:
        """`effect` says what it did when tried."""
        return Remedy(f"{self.change}. Tried on the data, this {effect}.", self.formula, trials.options)


def logged(trials: Trials, inside: Array) -> Mended | None:
    """The logarithm of the response, with any terms that it then needs; None if some row has no logarithm."""
    if "log" not in trials.transforms():
        return None
    refit = trials.transformed("log", inside)
    return mend(refit, find_curves(refit))


def rewrite(trials: Trials, mended: Mended, transform: str | None) -> Rewrite | None:
    """A variable is dropped where a function of it does as well alone. None if nothing changes, or the fit fails."""
    inside, terms = mended.refit.inside, [term for step in mended.steps for term in step.terms]
    if not (terms or transform) or (model := trials.fit(trials.formula(transform, terms), inside)) is None:
        return None
    dropped: list[Term] = []
    for step in mended.steps:
        used = [term for term in trials.structure.terms if step.replaces in term]
        if used == [(step.replaces,)] and used[0] not in dropped:
            fewer = trials.fit(trials.formula(transform, terms, dropped + used), inside)
            allowed = math.exp((_CLEARLY_WORSE / model.n + NEGLIGIBLE) / 2)
            if fewer is not None and typical_error(fewer) <= allowed * typical_error(model):
                model, dropped = fewer, dropped + used
    changes = [f"model {transform}({trials.structure.responses[0].label})"] if transform else []
    if terms:
        named = listing("an intercept" if term == "1" else term for term in terms)
        changes.append(
            f"use {named} in place of {listing(term[0].label for term in dropped)}" if dropped else f"add {named}"
        )
    change = " and ".join(changes)
    formula = trials.formula(transform, terms, dropped)
    return Rewrite(formula, change[0].upper() + change[1:], transform, mended.refit, typical_error(model))


def typical_error(model: Model) -> float:
    """Sigma, in the user's units."""
    return float(model.scaled_sigma[0] * model.response_units[0])
