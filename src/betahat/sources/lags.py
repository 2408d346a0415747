"""Columns from earlier rows, which `lag` and `diff` read as they would any other."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from betahat.columns import MISSING, Column, Labels, Request, take
from betahat.core.block import Array
from betahat.formula.syntax import lag_of
from betahat.sources.base import Source
from betahat.sources.combined import attach
from betahat.sources.containers.values import Values


def with_lags(source: Source, names: Sequence[str]) -> Source:
    """With each of these that is a lag. Only the lagged columns are held in memory."""
    wanted = {name: lag_of(name) for name in names if lag_of(name)[1] and not source.has(name)}
    if not wanted:
        return source
    source.require_order("lag() and diff()")
    columns = source.whole(Request(tuple(dict.fromkeys(base for base, _ in wanted.values()))))
    lagged = {}
    for name, (base, periods) in wanted.items():
        rows = len(getattr(columns[base], "codes", columns[base]))
        earlier = np.arange(rows) - periods
        earlier[(earlier < 0) | (earlier >= rows)] = MISSING
        lagged[name] = Values(source.column_type(base), _from_rows(columns[base], earlier))
    return attach(source, lagged)


def _from_rows(column: Column, rows: Array) -> Column:
    found = take(column, rows)
    if isinstance(found, Labels):
        return found._replace(codes=np.where(rows == MISSING, np.int32(MISSING), found.codes))
    return np.where(rows == MISSING, np.nan, found)
