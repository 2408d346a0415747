"""Models side by side."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from betahat.formatting import digits_for, number, p_phrase, share
from betahat.inference.wald import FTest
from betahat.present.document import Grid, Paragraph, Part

if TYPE_CHECKING:
    from betahat.estimates import Estimates


def comparison_parts(fits: Sequence[Estimates], names: Sequence[str], tests: Sequence[FTest | None]) -> list[Part]:
    cells = [
        {
            term: f"{number(b, digits_for(b, se))} ({number(se)})" if b == b else "aliased"
            for term, b, se in zip(fit.names, fit.coef.ravel(), fit.se.ravel(), strict=True)
        }
        for fit in fits
    ]
    rows = [["Response", *(fit.model.design.structure.responses[0].label for fit in fits)]]
    rows += [
        [term, *(own.get(term, "") for own in cells)] for term in dict.fromkeys(term for own in cells for term in own)
    ]
    glances = [{key: values[0] for key, values in fit.glance_columns().items()} for fit in fits]
    rows += [
        ["Rows", *(f"{glance['n']:,}" for glance in glances)],
        *(
            [title, *(share(glance[key]) for glance in glances)]
            for title, key in (("R²", "r2"), ("Adjusted R²", "adj_r2"))
        ),
        *(
            [title, *(number(glance[key], 5) for glance in glances)]
            for title, key in (("Sigma", "sigma"), ("AIC", "aic"), ("BIC", "bic"))
        ),
        ["Standard errors", *(glance["cov"] for glance in glances)],
    ]
    lines = [
        Paragraph(f"{after} against {before}: {_verdict(test)}.")
        for before, after, test in zip(names, names[1:], tests, strict=False)
    ]
    return [Grid(["", *names], rows), Paragraph("Standard errors are in parentheses.", "quiet"), *lines]


def _verdict(test: FTest | None) -> str:
    if test is None:
        return "no F test, which needs one model nested in the other, with the same response and rows"
    if math.isnan(test.f):
        return "nested, but the larger model's residuals cannot support a test"
    return f"F({test.df:,}, {number(test.df_resid, 3)}) = {number(test.f)}, {p_phrase(test.p)}"
