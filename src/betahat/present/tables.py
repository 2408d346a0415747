"""Result tables in words: tests, ANOVA and the like, groups, the effects of an experiment, and models compared."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

from betahat.columns import level_text
from betahat.core.distributions import FTest
from betahat.errors import listing
from betahat.fitting.model import Model
from betahat.formatting import BLANK, interval, number, p_value, percent, share
from betahat.inference.hypotheses import Test
from betahat.present.account import account
from betahat.present.document import Grid, Heading, Paragraph, Part
from betahat.present.page import Page, Shown
from betahat.present.summary import estimate_cells, f_phrase, notes
from betahat.sources.result_tables import records

RowDicts = Sequence[Mapping[str, Any]]


def _cell(key: str, value: Any) -> str:
    if not isinstance(value, float):
        return level_text(value)
    return p_value(value) if key == "p" else number(value)


def titled_table(title: str, rows: RowDicts) -> list[Part]:
    if not rows:
        return [Heading(title), Paragraph("The model has no predictors.")]
    return [Heading(title), Grid(list(rows[0]), [[_cell(*entry) for entry in row.items()] for row in rows])]


class ShownTest(Shown, Test):
    def page(self) -> Page:
        return Page([*test_parts([self])[1:], Paragraph(f"Standard errors: {self.cov}.", "quiet")])


def test_parts(tests: Sequence[Test]) -> list[Part]:
    parts: list[Part] = [Heading(f"Tests, with {tests[0].cov} errors")]
    for test in tests:
        found = "the residuals cannot support this test" if math.isnan(test.f) else f_phrase(test)
        if not math.isnan(test.se + test.f):
            found += f"; the difference is {number(test.estimate)}, {percent(test.level, 6)} interval "
            found += interval(test.low, test.high)
        parts.append(Paragraph(f"{test.hypothesis}: {found}."))
    return parts


def press_parts(press: float, n: int) -> list[Part]:
    typical = number(math.sqrt(press / n))
    found = f"PRESS {number(press, 5)}: predicting each row from the others typically misses by {typical}."
    infinite = "Infinite: a row has leverage 1, so the others cannot predict it."
    return [Heading("Leave-one-out error"), Paragraph(found if press < math.inf else infinite)]


def group_parts(rows: RowDicts, total: int, account: Sequence[str]) -> list[Part]:
    keys = list(rows[0])[: list(rows[0]).index("term") + 1]
    labels, measures = (*keys, "status"), ("p", "n", "r2")
    cells = [
        [*(level_text(row[key]) for key in labels), *estimate_cells(row), *(_cell(key, row[key]) for key in measures)]
        for row in rows
    ]
    more = f"These are {len(rows):,} of {total:,} lines; --out FILE writes them all. " if total > len(rows) else ""
    header = [*keys[:-1], "Term", "Status", "Estimate", "Std. error", "Interval", "p", "Rows", "R²"]
    lines = f"{more}Standard errors: classical.", *account
    return [Grid(header, cells, len(keys) + 1), *(Paragraph(line, "quiet") for line in lines)]


def effect_parts(rows: RowDicts, outcome: str, covariates: Sequence[str], level: float) -> list[Part]:
    first, title = rows[0], f"{percent(level, 6)} interval"
    used = "" if first["n_left_out"] else f" {first['n']:,} rows used."
    cells = []
    for row in rows:
        lifts = BLANK if math.isnan(row["lift_low"]) else f"{percent(row['lift_low'])} to {percent(row['lift_high'])}"
        cells.append([row["arm"], *estimate_cells(row), p_value(row["p"]), percent(row["lift"]), lifts])
    parts: list[Part] = [
        Heading(f"Effect on {outcome} against the control, {first['control']} (mean {number(first['control_mean'])})"),
        Grid(["Arm", "Effect", "Std. error", title, "p", "Relative", title], cells),
        Paragraph(f"Standard errors: {first['cov']}.{used}", "quiet"),
        *([Paragraph(first["notes"])] if first["notes"] else []),
    ]
    if covariates:
        saved = ", ".join(f"{percent(row['variance_saved'])} for {row['arm']}" for row in rows)
        parts.append(Paragraph(f"Adjusting for {', '.join(covariates)} cut the variance by {saved}."))
    if any(math.isnan(row["se"]) for row in rows):
        parts.append(Paragraph("A standard error is withheld where an arm rests on one row or one cluster.", "unknown"))
    return parts


def comparison_parts(
    models: Sequence[Model], names: Sequence[str], tests: Sequence[FTest | None], comparable: Sequence[bool]
) -> list[Part]:
    cells = [{row["term"]: _with_error(row) for row in records(model.estimates())} for model in models]
    rows = [["Response", *(model.response for model in models)]]
    rows += [[term, *(own.get(term, "") for own in cells)] for term in dict.fromkeys(chain(*cells))]
    titles = "Rows", "R²", "Adjusted R²", "Sigma", "AIC", "BIC", "Standard errors"
    rows += map(list, zip(titles, *map(_measures, models, comparable), strict=True))
    small_print = ["Standard errors are in parentheses.", *_accounts(models, names)]
    if not all(comparable):
        withheld = "AIC and BIC are withheld where the response or the rows differ."
        small_print.append(f"{withheld} R² and sigma do not compare there either.")
    pairs = zip(pairwise(names), tests, strict=True)
    lines = [Paragraph(f"{after} against {before}: {_nested(test)}.") for (before, after), test in pairs]
    return [Grid(["", *names], rows), *(Paragraph(line, "quiet") for line in small_print), *lines]


def _with_error(row: Mapping[str, Any]) -> str:
    return "aliased" if math.isnan(row["estimate"]) else "{} ({})".format(*estimate_cells(row))


def _measures(model: Model, is_comparable: bool) -> list[str]:
    criteria = [number(value[0], 5) if is_comparable else BLANK for value in (model.aic, model.bic)]
    shares = share(model.r2[0]), share(model.adj_r2[0])
    return [f"{model.n:,}", *shares, number(model.sigma[0], 5), *criteria, model.covariance.kind]


def _accounts(models: Sequence[Model], names: Sequence[str]) -> list[str]:
    """Each statement once, with the models that it is true of unless that is all."""
    true_of: dict[str, list[str]] = {}
    for model, name in zip(models, names, strict=True):
        for line in dict.fromkeys((*account(model.design, model.counts), *notes(model))):
            true_of.setdefault(line, []).append(name)
    return [line if len(own) == len(models) else f"In {listing(own)}: {line}" for line, own in true_of.items()]


def _nested(test: FTest | None) -> str:
    if test is None:
        return "no F test, which needs one model nested in the other, with the same response and rows"
    return "nested, but the larger model's residuals cannot support a test" if math.isnan(test.f) else f_phrase(test)
