"""Whatever a user passes as data, as a source."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, islice
from typing import Any

import numpy as np

from betahat.columns import Labels, take
from betahat.core.block import Array
from betahat.errors import BetahatError
from betahat.sources.base import Source
from betahat.sources.memory import Frame
from betahat.sources.python_columns import as_array, is_masked, library_of, values_of

_RECORDS_AT_ONCE = 2**16


def is_path(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], os.PathLike | str) and all(map(is_path, data))
    return isinstance(data, os.PathLike | str | io.IOBase) or hasattr(type(data), "readinto")


def is_table(data: Any) -> bool:
    """Whether the data has named columns."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if isinstance(data, list | tuple):
        return is_path(data) or (bool(data) and all(isinstance(row, Mapping) or _is_frame(row) for row in data))
    return isinstance(data, Mapping | Source) or _is_frame(data) or is_path(data) or _is_stream(data)


def _is_frame(data: Any) -> bool:
    return any(hasattr(type(data), marker) for marker in ("columns", "column_names"))


def _is_stream(data: Any) -> bool:
    """Series and arrays have Arrow's interface too, but a shape of one dimension or a type."""
    is_column = getattr(data, "ndim", 2) == 1 or hasattr(type(data), "dtype") or hasattr(type(data), "type")
    has_batches = any(hasattr(type(data), marker) for marker in ("__arrow_c_stream__", "to_batches", "to_arrow_reader"))
    return isinstance(data, Iterator) or (has_batches and not is_column)


def open_table(data: Any) -> Source:
    """A source for data with named columns."""
    if isinstance(data, Source):
        return data.reopened()
    if (frame := _in_memory(data)) is not None:
        return frame
    if is_path(data):
        from betahat.sources.files.reading import read

        return read(data)
    if library_of(data) == "dask" and hasattr(data, "columns"):
        from betahat.sources.dask_sources import DaskFrame

        return DaskFrame(data)
    if is_table(data):
        return _open_stream(data)
    raise BetahatError(
        f"A formula needs data with named columns, not {type(data).__name__}. Pass a path, a dict, "
        "or a pandas, Polars, Arrow or Dask frame; for arrays, call ols(X, y)."
    )


def with_missing(source: Source, missing: Any) -> Source:
    """With more values that mean missing. Files are opened again, since their words are judged as they are read."""
    from betahat.sources.converted import Marked
    from betahat.sources.files.options import checked_marks
    from betahat.sources.files.reading import read

    if isinstance(missing, str) and missing in ("drop", "raise", "none"):
        raise BetahatError(
            "Rows with a missing value are always left out and counted. missing= lists more such values."
        )
    marks = checked_marks("missing", missing)
    if source.origin is None:
        return Marked(source, marks)
    paths, options, _ = source.origin
    earlier = options.get("missing", {})
    marks = {column: (*earlier.get(column, ()), *marks.get(column, ())) for column in {**earlier, **marks}}
    reopened = read(paths, **{**options, "missing": marks})
    reopened.origin = source.origin
    return reopened


def _in_memory(data: Any) -> Frame | None:
    if isinstance(data, Mapping):
        return Frame(data, list(data), shared_index(data))
    library = library_of(data)
    if library == "pandas" and data.ndim == 2:
        return Frame(data, data.columns.tolist(), data.index)
    if library == "polars" and hasattr(data, "height"):
        return Frame(data, data.columns)
    if library == "pyarrow" and hasattr(data, "column_names"):
        from betahat.sources.arrow_columns import ArrowTables

        return ArrowTables(data.schema).frame(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return Frame(data, data.dtype.names)
    if isinstance(data, list | tuple) and data and all(map(_is_record, data)):
        names = list(dict.fromkeys(name for row in data for name in row))
        return Frame({name: [row.get(name) for row in data] for name in names}, names)
    return None


def _is_record(row: Any) -> bool:
    return isinstance(row, Mapping) and is_scalar(next(iter(row.values()), None))


def is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not getattr(value, "ndim", hasattr(value, "__len__"))


def _open_stream(data: Any) -> Source:
    from betahat.sources import streams
    from betahat.sources.batches import Batches

    library = library_of(data)
    if library == "polars" and hasattr(data, "collect_batches"):
        return Batches([streams.LazyQuery(data)])
    if library == "duckdb" and hasattr(data, "select"):
        return Batches([streams.duckdb_query(data)])
    if library == "pyarrow" and hasattr(data, "scanner"):
        return Batches([streams.dataset_query(data)])
    for opener in ("to_arrow_reader", "to_reader"):
        data = getattr(data, opener)() if hasattr(data, opener) else data
    batches = streams.arrow_batches(data) if hasattr(data, "__arrow_c_stream__") else data
    if not isinstance(batches, Iterable):
        raise BetahatError(f"Cannot read the rows of {type(data).__name__}. Pass a pandas, Polars or Arrow frame.")
    return Batches([streams.Spooled(_in_frames(batches), _frame_of_stream)])


def _in_frames(items: Iterable[Any]) -> Iterator[Any]:
    """Records that come one by one are gathered into lists."""
    for are_records, run in groupby(items, _is_record):
        while are_records and (records := list(islice(run, _RECORDS_AT_ONCE))):
            yield records
        yield from run


def _frame_of_stream(item: Any) -> Frame:
    if (frame := _in_memory(item)) is None:
        raise BetahatError(
            f"A stream should give frames, dicts of columns or Arrow batches, not {type(item).__name__}."
        )
    return frame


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
    library = "" if type(values) is np.ndarray else library_of(values)
    if library == "scipy":
        return (values if values.ndim == 2 else values.reshape(-1, 1)).tocsr()
    if library and not is_table(values):
        return _numbers(name, values)[:, None]
    array = values if is_masked(values) else as_array(name, values)
    if array.ndim not in (1, 2):
        raise BetahatError(
            f"{name} has shape {array.shape}, but should have a row per observation, in one or two dimensions."
        )
    matrix = array if array.ndim == 2 else array[:, None]
    if matrix.dtype.kind in "iufb" and not is_masked(matrix):
        return matrix
    names = [f"{name}[:, {j}]" if array.ndim == 2 else name for j in range(matrix.shape[1])]
    return np.column_stack(list(map(_numbers, names, matrix.T)))


def _numbers(name: str, values: Any) -> Array:
    found = values_of(name, values)
    column = take(found.column(as_labels=False), slice(None))
    numbers = column.numbers() if isinstance(column, Labels) else column
    if numbers is None:
        raise BetahatError(
            f"{name} holds text, but arrays must hold numbers. For categories, use a formula on a dict or a frame."
        )
    return numbers
