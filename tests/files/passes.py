"""What a pass over a source yields, as plain Python values."""

import datetime

from betahat.columns import Labels, Request


def columns(source, *names, as_labels=(), chunk_rows=None):
    names = names or tuple(source.names)
    found = {name: [] for name in names}
    position = getattr(source, "first_row", 0)
    for chunk in source.chunks(Request(names, frozenset(as_labels), chunk_rows)):
        assert chunk.start == position
        position += chunk.rows
        for name in names:
            values = _values(chunk.columns[name])
            assert len(values) == chunk.rows
            found[name] += values
    return found


def _values(column):
    if isinstance(column, Labels):
        column = column.with_iso_dates(None)
        labels = [*column.labels.tolist(), None]
        return [labels[code] for code in column.codes]
    return [value if value == value else None for value in column.tolist()]


def day(year, month, day_of_month):
    return (datetime.date(year, month, day_of_month) - datetime.date(1970, 1, 1)).days
