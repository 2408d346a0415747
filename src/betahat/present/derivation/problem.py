"""The first steps: what is being fitted, and the loss that is to be made least."""

from __future__ import annotations

from betahat.errors import listing
from betahat.formula.syntax import unwrapped
from betahat.formula.terms import variable_label
from betahat.present.account import baseline_lines, column_notes, rows_line, units_and_weights
from betahat.present.derivation.context import Context, Step
from betahat.present.derivation.figures import figure
from betahat.present.document import Grid, Part
from betahat.present.notation import equation, formula, mixed, say

_MOST_FACTORS = 3


def model_step(context: Context) -> Step:
    """The symbols, and what the formula did to the columns."""
    if context.is_line:
        words = (
            "Write $y$ for the response, #, and $x$ for the predictor, #. We look for the line, with intercept "
            "$b_0$ and slope $b_1$, that predicts $y$ best:"
        )
        parts: list[Part] = [say(words, context.response, context.names[1]), equation(r"\hat{y} = b_0 + b_1 x")]
    elif context.is_single and context.terms.intercept:
        words = (
            "Write $y$ for the response, #. With no predictor, we look for the one number that predicts every row best:"
        )
        parts = [say(words, context.response), equation(r"\hat{y} = b_0")]
    elif context.is_single:
        words = (
            "Write $y$ for the response, #, and $x$ for the predictor, #. With no intercept, we look for the best "
            "line through the origin:"
        )
        parts = [say(words, context.response, context.names[0]), equation(r"\hat{y} = b_1 x")]
    else:
        parts = _several_columns(context)
    notes = [rows_line(context.model.counts), *column_notes(context.model.design), *_column_notes(context)]
    notes += [*units_and_weights(context.terms), *_weight_notes(context)]
    if context.second_look is None:
        notes.append("A saved model holds its sums but no rows, so the tables of rows are left out.")
    notes.append("Numbers are rounded as they are printed, so a pencil's last digit may differ.")
    return Step("The model", [*parts, say(" ".join("#" * len(notes)), *notes)])


def _several_columns(context: Context) -> list[Part]:
    terms = [
        context.b(j) if context.is_intercept(j) else formula("# #", context.b(j), context.x(j)) for j in context.shown
    ]
    terms = context.abridged(terms, formula("⋯"))
    legend = [[mixed("$#$", context.x(j)), context.names[j]] for j in context.shown]
    legend = context.abridged(legend, [mixed("$⋮$"), f"({context.k - len(context.shown):,} more)"])
    return [
        say("We look for the coefficients $b$ that predict $y$ best, as a weighted sum of the columns:"),
        equation(r"\hat{y} = " + " + ".join("#" * len(terms)), *terms),
        Grid(["Symbol", "Stands for"], [[mixed("$y$"), context.response], *legend[context.terms.intercept :]], 2),
    ]


def _column_notes(context: Context) -> list[str]:
    terms, notes = context.terms, []
    for factor in terms.factors[:_MOST_FACTORS]:
        levels = context.model.design.levels[factor.text]
        note = f"{variable_label(factor)} is a category: a level's column is 1 in its rows and 0 elsewhere"
        if factor in terms.contrasted:
            note += f", and the baseline, {levels.baseline}, is what the others are measured from"
        notes.append(f"{note}.")
    if len(terms.factors) > _MOST_FACTORS:
        notes += ["The same goes for the others.", *baseline_lines(context.model.design, _MOST_FACTORS + 4)]
    if any(len(term) > 1 for term in terms):
        notes.append("A name with a colon is the product of the columns on its two sides.")
    if computed := [node.text for node in terms.numeric if unwrapped(node).kind != "name"]:
        notes.append(
            f"We work out {listing(computed, 4)} first, and go on as with any other column: the model need only be "
            "linear in its coefficients."
        )
    notes += filter(None, dict.fromkeys(node.function.explanation for node in terms.learned))
    if unwrapped(terms.responses[0]).kind != "name":
        notes.append(f"Every error below is on the scale of {terms.responses[0].label}.")
    if terms.offsets:
        notes.append("An offset has its coefficient fixed at 1, which is why it is taken from the response first.")
    return notes


def _weight_notes(context: Context) -> list[str]:
    spec = context.terms.spec
    if spec.weights is None:
        counts = mixed("Row $i$ stands for $w_i$ identical observations, so every sum counts it $w_i$ times.")
        return [] if spec.frequency is None else [counts]
    weight = "its inverse variance" + " times its count" * (spec.frequency is not None)
    return [
        mixed("Row $i$ has the weight $w_i$, #, so more precise rows count for more in every sum and mean.", weight)
    ]


def loss_step(context: Context) -> Step:
    """The sum of squared errors, and its value for two baselines."""
    sums = context.sums
    context.record(sse_zero=sums.sse_of_zero, sse_mean=sums.sse_of_mean, mean_y=sums.mean(context.y))
    return Step(
        "The loss: what best means",
        [
            say("A row's residual is what its prediction misses by. The loss is the sum of squared errors:"),
            equation(r"e_i = y_i − \hat{y}_i"),
            context.equation(r"SSE = Σ @e_i^2"),
            say(
                "Why squares? Misses above and below cannot cancel, one large miss costs more than several small "
                "ones, and the loss is a smooth bowl whose lowest point calculus can find. Two lazy models set the "
                r"scores to beat: always predict 0, or always predict the mean, $\bar{y} = #$.",
                context.in_y(sums.mean(context.y)),
            ),
            context.equation("SSE_{zero} = Σ @(y_i − 0)^2 = #", figure(sums.sse_of_zero)),
            context.equation(r"SSE_{mean} = Σ @(y_i − \bar{y})^2 = #", figure(sums.sse_of_mean)),
        ],
    )
