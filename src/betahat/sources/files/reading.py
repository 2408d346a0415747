"""`read`: from a path to the source that suits its format."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import IO, Any

from betahat.errors import BetahatError
from betahat.sources.files.columnar import ColumnarFiles
from betahat.sources.files.delimited import DelimitedFile
from betahat.sources.files.interpreter import Interpreter
from betahat.sources.files.locating import locate
from betahat.sources.files.options import checked
from betahat.sources.files.streamed import Streamed
from betahat.sources.files.text import TextSource
from betahat.sources.files.workbook import read_sheet

Path = str | os.PathLike[str]


def read(
    path: Path | Sequence[Path] | IO[Any],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    skip: int | None = None,
    date_format: str | None = None,
) -> Streamed:
    """Open CSV, Excel, Parquet or Arrow data. Every function takes the result as its data.

    Rows are read when they are needed, and only in the columns used. The options settle what a text file or a
    workbook leaves in doubt; where one is needed, the error names it.

    Args:
        path: A file, a glob, a folder, a list of those, an open file, or "-" for standard input.
        sep: The character between fields.
        decimal: The decimal mark, "." or ",".
        encoding: The text encoding, such as "cp1250".
        sheet: The name of a sheet, or its number counted from 1.
        skip: The number of lines above the header.
        date_format: A `strptime` format, such as "%d/%m/%Y".
    """
    options = checked(sep, decimal, encoding, sheet, skip, date_format)
    files = locate(path)
    first = files[0]
    if other := next((file for file in files if file.format != first.format), None):
        raise BetahatError(
            f"{first.label} is {first.format}, but {other.label} is {other.format}. Name files of one format."
        )
    if first.format not in ("text", "workbook"):
        named_alone = isinstance(path, str | os.PathLike) and os.path.isfile(path)
        return ColumnarFiles(files, partitioned=not (named_alone or first.spooled))
    tables = [
        read_sheet(file, options)
        if file.format == "workbook"
        else DelimitedFile(file, options, keep_head=file is first)
        for file in files
    ]
    return TextSource(files, tables, Interpreter(tables, options))
