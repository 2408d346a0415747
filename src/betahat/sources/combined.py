"""Sources put together: side by side, as an array of weights joins the data, or one below another."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, cast

from betahat.columns import Chunk, ColumnType, Request, take
from betahat.core.folds import Result, State, merge_all
from betahat.errors import BetahatError
from betahat.sources.base import Origin, Source
from betahat.sources.frames import shared_index
from betahat.sources.memory import Frame, common_length, copy_of


class Attached(Source):
    """A source with more columns, matched to its rows by position."""

    def __init__(self, source: Source, extra: Source) -> None:
        self.source, self.extra = source, extra
        self.names = [*source.names, *extra.names]
        self.describe_like(source)
        self.may_change = source.may_change or extra.may_change
        self.pandas_index = extra.pandas_index if source.pandas_index is None else source.pandas_index

    def reopened(self) -> Source:
        return Attached(self.source.reopened(), self.extra.reopened()) if self.may_change else self

    def expecting(self, types: Mapping[str, ColumnType], every_row: bool) -> Source:
        return Attached(self.source.expecting(types, every_row), self.extra)

    def on_cluster(self, client: Any) -> Source:
        return self if self.source.on_cluster(client) is self.source else super().on_cluster(client)

    def copied(self, request: Request) -> Source:
        inner, outer = self._divided(request)
        return Attached(copy_of(self.source, inner), copy_of(self.extra, outer))

    def resolve(self, name: str) -> str:
        is_added = name in self.extra.names or (not self.source.has(name) and self.extra.has(name))
        return (self.extra if is_added else self.source).resolve(name)

    def column_type(self, name: str) -> ColumnType:
        return (self.extra if name in self.extra.names else self.source).column_type(name)

    def length(self, request: Request) -> int | None:
        return self.source.length(self._divided(request)[0])

    def _divided(self, request: Request) -> tuple[Request, Request]:
        names = tuple(name for name in request.names if name in self.extra.names)
        others = tuple(name for name in request.names if name not in names)
        return Request(others, *request[1:]), Request(names, *request[1:])

    def map(self, function: Callable[[Chunk], Result], request: Request) -> Iterator[Result]:
        inner, (names, *_) = self._divided(request)
        if not names:
            yield from self.source.map(function, inner)
            return
        columns = {name: cast(Frame, self.extra).column(name, name in request.as_labels) for name in names}
        length = common_length({name: getattr(column, "codes", column) for name, column in columns.items()})

        def mismatch(rows: int) -> BetahatError:
            known = self.source.length(inner)
            found = f"at least {rows:,}" if known is None and rows > length else f"{known or rows:,}"
            lengths = f"{names[0]} has {length:,} values but the data has {found} rows"
            return BetahatError(f"The inputs differ in length: {lengths}.")

        def joined(chunk: Chunk) -> tuple[int, Result]:
            stop = chunk.start + chunk.rows
            if stop > length:
                raise mismatch(stop)
            cut = {name: take(column, slice(chunk.start, stop)) for name, column in columns.items()}
            both = ChainMap(cut, chunk.columns)  # type: ignore[arg-type]
            return stop, function(Chunk(both, chunk.rows, chunk.start, chunk.engine, chunk.panels))

        seen = 0
        for seen, result in self.source.map(joined, inner):  # noqa: B007
            yield result
        if seen != length:
            raise mismatch(seen)


class Stacked(Source):
    """Sources with the same columns. `starts` holds the position of each one's first row."""

    updated = True

    def __init__(self, parts: Sequence[Source], starts: Sequence[int]) -> None:
        self.parts, self.starts = parts, starts
        self.names = parts[0].names
        self.paths = [path for part in parts for path in part.paths]
        indexes = [part.pandas_index for part in parts]
        self.pandas_index = None if any(index is None for index in indexes) else indexes[0].append(indexes[1:])
        self.ordered, self.from_arrays = all(part.ordered for part in parts), parts[0].from_arrays
        origins = [part.origin for part in parts if part.origin is not None]
        if len(origins) == len(parts):
            self.origin = reduce(_followed_by, origins)

    @staticmethod
    def of(first: Source, rows: int, more: Source) -> Stacked:
        """`first`, which has `rows` rows, and then `more`."""
        parts, starts = (first.parts, first.starts) if isinstance(first, Stacked) else ([first], [0])
        return Stacked([*parts, more], [*starts, rows])

    def reopened(self) -> Source:
        return Stacked([part.reopened() for part in self.parts], self.starts)

    def column_type(self, name: str) -> ColumnType:
        return self.parts[0].column_type(name)

    def map(self, function: Callable[[Chunk], Result], request: Request) -> Iterator[Result]:
        for part, start in zip(self.parts, self.starts, strict=True):
            yield from part.map(partial(from_position, start, function), request)

    def fold(self, function: Callable[[Chunk], State], request: Request) -> State:
        placed = zip(self.parts, self.starts, strict=True)
        return merge_all(part.fold(partial(from_position, start, function), request) for part, start in placed)


def from_position(start: int, function: Callable[[Chunk], Result], chunk: Chunk) -> Result:
    return function(replace(chunk, start=start + chunk.start))


def _followed_by(first: Origin, second: Origin) -> Origin:
    endings = {Path(path).suffix for path in (*first.paths, *second.paths)}
    if first.options == second.options and len(endings) == 1 and not first.updates:
        return first._replace(paths=first.paths + second.paths)
    return first._replace(updates=(*first.updates, second))


def attach(source: Source, extra: Mapping[str, Any]) -> Source:
    if not extra:
        return source
    if (joined := source.attached(extra)) is not None:
        return joined
    source.require_order(f"Matching {next(iter(extra)).strip('()')} to the rows by position")
    return Attached(source, Frame(extra, list(extra), shared_index({"the data": source, **extra})))
