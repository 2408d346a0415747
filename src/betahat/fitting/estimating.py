"""The fit itself: fold by the fast route, and again by the precise one if the solve shows that digits were lost."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from betahat.columns import level_text
from betahat.core.moments import Moments
from betahat.core.solving import PROMISE, Doubt, refined, solve, solve_if_easy, with_sse
from betahat.core.threads import one_blas_thread
from betahat.errors import BetahatError
from betahat.fitting.counting import Counts, Summary, summarise
from betahat.fitting.learning import learn_design
from betahat.fitting.model import Model
from betahat.fitting.rows import Rows
from betahat.fitting.unusable import no_usable_row
from betahat.formula.design import Design
from betahat.formula.structure import Spec
from betahat.formula.syntax import parse_formula
from betahat.limits import MOST_COLUMNS_PAST_ROWS
from betahat.sources.base import Result, Source, quietly

# Data that could be checked by hand gets nearly every digit, since the precise route then takes about a millisecond.
_HAND_SIZED_ROWS, _HAND_SIZED_COLUMNS, _HAND_SIZED_ERROR = 100, 20, 1e-13
_MOST_REORDERED_LEVELS = 1000  # solving a lead in its place in the formula costs the cube of its levels
_BRIEF_SOLVE = range(60, 1000)  # widths at which BLAS would wake its threads for a few milliseconds' work


def fit_model(spec: Spec, source: Source, precise: bool = False) -> Model:
    """Fit on all the rows of a source. With `precise`, the fast route is not tried."""
    return passing_over_constants(lambda spec: quietly(_fit, learn_design(spec, source), source, precise), spec)


class ConstantFactor(BetahatError):
    def __init__(self, constants: Mapping[str, str]) -> None:
        name, level = next(iter(constants.items()))
        super().__init__(
            f"{name!r} is {level!r} in every row used, so it cannot explain anything. Leave it out of the formula."
        )
        self.constants = constants


def passing_over_constants(fit: Callable[[Spec], Result], spec: Spec) -> Result:
    """A factor of one level is an error if the formula names it, and is left out if only a dot stands for it."""
    while True:
        try:
            return fit(spec)
        except ConstantFactor as error:
            named = parse_formula(spec.formula)[1].names()
            unnamed = {name: level for name, level in error.constants.items() if name in spec.dot and name not in named}
            if not unnamed:
                raise
        dot = tuple(name for name in spec.dot if name not in unnamed)
        spec = spec._replace(dot=dot, constants=(*spec.constants, *unnamed.items()))


def fold_summary(design: Design, source: Source, precise: bool, rows_before: int = 0) -> Summary:
    summary = source.fold(partial(summarise, design, precise, rows_before), design.structure.fit_request)
    if not source.ordered:  # the probe goes by position
        summary.moments.probe = np.full_like(summary.moments.probe, np.nan)
    return summary


def _fit(design: Design, source: Source, precise: bool) -> Model:
    if design.layout.width > MOST_COLUMNS_PAST_ROWS and (rows := source.length(design.structure.fit_request)):
        _check_not_too_wide(design, rows)
    summary = fold_summary(design, source, precise)
    _check_not_too_wide(design, summary.counts.rows)
    if not summary.counts.used:
        raise no_usable_row(design.structure, source)
    if (scale := summary.moments.rescaling()) is not None:
        design = replace(design, scale=tuple(scale.tolist()))
        summary = fold_summary(design, source, precise)
    design = without_unused_levels(design, summary.counts)
    hand_sized = summary.counts.used < _HAND_SIZED_ROWS and design.layout.width <= _HAND_SIZED_COLUMNS
    target = _HAND_SIZED_ERROR if hand_sized else PROMISE
    observations = summary.counts.observations
    if design.scale is None and (easy := solve_if_easy(summary.moments, design.plan, observations, target)):
        return Model(design, *summary, *easy)
    model, doubt = solved(design, summary)
    if not (model.error <= target or precise):
        model, doubt = solved(design, fold_summary(design, source, True))
    if model.moments.precise and model.error - doubt.se_error > target / 30:
        solution, doubt = refined(
            model.solution, doubt, model.design.plan, *Rows(model, source).precise_residual_sums()
        )
        model = replace(model, solution=solution, error=float(doubt.error(solution, model.n)))
    if design.scale is not None:
        _check_representable(model)
    return model


def solved(design: Design, summary: Summary) -> tuple[Model, Doubt]:
    brief = design.layout.width in _BRIEF_SOLVE and not summary.moments.precise
    with one_blas_thread if brief else nullcontext():
        solution, doubt = solve(summary.moments, design.plan)
    if solution.rank >= summary.counts.observations:
        solution, doubt = with_sse(solution, doubt, np.zeros_like(solution.sse))
    model = Model(design, *summary, solution, float(doubt.error(solution, summary.counts.observations)))
    if (
        not 0 < design.layout.lead_cells <= _MOST_REORDERED_LEVELS
        or solution.dependencies is None
        or model.error >= 1
        or not _lead_displaced_a_column(model)
    ):
        return model, doubt
    in_order = replace(design, lead_text=None)
    return solved(in_order, Summary(moved_moments(summary, design, in_order), summary.counts))


def _lead_displaced_a_column(model: Model) -> bool:
    """The lead is solved first. If that aliases a column that precedes it, R would drop one of the lead's instead."""
    lead_columns = model.design.columns < 0
    earlier = np.flatnonzero(model.aliased) < lead_columns.argmax()
    return bool(model.null_vectors[lead_columns][:, earlier].any())


def moved_moments(summary: Summary, old: Design, new: Design) -> Moments:
    """Moments laid out for `old`, laid out for a design with the same or more levels."""
    places = {key: place for place, key in enumerate(new.column_keys())}
    return summary.moments.moved(new.layout, np.array([places[key] for key in old.column_keys()]))


def _check_not_too_wide(design: Design, rows: int) -> None:
    if design.layout.regressors > max(rows, MOST_COLUMNS_PAST_ROWS):
        raise BetahatError(
            f"The design has {design.layout.regressors:,} columns for {rows:,} rows. "
            "With more columns than rows most have "
            f"no coefficient, and the limit is {MOST_COLUMNS_PAST_ROWS:,}. Choose fewer predictors."
        )


def without_unused_levels(design: Design, counts: Counts) -> Design:
    if not design.levels:
        return design
    levels = {
        text: found._replace(unused=frozenset(np.flatnonzero(counts.levels[text] == 0).tolist()))
        for text, found in design.levels.items()
    }
    if single := [found for found in levels.values() if len(found.used()) < 2]:
        # Without one of them more rows may be used, so only those with no other level at all are sure to stay so.
        sure = [found for found in single if len(found.values) == 1] or single[:1]
        raise ConstantFactor({found.name: level_text(found.values[found.used()[0]]) for found in sure})
    return design if levels == design.levels else replace(design, levels=levels)


def _check_representable(model: Model) -> None:
    solution = model.solution
    scaled = np.fmax(np.abs(solution.coef), solution.unit_se[:, None] * model.scaled_sigma)[model.design.order]
    sizes = scaled * model.coef_units
    lost = (np.isinf(sizes) | ((sizes < 1e-307) & (scaled > 0))).any(axis=1)
    if lost.any() or not np.isfinite(model.coef_units).all():
        raise BetahatError(
            f"The coefficient of {model.design.names[lost.argmax()]} is beyond the range of float64. "
            "Rescale that column or the response."
        )
