"""Parquet and Arrow files, whose columns come with their types."""

import copy
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from betahat.core.lazy import cached_property
from betahat.errors import BetahatError
from betahat.sources.arrow_tables import ArrowTables
from betahat.sources.batches import BatchReader
from betahat.sources.containers.arrow_columns import is_text
from betahat.sources.files.locating import File
from betahat.sources.memory import Frame
from betahat.sources.streamed import shares

BATCH_CELLS, _MOST_BATCH_ROWS = 2**21, 2**18
_READ_AHEAD = 2**20  # bytes per column; without a bound, a whole row group is read at once


class ColumnarFile(BatchReader):
    def __init__(self, file: File) -> None:
        self.label, self._file = file.label, file
        with self._opened() as stream:
            self._tables = ArrowTables(self._inspect(stream))

    def _inspect(self, stream: Any) -> pa.Schema:
        raise NotImplementedError

    def _batches(self, stream: Any, names: Sequence[str]) -> Iterator[Any]:
        raise NotImplementedError

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """Read, and not mapped: a mapped file that is cut short kills the process."""
        try:
            with pa.OSFile(str(self._file.path)) as stream:
                yield stream
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise BetahatError(f"Cannot read {self.label}: {cause}. It may be cut off or damaged.") from None

    @cached_property
    def example(self) -> Frame:
        return self._tables.example()

    def frames(self, names: Sequence[str]) -> Generator[Frame]:
        with self._opened() as stream:
            yield from map(self._tables.frame, self._batches(stream, names))

    def to_polars(self) -> Any:
        """None for the types that only our own reading gets right."""
        from betahat.sources.containers.polars_columns import polars

        schema = self._tables.schema
        if self._tables.categoricals or any(pa.types.is_dictionary(own) or _has_offset(own) for own in schema.types):
            return None
        with self._opened() as stream:
            batches = [batch.cast(schema) for batch in self._batches(stream, schema.names)]
        return polars().from_arrow(pa.Table.from_batches(batches, schema))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "example"}


def _has_offset(dtype: pa.DataType) -> bool:
    return pa.types.is_timestamp(dtype) and (dtype.tz or "").startswith(("+", "-"))


class ParquetFile(ColumnarFile):
    def _reader(self, stream: Any, **options: Any) -> Any:
        import pyarrow.parquet

        # In nanoseconds, Spark's timestamps would overflow outside 1677 to 2262.
        return pyarrow.parquet.ParquetFile(stream, coerce_int96_timestamp_unit="us", **options)

    def _inspect(self, stream: Any) -> pa.Schema:
        reader = self._reader(stream)
        self._groups = {group: reader.metadata.row_group(group).num_rows for group in range(reader.num_row_groups)}
        self.rows = sum(self._groups.values())
        return reader.schema_arrow

    def _batches(self, stream: Any, names: Sequence[str]) -> Iterator[Any]:
        texts = [field.name for field in self._tables.schema if field.name in names and is_text(field.type)]
        reader = self._reader(stream, read_dictionary=texts, pre_buffer=False, buffer_size=_READ_AHEAD)
        rows = min(_MOST_BATCH_ROWS, max(1024, BATCH_CELLS // max(1, len(names))))
        return reader.iter_batches(rows, list(self._groups), list(names))

    def split(self, parts: int) -> Sequence[BatchReader]:
        groups, pieces = list(self._groups.items()), []
        for start, stop in shares(len(groups), max(1, min(parts, len(groups)))):
            pieces.append(piece := copy.copy(self))
            piece._groups = dict(groups[start:stop])
            piece.rows = sum(piece._groups.values())
        return pieces


class ArrowFile(ColumnarFile):
    """In the file format, also called Feather, or in the stream format."""

    def _reader(self, stream: Any, **options: Any) -> Any:
        open_reader = pa.ipc.open_file if self._file.format == "arrow" else pa.ipc.open_stream
        return open_reader(stream, options=pa.ipc.IpcReadOptions(**options))

    def _inspect(self, stream: Any) -> pa.Schema:
        return self._reader(stream).schema

    def _batches(self, stream: Any, names: Sequence[str]) -> Iterator[Any]:
        fields = [place for place, name in enumerate(self._tables.schema.names) if name in names]
        reader = self._reader(stream, included_fields=fields or [0])
        return map(reader.get_batch, range(reader.num_record_batches)) if self._file.format == "arrow" else reader
