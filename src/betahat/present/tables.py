"""Result tables in words: tests, ANOVA and the like, groups, and the effects of an experiment."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from betahat.columns import level_text
from betahat.formatting import BLANK, digits_for, interval, number, p_phrase, p_value, percent
from betahat.present.document import Grid, Heading, Paragraph, Part

if TYPE_CHECKING:
    from betahat.inference.hypotheses import Test

Records = Sequence[Mapping[str, Any]]


def _cell(key: str, value: Any) -> str:
    if not isinstance(value, float):
        return level_text(value)
    return p_value(value) if key == "p" else number(value)


def titled_table(title: str, rows: Records) -> list[Part]:
    if not rows:
        return [Heading(title), Paragraph("The model has no predictors.")]
    return [Heading(title), Grid(list(rows[0]), [[_cell(*entry) for entry in row.items()] for row in rows])]


def test_parts(tests: Sequence[Test], level: float) -> list[Part]:
    parts: list[Part] = [Heading(f"Tests, with {tests[0].cov} errors")]
    for test in tests:
        found = f"F({test.df}, {number(test.df_resid, 3)}) = {number(test.f)}, {p_phrase(test.p)}"
        if not math.isnan(test.se):
            found += (
                f"; the difference is {number(test.estimate)}, {percent(level, 6)} interval "
                f"{interval(test.low, test.high)}"
            )
        parts.append(
            Paragraph(
                f"{test.hypothesis}: {'the residuals cannot support this test' if math.isnan(test.f) else found}."
            )
        )
    return parts


def press_parts(press: float, n: int) -> list[Part]:
    found = (
        f"PRESS {number(press, 5)}: predicting each row from the others typically misses by "
        f"{number(math.sqrt(press / n))}."
    )
    return [
        Heading("Leave-one-out error"),
        Paragraph(found if press < math.inf else "Infinite: a row has leverage 1, so the others cannot predict it."),
    ]


def group_parts(rows: Records, total: int, account: Sequence[str]) -> list[Part]:
    keys = list(rows[0])[: list(rows[0]).index("term") + 1]
    cells = [
        [
            *(level_text(row[key]) for key in (*keys, "status")),
            number(row["estimate"], digits_for(row["estimate"], row["se"])),
            number(row["se"]),
            interval(row["low"], row["high"]),
            *(_cell(key, row[key]) for key in ("p", "n", "r2")),
        ]
        for row in rows
    ]
    more = f"These are {len(rows):,} of {total:,} lines; --out FILE writes them all. " * (total > len(rows))
    header = [*keys[:-1], "Term", "Status", "Estimate", "Std. error", "Interval", "p", "Rows", "R²"]
    return [
        Grid(header, cells, len(keys) + 1),
        *(Paragraph(line, "quiet") for line in (f"{more}Standard errors: classical.", *account)),
    ]


def effect_parts(rows: Records, outcome: str, covariates: Sequence[str], level: float) -> list[Part]:
    first, title = rows[0], f"{percent(level, 6)} interval"
    used = "" if first["n_left_out"] else f" {first['n']:,} rows used."
    cells = [
        [
            row["arm"],
            number(row["estimate"]),
            number(row["se"]),
            interval(row["low"], row["high"]),
            p_value(row["p"]),
            percent(row["lift"]),
            BLANK if math.isnan(row["lift_low"]) else f"{percent(row['lift_low'])} to {percent(row['lift_high'])}",
        ]
        for row in rows
    ]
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
