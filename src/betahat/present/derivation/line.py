"""Solving with scalars: a line, a line through the origin, or a mean."""

from __future__ import annotations

from fractions import Fraction

from betahat.present.derivation.figures import column_figures, decades, divided, figure, operand, result, signed_sum
from betahat.present.derivation.sheet import Sheet, Step
from betahat.present.document import Part
from betahat.present.notation import equation, formula, mixed, say

_MOST_CANCELLED = 8


def line_steps(sheet: Sheet) -> list[Step]:
    """From the derivatives to the slope and the intercept."""
    return [_normal_equations(sheet), _arithmetic(sheet)]


def _normal_equations(sheet: Sheet) -> Step:
    equations = sheet.working.normal_equations([0, 1])
    sheet.record(xtx=[row[:2] for row in equations], xty=[row[2] for row in equations])
    # Solving these as printed cancels the digits that x shares, and then those that x or y shares.
    extra = sheet.offset_digits(1) + max(sheet.offset_digits(1), sheet.offset_digits(sheet.y)) - 1
    filled = [
        equation(
            "# = #",
            signed_sum([(figure(row[j], extra), sheet.b(j)) for j in (0, 1)]),
            figure(row[2], extra),
        )
        for row in equations
    ]
    return Step(
        "The normal equations",
        [
            say(
                "At the bottom of the bowl, the loss is level in every direction. So set both partial derivatives "
                "to zero:"
            ),
            sheet.equation(r"\frac{∂SSE}{∂b_0} = −2 Σ @(y_i − b_0 − b_1 x_i) = 0"),
            sheet.equation(r"\frac{∂SSE}{∂b_1} = −2 Σ @x_i (y_i − b_0 − b_1 x_i) = 0"),
            say("Divide by $−2$ and gather the terms. That gives the normal equations:"),
            sheet.equation("(N) b_0 + (Σ @x_i) b_1 = Σ @y_i"),
            sheet.equation("(Σ @x_i) b_0 + (Σ @x_i^2) b_1 = Σ @x_i y_i"),
            say("With this data's sums filled in:"),
            *filled,
            sheet.say(
                "Divide the first by $(N)$ to get $b_0$. Put that into the second, and $b_1$ is the only unknown left:"
            ),
            equation(r"b_0 = \bar{y} − b_1 \bar{x}"),
            sheet.equation(
                r"b_1 = \frac{Σ @(x_i − \bar{x})(y_i − \bar{y})}{Σ @(x_i − \bar{x})^2} = \frac{S_{xy}}{S_{xx}}"
                r" = \frac{Cov(x, y)}{Var(x)}"
            ),
            say("The covariance and the variance divide these two sums by the same count, which cancels."),
        ],
    )


