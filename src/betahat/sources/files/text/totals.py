"""Noticing a row of totals or averages at the bottom of a table."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

import numpy as np

from betahat.core.block import Array
from betahat.sources.files.cells.numbers import Stored, numeral
from betahat.sources.files.cells.text_column import BadRow, Fields, trimmed
from betahat.sources.files.text.table import LAST_ROWS

_LABEL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum|(?P<mean>average|avg|mean)|summe|gesamt|gesamtergebnis|insgesamt|totaal"
    r"|totale|somme|suma|итого|合计|合計)( général| general| \(.*\))? ?:?",
    re.IGNORECASE,
)
_ROUNDING, _LOOSE_ROUNDING = 1e-4, 1e-2
_STANDS_OUT = 1.1  # times the largest value above, which the last value of a mere trend is not
# The rows of data above it that make a matching last row more than chance, by the number of signs that point to totals.
_LEAST_ROWS = {1: 10, 2: 4, 3: 3}


@np.errstate(all="ignore")
def sign_of_totals(last: Mapping[str, Array], last_rows: Sequence[Fields], every: Iterable[Mapping[str, Array]]) -> str:
    """Why the last row sums up the others, if it does. A word alone is no proof, since a grade may be Average.

    `last` has the numeric columns' last values. `every` yields all their values, and is read only on some suspicion.
    """
    names = [name for name, values in last.items() if len(values) > 1 and np.isfinite(values[-1])]
    if len(last_rows) < 2 or not names:
        return ""
    claimed, label = np.array([last[name][-1] for name in names]), label_of_totals(last_rows)
    stands_out = any(abs(last[name][-1]) > _STANDS_OUT * np.abs(np.nan_to_num(last[name][:-1])).max() for name in names)
    if not (label or stands_out):
        return ""
    sums, counts, nonzero = np.array([-claimed, np.full(len(names), -1.0), np.zeros(len(names))])
    for columns in every:
        sums += [np.nansum(columns[name]) for name in names]
        counts += [np.count_nonzero(~np.isnan(columns[name])) for name in names]
        nonzero += [np.count_nonzero(np.abs(columns[name]) > 0) for name in names]
    misses = np.abs(sums / claimed - 1)
    gaps = any(trimmed(above) and not trimmed(cell) for above, cell in zip(*last_rows[-2:], strict=False))
    if label is None:
        matches = (misses <= _ROUNDING).all() and nonzero.min() > _LEAST_ROWS[min(len(names) + gaps, 3)]
        return "it holds the sums of the rows above" if matches else ""
    are_means = (np.abs(sums / counts - claimed) <= list(map(_rounding_of, claimed.tolist()))).all()
    are_sums = not label["mean"] and (stands_out or gaps or (misses <= _LOOSE_ROUNDING).any())
    return f"it says {label[0]!r}" if are_means or are_sums else ""


def ends_in_totals(rows: Sequence[Fields]) -> bool:
    """Beyond doubt: the last row says Total, and has a column's sum. A sheet's SUM passes over numbers held as text."""
    if len(rows) <= _LEAST_ROWS[3] or not (label := label_of_totals(rows[-LAST_ROWS:])) or label["mean"]:
        return False
    for *above, last in zip(*rows, strict=False):
        if isinstance(last, Stored) and float(last):
            stored = [float(cell) for cell in above if isinstance(cell, Stored)]
            written = [found.with_point or 0.0 for cell in above if (found := numeral(trimmed(cell)))]
            if any(np.count_nonzero(own) > 1 and math.isclose(sum(own), float(last)) for own in (stored, written)):
                return True
    return False


def _rounding_of(value: float) -> float:
    last_digit = min(0, int(Decimal(repr(value)).normalize().as_tuple().exponent))
    return max(0.501 * 10.0**last_digit, 1e-9 * abs(value))


def label_of_totals(last_rows: Sequence[Fields]) -> re.Match[str] | None:
    """A word like Total in the last row, unless rows above have it too, as a level would."""
    *above, last = last_rows
    for position, cell in enumerate(last):
        is_new = above and not any(row[position : position + 1] == [cell] for row in above)
        if is_new and (label := _LABEL.fullmatch(trimmed(cell))):
            return label
    return None


def totals_fault(index: int, sign: str) -> BadRow:
    way_out = "Delete it; if it is an observation, move it up."
    return BadRow(index, f"The last row, {{row}}, looks like a row of totals: {sign}. {way_out}")
