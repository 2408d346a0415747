"""The fit's fold and solve, run for many groups at once along a leading axis."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.columns import Chunk, labels_of
from betahat.core.block import Array, Block, Layout
from betahat.core.double import Double, rounded
from betahat.core.keyed import Keys, crossed, united
from betahat.core.moments import Moments
from betahat.core.solving import PROMISE, Plan, Solution, solve
from betahat.core.summing import expanded_cells, group_moments, with_low_parts
from betahat.errors import BetahatError
from betahat.fitting.counting import Counts, count_rows
from betahat.fitting.estimating import passing_over_constants, without_unused_levels
from betahat.fitting.learning import learn_design
from betahat.fitting.unusable import no_usable_row
from betahat.formula.design import Design
from betahat.formula.replay import replay
from betahat.formula.structure import Spec
from betahat.sources.base import Source, quietly

MOST_ENTRIES = 50_000_000


class GroupFits(NamedTuple):
    design: Design
    keys: Keys
    observations: Array
    solution: Solution
    imprecise: Array
    left_out: Array  # rows, per group
    counts: Counts


class _Groups(NamedTuple):
    keys: Keys
    moments: Moments
    observations: Array
    left_out: Array
    counts: Counts

    def merge(self, other: _Groups) -> _Groups:
        keys, mine, theirs = united(self.keys, other.keys)
        count = len(keys[0])
        _check_size(count, self.moments.layout)
        observations = np.bincount(mine, self.observations, count) + np.bincount(theirs, other.observations, count)
        left_out = np.bincount(mine, self.left_out, count) + np.bincount(theirs, other.left_out, count)
        moments = self.moments.among(count, mine).merge(other.moments.among(count, theirs))
        return _Groups(keys, moments, observations, left_out, self.counts.merge(other.counts))


def fit_groups(spec: Spec, source: Source) -> GroupFits:
    """The groups are those of `spec.clusters`."""
    return passing_over_constants(partial(quietly, _fit_groups, source), spec)


def _fit_groups(source: Source, spec: Spec) -> GroupFits:
    design = replace(learn_design(spec, source), lead_text=None)

    def fold(only: Keys | None) -> _Groups:
        request = design.structure.fit_request
        most = max(1024, 2**23 // design.layout.width) if design.layout.coded else None
        return source.fold(partial(_fold, design, only), request._replace(chunk_rows=most))

    groups = fold(None)
    if not groups.counts.used:
        raise no_usable_row(design.structure, source)
    if (scale := groups.moments.rescaling()) is not None:
        design = replace(design, scale=tuple(scale[design.layout.uncoded[1:] - 1].tolist()))
        groups = fold(None)
    design = without_unused_levels(design, groups.counts)
    solution, error = _solved(groups, design.plan)
    again = np.flatnonzero(~(error <= PROMISE) & (groups.observations > 0))
    if len(again):
        better, error[again] = _solved(fold(tuple(key[again] for key in groups.keys)), design.plan)
        for name in ("coef", "unit_se", "sse", "total", "centred", "rank"):
            getattr(solution, name)[again] = getattr(better, name)
    return GroupFits(
        design, groups.keys, groups.observations, solution, error > PROMISE, groups.left_out, groups.counts
    )


def _solved(groups: _Groups, plan: Plan) -> tuple[Solution, Array]:
    solution, doubt = solve(groups.moments, plan)
    # No residual pass follows here, so an SSE that is under the line for an exact fit is taken at its word.
    exact = (solution.rank >= groups.observations)[:, None] | (
        groups.moments.precise & (solution.sse <= doubt.exact_below)
    )
    solution.sse[exact], doubt.sse_noise[exact] = 0.0, 0.0
    return solution, doubt.error(solution, groups.observations)


def _check_size(groups: int, layout: Layout) -> None:
    if groups * layout.width**2 > MOST_ENTRIES:
        raise BetahatError(
            f"{groups:,} groups with {layout.width:,} columns each need more than the limit of {MOST_ENTRIES:,} sums. "
            "Fit fewer groups at a time, or fewer terms."
        )


def _fold(design: Design, only: Keys | None, chunk: Chunk) -> _Groups:
    """All groups by the fast route, or `only` some by the precise one."""
    precise = only is not None
    replayed = replay(design, chunk, precise)
    labels = [labels_of(chunk.columns[name], design.structure.kinds[name]) for name in design.structure.spec.clusters]
    block, frequency, rows = replayed.block, replayed.frequency, None
    if any(column.codes.min(initial=0) < 0 for column in labels):
        rows = np.flatnonzero(np.min([column.codes for column in labels], axis=0) >= 0)
    keys, places = crossed(
        [column.codes if rows is None else column.codes[rows] for column in labels], [c.labels for c in labels]
    )
    if only is not None:
        _, own, wanted = united(keys, only)
        chosen = np.isin(own, wanted)
        rows = np.flatnonzero(chosen[places]) if rows is None else rows[chosen[places]]
        keys, places = tuple(key[chosen] for key in keys), (chosen.cumsum() - 1)[places[chosen[places]]]
    left_out = np.ones(chunk.rows, bool)
    if rows is not None:
        block, frequency = replace(block.take(rows), bulk=block.bulk), None if frequency is None else frequency[rows]
    block = _without_codes(block, precise)
    _check_size(len(keys[0]), block.layout)
    _, moments, dropped = group_moments(block, places, precise)
    left_out[slice(None) if rows is None else rows] = dropped
    each = ~dropped if frequency is None else np.where(dropped, 0.0, frequency)
    counts = (
        Counts(0, 0, 0, 0, {}, 0.0, {})
        if precise
        else count_rows(design, chunk, replayed, left_out if left_out.any() else None)
    )
    observations = (
        rounded(moments.products)[:, 0, 0].round() if block.weights is None else np.bincount(places, each, len(keys[0]))
    )
    return _Groups(keys, moments, observations, np.bincount(places[dropped], minlength=len(keys[0])), counts)


def _without_codes(block: Block, precise: bool) -> Block:
    """Cells as dense columns, where the layout puts them. Each group needs its own square of them anyway."""
    layout = block.layout
    if not layout.coded:
        return block
    stacked = block.stacked()
    cells = expanded_cells(block, with_low_parts(block, stacked) if precise else stacked)
    dense, count = layout.dense, cells.shape[0]
    low_parts = {index + count * (index >= dense): low for index, low in block.low_parts.items()}
    if isinstance(cells, Double):
        low_parts |= {dense + index: low for index, low in enumerate(cells.low) if low.any()}
    panels = [stacked[1 : 1 + dense].T, rounded(cells).T, stacked[1 + dense :].T]
    return replace(block, layout=Layout(dense + count, layout.responses), panels=panels, codes=[], low_parts=low_parts)
