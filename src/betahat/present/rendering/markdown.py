"""Parts as Markdown, with mathematics as LaTeX between dollar signs."""

import re
from html import escape

from betahat.present.document import Code, Equation, Grid, Heading, Part, as_paragraph, pieces_of, visible


def render(part: Part) -> str:
    """One part."""
    if isinstance(part, Equation):
        return f"$$\n{' '.join(part.formula.latex().splitlines())}\n$$"
    if isinstance(part, Code):
        return "    " + visible(part.text)
    if isinstance(part, Grid):
        count = len(part.header or part.rows[0])
        rows = [[_text(as_paragraph(cell).text) for cell in row] for row in (part.header or [""] * count, *part.rows)]
        rows.insert(1, [":--" if place < part.text_columns else "--:" for place in range(count)])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)
    text = _text(part.text).strip()
    if isinstance(part, Heading):
        return f"### {text}"
    # A paragraph that opens with a name such as "- a" or "1. b" is not a list.
    return f"**{text}**" if part.tone == "strong" else re.sub(r"^(\d*)([-+]|[.)](?= ))", r"\1\\\2", text)


def _text(text: str) -> str:
    return "".join(
        re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", escape(visible(piece), quote=False))
        if isinstance(piece, str)
        else f"${piece.latex()}$"
        for piece in pieces_of(text)
    )
