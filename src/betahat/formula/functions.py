"""The functions that a formula may call. Each kind is a class, and nothing else knows one by its name."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import numpy as np

from betahat.core.block import Array
from betahat.core.double import Number, rounded
from betahat.errors import FormulaError
from betahat.formula.polynomials import Recurrence
from betahat.formula.splines import Distribution, Spline
from betahat.limits import MOST_COLUMNS, MOST_DEGREE, MOST_PERIODS, MOST_SPLINE_COLUMNS
from betahat.times import datetimes

Multiply = Callable[[Number, Number], Number]  # in the precision of the route

_DATE_PARTS = {"year": ("Y", 1970, 0), "month": ("M", 1, 12), "weekday": ("D", 1, 7), "hour": ("h", 0, 24)}
_RECURRENCE_KEYS = ("degree", "rows", "origin", "centres", "widths")


class Function:
    """One call, with its options. Its first argument is an expression, whose values it turns into columns."""

    operands = 1  # how many expressions it takes, at most
    takes: tuple[str, ...] = ()  # the options after those, in order
    width = 1  # how many columns it makes
    keeps_values = False  # whether it only marks its argument
    is_factor = False
    stands_alone = False  # whether it must be a term of its own, outside any arithmetic
    is_monotone = False  # in its first column
    restates = False  # whether its columns only restate its argument, or powers of it
    is_learned = False  # whether it needs figures from all the rows, which are then frozen
    forms_products = False  # to which the precise route gives more digits
    reads_clock = False  # whether its argument is a date, which it gets in the column's own time
    inverse: Callable[[Array], Array] | None = None  # that takes a response back to its own units
    explanation = ""  # for a derivation

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        """Raises `FormulaError` for an option that it cannot take."""
        self.name, self.options = name, options

    @property
    def references(self) -> tuple[Any, ...]:
        """The levels that a factor's others are to be measured from."""
        return ()

    def names(self, label: str) -> list[str]:
        return [label]

    def columns(self, values: Number, learned: Any, multiply: Multiply) -> list[Number]:
        return [values]

    def learn(self, values: Array, counts: Array) -> Any:
        """A state with `merge`, and with the `rows` that it has seen."""

    def shortfall(self, learned: Any) -> str:
        """What the rows lacked, if what was learned will not do."""
        return ""

    def frozen(self, state: Any) -> Any:
        """What the design keeps of that state."""
        return state

    def span(self, learned: Any) -> tuple[float, float] | None:
        """Of its argument in the rows used, if its columns' own ranges do not show that."""
        return None

    def to_json(self, learned: Any) -> Any:
        """As the model file holds it."""
        return learned

    def from_json(self, stored: Any) -> Any:
        """The reverse of `to_json`."""
        return stored


class Identity(Function):
    keeps_values = is_monotone = True


class Offset(Identity):
    stands_alone = True


class Category(Identity):
    takes, is_factor, stands_alone = ("base",), True, True

    @property
    def references(self) -> tuple[Any, ...]:
        base = self.options.get("base", ())
        return base if isinstance(base, tuple) else (base,)


class Periods(Category):
    """fixest's i(): a column for each level but the references, which is 1 or a second operand in that level's rows."""

    operands = 2


class Multiplier(Identity):
    """That second operand, as a variable of its own. It is a number even if it is true or false."""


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
        degree, raw = _whole_number(name, "degree", options.get("degree", 1), MOST_DEGREE), options.get("raw", False)
        if raw not in (True, False):
            raise FormulaError("raw= is True or False.")
        self.width, self.is_learned, self.forms_products = degree, not raw, bool(raw)
        self.explanation = "" if raw else "The columns of poly() are combinations of powers, chosen to be uncorrelated."

    def names(self, label: str) -> list[str]:
        return [f"{label}[{degree}]" for degree in range(1, self.width + 1)]

    def columns(self, values: Number, learned: Recurrence, multiply: Multiply) -> list[Number]:
        if self.is_learned:
            return list(learned.columns(rounded(values)))
        return list(accumulate([values] * self.width, multiply))


