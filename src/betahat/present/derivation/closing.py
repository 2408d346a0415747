"""What follows from the solution: its residuals, a check on it, and what it means."""

from __future__ import annotations

import math
from collections import Counter
from fractions import Fraction

import numpy as np

from betahat.formatting import counted, number, percent, share
from betahat.formula.syntax import unwrapped
from betahat.inference.intervals import original_scale
from betahat.present.derivation.context import Context, Step
from betahat.present.derivation.figures import (
    column_figures,
    decades,
    figure,
    operand,
    result,
    signed_sum,
    unless_rounding,
)
from betahat.present.derivation.qr_check import SecondLook
from betahat.present.document import Paragraph, Part
from betahat.present.notation import equation, formula, mixed, say

_MOST_IN_WORDS = 3
_GOOD_AGREEMENT, _MOST_AGREEMENT = 9, 12


def residual_step(context: Context) -> Step:
    """Each row's miss, the SSE against the baselines, and what the normal equations force on the residuals."""
    sse = context.sums.sse
    context.record(sse=sse, r2=context.r2)
    parts: list[Part] = []
    if context.second_look is not None:
        parts += [say("Put each row into the fitted equation:"), *_residual_table(context, context.second_look)]
    else:
        parts.append(context.say("At the solution the loss needs only the sums: it is $y'y − b^T~X'y$."))
    parts.append(context.equation("SSE = Σ @e_i^2 = #", result(sse)))
    if not sse:
        forced = "with as many coefficients as rows it had to, which says nothing about new rows"
        why = "the residuals are no more than rounding" if context.model.df_resid else forced
        parts.append(say("The fit passes through every row: #.", why))
    return Step("How well it fits", [*parts, *_r_squared(context), *_balance(context)])


def _residual_table(context: Context, second_look: SecondLook) -> list[Part]:
    listed, extra = second_look.listed, context.extra_for(context.size(context.y))
    residuals = [Fraction(value) for value in listed.residuals]
    fitted = [unless_rounding(Fraction(y) - e, y) for y, e in zip(listed.response, residuals, strict=True)]
    squares = [Fraction(weight) * e * e for weight, e in zip(listed.weights, residuals, strict=True)]
    context.record(rows=listed.positions, fitted=fitted, residuals=residuals, residual_sum=second_look.residual_sum)
    total = "" if context.weighted else "0" if context.model.centred else _residual_sum(context, second_look)
    table = [
        (mixed("$y_i$"), column_figures(list(listed.response), extra), ""),
        (mixed(r"$\hat{y}_i$"), column_figures(fitted, extra), ""),
        (mixed(r"$e_i = y_i − \hat{y}_i$"), column_figures(residuals), total),
        (context.text("$@e_i^2$"), column_figures(squares), figure(context.sums.sse)),
    ]
    if not context.is_intercept(context.k - 1) and (context.is_line or context.is_single):
        table.insert(0, (mixed("$x_i$"), context.column_values(context.k - 1, listed.design[:, -1]), ""))
    return context.per_row(table)


def _residual_sum(context: Context, second_look: SecondLook) -> str:
    return figure(unless_rounding(second_look.residual_sum, context.sums.total_weight * context.size(context.y)))


def _r_squared(context: Context) -> list[Part]:
    sums, r2, centred = context.sums, context.r2, context.model.centred
    against = mixed(
        "Always predicting 0 scored #, and always predicting the mean scored #.",
        figure(sums.sse_of_zero),
        figure(sums.sse_of_mean),
    )
    if math.isnan(r2):
        return [say("# As $y$ does not vary, there is nothing to explain and $R^2$ is undefined.", against)]
    name, baseline = ("mean", sums.sse_of_mean) if centred else ("zero", sums.sse_of_zero)
    meaning = (
        "$R^2$ is the share of the mean's loss that the model removes:"
        if centred
        else "A model with no constant need not beat the mean, so its $R^2$ is uncentred. It is measured against "
        "zero, and cannot be compared with the usual one:"
    )
    extra = -decades(r2) - 1 if r2 > 1e-12 else 0
    values = figure(sums.sse, extra), figure(baseline, extra), share(r2) if r2 > 0.999 else figure(r2)
    return [
        say(f"# {meaning}", against),
        equation(rf"R^2 = 1 − \frac{{SSE}}{{SSE_{{{name}}}}} = 1 − \frac{{#}}{{#}} = #", *values),
    ]


