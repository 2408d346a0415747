"""Refusing text that would become a wrong set of categories."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from betahat.errors import BetahatError, listing
from betahat.sources.files.cells.dates import written_date
from betahat.sources.files.cells.numbers import means_missing, numeral
from betahat.sources.files.read_options import option

_FEW_INTEGERS, _FEW_DATES, _FEW_QUANTITIES = 12, 4, 5  # so many are plausible as categories
_SAMPLE = 500
_QUANTITY = re.compile(r"(.*?[0-9]) ?([^0-9]+[23]?)")
_OTHER_DATE = re.compile(
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ ']+\d\d|(19|20)\d\d\W?[01]\d\W?[0-3]\d\D.*\d.*", re.I
)
_TIME = re.compile(r"[0-9]+:[0-5][0-9](:[0-9.]+)?( ?[ap]m)?", re.IGNORECASE)


def vet_levels(name: str, levels: Sequence[str]) -> None:
    """Raise if the text levels of a factor hold twins, or are evidently numbers or dates."""
    _refuse_twins(name, levels)
    texts = [level.strip() for level in levels[:: len(levels) // _SAMPLE + 1]]
    present = [text for text in texts if not means_missing(text)]
    numbers = [text for text in present if numeral(text)]
    words = [text for text in present if not numeral(text)]
    way_out = f"Convert the column, or read its file with bh.read; if it is a category, {as_category(name)}."
    if len(numbers) > len(words) and not _are_codes(numbers):
        if words:
            raise BetahatError(
                f"Column {name!r} holds numbers as text, and also {listing(map(repr, words), 3)}. "
                f"Correct that and convert the column; if it is a category, {as_category(name)}."
            )
        if len(numbers) > _FEW_INTEGERS or not all(text.isdigit() and len(text) <= 2 for text in numbers):
            raise BetahatError(f"Column {name!r} holds numbers as text ({listing(map(repr, numbers[:3]))}). {way_out}")
    dates = [text for text in words if written_date(text)]
    if 2 * len(dates) > len(present) and len(dates) > _FEW_DATES:
        raise BetahatError(f"Column {name!r} holds dates as text ({listing(map(repr, dates[:3]))}). {way_out}")
    dates = [text for text in words if _OTHER_DATE.fullmatch(text)]
    if 2 * len(dates) > len(present) and len(dates) > _FEW_DATES:
        raise BetahatError(
            f"Column {name!r} seems to hold dates ({listing(map(repr, dates[:3]))}). For a file, give their format, "
            f"such as {option('date_format', '%b-%y')}; if it is a category, {as_category(name)}."
        )
    if 2 * len(quantities := _quantities(words)) > len(present) and len(quantities) > _FEW_QUANTITIES:
        raise BetahatError(
            f"Column {name!r} holds amounts with units or times ({listing(map(repr, quantities[:3]))}). "
            f"Make them plain numbers in one unit; if it is a category, {as_category(name)}."
        )


def _quantities(words: Sequence[str]) -> list[str]:
    """Those that are times, or numbers followed by a unit that others share."""
    split = (parts for text in words if len(text) < 40 and (parts := _QUANTITY.fullmatch(text)))
    units = {parts[0]: parts[2] for parts in split if numeral(parts[1])}
    shared = {unit for unit, count in Counter(units.values()).items() if count > 2 and not unit.startswith("th")}
    return [text for text in words if units.get(text) in shared or _TIME.fullmatch(text)]


def as_category(name: str) -> str:
    """The advice to declare a column a category."""
    return f"write C({name})" if name.replace(".", "_").isidentifier() else f"write C(`{name}`)"


def _refuse_twins(name: str, levels: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for level in levels:
        twin = seen.setdefault("".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip("."), level)
        if twin != level:
            raise BetahatError(
                f"Column {name!r} has the levels {twin!r} and {level!r}, which differ only in case or spacing, "
                f"or by a full stop. Spell them alike; if they do differ, {as_category(name)}."
            )


def _are_codes(numbers: Sequence[str]) -> bool:
    return all(map(str.isdigit, numbers)) and any(len(text) > 1 and text[0] == "0" for text in numbers)
