"""What sources hand to designs: chunks of named columns, each numbers or labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from betahat.core.block import Array

# A date is a column of float64 days since 1970. "category" has a declared order; "text" is sorted.
Kind = Literal["number", "float32", "date", "text", "category", "boolean"]
LABEL_KINDS = ("text", "category", "boolean")
Level = str | int | float | bool


class Labels(NamedTuple):
    """A column as codes into distinct `labels`, with -1 for missing. Some labels may not occur."""

    codes: Array  # int32
    labels: Array  # numbers, booleans, or Python strings in an object array; sorted unless `declared`
    declared: bool = False

    def take(self, rows: Array | slice) -> Labels:
        return Labels(self.codes[rows], self.labels, self.declared)

    def numbers(self) -> Array:
        """Each row's label, with NaN for missing: float64, unless the labels are text."""
        return np.append(self.labels, np.nan)[self.codes]


Column = Array | Labels  # numbers are 1-D, of any real type, with NaN for missing


class Request(NamedTuple):
    """The columns that a pass reads."""

    names: tuple[str, ...]
    as_labels: frozenset[str] = frozenset()  # wanted as Labels whatever their kind, such as clusters
    chunk_rows: int | None = None  # the most that suit the pass; None if it makes no arrays the size of a chunk


@dataclass(slots=True)
class Chunk:
    """Consecutive rows. `columns` is keyed by the names in the request."""

    columns: Mapping[str, Column]
    rows: int
    start: int = 0  # the position of the first row in the whole input
    bulk: bool = False  # part of an input large enough to repay loading the compiled kernels
    panels: list[Array] | None = None  # the requested columns side by side, where they already lie so


def take(column: Column, rows: Array | slice) -> Column:
    """Some rows of a column."""
    if isinstance(column, Labels):
        return column.take(rows)
    # Unlike indexing, `take` lets other threads run; but it would first copy a strided column whole.
    by_position = isinstance(rows, np.ndarray) and rows.dtype != bool and column.flags.c_contiguous
    return column.take(rows) if by_position else column[rows]  # type: ignore[arg-type]


def is_missing(column: Column) -> Array:
    return column.codes < 0 if isinstance(column, Labels) else column != column


def row_name(position: int) -> str:
    """Rows are counted from 1, after any header."""
    return f"row {position + 1:,}"


def level_text(level: Any) -> str:
    """A level as names and messages show it: 6.0 is 6."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() and abs(level) < 1e16 else str(level)


def labels_of_numbers(values: Array) -> Labels:
    """Numbers or booleans as labels."""
    if values.dtype == bool:
        return Labels(values.astype(np.int32), np.array([False, True]))
    if values.dtype.kind in "iu" and len(values) and int(values.max()) - int(values.min()) < 4 * len(values):
        least = values.min()
        offsets = np.subtract(values, least, dtype=np.uint64 if values.dtype == np.uint64 else np.int64).view(np.int64)
        occurs = np.zeros(offsets.max() + 1, bool)
        occurs[offsets] = True
        labels = np.flatnonzero(occurs).astype(values.dtype) + least
        return Labels((occurs.cumsum(dtype=np.int32) - 1).take(offsets), labels)
    labels = np.unique(values)
    labels = labels[labels == labels]
    return Labels(np.where(values == values, np.searchsorted(labels, values), -1).astype(np.int32), labels)


def labels_of_codes(codes: Array, labels: list[Any], declared: bool = False) -> Labels:
    """Labels from codes (-1 for missing) into distinct Python values in any order."""
    if all(isinstance(label, bool | np.bool_) for label in labels):
        found = np.array(labels, bool)
    elif all(isinstance(label, int | float | np.number) for label in labels):
        found = np.array(labels)
    else:
        found = np.array([level_text(label) for label in labels], object)
    if declared:
        return Labels(codes.astype(np.int32, copy=False), found, True)
    found, places = np.unique(found, return_inverse=True)
    return Labels(np.append(places, -1).astype(np.int32).take(codes), found)


def days(moments: Array) -> Array:
    """NumPy datetimes or time spans as days."""
    if moments.dtype.kind == "M":
        moments = moments.astype("M8[D]") if np.datetime_data(moments.dtype)[0] in "YM" else moments
        moments = moments - np.datetime64(0, "D")
    return moments / np.timedelta64(1, "D")


def labels_of_days(values: Array) -> Labels:
    """Dates as labels in ISO form, which sorts as they do."""
    codes, labels, _ = labels_of_numbers(values)
    moments = np.round(labels * 86_400_000).astype("M8[ms]")
    return labels_of_codes(codes, np.datetime_as_string(moments, unit="auto").tolist())


def labels_of(column: Column, kind: Kind | None = None) -> Labels:
    """Any column as labels."""
    if isinstance(column, Labels):
        return column
    return labels_of_days(column) if kind == "date" else labels_of_numbers(column)
