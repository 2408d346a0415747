"""The checks' verdicts in words, with remedies that run as printed."""

from __future__ import annotations

import json
import math
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from betahat.checks.trials import width_ratio
from betahat.checks.verdict import AllBut, Remedy, Verdict, is_plain
from betahat.errors import listing
from betahat.formatting import counted, digits_for, interval, number
from betahat.present.document import Code, Grid, Heading, Paragraph, Part, visible

if TYPE_CHECKING:
    from betahat.checks import Checks

TITLES = {
    "linearity": "Linearity",
    "independence": "Independence",
    "homoscedasticity": "Equal spread",
    "normality": "Normality",
    "collinearity": "Collinearity",
    "influence": "Influence",
}
_MOST_EVIDENCE_ROWS = 8


def verdict_parts(checks: Checks, detailed: bool = False, data: Sequence[str] | None = None) -> list[Part]:
    """Problems always come with their remedies. `detailed` adds the other checks' messages.

    `data` is the words that name the data on a command line, with any options for reading it.
    """
    parts: list[Part] = [Heading("Checks"), Paragraph(headline(checks), "strong")]
    if not detailed:
        for status, title in (("ok", "OK"), ("unknown", "Cannot tell")):
            names = [TITLES[name].lower() for name, verdict in checks.items() if verdict.status == status]
            if 0 < len(names) < len(checks):
                parts.append(Paragraph(f"{title}: {listing(names)}.", "quiet"))
    for name, verdict in sorted(checks.items(), key=lambda pair: pair[1].status != "problem"):
        if detailed or verdict.status == "problem" or verdict.allowed_for:
            parts += _check_parts(checks, name, verdict, detailed, data)
    return parts


def headline(checks: Checks) -> str:
    """One sentence on all six."""
    statuses = [verdict.status for verdict in checks.values()]
    if "problem" in statuses:
        names = [TITLES[name].lower() for name, verdict in checks.items() if verdict.status == "problem"]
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
    status = {"ok": "OK", "problem": "problem", "unknown": "cannot tell"}[verdict.status]
    title = TITLES[name] if TITLES[name].lower() == name else f"{TITLES[name]} ({name})"
    if verdict.status != "problem":
        return [Paragraph(f"{title}: {status}", verdict.status), Paragraph(verdict.message, "quiet")]
    parts: list[Part] = [Paragraph(f"{title}: {status}. {verdict.message}", "problem")]
    if (remedy := verdict.remedy) is not None:
        parts.append(Paragraph(f"Remedy: {remedy.advice}"))
        shell = shell_lines(checks, remedy, data)
        parts += map(Code, shell + python_lines(checks, remedy) if detailed or data is None else shell)
        parts += evidence_parts(remedy)
    return parts


def evidence_parts(remedy: Remedy) -> list[Part]:
    """The corrected intervals beside the fit's own, or the coefficients with and without the rows."""
    if remedy.intervals:
        most = sorted(remedy.intervals, key=lambda change: -abs(math.log(width_ratio(change))))[:_MOST_EVIDENCE_ROWS]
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


def python_lines(checks: Checks, remedy: Remedy) -> list[str]:
    """The remedy in Python. `data`, or `X` and `y`, and any option that was an array, go by those names."""
    if remedy.rows and not any(isinstance(value, AllBut) for value in remedy.options.values()):
        return []
    if remedy.spread is not None:
        return [f"fit.predict_interval(new, spread={_literal(remedy.spread)})"]
    paths, structure, lines = checks.source.paths, checks.model.design.structure, []
    if structure.spec.dot and _is_arrays(checks.source):
        columns = "enumerate(np.column_stack([X]).T, 1)"
        lines.append(f'data = {{f"x{{j}}": x for j, x in {columns}}} | {{{_literal(structure.responses[0].label)}: y}}')
    keywords = "".join(f", {name}={_value(name, value)}" for name, value in remedy.options.items())
    return [
        *lines,
        f"bh.ols({_literal(remedy.formula)}, {_literal(str(paths[0])) if len(paths) == 1 else 'data'}{keywords})",
    ]


def shell_lines(checks: Checks, remedy: Remedy, data: Sequence[str] | None = None) -> list[str]:
    """The remedy as a command, if the data is in files and every option can be typed."""
    words = [str(path) for path in checks.source.paths] if data is None else list(data)
    options = {name: value for name, value in remedy.options.items() if name != "client"}
    if (data is None and len(words) != 1) or remedy.rows or not all(map(is_plain, options.values())):
        return []
    words = ["betahat", "fit", *words, remedy.formula]
    for name, value in options.items():
        for each in value if isinstance(value, list | tuple) else [value]:
            words += [f"--{name}", str(each)]
    if any(visible(word) != word for word in words):  # it would print as other words than these
        return []
    if remedy.spread is not None:
        return [
            shlex.join([*words, "--save", "model.json"]),
            f"betahat predict model.json new.csv --spread {remedy.spread}",
        ]
    return [shlex.join(words)]


def _is_arrays(source: Any) -> bool:
    from betahat.sources.memory import Matrices

    return isinstance(getattr(source, "source", source), Matrices)


def _literal(text: str) -> str:
    return visible(json.dumps(text, ensure_ascii=False))


def _value(name: str, value: Any) -> str:
    if isinstance(value, AllBut):
        return f"~np.isin(np.arange({value.length}), {list(value.positions)})"
    if not is_plain(value):
        return name
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return _literal(value) if isinstance(value, str) else str(value)
