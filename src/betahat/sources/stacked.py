"""Several sources, one after another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

from betahat.columns import Chunk, ColumnType, Request
from betahat.sources.base import Origin, Result, Source, State, merge_all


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

    def chunks(self, request: Request) -> Iterator[Chunk]:
        return self.map(lambda chunk: chunk, request)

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
