"""Solving with matrices, for any number of columns."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

from betahat.errors import listing
from betahat.formatting import counted
from betahat.present.derivation.context import Context, Step
from betahat.present.derivation.exact_sums import eliminated
from betahat.present.derivation.figures import column_figures, decades, divided, figure, result, signed_sum
from betahat.present.document import Part
from betahat.present.mathematics import Digits, Expression, Matrix
from betahat.present.notation import equation, formula, mixed, say

_MOST_DEPENDENCIES = 4


def matrix_steps(context: Context) -> list[Step]:
    """From the design matrix to the coefficients, and whether they are the only ones."""
    extra = (
        0.0 if context.is_abridged else _cancelled_digits(context)
    )  # a part of the equations cannot be solved anyway
    return [_design(context), _normal_equations(context, extra), _solution(context, extra), _uniqueness(context)]


def _cancelled_digits(context: Context) -> float:
    """How many digits solving the equations as printed would lose."""
    sums = context.sums
    inflation = [decades(inverse * sums.product(j, j)) for j in context.shown if (inverse := sums.inverse_diagonal[j])]
    worst = max(inflation, default=0.0)
    return max(worst, worst / 2 + context.offset_digits(context.y)) - 1


def _column(entries: Sequence[Expression]) -> Matrix:
    return Matrix(tuple((entry,) for entry in entries))


def _design(context: Context) -> Step:
    ones = (
        "Its first column is all ones, for $b_0$ to multiply."
        if context.terms.intercept
        else "There is no intercept, so no column of ones is added."
    )
    parts: list[Part] = [
        say(
            f"Stack the rows into the design matrix $X$, of # and #. {ones}",
            counted(context.model.counts.used, "row"),
            counted(context.k, "column"),
        )
    ]
    if context.second_look is not None:
        listed = context.second_look.listed
        columns = [context.column_values(j, values) for j, values in zip(context.shown, listed.design.T, strict=True)]
        rows = [context.abridged([*map(Digits, row)], formula("⋯")) for row in zip(*columns, strict=True)]
        extra = context.extra_for(context.size(context.y))
        response: list[Expression] = [*map(Digits, column_figures(list(listed.response), extra))]
        if listed.gap is not None:
            rows.insert(listed.gap, context.abridged([formula("⋮")] * len(columns), formula("⋱")))
            response.insert(listed.gap, formula("⋮"))
        parts.append(equation("X = # ; y = #", Matrix(tuple(map(tuple, rows))), _column(response)))
    weights = " With the weights on the diagonal of $W$, the" if context.weighted else " The"
    parts += [
        say(f"All the predictions together are $X~b$.{weights} loss is:"),
        context.equation("SSE = (y − X~b)'(y − X~b) = y'y − 2 b^T~X'y + b^T~X'X~b"),
    ]
    return Step("The same in matrix form", parts)


def _system(context: Context, equations: Sequence[Sequence[Fraction]], columns: Sequence[int], extra: float) -> Part:
    def vector(entries: Sequence[Expression]) -> Matrix:
        return _column(context.abridged(entries, formula("⋮")))

    cells = [[Digits(figure(value, extra)) for value in row] for row in equations]
    rows = [tuple(context.abridged(row[:-1], formula("⋯"))) for row in cells]
    rows = context.abridged(rows, tuple(context.abridged([formula("⋮")] * len(columns), formula("⋱"))))
    unknowns = vector([context.b(j) for j in columns])
    return equation("# # = #", Matrix(tuple(rows)), unknowns, vector([row[-1] for row in cells]))


def _normal_equations(context: Context, extra: float) -> Step:
    equations = context.sums.normal_equations(context.shown)
    context.record(xtx=[row[:-1] for row in equations], xty=[row[-1] for row in equations])
    return Step(
        "The normal equations",
        [
            say(
                "At the bottom of the bowl, the loss is level in every direction. So set its gradient, the list "
                "of its partial derivatives, to zero:"
            ),
            context.equation("∇SSE = −2 X'y + 2 X'X~b = 0"),
            context.equation("X'X~b = X'y"),
            context.say(
                "These are the normal equations, one for each coefficient. An entry of $X'X$ is a sum over the rows of "
                "two columns' product, $Σ @x_{ij} x_{ik}$, and an entry of $X'y$ is $Σ @x_{ij} y_i$. With this "
                "data's sums:"
            ),
            _system(context, equations, context.shown, extra),
        ],
    )


def _solution(context: Context, extra: float) -> Step:
    parts: list[Part] = [
        context.say(
            "Textbooks write $b = (X'X)^{−1} X'y$, but the equations are best solved without inverting anything: that "
            "is less work and loses fewer digits. betahat shifts the columns towards zero and factors $X'X$ into "
            "triangles, with about 32 digits where 16 would not do."
        )
    ]
    kept = [j for j in context.shown if not context.model.aliased[j]]
    if context.is_abridged or not kept:
        table = context.per_coefficient(["Coefficient"], [[context.coefficient(j)] for j in context.shown])
        return Step("Solving them", [*parts, say("The solution is:"), table])
    triangle = eliminated(context.sums.normal_equations(kept))
    if dropped := [mixed("$#$", context.b(j)) for j in context.shown if j not in kept]:
        names = mixed(", ".join("#" * len(dropped)), *dropped)
        parts.append(say("The equations do not settle #, as the next step explains, so we solve for the rest.", names))
    if len(kept) > 1:
        parts += [
            say(
                "By hand, the same idea is elimination. Take multiples of each equation from those below it, "
                "until only a triangle is left:"
            ),
            _system(context, triangle, kept, extra),
            say("The last equation has one unknown. Solve it, and work upward:"),
        ]
    for place in reversed(range(len(kept))):
        row, j = triangle[place], kept[place]
        known = [
            (figure(-row[later], extra), formula("#", context.b(kept[later])))
            for later in range(place + 1, len(kept))
            if row[later]
        ]
        top = signed_sum([(figure(row[-1], extra), None), *known])
        answer = result(context.coef[j], context.coefficient(j))
        if len(known) > 1:  # a long numerator cannot be broken across lines
            parts.append(
                equation("# # = # ⇒ # = #", figure(row[place], extra), context.b(j), top, context.b(j), answer)
            )
        elif not known:
            sides = figure(row[-1], extra), figure(row[place], extra)
            parts.append(equation("# = #", context.b(j), divided(*sides, context.coef[j], context.coefficient(j))))
        else:
            parts.append(equation(r"# = \frac{#}{#} = #", context.b(j), top, figure(row[place], extra), answer))
    return Step("Solving them", parts)


def _uniqueness(context: Context) -> Step:
    parts: list[Part] = [
        context.say(
            "The second derivatives of the loss form its Hessian, $2 X'X$. It says how the bowl curves: "
            "a step $d$ away from the solution changes the loss to"
        ),
        context.equation("SSE(b + d) = SSE(b) + (X~d)'(X~d)"),
    ]
    start = (
        "The last term is a sum of squares, so no step lowers the loss. It is zero only if $X~d = 0$, that is, if "
        "some column is a combination of the others."
    )
    dependencies = context.model.dependencies()
    if not dependencies:
        parts.append(say(f"{start} Here none is: the Hessian is positive definite, and this minimum is the only one."))
        return Step("Is that the minimum?", parts)
    found = [
        f"{name} is {f'a combination of {listing(others, 4)}' if others else 'zero in every row'}"
        for name, others in list(dependencies.items())[:_MOST_DEPENDENCIES]
    ]
    more = len(dependencies) - len(found)
    parts += [
        say(f"{start} Here that happens: #.", "; ".join(found + [f"and so on for {more:,} more"] * bool(more))),
        say(
            "So the Hessian is singular, and the bowl is a trough with a level floor: many sets of coefficients share "
            "the least SSE, and all give the same fitted values. betahat picks the one that leaves out the later "
            "column of each such dependency, and calls that column aliased."
        ),
    ]
    return Step("Is that the minimum?", parts)
