"""A sheet of an Excel or OpenDocument workbook as a table of cells."""

from __future__ import annotations

import re
from typing import Any

from betahat.columns import level_text
from betahat.errors import BetahatError, listing, suggestion
from betahat.sources.files.cells import Grid, Row, trimmed
from betahat.sources.files.layout import SAMPLED_ROWS, find_layout
from betahat.sources.files.locating import File
from betahat.sources.files.numbers import Stored, numeral
from betahat.sources.files.options import Options, option
from betahat.sources.polars_columns import polars

# How fastexcel writes a numeric cell as text. It rounds to nine decimals, so the value is read apart.
_NUMERIC_CELL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]{0,8}[1-9])?")


def read_sheet(file: File, options: Options) -> Grid:
    polars()
    import fastexcel

    try:
        with file.reading():
            book = fastexcel.read_excel(file.path.read_bytes())
        name = _only_table(book, file) if options.sheet is None else _sheet_name(book.sheet_names, options.sheet, file)
        rows = _rows(book, name)[options.skip :]
    except (fastexcel.FastExcelError, polars().exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise BetahatError(f"{file.label} is not a readable workbook; it may be cut off or locked ({cause}).") from None
    label = f"{file.label} (sheet {name!r})"
    layout = find_layout(label, rows, header_is_first=options.skip is not None)
    return Grid(label, layout.columns, layout.body(rows[layout.header_index + 1 :], ends=True))


def _sheet_name(names: list[str], asked: str | int, file: File) -> str:
    known = {str(number): name for number, name in enumerate(names, 1)}
    if isinstance(asked, str):
        known |= {name.strip().casefold(): name for name in names}
    if (name := known.get(str(asked).strip().casefold())) is None:
        raise BetahatError(f"{file.label} has no sheet {asked!r}. {suggestion(str(asked), names)}")
    return name


def _only_table(book: Any, file: File) -> str:
    """The one visible sheet that holds rows of numbers, passing over covers and notes."""
    if not book.sheet_names:
        raise BetahatError(f"{file.label} has no sheets.")
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    shown = [name for name in book.sheet_names if book.load_sheet(name, n_rows=0).visible == "visible"]
    heads = {name: _rows(book, name, SAMPLED_ROWS) for name in shown}
    tables = [name for name in shown if sum(any(numeral(trimmed(cell)) for cell in row) for row in heads[name]) > 1]
    tables = tables or [name for name in shown if heads[name]] or book.sheet_names[:1]
    if len(tables) > 1:
        raise BetahatError(
            f"{file.label} has tables on the sheets {listing(map(repr, tables))}. "
            f"Choose one: {option('sheet', tables[0])}."
        )
    return tables[0]


def _rows(book: Any, name: str, most: int | None = None) -> list[Row]:
    texts, numbers = (
        book.load_sheet(name, header_row=None, skip_rows=0, n_rows=most, dtypes=dtype).to_polars().iter_columns()
        for dtype in ("string", "float")
    )
    columns = [list(map(_cell, text.to_list(), number.to_list())) for text, number in zip(texts, numbers, strict=True)]
    return list(map(list, zip(*columns, strict=True)))


def _cell(text: str | None, number: float | None) -> str:
    if text is None or number is None or not _NUMERIC_CELL.fullmatch(text):
        return text or ""
    return Stored(text if number.is_integer() and abs(number) < 1e30 else level_text(number))
