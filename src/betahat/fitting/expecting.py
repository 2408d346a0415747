"""What a model expects of more rows, so that each of their columns means what it meant in the fit."""

from __future__ import annotations

from collections.abc import Sequence

from betahat.columns import LABEL_KINDS, ColumnType
from betahat.fitting.model import Model
from betahat.formula.syntax import name_node, unwrapped
from betahat.sources.base import Source
from betahat.sources.converted import conformed

_DAYS_A_YEAR = 365.2425


def expected_types(model: Model, names: Sequence[str]) -> dict[str, ColumnType]:
    """The fit's own types, with what its levels and ranges add to them."""
    design, structure = model.design, model.design.structure
    types = {name: structure.types[name] for name in names}
    words: dict[str, list[str]] = {}
    for factor in structure.factors:
        if (inner := unwrapped(factor)).kind == "name":
            words[inner.value] = [level for level in design.levels[factor.text].values if isinstance(level, str)]
    for name, found in types.items():
        if found.kind == "date":
            types[name] = _with_century(model, name, found)
        elif name in structure.fit_request.as_labels:
            tested = [test.level for test in structure.level_tests if test.name == name]
            kind = "text" if words.get(name) and found.kind != "boolean" else found.kind
            types[name] = found._replace(kind=kind, not_missing=(*found.not_missing, *words.get(name, ()), *tested))
        elif found.kind in LABEL_KINDS:
            types[name] = found._replace(not_missing=(*found.not_missing, *words.get(name, ())))
    return types


def _with_century(model: Model, name: str, found: ColumnType) -> ColumnType:
    """A year of two digits is the one nearest to the fitted dates."""
    place = model.design.dense.get(((name_node(name), 0),))
    if place is None or found.notation.first_year is not None:
        return found
    middle = (model.moments.low[1 + place] + model.moments.high[1 + place]) / 2
    return found._replace(notation=found.notation._replace(first_year=round(1970 + middle / _DAYS_A_YEAR) - 50))


def as_fitted(model: Model, source: Source, names: Sequence[str], every_row: bool = False) -> Source:
    """A source with the named columns read as the model's were."""
    if source.from_arrays and not model.design.structure.has_meanings:
        return source
    return conformed(source, expected_types(model, names), every_row)
