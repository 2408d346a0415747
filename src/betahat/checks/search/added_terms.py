"""The terms that remove a curve, as a formula spells them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from betahat.checks.refit import Refit
from betahat.checks.sample import DiagnosticSample, Grouping, Predictor, evaluated, quantiles
from betahat.checks.search.lack_of_fit import Candidate, LackOfFit, criterion, find_lack_of_fit, real_curves
from betahat.checks.thresholds import ADDING_LEVEL, LEFTOVER_LEVEL, MOST_ADDITIONS, NEGLIGIBLE
from betahat.core.block import Array
from betahat.core.coordinates import orthonormaliser
from betahat.formula.syntax import Node, parse_expression


class Addition(NamedTuple):
    """Terms to add to the formula."""

    terms: tuple[str, ...]
    columns: Array
    replaces: Node | None = None  # a variable that they may make needless


class Extended(NamedTuple):
    """A fit with more terms, and the departures that it still has."""

    steps: list[Addition]
    refit: Refit
    hints: list[LackOfFit]  # whether or not they are real

    @property
    def left(self) -> list[LackOfFit]:
        """The departures that still matter."""
        return real_curves(self.hints, ADDING_LEVEL)

    def flexible(self) -> Refit:
        """With what may be left of the curve taken out as well, so that no other check is blamed for it."""
        hints = [curve.candidate.columns for curve in self.hints if curve.p < LEFTOVER_LEVEL]
        return self.refit.extended(hints[0]) if hints else self.refit


def extend(refit: Refit, curves: list[LackOfFit]) -> Extended:
    """Add terms until no departure that matters is left. `curves` are what `find_lack_of_fit` gave for the fit."""
    steps: list[Addition] = []
    while real_curves(curves, ADDING_LEVEL) and len(steps) < MOST_ADDITIONS:
        # A bend along the fitted value has no term of its own, but one of its causes will be close behind.
        named = [curve for curve in curves if curve.candidate.kind != "fitted" and curve.p < 0.2]
        step = _best_step(refit, [curve.candidate for curve in real_curves(named, ADDING_LEVEL) or named])
        if step is None:
            break
        steps.append(step)
        curves = find_lack_of_fit(refit := refit.extended(step.columns))
    return Extended(steps, refit, curves)


def _best_step(refit: Refit, candidates: list[Candidate]) -> Addition | None:
    """The simplest of those that do about as well as the best."""
    # Where two predictors go together, a bend along one passes for their interaction, so both are tried.
    bent = {id(along): along for each in candidates[:2] for along in each.along if isinstance(along, Predictor)}
    choices = [choice for predictor in bent.values() for choice in _bends(refit, predictor)]
    for crossed in (candidate for candidate in candidates if candidate.kind == "interaction"):
        term = ":".join(_term(refit, along) for along in crossed.along)
        choices.append((Addition((term,), crossed.columns), len(crossed.columns) + 0.2))
    scored = []
    for step, cost in choices:
        left = refit.leftover(step.columns)
        coordinates = orthonormaliser(left) @ (left @ refit.residual)
        if len(step.terms) <= len(coordinates) <= refit.df - 2:
            sse = max(refit.sse - coordinates @ coordinates, 1e-14 * refit.sse)
            scored.append((criterion(refit, sse, cost) + NEGLIGIBLE * refit.count * cost, step))
    return min(scored, key=lambda pair: pair[0])[1] if scored else None


def _bends(refit: Refit, predictor: Predictor) -> Iterator[tuple[Addition, float]]:
    """Each with its cost in columns, of which a knot that was searched for counts as one more."""
    sample, values = refit.sample, predictor.values[refit.inside]
    assert predictor.node is not None
    base, plain = _power_base(predictor.node, values), _bracketed(predictor.node)
    # The formula may lack the straight line itself, or the constant.
    yield _step(sample, [plain if predictor.node.kind in ("name", "call") else f"I{plain}"]), 0.5
    if not sample.model.centred:
        yield Addition(("1",), np.ones((1, sample.count))), 0.5
    for powers in ((2,), (3,), (2, 3), (2, 3, 4)):
        yield _step(sample, [f"I({base}^{power})" for power in powers]), len(powers) + 0.5 * (powers == (3,))
    least = _least(sample, predictor)
    if predictor.node.kind == "name" and sample.model.terms.kinds[predictor.node.value] != "date":
        # These cost less than a square where they can take the variable's own place.
        shapes = {f"log({plain})": 0.6, f"I(1/{plain})": 1.3} if least > 0 else {}
        shapes |= {f"sqrt({plain})": 1.2, f"I({plain}^1.5)": 1.5} if least >= 0 else {}
        for term, cost in shapes.items():
            yield _step(sample, [term], predictor.variable), cost
    width = float(values.max() - values.min())
    knots = np.unique(quantiles(values, np.linspace(0.05, 0.95, 13)))
    middle = float(knots[-1] - knots[0]) or width
    for _ in range(3):
        left = refit.leftover(np.abs(predictor.values - knots[:, None]) / width)
        best = int(np.nan_to_num((left @ refit.residual) ** 2 / np.einsum("ij,ij->i", left, left)).argmax())
        corner, knots = knots[[best]], np.linspace(knots[max(best - 1, 0)], knots[min(best + 1, len(knots) - 1)], 9)
    choices = [(corner, 2.0), *((quantiles(values, np.arange(1, n + 1) / (n + 1)), n + 0.5) for n in (3, 7))]
    for chosen, cost in choices:
        yield _step(sample, list(dict.fromkeys(f"abs({_less(plain, knot, middle)})" for knot in chosen))), cost


def _step(sample: DiagnosticSample, terms: list[str], replaces: Node | None = None) -> Addition:
    """Its columns come from the very text that is offered."""
    columns = np.array(evaluated(sample.model, sample.chunk, map(parse_expression, terms)))
    columns /= np.abs(columns).max(axis=1, keepdims=True)
    return Addition(tuple(terms), np.where(np.isfinite(columns).all(), columns, 0.0), replaces)


def _least(sample: DiagnosticSample, predictor: Predictor) -> float:
    """In all the rows; NaN if that is not known."""
    if sample.complete:
        return float(predictor.values.min())
    assert predictor.variable is not None
    span = sample.model.range_of(predictor.variable) if predictor.variable == predictor.node else None
    return math.nan if span is None else span[0]


def _bracketed(node: Node) -> str:
    return node.text if node.kind in ("name", "call") else f"({node.text})"


def _less(text: str, origin: float, width: float) -> str:
    """The origin is rounded to about a hundredth of the width."""
    origin = round(float(origin), 1 - math.floor(math.log10(width / 2)))
    return f"{text} {'-' if origin > 0 else '+'} {abs(origin):.15g}" if origin else text


def _power_base(node: Node, values: Array) -> str:
    """Shifted or scaled where its powers would otherwise be lost to rounding or overflow."""
    text, low, high = _bracketed(node), float(values.min()), float(values.max())
    if max(abs(low), abs(high)) > 20 * (high - low):
        text = f"({_less(text, low + (high - low) / 2, high - low)})"
    return text if 1e-30 < high - low < 1e30 else f"({text}/1e{math.floor(math.log10(high - low))})"


def _term(refit: Refit, along: Predictor | Grouping) -> str:
    """A variable as part of an interaction."""
    if isinstance(along, Grouping):
        return along.variable.text
    assert along.node is not None and along.variable is not None
    values = along.values[refit.inside]
    if not 1e-30 < np.ptp(values) < 1e30 or np.abs(values).max() > 1e6 * np.ptp(values):
        return f"I{_power_base(along.node, values)}"
    return f"I({along.node.text})" if along.variable.function.stands_alone else along.variable.text
