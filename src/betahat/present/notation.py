r"""Mathematics and prose written as short templates, such as `b_1 = \frac{#}{#}`.

A template is our own text. Each `#` takes the next value, which is never read as a template.
"""

import re
from collections import deque
from collections.abc import Iterator

from betahat.present.document import Mixed
from betahat.present.mathematics import Atom, Digits, Expression, Marked, Quotient, Row, Script

Value = str | Expression  # in mathematics, a string is a number
_TOKEN = re.compile(r"\\[a-z]+|[A-Za-z]+|−?[0-9]+|.")


def formula(template: str, *values: Value) -> Row:
    r"""A tree from `_`, `^`, braces, `\frac`, `\sqrt`, `\bar`, `\hat` and Unicode signs.

    A run of letters is a word, unless `~` parts them. A semicolon is the gap between two formulas on one line.
    """
    return _row(deque(_TOKEN.findall(template)), iter(values))


def mixed(template: str, *values: Value) -> Mixed:
    """Text, with mathematics between dollar signs."""
    given = iter(values)
    pieces: list[Value] = []
    for place, stretch in enumerate(template.split("$")):
        if place % 2:
            pieces.append(_row(deque(_TOKEN.findall(stretch)), given))
        else:
            for text in re.split("(#)", stretch):
                piece = next(given) if text == "#" else text
                pieces += piece.pieces if isinstance(piece, Mixed) else [piece]
    return Mixed(pieces)


def _row(tokens: deque[str], values: Iterator[Value], in_subscript: bool = False) -> Row:
    items: list[Expression] = []
    while tokens and (token := tokens.popleft()) != "}":
        if token in ("_", "^"):
            items[-1] = Script(items[-1], _argument(tokens, values, token == "_"), token == "^")
        elif token == r"\frac":
            items.append(Quotient(_argument(tokens, values), _argument(tokens, values)))
        elif token.startswith("\\"):
            items.append(Marked(token[1:], _argument(tokens, values)))
        elif token == "#":
            value = next(values)
            items += value.items if isinstance(value, Row) else [Digits(value) if isinstance(value, str) else value]
        elif token[-1].isdigit():
            items.append(Digits(token.replace("−", "-")))
        elif token.isalpha() and token != "Σ":
            is_word = len(token) > 1 and not (in_subscript and len(token) == 2)
            items += [Atom("word", token)] if is_word else [Atom("letter", letter) for letter in token]
        elif token == ";":
            items.append(Atom("gap", "   "))
        elif token != "~":
            items.append(Atom("space" if token == " " else "sign", token))
    return Row(tuple(items))


def _argument(tokens: deque[str], values: Iterator[Value], in_subscript: bool = False) -> Row:
    token = tokens.popleft()
    return _row(tokens if token == "{" else deque([token]), values, in_subscript)
