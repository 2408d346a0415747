"""Delimited files and sheets as a source."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.columns import Chunk, Column, Kind, Labels, Request, row_name
from betahat.errors import BetahatError
from betahat.sources.files.cells import BadRow, Batch, Table, column_name
from betahat.sources.files.interpreter import Interpreter
from betahat.sources.files.locating import File
from betahat.sources.files.options import option
from betahat.sources.files.streamed import Streamed
from betahat.sources.files.totals import holds_sums, label_of_totals, totals_fault
from betahat.sources.polars_columns import polars

if TYPE_CHECKING:
    import polars as pl

_DAY = 86_400_000  # milliseconds


class TextSource(Streamed):
    """Tables of text cells, one below another."""

    def __init__(self, files: Sequence[File], tables: Sequence[Table], interpreter: Interpreter) -> None:
        super().__init__(files)
        self.names = [name for name, _ in tables[0].columns]
        self._tables, self._interpreter = tables, interpreter

    def _description(self) -> str:
        return self._tables[0].description() if len(self._tables) == 1 else self._label

    def resolve(self, name: str) -> str:
        try:
            return super().resolve(name if name in self._name_set else column_name(name))
        except BetahatError as error:
            if str(error).endswith(("?", "exactly.")):
                raise
            advice = f"If those are not its column names, use {option('sep', ';')} or {option('skip', 1)}."
            raise BetahatError(f"{error} {advice}") from None

    def kind(self, name: str) -> Kind:
        actual = self.resolve(name)
        self._ensure_unchanged()
        try:
            return self._interpreter.spelling(actual).kind
        except BetahatError:  # raised again if the column is read
            return "text"

    def settle(self, request: Request) -> None:
        for name in request.names:
            (self._interpreter.labelling if name in request.as_labels else self._interpreter.spelling)(
                self.resolve(name)
            )

    def _read(self, request: Request) -> Generator[tuple[Chunk, float | None]]:
        start, size_read, size = self.first_row, 0, sum(table.size for table in self._tables)
        for table in self._tables:
            # Rows are counted within their own file, where that is known.
            earlier = start if table.entire() is table and len(self._files) > 1 else 0
            try:
                for columns, batch in self._converted(table, request):
                    if batch.last_rows:
                        self._refuse_sums(table, columns, batch)
                    yield Chunk(columns, batch.rows, start), (size_read + batch.done * table.size) / size
                    start += batch.rows
            except BadRow as fault:
                raise fault.located(f"{row_name(start - earlier + fault.index)} of {table.label}") from None
            size_read += table.size

    def _converted(self, table: Table, request: Request) -> Iterator[tuple[dict[str, Column], Batch]]:
        interpreter = self._interpreter
        actual = {name: self.resolve(name) for name in request.names}
        positions = {name: table.position(actual[name]) for name in request.names}
        labelled = [name for name in request.names if name in request.as_labels]
        spellings = {name: interpreter.spelling(actual[name]) for name in request.names}
        spellings |= {name: interpreter.labelling(actual[name]).spelling for name in labelled}
        # Two typed names may mean one column, which then stays text if either needs it so.
        wanted = {positions[name]: spellings[name] for name in (*request.names, *labelled)}
        for batch in table.batches(wanted):
            if batch.last_rows and (label := label_of_totals(batch.last_rows)):
                raise totals_fault(batch.rows - 1, f"it says {label!r}")
            columns: dict[str, Any] = {
                name: (interpreter.labels if name in labelled else interpreter.values)(
                    actual[name], batch.cells[position]
                )
                for name, position in positions.items()
            }
            yield columns, batch

    def _refuse_sums(self, table: Table, columns: Mapping[str, Column], batch: Batch) -> None:
        numeric = {
            name: column
            for name, column in columns.items()
            if not isinstance(column, Labels) and self._interpreter.spelling(self.resolve(name)).kind == "number"
        }
        every: Any = (found for found, _ in self._converted(table.entire(), Request(tuple(numeric))))
        if holds_sums(numeric, batch.last_rows, every):
            raise totals_fault(batch.rows - 1, "it holds the sums of the rows above")

    def count_rows(self) -> int:
        self._ensure_unchanged()
        return sum(chunk.rows for chunk, _ in self._read(Request(())))

    def _pieces(self, parts: int) -> list[TextSource]:
        size = sum(table.size for table in self._tables)
        tables = [part for table in self._tables for part in table.split(max(1, parts * table.size // size))]
        count = min(parts, len(tables))
        groups = (tables[len(tables) * group // count : len(tables) * (group + 1) // count] for group in range(count))
        return [self._copy(_tables=group) for group in groups]

    def to_polars(self) -> pl.DataFrame:
        pl = polars()
        frames = [
            pl.DataFrame({name: _series(column, self.kind(name)) for name, column in chunk.columns.items()})
            for chunk in self.chunks(Request(tuple(self.names)))
        ]
        frame = pl.concat(frames)
        dates = [name for name in self.names if self.kind(name) == "date"]
        return frame.with_columns(
            pl.col(name).dt.date() for name in dates if (frame[name].dt.epoch("ms") % _DAY == 0).all()
        )


def _series(column: Column, kind: Kind) -> pl.Series:
    pl = polars()
    if isinstance(column, Labels):
        labels = pl.Series(
            [*column.labels.tolist(), None], dtype=pl.Boolean if column.labels.dtype == bool else pl.String
        )
        return labels.gather(column.codes)
    if kind == "date":
        return pl.Series(np.round(column * _DAY), nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("ms"))
    return pl.Series(column, nan_to_null=True)
