"""The functions that a formula may call. Each kind is a class, and nothing else knows one by its name."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from betahat.core.block import Array
from betahat.core.double import Number, rounded
from betahat.errors import FormulaError
from betahat.formula.polynomials import Recurrence
from betahat.limits import MOST_DEGREE

Multiply = Callable[[Number, Number], Number]  # in the precision of the route

_RECURRENCE_KEYS = ("degree", "rows", "origin", "centres", "widths")


class Function:
    """One call, with its options. Its first argument is an expression, whose values it turns into columns."""

    takes: tuple[str, ...] = ()  # the options after that argument, in order
    width = 1  # how many columns it makes
    keeps_values = False  # whether it only marks its argument
    is_factor = False
    stands_alone = False  # whether it must be a term of its own, outside any arithmetic
    is_monotone = False  # in its first column
    restates = False  # whether its columns only restate its argument, or powers of it
    is_learned = False  # whether it needs figures from all the rows, which are then frozen
    forms_products = False  # to which the precise route gives more digits
    inverse: Callable[[Array], Array] | None = None  # that takes a response back to its own units
    explanation = ""  # for a derivation

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        """Raises `FormulaError` for an option that it cannot take."""
        self.name, self.options = name, options

    def names(self, label: str) -> list[str]:
        return [label]

    def columns(self, values: Number, learned: Any, multiply: Multiply) -> list[Number]:
        return [values]

    def learn(self, values: Array, counts: Array) -> Any:
        """A state with `merge`, and with the `rows` that it has seen."""

    def shortfall(self, learned: Any) -> str:
        """What the rows lacked, if what was learned will not do."""
        return ""

    def to_json(self, learned: Any) -> Any:
        """As the model file holds it."""

    def from_json(self, stored: Any) -> Any:
        """The reverse of `to_json`."""


class Identity(Function):
    keeps_values = is_monotone = True


class Offset(Identity):
    stands_alone = True


class Category(Identity):
    takes, is_factor, stands_alone = ("base",), True, True


def _square_if_positive(values: Array) -> Array:
    return np.maximum(values, 0.0) ** 2


class Elementwise(Function):
    """NumPy's function of the same name."""

    NAMES = ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs", "sin", "cos")

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        super().__init__(name, options)
        inverses = {"log": np.exp, "log1p": np.expm1, "log2": np.exp2, "log10": partial(np.power, 10.0)}
        self.inverse = _square_if_positive if name == "sqrt" else inverses.get(name)  # type: ignore[assignment]
        self.is_monotone = self.inverse is not None or name == "exp"

    def columns(self, values: Number, learned: Any, multiply: Multiply) -> list[Number]:
        found = getattr(np, self.name)(rounded(values))
        return [found + 0 * rounded(values) if self.name == "exp" else found]  # exp(-∞) must not pass for a value


class Center(Function):
    is_monotone = restates = is_learned = True

    def learn(self, values: Array, counts: Array) -> Recurrence:
        return Recurrence.of(values, counts, self.width)

    def columns(self, values: Number, learned: Recurrence, multiply: Multiply) -> list[Number]:
        return [learned.centred(rounded(values))]

    def to_json(self, learned: Recurrence) -> Any:
        return dict(zip(_RECURRENCE_KEYS, learned, strict=True))

    def from_json(self, stored: Any) -> Recurrence:
        return Recurrence(*(stored[key] for key in _RECURRENCE_KEYS))


class Scale(Center):
    def shortfall(self, learned: Recurrence) -> str:
        if len(learned.widths) == self.width:
            return ""
        return f"needs at least {self.width + 1} distinct values among the rows used, and has {len(learned.centres)}"

    def columns(self, values: Number, learned: Recurrence, multiply: Multiply) -> list[Number]:
        deviation = learned.widths[0] * np.sqrt(learned.rows / (learned.rows - 1))
        return [learned.centred(rounded(values)) / deviation]


class Poly(Scale):
    takes, stands_alone = ("degree", "raw"), True

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        super().__init__(name, options)
        degree, raw = options.get("degree", 1), options.get("raw", False)
        if degree not in range(1, MOST_DEGREE + 1):
            raise FormulaError(f"The degree of poly() must be a whole number from 1 to {MOST_DEGREE}.")
        if raw not in (True, False):
            raise FormulaError("raw= is True or False.")
        self.width, self.is_learned, self.forms_products = int(degree), not raw, bool(raw)
        self.explanation = "" if raw else "The columns of poly() are combinations of powers, chosen to be uncorrelated."

    def names(self, label: str) -> list[str]:
        return [f"{label}[{degree}]" for degree in range(1, self.width + 1)]

    def columns(self, values: Number, learned: Recurrence, multiply: Multiply) -> list[Number]:
        if self.is_learned:
            return list(learned.columns(rounded(values)))
        return list(accumulate([values] * self.width, multiply))


NOT_A_CALL = Function("", {})
FUNCTIONS: dict[str, type[Function]] = dict.fromkeys(Elementwise.NAMES, Elementwise)
FUNCTIONS |= {"C": Category, "factor": Category, "center": Center, "scale": Scale, "poly": Poly}
FUNCTIONS |= {"I": Identity, "offset": Offset}
