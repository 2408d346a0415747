"""Writing files: never over an input, and never in part."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from betahat.errors import BetahatError

PathLike = str | os.PathLike[str]


def check_target(path: PathLike, inputs: Iterable[PathLike]) -> Path:
    """The file that writing to `path` would replace."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if os.path.exists(target) and any(os.path.exists(read) and os.path.samefile(read, target) for read in inputs):
        raise BetahatError(f"{os.fspath(path)} is an input, and writing there would destroy it. Choose another name.")
    if os.path.isdir(target) or not os.path.isdir(target.parent):
        reason = "it is a folder" if os.path.isdir(target) else "its folder does not exist"
        raise BetahatError(f"Cannot write {os.fspath(path)}: {reason}.")
    return target


@contextmanager
def replacing(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Give a scratch file, which takes the place of `path` only if the block finishes."""
    target = check_target(path, inputs)
    is_device = os.path.exists(path) and not os.path.isfile(path)
    scratch = target.with_name(f".{os.urandom(6).hex()}{target.suffix}")
    try:
        yield Path(path) if is_device else scratch
        if not is_device:
            with open(scratch, "rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            os.replace(scratch, target)
    except OSError as error:
        raise BetahatError(f"Cannot write {os.fspath(path)}: {error.strerror or error}.") from None
    finally:
        if os.path.exists(scratch):
            scratch.unlink()


def write_text(path: PathLike, text: str, inputs: Iterable[PathLike] = ()) -> None:
    with replacing(path, inputs) as scratch:
        scratch.write_text(text, encoding="utf-8")
