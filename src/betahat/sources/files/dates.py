"""Dates as people write them, as days since 1970."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_DAY = datetime.timedelta(days=1)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, None)}
_WORD = r"[a-z]{3,9}"
_DATE_AND_TIME = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<date>.+?)"
    r"(?:(?:t|,? |,? at )(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<east>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?)?",
    re.ASCII,
)
_FORMS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(?P<year>\d{4})(?P<gap>[-/.]) ?(?P<month>\d\d?)(?P=gap) ?(?P<day>\d\d?)\.?",
        r"(?P<year>\d{4})年(?P<month>\d\d?)月(?P<day>\d\d?)日",
        r"(?P<first>\d\d?)(?P<gap>[-/.]) ?(?P<second>\d\d?)(?P=gap) ?(?P<year>\d{4}|\d\d)",
        rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>{_WORD})[.,]?[-/ ]?(?P<year>\d{{4}}|\d\d)",
        rf"(?P<month>{_WORD})\.?[-/ ](?P<day>\d\d?)(?:st|nd|rd|th)?(?:, ?|[-/ ])(?P<year>\d{{4}}|\d\d)",
        rf"(?P<year>\d{{4}})[-/ ](?P<month>{_WORD})[-/ ](?P<day>\d\d?)",
        rf"(?P<month>{_WORD})\.?[-/ ](?P<year>\d{{4}})",
        r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
        r"(?P<month>\d\d?)/(?P<year>(?:19|20)\d\d)",
    )
]
_LONGEST = 60

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day first", "month first", "year first"
ORDERS = (DAY_FIRST, MONTH_FIRST, YEAR_FIRST)


class WrittenDate(NamedTuple):
    """The days that a written date means under each of `ORDERS`; None where it is no date in that order."""

    days: tuple[float | None, ...]
    shows_day: bool = True  # 2024-03 does not, and may as well be a season or a code


def written_date(text: str) -> WrittenDate | None:
    """The date that a trimmed cell spells, if any. A time zone is turned to UTC."""
    parts = _DATE_AND_TIME.fullmatch(" ".join(text.lower().split())) if len(text) <= _LONGEST else None
    found = parts and next(filter(None, (form.fullmatch(parts["date"]) for form in _FORMS)), None)
    if not parts or not found or (time := _time_of_day(parts)) is None:
        return None
    fields = found.groupdict()
    year = fields["year"]
    if "first" in fields:
        first, second = fields["first"], fields["second"]
        # Only 24-03-01 is at all often meant with its year first; 24/03/01 and 24.03.01 hardly ever are.
        year_first = len(first) == len(year) == 2 and fields["gap"] == "-"
        days = (
            _days(year, second, first, time),
            _days(year, first, second, time),
            _days(first, second, year, time) if year_first else None,
        )
    else:
        days = (_days(year, fields["month"], fields.get("day", "1"), time),) * 3
    return None if days == (None,) * 3 else WrittenDate(days, "first" in fields or "day" in fields)


def _time_of_day(parts: re.Match[str]) -> datetime.timedelta | None:
    hour = int(parts["hour"] or 0)
    if hour > (12 if parts["half"] else 24):
        return None
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    zone = (60 * int(parts["zone_hours"] or 0) + int(parts["zone_minutes"] or 0)) * (-1 if parts["east"] == "-" else 1)
    seconds = float((parts["second"] or "0").replace(",", "."))
    return datetime.timedelta(hours=hour, minutes=int(parts["minute"] or 0) - zone, seconds=seconds)


def _days(year: str, month: str, day: str, time: datetime.timedelta) -> float | None:
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # as strptime has it
    number = int(month) if month.isdigit() else _MONTHS.get(month, 0)
    with suppress(ValueError):
        return (datetime.datetime(century + int(year), number, int(day), tzinfo=datetime.UTC) - _EPOCH + time) / _DAY
    return None


def formatted_date(text: str, date_format: str) -> float | None:
    """The days of a date in a `strptime` format."""
    with suppress(ValueError):
        moment = datetime.datetime.strptime(text, date_format)
        return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH) / _DAY
    return None


def best_orders(dates: Iterable[WrittenDate], among: Iterable[str] = ORDERS) -> tuple[str, ...]:
    """The orders that make sense of the most dates."""
    dates = list(dates)
    fits = {order: sum(date.days[ORDERS.index(order)] is not None for date in dates) for order in among}
    return tuple(order for order, count in fits.items() if count == max(fits.values()))
