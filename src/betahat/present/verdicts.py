"""The checks' verdicts in words, with remedies that run as printed."""

from __future__ import annotations

import json
import math
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import starmap
from typing import TYPE_CHECKING, Any

from betahat.checks.trials import width_ratio
from betahat.checks.verdict import AllBut, Remedy, Verdict, is_plain
from betahat.errors import listing
from betahat.formatting import counted, digits_for, interval, number
from betahat.present.account import account
from betahat.present.document import Code, Grid, Heading, Paragraph, Part, visible
from betahat.sources.base import Origin
from betahat.sources.files.options import command_words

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
    if detailed:
        parts.append(Paragraph(" ".join(account(checks.model.design, checks.model.counts, rows_always=True))))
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


def python_lines(checks: Checks, remedy: Remedy, shown_path: Callable[[str], str] = str) -> list[str]:
    """The remedy in Python. `data`, or `X` and `y`, and any option that was an array, go by those names."""
    if remedy.rows and not any(isinstance(value, AllBut) for value in remedy.options.values()):
        return []
    if remedy.spread is not None:
        return [f"fit.predict_interval(new, spread={_literal(remedy.spread)})"]
    source, structure, lines = checks.source, checks.model.design.structure, []
    if structure.spec.dot and source.from_arrays:
        columns = "enumerate(np.column_stack([X]).T, 1)"
        lines.append(f'data = {{f"x{{j}}": x for j, x in {columns}}} | {{{_literal(structure.responses[0].label)}: y}}')
    keywords = "".join(f", {name}={_value(name, value)}" for name, value in remedy.options.items())
    origin = source.origin
    if origin is None or (origin.updates and not all(starmap(is_plain, remedy.options.items()))):
        remark = "  # on all the rows, old and new" if source.updated else ""
        return [*lines, f"bh.ols({_literal(remedy.formula)}, data{keywords}){remark}"]
    updates = "".join(f".update({_reading(later, shown_path)})" for later in origin.updates)
    return [f"bh.ols({_literal(remedy.formula)}, {_reading(origin, shown_path)}{keywords}){updates}"]


def _reading(origin: Origin, shown_path: Callable[[str], str]) -> str:
    paths = list(map(shown_path, origin.paths))
    data = _literal(paths[0] if len(paths) == 1 else paths)
    keywords = "".join(f", {name}={_literal(value)}" for name, value in origin.options.items())
    return f"bh.read({data}{keywords})" if keywords else data


def shell_lines(
    checks: Checks, remedy: Remedy, data: Sequence[str] | None = None, shown_path: Callable[[str], str] = str
) -> list[str]:
    """The remedy as a command, if the data is in files and every option can be typed."""
    origin, options = checks.source.origin, {name: value for name, value in remedy.options.items() if name != "client"}
    if data is None and origin is not None and not origin.updates:
        data = [*map(shown_path, origin.paths), *command_words(origin.options)]
    if data is None or remedy.rows or not all(starmap(is_plain, options.items())):
        return []
    words = ["betahat", "fit", *data, remedy.formula, *command_words(options)]
    if any(visible(word) != word for word in words):  # it would print as other words than these
        return []
    if remedy.spread is not None:
        return [
            shlex.join([*words, "--save", "model.json"]),
            f"betahat predict model.json new.csv --spread {remedy.spread}",
        ]
    return [shlex.join(words)]


def _literal(value: Any) -> str:
    if isinstance(value, Mapping):
        if value.keys() == {None}:
            return _literal(value[None])
        return "{" + ", ".join(f"{_literal(key)}: {_literal(own)}" for key, own in value.items()) + "}"
    if isinstance(value, str):
        return visible(json.dumps(value, ensure_ascii=False))
    return f"[{', '.join(map(_literal, value))}]" if isinstance(value, Iterable) else str(value)


def _value(name: str, value: Any) -> str:
    if isinstance(value, AllBut):
        return f"~np.isin(np.arange({value.length}), {list(value.positions)})"
    return _literal(value) if is_plain(name, value) else name
