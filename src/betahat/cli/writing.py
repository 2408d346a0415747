"""What commands write: pages, JSON, and tables streamed to CSV or Parquet."""

from __future__ import annotations

import json
import math
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from betahat.present.document import Part

_FORMULA_START = r"^([=+\-@\t\r])"


def show(parts: Iterable[Part]) -> None:
    """In colour on a terminal, unless NO_COLOR is set; plain and unpadded in a pipe."""
    from betahat.present.document import Page

    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        from rich.console import Console

        Page(parts).show(Console(highlight=False))
    else:
        print(Page(parts))


def print_json(document: Any) -> None:
    print(json.dumps(_plain(document), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_tables(parts: Iterable[Mapping[str, Any]], path: str | None, inputs: Sequence[Any] = ()) -> None:
    """Write chunks of columns as one Parquet or CSV file, by its ending, or as CSV on standard output."""
    from betahat.output import replacing
    from betahat.sources.tables import make_table

    frames = (make_table(columns, as_pandas=False).fill_nan(None) for columns in parts)
    if path is None or path == "-":
        sys.stdout.flush()
        _write_csv(frames, sys.stdout.buffer)
        return
    with replacing(path, inputs) as scratch:
        if Path(path).suffix.lower() in (".parquet", ".pq"):
            _write_parquet(frames, scratch)
        else:
            with open(scratch, "wb") as file:
                _write_csv(frames, file)


def _write_csv(frames: Iterable[Any], file: IO[bytes]) -> None:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    import polars as pl

    for number, frame in enumerate(frames):
        safe = frame.with_columns(
            [column.str.replace(_FORMULA_START, "'$1") for column in frame if column.dtype == pl.String]
        )
        safe = safe.rename(lambda name: re.sub(_FORMULA_START, r"'\1", name))
        file.write(safe.write_csv(include_header=number == 0).encode())  # so that a closed pipe raises Python's error


def _write_parquet(frames: Iterable[Any], path: Path) -> None:
    """Polars cannot append to a Parquet file, so the chunks wait on disk beside it."""
    from tempfile import TemporaryDirectory

    import polars as pl

    with TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        pieces = []
        for number, frame in enumerate(frames):
            pieces.append(Path(folder, f"{number}.parquet"))
            frame.write_parquet(pieces[-1], compression="uncompressed", statistics=False)
        pl.scan_parquet(pieces, glob=False).sink_parquet(path)
