"""A page as plain data. Every string in it is text: each renderer escapes it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from betahat.present.mathematics import Expression, Row

Tone = Literal["plain", "strong", "quiet", "ok", "problem", "unknown"]
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Mixed(str):
    """Text with mathematics in it. As a string it is the plain form, so it can stand wherever a part takes text."""

    pieces: Sequence[str | Expression]

    def __new__(cls, pieces: Sequence[str | Expression]) -> Mixed:
        text = super().__new__(cls, "".join(piece if isinstance(piece, str) else piece.plain() for piece in pieces))
        text.pieces = pieces
        return text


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
