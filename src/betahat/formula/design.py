"""A frozen design: a formula's structure with all that was learned from the data, laid out as columns."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from betahat.columns import level_text
from betahat.core.block import Array, Coded, Layout
from betahat.core.lazy import cached_property
from betahat.core.solving import EPS, Plan
from betahat.errors import BetahatError
from betahat.formula.evaluation import forms_products
from betahat.formula.functions import degree
from betahat.formula.levels import Levels
from betahat.formula.polynomials import Recurrence
from betahat.formula.structure import Structure, term_label, variable_label
from betahat.formula.syntax import Node
from betahat.limits import MOST_COLUMNS

Product = tuple[tuple[Node, int], ...]  # numeric variables multiplied together, each with which of its columns
_FEWEST_LEAD_LEVELS = 32
_FLOAT32_EPS = float(np.finfo(np.float32).eps)
_MONOTONE = ("I", "log", "log1p", "log2", "log10", "exp", "sqrt", "center", "scale", "poly")


class Cells(NamedTuple):
    """A coded term: a cell for every combination of the factors' levels, the first factor varying fastest."""

    factors: tuple[Node, ...]
    multiplies: Product


class Coefficient(NamedTuple):
    name: str
    term: int  # its place in `Structure.terms`, or -1 for the intercept
    column: int  # in the layout; the lead's cells count back from 0


@dataclass(frozen=True, eq=False)
class Design:
    """Moments are kept for every level of every factor. Coefficients are a choice among those columns."""

    structure: Structure
    levels: Mapping[str, Levels] = field(default_factory=dict)  # by the factor's text
    learned: Mapping[str, Recurrence] = field(default_factory=dict)  # by the call's text
    scale: tuple[float, ...] | None = None  # per input, a power of two that keeps its squares within float64
    lead_text: str | None = None  # the factor that takes the intercept's place in the solve

    def size(self, variable: Node) -> int:
        return len(self.levels[variable.text].values) if variable.text in self.levels else degree(variable)

    def _check_size(self) -> None:
        sizes = [math.prod(map(self.size, term)) for term in self.structure.terms]
        if sum(sizes) > MOST_COLUMNS:
            largest = self.structure.terms[sizes.index(max(sizes))]
            raise BetahatError(
                f"The design would have {sum(sizes):,} columns, and the limit is {MOST_COLUMNS:,}. "
                f"The largest term is {term_label(largest)}, with {max(sizes):,}. Leave terms out, or merge levels."
            )

    @cached_property
    def lead(self) -> Node | None:
        return next((factor for factor in self.structure.factors if factor.text == self.lead_text), None)

    @cached_property
    def _parts(self) -> tuple[dict[Product, int], dict[Cells, int]]:
        self._check_size()
        dense: dict[Product, int] = {}
        coded = {} if self.lead is None else {Cells((self.lead,), ()): 0}
        for term in self.structure.terms:
            factors = tuple(variable for variable in term if variable.text in self.levels)
            for numeric in product(*([(v, j) for j in range(degree(v))] for v in term if v.text not in self.levels)):
                if numeric:
                    dense.setdefault(numeric, len(dense))
                if factors:
                    coded.setdefault(Cells(factors, numeric), len(coded))
        return dense, coded

    @property
    def dense(self) -> dict[Product, int]:
        return self._parts[0]

    @property
    def coded(self) -> dict[Cells, int]:
        return self._parts[1]

    @cached_property
    def layout(self) -> Layout:
        coded = [
            Coded(math.prod(map(self.size, cells.factors)), self.dense.get(cells.multiplies)) for cells in self.coded
        ]
        return Layout(len(self.dense), len(self.structure.responses), tuple(coded), self.lead is not None)

    @cached_property
    def predict_layout(self) -> Layout:
        return Layout(self.layout.dense, 0, self.layout.coded, self.layout.has_lead)

    @cached_property
    def coefficients(self) -> list[Coefficient]:
        """In R's order."""
        starts = {0: -self.layout.lead_cells} | {index: cells.start for index, cells in self.layout.cell_slices}
        found = [Coefficient("Intercept", -1, 0)] if self.structure.intercept else []
        for number, (term, full) in enumerate(zip(self.structure.terms, self.structure.full_coding, strict=True)):
            factors = tuple(variable for variable in term if variable.text in self.levels)
            choices = [self._choices(variable, variable in full) for variable in reversed(term)]
            for choice in product(*choices):
                name, cell, numeric = [], 0, []
                for variable, (place, label) in zip(reversed(term), choice, strict=True):
                    name.append(label)
                    if variable.text in self.levels:
                        cell = cell * self.size(variable) + place
                    else:
                        numeric.append((variable, place))
                key = tuple(reversed(numeric))
                column = starts[self.coded[Cells(factors, key)]] + cell if factors else 1 + self.dense[key]
                found.append(Coefficient(":".join(reversed(name)), number, column))
        return found

    def _choices(self, variable: Node, full: bool) -> list[tuple[int, str]]:
        label = variable_label(variable)
        if variable.text in self.levels:
            levels = self.levels[variable.text]
            return [(place, f"{label}[{level_text(levels.values[place])}]") for place in levels.used()[not full :]]
        return [(j, f"{label}[{j + 1}]" if variable.calls("poly") else label) for j in range(degree(variable))]

    @cached_property
    def names(self) -> list[str]:
        return [coefficient.name for coefficient in self.coefficients]

    @cached_property
    def columns(self) -> Array:
        """Each coefficient's layout column."""
        return np.array([coefficient.column for coefficient in self.coefficients], np.intp)

    @cached_property
    def in_lead(self) -> Array:
        """Whether each coefficient is the lead's. The intercept is then its first cell."""
        return self.columns <= (0 if self.lead is not None else -1)

    @cached_property
    def order(self) -> Array | slice:
        """Where each coefficient stands in a solution."""
        return slice(None) if self.lead is None else np.argsort(np.argsort(~self.in_lead, kind="stable"))

    @cached_property
    def plan(self) -> Plan:
        structure, layout = self.structure, self.layout
        eps, formed = np.full(layout.width, EPS), np.zeros(layout.width, bool)
        singles = {}  # by layout column, the float32 columns of the data that it is made from
        for numeric, index in self.dense.items():
            names = {name for variable, _ in numeric for name in variable.names()}
            singles[1 + index] = {name for name in names if structure.kinds[name] == "float32"}
            formed[1 + index] = len(numeric) > 1 or forms_products(numeric[0][0])
        for index, cells in layout.cell_slices:
            if (multiplies := layout.coded[index].multiplies) is not None:
                singles |= dict.fromkeys(range(cells.start, cells.stop), singles[1 + multiplies])
        chosen = self.columns[~self.in_lead]
        inputs = _float32_roundings(chosen, singles, eps)
        formed[layout.regressors :] = [bool(structure.offsets) or forms_products(node) for node in structure.responses]
        plan = Plan(
            chosen,
            "intercept" if structure.intercept else "none",
            eps,
            formed if formed.any() else None,
            inputs,
        )
        if self.lead is None:
            return plan
        return plan._replace(constant="lead contrasts" if structure.intercept else "lead")

    @cached_property
    def units(self) -> Array:
        """Per layout column, what `scale` multiplies it by."""
        units = np.ones(self.layout.width)
        if self.scale is not None:
            units[self.layout.uncoded[1:]] = self.scale
            for index, cells in self.layout.cell_slices:
                if (multiplies := self.layout.coded[index].multiplies) is not None:
                    units[cells] = self.scale[multiplies]
        return units

    @cached_property
    def response_units(self) -> Array:
        """What takes each scaled response back to the user's units."""
        return 1 / self.units[self.layout.regressors :]

    @cached_property
    def coef_units(self) -> Array:
        """The same for coefficients × responses."""
        return self.units[np.maximum(self.columns, 0)][:, None] * self.response_units

    @cached_property
    def watched(self) -> list[int]:
        """The dense columns whose ranges define extrapolation: a square is none if its variable itself is there."""
        monotone = [
            numeric
            for numeric in self.dense
            if len(numeric) == 1 and numeric[0][1] == 0 and _is_monotone(numeric[0][0])
        ]
        covered = {name for numeric in monotone for name in numeric[0][0].names()}
        others = [
            n for n in self.dense if not covered.issuperset(name for variable, _ in n for name in variable.names())
        ]
        return [self.dense[numeric] for numeric in (*monotone, *others)]

    def column_keys(self) -> list[Hashable]:
        """What each of the lead's cells, then each layout column, stands for, whatever the levels' order."""
        blocks = [
            [
                (cells, chosen)
                for chosen in product(*(map(level_text, self.levels[f.text].values) for f in reversed(cells.factors)))
            ]
            for cells in self.coded
        ]
        lead = blocks.pop(0) if self.lead is not None else []
        return [*lead, "constant", *self.dense, *(key for block in blocks for key in block), *self.structure.responses]


