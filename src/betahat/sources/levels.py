"""Refusing text that would become a wrong set of categories."""

import unicodedata
from collections.abc import Sequence

from betahat.errors import BetahatError, listing
from betahat.sources.files.dates import written_date
from betahat.sources.files.numbers import means_missing, numeral

_FEW_INTEGERS, _FEW_DATES = 12, 4  # so many are plausible as categories
_SAMPLE = 500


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


def as_category(name: str) -> str:
    """The advice to declare a column a category."""
    return f"write C({name})" if name.replace(".", "_").isidentifier() else f"write C(`{name}`)"


def _refuse_twins(name: str, levels: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for level in levels:
        twin = seen.setdefault("".join(unicodedata.normalize("NFC", level).casefold().split()), level)
        if twin != level:
            raise BetahatError(
                f"Column {name!r} has the levels {twin!r} and {level!r}, which differ only in case or spacing. "
                f"Spell them alike; if they do differ, {as_category(name)}."
            )


def _are_codes(numbers: Sequence[str]) -> bool:
    return all(map(str.isdigit, numbers)) and any(len(text) > 1 and text[0] == "0" for text in numbers)
