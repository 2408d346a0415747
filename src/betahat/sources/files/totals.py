"""Noticing a row of totals at the bottom of a table."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from betahat.core.block import Array
from betahat.sources.files.cells import BadRow, Row, trimmed

_LABEL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum|average|mean|summe|gesamt|gesamtergebnis|insgesamt|totaal|totale|somme"
    r"|suma|итого|合计|合計)( général| general| \(.*\))? ?:?",
    re.IGNORECASE,
)
_ROUNDING = 1e-4
# The rows of data above it that make a matching last row more than chance, by the number of signs that point to totals.
_LEAST_ROWS = {1: 10, 2: 4, 3: 3}


class Totals:
    """Running sums of a table's numeric columns."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = {}
        self._nonzero: dict[str, int] = {}
        self._last: dict[str, float] = {}

    def add(self, columns: Mapping[str, Array]) -> None:
        with np.errstate(all="ignore"):
            for name, values in columns.items():
                if len(values):
                    total = float(values.sum())
                    self._sums[name] = self._sums.get(name, 0) + (float(np.nansum(values)) if total != total else total)
                    seen = self._nonzero.get(name, 0)
                    self._nonzero[name] = seen if seen > _LEAST_ROWS[1] else seen + int((np.abs(values) > 0).sum())
                    self._last[name] = float(values[-1])

    def end_in_their_sums(self, last_row: Row, previous_row: Row) -> bool:
        last = {name: value for name, value in self._last.items() if value == value}
        if not last or not all(
            value and math.isfinite(value) and math.isclose(value, self._sums[name] - value, rel_tol=_ROUNDING)
            for name, value in last.items()
        ):
            return False
        gaps = any(trimmed(above) and not trimmed(cell) for cell, above in zip(last_row, previous_row, strict=False))
        return min(map(self._nonzero.__getitem__, last)) > _LEAST_ROWS[min(len(last) + gaps, 3)]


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
