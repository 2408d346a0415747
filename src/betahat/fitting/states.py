"""Small states that many folds share."""

from __future__ import annotations

from typing import Any, NamedTuple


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
