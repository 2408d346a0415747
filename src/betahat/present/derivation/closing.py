"""What follows from the solution: its residuals, a check on it, and what it means."""

from __future__ import annotations

import math
from collections import Counter
from fractions import Fraction

import numpy as np

from betahat.columns import level_text
from betahat.formatting import counted, number, percent, share
from betahat.formula.functions import degree
from betahat.formula.syntax import unwrapped
from betahat.inference.intervals import original_scale
from betahat.inference.rework import Reworked
from betahat.present.derivation.figures import (
    column_figures,
    decades,
    figure,
    operand,
    result,
    signed_sum,
    unless_rounding,
)
from betahat.present.derivation.sheet import Sheet, Step
from betahat.present.document import Paragraph, Part
from betahat.present.notation import equation, formula, mixed, say

_MOST_IN_WORDS = 3
_GOOD_AGREEMENT, _MOST_AGREEMENT = 9, 12


def residual_step(sheet: Sheet) -> Step:
    """Each row's miss, the SSE against the baselines, and what the normal equations force on the residuals."""
    sse = sheet.working.sse
    sheet.record(sse=sse, r2=sheet.r2)
    parts: list[Part] = []
    if sheet.reworked is not None:
        parts += [say("Put each row into the fitted equation:"), *_residual_table(sheet, sheet.reworked)]
    else:
        parts.append(sheet.say("At the solution the loss needs only the sums: it is $y'y − b^T~X'y$."))
    parts.append(sheet.equation("SSE = Σ @e_i^2 = #", result(sse)))
    if not sse:
        forced = "with as many coefficients as rows it had to, which says nothing about new rows"
        why = "the residuals are no more than rounding" if sheet.model.df_resid else forced
        parts.append(say("The fit passes through every row: #.", why))
    return Step("How well it fits", [*parts, *_r_squared(sheet), *_balance(sheet)])


def _residual_table(sheet: Sheet, reworked: Reworked) -> list[Part]:
    listed, extra = reworked.listed, sheet.extra_for(sheet.size(sheet.y))
    residuals = [Fraction(value) for value in listed.residuals]
    fitted = [unless_rounding(Fraction(y) - e, y) for y, e in zip(listed.response, residuals, strict=True)]
    squares = [Fraction(weight) * e * e for weight, e in zip(listed.weights, residuals, strict=True)]
    sheet.record(rows=listed.positions, fitted=fitted, residuals=residuals, residual_sum=reworked.residual_sum)
    total = "" if sheet.weighted else "0" if sheet.model.solution.centred else _residual_sum(sheet, reworked)
    table = [
        (mixed("$y_i$"), column_figures(list(listed.response), extra), ""),
        (mixed(r"$\hat{y}_i$"), column_figures(fitted, extra), ""),
        (mixed(r"$e_i = y_i − \hat{y}_i$"), column_figures(residuals), total),
        (sheet.text("$@e_i^2$"), column_figures(squares), figure(sheet.working.sse)),
    ]
    if not sheet.is_intercept(sheet.k - 1) and (sheet.is_line or sheet.is_single):
        table.insert(0, (mixed("$x_i$"), sheet.column_values(sheet.k - 1, listed.design[:, -1]), ""))
    return sheet.per_row(table)


def _residual_sum(sheet: Sheet, reworked: Reworked) -> str:
    return figure(unless_rounding(reworked.residual_sum, sheet.working.total_weight * sheet.size(sheet.y)))


def _r_squared(sheet: Sheet) -> list[Part]:
    working, r2, centred = sheet.working, sheet.r2, bool(sheet.model.solution.centred)
    against = mixed(
        "Always predicting 0 scored #, and always predicting the mean scored #.",
        figure(working.sse_of_zero),
        figure(working.sse_of_mean),
    )
    if math.isnan(r2):
        return [say("# As $y$ does not vary, there is nothing to explain and $R^2$ is undefined.", against)]
    name, baseline = ("mean", working.sse_of_mean) if centred else ("zero", working.sse_of_zero)
    meaning = (
        "$R^2$ is the share of the mean's loss that the model removes:"
        if centred
        else "A model with no constant need not beat the mean, so its $R^2$ is uncentred. It is measured against "
        "zero, and cannot be compared with the usual one:"
    )
    extra = -decades(r2) - 1 if r2 > 1e-12 else 0
    values = figure(working.sse, extra), figure(baseline, extra), share(r2) if r2 > 0.999 else figure(r2)
    return [
        say(f"# {meaning}", against),
        equation(rf"R^2 = 1 − \frac{{SSE}}{{SSE_{{{name}}}}} = 1 − \frac{{#}}{{#}} = #", *values),
    ]


