"""What a design must learn from all the rows before it can be fitted: kinds, levels, centres and bases."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from betahat.columns import LABEL_KINDS, Chunk, Kind, Labels, is_missing, labels_of, level_text
from betahat.core.double import rounded
from betahat.errors import BetahatError, suggestion
from betahat.fitting.states import Several
from betahat.fitting.unusable import no_usable_row
from betahat.formula.comparisons import LevelTest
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

_MOST_OFFERED = 1000


@lru_cache(maxsize=256)
def _named_columns(formula: str) -> tuple[list[str], list[str], bool, list[str]]:
    """On each side; whether there is a dot; and those that a term of their own declares to be categories."""
    left, right = parse_formula(formula)
    added = (
        [part for sign, part in zip(("+", *right.value), right.parts, strict=True) if sign == "+"]
        if right.kind == "chain"
        else []
    )
    declared = [part.parts[0].value for part in added if part.calls(*FACTOR) and part.parts[0].kind == "name"]
    return left.names(), right.names(), any(node.kind == "dot" for node in right.walk()), declared


def specify(
    formula: str,
    source: Source,
    weights: str | None = None,
    frequency: str | None = None,
    clusters: Sequence[str] = (),
    responses: Sequence[str] = (),
    chosen: bool = False,
) -> Spec:
    """Bind a formula to a source's columns. A dot stands for those that have no other role, and are not row labels.

    The columns of an X were `chosen` by the user, so then it stands for all of them.
    """
    left, right, has_dot, declared = _named_columns(formula)
    roles = [*(responses or left), *(name for name in (weights, frequency) if name is not None), *clusters]
    dot: tuple[str, ...] = ()
    indexes: tuple[str, ...] = ()
    if has_dot:
        taken, as_typed = set(map(source.resolve, (*roles, *declared))), {source.resolve(name): name for name in right}
        others = [name for name in source.names if name not in taken]
        indexes = tuple(name for name in others if source.is_index(name) and name not in as_typed and not chosen)
        dot = tuple(as_typed.get(name, name) for name in others if name not in indexes)
        if len(dot) > MOST_COLUMNS:
            raise BetahatError(f"The data has {len(dot):,} predictors, and the limit is {MOST_COLUMNS:,}.")
    types = tuple((name, source.column_type(name)) for name in dict.fromkeys((*roles, *right, *dot)))
    return Spec(
        formula, types, dot, tuple(responses), weights, frequency, tuple(clusters), indexes, (), tuple(source.remarks)
    )


def learn_design(spec: Spec, source: Source) -> Design:
    """One pass serves all factors and transforms, unless one is inside another."""
    structure = structure_of(spec)
    if not (structure.factors or structure.learned or structure.level_tests):
        return design_without_learning(structure)
    levels: dict[str, Levels] = {}
    learned: dict[str, Recurrence] = {}
    waiting = [*structure.factors, *structure.learned]
    tests = structure.level_tests
    while waiting or tests:
        ready = [
            node for node in waiting if all(n.text in learned for n in node.walk() if n is not node and is_learned(n))
        ]
        waiting = [node for node in waiting if node not in ready]
        request = structure.fit_request if any(map(is_learned, ready)) else structure.factor_request
        found = source.fold(partial(_find, structure, dict(learned), ready, tests), request)
        for node in ready:
            if not (found[node.text].rows if is_learned(node) else found[node.text].values):
                raise no_usable_row(structure, source, f"each has no weight, or leaves {node.text} undefined")
            if is_learned(node):
                learned[node.text] = _checked(node, found[node.text])
            else:
                levels[node.text] = vetted(node, found[node.text], structure.kinds)
        for test in tests:
            found[test].check(test)
        tests = []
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
    return source.fold(partial(_find, structure, learned, structure.factors, []), structure.factor_request)


class _Sightings(NamedTuple):
    """Whether any row has the level that a formula tests for, and some of the levels that rows do have."""

    seen: bool
    others: tuple[str, ...]

    @staticmethod
    def of(test: LevelTest, column: Labels) -> _Sightings:
        seen = np.append(test.matches(column), False)[column.codes].any()
        return _Sightings(bool(seen), tuple(map(level_text, column.labels[:_MOST_OFFERED].tolist())))

    def merge(self, other: _Sightings) -> _Sightings:
        return _Sightings(self.seen or other.seen, tuple(dict.fromkeys(self.others + other.others))[:_MOST_OFFERED])

    def check(self, test: LevelTest) -> None:
        if not self.seen:
            from betahat.sources.files.numbers import is_no_level
            from betahat.sources.files.options import option

            way_out = suggestion(test.level, self.others)
            if is_no_level(test.level):
                way_out = f"In a file that means missing, unless you use {option('not_missing', [test.level])}."
            raise BetahatError(f"The formula compares {test.name} with {test.level!r}, which no row has. {way_out}")


def _find(
    structure: Structure, learned: Mapping[str, Recurrence], nodes: list[Node], tests: list[LevelTest], chunk: Chunk
) -> Several:
    evaluator = Evaluator(chunk, structure.types, learned, False)
    found: dict[Any, Any] = {
        node.text: Levels.of(node, evaluator.labels(node)) for node in nodes if not is_learned(node)
    }
    found |= {test: _Sightings.of(test, labels_of(chunk.columns[test.name])) for test in tests}
    if any(map(is_learned, nodes)):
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
    if len(found.widths) < found.degree and not node.calls("center"):
        raise BetahatError(
            f"{node.text} needs at least {found.degree + 1} distinct values among the rows used, and has "
            f"{len(found.centres)}."
        )
    return found


def vetted(factor: Node, levels: Levels, kinds: Mapping[str, Kind]) -> Levels:
    """With the chosen baseline first. Text that the formula does not declare a category must look like one."""
    if not factor.calls(*FACTOR) and factor.kind == "name" and kinds[factor.value] == LABEL_KINDS[0]:
        from betahat.sources.levels import vet_levels

        vet_levels(levels.name, [str(value) for value in levels.values])
    return levels.with_baseline(factor)
