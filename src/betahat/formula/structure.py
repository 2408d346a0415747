"""What a formula means once the kinds of its columns are known, before any row is read."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from betahat.columns import LABEL_KINDS, Kind, Request
from betahat.core.lazy import cached_property
from betahat.errors import BetahatError
from betahat.formula.evaluation import is_comparison, unwrapped
from betahat.formula.functions import FACTOR, is_learned
from betahat.formula.syntax import Node, name_node, parse_formula, refuse
from betahat.formula.terms import Term, check_arithmetic, expand


class Spec(NamedTuple):
    """A model as plain values: the key of the cache, and what a model file stores."""

    formula: str
    kinds: tuple[tuple[str, Kind], ...]  # of every column that the formula names or a dot stands for
    dot: tuple[str, ...] = ()
    responses: tuple[str, ...] = ()  # several columns, in place of the left side
    weights: str | None = None
    frequency: str | None = None
    clusters: tuple[str, ...] = ()
    required: tuple[str, ...] = ()  # other columns that a row must have


@lru_cache(maxsize=256)
def structure_of(spec: Spec) -> Structure:
    return Structure(spec)


class Structure:
    """Terms, their variables, and the columns that each kind of pass reads."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.kinds = spec, dict(spec.kinds)
        left, right = parse_formula(spec.formula)
        check_arithmetic(spec.formula, left)
        self.responses = tuple(map(name_node, spec.responses)) or (left,)
        self.terms, self.offsets, self.intercept = expand(spec.formula, right, spec.dot, self.is_factor)
        if not (self.terms or self.intercept):
            raise BetahatError("The formula has no predictor and no intercept, so there is nothing to fit.")
        variables = list(dict.fromkeys(variable for term in self.terms for variable in term))
        if (left,) in self.terms:
            refuse(
                spec.formula, self.terms[self.terms.index((left,))][0].position, f"{left.text} cannot predict itself."
            )
        self.factors = [variable for variable in variables if self.is_factor(variable)]
        self.numeric = [variable for variable in variables if not self.is_factor(variable)]
        self.predictors = _names(*variables, *self.offsets)
        self.expressions = (*variables, *self.offsets, *self.responses)
        self.learned = list(
            dict.fromkeys(n for expression in self.expressions for n in expression.walk() if is_learned(n))
        )
        self.has_dates = "date" in self.kinds.values()
        self.weight_columns = tuple(name for name in (spec.weights, spec.frequency) if name is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return structure_of, (self.spec,)

    def is_factor(self, variable: Node) -> bool:
        """As in R, booleans and comparisons are factors too."""
        inner = unwrapped(variable)
        if variable.calls("offset"):
            return False
        return (
            variable.calls(*FACTOR)
            or is_comparison(inner)
            or (inner.kind == "name" and self.kinds[inner.value] in LABEL_KINDS)
        )

    def _request(self, names: tuple[str, ...], chunk_rows: int | None) -> Request:
        bare = [unwrapped(factor) for factor in self.factors]
        labels = {node.value for node in bare if node.kind == "name"} | set(self.spec.clusters)
        computed = [node for node in bare if node.kind != "name"]
        numbers = {*_names(*self.numeric, *self.offsets, *self.responses, *computed), *self.weight_columns}
        return Request(names, frozenset(labels - numbers).intersection(names), chunk_rows)

    @cached_property
    def _chunk_rows(self) -> int | None:
        """Computed columns are made a chunk at a time, which should stay in cache and small beside the data."""
        computed = sum(len(term) > 1 or unwrapped(term[0]).kind != "name" for term in self.terms)
        computed += len(self.offsets) + sum(node.kind != "name" for node in self.responses) + len(self.weight_columns)
        return max(8192, 2**17 // max(1, computed // 2)) if computed else None

    @cached_property
    def fit_request(self) -> Request:
        names = (
            *self.predictors,
            *_names(*self.responses),
            *self.weight_columns,
            *self.spec.clusters,
            *self.spec.required,
        )
        return self._request(tuple(dict.fromkeys(names)), self._chunk_rows)

    @cached_property
    def predict_request(self) -> Request:
        return self._request(self.predictors, self._chunk_rows)

    @cached_property
    def factor_request(self) -> Request:
        return self._request(_names(*self.factors), None)

    @cached_property
    def plain(self) -> bool:
        """Whether the design is just the columns read, in order, so that matrices serve whole."""
        bare = all(len(term) == 1 and term[0].kind == "name" for term in self.terms)
        return bare and not (self.factors or self.offsets) and all(node.kind == "name" for node in self.responses)

    @cached_property
    def full_coding(self) -> list[frozenset[Node]]:
        """Per term, the factors that get a column for every level, by R's rule; the others drop their baseline."""
        earlier: list[frozenset[Node]] = []
        found, factors = [], set(self.factors)
        needs_constant = not self.intercept
        for term in self.terms:
            whole, full = frozenset(term), set()
            for factor in (variable for variable in term if variable in factors):
                margin = whole - {factor}
                if needs_constant or (margin and not any(map(margin.issubset, earlier))):
                    full.add(factor)
                needs_constant = False
            found.append(frozenset(full))
            earlier.append(whole)
        return found

    @cached_property
    def expanded_formula(self) -> str:
        """The formula with a plain list of terms, to which more can be added."""
        terms = [":".join(variable.text for variable in term) for term in self.terms]
        parts = [*([] if self.intercept else ["0"]), *terms, *(offset.text for offset in self.offsets)]
        return f"{self.responses[0].text} ~ {' + '.join(parts) or '1'}"


def variable_label(variable: Node) -> str:
    """`C(cyl)` shows as `cyl`."""
    return (variable.parts[0] if variable.calls(*FACTOR) else variable).label


def term_label(term: Term) -> str:
    return ":".join(map(variable_label, term))


def _names(*nodes: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in node.names()))