def _balance(context: Context) -> list[Part]:
    weighted = "weighted " * context.weighted
    if not context.model.centred:
        found = (
            "" if context.second_look is None else f" (here they sum to {_residual_sum(context, context.second_look)})"
        )
        words = (
            "With no intercept, nothing makes the #residuals sum to zero#, or the fit pass through the means. The "
            "normal equations only say that $Σ @x_i e_i = 0$ for each column $x$."
        )
        return [context.say(words, weighted, found)]
    if not context.terms.intercept:
        why = "Some of the columns combine to a constant, and so do their normal equations, to give $Σ @e_i = 0$."
    else:
        why = "That is no luck: setting the derivative for $b_0$ to zero said exactly that $Σ @e_i = 0$."
    words = f"The #residuals sum to zero. {why}"
    if not context.is_line:
        means = "" if context.is_single else " It follows that the fit passes through the means of all the columns."
        return [context.say(words + means, weighted)]
    mean_x = context.column_values(1, [context.sums.mean(1)])[0]
    at_mean = signed_sum([(context.coefficient(0), None), (context.coefficient(1), operand(mean_x))], " × ")
    return [
        context.say(f"{words} Divide that by $(N)$, and it says that the line passes through the means:", weighted),
        equation(r"b_0 + b_1 \bar{x} = # = # = \bar{y}", at_mean, context.in_y(context.sums.mean(context.y))),
    ]


def verification_step(context: Context) -> Step:
    """The answer found again from the rows, or tried in the normal equations where there are none."""
    second_look = context.second_look
    if second_look is None:
        parts = _substitution(context)
    elif second_look.qr_coef is not None:
        parts = _by_qr(context, second_look.qr_coef)
    elif not context.model.has_noise:
        parts = [say("An exact fit is its own proof: no sum of squares is lower than 0.")]
    else:
        context.record(largest_cosine=second_look.largest_cosine)
        words = (
            "At the minimum, the residuals are at right angles to every column, so that no column can reduce them. "
            "Going back to the rows, and using none of the sums above, the largest cosine of those # is $#$#"
        )
        verdict = ": zero but for rounding." if second_look.largest_cosine < 1e-8 else ", where it should be 0."
        parts = [say(words, counted(context.k, "angle"), number(second_look.largest_cosine, 2), verdict)]
    return Step("A check by substitution" if second_look is None else "A check by another route", parts)


def _by_qr(context: Context, found: np.ndarray) -> list[Part]:
    context.record(verified=found)
    worst, rows = -math.inf, {}
    for j in np.flatnonzero(~context.model.aliased).tolist():
        ours = Fraction(context.coef[j])
        # A coefficient near zero is judged by its standard error, or in an exact fit by the response's size.
        floor = context.classical_se(j) if context.model.has_noise else context.size(context.y) / context.size(j)
        yardstick = decades(max(abs(ours), floor) or 1.0)
        step = Fraction(10) ** (math.floor(yardstick) - _GOOD_AGREEMENT)
        rows[j] = [
            figure(round(Fraction(b) / step) * step if np.isfinite(b) else b, 5) for b in (context.coef[j], found[j])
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
        context.per_coefficient(
            ["Normal equations", "QR of the rows"], [rows.get(j, ["aliased"] * 2) for j in context.shown]
        ),
        say("#", verdict),
    ]


