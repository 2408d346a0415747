"""Checking the shape of a block of records by counting bytes, far faster than splitting it."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from betahat.core.block import Array

_STRIDE = 2**18  # bytes compared at once, so that the mask stays in the cache


def _masks(data: bytes, byte: bytes) -> Iterator[tuple[int, Array]]:
    octets = np.frombuffer(data, np.uint8)
    return ((start, octets[start : start + _STRIDE] == ord(byte)) for start in range(0, len(data), _STRIDE))


def count_of(data: bytes, byte: bytes) -> int:
    return sum(int(np.count_nonzero(mask)) for _, mask in _masks(data, byte))


def _places(data: bytes, byte: bytes) -> Array:
    return np.concatenate([np.flatnonzero(mask) + start for start, mask in _masks(data, byte)])


class _Ranks:
    """How often a byte occurs before given places, counted in a bitmap of 64 bytes to the word."""

    def __init__(self, data: bytes, byte: bytes) -> None:
        bits = np.zeros(len(data) // 64 * 8 + 8, np.uint8)
        for start, mask in _masks(data, byte):
            packed = np.packbits(mask, bitorder="little")
            bits[start // 8 : start // 8 + len(packed)] = packed
        self._words = bits.view("<u8")
        self._through_word = np.cumsum(np.bitwise_count(self._words), dtype=np.int64)

    def __call__(self, places: Array) -> Array:
        words = places >> 6
        return self._through_word[words] - np.bitwise_count(self._words[words] >> (places & 63).astype(np.uint64))


def has_blank_row(data: bytes, separator: bytes) -> bool:
    blank = rb'[ \t\r"' + re.escape(separator) + rb"]*\n"
    return bool(re.match(blank, data) or re.search(rb"\n" + blank, data))


def count_regular(data: bytes, separator: bytes, width: int) -> int | None:
    """The number of records, if each has `width` fields and quotes only round whole fields. `data` ends a line."""
    separators_before = _Ranks(data, separator)
    ends = _places(data, b"\n")
    if b'"' not in data:
        separators = separators_before(ends)
    else:
        octets, quotes = np.frombuffer(data, np.uint8), _places(data, b'"')
        opening, closing = quotes[::2], quotes[1::2]
        bounds = np.zeros(256, bool)
        bounds[list(b'"\r\n' + separator)] = True
        if len(quotes) % 2 or not (bounds[octets[opening - 1]].all() and bounds[octets[closing + 1]].all()):
            return None
        earlier_quotes = np.searchsorted(quotes, ends)
        outside = earlier_quotes % 2 == 0
        quoted = np.append(0, np.cumsum(separators_before(closing) - separators_before(opening)))
        ends = ends[outside]
        separators = separators_before(ends) - quoted[earlier_quotes[outside] // 2]
    return len(ends) if (np.diff(separators, prepend=0) == width - 1).all() else None
