"""Linear hypotheses as users type them, such as "a = b" or "2*a + c = 1, d = 0"."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from betahat.core.block import Array
from betahat.core.distributions import t_critical
from betahat.errors import BetahatError, FormulaError, listing, suggestion
from betahat.fitting.model import Model
from betahat.formula.syntax import Node, parse_expression, quote
from betahat.formula.terms import term_label
from betahat.inference.wald import wald

_NOT_LINEAR = "A hypothesis may only add coefficients and multiply them by numbers, as in '2*a + b = 1'."


@dataclass(frozen=True)
class Test:
    """The result of `fit.test`. For one restriction, `estimate` is its left side minus its right; else it is NaN."""

    __test__ = False  # not a test case, whatever pytest makes of the name

    hypothesis: str
    f: float
    df: int
    df_resid: float
    p: float
    cov: str
    estimate: float = np.nan
    se: float = np.nan
    t: float = np.nan
    low: float = np.nan
    high: float = np.nan
    level: float = 0.95


def test_hypothesis(model: Model, hypothesis: Any, level: float) -> Test:
    texts = list(hypothesis) if np.iterable(hypothesis) and not isinstance(hypothesis, str) else [hypothesis]
    if not all(isinstance(text, str) for text in texts):
        weights = _matrix(model, texts)
        return test_restrictions(model, weights, np.zeros(len(weights)), "L b = 0", level)
    rows = [row for text in texts for row in _restrictions(model, text)]
    if not rows:
        raise BetahatError("The hypothesis is empty. Write one such as 'a = b' or 'a = 0, b = 0'.")
    restrictions = np.array(rows)
    return test_restrictions(model, restrictions[:, :-1], -restrictions[:, -1], ", ".join(texts), level)


def _matrix(model: Model, rows: list[Any]) -> Array:
    names = model.names
    with suppress(TypeError, ValueError):
        weights = np.array(rows, np.float64, ndmin=2)
        if weights.shape[1:] == (len(names),) and np.isfinite(weights).all():
            return weights
    raise BetahatError(
        f"A hypothesis is text such as 'a = b', or a matrix with a number for each coefficient: {listing(names)}."
    )


def test_restrictions(model: Model, weights: Array, values: Array, text: str, level: float) -> Test:
    """Test `weights @ coefficients = values`, in the user's units."""
    gaps, given = weights @ np.nan_to_num(model.coef[:, 0]) - values, weights
    if (unknowable := model.undetermined(given)).any():
        names = listing(np.array(model.names, object)[model.aliased][unknowable])
        raise BetahatError(
            f"The data cannot tell {text}, because other columns reproduce {names}. Drop a redundant term."
        )
    sizes = np.abs(weights := model.per_unit(given)).max(axis=1)
    contrasts = (weights / np.where(sizes > 0, sizes, 1.0)[:, None]) @ model.contrasts
    directions, triangle = np.linalg.qr(contrasts.T)
    if len(contrasts) > model.rank or (np.abs(triangle.diagonal()) <= 1e-13 * np.linalg.norm(contrasts, axis=1)).any():
        raise BetahatError(f"In {text!r}, a restriction names no coefficient, or repeats or contradicts the others.")
    result = wald(model, directions.T, np.linalg.solve(triangle.T, gaps / model.design.response_units[0] / sizes))
    summary = text, result.f, result.df, result.df_resid, result.p, model.covariance.label
    if len(gaps) > 1:
        return Test(*summary)
    estimate, se = float(gaps[0]), model.combination_se(given[0])
    reach = float(t_critical(level, result.df_resid)) * se
    return Test(*summary, estimate, se, estimate / se if se else np.nan, estimate - reach, estimate + reach, level)


def _restrictions(model: Model, text: str) -> list[Array]:
    """Rows of weights on the coefficients, then a constant, that the hypothesis sets to zero."""
    names, whole_terms = model.names, {term_label(term): model.design.places[term] for term in model.terms}
    known = [*names, *(label for label in whole_terms if label not in names)]
    # Names such as `wt:cyl[6]` are no part of the grammar, so each is swapped for a stand-in before parsing.
    longest_first = sorted(enumerate(known), key=lambda pair: -len(pair[1]))
    pattern = re.compile("|".join(f"(?P<c{place}>{_spelled(name)})" for place, name in longest_first))
    swapped = pattern.sub(lambda match: f" `\0{(match.lastgroup or '')[1:]}` ", text)
    rows: list[Array] = []
    for restriction in filter(str.strip, re.split(r"[,;\n]", swapped)):
        try:
            sides = [parse_expression(side) for side in re.split("==?", restriction)]
        except FormulaError:
            raise BetahatError(
                f"{text!r} is no linear hypothesis such as 'a = b' or '2*a + b = 1'. "
                f"The coefficients are {listing(names, 12)}."
            ) from None
        first, *others = sides
        if first.kind == "name" and _place(first, known) >= len(names) and all(side.value == 0 for side in others):
            rows += [np.eye(1, len(names) + 1, place)[0] for place in whole_terms[known[_place(first, known)]]]
        else:
            values = [_linear(side, known, len(names)) for side in sides]
            rows += [a - b for a, b in pairwise(values)] or values
    if not np.isfinite(rows).all():
        raise BetahatError(f"{text!r} holds a number that is not finite.")
    return rows


def _spelled(name: str) -> str:
    """A pattern for a coefficient's name, in backticks or with other spacing."""
    quoted = f"`{re.escape(name)}`|{re.escape(quote(name))}" if quote(name) != name else f"`{re.escape(name)}`"
    if re.fullmatch(r"[\d.\s]*", name):
        return quoted
    pieces = (r"(?:\^|\*\*)" if piece == "^" else re.escape(piece) for piece in re.findall(r"[\w.]+|\S", name))
    return quoted + r"|(?<![\w.`])" + r"\s*".join(pieces) + r"(?![\w.\[(:])"


def _place(node: Node, known: list[str]) -> int:
    if not re.fullmatch(r"\0[0-9]+", node.value) or int(node.value[1:]) >= len(known):
        raise BetahatError(f"The model has no coefficient {node.value!r}. {suggestion(node.value, known)}")
    return int(node.value[1:])


def _linear(node: Node, known: list[str], count: int) -> Array:
    if node.kind == "number":
        return np.eye(1, count + 1, count)[0] * node.value
    if node.kind == "name":
        if (place := _place(node, known)) >= count:
            raise BetahatError(f"{known[place]} has several coefficients. Name one, or test the whole term against 0.")
        return np.eye(1, count + 1, place)[0]
    parts = [_linear(part, known, count) for part in node.parts]
    if node.kind in ("group", "negate"):
        return parts[0] if node.kind == "group" else -parts[0]
    if node.kind != "chain":
        raise BetahatError(_NOT_LINEAR)
    total = parts[0]
    for sign, part in zip(node.value, parts[1:], strict=True):
        if sign in ("+", "-"):
            total = total + part if sign == "+" else total - part
        elif sign == "*" and not (total[:-1].any() and part[:-1].any()):
            total = part * total[-1] if part[:-1].any() else total * part[-1]
        elif sign == "/" and part[-1] and not part[:-1].any():
            total = total / part[-1]
        else:
            raise BetahatError(_NOT_LINEAR)
    return total
