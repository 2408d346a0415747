"""The kernels as one file of machine code, which another process compiles and this one loads without Numba."""

import ctypes
import hashlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding

from betahat.core.kernels.arguments import FEATURES, WIDTH

_HERE = Path(__file__).parent
_LONGEST_BUILD = 120  # seconds, after which a build is taken to have died
_DIGEST_BYTES = 32
# Numba's convention: a status, from places for the result and an exception, and then our one argument.
_ENTRY_POINT = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)


def target_machine() -> Any:
    """This processor, with the settings that Numba has for code that is linked in memory."""
    binding.initialize_native_target(), binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    reloc = "static" if target.name.startswith("x86") else "pic" if target.name.startswith("ppc") else "default"
    return target.create_target_machine(binding.get_host_cpu_name(), FEATURES.flatten(), 3, reloc, jit=True)


def linked(code: bytes) -> Any:
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def store(code: bytes, path: Path) -> None:
    scratch = path.with_suffix(f".{os.getpid()}")
    scratch.write_bytes(hashlib.sha256(code).digest() + code)
    scratch.replace(path)


def _stored(path: Path) -> bytes | None:
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            return content[_DIGEST_BYTES:]
    return None


@cache
def _file_name() -> str:
    """It changes with any source that goes into the code, and with the processor."""
    sources = (*sorted(_HERE.glob("*.py")), _HERE.parent / "errorfree.py", _HERE.parent / "block.py")
    made_for = (
        binding.get_process_triple(),
        binding.get_host_cpu_name(),
        FEATURES.flatten(),
        WIDTH,
        llvmlite.__version__,
    )
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + repr(made_for).encode())
    return f"kernels-{digest.hexdigest()[:20]}.bin"


def _paths() -> list[Path]:
    """Where the file may be, in the order that Numba has for its own cache."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "betahat", _file_name())]
    users = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")
    return [_HERE / "__pycache__" / _file_name(), Path(users, "betahat", _file_name())]


class _Kernels:
    def __init__(self) -> None:
        self._engine: Any = None
        self._functions: dict[str, Callable[..., int]] = {}
        # In a frozen or embedding program, this is the program itself.
        self._can_build = Path(sys.executable or "").name.lower().startswith("python")
        self.after_fork()

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._builder: Any = None
        self._awaited: Path | None = None

    def are_ready(self) -> bool:
        """Load them if they have been compiled. If not, see that they are being, and do not wait."""
        if self._engine is None:
            with self._lock:
                try:
                    self._load_or_build()
                except OSError:
                    self._can_build = False
        return self._engine is not None

    def wait(self) -> bool:
        """Until they are ready, or their build has failed."""
        while not self.are_ready() and self._can_build and (self._builder is None or self._builder.poll() is None):
            time.sleep(0.05)
        return self.are_ready()

    def _load_or_build(self) -> None:
        if self._engine is not None:
            return
        if self._builder is not None:
            self._builder.poll()  # which lets the system forget it once it has ended
        if code := next(filter(None, map(_stored, [self._awaited] if self._awaited else _paths())), None):
            self._engine = linked(code)
        elif self._builder is None and self._can_build:
            self._awaited = self._awaited or next(filter(_is_writable, self._places()))
            if not _is_claimed(self._awaited):
                self._builder = _start_build(self._awaited)

    def _places(self) -> Iterator[Path]:
        yield from _paths()
        from tempfile import TemporaryDirectory

        self._private = TemporaryDirectory(ignore_cleanup_errors=True)
        yield Path(self._private.name, _file_name())

    def call(self, name: str, *arguments: Any) -> None:
        """The arguments must be of the types that the kernel's annotations name."""
        if name not in self._functions:
            self._functions[name] = _ENTRY_POINT(self._engine.get_function_address(name))
        result, exception = ctypes.pointer(ctypes.c_void_p()), ctypes.pointer(ctypes.c_void_p())
        if self._functions[name](result, exception, np.array(_words(arguments), np.int64).tobytes()):
            raise RuntimeError(f"The kernel {name} failed.")


def _words(value: Any) -> list[int]:
    """As Numba lays a value out in memory. An array has no owner here, and so starts with two null pointers."""
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return [0, 0, value.size, value.itemsize, address_of(value), *value.shape, *value.strides]
    return [word for part in value for word in _words(part)] if isinstance(value, tuple) else [value]


def address_of(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _is_writable(path: Path) -> bool:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    return os.path.isdir(path.parent) and os.access(path.parent, os.W_OK)


def claim_of(path: Path) -> Path:
    """A file that says that a build is under way, so that a cluster's workers do not each start one."""
    return path.with_suffix(".building")


def _is_claimed(path: Path) -> bool:
    with suppress(OSError):
        return time.time() - claim_of(path).stat().st_mtime < _LONGEST_BUILD
    return False


def _start_build(path: Path) -> Any:
    """In a session of its own, so that it finishes for the next program even if this one ends first."""
    from subprocess import DEVNULL, Popen

    claim_of(path).touch()
    command = [sys.executable, "-P", "-m", "betahat.core.kernels.compiling", os.path.abspath(path)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "NUMBA_OPT": "0"}
    quiet: dict[str, Any] = {"stdin": DEVNULL, "stdout": DEVNULL, "stderr": DEVNULL}
    return Popen(command, env=environment, cwd=_HERE, start_new_session=True, **quiet)


KERNELS = _Kernels()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=KERNELS.after_fork)
