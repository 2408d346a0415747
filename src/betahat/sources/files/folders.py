"""The data files in a folder, and the columns that folders named like year=2024 add to them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from betahat.errors import BetahatError

# What is kept beside data. Any other file is read, or else refused by name.
_NOT_DATA = re.compile(
    r"(\.(md|rst|json|ya?ml|toml|ini|cfg|log|html?|pdf|docx?|pptx?|png|jpe?g|svg|py|r|do|sql|sh|ipynb|crc|md5|sha\d+"
    r"|sas7bcat|lock|bak|tmp)$)|^(readme|licen[cs]e|changelog|notes?|thumbs\.db)\b|^~\$",
    re.IGNORECASE,
)
_MARKER = re.compile(r"\.|_(SUCCESS|metadata|common_metadata|committed|started|temporary)|__MACOSX")
_TABLE_LOGS = {
    "_delta_log": ("Delta Lake", "pl.scan_delta"),
    "metadata/version-hint.text": ("Iceberg", "pl.scan_iceberg"),
    "metadata/*.metadata.json": ("Iceberg", "pl.scan_iceberg"),
    ".hoodie": ("Hudi", "a Hudi reader"),
}
_SET_ASIDE = re.compile(r"_[^=]*")  # as Spark and Arrow have it
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
_TWO_DIGITS = re.compile(r"[0-9]{0,2}")


def natural(path: str | Path) -> list[int | str]:
    """Sorts part-2 before part-10, since row order matters to time series."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def is_marker(name: str) -> bool:
    """Whether writers and file systems leave this beside the data."""
    return _MARKER.match(name) is not None


def data_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """`sorted_out` for all that lies below a folder."""
    data, others = sorted_out([path.relative_to(folder) for path in _walk(folder, frozenset())])
    return [folder / path for path in data], [folder / path for path in others]


def sorted_out(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Of relative paths: the files to read, and those passed over that a person might expect to be read."""
    shown = [path for path in sorted(paths, key=natural) if not any(map(is_marker, path.parts))]
    others = [path for path in shown if _NOT_DATA.search(path.name) or any(map(_SET_ASIDE.fullmatch, path.parts))]
    return [path for path in shown if path not in others], others


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Linked folders too, unless they lead in a circle."""
    for path in folder.iterdir() if folder.resolve() not in above else ():
        if not is_marker(path.name):
            yield from _walk(path, above | {folder.resolve()}) if path.is_dir() else [path]


def refuse_table_formats(paths: Sequence[Path]) -> None:
    """Their folders still hold the files of deleted rows, and only their log says which."""
    for folder in dict.fromkeys(above for path in paths for above in path.absolute().parents[:-1]):
        for log, (name, reader) in _TABLE_LOGS.items():
            if os.path.isdir(folder / log.partition("/")[0]) and any(folder.glob(log)):
                raise BetahatError(
                    f"{folder} is a {name} table, whose files include deleted rows. "
                    f"In Python, open it with {reader}({str(folder)!r}) and pass that as the data."
                )


def partition_keys(path: Path, root: Path) -> dict[str, str]:
    """From the folders between the one that was named and a file. A key without a value is empty."""
    pairs = (part.partition("=") for part in path.parent.relative_to(root).parts)
    return {unquote(key): "" if value == _NO_KEY else unquote(value) for key, sign, value in pairs if key and sign}


def unpadded(keys: list[str]) -> list[str]:
    """The 01 of a month is a number, though 0800 and 01234 are codes."""
    return [str(int(key)) if key else key for key in keys] if all(map(_TWO_DIGITS.fullmatch, keys)) else keys
