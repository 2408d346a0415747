"""The closed grammar of formulas: text to a tree. Nothing in a formula is ever run as Python."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from betahat.errors import FormulaError, suggestion
from betahat.formula.functions import FUNCTIONS, NOT_A_CALL, Function, Shift
from betahat.limits import MOST_FORMULA_LENGTH, MOST_NESTED_SHIFTS, MOST_NESTING

_PLAIN_NAME = r"(?:[^\W\d]|\.+[^\W\d])[\w.]*"
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<name>{_PLAIN_NAME}) | (?P<quoted>`(?:[^`\\]|\\.)+`) | (?P<string>"[^"]*"|'[^']*')
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<sign>\*\*|[<>=!]=|[-+*/:^~(),.<>=|\[\]]) | (?P<end>\Z) | (?P<stray>.))""",
    re.VERBOSE | re.DOTALL,
)
_LAGGED = re.compile(rf"lag\(({_PLAIN_NAME}|`(?:[^`\\]|\\.)+`)(?:, (-?[0-9]+))?\)", re.DOTALL)
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_BINDING = (COMPARISONS, ("+", "-"), ("*", "/"), (":",))  # loosest first
_OTHER_SPELLINGS = {"baseline": "base", "ref": "base", "reference": "base"}
_TRUTHS = {"True": True, "TRUE": True, "False": False, "FALSE": False}


@dataclass(frozen=True)
class Node:
    """An expression. Two are equal when their canonical texts are."""

    text: str
    # One of name, number, string, list, dot, group, negate, power, chain (`value` holds its signs), call, keyword.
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
    return name if re.fullmatch(_PLAIN_NAME, name) else "`" + re.sub(r"([`\\])", r"\\\1", name) + "`"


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


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


class _Parser:
    def __init__(self, text: str, shift: int = 0) -> None:
        """With a `shift`, each name stands for its column so many periods earlier."""
        if len(text) > MOST_FORMULA_LENGTH:
            raise FormulaError(
                f"The formula has {len(text):,} characters, and the limit is {MOST_FORMULA_LENGTH:,}. "
                "A dot stands for all other columns, as in 'y ~ .'."
            )
        self.text, self.depth, self.shift, self.open_shifts = text, 0, shift, 0
        matches = ((match, match.lastgroup or "") for match in _TOKEN.finditer(text.rstrip()))
        self.tokens = (_Token(kind, match[kind], match.start(kind)) for match, kind in matches)
        self.token = _Token("", "", 0)
        self.advance()

    def advance(self) -> _Token:
        passed, self.token = self.token, next(self.tokens, self.token)
        if self.token.kind == "stray":
            is_quote = self.token.text in "`'\""
            hint = "It is never closed." if is_quote else "Put a column name that has it in `backticks`."
            self.fail(f"A formula cannot have {self.token.text!r} here. {hint}")
        return passed

    def fail(self, reason: str) -> NoReturn:
        refuse(self.text, self.token.position, reason)

    def at(self, *signs: str) -> bool:
        return self.token.kind == "sign" and self.token.text in signs

    def expect(self, sign: str, reason: str) -> None:
        if not (self.at(sign) if sign else self.token.kind == "end"):
            if self.at("|") and sign == ")":
                reason = "Random effects are out of scope. For fixed ones, end the formula with them: 'y ~ x | firm'."
            elif self.at("[", "]"):
                reason = (
                    f"A formula cannot have {self.token.text!r} here. Put a column name that has it in `backticks`."
                )
            elif self.token.kind not in ("sign", "end"):
                word = self.token.text
                reason = f"An operator such as + is missing before {word}. A name with spaces needs `backticks`."
            self.fail(reason)
        self.advance()

    def finish(self) -> None:
        self.expect("", f"{self.token.text!r} does not belong here.")

    def expression(self, level: int = 0) -> Node:
        """Operators of one strength make a flat chain, so that a long sum is no deeper than a short one."""
        if level == len(_BINDING):
            return self.unary()
        parts, signs = [self.expression(level + 1)], []
        while self.at(*_BINDING[level]):
            signs.append(self.advance().text)
            parts.append(self.expression(level + 1))
        if not signs:
            return parts[0]
        spaced = (sign if sign in "/:" else f" {sign} " for sign in signs)
        rest = "".join(sign + part.text for sign, part in zip(spaced, parts[1:], strict=True))
        return Node(parts[0].text + rest, "chain", tuple(signs), tuple(parts), parts[0].position)

    def unary(self) -> Node:
        self.depth += 1
        if self.depth > MOST_NESTING:
            self.fail(f"The formula nests more than {MOST_NESTING} deep, which is the limit.")
        if self.at("-", "+"):
            sign, node = self.advance(), self.unary()
            if sign.text == "-":
                node = Node(f"-{node.text}", "negate", parts=(node,), position=sign.position)
        else:
            node = self.atom()
            if self.at("^", "**"):
                self.advance()
                node = power_node(node, self.unary())
        self.depth -= 1
        return node

    def atom(self) -> Node:
        kind, text, position = self.token
        if self.at("["):
            return self.values("]")
        if kind == "end" or (kind == "sign" and text not in ("(", ".")):
            self.fail("A column name or a number is missing here.")
        self.advance()
        if kind == "name" and self.at("("):
            return self.values(")") if text == "c" else self.call(text, position)
        if kind in ("name", "quoted"):
            name = re.sub(r"\\([`\\])", r"\1", text[1:-1]) if kind == "quoted" else text
            return _lagged_node(name, self.shift, position)
        if kind == "number":
            return Node(text, kind, float(text), position=position)
        if kind == "string":
            return Node(text, kind, text[1:-1], position=position)
        if text == ".":
            return Node(text, "dot", position=position)
        inner = self.expression()
        self.expect(")", "A closing parenthesis is missing here.")
        return Node(f"({inner.text})", "group", parts=(inner,), position=position)

    def values(self, end: str) -> Node:
        """A list, as [1, 2] or as R's c(1, 2)."""
        parts: list[Node] = []
        position = self.token.position
        while not parts or self.at(","):
            self.advance()
            parts.append(self.expression())
        self.expect(end, f"A closing {end} is missing here.")
        text = f"[{', '.join(part.text for part in parts)}]"
        return Node(text, "list", tuple(self.plain_value(part, "A list") for part in parts), position=position)

    def plain_value(self, node: Node, owner: str) -> Any:
        if node.kind == "negate" and node.parts[0].kind == "number":
            return -node.parts[0].value
        if node.kind not in ("number", "string", "name", "list"):
            refuse(self.text, node.position, f"{owner} takes a plain value, such as 2, True or 'text'.")
        return _TRUTHS.get(node.value, node.value) if node.kind == "name" else node.value

    def call(self, name: str, position: int) -> Node:
        if name not in FUNCTIONS:
            refuse(self.text, position, f"A formula has no function {name!r}. {suggestion(name, FUNCTIONS)}")
        parts: list[Node] = []
        shift, is_shift = self.shift, FUNCTIONS[name] is Shift
        self.open_shifts += is_shift
        if self.open_shifts > MOST_NESTED_SHIFTS:
            refuse(self.text, position, f"lag() and diff() nest at most {MOST_NESTED_SHIFTS} deep.")
        while not parts or self.at(","):
            self.advance()
            self.shift = shift if len(parts) < FUNCTIONS[name].operands else 0  # an option is no column
            part = self.expression()
            if part.kind == "name" and self.at("="):
                self.advance()
                given = self.expression()
                part = Node(f"{part.text}={given.text}", "keyword", part.value, (given,), part.position)
            parts.append(part)
        self.expect(")", "A closing parenthesis is missing here.")
        self.shift, self.open_shifts = shift, self.open_shifts - is_shift
        operands = sum(part.kind != "keyword" for part in parts[: FUNCTIONS[name].operands])
        options = self.options(name, parts[max(operands, 1) :])
        if parts[0].kind == "keyword":
            refuse(self.text, parts[0].position, f"{name}() takes a column first. To compare, write ==.")
        if (FUNCTIONS[name].is_learned or is_shift) and not parts[0].names():
            refuse(self.text, position, f"{name}() takes a column.")
        try:
            function = FUNCTIONS[name](name, options)
        except FormulaError as error:
            refuse(self.text, position, str(error))
        call = Node(f"{name}({', '.join(part.text for part in parts)})", "call", name, tuple(parts), position, function)
        return _shifted(call, function.periods) if isinstance(function, Shift) else call

    def options(self, function: str, parts: list[Node]) -> dict[str, Any]:
        """The arguments after a call's first, by name."""
        allowed, found = FUNCTIONS[function].takes, {}
        for place, part in enumerate(parts):
            name = allowed[place] if place < len(allowed) else ""
            if part.kind == "keyword":
                name, part = _OTHER_SPELLINGS.get(part.value, part.value), part.parts[0]
            if name not in allowed or name in found:
                takes = "".join(f", {option}=" for option in allowed)
                refuse(self.text, part.position, f"This argument does not fit {function}(x{takes}).")
            found[name] = self.plain_value(part, f"{name}=")
        return found


