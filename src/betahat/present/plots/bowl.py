"""The loss as a bowl over the coefficients, with its minimum marked."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from betahat.errors import BetahatError
from betahat.inference.working import Working
from betahat.present.derivation.figures import decades, figure, root
from betahat.present.plots import canvas
from betahat.present.plots.canvas import BLUE, INK, PANEL, SMALL, VERMILION, Picture, short

if TYPE_CHECKING:
    from betahat.fit import Fit

_RINGS = 4  # ring r lies where the loss has risen by r² times its least value
_THINNEST = 0.98  # the cosine between two columns, past which their bowl looks like a line


def loss_picture(fit: Fit, with_slice: bool = True) -> Picture:
    """The bowl over the first two coefficients, from above, and a slice through it along the last of them."""
    working, kept = Working(fit.model), np.flatnonzero(~fit.model.aliased)[:2].tolist()
    if not kept:
        raise BetahatError("Every column is zero, so the loss is the same for all coefficients and has no bowl.")
    rise = working.sse or working.sse_of_mean or working.sse_of_zero or Fraction(1)
    count = 2 if with_slice and len(kept) == 2 else 1
    drawing = canvas.picture(count * (PANEL[0] + 0.3), PANEL[1] + 0.3)
    centred = len(kept) == 2 and fit.model.design.structure.intercept and abs(_cosine(working, *kept)) > _THINNEST
    if len(kept) == 2:
        _from_above(canvas.panel(drawing, 1, count, 1), fit, working, kept, rise, centred)
    if count == len(kept):
        _from_the_side(canvas.panel(drawing, 1, count, count), fit, working, kept[-1], rise, centred)
    canvas.footnote(drawing, "Coefficients that are not shown stay at their fitted values." * (fit.rank > 2))
    return drawing


def _cosine(working: Working, i: int, j: int) -> float:
    return float(working.product(i, j) / root(working.product(i, i) * working.product(j, j)))


def _name(fit: Fit, column: int) -> str:
    is_intercept = column == 0 and fit.model.design.structure.intercept
    return "Intercept" if is_intercept else f"Coefficient of {short(fit.names[column], 24)}"


def _mark_minimum(axes: Axes, x: float, y: float) -> object:
    return axes.plot(x, y, "*", color=VERMILION, markersize=14, markeredgecolor="white", markeredgewidth=0.6, zorder=5)[
        0
    ]


def _from_above(axes: Axes, fit: Fit, working: Working, columns: list[int], rise: Fraction, centred: bool) -> None:
    first, second = columns
    centre, label = fit.model.coef[columns, 0], _name(fit, first)
    squares = [working.product(j, j) for j in columns]
    cosine = _cosine(working, first, second)
    if centred:
        # Measured from the column's mean, the two coefficients no longer trade off.
        centre[0] = float(Fraction(centre[0]) + Fraction(centre[1]) * working.mean(second))
        squares[1], cosine = working.centred(second, second), 0.0
        label = f"Intercept, with {short(fit.names[second], 16)} counted from its mean"
    turn = np.linspace(0, 2 * np.pi, 400)
    sine = math.sqrt(max(1 - cosine * cosine, 1e-16))
    reach = [float(root(rise / square)) for square in squares]
    across, up = reach[0] * (np.cos(turn) - cosine * np.sin(turn) / sine), reach[1] * np.sin(turn) / sine
    for ring in range(_RINGS, 0, -1):
        x, y = centre[0] + ring * across, centre[1] + ring * up
        axes.fill(x, y, facecolor=(BLUE, 0.13), edgecolor=BLUE, linewidth=0.8, zorder=2)
        tip = y.argmax()
        backing = {"facecolor": "white", "linewidth": 0, "boxstyle": "round,pad=0.15"}
        level = figure(working.sse + ring * ring * rise)
        axes.text(x[tip], y[tip], level, ha="center", va="center", color=INK, fontsize=SMALL - 1.5, bbox=backing)
    axes.margins(0.08, 0.12)
    corner = "upper right" if cosine > 0.3 else "lower right"
    canvas.legend(axes, {f"Minimum: SSE = {figure(working.sse)}": _mark_minimum(axes, *centre)}, loc=corner)
    axes.set(xlabel=label, ylabel=_name(fit, second))
    canvas.title(axes, "The loss, from above", "Each ring joins coefficients with the same SSE")


def _from_the_side(axes: Axes, fit: Fit, working: Working, column: int, rise: Fraction, centred: bool) -> None:
    square = (working.centred if centred else working.product)(column, column)
    best, reach = fit.model.coef[column, 0], float(root(rise / square))
    power = math.floor(decades(rise)) if abs(decades(rise)) > 100 else 0  # float64 may not hold the squares
    least, step = (float(value / Fraction(10) ** power) for value in (working.sse, rise))
    steps = np.linspace(-_RINGS, _RINGS, 201)
    axes.plot(best + reach * steps, least + step * steps**2, color=BLUE, linewidth=2)
    canvas.legend(axes, {f"Minimum at {figure(best)}": _mark_minimum(axes, best, least)}, loc="upper center")
    axes.set(xlabel=_name(fit, column), ylabel=f"SSE / 1e{power}" if power else "SSE")
    canvas.title(axes, "The loss, from the side", "One coefficient varies; the fit is where it is level")
