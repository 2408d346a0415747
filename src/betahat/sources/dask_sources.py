"""Folds on Dask: each piece of the data is folded where it lies, and only the states travel, merged in a tree."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from betahat.columns import Chunk, Kind, Request
from betahat.core.lazy import cached_property
from betahat.errors import BetahatError, missing_extra
from betahat.sources.base import Result, Source, State, merge_all
from betahat.sources.inputs import attach, open_arrays
from betahat.sources.memory import InMemory
from betahat.sources.opening import open_table
from betahat.sources.python_columns import library_of
from betahat.sources.stacked import from_position

try:
    import dask
except ImportError:
    raise BetahatError(missing_extra("Fitting on a cluster", "dask")) from None

_FAN_IN = 8
_PIECES_PER_THREAD = 2  # so that a slow or lost worker holds up little


class _Work:
    """A fold or map of one piece. A class of its own, so that Dask ships it whole and does not look inside."""

    def __init__(self, function: Callable[[Chunk], Any], request: Request, merged: bool) -> None:
        self.function, self.request, self.merged = function, request, merged

    def __call__(self, piece: Source, start: int) -> Any:
        function = partial(from_position, start, self.function)
        return piece.fold(function, self.request) if self.merged else list(piece.map(function, self.request))


def _merged(*states: Any) -> Any:
    return merge_all(states)


class OnDask(Source):
    """`example` is a local source with the same columns. Without a client, Dask's default scheduler runs the work."""

    def __init__(self, example: Source) -> None:
        self.example, self.names, self.paths = example, example.names, example.paths
        self.client: Any = None

    @abstractmethod
    def _pieces(self, request: Request) -> list[tuple[Any, int]]:
        """Each piece as a delayed source, with what to add to its chunks' positions."""

    def kind(self, name: str) -> Kind:
        return self.example.kind(name)

    def _compute(self, *tasks: Any) -> tuple[Any, ...]:
        running = self.client is not None and self.client.status == "running"
        return dask.compute(*tasks, scheduler=self.client if running else None)

    def _tasks(self, work: _Work) -> list[Any]:
        shared = dask.delayed(work, traverse=False)
        return [dask.delayed(_Work.__call__)(shared, piece, start) for piece, start in self._pieces(work.request)]

    def fold(self, function: Callable[[Chunk], State], request: Request) -> State:
        tasks = self._tasks(_Work(function, request, merged=True))
        while len(tasks) > 1:
            tasks = [dask.delayed(_merged)(*tasks[at : at + _FAN_IN]) for at in range(0, len(tasks), _FAN_IN)]
        return self._compute(tasks[0])[0]

    def map(self, function: Callable[[Chunk], Result], request: Request) -> Iterator[Result]:
        tasks = self._tasks(_Work(function, request, merged=False))
        for at in range(0, len(tasks), _FAN_IN):
            for results in self._compute(*tasks[at : at + _FAN_IN]):
                yield from results

    def chunks(self, request: Request) -> Iterator[Chunk]:
        return self.map(copy.copy, request)


class DaskFiles(OnDask):
    """Files that every worker can read at the same path."""

    _lengths: Sequence[int] | None = None

    def _pieces(self, request: Request) -> list[tuple[Any, int]]:
        files: Any = self.example
        files.settle(request)
        if self._lengths is None:
            self._wanted = _PIECES_PER_THREAD * max(1, sum(self.client.nthreads().values()))
            counted = (dask.delayed(part, traverse=False).count_rows() for part in files.split(self._wanted)[:-1])
            self._lengths = self._compute(*counted)
        parts = files.split(self._wanted)
        for part, start in zip(parts, accumulate(self._lengths, initial=0), strict=True):
            part.first_row = start
        return [(dask.delayed(part, traverse=False), 0) for part in parts]

    def attached(self, extra: Mapping[str, Any]) -> Source:
        raise BetahatError(f"With client=, {next(iter(extra)).strip('()')}= must name a column of the files.")


class _Collection(OnDask):
    """A Dask collection, with any columns that were passed beside it cut to match its partitions."""

    extra: Mapping[str, Any] = {}

    @property
    @abstractmethod
    def lengths(self) -> Sequence[int]:
        """Of the partitions."""

    @abstractmethod
    def _partitions(self, request: Request) -> list[Any]:
        """Each as a delayed source."""

    def attached(self, extra: Mapping[str, Any]) -> Source:
        joined, arrays = copy.copy(self), {name: _as_dask_array(values) for name, values in extra.items()}
        joined.extra = {**self.extra, **arrays}
        joined.example = attach(self.example, {name: _example_of(array) for name, array in arrays.items()})
        joined.names = joined.example.names
        joined.__dict__.pop("_name_set", None)
        return joined

    def _pieces(self, request: Request) -> list[tuple[Any, int]]:
        pieces = self._partitions(request)
        for name in set(request.names) & set(self.extra):
            blocks = _blocks(name, self.extra[name], self.lengths)
            pieces = [dask.delayed(attach)(piece, {name: block}) for piece, block in zip(pieces, blocks, strict=True)]
        return list(zip(pieces, accumulate(self.lengths, initial=0), strict=False))


