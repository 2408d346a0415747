"""Parts as HTML with MathML, as Markdown, and as LaTeX that needs no packages."""

import re
import textwrap
from collections.abc import Callable, Sequence
from html import escape

from betahat.present.document import (
    Code,
    Equation,
    Grid,
    Heading,
    Paragraph,
    Part,
    ShownNumber,
    aligned,
    as_paragraph,
    half_widths,
    pieces_of,
    visible,
)
from betahat.present.mathematics import LATEX_SIGNS, Expression, text_width

_ESCAPES = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "²": "$^2$", "³": "$^3$",
}  # fmt: skip
_LINE_WIDTH = 70
_SIZES = {"": 62, r"\small": 70, r"\footnotesize": 76}  # the characters that fit across an article's 345 points


def as_html(part: Part) -> str:
    if isinstance(part, Equation):
        # Browsers do not break a formula, so each piece is one of its own and the line wraps between them.
        pieces = "<wbr>".join(f'<math displaystyle="true">{piece.mathml()}</math>' for piece in part.formula.pieces())
        style = "margin:.6em 0 .6em 1.2em;padding:.25em 0;overflow:auto hidden"
        return f'<div class="equation" style="{style}">{pieces}</div>'
    if isinstance(part, Grid) and part.rules:
        return _html_for_paper(part)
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


def _html_for_paper(grid: Grid) -> str:
    """A number is two cells, which meet at its decimal point."""
    lines = []
    for place, (label, *cells) in enumerate((grid.header, *grid.rows), -1):
        tag, rule = "th" if place < 0 else "td", "1px solid" if place in (-1, *grid.rules) else "none"
        pieces = [("", "left;padding:.1em .6em .1em 0", as_paragraph(label).text)]
        for cell in cells:
            if isinstance(cell, ShownNumber):
                sides = "right;padding:.1em 0 .1em .8em", "left;padding:.1em .8em .1em 0"
                pieces += zip(("", ""), (f"{side};white-space:nowrap" for side in sides), cell.halves(), strict=True)
            else:
                pieces.append((' colspan="2"', "center;padding:.1em .6em", as_paragraph(cell).text))
        row = (
            f'<{tag}{span} style="border-top:{rule};text-align:{side}">{_html_text(text)}</{tag}>'
            for span, side, text in pieces
        )
        lines.append(f"<tr>{''.join(row)}</tr>")
    style = "border-collapse:collapse;border-bottom:1px solid;font-variant-numeric:tabular-nums"
    body = f"<thead>{lines[0]}</thead><tbody>{''.join(lines[1:])}</tbody>"
    return f'<div class="table"><table style="{style}">{body}</table></div>'


def as_markdown(part: Part) -> str:
    if isinstance(part, Equation):
        return f"$$\n{' '.join(part.formula.latex().splitlines())}\n$$"
    if isinstance(part, Code):
        return "    " + visible(part.text)
    if isinstance(part, Grid):
        part = aligned(part, "\N{FIGURE SPACE}") if part.rules else part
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
        return f"\\{command}{{{_latex_text(part.text)}}}" if command else _latex_paragraph(part)
    if part.rules:
        return _latex_for_paper(part)
    count = len(part.header or part.rows[0])
    lines = [
        " & ".join(_latex_text(as_paragraph(cell).text) for cell in row) + r" \\"
        for row in (part.header, *part.rows)
        if row
    ]
    lines[1:1] = [r"\hline"] if part.header else []
    columns = "l" * part.text_columns + "r" * (count - part.text_columns)
    return "\n".join([f"\\begin{{tabular}}{{{columns}}}", r"\hline", *lines, r"\hline", r"\end{tabular}"])


def _latex_paragraph(part: Heading | Paragraph | Code) -> str:
    text = _latex_text(part.text)
    return rf"\noindent{{\footnotesize {text}\par}}" if getattr(part, "tone", "") == "quiet" else text


def _latex_for_paper(grid: Grid) -> str:
    """Words wrap and the type shrinks to fit the page. Columns that still do not fit go in a further table."""
    texts = [[as_paragraph(cell).text for cell in row] for row in (grid.header, *grid.rows)]
    longest = [max(map(len, column)) for column in zip(*texts, strict=True)]
    widths = [max(sum(halves), min(most, 10)) for halves, most in zip(half_widths(grid), longest, strict=True)]
    size = next(
        (size for size, room in _SIZES.items() if longest[0] + sum(widths[1:]) + 2 * len(widths) <= room), [*_SIZES][-1]
    )
    groups: list[list[int]] = [[]]
    for column in range(1, len(widths)):
        if groups[-1] and sum(widths[own] + 2 for own in (*groups[-1], column)) > _SIZES[size] - min(longest[0], 16):
            groups.append([])
        groups[-1].append(column)
    tables = []
    for group in groups:
        lines, room = [], _SIZES[size] - sum(widths[own] + 2 for own in group) - 1
        for place, row in enumerate(texts, -1):
            lines += [r"\hline"] * (place in (-1, *grid.rules))
            cells = (_latex_cell(row[own], widths[own]) for own in group)
            lines.append(" & ".join((_stacked(row[0], max(room, 14), "l"), *cells)) + r" \\")
        start = r"\noindent{" + size + r"\def\arraystretch{1.15}\setlength{\tabcolsep}{4pt}"
        start += r"\begin{tabular}{@{}l" + "r@{}l" * len(group) + "@{}}"
        tables.append("\n".join((start, *lines, r"\hline", r"\end{tabular}}\smallskip")))
    return "\n\n".join(tables)


def _latex_cell(text: str, width: int) -> str:
    if not isinstance(text, ShownNumber):
        return rf"\multicolumn{{2}}{{c}}{{{_stacked(text, width, 'c')}}}" if text else "&"
    return " & ".join(
        re.sub(r"\*+", r"$^{\g<0>}$", half.replace("-", "$-$")).replace("$$", "") for half in text.halves()
    )


def _stacked(text: str, width: int, side: str) -> str:
    lines = [_latex_text(line) for line in textwrap.wrap(visible(text), width)]
    joined = r" \\ ".join(lines)
    return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{joined}\end{{tabular}}" if len(lines) > 1 else joined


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
