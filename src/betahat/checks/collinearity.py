"""Collinearity: can the data tell the predictors' effects apart?"""

from __future__ import annotations

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from betahat.checks.cases import Cases
from betahat.checks.refit import whitener
from betahat.checks.trials import Trials
from betahat.checks.verdict import Remedy, Verdict
from betahat.core.block import Array
from betahat.errors import listing
from betahat.fitting.model import Model
from betahat.formatting import BLANK, number, share
from betahat.formula.structure import term_label
from betahat.formula.terms import Term

_MOST_INFLATION = 10.0
_FEWEST_DF = 5  # in fewer rows, how predictors go together is an accident of the sample
_MOST_DROPPED, _MOST_PARTNERS = 8, 6


class _Main(NamedTuple):
    """A predictor's first term, which stands for its powers and interactions too."""

    term: Term
    columns: Array  # directions × columns, each of length 1 before the lead's share was taken out
    within: Array  # the same, less the lead's share


def check_collinearity(trials: Trials) -> Verdict:
    """By each predictor's variance inflation from the others."""
    model = trials.model
    if (exact := _exact(trials)) is not None:
        return exact
    mains = _main_effects(model)
    inflation = _excess(model, mains)
    while inflation.any() and (derived := _derived(trials.cases, mains, inflation)):
        mains = [main for main in mains if main is not derived]
        inflation = _excess(model, mains)
    if not inflation.any():
        worst = float(_inflation(mains).max(initial=1.0))
        if model.df_resid < _FEWEST_DF:
            return Verdict("unknown", "There are too few rows to tell how well the data pins down each effect.")
        widening = number(math.sqrt(worst), 2)
        message = f"The predictors can be told apart: overlap widens no interval more than {widening} times."
        if worst >= _MOST_INFLATION:
            message = (
                f"Overlap widens an interval up to {widening} times (variance inflation {number(worst, 3)}), but "
                "that comes mostly of having so many predictors for so few rows."
            )
        if len(mains) + (model.design.lead is not None) < 2:
            message = "There are no two separate predictors that could be confused."
        elif worst < 1.1:
            message = "The predictors hardly overlap, so their effects can be told apart."
        return Verdict("ok", message, figures={"vif": worst})
    place, worst = int(inflation.argmax()), float(inflation.max())
    names = [term_label(mains[other].term) for other in (place, *_partners(mains, place))]
    names += [term_label((model.design.lead,))] if model.design.lead is not None and len(names) == 1 else []
    message = (
        f"{names[0]} is nearly determined by {listing(names[1:]) or 'the other predictors'} (variance inflation "
        f"{number(worst, 3)}), so the data cannot tell their effects apart, and its interval is "
        f"{number(math.sqrt(worst), 2)} times as wide as it would be. Predictions for rows like these are still sound."
    )
    return Verdict("problem", message, _remedy(trials, mains), tuple(names), figures={"vif": worst})


def _exact(trials: Trials) -> Verdict | None:
    """An aliased column of an interaction is only a combination of levels that never occurs."""
    model, terms = trials.model, trials.structure.terms
    if not model.aliased.any():
        return None
    owners = np.array([coefficient.term for coefficient in model.design.coefficients])
    places = [j for j in np.flatnonzero(model.aliased) if owners[j] >= 0 and len(terms[owners[j]]) == 1]
    if not places:
        return None
    name = model.design.names[places[0]]
    others = [other for other in model.dependencies()[name] if other != "Intercept"]
    more = f" So {'is one more column' if len(places) == 2 else f'are {len(places) - 1} more columns'}." * (
        len(places) > 1
    )
    message = (
        f"{name} is {f'an exact combination of {listing(others)}' if others else 'the same in every row'}, "
        f"so it has no effect of its own to estimate.{more} Predictions for rows like these are still sound."
    )
    whole = [terms[owner] for owner in dict.fromkeys(owners[places].tolist()) if model.aliased[owners == owner].all()]
    remedy = None
    if whole and trials.fit(formula := trials.formula(drop=whole), trials.cases.fair) is not None:
        remedy = Remedy(
            f"Leave out {listing(map(term_label, whole))}. The fit stays the same.", formula, trials.options
        )
    return Verdict("problem", message, remedy, (name, *others), figures={"vif": math.inf})


def _main_effects(model: Model) -> list[_Main]:
    design, basis, cells = model.design, model.basis, len(model.basis.lead_weight)
    owned: dict[int, list[int]] = {}
    for coefficient, aliased in zip(design.coefficients, model.aliased, strict=True):
        if coefficient.term >= 0 and coefficient.column > 0 and not aliased:
            owned.setdefault(coefficient.term, []).append(coefficient.column)
    seen, chosen = set(design.lead.names() if design.lead else ()), []
    terms = design.structure.terms
    for place in sorted((place for place in owned if len(terms[place]) == 1), key=lambda p: len(terms[p][0].names())):
        variable = terms[place][0]
        if seen.isdisjoint(variable.names()):
            seen.update(variable.names())
            chosen.append((terms[place], owned[place] if variable.text in design.levels else owned[place][:1]))
    columns = np.array([0, *(column for _, own in chosen for column in own)])
    coordinates = basis.coordinates_of(columns)
    constant, coordinates = coordinates[:, 0], coordinates[:, 1:]
    if design.structure.intercept or cells:
        coordinates = coordinates - np.outer(constant, constant @ coordinates / (constant @ constant))
    else:
        coordinates = coordinates + np.outer(constant, model.solution.shift[columns[1:]])
    coordinates /= np.linalg.norm(coordinates, axis=0)
    blocks = np.split(coordinates, np.cumsum([len(own) for _, own in chosen]), axis=1)
    return [_Main(term, block, block[cells:]) for (term, _), block in zip(chosen, blocks, strict=False)]