class DaskFrame(_Collection):
    def __init__(self, frame: Any) -> None:
        # Categories that Dask has not yet seen have no order, and each partition would bring its own.
        unknown = [name for name, dtype in frame.dtypes.items() if dtype == "category" and not frame[name].cat.known]
        self.frame = frame.categorize(unknown, index=False) if unknown else frame
        super().__init__(open_table(self.frame._meta_nonempty))

    @cached_property
    def lengths(self) -> Sequence[int]:
        return self._compute(self.frame.map_partitions(len))[0].tolist()

    def _partitions(self, request: Request) -> list[Any]:
        wanted = {self.resolve(name) for name in request.names}
        columns = [name for name in self.frame.columns if str(name) in wanted]
        # Dask may fuse partitions as it plans, so the plan is fixed to those whose lengths were counted.
        parts = self.frame[columns].optimize(fuse=False).to_delayed(optimize_graph=False)
        if len(parts) != len(self.lengths):
            parts = self.frame.to_delayed(optimize_graph=False)
        return [dask.delayed(open_table)(part) for part in parts]


class DaskArrays(_Collection):
    def __init__(self, x: Any, y: Any, example: Source) -> None:
        super().__init__(example)
        self.x, self.y = x, y

    @property
    def lengths(self) -> Sequence[int]:
        return self.x.chunks[0]

    def _partitions(self, request: Request) -> list[Any]:
        count = self.x.shape[1] if self.x.ndim == 2 else 1
        open_pair = partial(
            _open_pair, tuple(self.names[:count]), tuple(n for n in self.names[count:] if n not in self.extra)
        )
        pairs = zip(_blocks("X", self.x, self.lengths), _blocks("y", self.y, self.lengths), strict=True)
        return [dask.delayed(open_pair)(*pair) for pair in pairs]


def _open_pair(predictors: Sequence[str], responses: Sequence[str], x: Any, y: Any) -> Source:
    return open_arrays(x, y, predictors, responses)[0]


def _as_dask_array(values: Any) -> Any:
    import dask.array

    if library_of(values) != "dask":
        return dask.array.from_array(np.asarray(values), chunks=-1)
    if hasattr(values, "to_dask_array"):
        return values.to_dask_array(lengths=True)
    return values.copy().compute_chunk_sizes() if np.isnan(values.shape).any() else values


def _example_of(array: Any) -> Any:
    return np.full(
        (2, *array.shape[1:]),
        "a" if array.dtype.kind in "OUT" else 0,
        array.dtype if isinstance(array.dtype, np.dtype) else object,
    )


def _blocks(name: str, array: Any, lengths: Sequence[int]) -> list[Any]:
    if len(array) != sum(lengths):
        raise BetahatError(
            f"The inputs differ in length: {name} has {len(array):,} rows but the data has {sum(lengths):,}."
        )
    return array.rechunk((tuple(lengths), *[-1] * (array.ndim - 1))).to_delayed().ravel().tolist()


def open_dask_arrays(
    x: Any, y: Any, predictors: Sequence[str], responses: Sequence[str]
) -> tuple[Source, tuple[str, ...], bool]:
    """As `inputs.open_arrays`, where either is a Dask collection."""
    y = _as_dask_array(y)
    if hasattr(x, "columns") and library_of(x) == "dask":
        frame = DaskFrame(x)
        _, names, many = open_arrays(frame.frame._meta_nonempty, _example_of(y), predictors, responses)
        return frame.attached({name: y[:, j] if many else y for j, name in enumerate(names)}), names, many
    x = _as_dask_array(x)
    example, names, many = open_arrays(_example_of(x), _example_of(y), predictors, responses)
    return DaskArrays(x, y, example), names, many


def on_cluster(source: Source, client: Any) -> Source:
    """The source, folded by a client's workers. Data that is already in this process's memory stays here."""
    if not hasattr(client, "nthreads"):
        raise BetahatError(f"client= takes a distributed.Client, not {type(client).__name__}.")
    if isinstance(getattr(source, "source", source), InMemory):
        return source
    if not (isinstance(source, OnDask) or hasattr(source, "split")):
        raise BetahatError("client= takes file paths and Dask collections. Write other data to Parquet first.")
    remote = copy.copy(source) if isinstance(source, OnDask) else DaskFiles(source)
    remote.client = client
    return remote
