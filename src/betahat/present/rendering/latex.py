"""Parts as LaTeX that needs no packages."""

from betahat.present.document import Code, Equation, Grid, Heading, Part, as_paragraph, pieces_of, visible
from betahat.present.mathematics import LATEX_SIGNS, text_width

_ESCAPES = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "²": "$^2$", "³": "$^3$",
}  # fmt: skip
_ESCAPES |= {sign: f"\\{sign}" for sign in "&%$#_{}"} | {sign: f"${command}$" for sign, command in LATEX_SIGNS.items()}
_LINE_WIDTH = 70


def render(part: Part) -> str:
    """One part."""
    if isinstance(part, Equation):
        return _equation(part)
    if not isinstance(part, Grid):
        command = "paragraph" if isinstance(part, Heading) else "texttt" if isinstance(part, Code) else None
        return f"\\{command}{{{_text(part.text)}}}" if command else _text(part.text)
    count = len(part.header or part.rows[0])
    lines = [
        " & ".join(_text(as_paragraph(cell).text) for cell in row) + r" \\" for row in (part.header, *part.rows) if row
    ]
    lines[1:1] = [r"\hline"] if part.header else []
    columns = "l" * part.text_columns + "r" * (count - part.text_columns)
    return "\n".join([f"\\begin{{tabular}}{{{columns}}}", r"\hline", *lines, r"\hline", r"\end{tabular}"])


def _text(text: str) -> str:
    return "".join(
        "".join(_ESCAPES.get(character, character) for character in visible(piece))
        if isinstance(piece, str)
        else f"${piece.latex()}$"
        for piece in pieces_of(text)
    )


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
