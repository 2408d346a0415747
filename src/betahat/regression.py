"""`ols`, the front door."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from betahat.columns import PLAIN, Kind
from betahat.errors import BetahatError, refuse_unknown
from betahat.fit import Fit, estimate_covariances, kept_source
from betahat.fitting.estimating import fit_model
from betahat.fitting.learning import specify
from betahat.formula.structure import Spec
from betahat.formula.syntax import parse_formula, quote
from betahat.inference.covariance import choose
from betahat.limits import MOST_COLUMNS
from betahat.sources.base import Source
from betahat.sources.inputs import Roles, open_arrays, with_roles
from betahat.sources.memory import Matrices
from betahat.sources.opening import open_table, with_missing

_OPTIONS = ("intercept", "weights", "frequency", "cov", "cluster", "lags", "missing", "client")


def ols(
    formula: Any = None,
    data: Any = None,
    *,
    intercept: bool = True,
    weights: Any = None,
    frequency: Any = None,
    cov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    missing: Any = None,
    client: Any = None,
    **unknown: Any,
) -> Fit:
    """Fit a linear model by least squares: `ols("price ~ sq_ft", data)`, or `ols(X, y)` on arrays.

    Args:
        formula: A formula; or X, as an array, a sparse matrix or a frame. A 1-D X is one predictor.
        data: A path or glob, a dict, or a pandas, Polars, Arrow or Dask frame; or y, which is 2-D for many responses.
        intercept: False leaves the intercept out.
        weights: Inverse variances, as a column's name or an array.
        frequency: How many observations each row stands for, likewise.
        cov: "classical" (the default), "HC0" to "HC3", "HAC", "CR1" or "CR2".
        cluster: A column's name or an array, or a list of two. Alone, it means CR2, or CR1 for two.
        lags: For HAC; by default 0.75·n^⅓, rounded up.
        missing: Values that mean missing, such as `[-200]`, as `read` takes them.
        client: A `distributed.Client`, whose workers then read and fold the files or Dask collections.

    Rows with a missing value are left out and counted. Bad input raises `BetahatError`.
    """
    if unknown:
        formula, data = unknown.pop("X", formula), unknown.pop("y", data)
        refuse_unknown(unknown, _OPTIONS)
    given = {"weights": weights, "frequency": frequency, "cov": cov, "cluster": cluster, "lags": lags}
    given |= {"missing": missing, "client": client}
    return fit_arguments(formula, data, intercept, {name: value for name, value in given.items() if value is not None})


def fit_arguments(formula: Any, data: Any, intercept: bool, options: dict[str, Any], precise: bool = False) -> Fit:
    """`ols` with its keywords in a dict. `precise` keeps sums with enough digits for any later update."""
    source, roles, spec = _open(formula, data, intercept, options)
    choice = choose(options.get("cov"), roles.clusters, options.get("lags"), "frequency" in options)
    model = fit_model(spec, source, precise)
    source = kept_source(model, source)
    covariances = estimate_covariances(model, source, choice)
    positional = not (isinstance(formula, str) or hasattr(formula, "columns"))
    return Fit(model, covariances, source.pandas_index is not None, choice, positional, source.reopened(), options)


def open_data(data: Any, client: Any, missing: Any = None) -> Source:
    """A source for data with named columns, read by the client's workers if there is one."""
    source = open_table(data)
    if missing is not None:
        source = with_missing(source, missing)
    if client is not None and not hasattr(client, "nthreads"):
        raise BetahatError(f"client= takes a distributed.Client, not {type(client).__name__}.")
    return source if client is None else source.on_cluster(client)


def _open(formula: Any, data: Any, intercept: bool, options: dict[str, Any]) -> tuple[Source, Roles, Spec]:
    weights, frequency, cluster, client, missing = map(
        options.get, ("weights", "frequency", "cluster", "client", "missing")
    )
    if isinstance(formula, str):
        parse_formula(formula)  # a slip in the formula should not wait for a large file to open
        if data is None:
            raise BetahatError("A formula needs data, as in ols('price ~ sq_ft', 'houses.csv').")
        source, roles = with_roles(open_data(data, client, missing), weights, frequency, cluster)
        return source, roles, specify(formula if intercept else f"{formula} - 1", source, *roles)
    if isinstance(data, str) and "~" in data:
        raise BetahatError("The formula comes first, as in ols('price ~ sq_ft', data).")
    arrays, responses, many = open_arrays(formula, data)
    if client is not None or missing is not None:
        arrays = open_data(arrays, client, missing)
    source, roles = with_roles(arrays, weights, frequency, cluster)
    if not isinstance(arrays, Matrices):
        spec = specify(_all_columns(responses[0], intercept), source, *roles, responses * many, chosen=True)
        return source, roles, spec
    spec = array_spec(arrays.names, responses, many, intercept, *(found.kind for found in arrays.matrix_types()))
    if source is not arrays:
        names = (name for name in (roles.weights, roles.frequency, *roles.clusters) if name is not None)
        spec = spec._replace(
            types=(*spec.types, *((name, source.column_type(name)) for name in names)), **roles._asdict()
        )
    return source, roles, spec


def _all_columns(response: str, intercept: bool) -> str:
    return f"{quote(response)} ~ {'' if intercept else '0 + '}."


@lru_cache(maxsize=64)
def array_spec(
    names: tuple[str, ...], responses: tuple[str, ...], many: bool, intercept: bool, x_kind: Kind, y_kind: Kind
) -> Spec:
    """What `specify` would give for two matrices, without a look at each column."""
    predictors = names[: -len(responses)]
    if len(predictors) > MOST_COLUMNS:
        raise BetahatError(f"X has {len(predictors):,} columns, and the limit is {MOST_COLUMNS:,}.")
    types = (*((name, PLAIN[y_kind]) for name in responses), *((name, PLAIN[x_kind]) for name in predictors))
    return Spec(_all_columns(responses[0], intercept), types, predictors, responses * many)
