"""Polars lazy frames, and Parquet and Arrow files, whose columns come with their types."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from betahat.columns import Chunk, Kind, Request
from betahat.core.lazy import cached_property
from betahat.errors import BetahatError
from betahat.sources.files.locating import File
from betahat.sources.files.streamed import Streamed
from betahat.sources.memory import BULK_CELLS
from betahat.sources.polars_columns import column_of, kind_of, polars

if TYPE_CHECKING:
    import polars as pl

MAPPED_BYTES = 2**26  # of an Arrow file at a time, since mapped pages count as memory in use until they are let go
LEAST_PIECE = 2**14


class LazySource(Streamed):
    """A Polars lazy frame, run by the streaming engine once for each pass."""

    def __init__(self, frame: pl.LazyFrame, files: Sequence[File] = ()) -> None:
        super().__init__(files)
        self._frame = frame
        with _explained(self._label):
            self._schema = dict(frame.collect_schema())
        self.names = list(self._schema)

    @property
    def _label(self) -> str:
        return super()._label if self._files else "the lazy frame"

    def kind(self, name: str) -> Kind:
        actual = self.resolve(name)
        polars()
        try:
            return kind_of(actual, self._schema[actual])
        except BetahatError:  # raised again if the column is read
            return "text"

    def count_rows(self) -> int:
        with _explained(self._label):
            return self._frame.select(polars().len()).collect(engine="streaming").item()

    def _share_read(self, rows: int) -> float | None:
        return None

    def _windows(self) -> Iterator[pl.LazyFrame]:
        yield self._frame

    def _read(self, request: Request) -> Generator[tuple[Chunk, float | None]]:
        pl = polars()
        actual = {name: self.resolve(name) for name in request.names}
        # By position, since Polars takes some names for patterns.
        wanted = set(actual.values())
        positions = [position for position, name in enumerate(self.names) if name in wanted] or [0]
        rows = 0
        with _explained(self._label):
            for frame in self._frames(pl.nth(positions), len(request.names) + 1):
                columns = {name: column_of(frame[actual[name]], name in request.as_labels) for name in request.names}
                yield Chunk(columns, frame.height, self.first_row + rows), self._share_read(rows + frame.height)
                rows += frame.height

    def _frames(self, columns: pl.Expr, width: int) -> Iterator[pl.DataFrame]:
        """At least one. Batches come as the engine makes them, without a copy, unless they are small."""
        waiting: list[pl.DataFrame] = []
        rows, any_yielded = 0, False
        for window in self._windows():
            for batch in window.select(columns).collect_batches(engine="streaming"):
                waiting.append(batch)
                rows += batch.height
                if rows * width >= (BULK_CELLS // 4 if any_yielded else BULK_CELLS):
                    yield polars().concat(waiting)
                    waiting, rows, any_yielded = [], 0, True
        if waiting or not any_yielded:
            yield polars().concat(waiting or [polars().DataFrame(schema=self._schema).select(columns)])

    def _pieces(self, parts: int) -> list[Any]:
        return [self._copy()]

    def to_polars(self) -> pl.DataFrame:
        self._ensure_unchanged()
        with _explained(self._label):
            return self._frame.collect()


class ColumnarFiles(LazySource):
    """Parquet or Arrow files, one below another. Folders named like year=2024 add columns."""

    def __init__(self, files: Sequence[File], partitioned: bool) -> None:
        self._files = files
        with _explained(self._label):
            super().__init__(_scan(files, partitioned), files)

    @cached_property
    def _rows(self) -> int:
        return super().count_rows()

    def count_rows(self) -> int:
        return self._rows

    def _share_read(self, rows: int) -> float | None:
        return rows / max(self._rows, 1)

    def _windows(self) -> Iterator[pl.LazyFrame]:
        size = sum(file.size for file in self._files) * self._share
        count = 1 + int(size // MAPPED_BYTES) if self._files[0].format == "arrow" else 1
        return (self._frame.slice(start, stop - start) for start, stop in _ranges(self._rows, count))

    def _pieces(self, parts: int) -> list[Any]:
        ranges = _ranges(self._rows, max(1, min(parts, self._rows // LEAST_PIECE)))
        return [self._copy(_frame=self._frame.slice(start, stop - start), _rows=stop - start) for start, stop in ranges]


def _ranges(rows: int, count: int) -> Iterator[tuple[int, int]]:
    return pairwise(rows * part // count for part in range(count + 1))


def _scan(files: Sequence[File], partitioned: bool) -> pl.LazyFrame:
    library = polars()

    def scan(some: Sequence[File], hive: bool) -> pl.LazyFrame:
        if some[0].format == "arrow stream":  # this format has no index, so Polars reads it whole
            return library.concat([library.read_ipc_stream(file.path) for file in some], how="diagonal_relaxed").lazy()
        scanner = library.scan_parquet if some[0].format == "parquet" else library.scan_ipc
        return scanner([file.path for file in some], glob=False, hive_partitioning=hive)

    if len(files) == 1 or len({repr(scan([file], False).collect_schema()) for file in files}) == 1:
        return scan(files, partitioned)
    return library.concat([scan([file], partitioned) for file in files], how="diagonal_relaxed")


@contextmanager
def _explained(label: str) -> Iterator[None]:
    errors = polars().exceptions
    try:
        yield
    except (errors.PolarsError, errors.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        advice = "" if label == "the lazy frame" else " It may be cut off or damaged."
        raise BetahatError(f"Cannot read {label}: {cause}.{advice}") from None
