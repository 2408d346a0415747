"""The options of `read`, checked once."""

from __future__ import annotations

import datetime
import numbers
from typing import Any, NamedTuple

from betahat.errors import BetahatError

_SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}
_MARK_NAMES = {".": ".", ",": ",", "point": ".", "dot": ".", "comma": ","}


class Options(NamedTuple):
    """None leaves a matter to be told from the file."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    skip: int | None = None
    date_format: str | None = None


def option(name: str, value: object) -> str:
    """An option as the command line and Python each spell it."""
    typed = f"'{value}'" if set(str(value)) & set(";|% ") else value
    return f"--{name.replace('_', '-')} {typed} (in Python, bh.read(..., {name}={value!r}))"


def checked(sep: Any, decimal: Any, encoding: Any, sheet: Any, skip: Any, date_format: Any) -> Options:
    if sep is not None:
        sep = _SEPARATOR_NAMES.get(str(sep).lower(), str(sep))
        if len(sep) != 1 or not sep.isascii() or sep.isalnum() or sep in '"\r\n\0':
            raise BetahatError(f"The separator {sep!r} should be one punctuation mark or tab: {option('sep', ';')}.")
    if decimal is not None and str(decimal) not in _MARK_NAMES:
        raise BetahatError(f"The decimal mark {decimal!r} should be a point or a comma: {option('decimal', ',')}.")
    if encoding is not None:
        try:
            "".encode(encoding)
        except (LookupError, TypeError, ValueError):
            raise BetahatError(f"{encoding!r} is not a text encoding. Try {option('encoding', 'cp1252')}.") from None
    if not isinstance(sheet, str | int | None):
        raise BetahatError(f"The sheet {sheet!r} should be a name, or a number counted from 1: {option('sheet', 2)}.")
    if skip is not None and (not isinstance(skip, numbers.Integral) or int(skip) < 0):
        raise BetahatError(f"Skip should be the number of lines above the header, not {skip!r}: {option('skip', 2)}.")
    if date_format is not None and not _is_date_format(date_format):
        raise BetahatError(f"{date_format!r} is not a date format. Write it like {option('date_format', '%d/%m/%Y')}.")
    return Options(sep, _MARK_NAMES.get(decimal), encoding, sheet, None if skip is None else int(skip), date_format)


def _is_date_format(date_format: Any) -> bool:
    moment = datetime.datetime(2001, 2, 3, tzinfo=datetime.UTC)
    try:
        return datetime.datetime.strptime(moment.strftime(date_format), date_format).year == moment.year
    except Exception:  # TypeError, ValueError, or the error of `re` for a repeated field
        return False
