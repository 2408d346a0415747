"""Lists, arrays and pandas series as columns, without Polars."""

import datetime
import numbers
import sys
from decimal import Decimal
from typing import Any

import numpy as np

from betahat.columns import Column, Kind, Labels, days, labels_of_codes, labels_of_numbers, row_name
from betahat.core.block import Array
from betahat.core.threads import ordered_map, thread_count
from betahat.errors import BetahatError

_SHORTEST_SHARE = 100_000


def library_of(value: Any) -> str:
    """The top-level package that defines a value's type or a base of it, found without importing any."""
    for kind in type(value).__mro__:
        package = kind.__module__.partition(".")[0]
        if package in ("pandas", "polars", "pyarrow", "dask", "scipy"):
            return package
    return ""


def as_array(name: str, values: Any) -> Array:
    """Whatever NumPy can view, with masked entries as missing."""
    if type(values) is np.ndarray:
        return values
    if "numpy.ma" in sys.modules and isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan if values.dtype.kind in "biuf" else None, values.data)  # type: ignore[arg-type]
    try:
        array = np.asarray(values.detach() if hasattr(values, "detach") else values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise BetahatError(f"{name} cannot be read as an array: {error}") from None
    # NumPy would turn the numbers and NaNs in a list with any text into text too.
    return np.array(values, object) if array.dtype.kind == "U" and isinstance(values, list | tuple) else array


def column_of(name: str, values: Any, deferred: bool = False) -> tuple[Kind, Column]:
    """One column and its kind, without a copy where it already is an array of numbers.

    If `deferred`, the column may be something that gives one only when sliced.
    """
    if isinstance(values, Labels):
        return "boolean" if values.labels.dtype == bool else "category" if values.declared else "text", values
    library = "" if type(values) is np.ndarray else library_of(values)
    if library in ("polars", "pyarrow"):
        from betahat.sources import polars_columns

        pl = polars_columns.polars()
        series = values if library == "polars" else pl.from_arrow(values, rechunk=False)
        convert = polars_columns.column_or_pieces if deferred else polars_columns.column_of
        return polars_columns.kind_of(name, series.dtype), convert(series)
    if library == "pandas" and not isinstance(getattr(values, "dtype", None), np.dtype | None):
        return _of_pandas_extension(name, values)
    array = as_array(f"Column {name!r}", values.values if library == "pandas" else values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise BetahatError(f"Column {name!r} has shape {array.shape}, but should be one value per row.")
    code = array.dtype.kind
    if code in "iuf":
        return "float32" if code == "f" and array.itemsize <= 4 else "number", array
    if code == "b":
        return "boolean", labels_of_numbers(array)
    if code in "Mm":
        return "date" if code == "M" else "number", days(array)
    if code in "OUST":
        return _of_objects(name, (array.astype(str) if code == "S" else array).tolist())
    raise BetahatError(f"Column {name!r} holds {array.dtype}, which is not a real number, a date or a category.")


def _of_pandas_extension(name: str, series: Any) -> tuple[Kind, Column]:
    dtype = series.dtype
    if dtype.name == "category":
        values = getattr(series, "array", series)
        return "category", labels_of_codes(values.codes, dtype.categories.tolist(), declared=True)
    if dtype.kind in "iuf":
        single = dtype.kind == "f" and getattr(dtype, "subtype", dtype).itemsize <= 4
        whole = dtype.kind != "f" and not series.isna().any()
        values = series.to_numpy(np.int64) if whole else series.to_numpy(np.float64, na_value=np.nan)
        return "float32" if single else "number", values
    if getattr(dtype, "tz", None) is not None:
        return column_of(name, series.to_numpy(f"M8[{dtype.unit}]"))
    if dtype.name.startswith("period"):
        return column_of(name, getattr(series, "array", series).to_timestamp())
    return _of_distinct(name, *_factorised(getattr(series, "array", series)))


def _factorised(values: Any) -> tuple[Array, list[Any]]:
    """Codes into the distinct values of a pandas array. A long one is shared among the threads."""
    step = max(_SHORTEST_SHARE, -(-len(values) // thread_count()))
    if len(values) <= step:
        codes, distinct = values.factorize()
        return codes, distinct.tolist()
    shares = list(ordered_map(lambda at: values[at : at + step].factorize(), list(range(0, len(values), step))))
    places: dict[Any, int] = {}
    lookups = [
        np.array([*(places.setdefault(v, len(places)) for v in own.tolist()), -1], np.int32) for _, own in shares
    ]
    return np.concatenate([lookup.take(codes) for lookup, (codes, _) in zip(lookups, shares, strict=True)]), list(
        places
    )


def _of_objects(name: str, values: list[Any]) -> tuple[Kind, Column]:
    try:
        places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    except TypeError:
        raise BetahatError(
            f"Column {name!r} holds lists or other containers, but should be one value per row."
        ) from None
    return _of_distinct(name, np.fromiter(map(places.__getitem__, values), np.int32, len(values)), list(places))


def _is_null(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _of_distinct(name: str, codes: Array, distinct: list[Any]) -> tuple[Kind, Column]:
    """Decide the kind from the distinct Python values."""
    present = np.array([type(value) is str or not _is_null(value) for value in distinct], bool)
    if not present.all():
        codes = np.append(np.where(present, present.cumsum() - 1, -1), -1)[codes]
        distinct = [value for value, kept in zip(distinct, present, strict=True) if kept]
    types = set(map(type, distinct))

    def all_are(*wanted: Any) -> bool:
        return all(issubclass(found, wanted) for found in types)

    if types and all_are(bool, np.bool_):
        return "boolean", Labels(np.array([*distinct, -1], np.int32)[codes], np.array([False, True]))
    if all_are(numbers.Real, Decimal, np.bool_):
        try:
            return "number", np.array([*distinct, np.nan], np.float64)[codes]
        except OverflowError:
            raise BetahatError(f"Column {name!r} holds a number too large for float64. Rescale it.") from None
    if all_are(datetime.date, np.datetime64):
        return "date", days(np.array([*map(_in_utc, distinct), "NaT"], "M8[us]"))[codes]
    if all_are(datetime.timedelta):
        return "number", days(np.array([*distinct, "NaT"], "m8[us]"))[codes]
    numeric = np.array([isinstance(value, numbers.Number) for value in distinct])
    if numeric.any():
        odd = numeric if 2 * numeric[codes[codes >= 0]].mean() < 1 else ~numeric
        row = int(np.argmax(np.append(odd, False)[codes]))
        raise BetahatError(
            f"Column {name!r} mixes numbers with other values: {row_name(row)} holds {distinct[codes[row]]!r}. "
            "Correct it, or make every value text if the column is a category."
        )
    return "text", labels_of_codes(codes, distinct)


def _in_utc(moment: Any) -> Any:
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(moment, "tzinfo", None) else moment
