"""Queries and generators as parts of a source. A query runs again for each pass; anything else is spooled to disk."""

import pickle
import re
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from typing import Any

from betahat.errors import BetahatError
from betahat.sources.base import Source
from betahat.sources.batches import Batches, BatchReader
from betahat.sources.containers.polars_columns import polars
from betahat.sources.containers.python_columns import library_of
from betahat.sources.frames import in_memory, is_record
from betahat.sources.memory import Frame

_DUCKDB_STEP = re.compile(r'"name": "([A-Z_ ]+)"')
_DUCKDB_SHUFFLES = re.compile(r"JOIN|GROUP_BY|DISTINCT|CROSS_PRODUCT|^WINDOW|SAMPLE")
_RECORDS_AT_ONCE = 2**16


@contextmanager
def _explained(label: str, *faults: type[BaseException]) -> Iterator[None]:
    faults = (OSError, *faults)
    try:
        yield
    except BetahatError:
        raise
    except faults as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise BetahatError(f"Cannot read {label}: {cause}.") from None


class LazyQuery(BatchReader):
    """A Polars lazy frame, run by the streaming engine."""

    label = "the lazy frame"

    def __init__(self, query: Any) -> None:
        self._query, self._polars = query, polars()
        self._faults = self._polars.exceptions.PolarsError, self._polars.exceptions.PanicException
        with _explained(self.label, *self._faults):
            schema = query.collect_schema()
            self.example = Frame(self._polars.DataFrame(schema=schema), schema.names())
            self.ordered = _keeps_order(query)

    def frames(self, names: Sequence[str]) -> Generator[Frame]:
        # By position, since Polars takes some names for patterns.
        columns = self._polars.nth([self.example.names.index(name) for name in names] or [0])
        with _explained(self.label, *self._faults):
            for batch in (batches := self._query.select(columns).collect_batches(engine="streaming")):
                yield Frame(batch, batch.columns, may_change=False)
            if (run := getattr(batches, "_fut", None)) is not None:
                run.result()  # before Polars 1.37, a query that fails just ends early

    def to_polars(self) -> Any:
        with _explained(self.label, *self._faults):
            return self._query.collect()


def _keeps_order(query: Any) -> bool:
    """Whether no step after the last sort is free to reorder the rows."""
    plan = query.explain(optimized=False).partition("SORT BY")[0]
    if re.search(r"^\s*\w+\[maintain_order: false", plan, re.MULTILINE):
        return False
    if not re.search(r"(?<!ASOF) JOIN:$", plan, re.MULTILINE):
        return True
    # The text does not say whether a join keeps its order. The plan that Polars shows to other engines does.
    steps = query._ldf.visit()

    def keeps_order(place: int) -> bool:
        steps.set_node(place)
        step = steps.view_current_node()
        if type(step).__name__ == "Join" and step.options[-1] == "none":
            return False
        return type(step).__name__ == "Sort" or all(map(keeps_order, steps.get_inputs()))

    try:
        return keeps_order(steps.get_node())
    except (NotImplementedError, ValueError):
        return False


class ArrowQuery(BatchReader):
    """Anything that can give Arrow batches of chosen columns, as often as asked."""

    def __init__(self, label: str, run: Callable[[Sequence[str]], Iterable[Any]], tables: Any) -> None:
        self.label, self._run, self._tables = label, run, tables
        self.example = tables.example()

    def frames(self, names: Sequence[str]) -> Generator[Frame]:
        with _explained(self.label, Exception):  # each engine has errors of its own
            yield from map(self._tables.frame, self._run(names or self.example.names[:1]))


