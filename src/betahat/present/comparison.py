"""Models side by side."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from betahat.errors import listing
from betahat.formatting import digits_for, number, p_phrase, share
from betahat.inference.wald import FTest
from betahat.present.account import account
from betahat.present.document import Grid, Paragraph, Part

if TYPE_CHECKING:
    from betahat.estimates import Estimates


def comparison_parts(
    fits: Sequence[Estimates], names: Sequence[str], tests: Sequence[FTest | None], comparable: Sequence[bool]
) -> list[Part]:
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
    for glance, is_comparable in zip(glances, comparable, strict=True):
        glance |= {} if is_comparable else {"aic": math.nan, "bic": math.nan}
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
    small_print = ["Standard errors are in parentheses.", *_accounts(fits, names)]
    if not all(comparable):
        small_print.append(
            "AIC and BIC are withheld where the response or the rows differ. R² and sigma do not compare there either."
        )
    return [Grid(["", *names], rows), *(Paragraph(line, "quiet") for line in small_print), *lines]


def _accounts(fits: Sequence[Estimates], names: Sequence[str]) -> list[str]:
    """Each statement once, with the models that it is true of unless that is all."""
    models: dict[str, list[str]] = {}
    for fit, name in zip(fits, names, strict=True):
        for line in dict.fromkeys((*account(fit.model.design, fit.model.counts), *fit.notes)):
            models.setdefault(line, []).append(name)
    return [line if len(own) == len(fits) else f"In {listing(own)}: {line}" for line, own in models.items()]


def _verdict(test: FTest | None) -> str:
    if test is None:
        return "no F test, which needs one model nested in the other, with the same response and rows"
    if math.isnan(test.f):
        return "nested, but the larger model's residuals cannot support a test"
    return f"F({test.df:,}, {number(test.df_resid, 3)}) = {number(test.f)}, {p_phrase(test.p)}"
