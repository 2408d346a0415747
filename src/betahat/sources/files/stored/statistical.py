"""Stata, SPSS and SAS files, with their value labels and their codes for missing values."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any

import numpy as np
import pyreadstat

from betahat.columns import PLAIN, labels_of_codes, level_text
from betahat.errors import BetahatError, listing
from betahat.sources.batches import BatchReader
from betahat.sources.containers.values import Values, of_objects
from betahat.sources.files.locating import File
from betahat.sources.files.read_options import ReadOptions, option
from betahat.sources.memory import Frame

_READERS = {"stata": "read_dta", "spss": "read_sav", "sas": "read_sas7bdat", "sas transport": "read_xport"}
_READ_WHOLE = 2**22  # bytes; of a larger file, only the columns asked for are read


class StatisticalFile(BatchReader):
    """Its columns are held in memory once read."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.label, self._file, self._options = file.label, file, {"encoding": options.encoding}
        if file.format == "sas" and (catalog := _catalog(file)):
            self._options["catalog_file"] = catalog
        self._values: dict[str, Values] = {}
        self._names = self._read(metadataonly=True)[1].column_names
        self.example = Frame(self, self._names, may_change=False)

    def _read(self, **options: Any) -> tuple[Mapping[str, list[Any]], Any]:
        read = getattr(pyreadstat, _READERS[self._file.format])
        try:
            return read(str(self._file.path), output_format="dict", **self._options, **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
            raise BetahatError(
                f"Cannot read {self.label}: {str(error).rstrip('.')}. It may be cut off or damaged. "
                f"If its text is the trouble, name the encoding: {option('encoding', 'cp1252')}."
            ) from None

    def __getitem__(self, name: str) -> Values:
        if name not in self._values:
            self._file.ensure_unchanged()
            columns, described = self._read(usecols=[name] if self._file.size > _READ_WHOLE else None)
            for own, stored in columns.items():
                is_single = described.readstat_variable_types[own] == "float"
                self._values[own] = _values(own, stored, described.variable_value_labels.get(own, {}), is_single)
        return self._values[name]

    def __len__(self) -> int:
        return len(self[self._names[0]].column(True).codes)  # type: ignore[union-attr]

    def frames(self, names: Sequence[str]) -> Generator[Frame]:
        yield self.example.reopened()


def _catalog(file: File) -> str | None:
    """SAS keeps value labels in a file of their own."""
    beside = (file.path.with_suffix(".sas7bcat"), file.path.with_name("formats.sas7bcat"))
    return next((str(path) for path in beside if path.is_file()), None)


def _values(name: str, stored: list[Any], labels: Mapping[Any, str], is_single: bool) -> Values:
    """A category if every value has a label. These programs write a missing text as an empty one."""
    values = of_objects(name, [None if value == "" else value for value in stored])
    if is_single and values.type.kind == "number":
        values = Values(PLAIN["float32"], values.data.astype(np.float32))
    if not labels or values.type.kind not in ("number", "float32", "text"):
        return values
    coded: Any = values.column(as_labels=True)
    codes = coded.labels.tolist()
    if all(code in labels for code in codes):
        names = [labels[code] for code in codes]
        pairs = list(zip(codes, names, strict=True))
        names = [f"{text} ({level_text(code)})" if names.count(text) > 1 else text for code, text in pairs]
        numbers = None if values.type.kind == "text" else coded.labels.astype(np.float64)
        return Values(PLAIN["category"], labels_of_codes(coded.codes, names, declared=True, values=numbers))
    if labelled := [code for code in codes if code in labels]:
        meanings = listing((f"{level_text(code)} is {labels[code]!r}" for code in labelled), 4)
        remark = f"Only some values of {name} have labels ({meanings}), so all count as they are stored."
        values.type = values.type._replace(remark=f"{remark} If one means missing, say so with missing=.")
    return values
