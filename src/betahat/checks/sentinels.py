"""A repeated extreme value such as -200 or 999, which is more likely a code for missing than a measurement."""

from __future__ import annotations

import re

import numpy as np

from betahat.checks.trials import Trials
from betahat.checks.verdict import Remedy, Verdict
from betahat.columns import Labels, level_text
from betahat.core.block import Array
from betahat.errors import listing
from betahat.formatting import counted, number, share
from betahat.sources.files.options import checked_marks

_NINES = re.compile(r"-?(9+[6-9]|9+\.9+|8{3,}|7{3,})|-9")
_FEWEST_OTHERS = 4  # distinct values


def check_sentinels(trials: Trials) -> Verdict | None:
    """Such rows lie together and so hide each other from any search for outliers."""
    cases, structure = trials.cases, trials.structure
    found = {
        name: codes
        for name in dict.fromkeys((*structure.responses[0].names(), *structure.predictors))
        if structure.kinds[name] in ("number", "float32")
        and not isinstance(column := cases.sample.columns[name], Labels)
        and (codes := _codes(column))
    }
    if not found:
        return None
    marked = {name: _among(cases.sample.columns[name], codes) for name, codes in found.items()}
    rows = np.any(list(marked.values()), axis=0)
    name, ordinary = next((name, np.asarray(cases.sample.columns[name])[~own]) for name, own in marked.items())
    how_often = counted(marked[name].sum(), "row") if cases.sample.complete else "many rows"
    codes = list(dict.fromkeys(code for own in found.values() for code in own))
    message = (
        f"{name} is exactly {' or '.join(map(level_text, found[name]))} in {how_often}, and otherwise runs from "
        f"{number(ordinary.min())} to {number(ordinary.max())}. That looks like a code for a missing value, "
        "which the fit takes for a measurement."
    )
    if others := list(found)[1:]:
        message += f" So it is with {listing(others)}."
    positions = tuple(cases.sample.positions[rows].tolist())
    return Verdict("problem", message, _remedy(trials, found, codes, ~rows[cases.rows]), tuple(found), positions)


def _among(column: object, codes: list[float]) -> Array:
    values = np.asarray(column)
    return np.isin(values, np.array(codes, values.dtype if values.dtype.kind == "f" else np.float64))


def _codes(column: Array) -> list[float]:
    """At each end, the one or two repeated values beyond a gap."""
    values, counts = np.unique(column, return_counts=True)
    found: list[float] = []
    for side in (slice(None), slice(None, None, -1)):
        for size in (2, 1):
            outer, rest = values[side][:size], values[side][size:].astype(np.float64)
            if len(rest) >= _FEWEST_OTHERS and counts[side][:size].min() > 1:
                codes = [float(str(value)) for value in outer]
                if all(_is_code(code, rest) for code in codes):
                    found += [int(code) if code.is_integer() else code for code in codes]
                    break
    return found


def _is_code(value: float, rest: Array) -> bool:
    """`rest` is sorted, with the nearest value first."""
    gap, steps = abs(rest[0] - value), np.abs(np.diff(rest))
    is_nines, is_only_negative = _NINES.fullmatch(level_text(value)), value < 0 <= rest[0] and value.is_integer()
    if is_nines and is_only_negative:
        return True
    if is_nines or is_only_negative:
        return gap > max(steps.sum() / 4, 3 * steps.max())
    return bool(value and value % 100 == 0 and len(rest) >= 20 and gap > 3 * steps.sum())


def _remedy(trials: Trials, found: dict[str, list[float]], codes: list[float], kept: Array) -> Remedy | None:
    cases = trials.cases
    before = trials.model if cases.sample.complete else trials.fit(trials.formula(), cases.fair)
    after = trials.fit(trials.formula(), cases.fair & kept)
    if before is None or after is None:
        return None
    old, new = (share(1 - float(fit.solution.sse[0] / fit.solution.total[0])) for fit in (before, after))
    columns = {name: np.asarray(getattr(column, "labels", column)) for name, column in cases.sample.columns.items()}
    is_meant_elsewhere = any(
        column.dtype.kind in "iuf" and _among(column, [code for code in codes if code not in found.get(name, ())]).any()
        for name, column in columns.items()
    )
    marks = checked_marks("missing", trials.options.get("missing"))
    for column, own in (found if is_meant_elsewhere else {None: codes}).items():
        marks = {**marks, column: (*marks.get(column, ()), *own)}
    missing = list(marks[None]) if marks.keys() == {None} else {column: list(own) for column, own in marks.items()}
    advice = f"If so, declare it missing. Tried on the data, R² then goes from {old} to {new}."
    return Remedy(advice, trials.formula(), {**trials.options, "missing": missing})
