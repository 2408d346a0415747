"""Tables of text cells, whatever file they came from."""

from __future__ import annotations

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betahat.core.block import Array
from betahat.core.lazy import cached_property
from betahat.errors import BetahatError

if TYPE_CHECKING:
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

    @classmethod
    def of(cls, column: Sequence[str]) -> Cells:
        places = {text: place for place, text in enumerate(dict.fromkeys(column))}
        return cls(np.fromiter(map(places.__getitem__, column), np.int32, len(column)), list(map(trimmed, places)))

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

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index

    def located(self, row: str) -> BetahatError:
        return BetahatError(str(self).replace("{row}", row, 1))


class Table(ABC):
    """Named columns of text, of which the first rows are at hand."""

    label: str
    columns: Sequence[tuple[str, int]]  # the name and position of each
    head: Sequence[Row]
    presumes_point = True  # whether 1.234 is a decimal unless the table shows otherwise
    size = 1

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for name, position in self.columns:
            positions.setdefault(name, []).append(position)
        return positions

    def position(self, name: str) -> int:
        """`name` is as the first of several tables has it; the others may differ in case."""
        found = self._positions.get(name) or [at for known, at in self.columns if known.casefold() == name.casefold()]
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

    def split(self, parts: int) -> Sequence[Table]:
        return [self]

    def entire(self) -> Table:
        """The table that this was split from, or itself."""
        return self

    def description(self) -> str:
        return self.label


class Grid(Table):
    """A table that is all at hand."""

    def __init__(self, label: str, columns: Sequence[tuple[str, int]], rows: Sequence[Row]) -> None:
        self.label, self.columns, self.head = label, columns, rows

    def batches(self, wanted: Mapping[int, Spelling | None]) -> Iterator[Batch]:
        yield batch_of(self.head, list(wanted), ends=True)


def batch_of(rows: Sequence[Row], positions: Sequence[int], ends: bool) -> Batch:
    cells = {position: Cells.of([row[position] for row in rows]) for position in positions}
    return Batch(cells, len(rows), last_rows=rows[-LAST_ROWS:] if ends else ())
