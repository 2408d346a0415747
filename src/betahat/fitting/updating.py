"""A model with more rows, from its moments alone."""

from dataclasses import replace
from functools import partial

import numpy as np

from betahat.columns import Chunk, Request, labels_of
from betahat.core.solving import PROMISE
from betahat.errors import BetahatError
from betahat.fitting.counting import Summary
from betahat.fitting.estimating import fold_summary, moved_moments, solved, without_unused_levels
from betahat.fitting.learning import find_levels, vetted
from betahat.fitting.model import Model
from betahat.formula.comparisons import LevelTest
from betahat.formula.design import Design, best_lead
from betahat.sources.base import Source, quietly

_LARGEST_SAFE = 1e70


class NeedsOldRows(BetahatError):
    """The moments cannot give the fit on all the rows."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"This model cannot be updated without its old rows: {reason}. Fit it again on all the rows.")


def updated(model: Model, more: Source, can_refit: bool) -> Model:
    """With `can_refit`, it asks for the old rows whenever they would give more digits."""
    return quietly(_updated, model, more, can_refit)


def _updated(model: Model, more: Source, can_refit: bool) -> Model:
    old = model.design
    if old.learned:
        raise NeedsOldRows(f"{next(iter(old.learned))} is learned from all the rows, so new ones change it")
    design = _with_new_levels(old, more)
    level_counts = {}
    for text, levels in design.levels.items():
        level_counts[text] = np.zeros(len(levels.values), np.int64)
        level_counts[text][levels.places(old.levels[text].values)] = model.counts.levels[text]
    before = Summary(model.moments, model.counts._replace(levels=level_counts))
    if old.levels:
        before = before._replace(moments=moved_moments(before, old, design))

    after = fold_summary(design, more, model.moments.precise, model.counts.rows)
    if (np.maximum(after.moments.high, -after.moments.low) > _LARGEST_SAFE).any():
        raise NeedsOldRows("the new values are far larger than the old")
    summary = before.merge(after)
    result = solved(without_unused_levels(design, summary.counts), summary)[0]
    if not (result.error <= PROMISE or (model.moments.precise and not can_refit)):
        raise NeedsOldRows("the sums that it kept have too few digits for the combined design")
    return result


def _with_new_levels(design: Design, more: Source) -> Design:
    structure = design.structure
    for name, level in structure.spec.constants:
        if more.has(name) and any(more.map(partial(_has_other, name, level), Request((name,), frozenset([name])))):
            raise BetahatError(
                f"{name!r} was left out as constant, but varies in the new rows. Fit again on all the rows."
            )
    if not structure.factors:
        return design
    found = find_levels(structure, design.learned, more)
    levels = {
        factor.text: vetted(factor, design.levels[factor.text].merge(found[factor.text]), structure.kinds)
        for factor in structure.factors
    }
    return replace(design, levels=levels, lead_text=best_lead(structure, levels))


def _has_other(name: str, level: str, chunk: Chunk) -> bool:
    column = labels_of(chunk.columns[name])
    return bool(np.append(~LevelTest(name, level).matches(column), False)[column.codes].any())