def _shifted(call: Node, periods: int) -> Node:
    """A call of lag() or diff(), as arithmetic on lagged columns."""
    now = call.parts[0]
    if call.value == "lag" and now.kind == "name":
        return _lagged_node(now.value, periods, call.position)
    then = _Parser(now.text, periods).expression()
    change = Node(f"({now.text}) - ({then.text})", "chain", ("-",), (now, then), call.position)
    return replace(call, parts=(then if call.value == "lag" else change,))


def _lagged_node(name: str, periods: int, position: int) -> Node:
    """A lagged column goes by the text of its call, and the source must supply it."""
    if not periods:
        return name_node(name, position)
    name, earlier = lag_of(name)
    if not (periods := periods + earlier):
        return name_node(name, position)
    text = f"lag({quote(name)}{'' if periods == 1 else f', {periods}'})"
    return Node(text, "name", text, position=position)


def lag_of(name: str) -> tuple[str, int]:
    """The column that a name is a lag of, and by how many periods; 0 for any other name."""
    if not (name.startswith("lag(") and (parts := _LAGGED.fullmatch(name))):
        return name, 0
    return parse_expression(parts[1]).value, int(parts[2] or 1)


class Formula(NamedTuple):
    left: Node
    right: Node
    effects: Node | None  # after the bar


@lru_cache(maxsize=256)
def parse_formula(text: str) -> Formula:
    parser, effects = _Parser(text), None
    if parser.at("~"):
        parser.fail("The column to predict is missing before the ~, as in 'price ~ sq_ft'.")
    left = parser.expression()
    parser.expect("~", "A formula needs a ~ after the column to predict, as in 'price ~ sq_ft'.")
    right = parser.expression()
    if parser.at("|"):
        parser.advance()
        effects = parser.expression()
        if parser.at("|", "~", "["):
            out_of_scope = "Write a slope for each level as a term, such as x:firm." if parser.at("[") else ""
            parser.fail(out_of_scope or "A formula has one bar, before its fixed effects, and no instruments.")
    parser.finish()
    return Formula(left, right, effects)


def parse_expression(text: str) -> Node:
    parser = _Parser(text)
    node = parser.expression()
    parser.finish()
    return node
