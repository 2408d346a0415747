"""Dicts, frames and arrays that are already in memory."""

from __future__ import annotations

import zlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from betahat.columns import Chunk, Column, Kind, Labels, Request, labels_of, labels_of_numbers, take
from betahat.core.block import Array
from betahat.core.threads import ordered_map, thread_count
from betahat.errors import BetahatError, DataChangedError
from betahat.sources.base import Result, Source, State, quietly
from betahat.sources.python_columns import column_of

BULK_CELLS = 1_000_000
_COPIED_CELLS = 2**19, 2**22  # the fewest and most per chunk, where the columns must be converted
_LONGEST_CHUNK = 2**23  # so that Ctrl-C is soon heard


class InMemory(Source):
    """A source whose length is known and whose rows can be sliced."""

    @abstractmethod
    def _slicer(self, request: Request) -> tuple[int, int, Callable[[int, int], Chunk]]:
        """The number of rows, how many columns a slice converts, and a function from a range of rows to a chunk."""

    def _plan(self, request: Request) -> tuple[list[tuple[int, int]], Callable[[tuple[int, int]], Chunk]]:
        rows, converted, cut = self._slicer(request)
        width = len(request.names) + 1
        bulk = rows * width > BULK_CELLS

        def chunk(bounds: tuple[int, int]) -> Chunk:
            made = cut(*bounds)
            made.bulk = bulk
            return made

        if not bulk and rows <= (request.chunk_rows or rows):
            return [(0, rows)], chunk
        copied = min(max(rows * width // 32, _COPIED_CELLS[0]), _COPIED_CELLS[1])
        most = min(request.chunk_rows or rows, max(1024, copied // converted) if converted else _LONGEST_CHUNK)
        count = -(-rows // (most * thread_count())) * thread_count()
        size = -(-rows // (count * 256)) * 256
        return [(start, min(start + size, rows)) for start in range(0, rows, size)], chunk

    def rows(self, request: Request) -> int:
        return self._slicer(request)[0]

    def chunks(self, request: Request) -> Iterator[Chunk]:
        bounds, chunk = self._plan(request)
        return map(chunk, bounds)

    def map(self, function: Callable[[Chunk], Result], request: Request) -> Iterator[Result]:
        bounds, chunk = self._plan(request)
        if len(bounds) == 1:
            return iter([quietly(function, chunk(bounds[0]))])
        return ordered_map(lambda rows: quietly(function, chunk(rows)), bounds)

    def fold(self, function: Callable[[Chunk], State], request: Request) -> State:
        bounds, chunk = self._plan(request)
        return quietly(function, chunk(bounds[0])) if len(bounds) == 1 else super().fold(function, request)


class Frame(InMemory):
    """Named columns: a dict, or a pandas or Polars frame. Columns are converted when first asked for."""

    def __init__(self, data: Any, keys: Sequence[Any], pandas_index: Any = None) -> None:
        self.names = [str(key) for key in keys]
        self.pandas_index = pandas_index
        self._data, self._keys = data, dict(zip(self.names, keys, strict=True))
        self._repeated = set() if len(self._keys) == len(keys) else {n for n, c in Counter(self.names).items() if c > 1}
        self._loaded: dict[str, tuple[Kind, Column]] = {}
        self._as_labels: dict[str, Labels] = {}
        self._label_checksums: dict[str, tuple[int, int]] = {}  # shared with reopened handles

    def reopened(self) -> Frame:
        handle = object.__new__(Frame)
        vars(handle).update(vars(self), _loaded={}, _as_labels={})
        return handle

    def _load(self, name: str) -> tuple[Kind, Column]:
        if name not in self._loaded:
            actual = self.resolve(name)
            if actual in self._repeated:
                raise BetahatError(f"The data has more than one column called {actual!r}. Rename all but one.")
            try:
                values = self._data[self._keys[actual]]
            except Exception as error:  # each library has its own, for a column that has since been dropped
                raise DataChangedError from error
            self._loaded[name] = column_of(actual, values, deferred=True)
        return self._loaded[name]

    def kind(self, name: str) -> Kind:
        return self._load(name)[0]

    def column(self, name: str, as_labels: bool = False) -> Column:
        kind, column = self._load(name)
        if not (as_labels or isinstance(column, Labels)):
            return column
        if name not in self._as_labels:
            if not isinstance(column, Labels):
                column = labels_of(column[:], kind)
            # Numbers are checked by the probe in their moments; labels have none.
            checksum = zlib.crc32(np.ascontiguousarray(column.codes).data), hash(tuple(column.labels.tolist()))
            if self._label_checksums.setdefault(name, checksum) != checksum:
                raise DataChangedError
            self._as_labels[name] = column
        return self._as_labels[name]

    def _slicer(self, request: Request) -> tuple[int, int, Callable[[int, int], Chunk]]:
        columns = {name: self.column(name, name in request.as_labels) for name in request.names}
        arrays = {name: column.codes if isinstance(column, Labels) else column for name, column in columns.items()}
        rows = common_length(arrays or {name: self._data[key] for name, key in list(self._keys.items())[:1]})

        converted = sum(not _kernel_reads(array) for array in arrays.values())

        def cut(start: int, stop: int) -> Chunk:
            if stop - start == rows and not converted:
                return Chunk(columns, rows)
            return Chunk(
                {name: take(column, slice(start, stop)) for name, column in columns.items()}, stop - start, start
            )

        return rows, converted, cut


class Matrices(InMemory):
    """Numeric matrices, dense or SciPy sparse, whose columns side by side are `names`."""

    def __init__(self, matrices: Sequence[Any], names: tuple[str, ...], pandas_index: Any = None) -> None:
        self.names: tuple[str, ...]
        self.names, self.pandas_index = names, pandas_index
        self._matrices = matrices

    def _place(self, name: str) -> tuple[int, int]:
        index = self.names.index(self.resolve(name))
        for number, matrix in enumerate(self._matrices):
            if index < matrix.shape[1]:
                return number, index
            index -= matrix.shape[1]
        raise AssertionError(name)

    def kind(self, name: str) -> Kind:
        return self.kinds()[self._place(name)[0]]

    def kinds(self) -> list[Kind]:
        """Of each matrix."""
        return ["float32" if matrix.dtype.char in "ef" else "number" for matrix in self._matrices]

    def _slicer(self, request: Request) -> tuple[int, int, Callable[[int, int], Chunk]]:
        def cut(start: int, stop: int) -> Chunk:
            panels = [matrix[start:stop] for matrix in self._matrices]
            panels = [panel if isinstance(panel, np.ndarray) else panel.toarray() for panel in panels]
            whole = request.names == self.names
            return Chunk(_PanelColumns(self, panels, request), stop - start, start, panels=panels if whole else None)

        return self._matrices[0].shape[0], sum(m.shape[1] for m in self._matrices if not _kernel_reads(m)), cut


class _PanelColumns(Mapping[str, Column]):
    """Columns cut from matrices only when asked for, since most passes take the matrices whole."""

    def __init__(self, source: Matrices, panels: list[Array], request: Request) -> None:
        self._source, self._panels, self._request = source, panels, request

    def __getitem__(self, name: str) -> Column:
        number, index = self._source._place(name)
        column = self._panels[number][:, index]
        return labels_of_numbers(column) if name in self._request.as_labels else column

    def __iter__(self) -> Iterator[str]:
        return iter(self._request.names)

    def __len__(self) -> int:
        return len(self._request.names)


def _kernel_reads(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.char in "dflqi"


def common_length(columns: Mapping[str, Any]) -> int:
    """The number of rows, which all must share."""
    lengths = {column.shape[0] if hasattr(column, "shape") else len(column): name for name, column in columns.items()}
    if len(lengths) > 1:
        found = " but ".join(f"{name} has {length:,}" for length, name in list(lengths.items())[:2])
        raise BetahatError(f"The inputs differ in length: {found} rows. Give one value per row.")
    return next(iter(lengths), 0)
