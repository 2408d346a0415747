"""From a path to the source that suits its format."""

from typing import Any

from betahat.errors import BetahatError, listing
from betahat.sources.base import Source
from betahat.sources.files.locating import File, locate
from betahat.sources.files.read_options import ReadOptions
from betahat.sources.files.text.delimited import DelimitedFile
from betahat.sources.files.text.source import TextSource

_COLUMNAR = ("parquet", "arrow", "arrow stream")


def open_files(path: Any, options: ReadOptions) -> Source:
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


def _text(files: list[File], options: ReadOptions) -> Source:
    if files[0].format == "text":
        return TextSource(files, [DelimitedFile(file, options, keep_head=file is files[0]) for file in files], options)
    from betahat.sources.files.text.workbook import read_sheet

    return TextSource(files, [read_sheet(file, options) for file in files], options)


def _typed(files: list[File], options: ReadOptions) -> Source:
    from betahat.sources.batches import Batches, BatchReader
    from betahat.sources.files.text.interpreter import partition_columns

    parts: list[BatchReader]
    if files[0].format in _COLUMNAR:
        from betahat.sources.files.stored.columnar import ArrowFile, ParquetFile

        parts = [(ParquetFile if file.format == "parquet" else ArrowFile)(file) for file in files]
    else:
        from betahat.sources.files.stored.statistical import StatisticalFile

        parts = [StatisticalFile(file, options) for file in files]
    for part, constants in zip(parts, partition_columns([file.keys for file in files]), strict=True):
        part.constants = constants
    return Batches(parts, files)
