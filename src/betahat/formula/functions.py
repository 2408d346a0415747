"""The functions that a formula may call, and the arguments that each takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from betahat.errors import suggestion
from betahat.formula.syntax import Node, refuse
from betahat.limits import MOST_DEGREE

ELEMENTWISE = {
    "log": np.log, "log1p": np.log1p, "log2": np.log2, "log10": np.log10, "exp": np.exp,
    "sqrt": np.sqrt, "abs": np.abs, "sin": np.sin, "cos": np.cos,
}  # fmt: skip
FACTOR = ("C", "factor")
LEARNED = ("center", "scale", "poly")
_ALL = (*ELEMENTWISE, *FACTOR, *LEARNED, "I", "offset")
_OPTIONS = {"C": ("base",), "factor": ("base",), "poly": ("degree", "raw")}
_OTHER_SPELLINGS = {"baseline": "base", "ref": "base", "reference": "base"}
_TRUTHS = {"True": True, "TRUE": True, "False": False, "FALSE": False}


def check_name(formula: str, function: str, position: int) -> None:
    if function not in _ALL:
        refuse(formula, position, f"A formula has no function {function!r}. {suggestion(function, _ALL)}")


def options(call: Node, formula: str = "") -> dict[str, Any]:
    """The arguments after the first, by name."""
    allowed, found = _OPTIONS.get(call.value, ()), {}
    for place, part in enumerate(call.parts[1:]):
        name = allowed[place] if place < len(allowed) else ""
        if part.kind == "keyword":
            name, part = _OTHER_SPELLINGS.get(part.value, part.value), part.parts[0]
        if name not in allowed or name in found:
            takes = "".join(f", {option}=" for option in allowed)
            refuse(formula, part.position, f"This argument does not fit {call.value}(x{takes}).")
        if part.kind == "negate" and part.parts[0].kind == "number":
            found[name] = -part.parts[0].value
        elif part.kind in ("number", "string", "name"):
            found[name] = _TRUTHS.get(part.value, part.value) if part.kind == "name" else part.value
        else:
            refuse(formula, part.position, f"{name}= takes a plain value, such as 2, True or 'text'.")
    return found


def check_call(formula: str, call: Node) -> None:
    given = options(call, formula)
    if call.parts[0].kind == "keyword":
        refuse(formula, call.parts[0].position, f"{call.value}() takes a column first. To compare, write ==.")
    if call.calls(*LEARNED) and not call.names():
        refuse(formula, call.position, f"{call.value}() takes a column.")
    if call.value == "poly":
        if given.get("degree", 1) not in range(1, MOST_DEGREE + 1):
            refuse(formula, call.position, f"The degree of poly() must be a whole number from 1 to {MOST_DEGREE}.")
        if given.get("raw", False) not in (True, False):
            refuse(formula, call.position, "raw= is True or False.")


def degree(variable: Node) -> int:
    """How many columns a numeric variable makes."""
    return int(options(variable).get("degree", 1)) if variable.calls("poly") else 1


def is_learned(node: Node) -> bool:
    """Whether a call needs figures from the data, which are then frozen."""
    return node.calls(*LEARNED) and not options(node).get("raw")
