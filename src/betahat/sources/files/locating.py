"""From what the user named to files on disk: paths, globs, folders and spooled streams."""

from __future__ import annotations

import glob
import os
import re
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from betahat.errors import BetahatError, DataChangedError, suggestion

Format = Literal["text", "workbook", "parquet", "arrow", "arrow stream"]
_SIGNATURES: dict[bytes, Format] = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
}
_SUFFIXES: dict[str, Format] = {".parquet": "parquet", ".pq": "parquet", ".arrow": "arrow", ".feather": "arrow"}
_DATA_NAME = re.compile(r"\.(parquet|pq|parq|arrow|feather|ipc|csv|tsv)(\.gz)?$", re.IGNORECASE)


class File:
    """A file as it was when first named."""

    spooled = False

    def __init__(self, path: Path, label: str) -> None:
        self.path, self.label = path.absolute(), label
        with self.reading(), self.path.open("rb") as stream:
            self.signature = stream.read(10)
            self._stamp = self._current_stamp()
        self.size = self._stamp[0]
        if not self.size:
            raise BetahatError(f"{label} is empty.")
        by_content = (found for signature, found in _SIGNATURES.items() if self.signature.startswith(signature))
        self.format: Format = next(by_content, _SUFFIXES.get(path.suffix.lower(), "text"))

    def _current_stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def ensure_unchanged(self) -> None:
        with suppress(OSError):
            if self._current_stamp() == self._stamp:
                return
        raise DataChangedError(f"{self.label} has changed since it was first read. Read it and fit the model again.")

    def reading(self) -> Any:
        return _reading(self.label)


class Spool(File):
    """A copy on disk of a stream that can be read only once. It is deleted with this object."""

    spooled = True

    def __init__(self, stream: Any, label: str) -> None:
        import tempfile

        with _reading(label), tempfile.NamedTemporaryFile(prefix="betahat-", delete=False) as copy:
            weakref.finalize(self, _delete, copy.name, os.getpid())
            while piece := stream.read(2**20):
                copy.write(piece.encode(errors="replace") if isinstance(piece, str) else piece)
        super().__init__(Path(copy.name), label)


def _delete(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave it to the parent
        with suppress(OSError):
            os.unlink(path)


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except BetahatError:
        raise
    except (OSError, ValueError) as error:
        raise BetahatError(f"Cannot read {label}: {getattr(error, 'strerror', None) or error}.") from None


def locate(data: Any) -> list[File]:
    """The files that a path, glob, folder, stream or list of those stands for, in order."""
    files = [file for item in (data if isinstance(data, list | tuple) else [data]) for file in _files_of(item)]
    if not files:
        raise BetahatError("The list of files is empty.")
    return files


def _files_of(item: Any) -> list[File]:
    if hasattr(item, "read"):
        return [Spool(item, "the input")]
    if not isinstance(item, str | os.PathLike):
        raise BetahatError(f"Expected a path or an open file, but got {type(item).__name__}.")
    typed = os.fsdecode(item)
    if item == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise BetahatError("Nothing is piped to standard input. Pipe the data in, or name a file in place of '-'.")
        return [Spool(getattr(sys.stdin, "buffer", sys.stdin), "standard input")]
    if "://" in typed:
        raise BetahatError(f"{typed} is an address, and only local files are read. Download it first.")
    expanded = os.path.expanduser(typed)
    with _reading(typed):
        paths = [expanded] if os.path.exists(expanded) else sorted(glob.glob(expanded, recursive=True), key=_natural)
        if not paths:
            raise BetahatError(f"No file matches {typed!r}.{_near_names(Path(expanded))}")
        # A recursive glob lists a folder and its files too.
        found = dict.fromkeys(inner for path in paths for inner in _within(Path(path), named=path == expanded))
        if not found:
            raise BetahatError(f"{typed} holds no Parquet, Arrow or CSV files.")
        return [_file_at(path) for path in found]


def _within(path: Path, named: bool) -> list[Path]:
    """A file itself, or the data files in a folder, less the markers and checksums that writers leave there."""
    if not path.is_dir():
        return [path] if named or path.name != "_SUCCESS" else []
    inner = (found for found in path.rglob("*") if _DATA_NAME.search(found.name) and found.is_file())
    shown = (
        found
        for found in inner
        if not any(part[0] in "._" and "=" not in part for part in found.relative_to(path).parts)
    )
    return sorted(shown, key=_natural)


def _file_at(path: Path) -> File:
    if path.is_file() and not str(path).startswith(("/dev/std", "/dev/fd/")):
        return File(path, str(path))
    with path.open("rb") as stream:
        return Spool(stream, str(path))


def _natural(path: str | Path) -> list[int | str]:
    """Sorts part-2 before part-10, since row order matters to time series."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _near_names(path: Path) -> str:
    with suppress(OSError, ValueError):
        advice = suggestion(path.name, os.listdir(path.parent))
        return f" {advice}" if advice.endswith("?") else ""
    return ""
