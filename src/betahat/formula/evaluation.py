"""The values of a formula's expressions on one chunk."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from betahat.columns import (
    Chunk,
    Kind,
    Labels,
    days,
    labels_of,
    labels_of_numbers,
    level_text,
    row_name,
)
from betahat.core.block import Array
from betahat.core.double import Double, Number, rounded, widen
from betahat.errors import BetahatError
from betahat.formula.functions import ELEMENTWISE, FACTOR, degree, options
from betahat.formula.polynomials import Recurrence
from betahat.formula.syntax import COMPARISONS, Node

_OPERATORS = {
    "+": operator.add, "-": operator.sub, "<": operator.lt, "<=": operator.le,
    ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
_HIGHEST_EXACT_POWER = 64


def unwrapped(node: Node) -> Node:
    """Without the brackets and calls that change no value."""
    while node.kind == "group" or node.calls("I", "offset", *FACTOR):
        node = node.parts[0]
    return node


def is_comparison(node: Node) -> bool:
    return node.kind == "chain" and node.value[0] in COMPARISONS


def forms_products(node: Node) -> bool:
    """Whether the precise route gives it more digits than the fast one."""
    return any(
        part.kind == "power"
        or (part.kind == "chain" and "*" in part.value)
        or (part.calls("poly") and options(part).get("raw"))
        for part in node.walk()
    )


class Evaluator:
    """Arithmetic is in float64, except that with `precise` products and whole powers are double-double.

    A missing or infinite input always gives a result that is not finite, so no later step can overlook it.
    """

    def __init__(
        self, chunk: Chunk, kinds: Mapping[str, Kind], learned: Mapping[str, Recurrence], precise: bool
    ) -> None:
        self.chunk, self.kinds, self.learned, self.precise = chunk, kinds, learned, precise
        self._known: dict[str, list[Number]] = {}

    def numbers(self, name: str) -> Array:
        """A column as it lies, in any numeric type."""
        column = self.chunk.columns[name]
        if not isinstance(column, Labels):
            return column
        values = column.labels
        if values.dtype == object:
            try:
                if self.kinds.get(name) != "date":
                    raise ValueError
                values = days(values.astype("M8[us]"))
            except ValueError:
                row = int(np.argmax(column.codes >= 0)) if self.chunk.rows else 0
                example = (
                    f": {row_name(self.chunk.start + row)} has {values[column.codes[row]]!r}" if self.chunk.rows else ""
                )
                raise BetahatError(f"Column {name!r} must hold numbers here, but holds text{example}.") from None
        return Labels(column.codes, values).numbers()

    def labels(self, variable: Node) -> Labels:
        """A factor's value in each row."""
        inner = unwrapped(variable)
        if inner.kind == "name":
            return labels_of(self.chunk.columns[inner.value], self.kinds.get(inner.value))
        values = rounded(self.value(inner))
        if is_comparison(inner):
            return Labels(np.where(values == values, values, -1).astype(np.int32), np.array([False, True]))
        return labels_of_numbers(values + 0 * values)

    def columns(self, variable: Node) -> list[Number]:
        """A numeric variable's columns: one, or one per degree of `poly`."""
        if variable.text not in self._known:
            if not variable.calls("poly"):
                found = [self.value(variable)]
            elif variable.text in self.learned:
                found = self.learned[variable.text].columns(rounded(self.value(variable.parts[0])))
            else:
                found = [self.value(variable.parts[0])]
                while len(found) < degree(variable):
                    found.append(self.product(found[-1], found[0]))
            self._known[variable.text] = found
        return self._known[variable.text]

    def product(self, a: Number, b: Number) -> Number:
        return widen(a) * b if self.precise else a * b

    def value(self, node: Node) -> Any:
        node = unwrapped(node)
        if node.kind == "name":
            return self.numbers(node.value).astype(np.float64, copy=False)
        if node.kind == "number":
            return np.float64(node.value)
        if node.kind == "string":
            raise BetahatError(
                f"The text {node.text} can only be compared with a column. Column names go in `backticks`."
            )
        if is_comparison(node):
            return self._compare(node)
        first = self.value(node.parts[0])
        if node.kind == "negate":
            return -first
        if node.kind == "power":
            return self._power(first, rounded(self.value(node.parts[1])))
        if node.kind == "chain":
            return reduce(self._step, zip(node.value, node.parts[1:], strict=True), first)
        first = rounded(first)
        if node.value in ELEMENTWISE:
            result = ELEMENTWISE[node.value](first)
            return result + 0 * first if node.value == "exp" else result
        learned = self.learned[node.text]
        return (
            learned.centred(first) / learned.standard_deviation() if node.value == "scale" else learned.centred(first)
        )

    def _step(self, total: Number, following: tuple[str, Node]) -> Number:
        sign, value = following[0], self.value(following[1])
        if sign == "*":
            return self.product(total, value)
        if sign == "/":
            return total / value + 0 * rounded(value)
        return _OPERATORS[sign](total, value)

    def _power(self, base: Number, exponent: Any) -> Number:
        if np.ndim(exponent) or not (1 <= exponent <= _HIGHEST_EXACT_POWER and exponent.is_integer()):
            return rounded(base) ** exponent + 0 * (rounded(base) + exponent)
        result = base
        for bit in bin(int(exponent))[3:]:
            result = self.product(result, result)
            result = self.product(result, base) if bit == "1" else result
        return result

    def _compare(self, node: Node) -> Array:
        compare, sides = _OPERATORS[node.value[0]], [unwrapped(part) for part in node.parts]
        for text, other, flipped in ((sides[1], sides[0], False), (sides[0], sides[1], True)):
            if text.kind == "string" and other.kind == "name":
                if self.kinds.get(other.value) == "date":
                    values, day = self.value(other), _day(text)
                    return (compare(day, values) if flipped else compare(values, day)) + 0 * values
                if node.value[0] not in ("==", "!="):
                    raise BetahatError(f"In {node.text}, text can only be compared with == or !=.")
                codes, labels, _ = self.labels(other)
                return np.array([*(compare(level_text(label), text.value) for label in labels.tolist()), np.nan])[codes]
        a, b = (rounded(self.value(side)) for side in sides)
        return compare(a, b) + (0 * a + 0 * b)


def _day(text: Node) -> Any:
    try:
        return days(np.array(text.value, "M8[us]"))
    except ValueError:
        raise BetahatError(
            f"{text.text} is compared with dates, so write it as year-month-day, like '2024-03-01'."
        ) from None


def split(value: Number) -> tuple[Array, Array | None]:
    """A column's rounded values, and what rounding took."""
    return (value.high, value.low) if isinstance(value, Double) else (value, None)
