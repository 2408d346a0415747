"""Why a model has no usable row, and which columns to leave out so that it has."""

from __future__ import annotations

from functools import partial

import numpy as np

from betahat.columns import Chunk, is_missing
from betahat.errors import BetahatError, listing
from betahat.fitting.states import Sums
from betahat.formula.structure import Structure
from betahat.sources.base import Source


def _gaps(names: tuple[str, ...], needed: tuple[str, ...], chunk: Chunk) -> Sums:
    """The rows; those with all `needed` columns; and per column, the rows that lack it, among all and among those."""
    gaps = np.array([is_missing(chunk.columns[name]) for name in names])
    possible = ~gaps[[name in needed for name in names]].any(axis=0)
    return Sums(
        np.r_[chunk.rows, possible.sum(), (~gaps.any(axis=0)).sum(), gaps.sum(axis=1), gaps[:, possible].sum(axis=1)]
    )


def no_usable_row(structure: Structure, source: Source, otherwise: str = "each has a weight of zero") -> BetahatError:
    """`otherwise` is the cause if some rows lack nothing."""
    request = structure.fit_request
    optional = {name for term in structure.terms for variable in term for name in variable.names()}
    optional -= {*structure.weight_columns, *structure.spec.clusters, *structure.responses[0].names()}
    needed = tuple(name for name in request.names if name not in optional)
    rows, possible, complete, *counts = source.fold(partial(_gaps, request.names, needed), request).values.tolist()
    if not rows:
        return BetahatError("The data has no rows.")
    overall, within = (dict(zip(request.names, half, strict=True)) for half in np.split(np.array(counts), 2))
    worst = sorted((name for name in request.names if overall[name]), key=lambda name: -overall[name])
    reasons = [f"{name!r} is missing in {overall[name]:,}" for name in worst]
    if complete:
        reasons = [*reasons[:7], f"of the other {complete:,}, {otherwise}" if reasons else otherwise]
    message = f"None of the {rows:,} rows is usable: {listing(reasons)}."
    if complete or not possible:
        return BetahatError(message)
    # Gaps may fall in different rows, so only their sum bounds the rows that they spoil.
    dropped = sorted(within, key=lambda name: -within[name])
    spoilt = np.cumsum([within[name] for name in reversed(dropped)])[::-1]
    dropped = dropped[: int((2 * spoilt > possible).sum())]
    left = possible - sum(count for name, count in within.items() if name not in dropped)
    terms = [term for term in structure.terms if any(set(variable.names()).intersection(dropped) for variable in term)]
    return BetahatError(
        f"{message} Leave out {listing(dropped, 30)}, and {left:,} or more rows have all the rest: "
        f"{structure.formula_with(drop=terms)}"
    )
