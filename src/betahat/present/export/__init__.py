"""A model's prediction as one expression, for a database or a spreadsheet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from betahat.core.block import Array
from betahat.errors import BetahatError
from betahat.fitting.demeaning import effect_columns
from betahat.fitting.model import Model
from betahat.formula.algebra import Term
from betahat.formula.tree import Node
from betahat.inference.intervals import original_scale
from betahat.present.export.expressions import Translator, total
from betahat.present.export.languages import Spreadsheet, Sql

_INVERSES = {
    "log": "EXP({0})",
    "log1p": "(EXP({0})-1)",
    "log2": "POWER(2,{0})",
    "log10": "POWER(10,{0})",
    "asinh": "SINH({0})",
}


def exported(model: Model, name: str, columns: Sequence[str], own_units: bool) -> str:
    if name not in ("sql", "spreadsheet"):
        raise BetahatError(f"export writes 'sql' or 'spreadsheet', not {name!r}.")
    language = Sql() if name == "sql" else Spreadsheet(columns)
    translator, terms = Translator(model.design, language), model.terms
    parts = [language.number(model.coef[0, 0])] if terms.intercept else []
    parts += [_term(translator, model, term, full) for term, full in zip(terms, terms.full_coding, strict=True)]
    found = total([*parts, *_effects(translator, model), *map(translator.value, terms.offsets)])
    if model.limits is not None:
        found = language.between(found, *map(language.number, np.clip(model.limits, -1e308, 1e308)))
    if own_units and (scale := original_scale(model)):
        found = f"POWER({language.positive(found)},2)" if scale[0] == "sqrt" else _INVERSES[scale[0]].format(found)
    if gaps := [translator.is_missing(name) for name in terms.predictors if name not in terms.may_lack]:
        found = language.choose(language.any(gaps), language.unknown, found)
    return language.whole(found)


def _term(translator: Translator, model: Model, term: Term, full: frozenset[Node]) -> str:
    design = model.design
    codings = [design.coding(variable, variable in full) for variable in term]
    coef, aliased = np.nan_to_num(model.coef[design.places[term], 0]), model.aliased[design.places[term]]
    table = coef.reshape([own.shape[1] for own in codings], order="F")
    for axis, coding in enumerate(codings):
        table = np.moveaxis(np.tensordot(coding, table, (1, axis)), 0, axis)
    made_of = design.coefficients[design.places[term][0]].made_of
    if aliased.any() and made_of.factors == term and len(term) > 1:  # an empty cell has no prediction
        cells = design.coded_layout.coded_columns[design.coded[made_of]]
        shift, sums, _ = model.raw_moments.by_column()
        weights = (sums + shift * model.moments.weight)[cells.start : cells.stop].reshape(
            list(map(design.size, term)), order="F"
        )
        table[weights[np.ix_(*(design.levels[own.text].used() for own in term))] == 0] = np.nan
    order = sorted(range(len(term)), key=lambda axis: not model.terms.is_factor(term[axis]))
    return _nested(translator, [term[axis] for axis in order], table.transpose(order))


def _nested(translator: Translator, variables: Sequence[Node], table: Array) -> str:
    """The table has an axis for each variable, the factors first."""
    if not variables:
        return translator.language.unknown if np.isnan(table) else translator.number(float(table))
    first, *others = variables
    if levels := translator.design.levels.get(first.text):
        each = zip(levels.used(), table, strict=True)
        return translator.by_level(
            first, {levels.values[place]: _nested(translator, others, own) for place, own in each}
        )
    if not others:
        return translator.combination(first, table)
    columns = zip(np.eye(len(table)), table, strict=True)
    return total([f"{translator.combination(first, unit)}*{_nested(translator, others, own)}" for unit, own in columns])


def _effects(translator: Translator, model: Model) -> Iterator[str]:
    if model.effects is None:
        return
    estimates = iter(effect_columns(model)["estimate"].tolist())
    for term, factor in zip(model.terms.effects, model.design.effects_in_order, strict=True):
        keys = (key[model.effects.kept[factor]].tolist() for key in model.design.effect_levels[factor].keys)
        yield _by_levels(translator, term, [(own, next(estimates)) for own in zip(*keys, strict=True)])


def _by_levels(translator: Translator, variables: Sequence[Node], entries: list[tuple[tuple[Any, ...], float]]) -> str:
    if not variables:
        return translator.number(entries[0][1])
    groups = groupby(entries, lambda entry: entry[0][0])
    inner = {
        key: _by_levels(translator, variables[1:], [(levels[1:], value) for levels, value in own])
        for key, own in groups
    }
    return translator.by_level(variables[0], inner)
