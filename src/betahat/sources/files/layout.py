"""Where the table lies among the rows of a file: below titles, above notes, between empty rows and columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from betahat.errors import BetahatError
from betahat.sources.files.cells import BadRow, Row, column_name, is_blank, trimmed
from betahat.sources.files.dates import written_date
from betahat.sources.files.numbers import means_missing, numeral
from betahat.sources.files.options import option

SAMPLED_ROWS = 200
_MOST_TITLE_ROWS = 12  # that are as wide as the table; narrower ones are not counted
_STARTS_WITH_DIGIT = re.compile(r"\W*\d")
_NOTE = re.compile(r"#\s|```|(sources?|notes?)\s*:", re.IGNORECASE)


class Layout(NamedTuple):
    header_index: int
    columns: list[tuple[str, int]]  # the name and position of each
    width: int  # the fields in the header

    def body(self, rows: Sequence[Row], ends: bool) -> list[Row]:
        """The rows of data among rows below the header, each with a cell for every column."""
        needed = self.columns[-1][1] + 1
        if self.width == 1:  # here an empty line is how a missing value is written
            stop = len(rows)
            while ends and stop and not rows[stop - 1]:
                stop -= 1
            kept = [row or [""] for row in rows[:stop]]
        else:
            kept = [row for row in (_without_notes(rows, needed) if ends else rows) if not is_blank(row)]
        for index, row in enumerate(kept):
            if len(row) < needed or (len(row) > self.width and not is_blank(row[self.width :])):
                raise BadRow(index, self._ragged(row, last=ends and index == len(kept) - 1))
        return kept

    def _ragged(self, row: Row, last: bool) -> str:
        if len(row) > self.width:
            advice = "Put quotes round any value that holds the separator"
        else:
            advice = "The file may be cut off. Complete or delete that row" if last else "Complete or delete that row"
        shown = " | ".join(row)
        return (
            f"The header has {self.width} fields, but {{row}} has {len(row)}: {shown[:80]!r}. {advice}. If the "
            f"separator or header is wrong, use {option('sep', ';')} or {option('skip', self.header_index + 1)}."
        )


def find_layout(label: str, rows: Sequence[Row], header_is_first: bool) -> Layout:
    filled = list(islice((index for index, row in enumerate(rows) if not is_blank(row)), SAMPLED_ROWS))
    if not filled:
        raise BetahatError(f"{label} holds no table{' after the skipped lines' if header_is_first else ''}.")
    index = filled[0] if header_is_first else _header_index(rows, filled)
    header = [column_name(cell) for cell in rows[index]]
    if not header_is_first and all(_is_value(name) for name in header if name):
        raise BetahatError(
            f"{label} starts with values ({', '.join(header)[:60]}) where the column names should be. Add a header "
            f"row; if those are the names, use {option('skip', index)}."
        )
    below = rows[index + 1 :]
    columns = [
        (name or f"column_{position + 1}", position)
        for position, name in enumerate(header)
        if name or any(trimmed(row[position]) for row in below if position < len(row))
    ]
    if not columns:
        raise BetahatError(f"{label} has no column names.")
    return Layout(index, columns, len(header))


def _is_value(text: str) -> bool:
    return bool(numeral(text) or written_date(text))


def _filled(row: Row) -> list[str]:
    return [text for text in map(trimmed, row) if text]


def _header_index(rows: Sequence[Row], filled: Sequence[int]) -> int:
    """The first row that spans the table, is all words and lies over data; failing that, the first that spans it."""
    cells = {index: _filled(rows[index]) for index in filled}
    sizes = sorted(map(len, cells.values()))
    full = sizes[-1] if len(sizes) < 4 else sizes[-2]  # the fullest row may have a note beside it
    # pandas and R leave the column of row names unnamed.
    named = {index: len(cells[index]) + (len(rows[index]) == full > 1 and not rows[index][0]) for index in filled}
    first, *others = spanning = [index for index in filled if 2 * named[index] > full] or list(filled)
    if 2 * sum(any(map(_STARTS_WITH_DIGIT.match, cells[index])) for index in others) < len(others) - 1:
        return first  # in a table of words, nothing tells names from data
    wordy = [index for index in spanning[:_MOST_TITLE_ROWS] if all(map(_could_be_name, cells[index]))]
    most_names = min(full, max(named[index] for index in (first, *wordy)))
    for index, following in pairwise(spanning):
        if index not in wordy or named[index] < most_names:
            continue
        if following > index + 1:
            over_data = named[index] >= named[following] and any(map(_is_value, cells[following]))
        else:
            over_data = named[index] > named[following] or any(
                _STARTS_WITH_DIGIT.match(text) or _is_value(text) or means_missing(text) for text in cells[following]
            )
        if over_data:
            return index
    return first


def _could_be_name(text: str) -> bool:
    return not (_is_value(text) or means_missing(text) or text.endswith(":") or text.startswith("# "))


def _without_notes(rows: Sequence[Row], needed: int) -> Sequence[Row]:
    """Drop closing lines of words alone that an empty row sets off from the table, or that call themselves notes."""
    stop = len(rows)
    for index in reversed(range(len(rows))):
        cells = _filled(rows[index])
        if not cells or is_note(rows[index]):
            stop = index
        elif any(map(_is_value, cells)) or (len(cells) > 1 and len(rows[index]) >= needed):
            break
    return rows[:stop]


def is_note(row: Row) -> bool:
    cells = _filled(row)
    return len(cells) == 1 and _NOTE.match(cells[0]) is not None


def usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of fields, or the greater of two that tie."""
    counts = Counter(len(row) for row in rows if not is_blank(row))
    return max(counts, key=lambda width: (counts[width], width), default=0)
