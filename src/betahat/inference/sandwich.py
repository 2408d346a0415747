"""Estimate the chosen covariance: run its fold, scale the meat, and withhold what the data cannot show."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat.columns import row_name
from betahat.core.block import Array
from betahat.core.double import Double, Number, rearranged, rounded
from betahat.core.solving import EPS, PROMISE
from betahat.errors import BetahatError, listing
from betahat.fitting.model import Model
from betahat.fitting.rows import Projection, Rows
from betahat.fitting.states import Several
from betahat.formatting import counted
from betahat.inference import clusters, confined, cr2, meat
from betahat.inference.covariance import Choice, Covariance, classical, is_unseen

_MOST_CELLS_SQUARED = 100
_SUM_ERROR = 4 * EPS  # of a sum of products of scores, beside the sizes of its terms
_HARMLESS_GROWTH = 100
_SINGULAR = 1e-8  # an eigenvalue of the meat, which is about 1 in every direction if the classical errors are right
_ENOUGH_CLUSTERS = {"CR1": 30, "CR2": 10}
_CONFINED = "rests on rows that all lie in one cluster, whose residuals cannot show its variance"


def estimate_covariance(rows: Rows, choice: Choice) -> Covariance:
    model = rows.model
    if not (model.df_resid and model.solution.sse[rows.response]):
        return replace(classical(model), kind=choice.kind, label=choice.kind)
    if choice.kind == "HAC":
        return _hac(rows, choice.lags)
    return {"CR1": _cr1, "CR2": _cr2}[choice.kind](rows) if choice.kind.startswith("CR") else _hc(rows, choice.kind)


def _variances(model: Model, middle: Number) -> Array:
    contrasts = model.contrasts
    image = contrasts @ middle
    return rounded((image * contrasts).sum(axis=1)) if isinstance(image, Double) else np.vecdot(image, contrasts)


def _cancellation(model: Model, middle: Number, variance: Array) -> Array:
    """By how much each coefficient's variance is smaller than the terms that it is the sum of."""
    return (model.contrasts * model.contrasts) @ np.abs(rounded(middle).diagonal()) / np.abs(variance)


def _needs_digits(model: Model, middle: Array, unseen: Array | None) -> bool:
    """Whether to sum again in double-double, as when one group's noise is far smaller than another's."""
    if model.design.lead is not None or _has_many_cells(model):
        return False
    cancelled = _cancellation(model, middle, _variances(model, middle)) * _SUM_ERROR > PROMISE
    return bool(cancelled.any() and (cancelled & ~is_unseen(model.contrasts, unseen)).any())


def _lost_digits(model: Model, middle: Number, variance: Array, least_spare: float) -> list[str]:
    """A note if rounding may have broken the promise. `least_spare` is the least 1 − leverage divided by."""
    error = _cancellation(model, middle, variance) * (_SUM_ERROR * EPS if isinstance(middle, Double) else _SUM_ERROR)
    # Residuals are rounded at the size of the usual ones, which may be far larger than those that matter here.
    growth = np.sqrt(np.vecdot(model.contrasts, model.contrasts) / variance) + least_spare**-0.5
    if (growth > _HARMLESS_GROWTH).any():
        error += growth * model.basis.row_error() + _SUM_ERROR / least_spare
    if not (lost := error > PROMISE).any():
        return []
    digits = counted(max(0.0, np.floor(-np.log10(error[lost].max()))), "digit")
    names = listing(np.array(model.design.names, object)[lost])
    cause = "a row has a leverage of almost 1" if least_spare < 1e-3 else "the rows' errors differ hugely in size"
    return [f"Only about {digits} of the standard error of {names} can be promised, because {cause}."]


def _finished(
    model: Model,
    kind: str,
    label: str,
    middle: Number,
    df: float,
    unseen: Array | None = None,
    why: str = "",
    least_spare: float = 1.0,
) -> Covariance:
    middle = rearranged(np.ascontiguousarray, middle)  # as a loaded model has it, since BLAS rounds by layout
    contrasts, variance, notes = model.contrasts, _variances(model, middle), []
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
    notes += _lost_digits(model, middle, variance, least_spare)
    unit_se = np.sqrt(variance)
    return Covariance(
        kind, label, unit_se, np.full(len(unit_se), float(df)), float(df), middle, unseen, notes=tuple(notes)
    )


