"""A table of text cells, whatever file it came from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from betahat.core.lazy import cached_property
from betahat.errors import BetahatError
from betahat.sources.files.cells.spelling import Spelling
from betahat.sources.files.cells.text_column import Fields, TextColumn
from betahat.sources.files.text.layout import TableLayout

LAST_ROWS = 50


class TextBatch(NamedTuple):
    """Consecutive rows of one table, keyed by column position."""

    cells: Mapping[int, TextColumn]
    rows: int
    done: float = 1.0  # the share of the table read so far
    last_rows: Sequence[Fields] = ()  # given where the table ends


class TextTable(ABC):
    """Named columns of text, of which the first rows are at hand."""

    label: str
    layout: TableLayout
    head: Sequence[Fields]
    presumes_point = True  # whether 1.234 is a decimal unless the table shows otherwise
    guessed_encoding: str | None = None
    size = 1

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for name, position in self.layout.columns:
            positions.setdefault(name, []).append(position)
        return positions

    def position(self, name: str) -> int:
        """`name` is as the first of several tables has it; the others may differ in case."""
        found = self._positions.get(name) or [
            at for known, at in self.layout.columns if known.casefold() == name.casefold()
        ]
        if not found:
            raise BetahatError(f"{self.label} has no column {name!r}, though the first file has. Add it there.")
        if len(found) > 1:
            raise BetahatError(f"{self.label} has more than one column called {name!r}. Rename all but one.")
        return found[0]

    def head_cells(self, position: int) -> TextColumn:
        return TextColumn.of([row[position] for row in self.head])

    @abstractmethod
    def batches(self, wanted: Mapping[int, Spelling | None]) -> Iterator[TextBatch]:
        """The columns at some positions. Where a spelling is given, plain values may come already parsed."""

    @abstractmethod
    def with_every_row(self) -> TextTable:
        """With a row whose fields are all empty counted as one."""

    def split(self, parts: int) -> Sequence[TextTable]:
        return [self]

    def entire(self) -> TextTable:
        """The table that this was split from, or itself."""
        return self

    def description(self) -> str:
        return self.label


class LoadedTable(TextTable):
    """A table that is all at hand."""

    def __init__(self, label: str, layout: TableLayout, rows: Sequence[Fields]) -> None:
        """`rows` are all those below the heading."""
        self.label, self.layout, self._rows = label, layout, rows
        self.head = layout.body(rows, ends=True)

    def with_every_row(self) -> TextTable:
        return LoadedTable(self.label, self.layout._replace(keeps_empty=True), self._rows)

    def batches(self, wanted: Mapping[int, Spelling | None]) -> Iterator[TextBatch]:
        yield batch_of(self.head, list(wanted), ends=True)


def batch_of(rows: Sequence[Fields], positions: Sequence[int], ends: bool) -> TextBatch:
    cells = {position: TextColumn.of([row[position] for row in rows]) for position in positions}
    return TextBatch(cells, len(rows), last_rows=rows[-LAST_ROWS:] if ends else ())
