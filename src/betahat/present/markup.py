"""Parts as HTML with MathML, as Markdown, and as LaTeX that needs no packages."""

import re
from collections.abc import Callable, Sequence
from html import escape

from betahat.present.document import Code, Equation, Grid, Heading, Paragraph, Part, as_paragraph, pieces_of, visible
from betahat.present.mathematics import LATEX_SIGNS, Expression, text_width

_ESCAPES = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "²": "$^2$", "³": "$^3$",
}  # fmt: skip
_LINE_WIDTH = 70


def as_html(part: Part) -> str:
    if isinstance(part, Equation):
        # Browsers do not break a formula, so each piece is one of its own and the line wraps between them.
        pieces = "<wbr>".join(f'<math displaystyle="true">{piece.mathml()}</math>' for piece in part.formula.pieces())
        style = "margin:.6em 0 .6em 1.2em;padding:.25em 0;overflow:auto hidden"
        return f'<div class="equation" style="{style}">{pieces}</div>'
    if isinstance(part, Grid):
        head = f"<thead>{_row('th', part.header, part.text_columns)}</thead>" if part.header else ""
        body = "".join(_row("td", cells, part.text_columns) for cells in part.rows)
        return f'<div class="table"><table>{head}<tbody>{body}</tbody></table></div>'
    text = _html_text(part.text)
    if isinstance(part, Heading):
        return f"<h3>{text}</h3>"
    if isinstance(part, Code):
        return f"<pre><code>{text}</code></pre>"
    return f'<p class="{part.tone}">{f"<b>{text}</b>" if part.tone == "strong" else text}</p>'


def _text(text: str, escaped: Callable[[str], str], mathematics: Callable[[Expression], str]) -> str:
    return "".join(escaped(visible(own)) if isinstance(own, str) else mathematics(own) for own in pieces_of(text))


def _in_dollars(expression: Expression) -> str:
    return f"${expression.latex()}$"


def _html_text(text: str) -> str:
    return _text(text, escape, lambda expression: f"<math>{expression.mathml()}</math>")


def _row(tag: str, cells: Sequence[str | Paragraph], text_columns: int) -> str:
    sides = ["left"] * text_columns + ["right;white-space:nowrap"] * len(cells)
    written = (
        f'<{tag} class="{cell.tone}" style="text-align:{side}">{_html_text(cell.text)}</{tag}>'
        for cell, side in zip(map(as_paragraph, cells), sides, strict=False)
    )
    return f"<tr>{''.join(written)}</tr>"


def as_markdown(part: Part) -> str:
    if isinstance(part, Equation):
        return f"$$\n{' '.join(part.formula.latex().splitlines())}\n$$"
    if isinstance(part, Code):
        return "    " + visible(part.text)
    if isinstance(part, Grid):
        count = len(part.header or part.rows[0])
        rows = [
            [_markdown_text(as_paragraph(cell).text) for cell in row]
            for row in (part.header or [""] * count, *part.rows)
        ]
        rows.insert(1, [":--" if place < part.text_columns else "--:" for place in range(count)])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)
    text = _markdown_text(part.text).strip()
    if isinstance(part, Heading):
        return f"### {text}"
    # A paragraph that opens with a name such as "- a" or "1. b" is not a list.
    return f"**{text}**" if part.tone == "strong" else re.sub(r"^(\d*)([-+]|[.)](?= ))", r"\1\\\2", text)


def _markdown_text(text: str) -> str:
    return _text(text, lambda words: re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", escape(words, quote=False)), _in_dollars)


_ESCAPES |= {sign: f"\\{sign}" for sign in "&%$#_{}"} | {sign: f"${command}$" for sign, command in LATEX_SIGNS.items()}


def as_latex(part: Part) -> str:
    if isinstance(part, Equation):
        return _equation(part)
    if not isinstance(part, Grid):
        command = "paragraph" if isinstance(part, Heading) else "texttt" if isinstance(part, Code) else None
        return f"\\{command}{{{_latex_text(part.text)}}}" if command else _latex_text(part.text)
    count = len(part.header or part.rows[0])
    lines = [
        " & ".join(_latex_text(as_paragraph(cell).text) for cell in row) + r" \\"
        for row in (part.header, *part.rows)
        if row
    ]
    lines[1:1] = [r"\hline"] if part.header else []
    columns = "l" * part.text_columns + "r" * (count - part.text_columns)
    return "\n".join([f"\\begin{{tabular}}{{{columns}}}", r"\hline", *lines, r"\hline", r"\end{tabular}"])


def _latex_text(text: str) -> str:
    return _text(text, lambda words: words.translate(str.maketrans(_ESCAPES)), _in_dollars)


def _equation(equation: Equation) -> str:
    """LaTeX does not break a display, so a long one becomes several."""
    lines: list[str] = []
    room = 0
    for piece in equation.formula.pieces():
        if (width := text_width(piece.plain())) > room:
            lines.append("{}" if lines else "")
            room = _LINE_WIDTH
        lines[-1], room = f"{lines[-1]} {piece.latex()}", room - width
    return "\n".join(f"\\[{line} \\]" for line in lines)
