"""`ols_by`: one model per group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.errors import BetahatError, refuse_unknown
from betahat.fitting.grouped import GroupFits, fit_groups
from betahat.fitting.learning import specify
from betahat.inference.quality import r_squared, tidy_columns
from betahat.present.account import account
from betahat.regression import open_data
from betahat.sources.inputs import with_roles
from betahat.sources.tables import Picked, Table, make_table

_OPTIONS = ("by", "weights", "frequency", "level", "client")
_STATUSES = np.array(["ok", "exact fit", "near singular", "aliased columns", "too few rows", "no usable rows"], object)


def ols_by(
    formula: str,
    data: Any,
    by: str | Sequence[str],
    *,
    weights: Any = None,
    frequency: Any = None,
    level: float = 0.95,
    client: Any = None,
    **unknown: Any,
) -> Table:
    """Fit the formula in each group of the `by` columns, with classical standard errors.

    Returns a row per group and term: the group columns, `tidy()`'s columns, `n`, `r2`, `status`, `n_left_out`
    and `notes`, which is the same in every row and says what was left out of the whole. The status is
    "ok", "exact fit", "near singular", "aliased columns", "too few rows" or "no usable rows"; what a group cannot
    give is NaN, and spoils no other. Levels, centres and polynomial bases are those of all the data.
    """
    refuse_unknown(unknown, _OPTIONS)
    return grouped_table(formula, data, by, weights, frequency, level, client)[0]


def grouped_table(
    formula: str,
    data: Any,
    by: Any,
    weights: Any = None,
    frequency: Any = None,
    level: float = 0.95,
    client: Any = None,
) -> tuple[Table, GroupFits]:
    names = [by] if isinstance(by, str) else list(by)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise BetahatError("by= takes the name of a column, or a list of different names.")
    source, roles = with_roles(open_data(data, client), weights, frequency, None)
    fits = fit_groups(specify(formula, source, roles.weights, roles.frequency, clusters=names), source)
    columns, terms = _columns(fits, level), len(fits.design.names)
    # A group column may share its name with a result, such as `n` or `status`.
    keys = {
        name + "_group" * (name in columns): Picked(
            np.arange(len(key)).repeat(terms), key, source.column_type(name).zone
        )
        for name, key in zip(names, fits.keys, strict=True)
    }
    return make_table(keys | columns, source.pandas_index is not None), fits


def _columns(fits: GroupFits, level: float) -> dict[str, Any]:
    solution, n, terms = fits.solution, fits.observations, len(fits.design.names)
    empty, df = n == 0, np.maximum(n - solution.rank, 0.0)
    units = np.where(empty[:, None], np.nan, fits.design.coef_units[:, 0])
    se = solution.unit_se * np.sqrt(solution.sse / np.where(df > 0, df, np.nan)[:, None]) * units
    faults = [solution.sse[:, 0] == 0, fits.imprecise, solution.rank < terms, df == 0, empty]
    status = np.max([number * fault for number, fault in enumerate(faults, 1)], axis=0)
    return {
        "term": Picked(np.tile(np.arange(terms), len(n)), np.array(fits.design.names, object)),
        **tidy_columns((solution.coef[..., 0] * units).ravel(), se.ravel(), df.repeat(terms), level),
        "n": n.astype(np.int64).repeat(terms),
        "r2": np.where(empty, np.nan, r_squared(solution)[:, 0]).repeat(terms),
        "status": Picked(status.repeat(terms), _STATUSES),
        "n_left_out": fits.left_out.astype(np.int64).repeat(terms),
        "notes": Picked(
            np.zeros(len(n) * terms, np.int32), np.array([" ".join(account(fits.design, fits.counts))], object)
        ),
    }
