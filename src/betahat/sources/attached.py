"""Columns that are passed beside the data, such as an array of weights."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator

from betahat.columns import Chunk, Kind, Request, take
from betahat.errors import BetahatError
from betahat.sources.base import Result, Source
from betahat.sources.memory import Frame, InMemory, common_length


class Attached(Source):
    """A source with more columns, matched to its rows by position."""

    def __init__(self, source: Source, extra: Frame) -> None:
        self.source, self.extra = source, extra
        self.names = [*source.names, *extra.names]
        self.pandas_index = extra.pandas_index if source.pandas_index is None else source.pandas_index
        self.paths = source.paths

    def reopened(self) -> Source:
        return Attached(self.source.reopened(), self.extra.reopened())

    def kind(self, name: str) -> Kind:
        return (self.extra if name in self.extra.names else self.source).kind(name)

    def chunks(self, request: Request) -> Iterator[Chunk]:
        return self.map(lambda chunk: chunk, request)

    def map(self, function: Callable[[Chunk], Result], request: Request) -> Iterator[Result]:
        names = tuple(name for name in request.names if name in self.extra.names)
        inner = request._replace(names=tuple(name for name in request.names if name not in names))
        if not names:
            yield from self.source.map(function, inner)
            return
        columns = {name: self.extra.column(name, name in request.as_labels) for name in names}
        length = common_length({name: getattr(column, "codes", column) for name, column in columns.items()})

        def check(rows: int, fits: bool) -> None:
            if not fits:
                more = "at least " * (rows > length)
                if isinstance(self.source, InMemory):
                    rows, more = self.source.rows(inner), ""
                raise BetahatError(
                    f"The inputs differ in length: {names[0]} has {length:,} values but the data has {more}{rows:,} "
                    "rows."
                )

        def joined(chunk: Chunk) -> tuple[int, Result]:
            stop = chunk.start + chunk.rows
            check(stop, stop <= length)
            cut = {name: take(column, slice(chunk.start, stop)) for name, column in columns.items()}
            both = ChainMap(cut, chunk.columns)  # type: ignore[arg-type]
            return stop, function(Chunk(both, chunk.rows, chunk.start, chunk.bulk, chunk.panels))

        seen = 0
        for seen, result in self.source.map(joined, inner):  # noqa: B007
            yield result
        check(seen, seen == length)
