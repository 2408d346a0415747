"""What a check returns: a status, plain words, and perhaps a remedy with its evidence."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from betahat.core.block import Array

Status = Literal["ok", "problem", "unknown"]
ENOUGH_DF = 20  # with fewer residual degrees of freedom, a large fault often goes unseen
HINT_LEVEL = 0.05  # a p-value that is worth a mention, though not an alarm


class IntervalChange(NamedTuple):
    """A coefficient's 95% interval as fitted, and under the remedy's covariance."""

    term: str
    estimate: float
    low: float
    high: float
    new_low: float
    new_high: float


class Move(NamedTuple):
    """A coefficient with and without some rows. `new_estimate` is NaN if the other rows cannot give one."""

    term: str
    estimate: float
    new_estimate: float
    standard_errors: float  # how far it moves, in those of the fit without the rows


@dataclass(frozen=True)
class AllBut:
    """Counts for `frequency=` or `weights=`: 0 at `positions` and 1 elsewhere. The array is made only when used."""

    length: int
    positions: tuple[int, ...]

    def __len__(self) -> int:
        return self.length

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        counts = np.ones(self.length, dtype or np.int32)
        counts[list(self.positions)] = 0
        return counts


@dataclass(frozen=True, eq=False)
class Remedy:
    """A change that was tried. `ols(remedy.formula, data, **remedy.options)` applies it."""

    advice: str
    formula: str
    options: Mapping[str, Any]
    intervals: tuple[IntervalChange, ...] = ()  # for a robust covariance
    rows: tuple[int, ...] = ()  # the rows that it leaves out, as positions from 0
    moves: tuple[Move, ...] = ()  # without those rows, the furthest first
    spread: str | None = None  # for `predict_interval`, where the remedy lies in the ranges and not in the fit

    def to_plain(self) -> dict[str, Any]:
        """For JSON, in which rows count from 1, and options that are not names or numbers are null."""
        return {
            "advice": self.advice,
            "formula": self.formula,
            "options": {name: value if is_plain(name, value) else None for name, value in self.options.items()},
            "intervals": [change._asdict() for change in self.intervals],
            "row_numbers": [position + 1 for position in self.rows],
            "moves": [move._asdict() for move in self.moves],
            "spread": self.spread,
        }


def is_plain(name: str, option: Any) -> bool:
    """Whether an option's value can be typed: a word, a number, the names of two clusters, or marks of missing."""
    if name == "missing":
        return True
    if isinstance(option, list | tuple):
        return len(option) <= 2 and all(isinstance(name, str) for name in option)
    return isinstance(option, str | int | np.integer)


@dataclass(frozen=True, eq=False)
class Verdict:
    """The result of one check."""

    status: Status
    message: str
    remedy: Remedy | None = None
    columns: tuple[str, ...] = ()  # the predictors at fault
    rows: tuple[int, ...] = ()  # the rows at fault, as positions from 0; messages count from 1
    figures: Mapping[str, float] = field(default_factory=dict)  # the measures behind the status
    allowed_for: bool = False  # a fault was found, but the fit's own covariance allows for it

    def to_plain(self) -> dict[str, Any]:
        """For JSON, in which rows count from 1."""
        return {
            "status": self.status,
            "message": self.message,
            "columns": list(self.columns),
            "row_numbers": [position + 1 for position in self.rows],
            "figures": dict(self.figures),
            "allowed_for": self.allowed_for,
            "remedy": None if self.remedy is None else self.remedy.to_plain(),
        }


def nothing_found(df: int, message: str, question: str, enough: int = ENOUGH_DF, /, **figures: float) -> Verdict:
    """`message` if there were rows enough to find a fault; else that `question` stays open."""
    if df < enough:
        return Verdict("unknown", f"There are too few rows to tell {question}.", figures=figures)
    return Verdict("ok", message, figures=figures)


def alarm_level(level: float, df: int) -> float:
    """The p-value that an alarm must beat. In few rows the tests are rough, so the fault must be more glaring."""
    return level if df >= ENOUGH_DF else level * 0.6 if df >= 8 else level / 5