def _duckdb_query(relation: Any) -> BatchReader:
    from betahat.sources.arrow_tables import ArrowTables

    def run(names: Sequence[str]) -> Iterable[Any]:
        return relation.select(", ".join('"{}"'.format(name.replace('"', '""')) for name in names)).to_arrow_reader()

    with _explained(label := "the DuckDB relation", Exception):
        enums = [name for name, own in zip(relation.columns, relation.types, strict=True) if own.id == "enum"]
        query = ArrowQuery(label, run, ArrowTables(relation.limit(0).to_arrow_table().schema, enums))
        steps = " ".join(_DUCKDB_STEP.findall(relation.explain(format="json")))
    query.ordered = not any(map(_DUCKDB_SHUFFLES.search, re.split("ORDER_BY|TOP_N", steps)[0].split()))
    return query


def _dataset_query(dataset: Any) -> BatchReader:
    from betahat.sources.arrow_tables import ArrowTables

    return ArrowQuery("the dataset", lambda names: dataset.to_batches(columns=list(names)), ArrowTables(dataset.schema))


class Spooled(BatchReader):
    """Frames that come only once, kept in a temporary file that has no name and so cannot be left behind."""

    label = "the stream"

    def __init__(self, batches: Iterable[Any]) -> None:
        self._lock, self._starts = threading.Lock(), list[int]()
        self._file = tempfile.TemporaryFile(prefix="betahat-")  # noqa: SIM115
        names: dict[str, None] = {}
        for batch in batches:
            names |= dict.fromkeys(_frame_of_stream(batch).names)
            with _explained("the stream into a temporary file", pickle.PicklingError):
                self._starts.append(self._file.tell())
                pickle.dump(_compact(batch), self._file, protocol=5)
                self._file.flush()
        if not self._starts:
            raise BetahatError("The stream gave no rows. It can be read only once, so make a new one for each call.")
        self.example = self._frame(0)
        if lacking := [name for name in names if not self.example.has(name)]:
            raise BetahatError(f"The stream's first frame has no column {lacking[0]!r}, though a later one has.")

    def _frame(self, start: int) -> Frame:
        with self._lock:
            self._file.seek(start)
            frame = _frame_of_stream(pickle.load(self._file))
        frame.may_change = False
        return frame

    def frames(self, names: Sequence[str]) -> Generator[Frame]:
        yield from map(self._frame, self._starts)

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


def _compact(batch: Any) -> Any:
    """A slice of Arrow data would be pickled with all that it was cut from."""
    if library_of(batch) != "pyarrow":
        return batch
    import pyarrow as pa

    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
        writer.write(batch)
    return pa.ipc.open_stream(sink.getvalue()).read_all()


def _arrow_batches(data: Any) -> Iterator[Any]:
    import pyarrow as pa

    with _explained("the stream", Exception):
        yield from pa.RecordBatchReader.from_stream(data)


def open_stream(data: Any) -> Source:
    library = library_of(data)
    if library == "polars" and hasattr(data, "collect_batches"):
        return Batches([LazyQuery(data)])
    if library == "duckdb" and hasattr(data, "select"):
        return Batches([_duckdb_query(data)])
    if library == "pyarrow" and hasattr(data, "scanner"):
        return Batches([_dataset_query(data)])
    for opener in ("to_arrow_reader", "to_reader"):
        data = getattr(data, opener)() if hasattr(data, opener) else data
    batches = _arrow_batches(data) if hasattr(data, "__arrow_c_stream__") else data
    if not isinstance(batches, Iterable):
        raise BetahatError(f"Cannot read the rows of {type(data).__name__}. Pass a pandas, Polars or Arrow frame.")
    return Batches([Spooled(_in_frames(batches))])


def _in_frames(items: Iterable[Any]) -> Iterator[Any]:
    """Records that come one by one are gathered into lists."""
    for are_records, run in groupby(items, is_record):
        while are_records and (records := list(islice(run, _RECORDS_AT_ONCE))):
            yield records
        yield from run


def _frame_of_stream(item: Any) -> Frame:
    if (frame := in_memory(item)) is None:
        kind = type(item).__name__
        raise BetahatError(f"A stream should give frames, dicts of columns or Arrow batches, not {kind}.")
    return frame
