"""Large blocks of regular records, split and parsed by Polars."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.columns import days
from betahat.core.block import Array
from betahat.sources.files.cells import Cells, trimmed
from betahat.sources.files.spelling import Spelling
from betahat.sources.polars_columns import polars, text_codes

if TYPE_CHECKING:
    import polars as pl

_QUOTE, _NEWLINE = b'"\n'
_NO_CODES = np.empty(0, np.int32)


def numbered_header(width: int, separator: str) -> bytes:
    """The first line of every block. It also keeps Polars from taking data for a sign of compression."""
    return separator.join(map(str, range(width))).encode() + b"\n"


def parse(
    data: bytes, separator: str, width: int, wanted: Mapping[int, Spelling | None]
) -> tuple[dict[int, Cells], int] | None:
    """The wanted columns and the number of rows; None if the block has ragged or empty rows, or odd quotes."""
    if not wanted:
        rows = None if _has_blank_row(data, separator) else _count_regular(data, separator, width)
        return None if rows is None else ({}, rows)
    frame = _read(data, separator, width, wanted, typed=True)
    if frame is None:
        frame = _read(data, separator, width, wanted, typed=False)
    if frame is None:
        return None
    series = dict(zip(map(int, frame.columns), frame.get_columns(), strict=True))
    # Polars refuses long rows only when it reads every column, and pads short ones with nulls.
    vouched = len(wanted) == width and not series[width - 1].null_count() and b'"' not in data
    if not vouched and _count_regular(data, separator, width) != frame.height:
        return None
    always_filled = any(column.dtype.is_numeric() and not column.null_count() for column in series.values())
    if not always_filled and _has_blank_row(data, separator):
        return None
    return {position: _cells(column, wanted[position]) for position, column in series.items()}, frame.height


def _read(
    data: bytes, separator: str, width: int, wanted: Mapping[int, Spelling | None], typed: bool
) -> pl.DataFrame | None:
    pl = polars()
    plain = {position: spelling for position, spelling in wanted.items() if typed and spelling and spelling.plain}
    # Under decimal_comma Polars still takes 1.234 for a decimal.
    comma = all(spelling.mark != "." for spelling in plain.values()) and bool(plain) and b"." not in data
    plain = {position: spelling for position, spelling in plain.items() if comma or spelling.mark != ","}
    try:
        return pl.read_csv(
            data,
            separator=separator,
            schema={str(place): _number_type(plain[place]) if place in plain else pl.String for place in range(width)},
            columns=None if len(wanted) == width else sorted(wanted),
            null_values={str(place): found.missing for place, found in plain.items() if found.missing} or None,
            decimal_comma=comma and any(spelling.mark for spelling in plain.values()),
        )
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None


def _number_type(spelling: Spelling) -> Any:
    """While the decimal mark is unknown, only integers are safe to parse."""
    return polars().Float64 if spelling.mark else polars().Int64


def _cells(series: pl.Series, spelling: Spelling | None) -> Cells:
    """Polars parses the plain values, and leaves the rest as text."""
    pl = polars()
    if series.dtype.is_numeric():
        return Cells(_NO_CODES, [], series.cast(pl.Float64).to_numpy())
    parsed = None
    if spelling and spelling.kind == "number" and spelling.unit != "%":
        text = series.str.strip_chars(" ")
        if spelling.mark == ",":
            text = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
        parsed = text.cast(_number_type(spelling), strict=False).cast(pl.Float64)
    elif spelling and spelling.iso_format:
        moments = series.str.to_datetime(spelling.iso_format, time_unit="us", strict=False)
        parsed = moments.set(~series.str.contains(r"^\d{4}-").fill_null(False), None)
    if parsed is not None:
        series = series.set(parsed.is_not_null(), None)
    codes, texts = text_codes(series)
    values = None if parsed is None else days(parsed.to_numpy()) if parsed.dtype.is_temporal() else parsed.to_numpy()
    return Cells(codes, list(map(trimmed, texts)), values)


def _has_blank_row(data: bytes, separator: str) -> bool:
    return re.search(rb'\n[ \t\r"' + re.escape(separator.encode()) + rb"]*\n", data) is not None


def _count_regular(data: bytes, separator: str, width: int) -> int | None:
    """The number of records below the first line, if each has `width` fields and quotes only round whole fields."""
    octets = np.frombuffer(data, np.uint8)
    separators_before = _Ranks(octets, ord(separator))
    ends = _places(octets, _NEWLINE)
    if b'"' not in data:
        separators = separators_before(ends)
    else:
        quotes = _places(octets, _QUOTE)
        opening, closing = quotes[::2], quotes[1::2]
        bounds = np.zeros(256, bool)
        bounds[list(b'"\r\n' + separator.encode())] = True
        if len(quotes) % 2 or not (bounds[octets[opening - 1]].all() and bounds[octets[closing + 1]].all()):
            return None
        earlier_quotes = np.searchsorted(quotes, ends)
        outside = earlier_quotes % 2 == 0
        quoted = np.append(0, np.cumsum(separators_before(closing) - separators_before(opening)))
        ends = ends[outside]
        separators = separators_before(ends) - quoted[earlier_quotes[outside] // 2]
    return len(ends) - 1 if (np.diff(separators) == width - 1).all() else None


_STRIDE = 2**18  # bytes compared at once, so that the mask stays in the cache


def _places(octets: Array, byte: int) -> Array:
    starts = range(0, len(octets), _STRIDE)
    return np.concatenate([np.flatnonzero(octets[start : start + _STRIDE] == byte) + start for start in starts])


class _Ranks:
    """How often a byte occurs before given places, counted in a bitmap of 64 bytes to the word."""

    def __init__(self, octets: Array, byte: int) -> None:
        bits = np.zeros(len(octets) // 64 * 8 + 8, np.uint8)
        for start in range(0, len(octets), _STRIDE):
            packed = np.packbits(octets[start : start + _STRIDE] == byte, bitorder="little")
            bits[start // 8 : start // 8 + len(packed)] = packed
        self._words = bits.view("<u8")
        self._through_word = np.cumsum(np.bitwise_count(self._words), dtype=np.int64)

    def __call__(self, places: Array) -> Array:
        words = places >> 6
        return self._through_word[words] - np.bitwise_count(self._words[words] >> (places & 63).astype(np.uint64))
