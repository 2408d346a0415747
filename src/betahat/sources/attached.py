"""Columns that are passed beside the data, such as an array of weights."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from betahat.columns import Chunk, ColumnType, Request, take
from betahat.errors import BetahatError
from betahat.sources.base import Result, Source
from betahat.sources.memory import Frame, common_length, copy_of


class Attached(Source):
    """A source with more columns, matched to its rows by position."""

    def __init__(self, source: Source, extra: Any) -> None:
        self.source, self.extra = source, extra
        self.names = [*source.names, *extra.names]
        self.describe_like(source)
        self.pandas_index = extra.pandas_index if source.pandas_index is None else source.pandas_index

    def reopened(self) -> Source:
        return Attached(self.source.reopened(), self.extra.reopened())

    def expecting(self, types: Mapping[str, ColumnType], every_row: bool) -> Source:
        return Attached(self.source.expecting(types, every_row), self.extra)

    def on_cluster(self, client: Any) -> Source:
        return self if self.source.on_cluster(client) is self.source else super().on_cluster(client)

    def copied(self, request: Request) -> Source:
        inner, outer = self._divided(request)
        return Attached(copy_of(self.source, inner), copy_of(self.extra, outer))

    def column_type(self, name: str) -> ColumnType:
        return (self.extra if name in self.extra.names else self.source).column_type(name)

    def length(self, request: Request) -> int | None:
        return self.source.length(self._divided(request)[0])

    def _divided(self, request: Request) -> tuple[Request, Request]:
        names = tuple(name for name in request.names if name in self.extra.names)
        others = tuple(name for name in request.names if name not in names)
        return request._replace(names=others), request._replace(names=names)

    def chunks(self, request: Request) -> Iterator[Chunk]:
        return self.map(lambda chunk: chunk, request)

    def map(self, function: Callable[[Chunk], Result], request: Request) -> Iterator[Result]:
        inner, (names, *_) = self._divided(request)
        if not names:
            yield from self.source.map(function, inner)
            return
        extra: Frame = self.extra
        columns = {name: extra.column(name, name in request.as_labels) for name in names}
        length = common_length({name: getattr(column, "codes", column) for name, column in columns.items()})

        def mismatch(rows: int) -> BetahatError:
            known = self.source.length(inner)
            found = f"at least {rows:,}" if known is None and rows > length else f"{known or rows:,}"
            return BetahatError(
                f"The inputs differ in length: {names[0]} has {length:,} values but the data has {found} rows."
            )

        def joined(chunk: Chunk) -> tuple[int, Result]:
            stop = chunk.start + chunk.rows
            if stop > length:
                raise mismatch(stop)
            cut = {name: take(column, slice(chunk.start, stop)) for name, column in columns.items()}
            both = ChainMap(cut, chunk.columns)  # type: ignore[arg-type]
            return stop, function(Chunk(both, chunk.rows, chunk.start, chunk.bulk, chunk.panels))

        seen = 0
        for seen, result in self.source.map(joined, inner):  # noqa: B007
            yield result
        if seen != length:
            raise mismatch(seen)
