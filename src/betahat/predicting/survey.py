"""A look at each column before a search: which can be predictors, and which values are wild."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from betahat.columns import Column, Labels, is_missing
from betahat.core.block import Array
from betahat.errors import BetahatError
from betahat.formula.gaps import loose_text
from betahat.sources.base import Source

_ID_NAME = re.compile(r"(^|[\W_])(p?id|no|nr|num|number|ref|key|index)$|[a-z]I[Dd]$|^id[\W_]", re.IGNORECASE)
_FEWEST_TO_JUDGE, _MOST_PAIRED, _PAIRED_ROWS = 12, 150, 300
_ROUNDING = 0.005  # of the response's spread, within which a column restates it


class Survey(NamedTuple):
    usable: list[str]
    reasons: dict[str, str]  # by column that is left out


def survey(response: str, columns: Mapping[str, Column], source: Source) -> Survey:
    y, reasons = np.asarray(columns[response], np.float64), {}
    others = {name: column for name, column in columns.items() if name != response}
    for name, column in others.items():
        if reason := "a row label" if source.is_index(name) else _fault(name, column, source.kind(name), y):
            reasons[name] = reason
    numbers = {name: own for name, own in others.items() if name not in reasons and not isinstance(own, Labels)}
    while pair := _restating_pair(response, y, numbers):
        reasons[pair[0]] = f"worked out from the response and {pair[1]}"
        del numbers[pair[0]]
    return Survey([name for name in others if name not in reasons], reasons)


def _fault(name: str, column: Column, kind: str, y: Array) -> str:
    is_known = ~is_missing(column)
    values, y = column.codes[is_known] if isinstance(column, Labels) else column[is_known], y[is_known]
    distinct = np.unique(values)
    if len(distinct) < 2 and (is_known.all() or not len(distinct) or not isinstance(column, Labels)):
        return "constant" if len(distinct) else "empty"
    if isinstance(column, Labels):
        if len(values) > 2 and len(distinct) > max(len(values) / 2, 3):
            return "an id or free text"
        return "a banding of the response" if _are_bands(values, y) else _unreadable(name, column, kind)
    is_whole = kind != "date" and not (distinct % 1).any() and len(distinct) > 0.95 * len(values)
    is_counter = (
        len(values) >= 5 and np.ptp(distinct) < 1.2 * len(values) and not 1500 < distinct[0] < distinct[-1] < 2200
    )
    if is_whole and (_ID_NAME.search(name) or (is_counter and (distinct[0] <= 1 or len(values) > 50))):
        return "an id"
    return "the response in other units" if len(values) >= _FEWEST_TO_JUDGE and _restates(values, y) else ""


def _unreadable(name: str, column: Labels, kind: str) -> str:
    """Levels that differ only in case are no fault, since `lump` joins them."""
    from betahat.sources.files.cells.vetting import vet_levels

    try:
        if kind == "text":
            vet_levels(
                name, list({loose_text(own).replace(" ", "").rstrip("."): str(own) for own in column.labels}.values())
            )
    except BetahatError:
        return "numbers or dates mixed with other text"
    return ""


def _are_bands(codes: Array, y: Array) -> bool:
    """Whether the response's own values decide the level. Two levels far apart may be a real cause."""
    order = np.lexsort((codes, y))
    levels, changes = len(np.unique(codes)), np.flatnonzero(np.diff(codes[order]))
    is_close = np.diff(y[order])[changes].max(initial=0) < np.ptp(y) / 10
    return len(changes) == levels - 1 > 0 and len(y) > max(30, 5 * levels) and bool(is_close)


@np.errstate(all="ignore")
def _restates(x: Array, y: Array) -> bool:
    for a, b in ((x, y), (x, np.log(y)), (np.log(x), y), (np.log(x), np.log(y))):
        if np.isfinite(a + b).all() and b.std() > 0 and np.corrcoef(a, b)[0, 1] ** 2 > 1 - _ROUNDING**2:
            return True
    return False


@np.errstate(all="ignore")
def _restating_pair(response: str, y: Array, numbers: Mapping[str, Any]) -> tuple[str, str] | None:
    """As a price per square foot and an area give the price. The one that was worked out comes first."""
    names, rows = list(numbers)[:_MOST_PAIRED], slice(None, None, 1 + len(y) // _PAIRED_ROWS)
    if len(y) < _FEWEST_TO_JUDGE or len(names) < 2:
        return None
    table = np.array([numbers[name][rows] for name in names], np.float64)
    for values, target in ((np.log(table), np.log(y[rows])), (table, y[rows])):
        for place, sign, other in product(range(len(names)), (1, -1), (1, -1)):
            left = target - sign * values[place] - other * values[place + 1 :]
            known = np.isfinite(left)
            left = np.where(
                known, left - np.where(known, left, 0).sum(1, keepdims=True) / known.sum(1, keepdims=True), 0
            )
            is_exact = np.sqrt((left * left).sum(axis=1) / known.sum(axis=1)) < _ROUNDING * target.std()
            for partner in np.flatnonzero(is_exact & (known.mean(axis=1) > 0.5)) + place + 1:
                return _derived_first(response, names[place], names[partner], numbers)
    return None


def _derived_first(response: str, first: str, second: str, numbers: Mapping[str, Any]) -> tuple[str, str]:
    def likelihood(name: str) -> tuple[bool, bool]:
        is_akin = bool(set(re.findall("[a-z]{3,}", name.lower())) & {*re.findall("[a-z]{3,}", response.lower()), "per"})
        return is_akin, bool(np.nansum(numbers[name] % 1))

    return (first, second) if likelihood(first) > likelihood(second) else (second, first)


def tame_range(values: Array) -> tuple[float, float]:
    """Without the few values at either end that lie far beyond all the others."""
    ordered = np.sort(values[np.isfinite(values)])
    few, low, high = min(2 + len(ordered) // 200, (len(ordered) - 1) // 4), 0, len(ordered) - 1
    if not few or not (span := ordered[-1 - few] - ordered[few]):
        return ordered[0], ordered[-1]
    is_far = np.diff(ordered) > 4 * span
    if ordered[0] > 0:  # a long tail is ordinary on the scale of logarithms, where a slip downward shows too
        steps, log_span = np.diff(np.log(ordered)), np.log(ordered[-1 - few] / ordered[few])
        is_far = (is_far & (steps > log_span / 3)) | (steps > max(1.2 * log_span, np.log(20)))
    for place in np.flatnonzero(is_far).tolist():
        low, high = (
            (place + 1, high) if place < few else (low, min(high, place) if place >= len(ordered) - 1 - few else high)
        )
    return ordered[low], ordered[high]


def wild_values(column: Array) -> list[float]:
    """Slips, and codes such as -200 however many rows have them."""
    if len(distinct := np.unique(column[np.isfinite(column)])) < _FEWEST_TO_JUDGE:
        return []
    low, high = tame_range(distinct)
    return distinct[(distinct < low) | (distinct > high)].tolist()
