"""Polars series as columns, and the one place that imports Polars."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.columns import Column, Kind, Labels, days, labels_of, labels_of_codes
from betahat.errors import BetahatError
from betahat.forks import polars_would_hang

if TYPE_CHECKING:
    import polars as pl

_LONG = 100_000


def polars() -> Any:
    """The Polars module, for work that uses its threads. A forked child has lost those, and would hang."""
    if polars_would_hang():
        raise BetahatError(
            "Polars cannot read files or frames in a process forked from one that had loaded it. "
            "Start workers with multiprocessing.get_context('spawn'), or pass arrays, a dict or a pandas frame."
        )
    import polars

    return polars


def kind_of(name: str, dtype: pl.DataType) -> Kind:
    pl = polars()
    if dtype == pl.Float32:
        return "float32"
    if dtype.is_numeric() or dtype in (pl.Duration, pl.Null):
        return "number"
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    if dtype == pl.Boolean:
        return "boolean"
    if dtype == pl.Enum:
        return "category"
    if dtype in (pl.String, pl.Categorical):
        return "text"
    raise BetahatError(f"Column {name!r} holds {dtype}, which is not a number, a date or a category.")


def column_of(series: pl.Series, as_labels: bool = False) -> Column:
    """Without a copy, where the series is one piece of numbers with no nulls."""
    pl = polars()
    kind = kind_of(series.name, series.dtype)
    if kind == "boolean":
        return Labels(_codes(series), np.array([False, True]))
    if kind == "category":
        return labels_of_codes(_codes(series), series.dtype.categories.to_list(), declared=True)  # type: ignore[attr-defined]
    if kind == "text" or (as_labels and series.dtype.is_integer() and series.null_count()):
        return labels_of_codes(*text_codes(series))
    if series.dtype.is_temporal():
        values = days(series.to_numpy())
    elif series.dtype in (pl.Decimal, pl.Int128, pl.Null) or (series.dtype.is_integer() and series.null_count()):
        values = series.cast(pl.Float64).fill_null(np.nan).to_numpy()
    else:
        values = (series.fill_null(np.nan) if series.null_count() else series).to_numpy()
    return labels_of(values, kind) if as_labels else values


def text_codes(series: pl.Series) -> tuple[np.ndarray, list[Any]]:
    """Codes (-1 for null) into the distinct values of a series of text or integers."""
    pl = polars()
    if len(series) > _LONG:  # a sample usually has every value, and the streaming engine uses every core
        distinct = series.gather_every(len(series) // 2000).unique().drop_nulls()
        if len(distinct) < 200:
            coded = pl.first().cast(pl.String).cast(pl.Enum(distinct.cast(pl.String)), strict=False).to_physical()
            codes = series.to_frame().lazy().select(coded.cast(pl.Int32)).collect(engine="streaming").to_series()
            if codes.null_count() == series.null_count():
                return _codes(codes), distinct.to_list()
    distinct = series.unique().drop_nulls()
    return _codes(series.cast(pl.String).cast(pl.Enum(distinct.cast(pl.String)))), distinct.to_list()


class Pieces:
    """A long series of numbers that NumPy cannot view whole, converted a slice at a time by whoever reads it."""

    def __init__(self, series: pl.Series) -> None:
        self._series, self.shape = series, series.shape

    def __getitem__(self, rows: slice) -> Column:
        return column_of(self._series[rows])


def column_or_pieces(series: pl.Series) -> Any:
    in_pieces = len(series) > _LONG and series.dtype.is_numeric() and (series.null_count() or series.n_chunks() > 1)
    return Pieces(series) if in_pieces else column_of(series)


def _codes(series: pl.Series) -> np.ndarray:
    return series.to_physical().cast(polars().Int32).fill_null(-1).to_numpy()
