"""One prediction worked out, with its range."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import partial

import numpy as np

from betahat.core.block import Array
from betahat.errors import BetahatError
from betahat.fitting.predicting import NewRows
from betahat.formatting import counted, interval, number
from betahat.inference.distributions import t_critical
from betahat.inference.intervals import original_scale
from betahat.inference.rework import design_rows, in_user_units
from betahat.present.derivation.figures import base, figure, operand, result, root, signed_sum
from betahat.present.derivation.sheet import Sheet, Step
from betahat.present.derivation.uncertainty import LEVEL
from betahat.present.document import Part
from betahat.present.notation import equation, formula, say
from betahat.present.ranges import lacks_weights, shown_spread
from betahat.sources.base import Source, quietly

_MOST_TERMS = 8


def prediction_step(sheet: Sheet, new: Source) -> Step:
    """The first new row, from its columns to its range."""
    source, of_mean = sheet.fit.intervals(new, LEVEL, "mean", None)
    chunk = next((chunk for chunk in source.chunks(of_mean.request()) if chunk.rows), None)
    if chunk is None:
        raise BetahatError("There is no row to predict. Give a value for each predictor.")
    mean = {name: values[0] for name, values in quietly(of_mean.__call__, chunk).items() if name != "note"}
    if math.isnan(mean["prediction"]):
        why = quietly(of_mean.__call__, chunk)["note"].tolist()[0]
        return Step("A prediction", [say("There is no prediction for the new row: #.", why)])
    replayed, design, every = quietly(NewRows, sheet.model, chunk).replayed, sheet.model.design, np.arange(sheet.k)
    row = in_user_units(design, design_rows(design, replayed.block, slice(1), every), every)[0]
    offset = None if replayed.offset is None else float(replayed.offset[0])
    sheet.record(prediction=mean["prediction"])
    parts = _substituted(sheet, row, offset, mean["prediction"], chunk.rows > 1)
    if mean["extrapolated"]:
        parts.append(say("This row lies outside the data, where the pattern may not hold.", tone="unknown"))
    if sheet.model.has_noise:
        parts += _range(sheet, new, row, mean)
    return Step("A prediction", parts)


def _substituted(sheet: Sheet, row: Array, offset: float | None, prediction: float, has_more: bool) -> list[Part]:
    active = [j for j in np.flatnonzero(~sheet.model.aliased).tolist() if row[j] or not sheet.is_abridged]
    listed, rest = active[:_MOST_TERMS], active[_MOST_TERMS:]
    values = {j: sheet.column_values(j, [row[j]])[0] for j in listed if not sheet.is_intercept(j)}
    terms = [(sheet.coefficient(j), operand(values[j]) if j in values else None) for j in listed]
    added = []
    if rest:
        terms.append((sheet.in_y(math.fsum(sheet.coef[rest] * row[rest])), None))
        added.append(f"the sum of {counted(len(rest), 'more term')}")
    if offset is not None:
        terms.append((sheet.in_y(offset), None))
        added.append("the offset")
    given = f", with {', '.join(f'{sheet.names[j]} = {value}' for j, value in values.items())}," * bool(values)
    words = f"Put the {'first ' * has_more}new row{given} into the fitted equation"
    words += f", and add {' and '.join(added)}" * bool(added)
    answer = result(prediction, sheet.in_y(prediction))
    if values or added:
        answer = formula("# = #", signed_sum(terms, " × "), answer)
    return [say("#:", words), equation(r"\hat{y} = #", answer)]


def _range(sheet: Sheet, new: Source, row: Array, mean: dict[str, float]) -> list[Part]:
    fit, s = sheet.fit, figure(sheet.sigma)
    t_mean, t_noise = (float(t_critical(LEVEL, df)) for df in (fit.covariances[0].common_df, fit.df_resid))
    mean_reach = (mean["high"] - mean["low"]) / 2
    se = mean_reach / t_mean
    sheet.record(prediction_se=se)
    parts: list[Part] = [
        say("Two things make it uncertain. First, the fit itself may be a little off there:"),
        _mean_error(sheet, row, se),
    ]
    if fit.choice.kind != "classical" or not sheet.is_line:
        without = " Aliased columns are left out." * bool(sheet.model.aliased.any())
        parts.append(say("Here $x$ is the new row of the design matrix $X$, as a column.#", without, tone="quiet"))
    parts.append(say("So the 95% interval for the average of such rows is #.", interval(mean["low"], mean["high"])))
    weightless = say(
        "Second, one row scatters about that average, by an amount that depends on its weight. None is given."
    )
    if lacks_weights(fit, new):
        return [*parts, weightless]
    spread = shown_spread(fit)
    varying = spread == "varying"
    source, of_one = fit.intervals(new, LEVEL, "prediction", spread)
    found = next(
        part for part in map(partial(quietly, of_one.__call__), source.chunks(of_one.request())) if len(part["low"])
    )
    low, high = float(found["low"][0]), float(found["high"][0])
    reach = (high - low) / 2
    if not math.isfinite(reach):
        return [*parts, weightless]
    sheet.record(prediction_low=low, prediction_high=high)
    noise = float(root(max(Fraction(reach) ** 2 - Fraction(mean_reach) ** 2, Fraction(0))))
    centre = sheet.in_y(mean["prediction"])
    if varying or t_mean != t_noise:
        how = (
            "The spread may differ from place to place, so its reach $r$ is read from the residuals of rows like "
            "this one"
            if varying
            else "Its reach $r$ is $t$ times the noise, with $n − k$ degrees of freedom"
        )
        parts += [
            say(f"Second, one row scatters about that average. {how}. The two add as squares:"),
            equation(
                r"\hat{y} ± \sqrt{(t × SE(\hat{y}))^2 + r^2} = # ± \sqrt{#^2 + #^2} = # ± #",
                centre,
                base(figure(mean_reach)),
                base(figure(noise)),
                centre,
                figure(reach),
            ),
        ]
    else:
        own, scatter = (r"\frac{s^2}{w}", figure(noise / t_noise)) if of_one.weights else ("s^2", s)
        by = r"$\frac{s}{\sqrt{w}}$, where $w$ is its weight" if of_one.weights else "$s$"
        parts += [
            say(f"Second, one row scatters about that average by {by}. The two add as squares:"),
            equation(
                rf"\hat{{y}} ± t \sqrt{{SE(\hat{{y}})^2 + {own}}} = # ± # \sqrt{{#^2 + #^2}} = # ± #",
                centre,
                figure(t_noise),
                base(figure(se)),
                base(scatter),
                centre,
                figure(reach),
            ),
        ]
    needs = (
        ""
        if varying
        else " Unlike the prediction itself, this range needs the errors to be normal, however many rows there are."
    )
    parts.append(say("So the 95% range for one new row is #.#", interval(low, high), needs))
    if (scale := original_scale(sheet.model)) is not None:
        median, span = number(found["median"][0], 5), interval(found["median_low"][0], found["median_high"][0])
        parts.append(say("Undoing the # gives a median # of #, with the range #.", *scale, median, span))
    return parts


def _mean_error(sheet: Sheet, row: Array, se: float) -> Part:
    if sheet.fit.choice.kind != "classical":
        return equation(r"SE(\hat{y}) = \sqrt{x^T~V~x} = #", figure(se))
    s = figure(sheet.sigma)
    if not sheet.is_line:
        leverage = figure((Fraction(se) / sheet.sigma) ** 2)
        return sheet.equation(r"SE(\hat{y}) = s \sqrt{x^T~(X'X)^{−1} x} = # \sqrt{#} = #", s, leverage, figure(se))
    working = sheet.working
    return sheet.equation(
        r"SE(\hat{y}) = s \sqrt{\frac{1}{N} + \frac{(x − \bar{x})^2}{S_{xx}}} = # \sqrt{\frac{1}{#} + "
        r"\frac{#^2}{#}} = #",
        s,
        figure(working.total_weight),
        base(figure(Fraction(row[1]) - working.mean(1))),
        figure(working.centred(1, 1)),
        figure(se),
    )
