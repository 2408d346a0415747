"""A fit in words and a table, from what it already holds."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from betahat.core.solving import PROMISE
from betahat.errors import listing
from betahat.fitting.model import Model
from betahat.formatting import counted, digits_for, interval, number, p_phrase, p_value, percent, share
from betahat.inference.quality import column_means_and_deviations
from betahat.present.account import column_notes, conventions, rows_line
from betahat.present.document import Grid, Paragraph, Part

if TYPE_CHECKING:
    from betahat.estimates import Estimates

_MOST_IN_EQUATION, _MOST_IN_TABLE, _MOST_NOTES = 12, 100, 8


def summary_parts(fit: Estimates, level: float = 0.95) -> list[Part]:
    if fit.model.design.layout.responses > 1:
        return _many_responses(fit)
    return [
        Paragraph(equation(fit.model), "strong"),
        *coefficient_parts(fit, level),
        *(Paragraph(line) for line in (*quality_lines(fit), rows_line(fit.model.counts), *notes(fit))),
    ]


def equation(model: Model) -> str:
    """With enough digits that using it as printed loses little beside the model's own error."""
    design, sigma = model.design, float(np.nan_to_num(model.scaled_sigma[0]) * model.response_units[0])
    means, deviations = column_means_and_deviations(model)
    shown = np.flatnonzero(~model.aliased)
    terms = []
    for j in shown[:_MOST_IN_EQUATION]:
        value = float(model.coef[j, 0])
        size = number(abs(value), digits_for(value * math.hypot(means[j], deviations[j]), sigma / 3))
        terms.append(
            f"{'-' if value < 0 else '+'} {size}{'' if design.coefficients[j].term < 0 else f' × {design.names[j]}'}"
        )
    terms += [f"+ ... ({counted(len(shown) - len(terms), 'more term')})"] if len(shown) > len(terms) else []
    terms += [f"+ {offset.parts[0].text}" for offset in design.structure.offsets]
    right = " ".join(terms) or "+ 0"
    return f"{design.structure.responses[0].label} = {right[2:] if right[0] == '+' else '-' + right[2:]}"


def coefficient_parts(fit: Estimates, level: float = 0.95) -> list[Part]:
    table, covariance = fit.tidy_columns(level), fit.covariances[0]
    own_df = covariance.kind == "CR2"
    rows = [
        [
            table["term"][j],
            "aliased"
            if fit.model.aliased[j]
            else number(table["estimate"][j], digits_for(table["estimate"][j], table["se"][j])),
            number(table["se"][j]),
            interval(table["low"][j], table["high"][j]),
            *([number(table["df"][j], 3)] if own_df else []),
            p_value(table["p"][j]),
        ]
        for j in range(min(len(fit.names), _MOST_IN_TABLE))
    ]
    header = ["Term", "Estimate", "Std. error", f"{percent(level, 6)} interval", *(["df"] if own_df else []), "p"]
    more = f"The table leaves out {counted(len(fit.names) - len(rows), 'term')}; tidy() and --json have all. " * (
        len(fit.names) > len(rows)
    )
    df = (
        "Satterthwaite's degrees of freedom"
        if own_df
        else f"{counted(round(covariance.common_df), 'degree')} of freedom"
    )
    lines = f"{more}Standard errors: {covariance.label}, with {df}.", *conventions(fit.model.design)
    return [Grid(header, rows), *(Paragraph(line, "quiet") for line in lines)]


def quality_lines(fit: Estimates) -> list[str]:
    model = fit.model
    r2, adj_r2, sigma, sse = (float(np.ravel(value)[0]) for value in (fit.r2, fit.adj_r2, fit.sigma, fit.sse))
    response = model.design.structure.responses[0].label
    less_offset = " less its offset" if model.design.structure.offsets else ""
    if math.isnan(r2):
        lines = [f"R² is undefined, because {response}{less_offset} does not vary."]
    else:
        name, about = ("R²", "") if model.solution.centred else ("Uncentred R²", " about zero")
        adjusted = "" if math.isnan(adj_r2) else f" (adjusted {share(adj_r2)})"
        explained = "over 99.9%" if 0.999 < r2 < 1 else percent(r2)
        lines = [
            f"{name} {share(r2)}{adjusted}: the model explains {explained} of the variation in "
            f"{response}{less_offset}{about}."
        ]
    if model.df_resid:
        weighted = model.design.structure.spec.weights is not None
        lines.append(
            f"Typical error (sigma) {number(sigma)}{' at weight 1' * weighted}; "
            f"{'weighted ' * weighted}sum of squared errors (SSE) {number(sse, 5)}."
        )
    test = fit.model_tests[0]
    if not math.isnan(test.f):
        lines.append(
            f"All predictors together: F({test.df:,}, {number(test.df_resid, 3)}) = {number(test.f)}, "
            f"{p_phrase(test.p)}."
        )
    return lines


def notes(fit: Estimates) -> list[str]:
    """All that is unusual about a fit."""
    model, found = fit.model, column_notes(fit.model.design)
    dependencies = model.dependencies()
    for name, others in list(dependencies.items())[:_MOST_NOTES]:
        reason = (
            "zero in every row used"
            if not others
            else "constant"
            if others == ["Intercept"]
            else f"a combination of {listing(others)}"
        )
        found.append(f"{name} is aliased: it is {reason}, so it has no coefficient of its own.")
    if len(dependencies) > _MOST_NOTES:
        found.append(f"{len(dependencies) - _MOST_NOTES:,} more columns are aliased.")
    if not model.df_resid:
        found.append(
            "There are only as many rows as coefficients, so standard errors, intervals and tests are withheld."
        )
    elif not model.has_noise:
        which = " for some responses" if model.solution.sse.any() else ""
        found.append(f"The fit is exact{which}: the residuals are only rounding, so t and p are withheld.")
    if model.error > PROMISE:
        digits = max(0, math.floor(-math.log10(model.error)))
        found.append(
            f"The design is so near singular that only about {counted(digits, 'digit')} of the results can be "
            "promised. "
            "Centre the predictors, use poly() for powers, or drop one of the near copies."
        )
    return found + list(dict.fromkeys(note for covariance in fit.covariances for note in covariance.notes))


def _many_responses(fit: Estimates) -> list[Part]:
    responses = fit.model.design.structure.spec.responses
    rows = [
        [name, share(r2), number(sigma)] for name, r2, sigma in zip(responses[:20], fit.r2, fit.sigma, strict=False)
    ]
    more = f"The table leaves out {counted(len(responses) - len(rows), 'response')}. " * (len(responses) > len(rows))
    return [
        Paragraph(
            f"{counted(len(responses), 'response')}, each with {counted(len(fit.names), 'coefficient')}", "strong"
        ),
        Grid(["Response", "R²", "Sigma"], rows),
        Paragraph(f"{more}tidy() has every coefficient. Standard errors: {fit.covariances[0].label}.", "quiet"),
        *(Paragraph(line, "quiet") for line in conventions(fit.model.design)),
        *(Paragraph(line) for line in (rows_line(fit.model.counts), *notes(fit))),
    ]
