"""`ols_by`: one model per group."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.core.distributions import estimate_columns
from betahat.core.solving import PROMISE
from betahat.errors import BetahatError, refuse_unknown
from betahat.fit import PerRow
from betahat.fitting.computed import with_expressions
from betahat.fitting.driver import Solved, fit_groups
from betahat.fitting.learning import specify
from betahat.present.account import account
from betahat.sources.base import Source
from betahat.sources.inputs import with_roles
from betahat.sources.opening import open_data
from betahat.sources.result_tables import Picked, Table, make_table

_STATUSES = np.array(["ok", "exact fit", "near singular", "aliased columns", "too few rows", "no usable rows"], object)


def ols_by(
    formula: str,
    data: Any,
    by: str | Sequence[str],
    *,
    weights: PerRow = None,
    frequency: PerRow = None,
    subset: PerRow = None,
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
    refuse_unknown(unknown, ols_by)
    source = open_data(data, client)
    return grouped_table(fit_by(formula, source, by, weights, frequency, subset), level, source)


def fit_by(
    formula: str, source: Source, by: Any, weights: Any = None, frequency: Any = None, subset: Any = None
) -> Solved:
    names = [by] if isinstance(by, str) else list(by)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise BetahatError("by= takes the name of a column, or a list of different names.")
    source, roles = with_expressions(*with_roles(source, weights, frequency, None), subset)
    return fit_groups(specify(formula, source, roles._replace(clusters=tuple(names))), source)


def grouped_table(fits: Solved, level: float, source: Source) -> Any:
    design, solution, groups = fits.design, fits.solution, fits.stats.groups
    assert groups is not None
    n, terms = groups.observations, len(design.names)
    empty, df, each = n == 0, np.maximum(n - solution.rank, 0.0), np.arange(len(n)).repeat(terms)
    units = np.where(empty[:, None], np.nan, design.coef_units[:, 0])
    se = solution.unit_se * np.sqrt(solution.sse / np.where(df > 0, df, np.nan)[:, None]) * units
    faults = [solution.sse[:, 0] == 0, fits.error > PROMISE, solution.rank < terms, df == 0, empty]
    status = np.max([number * fault for number, fault in enumerate(faults, 1)], axis=0)
    columns = {
        "term": Picked(np.tile(np.arange(terms), len(n)), np.array(design.names, object)),
        **estimate_columns((solution.coef[..., 0] * units).ravel(), se.ravel(), df[each], level),
        "n": n.astype(np.int64)[each],
        "r2": np.where(empty, np.nan, solution.r2[:, 0])[each],
        "status": Picked(status[each], _STATUSES),
        "n_left_out": groups.left_out.astype(np.int64)[each],
        "notes": Picked(np.zeros_like(each), np.array([" ".join(account(design, fits.stats.counts))], object)),
    }
    keys = {}
    for name, key in zip(design.terms.spec.clusters, groups.keys, strict=True):
        # A group column may share its name with a result, such as `n` or `status`.
        keys[f"{name}_group" if name in columns else name] = Picked(each, key, design.terms.types[name].zone)
    return make_table(keys | columns, source.pandas_index is not None)
