"""`Checks`: the verdicts on a fit, and the page that shows them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from betahat.checks.diagnostics import Diagnostics
from betahat.checks.findings import Finding, Remedy
from betahat.checks.statistics import Statistic
from betahat.errors import UnknownNameError, listing, suggestion
from betahat.formatting import counted, digits_for, interval, number
from betahat.present.account import account
from betahat.present.commands import is_plain, python_lines, shell_lines
from betahat.present.document import Code, Grid, Heading, Paragraph, Part
from betahat.present.page import Page
from betahat.present.sentences import words

TITLES = {
    "linearity": "Linearity",
    "independence": "Independence",
    "homoscedasticity": "Equal spread",
    "normality": "Normality",
    "collinearity": "Collinearity",
    "influence": "Influence",
}
STATUS_WORDS = {"ok": "OK", "problem": "problem", "unknown": "cannot tell"}
_MOST_EVIDENCE_ROWS = 8


@dataclass(frozen=True, eq=False)
class Verdict(Finding):
    """The result of one check."""

    message: str = ""

    def to_plain(self) -> dict[str, Any]:
        """For JSON, in which rows count from 1, and options that are not names or numbers are null."""
        found: dict[str, Any] = {"status": self.status, "message": self.message, "columns": list(self.columns)}
        found |= {"row_numbers": [position + 1 for position in self.rows], "figures": dict(self.figures)}
        return found | {"allowed_for": self.allowed_for, "remedy": self.remedy and _plain_remedy(self.remedy)}


def _plain_remedy(remedy: Remedy) -> dict[str, Any]:
    return {
        "advice": remedy.advice,
        "formula": remedy.formula,
        "options": {name: value if is_plain(name, value) else None for name, value in remedy.options.items()},
        "intervals": [change._asdict() for change in remedy.intervals],
        "row_numbers": [position + 1 for position in remedy.rows],
        "moves": [move._asdict() for move in remedy.moves],
        "spread": remedy.spread,
    }


class _TextbookTest:
    """An attribute that is the statistic of its own name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, checks: Checks, owner: type) -> Statistic:
        return checks.diagnostics.statistics[self._name]


class Checks(Mapping[str, Verdict]):
    """A verdict per assumption. The textbook statistics are attributes, and cost one more pass when first read."""

    breusch_pagan = _TextbookTest()  # Koenker's studentised form, against the model's columns
    reset = _TextbookTest()  # Ramsey's, of the fitted values' squares and cubes
    durbin_watson = _TextbookTest()  # without a p-value
    breusch_godfrey = _TextbookTest()  # of order 1, in its chi-squared form
    shapiro_wilk = _TextbookTest()  # past 5,000 rows, on a sample of about that many
    jarque_bera = _TextbookTest()

    def __init__(self, diagnostics: Diagnostics) -> None:
        self.diagnostics, self.model, self.sample = diagnostics, diagnostics.model, diagnostics.sample
        self._verdicts: dict[str, Verdict] = {}
        for name in dict.fromkeys((*TITLES, *diagnostics.findings)):
            found = diagnostics.findings[name]
            message, advice = words(found, self.model)
            remedy = found.remedy and replace(found.remedy, advice=advice)
            about = found.columns, found.rows, found.allowed_for
            self._verdicts[name] = Verdict(found.status, found.figures, remedy, *about, message)

    def __getitem__(self, name: str) -> Verdict:
        if name not in self._verdicts:
            raise UnknownNameError(f"There is no check {name!r}. {suggestion(str(name), self)}")
        return self._verdicts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._verdicts)

    def __len__(self) -> int:
        return len(self._verdicts)

    def to_plain(self) -> dict[str, Any]:
        return {name: verdict.to_plain() for name, verdict in self.items()}

    def __repr__(self) -> str:
        return str(Page(verdict_parts(self, detailed=True)))

    def _repr_html_(self) -> str:
        return Page(verdict_parts(self, detailed=True))._repr_html_()


def title_of(name: str) -> str:
    return TITLES.get(name, name.capitalize())