def _float32_roundings(chosen: Array, singles: Mapping[int, set[str]], eps: Array) -> tuple[Array, Array] | None:
    """Give float32's rounding to the columns that have it to themselves, and return `Plan.inputs`.

    A column and its square share one rounding, which cancels between them and so cannot explain their likeness.
    """
    made_from = [singles.get(column, set()) for column in chosen.tolist()]
    uses = Counter(name for names in made_from for name in names)
    eps[chosen[[any(uses[name] == 1 for name in names) for names in made_from]]] = _FLOAT32_EPS
    if max(uses.values(), default=0) < 2:
        return None
    seen: set[str] = set()
    firsts = []
    for place, names in enumerate(made_from):
        if not (names and names <= seen):
            firsts.append(place)
        seen |= names
    return np.array(firsts), np.array([_FLOAT32_EPS if made_from[place] else EPS for place in firsts])


def best_lead(structure: Structure, levels: Mapping[str, Levels]) -> str | None:
    """The largest factor that is a term of its own, if it has many levels or already stands for the intercept."""
    sizes = {
        term[0].text: len(levels[term[0].text].values)
        for term, full in zip(structure.terms, structure.full_coding, strict=True)
        if len(term) == 1 and term[0].text in levels and (structure.intercept or full)
    }
    largest = max(sizes, key=sizes.__getitem__, default=None)
    return (
        largest if largest is not None and (sizes[largest] >= _FEWEST_LEAD_LEVELS or not structure.intercept) else None
    )


@lru_cache(maxsize=256)
def design_without_learning(structure: Structure) -> Design:
    """Shared, so that a fit in a loop lays its columns out only once."""
    return Design(structure)


def _is_monotone(node: Node) -> bool:
    return all(part.kind in ("name", "group") or part.calls(*_MONOTONE) for part in node.walk())
