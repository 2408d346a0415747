"""One spelling for each column of some tables: from the first rows, and from later ones where those leave doubt."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from betahat.columns import Column, Labels, labels_of_days, labels_of_numbers
from betahat.sources.files.cells import BadRow, Cells, Table
from betahat.sources.files.converting import Ambiguous, convert
from betahat.sources.files.dates import best_orders, written_date
from betahat.sources.files.numbers import SPOILT_AS_NUMBER, currency_among
from betahat.sources.files.options import Options
from betahat.sources.files.progress import ProgressBar
from betahat.sources.files.spelling import TEXT, Conventions, Spelling, marks_of, number_spelling, spelling_of

_SAMPLED_ROWS = 500


class Labelling(NamedTuple):
    """How a column is read as labels."""

    spelling: Spelling
    dtype: Literal["int64", "float64"] = "float64"


class Interpreter:
    """The pieces of a split source share one, over all the tables, so that they read each column alike."""

    def __init__(self, tables: Sequence[Table], options: Options) -> None:
        self._tables, self._options = tables, options
        self._spellings: dict[str, Spelling] = {}
        self._labellings: dict[str, Labelling] = {}
        self._searched: set[str] = set()
        self._marks: set[str] | None = None

    @property
    def _conventions(self) -> Conventions:
        presumes_point = all(table.presumes_point for table in self._tables)
        return Conventions(self._options.decimal, self._options.date_format, presumes_point, self._marks_in_head)

    def _marks_in_head(self) -> set[str]:
        if self._marks is None:
            rows = self._tables[0].head[:_SAMPLED_ROWS]
            columns = (Cells.of([row[position] for row in rows]) for _, position in self._tables[0].columns)
            self._marks = set().union(*map(marks_of, columns))
        return self._marks

    def _scan(self, name: str, spelling: Spelling | None = None) -> Iterator[Cells]:
        """A pass over one column, up to any fault in the file; the pass that reads the rows reports that."""
        rows = 0
        with suppress(BadRow), ProgressBar(f"column {name}") as bar:
            for table in self._tables:
                position = table.position(name)
                for batch in table.batches({position: spelling}):
                    rows += batch.rows
                    bar.show(rows, batch.done if len(self._tables) == 1 else None)
                    yield batch.cells[position]

    def spelling(self, name: str) -> Spelling:
        if name not in self._spellings:
            table, conventions = self._tables[0], self._conventions
            found = spelling_of(table.head_cells(table.position(name)), conventions)
            found = found or next(filter(None, (spelling_of(cells, conventions) for cells in self._scan(name))), None)
            self._spellings[name] = found or Spelling("number", ".")
        return self._spellings[name]

    def labelling(self, name: str) -> Labelling:
        """Numbers, dates or booleans if every row is one; otherwise the text as it stands."""
        if name not in self._labellings:
            self._labellings[name] = Labelling(TEXT) if self.spelling(name) == TEXT else self._find_labelling(name)
        return self._labellings[name]

    def _find_labelling(self, name: str) -> Labelling:
        whole, empty = True, True
        for cells in self._scan(name, self.spelling(name)._replace(plain=False)):  # as text, to see leading zeros
            try:
                column = self.values(name, cells)
            except BadRow:
                return Labelling(TEXT)
            if self.spelling(name).kind == "number" and re.search(SPOILT_AS_NUMBER, "\n".join(cells.texts), re.M):
                return Labelling(TEXT)
            present = column.codes[column.codes >= 0] if isinstance(column, Labels) else column[column == column]
            empty = empty and not len(present)
            whole = whole and bool(((present == np.floor(present)) & (np.abs(present) < 2**53)).all())
        return Labelling(TEXT) if empty else Labelling(self.spelling(name), "int64" if whole else "float64")

    def values(self, name: str, cells: Cells) -> Column:
        spelling = self.spelling(name)
        if spelling.kind == "number" and not spelling.unit:  # the first currency to turn up rules out others
            self._spellings[name] = spelling._replace(unit=currency_among(cells.texts))
        try:
            return convert(name, cells, self.spelling(name))
        except Ambiguous:
            if name in self._searched:
                raise
        self._spellings[name] = self._settled(name)
        self._searched.add(name)
        return convert(name, cells, self.spelling(name))

    def _settled(self, name: str) -> Spelling:
        """The spelling, with the decimal mark or the order of dates that the first telling rows show."""
        spelling = self.spelling(name)
        for cells in self._scan(name):
            if spelling.kind == "number":
                spelling = spelling._replace(mark=number_spelling(cells.texts, self._conventions).mark)
            else:
                dates = filter(None, map(written_date, cells.texts))
                spelling = spelling._replace(orders=best_orders(dates, spelling.orders))
            if spelling.mark or len(spelling.orders) == 1:
                break
        return spelling

    def labels(self, name: str, cells: Cells) -> Column:
        spelling, dtype = self.labelling(name)
        column = convert(name, cells, spelling)
        if isinstance(column, Labels):
            return Labels(column.codes, np.array(spelling.answers, object)) if spelling.answers else column
        if spelling.kind == "date":
            return labels_of_days(column)
        if dtype == "int64" and not np.isnan(column).any():
            return labels_of_numbers(column.astype(np.int64))
        codes, labels, _ = labels_of_numbers(column)
        return Labels(codes, labels.astype(dtype))
