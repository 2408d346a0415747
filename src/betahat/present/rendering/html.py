"""Parts as HTML, with mathematics as MathML."""

from collections.abc import Sequence
from html import escape

from betahat.present.document import Code, Equation, Grid, Heading, Paragraph, Part, as_paragraph, pieces_of, visible


def render(part: Part) -> str:
    """One part."""
    if isinstance(part, Equation):
        # Browsers do not break a formula, so each piece is one of its own and the line wraps between them.
        pieces = "<wbr>".join(f'<math displaystyle="true">{piece.mathml()}</math>' for piece in part.formula.pieces())
        style = "margin:.6em 0 .6em 1.2em;padding:.25em 0;overflow:auto hidden"
        return f'<div class="equation" style="{style}">{pieces}</div>'
    if isinstance(part, Grid):
        head = f"<thead>{_row('th', part.header, part.text_columns)}</thead>" if part.header else ""
        body = "".join(_row("td", cells, part.text_columns) for cells in part.rows)
        return f'<div class="table"><table>{head}<tbody>{body}</tbody></table></div>'
    text = _text(part.text)
    if isinstance(part, Heading):
        return f"<h3>{text}</h3>"
    if isinstance(part, Code):
        return f"<pre><code>{text}</code></pre>"
    return f'<p class="{part.tone}">{f"<b>{text}</b>" if part.tone == "strong" else text}</p>'


def _text(text: str) -> str:
    return "".join(
        escape(visible(piece)) if isinstance(piece, str) else f"<math>{piece.mathml()}</math>"
        for piece in pieces_of(text)
    )


def _row(tag: str, cells: Sequence[str | Paragraph], text_columns: int) -> str:
    sides = ["left"] * text_columns + ["right;white-space:nowrap"] * len(cells)
    written = (
        f'<{tag} class="{cell.tone}" style="text-align:{side}">{_text(cell.text)}</{tag}>'
        for cell, side in zip(map(as_paragraph, cells), sides, strict=False)
    )
    return f"<tr>{''.join(written)}</tr>"
