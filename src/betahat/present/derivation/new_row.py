"""One prediction worked out, with its range."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from betahat.columns import Chunk
from betahat.core.block import Array
from betahat.core.distributions import t_critical
from betahat.core.folds import quietly
from betahat.errors import BetahatError
from betahat.fitting.new_rows import NewRows
from betahat.formatting import counted, interval, number
from betahat.inference.intervals import Intervals, VaryingSpread, original_scale
from betahat.present.derivation.context import Context, Step
from betahat.present.derivation.figures import base, figure, operand, result, root, signed_sum
from betahat.present.document import Part
from betahat.present.notation import equation, formula, say
from betahat.sources.base import Source
from betahat.sources.result_tables import records

_MOST_TERMS = 8


def prediction_step(context: Context, new: Source, spread: VaryingSpread | None) -> Step:
    """The first new row, from its columns to its range."""
    chunk, mean = _first_row(Intervals(context.model, kind="mean"), new)
    if math.isnan(mean["prediction"]):
        return Step("A prediction", [say("There is no prediction for the new row: #.", mean["note"])])
    matrix = quietly(NewRows, context.model, chunk).matrix
    row = context.model.design_matrix(matrix.block, slice(1), np.arange(context.k))[0]
    offset = None if matrix.offset is None else float(matrix.offset[0])
    context.record(prediction=mean["prediction"])
    parts = _substituted(context, row, offset, mean["prediction"], chunk.rows > 1)
    if mean["extrapolated"]:
        parts.append(say("This row lies outside the data, where the pattern may not hold.", tone="unknown"))
    if context.model.has_noise:
        parts += _range(context, new, row, mean, Intervals(context.model, spread=spread))
    return Step("A prediction", parts)


def _first_row(intervals: Intervals, new: Source) -> tuple[Chunk, dict[str, Any]]:
    if (chunk := next((chunk for chunk in new.chunks(intervals.request(new)) if chunk.rows), None)) is None:
        raise BetahatError("There is no row to predict. Give a value for each predictor.")
    return chunk, records(intervals(chunk))[0]


def _substituted(context: Context, row: Array, offset: float | None, prediction: float, has_more: bool) -> list[Part]:
    active = [j for j in np.flatnonzero(~context.model.aliased).tolist() if row[j] or not context.is_abridged]
    listed, rest = active[:_MOST_TERMS], active[_MOST_TERMS:]
    values = {j: context.column_values(j, [row[j]])[0] for j in listed if not context.is_intercept(j)}
    terms = [(context.coefficient(j), operand(values[j]) if j in values else None) for j in listed]
    added = []
    if rest:
        terms.append((context.in_y(math.fsum(context.coef[rest] * row[rest])), None))
        added.append(f"the sum of {counted(len(rest), 'more term')}")
    if offset is not None:
        terms.append((context.in_y(offset), None))
        added.append("the offset")
    given = f", with {', '.join(f'{context.names[j]} = {value}' for j, value in values.items())}," * bool(values)
    words = f"Put the {'first ' * has_more}new row{given} into the fitted equation"
    words += f", and add {' and '.join(added)}" * bool(added)
    answer = result(prediction, context.in_y(prediction))
    if values or added:
        answer = formula("# = #", signed_sum(terms, " × "), answer)
    return [say("#:", words), equation(r"\hat{y} = #", answer)]


def _range(context: Context, new: Source, row: Array, mean: dict[str, float], of_one: Intervals) -> list[Part]:
    model, s = context.model, figure(context.sigma)
    t_mean, t_noise = (float(t_critical(0.95, df)) for df in (model.covariance.common_df, model.df_resid))
    mean_reach = (mean["high"] - mean["low"]) / 2
    se = mean_reach / t_mean
    context.record(prediction_se=se)
    parts: list[Part] = [
        say("Two things make it uncertain. First, the fit itself may be a little off there:"),
        _mean_error(context, row, se),
    ]
    if context.is_robust or not context.is_line:
        without = " Aliased columns are left out." * bool(context.model.aliased.any())
        parts.append(say("Here $x$ is the new row of the design matrix $X$, as a column.#", without, tone="quiet"))
    parts.append(say("So the 95% interval for the average of such rows is #.", interval(mean["low"], mean["high"])))
    scatters = "Second, one row scatters about that average"
    weightless = say(f"{scatters}, by an amount that depends on its weight. None is given.")
    if of_one.lacks_weights(new):
        return [*parts, weightless]
    found, varying = _first_row(of_one, new)[1], of_one.spread is not None
    low, high = found["low"], found["high"]
    reach = (high - low) / 2
    if not math.isfinite(reach):
        return [*parts, weightless]
    context.record(prediction_low=low, prediction_high=high)
    noise = float(root(max(Fraction(reach) ** 2 - Fraction(mean_reach) ** 2, Fraction(0))))
    centre = context.in_y(mean["prediction"])
    if varying or t_mean != t_noise:
        how = "Its reach $r$ is $t$ times the noise, with $n − k$ degrees of freedom"
        if varying:
            how = "The spread may differ from place to place, so its reach $r$ is read from the residuals of rows like "
            how += "this one"
        template = r"\hat{y} ± \sqrt{(t × SE(\hat{y}))^2 + r^2} = # ± \sqrt{#^2 + #^2} = # ± #"
        parts.append(say(f"{scatters}. {how}. The two add as squares:"))
        parts.append(equation(template, centre, base(figure(mean_reach)), base(figure(noise)), centre, figure(reach)))
    else:
        own, scatter = (r"\frac{s^2}{w}", figure(noise / t_noise)) if of_one.weight_column else ("s^2", s)
        by = r"$\frac{s}{\sqrt{w}}$, where $w$ is its weight" if of_one.weight_column else "$s$"
        template = rf"\hat{{y}} ± t \sqrt{{SE(\hat{{y}})^2 + {own}}} = # ± # \sqrt{{#^2 + #^2}} = # ± #"
        parts.append(say(f"{scatters} by {by}. The two add as squares:"))
        parts.append(
            equation(template, centre, figure(t_noise), base(figure(se)), base(scatter), centre, figure(reach))
        )
    normal = " Unlike the prediction itself, this range needs the errors to be normal, however many rows there are."
    needs = "" if varying else normal
    parts.append(say("So the 95% range for one new row is #.#", interval(low, high), needs))
    if (scale := original_scale(context.model)) is not None:
        median, span = number(found["median"], 5), interval(found["median_low"], found["median_high"])
        parts.append(say("Undoing the # gives a median # of #, with the range #.", *scale, median, span))
    return parts


def _mean_error(context: Context, row: Array, se: float) -> Part:
    if context.is_robust:
        return equation(r"SE(\hat{y}) = \sqrt{x^T~V~x} = #", figure(se))
    s = figure(context.sigma)
    if not context.is_line:
        leverage = figure((Fraction(se) / context.sigma) ** 2)
        return context.equation(r"SE(\hat{y}) = s \sqrt{x^T~(X'X)^{−1} x} = # \sqrt{#} = #", s, leverage, figure(se))
    sums = context.sums
    return context.equation(
        r"SE(\hat{y}) = s \sqrt{\frac{1}{N} + \frac{(x − \bar{x})^2}{S_{xx}}} = # \sqrt{\frac{1}{#} + "
        r"\frac{#^2}{#}} = #",
        s,
        figure(sums.total_weight),
        base(figure(Fraction(row[1]) - sums.mean(1))),
        figure(sums.centred(1, 1)),
        figure(se),
    )
