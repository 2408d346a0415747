"""A page as plain data. Every string in it is text: each renderer escapes it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from betahat.present.mathematics import Expression, Row

Tone = Literal["plain", "strong", "quiet", "ok", "problem", "unknown"]
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Mixed(str):
    """Text with mathematics in it. As a string it is the plain form, so it can stand wherever a part takes text."""

    pieces: Sequence[str | Expression]

    def __new__(cls, pieces: Sequence[str | Expression]) -> Mixed:
        text = super().__new__(cls, "".join(piece if isinstance(piece, str) else piece.plain() for piece in pieces))
        text.pieces = pieces
        return text


class ShownNumber(str):
    """A number as a table shows it, which a spreadsheet can still hold whole."""

    value: float

    def __new__(cls, text: str, value: float) -> ShownNumber:
        numeral = super().__new__(cls, text)
        numeral.value = value
        return numeral

    def __getnewargs__(self) -> tuple[Any, ...]:
        return str(self), self.value

    def halves(self) -> tuple[str, str]:
        """Before its decimal point, and from there on."""
        whole = re.match(r"[-(\d,]*", self)
        return self[: whole.end() if whole else 0], self[whole.end() if whole else 0 :]


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    """Prose, which wraps."""

    text: str
    tone: Tone = "plain"


class Code(NamedTuple):
    """One line to be copied, which is never wrapped."""

    text: str


class Grid(NamedTuple):
    header: Sequence[str]  # empty for a table without one
    rows: Sequence[Sequence[str | Paragraph]]
    text_columns: int = 1  # this many leading columns are words, set flush left; the rest are numbers
    rules: Sequence[int] = ()  # the rows that start a section. With any, it is a paper's table, aligned on decimals


class Equation(NamedTuple):
    """Mathematics on a line of its own."""

    formula: Row


Part = Heading | Paragraph | Code | Grid | Equation


def visible(text: str) -> str:
    """With control characters spelt out, so that a column's name cannot move the cursor or start a new line."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def as_paragraph(cell: str | Paragraph) -> Paragraph:
    return Paragraph(cell) if isinstance(cell, str) else cell


def pieces_of(text: str) -> Sequence[str | Expression]:
    """The stretches of words and of mathematics in some text."""
    return text.pieces if isinstance(text, Mixed) else [text]


def half_widths(grid: Grid) -> list[tuple[int, int]]:
    """Per column, the most characters on each side of a decimal point."""
    halves = (
        [cell.halves() for cell in column if isinstance(cell, ShownNumber)] for column in zip(*grid.rows, strict=True)
    )
    return [(max((len(a) for a, _ in own), default=0), max((len(b) for _, b in own), default=0)) for own in halves]


def aligned(grid: Grid, space: str) -> Grid:
    """With numerals padded so that, set flush right, their points line up."""
    widths = half_widths(grid)
    rows = [
        [
            own + space * (right - len(own.halves()[1])) if isinstance(own, ShownNumber) else own
            for own, (_, right) in zip(row, widths, strict=True)
        ]
        for row in grid.rows
    ]
    return grid._replace(rows=rows)