def _whole_number(name: str, option: str, value: Any, most: int, least: int = 1) -> int:
    if value not in range(least, most + 1):
        raise FormulaError(f"The {option} of {name}() must be a whole number from {least} to {most}.")
    return int(value)


class NaturalSpline(Function):
    """What it learns is its knots, with the ends."""

    takes = ("df",)
    stands_alone = restates = is_learned = True
    explanation = "The columns of a spline are smooth curves in its variable, whose sum can bend where the data does."

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        super().__init__(name, options)
        self.width = _whole_number(name, "df", options.get("df", 1), MOST_SPLINE_COLUMNS)

    def names(self, label: str) -> list[str]:
        return [f"{label}[{number}]" for number in range(1, self.width + 1)]

    def learn(self, values: Array, counts: Array) -> Distribution:
        return Distribution.of(values, counts)

    def shortfall(self, state: Distribution) -> str:
        return "" if state.least < state.greatest else "needs at least 2 distinct values among the rows used"

    def frozen(self, state: Distribution) -> tuple[float, ...]:
        return state.knots(self.width - 1)

    def span(self, learned: tuple[float, ...]) -> tuple[float, float]:
        return learned[0], learned[-1]

    def columns(self, values: Number, learned: tuple[float, ...], multiply: Multiply) -> list[Number]:
        return list(_spline(learned, 3, True).columns(rounded(values)))


_spline = lru_cache(maxsize=64)(Spline.of)


class Clipped(Function):
    takes = ("limit",)

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        super().__init__(name, options)
        if not isinstance(options.get("limit"), float):
            raise FormulaError(f"{name}() takes a column and a number, as in {name}(x - 6, 0).")

    def columns(self, values: Number, learned: Any, multiply: Multiply) -> list[Number]:
        choose = np.maximum if self.name == "pmax" else np.minimum
        return [choose(rounded(values), self.options["limit"]) + 0 * rounded(values)]


class DatePart(Function):
    """Weekdays run from 1 for Monday. All but the year are factors."""

    NAMES = ("year", "month", "weekday", "hour")
    reads_clock = True

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        super().__init__(name, options)
        self.is_factor, self.is_monotone = name != "year", name == "year"

    def columns(self, values: Number, learned: Any, multiply: Multiply) -> list[Number]:
        unit, first, period = _DATE_PARTS[self.name]
        count = datetimes(np.nan_to_num(rounded(values))).astype(f"M8[{unit}]").view(np.int64)
        count = count + 3 if unit == "D" else count  # 1970 began on a Thursday
        return [(count % period if period else count) + first + 0 * rounded(values)]


class Season(Function):
    """The place of a count of time within a cycle."""

    takes, is_factor = ("period",), True

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        super().__init__(name, options)
        self.period = _whole_number(name, "period", options.get("period"), MOST_COLUMNS, 2)

    def columns(self, values: Number, learned: Any, multiply: Multiply) -> list[Number]:
        return [(np.floor(rounded(values) + 0.5) - 1) % self.period + 1]


class Shift(Identity):
    """The parser turns its argument into one of columns from earlier rows."""

    takes = ("k",)

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        super().__init__(name, options)
        self.periods = _whole_number(name, "number of periods", options.get("k", 1), MOST_PERIODS, -MOST_PERIODS)


NOT_A_CALL = Function("", {})
FUNCTIONS: dict[str, type[Function]] = dict.fromkeys(Elementwise.NAMES, Elementwise)
FUNCTIONS |= {"C": Category, "factor": Category, "i": Periods, "center": Center, "scale": Scale, "poly": Poly}
FUNCTIONS |= {"I": Identity, "offset": Offset, "ns": NaturalSpline, "season": Season, "lag": Shift, "diff": Shift}
FUNCTIONS |= dict.fromkeys(DatePart.NAMES, DatePart) | {"pmin": Clipped, "pmax": Clipped}