def verdict_parts(checks: Checks, detailed: bool = False, data: Sequence[str] | None = None) -> list[Part]:
    """Problems always come with their remedies. `detailed` adds the other checks' messages.

    `data` is the words that name the data on a command line, with any options for reading it.
    """
    parts: list[Part] = [Heading("Checks"), Paragraph(headline(checks), "strong")]
    if not detailed:
        for status, title in (("ok", "OK"), ("unknown", "Cannot tell")):
            names = [title_of(name).lower() for name, verdict in checks.items() if verdict.status == status]
            if 0 < len(names) < len(checks):
                parts.append(Paragraph(f"{title}: {listing(names)}.", "quiet"))
    for name, verdict in sorted(checks.items(), key=lambda pair: pair[1].status != "problem"):
        if detailed or verdict.status == "problem" or verdict.allowed_for:
            parts += _check_parts(checks, name, verdict, detailed, data)
    if detailed:
        parts.append(Paragraph(" ".join(account(checks.model.design, checks.model.counts, rows_always=True))))
    return parts


def headline(checks: Checks) -> str:
    """One sentence on all six."""
    statuses = [verdict.status for verdict in checks.values()]
    if "problem" in statuses:
        names = [title_of(name).lower() for name, verdict in checks.items() if verdict.status == "problem"]
        return f"{counted(len(names), 'problem')} found: {listing(names)}."
    if "unknown" not in statuses and any(verdict.allowed_for for verdict in checks.values()):
        return "No problem found beyond what the standard errors already allow for."
    if "unknown" not in statuses:
        return "No problem found: all six assumptions look sound."
    if statuses.count("unknown") < len(statuses) - 1:
        return "No problem found, but not everything could be checked."
    if not checks.model.has_noise:
        return "The fit leaves no errors, so its assumptions cannot be checked."
    return f"Nothing is glaringly wrong, but {counted(checks.model.n, 'row')} are too few to check the assumptions."


def _check_parts(checks: Checks, name: str, verdict: Verdict, detailed: bool, data: Sequence[str] | None) -> list[Part]:
    status = STATUS_WORDS[verdict.status]
    title = title_of(name) if title_of(name).lower() == name else f"{title_of(name)} ({name})"
    if verdict.status != "problem":
        return [Paragraph(f"{title}: {status}", verdict.status), Paragraph(verdict.message, "quiet")]
    parts: list[Part] = [Paragraph(f"{title}: {status}. {verdict.message}", "problem")]
    if (remedy := verdict.remedy) is not None:
        parts.append(Paragraph(f"Remedy: {remedy.advice}"))
        shell = shell_lines(checks.diagnostics, remedy, data)
        parts += map(Code, shell + python_lines(checks.diagnostics, remedy) if detailed or data is None else shell)
        parts += evidence_parts(remedy)
    return parts


def evidence_parts(remedy: Remedy) -> list[Part]:
    """The corrected intervals beside the fit's own, or the coefficients with and without the rows."""
    if remedy.intervals:
        most = sorted(remedy.intervals, key=lambda change: -abs(math.log(change.ratio)))[:_MOST_EVIDENCE_ROWS]
        rows = [
            [change.term, interval(change.low, change.high), interval(change.new_low, change.new_high)]
            for change in remedy.intervals
            if change in most
        ]
        return [Grid(["Term", "95% interval as fitted", f"With {remedy.options['cov']}"], rows)]
    rows = []
    for move in remedy.moves[:_MOST_EVIDENCE_ROWS]:
        digits, size = digits_for(move.estimate, abs(move.new_estimate - move.estimate)), move.standard_errors
        moved = number(round(size, 1), 3) if size < 1e4 else "over 10,000" if size < math.inf else "-"
        rows.append([move.term, number(move.estimate, digits), number(move.new_estimate, digits), moved])
    without = f"Without {'it' if len(remedy.rows) == 1 else 'them'}"
    return [Grid(["Term", "All rows", without, "Std. errors moved"], rows)] if rows else []
