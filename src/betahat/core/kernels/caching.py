"""Numba's cache on disk, made safe: it notices any change to the kernels, and no fault in it stops a fit."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache


@cache
def _sources_digest() -> str:
    """Numba itself looks only at the file of a kernel's entry point."""
    folder = Path(__file__).parent
    sources = (*sorted(folder.glob("*.py")), folder.parent / "errorfree.py", folder.parent / "block.py")
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any], width: int) -> None:
        super().__init__(function)
        self._variant = _sources_digest(), width

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), self._variant

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle may raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def cache_on_disk(kernel: Any, width: int) -> None:
    """Unless no folder for it can be written."""
    with suppress(RuntimeError, OSError):
        kernel._cache = _Cache(kernel.py_func, width)


@contextmanager
def compiling() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging one's own code. These kernels cannot run as Python at all."""
    disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled
