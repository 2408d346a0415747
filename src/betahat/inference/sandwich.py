"""Estimate the chosen covariance: run its fold, scale the meat, and withhold what the data cannot show."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat.columns import row_name
from betahat.core.block import Array
from betahat.core.double import rounded
from betahat.errors import BetahatError, listing
from betahat.fitting.model import Model
from betahat.fitting.rows import Projection, Rows
from betahat.fitting.states import Several
from betahat.inference import clusters, cr2, meat
from betahat.inference.covariance import Choice, Covariance, classical, is_unseen

_MOST_CELLS_SQUARED = 100
_CONFINED = "rests on rows that all lie in one cluster, whose residuals cannot show its variance"


def estimate_covariance(rows: Rows, choice: Choice) -> Covariance:
    model = rows.model
    if not (model.df_resid and model.solution.sse[rows.response]):
        return replace(classical(model), kind=choice.kind, label=choice.kind)
    if choice.kind == "HAC":
        return _hac(rows, choice.lags)
    return {"CR1": _cr1, "CR2": _cr2}[choice.kind](rows) if choice.kind.startswith("CR") else _hc(rows, choice.kind)


def _finished(
    model: Model, kind: str, label: str, middle: Array, df: float, unseen: Array | None = None, why: str = ""
) -> Covariance:
    middle = np.ascontiguousarray(middle)  # as a loaded model has it, since BLAS rounds by layout
    contrasts, notes = model.contrasts, []
    variance = np.vecdot(contrasts @ middle, contrasts)
    if unseen is not None or not variance.min(initial=1.0) > 0:
        names, hidden = np.array(model.design.names, object), is_unseen(contrasts, unseen)
        negative = (variance < -1e-12 * np.vecdot(contrasts, contrasts)) & ~hidden
        for withheld, reason in (
            (hidden, f"it {why}"),
            (negative, "its two-way variance is negative. Cluster one way"),
        ):
            if withheld.any():
                notes.append(f"The standard error of {listing(names[withheld])} is withheld: {reason}.")
        variance = np.where(hidden | negative | model.aliased, np.nan, variance.clip(0))
    unit_se = np.sqrt(variance)
    return Covariance(
        kind, label, unit_se, np.full(len(unit_se), float(df)), float(df), middle, unseen, notes=tuple(notes)
    )


def _hc(rows: Rows, kind: str) -> Covariance:
    model = rows.model
    layout, power = model.design.layout, {"HC2": 1, "HC3": 2}.get(kind, 0)
    # A large factor other than the lead fills every coordinate, and their square would cost rows × levels².
    coded = layout.regressors - layout.dense > _MOST_CELLS_SQUARED
    square_of = partial(meat.DesignSquare.of, model.moments.precise) if coded else meat.weighted_square
    found = rows.fold(partial(meat.hc_meat, power, square_of), bool(power) or not coded, 2**24 if coded else 2**20)

    def dense(square: Any) -> Array:
        return model.basis.turned(square.moments) if coded else square.dense()

    middle = dense(found["meat"]) * (model.n / model.df_resid if kind == "HC1" else 1.0)
    label = f"{kind} (robust to unequal spread)"
    if "rows" not in found:
        return _finished(model, kind, label, middle, model.df_resid)
    total, positions = found["rows"]
    named = listing(map(row_name, positions)) + (
        f" and {total - len(positions):,} more" if total > len(positions) else ""
    )
    why = f"rests on {named}, which the fit passes through exactly (leverage 1)"
    return _finished(model, kind, label, middle, model.df_resid, dense(found["unseen"]), why)


def default_lags(n: int) -> int:
    """The rule of Stock and Watson, 0.75·n^⅓ rounded up."""
    return min(n - 1, int(np.ceil(0.75 * n ** (1 / 3) - 1e-9)))


def _hac(rows: Rows, lags: int | None) -> Covariance:
    model = rows.model
    lags = default_lags(model.n) if lags is None else lags
    if lags >= model.n:
        raise BetahatError(
            f"lags={lags:,} needs more rows than the {model.n:,} used. Leave it out to get {default_lags(model.n)}."
        )
    cells = 2**20 if model.design.lead is None else max(2**14, 2**25 // (lags + 1))
    middle = rows.fold(partial(meat.hac_meat, lags), chunk_cells=cells).meat.dense() * (model.n / model.df_resid)
    return replace(
        _finished(model, "HAC", f"HAC (Newey-West, {lags} lag{'s' * (lags != 1)})", middle, model.df_resid), lags=lags
    )


def _check_clusters(name: str, count: int) -> None:
    if count < 2:
        raise BetahatError(
            f"All the rows used lie in one cluster of {name!r}. Clustered errors need two or more, and better dozens."
        )


def _cr1(rows: Rows) -> Covariance:
    model, design = rows.model, rows.model.design
    names = design.structure.spec.clusters
    factors = [
        (term[0].text, design.size(term[0]))
        for term in design.structure.terms
        if len(term) == 1 and term[0].text in design.levels
    ]
    found = rows.fold(partial(clusters.cluster_scores, names, factors))
    middle, counts = np.zeros((model.rank, model.rank)), {}
    for grouping in clusters.groupings(names):
        count = counts[grouping] = len(found[grouping].sums)
        _check_clusters(grouping[0], count)
        middle -= (
            (-1) ** len(grouping)
            * count
            / (count - 1)
            * clusters.summed_scores(model, found, grouping).squared().dense()
        )
    middle *= (model.n - 1) / model.df_resid
    confined = [
        _level_directions(model, text, found[text, (name,)].confined()) for text, _ in factors for name in names
    ]
    directions = np.hstack([np.empty((model.rank, 0)), *confined])
    unseen = directions @ directions.T if directions.size else None
    label = "CR1, clustered by " + " and ".join(f"{name} ({counts[name,]:,} clusters)" for name in names)
    return _finished(model, "CR1", label, middle, min(counts.values()) - 1, unseen, _CONFINED)


def _level_directions(model: Model, text: str, levels: Array) -> Array:
    """The unit vectors along the indicators of some levels of a factor."""
    design = model.design
    index = next(
        index
        for cells, index in design.coded.items()
        if [f.text for f in cells.factors] == [text] and not cells.multiplies
    )
    if index == 0 and design.lead is not None:
        return np.eye(model.rank)[:, model.basis.lead_places(levels)]
    directions = model.basis.coordinates_of(dict(design.layout.cell_slices)[index].start + levels)
    return directions / np.linalg.norm(directions, axis=0)


def _lead_homes(cluster: str, projection: Projection) -> Several:
    keys, places = clusters.cluster_places(projection, [cluster])
    assert projection.lead is not None
    return Several(homes=clusters.Homes.of(projection.lead, len(projection.lead_weight), keys[0], places))


def _cr2(rows: Rows) -> Covariance:
    model, spec = rows.model, rows.model.design.structure.spec
    cluster, weighted, cells = spec.clusters[0], spec.weights is not None, len(model.basis.lead_weight)
    # A lead nested in the clusters drops out of every cluster's adjustment, so its many directions can be skipped.
    nested = (
        cells and not weighted and not rows.fold(partial(_lead_homes, cluster), coordinates=False)["homes"].roams.any()
    )
    skipped = cells if nested else 0
    mean_weight = float(rounded(model.moments.products)[0, 0]) / model.n
    fold = partial(cr2.cluster_moments, cluster, bool(cells) and not nested, mean_weight)
    moments = rows.fold(fold, chunk_cells=2**22).by_cluster.sums
    _check_clusters(cluster, len(moments))
    adjusted = cr2.Adjusted(moments, weighted, skipped)
    middle, unseen = np.zeros((model.rank, model.rank)), np.eye(model.rank)
    middle[skipped:, skipped:], unseen[skipped:, skipped:] = adjusted.scores.T @ adjusted.scores, adjusted.unseen
    label = f"CR2, clustered by {cluster} ({len(moments):,} clusters)"
    covariance = _finished(model, "CR2", label, middle, np.nan, unseen if unseen.any() else None, _CONFINED)
    df, known = covariance.df, ~np.isnan(covariance.unit_se)
    if known.any():
        df[known] = adjusted.each_df(model.contrasts[known])
    slopes = df[model.design.structure.intercept :][known[model.design.structure.intercept :]]
    common_df = float((slopes if len(slopes) else df[known]).min(initial=len(moments) - 1))
    return replace(covariance, common_df=common_df, small_sample=adjusted)
