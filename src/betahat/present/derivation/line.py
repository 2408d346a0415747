"""Solving with scalars: a line, a line through the origin, or a mean."""

from __future__ import annotations

from fractions import Fraction

from betahat.present.derivation.context import Context, Step
from betahat.present.derivation.figures import column_figures, decades, divided, figure, operand, result, signed_sum
from betahat.present.document import Part
from betahat.present.notation import equation, formula, mixed, say

_MOST_CANCELLED = 8


def line_steps(context: Context) -> list[Step]:
    """From the derivatives to the slope and the intercept."""
    return [_normal_equations(context), _arithmetic(context)]


def _normal_equations(context: Context) -> Step:
    equations = context.sums.normal_equations([0, 1])
    context.record(xtx=[row[:2] for row in equations], xty=[row[2] for row in equations])
    # Solving these as printed cancels the digits that x shares, and then those that x or y shares.
    extra = context.offset_digits(1) + max(context.offset_digits(1), context.offset_digits(context.y)) - 1
    filled = [
        equation(
            "# = #",
            signed_sum([(figure(row[j], extra), context.b(j)) for j in (0, 1)]),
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
            context.equation(r"\frac{∂SSE}{∂b_0} = −2 Σ @(y_i − b_0 − b_1 x_i) = 0"),
            context.equation(r"\frac{∂SSE}{∂b_1} = −2 Σ @x_i (y_i − b_0 − b_1 x_i) = 0"),
            say("Divide by $−2$ and gather the terms. That gives the normal equations:"),
            context.equation("(N) b_0 + (Σ @x_i) b_1 = Σ @y_i"),
            context.equation("(Σ @x_i) b_0 + (Σ @x_i^2) b_1 = Σ @x_i y_i"),
            say("With this data's sums filled in:"),
            *filled,
            context.say(
                "Divide the first by $(N)$ to get $b_0$. Put that into the second, and $b_1$ is the only unknown left:"
            ),
            equation(r"b_0 = \bar{y} − b_1 \bar{x}"),
            context.equation(
                r"b_1 = \frac{Σ @(x_i − \bar{x})(y_i − \bar{y})}{Σ @(x_i − \bar{x})^2} = \frac{S_{xy}}{S_{xx}}"
                r" = \frac{Cov(x, y)}{Var(x)}"
            ),
            say("The covariance and the variance divide these two sums by the same count, which cancels."),
        ],
    )


def _arithmetic(context: Context) -> Step:
    sums, y = context.sums, context.y
    mean_x, mean_y, total = sums.mean(1), sums.mean(y), sums.total_weight
    sxy, sxx = sums.centred(1, y), sums.centred(1, 1)
    slope = sxy / sxx
    intercept = mean_y - slope * mean_x
    context.record(mean_x=mean_x, sxy=sxy, sxx=sxx, slope=slope, intercept=intercept)

    slope_extra, y_extra = context.extra_for(slope * context.size(1)), context.extra_for(context.size(y))
    cancelled = decades(slope * mean_x) - decades(intercept) - 1 if intercept and context.coef[0] else 0
    cancelled *= cancelled < _MOST_CANCELLED  # beyond that, the intercept is only a rounded zero
    x_extra = max(slope_extra, context.offset_digits(1) - 1, cancelled)
    shown_x, shown_y = figure(mean_x, x_extra), figure(mean_y, max(y_extra, cancelled))
    totals = figure(total * mean_x, x_extra), figure(total * mean_y, y_extra)
    products = figure(sxy, slope_extra), figure(sxx, slope_extra)
    parts: list[Part] = [
        say("First the two means:"),
        context.equation(r"\bar{x} = \frac{Σ @x_i}{N} = \frac{#}{#} = #", totals[0], figure(total, x_extra), shown_x),
        context.equation(r"\bar{y} = \frac{Σ @y_i}{N} = \frac{#}{#} = #", totals[1], figure(total, y_extra), shown_y),
    ]
    if context.second_look is not None:
        listed = context.second_look.listed
        weights = [Fraction(weight) for weight in listed.weights]
        dx = [Fraction(value) - mean_x for value in listed.design[:, 1]]
        dy = [Fraction(value) - mean_y for value in listed.response]
        both = [w * a * b for w, a, b in zip(weights, dx, dy, strict=True)]
        squares = [w * a * a for w, a in zip(weights, dx, strict=True)]
        plain_totals = ["", "", "", ""] if context.weighted else [*totals, "0", "0"]
        table = [
            (mixed("$x_i$"), context.column_values(1, listed.design[:, 1]), plain_totals[0]),
            (mixed("$y_i$"), column_figures(list(listed.response), y_extra), plain_totals[1]),
            (mixed(r"$x_i − \bar{x}$"), column_figures(dx), plain_totals[2]),
            (mixed(r"$y_i − \bar{y}$"), column_figures(dy), plain_totals[3]),
            (context.text(r"$@(x_i − \bar{x})(y_i − \bar{y})$"), column_figures(both), products[0]),
            (context.text(r"$@(x_i − \bar{x})^2$"), column_figures(squares), products[1]),
        ]
        parts += [say("Then each row's deviations from the means, and their products:"), *context.per_row(table)]
    shown_slope = figure(context.coef[1], max(slope_extra, cancelled))
    parts += [
        say("The two sums of products give the slope, and the slope gives the intercept:"),
        equation(r"b_1 = \frac{S_{xy}}{S_{xx}} = #", divided(*products, context.coef[1], context.coefficient(1))),
        equation(
            r"b_0 = \bar{y} − b_1 \bar{x} = # − # × # = #",
            shown_y,
            operand(shown_slope),
            operand(shown_x),
            result(context.coef[0], context.coefficient(0)),
        ),
        say(
            "Because $x$ varies, $S_{xx}$ is positive and the bowl curves upward in every direction. So this "
            "level point is its one minimum:"
        ),
        equation(r"\hat{y} = #", signed_sum([(context.coefficient(0), None), (context.coefficient(1), formula("x"))])),
    ]
    return Step("The arithmetic", parts)


def single_steps(context: Context) -> list[Step]:
    """For a model of one coefficient."""
    ((square, cross),) = context.sums.normal_equations([0])
    context.record(xtx=[[square]], xty=[cross])
    extra = context.extra_for(context.size(context.y))
    answer = divided(figure(cross, extra), figure(square, extra), context.coef[0], context.coefficient(0))
    if context.terms.intercept:
        derivative = context.equation(r"\frac{∂SSE}{∂b_0} = −2 Σ @(y_i − b_0) = 0")
        solution = context.equation(r"b_0 = \frac{Σ @y_i}{N} = #", answer)
        remark = context.say(
            "So the best constant is the mean. The second derivative, $2 (N)$, is positive: this is the one minimum."
        )
    else:
        derivative = context.equation(r"\frac{∂SSE}{∂b_1} = −2 Σ @x_i (y_i − b_1 x_i) = 0")
        solution = context.equation(r"b_1 = \frac{Σ @x_i y_i}{Σ @x_i^2} = #", answer)
        remark = context.say(
            "These sums are about zero, not about the means, because the line is pinned at the origin. "
            "The second derivative, $2 Σ @x_i^2$, is positive: this is the one minimum."
        )
    level = say("At the bottom of the bowl, the loss is level. So set its derivative to zero, and solve:")
    return [Step("The normal equation", [level, derivative, solution, remark])]