def _inverse_root(mains: list[_Main]) -> tuple[Array, Array]:
    """A root of the inverse of the columns' correlations, and the place in `mains` of each of its rows."""
    triangle = np.asarray(np.linalg.qr(np.hstack([main.within for main in mains]), mode="r"))
    np.fill_diagonal(triangle, np.copysign(np.maximum(np.abs(triangle.diagonal()), 1e-17), triangle.diagonal()))
    return np.linalg.inv(triangle), np.arange(len(mains)).repeat([main.columns.shape[1] for main in mains])


def _inflation(mains: list[_Main]) -> Array:
    """Of each predictor, per column."""
    if not mains:
        return np.empty(0)
    root, owners = _inverse_root(mains)
    found = np.bincount(owners, np.einsum("ij,ij->i", root, root))
    for place, main in enumerate(mains):
        if (count := main.columns.shape[1]) > 1:
            own = root[owners == place]
            found[place] = np.exp(
                sum(np.linalg.slogdet(m)[1] for m in (own @ own.T, main.columns.T @ main.columns)) / count
            )
    return found


def _excess(model: Model, mains: list[_Main]) -> Array:
    """The inflation where it is far above what so many predictors would have by chance, and otherwise 0."""
    found = _inflation(mains)
    others = sum(main.columns.shape[1] for main in mains) - 1 + max(len(model.basis.lead_weight) - 1, 0)
    by_chance = (model.n - 1) / max(model.n - 1 - others, 1)
    if model.df_resid < _FEWEST_DF:
        by_chance *= 100.0 ** (1 / max(model.df_resid, 0.5))
    return np.where(found >= _MOST_INFLATION * by_chance, found, 0.0)


def _partners(mains: list[_Main], place: int, least: float = 0.2) -> list[int]:
    """The predictors that do most to reproduce one, the strongest first."""
    root, owners = _inverse_root(mains)
    own = root[owners == place]
    strength = np.sqrt(np.bincount(owners, np.square(own @ root.T).sum(axis=0))) / np.linalg.norm(own @ own.T)
    strength[place] = 0.0
    order = np.argsort(-strength)[:_MOST_PARTNERS]
    return [int(other) for other in order if strength[other] > least * max(strength.max(), 0.25)]


def _derived(cases: Cases, mains: list[_Main], inflation: Array) -> _Main | None:
    """An inflated column that the data holds as a ready-made power or product of others."""
    known: dict[Term, Array] = {(found.variable,): found.values for found in cases.predictors if found.variable}

    def line(main: _Main) -> Array:
        return (known[main.term] - known[main.term].mean()) / np.ptp(known[main.term])

    for place in np.argsort(-inflation)[: min(_MOST_PARTNERS, np.count_nonzero(inflation))]:
        group = [mains[other] for other in sorted((place, *_partners(mains, place, 0.0))) if mains[other].term in known]
        for main in reversed(group):
            lines = [line(other) for other in group if other is not main]
            forms = [[a, a * a, a * a * a, a**4] for a in lines] + [[a, b, a * b] for a, b in combinations(lines, 2)]
            for form in forms:
                straight = _unexplained(line(main), form[: 1 if len(form) == 4 else 2])
                if cases.count > 8 and _unexplained(line(main), form) < 1e-9 * straight:
                    return main
    return None


def _unexplained(values: Array, columns: list[Array]) -> float:
    stacked = np.array([np.ones(len(values)), *columns])
    directions = whitener(stacked) @ stacked
    left = values - (directions @ values) @ directions
    return float(left @ left)


def _remedy(trials: Trials, mains: list[_Main]) -> Remedy | None:
    """Of the inflated predictors, drop the one that the fit misses least, until none is inflated."""
    model, terms = trials.model, trials.structure.terms
    owners = np.array([coefficient.term for coefficient in model.design.coefficients])
    t = np.nan_to_num(np.abs(model.solution.coef[:, 0] / model.solution.unit_se))[model.design.order]
    dropped: list[Term] = []
    while len(inflated := np.flatnonzero(_excess(model, mains))):
        if len(dropped) == _MOST_DROPPED:
            return None
        weakest = min(inflated[::-1], key=lambda place: t[owners == terms.index(mains[place].term)].max())
        dropped.append(mains[weakest].term)
        mains = mains[:weakest] + mains[weakest + 1 :]
    names = {name for term in dropped for name in term[0].names()}
    related = [term for term in terms if any(names.intersection(variable.names()) for variable in term)]
    formula, inside = trials.formula(drop=related), trials.cases.fair
    fewer = trials.fit(formula, inside)
    before = model if trials.cases.sample.complete else trials.fit(trials.formula(), inside)
    if fewer is None or before is None:
        return None
    old, new = (share(1 - float(fit.solution.sse[0] / fit.solution.total[0])) for fit in (before, fewer))
    cost = f"goes from {old} to {new}" if old != new else f"stays at {old}" if old != BLANK else "stays undefined"
    advice = (
        f"If you need steadier coefficients, leave out {listing(map(term_label, dropped))}; the rest then carry the "
        f"shared effect. Tried on the data, this ends the overlap, and R² {cost}."
    )
    return Remedy(advice, formula, trials.options)