def _balance(sheet: Sheet) -> list[Part]:
    weighted = "weighted " * sheet.weighted
    if not sheet.model.solution.centred:
        found = "" if sheet.reworked is None else f" (here they sum to {_residual_sum(sheet, sheet.reworked)})"
        words = (
            "With no intercept, nothing makes the #residuals sum to zero#, or the fit pass through the means. The "
            "normal equations only say that $Σ @x_i e_i = 0$ for each column $x$."
        )
        return [sheet.say(words, weighted, found)]
    if not sheet.structure.intercept:
        why = "Some of the columns combine to a constant, and so do their normal equations, to give $Σ @e_i = 0$."
    else:
        why = "That is no luck: setting the derivative for $b_0$ to zero said exactly that $Σ @e_i = 0$."
    words = f"The #residuals sum to zero. {why}"
    if not sheet.is_line:
        means = "" if sheet.is_single else " It follows that the fit passes through the means of all the columns."
        return [sheet.say(words + means, weighted)]
    mean_x = sheet.column_values(1, [sheet.working.mean(1)])[0]
    at_mean = signed_sum([(sheet.coefficient(0), None), (sheet.coefficient(1), operand(mean_x))], " × ")
    return [
        sheet.say(f"{words} Divide that by $(N)$, and it says that the line passes through the means:", weighted),
        equation(r"b_0 + b_1 \bar{x} = # = # = \bar{y}", at_mean, sheet.in_y(sheet.working.mean(sheet.y))),
    ]


def verification_step(sheet: Sheet) -> Step:
    """The answer found again from the rows, or tried in the normal equations where there are none."""
    reworked = sheet.reworked
    if reworked is None:
        parts = _substitution(sheet)
    elif reworked.qr_coef is not None:
        parts = _by_qr(sheet, reworked.qr_coef)
    elif not sheet.model.has_noise:
        parts = [say("An exact fit is its own proof: no sum of squares is lower than 0.")]
    else:
        sheet.record(largest_cosine=reworked.largest_cosine)
        words = (
            "At the minimum, the residuals are at right angles to every column, so that no column can reduce them. "
            "Going back to the rows, and using none of the sums above, the largest cosine of those # is $#$#"
        )
        verdict = ": zero but for rounding." if reworked.largest_cosine < 1e-8 else ", where it should be 0."
        parts = [say(words, counted(sheet.k, "angle"), number(reworked.largest_cosine, 2), verdict)]
    return Step("A check by substitution" if reworked is None else "A check by another route", parts)


def _by_qr(sheet: Sheet, found: np.ndarray) -> list[Part]:
    sheet.record(verified=found)
    worst, rows = -math.inf, {}
    for j in np.flatnonzero(~sheet.model.aliased).tolist():
        ours = Fraction(sheet.coef[j])
        # A coefficient near zero is judged by its standard error, or in an exact fit by the response's size.
        floor = sheet.classical_se(j) if sheet.model.has_noise else sheet.size(sheet.y) / sheet.size(j)
        yardstick = decades(max(abs(ours), floor) or 1.0)
        step = Fraction(10) ** (math.floor(yardstick) - _GOOD_AGREEMENT)
        rows[j] = [
            figure(round(Fraction(b) / step) * step if np.isfinite(b) else b, 5) for b in (sheet.coef[j], found[j])
        ]
        worst = max(worst, decades(Fraction(found[j]) - ours) - yardstick if np.isfinite(found[j]) else 0.0)
    digits = math.floor(min(max(-worst, 0), _MOST_AGREEMENT))
    verdict = f"The two agree to {'at least ' * (digits == _MOST_AGREEMENT)}{counted(digits, 'digit')}."
    if digits < _GOOD_AGREEMENT:
        verdict += (
            " The check works in ordinary precision, which loses digits when columns are nearly dependent or the "
            "fit nearly exact; the fit uses more where it must."
        )
    return [
        say(
            "A QR factorisation finds the least SSE with no derivatives and none of the sums above. It turns the rows, "
            "keeping all lengths, until the columns form a triangle from which the coefficients can be read."
        ),
        sheet.per_coefficient(
            ["Normal equations", "QR of the rows"], [rows.get(j, ["aliased"] * 2) for j in sheet.shown]
        ),
        say("#", verdict),
    ]


