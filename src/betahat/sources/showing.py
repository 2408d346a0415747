"""A source as its user looks at it: in a line, or as a whole frame."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.columns import LARGEST_EXACT, Column, ColumnType, Labels, Request, joined_chunks
from betahat.errors import listing
from betahat.sources.tables import make_table, table_column

if TYPE_CHECKING:
    from betahat.sources.base import Source

_MOST_DESCRIBED = 20


def describe(source: Source) -> str:
    columns = [f"{name} ({source.kind(name)})" for name in source.names[:_MOST_DESCRIBED]]
    return f"<{source.title()}: {listing([*columns, *source.names[_MOST_DESCRIBED:]], _MOST_DESCRIBED)}>"


def as_polars(source: Source) -> Any:
    def read(request: Request) -> dict[str, Column]:
        return dict(joined_chunks(list(source.chunks(request)), request.names).columns)

    columns = read(Request(tuple(source.names)))
    if long_ids := [name for name, column in columns.items() if _may_have_lost_digits(column)]:
        columns |= read(Request(tuple(long_ids), frozenset(long_ids)))
    typed = {name: _typed(column, source.column_type(name)) for name, column in columns.items()}
    return make_table(typed, as_pandas=False).fill_nan(None)


def _may_have_lost_digits(column: Column) -> bool:
    if isinstance(column, Labels):
        return False
    present = column[np.isfinite(column)]
    return bool((np.abs(present) >= LARGEST_EXACT).any() and not (present % 1).any())


def _typed(column: Any, column_type: ColumnType) -> Any:
    if column_type.kind == "boolean":
        column = Labels(np.nan_to_num(column.numbers(), nan=-1).astype(np.int32), np.array([False, True]))
    return table_column(column, column_type)
