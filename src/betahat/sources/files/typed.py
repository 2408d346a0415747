"""Values typed on the command line, read by the rules for files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from betahat.columns import Kind
from betahat.errors import BetahatError
from betahat.sources.base import Source
from betahat.sources.files.cells import BadRow, Cells
from betahat.sources.files.converting import Ambiguous, convert
from betahat.sources.files.spelling import (
    TEXT,
    Conventions,
    Spelling,
    date_spelling,
    number_spelling,
    spelling_of,
)
from betahat.sources.memory import Frame, common_length

_DAY = 86_400_000_000  # microseconds
_WANTED = {
    "number": "a number like 1234.5",
    "date": "a date like 2024-03-31, with the year first",
    "boolean": "true or false, or yes or no",
    "text": "it in UTF-8",
}


def typed_values(
    pairs: Mapping[str, list[str]],
    kinds: Mapping[str, Kind],
    decimal: str | None = None,
    date_format: str | None = None,
) -> Source:
    """Columns from their values as text, read as the kinds that a model expects. A lone value serves every row."""
    rows = common_length({name: texts for name, texts in pairs.items() if len(texts) != 1}) or 1
    expected = {name.strip().casefold(): kind for name, kind in kinds.items()}
    columns: dict[str, Any] = {}
    for name, texts in pairs.items():
        cells = Cells.of(texts * rows if len(texts) == 1 else texts)
        kind = kinds.get(name) or expected.get(name.strip().casefold())
        spelling = _spelling(cells, kind, Conventions(decimal, date_format))
        try:
            column: Any = convert(name, cells, spelling)
        except BadRow as fault:
            wanted = _WANTED[spelling.kind]
            doubt = "has two readings" if isinstance(fault, Ambiguous) else "cannot be read"
            raise BetahatError(f"{name}={cells.texts[cells.codes[fault.index]]!r} {doubt}. Type {wanted}.") from None
        columns[name] = np.round(column * _DAY).astype("M8[us]") if spelling.kind == "date" else column
    return Frame(columns, list(columns))


def _spelling(cells: Cells, kind: Kind | None, conventions: Conventions) -> Spelling:
    if kind in ("number", "float32"):
        return number_spelling(cells.texts, conventions)
    if kind == "date":
        return date_spelling(cells.texts, conventions)
    if kind == "boolean":
        return Spelling("boolean")
    return (None if kind else spelling_of(cells, conventions)) or TEXT
