"""Text that comes from no file, read by the rules for files: typed values, dates in new rows, and folders' names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from betahat.columns import Column, ColumnType, Labels, by_code, level_text, take
from betahat.errors import BetahatError
from betahat.sources.base import Source
from betahat.sources.containers.values import Values, of_objects
from betahat.sources.files.cells.converting import Ambiguous, Stray
from betahat.sources.files.cells.spelling import TEXT
from betahat.sources.files.cells.text_column import BadRow, TextColumn
from betahat.sources.files.folders import unpadded
from betahat.sources.files.read_options import ReadOptions
from betahat.sources.files.text.interpreter import Interpreter
from betahat.sources.files.text.layout import TableLayout
from betahat.sources.files.text.table import LoadedTable
from betahat.sources.memory import Frame, common_length

_WANTED = {
    "number": "a number like 1234.5",
    "date": "a date like 2024-03-31, with the year first",
    "duration": "a number of days, or a duration like 2:30:00",
    "boolean": "true or false, or yes or no",
    "text": "it in UTF-8",
}


def _interpreter(name: str, texts: Sequence[str], expected: ColumnType | None, options: ReadOptions) -> Interpreter:
    grid = LoadedTable("the values", TableLayout(0, [(name, 0)], 1), [[text] for text in texts])
    return Interpreter([grid], options, None if expected is None else {name: expected})


def _read(
    name: str, texts: Sequence[str], expected: ColumnType, options: ReadOptions, as_labels: bool = False
) -> Values:
    interpreter, cells = _interpreter(name, texts, expected, options), TextColumn.of(texts)
    try:
        column = (interpreter.labels if as_labels else interpreter.values)(name, cells)
    except (Ambiguous, Stray) as fault:
        doubt = "has two readings" if isinstance(fault, Ambiguous) else "cannot be read"
        raise BetahatError(f"{name}={fault.text!r} {doubt}. Type {_WANTED[interpreter.spelling(name).kind]}.") from None
    except BadRow as fault:
        raise fault.located("the values given") from None
    return Values(interpreter.spelling(name).column_type(), column)


def typed_values(
    pairs: Mapping[str, list[str]], types: Mapping[str, ColumnType], options: ReadOptions, factors: frozenset[str]
) -> Source:
    """Columns from their values as text, read as a model's were. A lone value serves every row."""
    rows = common_length({name: texts for name, texts in pairs.items() if len(texts) != 1}) or 1
    columns = {
        name: _read(name, texts * rows if len(texts) == 1 else texts, types[name], options, name in factors)
        for name, texts in pairs.items()
    }
    return Frame(columns, list(columns))


def read_texts(name: str, column: Labels, expected: ColumnType) -> tuple[ColumnType, Column]:
    """A column of text that a model expects to hold dates or durations."""
    values = _read(name, list(map(level_text, column.labels.tolist())), expected, ReadOptions())
    return values.type, by_code(values.data, column.codes, np.nan)


def partition_columns(keys: Sequence[Mapping[str, str]]) -> list[dict[str, Values]]:
    """For each file, its folders' keys as columns of one row. Each key has one type in all files."""
    found: list[dict[str, Values]] = [{} for _ in keys]
    for name in dict.fromkeys(name for own in keys for name in own):
        texts = unpadded([own.get(name, "") for own in keys])
        values = of_objects(name, [text or None for text in texts])
        interpreter = _interpreter(name, texts, None, ReadOptions(decimal="."))
        with suppress(BadRow):
            if (spelling := interpreter.labelling(name).spelling).kind != TEXT.kind:
                values = Values(spelling.column_type(), interpreter.labels(name, TextColumn.of(texts)))
        for place, own in enumerate(found):
            own[name] = Values(values.type, take(values.data, slice(place, place + 1)))
    return found
