"""`read`: from a path to the source that suits its format."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

from betahat.columns import Level
from betahat.errors import BetahatError, listing
from betahat.sources.base import Origin, Source
from betahat.sources.converted import Marked
from betahat.sources.files.delimited import DelimitedFile
from betahat.sources.files.locating import File, locate
from betahat.sources.files.options import Options, checked
from betahat.sources.files.text import TextSource
from betahat.sources.opening import is_path, is_table, open_table

Path = str | os.PathLike[str]
SomeMarks = Level | Iterable[Level] | Mapping[str, Level | Iterable[Level]] | None
_COLUMNAR = ("parquet", "arrow", "arrow stream")


def read(
    path: Path | Sequence[Path] | IO[Any],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    skip: int | None = None,
    date_format: str | None = None,
    header: bool = True,
    missing: SomeMarks = None,
    not_missing: SomeMarks = None,
) -> Source:
    """Open CSV, Excel, Parquet, Arrow, Stata, SPSS or SAS data. Every function takes the result as its data.

    Rows are read when they are needed, and only in the columns used. The options settle what a text file or a
    workbook leaves in doubt; where one is needed, the error names it.

    Args:
        path: A file, a glob, a folder, a list of those, an open file, or "-" for standard input. For the sake of
            `missing`, it may also be a frame.
        sep: The character between fields.
        decimal: The decimal mark, "." or ",".
        encoding: The text encoding, such as "cp1250".
        sheet: The name of a sheet, or its number counted from 1.
        skip: The number of lines above the table.
        date_format: A `strptime` format, such as "%d/%m/%Y".
        header: False if the table has no row of names. Its columns are then `column_1`, `column_2` and so on.
        missing: More values that mean missing, such as `[-200]`; or those of each column, as in `{"age": [99]}`.
        not_missing: Marks such as "NA" that are levels, likewise.
    """
    given = Options(sep, decimal, encoding, sheet, skip, date_format, header, missing, not_missing)  # type: ignore[arg-type]
    options = checked(given)
    if is_table(path) and not is_path(path):
        source = open_table(path)
    else:
        source = _open_files(path, options)
        source.origin = _origin(path, options)
    return Marked(source, options.missing) if options.missing else source


def _open_files(path: Any, options: Options) -> Source:
    files, passed_over = locate(path)
    first = files[0]
    if other := next((file for file in files if file.format != first.format), None):
        raise BetahatError(
            f"{first.label} is {first.format}, but {other.label} is {other.format}. Name files of one format, "
            f"as the glob '*{first.path.suffix}' does."
        )
    source = _text(files, options) if first.format in ("text", "workbook") else _typed(files, options)
    if passed_over:
        names = listing((path.name for path in passed_over), 4)
        source.remarks = [*source.remarks, f"These files were not taken for data, and were not read: {names}."]
    return source


def _text(files: list[File], options: Options) -> Source:
    if files[0].format == "text":
        return TextSource(files, [DelimitedFile(file, options, keep_head=file is files[0]) for file in files], options)
    from betahat.sources.files.workbook import read_sheet

    return TextSource(files, [read_sheet(file, options) for file in files], options)


def _typed(files: list[File], options: Options) -> Source:
    from betahat.sources.batches import Batches, Part
    from betahat.sources.files.typed import partition_columns

    parts: list[Part]
    if files[0].format in _COLUMNAR:
        from betahat.sources.files.columnar import ArrowFile, ParquetFile

        parts = [(ParquetFile if file.format == "parquet" else ArrowFile)(file) for file in files]
    else:
        from betahat.sources.files.statistical import StatisticalFile

        parts = [StatisticalFile(file, options) for file in files]
    for part, constants in zip(parts, partition_columns([file.keys for file in files]), strict=True):
        part.constants = constants
    return Batches(parts, files)


def _origin(path: Any, options: Options) -> Origin | None:
    """None for a stream, which cannot be opened again."""
    items = path if isinstance(path, list | tuple) else [path]
    if any(
        hasattr(item, "read") or os.fsdecode(item) == "-" or os.fsdecode(item).startswith("/dev/") for item in items
    ):
        return None
    given = {name: value for name, value in options._asdict().items() if value != Options._field_defaults[name]}
    return Origin(tuple(os.path.abspath(os.path.expanduser(item)) for item in items), given)
