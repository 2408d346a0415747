"""Batches of X and y that come once, gathered in temporary files, which then serve as two arrays."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from betahat.core.block import Array
from betahat.errors import BetahatError
from betahat.sources.frames import as_matrix, is_scalar
from betahat.sources.inputs import HOW_TO_CALL


class _ArrayFile:
    def __init__(self, name: str, file: IO[bytes]) -> None:
        self._name, self._file = name, file
        self._example: Array | None = None

    def add(self, values: Any) -> int:
        """Returns the number of rows."""
        matrix = as_matrix(self._name, values)
        matrix = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        if self._example is None:
            shape = matrix.shape[1:] if len(getattr(values, "shape", None) or np.shape(values)) == 2 else ()
            self._example = np.empty((0, *shape), np.float32 if matrix.dtype.char in "ef" else np.float64)
        example = self._example
        if matrix.shape[1:] != (example.shape[1:] or (1,)) or not (
            example.itemsize == 8 or np.can_cast(matrix.dtype, example.dtype)
        ):
            first = f"{math.prod(example.shape[1:]):,} of {example.dtype}"
            raise BetahatError(
                f"A batch of {self._name} has {matrix.shape[1]:,} columns of {matrix.dtype}, but the first had {first}."
            )
        try:
            self._file.write(np.ascontiguousarray(matrix, example.dtype).tobytes())
            self._file.flush()
        except OSError as error:
            raise BetahatError(f"Cannot keep the batches in {tempfile.gettempdir()}: {error.strerror}.") from None
        return len(matrix)

    def whole(self) -> Array:
        if self._example is None or not self._file.tell():
            raise BetahatError("The batches gave no rows. A generator can be read only once, so make a new one.")
        return np.asarray(np.memmap(self._file, self._example.dtype, "r")).reshape(-1, *self._example.shape[1:])


def joined_batches(batches: Iterable[Any]) -> tuple[Array, Array]:
    """The files have no names, and last as long as the arrays do."""
    with tempfile.TemporaryFile(prefix="betahat-") as first, tempfile.TemporaryFile(prefix="betahat-") as second:
        x, y = _ArrayFile("X", first), _ArrayFile("y", second)
        for number, batch in enumerate(batches, 1):
            if not (isinstance(batch, tuple | list) and len(batch) == 2 and not is_scalar(batch[0])):
                raise BetahatError(HOW_TO_CALL)
            if x.add(batch[0]) != y.add(batch[1]):
                raise BetahatError(f"In batch {number:,}, X and y differ in length.")
        return x.whole(), y.whole()
