"""Columns with their gaps filled, each beside a column that says where."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.columns import PLAIN, Chunk, Column, ColumnType, Labels, Request, end_to_end, is_missing, labels_of
from betahat.sources.base import Source
from betahat.sources.converted import View


class Gaps(NamedTuple):
    """How many values of a column are missing, and what could stand in: the others' mean, or their least label."""

    missing: int
    present: int
    total: float
    label: Labels | None

    @staticmethod
    def of(column: Column) -> Gaps:
        gaps = is_missing(column)
        missing, present = int(gaps.sum()), int((~gaps).sum())
        if not isinstance(column, Labels):
            return Gaps(missing, present, float(column.sum(dtype=np.float64, where=~gaps)), None)
        if not present:
            return Gaps(missing, 0, 0.0, None)
        least = column.codes[~gaps].min(keepdims=True)
        return Gaps(missing, present, 0.0, column._replace(codes=least).only(np.arange(len(column.labels)) == least))

    def merge(self, other: Gaps) -> Gaps:
        labels = [label for label in (self.label, other.label) if label is not None]
        least = Gaps.of(end_to_end(labels)).label if labels else None
        return Gaps(self.missing + other.missing, self.present + other.present, self.total + other.total, least)

    def filled(self, column: Column) -> Column:
        if self.label is None:
            return np.where(is_missing(column), self.total / self.present, column)  # type: ignore[arg-type]
        both = labels_of(end_to_end([column, self.label]))
        return both._replace(codes=np.where(both.codes < 0, both.codes[-1], both.codes)[:-1])


def indicator_name(name: str) -> str:
    return f"({name} is missing)"


class Filled(View):
    def __init__(self, source: Source, gaps: Mapping[str, Gaps]) -> None:
        super().__init__(source)
        self._gaps, self._indicated = gaps, {indicator_name(name): name for name in gaps}
        self.names = [*source.names, *self._indicated]

    def column_type(self, name: str) -> ColumnType:
        return PLAIN["number"] if name in self._indicated else self.source.column_type(name)

    def _rewriting(self, request: Request) -> tuple[Request, Callable[[Chunk], Chunk]]:
        names = tuple(dict.fromkeys(self._indicated.get(name, name) for name in request.names))
        return request._replace(names=names), partial(_fill, self._gaps)


def _fill(gaps: Mapping[str, Gaps], chunk: Chunk) -> Chunk:
    columns = dict(chunk.columns)
    for name in gaps.keys() & chunk.columns.keys():
        columns[indicator_name(name)] = is_missing(columns[name]).astype(np.float64)
        columns[name] = gaps[name].filled(columns[name])
    return replace(chunk, columns=columns, panels=None)
