"""Sources whose columns change on their way: marks that mean missing, and new rows held to a model's meanings."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat.columns import LABEL_KINDS, Chunk, Column, ColumnType, Labels, Level, Request, labels_of, level_text
from betahat.core.block import Array
from betahat.errors import BetahatError
from betahat.sources.base import Result, Source, State
from betahat.times import days, moments, rezoned

Marks = Mapping[str | None, tuple[Level, ...]]  # by column; None stands for every column
_HOLDS = {"date": "dates", "duration": "durations", "number": "numbers", "float32": "numbers"}


class View(Source):
    """Another source, with each chunk rewritten where it is folded."""

    def __init__(self, source: Source) -> None:
        self.source, self.names = source, source.names
        self.describe_like(source)

    def _rewriting(self, request: Request) -> tuple[Request, Callable[[Chunk], Chunk]]:
        """What to ask of the source, and a picklable function from its chunks to those requested."""
        raise NotImplementedError

    def _over(self, source: Source) -> Source:
        view = copy.copy(self)
        view.source = source
        return view

    def reopened(self) -> Source:
        return self._over(self.source.reopened())

    def expecting(self, types: Mapping[str, ColumnType], every_row: bool) -> Source:
        return self._over(self.source.expecting(types, every_row))

    def on_cluster(self, client: Any) -> Source:
        remote = self.source.on_cluster(client)
        return self if remote is self.source else self._over(remote)

    def attached(self, extra: Mapping[str, Any]) -> Source | None:
        if (wider := self.source.attached(extra)) is None:
            return None
        view = self._over(wider)
        view.names = [*self.names, *extra]
        return view

    def resolve(self, name: str) -> str:
        return name if name in self.names else self.source.resolve(name)

    def title(self) -> str:
        return self.source.title()

    def length(self, request: Request) -> int | None:
        return self.source.length(self._rewriting(request)[0])

    def chunks(self, request: Request) -> Iterator[Chunk]:
        return self.map(copy.copy, request)

    def map(self, function: Callable[[Chunk], Result], request: Request) -> Iterator[Result]:
        inner, rewrite = self._rewriting(request)
        return self.source.map(partial(_after, rewrite, function), inner)

    def fold(self, function: Callable[[Chunk], State], request: Request) -> State:
        inner, rewrite = self._rewriting(request)
        return self.source.fold(partial(_after, rewrite, function), inner)


def _after(rewrite: Callable[[Chunk], Chunk], function: Callable[[Chunk], Result], chunk: Chunk) -> Result:
    return function(rewrite(chunk))


def _with_each(changes: Mapping[str, Callable[[Column], Column]], chunk: Chunk) -> Chunk:
    columns = {name: changes[name](column) if name in changes else column for name, column in chunk.columns.items()}
    return replace(chunk, columns=columns, panels=None)


class Marked(View):
    """With some values taken for missing."""

    def __init__(self, source: Source, marks: Marks) -> None:
        super().__init__(source)
        self._marks = {name and source.resolve(name): values for name, values in marks.items()}

    def _marks_of(self, name: str) -> tuple[Level, ...]:
        is_own = not name.startswith("(")  # arrays of weights and clusters are not part of the table
        return self._marks.get(None, ()) + self._marks.get(self.resolve(name), ()) if is_own else ()

    def column_type(self, name: str) -> ColumnType:
        found = self.source.column_type(name)
        return found._replace(missing=tuple(dict.fromkeys((*found.missing, *self._marks_of(name)))))

    def _rewriting(self, request: Request) -> tuple[Request, Callable[[Chunk], Chunk]]:
        types = {name: self.column_type(name) for name in request.names if self._marks_of(name)}
        return request, partial(_with_each, {name: partial(_unmarked, found) for name, found in types.items()})


def _unmarked(column_type: ColumnType, column: Column) -> Column:
    numbers = _marked_numbers(column_type)
    if not isinstance(column, Labels):
        marked = _among(column, numbers)
        return np.where(marked, np.nan, column) if marked.any() else column
    texts = set(map(level_text, column_type.missing))
    marked = np.array([level_text(label) in texts for label in column.labels.tolist()], bool)
    values = column._replace(codes=np.arange(len(column.labels))).numbers()
    if values is not None and column_type.kind != "boolean":
        marked |= _among(values, numbers)
    return column.only(~marked) if marked.any() else column


def _marked_numbers(column_type: ColumnType) -> list[float]:
    found = []
    for mark in column_type.missing:
        with suppress(ValueError):
            if column_type.kind != "date":
                found.append(float(mark))
            elif not isinstance(mark, int | float) and "-" in mark[1:]:
                found.append(days(rezoned(np.array([mark], "M8[us]"), None, column_type.zone))[0])
    return found


def _among(values: Array, numbers: Sequence[float]) -> Array:
    """In the values' own type, in which -999.9 has its own rounding."""
    return np.isin(values, np.array(numbers, values.dtype if values.dtype.kind == "f" else np.float64))


class Conformed(View):
    """With times, and text that spells them, in the zones of a model's columns."""

    def __init__(self, source: Source, types: Mapping[str, ColumnType]) -> None:
        super().__init__(source)
        self._types = types

    def column_type(self, name: str) -> ColumnType:
        return self._types.get(name) or self.source.column_type(name)

    def _rewriting(self, request: Request) -> tuple[Request, Callable[[Chunk], Chunk]]:
        changes = {
            name: partial(
                _as_expected, name, self.source.column_type(name), self._types[name], name in request.as_labels
            )
            for name in request.names
            if name in self._types
        }
        return request, partial(_with_each, changes)


def _as_expected(name: str, given: ColumnType, wanted: ColumnType, as_labels: bool, column: Any) -> Column:
    if isinstance(column, Labels) and column.labels.dtype.kind != "M":
        from betahat.sources.files.typed import read_texts

        given, column = read_texts(name, column, wanted)
    if given.zone != wanted.zone and isinstance(column, Labels):
        distinct = labels_of(rezoned(column.labels, given.zone, wanted.zone))
        return Labels(np.append(distinct.codes, -1).astype(np.int32)[column.codes], distinct.labels)
    if given.zone != wanted.zone:
        column = days(rezoned(moments(column), given.zone, wanted.zone))
    return labels_of(column, wanted.kind) if as_labels else column


def conformed(source: Source, types: Mapping[str, ColumnType], every_row: bool = False) -> Source:
    """More rows for a model, or rows to predict, with each column meaning what it meant in the fit."""
    source = source.expecting(types, every_row)
    if marks := {name: wanted.missing for name, wanted in types.items() if wanted.missing}:
        source = Marked(source, marks)  # type: ignore[arg-type]
    changed = {name: wanted for name, wanted in types.items() if _differs(name, source.column_type(name), wanted)}
    return Conformed(source, changed) if changed else source


def _differs(name: str, given: ColumnType, wanted: ColumnType) -> bool:
    if given.kind in LABEL_KINDS or wanted.kind in LABEL_KINDS:
        return wanted.kind in ("date", "duration")
    if given.kind == "empty":
        return False
    # Dates are days since 1970, so in place of plain numbers, or the reverse, they would give a wrong answer.
    if (given.kind == "date") != (wanted.kind == "date"):
        old, new = _HOLDS[wanted.kind], _HOLDS[given.kind]
        raise BetahatError(f"The model was fitted on {old} in {name!r}, but the new rows hold {new}. Give {old}.")
    return (given.zone is None) != (wanted.zone is None)
