"""The bytes of a text file, decompressed and in UTF-8."""

from __future__ import annotations

import codecs
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from importlib import import_module
from typing import Any, BinaryIO, NamedTuple

from betahat.errors import BetahatError
from betahat.sources.files.locating import File
from betahat.sources.files.options import option

UTF8 = "utf-8"
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\xfd7zXZ": "lzma", b"BZh91AY": "bz2"}
_CANDIDATES = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1250", "cp1251"]
_SAMPLE = 2**20
_LONG_LINE = 2**14
_WESTERN_LEAD = 0.15  # a few accented names fit several code pages equally, and most such files are Western


class Piece(NamedTuple):
    data: bytes
    position: int  # in the file on disk, after this piece


def compression_of(file: File) -> str | None:
    return next((module for signature, module in _COMPRESSIONS.items() if file.signature.startswith(signature)), None)


def _raw_pieces(file: File, size: int, start: int = 0, stop: int | None = None) -> Generator[Piece]:
    compression = compression_of(file)
    with file.reading(), file.path.open("rb") as raw:
        raw.seek(start)
        stream: Any = import_module(compression).open(raw) if compression else raw
        try:
            while data := stream.read(size if compression else _to_line_end(raw, size, stop or file.size)):
                yield Piece(data, raw.tell())
        except Exception as error:  # each decompressor has its own
            if not compression:
                raise
            raise BetahatError(f"{file.label} is cut off or damaged ({error}). Get a whole copy.") from None


def _to_line_end(raw: BinaryIO, size: int, stop: int) -> int:
    """About `size` bytes, up to a line end, so that a piece can usually be parsed without being copied."""
    start = raw.tell()
    raw.seek(start + size)
    size += len(raw.readline(_LONG_LINE))
    raw.seek(start)
    return min(size, stop - start)


def encoding_of(file: File, asked: str | None) -> str:
    if asked:
        return codecs.lookup(asked).name.removesuffix("-sig")
    with closing(_raw_pieces(file, _SAMPLE)) as pieces:
        sample = next(pieces, Piece(b"", 0)).data
    wide = sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or 4 * sample.count(b"\0") > len(sample)
    with suppress(UnicodeError):
        codecs.getincrementaldecoder(UTF8)().decode(sample)
        if not wide:
            return UTF8
    from charset_normalizer import from_bytes

    telling = sample[:4096] if wide else b"\n".join(line for line in sample.splitlines() if not line.isascii())
    matches = from_bytes(telling, cp_isolation=_CANDIDATES[:4] if wide else _CANDIDATES[4:], threshold=10)
    best = min(
        matches, key=lambda match: match.chaos - _WESTERN_LEAD * ("cp1252" in match.could_be_from_charset), default=None
    )
    if best is None:
        raise BetahatError(
            f"{file.label} is not text, a workbook, Parquet or Arrow. If it is text, name its encoding: "
            f"{option('encoding', 'cp1252')}."
        )
    return "cp1252" if "cp1252" in best.could_be_from_charset else codecs.lookup(best.encoding).name


def utf8_pieces(file: File, encoding: str, size: int, start: int = 0, stop: int | None = None) -> Iterator[Piece]:
    """UTF-8 itself passes unchecked, so that a bad byte matters only in a column that is used."""
    pieces = _raw_pieces(file, size, start, stop)
    if encoding == UTF8:
        yield from pieces
        return
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for data, position in pieces:
            yield Piece(decoder.decode(data).encode(), position)
        decoder.decode(b"", final=True)
    except UnicodeError:
        raise BetahatError(
            f"{file.label} is cut off, or is not in the encoding {encoding}. Name the right one, "
            f"such as {option('encoding', 'cp1250')}."
        ) from None
