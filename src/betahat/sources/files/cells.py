"""Tables of text cells, whatever file they came from."""

from __future__ import annotations

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betahat.core.block import Array
from betahat.core.lazy import cached_property
from betahat.errors import BetahatError

if TYPE_CHECKING:
    from betahat.sources.files.layout import Layout
    from betahat.sources.files.spelling import Spelling

Row = list[str]
_PADDING = " \t\r\n\xa0\u2007\u2009\u202f\u3000\u200b\u200e\u200f\ufeff\x1a"
LAST_ROWS = 50


def trimmed(text: str) -> str:
    """Without outer spaces, and with each accent in one form. An unchanged text keeps its class."""
    clean = text.strip(_PADDING + "\0")
    clean = clean if clean.isascii() else unicodedata.normalize("NFC", clean)
    return text if clean == text else clean


def column_name(text: str) -> str:
    return " ".join(trimmed(text).split())


def is_blank(row: Row) -> bool:
    return not "".join(row).strip(_PADDING)


class Cells(NamedTuple):
    """A column as codes into trimmed texts, so that each spelling is interpreted once."""

    codes: Array
    texts: list[str]
    parsed: Array | None = None  # values already read as plain numbers or dates; their codes are -1
    offsets: Array | None = None  # from UTC, in ticks, of the dates among those

    @classmethod
    def of(cls, column: Sequence[str]) -> Cells:
        places = {text: place for place, text in enumerate(dict.fromkeys(column))}
        return cls(np.fromiter(map(places.__getitem__, column), np.int32, len(column)), list(map(trimmed, places)))

    def without(self, marks: Collection[str]) -> Cells:
        """With some texts made empty."""
        return self._replace(texts=["" if text in marks else text for text in self.texts]) if marks else self

    def counts(self) -> list[int]:
        """How many rows hold each text."""
        return np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:].tolist()


class Batch(NamedTuple):
    """Consecutive rows of one table, keyed by column position."""

    cells: Mapping[int, Cells]
    rows: int
    done: float = 1.0  # the share of the table read so far
    last_rows: Sequence[Row] = ()  # given where the table ends


class BadRow(BetahatError):
    """A fault whose row is known only within its batch. The message has a `{row}` to fill."""

    def __init__(self, index: int, message: str, text: str = "") -> None:
        super().__init__(message)
        self.index, self.text = index, text

    def located(self, row: str) -> BetahatError:
        return BetahatError(str(self).replace("{row}", row, 1))


class Table(ABC):
    """Named columns of text, of which the first rows are at hand."""

    label: str
    layout: Layout
    head: Sequence[Row]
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

    def head_cells(self, position: int) -> Cells:
        return Cells.of([row[position] for row in self.head])

    @abstractmethod
    def batches(self, wanted: Mapping[int, Spelling | None]) -> Iterator[Batch]:
        """The columns at some positions. Where a spelling is given, plain values may come already parsed."""

    @abstractmethod
    def with_every_row(self) -> Table:
        """With a row whose fields are all empty counted as one."""

    def split(self, parts: int) -> Sequence[Table]:
        return [self]

    def entire(self) -> Table:
        """The table that this was split from, or itself."""
        return self

    def description(self) -> str:
        return self.label


class Grid(Table):
    """A table that is all at hand."""

    def __init__(self, label: str, layout: Layout, rows: Sequence[Row]) -> None:
        """`rows` are all those below the heading."""
        self.label, self.layout, self._rows = label, layout, rows
        self.head = layout.body(rows, ends=True)

    def with_every_row(self) -> Table:
        return Grid(self.label, self.layout._replace(keeps_empty=True), self._rows)

    def batches(self, wanted: Mapping[int, Spelling | None]) -> Iterator[Batch]:
        yield batch_of(self.head, list(wanted), ends=True)


def batch_of(rows: Sequence[Row], positions: Sequence[int], ends: bool) -> Batch:
    cells = {position: Cells.of([row[position] for row in rows]) for position in positions}
    return Batch(cells, len(rows), last_rows=rows[-LAST_ROWS:] if ends else ())
