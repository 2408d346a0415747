"""A formula's expressions as trees, and the error that points into its text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from betahat.errors import FormulaError
from betahat.formula.calls import NOT_A_CALL, Function

PLAIN_NAME = r"(?:[^\W\d]|\.+[^\W\d])[\w.]*"


COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


@dataclass(frozen=True)
class Node:
    """An expression. Two are equal when their canonical texts are."""

    text: str
    # name, number, string, list, dot, group, negate, not, power, chain (`value` has its signs), call, keyword.
    kind: str = field(compare=False)
    value: Any = field(default=None, compare=False)
    parts: tuple[Node, ...] = field(default=(), compare=False)
    position: int = field(default=0, compare=False)
    function: Function = field(default=NOT_A_CALL, compare=False)

    @property
    def operands(self) -> tuple[Node, ...]:
        """The options of a call, such as a baseline, are not among them."""
        if self.kind != "call":
            return self.parts
        return tuple(part for part in self.parts[: self.function.operands] if part.kind != "keyword")

    def walk(self) -> Iterator[Node]:
        """Every node, each after its operands."""
        for part in self.operands:
            yield from part.walk()
        yield self

    def names(self) -> list[str]:
        """The columns that it reads."""
        return list(dict.fromkeys(node.value for node in self.walk() if node.kind == "name"))

    def calls(self, *functions: str) -> bool:
        return self.kind == "call" and self.value in functions

    @property
    def label(self) -> str:
        """As results show it: a bare column goes without backticks."""
        return self.value if self.kind == "name" else self.text


def quote(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if re.fullmatch(PLAIN_NAME, name) else "`" + re.sub(r"([`\\])", r"\\\1", name) + "`"


def name_node(name: str, position: int = 0) -> Node:
    return Node(quote(name), "name", name, position=position)


def power_node(base: Node, exponent: Node) -> Node:
    return Node(f"{base.text}^{exponent.text}", "power", parts=(base, exponent), position=base.position)


def unwrapped(node: Node) -> Node:
    """Without the brackets and calls that change no value."""
    while node.kind == "group" or node.function.keeps_values:
        node = node.parts[0]
    return node


def refuse(formula: str, position: int, reason: str) -> NoReturn:
    """Raise an error that points at a place in the formula."""
    start = max(0, position - 50)
    excerpt = re.sub(r"\s", " ", formula[start : position + 25])
    raise FormulaError(f"{reason}\n    {excerpt}\n    {' ' * (position - start)}^")


def bracketed(node: Node) -> Node:
    """Fit to be an operand of any sign."""
    is_bare = node.kind in ("power", "chain", "negate", "not")
    return Node(f"({node.text})", "group", parts=(node,), position=node.position) if is_bare else node


def is_comparison(node: Node) -> bool:
    return node.kind == "chain" and node.value[0] in COMPARISONS


def is_condition(node: Node) -> bool:
    """Whether it is true or false."""
    return node.kind == "not" or (node.kind == "chain" and node.value[0] in (*COMPARISONS, "&", "|"))


def text_choices(node: Node) -> list[str]:
    """What an ifelse() between texts can give, sorted; for anything else, nothing."""
    if not (node := unwrapped(node)).calls("ifelse"):
        return []
    found = [[own.value] if own.kind == "string" else text_choices(own) for own in map(unwrapped, node.parts[1:])]
    return sorted({*found[0], *found[1]}) if all(found) else []