def _substitution(context: Context) -> list[Part]:
    sums, kept = context.sums, np.flatnonzero(~context.model.aliased).tolist()
    rows = []
    for j in context.shown:
        left = sum((sums.product(j, other) * Fraction(context.coef[other]) for other in kept), Fraction(0))
        rows.append([figure(left), figure(sums.product(j, context.y))])
    return [
        say(
            "With no rows there is no independent route, but the coefficients can be put back into each normal "
            "equation:"
        ),
        context.per_coefficient(["Left side", "Right side"], rows),
    ]


def meaning_step(context: Context) -> Step:
    """The coefficients in words, with the columns' own names."""
    terms, coefficients = context.terms, context.model.design.coefficients
    uses = Counter(name for term in terms for name in {name for node in term for name in node.names()})
    alone = {term for term in terms if len(term) == 1 and term[0].function.width == 1}
    alone = {term for term in alone if all(uses[name] == 1 for name in term[0].names())}
    readable = [j for j in range(context.k) if coefficients[j].term in alone and not context.model.aliased[j]]
    # One coefficient for each term first, so that a factor's levels do not crowd out the rest.
    firsts = {coefficients[j].term: j for j in reversed(readable)}.values()
    chosen = sorted([*sorted(firsts), *(j for j in readable if j not in firsts)][:_MOST_IN_WORDS])
    parts: list[Part] = [_in_words(context, j) for j in chosen]
    remarks = ["The other coefficients of single columns and levels read in the same way."] * (
        len(readable) > len(chosen)
    )
    if len(alone) < len(terms):
        remarks.append(
            "Powers and products of a variable move together, so their coefficients cannot be read one at a time. "
            "Compare predictions instead."
        )
    if context.model.aliased.any():
        remarks.append("A coefficient also carries the part of any aliased column that moves with its own.")
    if terms.intercept and terms:
        remarks.append(_intercept_in_words(context))
    elif terms.intercept:
        remarks.append(f"The prediction of {context.response} for any row is {context.coefficient(0)}.")
    if terms:
        remarks.append("This describes the data; it does not show what would happen if you changed a value.")
    return Step("What it says", [*parts, say("#", " ".join(remarks))])


def _in_words(context: Context, column: int) -> Paragraph:
    terms, value, name = context.terms, float(context.coef[column]), context.names[column]
    term = context.model.design.coefficients[column].term
    (variable,) = term
    others = " With the other columns held fixed," if len(terms) > 1 else ""
    change = f"{figure(abs(value))} {'lower' if value < 0 else 'higher'}"
    if (scale := original_scale(context.model)) and scale[0] == "log" and abs(value) < 10 and not terms.offsets:
        ratio = f"{percent(abs(math.expm1(value)))} {'lower' if value < 0 else 'higher'}"
        change += f" (a median {scale[1]} {ratio})"
    if variable in terms.full_coding[terms.index(term)]:
        where = " where the other columns are 0" * bool(others)
        words = f" At {name}, the predicted {context.response} is {figure(value)}{where}."
    elif terms.is_factor(variable):
        baseline = context.model.design.levels[variable.text].baseline
        words = (
            f"{others} {'at' if others else 'At'} {name} the predicted {context.response} is {change} than at the "
            f"baseline, {baseline}."
        )
    else:
        inner = unwrapped(variable)
        unit = "day" if inner.kind == "name" and terms.kinds[inner.value] in ("date", "duration") else "unit"
        words = (
            f"{others} {'one' if others else 'One'} more {unit} of {name} goes with a predicted {context.response} "
            f"that is {change}."
        )
    return Paragraph(mixed("$#$:#", formula("# = #", context.b(column), figure(value)), words))


def _intercept_in_words(context: Context) -> str:
    moments, dense = context.model.moments, slice(1, 1 + context.model.design.layout.dense)
    where = f"{context.names[1]} is 0" if context.is_line else "every other column is 0"
    outside = ((moments.low[dense] > 0) | (moments.high[dense] < 0)).any()
    return f"The intercept, {figure(context.coef[0])}, is the prediction where {where}" + (
        "; that is outside the data, so it only sets the height of the fit." if outside else "."
    )