def _is_singular(middle: Array) -> bool:
    """Every score is zero along a direction that the residuals cannot show, so only then need one be looked for."""
    try:
        np.linalg.cholesky(middle - np.eye(len(middle)) * (_SINGULAR * max(1.0, middle.diagonal().max(initial=0.0))))
    except np.linalg.LinAlgError:
        return True
    return False


def _has_many_cells(model: Model) -> bool:
    """A large factor other than the lead fills every coordinate, and their square would cost rows × levels²."""
    return model.design.layout.regressors - model.design.layout.dense > _MOST_CELLS_SQUARED


def _square_of(model: Model) -> Any:
    return partial(meat.DesignSquare.of, model.moments.precise) if _has_many_cells(model) else meat.weighted_square


def _dense(model: Model, square: Any) -> Any:
    return model.basis.turned(square.moments) if isinstance(square, meat.DesignSquare) else square.dense()


def _lone_rows(rows: Rows, middle: Array, found: Several | None = None) -> tuple[Array | None, str]:
    """The directions that rest on rows of leverage 1, and the reason in words. `found` is from a pass that looked."""
    if found is None:
        found = rows.fold(partial(meat.lone_rows, _square_of(rows.model))) if _is_singular(middle) else Several()
    if "rows" not in found:
        return None, ""
    total, positions, _ = found["rows"]
    more = f" and {total - len(positions):,} more" if total > len(positions) else ""
    why = f"rests on {listing(map(row_name, positions))}{more}, which the fit passes through exactly (leverage 1)"
    return _dense(rows.model, found["unseen"]), why


def _faintly_moved(model: Model, lone: Array, unseen: Array) -> Array:
    """The directions of coefficients that a row of leverage almost 1 barely moves, as one of huge weight does.

    Dividing by 1 − leverage would magnify that pull until it mattered, but that difference is lost to rounding.
    """
    directions = model.contrasts / np.linalg.norm(model.contrasts, axis=1, keepdims=True)
    moved = np.abs(directions @ lone).max(axis=1) > _HARMLESS_GROWTH**2 * model.basis.row_error()
    directions = directions[moved & ~is_unseen(directions, unseen)]
    return directions.T @ directions


def _hc(rows: Rows, kind: str) -> Covariance:
    model, power = rows.model, {"HC2": 1, "HC3": 2}.get(kind, 0)
    coded = _has_many_cells(model)
    found = rows.fold(
        partial(meat.hc_meat, power, _square_of(model)), bool(power) or not coded, 2**24 if coded else 2**20
    )
    middle = _dense(model, found["meat"])
    unseen, why = _lone_rows(rows, middle, found if power else None)
    if _needs_digits(model, middle, unseen):
        middle = rows.fold(partial(meat.hc_meat, power, meat.precise_square))["meat"].dense()
    if kind == "HC1":
        middle = middle * (model.n / model.df_resid)
    if power and unseen is not None:
        unseen = unseen + _faintly_moved(model, found["rows"].coordinates, unseen)
    label, spare = f"{kind} (robust to unequal spread)", found["spare"].value if power else 1.0
    return _finished(model, kind, label, middle, model.df_resid, unseen, why, spare)


def default_lags(n: int) -> int:
    """The rule of Stock and Watson, 0.75·n^⅓ rounded up."""
    return min(n - 1, int(np.ceil(0.75 * n ** (1 / 3) - 1e-9)))


