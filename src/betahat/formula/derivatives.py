"""Exact derivatives of a formula's expressions, row by row. A plain 0.0 stands for zero in every row."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from betahat.formula.evaluation import Evaluator
from betahat.formula.functions import Either
from betahat.formula.tree import Node, is_condition


def slope(evaluator: Evaluator, node: Node, along: Node) -> Any:
    """With respect to a column, or to any expression that is part of it."""
    if node == along:
        return 1.0
    if along not in node.walk() or is_condition(node):
        return 0.0
    inner = partial(slope, evaluator, along=along)
    if node.kind == "call":
        return column_slopes(evaluator, node, along)[0]
    if node.kind in ("group", "negate"):
        return inner(node.parts[0]) if node.kind == "group" else -inner(node.parts[0])
    total, found = evaluator.value(node.parts[0]), inner(node.parts[0])
    if node.kind == "power":
        power = evaluator.value(node.parts[1])
        found = found * power * total ** (power - 1) if along in node.parts[0].walk() else 0.0
        return found + inner(node.parts[1]) * total**power * np.log(total) if along in node.parts[1].walk() else found
    for sign, part in zip(node.value, node.parts[1:], strict=True):
        value, own = evaluator.value(part), inner(part)
        if sign == "*":
            total, found = total * value, found * value + total * own
        elif sign == "/":
            total, found = total / value, (found - total / value * own) / value
        elif sign == "%%":
            total, found = total % value, found - total // value * own
        else:
            total, found = (total + value, found + own) if sign == "+" else (total - value, found - own)
    return found


def column_slopes(evaluator: Evaluator, variable: Node, along: Node) -> list[Any]:
    """Of each column that a numeric variable makes."""
    if variable.kind != "call" or variable == along:
        return [slope(evaluator, variable, along)]
    if isinstance(variable.function, Either):
        return [evaluator.either(variable, partial(slope, evaluator, along=along))]
    inner = slope(evaluator, variable.parts[0], along)
    outer = variable.function.slopes(evaluator.argument(variable), evaluator.learned.get(variable.text))
    return outer if isinstance(inner, float) and inner == 1 else [inner * own for own in outer]


def smooth_inputs(node: Node) -> Iterator[Node]:
    """What it varies smoothly with: columns, and step functions such as year(), whose own arguments it does not."""
    if node.kind == "name" or (node.function.is_step and node.names()):
        yield node
    elif not is_condition(node):
        for part in node.operands[node.calls("ifelse") :]:
            yield from smooth_inputs(part)
