"""Arrow tables and record batches as frames."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa

from betahat.sources.containers.arrow_columns import values_of_field
from betahat.sources.containers.values import Values
from betahat.sources.memory import Frame


class ArrowTables:
    """Opens tables and record batches that share a schema, with what pandas wrote in it."""

    def __init__(self, schema: pa.Schema, categoricals: Iterable[str] = ()) -> None:
        self.schema, notes = schema, dict[str, Any]()
        with suppress(ValueError):
            notes = schema.pandas_metadata or {}
        columns = (column for column in notes.get("columns", ()) if column.get("pandas_type") == "categorical")
        self.categoricals = {*categoricals, *(column.get("field_name") for column in columns)}
        self.index_columns = [name for name in notes.get("index_columns", ()) if isinstance(name, str)]

    def frame(self, table: Any) -> Frame:
        frame = Frame(_ArrowColumns(self, table), table.schema.names)
        frame.index_columns = self.index_columns
        return frame

    def example(self) -> Frame:
        return self.frame(pa.Table.from_batches([], self.schema))


class _ArrowColumns:
    def __init__(self, tables: ArrowTables, table: Any) -> None:
        self._tables, self._table = tables, table

    def __getitem__(self, name: str) -> Values:
        field, categorical = self._tables.schema.field(name), name in self._tables.categoricals
        return values_of_field(name, self._table.column(name), field, categorical)

    def __len__(self) -> int:
        return self._table.num_rows