def _hac(rows: Rows, lags: int | None) -> Covariance:
    model = rows.model
    rows.source.require_order("cov='HAC'")
    lags = default_lags(model.n) if lags is None else lags
    if lags >= model.n:
        raise BetahatError(
            f"lags={lags:,} needs more rows than the {model.n:,} used. Leave it out to get {default_lags(model.n)}."
        )
    cells = 2**20 if model.design.lead is None else max(2**14, 2**25 // (lags + 1))
    middle = rows.fold(partial(meat.hac_meat, lags, False), chunk_cells=cells).meat.dense()
    unseen, why = _lone_rows(rows, middle)
    if _needs_digits(model, middle, unseen):
        middle = rows.fold(partial(meat.hac_meat, lags, True)).meat.dense()
    label, middle = f"HAC (Newey-West, {counted(lags, 'lag')})", middle * (model.n / model.df_resid)
    return replace(_finished(model, "HAC", label, middle, model.df_resid, unseen, why), lags=lags)


def _check_clusters(name: str, count: int) -> None:
    if count < 2:
        raise BetahatError(
            f"All the rows used lie in one cluster of {name!r}. Clustered errors need two or more, and better dozens."
        )


def _with_few_clusters(covariance: Covariance, count: int, two_way: bool = False) -> Covariance:
    if count >= _ENOUGH_CLUSTERS[covariance.kind]:
        return covariance
    note = f"{count} clusters are too few for {covariance.kind}, whose intervals are then too narrow."
    if covariance.kind == "CR2":
        note = f"{count} clusters are too few for the standard errors to be more than rough."
    elif not two_way:
        note += " CR2, the default for one way of clustering, allows for that."
    return replace(covariance, notes=(*covariance.notes, note))


def _cr1(rows: Rows) -> Covariance:
    model, names = rows.model, rows.model.design.structure.spec.clusters
    found = rows.fold(partial(clusters.cluster_scores, names))
    scores = {grouping: clusters.summed_scores(model, found, grouping) for grouping in clusters.groupings(names)}
    counts = {grouping: len(own.rest) for grouping, own in scores.items()}
    for grouping, count in counts.items():
        _check_clusters(grouping[0], count)

    def combined(meats: dict[tuple[str, ...], Any]) -> Any:
        factors = {way: (1 if len(way) == 1 else -1) * count / (count - 1) for way, count in counts.items()}
        return sum(meats[way] * factor for way, factor in factors.items()) * ((model.n - 1) / model.df_resid)

    meats = {grouping: own.squared().dense() for grouping, own in scores.items()}
    directions = np.hstack([_confined(rows, name, found, meats[name,]) for name in names])
    middle, unseen = combined(meats), directions @ directions.T if directions.size else None
    if _needs_digits(model, middle, unseen):
        middle = combined({grouping: own.squared(precise=True).dense() for grouping, own in scores.items()})
    label = "CR1, clustered by " + " and ".join(f"{name} ({counts[name,]:,} clusters)" for name in names)
    covariance = _finished(model, "CR1", label, middle, min(counts.values()) - 1, unseen, _CONFINED)
    return _with_few_clusters(covariance, min(counts.values()), len(names) > 1)


def _confined(rows: Rows, cluster: str, found: Several, middle: Array) -> Array:
    model = rows.model
    homes = [found[term, (cluster,)] for term in range(len(model.design.layout.coded))]
    cells = (confined.cell_directions(model, term, own.confined()) for term, own in enumerate(homes))
    directions = np.hstack([np.empty((model.rank, 0)), *cells])
    if not _is_singular(middle + directions @ directions.T):
        return directions
    lead_roams = np.empty(0, bool) if model.design.lead is None else homes[0].roams[model.basis.lead_present]
    return np.hstack((directions, confined.other_directions(rows, cluster, lead_roams)))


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
    if _needs_digits(model, middle, unseen):
        middle = meat.Scores(adjusted.scores).squared(precise=True).dense()
    label = f"CR2, clustered by {cluster} ({len(moments):,} clusters)"
    covariance = _finished(model, "CR2", label, middle, np.nan, unseen if unseen.any() else None, _CONFINED)
    df, known = covariance.df, ~np.isnan(covariance.unit_se)
    if known.any():
        df[known] = adjusted.each_df(model.contrasts[known])
    slopes = df[model.design.structure.intercept :][known[model.design.structure.intercept :]]
    common_df = float((slopes if len(slopes) else df[known]).min(initial=len(moments) - 1))
    return _with_few_clusters(replace(covariance, common_df=common_df, small_sample=adjusted), len(moments))
