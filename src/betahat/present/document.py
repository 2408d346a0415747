"""A page as plain data. Every string in it is text: each renderer escapes it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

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
    """The title of the parts that follow."""

    text: str


class Paragraph(NamedTuple):
    """Prose, which wraps."""

    text: str
    tone: Tone = "plain"


class Code(NamedTuple):
    """One line to be copied, which is never wrapped."""

    text: str


class Grid(NamedTuple):
    """A table."""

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
    """A table's cell, with its tone."""
    return Paragraph(cell) if isinstance(cell, str) else cell


def pieces_of(text: str) -> Sequence[str | Expression]:
    """The stretches of words and of mathematics in some text."""
    return text.pieces if isinstance(text, Mixed) else [text]


class Page:
    """Prints as text, shows as HTML in a notebook, and converts to Markdown and LaTeX."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self.parts = list(parts)

    def __str__(self) -> str:
        from betahat.present.rendering.terminal import plain_text

        return plain_text(self.parts)

    __repr__ = __str__

    def show(self, console: Any) -> None:
        """Print on a Rich console. Prose wraps and a table that is too wide is stacked, so no digit is cut."""
        from betahat.present.rendering.terminal import show

        show(self.parts, console)

    def to_html(self) -> str:
        """A fragment that needs no style sheet or script. Mathematics is MathML."""
        from betahat.present.rendering.html import render

        return '<div class="betahat">\n' + "\n".join(map(render, self.parts)) + "\n</div>"

    def _repr_html_(self) -> str:
        # These classes keep a notebook's MathJax from reading a name with dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.to_html()}</div>'

    def to_markdown(self) -> str:
        """With pipe tables, and mathematics between dollar signs."""
        from betahat.present.rendering.markdown import render

        return "\n\n".join(map(render, self.parts)) + "\n"

    def to_latex(self) -> str:
        """A fragment that needs no packages."""
        from betahat.present.rendering.latex import render

        return "\n\n".join(map(render, self.parts)) + "\n"
