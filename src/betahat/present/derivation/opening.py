"""The first steps: what is being fitted, and the loss that is to be made least."""

from __future__ import annotations

from betahat.columns import level_text
from betahat.errors import listing
from betahat.formula.structure import variable_label
from betahat.formula.syntax import unwrapped
from betahat.present.account import baseline_lines, column_notes, rows_line, units_and_weights
from betahat.present.derivation.figures import figure
from betahat.present.derivation.sheet import Sheet, Step
from betahat.present.document import Grid, Part
from betahat.present.notation import equation, formula, mixed, say

_MOST_FACTORS = 3


def model_step(sheet: Sheet) -> Step:
    """The symbols, and what the formula did to the columns."""
    if sheet.is_line:
        words = (
            "Write $y$ for the response, #, and $x$ for the predictor, #. We look for the line, with intercept "
            "$b_0$ and slope $b_1$, that predicts $y$ best:"
        )
        parts: list[Part] = [say(words, sheet.response, sheet.names[1]), equation(r"\hat{y} = b_0 + b_1 x")]
    elif sheet.is_single and sheet.structure.intercept:
        words = (
            "Write $y$ for the response, #. With no predictor, we look for the one number that predicts every row best:"
        )
        parts = [say(words, sheet.response), equation(r"\hat{y} = b_0")]
    elif sheet.is_single:
        words = (
            "Write $y$ for the response, #, and $x$ for the predictor, #. With no intercept, we look for the best "
            "line through the origin:"
        )
        parts = [say(words, sheet.response, sheet.names[0]), equation(r"\hat{y} = b_1 x")]
    else:
        parts = _several_columns(sheet)
    notes = [rows_line(sheet.model.counts), *column_notes(sheet.model.design), *_column_notes(sheet)]
    notes += [*units_and_weights(sheet.structure), *_weight_notes(sheet)]
    if sheet.reworked is None:
        notes.append("A saved model holds its sums but no rows, so the tables of rows are left out.")
    notes.append("Numbers are rounded as they are printed, so a pencil's last digit may differ.")
    return Step("The model", [*parts, say(" ".join("#" * len(notes)), *notes)])


def _several_columns(sheet: Sheet) -> list[Part]:
    terms = [sheet.b(j) if sheet.is_intercept(j) else formula("# #", sheet.b(j), sheet.x(j)) for j in sheet.shown]
    terms = sheet.abridged(terms, formula("⋯"))
    legend = [[mixed("$#$", sheet.x(j)), sheet.names[j]] for j in sheet.shown]
    legend = sheet.abridged(legend, [mixed("$⋮$"), f"({sheet.k - len(sheet.shown):,} more)"])
    return [
        say("We look for the coefficients $b$ that predict $y$ best, as a weighted sum of the columns:"),
        equation(r"\hat{y} = " + " + ".join("#" * len(terms)), *terms),
        Grid(["Symbol", "Stands for"], [[mixed("$y$"), sheet.response], *legend[sheet.structure.intercept :]], 2),
    ]


def _column_notes(sheet: Sheet) -> list[str]:
    structure, notes = sheet.structure, []
    for factor in structure.factors[:_MOST_FACTORS]:
        levels = sheet.model.design.levels[factor.text]
        note = f"{variable_label(factor)} is a category: a level's column is 1 in its rows and 0 elsewhere"
        if any(
            factor in term and factor not in full
            for term, full in zip(structure.terms, structure.full_coding, strict=True)
        ):
            note += (
                f", and the baseline, {level_text(levels.values[levels.used()[0]])}, is what the others are "
                "measured from"
            )
        notes.append(f"{note}.")
    if len(structure.factors) > _MOST_FACTORS:
        notes += ["The same goes for the others.", *baseline_lines(sheet.model.design, _MOST_FACTORS + 4)]
    if any(len(term) > 1 for term in structure.terms):
        notes.append("A name with a colon is the product of the columns on its two sides.")
    if computed := [node.text for node in structure.numeric if unwrapped(node).kind != "name"]:
        notes.append(
            f"We work out {listing(computed, 4)} first, and go on as with any other column: the model need only be "
            "linear in its coefficients."
        )
    if any(node.calls("poly") for node in structure.learned):
        notes.append("The columns of poly() are combinations of powers, chosen to be uncorrelated.")
    if unwrapped(structure.responses[0]).kind != "name":
        notes.append(f"Every error below is on the scale of {structure.responses[0].label}.")
    if structure.offsets:
        notes.append("An offset has its coefficient fixed at 1, which is why it is taken from the response first.")
    return notes


def _weight_notes(sheet: Sheet) -> list[str]:
    spec = sheet.structure.spec
    if spec.weights is None:
        counts = mixed("Row $i$ stands for $w_i$ identical observations, so every sum counts it $w_i$ times.")
        return [] if spec.frequency is None else [counts]
    weight = "its inverse variance" + " times its count" * (spec.frequency is not None)
    return [
        mixed("Row $i$ has the weight $w_i$, #, so more precise rows count for more in every sum and mean.", weight)
    ]


def loss_step(sheet: Sheet) -> Step:
    """The sum of squared errors, and its value for two baselines."""
    working = sheet.working
    sheet.record(sse_zero=working.sse_of_zero, sse_mean=working.sse_of_mean, mean_y=working.mean(sheet.y))
    return Step(
        "The loss: what best means",
        [
            say("A row's residual is what its prediction misses by. The loss is the sum of squared errors:"),
            equation(r"e_i = y_i − \hat{y}_i"),
            sheet.equation(r"SSE = Σ @e_i^2"),
            say(
                "Why squares? Misses above and below cannot cancel, one large miss costs more than several small "
                "ones, and the loss is a smooth bowl whose lowest point calculus can find. Two lazy models set the "
                r"scores to beat: always predict 0, or always predict the mean, $\bar{y} = #$.",
                sheet.in_y(working.mean(sheet.y)),
            ),
            sheet.equation("SSE_{zero} = Σ @(y_i − 0)^2 = #", figure(working.sse_of_zero)),
            sheet.equation(r"SSE_{mean} = Σ @(y_i − \bar{y})^2 = #", figure(working.sse_of_mean)),
        ],
    )
