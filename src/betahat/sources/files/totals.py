"""Noticing a row of totals at the bottom of a table."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from betahat.core.block import Array
from betahat.sources.files.cells import BadRow, Row, trimmed

_LABEL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum|average|mean|summe|gesamt|gesamtergebnis|insgesamt|totaal|totale|somme"
    r"|suma|итого|合计|合計)( général| general| \(.*\))? ?:?",
    re.IGNORECASE,
)
_ROUNDING = 1e-4
_STANDS_OUT = 1.1  # times the largest value above, which the last value of a mere trend is not
# The rows of data above it that make a matching last row more than chance, by the number of signs that point to totals.
_LEAST_ROWS = {1: 10, 2: 4, 3: 3}


def holds_sums(last: Mapping[str, Array], last_rows: Sequence[Row], every: Iterable[Mapping[str, Array]]) -> bool:
    """Whether the last row holds the sums of the numeric columns.

    `last` has their last values. `every` yields all their values, and is read only if the last row stands out.
    """
    claimed = {name: float(values[-1]) for name, values in last.items() if len(values) > 1 and values[-1] == values[-1]}
    if len(last_rows) < 2 or not claimed or not all(value and math.isfinite(value) for value in claimed.values()):
        return False
    with np.errstate(all="ignore"):
        if not any(
            (abs(claimed[name]) > _STANDS_OUT * np.abs(np.nan_to_num(last[name][:-1]))).all() for name in claimed
        ):
            return False
        sums, counts = np.zeros(len(claimed)), np.zeros(len(claimed))
        for columns in every:
            sums += [np.nansum(columns[name]) for name in claimed]
            counts += [np.count_nonzero(np.abs(columns[name]) > 0) for name in claimed]
        totals = np.array(list(claimed.values()))
        matches = (np.abs(sums - 2 * totals) <= _ROUNDING * np.abs(totals)).all()
    gaps = any(trimmed(above) and not trimmed(cell) for above, cell in zip(*last_rows[-2:], strict=False))
    return bool(matches and counts.min() > _LEAST_ROWS[min(len(claimed) + gaps, 3)])


def label_of_totals(last_rows: Sequence[Row]) -> str | None:
    """A word like Total in the last row, unless rows above have it too, as a level would."""
    *above, last = last_rows
    for position, cell in enumerate(last):
        if (
            _LABEL.fullmatch(trimmed(cell))
            and above
            and not any(row[position : position + 1] == [cell] for row in above)
        ):
            return trimmed(cell)
    return None


def totals_fault(index: int, sign: str) -> BadRow:
    return BadRow(
        index,
        f"The last row, {{row}}, looks like a row of totals: {sign}. Delete it; if it is an observation, move it up.",
    )
