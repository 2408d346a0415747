"""How SQL and spreadsheets each spell what a prediction needs. Every expression is safe as an operand."""

from __future__ import annotations

import re
from collections.abc import Sequence

from betahat.errors import BetahatError


def literal(value: float) -> str:
    """With an exponent, so that no database takes it for a decimal of fixed precision."""
    text = repr(float(value)).upper()
    text = text if "E" in text else f"{text}E0"
    return f"({text})" if value < 0 else text


class Sql:
    """What SQLite, DuckDB and PostgreSQL share."""

    unknown = "NULL"

    def number(self, value: float) -> str:
        return literal(value)

    def text(self, value: str) -> str:
        return "'" + value.replace("'", "''") + "'"

    def column(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def as_number(self, value: str) -> str:
        return f"CAST({value} AS DOUBLE PRECISION)"

    def as_text(self, value: str) -> str:
        return f"CAST({value} AS TEXT)"

    def is_missing(self, value: str) -> str:
        return f"({value} IS NULL)"

    def choose(self, condition: str, first: str, second: str) -> str:
        return f"(CASE WHEN {condition} THEN {first} ELSE {second} END)"

    def any(self, conditions: Sequence[str]) -> str:
        return f"({' OR '.join(conditions)})"

    def truth(self, condition: str) -> str:
        return self.choose(condition, "1", "0")

    def same(self, value: str, text: str) -> str:
        return f"({value} = {self.text(text)})"

    def floor(self, value: str) -> str:
        return f"FLOOR({value})"

    def positive(self, value: str) -> str:
        return f"(({value} + ABS({value}))/2)"

    def between(self, value: str, low: str, high: str) -> str:
        return f"(CASE WHEN {value} < {low} THEN {low} WHEN {value} > {high} THEN {high} ELSE {value} END)"

    def look_up(self, value: str, keys: Sequence[str], results: Sequence[str], otherwise: str | None) -> str:
        cases = " ".join(f"WHEN {key} THEN {result}" for key, result in zip(keys, results, strict=True))
        return f"(CASE {value} {cases}{'' if otherwise is None else f' ELSE {otherwise}'} END)"

    def clock(self, column: str, part: str) -> str:
        """From the ISO text that every database gives a date or a time."""
        start, length = {
            "year": (1, 4),
            "month": (6, 2),
            "day": (9, 2),
            "hour": (12, 2),
            "minute": (15, 2),
            "second": (18, 9),
        }[part]
        digits = f"SUBSTR({self.as_text(column)}, {start}, {length})"
        return self.as_number(digits if start < 10 else f"('0' || {digits})")

    def days(self, column: str) -> str:
        """Since 1970. Years are counted from March, so that a leap day ends one."""
        year, month, day, hour, minute, second = (
            self.clock(column, own) for own in ("year", "month", "day", "hour", "minute", "second")
        )
        early = self.truth(f"{month} < 3")
        year, month = f"({year} - {early})", f"({month} - 3 + 12*{early})"
        whole = f"365*{year} + FLOOR({year}/4) - FLOOR({year}/100) + FLOOR({year}/400) + FLOOR((153*{month} + 2)/5)"
        return f"({whole} + {day} - 719469 + (3600*{hour} + 60*{minute} + {second})/86400)"

    def whole(self, expression: str) -> str:
        return expression


class Spreadsheet(Sql):
    """What Excel, LibreOffice and Google Sheets share, as an English setting spells it."""

    unknown = "NA()"

    def __init__(self, names: Sequence[str]) -> None:
        self._places = {name.strip().casefold(): place for place, name in reversed(list(enumerate(names)))}
        self._places |= {name: place for place, name in enumerate(names)}

    def number(self, value: float) -> str:
        """A digit or two short of all, since Excel limits a formula's length."""
        return f"({value:.14G})" if value < 0 else f"{value:.14G}"

    def text(self, value: str) -> str:
        return '"' + value.replace('"', '""') + '"'

    def column(self, name: str) -> str:
        if (place := self._places.get(name, self._places.get(name.strip().casefold()))) is None:
            raise BetahatError(f"The sheet needs a column {name!r}. Give its columns, from A on, as columns=.")
        letters, place = "", place + 1
        while place:
            place, letter = divmod(place - 1, 26)
            letters = chr(ord("A") + letter) + letters
        return f"{letters}2"

    def as_number(self, value: str) -> str:
        return value

    def as_text(self, value: str) -> str:
        return f'({value}&"")'

    def is_missing(self, value: str) -> str:
        return f'({value}="")'

    def choose(self, condition: str, first: str, second: str) -> str:
        return f"IF({condition},{first},{second})"

    def any(self, conditions: Sequence[str]) -> str:
        return f"({'+'.join(conditions)}>0)"

    def same(self, value: str, text: str) -> str:
        return f"EXACT({value},{self.text(text)})"

    def floor(self, value: str) -> str:
        return f"INT({value})"

    def positive(self, value: str) -> str:
        return f"MAX({value},0)"

    def between(self, value: str, low: str, high: str) -> str:
        return f"MEDIAN({low},{value},{high})"

    def look_up(self, value: str, keys: Sequence[str], results: Sequence[str], otherwise: str | None) -> str:
        """Text goes by EXACT, since MATCH ignores case and takes * for a pattern."""
        listed = "{" + ",".join(key.strip("()") for key in keys) + "}"
        matches = f"EXACT({value},{listed})" if keys[0].startswith('"') else f"({value}={listed})"
        if not all(re.fullmatch(r"\(?-?[\d.E+-]+\)?", own) for own in (*results, otherwise or "0")):
            places = f"SUMPRODUCT({matches}*{{{','.join(map(str, range(1, len(keys) + 1)))}}})"
            return f"CHOOSE(1+{places},{otherwise or self.unknown},{','.join(results)})"
        base = float((otherwise or "0").strip("()"))
        changes = ",".join(self.number(float(own.strip("()")) - base).strip("()") for own in results)
        total = f"SUMPRODUCT({matches}*{{{changes}}})"
        return f"({total}/SUMPRODUCT({matches}*1))" if otherwise is None else f"({total}+{otherwise})"

    def clock(self, column: str, part: str) -> str:
        return f"{part.upper()}({column})"

    def days(self, column: str) -> str:
        return f"({column}-DATE(1970,1,1))"

    def whole(self, expression: str) -> str:
        return f"={expression}"
