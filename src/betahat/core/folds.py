"""Folds: a picklable function from a chunk to a state, and the merging of those states in row order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from betahat.core.block import Array

Result = TypeVar("Result")


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self:
        """The state of these rows followed by `other`'s. It must be associative and leave both unchanged."""


State = TypeVar("State", bound=Mergeable)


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
    return reduce(lambda later, earlier: quietly(earlier.merge, later), reversed(stack))


class Sums(NamedTuple):
    """Anything that adds."""

    values: Any

    def merge(self, other: Sums) -> Sums:
        return Sums(self.values + other.values)


class Several(dict[Any, Any]):
    """States of several folds, by name, so that one pass serves them all."""

    def merge(self, other: Several) -> Several:
        both = {name: state.merge(other[name]) if name in other else state for name, state in self.items()}
        return Several(other | both)


class Least(NamedTuple):
    value: float

    def merge(self, other: Least) -> Least:
        return min(self, other)


def joined(parts: Sequence[Array]) -> Array:
    """Chunks' results, end to end along their last axis."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
