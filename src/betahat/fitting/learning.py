"""What a design must learn from all the rows before it can be fitted: kinds, levels, centres and bases."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from betahat.columns import LABEL_KINDS, Chunk, Kind, is_missing
from betahat.core.double import rounded
from betahat.errors import BetahatError
from betahat.fitting.states import Several
from betahat.formula.design import Design, best_lead, design_without_learning
from betahat.formula.evaluation import Evaluator
from betahat.formula.functions import FACTOR, degree, is_learned
from betahat.formula.levels import Levels
from betahat.formula.polynomials import Recurrence
from betahat.formula.replay import checked_weights
from betahat.formula.structure import Spec, Structure, structure_of
from betahat.formula.syntax import Node, parse_formula
from betahat.limits import MOST_COLUMNS
from betahat.sources.base import Source
from betahat.sources.memory import Matrices


@lru_cache(maxsize=256)
def _named_columns(formula: str) -> tuple[list[str], list[str], bool]:
    left, right = parse_formula(formula)
    return left.names(), right.names(), any(node.kind == "dot" for node in right.walk())


def specify(
    formula: str,
    source: Source,
    weights: str | None = None,
    frequency: str | None = None,
    clusters: Sequence[str] = (),
    required: Sequence[str] = (),
    responses: Sequence[str] = (),
) -> Spec:
    """Bind a formula to a source's columns. A dot stands for those that have no other role."""
    left, right, has_dot = _named_columns(formula)
    roles = [*(responses or left), *(name for name in (weights, frequency) if name is not None), *clusters]
    dot: tuple[str, ...] = ()
    if has_dot:
        taken, as_typed = set(map(source.resolve, roles)), {source.resolve(name): name for name in right}
        dot = tuple(as_typed.get(name, name) for name in source.names if name not in taken)
        if len(dot) > MOST_COLUMNS:
            raise BetahatError(f"The data has {len(dot):,} predictors, and the limit is {MOST_COLUMNS:,}.")
    kinds = tuple((name, source.kind(name)) for name in dict.fromkeys((*roles, *right, *dot, *required)))
    return Spec(formula, kinds, dot, tuple(responses), weights, frequency, tuple(clusters), tuple(required))


def check_dates(structure: Structure, names: Sequence[str], source: Source) -> None:
    """Dates are days since 1970, so in place of plain numbers, or the reverse, they would give a wrong answer."""
    for name in names if structure.has_dates or not isinstance(source, Matrices) else ():
        kinds = structure.kinds[name], source.kind(name)
        if "date" in kinds and {"number", "float32"} & set(kinds):
            old, new = ("dates" if kind == "date" else "numbers" for kind in kinds)
            raise BetahatError(f"The model was fitted on {old} in {name!r}, but the new rows hold {new}. Give {old}.")


def learn_design(spec: Spec, source: Source) -> Design:
    """One pass serves all factors and transforms, unless one is inside another."""
    structure = structure_of(spec)
    if not (structure.factors or structure.learned):
        return design_without_learning(structure)
    levels: dict[str, Levels] = {}
    learned: dict[str, Recurrence] = {}
    waiting = [*structure.factors, *structure.learned]
    while waiting:
        ready = [
            node for node in waiting if all(n.text in learned for n in node.walk() if n is not node and is_learned(n))
        ]
        waiting = [node for node in waiting if node not in ready]
        request = structure.fit_request if any(map(is_learned, ready)) else structure.factor_request
        found = source.fold(partial(_find, structure, dict(learned), ready), request)
        for node in ready:
            if is_learned(node):
                learned[node.text] = _checked(node, found[node.text])
            else:
                levels[node.text] = vetted(node, found[node.text], structure.kinds)
    return design_of(structure, levels, learned)


def design_of(structure: Structure, levels: dict[str, Levels], learned: dict[str, Recurrence]) -> Design:
    """Shared between fits that learned the same, so that a loop lays its columns out only once."""
    # The types are in the key because 1, 1.0 and True are equal, but make different names.
    types = tuple(type(found.values[0]).__name__ for found in levels.values())
    return _shared_design(structure, tuple(levels.items()), tuple(learned.items()), types)


@lru_cache(maxsize=16)
def _shared_design(structure: Structure, levels: Any, learned: Any, types: Any) -> Design:
    return Design(structure, dict(levels), dict(learned), lead_text=best_lead(structure, dict(levels)))


def find_levels(structure: Structure, learned: Mapping[str, Recurrence], source: Source) -> Mapping[str, Levels]:
    return source.fold(partial(_find, structure, learned, structure.factors), structure.factor_request)


def _find(structure: Structure, learned: Mapping[str, Recurrence], nodes: list[Node], chunk: Chunk) -> Several:
    evaluator = Evaluator(chunk, structure.kinds, learned, False)
    found: dict[str, Any] = {
        node.text: Levels.of(node, evaluator.labels(node)) for node in nodes if not is_learned(node)
    }
    if len(found) < len(nodes):
        spec, usable = structure.spec, np.ones(chunk.rows, bool)
        for name in structure.fit_request.names:
            usable &= ~is_missing(chunk.columns[name])
        for name in structure.weight_columns:
            usable &= evaluator.numbers(name) > 0
        frequency = checked_weights(evaluator, spec.frequency, True)
        for node in filter(is_learned, nodes):
            values = rounded(evaluator.value(node.parts[0]))
            rows = usable & np.isfinite(values)
            counts = np.ones(int(rows.sum())) if frequency is None else frequency[rows]
            found[node.text] = Recurrence.of(values[rows], counts, degree(node))
    return Several(found)


def _checked(node: Node, found: Recurrence) -> Recurrence:
    if not found.rows:
        raise BetahatError(f"No row is usable: each lacks a value, has no weight, or leaves {node.text} undefined.")
    if len(found.widths) < found.degree and not node.calls("center"):
        raise BetahatError(
            f"{node.text} needs at least {found.degree + 1} distinct values among the rows used, and has "
            f"{len(found.centres)}."
        )
    return found


def vetted(factor: Node, levels: Levels, kinds: Mapping[str, Kind]) -> Levels:
    """With the chosen baseline first. Text that the formula does not declare a category must look like one."""
    if not levels.values:
        raise BetahatError(f"No row is usable: {levels.name!r} has no values.")
    if not factor.calls(*FACTOR) and factor.kind == "name" and kinds[factor.value] == LABEL_KINDS[0]:
        from betahat.sources.levels import vet_levels

        vet_levels(levels.name, [str(value) for value in levels.values])
    return levels.with_baseline(factor)
