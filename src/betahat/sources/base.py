"""What every source offers: named columns in ordered chunks, and folds over them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from betahat.columns import Chunk, ColumnType, Kind, Request
from betahat.core.lazy import cached_property
from betahat.core.threads import ordered_map
from betahat.errors import BetahatError, suggestion

# What pandas, R and Dask call the row labels that they store beside the data.
_INDEX_NAMES = frozenset({"", "Unnamed: 0", "rownames", "row.names", "__index_level_0__", "__null_dask_index__"})


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self:
        """The state of these rows followed by `other`'s. It must be associative and leave both unchanged."""


State = TypeVar("State", bound=Mergeable)
Result = TypeVar("Result")


class Origin(NamedTuple):
    """The call of `read` that opens a source again."""

    paths: tuple[str, ...]
    options: Mapping[str, Any]
    updates: tuple[Origin, ...] = ()  # those of the rows that were added later, if they are read another way


class Source(ABC):
    """Rows that can be read more than once. A fold is a picklable function from a chunk to a mergeable state."""

    names: Sequence[str]
    pandas_index: Any = None  # set if the input was pandas; tables then are too
    paths: Sequence[Path] = ()  # the files read, which no output may replace
    origin: Origin | None = None
    index_columns: Collection[str] = ()  # that the container says are row labels
    remarks: Sequence[str] = ()  # what reading passed over
    ordered = True  # whether every pass gives the rows in one order
    from_arrays = False
    updated = False  # whether it is the rows of several calls

    @abstractmethod
    def column_type(self, name: str) -> ColumnType:
        """What a column means. `name` is as the user typed it; see `resolve`."""

    @abstractmethod
    def chunks(self, request: Request) -> Iterator[Chunk]:
        """The requested columns, in row order. There is at least one chunk, which may be empty."""

    def kind(self, name: str) -> Kind:
        return self.column_type(name).kind

    def is_index(self, name: str) -> bool:
        return name in self.index_columns or name in _INDEX_NAMES

    def length(self, request: Request) -> int | None:
        """The number of rows, if that is known without a pass."""
        return None

    def reopened(self) -> Source:
        """A handle for a later pass. It holds no converted copies, and sees the data as it is when next read."""
        return self

    def expecting(self, types: Mapping[str, ColumnType], every_row: bool) -> Source:
        """With any text spelt as a model's columns were. With `every_row`, a row without values is still a row."""
        return self

    def copied(self, request: Request) -> Source | None:
        """A copy of the requested columns, if this source has a quicker way to one than a pass."""
        return None

    def attached(self, extra: Mapping[str, Any]) -> Source | None:
        """With more columns, if this source must match them to its rows itself."""
        return None

    def on_cluster(self, client: Any) -> Source:
        """Folded by a Dask client's workers."""
        raise BetahatError("client= takes file paths and Dask collections. Write other data to Parquet first.")

    def require_order(self, feature: str) -> None:
        if not self.ordered:
            raise BetahatError(
                f"{feature} needs the rows in a fixed order, and a join, grouping or shuffle gives another each time "
                "it runs. Sort the query by columns that identify a row, or collect it into a frame first."
            )

    def describe_like(self, other: Source) -> None:
        """Take on all that another source says of itself, but for its columns' names."""
        self.pandas_index, self.paths, self.origin = other.pandas_index, other.paths, other.origin
        self.index_columns, self.remarks = other.index_columns, other.remarks
        self.ordered, self.from_arrays, self.updated = other.ordered, other.from_arrays, other.updated

    def map(self, function: Callable[[Chunk], Result], request: Request) -> Iterator[Result]:
        """The function of each chunk, in row order."""
        return ordered_map(partial(quietly, function), self.chunks(request))

    def fold(self, function: Callable[[Chunk], State], request: Request) -> State:
        """The merged states of all the chunks."""
        return merge_all(self.map(function, request))

    def resolve(self, name: str) -> str:
        """The column that a typed name means: itself, or the only one that differs just in case or outer spaces."""
        if name in self._name_set:
            return name
        near = [known for known in self.names if known.strip().casefold() == name.strip().casefold()]
        if len(near) == 1:
            return near[0]
        if near:
            raise BetahatError(f"{name!r} could mean {' or '.join(map(repr, near))}. Type the name exactly.")
        raise BetahatError(f"The data has no column {name!r}. {suggestion(name, self.names)}")

    def has(self, name: str) -> bool:
        try:
            self.resolve(name)
        except BetahatError:
            return False
        return True

    @cached_property
    def _name_set(self) -> frozenset[str]:
        return frozenset(self.names)

    def __repr__(self) -> str:
        from betahat.sources.showing import describe

        return describe(self)

    def title(self) -> str:
        return "a table"

    def to_polars(self) -> Any:
        """The whole table in memory, as a fit sees it."""
        from betahat.sources.showing import as_polars

        return as_polars(self)


@np.errstate(all="ignore")
def quietly(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call without NumPy's warnings: NaN and overflow are how missing and extreme values come to light."""
    return function(*arguments)


def merge_all(states: Iterable[State]) -> State:
    """Merge in order, pairwise as a binary counter carries, so that growing states are not copied over and over."""
    stack: list[State] = []
    for count, state in enumerate(states, 1):
        while count % 2 == 0:
            state, count = quietly(stack.pop().merge, state), count // 2
        stack.append(state)
    while len(stack) > 1:
        stack[-2:] = [quietly(stack[-2].merge, stack[-1])]
    return stack[0]
