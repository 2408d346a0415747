"""`fill` and `lump`, with which a row that has a gap, a wild value or a new level still gets a prediction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from betahat.columns import MISSING, TRUTHS, Labels, Level, are_truths, by_code, level_text, recoded
from betahat.core.block import Array
from betahat.core.double import Number, rounded
from betahat.errors import FormulaError
from betahat.formula.calls import Function, Multiply, whole_number
from betahat.formula.splines import Distribution

MISSING_LEVEL, OTHER_LEVEL = "(missing)", "(other)"


def loose_text(level: Level) -> str:
    return " ".join(level_text(level).split()).casefold()


class Tally(NamedTuple):
    """The rows at each level, in the levels' order. None stands for missing."""

    counts: dict[Level | None, float]
    declared: bool

    @staticmethod
    def of(column: Labels, counts: Array) -> Tally:
        totals = np.bincount(column.codes - MISSING, counts, len(column.labels) + 1).tolist()
        pairs = zip((None, *column.labels.tolist()), totals, strict=True)
        return Tally({level: total for level, total in pairs if total or column.declared}, column.declared)

    def merge(self, other: Tally) -> Tally:
        both = {level: self.counts.get(level, 0) + other.counts.get(level, 0) for level in self.counts | other.counts}
        return self._replace(counts=both)

    @property
    def rows(self) -> float:
        return sum(self.counts.values())

    def by_text(self) -> dict[str, float]:
        """Levels that differ only in case or spacing are one, spelt as most rows spell it."""
        levels = [level for level, count in self.counts.items() if count and level is not None]
        if not self.declared:
            levels.sort(key=lambda level: (isinstance(level, str), level))
        spelt = {loose_text(level): level_text(level) for level in sorted(levels, key=self.counts.__getitem__)}
        found: dict[str, float] = {}
        for level in levels:
            found[spelt[loose_text(level)]] = found.get(spelt[loose_text(level)], 0) + self.counts[level]
        return found


class Regrouping(Function):
    """Of a factor, it learns the levels to keep, and then the place of the one that stands in for others."""

    is_learned = True

    def relabelled(self, column: Labels, learned: Any) -> tuple[Labels, Array]:
        """Also, which rows had something assumed."""
        raise NotImplementedError

    @staticmethod
    def _places(column: Labels, levels: Sequence[str]) -> list[int | None]:
        index = {loose_text(level): place for place, level in enumerate(levels)}
        if are_truths(own for own in levels if own not in (MISSING_LEVEL, OTHER_LEVEL)):  # however they are spelt
            truths = {TRUTHS[text]: place for text, place in index.items() if text in TRUTHS}
            index |= {text: truths[own] for text, own in (TRUTHS | {"0": False, "1": True}).items() if own in truths}
        return [index.get(loose_text(label)) for label in column.labels.tolist()]


class Fill(Regrouping):
    """Of a number, it learns the median and whether any row lacks a value. Limits hold every value between them."""

    takes, width, is_monotone, takes_gaps = ("low", "high"), 2, True, True

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        super().__init__(name, options)
        self.low, self.high = options.get("low", -np.inf), options.get("high", np.inf)
        if not (type(self.low) is type(self.high) is float and self.low < self.high):
            raise FormulaError("fill() takes a column, and may take its low and high limits, as in fill(x, 0, 100).")

    def size(self, learned: Any) -> int:
        return 1 + learned[1]

    def names(self, label: str) -> list[str]:
        return [label, f"{label}[missing]"]

    def learn(self, values: Array, counts: Array) -> Distribution:
        known = values == values
        return Distribution.of(values[known], counts[known])._replace(gaps=bool((~known).any()))

    def frozen(self, state: Distribution | Tally) -> tuple[Any, int]:
        if isinstance(state, Distribution):
            return float(state.quantiles(np.array([0.5]))[0]), int(state.gaps)
        counts = state.by_text() | ({MISSING_LEVEL: state.counts[None]} if state.counts.get(None) else {})
        return tuple(counts), len(counts) - 1 if MISSING_LEVEL in counts else int(np.argmax(list(counts.values())))

    def columns(self, values: Number, learned: Any, multiply: Multiply) -> list[Number]:
        gaps = np.isnan(values := rounded(values))
        return [np.where(gaps, learned[0], values).clip(self.low, self.high), gaps * 1.0]

    def slopes(self, values: Array, learned: Any) -> list[Any]:
        return [((values >= self.low) & (values <= self.high)) * 1.0, 0.0]

    def relabelled(self, column: Labels, learned: Any) -> tuple[Labels, Array]:
        """New levels stay as they are."""
        levels, places = list(learned[0]), self._places(column, learned[0])
        for place, label in enumerate(column.labels.tolist()):
            if places[place] is None:
                places[place] = len(levels)
                levels.append(level_text(label))
        codes = by_code(np.array(places, np.int32), column.codes, np.int32(learned[1]))
        return Labels(codes, np.array(levels, object), True), column.codes < 0


class Lump(Regrouping):
    """If no level is rare, a new one counts as the commonest."""

    takes, is_factor, stands_alone = ("fewest",), True, True

    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        super().__init__(name, options)
        self.fewest = whole_number(name, "fewest rows", options.get("fewest", 10), 10**9)

    def frozen(self, state: Tally) -> tuple[Any, int]:
        counts = state.by_text()
        kept = tuple(level for level, count in counts.items() if count >= self.fewest)
        return (
            (kept, int(np.argmax(list(counts.values()))))
            if 0 < len(kept) == len(counts)
            else ((*kept, OTHER_LEVEL), len(kept))
        )

    def relabelled(self, column: Labels, learned: Any) -> tuple[Labels, Array]:
        places = self._places(column, learned[0])
        codes = recoded([learned[1] if own is None else own for own in places], column.codes)
        is_other = by_code(np.array([own is None for own in places], bool), column.codes, False)
        return Labels(codes, np.array(learned[0], object), True), is_other