def _substitution(sheet: Sheet) -> list[Part]:
    working, kept = sheet.working, np.flatnonzero(~sheet.model.aliased).tolist()
    rows = []
    for j in sheet.shown:
        left = sum((working.product(j, other) * Fraction(sheet.coef[other]) for other in kept), Fraction(0))
        rows.append([figure(left), figure(working.product(j, sheet.y))])
    return [
        say(
            "With no rows there is no independent route, but the coefficients can be put back into each normal "
            "equation:"
        ),
        sheet.per_coefficient(["Left side", "Right side"], rows),
    ]


def meaning_step(sheet: Sheet) -> Step:
    """The coefficients in words, with the columns' own names."""
    structure, coefficients = sheet.structure, sheet.model.design.coefficients
    uses = Counter(name for term in structure.terms for name in {name for node in term for name in node.names()})
    alone = {
        place
        for place, term in enumerate(structure.terms)
        if len(term) == 1 and degree(term[0]) == 1 and all(uses[name] == 1 for name in term[0].names())
    }
    readable = [j for j in range(sheet.k) if coefficients[j].term in alone and not sheet.model.aliased[j]]
    # One coefficient for each term first, so that a factor's levels do not crowd out the rest.
    firsts = {coefficients[j].term: j for j in reversed(readable)}.values()
    chosen = sorted([*sorted(firsts), *(j for j in readable if j not in firsts)][:_MOST_IN_WORDS])
    parts: list[Part] = [_in_words(sheet, j) for j in chosen]
    remarks = ["The other coefficients of single columns and levels read in the same way."] * (
        len(readable) > len(chosen)
    )
    if len(alone) < len(structure.terms):
        remarks.append(
            "Powers and products of a variable move together, so their coefficients cannot be read one at a time. "
            "Compare predictions instead."
        )
    if sheet.model.aliased.any():
        remarks.append("A coefficient also carries the part of any aliased column that moves with its own.")
    if structure.intercept and structure.terms:
        remarks.append(_intercept_in_words(sheet))
    elif structure.intercept:
        remarks.append(f"The prediction of {sheet.response} for any row is {sheet.coefficient(0)}.")
    if structure.terms:
        remarks.append("This describes the data; it does not show what would happen if you changed a value.")
    return Step("What it says", [*parts, say("#", " ".join(remarks))])


def _in_words(sheet: Sheet, column: int) -> Paragraph:
    structure, value, name = sheet.structure, float(sheet.coef[column]), sheet.names[column]
    term = sheet.model.design.coefficients[column].term
    (variable,) = structure.terms[term]
    others = " With the other columns held fixed," if len(structure.terms) > 1 else ""
    change = f"{figure(abs(value))} {'lower' if value < 0 else 'higher'}"
    if (scale := original_scale(sheet.model)) and scale[0] == "log" and abs(value) < 10 and not structure.offsets:
        ratio = f"{percent(abs(math.expm1(value)))} {'lower' if value < 0 else 'higher'}"
        change += f" (a median {scale[1]} {ratio})"
    if variable in structure.full_coding[term]:
        where = " where the other columns are 0" * bool(others)
        words = f" At {name}, the predicted {sheet.response} is {figure(value)}{where}."
    elif structure.is_factor(variable):
        levels = sheet.model.design.levels[variable.text]
        baseline = level_text(levels.values[levels.used()[0]])
        words = (
            f"{others} {'at' if others else 'At'} {name} the predicted {sheet.response} is {change} than at the "
            f"baseline, {baseline}."
        )
    else:
        inner = unwrapped(variable)
        unit = "day" if inner.kind == "name" and structure.kinds[inner.value] in ("date", "duration") else "unit"
        words = (
            f"{others} {'one' if others else 'One'} more {unit} of {name} goes with a predicted {sheet.response} "
            f"that is {change}."
        )
    return Paragraph(mixed("$#$:#", formula("# = #", sheet.b(column), figure(value)), words))


def _intercept_in_words(sheet: Sheet) -> str:
    moments, dense = sheet.model.moments, slice(1, 1 + sheet.model.design.layout.dense)
    where = f"{sheet.names[1]} is 0" if sheet.is_line else "every other column is 0"
    outside = ((moments.low[dense] > 0) | (moments.high[dense] < 0)).any()
    return f"The intercept, {figure(sheet.coef[0])}, is the prediction where {where}" + (
        "; that is outside the data, so it only sets the height of the fit." if outside else "."
    )