def _arithmetic(sheet: Sheet) -> Step:
    working, y = sheet.working, sheet.y
    mean_x, mean_y, total = working.mean(1), working.mean(y), working.total_weight
    sxy, sxx = working.centred(1, y), working.centred(1, 1)
    slope = sxy / sxx
    intercept = mean_y - slope * mean_x
    sheet.record(mean_x=mean_x, sxy=sxy, sxx=sxx, slope=slope, intercept=intercept)

    slope_extra, y_extra = sheet.extra_for(slope * sheet.size(1)), sheet.extra_for(sheet.size(y))
    cancelled = decades(slope * mean_x) - decades(intercept) - 1 if intercept and sheet.coef[0] else 0
    cancelled *= cancelled < _MOST_CANCELLED  # beyond that, the intercept is only a rounded zero
    x_extra = max(slope_extra, sheet.offset_digits(1) - 1, cancelled)
    shown_x, shown_y = figure(mean_x, x_extra), figure(mean_y, max(y_extra, cancelled))
    sums = figure(total * mean_x, x_extra), figure(total * mean_y, y_extra)
    products = figure(sxy, slope_extra), figure(sxx, slope_extra)
    parts: list[Part] = [
        say("First the two means:"),
        sheet.equation(r"\bar{x} = \frac{Σ @x_i}{N} = \frac{#}{#} = #", sums[0], figure(total, x_extra), shown_x),
        sheet.equation(r"\bar{y} = \frac{Σ @y_i}{N} = \frac{#}{#} = #", sums[1], figure(total, y_extra), shown_y),
    ]
    if sheet.reworked is not None:
        listed = sheet.reworked.listed
        weights = [Fraction(weight) for weight in listed.weights]
        dx = [Fraction(value) - mean_x for value in listed.design[:, 1]]
        dy = [Fraction(value) - mean_y for value in listed.response]
        both = [w * a * b for w, a, b in zip(weights, dx, dy, strict=True)]
        squares = [w * a * a for w, a in zip(weights, dx, strict=True)]
        plain_totals = ["", "", "", ""] if sheet.weighted else [*sums, "0", "0"]
        table = [
            (mixed("$x_i$"), sheet.column_values(1, listed.design[:, 1]), plain_totals[0]),
            (mixed("$y_i$"), column_figures(list(listed.response), y_extra), plain_totals[1]),
            (mixed(r"$x_i − \bar{x}$"), column_figures(dx), plain_totals[2]),
            (mixed(r"$y_i − \bar{y}$"), column_figures(dy), plain_totals[3]),
            (sheet.text(r"$@(x_i − \bar{x})(y_i − \bar{y})$"), column_figures(both), products[0]),
            (sheet.text(r"$@(x_i − \bar{x})^2$"), column_figures(squares), products[1]),
        ]
        parts += [say("Then each row's deviations from the means, and their products:"), *sheet.per_row(table)]
    shown_slope = figure(sheet.coef[1], max(slope_extra, cancelled))
    parts += [
        say("The two sums of products give the slope, and the slope gives the intercept:"),
        equation(r"b_1 = \frac{S_{xy}}{S_{xx}} = #", divided(*products, sheet.coef[1], sheet.coefficient(1))),
        equation(
            r"b_0 = \bar{y} − b_1 \bar{x} = # − # × # = #",
            shown_y,
            operand(shown_slope),
            operand(shown_x),
            result(sheet.coef[0], sheet.coefficient(0)),
        ),
        say(
            "Because $x$ varies, $S_{xx}$ is positive and the bowl curves upward in every direction. So this "
            "level point is its one minimum:"
        ),
        equation(r"\hat{y} = #", signed_sum([(sheet.coefficient(0), None), (sheet.coefficient(1), formula("x"))])),
    ]
    return Step("The arithmetic", parts)


def single_steps(sheet: Sheet) -> list[Step]:
    """For a model of one coefficient."""
    ((square, cross),) = sheet.working.normal_equations([0])
    sheet.record(xtx=[[square]], xty=[cross])
    extra = sheet.extra_for(sheet.size(sheet.y))
    answer = divided(figure(cross, extra), figure(square, extra), sheet.coef[0], sheet.coefficient(0))
    if sheet.structure.intercept:
        derivative = sheet.equation(r"\frac{∂SSE}{∂b_0} = −2 Σ @(y_i − b_0) = 0")
        solution = sheet.equation(r"b_0 = \frac{Σ @y_i}{N} = #", answer)
        remark = sheet.say(
            "So the best constant is the mean. The second derivative, $2 (N)$, is positive: this is the one minimum."
        )
    else:
        derivative = sheet.equation(r"\frac{∂SSE}{∂b_1} = −2 Σ @x_i (y_i − b_1 x_i) = 0")
        solution = sheet.equation(r"b_1 = \frac{Σ @x_i y_i}{Σ @x_i^2} = #", answer)
        remark = sheet.say(
            "These sums are about zero, not about the means, because the line is pinned at the origin. "
            "The second derivative, $2 Σ @x_i^2$, is positive: this is the one minimum."
        )
    level = say("At the bottom of the bowl, the loss is level. So set its derivative to zero, and solve:")
    return [Step("The normal equation", [level, derivative, solution, remark])]
