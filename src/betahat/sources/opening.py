"""Whatever a user passes as data, as a source."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from betahat.errors import BetahatError
from betahat.sources.base import Source
from betahat.sources.memory import Frame
from betahat.sources.python_columns import as_array, column_of, library_of


def is_path(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], os.PathLike | str) and all(map(is_path, data))
    return isinstance(data, os.PathLike | str) or hasattr(type(data), "readinto")


def is_table(data: Any) -> bool:
    """Whether the data has named columns."""
    if type(data) is np.ndarray:
        return data.dtype.names is not None
    named = any(hasattr(type(data), marker) for marker in ("columns", "column_names"))
    return named or isinstance(data, Mapping | Source) or is_path(data) or _is_records(data)


def _is_records(data: Any) -> bool:
    return isinstance(data, list) and bool(data) and all(isinstance(row, Mapping) for row in data)


def open_table(data: Any) -> Source:
    """A source for data with named columns."""
    if isinstance(data, Source):
        return data.reopened()
    if isinstance(data, Mapping):
        return Frame(data, list(data), shared_index(data))
    library = library_of(data)
    if library == "pandas" and data.ndim == 2:
        return Frame(data, data.columns.tolist(), data.index)
    if library == "dask" and hasattr(data, "columns"):
        from betahat.sources.dask_sources import DaskFrame

        return DaskFrame(data)
    if library in ("polars", "pyarrow") and is_table(data):
        from betahat.sources.polars_columns import polars

        if isinstance(data, polars().LazyFrame):
            from betahat.sources.files import LazySource

            return LazySource(data)
        return Frame(data, data.columns if library == "polars" else data.column_names)
    if is_path(data):
        from betahat.sources.files import read

        return read(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return Frame(data, data.dtype.names)
    if _is_records(data):
        names = list(dict.fromkeys(name for row in data for name in row))
        return Frame({name: [row.get(name) for row in data] for name in names}, names)
    raise BetahatError(
        f"A formula needs data with named columns, not {type(data).__name__}. Pass a path, a dict, "
        "or a pandas, Polars, Arrow or Dask frame; for arrays, call ols(X, y)."
    )


def shared_index(inputs: Mapping[Any, Any]) -> Any:
    """The index of the pandas objects among the inputs. They are matched by position, so they must agree."""
    first, index = None, None
    for name, values in inputs.items():
        if isinstance(values, Source):
            found = values.pandas_index
        else:
            found = (
                getattr(values, "index", None)
                if type(values) is not np.ndarray and library_of(values) == "pandas"
                else None
            )
        if found is None:
            continue
        if index is None:
            first, index = name, found
        elif len(found) == len(index) and not found.equals(index):
            raise BetahatError(
                f"The index of {name} differs from that of {first}, so their rows may not match. "
                "Align them with .reindex() or .loc[], or pass .to_numpy() to match by position."
            )
    return index


def as_matrix(name: str, values: Any) -> Any:
    """A 2-D array of numbers, dense or sparse; a 1-D input is one column."""
    if type(values) is not np.ndarray:
        library = library_of(values)
        if library == "scipy":
            return (values if values.ndim == 2 else values.reshape(-1, 1)).tocsr()
        values = column_of(name, values)[1] if library and not is_table(values) else as_array(name, values)
        if not isinstance(values, np.ndarray):
            values = values.numbers()
    if values.ndim not in (1, 2):
        raise BetahatError(
            f"{name} has shape {values.shape}, but should have a row per observation, in one or two dimensions."
        )
    matrix = values if values.ndim == 2 else values[:, None]
    if matrix.dtype.kind in "iufb":
        return matrix
    columns = [column_of(f"{name}[:, {j}]" if values.ndim == 2 else name, column) for j, column in enumerate(matrix.T)]
    if any(kind in ("text", "category") for kind, _ in columns):
        raise BetahatError(
            f"{name} holds text, but arrays must hold numbers. For categories, use a formula on a dict or a frame."
        )
    return np.column_stack([c if isinstance(c, np.ndarray) else c.numbers() for _, c in columns])
