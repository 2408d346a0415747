"""What every source offers: named columns in ordered chunks, and folds over them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from betahat.columns import Chunk, Kind, Request
from betahat.core.lazy import cached_property
from betahat.core.threads import ordered_map
from betahat.errors import BetahatError, suggestion


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self:
        """The state of these rows followed by `other`'s. It must be associative and leave both unchanged."""


State = TypeVar("State", bound=Mergeable)
Result = TypeVar("Result")


class Source(ABC):
    """Rows that can be read more than once. A fold is a picklable function from a chunk to a mergeable state."""

    names: Sequence[str]
    pandas_index: Any = None  # set if the input was pandas; tables then are too
    paths: Sequence[Path] = ()  # the files read, which no output may replace

    @abstractmethod
    def kind(self, name: str) -> Kind:
        """What a column holds. `name` is as the user typed it; see `resolve`."""

    @abstractmethod
    def chunks(self, request: Request) -> Iterator[Chunk]:
        """The requested columns, in row order. There is at least one chunk, which may be empty."""

    def reopened(self) -> Source:
        """A handle for a later pass. It holds no converted copies, and sees the data as it is when next read."""
        return self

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

    @cached_property
    def _name_set(self) -> frozenset[str]:
        return frozenset(self.names)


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
