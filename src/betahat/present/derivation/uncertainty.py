"""How sure the coefficients are: standard errors and an interval."""

from __future__ import annotations

import math

import numpy as np

from betahat.core.distributions import t_critical
from betahat.formatting import interval, number
from betahat.present.derivation.context import Context, Step
from betahat.present.derivation.figures import base, figure
from betahat.present.document import Paragraph, Part
from betahat.present.notation import equation, mixed, say

_MEATS = {
    "HC0": ("Σ u_i~u_i^T", ""),
    "HC1": (r"\frac{n}{n − k} Σ u_i~u_i^T", ""),
    "HC2": (r"Σ \frac{u_i~u_i^T}{1 − h_i}", " The leverage $h_i$ is the row's pull on its own fitted value."),
    "HC3": (r"Σ \frac{u_i~u_i^T}{(1 − h_i)^2}", " The leverage $h_i$ is the row's pull on its own fitted value."),
    "HAC": (
        r"\frac{n}{n − k} Σ a_{ij} u_i~u_j^T",
        " The sum is over pairs of rows; $a_{ij}$ is 1 for a row with itself, and falls in a straight line to 0 "
        "just past the last lag.",
    ),
    "CR1": (
        r"\frac{G}{G − 1} × \frac{n − 1}{n − k} Σ U_j~U_j^T",
        " $U_j$ is the sum of the scores in cluster $j$, of $G$ clusters. Two-way clustering adds each way's $M$ "
        "and takes away that of their crossing.",
    ),
    "CR2": (
        "Σ U_j~U_j^T",
        " $U_j$ is the sum of the scores in cluster $j$, after its residuals are enlarged to undo the fit's pull "
        "towards them.",
    ),
}


def error_step(context: Context) -> Step:
    """From the SSE to standard errors and an interval."""
    model = context.model
    if not model.has_noise:
        why = (
            "With an SSE of 0, the residuals show no noise. The standard errors are 0, and t and p are withheld."
            if model.df_resid
            else "The coefficients use up every observation, which leaves none to measure the noise. So there are "
            "no standard errors or ranges."
        )
        return Step("Standard errors", [say(why)])
    context.record(sigma=context.sigma, classical_se=[context.classical_se(j) or math.nan for j in context.shown])
    noise = "the noise in a row of weight 1" if context.terms.spec.weights else "the noise"
    parts: list[Part] = [
        say(
            "Other rows would have given other coefficients. To say by how much, first estimate $s$, the size of #. "
            "Of the $n = #$ observations, the coefficients use up $k = #$, and the rest are degrees of freedom:",
            noise,
            f"{model.n:,}",
            f"{model.rank:,}",
        ),
        equation(
            r"s = \sqrt{\frac{SSE}{n − k}} = \sqrt{\frac{#}{#}} = #",
            figure(context.sums.sse),
            f"{model.df_resid:,}",
            figure(context.sigma),
        ),
        *_classical_errors(context),
    ]
    if context.is_robust:
        parts += _robust_errors(context)
    usable = [j for j in context.shown if np.isfinite(context.se[j])]
    if usable:
        parts += _interval(context, next((j for j in usable if not context.is_intercept(j)), usable[0]))
    return Step("Standard errors", parts)


def _classical_errors(context: Context) -> list[Part]:
    sums, s = context.sums, figure(context.sigma)
    spread = "a variance in proportion to 1 over their weight" if context.terms.spec.weights else "the same spread"
    assumption = f"If the errors are independent and have {spread}, that noise passes into the coefficients like this"
    if context.is_line:
        sxx = figure(sums.centred(1, 1))
        values = s, figure(sums.total_weight), base(figure(sums.mean(1))), sxx
        return [
            say("#:", assumption),
            equation(
                r"SE(b_1) = \frac{s}{\sqrt{S_{xx}}} = \frac{#}{\sqrt{#}} = #", s, sxx, figure(context.classical_se(1))
            ),
            context.equation(
                r"SE(b_0) = s \sqrt{\frac{1}{N} + \frac{\bar{x}^2}{S_{xx}}} = # \sqrt{\frac{1}{#} + \frac{#^2}{#}} = #",
                *values,
                figure(context.classical_se(0)),
            ),
        ]
    if context.is_single:
        template = (
            r"SE(b_0) = \frac{s}{\sqrt{N}}" if context.terms.intercept else r"SE(b_1) = \frac{s}{\sqrt{Σ @x_i^2}}"
        )
        shown = s, figure(sums.product(0, 0)), figure(context.classical_se(0))
        return [say("#:", assumption), context.equation(template + r" = \frac{#}{\sqrt{#}} = #", *shown)]
    rows = [
        ["aliased", ""]
        if (inverse := sums.inverse_diagonal[j]) is None
        else [figure(inverse), figure(context.classical_se(j))]
        for j in context.shown
    ]
    without = ", without the aliased columns" * bool(context.model.aliased.any())
    return [
        context.say("#, where $c_j$ is on the diagonal of $(X'X)^{−1}$#:", assumption, without),
        equation(r"SE(b_j) = s \sqrt{c_j}"),
        context.per_coefficient([mixed("$c_j$"), "Standard error"], rows),
    ]


def _robust_errors(context: Context) -> list[Part]:
    covariance, se = context.model.covariance, context.se
    meat, remark = _MEATS[covariance.kind]
    copies = " A row with a count enters once for each copy." * (context.terms.spec.frequency is not None)
    weight = "its weight and " * (context.terms.spec.weights is not None)
    rows = [
        ["aliased", ""]
        if context.model.aliased[j]
        else [figure(context.classical_se(j)), figure(se[j]) if se[j] == se[j] else "withheld"]
        for j in context.shown
    ]
    design = " The matrix $X$ has a row for each observation and a column for each coefficient." * (
        context.is_line or context.is_single
    )
    return [
        say(
            "This fit does not rest on that assumption. Its standard errors are #: the square roots of the "
            "diagonal of a sandwich, "
            f"$V$, whose filling $M$ comes from the residuals themselves.{design}",
            covariance.label,
        ),
        context.equation("V = (X'X)^{−1} M (X'X)^{−1}"),
        equation(f"M = {meat}"),
        say(f"A row's score $u_i$ is its row of $X$ times {weight}its residual.{remark}{copies}"),
        context.per_coefficient(["Classical", covariance.kind], rows),
        *(Paragraph(note, "quiet") for note in covariance.notes),
    ]


def _interval(context: Context, column: int) -> list[Part]:
    term = context.model.estimates()
    df, t = float(term["df"][column]), float(t_critical(0.95, term["df"][column]))
    if not math.isfinite(t):
        return []
    normal = " That is exact for normal errors, and close with many rows." * (not context.is_robust)
    return [
        say(
            "A 95% interval reaches $t$ standard errors to each side, where $t$ comes from Student's "
            f"distribution with # degrees of freedom.{normal} For #, it runs from #:",
            figure(df) if df == int(df) else number(df, 3),
            context.names[column],
            interval(term["low"][column], term["high"][column]),
        ),
        equation(
            "# ± t × SE(#) = # ± # × #",
            context.b(column),
            context.b(column),
            context.coefficient(column),
            figure(t),
            figure(term["se"][column]),
        ),
    ]
