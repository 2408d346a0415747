"""A page as plain data, and its renderings. Every string in it is text: each renderer escapes it."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, Literal, NamedTuple

Tone = Literal["plain", "strong", "quiet", "ok", "problem", "unknown"]
_STYLES = {"plain": "", "strong": "bold", "quiet": "dim", "ok": "green", "problem": "bold red", "unknown": "yellow"}
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "²": r"$^2$",
    "×": r"$\times$",
}
_LATEX |= {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "−": "$-$",
}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    text: str
    tone: Tone = "plain"


class Code(NamedTuple):
    """One line to be copied, which is never wrapped."""

    text: str


class Grid(NamedTuple):
    header: Sequence[str]  # empty for a table without one
    rows: Sequence[Sequence[str | Paragraph]]
    text_columns: int = 1  # this many leading columns are words, set flush left; the rest are numbers


Part = Heading | Paragraph | Code | Grid


def visible(text: str) -> str:
    """With control characters spelt out, so that a column's name cannot move the cursor or start a new line."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", escape(visible(text), quote=False))


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in visible(text))


def _text(cell: str | Paragraph) -> str:
    return cell if isinstance(cell, str) else cell.text


class Page:
    """Prints as text, shows as HTML in a notebook, and converts to Markdown and LaTeX."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self.parts = list(parts)

    def __str__(self) -> str:
        from io import StringIO

        from rich.console import Console

        width = max(shutil.get_terminal_size((100, 24)).columns, 40)
        console = Console(file=(text := StringIO()), width=width, color_system=None, force_jupyter=False)
        self.show(console)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    __repr__ = __str__

    def show(self, console: Any) -> None:
        """Print on a Rich console. Prose wraps and a table that is too wide is stacked, so no digit is cut."""
        from rich.text import Text

        for place, part in enumerate(self.parts):
            if place and not (isinstance(self.parts[place - 1], Heading) or _run_on(self.parts[place - 1], part)):
                console.print()
            if isinstance(part, Grid):
                for table in _rich_tables(part, console.width):
                    console.print(table)
            elif isinstance(part, Code):
                console.print(Text("    " + visible(part.text), "cyan"), soft_wrap=True)
            else:
                console.print(Text(visible(part.text), "bold" if isinstance(part, Heading) else _STYLES[part.tone]))

    def to_html(self) -> str:
        """A fragment, with no styles of its own."""
        return '<div class="betahat">\n' + "\n".join(map(_html, self.parts)) + "\n</div>"

    def _repr_html_(self) -> str:
        # These classes keep a notebook's MathJax from reading a name with dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.to_html()}</div>'

    def to_markdown(self) -> str:
        return "\n\n".join(map(_markdown, self.parts)) + "\n"

    def to_latex(self) -> str:
        """A fragment that needs no packages."""
        return "\n\n".join(map(_latex, self.parts)) + "\n"


def _run_on(before: Part, part: Part) -> bool:
    """Whether no blank line goes between: plain lines stay together, and a quiet one stays under what it explains."""
    if isinstance(part, Code):
        return isinstance(before, Paragraph | Code)
    return isinstance(part, Paragraph) and (
        part.tone == "quiet" or (isinstance(before, Paragraph) and before.tone == part.tone)
    )


def _rich_tables(grid: Grid, width: int) -> list[Any]:
    from rich.cells import cell_len
    from rich.table import Table
    from rich.text import Text

    cells = [
        [Text(visible(_text(cell)), "" if isinstance(cell, str) else _STYLES[cell.tone]) for cell in row]
        for row in grid.rows
    ]
    header = [Text(visible(title)) for title in grid.header]
    sizes = [
        max(cell_len(cell.plain) for cell in column)
        for column in zip(*([header] if header else []), *cells, strict=True)
    ]
    words, groups, room = list(range(grid.text_columns)), [], 0
    for column in range(grid.text_columns, len(sizes)):
        if sizes[column] + 2 > room:
            groups.append(list(words))
            room = width - sum(min(sizes[word], width // 3) for word in words)
        groups[-1].append(column)
        room -= sizes[column] + 2
    tables = []
    for group in groups or [words]:
        table = Table(box=None, pad_edge=False, show_header=bool(header))
        for column in group:
            is_word = column < grid.text_columns
            short = not is_word or sizes[column] <= min(16, width // 3)
            table.add_column(
                header[column] if header else "", justify="left" if is_word else "right", no_wrap=short, overflow="fold"
            )
        for row in cells:
            table.add_row(*(row[column] for column in group))
        tables.append(table)
    return tables


def _html(part: Part) -> str:
    if not isinstance(part, Grid):
        text = escape(visible(part.text))
        if isinstance(part, Paragraph):
            return f'<p class="{part.tone}">{f"<b>{text}</b>" if part.tone == "strong" else text}</p>'
        return f"<h3>{text}</h3>" if isinstance(part, Heading) else f"<pre><code>{text}</code></pre>"

    def row(tag: str, cells: Sequence[str | Paragraph]) -> str:
        return "<tr>" + "".join(
            f'<{tag} class="{"plain" if isinstance(cell, str) else cell.tone}" '
            f'style="text-align:{"left" if place < part.text_columns else "right"}">{escape(visible(_text(cell)))}</{tag}>'
            for place, cell in enumerate(cells)
        ) + "</tr>"  # fmt: skip

    head = f"<thead>{row('th', part.header)}</thead>" if part.header else ""
    return f'<div class="table"><table>{head}<tbody>{"".join(row("td", cells) for cells in part.rows)}</tbody></table></div>'


def _markdown(part: Part) -> str:
    if isinstance(part, Code):
        return "    " + visible(part.text)
    if not isinstance(part, Grid):
        text = markdown_text(part.text)
        return f"### {text}" if isinstance(part, Heading) else f"**{text}**" if part.tone == "strong" else text
    count = len(part.header or part.rows[0])
    rows = [[markdown_text(_text(cell)) for cell in row] for row in (part.header or [""] * count, *part.rows)]
    rows.insert(1, [":--" if place < part.text_columns else "--:" for place in range(count)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _latex(part: Part) -> str:
    if not isinstance(part, Grid):
        command = "paragraph" if isinstance(part, Heading) else "texttt" if isinstance(part, Code) else None
        return f"\\{command}{{{latex_text(part.text)}}}" if command else latex_text(part.text)
    count = len(part.header or part.rows[0])
    lines = [" & ".join(latex_text(_text(cell)) for cell in row) + r" \\" for row in (part.header, *part.rows) if row]
    lines[1:1] = [r"\hline"] if part.header else []
    columns = "l" * part.text_columns + "r" * (count - part.text_columns)
    return "\n".join([f"\\begin{{tabular}}{{{columns}}}", r"\hline", *lines, r"\hline", r"\end{tabular}"])
