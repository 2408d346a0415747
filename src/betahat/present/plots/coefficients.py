"""Coefficients with their intervals."""

import numpy as np

from betahat.errors import BetahatError
from betahat.fitting.model import Model
from betahat.formatting import digits_for, number
from betahat.present.plots import canvas
from betahat.present.plots.canvas import BLUE, GREY, INK, SMALL, Picture, short

_MOST_SHOWN = 40
_MOST_DISPARITY = 20  # between columns' spreads, past which their coefficients cannot share an axis


def coefficient_picture(model: Model, width: float = 7.0) -> Picture:
    """A line per coefficient. The intercept, whose scale is its own, is shown only if it is alone."""
    design, table = model.design, model.estimates()
    if not model.names:
        raise BetahatError("The model has only fixed effects, so there is no coefficient to draw.")
    every = np.arange(int(design.terms.intercept and len(model.names) > 1), len(model.names))
    shown = np.sort(every[np.argsort(-np.nan_to_num(np.abs(table["t"][every])), kind="stable")[:_MOST_SHOWN]])
    # A level's coefficient is already in the response's units.
    is_level = np.array([all(map(model.terms.is_factor, own.term)) for own in design.coefficients])
    spreads = np.where(is_level, 1.0, model.means_and_deviations()[1][:-1])[shown]
    usable = spreads[~model.aliased[shown]]
    rescaled = len(usable) > 1 and usable.min() > 0 and usable.max() > _MOST_DISPARITY * usable.min()
    estimate, low, high = (table[key][shown] * (spreads if rescaled else 1.0) for key in ("estimate", "low", "high"))

    figure = canvas.picture(width, 1.7 + 0.24 * max(len(shown), 2))
    axes, places = canvas.panel(figure), np.arange(len(shown))
    axes.axvline(0, color=INK, linewidth=0.8, linestyle=(0, (4, 3)))
    axes.hlines(places, low, high, color=BLUE, linewidth=2)
    faces = np.where((low > 0) | (high < 0), BLUE, "white")
    axes.scatter(estimate, places, s=30, facecolors=faces, edgecolors=BLUE, linewidths=1.4, zorder=3)
    axes.set_yticks(places, [short(model.names[j], round(width * 5)) for j in shown], color=INK)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    for place, value, se in zip(places, table["estimate"][shown], table["se"][shown], strict=True):
        text = number(value, min(digits_for(value, se), 6)) if value == value else "aliased"
        frames = ("axes fraction", "data"), "offset points"
        axes.annotate(text, (1, place), (6, 0), *frames, va="center", color=GREY, fontsize=SMALL)
    unit = "standard deviation" if rescaled else "unit"
    axes.set_xlabel("Estimate" if is_level[shown].all() else f"Change in {short(model.response, 16)} per {unit}")
    figure.suptitle("Coefficients with 95% intervals", x=0.015, ha="left", color=INK, fontsize=11, fontweight="bold")
    notes = [f"Standard errors: {model.covariance.kind}. Filled: the interval leaves out zero."]
    notes += ["Numbers at the right are per unit. Levels are not rescaled."] if rescaled else []
    notes += [f"The {len(shown)} clearest of {len(every):,} coefficients."] if len(shown) < len(every) else []
    canvas.footnote(figure, "\n".join(notes))
    return figure
